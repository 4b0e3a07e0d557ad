"""The Accumulator against MONAI's Dice, HD95 and NSD, on the same tensors. It needs PyTorch and MONAI.

python -m benchmarks.training
"""

import warnings
from functools import partial

import numpy as np
import torch
from monai.data import MetaTensor
from monai.metrics import DiceMetric, HausdorffDistanceMetric, SurfaceDiceMetric
from monai.networks.utils import one_hot

import segeval
from benchmarks.measure import call_cpu_s

SIZE, BATCH, CLASSES = 128, 2, 4
SPACING_MM = (1.0, 1.0, 1.0)


def smooth_noise(points: int) -> torch.Tensor:
    return torch.nn.functional.interpolate(torch.randn(BATCH, 1, *[points] * 3), size=[SIZE] * 3, mode="trilinear")


def patches(radius: float) -> tuple[torch.Tensor, torch.Tensor]:
    """A tumour of three nested classes, and logits whose boundaries are off by a voxel or two."""
    axis = (torch.arange(SIZE) - SIZE / 2) ** 2
    distance = (axis[:, None, None] + axis[:, None] + axis).sqrt() + radius / 8 * smooth_noise(8)
    ref, pred = (
        sum((own < radius * part).long() for part in (1, 0.7, 0.4)) for own in (distance, distance + smooth_noise(16))
    )
    return ref, 4 * one_hot(pred, CLASSES) + torch.rand(BATCH, CLASSES, SIZE, SIZE, SIZE)


def by_segeval(ref: torch.Tensor, logits: torch.Tensor, surface: str) -> np.ndarray:
    accumulator = segeval.Accumulator(metrics="dice,hd95_mm,nsd", surface=surface, quiet=True)
    accumulator.update(ref, logits, spacing=SPACING_MM, channels="argmax")
    return accumulator.compute().cases[["dice", "hd95_mm", "nsd"]].to_numpy()


def as_one_hot(ref: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What MONAI's metrics need first. AsDiscrete takes the same steps."""
    return one_hot(ref, CLASSES), one_hot(logits.argmax(1, keepdim=True), CLASSES)


def by_monai(ref: torch.Tensor, pred: torch.Tensor) -> np.ndarray:
    scores = (
        DiceMetric(include_background=False)(pred, ref),
        HausdorffDistanceMetric(percentile=95)(pred, ref, spacing=SPACING_MM),
        SurfaceDiceMetric([1.0] * (CLASSES - 1))(pred, ref, spacing=SPACING_MM),
    )
    return np.stack([score.numpy().ravel() for score in scores], axis=1)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    small, large = patches(20), patches(45)
    kinds = {"radius 20": small, "radius 45": large, "untrained": (large[0], torch.randn_like(large[1]))}
    print(f"CPU time for each patch of {SIZE}^3 with {CLASSES - 1} labels")
    for name, (ref, logits) in kinds.items():
        masks = as_one_hot(ref, logits)
        tensors = MetaTensor(ref), MetaTensor(logits).requires_grad_()
        difference = np.abs(by_segeval(*tensors, "voxel") - by_monai(*masks)).max()
        monai_s = call_cpu_s(partial(by_monai, *masks), repeats=1) / BATCH
        one_hot_s = call_cpu_s(partial(as_one_hot, ref, logits), repeats=2) / BATCH
        print(f"{name}: MONAI {monai_s:.3f} s, after {one_hot_s:.3f} s for one-hot masks")
        print(f"  with surface='voxel', the values differ by {difference:.0e}")
        for surface in ("voxel", "surfel"):
            own_s = call_cpu_s(partial(by_segeval, *tensors, surface), repeats=2) / BATCH
            ratios = f"{(monai_s + one_hot_s) / own_s:.1f}x, or {monai_s / own_s:.1f}x without MONAI's one-hot step"
            print(f"  segeval from logits, {surface}: {own_s:.3f} s, {ratios}")


if __name__ == "__main__":
    main()
