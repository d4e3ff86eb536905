"""The Schreier-Sims algorithm, for the order and membership of any permutation group.

See Seress, Permutation Group Algorithms. All Schreier generators are sifted, so the result is
exact: random numbers affect only the running time, and their seed is fixed.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from numeth_cli.algorithms.permutations.algebra import (
    Permutation,
    invert_permutation,
    is_commutative,
)
from numeth_cli.algorithms.permutations.enumeration import GroupTooLargeError
from numeth_cli.arrays import Indices

MAX_STORED_POINTS = 200_000_000  # Bounds the memory of the transversals.
MAX_SIFTED_POINTS = 10_000_000_000  # Bounds the running time.
_LEVEL_OVERHEAD = 5000  # The fixed cost of sifting through one level, in points.
_CHUNK_POINTS, _MIN_CHUNK_SIZE = 2**16, 16  # Of one vectorised sift, in points and in elements.
_RANDOM_GENERATOR_COUNT = 8  # Random elements that almost surely generate a stabiliser.
_SPARE_POOL_SIZE = 4  # Product replacement mixes faster with redundant generators.
_FIRST_MIXING_ROUNDS, _MIXING_ROUNDS = 40, 8  # Generators below the first level are already random.
_MAX_INITIAL_GENERATOR_COUNT = 32  # A new level takes up to this many at once, else two at a time.


class _ChainLevel:
    """The orbit of one base point, with the inverses of its coset representatives."""

    def __init__(self, base: int, identity: Indices) -> None:
        self.base = base
        self.generators: list[Permutation] = []
        self.orbit = [base]
        self.orbit_index = np.full(identity.size, -1)
        self.orbit_index[base] = 0
        self.inverse_transversal = identity[None]

    def add_generators(self, generators: Indices, capacity: int) -> Indices:
        """Extend the orbit; return the Schreier graph's new non-tree (generator, index) edges."""
        old_generator_count, degree = len(self.generators), self.orbit_index.size
        self.generators.extend(generators.astype(np.intp))
        images = [s.tolist() for s in self.generators]
        old_orbit_size, visited = len(self.orbit), set(self.orbit)
        tree_edges, non_tree_edges = [], []
        for i, point in enumerate(self.orbit):
            for k in range(old_generator_count if i < old_orbit_size else 0, len(images)):
                if (image := images[k][point]) in visited:
                    non_tree_edges.append((k, i))
                else:
                    visited.add(image)
                    self.orbit.append(image)
                    tree_edges.append((k, i))
        if len(tree_edges) * degree > capacity:
            raise GroupTooLargeError(f"its stabiliser chain has over {MAX_STORED_POINTS:,} entries")
        if tree_edges:
            inverses = [invert_permutation(s) for s in self.generators]
            self.orbit_index[self.orbit] = np.arange(len(self.orbit))
            transversal = self.inverse_transversal
            new_rows = np.empty((len(tree_edges), degree), transversal.dtype)
            self.inverse_transversal = transversal = np.concatenate([transversal, new_rows])
            for row, (k, i) in enumerate(tree_edges, old_orbit_size):
                transversal[row] = transversal[i].take(inverses[k])
        return np.array(non_tree_edges)

    def compute_schreier_generators(self, pairs: Indices) -> Indices:
        """Return the nontrivial Schreier generators u(s·p)⁻¹ s u(p) for `pairs` (s, p)."""
        generators = np.array(self.generators)[pairs[:, 0]]
        images = generators[np.arange(len(pairs)), np.take(self.orbit, pairs[:, 1])]
        products = self.apply_inverse_transversal(generators, self.orbit_index[images])
        sources = self.inverse_transversal[pairs[:, 1]]
        is_nontrivial = (products != sources).any(axis=1)
        result = np.empty_like(products[is_nontrivial])
        np.put_along_axis(result, sources[is_nontrivial], products[is_nontrivial], axis=1)
        return result

    def apply_inverse_transversal(self, elements: Indices, rows: Indices) -> Indices:
        return self.inverse_transversal.take(elements + (rows * self.orbit_index.size)[:, None])


