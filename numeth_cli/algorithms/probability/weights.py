"""Importance weights: overflow-safe sums, the effective sample size (ESS) and resampling."""

from math import frexp, log, pi

import numpy as np

from numeth_cli.arrays import Indices, Matrix, Vector

LOG_2PI = log(2 * pi)


def compute_normal_log_density(u: Matrix) -> Vector:
    """Return the log density of N(0, I) at the points `u` (n, d)."""
    return -(np.einsum("nd,nd->n", u, u) + u.shape[1] * LOG_2PI) / 2


def logsumexp(terms: Matrix) -> Vector:
    """Return log Σ exp along axis 0, without overflow; several times faster than SciPy's."""
    max_term = np.maximum(terms.max(axis=0), -1e300)
    with np.errstate(divide="ignore"):
        return max_term + np.log(np.exp(terms - max_term).sum(axis=0))


def exponentiate_log_weights(log_weights: Vector) -> Vector:
    """Return weights scaled to a maximum of 1, or zeros if all `log_weights` are -inf."""
    return np.exp(log_weights - max(log_weights.max(), -np.finfo(float).max))


def compute_effective_sample_size(weights: Vector) -> float:
    """Return Kish's (Σw)²/Σw² for unnormalised `weights`, or 0 if none is positive."""
    if not (largest := float(weights.max(initial=0))) > 0:
        return 0.0
    w = np.ldexp(weights.ravel(), -frexp(largest)[1])  # Scaling by a power of two is exact.
    return float(w.sum() ** 2 / (w @ w))


def estimate_log_mean_error(weights: Vector) -> float:
    """Return the standard error of log(mean(weights)), √(1/ESS - 1/n)."""
    return float(max(1 / compute_effective_sample_size(weights) - 1 / weights.size, 0.0) ** 0.5)


def resample_systematic(weights: Vector, n: int, rng: np.random.Generator) -> Indices:
    """Return `n` sorted indices, in which i occurs n wᵢ/Σw times, rounded up or down."""
    cdf = np.cumsum(weights)
    indices = np.searchsorted(cdf / cdf[-1], (np.arange(n) + rng.random()) / n, side="right")
    return np.minimum(indices, weights.size - 1)
