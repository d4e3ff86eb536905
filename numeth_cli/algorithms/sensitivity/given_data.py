"""Given-data estimator of first-order Sobol' indices, Sᵢ = Var E[y | xᵢ] / Var y.

The sample is split into equal-count cells along xᵢ, with a linear fit in each. The unbiased
residual variance estimates E Var[y | xᵢ] = V (1 - Sᵢ). Wide cells bias the index low, so finer
partitions are tried too. The inputs may be dependent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import expm1, sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.probability.estimators import estimate_mean, estimate_variance
from numeth_cli.algorithms.sensitivity.indices import (
    Groups,
    PseudoValues,
    SensitivityIndices,
    is_constant,
    linearize_ratio,
)
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.arrays import Indices as Integers

# In more dimensions, the cells are too coarse to resolve the conditional mean.
MAX_GROUP_SIZE = 3
MIN_POINTS = 20
_REFINEMENT_COUNT = 3
_MIN_GAIN_Z_SCORE = 3.0  # A finer partition must raise the index by this many standard errors.


@dataclass(frozen=True)
class _ClosedIndex:
    """A closed index, its influence function, and its variance under the null hypothesis."""

    value: float
    influence: Vector
    null_variance: float
    unresolved: float = 0.0  # how much larger the index may be

    def __sub__(self, other: _ClosedIndex) -> _ClosedIndex:
        value, influence = self.value - other.value, self.influence - other.influence
        null_variance = self.null_variance + other.null_variance
        return _ClosedIndex(value, influence, null_variance, self.unresolved)

    def to_estimate(self, confidence: float) -> Estimate:
        if np.isnan(self.value):
            return UNDEFINED
        # The influences count the null variance twice, which offsets the partition's selection.
        n, variance = self.influence.size, float(self.influence.var())
        error = sqrt(max(variance / n, self.null_variance))
        # A standard error that a few points dominate has few degrees of freedom.
        kurtosis = float(np.mean(self.influence**4)) / variance**2 if variance > 1e-100 else 3.0
        dof = max(2 * n / max(kurtosis, 2), 3)
        interval = Estimate.from_student_t(self.value, error, dof, confidence)
        # The error is proportional to 1 - S, so the lower limit is taken on its log scale.
        unexplained = max(1 - self.value, interval.half_width)
        lower_width = unexplained * expm1(interval.half_width / unexplained) if unexplained else 0.0
        return replace(interval, low=self.value - lower_width, high=interval.high + self.unresolved)


@dataclass(frozen=True)
class _RankedColumn:
    """A column as the rank of each value among its `count` distinct ones."""

    ranks: Integers
    count: int
    is_categorical: bool
    has_ties: bool  # whether nearly every row shares its value with another

    @classmethod
    def from_column(cls, column: Vector, *, is_categorical: bool) -> _RankedColumn:
        _, ranks, counts = np.unique(column, return_inverse=True, return_counts=True)
        has_ties = bool((counts == 1).sum() <= ranks.size / 100)
        return cls(ranks, counts.size, is_categorical, has_ties)

    def split_cells(self, cells: Integers, slices: int) -> Integers:
        """Divide each cell along the column: by value if it has few, and otherwise by rank."""
        value_cells = _compute_dense_ranks(cells * self.count + self.ranks)
        if self.is_categorical or (self.has_ties and self.count <= 2 * slices):
            return value_cells
        counts, repeats = np.bincount(cells), np.bincount(value_cells)
        # Equal values share a rank, so that the order of the rows cannot matter.
        rank = (np.cumsum(repeats) - repeats)[value_cells] - (np.cumsum(counts) - counts)[cells]
        return _compute_dense_ranks(cells * slices + rank * slices // counts[cells])


def estimate_given_data_indices(
    x: Matrix,
    y: Vector,
    is_categorical: Sequence[bool],
    groups: Groups,
    confidence: float,
    *,
    second_order: bool = False,
) -> SensitivityIndices:
    """Estimate the index of each group of columns of `x` (n, d) for the output `y` (n,).

    Columns marked `is_categorical` hold unordered codes. `second_order` adds every pair of groups.
    """
    pairs = list(combinations(range(len(groups)), 2)) if second_order else []
    summary: dict[str, Estimate | float] = {
        "mean": estimate_mean(y, confidence),
        "variance": estimate_variance(y, confidence),
    }
    if is_constant(float(np.var(y - y[0])), float(y.mean())):
        undefined = {"first": [UNDEFINED] * len(groups)}
        second = dict.fromkeys(pairs, UNDEFINED)
        return SensitivityIndices(undefined, second, summary, is_constant=True)
    z = (y - y.mean()) / y.std(ddof=1)
    codes = [
        _RankedColumn.from_column(c, is_categorical=is_categorical[j]) for j, c in enumerate(x.T)
    ]

    def estimate_index(columns: Sequence[int]) -> _ClosedIndex:
        return _estimate_closed_index(x[:, columns], [codes[j] for j in columns], z)

    first = [estimate_index(columns) for columns in groups]
    second = {
        (i, j): (estimate_index([*groups[i], *groups[j]]) - first[i] - first[j]).to_estimate(
            confidence
        )
        for i, j in pairs
    }
    measures = {"first": [index.to_estimate(confidence) for index in first]}
    return SensitivityIndices(measures, second, summary)


def iter_given_data_pseudo_values(
    x: Matrix, is_categorical: Sequence[bool], groups: Groups, y: Matrix, *, second_order: bool
) -> PseudoValues:
    """For the outputs `y` (realizations, n) at `x`, on the coarsest partition."""
    z = y - y.mean(axis=1, keepdims=True)
    yield ("mean", None), y
    yield ("variance", None), z**2
    codes = [
        _RankedColumn.from_column(c, is_categorical=is_categorical[j]) for j, c in enumerate(x.T)
    ]

    def linearize_index(columns: Sequence[int]) -> Matrix:
        cells = next(_iter_partitions([codes[j] for j in columns]))
        residuals, ranks = _fit_cells(cells, x[:, columns], z)
        counts = np.bincount(cells)
        squares = residuals**2 * (counts / np.maximum(counts - ranks, 1))[cells]
        return 1 - linearize_ratio(squares, z**2)

    first = [linearize_index(columns) for columns in groups]
    yield from ((("first", i), values) for i, values in enumerate(first))
    for i, j in combinations(range(len(groups)), 2) if second_order else ():
        yield ("second", (i, j)), linearize_index([*groups[i], *groups[j]]) - first[i] - first[j]


def _iter_partitions(codes: Sequence[_RankedColumn]) -> Iterator[Integers]:
    """Yield each row's cell, from the coarsest partition to the finest."""
    n, k = codes[0].ranks.size, len(codes)
    default_cells, max_cells = n ** (k / (k + 1)) / (k + 0.5), n / (k + 3)
    cell_counts = np.geomspace(default_cells, max(max_cells, default_cells), _REFINEMENT_COUNT + 1)
    for slices in sorted({max(2, round(count)) for count in cell_counts ** (1 / k)}):
        cells: Integers = np.zeros(n, np.intp)
        for column in codes:
            cells = column.split_cells(cells, slices)
        yield cells


