"""Separate the observations under a header from units, comments, notes and summaries."""

import re
from collections.abc import Iterable, Mapping

from numeth_cli.tables.cells import (
    COMMENT_PREFIX,
    Cell,
    TableError,
    is_empty,
    is_number,
    is_unit,
    is_value,
    normalize_label,
    to_label,
)
from numeth_cli.tables.layout import Row, TableLayout
from numeth_cli.tables.summaries import find_summary_rows

type Rows = dict[int, Row]  # By row number in the file, from 1.


def filter_data_rows(
    numbered_rows: Iterable[tuple[int, Row]], layout: TableLayout, excluded: Mapping[int, str]
) -> tuple[Rows, list[str]]:
    """Return the rows of data, and a description of each skipped row.

    `excluded` gives, by row number, the kind of each row that is already known not to be data.
    """
    rows = {n: row for n, row in numbered_rows if not all(map(is_empty, row))}
    skipped: dict[int, str] = {}

    def skip_rows(kinds: Mapping[int, str]) -> None:
        for row_number in kinds.keys() & rows.keys():
            skipped[row_number] = (
                f"{_describe_row(row_number, rows.pop(row_number))}: {kinds[row_number]}"
            )

    skip_rows(excluded)
    texts = {
        cell
        for row in rows.values()
        for cell in row
        if isinstance(cell, str) and (cell.removeprefix("-")[:1] not in "0123456789" or "%" in cell)
    }
    skip_rows(dict.fromkeys(_find_comments(rows, layout, texts), "comment"))
    skip_rows(dict.fromkeys(_find_horizontal_rules(rows, texts), "horizontal rule"))
    if layout.numeric_columns:
        skip_rows(dict.fromkeys(_find_repeated_headers(rows, layout, texts), "repeated header"))
        skip_rows(dict.fromkeys(_find_unit_rows(rows, layout), "units"))
        skip_rows(dict.fromkeys(_find_trailing_notes(rows, layout), "note"))
        row_numbers = list(rows)
        texts = {text for text in texts if not is_number(text) or text in ("25%", "50%", "75%")}
        summaries, ambiguous_index = find_summary_rows(list(rows.values()), layout, texts)
        if ambiguous_index is not None:
            n = row_numbers[ambiguous_index]
            raise TableError(
                f"has {_describe_row(n, rows[n])}, which may be a total or another statistic: "
                "delete it, or if it is an observation, give it another label or move it up"
            )
        skip_rows({row_numbers[i]: "summary" for i in summaries})
        skip_rows(dict.fromkeys(_find_trailing_notes(rows, layout), "note"))
    return rows, [skipped[row_number] for row_number in sorted(skipped)]


def _describe_row(row_number: int, row: Row) -> str:
    text = " | ".join(to_label(cell) for cell in row if not is_empty(cell))
    return f"row {row_number} ({text[:40]}{'...' * (len(text) > 40)})"


def _find_comments(rows: Rows, layout: TableLayout, texts: set[str]) -> list[int]:
    """Return the rows that start with a comment mark, unless it is part of a label such as #4."""
    comment_cells = {text for text in texts if COMMENT_PREFIX.match(text)}
    comments = [n for n, row in rows.items() if row[0] in comment_cells] if comment_cells else []
    if not comments:
        return []
    first_cells = {to_label(row[0]) for row in rows.values() if row[0] not in comment_cells}
    labels = {_mask_digits(cell) for cell in first_cells if not is_number(cell)}
    if 0 in layout.numeric_columns or (first_cells and not labels):
        return comments
    identifiers = [
        n
        for n in comments
        if len(rows[n]) >= layout.width
        and re.match(r"#\s?\d|#[0-9a-fA-F]{6}$", text := to_label(rows[n][0]))
        and _mask_digits(text.lstrip("# ")) not in labels
        and any(map(is_number, rows[n][1:]))
    ]
    if 2 * len(identifiers) > len(rows):
        return sorted(set(comments) - set(identifiers))
    for n in identifiers[:1]:
        raise TableError(
            f"has {_describe_row(n, rows[n])}, whose # may start a comment or a label: delete the "
            "row, or remove the #"
        )
    return comments


def _find_horizontal_rules(rows: Rows, texts: set[str]) -> list[int]:
    rules = {text for text in texts if re.fullmatch(r"\s*(?:[-=_*] ?){3,}", text)}
    if not rules:
        return []
    return [n for n, row in rows.items() if all(cell in rules or is_empty(cell) for cell in row)]


def _mask_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _find_repeated_headers(rows: Rows, layout: TableLayout, texts: set[str]) -> list[int]:
    if layout.names[min(layout.numeric_columns) % len(layout.names)] not in texts:
        return []
    return [n for n, row in rows.items() if tuple(map(to_label, row)) == layout.names]


def _get_numeric_cells(row: Row, layout: TableLayout) -> list[Cell]:
    return [row[j] for j in layout.numeric_columns if j < len(row) and not is_empty(row[j])]


def _find_unit_rows(rows: Rows, layout: TableLayout) -> list[int]:
    """Return the leading rows that have text, and no value, in the numeric columns."""
    row_numbers = []
    for row_number, row in rows.items():
        cells = _get_numeric_cells(row, layout)
        # "-" and "1" are the units of a dimensionless column.
        words = [cell for cell in cells if to_label(cell) not in ("-", "1")]
        is_certain = all(map(is_unit, words)) or not any(map(is_number, row))
        # Dashes beside a label are an observation's missing values.
        is_certain &= bool(words) or (
            "-" in cells and all(is_unit(c) for c in row if not is_empty(c))
        )
        if any(map(is_value, words)) or not is_certain:
            break
        row_numbers.append(row_number)
    return row_numbers


def _find_trailing_notes(rows: Rows, layout: TableLayout) -> list[int]:
    """Return the last rows that are text, and not observations with missing values."""
    row_numbers = []
    for row_number, row in reversed(rows.items()):
        filled = [j for j, cell in enumerate(row) if not is_empty(cell)]
        first_cell = row[filled[0]]
        is_in_margin = not any(layout.names[j] for j in filled if j < len(layout.names))
        value_count = sum(map(is_value, _get_numeric_cells(row, layout)))
        is_prose = bool(re.search(r":|( \S+){2}", str(first_cell)))
        is_ragged = len(row) != len(layout.names)
        if is_in_margin and filled[0] > 0:
            is_note = True
        elif is_value(first_cell) and not (
            is_ragged and re.search(r"( [^\W\d]+){2}", str(first_cell))
        ):
            is_note = False
        elif filled[0] in layout.numeric_columns:
            is_note = not value_count or (
                is_ragged and value_count < len(layout.numeric_columns) - 1
            )
            is_note |= is_ragged and (is_prose or len(row) > len(layout.names) + 1)
            # In a single column, one word is more probably a mistyped value.
            is_note &= layout.width > 1 or bool(
                re.search(r"[ :]|^end$", normalize_label(str(first_cell)))
            )
        else:
            is_detached = row_number - 1 not in rows
            is_note = not value_count and (is_detached or is_prose or is_ragged)
        if not is_note or "\n" in str(row[-1]):  # An open quote may have absorbed later rows.
            break
        row_numbers.append(row_number)
    return row_numbers
