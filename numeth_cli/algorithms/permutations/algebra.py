"""Products, inverses, powers and cycles of single permutations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from numeth_cli.arrays import Array, Indices

Permutation = Indices


@dataclass(frozen=True)
class Cycles:
    """The concatenated `points` of cycles with the given `lengths`."""

    points: Indices
    lengths: Indices

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def order(self) -> int:
        return math.lcm(*np.flatnonzero(np.bincount(self.lengths)).tolist())

    @property
    def sign(self) -> int:
        """A cycle of k points is a product of k - 1 transpositions."""
        return -1 if (self.points.size - self.lengths.size) % 2 else 1

    def shift_points(self, steps: Indices) -> Indices:
        """Return each point's image under its cycle to the power `steps`, shape (cycle,)."""
        starts, lengths = self.starts, self.lengths
        start, length, step = (np.repeat(a, lengths) for a in (starts, lengths, steps))
        offset = np.arange(self.points.size) - start
        shifted_index: Array = start + (offset + step) % length
        return self.points.take(shifted_index)

    def to_transpositions(self) -> Indices:
        """Return transpositions as rows, leftmost factor first: (a,b,c) = (a,b)(b,c)."""
        first = np.delete(np.arange(self.points.size), self.starts + self.lengths - 1)
        return np.column_stack([self.points[first], self.points[first + 1]])

    def to_lists(self) -> list[list[int]]:
        pairs = zip(self.starts, self.lengths, strict=True)
        return [self.points[start : start + length].tolist() for start, length in pairs]


def extend_degree(p: Permutation, degree: int) -> Permutation:
    """Return `p` extended by fixed points to `degree` points."""
    return np.concatenate([p, np.arange(p.size, degree)])


def find_support(p: Permutation) -> Indices:
    """Return the points that `p` moves."""
    return np.flatnonzero(p != np.arange(p.size))


def compose_permutations(permutations: Sequence[Permutation]) -> Permutation:
    """Return the product in which the last factor acts first."""
    return reduce(lambda s, t: s[t], permutations)


def is_commutative(permutations: Sequence[Permutation]) -> bool:
    """Return whether st = ts for all pairs. It suffices to compare them on the support of s."""
    stack = np.array(permutations)
    for k, s in enumerate(stack):
        moved, earlier = find_support(s), stack[:k]
        if (s[earlier[:, moved]] != earlier[:, s[moved]]).any():
            return False
    return True


def invert_permutation(p: Permutation) -> Permutation:
    result = np.empty_like(p)
    result[p] = np.arange(p.size)
    return result


def raise_to_power(p: Permutation, exponent: int) -> Permutation:
    """Return `p` to any integer `exponent` in O(degree), by rotating each cycle."""
    cycles = decompose_cycles(p)
    lengths, length_index = np.unique(cycles.lengths, return_inverse=True)
    steps = np.array([exponent % length for length in lengths.tolist()], dtype=np.intp)
    result = np.arange(p.size)
    result[cycles.points] = cycles.shift_points(steps[length_index])
    return result


def decompose_cycles(p: Permutation) -> Cycles:
    """Return the disjoint cycles without fixed points, starting at and sorted by least point."""
    # The traversal is cache-bound, so a 32-bit buffer is faster than a list.
    image = p.astype(np.int32).data
    visited = bytearray((p == np.arange(p.size)).tobytes())
    points: list[int] = []
    ends = [0]
    start = visited.find(0)
    while start >= 0:
        point = start
        while not visited[point]:
            visited[point] = 1
            points.append(point)
            point = image[point]
        ends.append(len(points))
        start = visited.find(0, start)
    return Cycles(np.array(points, dtype=np.intp), np.diff(ends))


def multiply_cycles(cycles: Cycles, exponents: Indices, degree: int) -> Permutation:
    """Return the product of possibly overlapping `cycles` to `exponents`; the last acts first."""
    p, images = np.arange(degree), cycles.shift_points(exponents)
    if np.bincount(cycles.points).max(initial=0) <= 1:
        p[cycles.points] = images
        return p
    for start, end in zip(cycles.starts, cycles.starts + cycles.lengths, strict=True):
        p[cycles.points[start:end]] = p[images[start:end]]
    return p


def to_permutation_matrix(p: Permutation) -> Indices:
    """Return D with D e_j = e_p(j), so that D(s)D(t) = D(st)."""
    return np.eye(p.size, dtype=np.intp)[:, p]
