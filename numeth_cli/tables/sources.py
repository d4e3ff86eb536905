"""Turn a text file or a workbook into a grid of cells under a header."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from numeth_cli.arrays import Indices, Vector
from numeth_cli.tables.cells import (
    COMMENT_PREFIX,
    Cell,
    TableError,
    infer_decimal_marks,
    is_empty,
    is_number,
    to_label,
)
from numeth_cli.tables.encoding import UNDECODABLE_MESSAGE, decode_text
from numeth_cli.tables.layout import (
    SAMPLE_ROWS,
    WHITESPACE,
    Row,
    TableLayout,
    find_header,
    find_separator,
    split_rows,
)
from numeth_cli.tables.screening import filter_data_rows
from numeth_cli.tables.summaries import has_summary_word, has_total_row

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DIGIT_DELETION_TABLE = str.maketrans("", "", "0123456789")
_NO_HEADER_MESSAGE = "has no header: put a row of column names above the data"


@dataclass(frozen=True)
class CellGrid:
    layout: TableLayout
    line_numbers: Indices  # Each data row's number in the file, from 1.
    get_columns: Callable[[], list[Row]]  # By column; split only on demand.
    parsed_columns: dict[int, Vector]  # Columns already known to be plain finite numbers.
    separator: str = ""
    skipped_rows: Sequence[str] = ()  # A description of each row that is not data.


def read_text(path: Path) -> str:
    if (text := decode_text(path.read_bytes())) is None:
        raise TableError(UNDECODABLE_MESSAGE)
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise TableError(f"has a NUL character in line {line}: save it as plain UTF-8 text")
    return text


def read_delimited(path: Path) -> CellGrid:
    lines = read_text(path).split("\n")
    while lines and not lines[-1].strip(" \t,;"):
        lines.pop()
    if not lines:
        raise TableError("is empty")
    try:
        detection = find_separator(lines)
        if detection is None:
            raise TableError(_NO_HEADER_MESSAGE)
        separator, layout = detection
        records = split_rows(lines, separator)
        start = next((index for index, _ in records if index > layout.header_index), len(lines))
        body = lines[start:]

        rows = ((start + index + 1, row) for index, row in split_rows(body, separator))

        if parsed := _parse_numeric_columns(body, separator, layout):
            line_numbers = np.arange(len(body)) + start + 1
            get_columns = cache(lambda: _convert_to_columns(rows, layout, separator)[1])
            return CellGrid(layout, line_numbers, get_columns, parsed, separator)
        data_rows, skipped = filter_data_rows(rows, layout, {})
        row_numbers, columns = _convert_to_columns(data_rows.items(), layout, separator)
    except csv.Error as error:
        raise TableError(f"cannot be split into cells ({error}): look for an open quote") from None
    return CellGrid(layout, row_numbers, lambda: columns, {}, separator, skipped)


def read_frame(path: Path) -> CellGrid:
    """Read the output of `format_columns`: a header, and then only data."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            names, *rows = csv.reader(file)
        columns: list[Row] = list(zip(*rows, strict=True))
    except (ValueError, csv.Error) as error:
        raise TableError(f"is not a regular table: {error}") from None
    numeric, parsed = set(), {}
    for j, cells in enumerate(columns):
        sample = [cell for cell in cells[:: 1 + len(cells) // SAMPLE_ROWS] if cell]
        if 2 * sum(map(is_number, sample)) > len(sample):
            numeric.add(j)
            with suppress(ValueError):
                if np.isfinite(values := np.array(cells, dtype=float)).all():
                    parsed[j] = values
    layout = TableLayout(0, tuple(map(to_label, names)), frozenset(numeric), len(names))
    return CellGrid(layout, np.arange(len(rows)) + 2, lambda: columns, parsed, ",")


def _parse_numeric_columns(
    body: list[str], separator: str, layout: TableLayout
) -> dict[int, Vector]:
    """Fast path through `np.loadtxt`. Returns {} if any row may not be plain data."""
    if not body or not layout.numeric_columns:
        return {}
    if separator != "," and "," in (text := "\n".join(body)):
        sample = (cell for _, row in split_rows(body[:SAMPLE_ROWS], separator) for cell in row)
        if "." in text or infer_decimal_marks(sample) != {","}:
            return {}
        body = text.replace(",", ".").split("\n")
    fields = [
        (str(j), "f8" if j in layout.numeric_columns else "O") for j in range(len(layout.names))
    ]
    delimiter = None if separator == WHITESPACE else separator
    try:
        records = np.loadtxt(body, fields, None, delimiter, quotechar='"', ndmin=1)
        parsed = {j: records[str(j)] for j in layout.numeric_columns}
    except ValueError:
        return {}
    if len(records) != len(body) or has_total_row(np.column_stack([*parsed.values()])):
        return {}
    for j in set(range(len(fields))) - layout.numeric_columns:
        labels = set(records[str(j)].tolist())
        # Without digits, identifiers and timestamps collapse to a few distinct words.
        words = set("|".join(labels).translate(_DIGIT_DELETION_TABLE).split("|"))
        if j == 0 and (not records["0"][-1].strip() or any(map(COMMENT_PREFIX.match, words))):
            return {}
        if has_summary_word("|".join(words)):
            return {}
    return {j: values for j, values in parsed.items() if np.isfinite(values).all()}


def _convert_to_columns(
    rows: Iterable[tuple[int, Row]], layout: TableLayout, separator: str
) -> tuple[Indices, list[Row]]:
    """The numbers of the rows, and their cells by column."""
    width = len(layout.names)
    # Trailing text, such as notes, may be left out, unless spaces separate them.
    min_width = (
        width if separator == WHITESPACE else min(width, max(layout.numeric_columns, default=0) + 1)
    )
    row_numbers, cells = [], list[Cell]()
    for row_number, row in rows:
        if len(row) != width:
            if len(row) < min_width or not all(map(is_empty, row[width:])):
                raise TableError(_describe_ragged_row(row_number, row, layout, separator))
            row = [*row, *[""] * width][:width]
        if separator and "\n" in (last_cell := str(row[-1])):
            _reject_unclosed_quote(row_number, last_cell, separator, width)
        row_numbers.append(row_number)
        cells.extend(row)
    return np.array(row_numbers, dtype=np.intp), [cells[j::width] for j in range(width)]


def _reject_unclosed_quote(row_number: int, cell: str, separator: str, width: int) -> None:
    if any(line.count(separator) == width - 1 for line in cell.split("\n")[1:]):
        raise TableError(
            f"has a quote in row {row_number} that is not closed in that row: close it"
        )


def _describe_ragged_row(row_number: int, row: Row, layout: TableLayout, separator: str) -> str:
    width = len(layout.names)
    if len(row) < width:
        hint = f"fill in column {layout.names[len(row)]!r}, or delete the row if it is not data"
    elif separator == ",":
        hint = "write decimals with a point, and quote text that contains a comma"
    else:
        hint = "name every column, and quote text that contains the separator"
    return (
        f"has {len(row)} cell{'s' * (len(row) != 1)} in row {row_number}, which starts with "
        f"{str(row[0])[:30]!r}, but {width} in its header (row {layout.header_index + 1}): {hint}"
    )


def read_workbook(path: Path) -> CellGrid:
    """The one visible sheet that contains a table of numbers."""
    from numeth_cli.tables.workbook import read_sheets  # openpyxl is slow to import.

    sheets, layouts = read_sheets(path), {}
    for name, sheet in sheets.items():
        sample = sheet.rows[:SAMPLE_ROWS]
        comments = {i for i, row in enumerate(sample) if row and COMMENT_PREFIX.match(str(row[0]))}
        if layout := find_header(sample, comments):
            layouts[name] = layout
    if not layouts:
        raise TableError(
            _NO_HEADER_MESSAGE if any(sheet.rows for sheet in sheets.values()) else "is empty"
        )
    tables = [name for name, layout in layouts.items() if layout.numeric_columns] or list(layouts)
    if len(tables) > 1:
        sheet_names = ", ".join(map(repr, tables))
        raise TableError(
            f"has tables on several sheets ({sheet_names}): hide or delete all but one"
        )
    layout, sheet = layouts[tables[0]], sheets[tables[0]]
    numbered_rows = enumerate(sheet.rows[layout.header_index + 1 :], layout.header_index + 2)
    data_rows, skipped = filter_data_rows(numbered_rows, layout, sheet.find_excluded_rows(layout))
    for row_number in sorted(sheet.hidden_rows & data_rows.keys())[:1]:
        raise TableError(
            f"has data in row {row_number}, which is hidden but not by a filter: unhide the hidden "
            "rows to use them, or delete them"
        )
    row_numbers, columns = _convert_to_columns(data_rows.items(), layout, "")
    return CellGrid(layout, row_numbers, lambda: columns, {}, skipped_rows=skipped)


def get_uncompressed_size(path: Path) -> int:
    """Bytes of text in a file, which for a workbook is more than the file's own size."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(entry.file_size for entry in archive.infolist())
    return path.stat().st_size
