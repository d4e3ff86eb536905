"""Composite quadrature: simplices cut into subcells, which keep their parents' shape functions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import UnstructuredCellBlock
from numeth_cli.arrays import Array, Indices, Matrix, Vector


@dataclass(frozen=True)
class Subcells:
    """Simplices inside the cells or facets of a mesh, indexed by the last axis of each array."""

    parents: Indices
    corners: Array  # (axis, vertex, subcell)
    barycentric: Array  # of the corners in the parent, as (parent vertex, vertex, subcell)
    fractions: Vector  # of the parent's volume

    @classmethod
    def from_simplices(cls, parents: Indices, corners: Array) -> Subcells:
        identity = np.eye(corners.shape[1])[..., None]
        return cls(parents, corners, identity.repeat(parents.size, axis=2), np.ones(parents.size))

    @classmethod
    def concatenate_parts(cls, *parts: Subcells) -> Subcells:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in fields))

    def select_subset(self, mask: Array) -> Subcells:
        return Subcells(*(array[..., mask] for array in vars(self).values()))

    def find_longest_edges(self, axis_weights: Matrix) -> Indices:
        """Return edges as (end, subcell), with lengths scaled by `axis_weights` (axis, subcell)."""
        edges = np.array(np.triu_indices(self.corners.shape[1], 1))
        steps = self.corners[:, edges[1]] - self.corners[:, edges[0]]
        steps *= axis_weights[:, None]
        return edges[:, (steps**2).sum(axis=0).argmax(axis=0)]

    def split_edges(self, edges: Indices, positions: Vector) -> Subcells:
        """Cut each subcell in two at `positions`, from 0 to 1, along `edges` (end, subcell)."""
        index = np.arange(self.parents.size)

        def move_vertex(points: Array, end: int) -> Array:
            first, second = points[:, edges[0], index], points[:, edges[1], index]
            moved = points.copy()
            moved[:, edges[end], index] = first + positions * (second - first)
            return moved

        return Subcells.concatenate_parts(*(
            Subcells(
                self.parents,
                move_vertex(self.corners, end),
                move_vertex(self.barycentric, end),
                self.fractions * fraction,
            )
            for end, fraction in enumerate((1 - positions, positions))
        ))  # fmt: skip


@dataclass(frozen=True, eq=False, kw_only=True)
class SubcellBlock(UnstructuredCellBlock):
    """Subcells for loads and mass matrices, with the vertices and indices of their parents.

    A parent's shape functions are polynomials on each subcell, so nodal values are interpolated
    by a matrix P, and local vectors and matrices are restricted as Pᵀb and PᵀAP. A curved
    parent is integrated as straight, which is how it was cut.
    """

    subcells: Subcells

    @cached_property
    def _prolongation(self) -> Array:
        """P, as (subcell, subcell node, parent node)."""
        nodes = self.subcells.barycentric[:, self.element.nodes].mean(axis=1).T
        values = self.element.evaluate_basis(nodes.reshape(-1, nodes.shape[2]))
        return values.reshape(*nodes.shape[:2], -1)

    @cached_property
    def edge_offsets(self) -> Array | None:
        return None

    @property
    def volume(self) -> Array:
        return self._geometry[0] * self.subcells.fractions

    def map_coordinate(self, axis: int, barycentric: Matrix) -> Array:
        return barycentric @ self.subcells.corners[axis]

    def gather_values(self, u: Array) -> Array:
        return np.einsum("sij,js->is", self._prolongation, u[self.dofs])

    def scatter_add(self, local: Array, total: Vector) -> None:
        super().scatter_add(np.einsum("sij,is->js", self._prolongation, local), total)

    def restrict_matrices(self, local: Array) -> Array:
        """Return PᵀAP for symmetric local matrices A given as `element.pairs`."""
        (i, j), prolongation = self.element.pairs, self._prolongation
        full = np.empty_like(prolongation)
        full[:, i, j] = full[:, j, i] = local.T
        return (prolongation.mT @ full @ prolongation)[:, i, j].T
