"""A data table, split into observed outputs and experimental conditions."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.arrays import Array, Indices, Shapes, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula
from numeth_cli.studies.common.observations.spec import ObservationSpec, ObservedSpec
from numeth_cli.studies.common.rows import MAX_ROWS_SHOWN, drop_rows, read_censored_numbers
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import DataTable, read_table
from numeth_cli.text_format import join_words


class ConditionColumns(Mapping[str, Array]):
    """Lazily parsed columns, so that unused ones are never validated."""

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        read_column: Callable[[str], Array],
        is_alias: Callable[[str], bool] = lambda name: False,
        data: Mapping[str, Array] | None = None,
    ) -> None:
        self._names, self._read_column, self._is_alias = names, read_column, is_alias
        self.rows, self.data = rows, data  # For new conditions, `data` are those of the table.
        self.accessed_columns: dict[str, Array] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._names or self._is_alias(str(name))

    def __getitem__(self, name: str) -> Array:
        if name not in self.accessed_columns:
            if name not in self:
                raise KeyError(name)
            self.accessed_columns[name] = self._read_column(name)
        return self.accessed_columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True)
class Dataset:
    table: DataTable
    columns: dict[str, str]  # The column of each observed output.
    observed: dict[str, Vector]  # NaN where a cell is empty.
    sides: dict[str, Vector]  # -1 for a cell such as <0.5, 1 for >100, else 0.
    excluded_rows: list[int]
    row_mask: Array  # For each of the file's rows, whether it is in the table.

    @property
    def condition_names(self) -> list[str]:
        return [name for name in self.table.names if name not in self.columns.values()]

    @cached_property
    def observation_count(self) -> int:
        return sum(int(np.isfinite(y).sum()) for y in self.observed.values())

    @property
    def digest(self) -> str:
        """Identifies the observations, whatever the order of the rows and the columns' names."""
        pairs = zip(self.observed.values(), self.sides.values(), strict=True)
        return compute_data_digest(pairs)

    def create_condition_columns(self, inputs: Shapes) -> ConditionColumns:
        """Return the unobserved columns, also under aliases that do not collide with `inputs`."""
        condition_names = self.condition_names

        def is_alias(name: str) -> bool:
            is_column = name not in inputs and name in self.table
            return is_column and self.table.resolve_name(name) in condition_names

        return ConditionColumns(
            condition_names, self.table.row_count, self.table.read_column, is_alias
        )

    def read_std_columns(
        self, formula: Formula, inputs: Shapes, key: tuple[str, ...], rows: Indices
    ) -> dict[str, Vector]:
        """The columns that a standard deviation's formula names, once it is checked.

        They are read in `rows`, and are NaN elsewhere.
        """
        columns = self.create_condition_columns(inputs)
        column_names = [name for name in sorted(formula.names) if name in columns]
        shapes = {**dict.fromkeys([*self.condition_names, *column_names], ()), **inputs}
        if formula.check_shape(shapes, key) != ():
            raise SpecError("must be one number for each row, not a vector", key)
        values = {name: np.full(self.table.row_count, np.nan) for name in column_names}
        for name, column in values.items():
            table = self.table if rows.size == column.size else self.table.select_rows(rows)
            column[rows] = table.read_numbers(name)
        return values

    def require_positive(self, values: Array, key: tuple[str, ...], rows: Indices) -> None:
        selected = np.broadcast_to(values, self.table.row_count)[rows]
        for index in np.flatnonzero(~(selected > 0) | np.isinf(selected))[:1]:
            row_text = f" in row {self.table.line_numbers[rows[index]]}" * (np.size(values) > 1)
            raise SpecError(f"is {selected[index]:g}{row_text}; it must be above 0", key)

    def reject_cells(self, output: str, is_invalid: Array, message: str) -> None:
        for row in np.flatnonzero(is_invalid)[:1]:
            raise self.table.create_cell_error(int(row), self.columns[output], message)

    def build_observed_columns(self, output: str) -> dict[str, Array]:
        """Return an output's columns in a table of results."""
        sides = self.sides[output]
        return {output: self.observed[output]} | (
            {f"{output}_censored": sides} if sides.any() else {}
        )

    def summarize_rows(self) -> dict[str, object]:
        counts = {
            "missing": {name: int(np.isnan(y).sum()) for name, y in self.observed.items()},
            "censored": {name: int(np.count_nonzero(x)) for name, x in self.sides.items()},
        }
        return (
            {"rows": self.table.row_count}
            | ({"excluded_rows": self.excluded_rows} if self.excluded_rows else {})
            | {key: each for key, each in counts.items() if any(each.values())}
        )


def compute_data_digest(outputs: Iterable[tuple[Vector, Vector]]) -> str:
    """Hash each output's values and censoring sides, without the missing cells."""
    cells = [np.c_[y, sides][~np.isnan(y)] + 0.0 for y, sides in outputs]  # Without -0.
    parts = sorted(each[np.lexsort(each.T)].astype("<f8").tobytes() for each in cells)
    return hashlib.sha256(b"|".join(parts)).hexdigest()[:20]


def read_dataset(
    spec: ObservedSpec, observations: Mapping[str, ObservationSpec], context: Context
) -> Dataset:
    full_table = read_table(spec.data, "data")
    table, excluded_rows = drop_rows(full_table, spec.exclude, context)
    columns: dict[str, str] = {}
    for name, observation in observations.items():
        try:
            column = table.resolve_name(observation.column or name)
        except SpecError as error:
            raise SpecError(error.message, ("observations", name, "column")) from None
        if column in columns.values():
            raise SpecError(f"counts column {column!r} a second time", ("observations", name))
        columns[name] = column
    observed, sides = {}, {}
    for name, column in columns.items():
        observed[name], sides[name] = read_censored_numbers(table, column)
        is_missing = np.isnan(observed[name])
        if is_missing.all():
            raise table.create_cell_error(0, column, "the column is empty")
        if is_missing.any():
            lines = table.line_numbers[is_missing]
            listing = f"row{'s' * (lines.size > 1)} {join_words(lines, limit=MAX_ROWS_SHOWN)}"
            context.add_warning(f"{name} is missing in {listing}; the other cells are used.")
    row_mask = ~np.isin(full_table.line_numbers, excluded_rows)
    return Dataset(table, columns, observed, sides, excluded_rows, row_mask)
