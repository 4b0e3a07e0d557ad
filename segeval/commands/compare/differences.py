"""comparison.csv: each pair's difference in each sample, and the verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from segeval.commands.compare.measures import Plan
from segeval.commands.compare.samples import AreaSample, Sample
from segeval.core.grid import Floats
from segeval.metrics.registry import Kind
from segeval.stats import paired
from segeval.stats.distributions import Z_95, two_sided_p
from segeval.stats.estimates import IntervalMethod, mean_estimate, median_estimate, paired_share_difference
from segeval.stats.intervals import NOISE, Estimate
from segeval.stats.thresholds import delong_error

ALPHA = 0.05
FEWEST_FOR_VERDICT = 6  # with n units, no p is below 2 / 2^n
COLUMNS = (
    *("label", "metric", "group", "method_a", "method_b", "n", "mean_a", "mean_b", "difference", "ci_low", "ci_high"),
    *("test", "p", "p_holm", "better", "same_cases", "z", "p_z", "normality_p"),
    *("family", "units", "statistic", "median_a", "median_b", "penalties_a", "penalties_b"),
    *("wins", "ties", "losses", "worst_loss", "worst_case", "least_detectable", "margin", "margin_verdict"),
)
Cells = dict[str, Any]


@dataclass(frozen=True)
class _Pair:
    """Two methods in one sample, on the images that have a value in all their runs."""

    sample: Sample
    names: tuple[str, str]

    @cached_property
    def is_paired(self) -> Any:
        return ~np.isnan(np.concatenate([self.sample.merits[name] for name in self.names])).any(axis=0)

    def by_image(self, by_method: Mapping[str, Floats]) -> list[Floats]:
        return [np.where(self.is_paired, by_method[name], np.nan) for name in self.names]

    def by_unit(self, by_method: Mapping[str, Floats]) -> list[Floats]:
        """Each method's runs in rows, and the paired units in columns."""
        is_used = self.sample.by_unit(self.is_paired.astype(np.float64)) > 0
        return [self.sample.by_unit(own)[:, is_used] for own in self.by_image(by_method)]

    @cached_property
    def merits(self) -> list[Floats]:
        return self.by_unit(self.sample.merits)

    @cached_property
    def gains(self) -> Floats:
        """What the test adds up: a number for each unit, which is positive where the first method is better."""
        gains = _differences(*self.merits)
        return paired.signed_ranks(gains) if self.by_ranks else gains

    @property
    def by_ranks(self) -> bool:
        return self.sample.measure.statistic == "median"

    @property
    def has_runs(self) -> bool:
        return any(len(own) > 1 for own in self.merits)


def comparison_rows(
    samples: Sequence[Sample], plan: Plan, method: IntervalMethod, *, decides: bool = True
) -> list[Cells]:
    """Unless it `decides`, every test is exploratory."""
    averaged = {sample.measure for sample in samples if sample.is_average}
    rows = []
    for _, own in groupby(samples, key=lambda sample: sample.label):
        pairs = [_Pair(sample, names) for sample in own for names in plan.pairs if sample.values.keys() >= set(names)]
        for pair, flipped in zip(pairs, _sign_flips(pairs, method.seed), strict=True):
            sample, measure = pair.sample, pair.sample.measure
            family = "exploratory"
            if decides and measure in plan.primary:
                family = "labels" if measure in averaged and not sample.is_average else "primary"
            row = _description(pair) | _test(pair, flipped, method) | _wins(pair) | {"family": family}
            if (margin := plan.margins.get(measure.name)) is not None:
                row |= {"margin": margin, "margin_verdict": _margin_verdict(row, margin, measure.sign)}
            rows.append(row)
    for family in ("primary", "labels"):
        _decide([row for row in rows if row["family"] == family])
    return rows


def _decide(family: Sequence[Cells]) -> None:
    """A test that could never be significant would only weaken the others."""
    tests = [row for row in family if row["units"] >= FEWEST_FOR_VERDICT and row["same_cases"]]
    for row, adjusted in zip(tests, paired.holm([row.get("p") for row in tests]), strict=True):
        row["p_holm"] = adjusted
        if adjusted is not None and adjusted < ALPHA:
            row["better"] = row["favoured"]


def _sign_flips(pairs: Sequence[_Pair], seed: int) -> list[paired.SignFlip]:
    """Pairs of one size share their draws, which take most of the time."""
    by_size = defaultdict(list)
    for place, pair in enumerate(pairs):
        by_size[len(pair.gains)].append(place)
    found: dict[int, paired.SignFlip] = {}
    for places in by_size.values():
        found |= zip(places, paired.sign_flips(np.array([pairs[place].gains for place in places]), seed), strict=True)
    return [found[place] for place in range(len(pairs))]


def _differences(first: Floats, second: Floats) -> Floats:
    """Of the means over runs. Rounding must not make a winner."""
    a, b = first.mean(axis=0), second.mean(axis=0)
    return np.where(np.abs(a - b) <= NOISE * np.abs(a), 0, a - b)


