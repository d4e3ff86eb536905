"""Sparsity patterns of global matrices.

A symmetric matrix is stored as a vector: the diagonal, then the upper triangle. All matrices on a
space share this layout, so they add and scale as vectors, and share a fill-reducing ordering.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array, dia_array

from numeth_cli.algorithms.fem.core.blocks import (
    CellBlock,
    StructuredCellBlock,
    UnstructuredCellBlock,
)
from numeth_cli.algorithms.fem.core.subcells import SubcellBlock
from numeth_cli.algorithms.fem.mesh.topology import find_unique_keys
from numeth_cli.arrays import Array, Indices, Vector

type SparseMatrix = csr_array | dia_array


class LocalLayout(Protocol):
    @property
    def pairs(self) -> Indices:
        """Upper-triangular indices of a local matrix, with the diagonal first."""


class SparsityPattern(ABC):
    n: int  # rows
    size: int  # stored entries

    @abstractmethod
    def find_entry_indices(self, rows: Indices, columns: Indices) -> Indices:
        """Return the storage index of each entry (row, column), or of its transpose."""

    @abstractmethod
    def build_matrix(self, entries: Vector, skew: Vector | None = None) -> SparseMatrix:
        """Return the full matrix, plus the skew-symmetric part `skew` if given."""

    @abstractmethod
    def multiply_differences(self, entries: Vector, u: Vector) -> Vector:
        """Return Σⱼ aᵢⱼ (uⱼ − uᵢ), which is A u for exactly zero row sums."""

    @abstractmethod
    def apply_dirichlet_constraints(self, matrix: SparseMatrix, nodes: Indices) -> None:
        """Zero the off-diagonal entries in the rows and columns of `nodes`, in place."""

    def add_local_matrices(
        self, block: CellBlock, local: Array, entries: Vector, *, skew: bool = False
    ) -> None:
        """Add a block's local matrices, given as `element.pairs`."""
        assert isinstance(block, UnstructuredCellBlock) and block.entry_indices is not None
        if isinstance(block, SubcellBlock):
            local = block.restrict_matrices(local)
        if skew:
            rows, columns = block.dofs[block.element.pairs]
            local = np.where(rows < columns, local, -local)
        np.add.at(entries, block.entry_indices.ravel(), local.ravel())


class CsrSparsityPattern(SparsityPattern):
    """A general pattern, stored as the edge list of the matrix graph."""

    def __init__(self, n: int, element: LocalLayout, dofs: Indices) -> None:
        first, second = element.pairs[:, len(dofs) :]
        keys = np.empty((first.size, dofs.shape[1]), dtype=np.intp)
        self.n = n
        for row, i, j in zip(keys, first, second, strict=True):
            row[:] = self._encode_pairs(dofs[i], dofs[j])
        self._keys, indices = find_unique_keys(keys.ravel())
        self.rows, self.columns = np.divmod(self._keys, n)
        self.size = n + self._keys.size
        self.cell_edge_indices = indices.reshape(keys.shape)

    def _encode_pairs(self, rows: Indices, columns: Indices) -> Indices:
        return np.minimum(rows, columns) * self.n + np.maximum(rows, columns)

    def find_entry_indices(self, rows: Indices, columns: Indices) -> Indices:
        edge_indices = np.searchsorted(self._keys, self._encode_pairs(rows, columns))
        return np.where(rows == columns, rows, self.n + edge_indices)

    @cached_property
    def _layout(self) -> csr_array:
        """The full matrix whose values are the storage indices of its entries."""
        n = self.n
        index_dtype = np.int32 if 2 * self.size < 2**31 else np.int64
        starts = np.append(0, np.cumsum(np.bincount(self.rows, minlength=n))).astype(index_dtype)
        entry_indices = np.arange(1, self.size + 1, dtype=index_dtype)
        upper = csr_array((entry_indices[n:], self.columns.astype(index_dtype), starts), (n, n))
        steps = np.arange(n + 1, dtype=index_dtype)
        diagonal = csr_array((entry_indices[:n], steps[:n], steps), (n, n))
        layout = upper + (upper.T.tocsr() + diagonal)
        layout.data = layout.data.astype(np.intp) - 1
        return layout

    @cached_property
    def _signs(self) -> Array:
        rows = np.repeat(np.arange(self.n), np.diff(self._layout.indptr))
        return np.sign(self._layout.indices - rows).astype(np.int8)

    def build_matrix(self, entries: Vector, skew: Vector | None = None) -> csr_array:
        layout = self._layout
        values = entries.take(layout.data)
        if skew is not None:
            values += self._signs * skew.take(layout.data)
        return csr_array((values, layout.indices, layout.indptr), shape=layout.shape)

    def multiply_differences(self, entries: Vector, u: Vector) -> Vector:
        terms = u.take(self.columns)
        terms -= u.take(self.rows)
        terms *= entries[self.n :]
        return np.bincount(self.rows, terms, self.n) - np.bincount(self.columns, terms, self.n)

    def apply_dirichlet_constraints(self, matrix: SparseMatrix, nodes: Indices) -> None:
        is_fixed = np.zeros(self.n, dtype=bool)
        is_fixed[nodes] = True
        is_fixed_edge = is_fixed[self.rows] | is_fixed[self.columns]
        is_constrained = np.append(np.zeros(self.n, dtype=bool), is_fixed_edge)
        matrix.data[is_constrained.take(self._layout.data)] = 0


