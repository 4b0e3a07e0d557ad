"""How often segeval's 95% intervals hold the true value, in a seeded simulation.

    python benchmarks/interval_coverage.py [SCORES.csv] [--runs 2000] [--interval bootstrap] [--each]

SCORES.csv has a row for each lesioned image and a column for each metric, as cases.csv does. A column `cohort` or
`label` divides it into populations. Samples are drawn from each, whose own mean or median is then the truth. Without
the file, the populations are synthetic. A sample that gets no interval counts as a miss.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from segeval.core.grid import Floats
from segeval.metrics.registry import Kind, metric_named
from segeval.stats.agreement import icc, limits_of_agreement
from segeval.stats.estimates import (
    AUTO,
    IntervalMethod,
    independent_difference,
    mean_estimates,
    median_estimates,
    pooled_score,
    pooled_share,
    share_estimate,
)
from segeval.stats.intervals import Estimate
from segeval.stats.thresholds import auroc

SIZES = (5, 10, 20, 50, 200)
Draw = Callable[[np.random.Generator, int, int], Sequence[Estimate]]  # from the numbers of runs and of images


class Trial(NamedTuple):
    family: str
    name: str
    truth: float
    draw: Draw


def synthetic_scores() -> pd.DataFrame:
    """Good scores with some failures, errors that grow with size, and distances with a penalty for each miss."""
    generator, size = np.random.default_rng(0), 2000
    missed = generator.random(size) < 0.1
    errors_ml = generator.lognormal(0, 0.8, size) * generator.normal(0.1, 0.3, size)
    columns = {
        "dice": np.where(missed, 0, generator.beta(6, 2, size)),
        "lesion_fp": generator.negative_binomial(1, 0.6, size),
        "hd95_mm": np.where(missed, 300, generator.lognormal(1, 0.7, size)),
        "volume_error_ml": errors_ml,
        "abs_volume_error_ml": np.abs(errors_ml),
    }
    return pd.DataFrame(columns)


def populations(scores: pd.DataFrame) -> Iterator[tuple[str, str, Kind, Floats]]:
    """Each one's name, metric, kind and values."""
    if "lesioned" in scores:
        scores = scores[scores["lesioned"] == 1]
    keys = [key for key in ("cohort", "label") if key in scores]
    for name, rows in scores.groupby(keys) if keys else [(("all",), scores)]:
        for column in rows:
            if (metric := metric_named(column)) and rows[column].nunique() > 1:
                yield " ".join(map(str, (*name, column))), column, metric.kind, rows[column].dropna().to_numpy(float)


def resampling_trials(name: str, metric: str, kind: Kind, values: Floats, method: IntervalMethod) -> Iterator[Trial]:
    def means(generator: np.random.Generator, runs: int, n: int) -> list[Estimate]:
        return mean_estimates(generator.choice(values, (runs, n)), [kind] * runs, None, method)

    def medians(generator: np.random.Generator, runs: int, n: int) -> list[Estimate]:
        return median_estimates(generator.choice(values, (runs, n)), None, method)

    def gaps(generator: np.random.Generator, runs: int, n: int) -> list[Estimate]:
        return list(map(independent_difference, means(generator, runs, n), means(generator, runs, 3 * n)))

    def shares(generator: np.random.Generator, runs: int, n: int) -> list[Estimate]:
        return [share_estimate(flags, None, method) for flags in generator.choice(values > 0, (runs, n))]

    yield Trial(f"mean {kind.value}", name, values.mean(), means)
    if kind is Kind.DISTANCE:
        yield Trial("median distance", name, float(np.median(values)), medians)
    if metric == "dice":
        yield Trial("gap in Dice, n against 3n", name, 0, gaps)
    if metric in ("dice", "lesion_fp") and not values.all():  # the sensitivity, and the images with a false lesion
        yield Trial("proportion", f"{name} > 0", (values > 0).mean(), shares)


