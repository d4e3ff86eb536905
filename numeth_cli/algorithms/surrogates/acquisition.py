"""Acquisition functions, and their maximisation over the unit cube."""

from collections.abc import Callable
from math import log, pi, sqrt

import numpy as np

from numeth_cli.algorithms.numerics.quasi_newton import apply_bfgs_update
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.arrays import Matrix, Vector

AcquisitionFunction = Callable[[Matrix], Vector]

_STEP_LENGTHS = 3.0 ** np.arange(1, -7, -1)  # of the line search
_INITIAL_STEP = 0.03  # in the unit cube
_MIN_GAIN = 1e-4  # in the score, for a step to be accepted
_DIFFERENCE_STEP = 1e-5
_START_COUNT = 4
_LOCAL_SAMPLE_COUNT = 96  # around the incumbent, at log-spaced distances


def compute_log_expected_improvement(mean: Vector, std: Vector, best: Vector | float) -> Vector:
    """Return log E[max(best - Y, 0)] = log s + log(φ(z) + z Φ(z)), with z = (best - mean) / s.

    LogEI keeps a gradient where the improvement itself underflows (Ament et al., 2023).
    """
    from scipy.special import erfcx

    std = np.maximum(std, 1e-150)
    z = np.clip((best - mean) / std, -1e150, 1e150)
    t = np.abs(z)
    # 1 - t Φ(-t)/φ(t) cancels for large t, where it tends to 1/t².
    bracket = np.where(t < 1e4, 1 - t * sqrt(pi / 2) * erfcx(t / sqrt(2)), np.maximum(t, 1) ** -2.0)
    tail = np.log(bracket) - 0.5 * (t**2 + log(2 * pi))
    # h(z) = z + h(-z) gives the other side.
    return np.log(std) + np.where(z > 0, np.log(np.maximum(z, 1e-300) + np.exp(tail)), tail)


def compute_variance_reduction(
    process: GaussianProcess, candidates: Matrix, reference: Matrix, weights: Vector | float = 1.0
) -> Vector:
    """Return the fall in the mean variance over `reference` (r, d) for each of `candidates` (m, d).

    This is the mean of w(r) c(x, r)² / (s²(x) + noise), with c the posterior covariance.
    """
    _, std = process.predict(candidates)
    predictive_std = np.hypot(std, process.noise_std)
    gains = (process.predict_covariance(candidates, reference) / predictive_std[:, None]) ** 2
    return np.mean(weights * gains, axis=1)


def maximize_acquisition(
    score: AcquisitionFunction,
    candidates: Matrix,
    incumbent: Vector | None = None,
    max_iterations: int = 12,
) -> tuple[Matrix, Vector]:
    """Refine the best of `candidates` (m, d); return the points and their scores, best first.

    A further start is sampled around `incumbent`, where the peak is often too narrow for any
    candidate to hit.
    """
    start_points = [_select_top_points(score, candidates, _START_COUNT)]
    if incumbent is not None:
        offsets = candidates[:_LOCAL_SAMPLE_COUNT] - 0.5
        local_samples = incumbent + offsets * np.logspace(-4, -0.5, len(offsets))[:, None]
        start_points.append(_select_top_points(score, np.clip(local_samples, 0, 1), 1))
    points, values = maximize_bfgs(score, np.vstack(start_points), max_iterations)
    order = np.argsort(-values)
    return points[order], values[order]


def _select_top_points(score: AcquisitionFunction, points: Matrix, count: int) -> Matrix:
    return points[np.argsort(-score(points))[:count]]


def maximize_bfgs(
    score: AcquisitionFunction, starts: Matrix, max_iterations: int = 12
) -> tuple[Matrix, Vector]:
    """Maximise from each of `starts` (m, d) by projected BFGS with central differences.

    All starts, differences and step lengths share calls of `score`, which must be defined slightly
    outside the unit cube.
    """
    x, (m, d) = starts.copy(), starts.shape
    value, gradient = _estimate_value_and_gradient(score, x)
    step_sizes = _INITIAL_STEP / np.maximum(np.abs(gradient).max(axis=1), 1e-100)
    inverse_hessian = np.eye(d) * step_sizes[:, None, None]
    rows = np.arange(m)
    for _ in range(max_iterations):
        free = ~(((x <= 0) & (gradient < 0)) | ((x >= 1) & (gradient > 0)))
        direction = free * np.einsum("mij,mj->mi", inverse_hessian, free * gradient)
        trials = np.clip(x[:, None] + _STEP_LENGTHS[:, None] * direction[:, None], 0, 1)
        values = np.nan_to_num(score(trials.reshape(-1, d)), nan=-np.inf).reshape(m, -1)
        best_steps = values.argmax(axis=1)
        improved = values[rows, best_steps] > value + _MIN_GAIN
        if not improved.any():
            break
        new_x = np.where(improved[:, None], trials[rows, best_steps], x)
        value, new_gradient = _estimate_value_and_gradient(score, new_x)
        inverse_hessian = apply_bfgs_update(
            inverse_hessian, new_x - x, free * (gradient - new_gradient), 1e-12
        )
        x, gradient = new_x, new_gradient
    return x, value


def _estimate_value_and_gradient(score: AcquisitionFunction, x: Matrix) -> tuple[Vector, Matrix]:
    (m, d), h = x.shape, _DIFFERENCE_STEP
    stencil = np.vstack([np.zeros(d), h * np.eye(d), -h * np.eye(d)])
    values = score((x[:, None] + stencil).reshape(-1, d)).reshape(m, -1)
    with np.errstate(invalid="ignore"):
        gradient = (values[:, 1 : d + 1] - values[:, d + 1 :]) / (2 * h)
    return values[:, 0], np.where(np.isfinite(gradient), gradient, 0)
