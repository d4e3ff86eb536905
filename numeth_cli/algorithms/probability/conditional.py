"""Distributions whose parameters are functions of other inputs, and so differ between points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, nan, pi, sqrt
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import NormalTransformDistribution
from numeth_cli.algorithms.probability.families import LOG_SQRT_2PI
from numeth_cli.algorithms.probability.named import FAMILIES
from numeth_cli.arrays import Array, Matrix, Vector

_TINY = 1e-307
_SCORE_KNOTS = np.r_[-39.5, np.linspace(-3.5, 3.5, 57), 39.5]  # The ends extrapolate linearly.
# The lower bound and log density of t = (x - loc) / scale, given positive shapes. They bypass
# SciPy's argument handling, which dominates the many small calls of a Markov chain.
_STANDARD_LOG_DENSITIES: dict[str, tuple[float, Callable[..., Array]]] = {
    "norm": (-inf, lambda t: -t * t / 2 - LOG_SQRT_2PI),
    "lognorm": (0, lambda t, s: -((np.log(t) / s) ** 2) / 2 - np.log(s * t) - LOG_SQRT_2PI),
    "gumbel_r": (-inf, lambda t: -t - np.exp(-t)),
    "weibull_min": (0, lambda t, c: np.log(c) + _multiply_log(c - 1, t) - t**c),
    "gamma": (0, lambda t, a: _multiply_log(a - 1, t) - t - scipy.special.gammaln(a)),
    "expon": (0, lambda t: -t),
}


@dataclass(frozen=True)
class PointwiseDistribution:
    """A SciPy family with a value of each parameter at each point, truncated to [low, high]."""

    family: Any
    parameters: Mapping[str, Array]
    low: Array | float = -inf
    high: Array | float = inf

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.family, scipy.stats.rv_discrete)

    @np.errstate(all="ignore")
    def call_method(self, name: str, *x: Array | float) -> Any:
        """Call a method of the untruncated family."""
        return getattr(self.family, name)(*x, **self.parameters)

    def get_support(self) -> tuple[Array, Array]:
        low, high = self.call_method("support")
        return np.maximum(low, self.low), np.minimum(high, self.high)

    def find_invalid_points(self) -> Array:
        is_finite = np.all([np.isfinite(p) for p in self.parameters.values()], axis=0)
        return ~is_finite | np.isnan(self.get_support()[0]) | np.isnan(self._mass)

    def has_variance(self) -> bool:
        """Judged at a few points, since SciPy integrates some families' moments numerically."""
        parameters = {name: value[:4] for name, value in self.parameters.items()}
        return bool(np.isfinite(self.family.var(**parameters)).all())

    def from_normal(self, z: Array) -> Array:
        tail = self._mass * scipy.special.ndtr(-np.abs(z))
        below, above = self._excluded_masses
        lower, upper = (
            np.where(z > 0, self._mass - tail, tail) + below,
            np.where(z > 0, tail, self._mass - tail) + above,
        )
        # SciPy skips NaN, so each point is inverted once, from its nearer tail.
        is_lower = lower < upper
        left = self.call_method("ppf", np.where(is_lower, np.maximum(lower, _TINY), nan))
        right = self.call_method("isf", np.where(is_lower, nan, np.maximum(upper, _TINY)))
        if not np.isfinite(right[~is_lower]).all():  # Families without `isf` invert 1 - q.
            fallback = self.call_method("isf", np.maximum(upper, 1e-15))
            right = np.where(np.isfinite(right), right, fallback)
        return np.clip(np.where(is_lower, left, right), self.low, self.high)

    @np.errstate(all="ignore")
    def to_normal(self, x: Array) -> Array:
        half_mass = self.call_method("pmf", x) / 2 if self.is_discrete else 0.0
        if self._is_truncated:
            lower, upper = self._compute_mass(self.low, x), self._compute_mass(x, self.high)
        else:  # A quarter of the SciPy calls, which dominate a censored fit.
            lower, upper = self.call_method("cdf", x), self.call_method("sf", x)
        lower, upper = lower - half_mass, upper + half_mass
        score = scipy.special.ndtri(np.maximum(np.minimum(lower, upper), 0) / self._mass)
        return np.where(lower < upper, score, -score)

    @np.errstate(all="ignore")
    def log_pdf(self, x: Array) -> Array:
        if self.family.name in _STANDARD_LOG_DENSITIES:
            values = _compute_log_density(self.family.name, x, **self.parameters)
        else:
            values = self.call_method("logpmf" if self.is_discrete else "logpdf", x)
        values = values - np.log(self._mass)
        return np.where((x >= self.low) & (x <= self.high) & ~np.isnan(values), values, -inf)

    @cached_property
    def _is_truncated(self) -> bool:
        return bool(np.any(self.low != -inf) or np.any(self.high != inf))

    @cached_property
    def _excluded_masses(self) -> tuple[Array | float, Array | float]:
        if not self._is_truncated:
            return 0.0, 0.0
        return self.call_method("cdf", self.low), self.call_method("sf", self.high)

    @cached_property
    def _mass(self) -> Array | float:
        if not self._is_truncated:
            return 1.0
        mass = self._compute_mass(self.low, self.high)
        return np.where(mass > 0, mass, nan)

    def _compute_mass(self, a: Array | float, b: Array | float) -> Array:
        """Return P(a < X ≤ b) of the untruncated family."""
        below, above = self.call_method("cdf", b), self.call_method("sf", a)
        from_left = below - self.call_method("cdf", a)
        return np.where(below < above, from_left, above - self.call_method("sf", b))


