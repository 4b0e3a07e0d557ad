"""Intervals and curves against SciPy, statsmodels, scikit-learn and worked examples."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from segeval.metrics.probabilities import average_precision, curve
from segeval.metrics.registry import Kind, catalogue
from segeval.stats.agreement import f_limits, icc, limits_of_agreement, rank_correlation
from segeval.stats.bootstrap import RESAMPLES, quantiles, resample_counts, resampled_sums, whole_numbers
from segeval.stats.distributions import beta_quantile, f_quantile, gamma_quantile, t_quantile
from segeval.stats.estimates import (
    IntervalMethod,
    independent_difference,
    mean_estimate,
    mean_estimates,
    median_estimate,
    paired_share_difference,
    pooled_score,
    pooled_share,
    share_estimate,
)
from segeval.stats.intervals import Estimate
from segeval.stats.limits import auroc_limits, median_rank, wilson
from segeval.stats.thresholds import auroc, froc_points

# Shrout and Fleiss (1979), table 2.
JUDGES = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


BOOTSTRAP = IntervalMethod("bootstrap", 7)


def assert_is_scipys(estimate, samples, statistic):
    peer = stats.bootstrap(samples, statistic, paired=True, method="percentile", n_resamples=RESAMPLES, rng=7)
    assert estimate == pytest.approx((statistic(*samples, axis=-1), *peer.confidence_interval), rel=1e-9)


def hall_limits(values):
    """Hall's transformation of t, inverted numerically."""
    n, a = len(values), stats.skew(values) / len(values) ** 0.5
    t = stats.t.ppf(0.975, n - 1)
    roots = [optimize.brentq(lambda x, q=q: x + a * x**2 / 3 + a**2 * x**3 / 27 + a / 6 - q, -99, 99) for q in (t, -t)]
    return np.mean(values) - np.array([max(roots[0], t), min(roots[1], -t)]) * stats.sem(values)


@pytest.mark.parametrize(("successes", "count"), [(680, 800), (0, 7), (7, 7), (1, 2)])
def test_wilson_is_that_of_statsmodels(successes, count):
    assert wilson(successes, count) == pytest.approx(proportion_confint(successes, count, method="wilson"), abs=1e-12)


@pytest.mark.parametrize("size", [9, 60, 701])
def test_the_bootstrap_is_scipys_with_the_same_seed(size):
    values, weights = np.random.default_rng(size).beta(5, 2, (2, size))
    assert_is_scipys(mean_estimate(values, Kind.SCORE, None, BOOTSTRAP), (values,), np.mean)
    assert_is_scipys(median_estimate(values, None, BOOTSTRAP), (values,), np.median)
    pooled = pooled_score(values * weights, weights, None, BOOTSTRAP)
    assert_is_scipys(pooled, (values * weights, weights), lambda a, b, axis: a.sum(axis) / b.sum(axis))


def test_an_interval_depends_only_on_its_own_values():
    values, others = np.random.default_rng(0).random((2, 50))
    alone = mean_estimate(values, Kind.SCORE)
    assert mean_estimate([np.nan, *values[::-1]], Kind.SCORE) == pytest.approx(alone, rel=1e-12)
    assert mean_estimates(np.array([others * 1e9, values]), [Kind.AMOUNT, Kind.SCORE])[1] == alone


def test_the_kinds_of_metrics():
    kinds = {"nsd": "score", "lesion_fp": "count", "hd95_mm": "distance", "apl_mm": "amount", "boundary_loss": "signed"}
    assert {name: catalogue()[name].kind.value for name in kinds} == kinds


def test_a_score_has_the_moments_of_a_bayesian_bootstrap_with_half_a_case_at_the_end():
    values = [0, 0.4, 0.6, 0.7, 0.7, 0.8, 0.8, 0.85, 0.9, 0.95]
    weights, expected = stats.dirichlet([1] * 10 + [0.5]), []
    for end, share in ((0, 0.025), (1, 0.975)):
        points = np.array([*values, end])
        mean = points @ weights.mean()
        size = mean * (1 - mean) / (points @ weights.cov() @ points) - 1
        expected.append(stats.beta.ppf(share, mean * size, (1 - mean) * size))
    assert mean_estimate(values, Kind.SCORE) == pytest.approx((0.67, *expected))
    assert pooled_score(np.array(values), 1) == pytest.approx((0.67, *expected))


def test_constant_samples_have_an_interval_where_their_kind_gives_a_scale():
    assert mean_estimate([1] * 10, Kind.SCORE) == pytest.approx((1, stats.beta.ppf(0.025, 10, 0.5), 1))
    assert mean_estimate([0] * 10, Kind.SCORE) == pytest.approx((0, 0, stats.beta.ppf(0.975, 0.5, 10)))
    assert mean_estimate([0] * 10, Kind.COUNT) == pytest.approx((0, 0, stats.t.ppf(0.975, 9) ** 2 / 10))
    # Equal amounts give the exact Poisson interval of their number.
    exact = stats.chi2.ppf([0.025, 0.975], [120, 122]) / 2
    assert mean_estimate([3] * 60, Kind.AMOUNT) == pytest.approx((3, *exact * 3 / 60))
    assert mean_estimate([0] * 10, Kind.AMOUNT) == mean_estimate([0] * 10, Kind.SIGNED) == Estimate(0)


