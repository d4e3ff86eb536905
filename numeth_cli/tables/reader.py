"""The table reader. A column is parsed and validated only when a study requests it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.errors import Key, SpecError, require_memory
from numeth_cli.tables import cells as reading
from numeth_cli.tables.cells import SPREADSHEET_ERRORS, Cell, TableError
from numeth_cli.tables.columns import FRAME_SUFFIX
from numeth_cli.tables.layout import SAMPLE_ROWS
from numeth_cli.tables.notices import emit_warning
from numeth_cli.tables.sources import (
    WORKBOOK_SUFFIXES,
    CellGrid,
    get_uncompressed_size,
    read_delimited,
    read_frame,
    read_workbook,
)

_MEMORY_PER_BYTE = 12
_MAX_SKIPPED_ROWS_SHOWN = 10
_UNCALCULATED_MESSAGE = (
    "the formula has no calculated value: open the workbook in a spreadsheet, recalculate it "
    "(Ctrl+Shift+F9 in LibreOffice) and save it"
)


def read_table(path: Path, key: Key) -> DataTable:
    """Read a CSV, TSV, whitespace-separated or xlsx file; errors point at the spec's `key`."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".xls", ".ods", ".numbers"):
            raise TableError("is in a format that numeth does not read: save it as .xlsx or CSV")
        require_memory(_MEMORY_PER_BYTE * get_uncompressed_size(path), f"reading {path.name}", key)
        read_text = read_frame if path.name.endswith(FRAME_SUFFIX) else read_delimited
        grid = read_workbook(path) if suffix in WORKBOOK_SUFFIXES else read_text(path)
        if not grid.line_numbers.size:
            raise TableError(
                "has a header but no rows of data"
                + "".join(f"; {row}" for row in grid.skipped_rows[:1])
            )
    except TableError as error:
        raise SpecError(f"{path.name} {error}", key=key) from None
    except OSError as error:
        raise SpecError(f"cannot read {path.name}: {error.strerror}", key=key) from None
    if grid.skipped_rows:
        listing = "; ".join(grid.skipped_rows[:_MAX_SKIPPED_ROWS_SHOWN])
        unlisted_count = len(grid.skipped_rows) - _MAX_SKIPPED_ROWS_SHOWN
        listing += f"; and {unlisted_count:,} more" * (unlisted_count > 0)
        emit_warning(f"Skipped in {path.name}: {listing}.")
    return DataTable(path, key, grid, np.arange(grid.line_numbers.size))


@dataclass(frozen=True)
class _NumberFormat:
    """A column's number format, which disambiguates cells such as 1,500 or 1.500."""

    decimal_mark: str | None  # The decimal mark, unless both are in use.
    has_grouping: bool = False  # Whether the other mark is seen to separate thousands.