class StabiliserChain:
    """The stabiliser chain G ≥ G_a ≥ G_ab ≥ ... ≥ 1, built by vectorised sifting."""

    def __init__(self, generators: Sequence[Permutation]) -> None:
        degree = generators[0].size
        self._identity = np.arange(degree, dtype=np.min_scalar_type(degree))
        self._levels: list[_ChainLevel] = []
        self._sifted_point_count = 0
        self._rng = np.random.default_rng(0)
        if is_commutative(generators):
            self._build_abelian(np.array(generators))
            return
        # A stack of suspended calls, because a chain can be deeper than Python's recursion limit.
        stack = [self._extend_level(np.array(generators, dtype=self._identity.dtype), 0)]
        while stack:
            if (elements := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._extend_level(elements, len(stack)))

    @property
    def order(self) -> int:
        return math.prod(len(level.orbit) for level in self._levels)

    def contains_element(self, p: Permutation) -> bool:
        self._sifted_point_count = 0
        return not len(self._filter_non_members(p[None].astype(self._identity.dtype), 0))

    @property
    def _remaining_capacity(self) -> int:
        return MAX_STORED_POINTS - sum(level.inverse_transversal.size for level in self._levels)

    def _build_abelian(self, elements: Indices) -> None:
        """Each generator contributes one to the stabiliser, from its first power in the orbit."""
        while len(elements := elements[(elements != self._identity).any(axis=1)]):
            level = _ChainLevel(int(np.argmax(elements[0] != self._identity)), self._identity)
            self._levels.append(level)
            for k, s in enumerate(elements):
                power = s
                while (row := level.orbit_index[power[level.base]]) < 0:
                    power = s[power]
                if power is not s:
                    level.add_generators(s[None], self._remaining_capacity)
                elements[k] = level.inverse_transversal[row].take(power)

    def _extend_level(self, elements: Indices, depth: int) -> Iterator[Indices]:
        """Extend level `depth` to contain `elements`; yield elements for the next level."""
        while len(elements := self._filter_non_members(elements, depth)):
            if is_new := depth == len(self._levels):
                moved = np.flatnonzero(elements[0] != self._identity)
                self._levels.append(_ChainLevel(int(moved[0]), self._identity))
            level = self._levels[depth]
            added = (
                elements
                if is_new and len(elements) <= _MAX_INITIAL_GENERATOR_COUNT
                else elements[:2]
            )
            non_tree_edges = level.add_generators(added, self._remaining_capacity)
            # Random elements first: they almost always generate the stabiliser, so the Schreier
            # generators seldom force an update of all deeper levels.
            rounds = _MIXING_ROUNDS if depth else _FIRST_MIXING_ROUNDS
            pool = self._sample_elements(level.generators, rounds)
            yield level.apply_inverse_transversal(pool, level.orbit_index[pool[:, level.base]])
            chunk_size = _MIN_CHUNK_SIZE + _CHUNK_POINTS // self._identity.size
            for start in range(0, len(non_tree_edges), chunk_size):
                yield level.compute_schreier_generators(non_tree_edges[start : start + chunk_size])

    def _sample_elements(self, generators: list[Permutation], rounds: int) -> Indices:
        """Return random elements by product replacement, vectorised over the pool."""
        size = max(len(generators), _RANDOM_GENERATOR_COUNT) + _SPARE_POOL_SIZE
        pool = np.resize(generators, (size, self._identity.size))
        for order in self._rng.random((2 * rounds, size)).argsort(axis=1):
            changed, factors = order[: size // 2], order[size - size // 2 :]
            pool[changed] = pool[factors[:, None], pool[changed]]
        return pool[:_RANDOM_GENERATOR_COUNT]

    def _filter_non_members(self, elements: Indices, depth: int) -> Indices:
        """Sift `elements`, and return those that are not in the group at `depth`."""
        residues = elements
        self._sifted_point_count += _LEVEL_OVERHEAD * (len(self._levels) - depth)
        for level in self._levels[depth:]:
            rows = level.orbit_index[residues[:, level.base]]
            if rows.any():
                # A residue whose base image is outside the orbit stays unchanged and nontrivial.
                residues = level.apply_inverse_transversal(residues, np.maximum(rows, 0))
                self._sifted_point_count += residues.size
        if self._sifted_point_count > MAX_SIFTED_POINTS:
            raise GroupTooLargeError(f"proving its order takes over {MAX_SIFTED_POINTS:,} steps")
        return elements[(residues != self._identity).any(axis=1)]
