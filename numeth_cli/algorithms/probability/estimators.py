"""Estimators for i.i.d. samples, with standard errors and confidence intervals."""

from math import ceil, exp, floor, inf, log, nan, sqrt
from statistics import NormalDist

import numpy as np
import scipy

from numeth_cli.algorithms.probability.estimate import (
    Estimate,
    compute_t_critical,
    compute_z_critical,
)
from numeth_cli.arrays import Vector

_MIN_VARIANCE_DOF = 4.0  # Keeps the interval of a heavy-tailed sample's variance finite.
_MIN_NORMAL_BETA_SHAPE = 1e5  # Above this, `betaincinv` is slow and Cornish-Fisher suffices.
_MIN_NORMAL_BINOMIAL_STD = 50  # Above this, the binomial distribution is taken as normal.


def estimate_mean(y: Vector, confidence: float) -> Estimate:
    """The mean of independent draws or replicates, with standard error s/√n."""
    if y.size < 2:
        return Estimate(float(y[0]) if y.size else nan, inf, -inf, inf)
    std_error = float(y.std(ddof=1)) / sqrt(y.size)
    return Estimate.from_student_t(float(y.mean()), std_error, y.size - 1, confidence)


def estimate_variance(y: Vector, confidence: float) -> Estimate:
    """The unbiased variance, with Var s² = (μ₄ - σ⁴)/n + 2σ⁴/(n(n - 1)) for any distribution."""
    n, squares = y.size, (y - y.mean()) ** 2
    variance = float(squares.sum()) / (n - 1)
    std_error = sqrt(float(squares.var(ddof=1)) / n + 2 * variance**2 / (n * (n - 1)))
    return compute_variance_interval(variance, std_error, n - 1, confidence)


def compute_variance_interval(
    variance: float, std_error: float, dof: float, confidence: float
) -> Estimate:
    """Return `variance` with a Student's t interval on the log scale, which is less skewed.

    `std_error` depends on the fourth moment, so its degrees of freedom are about
    2/(3 n (std_error/variance)⁴), which is n/6 for a normal variable.
    """
    if not variance > 0:
        return Estimate(0.0, 0.0, 0.0, 0.0) if variance <= 0 else Estimate(nan)
    relative_error = std_error / variance
    dof = min(dof, max(_MIN_VARIANCE_DOF, 2 / (3 * dof * relative_error**4 + 1e-300)))
    log_half_width = compute_t_critical(confidence, dof) * relative_error
    # An undersampled tail lowers both the variance and its error, so the interval is shifted up.
    skew_shift = min(relative_error**2, log_half_width / 2)
    low = variance * exp(skew_shift - log_half_width)
    high = variance * exp(min(skew_shift + log_half_width, 700))
    return Estimate(variance, std_error, low, high)


def variance_to_std(variance: Estimate) -> Estimate:
    """Return the square root of `variance`, with a delta-method standard error."""
    std = sqrt(variance.value)
    std_error = variance.std_error / (2 * std) if std else 0.0
    sources = variance.error_sources and {
        source: error / (2 * std) if std else 0.0
        for source, error in variance.error_sources.items()
    }
    return Estimate(std, std_error, sqrt(variance.low), sqrt(variance.high), sources)


def estimate_probability(
    hits: float, n: float, confidence: float, undecided: float = 0
) -> Estimate:
    """Estimate a proportion of `n` trials, with the Clopper-Pearson exact interval.

    The interval covers either outcome of the `undecided` trials, which `n` includes. Counts may
    be fractional, as effective sample sizes are.
    """
    decided, max_hits, tail = n - undecided, hits + undecided, (1 - confidence) / 2
    if not decided > 0:
        return Estimate(nan, nan, 0.0, 1.0)
    p = min(hits / decided, 1.0)
    low = _compute_beta_quantile(hits, n - hits + 1, tail) if hits > 0 else 0.0
    high = _compute_beta_quantile(max_hits + 1, n - max_hits, 1 - tail) if max_hits < n else 1.0
    return Estimate(p, sqrt(p * (1 - p) / decided), min(low, p), max(high, p))


def _compute_beta_quantile(a: float, b: float, p: float) -> float:
    if min(a, b) > _MIN_NORMAL_BETA_SHAPE:
        z, total = NormalDist().inv_cdf(p), a + b
        skewness = 2 * (b - a) * sqrt(total + 1) / ((total + 2) * sqrt(a) * sqrt(b))
        std = sqrt(a / total * b / total / (total + 1))
        return a / total + std * (z + skewness * (z * z - 1) / 6)
    if b > 1e12 * a:  # The Poisson limit.
        return float(scipy.special.gammaincinv(a, p)) / b
    return float(scipy.special.betaincinv(a, b, p))


def compute_quantile_ranks(n: int, probability: float, confidence: float) -> tuple[int, int]:
    """Return the 1-based ranks of the order statistics that bound a quantile.

    The interval is distribution-free (binomial). Ranks 0 and n + 1 mean unbounded.
    """
    mean, std = n * probability, sqrt(n * probability * (1 - probability))
    if std > _MIN_NORMAL_BINOMIAL_STD:
        half_width = compute_z_critical(confidence) * std
        return round(mean - half_width), round(mean + half_width) + 1
    first, last = max(floor(mean - 12 * std - 12), 0), min(ceil(mean + 12 * std + 12), n)
    k = first + np.arange(last - first, dtype=float)
    ratios = np.log(n - k) - np.log(k + 1) + log(probability / (1 - probability))
    log_masses = np.concatenate([[0.0], np.cumsum(ratios)])
    cdf = np.cumsum(np.exp(log_masses - log_masses.max()))
    tail_probability = (1 - confidence) / 2
    low, high = np.searchsorted(cdf / cdf[-1], [tail_probability, 1 - tail_probability])
    return first + int(low), first + int(high) + 1
