"""Maximum-entropy distributions for given bounds and moments."""

from math import inf, isfinite

import numpy as np

from numeth_cli.algorithms.probability.bounded import Uniform, require_attainable_moments
from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    ParameterError,
    require_condition,
    require_range,
)
from numeth_cli.algorithms.probability.families import Normal, Weibull
from numeth_cli.algorithms.probability.tabulated import Tabulated
from numeth_cli.algorithms.probability.truncated import Truncated
from numeth_cli.arrays import Array, Matrix, Vector

_NEGLIGIBLE_TRUNCATION = 9  # Bounds this many std from the mean change neither moment.
_MOMENT_TOLERANCE = 1e-10
_MAX_NEWTON_STEPS = 2000


def fit_max_entropy(
    mean: float | None = None, std: float | None = None, low: float = -inf, high: float = inf
) -> Distribution:
    """Return the density exp(λ₁ t + λ₂ t²) on [low, high], with one term per given moment."""
    require_range(low, high)
    bound_distance = inf if mean is None else min(mean - low, high - mean)
    if mean is None:
        require_condition(std is None, "`std` requires `mean`")
        require_condition(isfinite(high - low), "give either `low` and `high`, or `mean`")
        return Uniform(low, high)
    require_condition(
        bound_distance > 0, f"mean must lie between low ({low:g}) and high ({high:g})"
    )
    if bound_distance == inf:
        if std is None:
            raise ParameterError("`mean` alone defines no distribution: add `std`, `low` or `high`")
        return Normal(mean, std)
    if std is not None:
        require_attainable_moments(mean, std, low, high)
        require_condition(
            isfinite(high - low) or std <= bound_distance * (1 + 1e-12),
            f"with one bound, no maximum-entropy distribution exists if std ({std:g}) exceeds the "
            f"mean's distance from it ({bound_distance:g}): give the other bound too, or use "
            "lognormal or gamma",
        )
        if bound_distance > _NEGLIGIBLE_TRUNCATION * std:
            return Truncated(Normal(mean, std), low, high)
    if not isfinite(high - low) and std is not None and std > bound_distance * (1 - 1e-12):
        std = None  # The exponential distribution has that standard deviation.
    if std is None and high == inf:
        return Weibull(1.0, bound_distance, low)
    centre, scale = mean, std or bound_distance
    targets = np.array([0.0] if std is None else [0.0, 1.0])
    # Unless std exceeds bound_distance, the density decays at least as fast as exp(-|t|).
    cutoff = 700.0 if scale <= bound_distance else inf
    limits = max((low - centre) / scale, -cutoff), min((high - centre) / scale, cutoff)
    t, weights = _build_graded_quadrature(*limits)
    powers = t[:, None] ** np.arange(1, targets.size + 1)
    multipliers = _solve_lagrange_multipliers(powers - targets, weights)
    max_exponent = (powers @ multipliers).max()

    def evaluate_density(x: Array) -> Array:
        return np.exp(np.polyval([*multipliers[::-1], -max_exponent], (x - centre) / scale))

    return Tabulated(evaluate_density, low, high)


def _build_graded_quadrature(low: float, high: float) -> tuple[Vector, Vector]:
    """Composite Gauss points, dense at the mean (t = 0) and at both ends."""
    steps = np.geomspace(1e-9, 1, 400) * (high - low)
    edges = np.unique(np.clip(np.r_[low, low + steps, -steps, steps, high - steps], low, high))
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half_width = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_width * (1 + nodes)).ravel(), (half_width * weights).ravel()


def _solve_lagrange_multipliers(features: Matrix, weights: Vector) -> Vector:
    """Minimise the convex dual, log ∫ exp(λ·features), by damped Newton steps."""

    def evaluate_dual(multipliers: Vector) -> tuple[float, Vector]:
        exponent = features @ multipliers
        masses = weights * np.exp(exponent - exponent.max())
        return exponent.max() + np.log(masses.sum()), masses / masses.sum()

    multipliers = np.array([0.0, -0.5][: features.shape[1]])
    for _ in range(_MAX_NEWTON_STEPS):
        value, masses = evaluate_dual(multipliers)
        moment_residual = masses @ features
        if np.abs(moment_residual).max() < _MOMENT_TOLERANCE:
            return multipliers
        centred = features - moment_residual
        step = np.linalg.lstsq(centred.T @ (masses[:, None] * centred), moment_residual)[0]
        while evaluate_dual(multipliers - step)[0] > value + 1e-14:
            step /= 2
        multipliers = multipliers - step
    raise ParameterError("these moments are too extreme for these bounds: try `dist: beta`")
