import shutil

import pytest

import segeval
from tests.support import blobs, csv_files, save_cohort


@pytest.fixture(scope="session")
def scored_once(tmp_path_factory):
    """30 cases. Label 3 is in only one, so that most shards never see it."""
    folder = tmp_path_factory.mktemp("cohort")
    cases = {}
    for n in range(30):
        ref, pred = (blobs(seed, (48, 44, 30), 0.05) * (n % 5 > 0) for seed in (n, n + n % 2))
        ref[30:] *= 2
        pred[28:] *= 2
        ref[:2, :2, :2] = 3 * (n == 7)
        cases[f"{n:03}"] = (ref, pred)
    segeval.evaluate(*save_cohort(folder, cases), out=folder / "out", jobs=1)
    return folder


@pytest.fixture
def expected_csvs(scored_once):
    return csv_files(scored_once / "out")


@pytest.fixture
def cohort(scored_once, tmp_path):
    """The arguments that evaluate a copy of that cohort into tmp_path/out."""
    for role in ("ref", "pred"):
        shutil.copytree(scored_once / role, tmp_path / role)
    return ["evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out"]
