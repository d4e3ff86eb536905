"""Stress recovery by material, stress invariants, and the recovery-based error estimate.

In each cell the stress is projected on polynomials one degree below the displacement's, which
removes the oscillation from thermal strain. The nodal values are then averaged within a material.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity import forms
from numeth_cli.algorithms.fem.elasticity.problem import Material, Modulus, StressTerm
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem, evaluate_stress_term
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.mesh.simplices import compute_centroids
from numeth_cli.algorithms.fem.mesh.topology import find_unique_keys
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.formula import Formula
from numeth_cli.formula.tree import iter_nodes

_CHUNK_SIZE = 4000  # cells
_RELATIVE_NOISE = 1e-7  # of the energy norm; the solver's error is below it

StressTerms = Mapping[Material, Sequence[StressTerm]]


def compute_von_mises(stress: Array) -> Array:
    xx, yy, zz = stress[:3]
    normal = (xx - yy) ** 2 + (yy - zz) ** 2 + (zz - xx) ** 2
    return np.sqrt(normal / 2 + 3 * (stress[3:] ** 2).sum(axis=0))


def compute_principal_stresses(stress: Array) -> Array:
    """Return the three eigenvalues on the first axis, in descending order."""
    if len(stress) == 4:
        mean, radius = (stress[0] + stress[1]) / 2, np.hypot((stress[0] - stress[1]) / 2, stress[3])
        return np.sort([mean + radius, mean - radius, stress[2]], axis=0)[::-1]
    tensors = np.moveaxis(stress[[[0, 3, 5], [3, 1, 4], [5, 4, 2]]], (0, 1), (-2, -1))
    return np.moveaxis(np.linalg.eigvalsh(np.nan_to_num(tensors)), -1, 0)[::-1]


def list_material_conditions(material: Material) -> list[Formula]:
    """Return the conditions on position in the properties, such as that of `where(x < 1, a, b)`."""
    properties = [material.youngs_modulus, material.poisson_ratio, material.thermal_strain]
    nodes = (node for each in properties if each for node in iter_nodes(each.formula.tree))
    formulas = [Formula("", node) for node in nodes]
    return [f for f in formulas if f.is_condition and f.names & {*AXES} and "u" not in f.names]


@dataclass(frozen=True)
class _Chunk:
    material: Material
    cells: Indices
    block: UnstructuredCellBlock


class StressRecovery:
    """Stress at sites: a node has one site for each material that meets there."""

    def __init__(self, system: ElasticSystem) -> None:
        self.system, space = system, system.space
        self._chunks: list[_Chunk] = []
        self.cell_groups = np.zeros(space.mesh.n_cells, dtype=np.intp)
        group_count = 0
        for material in system.problem.materials:
            cells = np.arange(space.mesh.n_cells)
            cells = cells if material.cells is None else cells[material.cells]
            self.cell_groups[cells] = group_count + self._split_material(material, cells)
            group_count = int(self.cell_groups.max()) + 1
            for part in np.split(cells, range(_CHUNK_SIZE, cells.size, _CHUNK_SIZE)):
                self._chunks.append(_Chunk(material, part, space.build_evaluation_block(part)))
        self.cell_sites = space.cell_dofs
        self.site_nodes: Indices = np.arange(space.dof_count)
        if group_count > 1:
            keys, sites = find_unique_keys(
                (self.cell_groups * space.dof_count + space.cell_dofs).ravel()
            )
            self.cell_sites = sites.reshape(space.cell_dofs.shape)
            self.site_nodes = keys % space.dof_count
        self._counts = np.bincount(self.cell_sites.ravel())

    def restrict_to_sites(self, sites: Indices) -> StressRecovery:
        """Return a recovery that visits only the cells at `sites`, and is valid only there."""
        is_needed, restricted = np.isin(self.cell_sites, sites).any(axis=0), copy(self)
        restricted._chunks = [
            _Chunk(chunk.material, cells, self.system.space.build_evaluation_block(cells))
            for chunk in self._chunks
            if (cells := chunk.cells[is_needed[chunk.cells]]).size
        ]
        return restricted

    def _split_material(self, material: Material, cells: Indices) -> Indices:
        """Number the pieces into which conditions in its formulas divide a material."""
        mesh = self.system.space.mesh
        labels: Indices = np.zeros(cells.size, dtype=np.intp)
        for condition in list_material_conditions(material):
            centroids = compute_centroids(mesh.get_coordinates(mesh.get_cell_vertices(cells)))
            is_true = evaluate_at_points(condition, centroids, self.system.parameters, ()) > 0
            labels = find_unique_keys(2 * labels + is_true)[1]
        return labels

    @cached_property
    def _extrapolation(self) -> Matrix:
        """The L² projection from quadrature points, evaluated at the nodes: (node, point)."""
        element = self.system.space.element
        nodes = np.eye(element.dim + 1)[element.nodes].mean(axis=0)
        if element.degree == 1:
            return np.tile(element.rule.weights, (len(nodes), 1))
        weighted = element.rule.points.T * element.rule.weights
        return nodes @ np.linalg.solve(weighted @ element.rule.points, weighted)

    def _iter_cell_stresses(
        self, u: Vector, terms: StressTerms, temperature: Vector | None
    ) -> Iterator[tuple[_Chunk, Array]]:
        """Yield each cell's own nodal stress, as (component, node, cell)."""
        system, count = self.system, self.system.problem.normal_count
        for chunk in (chunk for chunk in self._chunks if chunk.material in terms):
            block = chunk.block
            strain = forms.compute_strain(block, system.get_displacement(u))
            stress = np.zeros_like(strain)
            for term in terms[chunk.material]:
                c = evaluate_stress_term(term, block, system.parameters, temperature)
                if term.is_thermal:
                    stress[:count] -= forms.compute_thermal_pressure(block, term.modulus, c)
                else:
                    forms.add_stress(stress, block, term.modulus, c, strain, count)
            yield chunk, self._extrapolation @ stress

    def recover_terms(self, u: Vector, terms: StressTerms, temperature: Vector | None) -> Matrix:
        """Return the sum of `terms`, shape (component, site)."""
        total = np.zeros((2 * self.system.component_count, self.site_nodes.size))
        for chunk, stress in self._iter_cell_stresses(u, terms, temperature):
            sites = self.cell_sites[:, chunk.cells].ravel()
            for component, local in zip(total, stress, strict=True):
                np.add.at(component, sites, local.ravel())
        return total / self._counts

    def recover_stress(self, u: Vector) -> Matrix:
        return self.recover_terms(u, self.system.stress_terms, self.system.temperature)

    def _iter_residuals(self, u: Vector, stress: Matrix) -> Iterator[tuple[_Chunk, Array, Array]]:
        """Yield the recovered stress by cell, and its difference from the cell's own."""
        system = self.system
        for chunk, own in self._iter_cell_stresses(u, system.stress_terms, system.temperature):
            recovered = stress[:, self.cell_sites[:, chunk.cells]]
            yield chunk, recovered, recovered - own

    def compute_cell_jumps(self, u: Vector, stress: Matrix) -> Vector:
        """Return, by cell, the largest difference between its own and the recovered stress."""
        jumps = np.empty(self.system.space.mesh.n_cells)
        for chunk, _, difference in self._iter_residuals(u, stress):
            jumps[chunk.cells] = np.abs(difference).max(axis=(0, 1))
        return jumps

    def estimate_error(self, u: Vector, stress: Matrix) -> ErrorEstimate:
        """η² = ∫ (σ* − σ) : C⁻¹ (σ* − σ), with σ* the recovered stress (Zienkiewicz and Zhu)."""
        indicators, energy, strain_energy = np.empty(self.system.space.mesh.n_cells), 0.0, 0.0
        size = np.ptp(self.system.space.mesh.points, axis=1).max()
        for chunk, recovered, difference in self._iter_residuals(u, stress):
            integrate_energy, shear_weights = self._create_energy_integral(chunk)
            indicators[chunk.cells] = integrate_energy(difference)
            energy += integrate_energy(recovered).sum()
            # Rigid motion and free expansion have no stress, but do have round-off.
            gradients = map(chunk.block.evaluate_gradient, self.system.get_displacement(u))
            strain_energy += sum((shear_weights * x**2).sum() for row in gradients for x in row)
            values = map(chunk.block.interpolate_field, self.system.get_displacement(u))
            strain_energy += sum((shear_weights * (x / size) ** 2).sum() for x in values)
        round_off = _RELATIVE_NOISE * np.sqrt(energy + strain_energy)
        return ErrorEstimate(indicators, float(np.sqrt(energy)), float(round_off))

    def _create_energy_integral(self, chunk: _Chunk) -> tuple[Callable[[Array], Vector], Array]:
        """Return ∫ σ : C⁻¹σ by cell as a function of nodal stresses, and μ times the weights."""
        system, block, count = self.system, chunk.block, self.system.problem.normal_count
        moduli = {
            term.modulus: evaluate_stress_term(term, block, system.parameters, system.temperature)
            for term in system.stress_terms[chunk.material]
            if not term.is_thermal
        }
        weights, shear = forms.compute_weights(block), moduli[Modulus.SHEAR]

        def integrate_energy(nodal: Array) -> Vector:
            stress = block.element.values @ nodal
            mean = stress[:count].mean(axis=0)
            normal = ((stress[:count] - mean) ** 2).sum(axis=0)
            deviatoric = normal + 2 * (stress[3:] ** 2).sum(axis=0)
            density = deviatoric / (2 * shear) + mean**2 / moduli[Modulus.BULK]
            return (weights * density).sum(axis=0)

        return integrate_energy, weights * shear
