"""Orthogonal arrays of strength two, with any mix of level counts."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from math import isqrt, lcm, prod

import numpy as np

from numeth_cli.algorithms.designs.classical import build_full_factorial, build_plackett_burman
from numeth_cli.algorithms.designs.fractional import build_two_level_runs, find_minimum_aberration
from numeth_cli.arrays import Indices

MAX_RUNS = 4096
MAX_HADAMARD_ORDER = 112
# The columns of the small arrays that no construction below gives: 3·2⁴ and 6·2² in 12 runs.
_L12 = (
    ("000011112222", "001100110011", "001101011100", "010101100101", "010110010110"),
    ("001122334455", "010101010101", "010101101010"),
)
# For a field of pᵐ elements: p, and xᵐ as a sum of lower powers, such that x generates the field.
_GALOIS_FIELDS = {8: (2, (1, 1, 0)), 9: (3, (1, 1)), 16: (2, (1, 1, 0, 0))}


def find_smallest_orthogonal_array(counts: tuple[int, ...]) -> Indices | None:
    """Return level indices (runs, len(counts)) of the smallest known array, or None."""
    step = compute_run_multiple(counts)
    for run_count in range(step, MAX_RUNS + 1, step):
        if (array := find_orthogonal_array(counts, run_count)) is not None:
            return array
    return None


def compute_run_multiple(counts: tuple[int, ...]) -> int:
    """Return the number that must divide the run count of an array of strength two."""
    return lcm(*counts, *(a * b for a, b in combinations(counts, 2)))


@cache
def find_orthogonal_array(counts: tuple[int, ...], run_count: int) -> Indices | None:
    if run_count % compute_run_multiple(counts) or run_count < 1 + sum(counts) - len(counts):
        return None
    if run_count % prod(counts) == 0:
        return np.tile(build_full_factorial(counts), (run_count // prod(counts), 1))
    if set(counts) == {2} and run_count.bit_count() == 1:
        base = run_count.bit_length() - 1
        if columns := find_minimum_aberration(len(counts), base):
            return (build_two_level_runs(base, columns) > 0).astype(int)
    for parent in _iter_parent_arrays(run_count):
        if (array := _expand_parent_array(parent, counts)) is not None:
            return array
    return None


def _iter_parent_arrays(run_count: int) -> Iterator[Indices]:
    """Known arrays of that many runs, those that need no import first."""
    for prime in (2, 3, 5, 7, 11, 13):
        power = round(np.log(run_count) / np.log(prime))
        if prime**power == run_count and power > 1:
            yield _build_rao_hamming(prime, power)
    if run_count == 12:
        yield from (np.array([list(map(int, column)) for column in array]).T for array in _L12)
    yield from _load_catalogue().get(run_count, [])
    if run_count % 4 == 0 and run_count <= MAX_HADAMARD_ORDER:
        yield (build_plackett_burman(run_count - 1, run_count) > 0).astype(int)
    if run_count % 8 == 0 and run_count // 2 <= MAX_HADAMARD_ORDER:
        # A folded Hadamard matrix leaves room for one column of runs/2 levels.
        n = run_count // 2
        half = np.column_stack([np.ones(n), build_plackett_burman(n - 1, n)]) > 0
        yield np.column_stack([np.arange(run_count) % n, np.vstack([half, ~half])])
    if (side := isqrt(run_count)) > 1 and side**2 == run_count:
        yield _build_latin_squares(side)
    for first in range(2, isqrt(run_count) + 1):
        if run_count % first == 0:
            yield build_full_factorial((first, run_count // first))


def _build_latin_squares(side: int) -> Indices:
    """Row a, column b, and a + λb for each nonzero λ of a field; where there is none, a + b."""
    cells = build_full_factorial((side, side))
    if side not in _GALOIS_FIELDS:
        return np.column_stack([cells, cells.sum(axis=1) % side])
    prime, reduction = _GALOIS_FIELDS[side]
    radix_weights = prime ** np.arange(len(reduction))
    times_x = np.vstack([np.eye(len(reduction), dtype=int)[1:], reduction])
    a, b = cells.T[:, :, None] // radix_weights % prime
    scaled = (b @ np.linalg.matrix_power(times_x, i) for i in range(side - 1))
    return np.column_stack([cells, *((a + part) % prime @ radix_weights for part in scaled)])


def _build_rao_hamming(prime: int, power: int) -> Indices:
    """Every linear form over GF(prime)^power whose last nonzero coefficient is 1."""
    points = build_full_factorial((prime,) * power)
    forms = [v for v in points[1:] if v[np.flatnonzero(v)[-1]] == 1]
    forms.sort(key=lambda v: (np.count_nonzero(v) > 1, -np.count_nonzero(v)))
    return points @ np.array(forms).T % prime


@cache
def _load_catalogue() -> dict[int, list[Indices]]:
    from pydoe import get_orthogonal_array, list_orthogonal_arrays

    arrays: dict[int, list[Indices]] = {}
    for array in map(get_orthogonal_array, list_orthogonal_arrays()):
        arrays.setdefault(len(array), []).append(array)
    return arrays


def _expand_parent_array(parent: Indices, counts: tuple[int, ...]) -> Indices | None:
    """Replace each column of s levels by an array of s runs that holds some of the factors."""
    unassigned = sorted(range(len(counts)), key=lambda j: -counts[j])
    array = np.empty((len(parent), len(counts)), dtype=int)
    # The columns of fewest levels are filled first, since they can take the fewest kinds of factor.
    for column in sorted(parent.T, key=np.max):
        group: list[int] = []
        for j in unassigned:
            group_counts = tuple(counts[i] for i in [*group, j])
            inner = find_orthogonal_array(group_counts, int(column.max()) + 1)
            if inner is not None:
                group.append(j)
                array[:, group] = inner[column]
        unassigned = [j for j in unassigned if j not in group]
    return None if unassigned else array
