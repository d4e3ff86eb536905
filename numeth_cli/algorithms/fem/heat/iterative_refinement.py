"""Iterative refinement with residuals in difference form.

The rows of an assembled stiffness matrix do not sum to exactly zero, which acts as a spurious
source when u is large relative to its differences: with high conductivity contrast, extreme Robin
coefficients or very fine 1D meshes. Here the matrix acts on differences of u, and corrections
below the precision of u are applied to the boundary fluxes only.
"""

from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.blocks import CellBlock, UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.features import extract_features
from numeth_cli.algorithms.fem.core.subdivision import build_resolved_blocks
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.heat.flux import compute_heat_gain
from numeth_cli.algorithms.fem.heat.implicit_solver import EPSILON
from numeth_cli.algorithms.fem.heat.system import BoundaryFluxes, DiscreteSystem, FieldState
from numeth_cli.algorithms.fem.solvers.linear import LinearSolver
from numeth_cli.arrays import Indices, Vector
from numeth_cli.errors import RunError

_MAX_REFINEMENT_COUNT = 40
_SOLVE_TOLERANCE = 1e-6  # of each correction
_TOLERANCE = 1e-12  # relative, on u and on the heat flows
_STAGNATION_TOLERANCE = 1e-8  # accepted once the corrections stop halving


def refine_solution(system: DiscreteSystem, solver: LinearSolver, u: Vector) -> FieldState:
    """Refine `u` for a steady linear system, whose matrix `solver` must hold."""
    evaluator, previous_norm = _FluxEvaluator(system, FieldState(u)), np.inf
    for _ in range(_MAX_REFINEMENT_COUNT):
        residual, gains = evaluator.evaluate_residual(FieldState(u), with_loads=True)
        correction = solver.solve(-residual * solver.is_free, _SOLVE_TOLERANCE)
        norm = np.abs(correction).max() / (np.abs(u).max() or 1.0)
        if norm <= _TOLERANCE or previous_norm / 2 < norm < _STAGNATION_TOLERANCE:
            fluxes = evaluator.compute_boundary_fluxes(solver, residual, gains)
            return FieldState(u + correction, boundary_fluxes=fluxes)
        u, previous_norm = u + correction, norm
    raise RunError(
        "round-off dominates the solution. Check for a `conductivity` or a heat-transfer "
        "coefficient that is negligible relative to the others, or a `reaction` at resonance."
    )


def attach_boundary_fluxes(
    system: DiscreteSystem, solver: LinearSolver, state: FieldState
) -> FieldState:
    """Add refined fluxes to a nonlinear or transient `state`, whose matrix `solver` must hold."""
    evaluator = _FluxEvaluator(system, state)
    residual, gains = evaluator.evaluate_residual(state, with_loads=True)
    fluxes = evaluator.compute_boundary_fluxes(solver, residual, gains)
    return replace(state, boundary_fluxes=fluxes)


class _FluxEvaluator:
    """Residuals and boundary fluxes with the coefficients frozen at one state."""

    def __init__(self, system: DiscreteSystem, state: FieldState) -> None:
        self._space, self._values, self._u = system.space, system.get_variables(state.t), state.u
        self._conduction = np.zeros(self._space.pattern.size)
        # Sum the terms of one domain pointwise, so that h·ambient and h·u cancel early.
        groups: dict[int, list[WeakFormTerm]] = {}
        for term in system.problem.terms:
            if term.role == "stiffness":
                bound_term = BoundTerm.from_term(term, self._space)
                bound_term.assemble_into(self._conduction, self._space, self._values, self._u)
            else:
                groups.setdefault(term.domain_id, []).append(term)
        no_facets = np.empty((self._space.mesh.dim, 0), dtype=np.intp)
        self._groups = [(terms, self._build_blocks(terms)) for terms in groups.values()]
        boundary_facets = [
            block.vertices
            for terms, blocks in self._groups
            for block in blocks
            if terms[0].facets is not None and isinstance(block, UnstructuredCellBlock)
        ]
        self.facets: Indices = np.hstack([no_facets, *boundary_facets])

    def _build_blocks(self, terms: list[WeakFormTerm]) -> list[CellBlock]:
        features = extract_features(term.entries[None] for term in terms)
        blocks = build_resolved_blocks(terms[0], features, self._space, self._values)
        return blocks or self._space.build_blocks(terms[0].cells, terms[0].facets)

    def compute_boundary_fluxes(
        self, solver: LinearSolver, residual: Vector, gains: Vector
    ) -> BoundaryFluxes:
        """Return the fluxes, including corrections below the precision of u."""
        scale = self._conduction.max() * np.abs(self._u).max()
        if EPSILON * np.abs(residual * solver.is_free).max() > _TOLERANCE * scale:
            raise RunError(
                "a heat-transfer coefficient is so large that round-off dominates the heat flows. "
                "Use a `dirichlet` condition instead."
            )
        for _ in range(2):
            correction = solver.solve(-residual * solver.is_free, _SOLVE_TOLERANCE)
            change, gain_change = self.evaluate_residual(FieldState(correction), with_loads=False)
            residual, gains = residual + change, gains + gain_change
        return BoundaryFluxes(residual, self.facets, gains)

    def evaluate_residual(self, state: FieldState, *, with_loads: bool) -> tuple[Vector, Vector]:
        """M u̇ + A u − f, and the heat that enters through each of `facets`."""
        residual = self._space.pattern.multiply_differences(self._conduction, state.u)
        gains = [np.empty(0)]
        for terms, blocks in self._groups:
            for block in blocks:
                gain = np.zeros((1, *block.shape))
                for term in (term for term in terms if with_loads or term.role != "load"):
                    gain = gain + compute_heat_gain(term, block, self._values, state, self._u)
                loads = forms.assemble_load_vector(block, gain)
                block.scatter_add(-loads, residual)
                if terms[0].facets is not None:
                    gains.append(loads.sum(axis=0))
        return residual, np.concatenate(gains)
