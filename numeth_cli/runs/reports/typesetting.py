"""Formatting of a study's tables as text."""

import re
from collections.abc import Sequence
from numbers import Real

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.results import Table, format_value
from numeth_cli.runs.reports.page import TextTable
from numeth_cli.runs.reports.units import (
    NUMBER_PATTERN,
    QUANTITY_HEADERS,
    Units,
    append_unit,
    get_unit,
)

MAX_ROW_COUNT = 250
_NUMBER = rf"(?:[<>] ?)?(?:{NUMBER_PATTERN}%?|-?∞)"
_NUMERIC_CELL = re.compile(rf"{_NUMBER}(?: (?:±|to) {_NUMBER})?")


def format_table(table: Table, units: Units) -> TextTable:
    rows = [list(row) for row in table.rows[:MAX_ROW_COUNT]]
    column_count = max([len(table.columns), *map(len, rows)])
    rows = [row + [""] * (column_count - len(row)) for row in rows]
    columns = [append_unit(str(column), units) for column in table.columns]
    numeric = [bool(columns) and _is_numeric([row[i] for row in rows]) for i in range(column_count)]
    text = [[format_value(cell) for cell in row] for row in rows]
    index = next((i for i, header in enumerate(columns[:2]) if header in QUANTITY_HEADERS), None)
    if index is not None and any(get_unit(row[index], units) for row in text):
        for row in text:
            row.insert(index + 1, get_unit(row[index], units))
        numeric.insert(index + 1, False)
        columns.insert(index + 1, "Unit" if columns[index].istitle() else "unit")
    note = table.note
    if len(table.rows) > MAX_ROW_COUNT:
        note = f"The first {MAX_ROW_COUNT} of {len(table.rows):,} rows. {note}"
    title = append_unit(table.title, units)
    return TextTable(title, columns, text, numeric, note.strip(), table.terminal)


def _is_numeric(cells: Sequence[object]) -> bool:
    """Whether a column has a number, or else only numbers that a study has formatted."""
    texts = [str(cell) for cell in cells if cell is not None and str(cell) not in ("", "–")]
    has_number = any(isinstance(cell, Real | Estimate) for cell in cells)
    return has_number or (bool(texts) and all(map(_NUMERIC_CELL.fullmatch, texts)))
