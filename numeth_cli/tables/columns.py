"""Tables that are given as a mapping of column names to lists, and are written as CSV."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Any

FRAME_SUFFIX = ".frame.csv"  # marks a file whose layout is known, so that no row is skipped


def is_column_mapping(raw: Any) -> bool:
    return isinstance(raw, dict) and any(isinstance(cells, list) for cells in raw.values())


def format_columns(columns: Mapping[str, Any]) -> str:
    """Return CSV text in which numbers round-trip. A scalar is repeated in every row."""
    lengths = {name: len(cells) for name, cells in columns.items() if isinstance(cells, list)}
    shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    if lengths[shortest] != (row_count := lengths[longest]):
        raise ValueError(
            f"the columns differ in length: {shortest!r} has {lengths[shortest]} values, and "
            f"{longest!r} has {row_count}"
        )
    filled = {k: cells if k in lengths else [cells] * row_count for k, cells in columns.items()}
    flat, text = dict(_flatten_columns(filled)), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(flat)
    writer.writerows(zip(*(map(_format_cell, cells) for cells in flat.values()), strict=True))
    return text.getvalue()


def _flatten_columns(columns: Mapping[str, list[Any]]) -> Iterator[tuple[str, Any]]:
    """A column of vectors becomes `name[0]`, `name[1]`, and so on."""
    for name, cells in columns.items():
        sizes = {len(cell) if isinstance(cell, list) else None for cell in cells}
        if len(sizes) > 1:
            raise ValueError(f"the column {name!r} has vectors of different sizes")
        if sizes <= {None}:
            yield name, cells
        else:
            yield from ((f"{name}[{i}]", x) for i, x in enumerate(zip(*cells, strict=True)))


def _format_cell(cell: Any) -> Any:
    if isinstance(cell, bool):
        return str(cell).lower()
    return None if isinstance(cell, float) and cell != cell else cell
