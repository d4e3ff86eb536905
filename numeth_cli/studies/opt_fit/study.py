"""`opt fit`: parameters by least squares or maximum likelihood, with their standard errors."""

from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.optimization.least_squares.maximum_likelihood import maximize_likelihood
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.optimization.least_squares.search import (
    EXPENSIVE_FIT,
    INEXPENSIVE_FIT,
    MultistartOptions,
)
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.errors import RunError, SpecError, require_memory
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Result
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.report import build_emulator_table, summarize_emulator
from numeth_cli.studies.common.observations.dataset import Dataset, read_dataset
from numeth_cli.studies.common.observations.layout import infer_layout
from numeth_cli.studies.common.observations.likelihood import (
    OutputLikelihood,
    build_output_likelihood,
    list_referenced_names,
)
from numeth_cli.studies.common.observations.predictor import Predictor, build_predictor
from numeth_cli.studies.opt_fit.emulation import create_emulator, fit_emulator
from numeth_cli.studies.opt_fit.errors import build_fit_errors, build_series
from numeth_cli.studies.opt_fit.model_error import sample_parameter_shifts
from numeth_cli.studies.opt_fit.progress import track_best_fit
from numeth_cli.studies.opt_fit.report import build_report
from numeth_cli.studies.opt_fit.spec import FitSpec
from numeth_cli.studies.opt_fit.uncertainty import estimate_uncertainty
from numeth_cli.studies.study import Context, Study

_MIN_STARTS_PER_HIT = 4
_MIN_DIRECT_SETTINGS_PER_PARAMETER = 500  # With a smaller budget, an emulator replaces the model.
_MAX_SCAN_CELLS = 4_000_000
_MAX_INEXPENSIVE_JACOBIAN_SIZE = 200_000


@dataclass(frozen=True)
class FitPlan:
    dataset: Dataset
    likelihoods: list[OutputLikelihood]
    predictor: Predictor
    model: ResidualModel
    emulator: Emulator | None


def prepare(spec: FitSpec, context: Context) -> FitPlan:
    space = build_input_space(spec.inputs, unbounded=True)
    context.register_input_space(space)
    dataset = read_dataset(spec, spec.observations, context)
    likelihoods = [
        build_output_likelihood(name, item, dataset, space)
        for name, item in spec.observations.items()
    ]
    for c in space.coordinates:
        if c.integer or c.levels or c.uncertain:
            raise SpecError(
                "least squares needs a continuous parameter, with a `start` or a range; "
                "`bayes calibrate` takes distributions and levels",
                ("inputs", c.input),
            )
    referenced_names = list_referenced_names(spec.observations.values())
    error_space, space = _split_inputs(spec, space, referenced_names)
    errors = build_fit_errors(likelihoods, error_space)
    if not space.dimension:
        raise SpecError("has nothing to fit: give a parameter a `start` or a range", "inputs")
    for each in likelihoods:
        if each.sides is not None and each.sides.all() and "std" in each.parameters:
            message = "is missing, and cannot be estimated when every value is censored"
            raise SpecError(message, ("observations", each.name, "std"))
    min_observations = space.dimension + bool(errors.parameters)
    if dataset.observation_count < min_observations:
        message = (
            f"has {dataset.observation_count} observations, but estimating {space.dimension} "
            f"parameters and their errors needs at least {min_observations}"
        )
        raise SpecError(message, "data")
    require_memory(80 * dataset.observation_count * space.dimension, "the Jacobian", "data")
    predictor = build_predictor(spec.model, dataset, space.shapes, referenced_names, context)
    model = ResidualModel(
        space,
        lambda batch, tolerate: predictor(batch, tolerate_failures=tolerate),
        {each.name: build_series(each, error_space) for each in likelihoods},
        errors,
        is_analytic=predictor.is_expression_model,
        input_precision=predictor.evaluator.model.input_precision,
    )
    emulator = None
    if predictor.max_setting_count < _MIN_DIRECT_SETTINGS_PER_PARAMETER * space.dimension:
        emulator = create_emulator(spec, model, predictor, context)
    return FitPlan(dataset, likelihoods, predictor, model, emulator)


