"""Intervals and curves against SciPy, statsmodels, scikit-learn and worked examples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from statsmodels.stats.proportion import proportion_confint

from segeval.metrics.probabilities import average_precision, curve
from segeval.stats.bootstrap import RESAMPLES, quantiles, resample_counts, resampled_sums, whole_numbers
from segeval.stats.findings import icc, limits_of_agreement
from segeval.stats.intervals import (
    Estimate,
    f_quantile,
    mean_estimate,
    mean_estimates,
    pooled_mean,
    pooled_share,
    share_estimate,
    wilson,
)
from segeval.stats.thresholds import auroc, froc_points

# Shrout and Fleiss (1979), table 2.
JUDGES = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


def assert_near_scipy(estimate, samples, statistic):
    peer = stats.bootstrap(samples, statistic, paired=True, method="percentile", rng=1)
    assert estimate.value == pytest.approx(statistic(*samples, axis=-1))
    assert estimate[1:] == pytest.approx(peer.confidence_interval, abs=0.25 * peer.standard_error)


@pytest.mark.parametrize(("successes", "count"), [(680, 800), (0, 7), (7, 7), (1, 2)])
def test_wilson_is_that_of_statsmodels(successes, count):
    assert wilson(successes, count) == pytest.approx(proportion_confint(successes, count, method="wilson"), abs=1e-12)


@pytest.mark.parametrize("size", [8, 60, 700])
def test_mean_interval_is_scipys_percentile_bootstrap(size):
    values = np.random.default_rng(size).beta(5, 2, size)
    assert_near_scipy(mean_estimate(values), (values,), np.mean)


def test_an_interval_depends_only_on_its_own_values_and_the_seed():
    values, others = np.random.default_rng(0).random((2, 50))
    alone = mean_estimate(values)
    assert mean_estimate([np.nan, *values[::-1]]) == alone
    assert mean_estimates(np.array([others * 1e9, values]))[1] == alone
    assert mean_estimate(values, seed=1) != alone


@pytest.mark.parametrize("size", [30, 320])
def test_resampled_sums_are_exact_in_any_order_of_addition(size):
    samples = np.random.default_rng(0).lognormal(size=(3, size))
    whole, step = whole_numbers(samples)
    counts = np.concatenate(resample_counts(size, 0)).astype(np.int64).T
    assert counts.shape == (RESAMPLES, size)
    assert (counts.mean(), counts.var()) == pytest.approx((1, 1 - 1 / size), abs=0.02)
    assert (resampled_sums(samples, 0) == (whole.astype(np.int64) @ counts.T) * step).all()
    assert whole * step == pytest.approx(samples, abs=1e-11)


def test_quantiles_are_numpys():
    values = np.sort(np.random.default_rng(0).random((2, 10)))
    assert quantiles(values, (0, 0.25, 1)) == pytest.approx(np.quantile(values, (0, 0.25, 1), axis=1).T)


@pytest.mark.parametrize(
    ("values", "mean"), [([], None), ([np.nan], None), ([0.5], 0.5), ([0, 1, 0, 1], 0.5), ([0.25] * 40, 0.25)]
)
def test_few_or_constant_values_have_no_interval(values, mean):
    assert mean_estimate(values) == Estimate(mean)


def test_copies_within_subjects_add_nothing():
    values = np.random.default_rng(0).integers(0, 64, 12) / 64
    subjects = np.arange(12).repeat(np.arange(1, 13))
    assert mean_estimate(values[subjects], subjects) == mean_estimate(values)


def test_pooled_values_resample_whole_images():
    generator = np.random.default_rng(0)
    counts = generator.integers(1, 9, 40)
    found = generator.binomial(counts, generator.beta(2, 1, 40))
    estimate = pooled_share(found.astype(float), counts.astype(float))
    assert_near_scipy(estimate, (found, counts), lambda a, b, axis: a.sum(axis) / b.sum(axis))
    flags = np.concatenate([np.arange(count) < hits for hits, count in zip(found, counts, strict=True)])
    assert pooled_mean(flags.astype(float), np.arange(40).repeat(counts)) == estimate


def test_a_share_of_one_counts_each_subject_once():
    assert share_estimate([1] * 60, np.arange(6).repeat(10)) == (1, *wilson(6, 6))
    assert share_estimate([1] * 60, np.zeros(60, int)) == Estimate(1)


@pytest.mark.parametrize("dfs", [(1, 1), (4, 0.2), (5, 4.79), (599, 3.3), (30, 900), (50_000, 40_000)])
@pytest.mark.parametrize("share", [0.025, 0.975])
def test_f_quantile_is_scipys(share, dfs):
    assert f_quantile(share, *dfs) == pytest.approx(stats.f.ppf(share, *dfs), rel=1e-8)


def test_icc_of_shrout_and_fleiss():
    assert icc(JUDGES) == pytest.approx((0.29, 0.019, 0.761), abs=0.0005)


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
    assert icc([[it, it] for it in range(9)]) == Estimate(1)


def test_limits_of_agreement():
    differences = np.random.default_rng(0).normal(2, 3, 80)
    for limit, sds in zip(limits_of_agreement(differences), (-1.96, 1.96), strict=True):
        assert_near_scipy(limit, (differences,), lambda it, axis, sds=sds: it.mean(axis) + sds * it.std(axis, ddof=1))


def tied_scores():
    generator = np.random.default_rng(0)
    truth = generator.random(90) < 0.4
    return truth, generator.normal(truth, 1).round(1)


def test_roc_is_scikit_learns():
    truth, scores = tied_scores()
    false, true, thresholds = (it[1:] for it in roc_curve(truth, scores, drop_intermediate=False))
    expected = np.array([thresholds, true * truth.sum(), false * (~truth).sum()])
    assert np.array(curve(truth, scores)) == pytest.approx(expected)
    assert auroc(truth, scores).value == pytest.approx(roc_auc_score(truth, scores))


def test_delong_interval_follows_from_all_pairs():
    truth, scores = tied_scores()
    wins = (np.sign(scores[truth][:, None] - scores[~truth]) + 1) / 2
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    assert auroc(truth, scores)[1:] == pytest.approx(stats.norm.interval(0.95, wins.mean(), error))
    assert auroc(truth.repeat(3), scores.repeat(3), np.arange(90).repeat(3)) == pytest.approx(auroc(truth, scores))


def test_auroc_makes_nothing_up():
    assert auroc([1, 1], [0.2, 0.3]) == auroc([], []) == Estimate()
    assert auroc([0, 1] * 9, [0.1, 0.9] * 9) == Estimate(1)
    assert auroc([0, 1] * 9, [0.3] * 18) == Estimate(0.5)


def test_average_precision_is_scikit_learns_less_the_missed_lesions():
    truth, scores = tied_scores()
    expected = average_precision_score(truth, scores)
    assert average_precision(truth, scores, truth.sum()) == pytest.approx(expected)
    assert average_precision(truth, scores, 2 * truth.sum()) == pytest.approx(expected / 2)
    assert (average_precision([], [], 3), average_precision([0], [0.5], 0)) == (0, None)


def test_froc_by_hand():
    points = froc_points([1, 0, 1, 0, 1], [0.9, 0.8, 0.8, 0.7, 0.6], lesions=4, images=2)
    assert np.array(points).tolist() == [[0.9, 0.8, 0.7, 0.6], [0.25, 0.5, 0.5, 0.75], [0, 0.5, 1, 1]]


@pytest.mark.parametrize("size", [50, 400])
@pytest.mark.parametrize(("kind", "slack"), [("skewed", 0.1), ("one miss", 0.2), ("rare", 0.2)])
def test_poisson_counts_give_the_plain_bootstraps_interval(size, kind, slack):
    random = np.random.default_rng(size)
    values = {
        "skewed": random.lognormal(0, 2, size),
        "one miss": np.append(374, random.gamma(2, 1, size - 1)),
        "rare": (np.arange(size) < 2) * 1.0,
    }[kind]
    low, high = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    assert mean_estimate(values)[1:] == pytest.approx((low, high), abs=slack * (high - low))


def test_errors_of_one_sign_and_their_sizes_have_mirrored_intervals():
    sizes = np.random.default_rng(0).lognormal(size=12)
    value, low, high = mean_estimate(sizes)
    assert mean_estimate(-sizes) == pytest.approx((-value, -high, -low))
