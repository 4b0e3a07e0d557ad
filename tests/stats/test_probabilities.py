"""The soft metrics and the curves of probability maps."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score, roc_auc_score

import segeval
from tests.stats.cohorts import bar, rows_by, save_bars
from tests.support import SHAPE, blobs, boxes, save, save_cohort


def blurred(mask):
    return ndimage.gaussian_filter(mask.astype(np.float32), 1)


def expected_soft(g, p):
    bins = np.searchsorted(np.arange(1, 10) / 10, p)
    shared = (g * p).sum()
    return {
        "soft_dice": 2 * shared / (g.sum() + p.sum()),
        "continuous_dice": 2 * shared / (np.average(p[p > 0], weights=g[p > 0]) * g.sum() + p.sum()),
        "brier": np.mean((p - g) ** 2),
        "calibration_error": np.abs(np.bincount(bins, p - g)).sum() / p.size,
    }


@pytest.mark.parametrize("is_fractional", [False, True])
def test_soft_metrics_follow_their_formulas(is_fractional):
    ref, pred = blobs(1), blurred(blobs(1) | blobs(2, share=0.05))
    ref = blurred(ref) if is_fractional else ref
    scores = segeval.score(ref, pred, threshold=0.5, ref_threshold=0.5 if is_fractional else None, metrics="soft")
    expected = expected_soft(ref.ravel().astype(float), pred.ravel().astype(float))
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_soft_metrics_keep_to_the_region_of_interest(tmp_path):
    ref, pred, roi = blobs(1), blurred(blobs(3)), boxes(np.s_[3:15, 2:9])
    folders = save_cohort(tmp_path, {"a": (ref, pred)})
    result = segeval.evaluate(*folders, threshold=0.5, metrics="soft", roi=save(tmp_path / "roi.nii.gz", roi))
    expected = expected_soft(ref[roi > 0].astype(float), pred[roi > 0].astype(float))
    assert {name: result.tables["cases"][name][0] for name in expected} == pytest.approx(expected)
    assert expected["brier"] == pytest.approx(brier_score_loss(ref[roi > 0], pred[roi > 0]))


@pytest.mark.parametrize("value", [1, 255])
def test_a_faint_map_has_a_continuous_dice_of_one(value):
    scores = segeval.score(blobs(1) * value, 0.01 * blobs(1), threshold=0.5, metrics="soft,dice")
    assert (scores["dice"], scores["continuous_dice"], scores["soft_dice"]) == pytest.approx((0, 1, 0.02 / 1.01))


def test_a_binary_mask_has_its_dice_as_soft_dice():
    scores = segeval.score(blobs(1), blobs(2), metrics="soft,overlap")
    assert scores["soft_dice"] == scores["continuous_dice"] == pytest.approx(scores["dice"])
    assert scores["brier"] == pytest.approx((scores["fp"] + scores["fn"]) / np.prod(SHAPE))


def test_dice_by_threshold_and_calibration_are_scikit_learns(tmp_path):
    pairs = [(blobs(seed), blurred(blobs(seed) | blobs(9, share=0.1))) for seed in range(3)]
    faint = (boxes(), 0.32 * blobs(5).astype(np.float32))
    folders = save_cohort(tmp_path, dict(enumerate([*pairs, faint])))
    tables = segeval.evaluate(*folders, threshold=0.5, metrics="dice").tables
    for threshold, row in list(rows_by(tables["thresholds"], "threshold").items())[1::4]:
        assert row["dice"] == pytest.approx(np.mean([f1_score(g.ravel(), p.ravel() > threshold) for g, p in pairs]))
        assert row["clean"] == (threshold > 0.32)
    truth, predicted = (np.concatenate(side, axis=None) for side in zip(*pairs, faint, strict=True))
    observed, mean = calibration_curve(truth, predicted, n_bins=10)
    assert tables["calibration"]["share_in_reference"] == pytest.approx(observed)
    assert tables["calibration"]["mean_probability"] == pytest.approx(mean)


HITS, FALSES = [0.9375, 0.875, 0.75, 0.625, 0.5625, 0.25], [0.8125, 0.625, 0.375, 0.125]
MAPS = [(4, probability * bar(4)) for probability in HITS] + [(0, probability * bar(2)) for probability in FALSES]


def test_detection_curves(tmp_path):
    tables = segeval.evaluate(*save_bars(tmp_path, MAPS), threshold=0.5).tables
    rows = rows_by(tables["cohort"], "statistic")
    assert rows["auroc"]["value"] == pytest.approx(roc_auc_score([1] * 6 + [0] * 4, HITS + FALSES))
    precision = average_precision_score([1] * 5 + [0] * 2, HITS[:5] + FALSES[:2])
    assert rows["average_precision"]["value"] == pytest.approx(precision * 5 / 6)
    assert tables["froc"]["threshold"] == [0.9375, 0.875, 0.8125, 0.75, 0.625, 0.5625]
    assert tables["froc"]["sensitivity"] == [count / 6 for count in (1, 2, 2, 3, 4, 5)]
    assert tables["froc"]["fp_per_image"] == [0, 0, 0.1, 0.1, 0.2, 0.2]
    assert rows["sensitivity_at_0.125_fp"]["value"] == 3 / 6
    assert rows["froc_mean_sensitivity"]["value"] == pytest.approx((3 + 6 * 5) / 6 / 7)
    assert rows["average_precision"]["ci_low"] < precision * 5 / 6 < rows["average_precision"]["ci_high"]


@pytest.mark.parametrize(("missing", "area", "images"), [("empty", 1, 3), ("worst", 0.5, 2), ("skip", 1, 2)])
def test_a_missing_map(tmp_path, missing, area, images):
    folders = save_bars(tmp_path, [MAPS[0], MAPS[6], (0, None)])
    tables = segeval.evaluate(*folders, threshold=0.5, missing=missing).tables
    assert rows_by(tables["cohort"], "statistic")["auroc"]["value"] == area
    assert tables["froc"]["fp_per_image"][-1] == 1 / images
    assert tables["thresholds"]["clean"][-1] == (0.5 if missing == "worst" else 1)


def test_logits_rank_images_but_give_no_calibration(tmp_path):
    logits = [(ref, 8 * (pred - 0.5)) for ref, pred in MAPS]
    result = segeval.evaluate(*save_bars(tmp_path, logits), threshold=0, metrics="soft")
    area = roc_auc_score([1] * 6 + [0] * 4, HITS + FALSES)
    assert rows_by(result.tables["cohort"], "statistic")["auroc"]["value"] == pytest.approx(area)
    assert set(result.tables["cases"]["brier"]) == {None} and "calibration" not in result.tables
    assert any("outside 0 to 1" in str(note) for note in result.notes)