def _split_inputs(
    spec: FitSpec, space: InputSpace, error_names: set[str]
) -> tuple[InputSpace, InputSpace]:
    """Return the spaces of the errors' inputs and of the model's. Both have the constants."""
    fitted = {c.input for c in space.coordinates}
    error_inputs, model_inputs = (
        {name: each for name, each in spec.inputs.items() if name not in excluded}
        for excluded in (fitted - error_names, fitted & error_names)
    )
    return (
        build_input_space(error_inputs, unbounded=True),
        build_input_space(model_inputs, unbounded=True),
    )


def run(spec: FitSpec, plan: FitPlan, context: Context) -> Result:
    model, predictor, emulator = plan.model, plan.predictor, plan.emulator
    if emulator:
        goal = fit_emulator(emulator, model, predictor, context.create_rng("emulator goal"))
        fit, model, predictor = goal.fit, goal.model, goal.predictor
    else:
        if predictor.evaluator.is_replayable:
            model = track_best_fit(model, context.forecast)
        _check_start(replace(plan, model=model))
        fit = maximize_likelihood(model, _select_options(spec, plan), context.create_rng("starts"))
    shifts = sample_parameter_shifts(fit, model, predictor, context.create_rng("realizations"))
    conditions, rng = predictor.plotted_columns, context.create_rng("error parameters")
    layout, warn = infer_layout(plan.dataset, conditions), context.add_warning
    uncertainty = estimate_uncertainty(
        fit, model, plan.likelihoods, layout, spec.confidence, warn, rng
    )
    result = build_report(
        fit, uncertainty, shifts, model, plan.dataset, conditions, layout, spec.confidence, warn
    )
    if emulator is None:
        return result
    std_errors = np.array([result.values["parameters"][n].std_error for n in model.space.names])
    return replace(
        result,
        failure=goal.describe_failure(std_errors),
        values=result.values | {"surrogate": summarize_emulator(emulator)},
        tables=[*result.tables, build_emulator_table(emulator)],
    )


def _check_start(plan: FitPlan) -> None:
    model, table = plan.model, plan.dataset.table
    is_invalid = ~np.isfinite(model.compute_residuals(model.start))
    predictions = model.compute_predictions(model.start)
    outputs = plan.likelihoods, model.split_rows(is_invalid), model.split_rows(predictions)
    for each, mask, z in zip(*outputs, strict=True):
        for index in np.flatnonzero(mask)[:1]:
            raise RunError(
                f"at the start the model gives {each.name} = {z[index]:g} for row "
                f"{table.line_numbers[each.rows[index]]}, where {each.observed[index]:g} was "
                "observed; change the `start`, or exclude the row"
            )


def _select_options(spec: FitSpec, plan: FitPlan) -> MultistartOptions:
    options, row_count = EXPENSIVE_FIT, plan.dataset.observation_count
    is_small = row_count * plan.model.start.size <= _MAX_INEXPENSIVE_JACOBIAN_SIZE
    if plan.predictor.is_inexpensive and is_small:
        limits = EXPENSIVE_FIT.max_scan_points, INEXPENSIVE_FIT.max_scan_points
        scan_points = int(np.clip(_MAX_SCAN_CELLS // row_count, *limits))
        options = replace(INEXPENSIVE_FIT, max_scan_points=scan_points)
    if starts := spec.starts:
        options = replace(
            options,
            max_starts=starts,
            max_starts_after_scan=starts,
            required_hits=min(INEXPENSIVE_FIT.required_hits, starts // _MIN_STARTS_PER_HIT),
            max_scan_points=0 if starts == 1 else options.max_scan_points,
        )
    return replace(options, max_steps=spec.max_steps)


def count_evaluations(spec: FitSpec, plan: FitPlan) -> EvaluationCount:
    """A typical search and its profile scans, in Jacobians."""
    jacobian_count = 600 if plan.predictor.evaluator.is_inexpensive else 100
    return EvaluationCount(jacobian_count * (plan.model.space.dimension + 1), "about")


STUDY = Study(FitSpec, prepare, run, count_evaluations)
