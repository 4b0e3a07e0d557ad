"""What is compared, which tests decide, and against which method."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from segeval.commands.compare import CompareOptions
from segeval.commands.compare.comparable import EVALUATE_AGAIN
from segeval.commands.compare.methods import Method, all_runs
from segeval.commands.evaluate.qa_page import ORGAN_HEADLINE
from segeval.errors import UsageError, format_list, suggestion
from segeval.metrics.protocols import protocol_named
from segeval.metrics.registry import Better, Kind, Metric, headline_metrics
from segeval.options.settings import Settings, words_of
from segeval.stats.withheld import worst_value

PROTOCOL = "protocol:"  # before the name of a protocol's metric
_SIGNS = {Better.HIGHER: 1, Better.LOWER: -1, Better.NEAR_ZERO: 0}


class Measure(NamedTuple):
    """A metric in one group of images."""

    metric: str
    group: str  # lesioned, lesion_free or all
    sign: int  # 1 if higher is better, -1 if lower is, and 0 for a signed error
    kind: Kind
    worst: float | None  # None if any value can be exceeded
    is_share: bool = False  # each image's value is 0 or 1
    metric_family: str = ""
    rank_weight: int = 1  # in a leaderboard's mean rank

    @property
    def name(self) -> str:
        """As in summary.csv, the tables call the proportion clean the `dice` of the lesion-free images."""
        return "clean" if (self.metric, self.group) == ("dice", "lesion_free") else self.metric

    @property
    def statistic(self) -> str:
        return "median" if self.kind is Kind.DISTANCE else "mean"


_CLEAN = Measure("dice", "lesion_free", 1, Kind.SCORE, 0, True, "overlap")
_LOCALISED = Measure("localised_sensitivity", "lesioned", 1, Kind.SCORE, 0, True)
_SENSITIVITY = _LOCALISED._replace(metric="sensitivity")
AUROC = Measure("auroc", "all", 1, Kind.SCORE, 0)


@dataclass(frozen=True)
class Plan:
    measures: list[Measure]
    primary: list[Measure]
    pairs: list[tuple[str, str]]  # each is tested as the first minus the second
    margins: Mapping[str, float]  # by a measure's name


def make_plan(methods: Sequence[Method], options: CompareOptions) -> Plan:
    runs = all_runs(methods)
    metrics = [
        metric
        for metric in runs[0].cohort.metrics
        if all(any(own.name == metric.name for own in run.cohort.metrics) for run in runs)
    ]
    official = list(_protocol_measures(runs[0].cohort.settings.metrics.protocol))
    offered = [*official, *_standard_measures(metrics)]
    if sum(all(run.has_maps for run in method.runs) for method in methods) > 1:
        offered.append(AUROC)
    asked, margins = words_of(tuple(options.metrics)), _margins(options.margin, offered)
    chosen = _named(offered, asked, "--metrics") if asked else _usual(offered, metrics, runs[0].cohort.settings)
    if options.primary:
        primary = _named(offered, words_of(tuple(options.primary)), "--primary")
    elif asked - {"all"}:
        primary = _named(offered, asked - {"all"}, "--metrics")
    else:
        ranked = [measure for measure in chosen if measure.sign and measure != _LOCALISED]
        if not ranked:
            remedy = f"{EVALUATE_AGAIN} with the same --metrics"
            raise UsageError("RESULTS", "they share no metric that can be ranked", remedy)
        first = "dice" if _CLEAN in ranked else ranked[0].metric
        primary = official or [measure for measure in ranked if measure.metric == first]
    others = [
        measure for measure in offered if measure not in primary and (measure in chosen or measure.name in margins)
    ]
    return Plan([*primary, *others], primary, _pairs([method.name for method in methods], options.baseline), margins)


def _standard_measures(metrics: Sequence[Metric]) -> Iterator[Measure]:
    free = [_CLEAN] if any(metric.name == "dice" for metric in metrics) else []
    for metric in metrics:
        if (sign := _SIGNS.get(metric.better)) is not None:
            measure = Measure(metric.name, "lesioned", sign, metric.kind, worst_value(metric), False, metric.family)
            yield measure
            if metric.lesion_free and sign < 0:
                free.append(measure._replace(group="lesion_free"))
    yield from (_LOCALISED, _SENSITIVITY, *free)


def _protocol_measures(name: str | None) -> Iterator[Measure]:
    """A protocol's distances are averaged too, since that is its rule."""
    if name is not None:
        protocol = protocol_named(name)
        for metric, better in protocol.ranked.items():
            kind, worst = (Kind.SCORE, 0) if better is Better.HIGHER else (Kind.AMOUNT, protocol.worst.get(metric))
            weight = protocol.rank_weights.get(metric, 1)
            yield Measure(PROTOCOL + metric, "all", _SIGNS[better], kind, worst, False, "protocol", weight)


def _usual(offered: Sequence[Measure], metrics: Sequence[Metric], settings: Settings) -> list[Measure]:
    """Of many metrics, only the headline ones."""
    if settings.organs and (usual := [measure for measure in offered if measure.metric in ORGAN_HEADLINE]):
        return usual
    left_out = {_SENSITIVITY.metric}
    if len(metrics) > len(headline_metrics()) and any(metric.headline for metric in metrics):
        left_out |= {metric.name for metric in metrics if not metric.headline}
    return [measure for measure in offered if measure.metric not in left_out]


def _named(offered: Sequence[Measure], words: Collection[str], flag: str) -> list[Measure]:
    def names(measure: Measure) -> set[str]:
        return {"all", measure.metric, measure.name, measure.metric_family} - {""}

    _check_known(words, {name for measure in offered for name in names(measure)}, flag)
    return [measure for measure in offered if names(measure).intersection(words)]


def _check_known(words: Collection[str], known: Collection[str], flag: str) -> None:
    for word in sorted(set(words).difference(known)):
        remedy = f"Choose among the metrics that all results have: {format_list(sorted(known), 50)}"
        raise UsageError(flag, f"{word!r} cannot be compared{suggestion(word, known)}", remedy)


def _margins(texts: Sequence[str], offered: Sequence[Measure]) -> dict[str, float]:
    margins: dict[str, float] = {}
    remedy = "Write METRIC=SIZE in the metric's unit, with a point for decimals, such as dice=0.02"
    for text in ",".join(texts).split(",") if texts else ():
        name, _, size = (part.strip() for part in text.lower().partition("="))
        try:
            margin = float(size)
        except ValueError:
            raise UsageError("--margin", f"{text!r} is not valid", remedy) from None
        _check_known([name], {measure.name for measure in offered}, "--margin")
        is_score = any(measure.name == name and measure.kind is Kind.SCORE for measure in offered)
        if not 0 < margin < (1 if is_score else math.inf):
            raise UsageError("--margin", f"in {text!r}, it must be above 0{' and below 1' if is_score else ''}", remedy)
        if margins.setdefault(name, margin) != margin:
            raise UsageError("--margin", f"{name} has two margins", "Give one for each metric")
    return margins


def _pairs(names: Sequence[str], baseline: str | None) -> list[tuple[str, str]]:
    if baseline is None:
        return list(combinations(names, 2))
    if baseline not in names:
        cause = f"there is no method {baseline!r}{suggestion(baseline, names)}"
        raise UsageError("--baseline", cause, f"Choose one of {format_list(names, 30)}")
    return [(name, baseline) for name in names if name != baseline]
