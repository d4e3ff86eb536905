"""`surrogate fit`: an emulator of each response, from a table or from a model and a design."""

from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.designs.latin_hypercube import build_latin_design
from numeth_cli.algorithms.surrogates.curve_surrogate import ModeFitter
from numeth_cli.algorithms.surrogates.response_model import ResponseLearner
from numeth_cli.algorithms.surrogates.training_region import TrainingRegion
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError, SpecError, suggest_choices
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results.result import Result
from numeth_cli.studies.common.data_source import (
    Experiment,
    drop_failed_runs,
    evaluate_runs,
    plan_experiment,
    require_budget,
)
from numeth_cli.studies.common.designs.spec import LatinHypercube
from numeth_cli.studies.common.surrogates import auxiliary_data, budget, curve_fitting, training
from numeth_cli.studies.common.surrogates.fitted import FittedResponse, validate_gaussian_process
from numeth_cli.studies.common.surrogates.report import build_surrogate_result
from numeth_cli.studies.common.surrogates.training import MIN_POINT_COUNT, SurrogatePlan
from numeth_cli.studies.study import Context, Study
from numeth_cli.studies.surrogate_fit import chaos
from numeth_cli.studies.surrogate_fit.spec import FitSpec
from numeth_cli.tables.reader import read_table


def prepare(spec: FitSpec, context: Context) -> SurrogatePlan:
    limit = budget.compute_training_budget(spec)
    if has_default_design := _has_default_design(spec):
        count = 0 if spec.max_evaluations is None else min(int(limit), budget.MAX_DEFAULT_RUN_COUNT)
        spec = spec.model_copy(update={"design": LatinHypercube(method="lhs", runs=count or 1)})
    plan = plan_experiment(spec, context)
    if has_default_design:
        plan = replace(plan, runs=plan.runs.select_rows(np.arange(count)))
    curve_fitting.select_fitted_curves(spec, plan)
    plan, group = training.prepare_symmetry(spec, plan)
    if plan.evaluator is not None:
        plan = replace(plan, runs=training.drop_symmetric_duplicates(plan.runs, group, context))
    runs, key = plan.runs, "data" if spec.data else "design"
    training.check_feature_count(runs.factors, "factors" if spec.factors else "inputs")
    if spec.method == "gaussian_process":
        response_count = len(runs.responses) or len(plan.response) or 1
        auxiliary_data.check_gp_size(
            len(runs.x), key, response_count * (2 if spec.low_fidelity else 1)
        )
    elif len(runs.x) > chaos.MAX_POINT_COUNT:
        message = f"{len(runs.x):,} points exceed the limit of {chaos.MAX_POINT_COUNT:,}: use fewer"
        raise SpecError(message, key)
    if spec.data or not spec.reuse:
        require_budget(plan, spec.test_count)
        if (distinct_count := _count_distinct_points(runs)) < MIN_POINT_COUNT:
            message = f"a fit needs {MIN_POINT_COUNT} different points, and has {distinct_count}"
            raise SpecError(message, "max_evaluations" if has_default_design else key)
    test = auxiliary_data.plan_test_runs(spec, plan, group, context)
    low_fidelity = auxiliary_data.plan_low_fidelity_runs(spec, plan, group, context)
    return SurrogatePlan(plan, group, test, low_fidelity, noise_stds=_read_noise_stds(spec, runs))


def _read_noise_stds(spec: FitSpec, runs: Experiment) -> dict[str, Vector]:
    if spec.data is None or not (columns := spec.noise_std):
        return {}
    if isinstance(columns, str):
        if len(runs.responses) > 1:
            message = "names one column for several responses; write {response: column, ...}"
            raise SpecError(message, "noise_std")
        columns = dict.fromkeys(runs.responses, columns)
    table, stds = read_table(spec.data, "noise_std"), {}
    table = table.select_rows(np.flatnonzero(np.isin(table.line_numbers, runs.rows)))
    for name, column in columns.items():
        if name not in runs.responses:
            message = f"is not a response; {suggest_choices(name, runs.responses)}"
            raise SpecError(message, ("noise_std", name))
        stds[name] = table.read_numbers(column)
        for row in np.flatnonzero(stds[name] < 0)[:1]:
            raise table.create_cell_error(int(row), column, "a std cannot be negative")
    return stds


def _has_default_design(spec: FitSpec) -> bool:
    """Whether `max_evaluations` and `reuse` decide the runs; a cap of 0 overrides any `design`."""
    if spec.model is None or spec.data is not None:
        return False
    if spec.design is None:
        return bool(spec.reuse) or spec.max_evaluations is not None
    return spec.max_evaluations == 0


