"""Reading the chosen cases again, and drawing them. A case that cannot be drawn says why, and stops nothing."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from segeval.errors import InputError
from segeval.masks.aligned import AlignedCase
from segeval.masks.alignment import align
from segeval.masks.grid import Grid
from segeval.masks.labels import Label
from segeval.options.scoring import Settings
from segeval.output.report.content import Overlay, Plot
from segeval.output.report.drawing import GREY, shortened
from segeval.output.report.planes import COLOURS, Plane, Scan, Views, cut_planes
from segeval.pairing.case import Case
from segeval.readers.formats import read_mask
from segeval.readers.source import ReadRequest, Source
from segeval.run.loading import load_case

LEGEND = {"agreed": "Agreed", "missed": "Missed (reference only)", "extra": "Extra (prediction only)"}
_MARK_PLACES = ((0.045, 0.5), (0.955, 0.5), (0.5, 0.95), (0.5, 0.05))  # in the order of Plane.sides
_COLUMN_INCHES, _PLANE_INCHES, _TITLE_INCHES, _LEGEND_INCHES = 3.6, 1.17, 0.32, 0.26


@dataclass(frozen=True)
class Job:
    """One case, read once for all its overlays."""

    case: Case
    scan: Source | None
    spellings: dict[str, frozenset[str]]  # for each label to draw, the names that files have for it

    @property
    def sources(self) -> list[Source]:
        return [*self.case.sources.values(), *([self.scan] if self.scan else [])]


class Drawing(NamedTuple):
    views: dict[str, Views]  # by label
    scan_problem: str = ""  # for stderr only, as it names files


def draw_case(settings: Settings, job: Job) -> Drawing:
    case = load_case(job.case, settings)
    scan, problem = None, ""
    try:
        scan = None if job.scan is None else _read_scan(job.scan, case.ref.grid, settings)
    except InputError as error:
        problem = f"{error.subject}: {error.cause}"
    views = {name: cut_planes(case.select(_label(case, name, it)), scan) for name, it in job.spellings.items()}
    return Drawing(views, problem)


def _label(case: AlignedCase, name: str, spellings: frozenset[str]) -> Label:
    parts = [label for label in case.labels if label.name in spellings]
    return Label(name, tuple(it for part in parts for it in part.ref), tuple(it for part in parts for it in part.pred))


def _read_scan(source: Source, grid: Grid, settings: Settings) -> Scan:
    spacing_mm = None if settings.spacing is None else tuple(settings.spacing)
    scan = read_mask(source, ReadRequest(np.inf, spacing_mm=spacing_mm, other_grid=lambda: grid, is_scan=True))
    if len(scan.fields) != 1:
        raise InputError(source.path, "it is not one grey image", "Give a scan")
    (field,) = scan.fields.values()
    own = replace(scan.grid, frame_of_reference=None) if settings.ignore_frame_of_reference else scan.grid
    if settings.ignore_geometry:  # the masks' headers are not to be trusted
        with suppress(InputError):
            return Scan(field, align(grid, own, "the masks", scan.origin, ignore_geometry=True).to_target)
    to_masks = align(own, grid, scan.origin, "the reference").to_target
    return Scan(field, np.asarray(np.linalg.inv(to_masks), np.float64))


def overlay_plot(name: str, overlays: Sequence[Overlay]) -> Plot:
    """The overlays as one figure for a paper, two to a row."""
    rows = math.ceil(len(overlays) / 2)
    inches = (min(len(overlays), 2) * _COLUMN_INCHES, rows * (_PLANE_INCHES + _TITLE_INCHES) + _LEGEND_INCHES)
    caption = "Planes through each case's largest error. Blue: agreed. Yellow: missed. Vermilion: extra."
    return Plot(name, "Overlays", caption, partial(_draw_overlays, overlays), inches)


def _draw_overlays(overlays: Sequence[Overlay], figure: Figure) -> None:
    """On one pair of axes that measures inches: a pair for each plane would take longer than all the rest."""
    width, height = figure.get_size_inches()
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height), autoscale_on=False)
    axes.set_axis_off()
    side = _PLANE_INCHES - 0.02
    for number, overlay in enumerate(overlays):
        left = number % 2 * _COLUMN_INCHES + 0.03
        bottom = height - (number // 2 + 1) * (_PLANE_INCHES + _TITLE_INCHES)
        axes.text(left, bottom + side + 0.15, f"{shortened(overlay.reason, 36)}: {shortened(overlay.case)}", size=6.5)
        axes.text(left, bottom + side + 0.04, overlay.scores, size=6, color=GREY)
        for column, plane in enumerate(overlay.planes):
            _draw_plane(axes, plane, left + column * _PLANE_INCHES, bottom, side)
    patches = [Patch(color=colour) for colour in COLOURS.values()]
    figure.legend(patches, LEGEND.values(), loc="lower center", ncols=3, fontsize=6, handlelength=1, columnspacing=1)


def _draw_plane(axes: Axes, plane: Plane, left: float, bottom: float, side: float) -> None:
    picture = Image.open(io.BytesIO(plane.masks_png)).convert("RGBA")
    if plane.scan_jpeg is not None:
        picture = Image.alpha_composite(Image.open(io.BytesIO(plane.scan_jpeg)).convert("RGBA"), picture)
    axes.imshow(np.asarray(picture), extent=(left, left + side, bottom, bottom + side), interpolation="none")
    bar = left + side * np.array([0.04, 0.04 + plane.bar_share])
    axes.plot(bar, [bottom + 0.04 * side] * 2, "w", solid_capstyle="butt")
    marks = [(*place, letter, "center") for place, letter in zip(_MARK_PLACES, plane.sides, strict=False)]
    backing = {"facecolor": "black", "alpha": 0.55, "pad": 0.6, "linewidth": 0}
    for x, y, text, where in (*marks, (0.04, 0.1, plane.bar, "left")):
        axes.text(left + x * side, bottom + y * side, text, color="w", ha=where, va="center", size=5.5, bbox=backing)
