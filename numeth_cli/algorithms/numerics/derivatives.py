"""Finite-difference and complex-step derivatives, each from one batch of evaluations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from numeth_cli.algorithms.numerics.noise import constrain_step, estimate_relative_noise
from numeth_cli.arrays import Array, Matrix, Vector

BatchFunction = Callable[[Matrix], Matrix]
"""Maps points (n, d) to values (n, m); a failed point is a row of NaN."""

DifferenceScheme = Literal["auto", "forward", "central", "complex"]

EPSILON = float(np.finfo(float).eps)
# Forward differences keep half of a function's digits: too few once it has under eleven.
FORWARD_PRECISION = 1e-11
_COMPLEX_STEP = 1e-30


@dataclass(frozen=True)
class Linearisation:
    value: Vector  # (m,)
    jacobian: Matrix  # (m, d)


@dataclass(frozen=True)
class QuadraticExpansion:
    value: Vector  # (m,)
    jacobian: Matrix  # (m, d)
    hessians: Array  # (m, d, d)


@dataclass
class FiniteDifferences:
    """Finite differences of `function` that never leave [low, high].

    `scale` is a typical change in each variable (default max(|x|, 1)). `precision` is the
    function's relative noise; left as None, it is measured at the first point, for 4 to 12 calls.
    `step`, relative to `scale`, overrides the step that suits the precision. The scheme `auto` is
    forward for a function of full precision and central otherwise.
    """

    function: BatchFunction
    scale: Vector | float | None = None
    low: Vector | float = -np.inf
    high: Vector | float = np.inf
    scheme: DifferenceScheme = "auto"
    precision: float | None = None
    step: float | None = None
    min_precision: float = 0.0  # known rounding of x, which the measurement can miss

    def estimate_jacobian(self, x: Vector, value: Vector | None = None) -> Linearisation:
        """First derivatives at x. Pass `value` if f(x) is known. NaN where both sides fail."""
        if self.scheme == "complex":
            return differentiate_complex_step(self.function, x, self._get_scale(x))
        value = self._calibrate_precision(x, value)
        central = self.is_central
        h = self._compute_step_sizes(x, 1 / 3 if central else 1 / 2)
        near, far = constrain_step(x, h, self.low, self.high), None
        if central:
            near, far = self._compute_offset_pairs(x, h)
        offsets = np.diag(near) if far is None else np.vstack([np.diag(near), np.diag(far)])
        value, differences = self._evaluate_differences(x, value, offsets)
        slopes = differences[: x.size] / near[:, None]
        if far is not None:
            far_slopes = differences[x.size :] / far[:, None]
            central_slopes = _differentiate_parabola(near, slopes, far, far_slopes)[0]
            slopes = np.where(np.isnan(central_slopes), np.fmax(slopes, far_slopes), central_slopes)
        else:
            inside = (x - near >= self.low) & (x - near <= self.high)
            retry = np.isnan(slopes).any(axis=1) & inside
            if retry.any() and np.isfinite(value).all():
                backward = self._evaluate_differences(x, value, -offsets[retry])[1]
                slopes[retry] = backward / -near[retry, None]
        return Linearisation(value, slopes.T)

    def estimate_hessian(self, x: Vector, value: Vector | None = None) -> QuadraticExpansion:
        """First and second derivatives at x, from d² + d further points."""
        value = self._calibrate_precision(x, value)
        d = x.size
        a, b = self._compute_offset_pairs(x, self._compute_step_sizes(x, 1 / 4))
        i, j = np.triu_indices(d, 1)
        da, db = np.diag(a), np.diag(b)
        offsets = np.vstack([da, db, da[i] + da[j], db[i] + db[j]])
        value, differences = self._evaluate_differences(x, value, offsets)
        fa, fb, faa, fbb = np.split(differences, [d, 2 * d, 2 * d + i.size])
        slopes, diagonal = _differentiate_parabola(a, fa / a[:, None], b, fb / b[:, None])
        hessians = np.zeros((d, d, value.size))
        hessians[range(d), range(d)] = diagonal
        hessians[i, j] = hessians[j, i] = (
            (faa - fa[i] - fa[j]) / (a[i] * a[j])[:, None]
            + (fbb - fb[i] - fb[j]) / (b[i] * b[j])[:, None]
        ) / 2
        return QuadraticExpansion(value, slopes.T, np.moveaxis(hessians, -1, 0))

    @property
    def is_central(self) -> bool:
        if self.scheme == "auto":
            return (self.precision or EPSILON) > FORWARD_PRECISION
        return self.scheme == "central"

    def _calibrate_precision(self, x: Vector, value: Vector | None) -> Vector | None:
        if self.precision is None and self.step is None:
            if value is None:
                value = self.function(x[None])[0]
            measured = estimate_relative_noise(
                self.function, x, value, self._get_scale(x), self.low, self.high
            )
            self.precision = max(measured, self.min_precision)
        return value

    def _get_scale(self, x: Vector) -> Vector:
        if self.scale is None:
            return np.maximum(np.abs(x), 1.0)
        return np.broadcast_to(self.scale, x.shape)

    def _compute_step_sizes(self, x: Vector, power: float) -> Vector:
        """Return steps that balance truncation error against noise and the rounding of `x`."""
        scale = self._get_scale(x)
        if self.step is not None:
            return self.step * scale
        rounding: Vector = EPSILON * np.abs(x) / scale
        noise: Vector = np.maximum(self.precision or EPSILON, rounding)
        return scale * noise**power

    def _compute_offset_pairs(self, x: Vector, h: Vector) -> tuple[Vector, Vector]:
        """(h, -h) where both fit within the bounds, and otherwise (h, 2h) away from the bound."""
        within_bounds = (x - h >= self.low) & (x + h <= self.high)
        far = np.where(within_bounds, -h, constrain_step(x, 2 * h, self.low, self.high))
        near = np.where(within_bounds, h, far / 2)
        return (x + near) - x, (x + far) - x

    def _evaluate_differences(
        self, x: Vector, value: Vector | None, offsets: Matrix
    ) -> tuple[Vector, Matrix]:
        """Return f(x) and f(x + offsets) - f(x), with NaN for differences that are not finite."""
        points = np.clip(x + offsets, self.low, self.high)
        if value is None:
            values = self.function(np.vstack([x, points]))
            value, values = values[0], values[1:]
        else:
            values = self.function(points)
        with np.errstate(invalid="ignore"):
            return value, np.where(np.isfinite(values - value), values - value, np.nan)


def differentiate_complex_step(
    function: Callable[[Array], Array], x: Vector, scale: Vector
) -> Linearisation:
    """f'(x) = Im f(x + ih)/h, free of cancellation, for a function that is analytic."""
    h = _COMPLEX_STEP * scale
    values = function(x + 1j * np.diag(h))
    return Linearisation(values[0].real, (values.imag / h[:, None]).T)


def _differentiate_parabola(
    a: Vector, slope_a: Matrix, b: Vector, slope_b: Matrix
) -> tuple[Matrix, Matrix]:
    """f'(0) and f''(0) of the parabola whose chords to offsets a and b have the given slopes."""
    second = 2 * (slope_a - slope_b) / (a - b)[:, None]
    return slope_a - second * a[:, None] / 2, second
