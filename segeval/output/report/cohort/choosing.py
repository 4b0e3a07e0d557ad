"""Which cases get an overlay. A rule chooses them, so that nobody picks the flattering ones."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import NamedTuple

from segeval.metrics.declare import Better, Metric, Value
from segeval.output.numbers import number
from segeval.output.report.cells import millilitres, sentence, title
from segeval.output.report.labels import FEW_LABELS
from segeval.stats.cohort import Cohort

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
