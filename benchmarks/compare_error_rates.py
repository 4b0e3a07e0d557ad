"""How often `compare` calls any of several equal methods better, and how often it finds a real difference.

    python benchmarks/compare_error_rates.py [COHORTS]

Synthetic scores go through the functions that make comparison.csv. They are skewed as real scores are: most are good,
and some lesions are missed. Each run has its own skill, so a test that counts only the cases rejects far too often.
"""

import sys
from itertools import combinations
from typing import NamedTuple

import numpy as np

from segeval.commands.compare.differences import comparison_rows
from segeval.commands.compare.measures import Measure, Plan
from segeval.commands.compare.samples import Sample, label_averages, with_penalties
from segeval.metrics.registry import Kind
from segeval.stats.estimates import AUTO

DICE = Measure("dice", "lesioned", 1, Kind.SCORE, 0)
CLEAN = Measure("dice", "lesion_free", 1, Kind.SCORE, 0, is_share=True)
HD95 = Measure("hd95_mm", "lesioned", -1, Kind.DISTANCE, None)


class Study(NamedTuple):
    cases: int
    runs: tuple[int, ...] = (1, 1)  # of each method
    labels: int = 1
    run_sd: float = 0.0  # of a run's skill, in log odds. 0.1 is about 0.015 in Dice
    gain: float = 0.0  # of the first method, in log odds
    measures: tuple[Measure, ...] = (DICE, CLEAN)
    averages_runs: bool = False  # as if each method were one model: what the test of runs replaces


def samples_of(study, rng):
    names = [str(number) for number in range(len(study.runs))]
    skills = {name: rng.normal(0, study.run_sd, (runs, 1)) for name, runs in zip(names, study.runs, strict=True)}
    skills["0"] += study.gain
    images = [(str(case), None) for case in range(study.cases)]
    for label in range(study.labels):
        ease = rng.normal(1.3, 0.8, study.cases)
        odds = {
            name: ease + skill + rng.normal(0, 0.2, study.cases) + rng.normal(0, 0.3, (len(skill), study.cases))
            for name, skill in skills.items()
        }
        missed = {name: own < 0 for name, own in odds.items()}
        for measure in study.measures:
            values = {name: _values(measure, own, rng) for name, own in odds.items()}
            if study.averages_runs:
                values = {name: own.mean(axis=0, keepdims=True) for name, own in values.items()}
            none = {name: np.zeros(own.shape) for name, own in values.items()}
            sample = Sample(str(label), measure, images, None, values, none)
            yield with_penalties(sample, missed) if measure == HD95 else sample


def _values(measure, odds, rng):
    if measure == HD95:
        return np.ceil(10 * np.exp(-odds))
    scores = 1 / (1 + np.exp(-odds))
    return 1.0 * (rng.random(odds.shape) < scores) if measure == CLEAN else np.where(odds < 0, 0, scores)


def verdict_rates(study, cohorts, seed=0):
    """By family, the proportion of cohorts in which any method is called better."""
    rng, found = np.random.default_rng(seed), {"primary": 0, "labels": 0}
    pairs = list(combinations(map(str, range(len(study.runs))), 2))
    plan = Plan(list(study.measures), list(study.measures), pairs, {})
    for _ in range(cohorts):
        samples = list(samples_of(study, rng))
        rows = comparison_rows([*label_averages(samples), *samples], plan, AUTO)
        for family in {row["family"] for row in rows if row.get("better")}:
            found[family] += 1
    return {family: count / cohorts for family, count in found.items()}


STUDIES = [
    *(Study(cases, measures=(measure,)) for cases in (12, 24) for measure in (DICE, HD95)),
    Study(12),
    Study(100),
    Study(24, (1, 1, 1, 1), measures=(DICE, CLEAN, HD95)),
    Study(12, labels=8, measures=(DICE,)),
    *(
        Study(24, runs, run_sd=sd, measures=(measure,))
        for runs in ((2, 2), (3, 3), (5, 5), (2, 5))
        for sd in (0.1, 0.3)
        for measure in (DICE, HD95)
    ),
    Study(100, (3, 3), run_sd=0.1, measures=(DICE,)),
    Study(100, (3, 3), run_sd=0.1, measures=(DICE,), averages_runs=True),
    Study(24, (3, 3), run_sd=0.1, gain=0.5),
]

if __name__ == "__main__":
    cohorts = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    for study in STUDIES:
        rates = verdict_rates(study, cohorts)
        measures = ",".join(measure.name for measure in study.measures)
        shown = f"{rates['primary']:.1%}" + (f", labels {rates['labels']:.1%}" if study.labels > 1 else "")
        facts = f"n {study.cases}, runs {study.runs}, {study.labels} labels, run SD {study.run_sd}, gain {study.gain}"
        print(f"{facts}, {measures}{', runs averaged' if study.averages_runs else ''}: {shown}", flush=True)
