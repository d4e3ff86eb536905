import json
from itertools import permutations

import numpy as np
import pytest

from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions, fit_gaussian_process
from numeth_cli.algorithms.surrogates.gp.invariance import (
    compute_asymmetry_p_value,
    find_symmetry_violations,
)
from numeth_cli.algorithms.surrogates.gp.kernels import Kernel
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess

S3 = np.array(list(permutations(range(3))))


def sample_points(n, d, seed=0):
    return sample_sobol(n, d, np.random.default_rng(seed))


def evaluate_sinusoid(x):
    return np.sin(5 * x[:, 0] + 2 * x[:, 1]) + x[:, 1] ** 2


def evaluate_symmetric(x):
    return np.sin(3 * x).sum(axis=1) * np.exp(-(x**2).sum(axis=1) / 2) + 4 * x.prod(axis=1)


def compute_rmse(process, function, d):
    x = np.random.default_rng(9).random((500, d))
    return np.sqrt(np.mean((process.mean(x) - function(x)) ** 2))


def test_length_scales_and_noise_of_a_sampled_process_are_recovered():
    rng, x, rates = np.random.default_rng(1), sample_points(250, 2), np.array([8.0, 3.0])
    covariance = Kernel("squared_exponential", rates)(x, x) + 0.05**2 * np.eye(250)
    process = fit_gaussian_process(x, 100 + np.linalg.cholesky(covariance) @ rng.normal(size=250))
    assert process.kernel.family == "squared_exponential"
    assert process.kernel.inverse_lengths == pytest.approx(rates, rel=0.2)
    assert process.noise_std == pytest.approx(0.05, rel=0.2)


def test_kernel_selection_matches_function_structure():
    x = sample_points(120, 2)
    assert fit_gaussian_process(x, evaluate_sinusoid(x)).kernel.family == "squared_exponential"
    assert fit_gaussian_process(x, np.abs(x[:, 0] - x[:, 1])).kernel.family.startswith("matern")
    assert (
        fit_gaussian_process(x, np.log(x[:, 0] + 0.002) * (1 + x[:, 1])).kernel.warp_parameters[0]
        > 3
    )
    assert (
        fit_gaussian_process(
            x, np.sin(20 * x[:, 0]) + np.cos(15 * x[:, 1])
        ).kernel.anova_weights.max()
        < 0.1
    )


@pytest.mark.parametrize(
    "function", [evaluate_sinusoid, lambda x: np.abs(x[:, 0] - 0.6 * x[:, 1] - 0.1)]
)
def test_intervals_cover_over_seeds(function):
    covered, x_test = [], np.random.default_rng(9).random((400, 2))
    for seed in range(8):
        x = sample_points(40, 2, seed)
        process = fit_gaussian_process(x, function(x))
        mean, std = process.predict(x_test)
        covered.append(np.abs(mean - function(x_test)) < 1.96 * np.hypot(std, process.noise_std))
    assert 0.88 < np.mean(covered) < 0.999


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-30), (1e9, 1e3), (0, 1e30)])
def test_fit_is_invariant_to_output_units(offset, scale):
    x = sample_points(50, 2)
    process = fit_gaussian_process(x, offset + scale * evaluate_sinusoid(x))
    assert compute_rmse(process, lambda x: offset + scale * evaluate_sinusoid(x), 2) < 2e-3 * scale


def test_duplicate_rows_do_not_bias_cross_validation():
    x = sample_points(20, 2)
    once = fit_gaussian_process(x, evaluate_sinusoid(x))
    twice = fit_gaussian_process(np.vstack([x, x + 1e-13]), np.tile(evaluate_sinusoid(x), 2))
    assert twice.held_out.errors == pytest.approx(once.held_out.errors, rel=1e-3)


def test_replicates_that_differ_are_noise():
    x = np.repeat(sample_points(25, 2), 4, axis=0)
    process = fit_gaussian_process(
        x, evaluate_sinusoid(x) + 0.1 * np.random.default_rng(0).normal(size=100)
    )
    assert process.noise_std == pytest.approx(0.1, rel=0.35)


def test_rounding_is_learnt_as_noise():
    x = sample_points(150, 2)
    process = fit_gaussian_process(x, evaluate_sinusoid(x).round(2))
    assert process.noise_std == pytest.approx(0.01 / np.sqrt(12), rel=0.25)
    assert compute_rmse(process, evaluate_sinusoid, 2) < 0.01 / np.sqrt(12)


def test_a_tight_cluster_does_not_shrink_the_intervals_elsewhere():
    x = np.vstack([sample_points(30, 2), 0.3 + 1e-4 * sample_points(40, 2, 1)])
    process, x_test = fit_gaussian_process(x, evaluate_sinusoid(x)), sample_points(300, 2, 2)
    mean, std = process.predict(x_test)
    assert np.mean(np.abs(mean - evaluate_sinusoid(x_test)) < 1.96 * std) > 0.88


