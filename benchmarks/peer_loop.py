"""What a careful user would write with other tools: python peer_loop.py TOOL REF PRED LABEL...

Each tool gets its best case: one thread, the labels known beforehand, and no work on empty masks.
The label "any" joins all values. A prediction of graded values is resampled linearly, and cut at 0.5.
"""

import os
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk


def with_surface_distance(ref, pred, spacing):
    import surface_distance

    dice = surface_distance.compute_dice_coefficient(ref, pred)
    distances = surface_distance.compute_surface_distances(ref, pred, spacing)
    return (
        dice,
        surface_distance.compute_robust_hausdorff(distances, 95),
        surface_distance.compute_average_surface_distance(distances),
        surface_distance.compute_surface_dice_at_tolerance(distances, 1.0),
    )


def with_medpy(ref, pred, spacing):
    from medpy.metric import binary

    return binary.dc(pred, ref), binary.hd95(pred, ref, spacing), binary.assd(pred, ref, spacing)


def with_seg_metrics(ref, pred, spacing):
    from seg_metrics.seg_metrics import write_metrics

    ref, pred = ref.view(np.uint8), pred.view(np.uint8)
    return write_metrics(
        [1], gdth_img=ref, pred_img=pred, spacing=spacing, metrics=["dice", "hd95", "msd"], verbose=False
    )


def with_panoptica(ref, pred, spacing):
    import panoptica

    evaluator = panoptica.Panoptica_Evaluator(
        expected_input=panoptica.InputType.SEMANTIC,
        instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
        instance_matcher=panoptica.NaiveThresholdMatching(),
    )
    return evaluator.evaluate(pred.view(np.uint8), ref.view(np.uint8), voxelspacing=spacing, verbose=False)


def with_mikan(ref, pred, spacing):
    import mikan

    evaluator = mikan.ArrayEvaluator(ref.view(np.uint8), pred.view(np.uint8), spacing[::-1])
    return evaluator.labels(1).metrics(["dice", "hd95", "assd"])


def with_monai(ref, pred, spacing):
    import torch
    from monai import metrics

    torch.set_num_threads(1)
    masks = torch.from_numpy(pred)[None, None], torch.from_numpy(ref)[None, None]
    options = {"include_background": True, "spacing": spacing}
    return (
        metrics.compute_dice(*masks),
        metrics.compute_hausdorff_distance(*masks, percentile=95, **options),
        metrics.compute_average_surface_distance(*masks, symmetric=True, **options),
    )


def with_segauge(ref, pred, spacing):
    import segauge

    return segauge.dice(pred, ref), segauge.surface_metrics(pred, ref, spacing)


TOOLS = {
    "surface-distance": with_surface_distance,
    "MedPy": with_medpy,
    "seg-metrics": with_seg_metrics,
    "panoptica": with_panoptica,
    "mikan-rs": with_mikan,
    "MONAI": with_monai,
    "segauge": with_segauge,
}


def foreground(array):
    return array > (0.5 if array.dtype.kind == "f" else 0)


def main(tool, ref_folder, pred_folder, *labels):
    os.environ["RAYON_NUM_THREADS"] = "1"
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    for ref_path in sorted(Path(ref_folder).iterdir()):
        ref, pred = sitk.ReadImage(ref_path), sitk.ReadImage(Path(pred_folder, ref_path.name))
        if tool == "reading":
            continue
        if ref.GetSize() != pred.GetSize() or not np.allclose(ref.GetDirection(), pred.GetDirection(), atol=1e-3):
            is_graded = pred.GetPixelID() == sitk.sitkFloat32
            pred = sitk.Resample(
                pred, ref, sitk.Transform(), sitk.sitkLinear if is_graded else sitk.sitkNearestNeighbor
            )
        arrays = sitk.GetArrayViewFromImage(ref), sitk.GetArrayViewFromImage(pred)
        for label in labels:
            masks = [foreground(array) if label == "any" else array == int(label) for array in arrays]
            if masks[0].any() and masks[1].any():
                print(ref_path.name, label, TOOLS[tool](*masks, ref.GetSpacing()[::-1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
