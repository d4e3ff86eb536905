from math import sqrt

import numpy as np
import pytest
from scipy import stats

from numeth_cli.algorithms.reliability.auto import find_proposal_centres
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.methods import compute_confidence_interval, run_sampling
from numeth_cli.algorithms.reliability.monte_carlo import SCREENING_COUNT

normal_sf = stats.norm.sf


def build_linear_limit_state(beta):
    return lambda u: beta - u.sum(axis=1) / sqrt(u.shape[1])


def evaluate_four_branch(u):
    along, across = (u[:, 0] + u[:, 1]) / sqrt(2), u[:, 0] - u[:, 1]
    return np.minimum(3 + 0.1 * across**2 - abs(along), 7 / sqrt(2) - abs(across))


def solve(method, function, dimension, seed=0, is_inexpensive=False, budget=10**6, target_cov=0.1):
    g = LimitState(lambda u, _: function(u), dimension, budget, is_inexpensive)
    result = run_sampling(method, g, target_cov, np.random.default_rng(seed))
    return compute_confidence_interval(result.estimate, 0.95), g.call_count


@pytest.mark.parametrize("method", ["monte_carlo", "subset", "importance", "auto"])
def test_intervals_have_nominal_coverage(method):
    results = [solve(method, build_linear_limit_state(2.5), 2, seed)[0] for seed in range(60)]
    assert sum(p.low <= normal_sf(2.5) <= p.high for p in results) >= 53
    assert 0.75 < np.std([(p.value - normal_sf(2.5)) / p.std_error for p in results]) < 1.3
    assert np.mean([p.value for p in results]) == pytest.approx(normal_sf(2.5), rel=0.04)
    assert all(p.std_error <= 0.1 * p.value for p in results)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("function", "dimension", "truth", "screening_count"),
    [
        (evaluate_four_branch, 2, 2.2228e-3, SCREENING_COUNT),
        (build_linear_limit_state(5), 100, normal_sf(5), 0),
    ],
)
def test_auto_limits_evaluations_of_expensive_model(
    function, dimension, truth, screening_count, seed
):
    p, calls = solve("auto", function, dimension, seed)
    assert calls <= 2000 + screening_count
    assert p.value == pytest.approx(truth, rel=0.35)


def test_a_budget_too_small_for_screening_goes_to_the_estimate_first():
    p, _ = solve("auto", evaluate_four_branch, 2, budget=2000)
    assert p.std_error <= 0.1 * p.value
    assert p.value == pytest.approx(2.2228e-3, rel=0.35)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("method", "dimension"), [("auto", 2), ("auto", 4), ("importance", 2)])
def test_an_isolated_region_of_probability_1e_3_is_found(method, dimension, seed):
    centre = np.r_[-1.0, 1.5, np.zeros(dimension - 2)]
    squared_radius = stats.ncx2.ppf(1e-3, dimension, centre @ centre)

    def compute_margin(u):
        return np.where(((u - centre) ** 2).sum(axis=1) < squared_radius, -1, 4 - u[:, 0])

    p, _ = solve(method, compute_margin, dimension, seed, budget=10**5)
    assert p.value == pytest.approx(1e-3 + normal_sf(4), rel=0.35)


def evaluate_hidden_branch(u):
    x, y = u[:, 0], u[:, 1]
    return np.minimum(np.where(x <= 3.5, 0.85 - 0.1 * x, 4 - x), np.maximum(2.3 - y, 0.5 - 0.1 * y))


def evaluate_noisy_limit_state(u):
    return build_linear_limit_state(4)(u) + 0.03 * np.sin(1e9 * u[:, 0] * u[:, 1])


PATHOLOGICAL = {
    "hidden branch": (evaluate_hidden_branch, 2, normal_sf(4) + normal_sf(5)),
    "series": (lambda u: 4 - u.max(axis=1), 10, 10 * normal_sf(4)),
    "parallel": (lambda u: 1.5 - u.min(axis=1), 4, normal_sf(1.5) ** 4),
    "concave": (lambda u: 70 - (u**2).sum(axis=1), 30, stats.chi2.sf(70, 30)),
    "failing mean": (lambda u: (u**2).sum(axis=1) - 10, 30, stats.chi2.cdf(10, 30)),
    "noisy": (evaluate_noisy_limit_state, 5, normal_sf(4)),
    "pass or fail": (lambda u: 0.5 - (u.sum(axis=1) > 8), 4, normal_sf(4)),
    "remote": (build_linear_limit_state(12), 3, normal_sf(12)),
}


