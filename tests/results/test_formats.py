"""Folders that released versions wrote. Never write them anew: a change that breaks these tests needs a migration."""

import shutil
from pathlib import Path

import pytest

import segeval
from tests.support import ROOT, csv_files, read_csv

STORED = sorted((Path(__file__).parent / "formats").glob("1/*"))
OTHER_COMMANDS = Path(__file__).parent / "formats/1-studies"


@pytest.fixture(params=STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_every_stored_table_comes_back_whole(stored, tmp_path):
    segeval.summarize(stored, out=tmp_path / "again")
    tables = sorted(stored.glob("*.csv"))
    assert len(tables) >= 5
    for table in tables:
        before, after = read_csv(table), read_csv(tmp_path / "again" / table.name)
        now = [{column: row[column] for column in before[0]} for row in after]
        assert [row for row in before if row not in now] == [], table.name


def test_the_values_are_those_of_the_masks(stored):
    """Case 007 is a cube of 4 voxels a side, predicted one voxel off. Nothing was predicted in case NA."""
    cases = segeval.summarize(stored).cases.query("label == '1'").set_index("case")
    assert (cases.tp["007"], cases.fp["007"], cases.dice["NA"], cases.clean["healthy"]) == (48, 16, 0, 1)


def test_it_can_be_compared_and_reported_without_its_masks(stored, tmp_path):
    comparison = segeval.compare([f"a={stored}", f"b={stored}"]).comparison
    assert comparison.query("metric == 'dice'").difference.eq(0).all()
    segeval.report(stored)
    assert "007" in (stored / "report.html").read_text(encoding="utf-8")


def test_a_newer_format_is_refused(stored, cli, tmp_path):
    for run in stored.rglob("run.json"):
        run.write_text(run.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade segeval" in cli("summarize", stored, "-o", tmp_path / "again").stderr


@pytest.mark.parametrize("command", ["compare", "raters", "edits", "volumes"])
def test_the_result_of_another_command_is_reported_and_stays_as_it_was(command, tmp_path):
    stored = shutil.copytree(OTHER_COMMANDS / command, tmp_path / "stored")
    before = csv_files(stored)
    page = segeval.report(stored).read_text(encoding="utf-8")
    assert "case_00" in page and "segeval 0.1.0" in (stored / "paper/methods.md").read_text(encoding="utf-8")
    assert csv_files(stored) == before


def test_stored_rules_give_the_stored_changes(tmp_path):
    stored = OTHER_COMMANDS / "apply-rules"
    segeval.apply_rules(stored / "rules.toml", ROOT / "sample_data/pred_sensitive", out=tmp_path)
    assert read_csv(tmp_path / "changes.csv") == read_csv(stored / "changes.csv") != []
