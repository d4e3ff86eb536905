"""A table of factors and responses: read from `data`, or made by `inputs`, `design` and `model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture, detect_mixture
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Batch, Indices, Matrix, Vector, select_points
from numeth_cli.errors import RunError, SpecError, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.names import strip_index
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.designs.design import Design, build_design
from numeth_cli.studies.common.experiment_spec import BlockedExperimentSpec, ExperimentSpec
from numeth_cli.studies.common.factors import (
    build_factors,
    drop_unused_levels,
    infer_factor,
    read_settings,
    tabulate_settings,
)
from numeth_cli.studies.common.groups import WHOLE_PLOT_COLUMN, WHOLE_PLOTS, read_whole_plots
from numeth_cli.studies.common.regions import (
    infer_remainder_constraints,
    read_sheet_constraints,
    require_blends,
    require_consistent_mixture,
    resolve_mixture,
)
from numeth_cli.studies.common.rows import (
    drop_rows,
    read_blocks,
    read_optional_numbers,
    warn_of_missing_cells,
    warn_of_singleton_label,
)
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import DataTable, read_table


@dataclass(frozen=True)
class Experiment:
    """The rows; only `doe analyze` and `rsm fit` admit a NaN response.

    `x` holds categorical factors as level indices.
    """

    factors: tuple[Factor, ...]
    x: Matrix
    responses: Mapping[str, Vector]
    rows: Indices
    """Line numbers in the file, or 1-based run numbers of the design."""
    blocks: Vector | None = None
    block_names: Sequence[str] = ()
    excluded: Sequence[int] = ()
    outputs: Batch = field(default_factory=dict)
    """All the outputs of the model, if one made every row."""
    groupings: Mapping[str, Vector] = field(default_factory=dict)
    """By the name of a random effect, the index of the group that shares it, for each row."""
    mixture: Mixture | None = None
    constraints: Sequence[Formula] = ()
    """Those of the design that made the rows."""

    def select_rows(self, selection: Array) -> Experiment:
        responses = {name: y[selection] for name, y in self.responses.items()}
        blocks = None if self.blocks is None else self.blocks[selection]
        outputs = select_points(self.outputs, selection)
        x, rows = self.x[selection], self.rows[selection]
        groupings = {name: groups[selection] for name, groups in self.groupings.items()}
        return replace(
            self,
            x=x,
            responses=responses,
            rows=rows,
            blocks=blocks,
            outputs=outputs,
            groupings=groupings,
        )

    def select_response(self, name: str) -> Experiment:
        """Return the rows in which `name` was measured, without the other responses."""
        runs, is_measured = (
            replace(self, responses={name: self.responses[name]}),
            np.isfinite(self.responses[name]),
        )
        return runs if is_measured.all() else runs.select_rows(is_measured)

    def append_rows(
        self, x: Matrix, responses: Mapping[str, Vector], outputs: Batch | None = None
    ) -> Experiment:
        """Continue the row numbers. `responses` must have a column for each of this table's."""
        columns = {name: np.append(y, responses[name]) for name, y in self.responses.items()}
        rows = np.append(self.rows, self.rows.max(initial=0) + 1 + np.arange(len(x)))
        new = outputs or {}
        joined = {k: np.append(y, new[k], axis=-1) for k, y in self.outputs.items() if k in new}
        x = np.vstack([self.x, x])
        return replace(
            self, x=x, responses=columns, rows=rows, blocks=None, outputs=joined, groupings={}
        )

    def to_table(self) -> dict[str, Array]:
        columns = tabulate_settings(self.factors, self.x)
        if self.blocks is not None:
            labels = np.array(self.block_names)[self.blocks.astype(int)]
            columns[make_unique_name("block", [*columns, *self.responses])] = labels
        if WHOLE_PLOTS in self.groupings:
            name = make_unique_name(WHOLE_PLOT_COLUMN, [*columns, *self.responses])
            columns[name] = self.groupings[WHOLE_PLOTS].astype(int) + 1
        return columns | dict(self.responses)

    def get_result_fields(self) -> dict[str, Any]:
        """The fields that a result reports about its table."""
        return {"rows": len(self.x)} | ({"excluded_rows": self.excluded} if self.excluded else {})


@dataclass(frozen=True)
class ExperimentPlan:
    runs: Experiment
    """Without responses until the model is evaluated."""
    space: InputSpace | None
    design: Design | None = None
    evaluator: Evaluator | None = None
    response: Sequence[str] = field(default_factory=tuple)


def format_outlier_warning(name: str, runs: Experiment, index: int, t: float) -> str:
    return (
        f"Row {runs.rows[index]} lies {t:.3g} standard errors from the fit of {name} to the "
        "other rows. Check this outlier; `exclude` omits it."
    )


def make_unique_name(name: str, existing_names: Sequence[str]) -> str:
    folded = {other.casefold() for other in existing_names}
    while name in folded:
        name += "_number"
    return name