@pytest.mark.parametrize("is_inexpensive", [False, True])
@pytest.mark.parametrize("name", PATHOLOGICAL)
def test_auto_is_accurate_on_pathological_limit_states(name, is_inexpensive):
    function, dimension, truth = PATHOLOGICAL[name]
    p, _ = solve("auto", function, dimension, is_inexpensive=is_inexpensive)
    assert p.std_error <= 0.1 * p.value
    assert abs(p.value - truth) < 3.5 * p.std_error


@pytest.mark.parametrize("budget", [30, 150, 700])
@pytest.mark.parametrize("method", ["auto", "monte_carlo", "importance", "subset"])
def test_small_budget_is_respected_and_interval_covers(method, budget):
    p, calls = solve(method, build_linear_limit_state(4), 6, budget=budget, target_cov=0.01)
    assert calls <= budget
    assert p.low <= normal_sf(4) <= p.high


@pytest.mark.parametrize("method", ["auto", "monte_carlo", "importance", "subset"])
def test_without_any_failure_there_is_still_an_upper_bound(method):
    p, _ = solve(method, lambda u: 1 + u[:, 0] ** 2, 2, budget=20_000)
    assert (p.value, p.low) == (0, 0)
    assert 0 < p.high < 0.01


@pytest.mark.parametrize("dimension", [2, 20])
@pytest.mark.parametrize("method", ["auto", "monte_carlo", "importance", "subset"])
def test_interval_bounds_both_outcomes_of_failed_evaluations(method, dimension):
    def compute_margin_with_nan(u):
        return np.where(u[:, 1] < -2.5, np.nan, 3 - u[:, 0])

    p, _ = solve(method, compute_margin_with_nan, dimension, seed=1)
    assert p.low <= normal_sf(3) * (1 - normal_sf(2.5))
    assert normal_sf(3) + 0.99 * normal_sf(2.5) <= p.high < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_auto_finds_isolated_failure_region_from_local_minimum(seed):
    def compute_margin(u):
        return np.minimum(4 * (np.hypot(u[:, 0] + 3, u[:, 1]) - 0.1), 4 - u[:, 0])

    p, _ = solve("auto", compute_margin, 2, seed)
    assert abs(p.value - normal_sf(4) - stats.ncx2.cdf(0.1**2, 2, 3**2)) < 3.5 * p.std_error


def evaluate_series_system(u):
    return 4.7 - u.max(axis=1)


def test_auto_finds_every_series_component_without_fallback():
    p, calls = solve("auto", evaluate_series_system, 20)
    assert p.value == pytest.approx(20 * normal_sf(4.7), rel=0.3)
    assert calls < 10_000


def test_importance_interval_covers_undetected_modes():
    p, _ = solve("importance", evaluate_series_system, 50, budget=20_000)
    assert p.low < 50 * normal_sf(4.7) < p.high


@pytest.mark.parametrize("method", ["importance", "subset"])
def test_a_sample_that_fails_throughout_does_not_make_failure_certain(method):
    assert solve(method, build_linear_limit_state(-4), 2)[0].low < normal_sf(-4)


def test_probes_usually_detect_small_isolated_failure_region():
    def compute_margin(u, _):
        return np.minimum(4.5 - u[:, 0], 20 * (((u - [-1, 2.5]) ** 2).sum(axis=1) - 0.04))

    def find_min_beta(seed):
        g = LimitState(compute_margin, 2, 2000, is_inexpensive=False)
        return find_proposal_centres(g, np.random.default_rng(seed), 0.1).points[0].distance

    assert sum(abs(find_min_beta(seed) - (sqrt(7.25) - 0.2)) < 0.05 for seed in range(20)) >= 19
