"""Continuous Lagrange spaces: degree-of-freedom numbering and assembly blocks."""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property, partial
from math import prod

import numpy as np
from scipy.sparse import csr_array, diags_array

from numeth_cli.algorithms.fem.core.blocks import (
    CellBlock,
    LazyIndices,
    StructuredCellBlock,
    UnstructuredCellBlock,
)
from numeth_cli.algorithms.fem.core.elements import LagrangeElement, get_lagrange_element
from numeth_cli.algorithms.fem.core.sparsity import (
    CsrSparsityPattern,
    DiaSparsityPattern,
    SparsityPattern,
)
from numeth_cli.algorithms.fem.mesh.grid import Grid, refine_axis
from numeth_cli.algorithms.fem.mesh.refinement import append_midpoint_nodes, compute_midpoints
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh
from numeth_cli.algorithms.fem.mesh.topology import enumerate_subsimplices
from numeth_cli.arrays import Indices, Matrix, Vector

_MAX_BLOCK_ENTRY_COUNT = 200_000  # local matrix entries per block, to fit the CPU cache


class FunctionSpace(ABC):
    dof_count: int

    def __init__(
        self,
        mesh: Mesh,
        degree: int,
        gauss_points: int | None = None,
        *,
        axisymmetric: bool = False,
    ) -> None:
        self.mesh, self.degree = mesh, degree
        self.element, self.facet_element = (
            get_lagrange_element(dim, degree, gauss_points, axisymmetric=axisymmetric)
            for dim in (mesh.dim, mesh.dim - 1)
        )
        self._assign_dofs()

    @abstractmethod
    def _assign_dofs(self) -> None: ...

    @property
    @abstractmethod
    def pattern(self) -> SparsityPattern: ...

    @property
    @abstractmethod
    def parents(self) -> Indices:
        """The two vertices whose midpoint is each node, shape (2, dof_count)."""

    @abstractmethod
    def get_dofs(self, simplices: Indices) -> Indices:
        """Return the degrees of freedom of cells or facets, shape (node, simplex)."""

    @abstractmethod
    def get_coordinates(self, dofs: Indices) -> Matrix: ...

    @abstractmethod
    def build_cell_blocks(
        self, cell_mask: Mask | None = None, element: LagrangeElement | None = None
    ) -> list[CellBlock]:
        """Return blocks of the cells in `cell_mask` (default: all), with the rule of `element`."""

    @property
    def nodes(self) -> Matrix:
        return self.get_coordinates(np.arange(self.dof_count))

    @cached_property
    def cell_dofs(self) -> Indices:
        return self.get_dofs(self.mesh.cells)

    def build_facet_blocks(self, facets: Indices) -> list[CellBlock]:
        if facets.shape[1] == 0:
            return []
        dofs = self.get_dofs(facets)
        entries = self.defer_entry_indices(self.facet_element, dofs)
        return [UnstructuredCellBlock(self.facet_element, self.mesh, facets, dofs, entries)]

    def defer_entry_indices(self, element: LagrangeElement, dofs: Indices) -> LazyIndices:
        return LazyIndices(partial(self._find_entry_indices, element, dofs))

    def _find_entry_indices(self, element: LagrangeElement, dofs: Indices) -> Indices:
        return self.pattern.find_entry_indices(*dofs[element.pairs])

    def build_blocks(self, cells: Mask | None, facets: Indices | None) -> list[CellBlock]:
        return self.build_cell_blocks(cells) if facets is None else self.build_facet_blocks(facets)

    def build_evaluation_block(self, cells: Indices) -> UnstructuredCellBlock:
        """Return a block of `cells` in the given order, without matrix entry indices."""
        vertices = self.mesh.get_cell_vertices(cells)
        return UnstructuredCellBlock(self.element, self.mesh, vertices, self.get_dofs(vertices))

    def build_vertex_blend(self, vertex_weight: float, edge_weight: float) -> csr_array:
        """Return the change of basis ψ_v = φ_v + vertex_weight Σ φ_e, ψ_e = edge_weight φ_e.

        The sum is over the edges e at vertex v. Weights (1/2, 1) make ψ_v the linear shape
        function, and (1/4, 1/2) give the Bernstein basis. For degree 1 it is the identity.
        """
        dofs, first_edge = self.cell_dofs, self.mesh.dim + 1
        edges, index = np.unique(dofs[first_edge:], return_index=True)
        ends = dofs[self.element.nodes[:, first_edge:]].reshape(2, -1)[:, index]
        diagonal = np.ones(self.dof_count)
        diagonal[edges] = edge_weight
        entries = np.full(ends.size, vertex_weight), (ends.ravel(), np.tile(edges, 2))
        return csr_array(entries, shape=(self.dof_count,) * 2) + diags_array(diagonal)

    def with_mesh(self, mesh: Mesh) -> FunctionSpace:
        """Return the same numbering on a mesh with moved vertices."""
        moved = copy(self)
        moved.mesh = mesh
        return moved

    def _get_block_size(self, element: LagrangeElement) -> int:
        return _MAX_BLOCK_ENTRY_COUNT // max(element.pairs.shape[1], element.rule.weights.size)


