"""Sample statistics: smoothed for the search, and grouped for jackknife standard errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.power_sums import PowerSums
from numeth_cli.arrays import Array, Indices, Matrix, Vector

GROUP_COUNT = 16
ALL_GROUPS = np.ones(GROUP_COUNT, dtype=bool)
_QUANTILE_BANDWIDTH = 0.5  # In standard errors of the rank.
_WEIGHTED_QUANTILE_BANDWIDTH = 0.08  # Of the tail probability.
_PROBABILITY_BANDWIDTH = 0.3  # Times IQR·n^(-1/3).
_SPARSITY_STEP = 0.3  # Of the tail probability.


def estimate_smoothed_quantile(y: Vector, level: float, weights: Vector | None = None) -> float:
    """Return a kernel quantile estimate of y (n,): a Gaussian-weighted mean of order statistics.

    One order statistic has the gradient of one draw, and a kink wherever two draws swap ranks.
    The bandwidth is half the quantile's standard error, so the bias is small.
    """
    if weights is not None:
        order = np.argsort(y if level < 0.5 else -y)
        tail = min(level, 1 - level)
        edges = np.append(0, np.cumsum(weights[order])) / (tail * weights.sum())
        kernel = np.diff(scipy.special.ndtr((edges - 1) / _WEIGHTED_QUANTILE_BANDWIDTH))
        return float(kernel[kernel > 0] @ y[order][kernel > 0])
    n = y.size
    center, width = level * (n - 1), max(_QUANTILE_BANDWIDTH * sqrt(n * level * (1 - level)), 0.5)
    first, last = max(int(center - 4 * width), 0), min(int(center + 4 * width) + 1, n - 1)
    window = np.sort(np.partition(y, (first, last))[first : last + 1])
    weights = np.exp(-0.5 * ((np.arange(first, last + 1) - center) / width) ** 2)
    return float(weights @ window / weights.sum())


def estimate_smoothed_probability(margin: Vector, weights: Vector | None = None) -> float:
    """Return P(margin > 0), with the indicator smoothed by a logistic kernel."""
    interquartile_range = np.subtract(*np.quantile(margin, [0.75, 0.25]))
    bandwidth = _PROBABILITY_BANDWIDTH * interquartile_range * margin.size ** (-1 / 3)
    if not bandwidth > 0:
        return float(np.average(margin > 0, weights=weights))
    return float(np.average(1 + np.tanh(margin / (2 * bandwidth)), weights=weights) / 2)


@dataclass(frozen=True)
class MarginTail:
    """Draws (n,) of the margin of a chance constraint P(margin > 0) ≤ `max_probability`."""

    margin: Vector
    max_probability: float
    weights: Vector | None = None

    @cached_property
    def quantile(self) -> float:
        if np.isnan(self.margin).any():
            return np.nan
        return self.estimate_threshold(self.max_probability)

    def estimate_threshold(self, probability: float) -> float:
        """Return the margin that is exceeded with `probability`."""
        return estimate_smoothed_quantile(self.margin, 1 - probability, self.weights)

    @cached_property
    def sparsity(self) -> float:
        """The derivative of the quantile with respect to its level: 1/density."""
        step = _SPARSITY_STEP * min(self.max_probability, 1 - self.max_probability)
        upper, lower = (self.estimate_threshold(self.max_probability - s) for s in (step, -step))
        return (upper - lower) / (2 * step) if upper - lower > 1e-12 * np.ptp(self.margin) else 0.0

    def compute_excess_probability(self, excess: Array) -> Array:
        """Convert a quantile's `excess` over zero to probability above `max_probability`."""
        order = np.argsort(self.margin)
        masses = np.ones(order.size) if self.weights is None else self.weights[order]
        ranks = np.searchsorted(self.margin[order], self.quantile - excess, side="right")
        below = np.append(0, np.cumsum(masses))[ranks] / masses.sum()
        empirical_excess = np.maximum(1 - below - self.max_probability, 0)
        # Near the limit the empirical distribution is too coarse, so linearise.
        is_close = excess < _SPARSITY_STEP * self.max_probability * self.sparsity
        return np.where(
            is_close, excess / (self.sparsity or 1.0), empirical_excess * np.sign(excess)
        )


@dataclass(frozen=True)
class GroupedWeightedSample:
    """Weighted values in GROUP_COUNT independent groups, without NaN."""

    values: Vector
    weights: Vector
    groups: Array

    @classmethod
    def from_values(cls, y: Vector, weights: Vector | None = None) -> Self:
        weights = np.ones(y.size) if weights is None else weights
        return cls._from_defined_values(y, weights, _assign_groups(y.size))

    @classmethod
    def from_difference_estimator(
        cls, predicted: Vector, rows: Indices, weights: Vector, model_values: Vector
    ) -> Self:
        """The difference estimator: `predicted` (n,) plus the weighted errors on `rows`.

        A mean or a probability is unbiased for any prediction, and precise for an accurate one.
        """
        prediction_weights, groups = np.ones(predicted.size), _assign_groups(predicted.size)
        prediction_weights[rows] -= weights
        return cls._from_defined_values(
            np.append(predicted, model_values),
            np.append(prediction_weights, weights),
            np.append(groups, groups[rows]),
        )

    @classmethod
    def _from_defined_values(cls, values: Vector, weights: Vector, groups: Array) -> Self:
        defined = ~np.isnan(values)
        return cls(values[defined], weights[defined], groups[defined])

    def compute_power_sums(self, group_mask: Array) -> PowerSums:
        return PowerSums(self._moments @ group_mask, self._center)

    def estimate_quantile(self, group_mask: Array, level: float) -> float:
        if not self.values.size:
            return np.nan
        values, weights, groups = self._sorted
        below = np.cumsum(weights * group_mask[groups])
        # With negative weights the CDF may cross `level` repeatedly; the count is among them.
        rank = int(np.count_nonzero(below < level * below[-1]))
        return float(values[min(rank, values.size - 1)])

    @cached_property
    def _center(self) -> float:
        return float(self.values[0]) if self.values.size else 0.0

    @cached_property
    def _moments(self) -> Matrix:
        deviations = self.values - self._center
        terms = (self.weights * deviations**power for power in range(3))
        return np.array([np.bincount(self.groups, term, GROUP_COUNT) for term in terms])

    @cached_property
    def _sorted(self) -> tuple[Vector, Vector, Array]:
        order = np.argsort(self.values)
        return self.values[order], self.weights[order], self.groups[order]


def _assign_groups(size: int) -> Array:
    return (np.arange(size) * GROUP_COUNT // size).astype(np.uint8)


def estimate_jackknife(statistic: Callable[[Array], Vector]) -> tuple[Vector, Vector]:
    """Return values and delete-a-group jackknife standard errors of `statistic(group_mask)`."""
    replicates: Matrix = np.array(
        [statistic(group_mask) for group_mask in ~np.eye(GROUP_COUNT, dtype=bool)]
    )
    return statistic(ALL_GROUPS), sqrt(GROUP_COUNT - 1) * replicates.std(axis=0)
