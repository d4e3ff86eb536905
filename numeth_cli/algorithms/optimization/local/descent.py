"""The local search driver: rescaling, restarts and an independent convergence test."""

import numpy as np

from numeth_cli.algorithms.optimization.local import scipy_solvers
from numeth_cli.algorithms.optimization.local.curvature import project_onto_constraints
from numeth_cli.algorithms.optimization.local.newton_refinement import (
    OptimalityStatus,
    is_pole,
    refine_with_newton,
)
from numeth_cli.algorithms.optimization.local.optimality import KktState, evaluate_kkt_conditions
from numeth_cli.algorithms.optimization.local.scaling import (
    ZERO_FRACTION,
    compute_variable_scale,
    estimate_min_scale,
    estimate_noise,
    has_diverged,
    reduce_min_scale,
    refine_min_scale,
)
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.arrays import Vector

_MAX_RESTARTS, _MAX_COARSE_RESTARTS = 30, 3
# SLSQP stores dense matrices; larger bound-constrained problems use L-BFGS-B.
_MAX_DENSE_VARIABLES = 100
_MIN_PLATEAU_STEP = 0.1  # The shortest scaled extrapolation that can show a plateau.
_UNDERFLOW_GRADIENT = 1e-300
_MIN_RELATIVE_VIOLATION = 1e-11  # A larger one may be masked by a variable's scale.
_VIOLATION_PROGRESS_RATIO = 0.99  # A restart improves if it reduces infeasibility by this factor.
_MIN_OBJECTIVE_FRACTION = 1e-5  # Of the objective's scale: replaces |f| where f is near zero.


def minimize_local(
    problem: OptimizationProblem,
    x: Vector,
    solver: scipy_solvers.Solver | None = None,
    *,
    is_thorough: bool = True,
) -> OptimizeResult:
    """Minimise from x (d,) with `solver` (default SLSQP or L-BFGS-B), then refine by Newton steps.

    The solver restarts with updated scales while the objective improves. After a stall it restarts
    with central differences and finer scales; after a second, if `is_thorough`, Nelder-Mead runs.
    """
    problem.record_iterate(x)
    values = problem.evaluate_point(x)
    if np.isnan(values).any():
        return OptimizeResult(x, values, TerminationReason.UNDEFINED)
    if not problem.domain.is_free.any():
        if problem.is_infeasible(values):
            return OptimizeResult(x, values, TerminationReason.INFEASIBLE)
        return OptimizeResult(x, values, TerminationReason.SEARCHED)
    is_large = problem.domain.is_free.sum() > _MAX_DENSE_VARIABLES and not problem.equalities.size
    search = _LocalSearch(problem, x)
    default_solver = scipy_solvers.minimize_bfgs if is_large else scipy_solvers.minimize_slsqp
    termination = search.run(solver or default_solver, is_thorough=is_thorough)
    kkt = search.kkt
    if problem.is_infeasible(kkt.values) and termination is not TerminationReason.ITERATIONS:
        termination = TerminationReason.INFEASIBLE
    elif termination is TerminationReason.NOT_SMOOTH and is_pole(problem, kkt):
        termination = TerminationReason.UNBOUNDED
    elif termination.is_success and (
        kkt.function_scales[0] == 0 or _is_on_plateau(problem, x, kkt)
    ):
        termination = TerminationReason.FLAT
    return OptimizeResult(kkt.x, kkt.values, termination, search.min_scale)


def _is_on_plateau(problem: OptimizationProblem, start: Vector, kkt: KktState) -> bool:
    """Test whether the objective is constant beyond the final point, as when exp(-x) underflows."""
    extrapolated = np.clip(2 * kkt.x - start, problem.domain.low, problem.domain.high)
    is_far = np.abs(extrapolated - kkt.x)[problem.domain.is_free] > _MIN_PLATEAU_STEP * kkt.scale
    if np.abs(kkt.jacobian[0]).max() > _UNDERFLOW_GRADIENT or not is_far.any():
        return False
    values = problem.evaluate_point(extrapolated)
    return bool(values[0] <= kkt.values[0] and problem.compute_infeasibility(values) == 0)


