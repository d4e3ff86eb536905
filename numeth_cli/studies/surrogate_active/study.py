"""`surrogate active`: an emulator refined by active learning."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.algorithms.probability.sequences import Sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.surrogates.active_learning import TrainingData, run_active_learning
from numeth_cli.algorithms.surrogates.batch_acquisition import CandidateDomain
from numeth_cli.algorithms.surrogates.kriging import encode_features, expand_symmetry_group
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner
from numeth_cli.algorithms.surrogates.response_strategy import ResponseStrategy
from numeth_cli.arrays import Matrix
from numeth_cli.errors import RunError, SpecError, require_memory, suggest_choices
from numeth_cli.models.curves import Axis
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.names import strip_index
from numeth_cli.results.result import Result
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.data_source import (
    Experiment,
    ExperimentPlan,
    drop_failed_runs,
    evaluate_runs,
    read_experiment,
)
from numeth_cli.studies.common.factors import build_factors
from numeth_cli.studies.common.surrogates import auxiliary_data, budget, training
from numeth_cli.studies.common.surrogates.auxiliary_data import create_pending_runs
from numeth_cli.studies.common.surrogates.curve_fitting import (
    drop_curve_columns,
    select_fitted_curves,
)
from numeth_cli.studies.common.surrogates.fitted import validate_gaussian_process
from numeth_cli.studies.common.surrogates.report import build_surrogate_result
from numeth_cli.studies.common.surrogates.training import MIN_POINT_COUNT, SurrogatePlan
from numeth_cli.studies.study import Context, Study
from numeth_cli.studies.surrogate_active.curves import CurveStrategy
from numeth_cli.studies.surrogate_active.report import LearningResult, add_learning_history
from numeth_cli.studies.surrogate_active.spec import ActiveSpec

_DEFAULT_STEP_COUNT = 40
_TAIL_PROBABILITY = 1e-3  # at which the search for an optimum truncates unbounded inputs


@dataclass(frozen=True)
class ActiveLearningPlan(SurrogatePlan):
    """`training` holds the initial points that are still to be run."""

    space: InputSpace
    data: Experiment | None
    initial_count: int
    max_steps: int


def prepare(spec: ActiveSpec, context: Context) -> ActiveLearningPlan:
    if not spec.inputs or spec.model is None:
        message = "is missing; active learning needs `inputs` and a `model` to run"
        raise SpecError(message, "model" if spec.inputs else "inputs")
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    context.register_input_space(space)
    if not (factors := build_factors(space)):
        raise SpecError("nothing varies: give an input `low` and `high`, or `levels`", "inputs")
    training.check_feature_count(factors, "inputs")
    evaluator = context.create_evaluator(spec.model, space.shapes)
    outputs = evaluator.outputs or ()
    for name in spec.response or () if outputs else ():
        if strip_index(name) not in outputs:
            raise SpecError(
                f"the model has no output {name!r}; {suggest_choices(name, outputs)}", "response"
            )
    names = spec.response or [name for name in outputs if name not in evaluator.curves.axes]
    _check_responses(spec, names, is_final=False)

    data = None
    if spec.data is not None:
        data = read_experiment(spec.model_copy(update={"response": names}), space, context)
        auxiliary_data.require_same_factors(data.factors, space, "factors")
        data = auxiliary_data.align_runs_to_factors(data, factors)
    existing_x = np.empty((0, len(factors))) if data is None else data.x
    default_initial_count = 0 if data else max(10, 2 * len(factors) + 2)
    limit = budget.compute_training_budget(spec)
    initial_count = default_initial_count if spec.initial is None else spec.initial
    if spec.initial and not spec.reuse and spec.initial > limit:
        message = f"leaves {limit:,} training runs, but `initial` is {spec.initial:,}"
        raise SpecError(message, "max_evaluations")
    if not spec.reuse:  # which may include some of the initial points
        initial_count = int(min(initial_count, limit))
    max_steps = _DEFAULT_STEP_COUNT
    if spec.iterations is not None:
        max_steps = spec.iterations
    elif spec.max_evaluations is not None:
        max_steps = ceil(min(limit, budget.MAX_DEFAULT_RUN_COUNT) / spec.batch)
    max_point_count = len(existing_x) + int(min(initial_count + max_steps * spec.batch, limit))
    auxiliary_data.check_gp_size(max_point_count, "iterations", 2 * max(len(names), 1))
    require_memory(64 * spec.candidates * (len(factors) + 64), "the candidates", "candidates")
    if spec.batch > spec.candidates:
        raise SpecError(f"{spec.batch} is more than the {spec.candidates} candidates", "batch")

    sequence = Sobol(space.dimension, context.create_rng("initial"))
    x = np.vstack([existing_x, space.from_unit(sequence.generate_points(0, initial_count))])
    combined_plan = ExperimentPlan(
        create_pending_runs(factors, x), space, None, evaluator, spec.response or ()
    )
    for name in select_fitted_curves(spec, combined_plan):
        if spec.get_objective_sign() or data is not None:
            key = "acquisition" if data is None else "data"
            message = f"needs scalar responses, and {name} is a curve; set `response`"
            raise SpecError(message if data is None else f"{message}, or use `reuse`", key)
    combined_plan, group = training.prepare_symmetry(spec, combined_plan)
    is_unique = auxiliary_data.find_first_copies(factors, x, group) == np.arange(len(x))
    if is_unique.sum() < MIN_POINT_COUNT and not spec.reuse:
        message = (
            f"the first fit needs {MIN_POINT_COUNT} different points, and has {is_unique.sum()}"
        )
        raise SpecError(message, "max_evaluations" if initial_count == limit else "initial")
    initial_runs = create_pending_runs(factors, x[len(existing_x) :][is_unique[len(existing_x) :]])
    return ActiveLearningPlan(
        replace(combined_plan, runs=initial_runs),
        group,
        auxiliary_data.plan_test_runs(spec, combined_plan, group, context),
        auxiliary_data.plan_low_fidelity_runs(spec, combined_plan, group, context),
        space,
        data,
        initial_count,
        max_steps,
    )


def _collect_initial_runs(
    spec: ActiveSpec, plan: ActiveLearningPlan, context: Context
) -> Experiment:
    """Return `data`, the reused evaluations, and the initial points that are still needed."""
    runs, pending = plan.data, plan.training.runs
    count = min(len(pending.x), budget.compute_training_budget(spec))
    if reused := budget.read_reused_runs(plan, context):
        auxiliary_data.check_gp_size(len(reused.x), "reuse")
        runs = runs.append_rows(reused.x, reused.responses) if runs else reused
        if spec.initial is None:
            count = min(count, max(len(pending.x) - len(reused.x), 0))
        pending = budget.drop_known_points(pending, reused.x, plan)
    source = replace(plan.training, runs=pending.select_rows(np.arange(len(pending.x)) < count))
    if runs is None and not len(source.runs.x):
        raise SpecError("has no evaluations of this model to fit", "reuse")
    return budget.append_evaluations(runs, source) if runs else evaluate_runs(source)


def run(spec: ActiveSpec, plan: ActiveLearningPlan, context: Context) -> Result:
    runs = _collect_initial_runs(spec, plan, context)
    axes = select_fitted_curves(spec, plan.training)
    scalars = drop_curve_columns(runs, plan.training, axes).responses
    runs = replace(
        runs, responses={**scalars, **drop_curve_columns(runs, plan.training, {}).responses}
    )
    data = _to_training_data(runs)
    if (success_count := data.is_successful.sum()) < MIN_POINT_COUNT:
        raise RunError(
            f"the first fit needs {MIN_POINT_COUNT} points, and {success_count} runs succeeded"
        )
    # `drop_failed_runs` also rejects responses whose squares would overflow.
    columns = list(drop_failed_runs(runs.select_rows(data.is_successful), context).responses)
    _check_responses(spec, [*scalars, *axes], is_final=True)
    if plan.test and plan.test.evaluator and plan.training.evaluator:
        plan.test.evaluator.curves.copy_grids(plan.training.evaluator.curves)
    test = auxiliary_data.evaluate_test_runs(plan.test, columns, context)

    has_baseline = spec.compare and spec.acquisition != "sobol"
    assert plan.training.evaluator
    remaining = plan.training.evaluator.budget.remaining - spec.test_count
    remaining /= 2 if has_baseline else 1

    def run_strategy(
        strategy: ResponseStrategy, model: ExperimentPlan, label: str
    ) -> LearningResult:
        assert model.evaluator
        evaluator, limit = model.evaluator, model.evaluator.evaluations + remaining

        def evaluate(x: Matrix) -> tuple[Matrix, Matrix]:
            new = evaluate_runs(replace(model, runs=create_pending_runs(model.runs.factors, x)))
            progress_bar.add_completed(1)
            return new.x, np.column_stack([new.responses[name] for name in runs.responses])

        with context.track_progress(label, plan.max_steps) as progress_bar:
            final, reason = run_active_learning(
                strategy,
                evaluate,
                data,
                batch_size=spec.batch,
                get_remaining_evaluations=lambda: limit - evaluator.evaluations,
                max_steps=plan.max_steps,
            )
        responses = {name: final.y[len(runs.x) :, k] for k, name in enumerate(runs.responses)}
        all_runs = runs.append_rows(final.x[len(runs.x) :], responses)
        return LearningResult(strategy, all_runs, final, reason)

    with training.restrict_blas_threads(len(runs.x)):
        learners = training.create_learners(spec, plan, runs.factors, list(scalars), context)
        strategy = _build_strategy(spec, plan, test, learners, axes, columns, context)
        sobol = replace(strategy, acquisition="sobol")  # a copy that has not been fitted
        result, baseline = run_strategy(strategy, plan.training, "Steps"), None
        if has_baseline and spec.model is not None:
            evaluator = context.create_evaluator(spec.model, plan.space.shapes, counted=False)
            evaluator.curves.copy_grids(plan.training.evaluator.curves)
            baseline = run_strategy(sobol, replace(plan.training, evaluator=evaluator), "Baseline")
        successful_runs = drop_failed_runs(result.runs, context)
        fitted = strategy.fitted_curves | {
            name: validate_gaussian_process(learner, name, successful_runs, test, context)
            for name, learner in strategy.learners.items()
        }
    base = build_surrogate_result("gaussian_process", fitted, successful_runs, test, plan, context)
    return add_learning_history(base, result, baseline, spec.confidence, context)


def _to_training_data(runs: Experiment) -> TrainingData:
    return TrainingData.from_arrays(runs.x, np.column_stack(list(runs.responses.values())))


def _check_responses(spec: ActiveSpec, names: list[str], *, is_final: bool) -> None:
    """Until the model has run, its outputs may be unknown, or vectors of unknown size."""
    if spec.acquisition == "expected_improvement" and len(names) > 1:
        message = f"expected improvement needs one response: name one of {', '.join(names)}"
        raise SpecError(message, "response")
    for name in spec.target_error if isinstance(spec.target_error, dict) and names else ():
        if name not in names and (is_final or strip_index(name) not in names):
            message = f"{name!r} is not a response; {suggest_choices(name, names)}"
            raise SpecError(message, ("target_error", name))


def _build_strategy(
    spec: ActiveSpec,
    plan: ActiveLearningPlan,
    test: Experiment | None,
    learners: dict[str, ResponseLearner],
    axes: dict[str, Axis],
    column_names: list[str],
    context: Context,
) -> CurveStrategy:
    space, factors = plan.space, plan.training.runs.factors
    # Local refinement would otherwise follow an unbounded input to infinity.
    is_unbounded = ~np.isfinite([marginal.support for marginal in space.marginals]).T
    is_truncated = is_unbounded & bool(spec.get_objective_sign())
    low, high = np.where(
        is_truncated, [[_TAIL_PROBABILITY], [1 - _TAIL_PROBABILITY]], [[0.0], [1.0]]
    )
    low, high = np.maximum(low, ALMOST_ZERO), np.minimum(high, ALMOST_ONE)
    domain = CandidateDomain(
        factors,
        lambda unit: space.from_unit(np.clip(unit, low, high)),
        space.to_unit,
        expand_symmetry_group(factors, plan.symmetry_group),
        encode_features(factors, test.x if test else plan.training.runs.x[:0]),
        is_unbounded[0] | is_unbounded[1],
    )
    sequence = Sobol(space.dimension, context.create_rng("initial"))
    candidate_sequence = Sobol(space.dimension, context.create_rng("candidates"))
    stride = 1 << (spec.candidates - 1).bit_length()  # a power of two keeps each block balanced
    target = spec.target_error or {}
    options = spec.build_gp_options(plan.symmetry_group)
    return CurveStrategy(
        learners,
        spec.acquisition,
        domain,
        lambda step: candidate_sequence.generate_points(step * stride, spec.candidates),
        lambda offset: sequence.generate_points(plan.initial_count + offset, spec.candidates),
        _to_training_data(test) if test else None,
        target if isinstance(target, dict) else dict.fromkeys([*learners, *axes], target),
        spec.get_objective_sign(),
        axes,
        column_names,
        test,
        dict.fromkeys(axes, ResponseLearner(factors, options, log_output=False)),
    )


def count_evaluations(spec: ActiveSpec, plan: ActiveLearningPlan) -> EvaluationCount:
    strategy_count = 2 if spec.compare and spec.acquisition != "sobol" else 1
    added_count = strategy_count * plan.max_steps * spec.batch
    return EvaluationCount(len(plan.training.runs.x) + added_count + spec.test_count, "at most")


STUDY = Study(ActiveSpec, prepare, run, count_evaluations)