def prepare_experiment(spec: ExperimentSpec, context: Context) -> ExperimentPlan:
    """Reads the table, or builds the design. Evaluates nothing."""
    plan = plan_experiment(spec, context)
    require_budget(plan)
    return plan


def plan_experiment(spec: ExperimentSpec, context: Context) -> ExperimentPlan:
    """The same, for a caller that checks the design against `max_evaluations` itself."""
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas) if spec.inputs else None
    if space is not None and spec.data is None:
        context.register_input_space(space)
    if spec.data is not None and spec.model is not None:
        raise SpecError("give `data` or a `model`, not both (`model: null` removes one)", "model")
    if spec.data is not None:
        return ExperimentPlan(read_experiment(spec, space, context), space)
    if space is None or spec.model is None or spec.design is None:
        missing_keys = [key for key in ("inputs", "model", "design") if not getattr(spec, key)]
        message = "is missing; give `data`, or else `inputs`, a `model` and a `design`"
        raise SpecError(message, "data" if len(missing_keys) == 3 else missing_keys[0])
    evaluator = context.create_evaluator(spec.model, space.shapes)
    mixture = spec.mixture if isinstance(spec, BlockedExperimentSpec) else None
    design = build_design(spec.design, space, context, evaluator.budget.limit, mixture)
    return plan_runs(design, space, evaluator, spec.response or ())


def plan_runs(
    design: Design, space: InputSpace, evaluator: Evaluator | None, response: Sequence[str]
) -> ExperimentPlan:
    rows = np.arange(1, len(design.x) + 1)
    runs = Experiment(
        design.factors, design.x, {}, rows, mixture=design.mixture, constraints=design.constraints
    )
    if design.blocks is not None:
        runs = replace(runs, blocks=design.blocks.astype(float), block_names=design.block_names)
    if design.whole_plots is not None:
        runs = replace(runs, groupings={WHOLE_PLOTS: design.whole_plots.astype(float)})
    if evaluator is not None and evaluator.outputs is not None:
        _require_outputs([strip_index(name) for name in response], list(evaluator.outputs))
    return ExperimentPlan(runs, space, design, evaluator, response)


def require_budget(plan: ExperimentPlan, test_count: int = 0) -> None:
    """Raise SpecError if the planned runs and `test_count` further ones exceed the cap."""
    evaluator, x = plan.evaluator, plan.runs.x
    if evaluator is None or len(x) + test_count <= (limit := evaluator.budget.limit):
        return
    runs_repeats_once = evaluator.is_replayable and not evaluator.model.is_stochastic
    if not runs_repeats_once or len(np.unique(x, axis=0)) + test_count > limit:
        suffix = f" and the test {test_count:,}" if test_count else ""
        message = f"is {limit:,}, but the design has {len(x):,} runs{suffix}; use a smaller design"
        raise SpecError(message, "max_evaluations")


def run_experiment(plan: ExperimentPlan, context: Context) -> Experiment:
    """Evaluate the runs, and drop those that failed."""
    return drop_failed_runs(evaluate_runs(plan), context)


def evaluate_runs(plan: ExperimentPlan) -> Experiment:
    """Every planned run; one that failed under `on_failure: skip` has NaN."""
    if plan.evaluator is None or plan.space is None:
        return plan.runs
    evaluator, space, runs = plan.evaluator, plan.space, plan.runs
    batch: Batch = space.to_batch(runs.x)
    if evaluator.binding.context.study.startswith(("rsm", "surrogate")):  # they fit any points
        batch = evaluator.resolve_settings(batch)
    if evaluator.engine.has_changed_settings:
        names = dict.fromkeys(coordinate.input for coordinate in space.coordinates)
        rows = (row for name in names for row in np.atleast_2d(batch[name]))
        columns = [each.encode(row) for each, row in zip(space.coordinates, rows, strict=True)]
        runs = replace(runs, x=np.column_stack(columns))
    outputs = evaluator(batch)
    return replace(runs, responses=select_responses(outputs, plan.response), outputs=outputs)


def select_responses(outputs: Batch, names: Sequence[str]) -> dict[str, Vector]:
    """Return the scalar columns of the outputs or elements `names`; by default, all."""
    groups: dict[str, dict[str, Vector]] = {}
    for name, values in outputs.items():
        elements = {f"{name}[{i}]": row for i, row in enumerate(values)} if values.ndim > 1 else {}
        groups[name] = elements or {name: values}
    outputs_by_name = groups | {
        name: {name: y} for group in groups.values() for name, y in group.items()
    }
    _require_outputs(names, list(outputs_by_name))
    selected = (outputs_by_name[name].items() for name in names or groups)
    return {name: np.asarray(y, dtype=float) for items in selected for name, y in items}


