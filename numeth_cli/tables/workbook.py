"""Read the visible sheets of an xlsx workbook: values, hidden rows and aggregating formulas."""

import re
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openpyxl

from numeth_cli.tables.cells import UNCALCULATED, Cell, TableError
from numeth_cli.tables.layout import TableLayout

_FORMULA_OR_HIDDEN = re.compile(rb"""<(?:\w+:)?f[ >]|hidden=["'](?:1|true)""")
# openpyxl reports this flag as set when the file omits it.
_RECALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_AGGREGATE = re.compile(
    r"(?i)\b(?:SUM|AVERAGE|STDEV|VAR|MIN|MAX|MEDIAN|COUNT|SUBTOTAL|AGGREGATE|QUARTILE|PERCENTILE)"
    r"[A-Z.]*\((?:\d+, ?)*(?:([A-Z]+)(\d+):\1(\d+)|\w*\[[^\]@#\[]+\])"
)


@dataclass
class Sheet:
    rows: list[list[Cell]]
    hidden_rows: set[int] = field(default_factory=set)  # Row numbers count from 1.
    has_filter: bool = False
    formula_cells: set[tuple[int, int]] = field(default_factory=set)  # (row number, column index)
    aggregate_cells: set[tuple[int, int]] = field(default_factory=set)

    def find_excluded_rows(self, layout: TableLayout) -> dict[int, str]:
        """Return the kind of each filtered row, and of each whose formulas aggregate a column."""
        excluded = dict.fromkeys(self.hidden_rows if self.has_filter else (), "hidden by a filter")
        columns = [j for j, name in enumerate(layout.names) if name]
        candidates = {
            n for n, j in self.aggregate_cells if j in columns and n > layout.header_index + 1
        }
        for row_number in candidates:
            row = self.rows[row_number - 1]
            # A typed number makes the row an observation, perhaps with an interpolated cell.
            literal_columns = [
                j for j in layout.numeric_columns if (row_number, j) not in self.formula_cells
            ]
            if not any(isinstance(row[j], float) for j in literal_columns):
                excluded[row_number] = "summary formula"
        return excluded


def read_sheets(path: Path) -> dict[str, Sheet]:
    """Return the visible sheets by title."""
    sheets: dict[str, Sheet] = {}
    try:
        # openpyxl warns of styles and extensions that it skips; none holds data.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some exporters state too small a range.
                    rows = [[_to_cell(value) for value in row] for row in sheet.values]
                    width = max(map(len, rows), default=0)
                    sheets[sheet.title] = Sheet([row + [""] * (width - len(row)) for row in rows])
            # Formulas and hidden rows need a second, slower pass.
            if _search_parts(path, "worksheets/", _FORMULA_OR_HIDDEN):
                has_placeholders = _search_parts(path, "workbook", _RECALCULATE_ON_LOAD)
                workbook = openpyxl.load_workbook(stream)
                for title, sheet in sheets.items():
                    _read_sheet_metadata(sheet, workbook[title], has_placeholders=has_placeholders)
    except zipfile.BadZipFile, KeyError, ValueError, SyntaxError, TypeError:
        raise TableError("is empty, damaged or not a workbook: save it again as .xlsx") from None
    return sheets


def _search_parts(path: Path, name_part: str, pattern: re.Pattern[bytes]) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(pattern.search(archive.read(n)) for n in archive.namelist() if name_part in n)


def _read_sheet_metadata(sheet: Sheet, source: Any, *, has_placeholders: bool) -> None:
    """With `has_placeholders`, the writer did not calculate, and stored nothing or 0 instead."""
    sheet.hidden_rows = {
        row_number for row_number, row in source.row_dimensions.items() if row.hidden
    }
    filters = [source.auto_filter, *(table.autoFilter for table in source.tables.values())]
    sheet.has_filter = any(auto_filter is not None and auto_filter.ref for auto_filter in filters)
    for row_number, row in enumerate(sheet.rows, 1):
        for j, value in enumerate(row):
            cell = source.cell(row_number, j + 1)
            if cell.data_type != "f":
                continue
            sheet.formula_cells.add((row_number, j))
            formula = str(getattr(cell.value, "text", cell.value)).replace("$", "")
            # An empty result is also what IF(..., "", ...) calculates.
            is_missing = value == "" and (has_placeholders or '""' not in formula)
            if is_missing or (has_placeholders and value == 0):
                row[j] = UNCALCULATED
            if _is_column_aggregate(formula, cell.column_letter, row_number):
                sheet.aggregate_cells.add((row_number, j))


def _is_column_aggregate(formula: str, column: str, row_number: int) -> bool:
    for letter, first, last in _AGGREGATE.findall(formula):
        if not letter:  # A structured reference, as in the totals row of an Excel table.
            return formula.upper().startswith("=SUBTOTAL")
        if letter.upper() == column and not int(first) <= row_number <= int(last):
            return True
    return False


def _to_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)
