"""Three planes through a case's largest error, as a radiologist views them."""

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from segeval.core import keys
from segeval.core.grid import Box, Floats, Grid, transform
from segeval.core.mask import ProbabilityMap
from segeval.core.morphology import components
from segeval.core.region import Region
from segeval.reports.charts import BLUE, VERMILION, YELLOW
from segeval.reports.display import millilitres

Bytes = NDArray[np.uint8]

PIXELS = 320
COLOURS = {"agreed": BLUE, "missed": YELLOW, "extra": VERMILION}
LEGEND = {"agreed": "Agreed", "missed": "Missed (reference only)", "extra": "Extra (prediction only)"}
_MARGIN = 0.15  # of a picture may lie beyond the image, so that no side mark hides a lesion at its edge
_FIELD_OF_VIEW = "#2c2c2c"  # where there is no scan
_OPACITIES = bytes((0, 0, 90, 255, 140, 255, 140, 255))  # of the background, then each colour's inside and outline
SOFT_TISSUE_HU = (-160.0, 240.0)
# The RAS axes to the right and downward in each plane, with their signs.
_VIEWS = {"axial": ((0, -1), (1, -1)), "coronal": ((0, -1), (2, -1)), "sagittal": ((1, -1), (2, -1))}


@dataclass(frozen=True)
class Plane:
    name: str
    masks_png: bytes
    scan_jpeg: bytes | None  # beneath the masks, which JPEG would smear
    sides: str  # the letters at the left, right, top and bottom; none if the orientation is unknown
    bar: str  # the scale bar's length, in words
    bar_proportion: float  # and as a proportion of the width
    crossing: tuple[float, float]  # where the other planes cut this one, as proportions from the left and the top


@dataclass(frozen=True)
class Overlay:
    case: str
    label: str
    reason: str  # why this case is shown
    scores: str
    remark: str
    planes: Sequence[Plane] = ()  # none if the case could not be drawn, and then `remark` says why


class Scan(NamedTuple):
    field: ProbabilityMap
    from_masks: Floats  # from the masks' indices to the scan's


class Views(NamedTuple):
    planes: list[Plane]
    remark: str


def cut_planes(grid: Grid, flat_axis: int | None, ref: Region, pred: Region, scan: Scan | None) -> Views:
    """Through the largest error. If one mask does not show there, more planes follow, through its largest part."""
    voxel, host, remark = _focus(grid, ref, pred)
    planes, seen = _cut_at(voxel, host, grid, flat_axis, (ref, pred), scan)
    for name, region, is_seen in zip(("reference", "prediction"), (ref, pred), seen, strict=True):
        if region and not is_seen:
            part = _largest(region, grid)
            elsewhere = _central_voxel(part, grid)
            planes += _cut_at(elsewhere, part.box, grid, flat_axis, (ref, pred), scan)[0]
            gap = f"{np.linalg.norm(grid.axes_mm @ (elsewhere - voxel)):.0f} {'mm' if grid.physical else 'pixels'}"
            remark += f" The {name} is not there. The other planes show its largest part, {gap} away."
    return Views(planes, remark + ("" if grid.positioned else " The file gives no orientation, so no side is marked."))


