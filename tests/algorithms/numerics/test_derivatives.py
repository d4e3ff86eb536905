import numpy as np
import pytest

from numeth_cli.algorithms.numerics.derivatives import EPSILON, FiniteDifferences
from numeth_cli.algorithms.numerics.modes import refine_modes, search_modes_lbfgs

X = np.array([0.7, 1.3])
JACOBIAN = np.array([[np.exp(0.7) * np.sin(1.3), np.exp(0.7) * np.cos(1.3)], [1.3**3, 2.1 * 1.69]])


def evaluate_smooth(points):
    x, y = points.T
    return np.column_stack([np.exp(x) * np.sin(y), x * y**3])


def build_rounded_function(digits):
    return lambda points: np.vectorize(lambda v: float(f"{v:.{digits}g}"))(evaluate_smooth(points))


@pytest.mark.parametrize(
    ("scheme", "error"), [("forward", 1e-6), ("central", 1e-9), ("complex", 1e-15)]
)
def test_each_scheme_reaches_its_accuracy_in_one_batch(scheme, error):
    batches = []

    def record_batch(points):
        batches.append(len(points))
        return evaluate_smooth(points)

    local = FiniteDifferences(record_batch, scheme=scheme, precision=EPSILON).estimate_jacobian(X)
    assert local.jacobian == pytest.approx(JACOBIAN, rel=error)
    assert len(batches) == 1


@pytest.mark.parametrize(("digits", "error"), [(4, 2e-2), (6, 1e-3), (10, 1e-5), (17, 1e-6)])
def test_step_adapts_to_rounding_in_composed_function(digits, error):
    local = FiniteDifferences(
        lambda points: np.pi * build_rounded_function(digits)(points) - 1 / 3
    ).estimate_jacobian(X)
    assert local.jacobian == pytest.approx(np.pi * JACOBIAN, abs=np.pi * error)


@pytest.mark.parametrize("scheme", ["forward", "central"])
def test_no_point_leaves_the_bounds(scheme):
    low, high = np.array([0.7, 0.0]), np.array([2.0, 1.3])

    def evaluate_within_bounds(points):
        assert ((points >= low) & (points <= high)).all()
        return evaluate_smooth(points)

    differences = FiniteDifferences(evaluate_within_bounds, low=low, high=high, scheme=scheme)
    assert differences.estimate_jacobian(X).jacobian == pytest.approx(JACOBIAN, rel=1e-6)
    assert differences.estimate_hessian(X).hessians[1] == pytest.approx(
        np.array([[0, 5.07], [5.07, 5.46]]), abs=5e-3
    )


@pytest.mark.parametrize("scheme", ["forward", "central"])
def test_a_failure_on_one_side_is_differenced_on_the_other(scheme):
    def evaluate_with_nan(points):
        return np.where(points[:, :1] > 0.7, np.nan, evaluate_smooth(points))

    local = FiniteDifferences(evaluate_with_nan, scheme=scheme).estimate_jacobian(X)
    assert local.jacobian == pytest.approx(JACOBIAN, rel=1e-4)


def test_hessian_matches_the_closed_form():
    hessians = FiniteDifferences(evaluate_smooth).estimate_hessian(X).hessians
    assert hessians[1] == pytest.approx(np.array([[0, 5.07], [5.07, 5.46]]), abs=1e-6)


def test_both_modes_of_a_mixture_are_found_with_their_widths():
    def compute_log_density(points):
        narrow = -0.5 * (((points - 2) / 0.01) ** 2).sum(axis=1) + 1
        return np.logaddexp(narrow, -0.5 * ((points + 2) ** 2).sum(axis=1))

    starts = np.array([[2.02, 1.99], [-1.0, 0.0], [-3.0, -3.0], [1.99, 2.0]])
    candidates = search_modes_lbfgs(compute_log_density, starts)
    narrow, wide = refine_modes(compute_log_density, candidates, 10, 1.0, is_exact=True)
    assert narrow.is_smooth and wide.is_smooth
    assert narrow.covariance == pytest.approx(1e-4 * np.eye(2), abs=1e-8)
    assert narrow.log_mass == pytest.approx(1 + np.log(1e-4), abs=1e-4)
    assert wide.point == pytest.approx([-2, -2], abs=1e-5)
