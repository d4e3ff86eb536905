"""Line search for the strong Wolfe conditions (Nocedal and Wright, 2006)."""

from collections.abc import Callable
from math import inf, isfinite

SUFFICIENT_DECREASE = 1e-4  # c₁
_MAX_TRIALS = 60
_EXPANSION_FACTOR = 4
# Fractions of the bracket: the limits of an interpolated step, and the step without a minimiser.
_MIN_FRACTION, _MAX_FRACTION, _FALLBACK_FRACTION = 0.01, 0.9, 0.3


def find_wolfe_step(
    phi: Callable[[float], float],
    slope: Callable[[float], float],
    initial_step: float,
    curvature: float,
) -> float:
    """A step α with φ(α) ≤ φ(0) + c₁αφ'(0) and |φ'(α)| ≤ c₂|φ'(0)|, where c₂ is `curvature`.

    A NaN counts as too long a step. If rounding leaves no such α, the lowest step that meets the
    first condition is returned, which may be 0.
    """
    phi_0, slope_0 = phi(0.0), slope(0.0)
    low, phi_low, slope_low = 0.0, phi_0, slope_0
    high, phi_high = inf, inf
    alpha = initial_step
    for _ in range(_MAX_TRIALS):
        phi_alpha = phi(alpha)
        decreases = phi_alpha <= phi_0 + SUFFICIENT_DECREASE * alpha * slope_0
        if not (decreases and phi_alpha < phi_low and isfinite(slope_alpha := slope(alpha))):
            high, phi_high = alpha, phi_alpha
        elif abs(slope_alpha) <= -curvature * slope_0:
            return alpha
        else:
            if slope_alpha * (high - low) >= 0:
                high, phi_high = low, phi_low
            low, phi_low, slope_low = alpha, phi_alpha, slope_alpha
        if high == inf:
            alpha *= _EXPANSION_FACTOR
        elif abs(slope_low * (high - low)) <= 1e-16 * abs(phi_low):
            break
        else:
            alpha = _interpolate_quadratic(low, phi_low, slope_low, high, phi_high)
    return low


def _interpolate_quadratic(a: float, phi_a: float, slope_a: float, b: float, phi_b: float) -> float:
    """Return the safeguarded minimiser of the parabola through φ(a), φ'(a) and φ(b)."""
    width = b - a
    quadratic_term = phi_b - phi_a - slope_a * width
    fraction = -slope_a * width / (2 * quadratic_term) if quadratic_term > 0 else _FALLBACK_FRACTION
    return a + width * min(max(fraction, _MIN_FRACTION), _MAX_FRACTION)
