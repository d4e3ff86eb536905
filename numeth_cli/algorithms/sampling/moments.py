"""Moments and covariances as functions of feature means.

Outputs are standardised as d = (y - shift)/scale against cancellation. The weight w of a failed
evaluation is zero.
"""

from dataclasses import dataclass, replace
from math import atanh, frexp, isfinite, ldexp, sqrt, tanh

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate, compute_z_critical
from numeth_cli.algorithms.probability.estimators import compute_variance_interval
from numeth_cli.algorithms.sampling.feature_sums import FeatureSums, LinearisedStatistic
from numeth_cli.arrays import Array

# The fraction of the points' skewness that is added to the replicates' skewness, and the limit
# on that addition. Both are calibrated by measured coverage.
_POINT_SKEWNESS_FRACTION, _MAX_POINT_SKEWNESS = 0.2, 2


@dataclass(frozen=True)
class Weighting:
    """Importance weighting: weighted sums are divided by Σw if `normalized`, otherwise by n."""

    normalized: bool
    defensive: float


@dataclass(frozen=True)
class Standardization:
    shift: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_sample(cls, y: Array, weights: Array | None) -> Standardization:
        valid_mask = ~np.isnan(y)
        values = y[valid_mask]
        if not values.size or values.min() == values.max():
            return cls(float(values[0]) if values.size else 0.0)
        size = float(np.abs(values).max())
        scale = 1.0 if 1e-20 < size < 1e20 else ldexp(1, frexp(size)[1] - 1)  # Keeps d⁶ finite.
        shift = np.average(values / scale, weights=None if weights is None else weights[valid_mask])
        return cls(float(shift) * scale, scale)

    def standardize_values(self, y: Array, valid_mask: Array | None) -> Array:
        d = y - self.shift if self.scale == 1 else y / self.scale - self.shift / self.scale
        return d if valid_mask is None else np.where(valid_mask, d, 0.0)


def apply_weights(w: Array | None, feature: Array) -> Array:
    return feature if w is None else w * feature


def build_moment_features(d: Array, w: Array | None) -> list[Array | None]:
    first = apply_weights(w, d)
    second = first * d
    return [w, first, second, second * d]


def rescale_estimate(estimate: Estimate, scale: float, shift: float = 0.0) -> Estimate:
    value, low, high = (shift + scale * x for x in (estimate.value, estimate.low, estimate.high))
    return Estimate(value, scale * estimate.std_error, low, high)


def _linearize_central_moment(
    sums: FeatureSums, first: int, second: int, product: int
) -> LinearisedStatistic:
    """E[ab] - E[a]E[b]."""
    a, b, ab = map(sums.linearize_ratio, (first, second, product))
    gradient = ab.gradient - a.value * b.gradient - b.value * a.gradient
    return LinearisedStatistic(ab.value - a.value * b.value, gradient)


def estimate_variance_from_sums(
    sums: FeatureSums, confidence: float, skewness_of_squares: float = 0
) -> Estimate:
    """E[m₂] = σ² - Var(mean) for any sampler; for independent draws this is the n - 1 divisor."""
    m2 = _linearize_central_moment(sums, 1, 1, 2)
    variance_of_mean = sums.compute_std_error(sums.linearize_ratio(1).gradient)[0] ** 2
    error, dof = sums.compute_std_error(m2.gradient)
    error = sqrt(error**2 + 2 * variance_of_mean**2)
    variance = compute_variance_interval(m2.value + variance_of_mean, error, dof, confidence)
    if not sums.layout.replicated:
        return variance
    correction = compute_replicate_correction(sums, m2, skewness_of_squares, confidence)
    return apply_skewness_correction(variance, max(correction, 0))


def estimate_skewness(sums: FeatureSums, confidence: float) -> Estimate:
    r1, r2, r3 = map(sums.linearize_ratio, (1, 2, 3))
    m2 = _linearize_central_moment(sums, 1, 1, 2)
    if not m2.value > 0:
        return UNDEFINED
    m3 = r3.value - 3 * r1.value * r2.value + 2 * r1.value**3
    dm3 = r3.gradient - 3 * r1.value * r2.gradient + (6 * r1.value**2 - 3 * r2.value) * r1.gradient
    gradient = (dm3 - 1.5 * m3 / m2.value * m2.gradient) / m2.value**1.5
    return sums.estimate_statistic(LinearisedStatistic(m3 / m2.value**1.5, gradient), confidence)


def apply_skewness_correction(estimate: Estimate, correction: float) -> Estimate:
    """Extend the upper limit, or the lower if negative, by `correction` standard errors.

    An undersampled tail biases both the estimate and its standard error low.
    """
    extension = correction * estimate.std_error
    low, high = estimate.low + min(extension, 0), estimate.high + max(extension, 0)
    return replace(estimate, low=low, high=high)


def compute_johnson_correction(skewness: float, n: float, confidence: float) -> float:
    """The first Edgeworth term of the t statistic of n draws: γ (2z² + 1)/(6√n)."""
    z = compute_z_critical(confidence)
    return skewness * (2 * z * z + 1) / (6 * sqrt(n)) if isfinite(skewness) else 0.0


