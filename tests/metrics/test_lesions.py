import itertools

import numpy as np
import pytest
from scipy import ndimage

import segeval
from segeval.metrics.lesions import greedy_matching, heaviest_matching
from tests.support import blobs, boxes, fixture_l

S = np.s_


def counts(scores):
    return scores["lesion_tp"], scores["lesion_fp"], scores["lesion_fn"]


def score_l(**options):
    ref, pred, spacing = fixture_l()
    return segeval.score(ref, pred, spacing=spacing, **options)


def test_fixture_l():
    scores = score_l()
    dice = [0.9, 2 * 288 / (360 + 288), 2 * 64 / (64 + 256), 2 * 64 / (64 + 256)]
    expected = {
        "dice": 2 * 1316 / (1568 + 1573),
        "ref_lesions": 6,
        "pred_lesions": 6,
        "lesion_precision": 4 / 6,
        "lesion_recall": 4 / 6,
        "lesion_f1": 2 / 3,
        "lesion_dice": sum(dice) / 8,
        "pq": 9 / 11 / 6,
        "splits": 1,
        "merges": 1,
        "fp_lesion_ml": 0.029,
        "fn_lesion_ml": 0.080,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert counts(scores) == (4, 2, 2)
    table = scores.lesions
    assert list(table.outcome) == ["detected"] * 4 + ["missed"] * 2 + ["false_positive"] * 2
    assert list(table.ref_volume_ml * 1000) == pytest.approx([1000, 360, 64, 64, 64, 16, 0, 0])
    assert list(table.split) == [0, 1, 0, 0, 0, 0, 0, 0]
    assert table.merged.sum() == 2
    assert table.loc[0, ["x_mm", "y_mm", "z_mm"]].tolist() == [8.5, 8.5, 8.5]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"connectivity": 18}, (4, 2, 3)),
        ({"connectivity": 6}, (4, 3, 3)),
        ({"match_iou": 0.5}, (1, 5, 5)),
        ({"match_iou": 0.4}, (2, 4, 4)),
        ({"match_iou": 0.2}, (3, 3, 3)),
        ({"match_iou": 0}, (3, 3, 3)),
        ({"min_lesion_ml": 0.016}, (4, 1, 2)),
        ({"min_lesion_ml": 0.017}, (4, 1, 1)),
        ({"min_lesion_ml": 0.1}, (2, 0, 0)),  # the merging prediction overlaps only small lesions
        ({"min_lesion_ml": 0.2, "match_iou": 0.3}, (2, 0, 0)),  # the split's other half is a small false positive
        ({"min_lesion_ml": 0.1, "match_iou": 0.3}, (2, 1, 0)),
    ],
)
def test_fixture_l_under_other_rules(options, expected):
    scores = score_l(**options)
    assert counts(scores) == expected
    outcomes = list(scores.lesions.outcome)
    assert tuple(map(outcomes.count, ("detected", "false_positive", "missed"))) == expected
    assert scores["dice"] == pytest.approx(0.837950, abs=1e-6)


@pytest.mark.parametrize("pred", [boxes(), boxes(S[1, 1, 1]), boxes(S[5:9, 5:9, 5:9])])
def test_an_image_with_only_small_lesions_has_no_lesion_scores(pred):
    scores = segeval.score(boxes(S[1, 1, 1]), pred, spacing=1, min_lesion_ml=0.01)
    assert [scores[name] for name in ("lesion_recall", "lesion_f1", "lesion_dice", "pq")] == [None] * 4
    assert counts(scores) == (0, pred.sum() > 1, 0)


def test_a_lesion_of_exactly_the_least_volume_counts_with_float32_spacing():
    mask = boxes(S[0:10, 0, 0])
    assert segeval.score(mask, mask, spacing=np.float32([0.7, 1, 1]), min_lesion_ml=0.007)["lesion_tp"] == 1


def test_a_least_volume_needs_a_spacing():
    with pytest.raises(segeval.SegevalError, match=r"spacing[`=]"):
        segeval.score(boxes(S[1, 1, 1]), boxes(), min_lesion_ml=1)


