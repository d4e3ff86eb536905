"""Output moments by quadrature, cross-checked against a sample."""

from dataclasses import dataclass, replace
from math import hypot, isfinite, nan, sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import variance_to_std
from numeth_cli.algorithms.sampling.accumulators import OutputSummary
from numeth_cli.algorithms.sampling.quadrature.grids import (
    QuadratureGrid,
    estimate_quadrature_error,
)
from numeth_cli.arrays import Vector

_CONVERGED_HALF_WIDTH = 0.02  # Of the grid's mean, relative to the output's std.
_MAX_DISCREPANCY = 2  # Between grid and sample, in summed half-widths.
_MAX_VARIANCE_RATIO = 2  # A sample variance this much larger shows an unresolved integrand.


@dataclass(frozen=True)
class MomentEstimates:
    mean: Estimate
    variance: Estimate
    is_sampled: bool = False  # Whether the mean is the sample's.
    is_grid_rejected: bool = False  # Whether the sample contradicts the grid's mean.
    is_variance_unresolved: bool = False  # Whether the grid missed most of the variance.

    @property
    def std(self) -> Estimate:
        variance = self.variance
        if variance.value >= 0 and isfinite(variance.std_error):
            return variance_to_std(variance)
        return Estimate(sqrt(variance.value) if variance.value >= 0 else nan)


def compute_grid_moments(
    grid: QuadratureGrid, y: Vector, confidence: float, *, exact: bool
) -> MomentEstimates:
    """Integrate the mean and variance of `y` (nodes,). An `exact` grid has only rounding error."""

    def estimate_integral(values: Vector, size: Vector) -> Estimate:
        by_rule = grid.integrate_values(values)
        rounding = 1e-15 * float((np.abs(grid.weights[-1]) * size).sum())
        error = rounding + (0.0 if exact else estimate_quadrature_error(by_rule))
        return Estimate.from_normal(by_rule[-1], error, confidence)

    mean = estimate_integral(y, np.abs(y))
    deviation = y - mean.value
    variance = estimate_integral(deviation**2, np.abs(deviation) * (np.abs(y) + np.abs(deviation)))
    if variance.value >= 0:
        variance = replace(variance, low=float(np.maximum(variance.low, 0)))
    return MomentEstimates(mean, variance)


def select_moment_estimates(
    grid: QuadratureGrid,
    y: Vector,
    by_grid: MomentEstimates,
    sample: OutputSummary,
    *,
    prefer_precise: bool,
) -> MomentEstimates:
    """Return `by_grid`, or the sample's moments if they contradict it.

    With `prefer_precise`, the sample's moments are also chosen if their error is smaller.
    """
    if sample.min == sample.max == y.min() == y.max():
        return by_grid
    clipped, centre = np.clip(y, sample.min, sample.max), by_grid.mean.value
    squares = (y - centre) ** 2 - (clipped - centre) ** 2
    is_converged = by_grid.mean.half_width < _CONVERGED_HALF_WIDTH * sample.std.value
    is_rejected, is_sample_more_precise = _compare_estimates(
        by_grid.mean, sample.mean, is_converged * grid.integrate_values(y - clipped)
    )
    is_variance_rejected, is_sample_variance_better = _compare_estimates(
        by_grid.variance, sample.variance, is_converged * grid.integrate_values(squares)
    )
    is_variance_unresolved = (
        by_grid.variance.value >= 0
        and sample.variance.low > _MAX_VARIANCE_RATIO * by_grid.variance.high
    )
    sampled = is_rejected or (prefer_precise and (is_sample_more_precise or is_variance_unresolved))
    use_sample_variance = (
        sampled
        or is_variance_rejected
        or is_variance_unresolved
        or by_grid.variance.value < 0
        or (prefer_precise and is_sample_variance_better)
    )
    mean = sample.mean if sampled else by_grid.mean
    if is_variance_unresolved and not sampled:
        error = hypot(mean.std_error, sample.mean.std_error, mean.value - sample.mean.value)
        mean = Estimate(
            mean.value, error, min(mean.low, sample.mean.low), max(mean.high, sample.mean.high)
        )
    variance = sample.variance if use_sample_variance else by_grid.variance
    return MomentEstimates(mean, variance, sampled, is_rejected, is_variance_unresolved)


def _compare_estimates(
    by_grid: Estimate, by_sample: Estimate, tail_integrals: Vector
) -> tuple[bool, bool]:
    """Return whether the sample contradicts the grid, and whether its error is smaller.

    `tail_integrals`, each rule's integral outside the sample's range, add to the sample's error.
    """
    tail_error = abs(float(tail_integrals[-1])) + estimate_quadrature_error(tail_integrals)
    error = by_sample.half_width + (tail_error if tail_error > 2 * by_grid.half_width else 0.0)
    tolerance = _MAX_DISCREPANCY * (by_grid.half_width + error)
    return abs(by_grid.value - by_sample.value) > tolerance, error < by_grid.half_width