def compute_replicate_correction(
    sums: FeatureSums, statistic: LinearisedStatistic, point_skewness: float, confidence: float
) -> float:
    """Return Johnson's correction for replicates, whose own skewness misses an unsampled tail."""
    extra = np.clip(
        _POINT_SKEWNESS_FRACTION * point_skewness, -_MAX_POINT_SKEWNESS, _MAX_POINT_SKEWNESS
    )
    skewness = compute_sample_skewness(statistic.gradient @ sums.totals) + float(extra)
    return compute_johnson_correction(skewness, sums.layout.cells, confidence)


def compute_influence_skewness(d: Array, w: Array | None) -> float:
    """Return the skewness of the influence function of the sample skewness."""
    weights = np.ones(d.shape) if w is None else w / w.mean()
    d = d - (weights * d).mean()
    variance = (weights * d * d).mean()
    if not variance > 0:
        return 0.0
    t = d / sqrt(variance)
    skewness = (weights * t * t * t).mean()
    influence = weights * (t * (t * (t - 1.5 * skewness) - 3) + skewness / 2)
    return compute_sample_skewness(influence)


def compute_sample_skewness(values: Array) -> float:
    d = values - values.mean()
    cubed_std = float((d * d).mean()) ** 1.5
    return float((d * d * d).mean()) / cubed_std if cubed_std > 0 else 0.0


def build_pair_features(a: Array, b: Array, w: Array | None) -> list[Array | None]:
    wa, wb = apply_weights(w, a), apply_weights(w, b)
    return [w, wa, wb, wa * b, wa * a, wb * b]


def estimate_covariance(sums: FeatureSums, confidence: float) -> Estimate:
    covariance = _linearize_central_moment(sums, 1, 2, 3)
    bias = sums.compute_covariance(*(sums.linearize_ratio(k).gradient for k in (1, 2)))
    return sums.estimate_statistic(replace(covariance, value=covariance.value + bias), confidence)


def estimate_correlation(sums: FeatureSums, confidence: float) -> Estimate:
    """Pearson's correlation, with its interval on Fisher's scale."""
    ab = _linearize_central_moment(sums, 1, 2, 3)
    aa = _linearize_central_moment(sums, 1, 1, 4)
    bb = _linearize_central_moment(sums, 2, 2, 5)
    if not min(aa.value, bb.value) > 0:
        return UNDEFINED
    scale = sqrt(aa.value) * sqrt(bb.value)
    r = ab.value / scale
    if abs(r) > 1 - 1e-14:
        return Estimate.from_exact(round(r))
    gradient = ab.gradient / scale - r / 2 * (aa.gradient / aa.value + bb.gradient / bb.value)
    z = sums.estimate_statistic(LinearisedStatistic(atanh(r), gradient / (1 - r * r)), confidence)
    return Estimate(r, z.std_error * (1 - r * r), tanh(z.low), tanh(z.high))


@dataclass(frozen=True)
class ControlVariance:
    """The variance of a controlled mean, A - C²/(B + v), in units of its present value.

    A, B and C are the variances and the covariance of ȳ and c̄, which fall as 1/n. The variance v
    of the control's estimated mean does not.
    """

    explained: float  # β² B
    of_control_mean: float  # β² v

    def get_sample_factor(self, variance_reduction: float) -> float:
        """Return the factor on n alone that divides the variance by `variance_reduction`."""
        if not 1 < variance_reduction < np.inf:
            return variance_reduction
        b, v = self.explained, self.of_control_mean
        a, c = 1 + b + v, b + v
        # The factor f solves (v/r) f² - (a v - b/r) f - (a b - c²) = 0.
        quadratic, linear = v / variance_reduction, a * v - b / variance_reduction
        constant = max(b - v * c, 0.0)
        root = sqrt(linear**2 + 4 * quadratic * constant)
        factor = (linear + root) / (2 * quadratic) if linear > 0 else 2 * constant / (root - linear)
        return max(factor, variance_reduction)


def estimate_controlled_mean(
    sums: FeatureSums,
    y: LinearisedStatistic,
    control: LinearisedStatistic,
    control_mean: Estimate,
    confidence: float,
) -> tuple[Estimate, float]:
    """Return the control-variate estimate ȳ - β(c̄ - μ) and β = Cov(ȳ, c̄)/(Var c̄ + Var μ)."""
    control_variance = sums.compute_std_error(control.gradient)[0] ** 2 + control_mean.std_error**2
    covariance = sums.compute_covariance(y.gradient, control.gradient)
    beta = covariance / control_variance if control_variance > 0 else 0.0
    error, dof = sums.compute_std_error(y.gradient - beta * control.gradient)
    if dof < 3:  # Too few points to fit β and estimate the error.
        return sums.estimate_statistic(y, confidence), 0.0
    # Fitting β takes a degree of freedom, and its own error adds to the mean's.
    inflation = dof / (dof - 2)
    error = sqrt(error**2 * inflation + (beta * control_mean.std_error) ** 2)
    value = y.value - beta * (control.value - control_mean.value)
    return Estimate.from_student_t(value, error, dof - 1, confidence), beta