@dataclass(frozen=True)
class DataTable:
    """Columns by name, in any letter case."""

    path: Path
    key: Key
    _grid: CellGrid
    _row_indices: Indices

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self._grid.layout.names if name)

    @property
    def numeric_names(self) -> list[str]:
        layout = self._grid.layout
        return [name for j, name in enumerate(layout.names) if name and j in layout.numeric_columns]

    def count_elements(self, name: str) -> int:
        """Return the number of columns `name[0]`, `name[1]`, and so on."""
        return next(i for i in count() if f"{name}[{i}]" not in self)

    @property
    def row_count(self) -> int:
        return self._row_indices.size

    @property
    def line_numbers(self) -> Indices:
        """Each row's number as an editor or a spreadsheet shows it."""
        return self._grid.line_numbers[self._row_indices]

    def select_rows(self, rows: Indices) -> DataTable:
        """Return the table of the zero-based `rows`. Other rows are never validated."""
        return replace(self, _row_indices=self._row_indices[rows])

    def __contains__(self, name: str) -> bool:
        return bool(self._find_columns(name))

    def resolve_name(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        return self._grid.layout.names[self._get_column_index(name)]

    def read_numbers(self, name: str) -> Vector:
        """A column in which every cell must be a finite number."""
        index = self._get_column_index(name)
        if index in self._grid.parsed_columns:
            return self._grid.parsed_columns[index][self._row_indices]
        return self._parse_numbers(name, self._get_cells(name))

    def read_limits(self, name: str) -> tuple[Vector, Vector]:
        """Return numbers that may be censored, and their sides: -1 for <0.5, 1 for >100, else 0."""
        parts = [reading.split_limit(cell) for cell in self._get_cells(name)]
        values = self._parse_numbers(name, [cell for cell, _ in parts])
        return values, np.array([side for _, side in parts], dtype=float)

    def _parse_numbers(self, name: str, cells: Sequence[Cell]) -> Vector:
        style = self._infer_number_format(cells)
        if (
            style.decimal_mark
            and (values := _parse_plain_numbers(cells, style.decimal_mark)) is not None
        ):
            return values
        self._check_percentages(name, cells)
        return np.array(
            [self._parse_number(name, row, cell, style) for row, cell in enumerate(cells)]
        )

    def read_strings(self, name: str) -> list[str]:
        """A column's cells as typed, unchecked."""
        return [reading.to_label(cell) for cell in self._get_cells(name)]

    def find_uncalculated_rows(self, name: str) -> set[int]:
        """The zero-based rows in which a workbook's formula has no saved value."""
        return {i for i, cell in enumerate(self._get_cells(name)) if reading.is_uncalculated(cell)}

    def read_labels(self, name: str, levels: Sequence[str] | None = None) -> Array:
        """A column as text. With `levels`, each cell must be one of them, in any letter case."""
        cells = self._get_cells(name)
        spellings = {reading.normalize_label(level): level for level in levels or ()}
        label_by_cell: dict[Cell, str] = {}
        for cell in dict.fromkeys(cells):
            label = reading.to_label(cell)
            known = spellings.get(reading.normalize_label(label))
            if reading.is_uncalculated(cell):
                message = _UNCALCULATED_MESSAGE
            elif not label or label in SPREADSHEET_ERRORS:
                message = f"the cell {f'holds {label}' if label else 'is empty'}: fill it in"
            elif levels is not None and known is None:
                message = f"{label!r} is not one of the levels {', '.join(levels)}"
            elif levels is None and known not in (None, label):
                message = f"{label!r} may mean {known!r}: spell them alike, or rename one"
            else:
                known = spellings.setdefault(reading.normalize_label(label), label)
                label_by_cell[cell] = label if label in (levels or ()) else known
                continue
            raise self.create_cell_error(cells.index(cell), name, message)
        return np.array([label_by_cell[cell] for cell in cells])

    def read_column(self, name: str) -> Array:
        """Numbers, or labels if most cells are text: one typo does not turn numbers into labels."""
        if self._get_column_index(name) in self._grid.parsed_columns:
            return self.read_numbers(name)
        sample = self._get_cells(name)[:: 1 + self.row_count // 1000]
        nonempty_cells = [cell for cell in sample if not reading.is_empty(cell)]
        numeric = 2 * sum(map(reading.is_number_like, nonempty_cells)) >= len(nonempty_cells)
        return self.read_numbers(name) if numeric else self.read_labels(name)

    def create_cell_error(self, row: int, name: str, message: str) -> SpecError:
        """An error about one cell, for `row` counted from 0."""
        location = (
            f"{self.path.name}, row {self.line_numbers[row]}, column {self.resolve_name(name)!r}"
        )
        return SpecError(f"{location}: {message}", key=self.key)

    def _find_columns(self, name: str) -> list[int]:
        names = list(enumerate(self._grid.layout.names))
        return [j for j, header in names if header and header == name] or [
            j
            for j, header in names
            if header and reading.normalize_label(header) == reading.normalize_label(name)
        ]

    def _get_column_index(self, name: str) -> int:
        matches = self._find_columns(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            listing = " and ".join(str(j + 1) for j in matches)
            message = f"has {name!r} as the name of columns {listing}: rename all but one"
        else:
            listing = ", ".join(self.names)
            message = (
                f"has no column {name!r}: its header (row {self._grid.layout.header_index + 1}) "
                f"names {listing}"
            )
        raise SpecError(f"{self.path.name} {message}", key=self.key)

    def _get_cells(self, name: str) -> list[Cell]:
        try:
            column = self._grid.get_columns()[self._get_column_index(name)]
        except TableError as error:
            raise SpecError(f"{self.path.name} {error}", key=self.key) from None
        return [column[row] for row in self._row_indices.tolist()]

    @cached_property
    def _file_decimal_marks(self) -> set[str]:
        columns, numeric = self._grid.get_columns(), self._grid.layout.numeric_columns
        sample = [cell for j in numeric if j < len(columns) for cell in _sample_cells(columns[j])]
        # Spreadsheets turn to semicolons when the comma is taken as the decimal mark.
        has_decimal_comma = self._grid.separator == ";" and any("," in str(cell) for cell in sample)
        return reading.infer_decimal_marks(sample) or {"," if has_decimal_comma else "."}

    def _infer_number_format(self, cells: Sequence[Cell]) -> _NumberFormat:
        sample = _sample_cells(cells)
        column_marks = reading.infer_decimal_marks(sample)
        if len(column_marks) == 1 and any(map(reading.has_thousands_separator, sample)):
            return _NumberFormat(min(column_marks), has_grouping=True)
        decimal_marks = column_marks or self._file_decimal_marks
        return _NumberFormat(min(decimal_marks) if len(decimal_marks) == 1 else None)

    def _check_percentages(self, name: str, cells: Sequence[Cell]) -> None:
        has_percent_sign = [str(cell).rstrip().endswith("%") for cell in cells]
        if not any(has_percent_sign):
            return
        for row, cell in enumerate(cells):
            if not has_percent_sign[row] and (
                reading.to_number(cell, ".") or reading.to_number(cell, ",")
            ):
                message = f"{reading.to_label(cell)!r} may be a percentage or a fraction"
                raise self.create_cell_error(
                    row, name, f"{message}: write % in every cell or in none"
                )
        emit_warning(
            f"The percentages in column {name!r} of {self.path.name} are read as 5% = 0.05."
        )

    def _parse_number(self, name: str, row: int, cell: Cell, style: _NumberFormat) -> float:
        values = {
            decimal_mark: v
            for decimal_mark in ".,"
            if (v := reading.to_number(cell, decimal_mark)) is not None
        }
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        text = reading.to_label(cell)
        if values and style.decimal_mark and (style.decimal_mark in text or style.has_grouping):
            return values[style.decimal_mark]
        if values:
            small, large = sorted(values.values(), key=abs)
            message = (
                f"{text!r} could mean {small:g} or {large:g}: use one decimal mark throughout "
            )
            message += "and none for thousands"
        elif reading.is_uncalculated(cell):
            message = _UNCALCULATED_MESSAGE
        elif not text:
            message = "the cell is empty: fill it in or delete the row"
        else:
            message = f"{text[:40]!r} is not a finite number: correct it or delete the row"
        raise self.create_cell_error(row, name, message)


def _sample_cells(cells: Sequence[Cell]) -> Sequence[Cell]:
    return cells[:: 1 + len(cells) // (5 * SAMPLE_ROWS)]


def _parse_plain_numbers(cells: Sequence[Cell], decimal_mark: str) -> Vector | None:
    """The whole column at once, if it has one decimal mark and nothing else to interpret."""
    text = "\0".join(map(str, cells))
    if "_" in text or (decimal_mark == "," and "." in text):
        return None
    try:
        values = np.array(text.replace(decimal_mark, ".").split("\0"), dtype=float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None
