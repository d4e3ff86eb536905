"""Laplace's approximation: a Gaussian at each posterior mode, checked by importance sampling."""

from math import hypot, log

import numpy as np

from numeth_cli.algorithms.inference.posterior import (
    LogLikelihood,
    Posterior,
    PosteriorSupportError,
    normalize_log_weights,
)
from numeth_cli.algorithms.numerics.derivatives import EPSILON, FORWARD_PRECISION
from numeth_cli.algorithms.numerics.modes import LogDensity, Mode, refine_modes, search_modes_lbfgs
from numeth_cli.algorithms.numerics.noise import estimate_relative_noise
from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.weights import (
    LOG_2PI,
    compute_effective_sample_size,
    compute_normal_log_density,
    estimate_log_mean_error,
)
from numeth_cli.arrays import Matrix, Vector

_CANDIDATES_PER_START = 10
_INITIAL_STD = 0.3  # For Newton's method on a likelihood that is too noisy for L-BFGS.
_MAX_NEWTON_ITERATIONS = 60
_MIN_SEPARATION = 1.0  # In posterior standard deviations; noise displaces a mode by less.
_MIN_MODE_WEIGHT = 1e-3
_DRAW_COUNT = 20_000
_MIN_LOG_EVIDENCE_ERROR = 1e-4  # The error of a log determinant from finite differences.


def fit_laplace_approximation(
    log_likelihood: LogLikelihood,
    dimension: int,
    start_count: int,
    check_sample_count: int,
    rng: np.random.Generator,
    *,
    is_exact: bool = True,
) -> Posterior:
    """Return a Gaussian mixture's draws, and the evidence Σ p(û) L(û) (2π)^(d/2) |H|^(-1/2).

    The modes û come from `start_count` searches. `check_sample_count` importance draws give the
    evidence's error. `is_exact` declares the likelihood free of noise and rounding.
    """

    def evaluate_log_posterior(u: Matrix) -> Vector:
        return log_likelihood(u) + compute_normal_log_density(u)

    candidates = rng.standard_normal((_CANDIDATES_PER_START * start_count, dimension))
    candidates = np.vstack([np.zeros(dimension), candidates])
    starts = candidates[np.argsort(-evaluate_log_posterior(candidates))[:start_count]]
    if not (modes := _find_smooth_modes(evaluate_log_posterior, starts, is_exact=is_exact)):
        raise PosteriorSupportError(
            "the posterior has no smooth mode for Laplace's approximation (try `method: smc`)"
        )
    masses, log_mean = normalize_log_weights(np.array([mode.log_mass for mode in modes]))
    log_evidence = log_mean + log(len(modes)) + dimension * LOG_2PI / 2
    modes = [mode for mode, mass in zip(modes, masses, strict=True) if mass > _MIN_MODE_WEIGHT]
    masses, means = masses[masses > _MIN_MODE_WEIGHT], np.array([mode.point for mode in modes])
    factors = np.array([mode.cholesky_factor for mode in modes])
    mixture = Mixture(masses / masses.sum(), means, factors)

    u = mixture.sample(check_sample_count, rng)
    check_weights, check_log_evidence = normalize_log_weights(
        evaluate_log_posterior(u) - mixture.log_density(u)
    )
    bias, check_error = check_log_evidence - log_evidence, estimate_log_mean_error(check_weights)

    z = _sample_moment_matched_normal(_DRAW_COUNT // len(modes), dimension, rng)
    points = (means[:, None] + z @ factors.transpose(0, 2, 1)).reshape(-1, dimension)
    weights = np.repeat(mixture.weights, len(z)) / len(z)
    log_ratios = mixture.log_density(points) - compute_normal_log_density(points)
    log_densities = np.array([mode.log_density for mode in modes])
    return Posterior(
        points=points,
        weights=weights,
        log_evidence=log_evidence,
        log_evidence_error=hypot(bias, check_error, _MIN_LOG_EVIDENCE_ERROR),
        information_gain=float(weights @ log_ratios),
        mode_candidates=means,
        mode_log_likelihoods=log_densities - compute_normal_log_density(means),
        efficiency=compute_effective_sample_size(check_weights) / check_sample_count,
    )


def _find_smooth_modes(log_density: LogDensity, starts: Matrix, *, is_exact: bool) -> list[Mode]:
    values, ones, precision = log_density(starts), np.ones(starts.shape[1]), EPSILON
    if not is_exact:
        precision = estimate_relative_noise(
            lambda u: log_density(u)[:, None], starts[0], values[:1], ones
        )
    if precision > FORWARD_PRECISION:
        pairs, axes = zip(starts, values.tolist(), strict=True), np.diag(_INITIAL_STD * ones)
        modes = [Mode(start, value, axes) for start, value in pairs if np.isfinite(value)]
    else:
        modes = search_modes_lbfgs(log_density, starts, precision=precision)
    modes = refine_modes(
        log_density, modes, _MAX_NEWTON_ITERATIONS, _MIN_SEPARATION, is_exact=is_exact
    )
    return [mode for mode in modes if mode.is_smooth]


def _sample_moment_matched_normal(n: int, dimension: int, rng: np.random.Generator) -> Matrix:
    """Return normal draws whose sample mean is 0 and whose sample covariance is I."""
    half = rng.standard_normal((n // 2, dimension))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])