def drop_failed_runs(runs: Experiment, context: Context) -> Experiment:
    complete = np.all([np.isfinite(y) for y in runs.responses.values()], axis=0)
    if error_message := _check_response_magnitude(runs.select_rows(complete)):
        raise RunError(error_message)
    if complete.all():
        return runs
    if complete.sum() < 2:
        raise RunError(
            f"only {complete.sum()} of {complete.size} runs succeeded: nothing can be fitted"
        )
    context.add_warning(
        f"{np.sum(~complete)} of {complete.size} runs failed and are left out. "
        "The results say nothing of the region where the model fails."
    )
    return runs.select_rows(complete)


def _check_response_magnitude(runs: Experiment) -> str | None:
    for name, y in runs.responses.items():
        size = np.nanmax(np.abs(y), initial=0)
        if size and not 1e-120 < size < 1e120:
            return f"{name} reaches {size:.3g}, too extreme for sums of squares: change its units"
    return None


def _require_outputs(names: Sequence[str], outputs: list[str]) -> None:
    for name in names:
        if name not in outputs:
            raise SpecError(
                f"the model has no output {name!r}; {suggest_choices(name, outputs)}", "response"
            )


def read_experiment(spec: ExperimentSpec, space: InputSpace | None, context: Context) -> Experiment:
    assert spec.data is not None
    table, excluded = drop_rows(read_table(spec.data, "data"), spec.exclude, context)
    declared = {f.name.casefold(): f for f in build_factors(space)} if space else {}
    names = _get_factor_names(spec, space)
    for key, value in (("factors", names), ("response", spec.response)):
        if not value:
            raise SpecError(f"is missing; name some of the columns {', '.join(table.names)}", key)
    responses = spec.response or []
    columns = [table.resolve_name(name) for name in [*names, *responses]]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        message = f"the column {repeated[0]!r} is named twice among the factors and responses"
        raise SpecError(message, "response" if repeated[0] in columns[len(names) :] else "factors")
    for name in spec.categorical:
        if name not in names:
            raise SpecError(
                f"{name!r} is not a factor; {suggest_choices(name, names)}", "categorical"
            )
    factors = [
        replace(declared[name.casefold()], name=name)
        if name.casefold() in declared and name not in spec.categorical
        else infer_factor(table, name, categorical=name in spec.categorical)
        for name in names
    ]
    used = list(map(drop_unused_levels, factors, read_settings(table, factors).T, strict=True))
    for factor, column in used:
        if factor.categorical and factor.name.casefold() not in declared:
            warn_of_singleton_label(table, factor, column, context)
    read_response = (
        read_optional_numbers if isinstance(spec, BlockedExperimentSpec) else DataTable.read_numbers
    )
    runs = Experiment(
        tuple(factor for factor, _ in used),
        np.array([column for _, column in used]).T,
        {name: read_response(table, name) for name in responses},
        table.line_numbers,
        excluded=excluded,
    )
    if error_message := _check_response_magnitude(runs):
        raise SpecError(error_message, "response")
    if isinstance(spec, BlockedExperimentSpec):
        return _read_structure(spec, runs, table, columns, context)
    return runs


def _read_structure(
    spec: BlockedExperimentSpec,
    runs: Experiment,
    table: DataTable,
    used_columns: Sequence[str],
    context: Context,
) -> Experiment:
    """Add the blocks, whole plots, mixture and constraints, and drop rows without a response."""
    warn_of_missing_cells(table, runs.responses, context)
    blocks, block_names = read_blocks(table, spec.blocks, used_columns, context)
    if spec.mixture is None and (mixture := detect_mixture(runs.factors, runs.x)):
        factors = [
            replace(f, levels=()) if j in mixture.columns else f for j, f in enumerate(runs.factors)
        ]
        runs = replace(runs, factors=tuple(factors))
        require_consistent_mixture(mixture, runs.factors)
    else:
        mixture = resolve_mixture(spec.mixture, runs.factors, runs.x)
    if mixture:
        require_blends(mixture, runs.factors, runs.x, table)
    constraints = read_sheet_constraints(table)
    if not (constraints or mixture or spec.mixture):
        constraints = infer_remainder_constraints(table, runs.factors, runs.x, used_columns)
    runs = replace(
        runs,
        x=mixture.normalize_blends(runs.x) if mixture else runs.x,
        blocks=blocks,
        block_names=block_names,
        groupings=read_whole_plots(table, spec.whole_plots, used_columns, blocks),
        mixture=mixture,
        constraints=constraints,
    )
    is_measured = np.any([np.isfinite(y) for y in runs.responses.values()], axis=0)
    return runs if is_measured.all() else runs.select_rows(is_measured)


def _get_factor_names(spec: ExperimentSpec, space: InputSpace | None) -> list[str]:
    """Return the factors' names, with vector inputs expanded to their elements."""
    if space is None:
        return spec.factors or []
    if spec.factors is None:
        return space.names
    elements = (
        [space.names[j] for j in space.get_columns(name)] or [name] for name in spec.factors
    )
    return [name for group in elements for name in group]
