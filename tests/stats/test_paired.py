"""Paired tests and ranks against SciPy and statsmodels."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from segeval.stats import paired
from segeval.stats.bootstrap import resampled_sums
from segeval.stats.paired import Rank, SignFlip, holm, mcnemar_p, rank_methods, sign_flip_p, sign_flips


def scipy_p(differences, resamples):
    test = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=resamples, rng=0)
    return test.pvalue


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("size", [3, 5, 12])
def test_few_differences_have_scipys_exact_p(size, decimals):
    differences = np.random.default_rng(size).normal(0.5, 1, size).round(decimals)
    assert sign_flip_p(differences[None], 0) == pytest.approx([scipy_p(differences, np.inf)])


def test_many_differences_have_scipys_drawn_p():
    differences = np.random.default_rng(1).normal(0.3, 1, 60)
    assert sign_flip_p(differences[None], 0) == pytest.approx([scipy_p(differences, 9999)], abs=0.012)


def test_a_p_below_the_reach_of_the_draws_is_an_upper_bound():
    wins, losses = np.arange(2).repeat(30) + 1.0, -np.ones(8)
    doubles, singles = np.indices((31, 39))
    chances = stats.binom.pmf(doubles, 30, 0.5) * stats.binom.pmf(singles, 38, 0.5)
    exact = chances[np.abs(2 * (2 * doubles - 30) + 2 * singles - 38) >= 82].sum()
    assert exact < sign_flip_p(np.append(wins, losses)[None], 0)[0] < 1e-8


@pytest.mark.parametrize("counts", [(0, 0), (0, 6), (3, 3), (12, 5), (700, 800)])
def test_mcnemar_is_that_of_statsmodels(counts):
    expected = mcnemar([[9, counts[0]], [counts[1], 9]], exact=True).pvalue
    assert mcnemar_p(*counts) == pytest.approx(expected)
    assert sign_flip_p(np.repeat([[1.0, -1, 0]], (*counts, 18), axis=1), 0) == pytest.approx([expected])


def test_holm_is_that_of_statsmodels():
    p_values = [0.01, 0.04, 0.011, 0.6, 0.0001, 0.04]
    adjusted = holm([None, *p_values])
    assert adjusted[0] is None and adjusted[1:] == pytest.approx(multipletests(p_values, method="holm")[1])


def test_the_bootstrap_z_test():
    differences = np.random.default_rng(0).gamma(2, size=(1, 40)) - 2.3
    (result,) = sign_flips(differences, 0)
    # The resamples' deviation tends to this one, and 2,000 of them leave an error of 1.6%.
    assert result.z == pytest.approx(differences.mean() / stats.sem(differences[0], ddof=0), rel=0.06) and result.z < 0
    assert result.p_z == pytest.approx(2 * stats.norm.cdf(result.z))
    assert result.normality_p == pytest.approx(stats.jarque_bera(resampled_sums(differences, 0)).pvalue)


def test_few_differences_have_no_z_test_and_two_have_no_test():
    assert sign_flips(np.array([[0.5] * 6, [0] * 6]), 0) == [SignFlip(2 / 64), SignFlip(1)]
    assert sign_flips(np.arange(1.0, 30)[None], 0)[0].p_z is None
    assert sign_flips(np.array([[1.0, 2]]), 0) == [SignFlip()]


@pytest.mark.parametrize("decimals", [0, 9])
def test_signed_ranks_give_wilcoxons_test(decimals):
    differences = np.random.default_rng(3).normal(1, 2, 11).round(decimals)
    expected = stats.wilcoxon(differences, method=stats.PermutationMethod(n_resamples=np.inf)).pvalue
    assert sign_flip_p(paired.signed_ranks(differences)[None], 0) == pytest.approx([expected])


def test_single_runs_have_the_paired_t_test_and_its_power():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 34))
    assert paired.runs_p(first, second) == pytest.approx(stats.ttest_rel(first[0], second[0]).pvalue)
    effect = paired.standard_error(first, second).least_detectable / (first - second).std(ddof=1)
    assert stats.nct.sf(stats.t.ppf(0.975, 33), 33, effect * 34**0.5) == pytest.approx(0.8, abs=0.002)


def test_runs_that_differ_by_a_constant_have_welchs_test():
    cases, first, second = np.arange(9.0), np.array([0.1, 0.5, 0.2]), np.array([0.9, 1.6, 0.7])
    expected = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert paired.runs_p(first[:, None] + cases, second[:, None] + cases) == pytest.approx(expected)


def test_ranks_and_kendalls_tau_are_scipys():
    scores = np.random.default_rng(0).normal([[0], [0.3], [0.2], [3]], 1, (4, 30))[[0, 1, 2, 3, 1]]
    (ranks,) = rank_methods(scores[None], 0)
    observed = stats.rankdata(-scores.mean(axis=1), "min")
    resampled = stats.rankdata(-resampled_sums(scores, 0), "min", axis=0)
    assert [rank.rank for rank in ranks] == observed.tolist()
    assert [rank.share_first for rank in ranks] == [0, 0, 0, 1, 0]
    assert [rank.rank_high for rank in ranks] == np.quantile(resampled, 0.975, axis=1, method="lower").tolist()
    rankings, counts = np.unique(resampled, axis=1, return_counts=True)
    taus = [stats.kendalltau(observed, ranking).statistic for ranking in rankings.T]
    assert ranks[0].kendall_tau == pytest.approx(np.average(taus, weights=counts))


def test_ranks_of_few_cases_have_no_stability():
    assert rank_methods(np.array([[[0.1, 0.2], [0.3, 0.0], [0.5, 0.5]]]), 0) == [[Rank(2), Rank(2), Rank(1)]]