def _description(pair: _Pair) -> Cells:
    sample, measure = pair.sample, pair.sample.measure
    row: Cells = {"label": sample.label, "metric": measure.metric, "group": measure.group}
    row["statistic"], row["same_cases"] = measure.statistic, int(sample.is_even(pair.names))
    row["n"], row["units"] = int(np.count_nonzero(sample.counted(pair.is_paired * 1.0))), len(pair.gains)
    for side, name, values in zip("ab", pair.names, pair.by_unit(sample.values), strict=True):
        row[f"method_{side}"], row[f"penalties_{side}"] = name, sample.penalty_count(name)
        if values.size and sample.has_statistic(name):
            row[f"mean_{side}"] = float(values.mean())
            row[f"median_{side}"] = paired.mean_of_medians(values) if pair.by_ranks else None
    return row


def _test(pair: _Pair, flipped: paired.SignFlip, method: IntervalMethod) -> Cells:
    """The difference with its interval, the test, and the method that the test favours."""
    sample, measure = pair.sample, pair.sample.measure
    has_values = len(pair.gains) > 0 and all(map(sample.has_statistic, pair.names))
    values = pair.by_unit(sample.values)
    differences = _differences(*values) if has_values else np.empty(0)
    row: Cells = {"test": "sign_flip", "p": flipped.p}
    is_binary = measure.is_share and len(pair.gains) == len(sample.images) and np.isin(np.vstack(values), (0, 1)).all()
    error = None
    if pair.by_ranks:
        row["test"], estimate = "signed_rank", median_estimate(differences, None, method)
    elif is_binary and not pair.has_runs:
        row["test"], estimate = "mcnemar", paired_share_difference(differences)
    else:
        estimate = mean_estimate(differences, Kind.SIGNED, None, method)
    if row["test"] == "mcnemar" and method.is_bootstrap:
        estimate = mean_estimate(differences, Kind.SIGNED, None, method)
    if has_values and not pair.by_ranks and len(differences) >= paired.FEWEST_FOR_TEST:
        error = paired.standard_error(*values)
    if pair.has_runs:
        row["test"] = "runs_rank" if pair.by_ranks else "runs_t"
        if flipped.p is not None:  # the exact test guards a small or skewed sample
            row["p"] = max(flipped.p, paired.runs_p(*pair.merits, by_ranks=pair.by_ranks))
        estimate = paired.widened_for_runs(estimate, *values, by_medians=pair.by_ranks)
    elif isinstance(sample, AreaSample):
        row["test"], (estimate, row["p"]) = "delong", _delong(sample, pair.names, estimate)
    elif has_values and not pair.by_ranks and flipped.z is not None:
        row |= {"z": flipped.z * (measure.sign or 1), "p_z": flipped.p_z, "normality_p": flipped.normality_p}
    if not measure.sign and not has_values:
        row["p"] = None  # a bias has no worst direction
    lead = float(pair.gains.sum()) * abs(measure.sign)
    # Ranks can favour one method and the medians the other. Then neither is better.
    if pair.by_ranks and lead * (paired.mean_of_medians(pair.merits[0]) - paired.mean_of_medians(pair.merits[1])) < 0:
        lead = 0
    if measure.kind is Kind.SCORE:
        estimate = estimate.within(-1, 1)
    row["favoured"] = pair.names[lead < 0] if lead and pair.names[lead < 0] not in sample.empty_methods else None
    row["least_detectable"] = error and error.least_detectable
    return row | {"difference": estimate.value, "ci_low": estimate.ci_low, "ci_high": estimate.ci_high}


def _delong(sample: AreaSample, names: tuple[str, str], estimate: Estimate) -> tuple[Estimate, float | None]:
    first, second = (sample.placements[name][0] for name in names)
    difference, error = estimate.value or 0.0, delong_error(sample.lesioned, first - second, sample.subjects)
    if not error:
        return Estimate(difference), None
    return Estimate(difference, difference - Z_95 * error, difference + Z_95 * error), two_sided_p(difference / error)


def _wins(pair: _Pair) -> Cells:
    """Of the first method. They add up to n."""
    sample = pair.sample
    if sample.is_pooled or not sample.measure.sign or not len(pair.gains):
        return {}
    merits = pair.by_image(sample.merits)
    gains = _differences(*map(sample.counted, merits))
    row: Cells = {"wins": int((gains > 0).sum()), "ties": int((gains == 0).sum()), "losses": int((gains < 0).sum())}
    by_image = _differences(*merits)
    if by_image[worst := int(np.nanargmin(by_image))] < 0:
        loss = abs(float(_differences(*pair.by_image(sample.values))[worst]))
        row |= {"worst_loss": None if np.isnan(loss) else loss, "worst_case": sample.images[worst][0]}
    return row


def _margin_verdict(row: Cells, margin: float, sign: int) -> str | None:
    """On the first method, from the 95% interval: a one-sided test at 2.5% for each limit."""
    if not row["same_cases"]:
        return None
    if row["ci_low"] is None or row["units"] < FEWEST_FOR_VERDICT:
        return "inconclusive"
    low, high = (row["ci_low"], row["ci_high"]) if sign >= 0 else (-row["ci_high"], -row["ci_low"])
    if low > -margin and high < margin:
        return "equivalent"
    if sign and low > -margin:
        return "non-inferior"
    return "inferior" if sign and high < -margin else "inconclusive"
