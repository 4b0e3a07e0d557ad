"""A case as the viewer gets it: its masks as runs, and a part of its scan. templates/scene.js unpacks both."""

import itertools
import math
import zlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from segeval.core.grid import Box, Floats, Grid, transform
from segeval.core.region import Region
from segeval.reports.console import printable
from segeval.reports.planes import SOFT_TISSUE_HU, Scan, display_basis, is_ct

_MARGIN_MM = 30  # of anatomy around the masks, in a cropped scan
_GREY_LEVELS = 4095


class Scene(NamedTuple):
    """The masks of one case, as they were scored."""

    grid: Grid
    flat_axis: int | None
    regions: Mapping[str, Sequence[Region | None]]  # by label, then in the order of the masks. None: there is no mask
    finer: "Mapping[str, Scene]"  # the labels that were scored on a lattice of their own, as contours are

    def to_grid(self, grid: Grid) -> Floats:
        """From its indices to those of another grid."""
        return np.asarray(np.linalg.inv(grid.affine) @ self.grid.affine, np.float64)

    @property
    def foreground(self) -> Region:
        return Region.union(region for regions in self.regions.values() for region in regions if region)


def pack_masks(scene: Scene) -> str:
    finer = [(printable(label), _content(own, scene.grid)) for label, own in scene.finer.items()]
    return _packed(orjson.dumps(_content(scene, scene.grid) | {"finer": finer}, option=orjson.OPT_SERIALIZE_NUMPY))


def _content(scene: Scene, image: Grid) -> dict[str, Any]:
    """The slices and voxels that the viewer names are those of the `image`."""
    grid, to_image = scene.grid, scene.to_grid(image)
    corners = transform(np.linalg.inv(to_image), image.box.corners())
    directions = display_basis(grid) @ grid.axes_mm / grid.spacing_mm
    axes = max(itertools.permutations(range(3)), key=lambda order: np.abs(directions[:, order].diagonal()).sum())
    return {
        "imageShape": image.shape,
        "toImage": to_image[:3].tolist(),
        "image": {
            "low": np.rint(corners.min(axis=1) + 0.5).tolist(),
            "high": np.rint(corners.max(axis=1) - 0.5).tolist(),
        },
        "affine": grid.affine[:3].tolist(),
        "spacing": grid.spacing_mm.tolist(),
        # The grid's axes that run nearest to right, anterior and superior, and whether each runs that way or back.
        "axes": axes,
        "signs": np.sign(directions[:, axes].diagonal()).tolist(),
        "positioned": grid.positioned,
        "physical": grid.physical,
        "voxelMl": grid.voxel_ml,
        "flatAxis": scene.flat_axis,
        "labels": [[printable(label), list(map(_differences, regions))] for label, regions in scene.regions.items()],
    }


def _differences(region: Region | None) -> Any:
    """Each run's plane, row, start and stop, less those of the run before: small numbers, which compress well."""
    if region is None:
        return None
    planes, rows, starts = region.first_indices
    return np.diff(np.array([planes, rows, starts, starts + region.lengths]), prepend=0)


def pack_scan(scan: Scan, scene: Scene, most_voxels: int, *, crop: bool) -> dict[str, Any] | None:
    """On the scan's own grid, with every nth voxel if there are too many. None if it does not reach the masks."""
    grid, foreground, box = scene.grid, scene.foreground, scan.field.box
    if crop and foreground:
        around = foreground.box.grown(tuple(math.ceil(_MARGIN_MM / step) for step in grid.spacing_mm))
        box = box.intersection(Box.around(transform(scan.from_masks, around.corners())))
    if not box.size:
        return None
    spacing_mm = np.linalg.norm(grid.axes_mm @ np.linalg.inv(scan.from_masks)[:3, :3], axis=0)
    steps = np.ones(3, int)
    while (shape := np.ceil(np.array(box.shape) / steps)).prod() > most_voxels:
        steps[np.where(shape > 1, steps * spacing_mm, np.inf).argmin()] += 1
    values = scan.field.values[box.slices_in(scan.field.box)][tuple(slice(None, None, step) for step in steps)]
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    to_part = (scan.from_masks[:3] - np.c_[np.zeros((3, 3)), box.low]) / steps[:, None]
    lowest, extent = float(values.min()), float(np.ptp(values))
    is_exact = extent < 2**16 and not (values % 1).any()
    slope = 1.0 if is_exact or not extent else extent / _GREY_LEVELS
    greys = np.rint((values - lowest) / slope).astype(np.uint16).ravel()
    # Differences between neighbours, with all low bytes before all high bytes, compress to about half.
    content = np.diff(greys, prepend=np.uint16(0)).astype("<u2").view(np.uint8).reshape(-1, 2).T.tobytes()
    low, high = np.percentile(values.ravel()[:: values.size // 100_000 + 1], (0.5, 99.5)).tolist()
    if is_ct(scan) and foreground:
        places = np.rint(transform(to_part, foreground.centres())).astype(int)
        in_masks = values[tuple(places.clip(0, np.array(values.shape)[:, None] - 1))]
        if SOFT_TISSUE_HU[0] < np.median(in_masks) < SOFT_TISSUE_HU[1]:
            low, high = SOFT_TISSUE_HU
    return {
        "shape": values.shape,
        "fromMasks": to_part.tolist(),
        "slope": slope,
        "intercept": lowest,
        "window": [(high - low) or 1, (high + low) / 2],
        "isCt": is_ct(scan),
        "isCropped": box != scan.field.box,
        "isReduced": bool(steps.max() > 1),
        "greys": _packed(content, level=1),
    }


def _packed(content: bytes, level: int = 6) -> str:
    return b64encode(zlib.compress(content, level)).decode()
