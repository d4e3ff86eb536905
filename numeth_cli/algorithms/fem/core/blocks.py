"""Blocks of simplices, sized so that their assembly fits the CPU cache.

The trailing axes of every array broadcast to the block's `shape`. On a grid each coordinate varies
along one axis, so a coefficient is evaluated only along the axes that it depends on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import factorial

import numpy as np

from numeth_cli.algorithms.fem.core.elements import LagrangeElement
from numeth_cli.algorithms.fem.mesh.curvature import compute_jacobians, evaluate_edge_bubbles
from numeth_cli.algorithms.fem.mesh.grid import Grid, reshape_along_axis
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh
from numeth_cli.arrays import Array, Indices, Matrix, Vector

_UNIFORM_SPREAD = 1e-11  # relative round-off in the cell widths of a uniform axis


class CellBlock(ABC):
    """Simplices of one dimension, with their geometry and degrees of freedom."""

    element: LagrangeElement
    cell_mask: Mask | None  # simplices inside the region; None for all

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    def space_dim(self) -> int:
        return self.element.dim

    @property
    @abstractmethod
    def volume(self) -> Array:
        """|det J| / d!, which broadcasts to (point, *shape), as does `inverse_jacobian`."""

    @property
    def measure(self) -> Array:
        """The factor on the quadrature weights: the volume, times 2πr if axisymmetric."""
        if not self.element.axisymmetric:
            return self.volume
        return 2 * np.pi * self.volume * self.map_coordinate(0, self.element.rule.points)

    @property
    @abstractmethod
    def inverse_jacobian(self) -> dict[tuple[int, int], Array]:
        """The structurally nonzero entries ∂ξ_a/∂x_i, by (a, i)."""

    @abstractmethod
    def map_coordinate(self, axis: int, barycentric: Matrix) -> Array:
        """Return coordinate `axis` of the barycentric points, shape (point, *shape)."""

    @abstractmethod
    def gather_values(self, u: Array) -> Array:
        """Return the nodal values, shape (node, *shape)."""

    @abstractmethod
    def scatter_add(self, local: Array, total: Vector) -> None:
        """Add `local` vectors, shape (node, *shape), to the global vector `total`."""

    @abstractmethod
    def with_mesh(self, mesh: Mesh) -> CellBlock:
        """Return the same simplices on a mesh with moved vertices."""

    def interpolate_field(self, u: Vector, table: Matrix | None = None) -> Array:
        """Return Σₙ table[q, n] uₙ; by default, u at the quadrature points."""
        table = self.element.values if table is None else table
        return (table @ self.gather_values(u).reshape(table.shape[1], -1)).reshape(-1, *self.shape)

    def evaluate_gradient(self, u: Vector) -> list[Array]:
        """Return ∂u/∂x_i at the quadrature points, for each axis i."""
        element = self.element
        table = element.gradients.reshape(-1, element.gradients.shape[2])
        local = self.interpolate_field(u, table).reshape(element.dim, -1, *self.shape)
        return [
            sum(local[a] * entry for (a, j), entry in self.inverse_jacobian.items() if j == i)  # type: ignore[misc]
            for i in range(element.dim)
        ]


@dataclass
class LazyIndices:
    """Indices that are computed on first use, once for all copies of a block."""

    compute_indices: Callable[[], Indices]

    @cached_property
    def indices(self) -> Indices:
        return self.compute_indices()


@dataclass(frozen=True, eq=False)
class UnstructuredCellBlock(CellBlock):
    """Cells or facets with explicit vertex and degree-of-freedom indices."""

    element: LagrangeElement
    mesh: Mesh
    vertices: Indices
    dofs: Indices
    entries: LazyIndices | None = None  # lazy, as matrix-free products need no sparsity pattern
    cell_mask: Mask | None = None

    @property
    def entry_indices(self) -> Indices | None:
        """The indices of the local matrix entries in the sparsity pattern."""
        return None if self.entries is None else self.entries.indices

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dofs.shape[1],)

    @property
    def space_dim(self) -> int:
        return self.mesh.dim

    @property
    def volume(self) -> Array:
        return self._geometry[0]

    @property
    def inverse_jacobian(self) -> dict[tuple[int, int], Array]:
        return self._geometry[1]

    @property
    def straight_volume(self) -> Vector:
        """The volume between the corners, shape (simplex,)."""
        if self.edge_offsets is None:
            return self.volume
        return self._compute_geometry(np.diff(self.mesh.get_coordinates(self.vertices), axis=1))[0]

    @cached_property
    def edge_offsets(self) -> Array | None:
        """The offsets of curved edges as (axis, edge, simplex), or None if all are straight."""
        if self.mesh.curvature is None or self.element.degree == 1:
            return None
        offsets = self.mesh.curvature.find_simplex_offsets(self.vertices)
        return offsets if offsets.any() else None

    def compute_jacobian(self) -> Array:
        """Return ∂x_i/∂ξ_a as (i, a, simplex), or as (i, a, point, simplex) if curved."""
        corners = self.mesh.get_coordinates(self.vertices)
        if self.edge_offsets is None:
            return corners[:, 1:] - corners[:, :-1]
        return compute_jacobians(corners, self.edge_offsets, self.element.rule.points)

    @cached_property
    def _geometry(self) -> tuple[Array, dict[tuple[int, int], Array]]:
        return self._compute_geometry(self.compute_jacobian())

    def _compute_geometry(self, jacobian: Array) -> tuple[Array, dict[tuple[int, int], Array]]:
        dim = self.element.dim
        if dim == 0:
            return np.ones(self.shape), {}
        if dim < self.mesh.dim:
            span = jacobian[:, 0] if dim == 1 else _compute_cross_product(*jacobian.swapaxes(0, 1))
            return np.sqrt((span**2).sum(axis=0)) / dim, {}
        adjugate = _compute_adjugate(jacobian)
        determinant = (adjugate[0] * jacobian[:, 0]).sum(axis=0)
        adjugate /= determinant
        inverse = {(a, i): adjugate[a, i] for a in range(dim) for i in range(dim)}
        return np.abs(determinant) / factorial(dim), inverse

    def map_coordinate(self, axis: int, barycentric: Matrix) -> Array:
        x = barycentric @ self.mesh.get_coordinate(axis, self.vertices)
        if self.edge_offsets is not None:
            x += evaluate_edge_bubbles(barycentric) @ self.edge_offsets[axis]
        return x

    def gather_values(self, u: Array) -> Array:
        return u[self.dofs]

    def scatter_add(self, local: Array, total: Vector) -> None:
        np.add.at(total, self.dofs.ravel(), local.ravel())

    def with_mesh(self, mesh: Mesh) -> UnstructuredCellBlock:
        return replace(self, mesh=mesh)


def compute_outward_normals(block: UnstructuredCellBlock) -> Array:
    """Return the unit normals of exterior facets in 2D or 3D, as (axis, point or 1, facet)."""
    mesh, facets = block.mesh, block.vertices
    tangents = block.compute_jacobian().reshape(mesh.dim, mesh.dim - 1, -1, *block.shape)
    chords = np.diff(mesh.get_coordinates(facets), axis=1)
    normals, chord_normals = (
        np.array([t[1, 0], -t[0, 0]]) if mesh.dim == 2 else _compute_cross_product(t[:, 0], t[:, 1])
        for t in (tangents, chords)
    )
    owners = mesh.get_cell_vertices(mesh.find_adjacent_cells(facets))
    opposite = owners.sum(axis=0) - facets.sum(axis=0)
    outward = mesh.get_coordinates(facets[0]) - mesh.get_coordinates(opposite)
    signs = np.sign((chord_normals * outward).sum(axis=0))
    return signs * normals / np.linalg.norm(normals, axis=0)


def _compute_cross_product(a: Matrix, b: Matrix) -> Matrix:
    return np.array([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def _compute_adjugate(j: Array) -> Array:
    if len(j) == 1:
        return np.ones_like(j)
    if len(j) == 2:
        return np.array([[j[1, 1], -j[0, 1]], [-j[1, 0], j[0, 0]]])
    return np.array([_compute_cross_product(j[:, a - 2], j[:, a - 1]) for a in range(3)])


@dataclass(frozen=True, eq=False)
class StructuredCellBlock(CellBlock):
    """One simplex from each brick in a box of a grid, gathered and scattered by slicing."""

    element: LagrangeElement
    corners: Indices  # of the simplex in the unit brick, shape (vertex, axis)
    axes: tuple[Vector, ...]  # the box's grid lines
    origin_index: tuple[int, ...]  # the box's first brick
    lattice_shape: tuple[int, ...]  # of all nodes of the function space
    cell_mask: Mask | None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size - 1 for axis in self.axes)

    @cached_property
    def _widths(self) -> list[Array]:
        widths = [np.diff(axis) for axis in self.axes]
        # A uniform axis stores one width, which broadcasts.
        widths = [
            h.mean(keepdims=True) if np.ptp(h) < _UNIFORM_SPREAD * h[0] else h for h in widths
        ]
        return [reshape_along_axis(h, i, len(widths)) for i, h in enumerate(widths)]

    @property
    def volume(self) -> Array:
        first, *others = self._widths
        return reduce(np.multiply, others, first / factorial(self.element.dim))

    @cached_property
    def inverse_jacobian(self) -> dict[tuple[int, int], Array]:
        steps = np.diff(self.corners, axis=0).argmax(axis=1).tolist()
        return {(a, i): 1 / self._widths[i] for a, i in enumerate(steps)}

    @cached_property
    def node_offsets(self) -> Indices:
        """The lattice offset of each node within its brick, shape (node, axis)."""
        return self.corners[self.element.nodes].sum(axis=0) * self.element.degree // 2

    @cached_property
    def node_slices(self) -> list[tuple[slice, ...]]:
        step = self.element.degree
        return [
            tuple(
                slice(step * first + offset, step * (first + size - 1) + offset + 1, step)
                for first, size, offset in zip(self.origin_index, self.shape, offsets, strict=True)
            )
            for offsets in self.node_offsets.tolist()
        ]

    def map_coordinate(self, axis: int, barycentric: Matrix) -> Array:
        dim = self.element.dim
        fractions = reshape_along_axis(barycentric @ self.corners[:, axis], 0, dim + 1)
        return reshape_along_axis(self.axes[axis][:-1], axis, dim) + fractions * self._widths[axis]

    def gather_values(self, u: Array) -> Array:
        field = u.reshape(self.lattice_shape)
        return np.array([field[nodes] for nodes in self.node_slices])

    def scatter_add(self, local: Array, total: Vector) -> None:
        field = total.reshape(self.lattice_shape)
        for nodes, values in zip(self.node_slices, local, strict=True):
            field[nodes] += values

    def with_mesh(self, mesh: Mesh) -> StructuredCellBlock:
        assert isinstance(mesh, Grid)
        boxes = zip(mesh.axes, self.origin_index, self.shape, strict=True)
        return replace(self, axes=tuple(x[first : first + size + 1] for x, first, size in boxes))
