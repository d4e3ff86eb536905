"""The displacements without strain that the supports allow: rigid motions and mechanisms.

A part is a set of cells connected through facets. Each part moves by a translation and a rotation,
which are constrained by its supports and by the nodes that it shares with other parts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mesh, describe_point
from numeth_cli.algorithms.fem.mesh.topology import enumerate_subsimplices
from numeth_cli.algorithms.fem.solvers.vector_multigrid import build_rigid_motions
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.text_format import join_words

_TOLERANCE = 1e-6  # a lever arm below this fraction of a part's size is rounding in a mesh file


def label_parts(mesh: Mesh) -> Indices | None:
    """Return the part of each cell, or None if there is only one."""
    if isinstance(mesh, Grid):
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    facets, indices = enumerate_subsimplices(mesh.cells, mesh.dim)
    cells = np.broadcast_to(np.arange(mesh.n_cells), indices.shape)
    owners = np.empty(facets.shape[1], dtype=np.intp)
    owners[indices] = cells
    ends = cells.ravel(), owners[indices].ravel()
    adjacency = coo_array((np.ones(cells.size, dtype=bool), ends), shape=(mesh.n_cells,) * 2)
    count, labels = connected_components(adjacency, directed=False)
    return labels if count > 1 else None


@dataclass(frozen=True)
class _Part:
    center: Vector
    size: float
    is_axisymmetric: bool

    def evaluate_modes(self, points: Matrix) -> Array:
        """Return the translations, then the rotations, as (mode, axis, point)."""
        motions = build_rigid_motions((points - self.center[:, None]) / self.size)
        return motions[1:2] if self.is_axisymmetric else motions  # any other stretches a hoop


class RigidMotions:
    """The null space of the constrained stiffness matrix."""

    def __init__(self, system: ElasticSystem, labels: Indices | None) -> None:
        self._system, space = system, system.space
        mesh, self._parts = space.mesh, []
        self._nodes: list[Indices | None] = [None]  # of each part; None for all
        corners = [
            np.array([x[[0, -1]] for x in mesh.axes]) if isinstance(mesh, Grid) else mesh.points
        ]
        if labels is not None:
            nodes = [np.unique(space.cell_dofs[:, labels == i]) for i in range(labels.max() + 1)]
            self._nodes[:] = nodes
            corners = [space.get_coordinates(each) for each in nodes]
        for points in corners:
            low, high = points.min(axis=1), points.max(axis=1)
            size = float((high - low).max())
            self._parts.append(_Part((low + high) / 2, size, system.problem.axisymmetric))
        self._mode_count = 1 if system.problem.axisymmetric else 3 * (mesh.dim - 1)
        self._joints: dict[int, int] = {}  # a node that each part shares with another
        constraints = np.vstack([*self._constrain_supports(), *self._constrain_joints()])
        _, singular_values, vectors = np.linalg.svd(constraints, full_matrices=False)
        null_space = vectors[singular_values < _TOLERANCE]
        self._coefficients = null_space.reshape(-1, len(self._parts), self._mode_count)

    def __len__(self) -> int:
        return len(self._coefficients)

    def _evaluate_modes(self, part: int, nodes: Indices) -> Array:
        return self._parts[part].evaluate_modes(self._system.space.get_coordinates(nodes))

    def _build_rows(self, parts: list[int], rows: Matrix) -> Matrix:
        """Return constraints on all parts, equivalent to `rows` on `parts` but fewer."""
        padded = np.vstack([rows / np.sqrt(max(len(rows), 1)), np.zeros((rows.shape[1],) * 2)])
        factor = np.linalg.qr(padded, mode="r")
        result = np.zeros((len(factor), len(self._parts), self._mode_count))
        result[:, parts] = factor.reshape(len(factor), len(parts), -1)
        return result.reshape(len(factor), -1)

    def _constrain_supports(self) -> list[Matrix]:
        dofs = np.setdiff1d(self._system.dirichlet_dofs, self._system.pinned_dofs)
        axes, fixed = np.divmod(dofs, self._system.space.dof_count)
        constraints = []
        for part, nodes in enumerate(self._nodes):
            inside = np.arange(fixed.size) if nodes is None else np.isin(fixed, nodes).nonzero()[0]
            modes = self._evaluate_modes(part, fixed[inside])
            rows = modes[:, axes[inside], np.arange(inside.size)].T
            constraints.append(self._build_rows([part], rows))
        return constraints

    def _constrain_joints(self) -> list[Matrix]:
        constraints, owners = [], np.full(self._system.space.dof_count, -1)
        for part, nodes in enumerate(self._nodes):
            if nodes is None:
                break
            for other in np.setdiff1d(owners[nodes], [-1]).tolist():
                shared = nodes[owners[nodes] == other]
                self._joints |= dict.fromkeys((part, other), int(shared[0]))
                modes = [self._evaluate_modes(part, shared), -self._evaluate_modes(other, shared)]
                rows = np.vstack(modes).reshape(2 * self._mode_count, -1).T
                constraints.append(self._build_rows([part, other], rows))
            owners[nodes] = part
        return constraints

    def build_vectors(self) -> Matrix:
        """Return a basis of the motions, shape (motion, unknown)."""
        space = self._system.space
        vectors = np.zeros((len(self), space.mesh.dim, space.dof_count))
        for part, part_nodes in enumerate(self._nodes if len(self) else ()):
            nodes = np.arange(space.dof_count) if part_nodes is None else part_nodes
            modes = self._evaluate_modes(part, nodes)
            vectors[..., nodes] = np.tensordot(self._coefficients[:, part], modes, axes=1)
        return vectors.reshape(len(self), self._system.dof_count)

    @cached_property
    def _basis(self) -> Matrix:
        return np.linalg.qr(self.build_vectors().T).Q.T

    def select_pins(self) -> Indices:
        """Return one unknown for each motion, which together are statically determinate."""
        from scipy.linalg import qr

        return np.sort(qr(self._basis, mode="r", pivoting=True)[1][: len(self)]).astype(np.intp)

    def remove_from(self, u: Vector) -> Vector:
        """Return `u` without its least-squares rigid motion."""
        return u - (self._basis @ u) @ self._basis if len(self) else u

    def is_balanced(self, load: Vector) -> bool:
        """Return whether `load` does no work on any of the motions."""
        if not len(self):
            return True
        scale = np.abs(self._basis).max() * np.abs(load).sum()
        return bool(np.abs(self._basis @ load).max() <= _TOLERANCE * scale)

    def create_error(self, *, is_unbalanced: bool = False) -> SpecError:
        """Return an error that names the motions of the freest part."""
        index = int((self._coefficients**2).sum(axis=(0, 2)).argmax())
        subject, remedy = "the body", "Fix more components with `displacement`"
        if len(self._parts) > 1:
            subject = f"the part centered at {describe_point(self._parts[index].center)}"
            remedy = "Support it with `displacement`, or merge its nodes with its neighbor's"
        if index in self._joints:
            joint = self._system.space.get_coordinates(np.array([self._joints[index]]))[:, 0]
            subject += f", which has a hinge at {describe_point(joint)},"
        motions = join_words(_describe_motions(self._parts[index], self._coefficients[:, index]))
        message = f"the static problem is singular: {subject} can move as a rigid body, by "
        remedy += (
            ": `remove_rigid_motion` needs loads in equilibrium, and these have a resultant"
            if is_unbalanced
            else ". If the loads balance, as thermal ones do, set `remove_rigid_motion: true`"
        )
        return SpecError(f"{message}{motions}. {remedy}", "boundaries")


def _describe_motions(part: _Part, coefficients: Matrix) -> list[str]:
    from scipy.linalg import null_space, orth

    if part.is_axisymmetric:
        return ["translation along y"]
    dim = part.center.size
    basis = orth(coefficients.T, _TOLERANCE)
    # The basis is orthonormal, so the tolerance on its rotational rows is absolute.
    rotations = np.where(np.abs(basis[dim:]) > _TOLERANCE, basis[dim:], 0.0)
    translations = basis[:dim] @ null_space(rotations, _TOLERANCE)
    texts = [f"translation along {name}" for name in _name_directions(translations)]
    axes = orth(rotations, _TOLERANCE)
    if dim == 3:
        return texts + [f"rotation about an axis along {name}" for name in _name_directions(axes)]
    if axes.size and not texts:
        x, y, angle = basis[:, 0]
        center = part.center + part.size * np.array([-y, x]) / angle
        rounded = np.where(np.abs(center) > _TOLERANCE * part.size, center, 0.0)
        return [f"rotation about {describe_point(rounded)}"]
    return texts + ["rotation in the plane"] * axes.size


def _name_directions(basis: Matrix) -> list[str]:
    """Name the span of orthonormal columns, by coordinate axes if possible."""
    is_contained = (basis**2).sum(axis=1) > 1 - _TOLERANCE
    if is_contained.sum() == basis.shape[1]:
        return [AXES[i] for i in np.flatnonzero(is_contained)]
    return [describe_point(column.round(3) + 0.0) for column in basis.T]
