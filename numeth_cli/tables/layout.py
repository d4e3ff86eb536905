"""Find the header among a file's first rows, and the separator under which there is one."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from numeth_cli.tables.cells import (
    COMMENT_PREFIX,
    Cell,
    is_empty,
    is_number,
    is_unit,
    normalize_label,
    to_label,
)

SAMPLE_ROWS = 200
WHITESPACE = " "
SINGLE_COLUMN = "\x1f"  # A separator that no text holds.

Row = Sequence[Cell]

_COMMENTED_TEXT = re.compile(r"^(?:[#%!]+|//)\s*(?=[^\W\d]|[\"\[(])")
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_NAME = re.compile(r"[^\W\d]\w*(\[\d+\])?")


@dataclass(frozen=True)
class TableLayout:
    header_index: int  # Index of the header's row; the data follow it.
    names: tuple[str, ...]  # One for each field; empty where a column has none.
    numeric_columns: frozenset[int]  # Columns that hold mostly numbers.
    width: int  # Fields that most rows fill.

    @property
    def has_complete_header(self) -> bool:
        return len(self.names) >= self.width


def split_rows(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's fields, after the index of the line that it starts on."""
    if separator == WHITESPACE:
        for index, line in enumerate(lines):
            quoted = '"' in line
            yield index, [a or b for a, b in _WORD.findall(line)] if quoted else line.split()
        return
    # An unpaired quote in a comment must not open a field that spans the following rows.
    sanitized_lines = (
        line.replace('"', "") if line[:1] == "#" and line.count('"') % 2 else line for line in lines
    )
    reader = csv.reader(
        (line + "\n" for line in sanitized_lines), delimiter=separator, skipinitialspace=True
    )
    start = 0
    for fields in reader:
        yield start, fields
        start = reader.line_num


def find_separator(lines: Sequence[str]) -> tuple[str, TableLayout] | None:
    """The first separator that gives a header as wide as the data, with that layout."""
    sample = [_COMMENTED_TEXT.sub("", line) for line in lines[:SAMPLE_ROWS]]
    comments = {i for i, line in enumerate(lines[:SAMPLE_ROWS]) if COMMENT_PREFIX.match(line)}
    layouts: dict[str, TableLayout] = {}
    for separator in ("\t", ";", ",", WHITESPACE, SINGLE_COLUMN):
        rows: list[Row] = [[] for _ in sample]
        for index, fields in split_rows(sample, separator):
            rows[index] = fields
        if layout := find_header(rows, comments):
            layouts[separator] = layout
    wide = [(delimiter, layout) for delimiter, layout in layouts.items() if layout.width > 1]
    complete = [(delimiter, layout) for delimiter, layout in wide if layout.has_complete_header]
    if complete:
        return next((entry for entry in complete if entry[1].numeric_columns), complete[0])
    # Ragged or nearly empty files keep their separator, so that the bad row can be named.
    for delimiter, layout in layouts.items():
        if len(layout.names) > 1 and (delimiter != WHITESPACE or layout.width > 1):
            return delimiter, layout
    return (SINGLE_COLUMN, layouts[SINGLE_COLUMN]) if SINGLE_COLUMN in layouts else None


def find_header(rows: Sequence[Row], comments: Collection[int] = ()) -> TableLayout | None:
    """The row above the numbers that looks most like column names; None if there is no such row."""
    filled = {i: columns for i, row in enumerate(rows) if (columns := _find_nonempty_columns(row))}
    if not filled:
        return None
    numbers = {i: {j for j in columns if is_number(rows[i][j])} for i, columns in filled.items()}
    body = [i for i in filled if numbers[i]] or list(filled)
    body = [i for i in body if i not in comments] or body
    body = body[len(body) // 2 :]
    if len(body) < 5:  # A few notes or totals would outnumber the rest.
        body = _get_typical_rows(numbers, comments) or body
    used = _find_majority_columns([filled[i] for i in body])
    numeric = _find_majority_columns([numbers[i] for i in body])
    lengths = {len(rows[i]) for i in body}

    def is_data_row(i: int) -> bool:
        is_numeric_row = bool(numbers[i]) and filled[i] & numeric <= numbers[i]
        is_numeric_row &= i not in comments or i in body
        return is_numeric_row and 2 * len(filled[i] & used) > len(used)

    def score_header(i: int) -> tuple[int, ...]:
        labels = {normalize_label(to_label(rows[i][j])) for j in filled[i] - numbers[i]}
        plain_names = sum(bool(_NAME.fullmatch(label)) for label in labels) if numeric else 0
        empty_rows_above = i - sum(k < i for k in filled) if numeric else 0
        has_body_length = len(rows[i]) in lengths
        covered = filled[i] & used
        is_units_row = covered <= filled.get(i - 1, set()) and all(
            is_unit(rows[i][j]) for j in covered & numeric
        )
        is_units_row &= len(rows[i]) == len(rows[i - 1]) and not numbers.get(i - 1)
        # Of several comments, the one nearest to the data names the columns.
        order = i - len(rows) - SAMPLE_ROWS if i in comments else -i
        shape = (
            len(covered),
            -len(numbers[i]),
            has_body_length,
            not (numeric and is_units_row),
        )
        return *shape, 0 if i in comments else plain_names, empty_rows_above, order

    first_data = next((i for i in filled if is_data_row(i)), len(rows))
    candidates = [i for i in filled if i < first_data and filled[i] - numbers[i]]
    if not candidates:
        return None
    header = max(candidates, key=score_header)
    names = tuple(to_label(cell) for cell in rows[header])
    return TableLayout(header, names, frozenset(numeric), max(used, default=0) + 1)


def _get_typical_rows(numbers: dict[int, set[int]], comments: Collection[int]) -> list[int]:
    """Return the rows with the most common set of numeric columns, if it occurs repeatedly."""
    groups: dict[frozenset[int], list[int]] = {}
    for i, columns in reversed(numbers.items()):
        if columns and i not in comments:
            groups.setdefault(frozenset(columns), []).append(i)
    largest = max(groups.items(), key=lambda group: len(group[0]) * len(group[1]), default=None)
    return largest[1] if largest and len(largest[1]) > 1 else []


def _find_nonempty_columns(row: Row) -> set[int]:
    return {j for j, cell in enumerate(row) if not is_empty(cell)}


def _find_majority_columns(sets: Sequence[set[int]]) -> set[int]:
    counts = Counter(j for members in sets for j in members)
    return {j for j, count in counts.items() if 2 * count >= len(sets)}
