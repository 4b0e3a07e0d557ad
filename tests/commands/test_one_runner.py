"""Every command that scores cases resumes, shards, runs on Dask and treats missing masks by the same rules."""

import shutil

import numpy as np
import pytest
from distributed import LocalCluster

from tests.support import blobs, boxes, read_csv, save

COMMANDS = {
    "evaluate": "evaluate -r a{0} -p auto{0}",
    "raters": "raters a{0} b{0} --pred auto{0} --consensus staple --names a,b",
    "edits": "edits --corrected a{0} --auto auto{0} --audited b{0}",
    "volumes": "volumes auto{0}",
}
BY_STRUCTURE = "/{case}/{label}.nii"
LESION = np.s_[2:6, 2:6, 2:4]
every_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.fixture
def run(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options, pattern="": cli(*COMMANDS[command].format(pattern).split(), *options)


@pytest.fixture
def cohort(tmp_path):
    """Label 2 is in the last case only, so no shard but one knows of it."""
    for case in range(6):
        for number, role in enumerate(("a", "b", "auto")):
            mask = blobs(case, share=0.04 + 0.01 * number) | blobs(10 * case + number + 9, share=0.01)
            mask[10:] *= 2 if case == 5 else 1
            save(tmp_path / role / f"case_{case}.nii", mask if case else mask * (role == "auto"))


@pytest.fixture
def structures(tmp_path):
    """Every mask has a kidney, and an empty tumour."""
    for role in ("a", "b", "auto"):
        for case in "xyz":
            save(tmp_path / role / case / "kidney.nii", boxes(LESION))
            save(tmp_path / role / case / "tumour.nii", boxes())


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    folder = tmp_path_factory.mktemp("dask")
    with LocalCluster(n_workers=1, threads_per_worker=2, local_directory=folder, **loopback) as cluster:
        yield cluster.scheduler_address


def results(folder):
    """The tables, rules and masks."""
    paths = [*folder.glob("*.csv"), *folder.glob("*.toml"), *folder.glob("*/*.nii.gz")]
    assert folder / "summary.csv" in paths
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def rows_of(folder, command):
    rows = read_csv(folder / ("volumes.csv" if command == "volumes" else "cases.csv"))
    return {(row["case"], row["label"]): row for row in rows}


@every_command
@pytest.mark.usefixtures("cohort")
def test_a_rerun_reuses_the_cases_that_did_not_change(run, tmp_path):
    assert run("-o", "out", "-j", 1).status == 0
    first = results(tmp_path / "out")
    assert "reused 6 of 6 cases" in run("-o", "out", "-j", 1).stderr
    assert results(tmp_path / "out") == first
    save(tmp_path / "auto/case_2.nii", boxes(LESION))
    assert "reused 5 of 6 cases" in run("-o", "out", "-j", 1).stderr
    run("-o", "fresh", "-j", 1)
    assert results(tmp_path / "out") == results(tmp_path / "fresh") != first


@every_command
@pytest.mark.usefixtures("cohort")
def test_shards_give_the_same_bytes_without_the_masks(run, cli, tmp_path, command):
    run("-o", "whole", "-j", 1)
    assert [run("-o", "parts", "-j", 1, "--shard", f"{index}/3").status for index in (1, 2, 3)] == [0] * 3
    for role in ("a", "b", "auto"):
        shutil.rmtree(tmp_path / role)
    assert cli("summarize", "parts", "-o", "parts").status == 0
    assert results(tmp_path / "parts") == results(tmp_path / "whole")
    assert len(list(tmp_path.glob("parts/consensus/*"))) == (6 if command == "raters" else 0)


@every_command
@pytest.mark.usefixtures("cohort")
def test_dask_gives_the_same_bytes(run, tmp_path, scheduler):
    run("-o", "local", "-j", 1)
    assert run("-o", "dask", "--scheduler", scheduler).status == 0
    assert results(tmp_path / "dask") == results(tmp_path / "local")


# For each command, the column that scores the kidney, and the one that credits an empty tumour.
SCORES = {
    "evaluate": ("dice", "clean"),
    "raters": ("rater_weighted_dice", "method_clean"),
    "edits": ("dice", "untouched"),
    "volumes": ("voxels", "voxels"),
}
EXPECTED = {"empty": ["0", "1"], "worst": ["0", "0"], "skip": ["", ""]}
EXPECTED_VOXELS = {"empty": ["0", "0"], "worst": ["", ""], "skip": ["", ""]}


@every_command
@pytest.mark.parametrize("rule", ["refuse", "empty", "worst", "skip"])
@pytest.mark.usefixtures("structures")
def test_a_structure_that_the_method_withholds_follows_missing(run, tmp_path, command, rule):
    withheld = [("x", "kidney"), ("y", "tumour")]
    for case, label in withheld:
        (tmp_path / "auto" / case / f"{label}.nii").unlink()
    outcome = run("-o", "out", "-j", 1, "--missing", rule, pattern=BY_STRUCTURE)
    rows = rows_of(tmp_path / "out", command)
    found = [rows.get(key, {}).get(column, "") for key, column in zip(withheld, SCORES[command], strict=True)]
    assert rows["z", "kidney"][SCORES[command][0]] == ("32" if command == "volumes" else "1")
    if rule == "refuse":
        assert (outcome.status, "--missing empty, worst or skip" in outcome.stderr, found) == (1, True, ["", ""])
        assert not (tmp_path / "out/summary.csv").exists()
    else:
        assert (outcome.status, found) == (0, (EXPECTED_VOXELS if command == "volumes" else EXPECTED)[rule])


@pytest.mark.parametrize("command", ["evaluate", "raters", "edits"])  # volumes knows of no case without a file
@pytest.mark.parametrize("rule", ["refuse", "empty", "worst", "skip"])
@pytest.mark.usefixtures("structures")
def test_a_mask_that_the_method_withholds_follows_missing(run, tmp_path, command, rule):
    shutil.rmtree(tmp_path / "auto/y")
    outcome = run("-o", "out", "-j", 1, "--missing", rule, pattern=BY_STRUCTURE)
    if rule == "refuse":
        assert (outcome.status, "--missing empty, worst or skip" in outcome.stderr) == (2, True)
        return
    rows, keys = rows_of(tmp_path / "out", command), [("y", "kidney"), ("y", "tumour")]
    found = [rows.get(key, {}).get(column, "") for key, column in zip(keys, SCORES[command], strict=True)]
    assert (outcome.status, found) == (0, EXPECTED[rule])


@pytest.mark.parametrize(
    ("command", "column", "if_empty", "if_skipped"),
    [
        ("evaluate", "lesioned", "0", None),
        ("raters", "consensus_ml", "0", "0.096"),
        ("edits", "delete_edits", "1", None),
    ],
)
@pytest.mark.usefixtures("structures")
def test_a_structure_that_a_person_did_not_draw_follows_missing_ref(
    run, tmp_path, command, column, if_empty, if_skipped
):
    (tmp_path / "a/x/kidney.nii").unlink()
    outcome = run("-o", "out", "-j", 1, pattern=BY_STRUCTURE)
    assert (outcome.status, "--missing-ref skip" in outcome.stderr) == (1, True)
    voting = ["--consensus", "intersection"] if command == "raters" else []
    for rule, expected in (("empty", if_empty), ("skip", if_skipped)):
        assert run("-o", "out", "-j", 1, "--missing-ref", rule, *voting, pattern=BY_STRUCTURE).status == 0
        assert rows_of(tmp_path / "out", command).get(("x", "kidney"), {}).get(column) == expected
