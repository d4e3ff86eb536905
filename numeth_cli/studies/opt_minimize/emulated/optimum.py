"""The optimum or the Pareto front of an emulated model without uncertain inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.optimization.minimize import OptimizationSolution
from numeth_cli.algorithms.optimization.presets import EXPENSIVE
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.algorithms.optimization.search.discrete import minimize_mixed_integer
from numeth_cli.algorithms.optimization.search.nsga2 import extract_front, minimize_nsga2
from numeth_cli.arrays import Matrix
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.opt_minimize.emulated.deterministic import DeterministicGoal
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.responses import DeterministicResponses
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.study import Context

# A design without a run must improve on the best run by this fraction of the objective's spread.
_MIN_PREDICTED_GAIN = 1e-3
_DESIGNS_PER_VARIABLE = 1000  # in the final local searches
_FRONT_SIZE, _GENERATION_COUNT, _OFFSPRING_COUNT = 200, 40, 256


def prepare_emulated_search(
    spec: MinimizeSpec, plan: MinimizePlan, context: Context
) -> Callable[[], MinimizeResult]:
    assert plan.evaluator is not None
    goal, variables = DeterministicGoal(spec, plan, context.create_rng("search")), plan.variables
    region = Region(
        goal.domain.dimension, lambda u: variables.to_batch(goal.map_to_feasible_designs(u.copy()))
    )
    emulator = Emulator(spec, context, plan.evaluator, region, plan.goals.names)
    return partial(_minimize_on_emulator, goal, emulator)


def _minimize_on_emulator(goal: DeterministicGoal, emulator: Emulator) -> MinimizeResult:
    """Train the emulator, and choose between its runs and the minimisers of its upper bounds."""
    spec, plan, variables = goal.spec, goal.plan, goal.plan.variables
    emulator.train_surrogate(goal, max_evaluations=plan.max_runs or 0, initial_design=spec.initial)

    responses = goal.create_responses()
    problem, bounds = goal.create_problem(responses), goal.create_problem(goal.predict_upper_bounds)
    problem.preset = EXPENSIVE
    problem.constraint_scales = bounds.constraint_scales = goal.spreads[goal.objective_count :]
    runs = goal.designs[goal.find_runs(variables.to_batch(goal.designs)) >= 0]
    for x in runs:
        problem.evaluate_point(x)
        problem.record_best()
    optimum, front = problem.get_best_result(TerminationReason.SEARCHED), None
    with np.errstate(all="ignore"):
        if goal.objective_count == 1:
            with bounds.restrict_budget(_DESIGNS_PER_VARIABLE * goal.domain.dimension):
                minimize_mixed_integer(bounds, goal.incumbent)
            predicted = bounds.get_best_result(TerminationReason.SEARCHED)
            gain = (optimum.values[0] - predicted.values[0]) / goal.spreads[0]
            is_better = gain > _MIN_PREDICTED_GAIN or not optimum.termination.is_success
            # Without a feasible run, a doubtful prediction and its intervals are the best evidence.
            is_credible = (
                goal.is_credible(predicted.x[None])[0] or not optimum.termination.is_success
            )
            if predicted.termination.is_success and is_better and is_credible:
                problem.constraint_scales = bounds.constraint_scales
                optimum = replace(predicted, values=responses(predicted.x[None])[0])
        else:
            size = spec.population or _FRONT_SIZE
            evolved = _evolve_front(goal, bounds, size)
            designs = np.vstack([runs, evolved[goal.is_credible(evolved)]])
            front = extract_front(problem, designs, responses(designs)).select_spread(size)
            if len(front.x):
                x, values = front.x[front.compromise_index], front.values[front.compromise_index]
                optimum = OptimizeResult(x, values, TerminationReason.SEARCHED)
            else:
                optimum, front = problem.get_best_result(TerminationReason.INFEASIBLE), None

    evaluator, batch = emulator.evaluator, variables.to_batch(optimum.x[None])
    row = goal.find_runs(batch)[0]
    if front is None and row >= 0 and not emulator.original.model.is_stochastic:
        evaluator = emulator.original
        if run := emulator.runs.outputs_by_row.get(row):  # With outputs that are not emulated.
            outputs = evaluator.add_derived_outputs(batch, run)
            responses = DeterministicResponses(
                variables, plan.goals, lambda _: outputs, None, [*goal.widths]
            )
    solution = OptimizationSolution(optimum, is_global=True, front=front)
    plan_used = replace(plan, evaluator=evaluator, formulas=None)
    return MinimizeResult(
        plan_used, problem, solution, responses, goal.widths, 0, emulator=emulator
    )


def _evolve_front(goal: DeterministicGoal, bounds: OptimizationProblem, size: int) -> Matrix:
    """Grow an archive of non-dominated designs, by mutation and by interpolating neighbours."""
    domain, designs = goal.domain, goal.parents
    if (goal.equalities & goal.is_modelled).any():  # Only a local search can satisfy these.
        bounds.budget = _DESIGNS_PER_VARIABLE * 10 * domain.dimension
        size = min(size, EXPENSIVE.nsga2_population)
        return minimize_nsga2(bounds, goal.rng, size, refine=True).x
    for _ in range(_GENERATION_COUNT):
        u = domain.to_unit(designs)
        drawn = u[goal.rng.integers(len(u), size=(_OFFSPRING_COUNT, 2 + len(u) // 10))]
        offsets = drawn[:, 1:] - drawn[:, :1]
        nearest = offsets[np.arange(_OFFSPRING_COUNT), (offsets**2).sum(axis=2).argmin(axis=1)]
        fractions = goal.rng.uniform(-0.5, 1, (_OFFSPRING_COUNT, 1))
        children, is_feasible = goal.project_points(
            np.clip(drawn[:, 0] + fractions * nearest, 0, 1)
        )
        mutants = goal.generate_candidates(_OFFSPRING_COUNT, designs)
        x = np.vstack([designs, domain.from_unit(np.vstack([children[is_feasible], mutants]))])
        values = bounds.evaluate(x)
        front = extract_front(bounds, x, values).select_spread(size)
        designs = front.x if len(front.x) else x[bounds.rank_points(values)[:1]]
    return front.x
