"""Stored runs and surrogates as objects, for the functions of `numeth_cli`."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.arrays import Array
from numeth_cli.errors import SpecError
from numeth_cli.runs.outcome import RunOutcome
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.csv_export import flatten_columns, parse_cells
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.spec.python_objects import convert_python_value
from numeth_cli.spec.run_names import get_run_file, get_runs_directory

if TYPE_CHECKING:
    from numeth_cli import PathArgument


def find_stored_run(run: PathArgument, out: PathArgument | None, *file_names: str) -> StoredRun:
    runs_directory = get_runs_directory(None if out is None else Path(out))
    return StoredRun.from_reference(os.fspath(run), runs_directory, *file_names)


def resume_with_results(path: Path, results: Any, request: RunRequest) -> RunOutcome:
    from numeth_cli.runs.resumption import resume_run

    files = InputFileRegistry(Path.cwd(), path.parent)
    paths = [] if results is None else [_resolve_table(results, files, "results")]
    return resume_run(path, replace(request, result_files=paths)).raise_for_status()


def _resolve_table(table: Any, files: InputFileRegistry, key: str) -> Path:
    """Return a file with the table, which exists at least as long as `files`."""
    try:
        return files.require_table(convert_python_value(table, (key,)), key)
    except ValueError as error:
        raise SpecError(str(error), key) from None


class Surrogate:
    """The surrogate of a run of `surrogate fit`, `surrogate active` or `rsm fit`."""

    FILE_NAME = "surrogate.json"

    def __init__(self, directory: Path) -> None:
        from numeth_cli.models.kinds.surrogate.loading import load_surrogate

        try:
            self._surrogate = load_surrogate(get_run_file(directory, self.FILE_NAME), ())
        except ValueError as error:
            raise SpecError(str(error)) from None
        self.directory = directory
        self.input_names = [factor.name for factor in self._surrogate.stored.factors]
        self.output_names = list(self._surrogate.responses)

    def predict(self, points: Any, *, confidence: float = 0.95) -> dict[str, Array]:
        """Return the columns of predictions.csv at `points`, a DataFrame or a mapping of arrays.

        Scalars are repeated in every row. Points outside the training region cause a warning.
        """
        from numeth_cli.models.kinds.surrogate.loading import format_extrapolation_warning
        from numeth_cli.studies.surrogate_predict.report import build_prediction_result
        from numeth_cli.studies.surrogate_predict.study import read_points
        from numeth_cli.tables.columns import is_column_mapping
        from numeth_cli.tables.reader import read_table

        if not 0 < confidence < 1:
            raise SpecError(f"must lie between 0 and 1, not at {confidence}", "confidence")
        columns = convert_python_value(points, ("points",))
        if not isinstance(columns, dict):
            raise SpecError("expected a DataFrame, or a mapping of names to arrays", "points")
        if not is_column_mapping(columns):
            columns = {name: [cell] for name, cell in columns.items()}
        files = InputFileRegistry(Path.cwd(), self.directory.parent)
        table = read_table(_resolve_table(columns, files, "points"), "points")
        x = read_points(self._surrogate, table)
        is_outside = self._surrogate.is_extrapolating(x)
        if is_outside.any():
            warnings.warn(format_extrapolation_warning(int(is_outside.sum()), len(x)), stacklevel=2)
        result = build_prediction_result(self._surrogate, table, x, is_outside, confidence)
        predictions = result.files["predictions.csv"]
        assert not callable(predictions)
        # The other columns of `points` were copied as text.
        return {
            name: np.asarray(cells) if isinstance(cells, np.ndarray) else parse_cells(cells)
            for name, cells in flatten_columns(predictions)
        }

    def __repr__(self) -> str:
        return f"Surrogate({', '.join(self.input_names)} -> {', '.join(self.output_names)})"
