"""The finished evaluations of a stored run, which may still be running."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from numeth_cli.arrays import Array, Batch, get_batch_size
from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import Formula
from numeth_cli.models.cache import SEED_KEY
from numeth_cli.models.curves import Axis
from numeth_cli.models.journal import JOURNAL_FILE_NAME, Journal
from numeth_cli.models.model import EvaluationError
from numeth_cli.models.stored_arrays import decode_values
from numeth_cli.runs.storage.directory import export_table
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.fields import to_formula
from numeth_cli.spec.model import AxisField

_STUDY_TABLES = ("evaluations.csv", "samples.csv")  # of a model that is not journalled


@dataclass(frozen=True)
class Evaluation:
    model: str  # its fingerprint
    inputs: dict[str, Any]
    outputs: dict[str, Any]  # empty after a failure
    failure: str


def read_evaluations(run: StoredRun, *, reused: bool = False) -> list[Evaluation]:
    """Return the run's own, or else those of `reuse`, by model and in the order of finishing."""
    if not (run.path / JOURNAL_FILE_NAME).exists():
        return []
    evaluations = []
    try:
        with closing(Journal(run.path, writable=False)) as journal:
            for model in journal.read_models():
                outcomes = journal.read_reused(model) if reused else journal.read_outcomes(model)
                for (inputs, _), outcome in outcomes.items():
                    outputs, failure = ({}, outcome) if isinstance(outcome, str) else (outcome, "")
                    evaluations.append(Evaluation(model, decode_values(inputs), outputs, failure))
    except OSError as error:
        if "no such table" not in str(error):  # a journal that is just being created
            raise SpecError(f"cannot be read: {error.strerror}", location=error.filename) from None
    return evaluations


def stack_evaluations(
    run: StoredRun, evaluations: Sequence[Evaluation]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the inputs in the spec's order, and the outputs, `derived` ones included."""
    inputs = _stack_rows([each.inputs for each in evaluations])
    inputs = {
        name: inputs[name] for name in run.spec.get("inputs") or () if name in inputs
    } | inputs
    outputs = _stack_rows([each.outputs for each in evaluations])
    has_failed = np.array([bool(each.failure) for each in evaluations])
    derived = (run.spec.get("model") or {}).get("derived") or {}
    scope = resample_curves(run, inputs | outputs) if derived else {}
    for name, text in derived.items():
        # A formula may also need a column of the data, or an output of another model.
        with suppress(KeyError, ValueError, TypeError), np.errstate(all="ignore"):
            outputs[name] = scope[name] = np.where(has_failed, np.nan, to_formula(text)(scope))
    return inputs, outputs


def resample_curves(run: StoredRun, columns: Batch) -> dict[str, Array]:
    """Return `columns` as formulas see them, with each curve on its common axis.

    A curve is left out if the journal does not determine that axis.
    """
    result, axes = dict(columns), (run.spec.get("model") or {}).get("axes") or {}
    specs = TypeAdapter(dict[str, AxisField]).validate_python(axes)
    for axis_name in dict.fromkeys(spec.name for spec in specs.values()):
        members = {name: spec.at for name, spec in specs.items() if spec.name == axis_name}
        at = next((each for each in members.values() if each is not None), None)
        if at is None and axis_name not in columns:
            continue
        names = [name for name in members if result.pop(name, None) is not None]
        if axis_name in (run.spec.get("inputs") or ()) and axis_name not in columns:
            continue
        axis = Axis(axis_name, ())
        with suppress(KeyError, ValueError, TypeError, RunError):
            if at is not None:
                first_point = {name: x[..., :1] for name, x in columns.items()}
                axis.set_grid(np.ravel(at(first_point) if isinstance(at, Formula) else at))
            result |= _resample_runs(axis, columns, names)
    return result


def _resample_runs(axis: Axis, columns: Batch, names: Sequence[str]) -> dict[str, Array]:
    """Runs that do not cover the common axis are NaN."""
    size = get_batch_size(columns)
    if axis.name in columns:
        run_axes = [x[~np.isnan(x)] for x in columns[axis.name].T]
        axis.infer_grid(run_axes)
    else:
        run_axes = [axis.values] * size  # the model returns a value at each point of `at`
    curves = {name: np.full((len(axis.values), size), np.nan) for name in names}
    for index, run_axis in enumerate(run_axes):
        with suppress(EvaluationError):
            run = {name: columns[name][: len(run_axis), index] for name in names}
            for name, y in axis.resample_run(run_axis, run).items():
                curves[name][:, index] = y
    return curves | {axis.name: axis.values[:, None].repeat(size, axis=1)}


def _stack_rows(rows: Sequence[dict[str, Any]]) -> dict[str, Array]:
    """Return a column for each name. Missing cells, as of a shorter vector, are NaN or None."""
    columns: dict[str, Array] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        if all(isinstance(cell, int) for cell in cells):
            columns[name] = np.array(cells)
        elif any(isinstance(cell, str) for cell in cells):
            columns[name] = np.array([cell or "" for cell in cells])
        elif all(cell is None or isinstance(cell, int | float) for cell in cells):
            columns[name] = np.array(cells, dtype=float)
        else:
            vectors = [np.atleast_1d([] if cell is None else cell) for cell in cells]
            is_text = any(vector.dtype.kind == "U" for vector in vectors)
            shape = max(map(len, vectors)), len(rows)
            columns[name] = np.full(shape, np.nan, dtype=object if is_text else float)
            for index, vector in enumerate(vectors):
                columns[name][: len(vector), index] = vector
    return columns


def export_evaluations(run: StoredRun, path: Path) -> int:
    """Write a table that `reuse` can read, and return its number of rows."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise SpecError("can be written as .csv or .xlsx; choose one", location=str(path))
    if not (evaluations := read_evaluations(run)):
        return _export_study_table(run, path)
    inputs, outputs = stack_evaluations(run, evaluations)
    columns: dict[str, Any] = {"seed" if k == SEED_KEY else k: x for k, x in inputs.items()}
    columns |= outputs
    models = [*dict.fromkeys(each.model for each in evaluations)]
    if len(models) > 1:
        columns["(model)"] = [models.index(each.model) + 1 for each in evaluations]
    if any(each.failure for each in evaluations):
        reasons = [each.failure.partition("\n")[0] for each in evaluations]
        columns["(failure)" if "failure" in columns else "failure"] = reasons
    export_table(path, columns)
    return len(evaluations)


def _export_study_table(run: StoredRun, path: Path) -> int:
    from numeth_cli.tables.reader import read_table

    count = run.result["evaluations"] if run.has_ended else 0
    for source in filter(Path.exists, map(run.path.joinpath, _STUDY_TABLES)):
        if (table := read_table(source, ())).row_count == count:
            export_table(path, {name: table.read_column(name) for name in table.names})
            return table.row_count
    raise SpecError(
        "has no journalled evaluation. Formulas, vectorised functions and reduced bases are "
        "journalled only where `max_evaluations` is at most 10,000",
        location=run.path.name,
    )
