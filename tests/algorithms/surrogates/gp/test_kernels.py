from itertools import permutations

import numpy as np
import pytest
from scipy.special import gamma, kv

from numeth_cli.algorithms.surrogates.gp.kernels import Kernel, apply_input_warping
from numeth_cli.algorithms.surrogates.gp.likelihood import factorize_covariance
from numeth_cli.algorithms.surrogates.gp.newton import KernelParameterization
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.validation import compute_leave_one_out

FAMILIES = ["squared_exponential", "matern52", "matern32"]
SWAP = np.array([[0, 1, 2], [1, 0, 2]])
RNG = np.random.default_rng(0)
X, X_TEST = RNG.random((30, 3)), RNG.random((7, 3))
Y = np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2]
RATES = np.array([2.0, 2.0, 3.0])


@pytest.mark.parametrize(("family", "nu"), [("matern32", 1.5), ("matern52", 2.5)])
def test_matern_matches_its_bessel_form(family, nu):
    t = np.sqrt(2 * nu) * np.linalg.norm((X_TEST[:, None] - X) * RATES, axis=2)
    expected = 2 ** (1 - nu) / gamma(nu) * t**nu * kv(nu, t)
    assert Kernel(family, RATES)(X_TEST, X) == pytest.approx(expected, rel=1e-10)


def test_an_auxiliary_column_multiplies_a_kernel_of_its_own():
    first = Kernel("matern52", RATES[:2])(X_TEST[:, :2], X[:, :2])
    second = Kernel("matern52", RATES[2:])(X_TEST[:, 2:], X[:, 2:])
    assert Kernel("matern52", RATES, auxiliary=True)(X_TEST, X) == pytest.approx(first * second)


def test_a_symmetric_kernel_is_the_double_average_over_the_group():
    group = np.array(list(permutations(range(3))))
    settings = ("matern52", np.full(3, 2.0), np.full(3, 0.7), np.full(3, 0.4))
    plain, symmetric = Kernel(*settings), Kernel(*settings, symmetry=group)
    expected = np.mean([plain(X_TEST[:, g], X[:, h]) for g in group for h in group], axis=0)
    assert symmetric(X_TEST, X) == pytest.approx(expected)
    assert symmetric.compute_diagonal(X) == pytest.approx(symmetric(X, X).diagonal())


@pytest.mark.parametrize("warp", [-8.0, 0.0, 8.0])
def test_warping_fixes_the_ends_and_keeps_order_outside_them(warp):
    x = np.linspace(-1, 2, 301)[:, None]
    warped = apply_input_warping(x, np.array([warp]))[:, 0]
    assert warped[[100, 200]] == pytest.approx([0, 1], abs=1e-9)
    assert (np.diff(warped) > 0).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("anova_weights", [None, np.full(3, 0.4)])
@pytest.mark.parametrize("symmetry", [None, SWAP])
def test_the_gradient_matches_differences(family, anova_weights, symmetry):
    kernel = Kernel(
        family, RATES, np.array([0.5, 0.5, -1]), anova_weights, symmetry is None, symmetry
    )
    parameterization = KernelParameterization(kernel, noisy=True)
    theta = parameterization.pack_parameters(kernel, 1e-3)

    def fit(theta):
        kernel, noise = parameterization.unpack_parameters(theta)
        return factorize_covariance(kernel, X, Y, noise)

    steps = 1e-5 * np.eye(len(theta))
    differences = [(fit(theta + h).cost - fit(theta - h).cost) / 2e-5 for h in steps]
    assert fit(theta).derivatives[0] @ parameterization.tying_matrix == pytest.approx(
        differences, abs=1e-5
    )


@pytest.mark.parametrize("anova_weights", [None, np.full(3, 0.4)])
@pytest.mark.parametrize("symmetry", [None, np.array([[0, 1, 2], [1, 2, 0], [2, 0, 1]])])
def test_triangular_gram_derivatives_match_full_matrix(anova_weights, symmetry):
    rng = np.random.default_rng(1)
    x, alpha, weights = rng.random((130, 3)), rng.normal(size=130), rng.normal(size=(130, 130))
    weights += weights.T

    def build_kernel(step):
        return Kernel(
            "matern52", np.full(3, 2 * np.exp(step)), np.ones(3), anova_weights, False, symmetry
        )

    slope = (build_kernel(1e-5)(x, x) - build_kernel(-1e-5)(x, x)) / 2e-5
    traces, products = build_kernel(0).contract_derivatives(
        x, build_kernel(0).compute_gram_matrix(x), weights, alpha
    )
    assert build_kernel(0).compute_gram_matrix(x) == pytest.approx(build_kernel(0)(x, x))
    assert traces[:3].sum() == pytest.approx((weights * slope).sum(), abs=1e-5)
    assert products[:, :3].sum(axis=1) == pytest.approx(slope @ alpha, abs=1e-6)


def test_predictions_solve_the_ordinary_kriging_equations():
    kernel = Kernel("matern52", RATES)
    process = GaussianProcess(factorize_covariance(kernel, X, Y, 1e-4), 0.0, 1.0, 2.0)
    system = np.ones((31, 31))
    system[:30, :30], system[30, 30] = kernel(X, X) + 1e-4 * np.eye(30), 0
    right = np.vstack([kernel(X, X_TEST), np.ones(7)])
    weights = np.linalg.solve(system, right)
    covariance = 4 * (kernel(X_TEST, X_TEST) - right.T @ weights)
    mean, std = process.predict(X_TEST)
    assert mean == pytest.approx(Y @ weights[:30])
    assert std**2 == pytest.approx(covariance.diagonal())
    assert process.predict_covariance(X_TEST, X_TEST) == pytest.approx(covariance)


def test_closed_form_cross_validation_equals_refitting():
    kernel = Kernel("squared_exponential", RATES)
    fit = factorize_covariance(kernel, X, Y, 1e-6)
    held_out = compute_leave_one_out(fit)
    for i in (0, 11, 29):
        reduced_fit = factorize_covariance(kernel, np.delete(X, i, axis=0), np.delete(Y, i), 1e-6)
        reduced_process = GaussianProcess(reduced_fit, 0.0, 1.0, np.sqrt(fit.variance))
        mean, std = reduced_process.predict(X[[i]])
        assert held_out.errors[i] == pytest.approx(Y[i] - mean[0], rel=1e-6)
        assert held_out.stds[i] == pytest.approx(
            np.hypot(std[0], reduced_process.noise_std), rel=1e-6
        )
