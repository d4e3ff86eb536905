from math import sqrt

import numpy as np
import pytest
from scipy import integrate, stats

from numeth_cli.algorithms.reliability.design_points import find_design_points
from numeth_cli.algorithms.reliability.form_sorm import (
    build_terms,
    compute_form_probability,
    compute_sorm_probability,
)
from numeth_cli.algorithms.reliability.limit_state import LimitState

normal_sf = stats.norm.sf


def run_design_point_search(function, dimension, seed=0, is_inexpensive=False):
    g = LimitState(lambda u, _: function(*u.T), dimension, 10**6, is_inexpensive)
    return g, find_design_points(
        g, np.random.default_rng(seed), 2000 if is_inexpensive else 120, g.remaining_calls
    )


def compute_form(g, search):
    return compute_form_probability(build_terms(g, search), origin_fails=search.origin_fails)


def compute_sorm(g, search):
    return compute_sorm_probability(build_terms(g, search), origin_fails=search.origin_fails)


def get_reliability_indices(search):
    return [point.distance for point in search.points]


def test_linear_limit_state_is_exact_and_inactive_inputs_have_zero_importance():
    g, search = run_design_point_search(lambda x, y, idle: 10 - 3 * x - 4 * y, 3)
    assert search.points[0].direction == pytest.approx([0.6, 0.8, 0], abs=1e-6)
    assert compute_form(g, search) == pytest.approx(normal_sf(2), rel=1e-6)


def test_a_failing_mean_gives_the_complement():
    g, search = run_design_point_search(lambda x, y: -1.5 - x, 2)
    assert search.origin_fails
    assert compute_form(g, search) == pytest.approx(normal_sf(-1.5), rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_both_design_points_are_found_from_a_zero_gradient(seed):
    g, search = run_design_point_search(lambda x, y: 3 - x * y, 2, seed)
    assert get_reliability_indices(search) == pytest.approx([sqrt(6)] * 2, abs=1e-5)
    assert compute_form(g, search) == pytest.approx(2 * normal_sf(sqrt(6)), rel=1e-4)


def test_a_saddle_of_the_distance_is_not_a_design_point():
    _, search = run_design_point_search(lambda x, y: 5 - y - 0.5 * x**2, 2)
    assert get_reliability_indices(search) == pytest.approx([3, 3], abs=1e-5)


def test_a_series_system_gives_the_probability_of_the_union():
    g, search = run_design_point_search(
        lambda x, y, z: np.minimum(1 - x, np.minimum(1.2 - y, 1.4 - z)), 3
    )
    safe = stats.norm.cdf([1, 1.2, 1.4]).prod()
    assert compute_form(g, search) == pytest.approx(1 - safe, rel=3e-3)


def test_a_parallel_system_gives_its_corner_and_the_intersection():
    g, search = run_design_point_search(lambda x, y: np.maximum(2 - x, 2.5 - (x + y) / sqrt(2)), 2)
    assert search.points[0].u == pytest.approx([2, 2.5 * sqrt(2) - 2], abs=1e-4)
    intersection_probability = integrate.quad(
        lambda x: stats.norm.pdf(x) * normal_sf(2.5 * sqrt(2) - x), 2, 12
    )[0]
    assert compute_form(g, search) == pytest.approx(intersection_probability, rel=3e-3)


@pytest.mark.parametrize("digits", [4, 6])
def test_design_point_tolerates_rounded_output(digits):
    def compute_margin(x, y):
        stress = np.exp(5 + 0.12 * x + 0.16 * y)
        return np.exp(5.6) - np.array([float(f"{value:.{digits - 1}e}") for value in stress])

    assert get_reliability_indices(run_design_point_search(compute_margin, 2)[1]) == pytest.approx(
        [3], abs=100 * 10.0**-digits
    )


@pytest.mark.parametrize("digits", [3, 6])
def test_a_rounded_output_is_not_hidden_by_a_smooth_input(digits):
    def compute_margin(load, strength):
        stress = [float(f"{value:.{digits - 1}e}") for value in 200 + 40 * load]
        return 400 + 30 * strength - np.array(stress)

    assert get_reliability_indices(run_design_point_search(compute_margin, 2)[1]) == pytest.approx(
        [4], abs=30 * 10.0**-digits
    )


@pytest.mark.parametrize("function", [lambda x: 1 + x**2, np.exp, lambda x: np.sign(3 - x) + 0.5])
def test_no_point_is_reported_off_the_limit_state(function):
    assert run_design_point_search(function, 1)[1].points == ()


@pytest.mark.parametrize("digits", [4, 6])
def test_rounding_does_not_bias_curvature(digits):
    def compute_margin(x, y, z):
        stress = np.exp(5 + 0.12 * x + 0.16 * y)
        return np.exp(5.7) - np.array([float(f"{value:.{digits - 1}e}") for value in stress])

    assert compute_sorm(*run_design_point_search(compute_margin, 3)).tvedt == pytest.approx(
        normal_sf(3.5), rel=0.02
    )


def test_second_order_formulas_on_a_paraboloid():
    g, search = run_design_point_search(lambda x, y, z: 3 - x + 0.15 * y**2 - 0.05 * z**2, 3)
    result = compute_sorm(g, search)
    assert result.curvatures[0] == pytest.approx([-0.1, 0.3], abs=1e-5)
    assert result.breitung == pytest.approx(normal_sf(3) / sqrt(1.9 * 0.7), rel=1e-4)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    levels = 3 + 0.15 * nodes[:, None] ** 2 - 0.05 * nodes**2
    exact = weights @ normal_sf(levels) @ weights / weights.sum() ** 2
    assert result.tvedt == pytest.approx(exact, rel=0.01)
    assert result.hohenbichler == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("rate", [-10, 10])
def test_curvature_is_that_of_the_surface_however_steep_the_margin(rate):
    def compute_margin(x, y, z):
        level = (x + y) / sqrt(2) - 0.15 * z**2
        return np.sign(rate) * (np.exp(3.0 * rate) - np.exp(rate * level))

    assert compute_sorm(*run_design_point_search(compute_margin, 3)).curvatures[0] == pytest.approx(
        [0, 0.3], abs=0.01
    )
