"""The semi-discrete system  M(t, u) u̇ + A(t, u) u = f(t, u)  with Dirichlet constraints."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm, TermSum
from numeth_cli.algorithms.fem.core.coefficients import (
    U_RANGE,
    VariableValues,
    bind_quadrature_values,
    differentiate_coefficient,
    evaluate_at_points,
)
from numeth_cli.algorithms.fem.core.separation import decompose_separable
from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.core.sparsity import SparseMatrix, SparsityPattern
from numeth_cli.algorithms.fem.core.terms import DirichletCondition, TermRole
from numeth_cli.algorithms.fem.heat.problem import HeatProblem
from numeth_cli.algorithms.fem.heat.thin_features import check_conductivity_resolved
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh, describe_point
from numeth_cli.algorithms.numerics.threads import run_concurrently
from numeth_cli.arrays import Indices, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula

_SINGULAR_ROW_SUM = 1e-14  # of a connected component, relative to its trace


@dataclass(frozen=True)
class BoundaryFluxes:
    """Boundary heat flows from iterative refinement, more precise than those computed from u."""

    reactions: Vector
    facets: Indices
    facet_inflows: Vector  # through each of the facets


@dataclass(frozen=True)
class FieldState:
    u: Vector
    t: float = 0.0
    rate: Vector | None = None  # ∂u/∂t
    boundary_fluxes: BoundaryFluxes | None = None


@dataclass(frozen=True)
class JacobianTerms:
    """The terms of the residual's Jacobian that come from ∂coefficient/∂u."""

    exchange: Vector  # symmetric, with the form of a reaction term
    advection: tuple[Vector, Vector] | None  # from the conductivity: a symmetric and a skew part


