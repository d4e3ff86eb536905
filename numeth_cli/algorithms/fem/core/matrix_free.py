"""The stiffness operator on vector fields, of shape (component, node)."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np
from scipy.sparse import bsr_array

from numeth_cli.algorithms.fem.core.blocks import CellBlock, StructuredCellBlock
from numeth_cli.algorithms.fem.core.cell_groups import CellGroup, Moduli
from numeth_cli.algorithms.fem.core.elements import LagrangeElement
from numeth_cli.algorithms.fem.core.lattice import LatticeProduct
from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.core.sparsity import CsrSparsityPattern
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.algorithms.numerics.threads import run_concurrently
from numeth_cli.arrays import Array, Indices

# A brick matrix loses about 1e-15 of the solution per unit of this estimate of the condition
# number in bending. Cell by cell, strains are formed first, which loses nothing of the kind.
_MAX_LATTICE_CONDITION = 1e8
_UNIFORM_SPREAD = 1e-11  # relative round-off between the bricks of a uniform grid


class IsotropicOperator:
    """The form of `CellGroup`, applied cell by cell without a global matrix.

    The single-precision copy, the diagonal and the linear matrix serve preconditioners. They omit
    the mean dilatation, whose large modulus would lock the coarse levels.
    """

    def __init__(self, space: FunctionSpace, parts: Sequence[tuple[CellBlock, Moduli]]) -> None:
        self.space, self._parts = space, parts
        self.shape, nodes = (space.mesh.dim, space.dof_count), np.arange(space.dof_count)
        self._groups = [
            CellGroup.from_block(b, b.gather_values(nodes), moduli) for b, moduli in parts
        ]
        self._simplices, self._lattice = self._find_repeated_simplices(), None
        if self._simplices and _estimate_condition(space.mesh) < _MAX_LATTICE_CONDITION:
            self._lattice = self._build_lattice(self._simplices)

    def _find_repeated_simplices(self) -> dict[tuple[int, ...], CellGroup]:
        """Return a brick's simplices by their nodes in it, if all bricks of a grid are equal."""
        space, simplices = self.space, dict[tuple[int, ...], CellGroup]()
        for (block, _), group in zip(self._parts, self._groups, strict=True):
            if not isinstance(block, StructuredCellBlock) or block.cell_mask is not None:
                return {}
            nodes = np.ravel_multi_index(
                tuple(block.node_offsets.T), (space.degree + 1,) * space.mesh.dim
            )
            known = simplices.setdefault(tuple(nodes), group)
            if space.element.axisymmetric or not all(
                a is not None
                and b is not None
                and a.shape == b.shape
                and a.shape[-1] == 1
                and np.allclose(a, b, _UNIFORM_SPREAD, 0)
                for a, b in zip_longest(group.coefficients, known.coefficients)
            ):
                return {}
        return simplices

    def _build_lattice(self, simplices: Mapping[tuple[int, ...], CellGroup]) -> LatticeProduct:
        mesh, degree = self.space.mesh, self.space.degree
        assert isinstance(mesh, Grid)
        size = (degree + 1) ** mesh.dim * mesh.dim
        dtype = next(iter(simplices.values())).gradients.dtype
        identity = np.eye(size, dtype=dtype).reshape(-1, mesh.dim, size)
        matrix = np.zeros_like(identity)
        for nodes, group in simplices.items():
            local = identity[list(nodes)].swapaxes(0, 1)
            matrix[list(nodes)] += group.multiply_local(local).swapaxes(0, 1)
        return LatticeProduct(matrix.reshape(size, size), mesh.shape, degree)

    def to_float32(self, scale: float) -> IsotropicOperator:
        """Return `scale` times this operator, in single precision."""
        single, length = copy(self), 1 / float(np.abs(self._groups[0].inverse_jacobian).max())
        if self._simplices:
            simplices = {k: group.to_float32(scale, length) for k, group in self._simplices.items()}
            single._lattice = self._build_lattice(simplices)
        else:
            single._groups = [group.to_float32(scale, length) for group in self._groups]
        return single

    def multiply(self, u: Array) -> Array:
        if self._lattice is not None:
            return self._lattice.multiply(u)
        first, second = (partial(_multiply_groups, self._groups[i::2], u) for i in range(2))
        total, other = run_concurrently(first, second, u.size)
        total += other
        return total

    @cached_property
    def diagonal(self) -> Array:
        total, nodes = np.zeros(self.shape), np.arange(self.space.element.nodes.shape[1])
        for group in self._groups:
            blocks = replace(group, mean_weights=None).compute_matrix_blocks(nodes, nodes)
            for c, component in enumerate(total):
                entries = np.broadcast_to(blocks[c, c], group.dofs.shape)
                np.add.at(component, group.dofs.ravel(), entries.ravel())
        return total

    @cached_property
    def vertex_dofs(self) -> Indices:
        return self.space.get_dofs(np.arange(self.space.mesh.n_points)[None])[0]

    def assemble_matrix(self) -> bsr_array:
        """Return the matrix on (node, component)."""
        return self._assemble_groups(self._groups, self.space.element, self.space.dof_count)

    def assemble_linear_matrix(self) -> bsr_array:
        """Return the matrix of linear elements on straight cells, on (vertex, component)."""
        element = replace(self.space.element, degree=1)
        numbering: Indices = np.zeros(self.shape[1], np.intp)
        numbering[self.vertex_dofs], groups = np.arange(self.vertex_dofs.size), []
        for block, moduli in self._parts:
            vertices = block.gather_values(numbering)[: element.dim + 1]
            linear = replace(block, element=element)  # type: ignore[type-var]
            groups.append(CellGroup.from_block(linear, vertices, Moduli(*moduli[:2])))
        return self._assemble_groups(groups, element, self.vertex_dofs.size)

    def _assemble_groups(
        self, groups: Sequence[CellGroup], element: LagrangeElement, count: int
    ) -> bsr_array:
        dim = element.dim
        pattern = CsrSparsityPattern(count, element, np.hstack([group.dofs for group in groups]))
        entries, start = np.zeros((dim, dim, pattern.size)), 0
        for group in groups:
            stop, (rows, columns) = start + group.dofs.shape[1], group.dofs[element.pairs]
            indices = np.vstack([group.dofs, count + pattern.cell_edge_indices[:, start:stop]])
            blocks, start = group.compute_matrix_blocks(*element.pairs), stop
            if (rows > columns).any():
                blocks = np.where(rows > columns, blocks.swapaxes(0, 1), blocks)
            for c, d in np.ndindex(dim, dim):
                values = np.broadcast_to(blocks[c, d], indices.shape)
                np.add.at(entries[c, d], indices.ravel(), values.ravel())
        # Each block of the pattern stands above the diagonal, and its transpose below it.
        storage_indices: Array = np.arange(pattern.size)
        layout = pattern.build_matrix(storage_indices)
        is_lower = layout.indices < np.repeat(np.arange(count), np.diff(layout.indptr))
        both = np.concatenate([entries.transpose(2, 0, 1), entries.T])
        data = both.take(layout.data + pattern.size * is_lower, axis=0)
        return bsr_array((data, layout.indices, layout.indptr), shape=(count * dim,) * 2)


def _estimate_condition(grid: Mesh) -> float:
    assert isinstance(grid, Grid)
    spans, width = [x[-1] - x[0] for x in grid.axes], min(x[1] - x[0] for x in grid.axes)
    return float(max(spans) ** 2 / (min(spans) * width)) ** 2


def _multiply_groups(groups: Sequence[CellGroup], u: Array) -> Array:
    total = np.zeros_like(u)
    for group in groups:
        forces = group.multiply_local(u.take(group.dofs, axis=1, mode="clip"))
        for component, force in zip(total, forces, strict=True):
            np.add.at(component, group.dofs.ravel(), force.ravel())
    return total
