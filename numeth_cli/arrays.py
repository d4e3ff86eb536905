"""Array types that pass between modules."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Indices = NDArray[np.integer[Any]]

# Named values with the points on the last axis: (n,) for a scalar, (size, n) for a vector.
type Batch = Mapping[str, Array]
# The shape of each name at one point: () or (size,).
type Shapes = Mapping[str, tuple[int, ...]]


def get_batch_size(batch: Batch) -> int:
    """Return the number of points. A batch without inputs is one point."""
    return next(iter(batch.values())).shape[-1] if batch else 1


def expand_over_rows(batch: Batch, columns: Batch) -> Batch:
    """Return every point of `batch` for the first row of `columns`, then for the second, ..."""
    size, row_count = get_batch_size(batch), get_batch_size(columns)
    tiled = {name: np.tile(value, row_count) for name, value in batch.items()}
    return tiled | {name: column.repeat(size) for name, column in columns.items()}


def select_points(batch: Batch, selection: Array | slice) -> dict[str, Array]:
    return {name: values[..., selection] for name, values in batch.items()}


def concatenate_batches(batches: Sequence[Batch]) -> dict[str, Array]:
    """Join the points of `batches`, for the names of the last."""
    return {k: np.concatenate([batch[k] for batch in batches], axis=-1) for k in batches[-1]}


def select_spaced_indices(size: int, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced indices below `size`, with the first and last."""
    return np.unique(np.linspace(0, size - 1, max_count).round().astype(int))


def group_rows(columns: Sequence[Array], row_count: int) -> Indices:
    """Number the distinct combinations of the values in `columns`, and return each row's number."""
    groups = np.zeros(row_count, dtype=np.intp)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        groups = np.unique(groups * row_count + codes, return_inverse=True)[1]
    return groups
