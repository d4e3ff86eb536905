"""Optimise on one sample, validate on an independent one, and correct the constraints."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.optimization.minimize import resume_local_search
from numeth_cli.algorithms.optimization.presets import EXPENSIVE
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.optimization.stochastic.expansion import PolynomialExpansion
from numeth_cli.algorithms.optimization.stochastic.feasibility import ConstraintStatus
from numeth_cli.algorithms.optimization.stochastic.sample_sizes import SampleSizes
from numeth_cli.algorithms.optimization.stochastic.statistics import GROUP_COUNT
from numeth_cli.algorithms.optimization.stochastic.tail_proposal import TailProposal
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.responses import Model
from numeth_cli.studies.opt_minimize.search import build_problem, infer_noise_from_step, run_search
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.opt_minimize.uncertain.error_terms import estimate_goal_errors
from numeth_cli.studies.opt_minimize.uncertain.sampling import SampledResponses
from numeth_cli.studies.opt_minimize.uncertain.validation_sample import (
    ValidationSample,
    evaluate_validation_sample,
)
from numeth_cli.studies.opt_minimize.verification import verify_design
from numeth_cli.studies.study import Context

# The kinks of a sample statistic, where draws swap ranks or cross a threshold, act as noise.
_SAMPLE_PRECISION = 1e-6
_MAX_CORRECTIONS = 3
# Slack is corrected if it exceeds this fraction of the constraint's scale.
_MIN_RELATIVE_CORRECTION = 1e-3
_MIN_EVENT_COUNT = 10
# Importance draws on an emulator: to search for one objective or several, and to validate.
_EMULATED_SEARCH_SIZE, _EMULATED_PARETO_SIZE, _EMULATED_VALIDATION_SIZE = 8192, 1024, 65536
_EMULATED_DESIGNS_PER_VARIABLE = 300


@dataclass(frozen=True)
class EmulatedSampling:
    """An emulator in place of the model, with the proposal and the optimum from its training."""

    model: Model
    proposal: TailProposal
    start: Vector


def minimize_under_uncertainty(
    spec: MinimizeSpec,
    plan: MinimizePlan,
    context: Context,
    emulation: EmulatedSampling | None = None,
) -> MinimizeResult:
    """Search; repeat if an event is too rare for the sample or the expansion fails validation."""
    uncertainty, allows_expansion, evaluation_count = plan.uncertainty, not emulation, 0
    assert uncertainty is not None
    while True:
        uses_expansion = allows_expansion and uncertainty.should_use_expansion()
        sizes = uncertainty.compute_sample_sizes(uses_expansion=uses_expansion)
        if emulation:
            is_pareto = len(plan.goals.objectives) > 1
            size = spec.samples or (_EMULATED_PARETO_SIZE if is_pareto else _EMULATED_SEARCH_SIZE)
            sizes = SampleSizes(size, _EMULATED_VALIDATION_SIZE, _EMULATED_VALIDATION_SIZE, size)
        result, validation = _search_and_verify(
            spec, plan, context, sizes, emulation, evaluation_count, uses_expansion=uses_expansion
        )
        evaluation_count += result.formula_evaluations
        if result.verification is None or validation is None:
            return result
        events = uncertainty.goal_statistics.unconstrained_events
        probabilities = [result.verification.statistics[name].value for name in events]
        tail_probabilities = [min(p, 1 - p) for p in probabilities]
        if not result.is_expansion_valid and spec.estimator == "auto":
            allows_expansion = False
            context.add_warning(
                "The polynomial surrogate was inaccurate at its optimum, so the search was "
                "repeated on the model. `estimator: sample` skips the surrogate."
            )
        elif emulation or not uncertainty.update_min_probability(
            min(tail_probabilities, default=1.0)
        ):
            break
    draw_count = sizes.search
    for name, tail_probability in zip(events, tail_probabilities, strict=True):
        if tail_probability * draw_count < _MIN_EVENT_COUNT and not emulation:
            context.add_warning(
                f"Fewer than {_MIN_EVENT_COUNT} of the search's {draw_count:,} draws determine "
                f"{name} at this design, too few to estimate its gradient: raise `samples`."
            )
    context.register_input_space(uncertainty.get_space(plan.variables.describe_design(result.x)))
    estimate_errors = partial(
        estimate_goal_errors,
        validation,
        evaluator=plan.evaluator,
        rng=context.create_rng("model error"),
        confidence=spec.confidence,
    )
    verification = verify_design(validation, draw_count, spec.confidence, estimate_errors)
    return replace(result, verification=verification, formula_evaluations=evaluation_count)


def _search_and_verify(
    spec: MinimizeSpec,
    plan: MinimizePlan,
    context: Context,
    sizes: SampleSizes,
    emulation: EmulatedSampling | None,
    spent_count: int,
    *,
    uses_expansion: bool,
) -> tuple[MinimizeResult, ValidationSample | None]:
    """Search, then shift each constraint by its sampling discrepancy in validation and resume."""
    uncertainty, widths = plan.uncertainty, [1] * len(plan.widths)
    assert uncertainty is not None
    proposal = emulation.proposal if emulation else None
    draws, weights = uncertainty.draw_blocks(sizes.search, 1, context.create_rng("draws"), proposal)
    responses = SampledResponses(
        plan.variables,
        uncertainty.goal_statistics,
        emulation.model if emulation else plan.run_model,
        uncertainty.get_space,
        draws,
        PolynomialExpansion.from_space(uncertainty.initial_space, context.create_rng("expansion"))
        if uses_expansion
        else None,
        plan.is_inexpensive,
        weights,
    )
    problem = _build_sampled_problem(spec, plan, responses)
    if emulation:
        problem.domain = replace(problem.domain, start=emulation.start)
        problem.budget = (
            _EMULATED_DESIGNS_PER_VARIABLE
            * (problem.domain.dimension + 1)
            * problem.objective_count
        )
    elif spec.max_evaluations is not None:
        spent_count = plan.evaluator.budget.spent if plan.evaluator else spent_count
        problem.budget = _count_affordable_designs(
            spec.max_evaluations, spent_count, responses, sizes
        )
    solution = run_search(spec, plan, problem, widths, context)
    corrections = _MAX_CORRECTIONS * (solution.front is None and plan.method != "bayesian")
    for attempt in range(1 + corrections):
        evaluation_count = problem.evaluations * sizes.search
        result = MinimizeResult(plan, problem, solution, responses, widths, evaluation_count)
        if not result.is_defined:
            return result, None
        rng = context.create_rng("check", uses_expansion, attempt)
        draws, weights = uncertainty.draw_blocks(sizes.validation, GROUP_COUNT, rng, proposal)
        validation = evaluate_validation_sample(responses, result.x, draws, sizes, rng, weights)
        verification = verify_design(validation, sizes.search, spec.confidence)
        evaluation_count += (1 + attempt) * sizes.validation
        result = replace(result, verification=verification, formula_evaluations=evaluation_count)
        statuses = [checked.verdict for checked in verification.constraints]
        states = zip(result.constraints, statuses, strict=True)
        binding = [state.active or status is not ConstraintStatus.HOLDS for state, status in states]
        if not validation.is_expansion_valid(binding, is_vertex=result.is_vertex):
            return replace(result, is_expansion_valid=False), validation
        offsets = _compute_constraint_offsets(result, validation.evaluate_search_goals())
        if not offsets.any():
            break
        if attempt == corrections:
            is_violated = ConstraintStatus.VIOLATED in statuses
            return replace(
                result, is_expansion_valid=not (uses_expansion and is_violated)
            ), validation
        responses.offsets += offsets
        problem.shift_values(offsets)
        solution = resume_local_search(problem, solution)
    return result, validation


def _count_affordable_designs(
    limit: int, spent_count: int, responses: SampledResponses, sizes: SampleSizes
) -> int:
    """Return the designs that `max_evaluations` = `limit` allows, besides every validation."""
    runs_per_design = len(responses.run_points)
    reserved = spent_count + (1 + _MAX_CORRECTIONS) * sizes.validation_runs
    required = reserved + (responses.variables.domain.dimension + 2) * runs_per_design
    if limit < required:
        raise RunError(
            f"max_evaluations = {limit:,} counts model runs, and sampling needs at least "
            f"{required:,}: {runs_per_design:,} for each design. Raise it, or remove it. A "
            "surrogate takes far fewer, and needs a `model`, bounds on every variable, and `auto` "
            "as `method` and `estimator`"
        )
    return (limit - reserved) // runs_per_design


def _build_sampled_problem(
    spec: MinimizeSpec, plan: MinimizePlan, responses: SampledResponses
) -> OptimizationProblem:
    problem = build_problem(spec, plan, responses, [1] * len(plan.widths), EXPENSIVE)
    is_measured = not plan.is_inexpensive and plan.method != "bayesian"
    noise = infer_noise_from_step(spec) or (
        responses.estimate_model_noise() if is_measured else 0.0
    )
    if spec.gradient == "auto" and not plan.is_inexpensive and noise <= 10 * _SAMPLE_PRECISION:
        problem.scheme = "forward"  # Its error is well below that of the sample.
    problem.set_precision(max(noise, _SAMPLE_PRECISION), is_final=True)
    return problem


def _compute_constraint_offsets(result: MinimizeResult, validated_values: Vector) -> Vector:
    """Return offsets (m,) for constraints that validation finds violated, or active but slack."""
    assert result.verification is not None
    problem, search_values = result.problem, result.solution.optimum.values
    statuses = np.array([checked.verdict for checked in result.verification.constraints], dtype=str)
    discrepancies = (validated_values - search_values)[problem.objective_count :]
    is_violated = np.isin(statuses, (ConstraintStatus.DOUBTFUL, ConstraintStatus.VIOLATED))
    is_violated &= not problem.is_infeasible(search_values)
    is_active = np.array([state.active for state in result.constraints], dtype=bool)
    has_slack = (statuses == ConstraintStatus.HOLDS) & is_active
    has_slack &= discrepancies < -_MIN_RELATIVE_CORRECTION * problem.constraint_scales
    # A discrete input's probability jumps at the limit, so the search's slack must not cross it.
    margin = 3 * problem.feasibility_tolerance * problem.constraint_scales * ~problem.equalities
    offsets = np.select([is_violated, has_slack], [discrepancies + margin, discrepancies], 0.0)
    return np.append(np.zeros(problem.objective_count), np.nan_to_num(offsets))
