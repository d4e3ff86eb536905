"""Running sums of features, and delta-method errors for functions of their means."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sampling.samplers import SampleLayout
from numeth_cli.arrays import Array, Vector


@dataclass(frozen=True)
class LinearisedStatistic:
    """A statistic, and its gradient with respect to the features' means."""

    value: float
    gradient: Vector


@dataclass(frozen=True)
class FeatureSums:
    layout: SampleLayout
    steps: int
    totals: Array  # (features, cells)
    products: Array  # (features, features, cells), over independent units; replicates need none.

    @classmethod
    def from_features(
        cls, features: Sequence[Array | None], layout: SampleLayout, steps: int
    ) -> FeatureSums:
        """Sum `features` of shape (cells, steps). None denotes the constant 1."""
        unit, k = (2 if layout.paired else 1), len(features)
        if layout.paired:
            features = [
                f if f is None else np.add(f[:, ::2], f[:, 1::2], dtype=float) for f in features
            ]
        totals = np.empty((k, layout.cells))
        for i, feature in enumerate(features):
            totals[i] = steps if feature is None else _sum_rows(feature)
        products = np.zeros((k, k, 0 if layout.replicated else layout.cells))
        for i, j in () if layout.replicated else combinations_with_replacement(range(k), 2):
            first, second = features[i], features[j]
            if first is None or second is None:
                products[i, j] = unit * totals[j if first is None else i]
            elif first.dtype == second.dtype == bool:
                products[i, j] = _sum_rows(first & second)
            else:  # Unlike BLAS, einsum's summation order is independent of the thread count.
                products[i, j] = np.einsum("cs,cs->c", first, second)
            products[j, i] = products[i, j]
        return cls(layout, steps, totals, products)

    def __add__(self, other: FeatureSums) -> FeatureSums:
        steps, totals = self.steps + other.steps, self.totals + other.totals
        return FeatureSums(self.layout, steps, totals, self.products + other.products)

    @property
    def n(self) -> int:
        return self.steps * self.layout.cells

    def get_total(self, feature: int) -> float:
        return float(self.totals[feature].sum())

    def linearize_mean(self, feature: int) -> LinearisedStatistic:
        gradient = np.eye(len(self.totals))[feature]
        return LinearisedStatistic(self.get_total(feature) / self.n, gradient)

    def linearize_ratio(self, feature: int, weight: int = 0) -> LinearisedStatistic:
        """A weighted mean: the feature's mean over the weight's."""
        a, b = self.linearize_mean(feature), self.linearize_mean(weight)
        value = self.get_total(feature) / self.get_total(weight)
        return LinearisedStatistic(value, (a.gradient - value * b.gradient) / b.value)

    def compute_covariance(self, first: Vector, second: Vector) -> float:
        """Return the covariance of two statistics with gradients `first` and `second`."""
        return float(self._compute_cell_covariances(first, second).sum())

    def compute_std_error(self, gradient: Vector) -> tuple[float, float]:
        """The standard error by the delta method, and Satterthwaite's degrees of freedom."""
        parts = np.maximum(self._compute_cell_covariances(gradient, gradient), 0)
        variance = float(parts.sum())
        if self.layout.replicated:
            return sqrt(variance), self.layout.cells - 1
        strata = 1 / float(((parts / variance) ** 2).sum()) if variance > 0 else 1.0
        return sqrt(variance), strata * (self._unit_count - 1)

    def estimate_statistic(self, statistic: LinearisedStatistic, confidence: float) -> Estimate:
        error, dof = self.compute_std_error(statistic.gradient)
        return Estimate.from_student_t(statistic.value, error, dof, confidence)

    @property
    def _unit_count(self) -> int:
        return self.steps // 2 if self.layout.paired else self.steps

    def _compute_cell_covariances(self, first: Vector, second: Vector) -> Vector:
        a, b = (np.einsum("i,ic->c", gradient, self.totals) for gradient in (first, second))
        if self.layout.replicated:
            count, scatter = self.layout.cells, (a - a.mean()) * (b - b.mean())
        else:
            count = self._unit_count
            scatter = np.einsum("i,j,ijc->c", first, second, self.products) - a * b / count
        return scatter * (count / (count - 1) / self.n**2)


def _sum_rows(feature: Array) -> Vector | int:
    if feature.dtype != bool:
        return np.einsum("cs->c", feature)
    if len(feature) == 1:
        return int(np.count_nonzero(feature))
    return np.add.reduce(feature.view(np.uint8), axis=1, dtype=np.uint32)