def _cut_at(
    voxel: Floats, host: Box, grid: Grid, flat_axis: int | None, masks: tuple[Region, Region], scan: Scan | None
) -> tuple[list[Plane], list[bool]]:
    """The planes follow the grid's own axes, so that oblique slices appear as they were acquired.

    With them comes, for each mask, whether it shows.
    """
    basis = display_basis(grid)
    to_display = basis @ grid.axes_mm
    focus = to_display @ voxel
    centre, side = _window(to_display @ host.corners(), to_display @ grid.box.corners())
    views = {name: axes for name, axes in _VIEWS.items() if _shows(axes, to_display, flat_axis)}
    offsets = ((np.arange(PIXELS) + 0.5) / PIXELS - 0.5) * side
    samples = []
    for (across, right), (down, downward) in views.values():
        places = np.broadcast_to(focus[:, None, None], (3, PIXELS, PIXELS)).copy()
        places[across] = centre[across] + right * offsets[None, :]
        places[down] = centre[down] + downward * offsets[:, None]
        samples.append(np.linalg.inv(to_display) @ places.reshape(3, -1))
    indices = np.concatenate(samples, axis=1)
    # The small step keeps a pixel on the border of two voxels from depending on how the file is stored.
    nudge = np.linalg.inv(to_display) @ np.full((3, 1), 1e-6 * side)
    voxels = keys.pack(np.floor(indices + nudge + 0.5).clip(keys.LATTICE.low[0], keys.LATTICE.high[0]))
    in_ref, in_pred = (mask.holds(voxels) for mask in masks)
    kinds = np.array([0, 2, 3, 1], np.uint8)[in_ref + 2 * in_pred]
    shape = (len(views), PIXELS, PIXELS)
    in_view = keys.inside(grid.box, voxels).reshape(shape)
    greys = None if scan is None else _greys(scan, indices, kinds > 0).reshape(shape)
    length = _round_below(side / 4)
    planes = []
    for number, (name, axes) in enumerate(views.items()):
        x, y = (0.5 + sign * float(focus[axis] - centre[axis]) / side for axis, sign in axes)
        sides = "".join(("LR", "PA", "IS")[axis][::sign] for axis, sign in axes)
        planes.append(
            Plane(
                name if grid.positioned else "",
                _masks_png(kinds.reshape(shape)[number], in_view[number], over_scan=greys is not None),
                None if greys is None else _scan_jpeg(greys[number]),
                sides if grid.positioned else "",
                f"{length:g} {'mm' if grid.physical else 'pixels'}",
                length / side,
                (x, y),
            )
        )
    return planes, [bool(in_ref.any()), bool(in_pred.any())]


def _focus(grid: Grid, ref: Region, pred: Region) -> tuple[Floats, Box, str]:
    """The voxel that the planes meet in, the box of the lesion that it belongs to, and what it is."""
    whole = ref | pred
    if not whole:
        return np.array(grid.shape) // 2.0, grid.box, "Both masks are empty on the reference grid."
    errors = {"missed": _largest(ref - pred, grid), "extra": _largest(pred - ref, grid)}
    kind, error = max(errors.items(), key=lambda item: item[1].voxels)
    voxel = _central_voxel(error or _largest(whole, grid), grid)
    lesions = components(whole)
    number = lesions.values[lesions.stops.searchsorted(keys.pack(voxel), "right")]
    size = millilitres(error.voxels * grid.voxel_ml) if grid.physical else f"{error.voxels:,} pixels"
    remark = f"Largest error: {size} {kind}." if error else "The masks are identical."
    return voxel, lesions.select(lesions.values == number).box, remark


def _largest(region: Region, grid: Grid) -> Region:
    """The largest connected part. Among equals, the one furthest right, anterior and superior."""
    if not region:
        return region
    parts = components(region)
    sizes = np.bincount(parts.values, parts.lengths)
    centres = grid.to_ras_mm(region.centres()) * parts.lengths
    moments = [np.bincount(parts.values, axis).round(3) for axis in centres]
    return Region.of(parts.select(parts.values == np.lexsort((*moments[::-1], sizes))[-1]))


def _central_voxel(region: Region, grid: Grid) -> Floats:
    """The region's voxel nearest to its centroid, which for a rim lies outside it."""
    centroid = region.centres() @ region.lengths / region.voxels
    candidates = np.tile(region.first_indices.astype(np.float64), 2)
    columns = np.repeat([math.floor(centroid[2]), math.ceil(centroid[2])], len(region.lengths))
    candidates[2] = columns.clip(candidates[2], candidates[2] + np.tile(region.lengths, 2) - 1)
    offsets_mm = grid.axes_mm @ (candidates - centroid[:, None])
    order = np.lexsort((*offsets_mm.round(4), np.linalg.norm(offsets_mm, axis=0).round(4)))
    return candidates[:, order[0]]


