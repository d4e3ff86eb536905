"""Regular two-level fractions of minimum aberration.

A column is an integer whose bits name the base factors that it is the product of. A word of the
defining relation is then a set of columns whose exclusive-or is zero.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from numeth_cli.arrays import Indices, Matrix

MAX_BASE_FACTORS = 12
EXHAUSTIVE_BASE_FACTORS = 6
"""Up to 2^6 runs the beam holds every isomorphism class of fractions."""
MAX_WORD_LENGTH = 8
_BEAM_BUDGET, _BEAM_WIDTH_RANGE = 2**19, (8, 300)  # The budget is width × runs × added factors.
# The densest fractions of resolution V, which a search misses: the added columns of the
# [23, 14, 5] code, and the polynomial of Zetterberg's cyclic [65, 53, 5] code.
_ADDED_IN_512_RUNS = (15, 51, 195, 85, 293, 169, 329, 401, 390, 283, 238, 380, 247, 505)
_CYCLIC_IN_4096_RUNS = 0b1000111110001


@dataclass(frozen=True)
class _PartialFraction:
    columns: tuple[int, ...]
    sums: Matrix
    """sums[j, c]: how many sets of j columns have the exclusive-or c; c = 0 counts words."""

    def add_column(self, column: int) -> _PartialFraction:
        sums = self.sums.copy()
        sums[1:] += self.sums[:-1, np.arange(sums.shape[1]) ^ column]
        return _PartialFraction((*self.columns, column), sums)

    def remove_column(self, column: int) -> _PartialFraction:
        sums, xor_indices = self.sums.copy(), np.arange(self.sums.shape[1]) ^ column
        for j in range(1, len(sums)):
            sums[j] -= sums[j - 1, xor_indices]
        return _PartialFraction(tuple(c for c in self.columns if c != column), sums)

    @property
    def word_length_pattern(self) -> list[float]:
        return self.sums[3:, 0].tolist()


def build_two_level_runs(base: int, columns: list[int]) -> Matrix:
    """The 2^base runs at ±1 in standard order, the first factor changing fastest."""
    low = ~np.arange(2**base)[:, None] & np.array(columns)
    return 1.0 - 2.0 * (np.bitwise_count(low) % 2)


def find_minimum_aberration(factor_count: int, base: int, resolution: int = 3) -> list[int] | None:
    """Return the columns of a minimum-aberration fraction in 2^base runs, base factors first.

    The result is None if the beam search finds no fraction of at least `resolution`.
    """
    half = 2 ** (base - 1)
    units = [1 << i for i in range(base)]
    if factor_count <= base:
        return units[:factor_count]
    if factor_count >= 2 * half or (resolution > 3 and factor_count > half):
        return None
    if factor_count == base + 1:
        return [*units, 2 * half - 1] if factor_count >= resolution else None
    all_columns = np.arange(1, 2 * half)
    odd = all_columns[np.bitwise_count(all_columns) % 2 == 1]
    if factor_count > half:
        # All the columns of odd weight, and among the even ones the best fraction of half the size.
        inner = find_minimum_aberration(factor_count - half, base - 1) or []
        even = [c | half * (c.bit_count() % 2) for c in inner]
        return [*units, *sorted(set(odd.tolist()) - set(units)), *even]
    pools = [all_columns] if 16 * factor_count <= 5 * 2 * half else []
    if 4 * factor_count > 2 * half:
        # Dense fractions of resolution IV lie inside doubled copies of the 2^1 or the 2^(5-1).
        pools += [odd, _build_doubled_half_fraction(base)] if base > 4 else [odd]
    if base in (9, 12):
        pools.append(_build_dense_resolution_five(base))
    candidates = [
        f for pool in pools if (f := _run_beam_search(factor_count, base, max(resolution, 4), pool))
    ]
    density = factor_count / 2**base
    if resolution <= 4 and base > EXHAUSTIVE_BASE_FACTORS and 7 / 32 < density <= 5 / 16:
        candidates.append(_prune_columns(factor_count, base, _build_doubled_half_fraction(base)))
    best = min(candidates, key=lambda f: f.word_length_pattern, default=None)
    return list(best.columns) if best else None


def _build_doubled_half_fraction(base: int) -> Indices:
    columns = [1, 2, 4, 8, 15]
    for bit in range(4, base):
        columns += [c ^ (1 | 1 << bit) for c in columns]
    return np.array(columns)


def _build_dense_resolution_five(base: int) -> Indices:
    if base == 9:
        return np.array(_ADDED_IN_512_RUNS)
    columns = [1]
    for _ in range(64):  # The powers of x, modulo the polynomial.
        columns.append(min(columns[-1] << 1, columns[-1] << 1 ^ _CYCLIC_IN_4096_RUNS))
    return np.array(columns)


def _build_base_fraction(base: int, max_word_length: int) -> _PartialFraction:
    sums = np.zeros((max_word_length + 1, 2**base))
    sums[0, 0] = 1
    units = (1 << bit for bit in range(base))
    return reduce(_PartialFraction.add_column, units, _PartialFraction((), sums))


def _prune_columns(factor_count: int, base: int, pool: Indices) -> _PartialFraction:
    """Remove columns from `pool` greedily, minimising aberration, until `factor_count` remain."""
    added = (column for column in pool.tolist() if column.bit_count() > 1)
    fraction = _build_base_fraction(base, MAX_WORD_LENGTH)
    fraction = reduce(_PartialFraction.add_column, added, fraction)
    while len(fraction.columns) > factor_count:
        candidates = map(fraction.remove_column, fraction.columns[base:])
        fraction = min(candidates, key=lambda f: f.word_length_pattern)
    return fraction


def _run_beam_search(
    factor_count: int, base: int, resolution: int, pool: Indices
) -> _PartialFraction | None:
    """Add one column per step, keeping the non-isomorphic fractions of least aberration."""
    beam_width = int(np.clip(_BEAM_BUDGET // (2**base * (factor_count - base)), *_BEAM_WIDTH_RANGE))
    beam = [_build_base_fraction(base, max(min(factor_count, MAX_WORD_LENGTH), resolution))]
    for _ in range(factor_count - base):
        parents, columns, patterns = [], [], []
        for index, fraction in enumerate(beam):
            allowed = pool[~fraction.sums[1 : resolution - 1, pool].any(axis=0)]
            parents.append(np.full(len(allowed), index))
            columns.append(allowed)
            patterns.append(fraction.sums[3:, :1] + fraction.sums[2:-1, allowed])
        parent, column, pattern = map(np.hstack, (parents, columns, patterns))
        order = np.lexsort((parent, *pattern[::-1]))
        # One parent's extensions with the same word counts are nearly always the same design.
        is_distinct = np.diff(np.vstack([pattern, parent])[:, order], prepend=-1).any(axis=0)
        distinct_fractions: dict[bytes, _PartialFraction] = {}
        for i in order[is_distinct][: 10 * beam_width]:
            child = beam[parent[i]].add_column(int(column[i]))
            distinct_fractions.setdefault(np.sort(child.sums[2:6], axis=1).tobytes(), child)
            if len(distinct_fractions) == beam_width:
                break
        if not distinct_fractions:
            return None
        beam = list(distinct_fractions.values())
    return beam[0]


def find_smallest_fraction(factor_count: int, resolution: int) -> tuple[int, list[int]] | None:
    """Return the minimum number of base factors that reaches `resolution`, and the columns."""
    for base in range(factor_count.bit_length(), MAX_BASE_FACTORS + 1):
        if base >= factor_count:
            return factor_count, [1 << i for i in range(factor_count)]
        if columns := find_minimum_aberration(factor_count, base, resolution):
            return base, columns
    return None
