"""Row exclusion, missing cells and block assignment for data tables."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.errors import SpecError
from numeth_cli.spec.fields import Count, Text, create_union_schema
from numeth_cli.studies.common.factors import infer_factor, read_settings
from numeth_cli.studies.study import Context
from numeth_cli.tables.cells import SPREADSHEET_ERRORS, is_missing_value, normalize_label, to_number
from numeth_cli.tables.reader import DataTable
from numeth_cli.text_format import join_words

_Values = dict[Text, Text]
RowSelector = Annotated[
    Count | _Values, create_union_schema(lambda raw: _Values if isinstance(raw, dict) else Count)
]

MAX_ROWS_SHOWN = 10
_NOT_DETECTED = re.compile(r"n[./]? ?d\.?", re.IGNORECASE)


def drop_rows(
    table: DataTable, selectors: Sequence[RowSelector], context: Context
) -> tuple[DataTable, list[int]]:
    """Return the table without the selected rows, and their line numbers; warn of them."""
    dropped = np.zeros(table.row_count, dtype=bool)
    for index, selector in enumerate(selectors):
        matches = _match_rows(table, selector)
        if not matches.any():
            first, last = table.line_numbers[[0, -1]]
            raise SpecError(
                f"no row of {table.path.name} matches; its data are in rows {first} to {last}, "
                "numbered as in an editor or a spreadsheet",
                ("exclude", index),
            )
        dropped |= matches
    if not dropped.any():
        return table, []
    if dropped.all():
        raise SpecError("leaves no row", "exclude")
    shown = table.select_rows(np.flatnonzero(dropped)[:MAX_ROWS_SHOWN])
    names = [name for name in table.names[:8] if table.names.count(name) == 1]
    cells = zip(shown.line_numbers, *map(shown.read_strings, names), strict=True)
    rows_text = "; ".join(f"row {line} ({' | '.join(texts)})" for line, *texts in cells)
    suffix = f"; and {dropped.sum() - MAX_ROWS_SHOWN} more" * int(dropped.sum() > MAX_ROWS_SHOWN)
    context.add_warning(f"Excluded from {table.path.name}: {rows_text}{suffix}.")
    return table.select_rows(np.flatnonzero(~dropped)), table.line_numbers[dropped].tolist()


def _match_rows(table: DataTable, selector: RowSelector) -> Array:
    if isinstance(selector, int):
        return table.line_numbers == selector
    matches = np.full(table.row_count, bool(selector))
    for name, expected in selector.items():
        number = to_number(expected, ".")
        matches &= [
            normalize_label(cell) == normalize_label(expected)
            or (number is not None and number == to_number(cell, "," if "," in cell else "."))
            for cell in table.read_strings(name)
        ]
    return matches


def read_optional_numbers(table: DataTable, name: str) -> Vector:
    """Return a column with NaN where a cell is empty or holds a marker such as n/a."""
    try:
        return table.read_numbers(name)
    except SpecError:
        values, filled = np.full(table.row_count, np.nan), _find_filled_rows(table, name)
    if filled.size:
        values[filled] = table.select_rows(filled).read_numbers(name)
    return values


def read_censored_numbers(table: DataTable, name: str) -> tuple[Vector, Vector]:
    """Return `DataTable.read_limits`, with the value NaN where a cell is missing."""
    values, sides = np.full(table.row_count, np.nan), np.zeros(table.row_count)
    try:
        return table.read_numbers(name), sides
    except SpecError:
        filled = _find_filled_rows(table, name)
    for row, cell in enumerate(table.read_strings(name)):
        if _NOT_DETECTED.fullmatch(cell.strip()):  # Dropping a non-detect would bias the result.
            message = f"{cell!r} may mean not detected or not determined; write a limit such as"
            raise table.create_cell_error(row, name, f"{message} <0.5, or leave the cell empty")
    if filled.size:
        values[filled], sides[filled] = table.select_rows(filled).read_limits(name)
    return values, sides


def _find_filled_rows(table: DataTable, name: str) -> Indices:
    # A spreadsheet error or an infinity is a fault to correct, which `read_numbers` reports.
    is_filled = [
        not is_missing_value(cell) or cell in SPREADSHEET_ERRORS or "inf" in cell.casefold()
        for cell in table.read_strings(name)
    ]
    return np.flatnonzero(is_filled)


def warn_of_missing_cells(
    table: DataTable, responses: Mapping[str, Vector], context: Context
) -> None:
    for name, y in responses.items():
        lines = table.line_numbers[np.isnan(y)]
        if lines.size and len(y) - lines.size < 2:
            raise table.create_cell_error(
                int(np.isnan(y).argmax()), name, "the cell is empty: fill in the column"
            )
        if lines.size:
            listing = f"row{'s' * (lines.size > 1)} {join_words(lines, limit=MAX_ROWS_SHOWN)}"
            context.add_warning(f"{name} is missing in {listing}, and is fitted to the others.")


def warn_of_singleton_label(
    table: DataTable, factor: Factor, column: Vector, context: Context
) -> None:
    """A label in one row only, among labels that recur, is more often a typo than a level."""
    counts = np.bincount(column.astype(int))
    if counts.min() == 1 and np.median(counts) >= 3:
        line = table.line_numbers[column == counts.argmin()][0]
        context.add_warning(
            f"{factor.name} is {factor.levels[counts.argmin()]!r} in row {line} only, and that is "
            "fitted as a level of its own. Correct it if it is a typo."
        )


def read_blocks(
    table: DataTable, column: str | None, used_columns: Sequence[str], context: Context
) -> tuple[Vector | None, list[str]]:
    """Return block indices and names. `used_columns` are the factors and responses."""
    if column is None:
        if "block" not in table or table.resolve_name("block") in used_columns:
            return None, []
        if "run" not in table:  # A run sheet has both.
            context.add_warning(
                f"The column 'block' is ignored: `blocks: {table.resolve_name('block')}` uses it."
            )
            return None, []
        column = "block"
    if table.resolve_name(column) in used_columns:
        raise SpecError(f"{column!r} is a factor or a response as well: make it one only", "blocks")
    blocks, names = read_block_column(table, column)
    return (blocks, names) if len(names) > 1 else (None, [])


def read_block_column(table: DataTable, column: str) -> tuple[Vector, list[str]]:
    factor = infer_factor(table, column, categorical=True)
    return read_settings(table, [factor])[:, 0], [format_level(level) for level in factor.levels]
