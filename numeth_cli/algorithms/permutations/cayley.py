"""Cayley's theorem: each row of a group's multiplication table is a permutation of its elements."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation
from numeth_cli.algorithms.permutations.enumeration import find_orbits
from numeth_cli.algorithms.permutations.notation import NotationError
from numeth_cli.arrays import Indices


def infer_element_labels(table: Sequence[Sequence[str]]) -> list[str]:
    """Return the row labels: ascending integers if a row has that order, else the first row."""
    first_row = list(table[0])
    if all(label.isdecimal() for label in first_row):
        sorted_labels = sorted(first_row, key=lambda label: (len(label), label))
        if any(list(row) == sorted_labels for row in table):
            return sorted_labels
    return first_row


def build_left_multiplications(table: Sequence[Sequence[str]], elements: Sequence[str]) -> Indices:
    """Validate a Cayley table, and return rows x -> (element i)x of shape (n, n)."""
    n, index = len(elements), {label: i for i, label in enumerate(elements)}
    if len(index) < n or len(table) != n or any(len(row) != n for row in table):
        raise NotationError(
            f"the table needs {n} rows of {n} products of distinct elements, without headings"
        )
    for label in (label for row in table for label in row if label not in index):
        raise NotationError(f"{label!r} is not among the elements {', '.join(elements)}")
    product = np.array([[index[label] for label in row] for row in table])
    for axis_name, grid in (("row", product), ("column", product.T)):
        for i in np.flatnonzero((np.sort(grid) != np.arange(n)).any(axis=1)).tolist():
            raise NotationError(f"not a group: the {axis_name} of {elements[i]} repeats an element")
    # A Latin square that is associative is a group.
    for a in range(n):
        for b, c in np.argwhere(product[product[a]] != product[a][product])[:1].tolist():
            x, y, z = elements[a], elements[b], elements[c]
            raise NotationError(
                f"not a group: ({x}*{y})*{z} differs from {x}*({y}*{z}). Correct the table, or "
                "state the order of its rows under `elements`"
            )
    return product


def select_generators(rows: Sequence[Permutation]) -> list[Permutation]:
    """Return a generating subset of `rows`. The action is free, so orbit size equals order."""
    generators: list[Permutation] = []
    orbit = {0}
    for row in rows:
        if row[0] not in orbit:
            generators.append(row)
            orbit = set(find_orbits(generators)[0].tolist())
    return generators or [rows[0]]