class DiaSparsityPattern(SparsityPattern):
    """The diagonals of a matrix on a grid. Row r of diagonal k is entry (r, r + offsets[k])."""

    def __init__(self, shape: tuple[int, ...], node_offsets: Indices) -> None:
        """`node_offsets` are the lattice offsets within a brick, shape (simplex, node, axis)."""
        self.shape, self.n = shape, prod(shape)
        self._strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))])
        steps = node_offsets @ self._strides
        self.offsets = np.unique(np.abs(steps[:, :, None] - steps[:, None, :]))
        self.size = self.n * self.offsets.size

    def find_entry_indices(self, rows: Indices, columns: Indices) -> Indices:
        diagonal = np.searchsorted(self.offsets, np.abs(rows - columns))
        return diagonal * self.n + np.minimum(rows, columns)

    def add_local_matrices(
        self, block: CellBlock, local: Array, entries: Vector, *, skew: bool = False
    ) -> None:
        if not isinstance(block, StructuredCellBlock):
            return super().add_local_matrices(block, local, entries, skew=skew)
        diagonals = entries.reshape(-1, *self.shape)
        first, second = block.element.pairs
        steps = block.node_offsets @ self._strides
        offsets = steps[second] - steps[first]
        indices = np.searchsorted(self.offsets, np.abs(offsets))
        for i, j, offset, k, values in zip(first, second, offsets, indices, local, strict=True):
            if values.flat[0] or values.any():
                rows = block.node_slices[i if offset >= 0 else j]
                diagonals[k][rows] += -values if skew and offset < 0 else values

    def build_matrix(self, entries: Vector, skew: Vector | None = None) -> dia_array:
        n = self.n
        upper = lower = entries.reshape(-1, n)
        if skew is not None:
            upper, lower = upper + skew.reshape(-1, n), lower - skew.reshape(-1, n)
        nonzero = [
            k
            for k in range(1, len(upper))
            if upper[k].any() or (skew is not None and lower[k].any())
        ]
        offsets = self.offsets[nonzero]
        data = np.zeros((1 + 2 * len(nonzero), n))  # SciPy indexes a diagonal by column
        data[0] = entries[:n]
        for row, (k, offset) in enumerate(zip(nonzero, offsets, strict=True), start=1):
            data[row, offset:] = upper[k, : n - offset]
            data[row + len(nonzero)] = lower[k]
        return dia_array((data, np.concatenate([[0], offsets, -offsets])), shape=(n, n))

    def multiply_differences(self, entries: Vector, u: Vector) -> Vector:
        total = np.zeros(self.n)
        for diagonal, offset in zip(entries.reshape(-1, self.n)[1:], self.offsets[1:], strict=True):
            if diagonal.any():
                edge_fluxes = u[offset:] - u[:-offset]
                edge_fluxes *= diagonal[:-offset]
                total[:-offset] += edge_fluxes
                total[offset:] -= edge_fluxes
        return total

    def apply_dirichlet_constraints(self, matrix: SparseMatrix, nodes: Indices) -> None:
        for diagonal, offset in zip(matrix.data[1:], matrix.offsets[1:], strict=True):
            columns = nodes + offset
            diagonal[nodes] = diagonal[columns[(columns >= 0) & (columns < self.n)]] = 0
