"""The interface of univariate distributions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from math import sqrt

import numpy as np
import scipy  # Loads scipy.special on first use, which plain sampling never needs.

from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError

# The extreme uniform variates, at which inverse CDFs are still finite.
ALMOST_ZERO = 2.0**-53
ALMOST_ONE = 1 - ALMOST_ZERO


class ParameterError(ValueError):
    """The parameters define no valid distribution. The message is shown to the user."""


class Distribution(ABC):
    """A univariate distribution. `sf` and `isf` keep full precision in the upper tail.

    If `discrete`, `log_pdf` and `entropy` refer to the probability mass function.
    """

    discrete = False

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The lower and upper bounds."""

    @abstractmethod
    def log_pdf(self, x: Array) -> Array:
        """The log of the density: -inf outside the support."""

    @abstractmethod
    def cdf(self, x: Array) -> Array:
        """P(X ≤ x)."""

    @abstractmethod
    def sf(self, x: Array) -> Array:
        """P(X > x)."""

    @abstractmethod
    def ppf(self, u: Array) -> Array:
        """The inverse of `cdf`."""

    @abstractmethod
    def isf(self, q: Array) -> Array:
        """The inverse of `sf`."""

    def from_normal(self, z: Array) -> Array:
        """Return F⁻¹(Φ(z)), using `isf` for z > 0 and `ppf` otherwise."""
        z = np.asarray(z, dtype=float)
        tail = np.asarray(np.maximum(scipy.special.ndtr(-np.abs(z)), 1e-307))
        x, upper = np.empty_like(z), z > 0
        x[upper], x[~upper] = self.isf(tail[upper]), self.ppf(tail[~upper])
        return x

    def to_normal(self, x: Array) -> Array:
        """Return Φ⁻¹(F(x)), with the mid-distribution function for atoms."""
        lower_tail, upper_tail = self.cdf(x), self.sf(x)
        if self.discrete:
            half_mass = np.exp(self.log_pdf(x)) / 2
            lower_tail, upper_tail = lower_tail - half_mass, upper_tail + half_mass
        sign = np.where(lower_tail < upper_tail, 1.0, -1.0)
        return sign * scipy.special.ndtri(np.minimum(lower_tail, upper_tail))

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return self.ppf(np.maximum(rng.random(n), ALMOST_ZERO))

    def sample_into(self, rng: np.random.Generator, out: Vector) -> None:
        """Fill `out` with samples. Subclasses override this to avoid a copy."""
        out[:] = self.sample(rng, out.size)

    def build_quadrature(self) -> tuple[Vector, Vector]:
        """Points and weights that integrate smooth functions of X to nearly full precision.

        This is the trapezoidal rule in standard normal space, which converges geometrically.
        """
        z = np.linspace(-16, 16, 1025)
        weights = np.exp(-z * z / 2)
        return self.from_normal(z), weights / weights.sum()

    @np.errstate(over="ignore")
    def compute_expectation(self, function: Callable[[Vector], Vector]) -> float:
        points, weights = self.build_quadrature()
        values = function(points)
        # A singular density is infinite at a point rounded onto a bound of the support.
        return float(weights @ np.where(np.isfinite(values), values, 0.0))

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        """Mean, standard deviation and entropy; families with closed forms override this."""
        mean = self.compute_expectation(lambda x: x)
        scale = self.compute_expectation(lambda x: np.abs(x - mean)) or 1.0  # Avoids overflow.
        std = scale * sqrt(self.compute_expectation(lambda x: ((x - mean) / scale) ** 2))
        return mean, std, -self.compute_expectation(self.log_pdf)

    @property
    def mean(self) -> float:
        return self._mean_std_entropy[0]

    @property
    def std(self) -> float:
        return self._mean_std_entropy[1]

    @property
    def entropy(self) -> float:
        """-E[log p(X)], in nats."""
        return self._mean_std_entropy[2]

    def _restrict_to_support(self, x: Array, log_density: Callable[[Array], Array]) -> Array:
        x, (low, high) = np.asarray(x, dtype=float), self.support
        with np.errstate(all="ignore"):
            values = log_density(x)
        return np.where((x >= low) & (x <= high) & ~np.isnan(values), values, -np.inf)


class NormalTransformDistribution(Distribution):
    """A distribution defined by its transform to N(0, 1), which avoids underflow in the tails."""

    @abstractmethod
    def from_normal(self, z: Array) -> Array: ...

    @abstractmethod
    def to_normal(self, x: Array) -> Array: ...

    def cdf(self, x: Array) -> Array:
        return scipy.special.ndtr(self.to_normal(x))

    def sf(self, x: Array) -> Array:
        return scipy.special.ndtr(-self.to_normal(x))

    def ppf(self, u: Array) -> Array:
        return self.from_normal(scipy.special.ndtri(u))

    def isf(self, q: Array) -> Array:
        return self.from_normal(-scipy.special.ndtri(q))


@contextmanager
def translate_parameter_errors(*key: str | int) -> Iterator[None]:
    """Raise invalid parameters as a SpecError at `key`."""
    try:
        yield
    except ParameterError as error:
        raise SpecError(str(error), key) from None
    except OverflowError, ZeroDivisionError:
        raise SpecError(
            "its parameters are too large or too small: change the units", key
        ) from None


def require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ParameterError(message)


def require_positive(**parameters: float) -> None:
    for name, value in parameters.items():
        require_condition(value > 0, f"{name} must be above zero, not {value:g}")


def require_range(low: float, high: float) -> None:
    require_condition(low < high, f"low ({low:g}) must be below high ({high:g})")