def test_skewed_values_have_halls_far_limit():
    values = np.random.default_rng(0).lognormal(size=60)
    assert mean_estimate(values[:12], Kind.SIGNED)[1:] == pytest.approx(hall_limits(values[:12]))
    assert mean_estimate(-values, Kind.SIGNED)[1:] == pytest.approx(-hall_limits(values)[::-1])
    assert mean_estimate(values, Kind.AMOUNT)[1:] == pytest.approx(hall_limits(values))


def test_counts_have_the_poisson_score_interval():
    _, low, high = mean_estimate([1, 2] * 5, Kind.COUNT)
    assert [(1.5 - limit) / (limit / 10) ** 0.5 for limit in (high, low)] == pytest.approx(stats.t.interval(0.95, 9))


@pytest.mark.parametrize("size", [6, 7, 10, 25, 1001])
def test_a_median_lies_between_scipys_order_statistics(size):
    values = np.random.default_rng(0).lognormal(size=size)
    assert median_rank(size) == stats.binom.ppf(0.025, size, 0.5)
    peer = stats.quantile_test(values).confidence_interval()
    assert median_estimate(values) == pytest.approx((np.median(values), *peer))


def test_a_gap_between_proportions_is_newcombes():
    gap = independent_difference(share_estimate(np.arange(70) < 56), share_estimate(np.arange(80) < 48))
    assert gap == pytest.approx((0.2, *confint_proportions_2indep(56, 70, 48, 80, method="newcomb")))


def test_paired_proportions_by_hand():
    half = 1.959964 * ((6 / 20 + 2 / 20 - 0.2**2) / 20) ** 0.5
    assert paired_share_difference([1] * 5 + [-1] + [0] * 12) == pytest.approx((4 / 18, 0.2 - half, 0.2 + half))


@pytest.mark.parametrize("size", [30, 320])
def test_resampled_sums_are_exact_in_any_order_of_addition(size):
    samples = np.random.default_rng(0).lognormal(size=(3, size))
    whole, step = whole_numbers(samples)
    counts = resample_counts(size, 0).astype(np.int64)
    assert counts.shape == (RESAMPLES, size)
    assert (counts.mean(), counts.var()) == pytest.approx((1, 1 - 1 / size), abs=0.02)
    assert (resampled_sums(samples, 0) == (whole.astype(np.int64) @ counts.T) * step).all()
    assert whole * step == pytest.approx(samples, abs=1e-11)


def test_quantiles_are_numpys():
    values = np.sort(np.random.default_rng(0).random((2, 10)))
    assert quantiles(values, (0, 0.25, 1)) == pytest.approx(np.quantile(values, (0, 0.25, 1), axis=1).T)


@pytest.mark.parametrize(("values", "mean"), [([], None), ([np.nan], None), ([0.5], 0.5), ([0, 1, 0, 1], 0.5)])
def test_few_values_have_no_interval(values, mean):
    assert mean_estimate(values, Kind.SCORE) == Estimate(mean)


def test_copies_within_subjects_add_nothing():
    values = np.random.default_rng(0).integers(0, 64, 12) / 64
    subjects = np.arange(12).repeat(np.arange(1, 13))
    assert mean_estimate(values[subjects], Kind.SCORE, subjects) == mean_estimate(values, Kind.SCORE)


def test_lesions_that_share_their_images_fate_count_as_one():
    found = np.array([1] * 15 + [0] * 5) * 4.0
    trials = 19 * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 19)) ** 2
    expected = proportion_confint(0.75 * trials, trials, method="wilson")
    assert pooled_share(found, np.full(20, 4.0)) == pytest.approx((0.75, *expected))


def test_a_share_of_one_counts_each_subject_once():
    assert share_estimate([1] * 60, np.arange(6).repeat(10)) == mean_estimate([1] * 6, Kind.SCORE)
    assert pooled_share(np.full(6, 10.0), np.full(6, 10.0)) == (1, *wilson(6, 6))
    assert share_estimate([1] * 60, np.zeros(60, int)) == Estimate(1)


@pytest.mark.parametrize("dfs", [(1, 1), (4, 0.2), (5, 4.79), (599, 3.3), (30, 900), (50_000, 40_000)])
@pytest.mark.parametrize("share", [0.025, 0.975])
def test_f_quantile_is_scipys(share, dfs):
    assert f_quantile(share, *dfs) == pytest.approx(stats.f.ppf(share, *dfs), rel=1e-8)


@pytest.mark.parametrize("share", [0.025, 0.975])
@pytest.mark.parametrize("shape", [0.5, 1, 3.3, 50])
def test_the_other_quantiles_are_scipys(share, shape):
    assert beta_quantile(share, shape, 12) == pytest.approx(stats.beta.ppf(share, shape, 12), rel=1e-9)
    assert gamma_quantile(share, shape) == pytest.approx(stats.gamma.ppf(share, shape), rel=1e-6)
    assert t_quantile(0.975, 2 * shape) == pytest.approx(stats.t.ppf(0.975, 2 * shape), rel=1e-9)


