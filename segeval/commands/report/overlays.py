"""Choosing the cases that get an overlay."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from operator import itemgetter
from typing import NamedTuple

from segeval.commands.evaluate.cohort_listing import SIZES, ranking_metric, worst_first_key
from segeval.commands.report.drawing import DrawnCase
from segeval.metrics.registry import Metric, Value
from segeval.reports.charts import OverlayChart, Plot
from segeval.reports.display import Page, label_title, millilitres, sentence, value_cell
from segeval.reports.page import FEW_LABELS, Results, file_endings
from segeval.reports.planes import Overlay
from segeval.stats.cohort import Cohort

_REQUESTED = "Requested"
_MOST_OVERLAYS = 48  # about 2.5 MB, over scans
_MOST_CASES = 24  # each one's scan is read
_MOST_LABELS_OF_A_REQUEST = 6
_ORDINALS = ("", "Second ", "Third ")
_MOST_IN_THE_OVERVIEW = 6
_MOST_TRIPLES_IN_A_FIGURE = 12

_Values = Mapping[str, Value]


class Choice(NamedTuple):
    case: str
    label: str
    reason: str
    scores: str


def choose_overlays(page: Page, results: Results, requested: Sequence[str]) -> list[Choice]:
    """Only a cohort has overlays."""
    if results.cohort is None:
        return []
    return _choose(results.cohort, _worst_labels(results), page.plotted_labels, requested)


def _worst_labels(results: Results) -> list[str]:
    return [label.name for label in sorted(results.labels, key=lambda label: label.mean_dice)]


def add_overlays(page: Page, results: Results, choices: Sequence[Choice], drawings: Mapping[str, DrawnCase]) -> None:
    overlays: dict[str, list[Overlay]] = {label: [] for label in _worst_labels(results)}
    for case, label, reason, scores in choices:
        drawing = drawings.get(case, DrawnCase())
        planes, remark = drawing.views.get(label, ([], f"Not drawn: {drawing.absence}."))
        overlays[label].append(Overlay(case, label, reason, scores, remark, planes))
    endings = file_endings(label.name for label in results.labels)
    for panel in page.panels:
        panel.overlays = _overview(overlays, page.label_names) if panel.label is None else overlays[panel.label]
        if panel.label is None or panel.plots:
            page.paper_plots += _figures("overlays" + endings.get(panel.label or "", ""), panel.overlays)


def _overview(overlays: Mapping[str, Sequence[Overlay]], names: Mapping[str, str]) -> list[Overlay]:
    """The first of each of the worst labels, then the requested ones."""
    worst, requested = dict[str, Overlay](), []
    for label, own in overlays.items():
        for overlay in own:
            named = replace(overlay, reason=f"Label {label_title(label, names)} · {overlay.reason}")
            if overlay.reason == _REQUESTED:
                requested.append(named)
            else:
                worst.setdefault(label, named)
    return [*list(worst.values())[:_MOST_IN_THE_OVERVIEW], *requested]


def _figures(name: str, overlays: Sequence[Overlay]) -> Iterator[Plot]:
    """For a paper: one figure, and more where it would outgrow a page."""
    drawn = [
        replace(overlay, planes=overlay.planes[row : row + 3], reason="Elsewhere in" if row else overlay.reason)
        for overlay in overlays
        for row in range(0, len(overlay.planes), 3)
    ]
    caption = "Planes through each case's largest error. Blue: agreed. Yellow: missed. Vermilion: extra."
    for place, first in enumerate(range(0, len(drawn), _MOST_TRIPLES_IN_A_FIGURE), 1):
        chart = OverlayChart(drawn[first : first + _MOST_TRIPLES_IN_A_FIGURE])
        yield Plot(f"{name}_{place}" if first else name, "Overlays", caption, chart)


def _choose(
    cohort: Cohort, worst_first: Sequence[str], plotted: Sequence[str], requested: Sequence[str]
) -> list[Choice]:
    """The `plotted` labels come first, and get more than their worst case."""
    values = _case_values(cohort)
    with_prediction = {(row.record.case, row.label) for row in cohort.rows if row.status == "ok"}
    metric = ranking_metric(cohort.metrics)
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
        present = sorted(present or cohort.labels[:1], key=lambda label: worst_first_key(values[label][case], metric))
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
        counted = slices if name in SIZES else lesioned
        if known := [value for image in counted if (value := image.get(name)) is not None]:
            values[name] = sum(known) / (1 if name in SIZES else len(known))
    clean = None if lesioned else int(all(image["clean"] for image in slices))
    return values | {"lesioned": len(lesioned), "clean": clean}


def _picks(values: Mapping[str, _Values], metric: Metric | None, worst: int, alarms: int) -> list[tuple[str, str]]:
    """Cases, each with the reason, in the order of the table."""
    cases = sorted(values, key=lambda case: worst_first_key(values[case], metric))
    lesioned = [case for case in cases if values[case]["lesioned"]]
    false = [case for case in cases if values[case]["clean"] == 0]
    if len(lesioned) == 1 or metric is None:
        picks = [(case, "Scored case") for case in lesioned[:worst]]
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
