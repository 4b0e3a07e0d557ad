"""Seeded simulations: intervals cover about 95% of the time, and equal methods differ about 5% of the time."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import interval_coverage as simulation
from segeval.metrics.probabilities import placements
from segeval.metrics.registry import Kind
from segeval.stats.agreement import icc, limits_of_agreement
from segeval.stats.estimates import AUTO, IntervalMethod, mean_estimates, pooled_share, share_estimate
from segeval.stats.findings import predictive_values
from segeval.stats.intervals import subject_means
from segeval.stats.paired import sign_flips
from segeval.stats.thresholds import auroc, delong_error

RUNS = 400  # a rate of 95% is then known to about 1%
SUBJECTS = np.arange(60).repeat(4)
ABOUT_95 = pytest.approx(0.95, abs=0.035)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def coverage(estimates, truth):
    return np.mean([estimate.ci_low <= truth <= estimate.ci_high for estimate in estimates])


def visits(generator, runs=RUNS):
    """Standard normal values, with a correlation of 0.8 between a subject's four."""
    own = generator.normal(size=(runs, 60))[:, SUBJECTS]
    return 0.8**0.5 * own + 0.2**0.5 * generator.normal(size=own.shape)


POPULATIONS = {population[1]: population for population in simulation.populations(simulation.synthetic_scores())}


@pytest.mark.parametrize("n", [10, 50])
@pytest.mark.parametrize("metric", POPULATIONS)
def test_each_kind_covers_a_skewed_population(metric, n):
    for trial in simulation.resampling_trials(*POPULATIONS[metric], AUTO):
        if (trial.family, n) != ("mean distance", 10):  # the manual says why this one falls short
            least = 0.88 if trial.family in ("mean signed", "proportion") else 0.92
            assert simulation.coverage(trial, RUNS, n) >= least, trial.family


def test_scores_gain_their_coverage_at_little_width():
    plain = next(simulation.resampling_trials(*POPULATIONS["dice"], IntervalMethod("bootstrap")))
    assert simulation.coverage(plain, RUNS, 10) < 0.9
    assert simulation.width_over_t(POPULATIONS["dice"][3], RUNS, 10) < 1.25


@pytest.mark.parametrize("trial", list(simulation.model_trials(AUTO)), ids=lambda trial: trial.name)
def test_statistics_of_several_columns(trial):
    assert simulation.coverage(trial, RUNS // 2, 200) >= 0.88


def test_correlated_visits_need_their_subjects(generator):
    dice = stats.norm.cdf(visits(generator, 2000)) ** (1 / 3)
    assert coverage(mean_estimates(dice, [Kind.SCORE] * 2000, SUBJECTS), 0.75) == ABOUT_95
    assert coverage(mean_estimates(dice, [Kind.SCORE] * 2000), 0.75) < 0.8


def test_shares(generator):
    flags = visits(generator) < stats.norm.ppf(0.7)
    assert coverage([share_estimate(own[::4]) for own in flags], 0.7) == ABOUT_95
    assert coverage([share_estimate(own, SUBJECTS) for own in flags], 0.7) == ABOUT_95
    assert coverage([pooled_share(own * 1.0, np.ones(240), SUBJECTS) for own in flags], 0.7) == ABOUT_95


def test_predictive_values(generator):
    shares = [[share_estimate(generator.random(80) < share) for share in (0.8, 0.9)] for _ in range(RUNS)]
    values = [predictive_values(*pair, prevalence=0.1) for pair in shares]
    for name, truth in {"ppv": 0.08 / 0.17, "npv": 0.81 / 0.83, "accuracy": 0.89}.items():
        assert coverage([sample[name] for sample in values], truth) == ABOUT_95


def test_agreement(generator):
    tables = np.stack([visits(generator), visits(generator)], axis=2) + 3 * visits(generator)[:, :, None]
    assert coverage([icc(table[::4]) for table in tables], 0.9) == ABOUT_95
    assert coverage([icc(table, SUBJECTS) for table in tables], 0.9) == ABOUT_95
    assert (
        coverage([limits_of_agreement(differences, SUBJECTS)[1] for differences in visits(generator)], 1.96) == ABOUT_95
    )


def test_auroc_with_correlated_visits(generator):
    truths = visits(generator) > 0
    estimates = [auroc(truth, noise + truth, SUBJECTS) for truth, noise in zip(truths, visits(generator), strict=True)]
    assert coverage(estimates, stats.norm.cdf(0.5**0.5)) == ABOUT_95


def test_equal_methods_differ_by_chance_alone(generator):
    first, second = (stats.norm.cdf(visits(generator, 2000)) ** (1 / 3) for _ in range(2))
    differences = subject_means(first - second, SUBJECTS)
    results = sign_flips(differences, 0)
    assert np.mean([result.p < 0.05 for result in results]) == pytest.approx(0.05, abs=0.015)
    assert np.mean([result.p_z < 0.05 for result in results]) == pytest.approx(0.055, abs=0.015)
    assert coverage(mean_estimates(differences, [Kind.SIGNED] * 2000), 0) == ABOUT_95


def test_equal_areas_differ_by_chance_alone(generator):
    called = []
    for truth, *noises in zip(visits(generator) > 0, visits(generator), visits(generator), strict=True):
        shares = np.subtract(*(placements(truth, noise + truth) for noise in noises))
        called.append(abs(shares[truth].mean()) > 1.96 * delong_error(truth, shares, SUBJECTS))
    assert 1 - np.mean(called) == ABOUT_95
