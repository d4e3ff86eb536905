"""The residual a posteriori error estimator in the energy norm, √∫ ∇e·K∇e."""

from dataclasses import dataclass, replace
from math import factorial

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.blocks import CellBlock, UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.subcells import SubcellBlock
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.heat.flux import compute_cell_flux, compute_heat_gain, restrict_block
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.algorithms.fem.mesh.topology import enumerate_subsimplices, find_columns
from numeth_cli.arrays import Array, Indices, Vector

# Weights c₁ and c₂ by (dim, degree): asymptotically exact in 1D, and otherwise calibrated on
# smooth and singular solutions.
_RESIDUAL_WEIGHTS = {
    (1, 1): (1 / 12, 0.0), (1, 2): (1 / 60, 0.0),
    (2, 1): (1 / 24, 1 / 8), (2, 2): (1 / 40, 1 / 13),
    (3, 1): (1 / 24, 1 / 8), (3, 2): (1 / 40, 1 / 13),
}  # fmt: skip
_CHUNK_SIZE = 8000  # cells
_RELATIVE_NOISE = 1e-14  # of the nodal values


@dataclass(frozen=True)
class ErrorEstimate:
    squared_indicators: Vector  # η² of each cell
    solution_energy_norm: float
    round_off: float  # energy norm of the rounding error in u

    @property
    def energy(self) -> float:
        return float(np.sqrt(self.squared_indicators.sum()))

    @property
    def relative(self) -> float:
        """The estimate relative to the estimated energy norm of the exact solution."""
        if self.energy > self.round_off:
            return self.energy / float(np.hypot(self.solution_energy_norm, self.energy))
        return 0.0


def estimate_error(system: DiscreteSystem, state: FieldState) -> ErrorEstimate:
    """η² = c₁ h²/k ‖f + div K∇u − c u − ρ u̇‖² + c₂ Σ_facets |cell|/k · mean [K∇u·n]²"""
    mesh, dim = system.space.mesh, system.space.mesh.dim
    values = system.get_variables(state.t)
    cell_weight, facet_weight = _RESIDUAL_WEIGHTS[dim, system.space.degree]
    indicators, volume, measure, k = np.empty((4, mesh.n_cells))
    normal_fluxes, energy = np.empty((dim, dim + 1, mesh.n_cells)), 0.0
    for start in range(0, mesh.n_cells, _CHUNK_SIZE):
        cells = np.arange(start, min(start + _CHUNK_SIZE, mesh.n_cells))
        flux = compute_cell_flux(system, state, cells)
        block = replace(flux.block, element=system.space.element)
        volume[cells], k[cells] = flux.block.straight_volume, flux.conductivity
        residual = flux.compute_divergence(block.element.rule.points)
        for term in system.problem.terms:
            if term.facets is None and term.role != "stiffness":
                residual += compute_heat_gain(
                    term, restrict_block(block, term, cells), values, state
                )
        indicators[cells] = forms.integrate_cellwise(block, residual**2)
        measure[cells] = forms.integrate_cellwise(block, np.ones((1, 1)))
        energy += flux.energy.sum()
        for side in range(dim + 1):
            normal_fluxes[:, side, cells] = flux.compute_normal_flux(dim - side)
    indicators += _integrate_unsampled_gains(system, state)
    indicators *= cell_weight * (factorial(dim) * volume) ** (2 / dim) / k
    if facet_weight:
        facets, facet_indices = enumerate_subsimplices(mesh.cells, dim)
        jumps = _compute_squared_jumps(system, state, facets, facet_indices, normal_fluxes)
        adjacent_counts = np.bincount(facet_indices.ravel())
        mean_k = np.bincount(facet_indices.ravel(), np.tile(k, dim + 1)) / adjacent_counts
        facet_terms = (jumps / (adjacent_counts * mean_k**2))[facet_indices].sum(axis=0)
        indicators += facet_weight * volume * k * facet_terms
    noise = _RELATIVE_NOISE * np.abs(state.u).max()
    round_off = noise * np.sqrt((k * measure / volume ** (2 / dim)).sum())
    return ErrorEstimate(indicators, float(np.sqrt(energy)), float(round_off))


def _integrate_unsampled_gains(system: DiscreteSystem, state: FieldState) -> Vector:
    """Return, by cell, the part of ∫ gain² that lies between the plain quadrature points."""
    space, values = system.space, system.get_variables(state.t)
    total = np.zeros(space.mesh.n_cells)

    def integrate_square(term: WeakFormTerm, block: CellBlock) -> Vector:
        return forms.integrate_cellwise(block, compute_heat_gain(term, block, values, state) ** 2)

    for term in (term for term in system.problem.terms if term.facets is None):
        for block in BoundTerm(term, []).resolve_blocks(space, values):
            if isinstance(block, SubcellBlock):
                cells, indices = np.unique(block.subcells.parents, return_inverse=True)
                resolved = np.bincount(indices, integrate_square(term, block))
                sampled = integrate_square(term, space.build_evaluation_block(cells))
                total[cells] += np.maximum(resolved - sampled, 0)
    return total


def _compute_squared_jumps(
    system: DiscreteSystem,
    state: FieldState,
    facets: Indices,
    facet_indices: Indices,
    normal_fluxes: Array,
) -> Vector:
    """Return the mean squared jump of the normal flux, or boundary residual, on each facet."""
    space, rule = system.space, system.space.facet_element.rule
    jumps = rule.points @ [np.bincount(facet_indices.ravel(), q.ravel()) for q in normal_fluxes]
    terms = [term for term in system.problem.terms if term.facets is not None]
    parts = [system.problem.dirichlet_facets, *(t.facets for t in terms if t.facets is not None)]
    ends = np.cumsum([part.shape[1] for part in parts])
    fixed, *term_indices = np.split(find_columns(facets, np.hstack(parts)), ends[:-1])
    for term, indices in zip(terms, term_indices, strict=True):
        part = facets[:, indices]
        block = UnstructuredCellBlock(space.facet_element, space.mesh, part, space.get_dofs(part))
        jumps[:, indices] -= compute_heat_gain(term, block, system.get_variables(state.t), state)
    jumps[:, fixed] = 0
    block = UnstructuredCellBlock(space.facet_element, space.mesh, facets, facets)
    weight = block.measure / block.volume if block.element.axisymmetric else 1.0
    return rule.weights @ (weight * jumps**2)
