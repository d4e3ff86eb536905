"""Continuous distributions with unbounded support."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, expm1, inf, lgamma, log, log1p, pi, sqrt
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    NormalTransformDistribution,
    require_condition,
    require_positive,
)
from numeth_cli.arrays import Array, Vector

LOG_SQRT_2PI = log(2 * pi) / 2
_MIN_WEIBULL_SHAPE = 0.02


@dataclass(frozen=True)
class Normal(NormalTransformDistribution):
    mu: float
    sigma: float
    support = (-inf, inf)

    def __post_init__(self) -> None:
        require_positive(std=self.sigma)

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        return self.mu, self.sigma, log(self.sigma) + LOG_SQRT_2PI + 0.5

    def log_pdf(self, x: Array) -> Array:
        return -(self.to_normal(x) ** 2) / 2 - (log(self.sigma) + LOG_SQRT_2PI)

    def from_normal(self, z: Array) -> Array:
        return self.mu + self.sigma * z

    def to_normal(self, x: Array) -> Array:
        return (x - self.mu) / self.sigma

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return self.from_normal(rng.standard_normal(n))

    def sample_into(self, rng: np.random.Generator, out: Vector) -> None:
        rng.standard_normal(out=out)
        out *= self.sigma
        out += self.mu


@dataclass(frozen=True)
class LogNormal(NormalTransformDistribution):
    log_mean: float
    log_std: float
    support = (0.0, inf)

    def __post_init__(self) -> None:
        require_positive(log_std=self.log_std)
        require_condition(
            self.log_mean + self.log_std**2 < 700,
            "its values overflow: log_mean and log_std are those of the logarithm; "
            "give mean and std for the variable itself",
        )

    @classmethod
    def from_moments(cls, mean: float, std: float) -> Self:
        require_positive(mean=mean, std=std)
        log_variance = log1p((std / mean) ** 2)
        return cls(log(mean) - log_variance / 2, sqrt(log_variance))

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        mean = exp(self.log_mean + self.log_std**2 / 2)
        entropy = self.log_mean + log(self.log_std) + LOG_SQRT_2PI + 0.5
        return mean, mean * sqrt(expm1(self.log_std**2)), entropy

    def log_pdf(self, x: Array) -> Array:
        return self._restrict_to_support(
            x, lambda x: -(self.to_normal(x) ** 2) / 2 - np.log(x * self.log_std) - LOG_SQRT_2PI
        )

    def from_normal(self, z: Array) -> Array:
        return np.exp(self.log_mean + self.log_std * z)

    @np.errstate(divide="ignore")
    def to_normal(self, x: Array) -> Array:
        return (np.log(np.maximum(x, 0.0)) - self.log_mean) / self.log_std

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return self.from_normal(rng.standard_normal(n))

    def sample_into(self, rng: np.random.Generator, out: Vector) -> None:
        Normal(self.log_mean, self.log_std).sample_into(rng, out)
        np.exp(out, out=out)


@dataclass(frozen=True)
class Gumbel(NormalTransformDistribution):
    """The distribution of largest values: F(x) = exp(-exp(-(x - location)/scale))."""

    location: float
    scale: float
    support = (-inf, inf)

    def __post_init__(self) -> None:
        require_positive(scale=self.scale)

    @classmethod
    def from_moments(cls, mean: float, std: float) -> Self:
        require_positive(std=std)
        scale = std * sqrt(6) / pi
        return cls(mean - np.euler_gamma * scale, scale)

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        mean = self.location + np.euler_gamma * self.scale
        return mean, self.scale * pi / sqrt(6), log(self.scale) + np.euler_gamma + 1

    def log_pdf(self, x: Array) -> Array:
        t = (x - self.location) / self.scale
        return self._restrict_to_support(x, lambda _: -t - np.exp(-t) - log(self.scale))

    @np.errstate(divide="ignore")
    def from_normal(self, z: Array) -> Array:
        # For z > 9, -log Φ(z) = Φ(-z) to machine precision, and only its log is representable.
        log_tail = scipy.special.log_ndtr(-z)
        t = np.where(z > 9, -log_tail, -np.log(-scipy.special.log_ndtr(z)))
        return self.location + self.scale * t

    @np.errstate(over="ignore")
    def to_normal(self, x: Array) -> Array:
        t = (x - self.location) / self.scale
        return np.where(t > 40, -scipy.special.ndtri_exp(-t), scipy.special.ndtri_exp(-np.exp(-t)))

    @np.errstate(divide="ignore")
    def ppf(self, u: Array) -> Array:
        return self.location - self.scale * np.log(-np.log(u))


@dataclass(frozen=True)
class Weibull(NormalTransformDistribution):
    """P(X > x) = exp(-((x - location)/scale)^shape). Shape 1 is the exponential distribution."""

    shape: float
    scale: float
    location: float = 0.0

    def __post_init__(self) -> None:
        require_positive(shape=self.shape, scale=self.scale)
        message = f"shape ({self.shape:g}) is too small: values overflow below {_MIN_WEIBULL_SHAPE}"
        require_condition(self.shape >= _MIN_WEIBULL_SHAPE, message)

    @classmethod
    def from_moments(cls, mean: float, std: float) -> Self:
        require_positive(mean=mean, std=std)
        cov = std / mean
        require_condition(1e-6 < cov < 1e6, f"std/mean ({cov:g}) must lie between 1e-6 and 1e6")
        low, high = _MIN_WEIBULL_SHAPE, 1e7
        for _ in range(64):
            shape = sqrt(low * high)
            low, high = (shape, high) if cls._compute_cov(shape) > cov else (low, shape)
        return cls(shape, mean / exp(lgamma(1 + 1 / shape)))

    @staticmethod
    def _compute_cov(shape: float) -> float:
        """Return the coefficient of variation, which decreases with `shape`."""
        return sqrt(max(expm1(lgamma(1 + 2 / shape) - 2 * lgamma(1 + 1 / shape)), 0.0))

    @property
    def support(self) -> tuple[float, float]:
        return self.location, inf

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        mean = self.scale * exp(lgamma(1 + 1 / self.shape))
        entropy = np.euler_gamma * (1 - 1 / self.shape) + log(self.scale / self.shape) + 1
        return self.location + mean, mean * self._compute_cov(self.shape), entropy

    def log_pdf(self, x: Array) -> Array:
        k, t = self.shape, (x - self.location) / self.scale
        return self._restrict_to_support(
            x, lambda _: log(k / self.scale) + scipy.special.xlogy(k - 1, t) - np.power(t, k)
        )

    def from_normal(self, z: Array) -> Array:
        return self._invert_cumulative_hazard(-scipy.special.log_ndtr(-z))

    @np.errstate(over="ignore")
    def to_normal(self, x: Array) -> Array:
        hazard = (np.maximum(x - self.location, 0.0) / self.scale) ** self.shape
        return -scipy.special.ndtri_exp(-hazard)

    @np.errstate(divide="ignore")
    def ppf(self, u: Array) -> Array:
        return self._invert_cumulative_hazard(-np.log1p(-u))

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return self._invert_cumulative_hazard(rng.standard_exponential(n))

    def _invert_cumulative_hazard(self, hazard: Array) -> Array:
        return self.location + self.scale * hazard ** (1 / self.shape)


@dataclass(frozen=True)
class Gamma(Distribution):
    shape: float
    scale: float
    support = (0.0, inf)

    def __post_init__(self) -> None:
        require_positive(shape=self.shape, scale=self.scale)

    @classmethod
    def from_moments(cls, mean: float, std: float) -> Self:
        require_positive(mean=mean, std=std)
        return cls((mean / std) ** 2, std**2 / mean)

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        k = self.shape
        if k < 1e5:
            entropy = k + lgamma(k) + (1 - k) * float(scipy.special.digamma(k))
        else:  # Asymptotic series: the exact form suffers cancellation.
            entropy = log(k) / 2 + LOG_SQRT_2PI + 0.5 - 1 / (3 * k)
        return k * self.scale, sqrt(k) * self.scale, entropy + log(self.scale)

    def log_pdf(self, x: Array) -> Array:
        k, t = self.shape, x / self.scale
        return self._restrict_to_support(
            x, lambda _: scipy.special.xlogy(k - 1, t) - t - lgamma(k) - log(self.scale)
        )

    def cdf(self, x: Array) -> Array:
        return scipy.special.gammainc(self.shape, np.maximum(x, 0.0) / self.scale)

    def sf(self, x: Array) -> Array:
        return scipy.special.gammaincc(self.shape, np.maximum(x, 0.0) / self.scale)

    def ppf(self, u: Array) -> Array:
        return self.scale * scipy.special.gammaincinv(self.shape, u)

    def isf(self, q: Array) -> Array:
        return self.scale * scipy.special.gammainccinv(self.shape, q)

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        return rng.gamma(self.shape, self.scale, n)
