"""Discrete distributions."""

from functools import cached_property

import numpy as np

from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.arrays import Array, Vector

_MAX_ATOMS = 1_000_000


class Discrete(Distribution):
    """Atoms at `values` with probabilities proportional to `weights`. Duplicates are merged."""

    discrete = True

    def __init__(self, values: Vector, weights: Vector) -> None:
        has_mass = weights > 0
        self.values, index = np.unique(values[has_mass], return_inverse=True)
        self.probabilities = np.bincount(index, weights[has_mass]) / weights.sum()
        self._cumulative = np.concatenate([[0.0], np.cumsum(self.probabilities)])
        self._survival = np.concatenate([np.cumsum(self.probabilities[::-1])[::-1], [0.0]])

    @property
    def support(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    def log_pdf(self, x: Array) -> Array:
        index = np.minimum(np.searchsorted(self.values, x), self.values.size - 1)
        return np.where(self.values[index] == x, np.log(self.probabilities[index]), -np.inf)

    def cdf(self, x: Array) -> Array:
        return self._cumulative[np.searchsorted(self.values, x, side="right")]

    def sf(self, x: Array) -> Array:
        return self._survival[np.searchsorted(self.values, x, side="right")]

    def ppf(self, u: Array) -> Array:
        return self.values[np.searchsorted(self._cumulative[1:-1], u)]

    def isf(self, q: Array) -> Array:
        return self.values[np.searchsorted(-self._survival[1:-1], -q)]

    def build_quadrature(self) -> tuple[Vector, Vector]:
        return self.values, self.probabilities


class Rounded(Distribution):
    """`base` rounded to the nearest integer. The bounds of `base` are half-integers."""

    discrete = True

    def __init__(self, base: Distribution) -> None:
        self.base = base

    @property
    def support(self) -> tuple[float, float]:
        return self.base.support[0] + 0.5, self.base.support[1] - 0.5

    @np.errstate(divide="ignore")
    def log_pdf(self, x: Array) -> Array:
        return np.log(np.where(x == np.rint(x), self.cdf(x) - self.cdf(x - 1), 0.0))

    def cdf(self, x: Array) -> Array:
        return self.base.cdf(np.floor(x) + 0.5)

    def sf(self, x: Array) -> Array:
        return self.base.sf(np.floor(x) + 0.5)

    def ppf(self, u: Array) -> Array:
        return np.clip(np.rint(self.base.ppf(u)), *self.support) + 0.0  # Never -0.0.

    def isf(self, q: Array) -> Array:
        return np.clip(np.rint(self.base.isf(q)), *self.support) + 0.0

    def build_quadrature(self) -> tuple[Vector, Vector]:
        return self._atoms

    @cached_property
    def _atoms(self) -> tuple[Vector, Vector]:
        low, high = self.support
        if high - low > _MAX_ATOMS:
            points, weights = self.base.build_quadrature()
            return np.clip(np.rint(points), low, high), weights
        values = np.arange(low, high + 1)
        return values, np.exp(self.log_pdf(values))
