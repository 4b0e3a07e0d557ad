"""What holds for every metric, the overlap and volume families, and the catalogue in words."""

import math

import numpy as np
import pytest

import segeval
from segeval.metrics.registry import Better, Missed, catalogue, metric_named, metric_sentences
from segeval.options.settings import Settings
from tests.support import ROOT, blobs, boxes, fixture_l, fixture_s

S = np.s_
METRICS = [*catalogue().values(), metric_named("hd90_mm"), metric_named("nsd_2mm")]
SPACING = (1.0, 1.5, 2.0)


def score_all(ref, pred, spacing=SPACING):
    """The prediction is read as a probability map, so that the soft metrics have values too."""
    return segeval.score(ref, pred.astype(float), spacing=spacing, threshold=0.5, metrics="all,hd90_mm,nsd_2mm")


@pytest.fixture(scope="module")
def scored():
    ref, pred, _ = fixture_l()
    return {
        "perfect": score_all(ref, ref),
        "imperfect": score_all(ref, pred),
        "missed": score_all(ref, 0 * pred),
        "false": score_all(0 * ref, pred),
        "blank": score_all(0 * ref, 0 * pred),
        "picture": score_all(ref[:, :, 5], pred[:, :, 5], None),
    }


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_each_metric_keeps_to_its_declaration(metric, scored):
    value = {situation: scores[metric.name] for situation, scores in scored.items()}
    assert all(number is None or math.isfinite(number) for number in value.values())
    # Only resampling raises the first, and these masks begin on the same slice.
    if metric.name in ("pred_lesions_lost", "inferior_end_mm"):
        assert value["perfect"] == 0
    elif metric.better is not Better.NEITHER:
        badness = {Better.HIGHER: lambda value: -value, Better.LOWER: float, Better.NEAR_ZERO: abs}[metric.better]
        assert badness(value["perfect"]) < badness(value["imperfect"])
    if metric.when_missed is Missed.MEASURED:
        assert value["missed"] is not None
    else:
        declared = {Missed.ZERO: 0, Missed.EMPTY: None, Missed.DIAGONAL: pytest.approx(math.hypot(64, 96, 64))}
        assert value["missed"] == declared[metric.when_missed]
    assert [value["false"] is not None, value["blank"] is not None] == [metric.lesion_free] * 2
    assert (value["picture"] is None) == metric.needs_mm


@pytest.mark.parametrize(
    ("ref", "pred"),
    [
        (boxes(S[:]), boxes(S[:])),
        (boxes(S[:]), boxes(S[0, 0, 0])),
        (boxes(S[0, 0, 0]), boxes(S[:])),
        (boxes(S[0, 0, 0]), boxes(S[-1, -1, -1])),
        (np.ones((1, 1)), np.ones((1, 1))),
        (np.ones((1, 1)), np.zeros((1, 1))),
        (np.ones((1, 5)), np.eye(1, 5)),
    ],
)
def test_all_metrics_are_finite_or_undefined_on_extreme_label_maps(ref, pred):
    scores = segeval.score(ref, pred, spacing=1, metrics="all")
    assert all(value is None or math.isfinite(value) for name, value in scores.items() if name != "label")
    assert scores["dice"] == pytest.approx(2 * (ref * pred).sum() / (ref.sum() + pred.sum()))


@pytest.mark.parametrize("seed", range(5))
def test_overlap_scores_are_coherent(seed):
    ref, pred = blobs(seed), blobs(seed + 9, share=0.3)
    scores, swapped = (segeval.score(*masks, metrics="overlap") for masks in ((ref, pred), (pred, ref)))
    dice, iou, precision, recall = (scores[name] for name in ("dice", "iou", "precision", "recall"))
    assert [scores[name] for name in ("tp", "fp", "fn")] == [(ref & pred).sum(), (pred > ref).sum(), (ref > pred).sum()]
    assert precision == (ref & pred).sum() / pred.sum() == swapped["recall"]
    assert dice == pytest.approx(2 * precision * recall / (precision + recall)) == 2 * iou / (1 + iou)
    assert dice == swapped["dice"] >= iou
    assert (segeval.score(ref, ref)["dice"], segeval.score(ref, 1 - ref)["dice"]) == (1, 0)


def test_fixture_s_overlap_and_volumes():
    ref, pred, spacing = fixture_s()
    scores = segeval.score(ref, pred, spacing=spacing)
    expected = {
        "tp": 1410,
        "ref_volume_ml": 5.6472,
        "pred_volume_ml": 1494 * 0.0024,
        "pred_native_ml": 1494 * 0.0024,
        "volume_error_ml": -859 * 0.0024,
        "abs_volume_error_ml": 859 * 0.0024,
        "volume_error_pct": -85900 / 2353,
        "abs_volume_error_pct": 85900 / 2353,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_values_lie_in_the_declared_range(metric, scored):
    low, high = metric.range
    values = [scores[metric.name] for scores in scored.values() if scores[metric.name] is not None]
    assert values and all(low <= value <= high for value in values)


def test_the_methods_describe_only_the_metrics_that_were_used():
    settings = Settings.from_flat({"surface": "voxel-pooled", "miss_distance": 50})
    assert list(metric_sentences(settings, {"hd99_mm", "auroc"})) == [
        "Surface distances were measured between the centres of voxels with background among their 6 neighbours: "
        "HD99 was the percentile of both directions pooled.",
        "Where nothing was predicted in a lesioned image, distances were set to 50 mm.",
    ]


def test_half_of_a_two_voxel_lesion():
    scores = segeval.score(boxes(S[1:3, 1, 1]), boxes(S[1, 1, 1]))
    assert (scores["dice"], scores["precision"], scores["lesion_recall"]) == (2 / 3, 1, 1)


def test_a_good_dice_can_hide_a_volume_a_fifth_too_large():
    line = np.arange(700).reshape(7, 100)
    scores = segeval.score(line < 500, (line >= 16) & (line < 616))
    assert (scores["dice"], scores["volume_error_pct"]) == (0.88, 20)


def test_padding_changes_only_the_metrics_that_count_background():
    ref, pred = blobs(1, share=0.4), blobs(2, share=0.3)
    plain, padded = (segeval.score(np.pad(ref, by), np.pad(pred, by), spacing=SPACING, metrics="all") for by in (0, 3))
    changed = {name for name in plain if name != "label" and plain[name] != pytest.approx(padded[name])}
    assert changed == {"specificity", "normalised_dice", "boundary_loss", "brier", "calibration_error"}


def test_the_metrics_command_gives_each_definition(cli):
    outcome = cli("metrics")
    words = " ".join(outcome.stdout.split())
    assert outcome.status == 0
    assert all(f"{name} {metric.definition}" in words for name, metric in catalogue().items())
    assert "unit: mm; better: lower; missed: diagonal; lesion-free: empty" in words
    assert max(map(len, outcome.stdout.splitlines())) <= 80


def test_the_docs_hold_the_catalogue(cli):
    """To mend it, paste the output of `segeval metrics --markdown` over the table in docs/reference/metrics.md."""
    assert cli("metrics", "--markdown").stdout in (ROOT / "docs/reference/metrics.md").read_text(encoding="utf-8")


def test_each_metric_has_a_source(cli):
    words = " ".join(cli("metrics").stdout.split())
    assert [metric.name for metric in METRICS if f"Source: {metric.citation}." not in words] == []
