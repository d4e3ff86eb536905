"""Continuous distributions with bounded support."""

from dataclasses import dataclass
from functools import cached_property
from math import e, inf, log, sqrt
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    require_condition,
    require_positive,
    require_range,
)
from numeth_cli.arrays import Array, Vector


@dataclass(frozen=True)
class Bounded(Distribution):
    """A distribution on the finite interval [low, high]."""

    low: float
    high: float

    def __post_init__(self) -> None:
        require_range(self.low, self.high)
        require_condition(
            self.width < inf, f"low ({self.low:g}) and high ({self.high:g}) must be finite"
        )

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def width(self) -> float:
        return self.high - self.low

    def _scale_from_low(self, x: Array) -> Array:
        return np.clip((x - self.low) / self.width, 0.0, 1.0)

    def _scale_from_high(self, x: Array) -> Array:
        return np.clip((self.high - x) / self.width, 0.0, 1.0)


@dataclass(frozen=True)
class Uniform(Bounded):
    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        return (self.low + self.high) / 2, self.width / sqrt(12), log(self.width)

    def log_pdf(self, x: Array) -> Array:
        return self._restrict_to_support(x, lambda x: 0 * x - log(self.width))

    def cdf(self, x: Array) -> Array:
        return self._scale_from_low(x)

    def sf(self, x: Array) -> Array:
        return self._scale_from_high(x)

    def ppf(self, u: Array) -> Array:
        x = self.low + self.width * u
        # Rounding can carry low + width past high.
        return x if self.low + self.width <= self.high else np.minimum(x, self.high)

    def isf(self, q: Array) -> Array:
        return self.high - self.width * q

    def sample_into(self, rng: np.random.Generator, out: Vector) -> None:
        rng.random(out=out)
        out *= self.width
        out += self.low


@dataclass(frozen=True)
class LogUniform(Bounded):
    def __post_init__(self) -> None:
        super().__post_init__()
        require_condition(
            self.low > 0,
            f"a log scale needs low above zero, not {self.low:g}: raise low, or remove `scale`",
        )

    @property
    def log_width(self) -> float:
        return log(self.high) - log(self.low)

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        mean = self.width / self.log_width
        std = mean * sqrt(self.compute_expectation(lambda x: (x / mean - 1) ** 2))
        return mean, std, (log(self.low) + log(self.high)) / 2 + log(self.log_width)

    def build_quadrature(self) -> tuple[Vector, Vector]:
        nodes, weights = np.polynomial.legendre.leggauss(128)
        return self.ppf((nodes + 1) / 2), weights / 2

    def log_pdf(self, x: Array) -> Array:
        return self._restrict_to_support(x, lambda x: -np.log(x * self.log_width))

    def cdf(self, x: Array) -> Array:
        return np.log(np.clip(x, self.low, self.high) / self.low) / self.log_width

    def sf(self, x: Array) -> Array:
        return np.log(self.high / np.clip(x, self.low, self.high)) / self.log_width

    def ppf(self, u: Array) -> Array:
        return np.minimum(self.low * np.exp(self.log_width * u), self.high)

    def isf(self, q: Array) -> Array:
        return self.high * np.exp(-self.log_width * q)


@dataclass(frozen=True)
class Triangular(Bounded):
    mode: float

    def __post_init__(self) -> None:
        super().__post_init__()
        message = (
            f"mode ({self.mode:g}) must lie between low ({self.low:g}) and high ({self.high:g})"
        )
        require_condition(self.low <= self.mode <= self.high, message)

    @property
    def _relative_mode(self) -> float:
        return (self.mode - self.low) / self.width

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        std = self.width * sqrt((1 - self._relative_mode + self._relative_mode**2) / 18)
        return (self.low + self.mode + self.high) / 3, std, log(self.width * sqrt(e) / 2)

    def build_quadrature(self) -> tuple[Vector, Vector]:
        """Return a Gauss-Legendre rule on each side of the mode."""
        nodes, weights = np.polynomial.legendre.leggauss(64)
        t = (nodes + 1) / 2
        sides = [end + (self.mode - end) * t for end in self.support]
        masses = [p * t * weights for p in (self._relative_mode, 1 - self._relative_mode)]
        return np.concatenate(sides), np.concatenate(masses)

    def log_pdf(self, x: Array) -> Array:
        def log_density(x: Array) -> Array:
            rising = self._scale_from_low(x) / self._relative_mode
            falling = self._scale_from_high(x) / (1 - self._relative_mode)
            return np.log(2 * np.fmin(rising, falling) / self.width)

        return self._restrict_to_support(x, log_density)

    def cdf(self, x: Array) -> Array:
        return _compute_triangular_cdf(self._scale_from_low(x), self._relative_mode)

    def sf(self, x: Array) -> Array:
        return _compute_triangular_cdf(self._scale_from_high(x), 1 - self._relative_mode)

    def ppf(self, u: Array) -> Array:
        return self.low + self.width * _compute_triangular_ppf(u, self._relative_mode)

    def isf(self, q: Array) -> Array:
        return self.high - self.width * _compute_triangular_ppf(q, 1 - self._relative_mode)


