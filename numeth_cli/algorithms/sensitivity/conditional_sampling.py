"""Chains of points that keep more and more inputs of a sample A, and draw the rest given those.

The inputs split into independent blocks. A block that is kept whole comes from A, and one of which
nothing is kept from a second sample B. The classes here fill the blocks that are kept in part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.probability.copulas import MAX_SCORE, Copula
from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sensitivity.indices import Groups
from numeth_cli.arrays import Array, Indices, Matrix, Vector

MAX_MATCHED_GROUP_COUNT = 10  # in one block: each subset of them needs a k-d tree
_MAX_REFERENCE_COUNT, _MIN_REFERENCE_COUNT = 2**16, 2**11
_MAX_TREE_ROW_COUNT = 2**20  # summed over a block's trees
_CATEGORY_DISTANCE = 100.0  # in normal scores, so that labels match exactly wherever they can


def find_split_blocks(space: InputSpace, groups: Groups) -> list[list[int]]:
    """Return the columns of each set of mutually dependent inputs that spans several groups."""
    labels = np.arange(space.dimension)
    for i, j in space.list_dependent_pairs():
        labels[labels == labels[j]] = labels[i]
    blocks = (np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    return [block for block in blocks if len(block) > 1 and count_groups(block, groups) > 1]


def count_groups(columns: Sequence[int], groups: Groups) -> int:
    return sum(not set(group).isdisjoint(columns) for group in groups)


def find_exact_copula(space: InputSpace, columns: Sequence[int]) -> Copula | None:
    """Return the copula of a block, unless its values do not determine its normal scores."""
    if any(space.marginals[j].discrete for j in columns):
        return None
    return next((each for each in space.copulas if set(columns) <= set(each.columns)), None)


@dataclass(frozen=True)
class CopulaBlock:
    """Exact: the Rosenblatt transform in a chain's order makes the block's inputs independent."""

    columns: list[int]
    copula: Copula
    marginals: Sequence[Distribution]  # of the whole space

    def draw_conditionally(self, a: Matrix, b: Matrix, is_kept: Array) -> Array:
        """Return values (chain, n, columns) for nested masks `is_kept` of that shape."""
        scores_a, scores_b = self._to_scores(a), self._to_scores(b)
        positions = np.array([self.copula.columns.index(j) for j in self.columns])
        priorities = np.argsort(-is_kept.sum(axis=0), axis=1, kind="stable")
        orders, labels = np.unique(priorities, axis=0, return_inverse=True)
        scores = np.empty(is_kept.shape)
        for label, order in enumerate(orders):
            copula = self.copula.permute_variables(positions[order].tolist())
            rows = np.flatnonzero(labels == label)[:, None]
            z_a, z_b = (copula.to_independent(each[rows, order]) for each in (scores_a, scores_b))
            z = np.where(is_kept[:, rows, order], z_a, z_b)
            scores[:, rows, order] = copula.to_scores(z.reshape(-1, len(order))).reshape(z.shape)
        for position, j in enumerate(self.columns):
            column = scores[..., position]
            column[:] = self.marginals[j].from_normal(column.ravel()).reshape(column.shape)
        return np.where(is_kept, a[:, self.columns], scores)

    def _to_scores(self, x: Matrix) -> Matrix:
        scores = np.array([self.marginals[j].to_normal(x[:, j]) for j in self.columns]).T
        return np.clip(scores, -MAX_SCORE, MAX_SCORE)


@dataclass(frozen=True)
class _RowIndex:
    """The reference rows, sorted into classes that agree in the kept columns."""

    tree: Any  # of the classes' scores
    order: Indices  # of the rows
    class_starts: Indices  # positions in `order`, with a final end
    positions: Indices  # of each row in `order`


@dataclass
class MatchedBlock:
    """Approximate: another reference row, the nearest in the kept columns, replaces the block.

    This needs no density, and yields only points that can occur. The reference rows are a
    table's own, or a large sample.
    """

    columns: list[int]
    rows: Matrix  # sorted, so that equal rows are adjacent
    is_categorical: Sequence[bool]
    is_table: bool
    has_resampled_rows: bool  # equal rows are then one draw, which must not match itself
    _indices: dict[bytes, _RowIndex] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._knots: list[tuple[Vector, Vector]] = []
        for column, is_categorical in zip(self.rows.T, self.is_categorical, strict=True):
            values, counts = np.unique(column, return_counts=True)
            scores = scipy.special.ndtri((np.cumsum(counts) - counts / 2) / len(column))
            self._knots.append((values, _CATEGORY_DISTANCE * values if is_categorical else scores))
        self._scores = self.to_scores(self.rows)

    @classmethod
    def from_space(
        cls, space: InputSpace, columns: list[int], groups: Groups, rng: np.random.Generator
    ) -> MatchedBlock:
        count = _MAX_TREE_ROW_COUNT >> count_groups(columns, groups)
        count = min(max(count, _MIN_REFERENCE_COUNT), _MAX_REFERENCE_COUNT)
        joint = next((each for each in space.joint_rows if each.columns == columns), None)
        has_resampled_rows = False
        if joint:
            table = next(each for each in space.tables if joint.columns[0] in each.columns)
            has_resampled_rows = table.size < min(len(joint.rows), 2 * table.keys.size)
            rows = rng.permutation(joint.rows)[:count]
        else:
            cube = sample_sobol(count, len(columns), rng)
            parts = np.array_split(cube, 1 + count * space.dimension // _MAX_TREE_ROW_COUNT)
            rows = np.vstack([_from_block_cube(space, columns, part) for part in parts])
        is_categorical = [space.coordinates[j].labelled for j in columns]
        is_table = joint is not None
        return cls(columns, rows[np.lexsort(rows.T)], is_categorical, is_table, has_resampled_rows)

    def to_scores(self, values: Matrix) -> Matrix:
        pairs = zip(values.T, self._knots, strict=True)
        return np.array([np.interp(column, *knots) for column, knots in pairs]).T

    def match_rows(self, a: Matrix, u: Vector, is_kept: Array) -> tuple[Array, Matrix]:
        """Return values (chain, n, columns), and the kept scores' mean squared mismatch (chain, n).

        The uniform variable `u` chooses among rows that match equally well. Where `is_kept` is
        false for all columns, the values are undefined.
        """
        scores = self.to_scores(a[:, self.columns])
        complete = self._get_row_index(np.ones(len(self.columns), bool))
        distances, classes = complete.tree.query(scores)
        own_rows = complete.order[complete.class_starts[classes]]
        multiplicities = np.diff(complete.class_starts)[classes] if self.has_resampled_rows else 1
        own_counts = np.where((distances == 0) & self.is_table, multiplicities, 0)
        packed = np.packbits(is_kept, axis=2)
        codes = np.ascontiguousarray(packed).view(f"V{packed.shape[2]}")[..., 0]
        labels = np.unique(codes, return_inverse=True)[1]
        matches = np.zeros(labels.shape, np.intp)
        for label in range(labels.max() + 1):
            steps, points = np.nonzero(labels == label)
            if not (mask := is_kept[steps[0], points[0]]).any():
                continue
            index, excluded = self._get_row_index(mask), own_counts[points]
            sizes = np.diff(index.class_starts)
            nearest, second = index.tree.query(scores[points][:, mask], 2)[1].T
            has_others = sizes[nearest] > excluded
            chosen = np.where(has_others | (second == len(sizes)), nearest, second)
            excluded = excluded * has_others
            offsets = (u[points] * (sizes[chosen] - excluded)).astype(np.intp)
            positions = index.class_starts[chosen] + offsets
            positions += excluded * (positions >= index.positions[own_rows[points]])
            matches[steps, points] = index.order[positions]
        squares = np.minimum((self._scores[matches] - scores) ** 2, 4.0) * is_kept
        return self.rows[matches], squares.sum(axis=2) / np.maximum(is_kept.sum(axis=2), 1)

    def _get_row_index(self, mask: Array) -> _RowIndex:
        if (key := mask.tobytes()) not in self._indices:
            order = np.lexsort(self._scores[:, mask].T)
            scores = self._scores[order][:, mask]
            starts = np.flatnonzero(np.r_[True, np.diff(scores, axis=0).any(axis=1), True])
            tree = scipy.spatial.cKDTree(scores[starts[:-1]], balanced_tree=False)
            self._indices[key] = _RowIndex(tree, order, starts, np.argsort(order))
        return self._indices[key]


def _from_block_cube(space: InputSpace, columns: list[int], cube: Matrix) -> Matrix:
    u = np.full((len(cube), space.dimension), 0.5)
    u[:, columns] = cube
    return space.from_unit(u)[:, columns]
