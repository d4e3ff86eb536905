"""Exact order and membership of large permutation groups.

The algorithms are Las Vegas: random numbers affect only the running time, so their seed is fixed.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation, decompose_cycles, find_support
from numeth_cli.algorithms.permutations.blocks import BlockSystem, find_minimal_block_system
from numeth_cli.algorithms.permutations.enumeration import find_orbits
from numeth_cli.algorithms.permutations.schreier_sims import StabiliserChain
from numeth_cli.arrays import Indices

_MIN_JORDAN_DEGREE = 8  # from here on, a prime lies in (n/2, n - 2)
_MIN_POOL_SIZE = 8  # of product replacement
_TRIALS_PER_LOG_DEGREE = 12  # each succeeds with probability about ln 2 / ln n in S_n or A_n


class Group(Protocol):
    @property
    def order(self) -> int: ...

    def contains_element(self, p: Permutation) -> bool: ...


def build_group(generators: Sequence[Permutation]) -> Group:
    """Return the group of `generators`, each of shape (degree,), for order and membership.

    Direct products, S_n, A_n and full wreath products are recognised. Other factors use the
    Schreier-Sims algorithm. See Holt, Eick and O'Brien, Handbook of Computational Group Theory.
    """
    factors = []
    for points, members in _partition_by_support(generators):
        local_index = np.zeros(generators[0].size, dtype=np.intp)
        local_index[points] = np.arange(points.size)
        local = [local_index[s[points]] for s in members]
        recognized = _detect_symmetric_or_alternating(local) or _detect_wreath_product(local)
        factors.append((points, recognized or StabiliserChain(local)))
    return DirectProduct(factors)


def _partition_by_support(
    generators: Sequence[Permutation],
) -> list[tuple[Indices, list[Permutation]]]:
    """Return the finest partition of `generators` into sets with disjoint supports."""
    supports = [find_support(s) for s in generators]
    component = np.full(generators[0].size, -1)
    for k, points in enumerate(supports):
        joined = component[points]
        component[np.isin(component, joined[joined >= 0])] = k
        component[points] = k
    members: dict[int, list[Permutation]] = {}
    for s, points in zip(generators, supports, strict=True):
        if points.size:
            members.setdefault(int(component[points[0]]), []).append(s)
    return [(np.flatnonzero(component == k), part) for k, part in members.items()]


@dataclass(frozen=True)
class DirectProduct:
    """Groups that act on disjoint sorted sets of points. All other points are fixed."""

    factors: Sequence[tuple[Indices, Group]]

    @property
    def order(self) -> int:
        return math.prod(group.order for _, group in self.factors)

    def contains_element(self, p: Permutation) -> bool:
        residue = p.copy()
        for points, group in self.factors:
            images = p[points]
            is_invariant = (np.sort(images) == points).all()
            if not (is_invariant and group.contains_element(points.searchsorted(images))):
                return False
            residue[points] = points
        return bool((residue == np.arange(p.size)).all())


@dataclass(frozen=True)
class SymmetricOrAlternatingGroup:
    """S_n, or A_n if `even`."""

    degree: int
    even: bool

    @property
    def order(self) -> int:
        return math.factorial(self.degree) // (2 if self.even else 1)

    def contains_element(self, p: Permutation) -> bool:
        return not self.even or decompose_cycles(p).sign > 0


def _detect_symmetric_or_alternating(
    generators: Sequence[Permutation],
) -> SymmetricOrAlternatingGroup | None:
    """Apply Jordan's theorem: a transitive group with a p-cycle, n/2 < p < n - 2, contains A_n.

    Here p is prime. The test avoids a stabiliser chain of depth n.
    """
    n = generators[0].size
    if n < _MIN_JORDAN_DEGREE or len(generators) == 1 or len(find_orbits(generators)) > 1:
        return None
    rng = random.Random(0)
    pool = list(generators) * math.ceil(_MIN_POOL_SIZE / len(generators))
    for _ in range(round(_TRIALS_PER_LOG_DEGREE * math.log(n))):
        for _ in range(len(pool)):  # Product replacement.
            i, j = rng.sample(range(len(pool)), 2)
            pool[i] = pool[i][pool[j]] if rng.random() < 0.5 else pool[j][pool[i]]
        p = int(decompose_cycles(pool[i]).lengths.max(initial=0))
        if n / 2 < p < n - 2 and all(p % k for k in range(2, math.isqrt(p) + 1)):
            is_even = all(decompose_cycles(s).sign > 0 for s in generators)
            return SymmetricOrAlternatingGroup(n, even=is_even)
    return None


@dataclass(frozen=True)
class WreathProduct:
    """`inner` acts within each block independently, and `outer` permutes the blocks."""

    blocks: BlockSystem
    inner: Group
    outer: Group

    @property
    def order(self) -> int:
        return int(self.inner.order ** len(self.blocks.points)) * self.outer.order

    def contains_element(self, p: Permutation) -> bool:
        if not self.blocks.is_invariant_under(p):
            return False
        outer, inner = self.blocks.decompose_action(p)
        return self.outer.contains_element(outer) and _contains_all(self.inner, inner)


def _detect_wreath_product(generators: Sequence[Permutation]) -> WreathProduct | None:
    """Return the group as a full wreath product, or None if that is not proved.

    A generator supported in one block has conjugates in every block. If such generators span every
    generator's action within the blocks, the group is the full wreath product.
    """
    blocks = find_minimal_block_system(generators, min(map(find_support, generators), key=len))
    if blocks is None:
        return None
    block_action, inner_actions = zip(*map(blocks.decompose_action, generators), strict=True)
    inner_generators = []
    for outer, rows in zip(block_action, inner_actions, strict=True):
        nontrivial_rows = rows[(rows != np.arange(rows.shape[1])).any(axis=1)]
        if len(nontrivial_rows) == 1 and not find_support(outer).size:
            inner_generators.append(nontrivial_rows[0])
    inner = build_group(inner_generators)
    if not _contains_all(inner, np.vstack(inner_actions)):
        return None
    return WreathProduct(blocks, inner, build_group(block_action))


def _contains_all(group: Group, rows: Indices) -> bool:
    return all(map(group.contains_element, np.unique(rows, axis=0)))
