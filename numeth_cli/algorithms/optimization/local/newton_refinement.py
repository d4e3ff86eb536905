"""Newton refinement and second-order classification of a solver's final point."""

from enum import Enum, auto

import numpy as np

from numeth_cli.algorithms.optimization.local.curvature import (
    backtrack_projected_step,
    compute_reduced_newton_step,
    escape_saddle,
    project_onto_constraints,
)
from numeth_cli.algorithms.optimization.local.optimality import (
    KktState,
    evaluate_kkt_conditions,
    is_stationary,
)
from numeth_cli.algorithms.optimization.local.scaling import (
    apply_scaled_steps,
    estimate_noise,
    has_diverged,
    is_below_min_scale,
)
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Vector

_POLE_STEPS = (1e-9, -1e-9, 1e-3, -1e-3)  # Short and long, in scaled variables.
_POLE_CHANGE_RATIO = 0.1
_NEGLIGIBLE_NOISE = 1e-13
_DECREASE_RTOL, _DECREASE_ATOL = 1e-6, 1e-12


class OptimalityStatus(Enum):
    MINIMUM = auto()
    STATIONARY = auto()  # The finite differences are too coarse to confirm a minimum.
    NOT_STATIONARY = auto()


def refine_with_newton(
    problem: OptimizationProblem, kkt: KktState, min_scale: Vector
) -> tuple[KktState, OptimalityStatus]:
    """Take reduced Newton steps from a feasible point until they are negligible."""
    kkt = _update_local_noise(problem, kkt, min_scale)
    step_tolerance = max(problem.tolerance, problem.noise**0.5)
    for _ in range(problem.preset.max_newton_iterations):
        newton = compute_reduced_newton_step(problem, kkt)
        if newton is None:
            is_small = kkt.optimality <= step_tolerance
            return kkt, OptimalityStatus.MINIMUM if is_small else OptimalityStatus.NOT_STATIONARY
        x = backtrack_projected_step(problem, kkt, newton.step, step_tolerance)
        is_last = x is None or _is_negligible_step(problem, kkt, x, 10 * step_tolerance)
        if is_last and (escape_point := escape_saddle(problem, kkt, newton)) is not None:
            x, is_last = escape_point, False
        if x is None:
            x = project_onto_constraints(problem, kkt, kkt.x)
        if (x != kkt.x).any() and problem.compute_infeasibility(problem.evaluate_point(x)) == 0:
            kkt = evaluate_kkt_conditions(problem, x, min_scale)
            problem.record_iterate(x)
        if is_last and is_stationary(problem, kkt):
            is_resolved = newton.is_definite and np.abs(newton.step).max() <= 30 * step_tolerance
            is_confirmed = problem.exact_jacobian or (
                is_resolved and not is_below_min_scale(kkt.x, min_scale)
            )
            return kkt, OptimalityStatus.MINIMUM if is_confirmed else OptimalityStatus.STATIONARY
        if is_last or problem.exceeds_max_iterations or has_diverged(problem, kkt.x, kkt.values):
            break
    return kkt, OptimalityStatus.NOT_STATIONARY


def is_pole(problem: OptimizationProblem, kkt: KktState) -> bool:
    """Distinguish a singularity, as of log|x|, from a kink.

    At a pole, a short step changes the objective by a large fraction of what a long step does.
    """
    steepest = kkt.jacobian[0] / (np.abs(kkt.jacobian[0]).max() or 1.0)
    scale = np.maximum(kkt.scale, problem.domain.typical_scale[problem.domain.is_free])
    probes = apply_scaled_steps(problem, kkt.x, scale, np.outer(_POLE_STEPS, steepest))
    near_change, far_change = (problem.evaluate(probes)[:, 0] - kkt.values[0]).reshape(2, 2)
    is_valid = np.isfinite(near_change + far_change) & (far_change != 0)
    is_significant = far_change > 1e4 * problem.noise * abs(kkt.values[0])
    is_abrupt = is_significant & (near_change > _POLE_CHANGE_RATIO * far_change)
    return bool(is_valid.any() and is_abrupt[is_valid].all())


def _update_local_noise(problem: OptimizationProblem, kkt: KktState, min_scale: Vector) -> KktState:
    """Re-estimate the noise: rounding to significant digits depends on the magnitude."""
    if problem.noise <= _NEGLIGIBLE_NOISE or not problem.estimates_precision:
        return kkt
    estimate_noise(problem, kkt.x, kkt.scale, may_be_stationary=True)
    kkt = evaluate_kkt_conditions(problem, kkt.x, min_scale)
    if problem.is_infeasible(kkt.values):
        x = project_onto_constraints(problem, kkt, kkt.x)
        return evaluate_kkt_conditions(problem, x, min_scale)
    return kkt


def _is_negligible_step(
    problem: OptimizationProblem, kkt: KktState, x: Vector, min_step: float
) -> bool:
    """Test both step length and decrease, since a short step matters as the objective nears 0."""
    decrease = kkt.compute_decrease(problem.evaluate_point(x))
    is_short = (np.abs(x - kkt.x)[problem.domain.is_free] <= min_step * kkt.scale).all()
    return bool(is_short and decrease <= max(_DECREASE_RTOL * abs(kkt.values[0]), _DECREASE_ATOL))
