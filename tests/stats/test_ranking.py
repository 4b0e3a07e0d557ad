"""The ranking schemes against worked examples and SciPy, under challengeR's definitions."""

import numpy as np
import pytest
from scipy import stats

from segeval.stats.ranking import mid_places, scheme_scores, signed_rank_z


def observed(scheme, values):
    return scheme_scores(scheme, np.array(values, float), np.ones((1, len(values[0]))))[:, 0].tolist()


def test_tied_cases_share_the_best_rank_and_tied_tasks_the_mean_rank():
    # The cases' ranks are 1 1 3, then 3 2 1.
    assert observed("cases", [[0.8, 0.1], [0.8, 0.2], [0.5, 0.9]]) == [-2, -1.5, -2]
    assert mid_places(np.array([[-2], [-1.5], [-2]]))[:, 0].tolist() == [2.5, 1, 2.5]


@pytest.mark.parametrize(("cases", "wins"), [(1, 0), (3, 0), (4, 1)])
def test_equal_differences_are_a_win_from_four_cases_on(cases, wins):
    """With 3 cases, z is (6 - 3 - 0.5) / sqrt(3), or 1.44. With 4, it is (10 - 5 - 0.5) / 2.5, or 1.8."""
    assert observed("wins", [[1.0] * cases, [0.2] * cases]) == [wins, 0]


@pytest.mark.parametrize("seed", range(4))
def test_a_resample_is_scored_as_if_its_cases_were_repeated(seed):
    random = np.random.default_rng(seed)
    values, counts = random.integers(0, 8, (3, 25)) / 8, random.integers(0, 3, (2, 25))
    values[0] += 0.25
    for draw, own in enumerate(counts):
        repeated = values.repeat(own, axis=1)
        tests = [
            [
                stats.wilcoxon(a, b, correction=True, alternative="greater", method="approx")
                for b in repeated
                if (a != b).any()
            ]
            for a in repeated
        ]
        expected = {
            "cases": -stats.rankdata(-repeated, "min", axis=0).mean(axis=1),
            "means": repeated.mean(axis=1),
            "wins": [np.mean([test.pvalue <= 0.05 for test in row]) for row in tests],
        }
        for scheme, scores in expected.items():
            assert scheme_scores(scheme, values, counts * 1.0)[:, draw] == pytest.approx(scores)
        assert signed_rank_z(values[0], values[1], counts.T * 1.0)[draw] == pytest.approx(tests[0][0].zstatistic)
