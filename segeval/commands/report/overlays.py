"""Reading the chosen cases again, and drawing them. A case that cannot be drawn says why, and stops nothing."""

import io
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.dataset.cases import Case
from segeval.dataset.discovery import find_masks, is_single_mask
from segeval.dataset.matching import match_names
from segeval.errors import InputError, format_list, pluralize
from segeval.io.formats import read_mask
from segeval.io.source import ReadRequest, Source
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.registry import Better, Metric, Value
from segeval.options.settings import Settings
from segeval.pipeline.loading import load_case
from segeval.pipeline.workers import Executor, Failure
from segeval.report.charts import GREY, shortened
from segeval.report.display import Notice, Overlay, Plot, millilitres, number, sentence, title
from segeval.report.label_results import FEW_LABELS
from segeval.report.planes import COLOURS, Plane, Scan, Views, cut_planes
from segeval.results.fingerprint import content_hashes
from segeval.results.records import CaseRecord
from segeval.stats.cohort import Cohort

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
    for place, overlay in enumerate(overlays):
        left = place % 2 * _COLUMN_INCHES + 0.03
        bottom = height - (place // 2 + 1) * (_PLANE_INCHES + _TITLE_INCHES)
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


REQUESTED = "Requested"
_MOST_OVERLAYS = 48  # about 2.5 MB, over scans
_MOST_CASES = 24  # each is read again
_MOST_LABELS_OF_A_REQUEST = 6
_SIZES = ("ref_volume_ml", "pred_volume_ml", "fn", "fp")
_ORDINALS = ("", "Second ", "Third ")

_Values = Mapping[str, Value]


class Choice(NamedTuple):
    case: str
    label: str
    reason: str
    scores: str


def choose_overlays(
    cohort: Cohort, plotted: Sequence[str], others: Sequence[str], requested: Collection[str]
) -> list[Choice]:
    """`plotted` and `others` are all the labels, the worst first. The former get more than their worst case."""
    values = _case_values(cohort)
    with_prediction = {(row.record.case, row.label) for row in cohort.rows if row.status == "ok"}
    metric = _ranking_metric(cohort.metrics)
    few = len(cohort.labels) <= FEW_LABELS
    wishes = []
    for label in (*plotted, *others):
        scored = {case: it for case, it in values[label].items() if (case, label) in with_prediction}
        picks = _picks(scored, metric, worst=3 if few else 1, alarms=2 if few else 1)
        wishes.append([(case, label, reason) for case, reason in picks[: None if label in plotted else 1]])
    chosen: dict[tuple[str, str], str] = {}
    cases: set[str] = set()
    for case, label, reason in (wish for turn in zip_longest(*wishes) for wish in turn if wish):
        if len(chosen) < _MOST_OVERLAYS and (case in cases or len(cases) < _MOST_CASES):
            chosen[case, label] = reason
            cases.add(case)
    for case in requested:
        present = [it for it in cohort.labels if few or values[it][case].get("clean") != 1] or cohort.labels[:1]
        present.sort(key=lambda it: -_badness(values[it][case], metric))
        for label in (*present[:_MOST_LABELS_OF_A_REQUEST], *(it for it in present if it in plotted)):
            chosen.setdefault((case, label), REQUESTED)
    dice = "mean slice Dice" if cohort.settings.slices else "Dice"
    return [Choice(case, label, why, _scores(values[label][case], dice)) for (case, label), why in chosen.items()]


def _case_values(cohort: Cohort) -> dict[str, dict[str, _Values]]:
    """By label and case."""
    images: dict[str, dict[str, list[_Values]]] = {label: {} for label in cohort.labels}
    for row in (*cohort.rows, *cohort.skipped):
        is_annotated = "ref" not in row.absent or cohort.settings.missing_ref != "skip"
        images[row.label].setdefault(row.record.case, []).append(row.scores.values if is_annotated else {})
    join = _of_slices if cohort.settings.slices else itemgetter(0)
    return {label: {case: join(it) for case, it in cases.items()} for label, cases in images.items()}


def _of_slices(slices: Sequence[_Values]) -> _Values:
    """A scan has its slices' summed amounts, and its lesioned slices' mean scores."""
    if not slices[0]:
        return {}
    lesioned = [it for it in slices if it["lesioned"]]
    values: dict[str, Value] = {}
    for name in slices[0]:
        if known := [value for it in (slices if name in _SIZES else lesioned) if (value := it.get(name)) is not None]:
            values[name] = sum(known) / (1 if name in _SIZES else len(known))
    return values | {"lesioned": len(lesioned), "clean": None if lesioned else int(all(it["clean"] for it in slices))}


def _ranking_metric(metrics: Sequence[Metric]) -> Metric | None:
    """Dice, or else the first that has a direction."""
    return next((it for it in metrics if it.better is not Better.NEITHER), None)


def _badness(values: _Values, metric: Metric | None) -> float:
    value = values.get(metric.name) if metric else None
    if metric is None or value is None:
        return float("inf" if values.get("missed") else "-inf")
    return -value if metric.better is Better.HIGHER else abs(value) if metric.better is Better.NEAR_ZERO else value


def _picks(values: Mapping[str, _Values], metric: Metric | None, worst: int, alarms: int) -> list[tuple[str, str]]:
    """Cases, each with the reason. Among equally bad ones, the larger error comes first."""

    def size(case: str) -> float:
        return next((it for name in _SIZES if (it := values[case].get(name))), 0)

    lesioned = [case for case, it in values.items() if it["lesioned"]]
    lesioned.sort(key=lambda case: (-_badness(values[case], metric), -size(case)))
    false = sorted((case for case, it in values.items() if it["clean"] == 0), key=lambda case: -size(case))
    if len(lesioned) == 1 or metric is None:
        picks = [(case, "Lesioned case") for case in lesioned[:worst]]
    else:
        middle, name = len(lesioned) // 2, title(metric.name).partition(",")[0]
        picks = _ranked(lesioned[: min(worst, middle)], f"worst {name}")
        typical = f"Typical (median {name})" if len(lesioned) > 2 else f"Best {name}"
        picks += [(case, typical) for case in lesioned[middle : middle + 1]]
    return picks + _ranked(false[:alarms], "largest false alarm")


def _ranked(cases: Sequence[str], words: str) -> list[tuple[str, str]]:
    return [(case, sentence(ordinal + words)) for ordinal, case in zip(_ORDINALS, cases, strict=False)]


def _scores(values: _Values, dice_name: str) -> str:
    parts = [f"{dice_name} {number(dice)}"] if (dice := values.get("dice")) is not None else []
    parts += ["lesion-free"] if values.get("lesioned") == 0 else []
    for name, side in (("ref_volume_ml", "reference"), ("pred_volume_ml", "predicted")):
        if (ml := values.get(name)) is not None and (ml or side == "predicted"):
            parts.append(f"{side} {millilitres(ml)}")
    return f"{sentence(', '.join(parts))}." if parts else ""


_FIRST_CHANNEL = re.compile(r"_0000$")  # nnU-Net's


class Revisit(NamedTuple):
    overlays: list[tuple[str, Overlay]]  # each with its label
    notices: list[Notice]
    problems: list[str]  # for stderr only, as they name files


def stale_cases(records: Sequence[CaseRecord]) -> dict[str, str]:
    """The cases whose masks are no longer those that were scored, each with "moved" or "changed"."""
    stale = {}
    for record in records:
        for stored in _scored_inputs(record).values():
            hashes = content_hashes(replace(Source.from_json(stored), series=()))
            if any(hashes.get(key) != stored[key] for key in ("sha256", "ordered_sha256") if key in stored):
                stale[record.case] = "changed" if hashes["sha256"] else "moved"
    return stale


def _scored_inputs(record: CaseRecord) -> dict[str, dict[str, object]]:
    if record.status == "error":
        return {}
    return {role: it for role, it in record.inputs.items() if role != "pred" or record.status == "ok"}


def find_scans(images: Path, names: Sequence[str]) -> dict[str, Source]:
    """By case name. A single scan goes with a single case, whatever their names."""
    found = {name: scan for name, it in find_masks(images, "--images", problems=[]).items() if (scan := _scan_of(it))}
    if len(found) == len(names) == 1 and is_single_mask(images):
        return {names[0]: next(iter(found.values()))}
    scans: dict[str, Source] = {}
    for offered in ({_FIRST_CHANNEL.sub("", name): it for name, it in found.items()}, found):
        scans |= {case: offered[name] for case, name in match_names(names, offered).items()}
    return scans


def _scan_of(source: Source) -> Source | None:
    """For a SEG or an RTSTRUCT, the series that it was drawn on."""
    return _referenced_series([source]) if source.format in ("dicom.seg", "dicom.rtstruct") else source


def _referenced_series(sources: Iterable[Source]) -> Source | None:
    files = next((source.series for source in sources if source.series), ())
    return Source(files[0].parent, "dicom.series", files) if files and files[0].exists() else None


def draw_overlays(
    choices: Sequence[Choice],
    records: Mapping[str, CaseRecord],
    spellings: Mapping[str, frozenset[str]],
    stale: Mapping[str, str],
    scans: Mapping[str, Source] | None,
    settings: Settings,
    executor: Executor,
) -> Revisit:
    """`scans` is None if none were asked for."""
    jobs = []
    for name in dict.fromkeys(choice.case for choice in choices):
        sources = {role: Source.from_json(it) for role, it in _scored_inputs(records[name]).items()}
        if sources and name not in stale:
            case = Case(name, sources)
            scan = None if scans is None else _referenced_series(sources.values()) or scans.get(name)
            jobs.append(Job(case, scan, {it.label: spellings[it.label] for it in choices if it.case == name}))
    outcomes = {
        job.case.name: it for job, it in executor.run(partial(draw_case, settings), jobs, lambda it: it.sources)
    }
    drawings = {name: it for name, it in outcomes.items() if isinstance(it, Drawing)}
    overlays = []
    for case_name, label, reason, scores in choices:
        if case_name in drawings:
            planes, remark = drawings[case_name].views[label]
        elif case_name in stale:
            planes, remark = [], f"Not drawn: its masks have {stale[case_name]} since they were scored."
        else:
            planes, remark = [], "Not drawn: its masks could not be read."
        overlays.append((label, Overlay(case_name, reason, scores, remark, planes)))
    problems = [it.message if isinstance(it, Failure) else it.scan_problem for _, it in sorted(outcomes.items())]
    bare = [job.case.name for job in jobs if scans is not None and job.scan is None]
    unfit = sorted(name for name, it in drawings.items() if it.scan_problem)
    return Revisit(overlays, _notices(stale, bare, unfit), [it for it in problems if it])


def _notices(stale: Mapping[str, str], bare: Collection[str], unfit: Collection[str]) -> list[Notice]:
    notices = []
    for fate, effect in (
        ("changed", "The numbers are those of the earlier masks: run segeval evaluate again."),
        ("moved", "The numbers still hold, but those masks cannot be drawn."),
    ):
        if cases := [case for case, it in stale.items() if it == fate]:
            text = f"The masks of {pluralize(len(cases), 'case')} have {fate} since scoring ({format_list(cases, 3)})."
            notices.append(Notice("caution", f"{text} {effect}"))
    for cases_, cause in ((bare, "none was found"), (unfit, "it cannot be read, or does not fit the masks")):
        if cases_:
            notices.append(Notice("info", f"Drawn without the scan, as {cause}: {format_list(cases_, 3)}."))
    return notices
