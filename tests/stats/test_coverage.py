"""Seeded simulations: intervals cover about 95% of the time, and equal methods differ about 5% of the time."""

import numpy as np
import pytest
from scipy import stats

from segeval.metrics.probabilities import placements
from segeval.stats.findings import icc, limits_of_agreement, predictive_values
from segeval.stats.intervals import mean_estimates, pooled_share, share_estimate, subject_means
from segeval.stats.paired import paired_differences
from segeval.stats.thresholds import auroc, delong_error

RUNS = 400  # a rate of 95% is then known to about 1%
SUBJECTS = np.arange(60).repeat(4)
ABOUT_95 = pytest.approx(0.945, abs=0.03)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def coverage(estimates, truth):
    return np.mean([it.ci_low <= truth <= it.ci_high for it in estimates])


def visits(generator, runs=RUNS):
    """Standard normal values, with a correlation of 0.8 between a subject's four."""
    own = generator.normal(size=(runs, 60))[:, SUBJECTS]
    return 0.8**0.5 * own + 0.2**0.5 * generator.normal(size=own.shape)


def test_mean_of_skewed_dice(generator):
    assert coverage(mean_estimates(generator.beta(6, 2, (2000, 100))), 0.75) == ABOUT_95


@pytest.mark.parametrize("size", [30, 60, 100, 300])
def test_the_default_seed_favours_no_width(generator, size):
    dice = generator.beta(6, 2, (300, size))
    _, low, high = np.array(mean_estimates(dice)).T
    assert np.mean((high - low) / stats.sem(dice, axis=1, ddof=0)) == pytest.approx(2 * 1.96, rel=0.015)


def test_correlated_visits_need_their_subjects(generator):
    dice = stats.norm.cdf(visits(generator, 2000)) ** (1 / 3)
    assert coverage(mean_estimates(dice, SUBJECTS), 0.75) == ABOUT_95
    assert coverage(mean_estimates(dice), 0.75) < 0.8


def test_shares(generator):
    flags = visits(generator) < stats.norm.ppf(0.7)
    assert coverage([share_estimate(it[::4]) for it in flags], 0.7) == ABOUT_95
    assert coverage([share_estimate(it, SUBJECTS) for it in flags], 0.7) == ABOUT_95
    assert coverage([pooled_share(it * 1.0, np.ones(240), SUBJECTS) for it in flags], 0.7) == ABOUT_95


def test_predictive_values(generator):
    shares = [[share_estimate(generator.random(80) < it) for it in (0.8, 0.9)] for _ in range(RUNS)]
    values = [predictive_values(*it, prevalence=0.1) for it in shares]
    for name, truth in {"ppv": 0.08 / 0.17, "npv": 0.81 / 0.83, "accuracy": 0.89}.items():
        assert coverage([it[name] for it in values], truth) == ABOUT_95


def test_agreement(generator):
    tables = np.stack([visits(generator), visits(generator)], axis=2) + 3 * visits(generator)[:, :, None]
    assert coverage([icc(it[::4]) for it in tables], 0.9) == ABOUT_95
    assert coverage([icc(it, SUBJECTS) for it in tables], 0.9) == ABOUT_95
    assert coverage([limits_of_agreement(it, SUBJECTS)[1] for it in visits(generator)], 1.96) == ABOUT_95


def test_auroc_with_correlated_visits(generator):
    truths = visits(generator) > 0
    estimates = [auroc(truth, it + truth, SUBJECTS) for truth, it in zip(truths, visits(generator), strict=True)]
    assert coverage(estimates, stats.norm.cdf(0.5**0.5)) == ABOUT_95


def test_equal_methods_differ_by_chance_alone(generator):
    first, second = (stats.norm.cdf(visits(generator, 2000)) ** (1 / 3) for _ in range(2))
    results = paired_differences(subject_means(first - second, SUBJECTS), 0)
    assert np.mean([it.p < 0.05 for it in results]) == pytest.approx(0.05, abs=0.015)
    assert np.mean([it.p_z < 0.05 for it in results]) == pytest.approx(0.055, abs=0.015)
    assert coverage(results, 0) == ABOUT_95


def test_equal_areas_differ_by_chance_alone(generator):
    called = []
    for truth, *noises in zip(visits(generator) > 0, visits(generator), visits(generator), strict=True):
        shares = np.subtract(*(placements(truth, it + truth) for it in noises))
        called.append(abs(shares[truth].mean()) > 1.96 * delong_error(truth, shares, SUBJECTS))
    assert 1 - np.mean(called) == ABOUT_95
