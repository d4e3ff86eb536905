"""`doe design`: plan the runs; with a model, also make them and analyse the effects."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.regression.contrasts import LayoutError, ModelLayout, select_layout
from numeth_cli.errors import SpecError
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Answer, Columns, Result
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import reject_unused_vectors
from numeth_cli.studies.common.data_source import (
    Experiment,
    ExperimentPlan,
    drop_failed_runs,
    evaluate_runs,
    make_unique_name,
    plan_runs,
    require_budget,
)
from numeth_cli.studies.common.designs.design import Design, build_design
from numeth_cli.studies.common.designs.spec import DesignSpec
from numeth_cli.studies.common.regions import CONSTRAINTS_COLUMN, format_sheet_constraints
from numeth_cli.studies.doe_design.fields import compute_design_properties
from numeth_cli.studies.doe_design.figures import build_scatter_matrix
from numeth_cli.studies.doe_design.report import format_headline, iter_design_warnings, iter_tables
from numeth_cli.studies.doe_design.spec import DesignStudySpec
from numeth_cli.studies.study import Context, Study
from numeth_cli.tables.reader import DataTable


@dataclass(frozen=True)
class DesignPlan:
    design: Design
    space: InputSpace
    source: ExperimentPlan
    power: Result


def prepare(spec: DesignStudySpec, context: Context) -> DesignPlan:
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    context.register_input_space(space)
    for name in set(spec.response or ()) & {*space.shapes, *space.names}:
        raise SpecError(f"{name} is an input: give the response a name of its own", "response")
    evaluator = context.create_evaluator(spec.model, space.shapes) if spec.model else None
    if evaluator is None or evaluator.formulas is not None:
        model_names = evaluator.formulas.names if evaluator and evaluator.formulas else ()
        reject_unused_vectors(spec.inputs, {*model_names, *_get_constraint_names(spec.design)})
    max_runs = inf if spec.max_evaluations is None else spec.max_evaluations
    design = build_design(spec.design, space, context, max_runs, spec.mixture)
    source = plan_runs(design, space, evaluator, spec.response or ())
    require_budget(source)
    if spec.interactions is not None and not design.mixture:
        try:
            _select_layout(spec, source.runs)
        except LayoutError as error:
            message = f"{error}: lower `interactions`, or choose a larger design"
            raise SpecError(message, "interactions") from None
    power = Result({}, [])
    if spec.power:
        # Imported here because it loads SciPy.
        from numeth_cli.studies.doe_design.power import compute_power

        power = compute_power(spec, design, source.runs)
    return DesignPlan(design, space, source, power)


def _get_constraint_names(design: DesignSpec) -> set[str]:
    return {
        name for formula in getattr(design, "constraints", None) or () for name in formula.names
    }


def _select_layout(spec: DesignStudySpec, runs: Experiment) -> ModelLayout:
    return select_layout(runs.factors, runs.x, runs.blocks, spec.interactions)


def run(spec: DesignStudySpec, plan: DesignPlan, context: Context) -> Result:
    runs = evaluate_runs(plan.source)
    values = compute_design_properties(spec.design, plan.design, plan.space)
    for warning in iter_design_warnings(spec.design, plan.design, values):
        context.add_warning(warning)
    values["factors"] = {
        f.name: {"levels": f.levels} if f.levels else {"low": f.low, "high": f.high}
        for f in runs.factors
    }
    analysis = _analyze_responses(spec, runs, context)
    columns, power = _build_design_columns(runs, plan), plan.power
    sheet = context.options.get("sheet")
    return Result(
        values | power.values | analysis.values,
        [format_headline(values), *power.headline, *analysis.headline],
        [*power.tables, *analysis.tables, *iter_tables(values, columns)],
        [*analysis.figures, build_scatter_matrix(plan.design)],
        {"design.csv": columns},
        [Answer("runs"), *power.answers, *analysis.answers],
        exports={sheet: _build_run_sheet(spec, plan, runs)} if sheet else {},
    )


def _analyze_responses(spec: DesignStudySpec, runs: Experiment, context: Context) -> Result:
    if not runs.responses:
        return Result({}, [])
    if runs.mixture:
        return Result({}, ["`rsm fit` analyses the responses of a mixture."])
    # Imported here because it loads SciPy.
    from numeth_cli.studies.common.effects.analysis import analyze_effects

    try:
        runs = drop_failed_runs(runs, context)
        return analyze_effects(runs, _select_layout(spec, runs), spec, context, from_model=True)
    except LayoutError as error:
        context.add_warning(
            f"The runs are in design.csv, but their effects were not analysed: {error}."
        )
        return Result({}, [])


def _build_design_columns(runs: Experiment, plan: DesignPlan) -> dict[str, Any]:
    """Every input in the spec's order, constants too; then any block and responses."""
    space, table, columns = plan.space, runs.to_table(), dict[str, Any]()
    for name in space.shapes:
        if name not in space.constants:
            columns |= {space.names[j]: table[space.names[j]] for j in space.get_columns(name)}
            continue
        value = np.asarray(space.constants[name])
        elements = {f"{name}[{i}]": v for i, v in enumerate(value)} if value.ndim else {name: value}
        columns |= {element: np.full(len(runs.x), v) for element, v in elements.items()}
    existing_runs = plan.design.points.existing_runs
    if existing_runs is not None and plan.source.evaluator is None:
        for name in columns.keys() - table.keys():
            if name in existing_runs:  # An input that is now held constant may have varied.
                cells = _read_cells(existing_runs, name)
                columns[name] = [*cells, *columns[name][len(cells) :].tolist()]
    return columns | table


