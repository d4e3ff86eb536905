"""Earlier evaluations, from the journals of other runs and from tables."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from numeth_cli.arrays import Array
from numeth_cli.errors import SpecError
from numeth_cli.formula.shapes import Shape
from numeth_cli.models.cache import EvaluationCache
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.journal import JOURNAL_FILE_NAME, Journal
from numeth_cli.names import strip_index
from numeth_cli.spec.inputs import InputSpec, ScipyInput
from numeth_cli.spec.nominal import get_nominal_point
from numeth_cli.tables.cells import is_missing_value
from numeth_cli.tables.reader import DataTable, read_table
from numeth_cli.text_format import join_words, pluralize


def load_run_evaluations(
    caches: Sequence[EvaluationCache],
    run_directory: Path,
    *,
    is_replay: bool = False,
    may_be_stale: bool = False,
) -> None:
    """Offer `caches` the successes that a run made or reused. Raises SpecError if they are stale.

    A replay takes only what the run itself had reused.
    """
    if not (caches and (run_directory / JOURNAL_FILE_NAME).exists()):
        return
    try:
        with closing(Journal(run_directory, writable=False)) as journal:
            models = journal.read_models()
            matching = [cache for cache in caches if cache.fingerprint.digest in models]
            for cache in matching:  # the run that was named first takes precedence
                digest = cache.fingerprint.digest
                own = {} if is_replay else journal.read_successes(digest)
                cache.reusable = journal.read_reused(digest) | own | cache.reusable
    except OSError as error:
        message = f"the journal of {run_directory.name} cannot be read: {error.strerror}"
        raise SpecError(message, "reuse") from None
    if models and not (matching or is_replay or may_be_stale):
        changed = min(map(caches[0].fingerprint.list_changed_parts, models.values()), key=len)
        raise SpecError(
            f"{join_words(changed)} changed since {run_directory.name}, so its values are stale; "
            "run without reusing it, or undo the change",
            "reuse",
        )


def load_table_evaluations(evaluator: Evaluator, path: Path) -> None:
    """Offer the rows of a table with a column for each varying input and each output."""
    assert evaluator.cache is not None
    table, binding = read_table(path, "reuse"), evaluator.binding
    names = [*evaluator.input_names, *evaluator.model.per_row_columns]
    shapes = evaluator.model.outputs or _infer_outputs(table, evaluator)
    columns = {name: _list_columns(table, name, shape) for name, shape in shapes.items()}
    cells = [table.read_strings(column) for each in columns.values() for column in each]
    rows = np.flatnonzero([not all(map(is_missing_value, row)) for row in zip(*cells, strict=True)])
    if failed_count := table.row_count - rows.size:
        rows_text = pluralize(failed_count, "row")
        binding.context.add_warning(f"Skipped in {path.name}: {rows_text} without outputs.")
    if not rows.size:
        raise SpecError(f"{path.name} has no row with outputs", "reuse")
    table = table.select_rows(rows)
    outputs = _read_variable_length_curves(table, columns, evaluator)
    for name, each in columns.items():
        if name not in outputs:
            outputs[name] = _stack_columns(
                [*map(table.read_numbers, each)], is_vector=each != [name]
            )
    outputs = {name: outputs[name] for name in columns}
    inputs = {name: _read_input(table, name, evaluator) for name in names}
    evaluator.cache.add_table_rows(inputs, outputs)


def _read_variable_length_curves(
    table: DataTable, columns: Mapping[str, list[str]], evaluator: Evaluator
) -> dict[str, Array]:
    """Read each axis that is an output, and its curves. NaN pads the runs with fewer points."""
    outputs: dict[str, Array] = {}
    declared = evaluator.model.outputs or {}
    for axis in evaluator.curves.axes.values():
        names = [name for name in (axis.name, *axis.curve_names) if name in columns]
        if axis.name not in names or any(map(declared.get, names)):
            continue
        lengths = np.ones(table.row_count, dtype=int)
        for name in names:
            for length, column in enumerate(columns[name], 1):
                is_filled = [not is_missing_value(cell) for cell in table.read_strings(column)]
                lengths[is_filled] = np.maximum(lengths[is_filled], length)
        for name in names:
            outputs[name] = np.full((lengths.max(), table.row_count), np.nan)
            for index, y in enumerate(outputs[name]):
                rows = np.flatnonzero(lengths > index)
                y[rows] = table.select_rows(rows).read_numbers(f"{name}[{index}]")
    return outputs


def _infer_outputs(table: DataTable, evaluator: Evaluator) -> dict[str, Shape]:
    """A Python function does not declare its outputs: take the other numeric columns."""
    binding = evaluator.binding
    known = [*binding.inputs, *binding.spec.derived, *evaluator.model.per_row_columns]
    excluded = {name.casefold() for name in known}
    names = dict.fromkeys(map(strip_index, table.numeric_names))
    if outputs := [name for name in names if name.casefold() not in excluded]:
        return dict.fromkeys(outputs)
    raise SpecError(f"{table.path.name} has no column for an output", "reuse")


def _list_columns(table: DataTable, name: str, shape: Shape) -> list[str]:
    size = shape[0] if shape else 0 if shape == () else table.count_elements(name)
    return [f"{name}[{i}]" for i in range(size)] or [name]


def _read_input(table: DataTable, name: str, evaluator: Evaluator) -> Array:
    """A constant input needs no column."""
    inputs = evaluator.binding.context.inputs
    columns = _list_columns(table, name, evaluator.binding.inputs.get(name, ()))
    is_constant = name in inputs and not isinstance(inputs[name], InputSpec | ScipyInput)
    if is_constant and columns[0] not in table:
        return get_nominal_point(inputs)[name].repeat(table.row_count, axis=-1)
    return _stack_columns([*map(table.read_column, columns)], is_vector=columns != [name])


def _stack_columns(columns: list[Array], *, is_vector: bool) -> Array:
    return np.array(columns) if is_vector else columns[0]