def _estimate_closed_index(x: Matrix, codes: Sequence[_RankedColumn], z: Vector) -> _ClosedIndex:
    """Estimate the closed index of the columns `x` for the standardised output `z`."""
    n = z.size
    candidates = [_estimate_explained_variance(cells, x, z) for cells in _iter_partitions(codes)]
    best, last_gain = candidates[0], 0.0
    for finer in candidates[1:]:
        gain = finer.value - best.value
        null_variance = max(
            finer.null_variance - best.null_variance,
            np.var(finer.influence - best.influence) / n / 2,
        )
        if gain > _MIN_GAIN_Z_SCORE * sqrt(null_variance):
            best, last_gain = finer, gain
    # If the finest partition still raised the index, allow the same gain again as unresolved bias.
    return replace(best, unresolved=best.unresolved + last_gain) if best is candidates[-1] else best


def _estimate_explained_variance(cells: Integers, x: Matrix, z: Vector) -> _ClosedIndex:
    n = z.size
    residuals, ranks = _fit_cells(cells, x, z)
    counts = np.bincount(cells)
    residual_dof = counts - ranks
    usable = residual_dof[cells] > 0
    if usable.sum() < n / 2:
        return _ClosedIndex(np.nan, np.zeros(n), 0.0)
    squares = residuals**2 * (counts / np.maximum(residual_dof, 1))[cells]
    unexplained = float(squares[usable].mean())
    influence = unexplained * z**2 - np.where(usable, squares, unexplained)
    null_variance = 2 * (ranks.sum() - 1) * (unexplained / n) ** 2
    # A jump within one cell inflates that cell's residuals, and lowers the index by as much.
    excess = np.bincount(cells, np.where(usable, squares - unexplained, 0.0))
    second_largest, largest = np.sort(np.append(excess, 0.0))[-2:]
    unresolved = float(largest - second_largest) / n
    return _ClosedIndex(1 - unexplained, influence, null_variance, unresolved)


def _compute_dense_ranks(keys: Integers) -> Integers:
    """The rank of each key among the distinct ones; counting is faster for dense keys."""
    if keys.max() < 4 * keys.size:
        return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
    return np.unique(keys, return_inverse=True)[1]


def _fit_cells(cells: Integers, x: Matrix, z: Array) -> tuple[Array, Integers]:
    """The residuals of a plane fitted in each cell, and how many coefficients each plane has.

    `z` has shape (n,) or (realizations, n).
    """
    counts = np.bincount(cells)
    reference_rows = np.zeros(counts.size, np.intp)
    reference_rows[cells] = np.arange(cells.size)

    def subtract_cell_means(values: Vector) -> Vector:
        values = values - values[reference_rows][cells]  # exactly zero where a cell holds one value
        return values - (np.bincount(cells, values) / counts)[cells]

    residuals = np.array([subtract_cell_means(row) for row in np.atleast_2d(z)])
    ranks = np.ones(counts.size, np.intp)
    axes: list[Vector] = []
    for column in x.T:  # Gram-Schmidt within every cell at once
        axis = subtract_cell_means(column)
        original = np.bincount(cells, axis**2)
        for earlier in axes:
            axis -= earlier * np.bincount(cells, axis * earlier)[cells]
        length = np.bincount(cells, axis**2)
        independent = length > 1e-16 * original
        axis /= np.sqrt(np.where(independent, length, np.inf))[cells]
        for row in residuals:
            row -= axis * np.bincount(cells, axis * row)[cells]
        ranks += independent
        axes.append(axis)
    return residuals.reshape(z.shape), ranks
