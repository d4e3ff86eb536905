"""Multifrontal Cholesky factorisation in nested-dissection order, with dense LAPACK fronts."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.arrays import Indices, Matrix, Vector

_LEAF_UNKNOWN_COUNT = 200  # smaller fronts cost more in Python than they save in arithmetic


@dataclass(frozen=True)
class _Front:
    pivots: slice  # of the nodes in elimination order
    border: Indices  # the later nodes that are coupled to the pivots
    child_count: int


class NestedDissection:
    """An elimination tree from recursive coordinate bisection of the cells."""

    def __init__(self, mesh: Mesh, cell_nodes: Indices, block_size: int) -> None:
        self._cell_nodes, self.block_size = cell_nodes, block_size
        self._lower_corners = mesh.get_coordinates(mesh.cells).min(axis=1)
        self._valences = np.bincount(cell_nodes.ravel())
        self._counts = np.zeros_like(self._valences)
        self._pivots: list[Indices] = []
        self._borders: list[tuple[Indices, int]] = []
        cell_count = mesh.n_cells * _LEAF_UNKNOWN_COUNT / (block_size * self._valences.size)
        self._dissect_cells(np.arange(mesh.n_cells), cell_count)
        self.order = np.concatenate(self._pivots)
        ranks, ends = np.argsort(self.order), np.cumsum([0, *map(len, self._pivots)]).tolist()
        self.fronts = [
            _Front(slice(ends[i], ends[i + 1]), np.sort(ranks[border]), child_count)
            for i, (border, child_count) in enumerate(self._borders)
        ]
        pivots, borders = block_size * np.array(
            [np.diff(ends), [f.border.size for f in self.fronts]], float
        )
        self.entry_count = float(pivots @ (pivots + borders) + 3 * ((pivots + borders) ** 2).max())
        self.flop_count = float(pivots @ (pivots**2 / 3 + pivots * borders + borders**2))

    def _dissect_cells(self, cells: Indices, leaf_size: float) -> tuple[Indices, Indices]:
        """Add the fronts of `cells`; return their border nodes and how many of them each is in."""
        parts = self._bisect_cells(cells) if cells.size > leaf_size else []
        if not parts:
            nodes, counts = np.unique(self._cell_nodes[:, cells], return_counts=True)
            child_count = 0
        else:
            halves = [self._dissect_cells(half, leaf_size) for half in parts]
            shared, weights = np.hstack(halves)
            nodes, indices = np.unique(shared, return_inverse=True)
            counts, child_count = np.bincount(indices, weights).astype(np.intp), 2
        is_inner = counts == self._valences[nodes]
        self._pivots.append(nodes[is_inner])
        self._borders.append((nodes[~is_inner], child_count))
        return nodes[~is_inner], counts[~is_inner]

    def _bisect_cells(self, cells: Indices) -> list[Indices]:
        """Halve `cells` along the axis with the fewest shared nodes, as cells may be flat."""
        splits, sizes = [], []
        for x in self._lower_corners[:, cells]:
            # Cutting at a vertex coordinate, not at a cell count, gives a smooth separator.
            is_below = x < np.median(x)
            is_below = is_below if is_below.any() else x == x.min()
            if is_below.all():
                continue
            splits.append([cells[is_below], cells[~is_below]])
            first, second = (self._cell_nodes[:, half] for half in splits[-1])
            self._counts[first] = 1
            sizes.append(self._counts[second].sum() / (first.size * second.size))
            self._counts[first] = 0
        return splits[int(np.argmin(sizes))] if splits else []


class CholeskyFactorization:
    """L Lᵀ of a matrix on (node, component). Raises ValueError unless it is positive definite."""

    def __init__(self, matrix: csr_array, dissection: NestedDissection) -> None:
        from scipy.linalg.blas import dsyrk, dtrsm
        from scipy.linalg.lapack import dpotrf

        size = dissection.block_size

        def expand_nodes(nodes: Indices) -> Indices:
            return (size * nodes[:, None] + np.arange(size)).ravel()

        self._order = expand_nodes(dissection.order)
        permuted, local_indices = matrix[self._order], np.zeros_like(self._order)
        columns = np.argsort(self._order)[permuted.indices]
        self._factors: list[tuple[slice, Indices, Matrix, Matrix]] = []
        updates: list[tuple[Indices, Matrix]] = []
        for front in dissection.fronts:
            start, stop = size * front.pivots.start, size * front.pivots.stop
            border, count = expand_nodes(front.border), stop - start
            local_indices[start:stop] = np.arange(count)
            local_indices[border] = count + np.arange(border.size)
            # Row-major upper triangles are LAPACK's column-major lower ones.
            dense = np.zeros((count + border.size,) * 2)
            entries = slice(permuted.indptr[start], permuted.indptr[stop])
            rows = np.repeat(np.arange(count), np.diff(permuted.indptr[start : stop + 1]))
            is_new = columns[entries] >= start
            dense[rows[is_new], local_indices[columns[entries][is_new]]] = permuted.data[entries][
                is_new
            ]
            for _ in range(front.child_count):
                indices, update = updates.pop()
                _add_upper_triangle(dense, local_indices[indices], update)
            if count:
                factor, info = dpotrf(dense[:count, :count].T, lower=True)
                if info:
                    raise ValueError("the matrix is not positive definite")
                coupling = dtrsm(
                    1.0, factor, dense[:count, count:].T, side=1, lower=True, trans_a=1
                )
                self._factors.append((slice(start, stop), border, factor, coupling))
                dense = dense[count:, count:]
                if border.size:
                    dense = dsyrk(-1.0, coupling, 1.0, dense.T, lower=True).T
            updates.append((border, dense))

    def solve(self, b: Vector) -> Vector:
        from scipy.linalg.blas import dtrsv

        x = b[self._order].astype(float, copy=False)
        for pivots, border, factor, coupling in self._factors:
            x[pivots] = dtrsv(factor, x[pivots], lower=True)
            x[border] -= coupling @ x[pivots]
        for pivots, border, factor, coupling in reversed(self._factors):
            x[pivots] = dtrsv(factor, x[pivots] - x[border] @ coupling, lower=True, trans=1)
        solution = np.empty_like(x)
        solution[self._order] = x
        return solution


def _add_upper_triangle(dense: Matrix, indices: Indices, update: Matrix) -> None:
    """Add `update` at the ascending `indices`, in strips that skip most of the lower triangle."""
    for start in range(0, indices.size, _LEAF_UNKNOWN_COUNT // 4):
        rows = slice(start, start + _LEAF_UNKNOWN_COUNT // 4)
        targets = indices[rows, None] * len(dense) + indices[start:]
        np.add.at(dense.ravel(), targets.ravel(), update[rows, start:].ravel())
