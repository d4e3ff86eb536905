"""The HL-RF search for one design point of FORM: minimise ½|u|² subject to h(u) = 0.

The iteration of Hasofer and Lind (1974) and Rackwitz and Fiessler (1978) is extended to sequential
quadratic programming (SQP) by a BFGS Hessian and a line search on a merit function.
"""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.numerics.quasi_newton import apply_bfgs_update
from numeth_cli.algorithms.reliability.cutting_planes import solve_cutting_planes
from numeth_cli.algorithms.reliability.surface import MAX_DISTANCE, DesignPoint, LimitStateSurface
from numeth_cli.arrays import Matrix, Vector

_MAX_STEP_LENGTH = 8.0
_MAX_ITERATIONS = 60
_STEP_FRACTIONS = (1.0, 0.5, 0.2, 0.05, 0.01)
_STALL_FRACTION, _MAX_STALLS = 0.3, 4  # Repeated short steps near the surface indicate a corner.
_MIN_CURVATURE = 0.05
_MAX_DESCENT_STEPS, _MAX_DESCENT_LENGTH, _DESCENT_OVERSHOOT = 6, 2.0, 0.1
_DESCENT_FRACTIONS = (1.0, 0.5, 0.25, 0.1)


def find_design_point(
    surface: LimitStateSurface,
    u: Vector,
    value: float,
    known: Sequence[DesignPoint],
    interior_point: Vector | None,
) -> DesignPoint | None:
    """Return the design point reached from `u` (d,), where h = `value`; it may be one of `known`.

    Cutting planes take over where HL-RF fails. They stay in the region of `interior_point`, a point
    beyond the surface near `u`.
    """
    design_point, last, last_value = _solve_hlrf_sqp(surface, u, value, known)
    if interior_point is None:
        return design_point or solve_cutting_planes(surface, last, last_value, known, None)
    if design_point is None or any(design_point is point for point in known):
        # A long HL-RF step may have jumped from a narrow region to another one.
        return solve_cutting_planes(surface, u, value, known, interior_point) or design_point
    return design_point


def run_steepest_descent(surface: LimitStateSurface, u: Vector, value: float) -> Vector | None:
    """Return a point just beyond the surface, by steepest descent of h from `u`.

    Unlike HL-RF, this is not drawn towards the origin, so it does not bypass a small region.
    """
    for _ in range(_MAX_DESCENT_STEPS):
        if (gradient := surface.compute_gradient(u, value)) is None:
            return None
        slope = float(norm(gradient))
        step = -gradient / slope * min(value / slope + _DESCENT_OVERSHOOT, _MAX_DESCENT_LENGTH)
        for step_fraction in _DESCENT_FRACTIONS:
            if (trial_value := surface(u + step_fraction * step)) < value:
                break
        else:
            return None
        u, value = u + step_fraction * step, trial_value
        if value <= 0:
            return u
    return None


def _solve_hlrf_sqp(
    surface: LimitStateSurface, u: Vector, value: float, known: Sequence[DesignPoint]
) -> tuple[DesignPoint | None, Vector, float]:
    """Return the design point or None, and the last iterate with its value."""
    h_inv: Matrix = np.eye(u.size)  # The Lagrangian's inverse Hessian; I gives the HL-RF step.
    gradient, stall_count = surface.compute_gradient(u, value), 0
    for _ in range(_MAX_ITERATIONS):
        if gradient is None or stall_count == _MAX_STALLS:
            break
        alpha, distance = -gradient / norm(gradient), value / norm(gradient)
        projection, is_near = alpha @ u, abs(distance) < 1
        beta = projection + distance
        if is_near and (point := surface.find_matching_point(beta * alpha, alpha, known)):
            return point, u, value
        is_aligned = norm(u - projection * alpha) < surface.alignment_tolerance
        if is_aligned and abs(distance) < surface.distance_tolerance:
            point = DesignPoint(u, alpha[None], np.array([beta]))
            # A normal that faces the origin marks the far side of a bounded region.
            return (point if projection > -surface.distance_tolerance else None), u, value
        multiplier = float((value - gradient @ h_inv @ u) / (gradient @ h_inv @ gradient))
        step = -h_inv @ (u + multiplier * gradient)
        next_u, next_value, fraction = _backtrack_step(
            surface, u, value, gradient, step, multiplier
        )
        if fraction == 0:
            break
        stall_count += bool(fraction < _STALL_FRACTION and is_near)
        next_gradient = surface.compute_gradient(next_u, next_value, towards=u)
        if next_gradient is not None and is_near:
            change = next_u - u + multiplier * (next_gradient - gradient)
            h_inv = _update_damped_bfgs(h_inv, next_u - u, change)
        u, value, gradient = next_u, next_value, next_gradient
    return None, u, value


def _backtrack_step(
    surface: LimitStateSurface,
    u: Vector,
    value: float,
    gradient: Vector,
    step: Vector,
    multiplier: float,
) -> tuple[Vector, float, float]:
    """Return the point, value and step fraction that reduce ½|u|² + c|h|; 0 if none does."""
    penalty = 2 * max(abs(multiplier), float((norm(u) + 1) / norm(gradient)))
    step = step * _MAX_STEP_LENGTH / max(float(norm(step)), _MAX_STEP_LENGTH)
    merit = u @ u / 2 + penalty * abs(value)
    for step_fraction in _STEP_FRACTIONS:
        trial = u + step_fraction * step
        for _ in range(2):
            if not norm(trial) < MAX_DISTANCE:
                break
            trial_value = surface(trial)
            if trial @ trial / 2 + penalty * abs(trial_value) < merit:
                return trial, trial_value, step_fraction
            # Second-order correction: project the trial point back onto a curved surface.
            distance = trial_value / norm(gradient)
            if not abs(distance) < step_fraction * norm(step):
                break
            trial = trial - distance * gradient / norm(gradient)
    return u, value, 0.0


def _update_damped_bfgs(inverse_hessian: Matrix, step: Vector, change: Vector) -> Matrix:
    """BFGS on the inverse, with the curvature along the step kept positive."""
    length = step @ step
    if length == 0:
        return inverse_hessian
    change = change + max(0.0, _MIN_CURVATURE - float(step @ change / length)) * step
    with np.errstate(over="ignore", invalid="ignore"):  # A jump gives an enormous gradient.
        updated = apply_bfgs_update(inverse_hessian, step, change)
    return updated if np.isfinite(updated).all() else inverse_hessian
