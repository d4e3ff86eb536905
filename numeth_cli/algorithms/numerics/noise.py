"""Computational noise, from the residuals of a polynomial fitted along a line.

Moré and Wild (2011) use a difference table on such a line. Here the offsets are uneven, so that
rounding cannot alias with a linear function. The estimators differ in the line and the unit.
"""

from collections.abc import Callable

import numpy as np

from numeth_cli.arrays import Matrix, Vector

MAX_RELATIVE_NOISE = 1e-3
_EPSILON = float(np.finfo(float).eps)
_GOLDEN_FRACTION = 0.618034  # Gives each variable a different component of the direction.

# `estimate_relative_noise`: a parabola on ever longer lines.
_PROBE_SPACINGS = (1e-6, 1e-4, 1e-2)
_PROBE_OFFSETS = np.array([0.0, 0.8731, 2.1417, 2.9173, 4.2361])
_PROBE_VALUE_WEIGHT = 0.03  # Of |f| in the unit, since a constant term implies little curvature.
_MAX_RESIDUAL_FRACTION = 0.02  # Of the range of the values; above it, the line is lengthened.
_OUTPUT_QUANTILE = 0.9
_FULL_PRECISION = 50 * _EPSILON

# `estimate_line_noise`: a quintic on one long line.
_LINE_LENGTH, _LINE_DEGREE, _LINE_VALUE_WEIGHT = 0.2, 5, 0.1
_LINE_OFFSETS = np.array([0.0, 0.0731, 0.1917, 0.3373, 0.4861, 0.6397, 0.7823, 0.9119, 1.0])
_NEGLIGIBLE_NOISE = 1e-11
_KINK_RATIO = 30  # One side of x that is so much noisier than the other has a kink.

# `estimate_absolute_noise`: a quartic through the origin.
_CENTRED_DEGREE = 4
_CENTRED_OFFSETS = np.array([-0.61, -0.44, -0.31, -0.13, 0.02, 0.17, 0.29, 0.47, 0.6])


def estimate_relative_noise(
    function: Callable[[Matrix], Matrix],
    x: Vector,
    value: Vector,
    scale: Vector,
    low: Vector | float = -np.inf,
    high: Vector | float = np.inf,
    output_scales: Vector | float = 0.0,
) -> float:
    """Return the noise of `function` near `x` (d,), where it equals `value` (m,), in 4 to 12 calls.

    The line stays within [low, high], and is lengthened until the values differ by more than their
    noise. The unit is the change over one `scale`, but at least `output_scales`.
    """
    t = _PROBE_OFFSETS / _PROBE_OFFSETS[-1]
    basis, direction = np.vander(t, 3, increasing=True), _build_direction(scale, x.size)
    noise, pending = np.full(value.size, np.nan), np.isfinite(value)
    min_change = np.maximum(output_scales, _PROBE_VALUE_WEIGHT * np.abs(value))
    for spacing in _PROBE_SPACINGS:
        length = spacing * _PROBE_OFFSETS[-1]
        line = constrain_step(x, length * direction, low, high)
        values = function(np.clip(x + t[1:, None] * line, low, high))
        usable = pending & np.isfinite(values).all(axis=0)
        differences = np.vstack([value, values])[:, usable] - value[usable]
        residual_std = _compute_residual_std(basis, differences)
        slope = np.ptp(differences, axis=0) / length
        with np.errstate(invalid="ignore"):
            noise[usable] = residual_std / np.maximum(slope, min_change[usable])
        noise[np.flatnonzero(usable)[slope == 0]] = np.nan
        has_ties = (np.diff(differences, axis=0) == 0).any(axis=0)
        pending = usable.copy()
        pending[usable] = has_ties | (residual_std > _MAX_RESIDUAL_FRACTION * slope * length)
        if not pending.any():
            break
    if np.isnan(noise).all():
        return _EPSILON
    level = float(np.nanquantile(noise, _OUTPUT_QUANTILE, method="higher"))
    return _EPSILON if level < _FULL_PRECISION else min(level, MAX_RELATIVE_NOISE)


def estimate_line_noise(
    function: Callable[[Matrix], Matrix], x: Vector, value: Vector, stride: Vector
) -> float:
    """Return the noise relative to the change over one `stride` (d,), in 8 or 16 calls.

    The line is long, because a rounded term is constant along a short one: in `strength - stress`
    with a rounded stress, only the smooth strength would vary. A kink resembles noise, so any noise
    is confirmed on the other side of `x`.
    """
    direction = _build_direction(stride, x.size) / np.sqrt(x.size)
    noise = _estimate_directional_noise(function, x, value, direction)
    if not noise < _NEGLIGIBLE_NOISE:
        other = _estimate_directional_noise(function, x, value, -direction)
        noise = other if other < noise / _KINK_RATIO else np.fmax(noise, other)
    return _EPSILON if np.isnan(noise) else float(np.clip(noise, _EPSILON, MAX_RELATIVE_NOISE))


def estimate_absolute_noise(function: Callable[[Matrix], Matrix], dimension: int) -> float:
    """Return the noise std of a single output near the origin, or 0 if it is not finite there."""
    values = function(np.outer(_CENTRED_OFFSETS, np.ones(dimension) / np.sqrt(dimension)))
    if not np.isfinite(values).all():
        return 0.0
    basis = np.vander(_CENTRED_OFFSETS, _CENTRED_DEGREE + 1)
    return float(_compute_residual_std(basis, values - values[0])[0])


def constrain_step(x: Vector, h: Vector, low: Vector | float, high: Vector | float) -> Vector:
    """Return `h`, reversed or shortened to stay in [low, high], and rounded so x + h is exact."""
    above, below = high - x, x - low
    step = np.where((above >= h) | (above >= below), np.minimum(h, above), -np.minimum(h, below))
    return (x + step) - x


def _estimate_directional_noise(
    function: Callable[[Matrix], Matrix], x: Vector, value: Vector, direction: Vector
) -> float:
    """Return the largest noise among the outputs that vary, or NaN if any value is not finite."""
    values = np.vstack([value, function(x + _LINE_LENGTH * _LINE_OFFSETS[1:, None] * direction)])
    if not np.isfinite(values).all():
        return np.nan
    differences = values - value
    if not (varies := differences.any(axis=0)).any():
        return MAX_RELATIVE_NOISE  # The rounding may be coarser than the change.
    basis = np.vander(2 * _LINE_OFFSETS - 1, _LINE_DEGREE + 1)
    units = np.maximum(np.ptp(differences, axis=0) / _LINE_LENGTH, _LINE_VALUE_WEIGHT * abs(value))
    return float(np.max(_compute_residual_std(basis, differences)[varies] / units[varies]))


def _build_direction(scale: Vector, dimension: int) -> Vector:
    return scale * (0.5 + (_GOLDEN_FRACTION * np.arange(1, dimension + 1)) % 0.5)


def _compute_residual_std(basis: Matrix, values: Matrix) -> Vector:
    """Return the residual std (m,) of a least-squares fit of `basis` (n, p) to `values` (n, m)."""
    residuals = values - basis @ np.linalg.lstsq(basis, values, rcond=None)[0]
    return np.sqrt((residuals**2).sum(axis=0) / (len(basis) - basis.shape[1]))