class _LocalSearch:
    def __init__(self, problem: OptimizationProblem, x: Vector) -> None:
        self.problem = problem
        self.min_scale = estimate_min_scale(problem, x)
        self.kkt = evaluate_kkt_conditions(problem, x, self.min_scale)
        self._best_objective = np.inf

    def run(self, solver: scipy_solvers.Solver, *, is_thorough: bool) -> TerminationReason:
        problem, is_refined = self.problem, False
        for _ in range(_MAX_RESTARTS if is_thorough else _MAX_COARSE_RESTARTS):
            before = self.kkt
            status = self._solve_and_refine(solver)
            if has_diverged(problem, self.kkt.x, self.kkt.values):
                return TerminationReason.UNBOUNDED
            if problem.exceeds_max_iterations:
                return TerminationReason.ITERATIONS
            has_improved = self._has_improved(before)
            is_stationary = status is OptimalityStatus.STATIONARY
            is_confirmed = is_stationary and (not is_thorough or (is_refined and not has_improved))
            if self._reduce_scale():
                continue
            if status is OptimalityStatus.MINIMUM or is_confirmed:
                return TerminationReason.CONVERGED
            if not is_refined and (is_stationary or not has_improved):
                self._refine_differences(keeps_zeros=is_stationary)
                is_refined = True
            elif not has_improved:
                if not is_thorough:
                    break
                before = self.kkt
                self._run_solver(scipy_solvers.minimize_nelder_mead)
                if not self._has_improved(before):
                    return TerminationReason.NOT_SMOOTH
        return TerminationReason.STALLED

    def _solve_and_refine(self, solver: scipy_solvers.Solver) -> OptimalityStatus:
        self._run_solver(solver)
        if self.problem.is_infeasible(self.kkt.values):
            self._run_solver(scipy_solvers.restore_feasibility)
        if self.problem.is_infeasible(self.kkt.values):
            return OptimalityStatus.NOT_STATIONARY
        self.kkt, status = refine_with_newton(self.problem, self.kkt, self.min_scale)
        return status

    def _run_solver(self, solver: scipy_solvers.Solver) -> None:
        """Run `solver` and project onto the constraints; keep the current point if it is better."""
        problem = self.problem
        final_kkt = evaluate_kkt_conditions(problem, solver(problem, self.kkt), self.min_scale)
        if problem.is_infeasible(final_kkt.values):
            projected = project_onto_constraints(problem, final_kkt, final_kkt.x)
            if problem.is_better(problem.evaluate_point(projected), final_kkt.values):
                final_kkt = evaluate_kkt_conditions(problem, projected, self.min_scale)
        if problem.is_better(self.kkt.values, final_kkt.values):
            problem.constraint_scales = self.kkt.function_scales[1:]
        else:
            self.kkt = final_kkt
        problem.record_iterate(self.kkt.x)

    def _refine_differences(self, *, keeps_zeros: bool) -> None:
        """Use central differences and finer scales; `keeps_zeros` exempts near-zero variables."""
        self.problem.switch_to_central_differences()
        refined_scale = refine_min_scale(self.kkt.x, self.min_scale)
        # Rescaling a variable whose optimum is 0 wastes restarts, as on Powell's singular function.
        is_zero = keeps_zeros & (refined_scale < ZERO_FRACTION * self.min_scale)
        self.min_scale = np.where(is_zero, self.min_scale, refined_scale)
        self.kkt = evaluate_kkt_conditions(self.problem, self.kkt.x, self.min_scale)

    def _reduce_scale(self) -> bool:
        """Reduce the scales that mask other variables or a violation; return whether any did."""
        problem, kkt = self.problem, self.kkt
        tolerances = max(_MIN_RELATIVE_VIOLATION, problem.noise) * kkt.function_scales[1:]
        is_violated = problem.compute_violations(kkt.values) > tolerances
        min_scale = reduce_min_scale(problem, kkt.x, self.min_scale, np.append(False, is_violated))
        scale = compute_variable_scale(problem, kkt.x, min_scale)
        if (scale == kkt.scale).all():
            return False
        estimate_noise(problem, kkt.x, scale, may_be_stationary=True)
        self.min_scale, self.kkt = min_scale, evaluate_kkt_conditions(problem, kkt.x, min_scale)
        self._best_objective = np.inf
        return True

    def _has_improved(self, before: KktState) -> bool:
        problem, after = self.problem, self.kkt
        old_violation = problem.compute_infeasibility(before.values)
        new_violation = problem.compute_infeasibility(after.values)
        if old_violation > 0 or new_violation > 0:
            return bool(new_violation < _VIOLATION_PROGRESS_RATIO * old_violation)
        min_improvement = max(problem.tolerance / 100, 10 * problem.noise)
        scale = after.function_scales[0]
        size = np.clip(abs(after.values[0]), _MIN_OBJECTIVE_FRACTION * scale, scale)
        # Discount the decrease obtained by violating constraints within their tolerance.
        violation_penalty = np.abs(after.multipliers) @ problem.compute_violations(after.values)
        # Compare with the best restart so far, which saves evaluations on Hock-Schittkowski 13.
        self._best_objective = min(self._best_objective, before.values[0])
        decrease = self._best_objective - after.values[0] - violation_penalty
        return bool(decrease > min_improvement * size)
