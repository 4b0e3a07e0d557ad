"""Folders that released versions wrote. Never write them anew: a change that breaks these tests needs a migration."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import segeval
from segeval.io import formats
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.results import format_v1
from segeval.results.folder import ResultFolder
from segeval.results.records import CaseRecord, RunDescription
from segeval.results.store import read_records, read_run, write_records
from tests.clinic_support import structure_set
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
        # The intervals are made anew, by today's methods.
        columns = [column for column in before[0] if not column.endswith(("ci_low", "ci_high"))]
        before, now = ([{column: row[column] for column in columns} for row in rows] for rows in (before, after))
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


def test_names_that_were_scored_apart_stay_apart(tmp_path, monkeypatch):
    for case, name in {"a": "Lung_L", "b": "Lt Lung"}.items():
        structure_set(tmp_path / "masks" / f"{case}.dcm", case, {name: 2})
    with monkeypatch.context() as before_side_words:
        before_side_words.setattr("segeval.labels.names._with_same_words", lambda keys: [])
        segeval.evaluate(tmp_path / "masks", tmp_path / "masks", out=tmp_path / "old", missing_ref="skip", jobs=1)
    assert set(segeval.summarize(tmp_path / "old").summary.label) == {"Lung_L", "Lt Lung"}
    assert "Lt Lung" in segeval.report(tmp_path / "old").read_text(encoding="utf-8")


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


RESULTS = sorted(path.parent for path in (Path(__file__).parent / "formats").rglob("run.json"))
each_result = pytest.mark.parametrize("folder", RESULTS, ids=lambda path: path.name)


def through_json(value):
    return json.loads(json.dumps(value))


def is_within(old, new):
    """Later versions may only add keys."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == new


@each_result
def test_the_codec_keeps_every_released_key_and_value(folder):
    run = json.loads((folder / "run.json").read_bytes())
    assert is_within(run, through_json(format_v1.encode_run(format_v1.decode_run(run))))
    for path in folder.glob("records.jsonl"):
        for _, record in map(json.loads, path.read_bytes().splitlines()):
            assert through_json(format_v1.encode_record(format_v1.decode_record(record))) == record


def test_every_setting_is_stored():
    """One that is not would neither be restored, nor make a rerun score again."""
    assert Settings().stored().keys() <= set(format_v1.SETTINGS)


def test_every_stored_format_has_a_reader():
    for name in format_v1.STORED_FORMATS.keys() - {"structures"}:  # its parts have formats of their own
        assert callable(formats._reader(name).read)


def test_released_notes_get_the_codes_that_a_report_needs():
    missing, *others = read_run(OTHER_COMMANDS / "compare").notes
    assert (missing.code, missing.data["method"], missing.data["rule"]) == ("method_missing", "sensitive", "worst")
    assert {note.code for note in others} == {"text"}
    assert [note.code for note in read_run(OTHER_COMMANDS / "raters").notes] == ["resampled"]


def test_a_note_comes_back_with_its_code_cases_and_data():
    note = Note("thin", "{name} has {size:g} mm", ("a", "{b}"), {"name": "{GTV}", "size": np.float32(0.5)})
    stored = through_json(format_v1.encode_run(RunDescription(command="volumes", notes=[note])))
    assert stored["notes"] == ["{GTV} has 0.5 mm: a, {b}"]
    assert format_v1.decode_run(stored).notes == [note]


class Place(NamedTuple):
    row: int
    mm: float


@dataclass(frozen=True)
class Found:
    places: dict[tuple[str, str], list[Place | None]]
    sizes: np.ndarray
    packed: bytes


def test_a_commands_own_result_comes_back_exactly(tmp_path):
    sizes = np.array([[0.1, np.nan, 3], [-0.0, np.inf, 4]]).T
    found = Found({("a", "float"): [Place(np.int64(2), -np.inf), None, Place(1, 0.1 + 0.2)]}, sizes, b"\0\xff")
    with ResultFolder(tmp_path) as folder:
        write_records(folder, [CaseRecord("a", "ok", result={"1": found})])
    again = read_records(tmp_path, Found)["a"].result["1"]
    assert (again.places, again.packed, again.places["a", "float"][0].row) == (found.places, b"\0\xff", 2)
    assert (again.sizes.shape, again.sizes.tobytes()) == ((3, 2), sizes.tobytes())
    assert read_records(tmp_path, Place) == {}  # it builds no class that was not asked for
