"""Exact streaming quantiles in O(√n) memory.

Values in a window around the quantile are stored. For those below it, only the total weight is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import floor, inf, nan

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate, compute_z_critical
from numeth_cli.algorithms.probability.estimators import compute_quantile_ranks
from numeth_cli.arrays import Array, Vector

_RETENTION_CONFIDENCE = 1 - 1e-12


@dataclass(frozen=True)
class QuantileUpdate:
    """One chunk's contribution to a `QuantileBuffer`."""

    weight_below: float
    values: Vector
    weights: Array


@dataclass(frozen=True)
class QuantileBuffer:
    """The distinct values from low to high in order, their weights, and the weight below low."""

    low: float
    high: float
    weight_below: float
    values: Vector
    weights: Vector

    @classmethod
    def from_sample(cls, y: Array, weights: Array | None) -> QuantileBuffer:
        empty = cls(-inf, inf, 0.0, np.empty(0), np.empty(0))
        return empty.merge_updates([empty.collect_update(y, weights)])

    def collect_update(self, y: Array, weights: Array | None) -> QuantileUpdate:
        """Split `y` at the window's limits, ignoring NaN."""
        is_below, inside = y < self.low, y <= self.high
        inside ^= is_below
        values = y[inside]
        if weights is not None:
            below = float(weights[is_below].sum())
            return QuantileUpdate(below, *_merge_ties(values, weights[inside]))
        below = int(np.count_nonzero(is_below))
        if values.size > y.size // 8:  # An atom would otherwise fill the memory.
            return QuantileUpdate(below, *np.unique(values, return_counts=True))
        return QuantileUpdate(below, values, np.ones(values.size))

    def merge_updates(self, updates: Sequence[QuantileUpdate]) -> QuantileBuffer:
        values = np.concatenate([self.values, *(update.values for update in updates)])
        weights = np.concatenate([self.weights, *(update.weights for update in updates)])
        below = self.weight_below + sum(update.weight_below for update in updates)
        return QuantileBuffer(self.low, self.high, below, *_merge_ties(values, weights))

    def trim_range(self, probability: float, total: float, trials: float) -> QuantileBuffer:
        """Narrow the window to the quantile's interval at `_RETENTION_CONFIDENCE`."""
        low, high = self._compute_bounds(probability, total, trials / 2, _RETENTION_CONFIDENCE)
        low, high = max(low, self.low), min(high, self.high)
        first, last = np.searchsorted(self.values, low), np.searchsorted(self.values, high, "right")
        below = self.weight_below + float(self.weights[:first].sum())
        return QuantileBuffer(low, high, below, self.values[first:last], self.weights[first:last])

    def invert_cdf(self, mass: float) -> float:
        """Return the smallest value with cumulative weight ≥ `mass`; ±inf outside the window."""
        index = int(np.searchsorted(self._cumulative, mass * (1 - 1e-14)))
        if mass <= self.weight_below or index == self.values.size:
            return -inf if mass <= self.weight_below else inf
        return float(self.values[index])

    def estimate_quantile(
        self,
        probability: float,
        total: float,
        trials: float,
        confidence: float,
        *,
        interpolate: bool,
    ) -> Estimate:
        """Return the quantile with an order-statistic interval for `trials` effective points.

        `total` is the total weight. `interpolate` requires that the weights are counts.
        """
        if interpolate:
            rank = (total - 1) * probability + 1
            lower, upper = map(self.invert_cdf, (floor(rank), min(floor(rank) + 1, total)))
            value = lower + (rank - floor(rank)) * (upper - lower)
        else:
            value = lower = upper = self.invert_cdf(probability * total)
        low, high = self._compute_bounds(probability, total, trials, confidence)
        low, high = min(low, lower), max(high, upper)
        error = (high - low) / (2 * compute_z_critical(confidence))
        return Estimate(value if abs(value) < inf else nan, error, low, high)

    def _compute_bounds(
        self, probability: float, total: float, trials: float, confidence: float
    ) -> tuple[float, float]:
        n = round(min(trials, 1e15))
        if n < 1:
            return -inf, inf
        low, high = compute_quantile_ranks(n, probability, confidence)
        return self.invert_cdf(low / n * total), self.invert_cdf(high / n * total)

    @cached_property
    def _cumulative(self) -> Vector:
        return self.weight_below + np.cumsum(self.weights)


def _merge_ties(values: Vector, weights: Vector) -> tuple[Vector, Vector]:
    if (values[1:] > values[:-1]).all():
        return values, weights
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, weights).astype(float)