def model_trials(method: IntervalMethod) -> Iterator[Trial]:
    """Statistics that need more than one column, from models whose true value is known."""

    def trial(name: str, truth: float, one: Callable[[np.random.Generator, int], Estimate]) -> Trial:
        return Trial(name, "model", truth, lambda generator, runs, n: [one(generator, n) for _ in range(runs)])

    def volumes(generator: np.random.Generator, n: int) -> Estimate:
        return icc(generator.lognormal(0, 1, (n, 1)) * generator.lognormal(0, 0.2, (n, 2)), None, method)

    def areas(generator: np.random.Generator, n: int) -> Estimate:
        positive = np.arange(2 * n) < n
        return auroc(positive, generator.normal(positive * 2**0.5 * stats.norm.ppf(0.95)))

    def lesions(generator: np.random.Generator, n: int) -> Estimate:
        counts = generator.geometric(0.4, n)
        return pooled_share(generator.binomial(counts, generator.beta(4, 1, n)) * 1.0, counts * 1.0, None, method)

    def voxels(generator: np.random.Generator, n: int) -> Estimate:
        sizes = generator.lognormal(0, 1, n)
        return pooled_score(sizes * generator.beta(6, 2, n) * (generator.random(n) > 0.1), sizes, None, method)

    def limit(generator: np.random.Generator, n: int) -> Estimate:
        return limits_of_agreement(generator.laplace(0, 0.5**0.5, n), None, method)[1]

    # The covariance of two ratings over the variance of one.
    yield trial("ICC of log-normal volumes", np.expm1(1) / np.expm1(1 + 0.2**2), volumes)
    yield trial("AUROC of 0.95, n in each class", 0.95, areas)
    yield trial("pooled lesion rate", 0.8, lesions)
    yield trial("aggregated Dice", 0.75 * 0.9, voxels)
    yield trial("limit of agreement, Laplace errors", 1.96, limit)


def coverage(trial: Trial, runs: int, n: int) -> float:
    _, low, high = np.array(trial.draw(np.random.default_rng(n), runs, n), np.float64).T
    return float(np.mean((low <= trial.truth) & (trial.truth <= high)))


def width_over_t(values: Floats, runs: int, n: int, method: IntervalMethod = AUTO) -> float:
    """For scores: the median of the interval's width over that of Student's t."""
    samples = np.random.default_rng(n).choice(values, (runs, n))
    samples = samples[np.ptp(samples, axis=1) > 0]
    _, low, high = np.array(mean_estimates(samples, [Kind.SCORE] * len(samples), None, method), np.float64).T
    return float(np.nanmedian((high - low) / (2 * stats.t.ppf(0.975, n - 1) * stats.sem(samples, axis=1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scores", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--interval", choices=("auto", "bootstrap"), default="auto")
    parser.add_argument("--each", action="store_true", help="also print a line for each population")
    arguments = parser.parse_args()
    method, runs = IntervalMethod(arguments.interval), arguments.runs
    found = list(populations(synthetic_scores() if arguments.scores is None else pd.read_csv(arguments.scores)))
    trials = [trial for population in found for trial in resampling_trials(*population, method)]
    families: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for trial in (*trials, *model_trials(method)):
        families[trial.family][trial.name] = [100 * coverage(trial, runs, n) for n in SIZES]
    print(f"Coverage in % at n = {SIZES}: the mean over the populations (and the lowest)")
    for family, by_name in families.items():
        table = np.array(list(by_name.values()))
        print(f"{family:36}", *(f"{column.mean():5.1f} ({column.min():5.1f})" for column in table.T))
        for name, row in by_name.items() if arguments.each else ():
            print(f"  {name:34}", *(f"{cell:5.1f}{'':8}" for cell in row))
    print("Median width over that of Student's t")
    for name, _, kind, values in found:
        if kind is Kind.SCORE:
            print(f"{name:36}", *(f"{width_over_t(values, runs, n, method):5.2f}{'':8}" for n in SIZES))


if __name__ == "__main__":
    main()