def _compute_log_density(
    family: str, x: Array, loc: Array | float = 0.0, scale: Array | float = 1.0, **shapes: Array
) -> Array:
    """Return NaN outside the support, and where a parameter is invalid."""
    low, compute_standard_log_density = _STANDARD_LOG_DENSITIES[family]
    t = (x - loc) / scale
    positive_shapes = {name: np.where(value > 0, value, nan) for name, value in shapes.items()}
    values = compute_standard_log_density(t, **positive_shapes) - np.log(scale)
    return np.where(t >= low, values, nan)


def _multiply_log(factor: Array, t: Array) -> Array:
    """A faster `xlogy`."""
    return np.where(factor == 0, 0.0, factor * np.log(t))


@np.errstate(all="ignore")
def build_pointwise_distribution(
    family: str, parameters: Mapping[str, Array]
) -> PointwiseDistribution:
    """The array counterpart of `build_named_distribution` and `build_scipy_distribution`."""
    own = dict(parameters)
    has_own_bounds = family in ("uniform", "triangular", "beta", "randint")
    bounds = {} if has_own_bounds else {k: own.pop(k) for k in ("low", "high") if k in own}
    if family in FAMILIES:
        family, own = _convert_to_scipy(family, own)
    if "scale" in own:  # A scale of zero is a point mass.
        own["scale"] = np.where(own["scale"] == 0, _TINY, own["scale"])
    return PointwiseDistribution(getattr(scipy.stats, family), own, **bounds)


def _convert_to_scipy(family: str, p: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    mean, std = p.get("mean", nan), p.get("std", nan)
    std, has_moments = np.where(std < 0, nan, std), "std" in p
    low, width = p.get("low", 0.0), p.get("high", 1.0) - p.get("low", 0.0)
    match family:
        case "normal":
            return "norm", {"loc": mean, "scale": std}
        case "lognormal" if has_moments:
            log_variance = np.log1p((std / mean) ** 2)
            median = mean * np.exp(-log_variance / 2)
            return "lognorm", {"s": np.sqrt(log_variance), "scale": median}
        case "lognormal":
            return "lognorm", {"s": p["log_std"], "scale": np.exp(p["log_mean"])}
        case "gumbel":
            scale = p.get("scale", std * sqrt(6) / pi)
            location = p.get("location", mean - np.euler_gamma * scale)
            return "gumbel_r", {"loc": location, "scale": scale}
        case "weibull":
            shape = _solve_weibull_shape(std / mean) if has_moments else p["shape"]
            scale = p.get("scale", mean / scipy.special.gamma(1 + 1 / shape))
            return "weibull_min", {"c": shape, "scale": scale}
        case "gamma":
            shape = p.get("shape", (mean / std) ** 2)
            return "gamma", {"a": shape, "scale": p.get("scale", mean / shape)}
        case "exponential" if has_moments:
            return "expon", {"loc": mean - std, "scale": std}
        case "exponential":
            return "expon", {"scale": 1 / p["rate"] if "rate" in p else mean}
        case "beta":
            fraction = (mean - low) / width
            total = fraction * (1 - fraction) * (width / std) ** 2 - 1
            a, b = p.get("alpha", total * fraction), p.get("beta", total * (1 - fraction))
            return "beta", {"a": a, "b": b, "loc": low, "scale": width}
        case "triangular":
            return "triang", {"c": (p["mode"] - low) / width, "loc": low, "scale": width}
    return "uniform", {"loc": low, "scale": width}


def _solve_weibull_shape(cov: Array) -> Array:
    """Solve log(1 + cov²) = log Γ(1 + 2h) - 2 log Γ(1 + h) for h = 1/shape, by Newton's method."""
    gammaln, digamma = scipy.special.gammaln, scipy.special.digamma
    target = np.log1p(cov**2)
    h = np.sqrt(6 * target) / pi
    for _ in range(6):
        residual = gammaln(1 + 2 * h) - 2 * gammaln(1 + h) - target
        h = h - residual / (2 * digamma(1 + 2 * h) - 2 * digamma(1 + h))
    return 1 / h


@dataclass(frozen=True)
class ConditionalInput:
    """`columns` are independent draws from one distribution, given the `parents` columns."""

    columns: list[int]
    parents: list[int]
    get_distribution: Callable[[Matrix], PointwiseDistribution]  # At points (n, dimension).


class SampledMarginal(NormalTransformDistribution):
    """The marginal of a conditional input, interpolated from a sample of it.

    It gives moments and typical ranges. Sampling and densities use the exact conditional.
    """

    def __init__(self, sample: Vector, support: tuple[float, float], *, has_variance: bool) -> None:
        self._support = support
        self._moments = float(sample.mean()), float(sample.std()) if has_variance else inf, nan
        q = np.quantile(sample, scipy.special.ndtr(_SCORE_KNOTS[1:-1]))
        self._quantiles = np.r_[q[0] - 36 * (q[8] - q[0]), q, q[-1] + 36 * (q[-1] - q[-9])]

    @property
    def support(self) -> tuple[float, float]:
        return self._support

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        return self._moments

    def from_normal(self, z: Array) -> Array:
        return np.clip(np.interp(z, _SCORE_KNOTS, self._quantiles), *self._support)

    def to_normal(self, x: Array) -> Array:
        return np.interp(x, self._quantiles, _SCORE_KNOTS)

    @np.errstate(divide="ignore")
    def log_pdf(self, x: Array) -> Array:
        z = self.to_normal(x)
        slope = np.interp(z, _SCORE_KNOTS, np.gradient(self._quantiles, _SCORE_KNOTS))
        return -z * z / 2 - np.log(slope * sqrt(2 * pi))
