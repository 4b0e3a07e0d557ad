"""Reading the chosen cases again, and drawing them. A case that cannot be drawn says why, and stops nothing."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from PIL import Image

from segeval.errors import InputError
from segeval.masks.aligned import AlignedCase
from segeval.masks.alignment import align
from segeval.masks.grid import Grid
from segeval.masks.labels import Label
from segeval.options.scoring import Settings
from segeval.output.report.content import Overlay, Plot
from segeval.output.report.drawing import shortened
from segeval.output.report.planes import COLOURS, Scan, Views, cut_planes
from segeval.pairing.case import Case
from segeval.readers.formats import read_mask
from segeval.readers.source import ReadRequest, Source
from segeval.run.loading import load_case

LEGEND = {"agreed": "Agreed", "missed": "Missed (reference only)", "extra": "Extra (prediction only)"}
_MARK_PLACES = ((0.045, 0.5), (0.955, 0.5), (0.5, 0.95), (0.5, 0.05))  # in the order of Plane.sides
_PLANE_INCHES, _TITLE_INCHES, _LEGEND_INCHES = 1.6, 0.2, 0.28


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
    scan = read_mask(source, ReadRequest(np.inf, spacing_mm=spacing_mm, other_grid=lambda: grid))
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
    """The overlays as one figure for a paper, a row for each."""
    columns = max(len(overlay.planes) for overlay in overlays)
    inches = (max(columns, 3) * _PLANE_INCHES, len(overlays) * (_PLANE_INCHES + _TITLE_INCHES) + _LEGEND_INCHES)
    caption = "Planes through each case's largest error, in radiological convention. "
    caption += "Blue: agreed. Yellow: missed. Vermilion: extra."
    return Plot(name, "Overlays", caption, partial(_draw_overlays, overlays), inches)


def _draw_overlays(overlays: Sequence[Overlay], figure: Figure) -> None:
    width, height = figure.get_size_inches()
    outline = [withStroke(linewidth=1.5, foreground="black")]
    for row, overlay in enumerate(overlays):
        top = height - row * (_PLANE_INCHES + _TITLE_INCHES) - _TITLE_INCHES
        title = f"{overlay.reason}: {shortened(overlay.case)}. {overlay.scores}"
        figure.text(0.005, (top + 0.04) / height, title, size=6.5)
        for column, plane in enumerate(overlay.planes):
            left, side = column * _PLANE_INCHES + 0.015, _PLANE_INCHES - 0.03
            axes = figure.add_axes((left / width, (top - side) / height, side / width, side / height))
            axes.set_axis_off()
            pixels = np.asarray(Image.open(io.BytesIO(plane.png)).convert("RGB"))
            axes.imshow(pixels, extent=(0, 1, 0, 1), interpolation="none")
            axes.plot([0.04, 0.04 + plane.bar_share], [0.04, 0.04], "w", solid_capstyle="butt", path_effects=outline)
            marks = [(*place, letter, "center") for place, letter in zip(_MARK_PLACES, plane.sides, strict=False)]
            for x, y, text, where in (*marks, (0.04, 0.09, plane.bar, "left")):
                backing = {"facecolor": "black", "alpha": 0.55, "pad": 0.8, "linewidth": 0}
                axes.text(x, y, text, color="white", ha=where, va="center", size=6.5, bbox=backing)
    patches = [Patch(color=colour) for colour in COLOURS.values()]
    figure.legend(patches, LEGEND.values(), loc="lower center", ncols=3, borderaxespad=0.2)
