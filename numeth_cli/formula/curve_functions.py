"""Functionals of a piecewise linear curve, whose points lie along the first axis."""

from typing import Any

import numpy as np


def compute_trapezoid_weights(t: Any) -> Any:
    """Return w such that Σ w y is the trapezoidal integral of y over `t`."""
    return _differentiate_centrally(t, t[0], t[-1])


def integrate_curve(y: Any, t: Any) -> Any:
    y, t = _align_curves(y, t)
    return np.sum(y * compute_trapezoid_weights(t), axis=0)


def differentiate_integral_by_axis(y: Any, t: Any) -> Any:
    y, _ = _align_curves(y, t)
    return -_differentiate_centrally(y, -y[0], -y[-1])


def interpolate_at_crossing(a: Any, b: Any, level: Any, fill: float) -> Any:
    """Return `a` where `b` first reaches `level`, or `fill` if it never does."""
    _, fraction, (a0, a1), _, is_found = _locate_crossing(a, b, level)
    return np.where(is_found, a0 + fraction * (a1 - a0), fill)


def linearize_crossing(a: Any, b: Any, level: Any) -> tuple[Any, Any]:
    """Return the interpolation weights, and da/db at the crossing."""
    index, fraction, (a0, a1), rise, _ = _locate_crossing(a, b, level)
    offsets = np.arange(len(a))[:, None] - index
    return (offsets == 0) * (1 - fraction) + (offsets == 1) * fraction, (a1 - a0) / rise


def _locate_crossing(a: Any, b: Any, level: Any) -> tuple[Any, Any, tuple[Any, Any], Any, Any]:
    """Return the segment, the fraction of it, `a` at its ends, its rise, and whether it exists."""
    a, b = _align_curves(a, b)
    sides = b.real > np.real(level), b.real < np.real(level)
    is_one_sided = (sides[0][:-1] & sides[0][1:]) | (sides[1][:-1] & sides[1][1:])
    index = is_one_sided.argmin(axis=0)
    a0, a1, b0, b1 = (v[index + k, np.arange(v.shape[1])] for v in (a, b) for k in (0, 1))
    rise = np.where(b1 == b0, np.inf, b1 - b0)
    return index, (level - b0) / rise, (a0, a1), rise, ~is_one_sided.all(axis=0)


def _differentiate_centrally(v: Any, before: Any, after: Any) -> Any:
    padded = np.concatenate([before[None], v, after[None]])
    return (padded[2:] - padded[:-2]) / 2


def _align_curves(a: Any, b: Any) -> tuple[Any, Any]:
    """Give both an axis of points, so that they broadcast."""
    curves = a.reshape(len(a), -1), b.reshape(len(b), -1)
    a, b = (v if v.strides[1] else v[:, :1] for v in curves)  # a constant needs only one column
    return a, b