class UnstructuredFunctionSpace(FunctionSpace):
    """A space on any mesh. Vertices are numbered first, then edges."""

    def _assign_dofs(self) -> None:
        mesh = self.mesh
        self.edges: Indices = np.empty((2, 0), dtype=np.intp)
        self.cell_dofs = mesh.cells
        if self.degree == 2:
            self.edges, edge_indices = enumerate_subsimplices(mesh.cells, 2)
            self.cell_dofs = np.vstack([mesh.cells, mesh.n_points + edge_indices])
        self.dof_count = mesh.n_points + self.edges.shape[1]

    @cached_property
    def pattern(self) -> CsrSparsityPattern:
        return CsrSparsityPattern(self.dof_count, self.element, self.cell_dofs)

    @cached_property
    def parents(self) -> Indices:
        return np.hstack([np.tile(np.arange(self.mesh.n_points), (2, 1)), self.edges])

    def get_dofs(self, simplices: Indices) -> Indices:
        if self.degree == 1:
            return simplices
        return append_midpoint_nodes(simplices, self.edges, self.mesh.n_points)

    def get_coordinates(self, dofs: Indices) -> Matrix:
        if self.degree == 1:
            return self.mesh.get_coordinates(dofs)
        return compute_midpoints(self.mesh, self.parents[:, dofs])

    def build_cell_blocks(
        self, cell_mask: Mask | None = None, element: LagrangeElement | None = None
    ) -> list[CellBlock]:
        element = element or self.element
        cells = np.arange(self.mesh.n_cells) if cell_mask is None else np.flatnonzero(cell_mask)
        size = self._get_block_size(element)
        blocks: list[CellBlock] = []
        groups = [cells]
        if self.mesh.curvature is not None and cells.size > size:  # straight blocks are faster
            curved = self.mesh.curvature.find_curved_simplices(self.mesh.cells[:, cells])
            groups = [np.delete(cells, curved), cells[curved]]
        for block_cells in (g[i : i + size] for g in groups for i in range(0, g.size, size)):
            dofs = self.cell_dofs.take(block_cells, axis=1)
            entries = LazyIndices(partial(self._get_cell_entry_indices, block_cells, dofs))
            blocks.append(
                UnstructuredCellBlock(element, self.mesh, dofs[: element.dim + 1], dofs, entries)
            )
        return blocks

    def _get_cell_entry_indices(self, cells: Indices, dofs: Indices) -> Indices:
        return np.vstack(
            [dofs, self.dof_count + self.pattern.cell_edge_indices.take(cells, axis=1)]
        )


class StructuredFunctionSpace(FunctionSpace):
    """A space on a grid, whose nodes form a lattice for either degree."""

    mesh: Grid

    def _assign_dofs(self) -> None:
        self.shape = tuple(axis.size for axis in self.axes)
        self.dof_count = prod(self.shape)

    @property
    def axes(self) -> tuple[Vector, ...]:
        return tuple(refine_axis(axis, self.degree) for axis in self.mesh.axes)

    @cached_property
    def pattern(self) -> DiaSparsityPattern:
        offsets = self.mesh.corners[:, self.element.nodes].sum(axis=1) * self.degree // 2
        return DiaSparsityPattern(self.shape, offsets)

    @property
    def parents(self) -> Indices:
        lower = [np.arange(size) // self.degree for size in self.shape]
        upper = [-(-np.arange(size) // self.degree) for size in self.shape]
        vertices = np.arange(self.mesh.n_points).reshape(self.mesh.shape)
        return np.array([vertices[np.ix_(*index)].ravel() for index in (lower, upper)])

    def get_dofs(self, simplices: Indices) -> Indices:
        if self.degree == 1:
            return simplices
        offsets = np.ravel_multi_index(np.unravel_index(simplices, self.mesh.shape), self.shape)
        return offsets[get_lagrange_element(len(simplices) - 1, 2).nodes].sum(axis=0)

    def get_coordinates(self, dofs: Indices) -> Matrix:
        index = np.unravel_index(dofs, self.shape)
        return np.array([axis[i] for axis, i in zip(self.axes, index, strict=True)])

    def build_cell_blocks(
        self, cell_mask: Mask | None = None, element: LagrangeElement | None = None
    ) -> list[CellBlock]:
        element, grid = element or self.element, self.mesh
        masks = None if cell_mask is None else cell_mask.reshape(grid.cell_shape)
        rows, *other_ranges = _compute_bounding_box(masks) if masks is not None else [
            range(size) for size in grid.cell_shape[1:]
        ]  # fmt: skip
        thickness = max(1, self._get_block_size(element) // prod(map(len, other_ranges)))
        blocks: list[CellBlock] = []
        for start in rows[::thickness]:
            box = [range(start, min(start + thickness, rows.stop)), *other_ranges]
            axes = tuple(a[r.start : r.stop + 1] for a, r in zip(grid.axes, box, strict=True))
            first, window = tuple(r.start for r in box), [slice(r.start, r.stop) for r in box]
            for simplex_index, corners in enumerate(grid.corners):
                mask = None if masks is None else masks[simplex_index][tuple(window)]
                if mask is None or mask.any():
                    partial_mask = None if mask is None or mask.all() else mask
                    blocks.append(
                        StructuredCellBlock(element, corners, axes, first, self.shape, partial_mask)
                    )
        return blocks


def _compute_bounding_box(masks: Mask) -> list[range]:
    box = []
    for axis in range(1, masks.ndim):
        occupied = np.flatnonzero(masks.any(axis=tuple(set(range(masks.ndim)) - {axis})))
        box.append(range(occupied[0], occupied[-1] + 1))
    return box