@pytest.mark.parametrize("seed", range(12))
def test_random_masks_agree_with_scipys_labelling(seed):
    rank = seed % 3 + 1
    shape, smoothness = ((40, 36, 30), 0.5) if seed > 8 else ((24, 20, 16), 1)
    ref, pred = blobs(seed, shape, 0.06, smoothness), blobs(seed + 50, shape, 0.08, smoothness)
    (refs, ref_count), (preds, pred_count) = (
        ndimage.label(mask, ndimage.generate_binary_structure(3, rank)) for mask in (ref, pred)
    )
    shared = np.zeros((ref_count + 1, pred_count + 1))
    np.add.at(shared, (refs, preds), 1)
    ref_sizes, pred_sizes, shared = shared.sum(1)[1:], shared.sum(0)[1:], shared[1:, 1:]
    touch = shared > 0
    iou = shared / (ref_sizes[:, None] + pred_sizes - shared)
    dice = 2 * shared.sum(1) / (ref_sizes + touch @ pred_sizes)
    expected = {
        "ref_lesions": ref_count,
        "pred_lesions": pred_count,
        "lesion_tp": touch.any(1).sum(),
        "lesion_fp": (~touch.any(0)).sum(),
        "lesion_dice": dice.sum() / (ref_count + (~touch.any(0)).sum()),
        "pq": 2 * iou[iou > 0.5].sum() / (ref_count + pred_count),
        "splits": (touch.sum(1) > 1).sum(),
        "merges": (touch.sum(0) > 1).sum(),
        "fp_lesion_ml": pred_sizes[~touch.any(0)].sum() * 0.006,
        "fn_lesion_ml": ref_sizes[~touch.any(1)].sum() * 0.006,
    }
    scores = segeval.score(ref, pred, spacing=(1, 2, 3), connectivity=(6, 18, 26)[rank - 1], metrics="lesion")
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    centres = np.array(ndimage.center_of_mass(ref, refs, range(1, ref_count + 1))) * (1, 2, 3)
    rows = scores.lesions[["x_mm", "y_mm", "z_mm", "dice"]].to_numpy()[:ref_count]
    wanted = np.column_stack((centres, dice))
    assert np.array(sorted(rows.round(4).tolist())) == pytest.approx(
        np.array(sorted(wanted.round(4).tolist())), abs=2e-4
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_heaviest_matching_beats_every_other(seed):
    rng = np.random.default_rng(seed)
    refs, preds = np.divmod(rng.choice(30, 8, replace=False), 5)
    weights = rng.uniform(1, 2, 8)

    def is_matching(links):
        return len(set(refs[links])) == len(set(preds[links])) == np.count_nonzero(links)

    subsets = map(np.array, itertools.product((False, True), repeat=8))
    taken = heaviest_matching(refs, preds, weights)
    assert is_matching(taken) and is_matching(greedy_matching(refs, preds, weights))
    assert weights[taken].sum() == pytest.approx(
        max(weights[subset].sum() for subset in subsets if is_matching(subset))
    )


def test_match_iou_gives_up_the_best_pair_for_two_matches():
    ref, pred = boxes(S[0:10, 0, 0], S[11:14, 0, 0]), boxes(S[0:2, 0, 0], S[3:13, 0, 0])
    assert counts(segeval.score(ref, pred, match_iou=0.15)) == (2, 0, 0)  # IoU 2/10 and 2/11, not 7/13 alone


@pytest.mark.parametrize(("match_iou", "expected"), [(None, [0.9, -1, 0.7]), (0.3, [0.6, -1, 0.9, 0.7])])
def test_confidence_is_the_highest_value_of_the_detecting_lesions(match_iou, expected):
    ref = boxes(S[2:12, 2, 2], S[2:4, 8, 8])
    pred = np.zeros(ref.shape)
    pred[2:8, 2, 2], pred[4, 2, 2], pred[10:12, 2, 2], pred[15, 15, 9], pred[2, 8, 8] = 0.55, 0.6, 0.9, 0.7, 0.4
    table = segeval.score(ref, pred, threshold=0.5, match_iou=match_iou).lesions
    assert table.confidence.fillna(-1).tolist() == expected
    assert "confidence" not in segeval.score(ref, pred > 0.5).lesions
