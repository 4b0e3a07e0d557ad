"""Choosing cases to show, and reading them again. A case that cannot be drawn says why, and stops nothing."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.dataset.cases import Case
from segeval.dataset.discovery import find_masks, is_single_mask
from segeval.dataset.matching import match_names
from segeval.errors import InputError, SegevalError, format_list, pluralize
from segeval.io.formats import read_mask
from segeval.io.source import ReadRequest, Source
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.registry import Better, Metric, Value
from segeval.notes import Note, log_note
from segeval.options.settings import Settings
from segeval.pipeline.loading import load_case
from segeval.pipeline.workers import Executor, Failure
from segeval.reports.charts import OverlayChart, Plot
from segeval.reports.display import Notice, Page, millilitres, sentence, value_cell
from segeval.reports.page import FEW_LABELS, Results, file_endings
from segeval.reports.planes import Overlay, Scan, Views, cut_planes
from segeval.results.fingerprint import describe_input
from segeval.results.records import CaseRecord, Input
from segeval.stats.cohort import Cohort

_REQUESTED = "Requested"
_MOST_OVERLAYS = 48  # about 2.5 MB, over scans
_MOST_CASES = 24  # each is read again
_MOST_LABELS_OF_A_REQUEST = 6
_SIZES = ("ref_volume_ml", "pred_volume_ml", "fn", "fp")
_ORDINALS = ("", "Second ", "Third ")
_MOST_IN_A_FIGURE = 6
_FIRST_CHANNEL = re.compile(r"_0000$")  # nnU-Net's
_STALE_EFFECTS = {
    "changed": "The numbers are those of the earlier masks: run segeval evaluate again.",
    "moved": "The numbers still hold, but those masks cannot be drawn.",
}

_Values = Mapping[str, Value]


class Choice(NamedTuple):
    case: str
    label: str
    reason: str
    scores: str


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


def add_overlays(
    page: Page,
    results: Results,
    shown_cases: Mapping[str, str],
    requested: Sequence[str],
    executor: Executor,
    *,
    check_hashes: bool,
) -> None:
    """The cohort has its cases under their `shown_cases`. `requested` has their real names."""
    cohort = results.cohort
    assert cohort is not None
    worst_first = [label.name for label in sorted(results.labels, key=lambda label: label.mean_dice)]
    choices = _choose(cohort, worst_first, page.plotted_labels, [shown_cases[case] for case in requested])
    stale = _stale_cases(cohort.records) if check_hashes else {}
    for fate, effect in _STALE_EFFECTS.items():
        if cases := [case for case in stale if stale[case] == fate]:
            text = f"The masks of {pluralize(len(cases), 'case')} have {fate} since scoring ({format_list(cases, 3)})."
            page.notices.append(Notice("caution", f"{text} {effect}"))
    scans = None if results.run.images is None else _scans(Path(results.run.images), shown_cases)
    drawings, notices = _draw_cases(cohort, [choice for choice in choices if choice.case not in stale], scans, executor)
    page.notices += notices
    overlays: dict[str, list[Overlay]] = {label: [] for label in worst_first}
    for case, label, reason, scores in choices:
        cause = f"have {stale[case]} since they were scored" if case in stale else "could not be read"
        planes, remark = drawings[case].views[label] if case in drawings else ([], f"Not drawn: its masks {cause}.")
        overlays[label].append(Overlay(case, reason, scores, remark, planes))
    endings = file_endings(cohort.labels)
    for panel in page.panels:
        panel.overlays = _overview(overlays) if panel.label is None else overlays[panel.label]
        if panel.label is None or panel.plots:
            page.paper_plots += _figures("overlays" + endings.get(panel.label or "", ""), panel.overlays)


def _overview(overlays: Mapping[str, Sequence[Overlay]]) -> list[Overlay]:
    """The first of each of the worst labels, then the requested ones."""
    worst, requested = dict[str, Overlay](), []
    for label, own in overlays.items():
        for overlay in own:
            named = replace(overlay, reason=f"Label {label} · {overlay.reason}")
            if overlay.reason == _REQUESTED:
                requested.append(named)
            else:
                worst.setdefault(label, named)
    return [*list(worst.values())[:_MOST_IN_A_FIGURE], *requested]


def _figures(name: str, overlays: Sequence[Overlay]) -> Iterator[Plot]:
    """For a paper: one figure, and more where it would outgrow a page."""
    drawn = [overlay for overlay in overlays if overlay.planes]
    caption = "Planes through each case's largest error. Blue: agreed. Yellow: missed. Vermilion: extra."
    for place, first in enumerate(range(0, len(drawn), _MOST_IN_A_FIGURE), 1):
        chart = OverlayChart(drawn[first : first + _MOST_IN_A_FIGURE])
        yield Plot(f"{name}_{place}" if first else name, "Overlays", caption, chart)


def _choose(
    cohort: Cohort, worst_first: Sequence[str], plotted: Sequence[str], requested: Sequence[str]
) -> list[Choice]:
    """The `plotted` labels come first, and get more than their worst case."""
    values = _case_values(cohort)
    with_prediction = {(row.record.case, row.label) for row in cohort.rows if row.status == "ok"}
    metric = _ranking_metric(cohort.metrics)
    few = len(cohort.labels) <= FEW_LABELS
    wishes = []
    for label in sorted(worst_first, key=lambda label: label not in plotted):
        scored = {case: scores for case, scores in values[label].items() if (case, label) in with_prediction}
        picks = _picks(scored, metric, worst=3 if few else 1, alarms=2 if few else 1)
        wishes.append([(case, label, reason) for case, reason in picks[: None if label in plotted else 1]])
    chosen: dict[tuple[str, str], str] = {}
    cases: set[str] = set()
    for case, label, reason in (wish for turn in zip_longest(*wishes) for wish in turn if wish):
        if len(chosen) < _MOST_OVERLAYS and (case in cases or len(cases) < _MOST_CASES):
            chosen[case, label] = reason
            cases.add(case)
    for case in requested:
        present = [label for label in cohort.labels if few or values[label][case].get("clean") != 1]
        present = sorted(present or cohort.labels[:1], key=lambda label: -_badness(values[label][case], metric))
        for label in (*present[:_MOST_LABELS_OF_A_REQUEST], *(label for label in present if label in plotted)):
            chosen.setdefault((case, label), _REQUESTED)
    dice = "mean slice Dice" if cohort.settings.slices else "Dice"
    return [Choice(case, label, why, _scores(values[label][case], dice)) for (case, label), why in chosen.items()]


def _case_values(cohort: Cohort) -> dict[str, dict[str, _Values]]:
    """By label and case."""
    images: dict[str, dict[str, list[_Values]]] = {label: {} for label in cohort.labels}
    for row in (*cohort.rows, *cohort.skipped):
        is_annotated = "ref" not in row.absent or cohort.settings.missing_ref != "skip"
        images[row.label].setdefault(row.record.case, []).append(row.scores.values if is_annotated else {})
    join = _of_slices if cohort.settings.slices else itemgetter(0)
    return {label: {case: join(values) for case, values in cases.items()} for label, cases in images.items()}


def _of_slices(slices: Sequence[_Values]) -> _Values:
    """A scan has its slices' summed amounts, and its lesioned slices' mean scores."""
    if not slices[0]:
        return {}
    lesioned = [values for values in slices if values["lesioned"]]
    values: dict[str, Value] = {}
    for name in slices[0]:
        counted = slices if name in _SIZES else lesioned
        if known := [value for image in counted if (value := image.get(name)) is not None]:
            values[name] = sum(known) / (1 if name in _SIZES else len(known))
    clean = None if lesioned else int(all(image["clean"] for image in slices))
    return values | {"lesioned": len(lesioned), "clean": clean}


def _ranking_metric(metrics: Sequence[Metric]) -> Metric | None:
    """Dice, or else the first that has a direction."""
    return next((metric for metric in metrics if metric.better is not Better.NEITHER), None)


def _badness(values: _Values, metric: Metric | None) -> float:
    value = values.get(metric.name) if metric else None
    if metric is None or value is None:
        return float("inf" if values.get("missed") else "-inf")
    return -value if metric.better is Better.HIGHER else abs(value) if metric.better is Better.NEAR_ZERO else value


def _picks(values: Mapping[str, _Values], metric: Metric | None, worst: int, alarms: int) -> list[tuple[str, str]]:
    """Cases, each with the reason. Among equally bad ones, the larger error comes first."""

    def size(case: str) -> float:
        return next((amount for name in _SIZES if (amount := values[case].get(name))), 0)

    lesioned = [case for case in values if values[case]["lesioned"]]
    lesioned.sort(key=lambda case: (-_badness(values[case], metric), -size(case)))
    false = sorted((case for case in values if values[case]["clean"] == 0), key=lambda case: -size(case))
    if len(lesioned) == 1 or metric is None:
        picks = [(case, "Lesioned case") for case in lesioned[:worst]]
    else:
        middle, name = len(lesioned) // 2, metric.title.partition(",")[0]
        picks = _ranked(lesioned[: min(worst, middle)], f"worst {name}")
        typical = f"Typical (median {name})" if len(lesioned) > 2 else f"Best {name}"
        picks += [(case, typical) for case in lesioned[middle : middle + 1]]
    return picks + _ranked(false[:alarms], "largest false alarm")


def _ranked(cases: Sequence[str], words: str) -> list[tuple[str, str]]:
    return [(case, sentence(ordinal + words)) for ordinal, case in zip(_ORDINALS, cases, strict=False)]


def _scores(values: _Values, dice_name: str) -> str:
    parts = [f"{dice_name} {value_cell(dice)}"] if (dice := values.get("dice")) is not None else []
    parts += ["lesion-free"] if values.get("lesioned") == 0 else []
    for name, side in (("ref_volume_ml", "reference"), ("pred_volume_ml", "predicted")):
        if (ml := values.get(name)) is not None and (ml or side == "predicted"):
            parts.append(f"{side} {millilitres(ml)}")
    return f"{sentence(', '.join(parts))}." if parts else ""


def _stale_cases(records: Sequence[CaseRecord]) -> dict[str, str]:
    """The cases whose masks are no longer those that were scored, each with "moved" or "changed"."""
    stale = {}
    for record in records:
        for stored in _scored_inputs(record).values():
            now = describe_input(replace(stored.source, series=()))
            if now.sha256 != stored.sha256 or stored.ordered_sha256 not in (None, now.ordered_sha256):
                stale[record.case] = "changed" if now.sha256 else "moved"
    return stale


def _scored_inputs(record: CaseRecord) -> dict[str, Input]:
    if record.status == "error":
        return {}
    return {role: mask for role, mask in record.inputs.items() if role != "pred" or record.status == "ok"}


def _scans(images: Path, shown_cases: Mapping[str, str]) -> dict[str, Source]:
    try:
        return {shown_cases[case]: scan for case, scan in find_scans(images, list(shown_cases)).items()}
    except SegevalError as error:
        _log_problem(str(error))
        return {}


def _log_problem(message: str) -> None:
    """It names files, so it never goes on the page."""
    log_note(Note("overlay_problem", "{message}", data={"message": message}))


def find_scans(images: Path, names: Sequence[str]) -> dict[str, Source]:
    """By case name. A single scan goes with a single case, whatever their names."""
    sources = find_masks(images, "--images", problems=[])
    found = {name: scan for name, source in sources.items() if (scan := _scan_of(source))}
    if len(found) == len(names) == 1 and is_single_mask(images):
        return {names[0]: next(iter(found.values()))}
    scans: dict[str, Source] = {}
    for offered in ({_FIRST_CHANNEL.sub("", name): scan for name, scan in found.items()}, found):
        scans |= {case: offered[name] for case, name in match_names(names, offered).items()}
    return scans


def _scan_of(source: Source) -> Source | None:
    """For a SEG or an RTSTRUCT, the series that it was drawn on."""
    return _referenced_series([source]) if source.format in ("dicom.seg", "dicom.rtstruct") else source


def _referenced_series(sources: Iterable[Source]) -> Source | None:
    files = next((source.series for source in sources if source.series), ())
    return Source(files[0].parent, "dicom.series", files) if files and files[0].exists() else None


def _draw_cases(
    cohort: Cohort, choices: Sequence[Choice], scans: Mapping[str, Source] | None, executor: Executor
) -> tuple[dict[str, Drawing], list[Notice]]:
    """`scans` is None if none were asked for."""
    jobs, key_of = [], cohort.key_of
    records = {record.case: record for record in cohort.records}
    for name in dict.fromkeys(choice.case for choice in choices):
        if sources := {role: mask.source for role, mask in _scored_inputs(records[name]).items()}:
            scan = None if scans is None else _referenced_series(sources.values()) or scans.get(name)
            labels = [choice.label for choice in choices if choice.case == name]
            spellings = {label: frozenset(own for own in key_of if key_of[own] == key_of[label]) for label in labels}
            jobs.append(Job(Case(name, sources), scan, spellings))
    finished = executor.run(partial(_draw_case, cohort.settings), jobs, lambda job: job.sources)
    drawings = {}
    for job, outcome in sorted(finished, key=lambda pair: pair[0].case.name):
        if problem := outcome.message if isinstance(outcome, Failure) else outcome.scan_problem:
            _log_problem(problem)
        if isinstance(outcome, Drawing):
            drawings[job.case.name] = outcome
    without_scan = {
        "none was found": [job.case.name for job in jobs if scans is not None and job.scan is None],
        "it cannot be read, or does not fit the masks": [name for name in drawings if drawings[name].scan_problem],
    }
    return drawings, [
        Notice("info", f"Drawn without the scan, as {cause}: {format_list(cases, 3)}.")
        for cause, cases in without_scan.items()
        if cases
    ]


def _draw_case(settings: Settings, job: Job) -> Drawing:
    case = load_case(job.case, settings)
    scan, problem = None, ""
    try:
        scan = None if job.scan is None else _read_scan(job.scan, case.ref.grid, settings)
    except InputError as error:
        problem = f"{error.subject}: {error.cause}"
    views = {name: cut_planes(case.select(_label(case, name, own)), scan) for name, own in job.spellings.items()}
    return Drawing(views, problem)


def _label(case: AlignedCase, name: str, spellings: frozenset[str]) -> Label:
    parts = [label for label in case.labels if label.name in spellings]
    return Label(name, sum((part.ref for part in parts), ()), sum((part.pred for part in parts), ()))


def _read_scan(source: Source, grid: Grid, settings: Settings) -> Scan:
    geometry = settings.geometry
    spacing_mm = None if geometry.spacing is None else tuple(geometry.spacing)
    scan = read_mask(source, ReadRequest(np.inf, spacing_mm=spacing_mm, other_grid=lambda: grid, is_scan=True))
    if len(scan.probability_maps) != 1:
        raise InputError(source.path, "it is not one grey image", "Give a scan with one channel")
    (field,) = scan.probability_maps.values()
    own = replace(scan.grid, frame_of_reference=None) if geometry.ignore_frame_of_reference else scan.grid
    if geometry.ignore_geometry:  # the masks' headers are not to be trusted
        with suppress(InputError):
            return Scan(field, align(grid, own, "the masks", scan.source_name, ignore_geometry=True).to_target)
    to_masks = align(own, grid, scan.source_name, "the reference").to_target
    return Scan(field, np.asarray(np.linalg.inv(to_masks), np.float64))
