"""The result that describes one permutation, and formatting shared by the `perm` studies."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.permutations.algebra import (
    Cycles,
    Permutation,
    decompose_cycles,
    invert_permutation,
    to_permutation_matrix,
)
from numeth_cli.algorithms.permutations.formatting import format_cycles, format_rows
from numeth_cli.arrays import Array
from numeth_cli.results import Answer, Figure, Result, Table
from numeth_cli.studies.common.permutations.figures import plot_cycle_lengths, plot_cycles
from numeth_cli.studies.common.permutations.spec import CONVENTION

MAX_DISPLAYED_POINTS = 16
MAX_PLOTTED_POINTS = 60
MAX_JSON_DEGREE = 1000
MAX_JSON_MATRIX_DEGREE = 100
PARITY_NOTE = (
    "Other products of transpositions give the same permutation: only the parity of their number "
    "is invariant."
)


def describe_permutation(p: Permutation) -> Result:
    cycles = decompose_cycles(p)
    counts = np.bincount(cycles.lengths, minlength=2)
    counts[1] = p.size - cycles.points.size
    length_counts = {int(length): int(counts[length]) for length in np.flatnonzero(counts)[::-1]}
    parity, transpositions = "even" if cycles.sign > 0 else "odd", cycles.to_transpositions()
    transposition_cycles = Cycles(transpositions.ravel(), np.full(len(transpositions), 2))
    values: dict[str, Any] = {
        "convention": CONVENTION,
        "degree": p.size,
        "cycle_counts": {str(length): count for length, count in length_counts.items()},
        "transposition_count": len(transpositions),
        "parity": parity,
        "sign": cycles.sign,
        "order": cycles.order,
    }
    if p.size <= MAX_JSON_DEGREE:
        values |= {
            "notation": format_cycles(cycles),
            "cycles": [[point + 1 for point in cycle] for cycle in cycles.to_lists()],
            "transpositions": (transpositions + 1).tolist(),
            "cycle_type": [k for k, count in length_counts.items() for _ in range(count)],
            "images": (p + 1).tolist(),
            "inverse": (invert_permutation(p) + 1).tolist(),
            "two_rows": [list(range(1, p.size + 1)), (p + 1).tolist()],
        }
    if p.size <= MAX_JSON_MATRIX_DEGREE:
        values["matrix"] = to_permutation_matrix(p).tolist()

    texts = ["in cycles.txt", "in transpositions.txt", "in permutation.csv"]
    if cycles.points.size <= MAX_PLOTTED_POINTS:
        inverse = decompose_cycles(invert_permutation(p))
        texts = [format_cycles(each) for each in (cycles, transposition_cycles, inverse)]
    terms = [f"{k}^{count}" if count > 1 else str(k) for k, count in length_counts.items()]
    rows = [
        ("Cycles", texts[0]),
        ("Transpositions", texts[1]),
        ("Cycle type", " ".join(terms[:20]) + (" ..." if len(terms) > 20 else "")),
        ("Parity", f"{parity}, sign {cycles.sign:+d} (transpositions: {len(transpositions):,})"),
        ("Order", format_count(cycles.order)),
        ("Inverse", texts[2]),
    ]
    tables = [Table("Permutation", rows=rows, note=PARITY_NOTE)]
    if p.size <= MAX_DISPLAYED_POINTS:
        tables.append(Table("Two-row form", rows=values["two_rows"]))
        tables.append(build_matrices_table("Matrix", {"": to_permutation_matrix(p)}))
    subject = texts[0] if cycles.points.size <= MAX_DISPLAYED_POINTS else "The permutation"
    return Result(
        values,
        f"{subject} is {parity} and has order {format_count(cycles.order)}, on {p.size:,} points.",
        [*tables, Table("Convention", note=CONVENTION)],
        [_build_cycle_figure(cycles, p.size, length_counts)],
        _create_file_writers(p, cycles, transposition_cycles),
        [Answer(path, 0) for path in ("sign", "cycle_counts", "images") if path in values],
    )


def build_matrices_table(title: str, matrices: dict[str, Array], note: str = "") -> Table:
    """Return a table with equally sized `matrices` side by side."""
    lines = zip(*matrices.values(), strict=True)
    rows = [[" ".join(map(str, row)) for row in line] for line in lines]
    return Table(title, list(matrices) if len(matrices) > 1 else (), rows, note)


def format_count(n: int) -> str:
    # Decimal, because Python refuses to print an integer of over 4300 digits.
    return f"{n:,}" if n < 10**30 else f"about {Decimal(n):.6e}".replace("e+", "e")


def create_text_writer(make_text: Callable[[], str]) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(make_text().encode())


def _build_cycle_figure(cycles: Cycles, degree: int, length_counts: dict[int, int]) -> Figure:
    if not 0 < cycles.points.size <= MAX_PLOTTED_POINTS:
        draw = partial(plot_cycle_lengths, length_counts)
        return Figure("cycles", "Points by cycle length", draw)
    fixed_point_count = degree - cycles.points.size
    caption = "Each arrow leads from a point to its image."
    caption += f" Fixed points ({fixed_point_count:,}) are left out." if fixed_point_count else ""
    return Figure("cycles", "Cycles", partial(plot_cycles, cycles.to_lists()), caption)


def _create_file_writers(
    p: Permutation, cycles: Cycles, transpositions: Cycles
) -> dict[str, Callable[[Path], object]]:
    def format_table() -> str:
        table = np.column_stack([np.arange(p.size), p, invert_permutation(p)])
        return "point,image,inverse\n" + format_rows(table)

    files = {
        "cycles.txt": create_text_writer(lambda: format_cycles(cycles) + "\n"),
        "transpositions.txt": create_text_writer(lambda: format_cycles(transpositions) + "\n"),
        "permutation.csv": create_text_writer(format_table),
    }
    if p.size <= MAX_JSON_DEGREE:
        files["matrix.csv"] = lambda path: np.savetxt(path, to_permutation_matrix(p), "%d", ",")
    return files
