import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.probability.estimators import (
    compute_quantile_ranks,
    estimate_mean,
    estimate_probability,
    estimate_variance,
)


def test_the_mean_has_students_interval():
    y = np.random.default_rng(0).normal(size=9)
    mean = estimate_mean(y, 0.9)
    assert (mean.low, mean.high) == pytest.approx(stats.ttest_1samp(y, 0).confidence_interval(0.9))


@pytest.mark.parametrize(("hits", "n"), [(0, 1000), (3, 20), (20, 20), (200_000, 10**6)])
def test_a_probability_has_the_exact_binomial_interval(hits, n):
    p = estimate_probability(hits, n, 0.95)
    assert (p.low, p.high) == pytest.approx(stats.binomtest(hits, n).proportion_ci(), rel=1e-6)


def test_undecided_trials_widen_both_bounds():
    p = estimate_probability(10, 100, 0.95, undecided=30)
    assert p.low == pytest.approx(stats.binomtest(10, 100).proportion_ci().low)
    assert p.high == pytest.approx(stats.binomtest(40, 100).proportion_ci().high)


@pytest.mark.parametrize(("n", "p"), [(100, 0.5), (500, 0.05), (5000, 0.99)])
def test_a_quantile_lies_between_the_exact_order_statistics(n, p):
    exact = stats.quantile_test(np.arange(1, n + 1), p=p).confidence_interval()
    assert compute_quantile_ranks(n, p, 0.95) == tuple(exact)


def test_too_few_draws_leave_a_quantile_unbounded():
    assert compute_quantile_ranks(20, 0.99, 0.95)[1] == 21


@pytest.mark.parametrize("n", [50, 1000])
@pytest.mark.parametrize("family", [stats.norm, stats.uniform, stats.expon])
def test_the_variance_interval_covers_without_normality(family, n):
    draws = family.rvs(size=(400, n), random_state=np.random.default_rng(2))
    intervals = [estimate_variance(y, 0.95) for y in draws]
    assert 0.91 <= np.mean([v.low < family.var() < v.high for v in intervals]) <= 0.985
