"""`rsm fit`: a polynomial response surface for each response, with diagnostics and optima."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import sqrt
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.region import Region
from numeth_cli.algorithms.regression import learning_curves
from numeth_cli.algorithms.regression.polynomial_fit import PolynomialFit
from numeth_cli.algorithms.surrogates.between_level_variance import estimate_saturated_factor_errors
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.models.kinds.surrogate.storage import FILE_NAME, StoredSurrogate, Validation
from numeth_cli.results import Answer, Columns, Figure, Result
from numeth_cli.studies.common.data_source import (
    Experiment,
    ExperimentPlan,
    prepare_experiment,
    run_experiment,
)
from numeth_cli.studies.common.factors import tabulate_settings
from numeth_cli.studies.common.regions import build_constraint_test
from numeth_cli.studies.common.transforms import (
    get_response_option,
    require_known_responses,
    require_transformable,
)
from numeth_cli.studies.rsm_fit import figures, report
from numeth_cli.studies.rsm_fit.analysis import ResponseAnalysis, analyze_response
from numeth_cli.studies.rsm_fit.compromise import Compromise, require_goal_names
from numeth_cli.studies.rsm_fit.fields import build_response_fields
from numeth_cli.studies.rsm_fit.fitting import fit_responses, plan_bases, plan_basis
from numeth_cli.studies.rsm_fit.spec import FitSpec
from numeth_cli.studies.study import Context, Study
from numeth_cli.text_format import join_words

MAX_WRITTEN_ROWS = 10_000
"""Row limit of residuals.csv for an inexpensive model, whose runs the seed reproduces."""
MAX_PLOTTED_RESPONSES = 4
CONFIRMATION_RUN_COUNT = 3


@dataclass(frozen=True)
class ResponseSurfacePlan:
    source: ExperimentPlan
    region: Region


def prepare(spec: FitSpec, context: Context) -> ResponseSurfacePlan:
    source = prepare_experiment(spec, context)
    runs = source.runs
    if context.options.get("sheet") and not spec.goals:
        raise SpecError(
            "holds confirmation runs of the best compromise: add `goals`", location="--sheet"
        )
    if spec.data:
        _require_response_names(spec, runs)
        for name, y in runs.responses.items():
            require_transformable(
                get_response_option(spec.transform, name, "none"), name, y, runs.rows
            )
    # A model's responses may be unknown until it has run.
    named = [n for option in (spec.terms, spec.degree) if isinstance(option, dict) for n in option]
    if not list(plan_bases(spec, runs, list(runs.responses) or named)):
        plan_basis(spec, None, runs)
    return ResponseSurfacePlan(source, _build_region(spec, source))


def _require_response_names(spec: FitSpec, runs: Experiment) -> None:
    require_known_responses(spec, ("terms", "degree", "transform"), runs.responses)
    require_goal_names(spec, runs, list(runs.responses))


def _build_region(spec: FitSpec, source: ExperimentPlan) -> Region:
    runs, constants = source.runs, source.space.constants if source.space else {}
    constraints = runs.constraints if spec.constraints is None else spec.constraints
    try:
        test = build_constraint_test(constraints, runs.factors, constants, "constraints")
    except SpecError:
        if spec.constraints is not None:
            raise
        listing = join_words(constraint.text for constraint in constraints)
        message = f"the sheet's constraints ({listing}) name more than the factors"
        raise SpecError(
            f"{message}: restate them under `constraints`, or write `constraints: []`", "data"
        ) from None
    continuous = {factor.name for factor in runs.factors if factor.continuous}
    for index, constraint in enumerate(spec.constraints or ()):
        if (
            (sides := constraint.split_comparison())
            and sides[1] == "=="
            and constraint.names & continuous
        ):
            message = "must be an inequality: give a narrow band, or a constant sum as `mixture`"
            raise SpecError(message, ("constraints", index))
    region = Region(runs.factors, runs.mixture, test)
    if test and not len(region.sample_points(np.random.default_rng(0), runs.x)[0]):
        raise SpecError("no setting within the bounds was found that meets them", "constraints")
    return region


def run(spec: FitSpec, plan: ResponseSurfacePlan, context: Context) -> Result:
    runs = plan.source.runs if spec.data else run_experiment(plan.source, context)
    _require_response_names(spec, runs)
    try:
        fits = fit_responses(spec, runs, context)
    except SpecError as error:
        if len(runs.x) == len(plan.source.runs.x):
            raise
        raise RunError(f"without the failed runs, {error.message}") from None
    analyses, from_model = [], spec.data is None
    for fitted in fits:
        analysis = analyze_response(fitted, plan.region, spec.confidence, from_model=from_model)
        analyses.append(_compare_bases(analysis, context) if spec.compare else analysis)
        for warning in report.iter_fit_warnings(analysis, spec.confidence, from_model=from_model):
            context.add_warning(warning)
    result = _build_result(spec, plan, runs, analyses)
    if not spec.goals:
        return result
    compromise = Compromise(spec, runs, plan.region, analyses)
    decision, sheet = compromise.build_result(context), context.options.get("sheet")
    return replace(
        result,
        values=result.values | decision.values,
        headline=[*decision.headline, *result.headline],
        tables=[*decision.tables, *result.tables],
        figures=[*decision.figures, *result.figures],
        answers=[*result.answers, *decision.answers],
        exports={sheet: _build_confirmation_sheet(runs, compromise.x)} if sheet else {},
    )


def _compare_bases(analysis: ResponseAnalysis, context: Context) -> ResponseAnalysis:
    fit, runs, y = analysis.fit, analysis.runs, analysis.transformed.values
    if runs.blocks is not None and fit.block_effects.size:
        y = y - fit.block_effects[np.unique(runs.blocks, return_inverse=True)[1]]
    basis, rng = fit.polynomial.basis, context.create_rng("subsets")
    by_rows = learning_curves.compare_by_row_count(basis, runs.x, y, rng)
    by_degree = learning_curves.compare_by_degree(basis, runs.x, y)
    return replace(analysis, degree_comparisons=tuple(by_degree), row_comparisons=tuple(by_rows))


def _build_confirmation_sheet(runs: Experiment, x: Vector) -> Columns:
    settings = tabulate_settings(runs.factors, np.tile(x, (CONFIRMATION_RUN_COUNT, 1)))
    return settings | dict.fromkeys(runs.responses, np.full(CONFIRMATION_RUN_COUNT, np.nan))


def _build_result(
    spec: FitSpec, plan: ResponseSurfacePlan, runs: Experiment, analyses: Sequence[ResponseAnalysis]
) -> Result:
    source = plan.source
    fields = {a.response: build_response_fields(a, spec.confidence) for a in analyses}
    is_single_response = len(analyses) == 1
    numeric_factors = [factor for factor in runs.factors if not factor.categorical]
    coding = {f.symbol: {"center": f.center, "half_range": f.half_range} for f in numeric_factors}
    response_fields = {"response": analyses[0].response, **fields[analyses[0].response]}
    values = (
        runs.get_result_fields()
        | (response_fields if is_single_response else {"responses": fields})
        | {"coding": coding}
    )
    if mixture := runs.mixture:
        components = [runs.factors[j].name for j in mixture.columns]
        values["mixture"] = {"components": components, "total": mixture.total}
        values["coding"] = {name: c for name, c in coding.items() if name not in components}
    written_row_count = (
        MAX_WRITTEN_ROWS if source.evaluator and source.evaluator.is_inexpensive else len(runs.x)
    )
    if written_row_count < len(runs.x):
        values["rows_written"] = written_row_count
    fitted = {a.response: _serialize_fit(a.fit, a.runs) for a in analyses}
    constants = source.space.constants if source.space and source.evaluator else {}
    prefixes = (
        [""] if is_single_response else [f"responses.{name}." for name in fields if "." not in name]
    )
    plots = list[Figure]()
    for i, analysis in enumerate(analyses[:MAX_PLOTTED_RESPONSES], start=1):
        suffix = "" if is_single_response else f"-{i}"
        plots += figures.iter_figures(analysis, plan.region, spec.confidence, suffix)
    return Result(
        values,
        [report.format_headline(analysis) for analysis in analyses],
        [table for a in analyses for table in report.iter_tables(a, fields[a.response])],
        plots,
        {
            "coefficients.csv": _build_coefficient_table(fields),
            "residuals.csv": _build_residual_table(runs, analyses, written_row_count),
            FILE_NAME: StoredSurrogate("polynomial", runs.factors, fitted, constants).write,
        },
        [Answer(prefix + "r2", atol=1e-9) for prefix in prefixes]
        + [
            Answer(prefix + "best", 1e-6 if plan.region.is_box else 1e-4, 1e-6)
            for prefix in prefixes
        ],
    )


def _serialize_fit(fit: PolynomialFit, runs: Experiment) -> dict[str, Any]:
    n = len(runs.x)
    validation = Validation(n, sqrt(fit.press / n), sqrt(fit.total_sum_of_squares / n))
    level_errors = estimate_saturated_factor_errors(fit.polynomial, runs.factors, runs.x)
    gaps = {"gaps": [asdict(error) for error in level_errors]}
    return fit.polynomial.to_data() | validation.to_data() | gaps


def _build_coefficient_table(fields: dict[str, dict[str, Any]]) -> dict[str, list[Any]]:
    rows = [
        {"response": response, "units": units, "term": term, **coefficient}
        for response, response_fields in fields.items()
        for units, key in (("natural", "coefficients"), ("coded", "coded_coefficients"))
        for term, coefficient in response_fields[key].items()
    ]
    return {column: [row[column] for row in rows] for column in rows[0]}


def _build_residual_table(
    runs: Experiment, analyses: Sequence[ResponseAnalysis], written_row_count: int
) -> dict[str, Array]:
    columns = runs.select_rows(np.arange(min(written_row_count, len(runs.x)))).to_table()
    for analysis in analyses:
        name, label, fit = analysis.response, analysis.transformed.label, analysis.fit
        own_columns = {
            f"{name} fitted": fit.polynomial.to_original_units(
                analysis.transformed.values - fit.residuals
            ),
            f"{label} residual": fit.residuals,
            f"{label} left-out residual": fit.leave_one_out_errors,
        }
        measured = np.flatnonzero(np.isfinite(columns[name]))
        for header, values in own_columns.items():
            columns[header] = np.full(len(columns[name]), np.nan)
            columns[header][measured] = values[: len(measured)]
    return columns


def count_evaluations(spec: FitSpec, plan: ResponseSurfacePlan) -> EvaluationCount:
    return EvaluationCount(len(plan.source.runs.x))


STUDY = Study(FitSpec, prepare, run, count_evaluations)
