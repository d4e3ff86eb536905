"""CSV and xlsx writers. Numbers round-trip exactly, and text is never read as a formula."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.arrays import Array
from numeth_cli.results import Columns

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
CELLS_PER_CHUNK = 200_000
_LABEL_PATTERN = re.compile(r"\n0\d|_")  # such as 07 or 1_2, which Python reads as numbers


def write_csv(path: Path, columns: Columns) -> None:
    flat_columns = dict(flatten_columns(columns))
    row_count = max(map(len, flat_columns.values()), default=0)
    chunk_size = CELLS_PER_CHUNK // (len(flat_columns) or 1) + 1
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_format_cell, flat_columns)) + "\n")
        for start in range(0, row_count, chunk_size):
            cells = [_format_column(x[start : start + chunk_size]) for x in flat_columns.values()]
            file.write("\n".join(map(",".join, zip(*cells, strict=True))) + "\n")


def read_csv(path: Path) -> dict[str, Array]:
    """The inverse of `write_csv`."""
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    columns = list(zip(*(row or [""] for row in rows), strict=True)) or [()] * len(names)
    return {_unescape_text(k): parse_cells(cells) for k, cells in zip(names, columns, strict=True)}


def parse_cells(cells: Sequence[Any]) -> Array:
    """Return booleans, integers, floats with NaN for empty cells, or else text."""
    if not all(isinstance(cell, str) for cell in cells):
        return np.asarray(cells)
    if cells and set(cells) <= {"true", "false"}:
        return np.array(cells) == "true"
    if not _LABEL_PATTERN.search("\n" + "\n".join(cells)):
        for dtype in (int, float):
            with suppress(ValueError, OverflowError):
                return np.array([dtype(cell or "nan") for cell in cells], dtype)
    return np.array([*map(_unescape_text, cells)])


def _unescape_text(text: str) -> str:
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_PREFIXES) else text


def write_workbook(path: Path, columns: Columns) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook, flat_columns = Workbook(), dict(flatten_columns(columns))
    for column, (name, values) in enumerate(flat_columns.items(), 1):
        for row, value in enumerate([name, *values], 1):
            if isinstance(value, str):
                text = ILLEGAL_CHARACTERS_RE.sub("", value)
                workbook.active.cell(row, column, text).data_type = "s"
            elif value == value:
                workbook.active.cell(row, column, value)
    workbook.save(path)


def flatten_columns(columns: Columns) -> Iterator[tuple[str, Any]]:
    for name, column in columns.items():
        if isinstance(column, np.ndarray) and column.ndim == 2:
            yield from ((f"{name}[{index}]", element) for index, element in enumerate(column))
        else:
            yield name, column


def _format_column(column: Any) -> Iterator[str]:
    if not isinstance(column, np.ndarray):
        return map(_format_cell, column)
    kind = column.dtype.kind
    is_numeric = kind in "iu" or (kind == "f" and not np.isnan(column).any())
    return map(repr if is_numeric else _format_cell, column.tolist())


def _format_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if not isinstance(value, str):
        return str(value).lower()
    text = f"'{value}" if value.startswith(FORMULA_PREFIXES) else value
    needs_quotes = any(character in text for character in ',;"\n\r\t')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