@np.errstate(all="ignore")
def _compute_triangular_cdf(t: Array, mode: float) -> Array:
    area = np.where(t < mode, t * t / mode, (t * (2 - t) - mode) / (1 - mode))
    return np.where(t < 1, area, 1.0)


@np.errstate(all="ignore")
def _compute_triangular_ppf(area: Array, mode: float) -> Array:
    upper_branch = (area + mode - area * mode) / (1 + np.sqrt((1 - area) * (1 - mode)))
    return np.where(area < mode, np.sqrt(area * mode), upper_branch)


@dataclass(frozen=True)
class Beta(Bounded):
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(alpha=self.alpha, beta=self.beta)

    @classmethod
    def from_moments(cls, mean: float, std: float, low: float = 0.0, high: float = 1.0) -> Self:
        require_attainable_moments(mean, std, low, high)
        concentration = (mean - low) * (high - mean) / std**2 - 1
        fraction = (mean - low) / (high - low)
        return cls(low, high, concentration * fraction, concentration * (1 - fraction))

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        a, b, psi = self.alpha, self.beta, scipy.special.digamma
        entropy = self._log_norm - (a - 1) * psi(a) - (b - 1) * psi(b) + (a + b - 2) * psi(a + b)
        std = self.width * sqrt(a * b / (a + b + 1)) / (a + b)
        return self.low + self.width * a / (a + b), std, float(entropy)

    @property
    def _log_norm(self) -> float:
        return float(scipy.special.betaln(self.alpha, self.beta)) + log(self.width)

    def log_pdf(self, x: Array) -> Array:
        rising = scipy.special.xlogy(self.alpha - 1, self._scale_from_low(x))
        falling = scipy.special.xlogy(self.beta - 1, self._scale_from_high(x))
        return self._restrict_to_support(x, lambda _: rising + falling - self._log_norm)

    def cdf(self, x: Array) -> Array:
        return scipy.special.betainc(self.alpha, self.beta, self._scale_from_low(x))

    def sf(self, x: Array) -> Array:
        return scipy.special.betainc(self.beta, self.alpha, self._scale_from_high(x))

    def ppf(self, u: Array) -> Array:
        return self.low + self.width * _compute_beta_quantile(self.alpha, self.beta, u)

    def isf(self, q: Array) -> Array:
        return self.high - self.width * _compute_beta_quantile(self.beta, self.alpha, q)

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return self.low + self.width * rng.beta(self.alpha, self.beta, n)


@np.errstate(divide="ignore")
def _compute_beta_quantile(a: float, b: float, u: Array) -> Array:
    """Invert I(t; a, b), using tᵃ/(a B(a, b)) in the far tail, where `betaincinv` fails."""
    leading = np.exp((np.log(u) + log(a) + scipy.special.betaln(a, b)) / a)
    exact = leading * (a + b) < 1e-16
    return np.where(exact, leading, scipy.special.betaincinv(a, b, np.where(exact, 0.0, u)))


def require_attainable_moments(mean: float, std: float, low: float, high: float) -> None:
    """Raise `ParameterError` unless a density on [low, high] can have this `mean` and `std`."""
    require_positive(std=std)
    require_condition(low < mean < high, f"mean must lie between low ({low:g}) and high ({high:g})")
    max_std = sqrt((mean - low) * (high - mean))
    require_condition(
        std < max_std, f"std must be below {max_std:g} for this mean between {low:g} and {high:g}"
    )
