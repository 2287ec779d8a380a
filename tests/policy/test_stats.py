from statistics import fmean, stdev

import numpy as np
import pytest
from scipy import optimize
from scipy.stats import chi2, permutation_test
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from dimos_policy import stats
from dimos_policy.evaluations.policies.scoring import score_run
from dimos_policy.store.records import EpisodeRow
from tests.support.coverage import KINDS, coverage


def score(**tasks):
    """Each task is given as its repeats' numbers of successes in ten seeds."""
    rows = [
        EpisodeRow(
            task=task,
            repeat=repeat,
            seed=seed,
            phase="heldout",
            policy_sha256="",
            status="completed",
            success=seed < wins,
        )
        for task, repeats in tasks.items()
        for repeat, wins in enumerate(repeats)
        for seed in range(10)
    ]
    return score_run(rows, {task: 10 * len(repeats) for task, repeats in tasks.items()})


@pytest.mark.parametrize("count", [(0, 1), (1, 1), (0, 50), (17, 50), (50, 50), (6499, 6500)])
def test_wilson_agrees_with_statsmodels_also_through_groups_of_one(count):
    expected = pytest.approx(proportion_confint(*count, method="wilson"), abs=1e-12)
    assert stats.wilson(*count) == expected
    assert stats.clustered_wilson([(int(each < count[0]), 1) for each in range(count[1])]) == expected


@pytest.mark.parametrize("flips", [(0, 0), (0, 6), (3, 3), (12, 5), (1500, 1400)])
def test_mcnemar_agrees_with_statsmodels(flips):
    assert stats.mcnemar(*flips) == pytest.approx(mcnemar([[1, flips[0]], [flips[1], 1]], exact=True).pvalue)


@pytest.mark.parametrize(("a", "b"), [((0, 10), (10, 10)), ((17, 50), (60, 100)), ((5, 5), (7, 7))])
def test_unpaired_interval_agrees_with_statsmodels(a, b):
    assert stats.unpaired_difference(a, b) == pytest.approx(
        confint_proportions_2indep(*b, *a, method="newcomb")
    )


@pytest.mark.parametrize("counts", [(3, 12, 50), (7, 1, 10), (40, 40, 500)])
def test_paired_interval_ends_where_scipy_s_constrained_fit_is_rejected(counts):
    only_a, only_b, pairs = counts
    observed = np.array([only_a, only_b, pairs - only_a - only_b])
    for difference in stats.paired_difference(*counts):

        def shares(a, difference=difference):
            return np.array([a, a + difference, 1 - 2 * a - difference])

        best = optimize.minimize_scalar(
            lambda a: -observed @ np.log(shares(a)),
            bounds=(max(0, -difference), (1 - difference) / 2),
            options={"xatol": 1e-12},
        )
        expected = pairs * shares(best.x)
        assert ((observed - expected) ** 2 / expected).sum() == pytest.approx(chi2.ppf(0.95, 1), rel=1e-4)


def test_groups_of_one_give_tango_and_mcnemar():
    gains = [-1] * 3 + [1] * 12 + [0] * 35
    assert stats.clustered_difference([(each, 1) for each in gains]) == pytest.approx(
        stats.paired_difference(3, 12, 50)
    )
    assert stats.sign_flip_test(gains) == pytest.approx(stats.mcnemar(3, 12), abs=0.005)


def test_permutation_tests_agree_with_scipy_s_exact_ones():
    gains, a, b = [4, 3, -1, 0, 2, 4, -2], [0.1, 0.4, 0.4, 0.7], [0.4, 0.8, 0.9, 1.0]
    flipped = permutation_test([gains], np.sum, permutation_type="samples")
    assert stats.sign_flip_test(gains) == pytest.approx(flipped.pvalue, abs=0.01)
    shuffled = permutation_test([a, b], lambda a, b: np.mean(b) - np.mean(a))
    assert stats.shuffle_test([(a, b)]) == pytest.approx(shuffled.pvalue, abs=0.01)


def test_paired_interval_at_the_extremes():
    assert stats.paired_difference(0, 0, 50) == pytest.approx((-0.0713, 0.0713), abs=1e-4)
    assert stats.paired_difference(0, 10, 10) == pytest.approx((0.4449, 1.0), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("runs", [20, pytest.param(100, marks=pytest.mark.release)])
def test_each_kind_of_interval_covers_what_it_estimates(kind, runs):
    cells = coverage(
        kind, {"one_policy": 20 * runs, "paired_explorations": runs // 10}.get(kind.__name__, runs)
    )
    assert 0.93 <= fmean(share for _, share in cells) <= 0.98


def test_one_policy_gets_wilson_and_no_wider_claim():
    result = score(lift=[7])
    assert (result.ci95, result.ci_method) == (stats.wilson(7, 10), "wilson")
    assert result.ci_estimates == "this policy on new scenes of this task"
    assert (result.new_explorations, result.new_tasks) == (None, None)


def test_tasks_that_always_or_never_succeed_say_much_of_themselves_and_little_of_others():
    result = score(a=[10], b=[0], c=[10], d=[0])
    pooled = stats.wilson(20, 40)
    assert pooled[0] < result.ci95[0] < 0.5 < result.ci95[1] < pooled[1]
    assert result.new_tasks.ci95 == pytest.approx(stats.wilson(2, 4))


def test_repeats_report_the_spread_between_explorations_and_between_seeds():
    spread = score(lift=[10, 0, 5]).tasks["lift"].new_explorations
    assert spread.rates == (1.0, 0.0, 0.5)
    assert spread.sd_between_explorations == stdev([1.0, 0.0, 0.5])
    assert spread.sd_between_seeds == pytest.approx(np.sqrt(np.var([0, 1] * 5, ddof=1) / 10 / 3))
    assert spread.ci95[0] < 0.15 < 0.85 < spread.ci95[1]


def test_the_same_outcomes_on_the_same_scenes_are_not_new_evidence():
    assert score(lift=[6] * 5).ci95 == pytest.approx(stats.wilson(6, 10))
