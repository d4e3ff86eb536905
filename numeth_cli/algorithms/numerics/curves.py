"""Curves over a monotonic axis: linear interpolation and averages along it."""

import numpy as np

from numeth_cli.arrays import Array, Vector

# An end that was rounded in print may fall short by the smaller of these fractions.
_SPAN_TOLERANCE, _STEP_TOLERANCE = 1e-5, 0.05


def is_monotonic(axis: Vector) -> bool:
    """Whether `axis` has an extent and never turns. A repeated value marks a jump."""
    steps = np.diff(axis)
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def find_outside_points(axis: Vector, points: Vector) -> Array:
    """Return a mask of the `points` at which a curve over `axis` would be extrapolated."""
    knots = np.unique(axis)
    end_steps = np.diff(knots)[[0, -1]] if len(knots) > 1 else np.zeros(2)
    below, above = np.minimum(_SPAN_TOLERANCE * np.ptp(knots), _STEP_TOLERANCE * end_steps)
    return (points < knots[0] - below) | (points > knots[-1] + above)


def interpolate_curves(y: Array, axis: Vector, points: Vector) -> Array:
    """Return `y`, of shape (len(axis), ...) and real or complex, at `points` within the axis."""
    if axis[0] > axis[-1]:
        y, axis = y[::-1], axis[::-1]
    positions = np.interp(points, axis, np.arange(len(axis), dtype=float))
    left = positions.astype(int)
    fractions = (positions - left).reshape(-1, *[1] * (y.ndim - 1))
    return y[left] + fractions * (y[np.ceil(positions).astype(int)] - y[left])


def compute_axis_weights(axis: Vector) -> Vector:
    """Return the trapezoidal weights of the average over `axis`; they add up to 1."""
    steps = np.abs(np.diff(axis))
    weights = np.r_[steps, 0] + np.r_[0, steps]
    return weights / weights.sum()
