"""Sparse LDLᵀ factorisation with a reusable symbolic analysis."""

import numpy as np
import qdldl
from scipy.sparse import csc_array

from numeth_cli.algorithms.fem.core.sparsity import CsrSparsityPattern
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.arrays import Indices, Vector


class LdlFactorization:
    """Factors of the free rows and columns, using the pattern's edges where `is_nonzero`."""

    def __init__(self, pattern: CsrSparsityPattern, is_free: Mask, is_nonzero: Mask) -> None:
        self._free = np.flatnonzero(is_free)
        free_indices = np.cumsum(is_free) - 1
        edges = np.flatnonzero(is_nonzero)
        rows = free_indices[np.append(self._free, pattern.rows[edges])]
        columns = free_indices[np.append(self._free, pattern.columns[edges])]
        order = np.argsort(columns * pattern.n + rows)
        self._entry_indices: Indices = np.append(self._free, pattern.n + edges)[order]
        starts = np.append(0, np.cumsum(np.bincount(columns)))
        size = self._free.size
        self._upper = csc_array((np.ones(order.size), rows[order], starts), shape=(size, size))
        self._factors: qdldl.Solver | None = None

    def update(self, entries: Vector) -> None:
        self._upper.data = entries.take(self._entry_indices)
        if self._factors is not None:
            self._factors.update(self._upper, upper=True)
        elif self._free.size:
            self._factors = qdldl.Solver(self._upper, upper=True)

    def solve(self, b: Vector) -> Vector:
        x = np.zeros(b.size)
        if self._factors is not None:
            x[self._free] = self._factors.solve(b.take(self._free))
        return x
