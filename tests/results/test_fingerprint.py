"""A stored case is reused when the scoring code and the numeric libraries are the same."""

import ast
import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from segeval.results.fingerprint import PACKAGE, PROSE, code_digest, library_versions, scoring_files
from tests.support import ROOT

CODE = '''"""A module."""


@metric(title="Dice")
def dice(pair):
    """Twice the overlap."""
    if pair.unit == "mm" and pair.space == "left posterior":  # as usual
        cause = f"it has {pair.count} odd voxels"
        raise InputError(pair.path, cause, "Fix them")
    if pair.is_empty:
        pair.count += 1
        pair.total += 1
    return 2 * pair.shared / pair.total, "#1", rb"a b c d e", "ushort, unsigned short, uint16"
'''
REWORDED = [
    ('"""A module."""', '"""The module\'s "topic".\n\n# And more.\n"""'),
    ('    """Twice the overlap."""\n', ""),
    ("  # as usual", "\n        # It isn't usual."),
    ('title="Dice"', 'title="DSC"'),
    ('f"it has {pair.count} odd voxels"', '(\n    "some of its voxels "\n    "are not as expected"\n    )'),
    ('(pair.path, cause, "Fix them")', '(\n    pair.path,\n    cause,\n    "Save it again",\n    )'),
]
CHANGED = [
    ("2 * pair", "3 * pair"),
    ('"mm"', '"cm"'),
    ("uint16", "int16"),
    ("left posterior", "left anterior"),
    ('"#1"', '"#2"'),
    ("d e", "d f"),
    ("        pair.total += 1", "    pair.total += 1"),
]


def digest_of(package, files):
    for name, code in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(code, encoding="utf-8")
    return code_digest(package)


@pytest.mark.parametrize(("old", "new"), REWORDED + CHANGED)
def test_code_counts_and_words_do_not(old, new, tmp_path):
    assert old in CODE
    before = digest_of(tmp_path / "before", {"metrics/dice.py": CODE})
    after = digest_of(tmp_path / "after", {"metrics/dice.py": CODE.replace(old, new)})
    assert (before == after) == ((old, new) in REWORDED)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, False) for name in ("reports/a.py", "stats/a.py", "cli.py", "commands/raters/raters_page.py")),
        *((name, True) for name in ("core/a.py", "io/dicom/a.py", "commands/raters/a.py", "new/a.py")),
    ],
)
def test_only_scoring_code_counts(name, counts, tmp_path):
    assert (digest_of(tmp_path / "a", {name: "x = 1"}) != digest_of(tmp_path / "b", {name: "x = 2"})) == counts


def deciding_nodes(tree):
    """What is compared, looked up, split or searched for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            yield from (node.left, *node.comparators)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr == "split":
                yield node.func.value
            if node.func.attr in ("startswith", "endswith", "get", "find", "compile", "search", "match", "fullmatch"):
                yield from node.args[:1]


def test_no_text_that_is_left_out_decides_anything():
    """If one must, write it as a raw string: those always count."""
    found = []
    for path in scoring_files(PACKAGE):
        lines = path.read_bytes().splitlines()
        for node in deciding_nodes(ast.parse(path.read_bytes())):
            for text in getattr(node, "elts", [node]):
                is_prose = isinstance(text, ast.Constant) and isinstance(text.value, str) and PROSE.match(text.value)
                if is_prose and not lines[text.lineno - 1][text.col_offset :].startswith(b"r"):
                    found.append(f"{path.name}:{text.lineno}")
    assert found == []


def test_the_versions_are_those_that_are_installed_and_no_library_is_imported_for_them():
    versions = library_versions()
    assert len(versions) >= 11 and versions == {name: version(name) for name in versions}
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
