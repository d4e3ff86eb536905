"""Truncation of a continuous distribution, accurate in the far tails."""

from functools import cached_property
from math import exp, inf, isfinite, log, nan

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    NormalTransformDistribution,
    require_condition,
    require_range,
)
from numeth_cli.arrays import Array, Vector

_MIN_INVERSION_MASS = 0.01  # With less retained mass, the base's `ppf` loses precision.
_MIN_REJECTION_MASS = 0.4  # With less, drawing from the base first is slower than inversion.
_MAX_INVERSE_TAIL_INDEX = 0.99  # For a finite mean, with a 1% margin; half of it for a variance.


class Truncated(NormalTransformDistribution):
    """`base` given low ≤ X ≤ high.

    In the base's standard normal space this is a normal variable between a and b, whose
    probabilities are handled as logarithms and so never underflow.
    """

    def __init__(self, base: Distribution, low: float = -inf, high: float = inf) -> None:
        require_range(low, high)
        self.base = base
        self.low, self.high = max(low, base.support[0]), min(high, base.support[1])
        self._a, self._b = (float(z) for z in base.to_normal(np.array([self.low, self.high])))
        self._log_mass = float(_compute_log_normal_mass(np.array(self._a), np.array(self._b)))
        require_condition(
            self.low < self.high and self._log_mass > -inf,
            f"the distribution has no probability between low ({low:g}) and high ({high:g}): "
            "change these truncation bounds or its parameters",
        )

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_pdf(self, x: Array) -> Array:
        return self._restrict_to_support(x, lambda x: self.base.log_pdf(x) - self._log_mass)

    def from_normal(self, z: Array) -> Array:
        log_ndtr = scipy.special.log_ndtr
        log_cdf = np.logaddexp(log_ndtr(self._a), log_ndtr(z) + self._log_mass)
        log_sf = np.logaddexp(log_ndtr(-self._b), log_ndtr(-z) + self._log_mass)
        base_z = _compute_normal_score(log_cdf, log_sf)
        return np.clip(self.base.from_normal(base_z), self.low, self.high)

    def to_normal(self, x: Array) -> Array:
        base_z = np.clip(self.base.to_normal(x), self._a, self._b)
        log_cdf = _compute_log_normal_mass(np.array(self._a), base_z) - self._log_mass
        log_sf = _compute_log_normal_mass(base_z, np.array(self._b)) - self._log_mass
        return _compute_normal_score(log_cdf, log_sf)

    def ppf(self, u: Array) -> Array:
        if self._mass < _MIN_INVERSION_MASS:
            return super().ppf(u)
        low_cdf = float(scipy.special.ndtr(self._a))
        if self._b == inf:  # Counted from above, u just below 1 cannot round to an infinite value.
            x = self.base.isf(self._mass * (1 - u)) if low_cdf else self.base.ppf(u)
        else:
            x = self.base.ppf(np.minimum(low_cdf + self._mass * u, 1.0))
        return np.clip(x, self.low, self.high)

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        if self._mass < _MIN_REJECTION_MASS:
            return super().sample(rng, n)
        x = self.base.sample(rng, n)
        outside = np.flatnonzero((x < self.low) | (x > self.high))
        x[outside] = super().sample(rng, outside.size)
        return x

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        """An untruncated tail may be too heavy for a finite mean or variance."""
        mean, std, entropy = super()._mean_std_entropy
        if isfinite(self.base.std) or isfinite(self.high - self.low):
            return mean, std, entropy
        near, far = (np.abs(self.from_normal(np.array([-z, z])) - mean).max() for z in (6, 7.5))
        # In a tail P(|X| > x) ~ x^-index, only the moments below the index exist.
        xi = log(far / near) / log(scipy.special.ndtr(-6) / scipy.special.ndtr(-7.5))  # 1/index
        limit = _MAX_INVERSE_TAIL_INDEX
        return mean if xi < limit else nan, std if xi < limit / 2 else inf, entropy

    @cached_property
    def _mass(self) -> float:
        return exp(self._log_mass)


def _compute_normal_score(log_cdf: Array, log_sf: Array) -> Array:
    sign = np.where(log_cdf < log_sf, 1.0, -1.0)
    return sign * scipy.special.ndtri_exp(np.minimum(log_cdf, log_sf))


@np.errstate(all="ignore")
def _compute_log_normal_mass(a: Array, b: Array) -> Array:
    """Return log(Φ(b) - Φ(a)), reflected into the lower tail for precision."""
    a, b = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    upper, lower = scipy.special.log_ndtr(b), scipy.special.log_ndtr(a)
    return np.where(a < b, upper + np.log(-np.expm1(lower - upper)), -inf)
