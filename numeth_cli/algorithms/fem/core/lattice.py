"""Products with a matrix that has the same local matrix on every brick of a grid."""

from dataclasses import dataclass
from itertools import product
from math import prod
from types import EllipsisType

import numpy as np

from numeth_cli.arrays import Array

_CHUNK_ENTRY_COUNT = 160_000  # gathered values per matrix product, to fit the CPU cache

type _Slices = tuple[EllipsisType | slice, ...]


@dataclass(frozen=True)
class LatticeProduct:
    """Nodes are regrouped by their position in a brick, so that gathers are contiguous slices."""

    brick_matrix: Array  # on (node of the brick in C order, component)
    vertex_shape: tuple[int, ...]
    degree: int

    def multiply(self, u: Array) -> Array:
        """Return K u for `u` of shape (component, node)."""
        shape, degree, dim = self.vertex_shape, self.degree, len(u)
        field = u.reshape(dim, *(degree * (size - 1) + 1 for size in shape))
        source, total = np.zeros((2, degree**dim, dim, *shape), u.dtype)
        windows = []
        for part, offsets in zip(source, product(range(degree), repeat=dim), strict=True):
            nodes: _Slices = (..., *(slice(offset, None, degree) for offset in offsets))
            window: _Slices = (
                ...,
                *(slice(size - offset) for size, offset in zip(shape, offsets, strict=True)),
            )
            part[window] = field[nodes]
            windows.append((nodes, window))
        self._add_products(*(array.reshape(degree**dim, dim, -1) for array in (source, total)))
        result = np.empty_like(field)
        for part, (nodes, window) in zip(total, windows, strict=True):
            result[nodes] = part[window]
        return result.reshape(u.shape)

    def _add_products(self, source: Array, total: Array) -> None:
        shape, degree, dim = self.vertex_shape, self.degree, len(self.vertex_shape)
        steps, positions = np.divmod(np.indices((degree + 1,) * dim).reshape(dim, -1), degree)
        parts = np.ravel_multi_index(tuple(positions), (degree,) * dim).ravel().tolist()
        shifts = np.ravel_multi_index(tuple(steps), shape).ravel().tolist()
        is_ghost: Array = np.ones(shape, dtype=bool)  # a vertex on an upper side starts no brick
        is_ghost[(slice(-1),) * dim] = False
        count, size = prod(shape) - shifts[-1], _CHUNK_ENTRY_COUNT // len(self.brick_matrix)
        for start in range(0, count, size):
            stop = min(start + size, count)
            nodes = [
                (part, slice(None), slice(start + s, stop + s))
                for part, s in zip(parts, shifts, strict=True)
            ]
            forces = self.brick_matrix @ np.concatenate([source[index] for index in nodes])
            forces[:, np.flatnonzero(is_ghost.ravel()[start:stop])] = 0
            for index, force in zip(nodes, forces.reshape(len(nodes), dim, -1), strict=True):
                view = total[index]
                view += force