class DiscreteSystem:
    def __init__(
        self,
        problem: HeatProblem,
        space: FunctionSpace,
        varying: frozenset[str] = frozenset(),
        movable: Mask | None = None,
    ) -> None:
        """`varying` names the parameters, and `movable` masks the vertices, that can change."""
        self.problem, self.space, self.varying, self.movable = problem, space, varying, movable
        self.u_range: tuple[float, float] | None = None  # from the maximum principle
        self.parameters: Mapping[str, float] = problem.parameters
        self._build_term_sums()
        dofs = [self._find_dirichlet_dofs(c) for c in problem.dirichlet_conditions]
        all_dofs = np.concatenate([np.empty(0, dtype=np.intp), *dofs])
        self.dirichlet_dofs, self._dirichlet_counts = np.unique(all_dofs, return_counts=True)
        self._dirichlet_indices = [np.searchsorted(self.dirichlet_dofs, part) for part in dofs]
        self._matrices: dict[str, tuple[Vector, SparseMatrix]] = {}
        self.update(problem.parameters)

    @property
    def component_count(self) -> int:
        return self.problem.component_count

    @property
    def dof_count(self) -> int:
        return self.component_count * self.space.dof_count

    @property
    def pattern(self) -> SparsityPattern:
        return self.space.pattern

    def _find_dirichlet_dofs(self, condition: DirichletCondition) -> Indices:
        nodes = np.unique(self.space.get_dofs(condition.facets))
        return nodes + condition.component * self.space.dof_count

    def _build_term_sums(self) -> None:
        problem, space, varying, movable = self.problem, self.space, self.varying, self.movable
        domains = {term.domain_id: term for term in problem.terms}
        blocks = {key: space.build_blocks(term.cells, term.facets) for key, term in domains.items()}

        def build_term_sum(size: int, *roles: TermRole, as_load: bool = False) -> TermSum:
            terms = [
                BoundTerm(replace(t, role="load", bounds=()) if as_load else t, blocks[t.domain_id])
                for t in problem.terms
                if t.role in roles
            ]
            return TermSum(terms, size, space, self.parameters, varying, movable)

        # The loads need no sparsity pattern, and leave the cells' geometry cached for the matrices.
        self.load_sum, pattern = run_concurrently(
            lambda: build_term_sum(space.dof_count, "load"), lambda: space.pattern, space.dof_count
        )
        self.operator_sum = build_term_sum(pattern.size, "stiffness", "reaction")
        self.mass_sum = build_term_sum(pattern.size if problem.is_transient else 1, "mass")
        self._sums = [self.operator_sum, self.mass_sum, self.load_sum]
        # A·1 without the stiffness round-off. Steady linear problems use iterative refinement.
        self._row_sums: TermSum | None = None
        if problem.is_nonlinear or problem.is_transient:
            self._row_sums = build_term_sum(space.dof_count, "reaction", as_load=True)

    def update(self, parameters: Mapping[str, float], mesh: Mesh | None = None) -> None:
        """Reassemble for new values of the varying parameters, and for `mesh` if it has moved."""
        self.parameters = parameters
        self.space = self.space if mesh is None else self.space.with_mesh(mesh)
        self.check_materials()
        nodes = self.dirichlet_dofs % self.space.dof_count
        self._dirichlet_nodes = [
            (condition, i, self.space.get_coordinates(nodes[i]))
            for condition, i in zip(
                self.problem.dirichlet_conditions, self._dirichlet_indices, strict=True
            )
        ]
        for total in self._sums:
            total.update(self.space, parameters)
        if self._row_sums is not None:
            self._row_sums.update(self.space, parameters)

    def check_materials(self, u: Vector | None = None) -> None:
        """Reject thin features: in the linear terms if `u` is None, else in the nonlinear ones."""
        for term in self.problem.terms:
            if term.role == "stiffness" and ("u" in term.names) == (u is not None):
                values = {**self.get_variables(0.0), "u": np.nan if u is None else u.mean()}
                check_conductivity_resolved(term, self.space, values)

    def get_variables(self, t: float) -> VariableValues:
        return {**self.parameters, "t": t, U_RANGE: self.u_range}

    def assemble_operator(self, t: float, u: Vector | None) -> Vector:
        return self.operator_sum.assemble_at(self.space, self.get_variables(t), u)

    def assemble_mass(self, t: float, u: Vector | None) -> Vector:
        return self.mass_sum.assemble_at(self.space, self.get_variables(t), u)

    def assemble_load(self, t: float, u: Vector | None) -> Vector:
        return self.load_sum.assemble_at(self.space, self.get_variables(t), u)

    def assemble_row_sums(self, state: FieldState) -> Vector:
        """Return A·1 from the reaction terms. Only for nonlinear or transient problems."""
        assert self._row_sums is not None
        return self._row_sums.assemble_at(self.space, self.get_variables(state.t), state.u)

    def evaluate_dirichlet_values(self, t: float) -> Vector:
        """Return the values at `dirichlet_dofs`, averaged where conditions share a node."""
        total, values = np.zeros(self.dirichlet_dofs.size), self.get_variables(t)
        for condition, indices, points in self._dirichlet_nodes:
            total[indices] += evaluate_at_points(condition.value, points, values, condition.key)
        return total / self._dirichlet_counts

    def decompose_dirichlet_values(
        self, varying: frozenset[str]
    ) -> list[tuple[Formula, Vector]] | None:
        """Return the Dirichlet values as pairs (θ(varying), nodal vector), if separable."""
        pairs: list[tuple[Formula, Vector]] = []
        for condition, indices, points in self._dirichlet_nodes:
            if (products := decompose_separable(condition.value, varying)) is None:
                return None
            for product in products:
                part = np.zeros(self.dof_count)
                nodal = evaluate_at_points(product.spatial, points, self.parameters, condition.key)
                part[self.dirichlet_dofs[indices]] = nodal / self._dirichlet_counts[indices]
                pairs.append((product.scalar, part))
        return pairs

    def get_cached_matrix(self, cache_key: str, entries: Vector) -> SparseMatrix:
        """Return the sparse matrix of `entries`, cached by the identity of that array."""
        if cache_key not in self._matrices or self._matrices[cache_key][0] is not entries:
            self._matrices[cache_key] = entries, self.pattern.build_matrix(entries)
        return self._matrices[cache_key][1]

    def compute_residual(
        self, state: FieldState, operator: Vector | None = None, mass: Vector | None = None
    ) -> Vector:
        """M u̇ + A u − f: at a solution, zero at free nodes and the reaction at fixed ones."""
        t, u = state.t, state.u
        residual = -self.assemble_load(t, u)
        if u.any():
            operator = self.assemble_operator(t, u) if operator is None else operator
            if self._row_sums is None:
                residual += self.get_cached_matrix("A", operator) @ u
            else:
                residual += self.assemble_row_sums(state) * u
                residual += self.space.pattern.multiply_differences(operator, u)
        if state.rate is not None:
            mass = self.assemble_mass(t, u) if mass is None else mass
            residual += self.get_cached_matrix("M", mass) @ state.rate
        return residual

    def assemble_jacobian_terms(self, state: FieldState) -> JacobianTerms:
        pattern, values = self.space.pattern, self.get_variables(state.t)
        exchange, advection = np.zeros(pattern.size), None
        for bound_term in (item for total in self._sums for item in total.state_dependent_terms):
            if not isinstance(bound_term, BoundTerm) or "u" not in bound_term.term.names:
                continue
            term = bound_term.term
            for block in bound_term.resolve_blocks(self.space, values):
                local = bind_quadrature_values(term.names, block, values, state.u)
                derivatives = differentiate_coefficient(term, block, local)
                if term.role == "stiffness":
                    advection = advection or (np.zeros(pattern.size), np.zeros(pattern.size))
                    velocity = forms.apply_tensor(derivatives, block.evaluate_gradient(state.u))
                    symmetric, skew = forms.assemble_advection_matrix(block, velocity)
                    pattern.add_local_matrices(block, symmetric, advection[0])
                    pattern.add_local_matrices(block, skew, advection[1], skew=True)
                    continue
                if term.role == "mass":
                    assert state.rate is not None
                    factor = block.interpolate_field(state.rate)
                else:
                    factor = local["u"] if term.role == "reaction" else np.array(-1.0)
                matrices = forms.assemble_mass_matrix(block, derivatives[None] * factor)
                pattern.add_local_matrices(block, matrices, exchange)
        return JacobianTerms(exchange, advection)

    def check_nullspace_constrained(self, entries: Vector) -> None:
        """Raise RigidModeError if a connected component has A·1 = 0 and no Dirichlet node."""
        space = self.space
        if space.mesh.component_labels is None and self.dirichlet_dofs.size:
            return
        if space.mesh.component_labels is None:
            component = np.zeros(1, dtype=np.intp)
            diagonal = entries[: space.dof_count].sum(keepdims=True)
            row_sum = diagonal + 2 * entries[space.dof_count :].sum()
        else:
            component = np.empty(space.dof_count, dtype=np.intp)
            component[space.cell_dofs] = space.mesh.component_labels[space.cell_dofs[0]]
            diagonal = np.bincount(component, entries[: space.dof_count])
            matrix = space.pattern.build_matrix(entries)
            row_sum = np.bincount(component, matrix @ np.ones(space.dof_count))
            row_sum[component[self.dirichlet_dofs]] = np.inf
        is_singular = np.abs(row_sum) <= _SINGULAR_ROW_SUM * np.abs(diagonal)
        if is_singular.any():
            node = np.flatnonzero(is_singular[component])[:1]
            point = describe_point(space.get_coordinates(node)[:, 0])
            raise create_rigid_mode_error(f"the component at {point}")


class RigidModeError(SpecError):
    """The matrix has a constant null vector. Newton's method retries from another guess."""


def create_rigid_mode_error(subject: str = "the body") -> SpecError:
    return RigidModeError(
        f"the steady problem is singular: {subject} has no dirichlet condition, and no robin or "
        "radiation condition with a coefficient that is significant relative to the conductivity.",
        key="boundaries",
    )