def _collect_runs(spec: FitSpec, plan: SurrogatePlan, context: Context) -> Experiment:
    """Return the reused evaluations, and the design's runs that they do not include."""
    source, reused = plan.training, budget.read_reused_runs(plan, context)
    if source.evaluator is None or source.space is None:
        return source.runs
    pending = source.runs
    if reused is not None and _has_default_design(spec) and len(pending.x):
        existing = np.clip(source.space.to_unit(reused.x), 0, 1)
        count, dimension = pending.x.shape
        unit = build_latin_design(count, dimension, context.create_rng("design"), existing=existing)
        pending = replace(pending, x=source.space.from_unit(unit))
    if reused is not None and not source.evaluator.model.is_stochastic:
        pending = budget.drop_known_points(pending, reused.x, plan)
    source = replace(source, runs=pending)
    require_budget(source, spec.test_count)
    if reused is None:
        if not len(pending.x):
            raise SpecError("has no evaluations of this model to fit", "reuse")
        return evaluate_runs(source)
    if spec.method == "gaussian_process":
        auxiliary_data.check_gp_size(len(reused.x) + len(pending.x), "reuse")
    return budget.append_evaluations(reused, source)


def run(spec: FitSpec, plan: SurrogatePlan, context: Context) -> Result:
    runs = drop_failed_runs(_collect_runs(spec, plan, context), context)
    if (distinct_count := _count_distinct_points(runs)) < MIN_POINT_COUNT:
        raise RunError(
            f"a fit needs {MIN_POINT_COUNT} different points, and {distinct_count} succeeded"
        )
    axes = curve_fitting.select_fitted_curves(spec, plan.training)
    runs = curve_fitting.drop_curve_columns(runs, plan.training, {})
    scalars = curve_fitting.drop_curve_columns(runs, plan.training, axes)
    if plan.test and plan.test.evaluator and plan.training.evaluator:
        plan.test.evaluator.curves.copy_grids(plan.training.evaluator.curves)
    test = auxiliary_data.evaluate_test_runs(plan.test, list(runs.responses), context)
    with training.restrict_blas_threads(len(runs.x)):
        fitted = {
            name: curve_fitting.fit_curve_modes(
                name, axis, _create_mode_fitter(spec, plan, runs), runs.responses, test
            )
            for name, axis in axes.items()
        }
        if spec.method == "gaussian_process":
            fitted |= _fit_gaussian_processes(spec, plan, scalars, test, context)
        elif scalars.responses:
            fitted |= chaos.fit_pce_surrogates(
                scalars, test, plan.training, spec.confidence, context
            )
    return build_surrogate_result(spec.method, fitted, runs, test, plan, context)


def _create_mode_fitter(spec: FitSpec, plan: SurrogatePlan, runs: Experiment) -> ModeFitter:
    if spec.method == "pce":
        return chaos.create_mode_fitter(runs, plan.training.space)
    factors = TrainingRegion.from_points(runs.factors, runs.x, plan.symmetry_group).factors
    learner = ResponseLearner(factors, spec.build_gp_options(plan.symmetry_group), log_output=False)
    return curve_fitting.ProcessFitter(learner, runs.x, runs.factors)


def _fit_gaussian_processes(
    spec: FitSpec, plan: SurrogatePlan, runs: Experiment, test: Experiment | None, context: Context
) -> dict[str, FittedResponse]:
    # Length scales are relative to the data's extent, which may be far below the declared ranges.
    bounded_factors = TrainingRegion.from_points(runs.factors, runs.x, plan.symmetry_group).factors
    learners = training.create_learners(spec, plan, bounded_factors, list(runs.responses), context)
    auxiliary_data.check_gp_size(len(runs.x), "response", len(learners))
    fitted = {}
    with context.track_progress("Fitting", len(learners)) as progress_bar:
        for name, y in runs.responses.items():
            learner, stds = learners[name], plan.noise_stds.get(name)
            learner = (
                learner.fit(runs.x, y) if stds is None else learner.fit_with_noise(runs.x, y, stds)
            )
            fitted[name] = validate_gaussian_process(learner, name, runs, test, context)
            progress_bar.add_completed(1)
    return fitted


def _count_distinct_points(runs: Experiment) -> int:
    return len(np.unique(auxiliary_data.find_first_copies(runs.factors, runs.x, None)))


def count_evaluations(spec: FitSpec, plan: SurrogatePlan) -> EvaluationCount:
    return EvaluationCount(len(plan.training.runs.x) + spec.test_count)


STUDY = Study(FitSpec, prepare, run, count_evaluations)
