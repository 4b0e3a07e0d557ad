"""Agreement with other tools on seeded random masks. They get arrays, because some misread files' spacing."""

import numpy as np
import pytest
from scipy import ndimage

import segeval
from tests.support import blobs, save_cohort

pytestmark = pytest.mark.peers
SHAPE = (40, 36, 24)


def similar_masks(seed, shape=SHAPE):
    ref = blobs(seed, shape, 0.05, 2)
    rough = np.roll(ref, seed % 2, 0) & blobs(seed + 100, shape, 0.85, 1)
    return ref, rough | blobs(seed + 200, shape, 0.015, 2)


def protocol_values(result, table="protocol"):
    return dict(zip(result.tables[table]["metric"], result.tables[table]["value"], strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_pooled_voxel_surfaces_agree_with_medpy(seed):
    from medpy.metric import binary

    ref, pred = similar_masks(seed, SHAPE if seed % 4 else (70, 60))
    spacing, rank = np.random.default_rng(seed).uniform(0.4, 4, ref.ndim), seed % 3 + 1
    options = {"surface": "voxel-pooled", "surface_connectivity": (6, 18, 26)[rank - 1]}
    scores = segeval.score(ref, pred, spacing=spacing, metrics="overlap,surface,specificity", **options)
    expected = {
        "hd_mm": binary.hd(pred, ref, spacing, rank),
        "hd95_mm": binary.hd95(pred, ref, spacing, rank),
        "assd_mm": binary.assd(pred, ref, spacing, rank),
        "dice": binary.dc(pred, ref),
        "iou": binary.jc(pred, ref),
        "precision": binary.precision(pred, ref),
        "specificity": binary.specificity(pred, ref),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_picai_agrees_with_picai_eval(seed, tmp_path):
    import picai_eval

    rng, cases = np.random.default_rng(seed), {}
    for number in range(12):
        ref, pred = similar_masks(20 * seed + number)
        pred = blobs(number, SHAPE, 0.12, 1.5) if number % 4 == 1 else pred  # tangled splits and merges
        candidates, count = ndimage.label(pred, np.ones((3, 3, 3)))
        confidences = np.append(0, rng.uniform(0.01, rng.uniform(0.3, 1), count).round(2)).astype(np.float32)
        cases[f"{number:02}"] = ref * np.uint8(number % 3 > 0), confidences[candidates] * (number != 7)
    # In the order in which it reads files, which decides between two candidates of equal IoU.
    refs, preds = ([masks[side].T for masks in cases.values()] for side in (0, 1))
    theirs = picai_eval.evaluate(y_det=preds, y_true=refs, num_parallel_calls=1, verbose=0)
    ours = protocol_values(segeval.evaluate(*save_cohort(tmp_path, cases), protocol="picai"), "protocol_summary")
    assert [ours[name] for name in ("score", "auroc", "average_precision")] == pytest.approx(
        [theirs.score, theirs.auroc, theirs.AP]
    )
    assert ours["lesion_fp"] == sum(not is_lesion for is_lesion, *_ in theirs.lesion_results_flat)


def by_panoptica(ref, pred, least_iou):
    import panoptica

    evaluator = panoptica.Panoptica_Evaluator(
        expected_input=panoptica.InputType.SEMANTIC,
        instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
        instance_matcher=panoptica.NaiveThresholdMatching(matching_threshold=least_iou),
    )
    return evaluator.evaluate(pred, ref, verbose=False)["ungrouped"]


@pytest.mark.parametrize("seed", range(8))
def test_panoptica_and_isles2024_agree_with_panoptica(seed, tmp_path):
    shape = SHAPE if seed % 4 else (120, 110)
    classes = 1 + blobs(seed, shape, 0.5, 5) * (seed % 2)
    ref, pred = (mask * classes for mask in similar_masks(seed, shape))
    folders = save_cohort(tmp_path, {"a": (ref, pred)}, np.eye(4))
    ours, theirs = protocol_values(segeval.evaluate(*folders, protocol="panoptica")), by_panoptica(ref, pred, 0.5)
    names = {"lesion_tp": "tp", "lesion_fp": "fp", "lesion_fn": "fn", "lesion_f1": "rq", "dice": "global_bin_dsc"}
    names |= {"sq_assd_mm": "sq_assd"} | {name: name for name in ("sq", "pq", "sq_dsc", "pq_dsc", "sq_rvd")}
    assert {name: ours[name] for name in names} == pytest.approx(
        {ours: getattr(theirs, to) for ours, to in names.items()}
    )
    if ref.ndim == 3:
        stroke = protocol_values(segeval.evaluate(*folders, protocol="isles2024"))
        assert stroke["lesion_f1"] == pytest.approx(by_panoptica(ref.clip(0, 1), pred.clip(0, 1), 0.2).rq)
