"""Contours that were measured in different ways are not compared."""

import json
from pathlib import Path

import pytest

import segeval
from segeval.errors import UsageError

CONTOURS = Path(__file__).parents[2] / "sample_data/dicom/ref"


def test_a_result_without_the_setting_was_scored_on_voxels(tmp_path):
    options = {"images": CONTOURS.with_name("series"), "metrics": "dice", "jobs": 1, "quiet": True}
    own = segeval.evaluate(CONTOURS, CONTOURS, **options)
    scan = segeval.evaluate(CONTOURS, CONTOURS, tmp_path / "old", contour_grid="scan", **options)
    stored = json.loads((tmp_path / "old/run.json").read_text())
    del stored["settings"]["contour_grid"]
    (tmp_path / "old/run.json").write_text(json.dumps(stored))
    assert segeval.summarize(tmp_path / "old", tmp_path / "new").run.settings.reading.contour_grid == "scan"
    assert set(segeval.compare({"old": tmp_path / "old", "scan": scan}).comparison.difference.dropna()) == {0}
    with pytest.raises(UsageError, match="own planes"):
        segeval.compare({"old": tmp_path / "old", "own": own})