def test_an_input_that_spans_decades():
    def evaluate_log_sinusoid(x):
        return np.sin(np.log(x[:, 0] + 1e-4)) + x[:, 1]

    x, x_test = sample_points(60, 2), sample_points(200, 2, 1)
    for sample in (x, x_test):
        sample[:, 0] = 10 ** (-3 * sample[:, 0])
    assert (
        np.abs(
            fit_gaussian_process(x, evaluate_log_sinusoid(x)).mean(x_test)
            - evaluate_log_sinusoid(x_test)
        ).max()
        < 1e-2
    )


def test_constant_output_is_exact_and_can_be_refitted():
    x = sample_points(30, 2)
    process = fit_gaussian_process(x[:10], np.full(10, 0.1))
    assert (process.mean(x) == 0.1).all()
    assert process.predict(x)[1].argmax() >= 10
    assert (
        compute_rmse(
            fit_gaussian_process(x, evaluate_sinusoid(x), previous=process), evaluate_sinusoid, 2
        )
        < 0.02
    )


def test_warm_refits_match_cold_fit_accuracy():
    x = sample_points(60, 2)
    process = fit_gaussian_process(x[:8], evaluate_sinusoid(x[:8]))
    for n in range(9, 61):
        process = fit_gaussian_process(x[:n], evaluate_sinusoid(x[:n]), previous=process)
    assert compute_rmse(process, evaluate_sinusoid, 2) < 2 * compute_rmse(
        fit_gaussian_process(x, evaluate_sinusoid(x)), evaluate_sinusoid, 2
    )


def test_a_pending_point_leaves_the_mean_and_removes_its_variance():
    x, x_test = sample_points(15, 2), sample_points(50, 2, 1)
    process = fit_gaussian_process(x, evaluate_sinusoid(x), GpOptions("matern52", noisy=False))
    (mean, std), (later_mean, later_std) = (
        process.predict(x_test),
        process.condition_on_pending(x_test[:1]).predict(x_test),
    )
    assert later_mean == pytest.approx(mean, abs=1e-7)
    assert later_std[0] < 1e-3 * std[0]
    assert (later_std <= std * (1 + 1e-6)).all()


def test_plain_data_round_trip():
    x, x_test = sample_points(30, 3), sample_points(20, 3, 1)
    process = fit_gaussian_process(
        x, evaluate_symmetric(x), GpOptions(warping=True, anova=True, symmetry=S3)
    )
    loaded = GaussianProcess.from_data(json.loads(json.dumps(process.to_data())))
    assert np.array_equal(loaded.predict(x_test), process.predict(x_test))


def test_symmetry_is_exact_and_reduces_error():
    x, x_test = sample_points(40, 3), sample_points(20, 3, 1)
    process = fit_gaussian_process(x, evaluate_symmetric(x), GpOptions(symmetry=S3))
    for permutation in S3:
        assert np.array_equal(process.predict(x_test[:, permutation]), process.predict(x_test))
    assert compute_rmse(process, evaluate_symmetric, 3) < 0.1 * compute_rmse(
        fit_gaussian_process(x, evaluate_symmetric(x)), evaluate_symmetric, 3
    )


@pytest.mark.parametrize(("tilt", "noise"), [(0, 0), (0, 0.05), (0.01, 0), (1, 0), (0.5, 0.05)])
def test_asymmetry_is_found_only_where_it_exists(tilt, noise):
    x = sample_points(60, 3)
    y = evaluate_symmetric(x) + tilt * x[:, 0] + noise * np.random.default_rng(0).normal(size=60)
    p = compute_asymmetry_p_value(fit_gaussian_process(x, y, GpOptions(symmetry=S3)), x)
    assert (p <= 0.002) == (tilt > 0)


def test_one_permuted_copy_that_disagrees_is_named():
    x = sample_points(40, 3)
    x = np.vstack([x, x[[3, 5]][:, [1, 0, 2]]])
    y = evaluate_symmetric(x)
    y[-1] += 0.05
    assert find_symmetry_violations(
        fit_gaussian_process(x, y, GpOptions(symmetry=S3)), x, y
    ).tolist() == [[5, 41]]


@pytest.mark.parametrize(
    ("function", "runs", "error"),
    [
        (lambda a, b: np.sin(20 * a) * np.cos(15 * b), 200, 0.02),
        (lambda a, b: 20 * (a - 0.5) ** 3 + np.sin(30 * b), 60, 0.02),
        (lambda a, b: a + b**2 + 0.01 * np.sin(70 * a + 30 * b), 900, 0.002),
    ],
)
def test_high_frequency_signal_is_not_fitted_as_noise(function, runs, error):
    x = sample_sobol(runs, 2, np.random.default_rng(0))
    x_test = np.random.default_rng(1).random((500, 2))
    assert (
        np.std(fit_gaussian_process(x, function(*x.T)).mean(x_test) - function(*x_test.T)) < error
    )
