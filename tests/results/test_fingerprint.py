"""A stored case is reused when the scoring code and the numeric libraries are the same."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from segeval.results.fingerprint import code_digest, library_versions
from tests.support import ROOT


def digest_of(package, files):
    for name, code in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_bytes(code.encode())
    return code_digest(package)


def test_line_endings_do_not_count(tmp_path):
    assert digest_of(tmp_path / "a", {"a.py": "x = 1\n"}) == digest_of(tmp_path / "b", {"a.py": "x = 1\r\n"})


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, False) for name in ("reports/a.py", "stats/a.py", "cli.py", "commands/raters/raters_page.py")),
        *((name, True) for name in ("core/a.py", "io/dicom/a.py", "commands/raters/a.py", "new/a.py")),
    ],
)
def test_only_scoring_code_counts(name, counts, tmp_path):
    assert (digest_of(tmp_path / "a", {name: "x = 1"}) != digest_of(tmp_path / "b", {name: "x = 2"})) == counts


def test_the_versions_are_those_that_are_installed_and_no_library_is_imported_for_them():
    versions = library_versions()
    assert len(versions) >= 10 and versions == {name: version(name) for name in versions}
    script = (
        "import sys; from segeval.results import fingerprint as f; before = set(sys.modules);"
        "f.settings_hash(f.Settings()); print([name for name in set(sys.modules) - before if 'segeval' not in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "[]\n"


@pytest.fixture
def evaluate(cli, tmp_path):
    for side in ("ref", "pred"):
        (tmp_path / side).mkdir()
        for case in ("case_001", "case_002"):
            shutil.copy(ROOT / f"sample_data/{side}/{case}.nii.gz", tmp_path / side)
    given = ("-r", tmp_path / "ref", "-p", tmp_path / "pred", "-j", "1", "--metrics", "dice")
    return lambda out, *more: cli("evaluate", *given, "-o", tmp_path / out, *more).stderr


def install_new_numpy(tmp_path, monkeypatch):
    (tmp_path / "site/numpy-99.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")


def test_a_new_numpy_scores_again(evaluate, tmp_path, monkeypatch):
    evaluate("out")
    assert "reused 2 of 2" in evaluate("out")
    install_new_numpy(tmp_path, monkeypatch)
    assert "reused 0 of 2" in evaluate("out")


def test_sites_with_different_libraries_can_be_joined(evaluate, cli, tmp_path, monkeypatch):
    evaluate("sites/a", "--case", "case_001")
    install_new_numpy(tmp_path, monkeypatch)
    evaluate("sites/b", "--case", "case_002")
    cli("summarize", tmp_path / "sites", "-o", tmp_path / "all")
    assert json.loads((tmp_path / "all/run.json").read_text())["counts"]["ok"] == 2
