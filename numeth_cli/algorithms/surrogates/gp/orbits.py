"""Duplicate points: repeated rows, and permuted copies under a symmetry group."""

import numpy as np

from numeth_cli.arrays import Indices, Matrix, Vector


def to_canonical(x: Matrix, symmetry: Indices | None) -> Matrix:
    """The lexicographically least image of each point, so that permuted copies become equal."""
    if symmetry is None:
        return x
    canonical, rows = x.copy(), np.arange(len(x))
    for permutation in symmetry:
        image = x[:, permutation]
        first = (image != canonical).argmax(axis=1)
        lower = image[rows, first] < canonical[rows, first]
        canonical[lower] = image[lower]
    return canonical


def find_first_duplicates(rows: Matrix, resolution: float = 1e-9) -> Indices:
    """For each row, the index of the first row that rounds to the same values."""
    rounded = np.ascontiguousarray(np.round(rows / resolution) + 0.0)
    as_bytes = rounded.view(f"V{rounded.itemsize * rows.shape[1]}").ravel()
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    return first[inverse]


def find_unique_rows(rows: Matrix, resolution: float = 1e-9) -> Indices:
    """The indices of the rows that repeat no earlier one."""
    return np.flatnonzero(find_first_duplicates(rows, resolution) == np.arange(len(rows)))


def compute_nearest_distances(
    points: Matrix, references: Matrix, symmetry: Indices | None = None
) -> Vector:
    """Return each point's distance to the nearest of `references` or their copies, to 1e-8."""
    nearest, squared_norms = np.full(len(points), np.inf), (references**2).sum(axis=1)
    for image in [references] if symmetry is None else (references[:, g] for g in symmetry):
        offsets = squared_norms - 2 * points @ image.T
        nearest = np.minimum(nearest, offsets.min(axis=1, initial=np.inf))
    nearest += (points**2).sum(axis=1)
    return np.sqrt(nearest.clip(min=0))
