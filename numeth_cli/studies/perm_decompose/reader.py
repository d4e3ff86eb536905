"""Reading a permutation from a text file or a table."""

import re
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation
from numeth_cli.algorithms.permutations.notation import MAX_DEGREE, from_images, from_two_rows
from numeth_cli.arrays import Indices
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.permutations.spec import locate_notation_errors, read_permutation
from numeth_cli.tables.cells import TableError
from numeth_cli.tables.reader import DataTable, read_table
from numeth_cli.tables.sources import WORKBOOK_SUFFIXES, read_text

_HEADER_PATTERN = re.compile(r'[ "%]*[^\W\d](?!.*[(\[]\s*\d)')
_COLUMN_NAME_PATTERN = re.compile(
    r'(?im)(?:^#?|[,;\t])[ "]*(?:point|image)(?:[ "]*(?:$|[,;\t])| +(?:point|image))'
)
_INTEGER_PAIR_PATTERN = re.compile(r'(?m)[ "]*\d+[ ",;\t]+\d+[ ",;\t]*$')


def read_permutation_file(path: Path) -> Permutation:
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        try:
            text = read_text(path)
        except TableError as error:
            raise SpecError(f"{path.name} {error}", "file") from None
        header, body = _split_header(text)
        has_words = re.search(r"(?m)^[^#\n]*\w", header)
        # Two columns under a header are read by name, as their order is ambiguous.
        has_two_columns = has_words and _INTEGER_PAIR_PATTERN.match(body)
        if not (has_two_columns or _COLUMN_NAME_PATTERN.search(header)):
            return read_permutation(body.replace('"', " "), "file")
    table = read_table(path, "file")
    is_named = "point" in table or len(table.names) > 1
    images = _read_point_column(table, "image" if is_named else table.names[0])
    with locate_notation_errors("file"):
        if "point" in table:
            return from_two_rows(_read_point_column(table, "point"), images)
        return from_images(images)


def _split_header(text: str) -> tuple[str, str]:
    """Return the leading lines that are mostly words, and the remaining text."""
    end = 0
    for line in text[:10_000].splitlines(keepends=True)[:-1]:
        words, numbers = re.findall(r"[^\W\d]\w*", line), re.findall(r"\b\d[\d.:/-]*", line)
        is_header = len(words) >= len(numbers) and _HEADER_PATTERN.match(line)
        if not (is_header or re.fullmatch(r"[\s,;]*|#.*\s*", line)):
            break
        end += len(line)
    return text[:end], text[end:]


def _read_point_column(table: DataTable, name: str) -> Indices:
    values = table.read_numbers(name)
    for row in np.flatnonzero(values % 1)[:1]:
        raise table.create_cell_error(int(row), name, "points are whole numbers")
    return values.clip(-1, MAX_DEGREE + 1).astype(np.intp)
