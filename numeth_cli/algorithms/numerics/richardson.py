"""Observed order and Richardson extrapolation for a refinement ratio of two."""

from dataclasses import dataclass
from math import log2

import numpy as np

from numeth_cli.arrays import Vector

_RELATIVE_NOISE = 1e-9  # smaller relative differences are solver error, not discretisation error
_MIN_ORDER = 0.25  # of a sequence that is extrapolated
_MAX_ORDER_CHANGE = 0.1  # relative, between consecutive levels, for a stable order
_STABLE_SAFETY_FACTOR, _SAFETY_FACTOR = 1.25, 3.0  # of the grid convergence index


@dataclass(frozen=True)
class Extrapolation:
    value: float
    error: float  # conservative estimate of |value − limit|
    rate: float | None
    is_asymptotic: bool  # whether the differences decrease as a power of h


def compute_observed_order(errors: Vector, floor: float = 0.0) -> float | None:
    """Return log₂ of the ratio of the last two errors, or None if either is at most `floor`."""
    return log2(errors[-2] / errors[-1]) if min(errors[-2:]) > floor else None


def extrapolate_richardson(
    values: Vector, max_order: float, round_off: float = 0.0
) -> Extrapolation:
    """Extrapolate three or more `values` ≈ f + C hᵖ, with the observed p capped at `max_order`.

    The error is the grid convergence index of Roache (1994).
    """
    differences, noise = np.diff(values), max(_RELATIVE_NOISE * np.abs(values).max(), round_off)
    largest = float(np.abs(differences[-2:]).max())
    if abs(differences[-1]) <= noise and abs(differences[-2]) <= noise * 2**max_order:
        return Extrapolation(float(values[-1]), max(largest, round_off), None, is_asymptotic=True)
    ratios = differences[:-1] / np.where(differences[1:] == 0, np.nan, differences[1:])
    if not ratios[-1] > 2**_MIN_ORDER:
        return Extrapolation(float(values[-1]), _SAFETY_FACTOR * largest, None, is_asymptotic=False)
    rate = log2(ratios[-1])
    correction = differences[-1] / (2 ** min(rate, max_order) - 1)
    previous_rate = log2(ratios[-2]) if ratios.size > 1 and ratios[-2] > 0 else np.nan
    is_rate_stable = abs(rate - previous_rate) <= _MAX_ORDER_CHANGE * rate
    error = (_STABLE_SAFETY_FACTOR if is_rate_stable else _SAFETY_FACTOR) * abs(correction)
    if not is_rate_stable:
        error = max(error, abs(differences[-2]) / 2**max_order)
    return Extrapolation(float(values[-1] + correction), float(error), rate, is_asymptotic=True)


def extrapolate_pair(coarse: float, fine: float, order: float) -> Extrapolation:
    """Extrapolate two values at the theoretical `order`.

    No order is observed, so the error is the grid convergence index for first order.
    """
    difference = fine - coarse
    value = fine + difference / (2**order - 1)
    return Extrapolation(value, _SAFETY_FACTOR * abs(difference), None, is_asymptotic=False)
