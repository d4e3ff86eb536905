"""Vectorised formatting of permutations, with one-based points."""

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Cycles, Permutation, decompose_cycles
from numeth_cli.arrays import Array, Indices


def format_permutation(p: Permutation) -> str:
    """Return cycle notation, such as (1,4,2)(3,5). The identity is ()."""
    return format_cycles(decompose_cycles(p))


def format_cycles(cycles: Cycles) -> str:
    if not cycles.points.size:
        return "()"
    separators = np.full(cycles.points.size, ord(","), dtype=np.uint8)
    separators[np.cumsum(cycles.lengths) - 1] = ord(")")
    return "(" + _join_numbers(cycles.points + 1, separators).replace(")", ")(")[:-1]


def format_rows(points: Indices) -> str:
    """Return the matrix `points` as CSV lines."""
    separators = np.full(points.shape, ord(","), dtype=np.uint8)
    separators[:, -1] = ord("\n")
    return _join_numbers(points.ravel() + 1, separators.ravel())


def _join_numbers(numbers: Indices, separators: Array) -> str:
    """Return positive `numbers` in decimal, each followed by its byte in `separators`."""
    width = len(str(numbers.max()))
    characters = np.empty((width + 1, numbers.size), dtype=np.uint8)
    characters[width] = separators
    remaining = numbers.astype(np.uint32)
    for digit_index in reversed(range(width)):
        quotient = remaining // 10
        digits = (remaining - 10 * quotient).astype(np.uint8) + ord("0")
        characters[digit_index] = digits * (remaining > 0)
        remaining = quotient
    return characters.T.tobytes().translate(None, b"\0").decode()
