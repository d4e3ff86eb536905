"""Build the optimization problem from a spec, and solve it."""

from collections.abc import Callable

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import BatchFunction
from numeth_cli.algorithms.optimization.minimize import (
    OptimizationSolution,
    SolverSettings,
    solve_problem,
)
from numeth_cli.algorithms.optimization.presets import SearchPreset
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Matrix
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.study import Context


def infer_noise_from_step(spec: MinimizeSpec) -> float | None:
    """Return the relative noise for which `spec.step` is the optimal difference step."""
    if spec.step is None:
        return None
    return min(10 * spec.step ** (3 if spec.gradient == "central" else 2), 1e-4)


def build_problem(
    spec: MinimizeSpec,
    plan: MinimizePlan,
    function: BatchFunction,
    widths: list[int],
    preset: SearchPreset,
) -> OptimizationProblem:
    domain, objective_count = plan.variables.domain, len(plan.goals.objectives)
    budget = preset.default_budget(domain.dimension)
    if plan.method == "bayesian":
        budget = (spec.initial or 0) + 20 + 15 * domain.dimension
    equalities = np.array([c.is_equality for c in plan.goals.constraints], dtype=bool)
    return OptimizationProblem(
        domain,
        function,
        np.repeat(equalities, widths[objective_count:]),
        objective_count=objective_count,
        preset=preset,
        scheme="auto" if spec.gradient == "exact" else spec.gradient,
        step=spec.step,
        min_precision=plan.evaluator.model.input_precision if plan.evaluator else 0.0,
        tolerance=spec.tolerance,
        budget=budget if spec.max_evaluations is None else spec.max_evaluations,
        max_iterations=spec.max_iterations,
    )


def run_search(
    spec: MinimizeSpec,
    plan: MinimizePlan,
    problem: OptimizationProblem,
    widths: list[int],
    context: Context,
) -> OptimizationSolution:
    is_bayesian = plan.method == "bayesian"
    settings = SolverSettings(
        plan.method,
        is_global=plan.is_global,
        allows_global_fallback=plan.is_inexpensive,
        starts=spec.starts,
        population=spec.population,
        initial=spec.initial,
        batch=spec.batch,
        symmetry=plan.symmetry,
        explicit_constraints=plan.build_explicit_constraints(widths) if is_bayesian else None,
    )
    total = int(problem.budget) if is_bayesian else None
    with context.track_progress("Designs", total) as progress_bar:
        problem.function = _wrap_with_progress(problem.function, progress_bar.add_completed)
        return solve_problem(problem, settings, context.create_rng("search"))


def _wrap_with_progress(function: BatchFunction, advance: Callable[[int], object]) -> BatchFunction:
    def evaluate_with_progress(points: Matrix) -> Matrix:
        values = function(points)
        advance(len(points))
        return values

    return evaluate_with_progress
