"""Block systems: partitions of the points that are invariant under a group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation, invert_permutation
from numeth_cli.arrays import Indices


@dataclass(frozen=True)
class BlockSystem:
    points: Indices  # (block, point): each row is the first row's image under a group element

    @cached_property
    def _point_indices(self) -> Indices:
        """The row and the column of each point."""
        return np.array(np.divmod(invert_permutation(self.points.ravel()), self.points.shape[1]))

    def is_invariant_under(self, p: Permutation) -> bool:
        rows = self._point_indices[0, p[self.points]]
        return bool((rows == rows[:, :1]).all())

    def decompose_action(self, p: Permutation) -> tuple[Permutation, Indices]:
        """Return the action of `p` on the blocks, and its action on each block's columns."""
        rows, columns = self._point_indices[:, p[self.points]]
        return rows[:, 0], columns


def find_minimal_block_system(
    generators: Sequence[Permutation], seed_points: Indices
) -> BlockSystem | None:
    """Return the finest nontrivial transitive system with `seed_points` in one block, or None."""
    degree = generators[0].size
    rows = [_find_minimal_block(generators, seed_points)]
    is_covered = np.isin(np.arange(degree), rows[0])
    for row in rows:
        for s in generators:
            if not is_covered[s[row[0]]]:
                rows.append(s[row])
                is_covered[rows[-1]] = True
    return BlockSystem(np.array(rows)) if len(rows) > 1 and is_covered.all() else None


def _find_minimal_block(generators: Sequence[Permutation], seed_points: Indices) -> Indices:
    """Atkinson's algorithm: merging two points' classes forces merging those of their images."""
    images = np.transpose(generators)
    labels = np.arange(len(images))
    pending = [(np.full(seed_points.size, seed_points[0]), seed_points)]
    for firsts, seconds in pending:
        is_unmerged = labels[firsts] != labels[seconds]
        for a, b in zip(firsts[is_unmerged].tolist(), seconds[is_unmerged].tolist(), strict=True):
            if labels[a] != labels[b]:
                labels[labels == labels[b]] = labels[a]
                pending.append((images[a], images[b]))
    return np.flatnonzero(labels == labels[seed_points[0]])
