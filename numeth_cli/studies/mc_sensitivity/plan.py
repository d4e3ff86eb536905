"""Validation of a sensitivity spec, and the choice of method, groups and sample size."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sensitivity import conditional_sampling
from numeth_cli.algorithms.sensitivity.given_data import MAX_GROUP_SIZE, MIN_POINTS
from numeth_cli.algorithms.sensitivity.shapley import count_points_per_term
from numeth_cli.algorithms.sensitivity.sobol import (
    PickFreezeDesign,
    compute_scramble_shape,
)
from numeth_cli.errors import SpecError, require_memory, suggest_choices
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.names import strip_index
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.curves import count_curve_points
from numeth_cli.studies.common.data_source import (
    ExperimentPlan,
    prepare_experiment,
    read_experiment,
)
from numeth_cli.studies.common.outputs import get_known_shapes, iter_scalar_names
from numeth_cli.studies.mc_sensitivity.spec import SensitivityMethod, SensitivitySpec
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import read_table
from numeth_cli.text_format import join_words

if TYPE_CHECKING:
    from numeth_cli.studies.common.emulation.emulator import Emulator

MAX_INPUTS = 5000
SCRAMBLED_METHODS = ("sobol", "shapley")  # whose `samples` are base points in Sobol' scrambles
_MAX_SHAPLEY_GROUP_COUNT = 200
_MAX_SHAPLEY_VALUE_COUNT = 2**23  # of the inputs at all points of a default sample
_CONDITIONING_COST = 4  # of a conditional draw, relative to an independent one
_MAX_EMULATED_INPUTS = 100
_EMULATED_MORRIS_POINTS = 2**16
_MAX_DEFAULT_PCE_POINTS = 1000
_CURVE_GIVEN_DATA_SAMPLES = 2**13
MAX_PAIRS = 20_000
MIN_PCE_POINTS, MAX_PCE_POINTS = 10, 20_000
_EXPENSIVE_SAMPLE_COUNTS = {
    "sobol": 256,
    "shapley": 256,
    "given_data": 1000,
    "morris": 20,
    "local": 0,
}
_INEXPENSIVE_SAMPLE_COUNTS = {
    "sobol": 2**14,
    "shapley": 2**16,
    "given_data": 2**16,
    "morris": 200,
    "local": 0,
}
_MIN_SAMPLE_COUNTS = {
    "sobol": 8,
    "shapley": 8,
    "morris": 2,
    "given_data": MIN_POINTS,
    "pce": MIN_PCE_POINTS,
    "local": 0,
}


@dataclass(frozen=True)
class SensitivityPlan:
    method: SensitivityMethod
    groups: dict[str, list[int]]
    samples: int
    space: InputSpace | None
    evaluator: Evaluator | None = None
    table: ExperimentPlan | None = None  # rows that were read, or that a design fixes
    emulator: Emulator | None = None  # stands in for the model, within `max_evaluations`
    source_errors: Sequence[str] = ()  # other than sampling, of the run whose samples are analysed


def prepare(spec: SensitivitySpec, context: Context) -> SensitivityPlan:
    plan = (_plan_from_table if spec.has_table or spec.design else _plan_from_model)(spec, context)
    sizes = sorted(map(len, plan.groups.values()))
    adds_reused_runs = plan.method == "pce" and spec.reuse and not plan.table
    if plan.samples < (minimum := _MIN_SAMPLE_COUNTS[plan.method]) and not adds_reused_runs:
        keys = ("run", "data", "design", "samples")
        key = next((key for key in keys if getattr(spec, key)), "max_evaluations")
        raise SpecError(f"{plan.method} needs at least {minimum} points, not {plan.samples}", key)
    if spec.second_order and not 0 < len(sizes) * (len(sizes) - 1) // 2 <= MAX_PAIRS:
        message = "needs two inputs" if len(sizes) < 2 else f"is limited to {MAX_PAIRS:,} pairs"
        raise SpecError(message, "second_order")
    if plan.method == "given_data" and sum(sizes[-1 - spec.second_order :]) > MAX_GROUP_SIZE:
        raise SpecError(
            f"given_data can take at most {MAX_GROUP_SIZE} inputs together, in a group or a pair "
            "of groups; sobol takes any number, once correlated inputs share a group",
            "groups",
        )
    if plan.method == "pce":
        _check_pce_inputs(plan)
    return plan


def _plan_from_model(spec: SensitivitySpec, context: Context) -> SensitivityPlan:
    if not spec.inputs or spec.model is None:
        message = "is missing; give `inputs` and a `model`, or else `data` or a `run`"
        raise SpecError(message, "model" if spec.inputs else "inputs")
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    if not 0 < space.dimension <= MAX_INPUTS:
        raise SpecError(f"from 1 to {MAX_INPUTS:,} must vary, not {space.dimension:,}", "inputs")
    context.register_input_space(space)
    fields = () if spec.method == "local" else space.fields
    groups = _resolve_groups(spec.groups, space.names, space.get_columns, fields)
    split = _find_cross_group_dependence(space, groups)
    method = spec.method or ("given_data" if split else "sobol")
    if split and method in ("sobol", "morris"):
        raise SpecError(
            f"{method} needs independent inputs, and {split[0]} and {split[1]} are correlated or "
            "otherwise dependent; use method: shapley or given_data, or put them in one group "
            "under `groups`",
            "method",
        )
    if method == "local":
        _check_point(spec.at, space)
    if method == "shapley":
        _check_shapley_groups(space, list(groups.values()))
    evaluator = context.create_evaluator(spec.model, space.shapes)
    if known := get_known_shapes(evaluator.output_shapes):
        select_outputs(spec.response, list(iter_scalar_names(known)))
    defaults = _INEXPENSIVE_SAMPLE_COUNTS if evaluator.is_inexpensive else _EXPENSIVE_SAMPLE_COUNTS
    samples = spec.samples or defaults.get(
        method, min(max(30 * space.dimension, 200), _MAX_DEFAULT_PCE_POINTS)
    )
    curve_size = count_curve_points(evaluator.curves)
    if evaluator.curves.by_name and method == "given_data" and not spec.samples:
        samples = min(samples, _CURVE_GIVEN_DATA_SAMPLES)
    if method == "shapley" and not spec.samples:
        value_count = 2 * len(groups) * space.dimension * (_CONDITIONING_COST if split else 1)
        max_samples = _MAX_SHAPLEY_VALUE_COUNT // value_count
        samples = min(samples, 1 << max(max_samples, 1024).bit_length() - 1)
    plan = SensitivityPlan(method, groups, samples, space, evaluator)
    if spec.max_evaluations is not None:
        plan = _fit_budget(spec, plan, spec.max_evaluations, context)
    rows = 0 if method in SCRAMBLED_METHODS else count_points(spec, plan)
    require_memory(
        40 * rows * (space.dimension + 4 + curve_size), f"{plan.samples:,} samples", "samples"
    )
    return plan


def _fit_budget(
    spec: SensitivitySpec, plan: SensitivityPlan, limit: int, context: Context
) -> SensitivityPlan:
    """Return a plan that samples the model itself within `limit`, or one with an emulator."""
    from numeth_cli.studies.common.emulation.emulator import Emulator
    from numeth_cli.studies.common.emulation.region import Region

    evaluator, space = plan.evaluator, plan.space
    assert evaluator and space
    if plan.method == "pce":
        return replace(plan, samples=min(spec.samples or _MAX_DEFAULT_PCE_POINTS, limit))
    if (spec.samples or plan.method == "local") and count_points(spec, plan) <= limit:
        return plan
    samples = _INEXPENSIVE_SAMPLE_COUNTS[plan.method]
    input_count = sum(c.input in evaluator.input_names for c in space.coordinates)
    if input_count > _MAX_EMULATED_INPUTS or not (spec.samples or evaluator.budget.is_small):
        return replace(plan, samples=min(samples, count_affordable_samples(spec, plan, limit)))
    if plan.method == "morris":
        samples = max(samples, _EMULATED_MORRIS_POINTS // (len(plan.groups) + 1))
    region = Region.from_space(space)
    emulator = Emulator(spec, context, evaluator, region, spec.response, reproduces_noise=True)
    return replace(plan, samples=spec.samples or samples, emulator=emulator)


def count_points(spec: SensitivitySpec, plan: SensitivityPlan) -> int:
    """Return the number of points at which the method evaluates; for `local`, the least."""
    groups = list(plan.groups.values())
    if plan.method == "sobol":
        scrambles, size = compute_scramble_shape(plan.samples)
        return scrambles * size * PickFreezeDesign(groups, spec.second_order).evaluations_per_point
    if plan.method == "shapley":
        assert plan.space
        per_term = count_points_per_term(plan.space, groups, is_stochastic=is_stochastic(plan))
        return prod(compute_scramble_shape(plan.samples)) * per_term
    if plan.method == "local":
        has_errors = bool(plan.evaluator and plan.evaluator.model.error_sources)
        return 2 * len(groups) + 9 + has_errors * (2 * len(groups) + 1)
    return plan.samples * (len(groups) + 1 if plan.method == "morris" else 1)


def is_stochastic(plan: SensitivityPlan) -> bool:
    return plan.evaluator is not None and plan.evaluator.model.is_stochastic


def count_affordable_samples(spec: SensitivitySpec, plan: SensitivityPlan, limit: float) -> int:
    """Return the largest `samples` that takes at most `limit` evaluations."""
    samples = int(limit) // count_points(spec, replace(plan, samples=1))
    if plan.method not in SCRAMBLED_METHODS or not samples:
        return samples
    return samples - samples % compute_scramble_shape(samples)[1]


def _plan_from_table(spec: SensitivitySpec, context: Context) -> SensitivityPlan:
    method = spec.method or "given_data"
    if method not in ("given_data", "pce"):
        message = f"{method} chooses its own points; a table, run or design needs given_data or pce"
        raise SpecError(message, "method")
    table, errors = (
        _load_stored_run(spec, context) if spec.run else (prepare_experiment(spec, context), [])
    )
    names = [factor.name for factor in table.runs.factors]

    def find_columns(name: str) -> list[int]:
        if table.space and name in table.space.fields:
            return [j for j, other in enumerate(names) if name in owners.get(other, ())]
        return [j for j, other in enumerate(names) if name in (other, strip_index(other))]

    owners = {c.name: (c.input,) for c in table.space.coordinates} if table.space else {}
    groups = _resolve_groups(
        spec.groups, names, find_columns, table.space.fields if table.space else ()
    )
    return SensitivityPlan(
        method, groups, len(table.runs.x), table.space, table=table, source_errors=errors
    )


def _load_stored_run(spec: SensitivitySpec, context: Context) -> tuple[ExperimentPlan, list[str]]:
    """Load the samples.csv of an `mc run`, and name its errors other than sampling."""
    assert spec.run
    if spec.data or spec.model:
        raise SpecError("give a `run`, `data` or a `model`, and only one of them", "run")
    try:
        result = json.loads(context.files.require_file("result.json", spec.run.parent).read_bytes())
        inputs, outputs = list(result["distributions"]), list(result["outputs"])
        means = [output.get("mean") or {} for output in result["outputs"].values()]
        errors = {source for mean in means for source in mean.get("error_sources", ())}
    except ValueError, KeyError, TypeError, AttributeError:
        message = "is not a finished run of `mc run`; give a table as `data`"
        raise SpecError(message, "run") from None
    fields = [name for name in inputs if "eigenvalues" in result["distributions"][name]]
    if fields and not spec.factors:
        message = f"has the random field {fields[0]}, whose indices need `inputs` and a `model`"
        raise SpecError(f"{message}; or list the other inputs under `factors`", "run")
    if result.get("importance"):
        message = "used importance sampling, so its rows are not a sample of the inputs"
        raise SpecError(f"{message}; give its resampled.csv as `data`", "run")
    table = read_table(spec.run, "run")
    factors = spec.factors or [name for name in table.names if strip_index(name) in inputs]
    if result.get("curves") and not outputs:
        raise SpecError("has only curves: give its `inputs` and `model` instead", "run")
    responses = select_outputs(spec.response, [name for name in table.names if name in outputs])
    failed = np.any([[not cell for cell in table.read_strings(name)] for name in responses], axis=0)
    changes = {"data": spec.run, "factors": factors, "response": responses}
    as_table = spec.model_copy(update=changes | {"exclude": table.line_numbers[failed].tolist()})
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas) if spec.inputs else None
    plan = ExperimentPlan(read_experiment(as_table, space, context), space)
    return plan, sorted(errors - {"sampling"})


def select_outputs(requested: Sequence[str] | None, scalars: Sequence[str]) -> list[str]:
    """Return the scalar outputs named in `requested`; a vector selects all its elements."""
    chosen: list[str] = []
    for name in requested or ():
        if not (matches := [s for s in scalars if name in (s, strip_index(s))]):
            hint = suggest_choices(name, scalars)
            raise SpecError(f"there is no output {name!r}; {hint}", "response")
        chosen += matches
    return list(dict.fromkeys(chosen or scalars))


def _resolve_groups(
    declared_groups: Mapping[str, Sequence[str]],
    names: Sequence[str],
    columns: Callable[[str], list[int]],
    fields: Collection[str],
) -> dict[str, list[int]]:
    group_by_column: dict[int, str] = {}
    for group, members in declared_groups.items():
        if not members:
            raise SpecError("is empty; list its inputs", ("groups", group))
        for member in members:
            if not columns(member):
                message = f"{member!r} is not a varying input; {suggest_choices(member, names)}"
                raise SpecError(message, ("groups", group))
            for j in columns(member):
                if group_by_column.setdefault(j, group) != group:
                    message = f"{names[j]} is in the group {group_by_column[j]} already"
                    raise SpecError(message, ("groups", group))
    group_by_column = {j: name for name in fields for j in columns(name)} | group_by_column
    groups: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if j not in group_by_column and name in declared_groups:
            raise SpecError("is also the name of an input outside it; rename it", ("groups", name))
        groups.setdefault(group_by_column.get(j, name), []).append(j)
    return groups


def _find_cross_group_dependence(
    space: InputSpace, groups: Mapping[str, list[int]]
) -> tuple[str, str] | None:
    """Two dependent inputs that are in different groups, if there are any."""
    pairs = space.list_dependent_pairs()
    group = {j: name for name, members in groups.items() for j in members}
    return next(((space.names[i], space.names[j]) for i, j in pairs if group[i] != group[j]), None)


def _check_shapley_groups(space: InputSpace, groups: Sequence[list[int]]) -> None:
    if len(groups) > _MAX_SHAPLEY_GROUP_COUNT:
        message = f"shapley takes at most {_MAX_SHAPLEY_GROUP_COUNT} inputs or groups"
        raise SpecError(f"{message}, not {len(groups):,}; join some under `groups`", "method")
    limit = conditional_sampling.MAX_MATCHED_GROUP_COUNT
    for columns in conditional_sampling.find_split_blocks(space, groups):
        for joint in (each for each in space.joint_rows if set(each.columns) < set(columns)):
            if conditional_sampling.count_groups(joint.columns, groups) > 1:
                names = join_words((space.names[j] for j in joint.columns), limit=5)
                raise SpecError(
                    f"shapley cannot separate {names}, which share a table's rows and set another "
                    "input's parameters; put them in one of `groups`, or fit them with `dist fit`",
                    "method",
                )
        count = conditional_sampling.count_groups(columns, groups)
        if count > limit and not conditional_sampling.find_exact_copula(space, columns):
            raise SpecError(
                f"shapley takes at most {limit} inputs or groups that depend on each other "
                "through a table, conditional parameters or a discrete input, and "
                f"{space.names[columns[0]]} is one of {count}; join some under `groups`",
                "method",
            )


def _check_point(at: Mapping[str, float], space: InputSpace) -> None:
    for c in space.coordinates:
        if c.marginal is not None and c.marginal.discrete and not space.joint_rows:
            message = f"local needs continuous inputs, and {c.name} is discrete; use morris"
            raise SpecError(message, "method")
        if c.labelled or c.marginal is None or not 0 < c.marginal.std < np.inf:
            raise SpecError(f"local needs a finite mean and std, which {c.name} lacks", "method")
    for name, value in at.items():
        if not (columns := space.get_columns(name)):
            message = f"is not an input that varies; {suggest_choices(name, space.names)}"
            raise SpecError(message, ("at", name))
        c = space.coordinates[columns[0]]
        if not c.low <= value <= c.high:
            raise SpecError(
                f"must lie between {c.low:g} and {c.high:g}, not {value:g}", ("at", name)
            )


def _check_pce_inputs(plan: SensitivityPlan) -> None:
    names = [factor.name for factor in plan.table.runs.factors] if plan.table else []
    declared = {name.casefold() for name in plan.space.names} if plan.space else set()
    if missing := [name for name in names if name.casefold() not in declared]:
        raise SpecError(f"pce needs the distribution of {missing[0]}; give it here", "inputs")
    if plan.space and not plan.space.independent:
        message = "pce needs independent inputs, and these are dependent"
        raise SpecError(f"{message}; use method: shapley or given_data", "method")
    if plan.samples > MAX_PCE_POINTS:
        message = f"pce takes at most {MAX_PCE_POINTS:,} points; use sobol or given_data"
        raise SpecError(message, "method")
