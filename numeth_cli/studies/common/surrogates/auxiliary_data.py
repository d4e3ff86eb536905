"""Test runs and low-fidelity runs, which accompany the training runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.surrogates.gp.fitting import MAX_POINTS
from numeth_cli.algorithms.surrogates.gp.orbits import find_first_duplicates, to_canonical
from numeth_cli.algorithms.surrogates.kriging import encode_features, expand_symmetry_group
from numeth_cli.arrays import Array, Indices, Matrix
from numeth_cli.errors import RunError, SpecError, require_memory, suggest_choices
from numeth_cli.names import strip_index
from numeth_cli.studies.common.data_source import Experiment, ExperimentPlan, evaluate_runs
from numeth_cli.studies.common.emulation.low_fidelity import (
    create_low_fidelity_evaluator,
    match_output,
    resolve_constants,
)
from numeth_cli.studies.common.emulation.spec import LowFidelitySpec
from numeth_cli.studies.common.factors import build_factors, read_settings
from numeth_cli.studies.common.surrogates.spec import SurrogateSpec
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import DataTable, read_table


def create_pending_runs(factors: Sequence[Factor], x: Matrix) -> Experiment:
    return Experiment(tuple(factors), x, {}, np.arange(1, len(x) + 1))


def find_first_copies(factors: Sequence[Factor], x: Matrix, group: Indices | None) -> Indices:
    """For each point, the index of the first that is the same, or a permuted copy."""
    return find_first_duplicates(
        to_canonical(encode_features(factors, x), expand_symmetry_group(factors, group))
    )


def align_runs_to_factors(runs: Experiment, factors: Sequence[Factor]) -> Experiment:
    """Re-encode `runs` in the order and levels of `factors`, dropping rows with other levels."""
    decoded_columns = {
        f.name.casefold(): f.decode(c) for f, c in zip(runs.factors, runs.x.T, strict=True)
    }
    x = np.column_stack(
        [factor.encode(decoded_columns[factor.name.casefold()]) for factor in factors]
    )
    return replace(runs, factors=tuple(factors), x=x).select_rows(
        np.flatnonzero(~np.isnan(x).any(axis=1))
    )


def require_same_factors(factors: Sequence[Factor], space: InputSpace, key: str) -> None:
    if {f.name.casefold() for f in factors} != {name.casefold() for name in space.names}:
        message = f"the factors must be the inputs that vary, which are {', '.join(space.names)}"
        raise SpecError(message, key)


def check_gp_size(row_count: int, key: str, process_count: int = 1) -> None:
    """Refuse more rows than a Gaussian process can take."""
    if row_count > MAX_POINTS:
        raise SpecError(
            f"{row_count:,} points exceed a Gaussian process's limit of {MAX_POINTS:,}: use "
            "fewer, or fit them with `method: pce`",
            key,
        )
    require_memory(8 * (3 * process_count + 1) * row_count**2, f"fitting {row_count:,} points", key)


def plan_test_runs(
    spec: SurrogateSpec, training: ExperimentPlan, group: Indices | None, context: Context
) -> ExperimentPlan | None:
    """Read or sample the test points, excluding training points. Nothing is evaluated."""
    if spec.test is None:
        return None
    factors, space = training.runs.factors, training.space
    if spec.test.data is not None:
        names = spec.response or (training.evaluator and training.evaluator.outputs) or None
        if training.evaluator and training.evaluator.curves.by_name:
            names = None  # a curve has a column for each point
        table = read_table(spec.test.data, "test.data")
        plan = ExperimentPlan(_read_runs(table, factors, names), None)
    elif spec.model is None or space is None or spec.test.samples is None:
        message = "needs a `model` to run; hold rows back in a file, and give `test: {data: FILE}`"
        raise SpecError(message, "test.samples")
    else:
        require_memory(64 * spec.test.samples * (len(factors) + 2), "the test", "test.samples")
        runs = create_pending_runs(
            factors, space.sample(context.create_rng("test"), spec.test.samples)
        )
        evaluator = context.create_evaluator(spec.model, space.shapes, counted=False)
        plan = replace(training, runs=runs, design=None, evaluator=evaluator)
    count = len(training.runs.x)
    first_copies = find_first_copies(factors, np.vstack([training.runs.x, plan.runs.x]), group)
    is_new = first_copies[count:] >= count
    if not is_new.any():
        raise SpecError("every test point is a training point: give others, or remove this", "test")
    if not is_new.all():
        context.add_warning(
            f"{np.sum(~is_new)} of {len(is_new)} test points are training points too, "
            "and are left out."
        )
    return replace(plan, runs=plan.runs.select_rows(is_new))


def evaluate_test_runs(
    plan: ExperimentPlan | None, names: Sequence[str], context: Context
) -> Experiment | None:
    if plan is None:
        return None
    runs = _drop_failed_runs(evaluate_runs(plan), "test", context)
    columns = {name.casefold(): y for name, y in runs.responses.items()}
    if missing_names := [name for name in names if name.casefold() not in columns]:
        raise SpecError(f"has no column of numbers named {missing_names[0]!r}", "test.data")
    return replace(runs, responses={name: columns[name.casefold()] for name in names})


def plan_low_fidelity_runs(
    spec: SurrogateSpec, training: ExperimentPlan, group: Indices | None, context: Context
) -> ExperimentPlan | None:
    low_fidelity, factors, space = spec.low_fidelity, training.runs.factors, training.space
    if low_fidelity is None:
        return None
    if low_fidelity.data is not None:
        table = read_table(low_fidelity.data, "low_fidelity.data")
        check_gp_size(table.row_count, "low_fidelity.data")
        names = [low_fidelity.response] if low_fidelity.response else None
        plan = ExperimentPlan(_read_runs(table, factors, names), None)
        available_outputs = list(plan.runs.responses)
    elif space is None:
        raise SpecError("needs `inputs`, which say where to run it", "low_fidelity.model")
    elif (model := low_fidelity.model or spec.model) is None:
        raise SpecError("needs a `model` to run with them", "low_fidelity.inputs")
    else:
        require_same_factors(factors, space, "factors")
        check_gp_size(low_fidelity.samples, "low_fidelity.samples")
        x = space.from_unit(
            sample_sobol(low_fidelity.samples, space.dimension, context.create_rng("low fidelity"))
        )
        runs = create_pending_runs(build_factors(space), x)
        input_names = [name.casefold() for name in space.names]
        if input_names == [factor.name.casefold() for factor in factors]:
            runs = runs.select_rows(find_first_copies(runs.factors, x, group) == np.arange(len(x)))
        constants = {**space.constants, **resolve_constants(low_fidelity, context.inputs)}
        evaluator = create_low_fidelity_evaluator(low_fidelity, model, space.shapes, context)
        plan = ExperimentPlan(runs, replace(space, constants=constants), None, evaluator)
        available_outputs = list(evaluator.outputs or ())
    response_names = spec.response or (training.evaluator and training.evaluator.outputs) or ()
    for name in response_names if available_outputs else ():
        match_low_fidelity_output(
            strip_index(name), [strip_index(n) for n in available_outputs], low_fidelity
        )
    return plan


def evaluate_low_fidelity_runs(
    plan: ExperimentPlan, factors: Sequence[Factor], context: Context
) -> Experiment:
    return align_runs_to_factors(
        _drop_failed_runs(evaluate_runs(plan), "low-fidelity", context), factors
    )


def match_low_fidelity_output(
    response: str, available_outputs: Sequence[str], spec: LowFidelitySpec
) -> str:
    """Return the name of the low-fidelity output that corresponds to `response`."""
    if name := match_output(response, available_outputs, spec):
        return name
    output_name = spec.response or response
    choices = suggest_choices(output_name, available_outputs)
    message = f"the low-fidelity model has no output {output_name!r}; {choices}"
    raise SpecError(message, "low_fidelity.response")


def _read_runs(
    table: DataTable, factors: Sequence[Factor], names: Iterable[str] | None
) -> Experiment:
    """Without names, every other column that holds numbers is a response."""
    factor_columns = {table.resolve_name(factor.name) for factor in factors}
    responses: dict[str, Array] = {}
    if names is None:
        for name in table.names:
            with suppress(SpecError):  # reported as missing later, if it is required
                responses |= {} if name in factor_columns else {name: table.read_numbers(name)}
    for name in names or ():
        elements = [
            column for column in table.names if column.casefold().startswith(f"{name}[".casefold())
        ]
        responses |= {column: table.read_numbers(column) for column in elements or [name]}
    if not responses:
        raise SpecError(
            f"{table.path.name} has no complete numeric column besides the factors", table.key
        )
    return Experiment(tuple(factors), read_settings(table, factors), responses, table.line_numbers)


def _drop_failed_runs(runs: Experiment, purpose: str, context: Context) -> Experiment:
    is_finite = np.all([np.isfinite(y) for y in runs.responses.values()], axis=0)
    if not is_finite.any():
        raise RunError(f"all {is_finite.size} {purpose} runs failed")
    if not is_finite.all():
        context.add_warning(
            f"{np.sum(~is_finite)} of {is_finite.size} {purpose} runs failed; they are left out."
        )
    return runs.select_rows(is_finite)