def _read_cells(table: DataTable, name: str) -> list[Any]:
    """Return a column as numbers where it has only numbers and empty cells, and else as text."""
    cells: list[Any] = table.read_strings(name)
    if filled := [i for i, cell in enumerate(cells) if cell]:
        with suppress(SpecError):
            numbers = table.select_rows(np.array(filled)).read_numbers(name).tolist()
            for i, number in zip(filled, numbers, strict=True):
                cells[i] = int(number) if number.is_integer() and abs(number) < 1e15 else number
    return [None if cell == "" else cell for cell in cells]


def _build_run_sheet(spec: DesignStudySpec, plan: DesignPlan, runs: Experiment) -> Columns:
    """Return the run sheet. Responses are empty, and an extended table keeps all its columns."""
    settings = _build_design_columns(plan.source.runs, plan)
    existing_runs, responses = (
        plan.design.points.existing_runs,
        list(runs.responses) or spec.response or [],
    )
    run_column = make_unique_name("run", [*settings, *responses])
    sheet: dict[str, Any] = {run_column: runs.rows, **settings}
    if constraints := plan.design.constraints:
        sheet[make_unique_name(CONSTRAINTS_COLUMN, list(sheet))] = [
            format_sheet_constraints(constraints)
        ] * len(runs.x)
    carried = list(responses)
    if existing_runs is not None:
        known = {
            existing_runs.resolve_name(name)
            for name in [*sheet, *responses]
            if name in existing_runs
        }
        names = existing_runs.names
        carried += [name for name in names if name not in known and names.count(name) == 1]
        if run_column in existing_runs:
            numbers = _read_cells(existing_runs, run_column)
            last = max((n for n in numbers if isinstance(n, int)), default=0)
            sheet[run_column] = [*numbers, *range(last + 1, last + 1 + len(runs.x) - len(numbers))]
    for name in carried or [make_unique_name("y", list(settings))]:
        cells = (
            _read_cells(existing_runs, name)
            if existing_runs is not None and name in existing_runs
            else []
        )
        sheet[name] = cells + [None] * (len(runs.x) - len(cells))
    return sheet


def count_evaluations(spec: DesignStudySpec, plan: DesignPlan) -> EvaluationCount:
    return EvaluationCount(len(plan.source.runs.x))


STUDY = Study(DesignStudySpec, prepare, run, count_evaluations)