def display_basis(grid: Grid) -> Floats:
    """As rows, the grid's axes made square and turned to their nearest R, A and S."""
    in_slice_first = sorted(range(3), key=lambda axis: (axis == grid.slice_axis, -axis))
    axes, signs = np.linalg.qr(grid.axes_mm[:, in_slice_first])
    if not grid.positioned:  # as a picture: columns to the right, rows downward
        return np.asarray(-(axes * np.sign(signs.diagonal())).T)
    order = max(itertools.permutations(range(3)), key=lambda order: np.abs(axes[:, order].diagonal()).sum())
    return np.asarray((axes[:, order] * np.where(axes[:, order].diagonal() < 0, -1, 1)).T)


def _shows(axes: tuple[tuple[int, int], ...], to_display: Floats, flat_axis: int | None) -> bool:
    """A 2D image has only its own plane."""
    return flat_axis is None or int(np.abs(to_display[:, flat_axis]).argmax()) not in [axis for axis, _ in axes]


def _window(lesion: Floats, image: Floats) -> tuple[Floats, float]:
    """The centre and side of a cube that holds the lesion and some anatomy, mostly within the image where it fits."""
    lesion_side, image_side = (float(np.ptp(corners, axis=1).max()) for corners in (lesion, image))
    side = max(min(max(1.6 * lesion_side, 0.35 * image_side), image_side), lesion_side)
    both = np.concatenate((lesion, image), axis=1)
    low, high = both.min(axis=1), both.max(axis=1)
    slack = np.maximum(high - low - side * (1 - 2 * _MARGIN), 0) / 2
    return lesion.mean(axis=1).clip((low + high) / 2 - slack, (low + high) / 2 + slack), side


def is_ct(scan: Scan) -> bool:
    """Air at -1000 marks a CT, whose whole range would leave soft tissue one flat grey."""
    return bool(scan.field.values[::4, ::4, ::4].min() < -900)


def _greys(scan: Scan, indices: Floats, in_masks: NDArray[np.bool_]) -> Bytes:
    from scipy.ndimage import map_coordinates

    stored = scan.field.values
    places = transform(scan.from_masks, indices) - np.array(scan.field.low)[:, None]
    inside = ((places > -0.5) & (places < np.array(stored.shape)[:, None] - 0.5)).all(axis=0)
    if not inside.any():
        return np.zeros(len(inside), np.uint8)
    stored = stored.astype(np.float32) if stored.dtype.kind == "b" or stored.dtype == np.float16 else stored
    values = map_coordinates(stored, places, np.float32, order=1, mode="nearest")
    low, high = np.percentile(values[inside], (0.5, 99.5))
    is_on_ct = is_ct(scan) and (inside & in_masks).any()
    if is_on_ct and SOFT_TISSUE_HU[0] < np.median(values[inside & in_masks]) < SOFT_TISSUE_HU[1]:
        low, high = SOFT_TISSUE_HU
    brightness = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1)
    return np.asarray(brightness * inside * 255 + 0.5).astype(np.uint8)


def _masks_png(kinds: Bytes, in_view: NDArray[np.bool_], *, over_scan: bool) -> bytes:
    """Over a scan, each kind is a tint with a solid outline, so that the tissue shows."""
    padded = np.pad(kinds, 1, mode="edge")
    neighbours = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    is_outline = np.any([kinds != neighbour for neighbour in neighbours], axis=0)
    picture = Image.fromarray(2 * kinds + np.where(kinds > 0, is_outline, in_view))
    colours = ["black", _FIELD_OF_VIEW, *(colour for colour in COLOURS.values() for _ in ("inside", "outline"))]
    picture.putpalette([part for colour in colours for part in ImageColor.getrgb(colour)])
    picture.save(file := io.BytesIO(), "png", transparency=_OPACITIES if over_scan else None)
    return file.getvalue()


def _scan_jpeg(greys: Bytes) -> bytes:
    Image.fromarray(greys).save(file := io.BytesIO(), "jpeg", quality=80, optimize=True)
    return file.getvalue()


def _round_below(length: float) -> float:
    decade = 10.0 ** math.floor(math.log10(length))
    return max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= length)
