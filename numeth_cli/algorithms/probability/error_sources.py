"""Combination of independent sources of error into one standard error and interval.

Each side of the interval is combined in quadrature, so that a skewed source stays skewed: the
method of variance estimates recovery (MOVER).
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from math import hypot, inf, isnan, nan

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate, compute_z_critical
from numeth_cli.arrays import Vector

# A few hundred realizations resolve this central interval; wider ones are extrapolated from it.
_MAX_EMPIRICAL_CONFIDENCE = 0.95


class ErrorSource(StrEnum):
    SAMPLING = "sampling"
    SURROGATE = "surrogate"
    DATA = "data"
    DISCRETIZATION = "discretization"


@dataclass(frozen=True)
class ErrorTerm:
    """One source's standard error, and its interval's extent below and above the value."""

    std_error: float
    below: float
    above: float

    def __add__(self, other: ErrorTerm) -> ErrorTerm:
        """The sum of two independent errors."""
        return ErrorTerm(*map(hypot, astuple(self), astuple(other), strict=True))

    @classmethod
    def from_std(cls, std_error: float, confidence: float) -> ErrorTerm:
        half_width = compute_z_critical(confidence) * std_error
        return cls(float(std_error), float(half_width), float(half_width))

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> ErrorTerm:
        value = estimate.value
        return cls(estimate.std_error, value - estimate.low, estimate.high - value)

    @classmethod
    def from_deviations(cls, deviations: Vector, confidence: float) -> ErrorTerm:
        """From a statistic under each realization minus its nominal value, shape (count,).

        The standard error is their root mean square, and so includes any bias.
        """
        deviations = deviations[np.isfinite(deviations)]
        if not deviations.size:
            return cls(nan, nan, nan)
        level = min(confidence, _MAX_EMPIRICAL_CONFIDENCE)
        low, median, high = np.quantile(deviations, [(1 - level) / 2, 0.5, (1 + level) / 2])
        ratio = compute_z_critical(confidence) / compute_z_critical(level)
        low, high = median + ratio * (low - median), median + ratio * (high - median)
        return cls(float(np.sqrt(np.mean(deviations**2))), max(-low, 0.0), max(high, 0.0))


def add_error_terms(
    estimate: Estimate,
    terms: Mapping[ErrorSource, ErrorTerm],
    bounds: tuple[float, float] = (-inf, inf),
) -> Estimate:
    """Return `estimate` widened by `terms` and clipped to `bounds`, with its `error_sources`.

    The error that `estimate` already has counts as sampling error, unless it has `error_sources`.
    """
    if isnan(estimate.value):
        return estimate
    sources = dict(estimate.error_sources or {ErrorSource.SAMPLING: estimate.std_error})
    if not terms:
        return replace(estimate, error_sources=sources)
    for source, term in terms.items():
        sources[source] = hypot(sources.get(source, 0.0), term.std_error)
    parts = [ErrorTerm.from_estimate(estimate), *terms.values()]
    return replace(
        estimate,
        std_error=hypot(*(part.std_error for part in parts)),
        low=max(estimate.value - hypot(*(part.below for part in parts)), bounds[0]),
        high=min(estimate.value + hypot(*(part.above for part in parts)), bounds[1]),
        error_sources=sources,
    )


def find_dominant_source(estimate: Estimate) -> ErrorSource | None:
    """Return the source with the largest standard error, or None if no source has any."""
    sources = {name: error for name, error in (estimate.error_sources or {}).items() if error > 0}
    return ErrorSource(max(sources, key=sources.__getitem__)) if sources else None


def compute_irreducible_error(estimate: Estimate) -> float:
    """Return the standard error that remains however many samples are drawn."""
    sources = estimate.error_sources or {}
    return hypot(*(error for name, error in sources.items() if name != ErrorSource.SAMPLING))
