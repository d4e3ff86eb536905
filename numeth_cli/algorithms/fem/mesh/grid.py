"""Tensor-product meshes in the Kuhn triangulation, which splits each box into d! simplices."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise, permutations
from math import prod

import numpy as np

from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.arrays import Array, Indices, Matrix, Vector

SIDES = (("left", "right"), ("bottom", "top"), ("back", "front"))
_MIN_IMPLICIT_POINT_COUNT = 100_000  # from this size, coordinates are computed rather than stored


def build_graded_axis(
    breakpoints: Vector, cells: Sequence[int], gradings: Sequence[float]
) -> Vector:
    """Return the nodes of one axis. In each segment, last width / first width = its grading."""
    segments = [breakpoints[:1]]
    for (start, end), count, grading in zip(pairwise(breakpoints), cells, gradings, strict=True):
        widths = grading ** (np.arange(count) / max(count - 1, 1))
        segments += [start + (end - start) * np.cumsum(widths[:-1]) / widths.sum(), np.array([end])]
    return np.concatenate(segments)


def refine_axis(nodes: Vector, parts: int) -> Vector:
    """Return `nodes` with every interval split into `parts` equal intervals."""
    inner = nodes[:-1, None] + np.diff(nodes)[:, None] * (np.arange(parts) / parts)
    return np.append(inner, nodes[-1])


def build_kuhn_corners(dim: int) -> Indices:
    """Return the vertices of the unit cube's d! Kuhn simplices, shape (simplex, vertex, axis)."""
    steps = np.eye(dim, dtype=np.intp)[np.array(list(permutations(range(dim))), dtype=np.intp)]
    return np.cumsum(np.pad(steps, ((0, 0), (1, 0), (0, 0))), axis=1)


def reshape_along_axis(values: Array, axis: int, dim: int) -> Array:
    """Reshape the vector `values` to broadcast along `axis` of a `dim`-dimensional array."""
    return values.reshape([-1 if i == axis else 1 for i in range(dim)])


def _build_kuhn_cells(vertex_indices: Indices) -> Indices:
    if vertex_indices.ndim == 0:
        return vertex_indices.reshape(1, 1)
    dim = vertex_indices.ndim
    origins = vertex_indices[(slice(-1),) * dim].ravel()
    offsets = vertex_indices[tuple(build_kuhn_corners(dim).T)] - vertex_indices.flat[0]
    return (offsets[:, :, None] + origins).reshape(dim + 1, -1)


class Grid(Mesh):
    """A tensor-product mesh, whose `points` and `cells` are computed lazily."""

    def __init__(self, axes: Sequence[Vector]) -> None:
        self.axes = tuple(axes)
        self.dim = len(axes)
        self.shape = tuple(axis.size for axis in axes)
        self.corners = build_kuhn_corners(self.dim)
        self.n_points, self.n_cells = prod(self.shape), prod(self.cell_shape)
        self.regions = {}
        vertex_indices = np.arange(self.n_points).reshape(self.shape)
        self.boundaries = {
            name: _build_kuhn_cells(np.asarray(vertex_indices.take(end, axis)))
            for axis in range(self.dim)
            for name, end in zip(SIDES[axis], (0, -1), strict=True)
        }

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (len(self.corners), *(size - 1 for size in self.shape))

    @cached_property
    def points(self) -> Matrix:
        return np.array(np.meshgrid(*self.axes, indexing="ij", copy=False)).reshape(self.dim, -1)

    @cached_property
    def cells(self) -> Indices:
        return _build_kuhn_cells(np.arange(self.n_points).reshape(self.shape))

    @cached_property
    def exterior_facets(self) -> Indices:
        return np.hstack([self.boundaries[name] for pair in SIDES[: self.dim] for name in pair])

    def get_coordinate(self, axis: int, vertices: Indices) -> Array:
        if "cells" in self.__dict__ or self.n_points < _MIN_IMPLICIT_POINT_COUNT:
            return self.points[axis].take(vertices)
        return self.axes[axis][vertices // prod(self.shape[axis + 1 :]) % self.shape[axis]]

    def with_axes(self, axes: Sequence[Vector]) -> Grid:
        """Return a copy with the same topology and new grid lines."""
        grid = copy(self)
        grid.axes = tuple(axes)
        grid.__dict__.pop("points", None)
        return grid

    def get_cell_vertices(self, cells: Indices) -> Indices:
        path, *box_index = np.unravel_index(cells, self.cell_shape)
        index = np.array(box_index)[:, None] + self.corners[path].T
        return np.ravel_multi_index(tuple(index), self.shape)

    def find_candidate_cells(self, point: Vector) -> Indices:
        box_index = [
            np.clip(np.searchsorted(axis, x) - 1, 0, axis.size - 2)
            for axis, x in zip(self.axes, point, strict=True)
        ]
        return np.ravel_multi_index((np.arange(len(self.corners)), *box_index), self.cell_shape)

    def map_barycentric_point(self, barycentric: Vector) -> Sequence[Array]:
        fractions = barycentric @ self.corners
        return [
            reshape_along_axis(axis[:-1], i + 1, self.dim + 1)
            + reshape_along_axis(np.diff(axis), i + 1, self.dim + 1)
            * reshape_along_axis(fractions[:, i], 0, self.dim + 1)
            for i, axis in enumerate(self.axes)
        ]
