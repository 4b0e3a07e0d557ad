"""Inputs that defeat shortcuts, each beside SimpleITK and surface-distance."""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.cohort import compare

CT_SHAPE = (512, 512, 600)
CT_AFFINE = nib.affines.from_matvec(np.diag([0.8, 0.8, 1.0]), [-200, -180, 40])
TURN = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.02, -0.03, 0.01), [2, -3, 1])
SOFTMAX_SHAPE = (256, 256, 200)


def ellipsoids(shape, count, radii, *, numbered=False, seed=0):
    """A mask of random ellipsoids, and a copy in which each is moved and resized a little."""
    rng = np.random.default_rng(seed)
    masks = [np.zeros(shape, np.uint8, order="F") for _ in range(2)]
    for number in range(1, count + 1):
        axes = rng.uniform(*radii, len(shape))
        centre = rng.uniform(axes + 3, np.subtract(shape, axes + 3))
        for mask in masks:
            box = tuple(
                slice(max(int(mid - half), 0), min(int(mid + half) + 2, size))
                for mid, half, size in zip(centre, axes, shape, strict=True)
            )
            inside = (
                sum(((index - mid) / half) ** 2 for index, mid, half in zip(np.ogrid[box], centre, axes, strict=True))
                <= 1
            )
            mask[box][inside] = number if numbered else 1
            centre, axes = centre + rng.normal(0, 1, len(shape)), axes * rng.uniform(0.93, 1.07, len(shape))
    return masks


def save(folder, ref, pred, *, name="a.nii.gz", pred_affine=CT_AFFINE):
    for role, mask, affine in (("ref", ref, CT_AFFINE), ("pred", pred, pred_affine)):
        nib.save(nib.Nifti1Image(mask, affine), folder / role / name)


def many_labels(folder):
    save(folder, *ellipsoids(CT_SHAPE, 117, (8, 70), numbered=True))


def many_lesions(folder):
    save(folder, *ellipsoids((320, 320, 240), 5000, (1.5, 3.5)))


def noise(folder):
    ref, _ = ellipsoids((240, 240, 155), 3, (10, 30))
    save(folder, ref, (np.random.default_rng(0).random(ref.shape) < 0.02).astype(np.uint8))


def stray_voxel(folder):
    ref, pred = ellipsoids((512, 512, 300), 1, (40, 60))
    pred[0, 0, 0] = pred[-1, -1, -1] = 1
    save(folder, ref, pred)


def far_prediction(folder):
    ref, pred = (np.pad(mask, ((0, 380), (0, 380), (0, 170))) for mask in ellipsoids((130,) * 3, 1, (50, 60)))
    save(folder, ref, pred[::-1, ::-1, ::-1])


def hollow_prediction(folder):
    """From near the middle of a sphere, all of its surface is almost equally near: a k-d tree's worst case."""
    radius = np.sqrt(sum(index**2 for index in np.ogrid[-100:100, -100:100, -100:100]) * 1.0)
    save(folder, (radius < 30).astype(np.uint8), (radius < 95).astype(np.uint8))


def float64(folder):
    save(folder, *(mask.astype(np.float64) for mask in ellipsoids((512, 512, 200), 3, (20, 50))))


def uncompressed(folder):
    save(folder, *ellipsoids(CT_SHAPE, 2, (30, 60)), name="a.nii")


def oblique(folder):
    save(folder, *ellipsoids(CT_SHAPE, 6, (40, 90), numbered=True), pred_affine=TURN @ CT_AFFINE)


def softmax(shape, floor):
    """A reference, and a probability map of it in which no voxel is 0: noise of up to `floor` lies everywhere."""
    ref, pred = ellipsoids(shape, 3, (15, 35))
    noise = np.random.default_rng(0).random(shape[::-1], np.float32).T
    return ref, np.maximum(ndimage.uniform_filter(pred.astype(np.float32), 5), floor * noise)


def dense_softmax(folder):
    save(folder, *softmax(SOFTMAX_SHAPE, 0.01))


def resampled_softmax(folder):
    ref, pred = softmax(SOFTMAX_SHAPE, 0.01)
    coarse = ndimage.affine_transform(pred, [1.1] * 3, output_shape=(233, 233, 182), order=1)
    save(folder, ref, coarse, pred_affine=CT_AFFINE @ np.diag([1.1, 1.1, 1.1, 1]))


def oblique_softmax(folder):
    save(folder, *softmax(SOFTMAX_SHAPE, 0.01), pred_affine=TURN @ CT_AFFINE)


def noisy_softmax(folder):
    """One voxel in a hundred is above the threshold by chance."""
    save(folder, *softmax(SOFTMAX_SHAPE, 0.505))


def merged_lesions(folder, count=400):
    """The prediction is the reference grown by 5 voxels, so one blob holds most lesions."""
    ref, _ = ellipsoids((round(110 * (count / 400) ** (1 / 3)),) * 3, count, (1.5, 3.5))
    save(folder, ref, ndimage.binary_dilation(ref, iterations=5).astype(np.uint8))


def touching_cells(folder, count=10_000):
    """Cells that fill a slice. Each predicted one is moved, so that it overlaps its neighbours too."""
    rng, side = np.random.default_rng(0), round(12 * count**0.5)
    centres, pixels = rng.uniform(0, side, (count, 2)), np.indices((side, side)).reshape(2, -1).T
    masks = [KDTree(points).query(pixels)[1] + 1 for points in (centres, centres + rng.normal(5, 3, centres.shape))]
    save(folder, *(np.pad(mask.reshape(side, side), 4)[..., None].astype(np.int32) for mask in masks))


def pictures(folder):
    for number in range(10_000):
        for role, mask in zip(("ref", "pred"), ellipsoids((128, 128), number % 4, (4, 20), seed=number), strict=True):
            Image.fromarray(mask).save(folder / role / f"{number}.png")


INPUTS = {
    make.__name__: make
    for make in (
        many_labels,
        many_lesions,
        noise,
        stray_voxel,
        far_prediction,
        hollow_prediction,
        merged_lesions,
        float64,
        uncompressed,
        oblique,
        dense_softmax,
        resampled_softmax,
        oblique_softmax,
        noisy_softmax,
        pictures,
    )
}


def made(name, scratch):
    for role in ("ref", "pred"):
        (scratch / role).mkdir(parents=True)
    INPUTS[name](scratch)
    return scratch / "ref", scratch / "pred"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(INPUTS))
    for name in parser.parse_args().names or INPUTS:
        with tempfile.TemporaryDirectory() as temporary:
            options = ["--spacing", "1"] if name == "pictures" else []  # or it would skip the distances
            if name.endswith("softmax"):
                options = ["--threshold", "0.5", "--binary"]
            ours, peer = compare(*made(name, Path(temporary)), Path(temporary), options=options).values()
        print(f"{name:18} segeval{ours}   peer{peer}   {peer.cpu_s / ours.cpu_s:5.1f}x", flush=True)


if __name__ == "__main__":
    main()
