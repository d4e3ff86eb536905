"""Layout of text and tables for a terminal's width. A number is never split across lines."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

MIN_WRAPPED_WIDTH = 24  # of a text column
SEPARATOR = "  "
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_SIGN_PATTERN = re.compile(r" ([±=]) (?=-?\d)")


def wrap_text(text: str, width: int) -> list[str]:
    """Return the lines of `text`. A word that is longer than `width` stays whole."""
    wrapper = textwrap.TextWrapper(max(width, 1), break_long_words=False, break_on_hyphens=False)
    paragraphs = _SIGN_PATTERN.sub(rf"{_NO_BREAK_SPACE}\1{_NO_BREAK_SPACE}", text).splitlines()
    lines = [line for paragraph in paragraphs for line in wrapper.wrap(paragraph) or [""]]
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines]


def layout_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool], width: int
) -> Iterator[str]:
    """Wrap text columns to fit `width`, or else split the table and repeat its first column."""
    columns = list(zip(*rows, strict=True))
    titles = header or [""] * len(columns)
    widths = [max(map(cell_len, (t, *cells))) for t, cells in zip(titles, columns, strict=True)]
    if _measure_row(widths) > width:
        widths = _shrink_columns(titles, columns, widths, numeric, width)
    blocks = [[0]]
    for index in range(1, len(widths)):
        if blocks[-1][1:] and _measure_row([widths[i] for i in (*blocks[-1], index)]) > width:
            blocks.append([0])
        blocks[-1].append(index)
    for number, block in enumerate(blocks):
        formats = [(widths[index], numeric[index]) for index in block]
        yield from [""] if number else []
        if header:
            yield from _format_row([header[index] for index in block], formats)
            yield "─" * min(_measure_row([widths[index] for index in block]), width)
        for row in rows:
            yield from _format_row([row[index] for index in block], formats)


def _measure_row(widths: Sequence[int]) -> int:
    return sum(widths) + len(SEPARATOR) * (len(widths) - 1)


def _shrink_columns(
    titles: Sequence[str],
    columns: Sequence[Sequence[str]],
    widths: Sequence[int],
    numeric: Sequence[bool],
    total_width: int,
) -> list[int]:
    """Narrow the columns that have the most slack, down to their longest unbreakable text."""
    minima = []
    for title, cells, width, is_numeric in zip(titles, columns, widths, numeric, strict=True):
        words = cells if is_numeric else [word for cell in cells for word in wrap_text(cell, 1)]
        lower_bound = 0 if is_numeric else min(width, MIN_WRAPPED_WIDTH)
        minima.append(max([lower_bound, *map(cell_len, (*title.split(), *words))]))
    shrunk = [min(w, max(low, total_width)) for w, low in zip(widths, minima, strict=True)]
    for _ in range(min(_measure_row(shrunk) - total_width, sum(shrunk) - sum(minima))):
        shrunk[max(range(len(shrunk)), key=lambda index: shrunk[index] - minima[index])] -= 1
    return shrunk


def _format_row(cells: Sequence[str], formats: Sequence[tuple[int, bool]]) -> Iterator[str]:
    """`formats` has each column's width, and whether it is aligned to the right."""
    wrapped = [
        [cell] if len(cell) <= width and cell.isprintable() else wrap_text(cell, width)
        for cell, (width, _) in zip(cells, formats, strict=True)
    ]
    for parts in zip_longest(*wrapped, fillvalue=""):
        padded = []
        for part, (width, is_right_aligned) in zip(parts, formats, strict=True):
            padding = " " * (width - cell_len(part))
            padded.append(padding + part if is_right_aligned else part + padding)
        yield SEPARATOR.join(padded).rstrip()
