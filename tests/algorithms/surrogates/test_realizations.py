"""Realizations of a surrogate: their structure, and their coverage of known functions."""

import numpy as np
import pytest
from scipy.stats import qmc

from benchmarks.uncertainty_problems import PROBLEMS
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.error_sources import ErrorTerm
from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions
from numeth_cli.algorithms.surrogates.realizations import draw_response_sampler
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner

POINT_COUNT, PAIR_COUNT = 1024, 256


def fit_kriging(x, y, **options):
    factors = tuple(Factor(f"x{j}", c.min(), c.max()) for j, c in enumerate(x.T))
    return ResponseLearner(factors, GpOptions(**options)).fit(x, y).selected_model


def draw_sampler(model, anchors, count=100, **options):
    rng = np.random.default_rng(0)
    return draw_response_sampler(model, model.factors, anchors, count, rng, **options)


def compute_statistics(values, threshold):
    """Each row holds a sample, and then its first points with the first input redrawn."""
    y, redrawn = values[:, :POINT_COUNT], values[:, POINT_COUNT:]
    total_index = np.mean((redrawn - y[:, :PAIR_COUNT]) ** 2, axis=1) / (2 * y.var(axis=1))
    quantile, probability = np.quantile(y, 0.9, axis=1), np.mean(y > threshold, axis=1)
    return np.array([y.mean(axis=1), y.std(axis=1), quantile, probability, total_index])


def test_intervals_cover_each_statistic_of_the_benchmark_functions():
    errors, extents = [], []
    for seed, problem in enumerate(PROBLEMS.values()):
        d = len(problem.inputs)
        u = qmc.Sobol(d + 1, seed=seed).random(POINT_COUNT)
        points = problem.to_inputs(np.vstack([u[:, 1:], u[:PAIR_COUNT, [0, *range(2, d + 1)]]]))
        exact = problem.evaluate(points)
        threshold = np.quantile(exact, 0.9)
        for run_count in (30, 60):
            x = problem.to_inputs(qmc.LatinHypercube(d, seed=seed).random(run_count))
            model = fit_kriging(x, problem.evaluate(x))
            values = np.vstack([exact, model.mean(points), draw_sampler(model, points)(points)])
            statistics = compute_statistics(values, threshold)
            deviations = statistics - statistics[:, 1:2]
            terms = [ErrorTerm.from_deviations(row[2:], 0.95) for row in deviations]
            errors.append(deviations[:, 0])
            extents.append([(term.below, term.above) for term in terms])
    errors, (below, above) = np.array(errors), np.moveaxis(extents, -1, 0)
    is_covered = (-below <= errors) & (errors <= above)
    assert is_covered.mean() >= 0.9
    assert is_covered.mean(axis=0).min() >= 0.8  # 24 trials each
    assert np.median(np.abs(errors) / ((below + above) / 2 + 1e-300)) > 0.67 / 5


@pytest.fixture(scope="module")
def kinked_model():
    x = qmc.LatinHypercube(2, seed=0).random(30)
    return fit_kriging(x, np.abs(x[:, 0] - 0.4) - x[:, 1], noisy=False), x


def test_a_realization_is_one_continuous_function(kinked_model):
    points = np.random.default_rng(1).random((1500, 2))
    sample = draw_sampler(kinked_model[0], points)
    values = sample(points)
    spread = values.std(axis=0).mean()
    np.testing.assert_allclose(sample(points[-3:]), values[:, -3:], atol=1e-6 * spread)
    np.testing.assert_allclose(sample(points + 1e-7), values, atol=1e-2 * spread)


def test_errors_vanish_at_the_runs_and_cover_a_far_extrapolation(kinked_model):
    model, x = kinked_model
    sample = draw_sampler(model, x)
    assert sample(x).std(axis=0).max() < 1e-4
    low, high = np.quantile(sample(np.array([[6.0, 0.5]])), [0.025, 0.975])
    assert low < abs(6 - 0.4) - 0.5 < high


def test_realizations_keep_a_symmetry_and_the_sign_of_a_log_output():
    x = qmc.LatinHypercube(2, seed=0).random(20)
    x = np.vstack([x, [[0, 1], [1, 0]]])
    model = fit_kriging(x, np.exp(6 * x.prod(axis=1)), symmetry=np.array([[0, 1], [1, 0]]))
    points = np.random.default_rng(1).random((50, 2))
    sample = draw_sampler(model, points)
    np.testing.assert_allclose(sample(points), sample(points[:, ::-1]), rtol=1e-9)
    assert model.log_sign == 1 and sample(points).min() > 0


def test_the_nugget_is_no_error_of_a_noisy_mean_response():
    rng = np.random.default_rng(0)
    x = rng.random((100, 1))
    model = fit_kriging(x, x[:, 0] + rng.normal(0, 0.1, 100))
    assert np.median(draw_sampler(model, x, is_noisy=True)(x).std(axis=0)) < 0.04
    assert np.median(draw_sampler(model, x)(x).std(axis=0)) > 0.05