def test_icc_of_shrout_and_fleiss():
    """Their table 3 has the mean squares."""
    value, low, high = icc(JUDGES)
    assert (value, *f_limits(value, 11.24, 32.49, 1.02, 6, 4)) == pytest.approx((0.29, 0.019, 0.761), abs=0.0005)
    assert low <= 0.019 and high >= 0.761


def test_icc_of_skewed_volumes_has_the_jackknifes_limits():
    generator = np.random.default_rng(0)
    table = generator.lognormal(0, 1, (80, 1)) * generator.lognormal(0, 0.2, (80, 2))
    z = np.arctanh([icc(np.delete(table, row, axis=0)).value for row in range(80)])
    value, low, high = icc(table)
    assert (low, high) == pytest.approx(np.tanh(hall_limits(np.arctanh(value) + 79 * (z.mean() - z))))


def test_icc_follows_from_statsmodels_analysis_of_variance():
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    generator = np.random.default_rng(0)
    table = generator.normal(50, 10, (20, 1)) + generator.normal((0, 3), 4, (20, 2))
    rows, columns = np.indices(table.shape).reshape(2, -1)
    fit = ols("y ~ C(row) + C(column)", pd.DataFrame({"y": table.ravel(), "row": rows, "column": columns})).fit()
    between, across, error = anova_lm(fit)["mean_sq"]
    assert icc(table).value == pytest.approx((between - error) / (between + error + 2 * (across - error) / 20))


def test_icc_makes_nothing_up():
    assert icc([[1, 2], [3, 4]]) == icc([[2, 2]] * 9) == icc([]) == Estimate()
    assert icc([[value, value] for value in range(9)]) == Estimate(1)


def test_limits_of_agreement():
    differences = np.random.default_rng(0).normal(2, 3, 80)
    for limit, sds in zip(limits_of_agreement(differences, None, BOOTSTRAP), (-1.96, 1.96), strict=True):
        assert_is_scipys(limit, (differences,), lambda x, axis, sds=sds: x.mean(axis) + sds * x.std(axis, ddof=1))


def test_rank_correlation_is_scipys():
    first, second = np.random.default_rng(0).integers(0, 6, (2, 30)) * 1.0
    assert rank_correlation(first, first + second) == pytest.approx(stats.spearmanr(first, first + second).statistic)


def tied_scores():
    generator = np.random.default_rng(0)
    truth = generator.random(90) < 0.4
    return truth, generator.normal(truth, 1).round(1)


def test_roc_is_scikit_learns():
    truth, scores = tied_scores()
    false, true, thresholds = (rates[1:] for rates in roc_curve(truth, scores, drop_intermediate=False))
    expected = np.array([thresholds, true * truth.sum(), false * (~truth).sum()])
    assert np.array(curve(truth, scores)) == pytest.approx(expected)
    assert auroc(truth, scores).value == pytest.approx(roc_auc_score(truth, scores))


def test_delong_interval_follows_from_all_pairs():
    truth, scores = tied_scores()
    wins = (np.sign(scores[truth][:, None] - scores[~truth]) + 1) / 2
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    limits = [*stats.norm.interval(0.95, wins.mean(), error), *auroc_limits(wins.mean(), *wins.shape)]
    assert auroc(truth, scores)[1:] == pytest.approx((min(limits), max(limits)))
    copied = auroc(truth.repeat(3), scores.repeat(3), np.arange(90).repeat(3))
    assert copied[1:] == pytest.approx(limits[:2])


def test_auroc_makes_nothing_up():
    assert auroc([1, 1], [0.2, 0.3]) == auroc([], []) == Estimate()


def test_a_perfect_auroc_has_newcombes_limit():
    value, a, high = auroc([0, 1] * 9, [0.1, 0.9] * 9)
    variance = a * (1 - a) * (1 + 8 * ((1 - a) / (2 - a) + a / (1 + a))) / 81
    assert (value, high, (1 - a) / variance**0.5) == pytest.approx((1, 1, stats.norm.ppf(0.975)))


def test_average_precision_is_scikit_learns_less_the_missed_lesions():
    truth, scores = tied_scores()
    expected = average_precision_score(truth, scores)
    assert average_precision(truth, scores, truth.sum()) == pytest.approx(expected)
    assert average_precision(truth, scores, 2 * truth.sum()) == pytest.approx(expected / 2)
    assert (average_precision([], [], 3), average_precision([0], [0.5], 0)) == (0, None)


def test_froc_by_hand():
    points = froc_points([1, 0, 1, 0, 1], [0.9, 0.8, 0.8, 0.7, 0.6], lesions=4, images=2)
    assert np.array(points).tolist() == [[0.9, 0.8, 0.7, 0.6], [0.25, 0.5, 0.5, 0.75], [0, 0.5, 1, 1]]
