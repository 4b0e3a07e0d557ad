"""Under --missing worst, withholding a poor prediction improves no summary."""

import pytest

import segeval
from segeval.errors import GateError
from tests.stats.cohorts import rows_by, save_bars


@pytest.fixture
def folders(tmp_path):
    """One perfect prediction, and one that is withheld. Scored as empty, precision is 1 and no lesion is false."""
    return save_bars(tmp_path, [(4, 4), (4, None), (0, 0)])


def test_a_score_takes_its_worst_value_and_an_unbounded_error_has_no_mean(folders):
    tables = segeval.evaluate(*folders, missing="worst", average_labels=True, protocol="autopet", quiet=True).tables
    summary, cohort = rows_by(tables["summary"], "metric"), rows_by(tables["cohort"], "statistic")
    assert (summary["precision"]["lesioned"], summary["precision"]["lesioned_n"]) == (0.5, 2)
    assert rows_by(tables["label_average"], "metric")["precision"]["value"] == 0.5
    assert summary["lesion_fn"]["lesioned"] == summary["lesion_recall_pooled"]["lesioned"] == 0.5
    assert summary["lesion_fp"]["lesion_free"] == 0  # nothing was withheld in that group
    for name in ("lesion_fp", "fp", "abs_volume_error_ml", "lesion_precision_pooled"):
        assert summary[name]["lesioned"] is None
    for name in ("fp_per_image", "abs_volume_error_ml", "pooled_precision", "aggregated_dice"):
        assert cohort[name]["value"] is None
    official = rows_by(tables["protocol_summary"], "metric")
    assert (official["dice"]["value"], official["fp_lesion_ml"]["value"]) == (0.5, None)


@pytest.mark.parametrize("limit", ["precision>=0.9", "lesion_fp<=0.1"])
def test_a_limit_is_not_met_by_withholding(folders, limit):
    assert segeval.evaluate(*folders, missing="empty", require=limit, quiet=True).tables["gates"]["passed"] == [1]
    with pytest.raises(GateError):
        segeval.evaluate(*folders, missing="worst", require=limit, quiet=True)
