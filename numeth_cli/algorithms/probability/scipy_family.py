"""An adapter for the distributions of `scipy.stats`."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from math import inf, isnan, nan
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.distribution import Distribution, require_condition
from numeth_cli.arrays import Array, Vector

_MAX_ATOMS = 1_000_000


def list_family_names() -> list[str]:
    base_classes = (scipy.stats.rv_continuous, scipy.stats.rv_discrete)
    return [name for name, family in vars(scipy.stats).items() if isinstance(family, base_classes)]


def get_family_parameters(name: str) -> tuple[list[str], list[str]]:
    """The names of a family's required and optional parameters."""
    family = getattr(scipy.stats, name)
    shapes = family.shapes.replace(",", " ").split() if family.shapes else []
    return shapes, ["loc"] if is_discrete(name) else ["loc", "scale"]


def is_discrete(name: str) -> bool:
    return isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)


def build_scipy_distribution(name: str, parameters: Mapping[str, float]) -> Distribution:
    """Build `scipy.stats.<name>`. Discrete families are tabulated for fast inversion."""
    frozen = getattr(scipy.stats, name)(**parameters)
    require_condition(
        not isnan(frozen.support()[0]),
        f"scipy.stats.{name} does not accept these parameters: see its documentation",
    )
    family = ScipyDistribution(frozen)
    if family.discrete and (values := _enumerate_atoms(frozen)) is not None:
        return Discrete(values, frozen.pmf(values))
    return family


def _enumerate_atoms(frozen: Any) -> Vector | None:
    """Return all atoms of non-negligible mass, or None if they exceed `_MAX_ATOMS`."""
    median, (low, high) = float(frozen.median()), frozen.support()
    for half_width in (100, 10_000, _MAX_ATOMS // 2):
        values = np.arange(max(low, median - half_width), min(high, median + half_width) + 1)
        truncation_points = values[[0, -1]][[values[0] > low, values[-1] < high]]
        if np.all(frozen.pmf(truncation_points) < 1e-40):
            return values
    return None


class ScipyDistribution(Distribution):
    def __init__(self, frozen: Any) -> None:
        self._frozen = frozen
        self.discrete = isinstance(frozen.dist, scipy.stats.rv_discrete)

    @property
    def support(self) -> tuple[float, float]:
        low, high = self._frozen.support()
        return float(low), float(high)

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        mean, std = float(self._frozen.mean()), float(self._frozen.std())
        with warnings.catch_warnings(record=True) as convergence_warnings:
            warnings.simplefilter("always", RuntimeWarning)
            entropy = float(self._frozen.entropy())
        entropy = nan if convergence_warnings and self.discrete else entropy
        return mean, inf if isnan(std) else std, entropy

    def log_pdf(self, x: Array) -> Array:
        return self._frozen.logpmf(x) if self.discrete else self._frozen.logpdf(x)

    def cdf(self, x: Array) -> Array:
        return self._frozen.cdf(x)

    def sf(self, x: Array) -> Array:
        return self._frozen.sf(x)

    def ppf(self, u: Array) -> Array:
        return self._frozen.ppf(u)

    def isf(self, q: Array) -> Array:
        x = self._frozen.isf(q)
        if np.isfinite(x).all():
            return x
        # Families without their own `isf` invert 1 - q, which rounds to one.
        return np.where(np.isfinite(x), x, self._frozen.isf(np.maximum(q, 1e-15)))

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return np.asarray(self._frozen.rvs(n, random_state=rng), dtype=float)
