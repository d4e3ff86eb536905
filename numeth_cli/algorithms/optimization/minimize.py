"""Method dispatch, and the KKT check of the final point."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.optimization.local import scipy_solvers
from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.local.line_search_methods import minimize_with_line_search
from numeth_cli.algorithms.optimization.local.optimality import KktState, evaluate_kkt_conditions
from numeth_cli.algorithms.optimization.methods import Method
from numeth_cli.algorithms.optimization.problem import (
    BudgetExhaustedError,
    ExplicitConstraints,
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
    UnboundedError,
)
from numeth_cli.algorithms.optimization.search.differential_evolution import minimize_shade
from numeth_cli.algorithms.optimization.search.discrete import minimize_mixed_integer
from numeth_cli.algorithms.optimization.search.genetic import minimize_genetic
from numeth_cli.algorithms.optimization.search.multistart import (
    LocalOptimaArchive,
    LocalOptimum,
    minimize_evolutionary,
    minimize_multistart,
    search_globally,
)
from numeth_cli.algorithms.optimization.search.nsga2 import ParetoFront, minimize_nsga2
from numeth_cli.arrays import Indices


@dataclass(frozen=True)
class SolverSettings:
    method: Method
    is_global: bool
    allows_global_fallback: bool = False  # After an infeasible or flat local result.
    starts: int | None = None
    population: int | None = None
    initial: int | None = None
    batch: int = 1
    symmetry: Indices | None = None
    explicit_constraints: ExplicitConstraints | None = None


@dataclass(frozen=True)
class OptimizationSolution:
    optimum: OptimizeResult
    is_global: bool
    kkt: KktState | None = None  # None where no derivatives were taken.
    optima: list[LocalOptimum] = field(default_factory=list)
    front: ParetoFront | None = None


def solve_problem(
    problem: OptimizationProblem, settings: SolverSettings, rng: np.random.Generator
) -> OptimizationSolution:
    """Minimise with `settings.method`. An exhausted budget returns the best point evaluated."""
    optima, is_global = LocalOptimaArchive(problem), settings.is_global
    try:
        with np.errstate(all="ignore"):
            if problem.objective_count > 1:
                return _solve_multi_objective(problem, settings, rng)
            result = _dispatch_method(optima, settings, rng)
            can_fall_back = settings.allows_global_fallback and settings.method == "auto"
            is_stalled = result.termination in (
                TerminationReason.INFEASIBLE,
                TerminationReason.FLAT,
            )
            if is_stalled and can_fall_back and not is_global:
                with problem.with_temporary_history():
                    global_result = search_globally(optima, rng)
                is_global = global_result.termination.is_success
                if is_global and problem.is_better(global_result.values, result.values):
                    result = global_result
                    problem.record_iterate(global_result.x)
    except BudgetExhaustedError:
        result = problem.get_best_result(TerminationReason.EVALUATIONS)
    except UnboundedError:
        result = problem.get_best_result(TerminationReason.UNBOUNDED)
    if result.termination is TerminationReason.FLAT and not is_global and len(problem.history) == 1:
        result = replace(result, termination=TerminationReason.PLATEAU)
    return OptimizationSolution(
        result, is_global, _evaluate_final_kkt(problem, result), optima.entries if is_global else []
    )


def resume_local_search(
    problem: OptimizationProblem, solution: OptimizationSolution
) -> OptimizationSolution:
    """Restart the local search from `solution`, after a small change to `problem`."""
    try:
        with np.errstate(all="ignore"):
            result = minimize_mixed_integer(problem, solution.optimum.x)
    except BudgetExhaustedError:
        result = problem.get_best_result(TerminationReason.EVALUATIONS)
    return replace(solution, optimum=result, kkt=_evaluate_final_kkt(problem, result))


def _evaluate_final_kkt(problem: OptimizationProblem, result: OptimizeResult) -> KktState | None:
    has_no_optimum = result.termination in (
        TerminationReason.INFEASIBLE,
        TerminationReason.UNBOUNDED,
    )
    if result.min_scale is not None and not has_no_optimum:
        with suppress(BudgetExhaustedError, UnboundedError), np.errstate(all="ignore"):
            return evaluate_kkt_conditions(problem, result.x, result.min_scale)
    return None


def _dispatch_method(
    optima: LocalOptimaArchive, settings: SolverSettings, rng: np.random.Generator
) -> OptimizeResult:
    problem = optima.problem
    x = problem.domain.initial_point
    match settings.method:
        case "auto" if settings.is_global:
            return search_globally(optima, rng)
        case "auto":
            return minimize_mixed_integer(problem, x)
        case "steepest_descent" | "conjugate_gradient" | "newton":
            return minimize_with_line_search(problem, x, settings.method)
        case "multistart":
            return minimize_multistart(optima, rng, settings.starts)
        case "genetic":
            return minimize_evolutionary(optima, rng, minimize_genetic, settings.population)
        case "differential_evolution":
            return minimize_evolutionary(optima, rng, minimize_shade, settings.population)
        case "bayesian":
            from numeth_cli.algorithms.optimization.search.bayesian import BayesianOptimizer

            search = BayesianOptimizer(
                problem, rng, settings.symmetry, settings.explicit_constraints
            )
            return search.run(settings.initial or 2 + 2 * x.size, settings.batch)
        case "response_surface":
            from numeth_cli.algorithms.optimization.search.response_surface import (
                minimize_response_surface,
            )

            return minimize_response_surface(problem, x, rng)
    return minimize_local(problem, x, scipy_solvers.SOLVERS_BY_NAME[settings.method])


def _solve_multi_objective(
    problem: OptimizationProblem, settings: SolverSettings, rng: np.random.Generator
) -> OptimizationSolution:
    size = settings.population or problem.preset.nsga2_population
    front = minimize_nsga2(problem, rng, size, refine=settings.method == "auto")
    if not len(front.x):
        result = problem.get_best_result(TerminationReason.INFEASIBLE)
        return OptimizationSolution(result, is_global=True)
    x, values = front.x[front.compromise_index], front.values[front.compromise_index]
    result = OptimizeResult(x, values, TerminationReason.SEARCHED)
    return OptimizationSolution(result, is_global=True, front=front)
