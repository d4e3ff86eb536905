import numpy as np
import pytest
from scipy.integrate import quad

from numeth_cli.algorithms.surrogates.acquisition import (
    compute_log_expected_improvement,
    compute_variance_reduction,
    maximize_acquisition,
)
from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions, fit_gaussian_process


@pytest.mark.parametrize("z", [5.0, 0.3, 0.0, -2.0, -40.0, -3e3, -1e6])
def test_log_improvement_matches_its_integral_far_into_the_tail(z):
    # ∫ u φ(z - u) du over u > 0, with φ(z) taken out and u rescaled.
    c = max(1, -z)
    integral = quad(lambda v: v * np.exp(z * v / c - (v / c) ** 2 / 2), 0, 60)[0] / c**2
    actual = compute_log_expected_improvement(np.array([1 - 2 * z]), np.array([2.0]), 1.0)[0]
    expected = np.log(2 * integral / np.sqrt(2 * np.pi))
    assert actual + z * z / 2 == pytest.approx(expected, abs=1e-7 + 1e-15 * z * z)


def test_expected_improvement_at_zero_variance_is_deterministic():
    actual = compute_log_expected_improvement(np.array([0.5, 2.0]), np.zeros(2), 1.0)
    assert np.exp(actual) == pytest.approx([0.5, 0])


def test_variance_reduction_is_what_conditioning_gives():
    rng = np.random.default_rng(0)
    x, reference = rng.random((12, 2)), rng.random((40, 2))
    process = fit_gaussian_process(x, np.sin(6 * x).sum(axis=1), GpOptions("matern52"))
    before = process.predict(reference)[1] ** 2
    after = process.condition_on_pending(reference[[3]]).predict(reference)[1] ** 2
    actual = compute_variance_reduction(process, reference, reference)[3]
    assert actual == pytest.approx(np.mean(before - after), rel=1e-5)


def test_local_refinement_improves_candidates_within_bounds():
    peak = np.array([0.3, 0.7, 1.2, 0.5])
    candidates = np.random.default_rng(0).random((50, 4))
    points, _ = maximize_acquisition(
        lambda x: -((x - peak) ** 2) @ [100, 1000, 10, 300], candidates
    )
    assert points[0] == pytest.approx([0.3, 0.7, 1, 0.5], abs=2e-3)


def test_a_narrow_peak_beside_the_incumbent_is_found():
    def compute_score(x):
        return np.maximum(-((x - 0.8) ** 2).sum(axis=1), 5 - 1e6 * ((x - 0.2) ** 2).sum(axis=1))

    candidates = np.random.default_rng(0).random((200, 2))
    assert maximize_acquisition(compute_score, candidates, np.full(2, 0.201))[1][
        0
    ] == pytest.approx(5, abs=1e-2)
