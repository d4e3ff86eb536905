"""Steepest descent, nonlinear conjugate gradients and Newton's method, in unscaled variables."""

from typing import Literal

import numpy as np

from numeth_cli.algorithms.optimization.local.curvature import (
    compute_modified_newton_step,
    compute_reduced_newton_step,
    differentiate_lagrangian,
    escape_saddle,
    estimate_hessian_accuracy,
)
from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.local.line_search import find_wolfe_step
from numeth_cli.algorithms.optimization.local.optimality import (
    KktState,
    evaluate_kkt_conditions,
    is_stationary,
)
from numeth_cli.algorithms.optimization.local.scaling import (
    compute_variable_scale,
    estimate_min_scale,
    has_diverged,
)
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.arrays import Vector

Method = Literal["steepest_descent", "conjugate_gradient", "newton"]

# c₂. Conjugacy needs a nearly exact line search; Newton's method should accept the unit step.
_WOLFE_CURVATURE = {"steepest_descent": 0.1, "conjugate_gradient": 0.01, "newton": 0.9}


def minimize_with_line_search(
    problem: OptimizationProblem, x: Vector, method: Method
) -> OptimizeResult:
    """Repeat x ← x + αp on an unconstrained problem, with α from a Wolfe line search."""
    problem.record_iterate(x)
    if np.isnan(problem.evaluate_point(x)).any():
        return problem.get_result(x, TerminationReason.UNDEFINED)
    min_scale = estimate_min_scale(problem, x)

    def evaluate_gradient(x: Vector) -> Vector:
        return problem.compute_jacobian(x, compute_variable_scale(problem, x, min_scale))[0]

    def search_line(x: Vector, p: Vector, initial_step: float) -> float:
        return find_wolfe_step(
            lambda alpha: float(problem.evaluate_point(x + alpha * p)[0]),
            lambda alpha: float(evaluate_gradient(x + alpha * p) @ p),
            initial_step,
            _WOLFE_CURVATURE[method],
        )

    kkt = evaluate_kkt_conditions(problem, x, min_scale)
    g = evaluate_gradient(x)
    p, reference_slope = -g, kkt.function_scales[0]
    initial_step = float(kkt.scale.min() / (np.abs(g).max() or 1.0))
    tolerance = max(problem.tolerance, problem.noise**0.5)
    while not problem.exceeds_max_iterations:
        alpha = 0.0
        scale = compute_variable_scale(problem, x, min_scale)
        if np.abs(g * scale).max() > tolerance * reference_slope:
            if method == "newton":
                kkt = evaluate_kkt_conditions(problem, x, min_scale)
                p, initial_step = _compute_newton_direction(problem, kkt), 1.0
            alpha = search_line(x, p, initial_step)
        if alpha == 0:
            kkt = evaluate_kkt_conditions(problem, x, min_scale)
            escape_point = _try_saddle_escape(problem, kkt) if method == "newton" else None
            if escape_point is not None:
                x, g = escape_point, evaluate_gradient(escape_point)
                problem.record_iterate(x)
            elif kkt.function_scales[0] < reference_slope / 2 and kkt.optimality > tolerance:
                # The reference slope was too large here: continue with the local one.
                reference_slope, p = kkt.function_scales[0], -g
            else:
                termination = _verify_convergence(problem, kkt)
                if termination.is_success or reference_slope == 0:
                    return OptimizeResult(x, kkt.values, termination, min_scale)
                reference_slope, p = 0.0, -g
            continue
        x, g_old, decrease = x + alpha * p, g, alpha * (g @ p)
        problem.record_iterate(x)
        if has_diverged(problem, x, problem.evaluate_point(x)):
            return problem.get_result(x, TerminationReason.UNBOUNDED)
        g = evaluate_gradient(x)
        p = _compute_polak_ribiere_direction(g, g_old, p) if method == "conjugate_gradient" else -g
        initial_step = float(decrease / (g @ p)) if g @ p < 0 else 1.0
    return problem.get_result(x, TerminationReason.ITERATIONS)


def _compute_polak_ribiere_direction(g: Vector, g_old: Vector, p: Vector) -> Vector:
    """Polak-Ribière, restarted if β < 0 or the result is not a descent direction."""
    beta = max(0.0, float(g @ (g - g_old) / (g_old @ g_old)))
    direction = -g + beta * p
    return direction if direction @ g < 0 else -g


def _compute_newton_direction(problem: OptimizationProblem, kkt: KktState) -> Vector:
    _, hessian = differentiate_lagrangian(problem, kkt, np.eye(kkt.scale.size))
    newton = compute_modified_newton_step(
        kkt.jacobian[0], np.nan_to_num(hessian), estimate_hessian_accuracy(problem)
    )
    return newton.step * kkt.scale


def _try_saddle_escape(problem: OptimizationProblem, kkt: KktState) -> Vector | None:
    newton = compute_reduced_newton_step(problem, kkt)
    return None if newton is None else escape_saddle(problem, kkt, newton)


def _verify_convergence(problem: OptimizationProblem, kkt: KktState) -> TerminationReason:
    """Check a stationary point with the default search, to detect saddles and narrow valleys."""
    if not is_stationary(problem, kkt):
        return TerminationReason.STALLED
    with problem.with_temporary_history():
        result = minimize_local(problem, kkt.x)
    accuracy = max(problem.tolerance, problem.noise)
    is_far = np.abs((result.x - kkt.x) / kkt.scale).max() > accuracy**0.5
    if is_far and kkt.values[0] - result.values[0] > accuracy * max(abs(kkt.values[0]), 1e-2):
        return TerminationReason.NOT_MINIMUM
    return TerminationReason.CONVERGED if kkt.function_scales[0] > 0 else TerminationReason.FLAT
