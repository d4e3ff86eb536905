"""A vector output from a column of a table that the program wrote."""

import re
import tempfile
from pathlib import Path

from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.command.output_parsers import NON_FINITE, NUMBER, parse_number
from numeth_cli.models.model import EvaluationError

_DIVERGED_ROW = re.compile(
    rf"^[ \t]*+(?>{NON_FINITE.pattern})(?:[ \t,;]++(?>{NON_FINITE.pattern}|{NUMBER.pattern}))+\s*$",
    re.MULTILINE,
)


def read_column(content: bytes, file_name: str, column: str | int) -> list[float]:
    """Return the column with this header or, for a table that may have none, this number."""
    text = content.decode("utf-8-sig", "replace")
    if row := _DIVERGED_ROW.search(text):  # both readers would skip it as a note
        raise EvaluationError(f"the row {row[0].strip()[:80]!r} is not finite")
    if isinstance(column, int):
        return _read_numbered_column(text, column)
    from numeth_cli.tables.reader import read_table

    with tempfile.TemporaryDirectory() as directory:  # standard output has no path
        path = Path(directory, Path(file_name).name)
        path.write_bytes(content)
        try:
            return list(read_table(path, ()).read_numbers(column).tolist())
        except SpecError as error:
            raise EvaluationError(error.message) from None


def _read_numbered_column(text: str, number: int) -> list[float]:
    """Return the column `number`, from 1, of the lines that start with a number."""
    # Beside another separator, a comma may be a decimal mark; such a field is then rejected.
    fields = [
        re.split(r"[\s;]+", line.strip(" \t;"))
        if re.search(r"[^,\s][\s;]+[^,\s]", line)
        else re.split(r"\s*,\s*", line.strip(" \t,"))
        for line in text.replace('"', "").splitlines()
    ]
    rows = [row for row in fields if NUMBER.match(row[0])]
    if len(widths := sorted({len(row) for row in rows})) > 1:
        raise EvaluationError(f"the rows have from {widths[0]} to {widths[-1]} columns")
    if rows and widths[0] < number:
        raise EvaluationError(f"there is no column {number}, only {widths[0]}")
    return [parse_number(row[number - 1]) for row in rows]
