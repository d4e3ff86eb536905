"""Heat gains, and the flux K∇u as its linear interpolant at d + 1 Gauss points of each cell."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.blocks import CellBlock, UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.coefficients import VariableValues, evaluate_coefficient
from numeth_cli.algorithms.fem.core.elements import LagrangeElement
from numeth_cli.algorithms.fem.core.quadrature import (
    QuadratureRule,
    build_gauss_rule,
    get_default_rule,
)
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.arrays import Array, Indices, Matrix, Vector


@dataclass(frozen=True)
class CellFlux:
    block: UnstructuredCellBlock
    vertex_values: Array  # (axis, vertex, cell)
    barycentric_gradients: Array  # ∇λ, as (axis, λ, vertex, cell); one vertex if straight
    conductivity: Vector  # mean over directions and points
    energy: Vector  # ∫ ∇u · K∇u

    def compute_divergence(self, barycentric: Matrix) -> Matrix:
        """div K∇u as (point, cell). Cylindrical coordinates add the radial flux over the radius."""
        divergence = (self.vertex_values * self.barycentric_gradients.mean(axis=2)).sum(axis=(0, 1))
        if not self.block.element.axisymmetric:
            return np.tile(divergence, (len(barycentric), 1))
        radius = self.block.map_coordinate(0, barycentric)
        return divergence + barycentric @ self.vertex_values[0] / radius

    def compute_normal_flux(self, opposite: int) -> Array:
        """K∇u · n at the vertices of the facet opposite one vertex, as (vertex, cell)."""
        gradient = self.barycentric_gradients[:, opposite]
        normal = -gradient / np.sqrt((gradient**2).sum(axis=0))
        return np.delete((self.vertex_values * normal).sum(axis=0), opposite, axis=0)


@cache
def _get_sampling_element(element: LagrangeElement) -> LagrangeElement:
    dim = element.dim
    return replace(element, rule=build_gauss_rule(1, 2) if dim == 1 else get_default_rule(dim, 1))


def restrict_block(block: UnstructuredCellBlock, term: WeakFormTerm, cells: Indices) -> CellBlock:
    """Return the block of `cells`, masked to the region of `term`."""
    return block if term.cells is None else replace(block, cell_mask=term.cells[cells])


def compute_heat_gain(
    term: WeakFormTerm,
    block: CellBlock,
    values: VariableValues,
    state: FieldState,
    frozen_u: Vector | None = None,
) -> Array:
    """Return f, −c u or −c u̇ at the quadrature points, with coefficients at `frozen_u` if given."""
    c = evaluate_coefficient(term, block, values, state.u if frozen_u is None else frozen_u)[None]
    if term.role == "load":
        return c
    field = state.u if term.role == "reaction" else state.rate
    return -c * (0.0 if field is None else block.interpolate_field(field))


def compute_cell_flux(system: DiscreteSystem, state: FieldState, cells: Indices) -> CellFlux:
    dim, values = system.space.mesh.dim, system.get_variables(state.t)
    element = _get_sampling_element(system.space.element)
    block = replace(system.space.build_evaluation_block(cells), element=element)
    gradient = block.evaluate_gradient(state.u)
    flux, conductivity = np.zeros((dim, dim + 1, cells.size)), np.zeros(cells.size)
    for term in system.problem.terms:
        if term.role == "stiffness":
            tensor = evaluate_coefficient(term, restrict_block(block, term, cells), values, state.u)
            for total, part in zip(flux, forms.apply_tensor(tensor, gradient), strict=True):
                total += part
            for component, k in tensor.items():
                trace_weight = 1 if component is None else (component[0] == component[1]) / dim
                conductivity += trace_weight * k.mean(axis=0)
    entries = block.inverse_jacobian
    if block.edge_offsets is not None:  # neighbours agree on the normals at the vertices
        rule = QuadratureRule(np.eye(dim + 1), np.full(dim + 1, 1 / (dim + 1)))
        entries = replace(block, element=replace(element, rule=rule)).inverse_jacobian
    inverse = np.array([[entries[a, i].ravel() for a in range(dim)] for i in range(dim)])
    reference_gradients = np.eye(dim + 1, dim, -1) - np.eye(dim + 1, dim)  # ∂λ/∂ξ
    energy = forms.integrate_cellwise(block, (flux * np.array(gradient)).sum(axis=0))
    vertex_values = np.linalg.inv(element.rule.points) @ flux
    gradients = (reference_gradients @ inverse).reshape(dim, dim + 1, -1, cells.size)
    return CellFlux(block, vertex_values, gradients, conductivity, energy)


def compute_facet_flux(
    system: DiscreteSystem, state: FieldState, facets: Indices, owners: Indices
) -> Array:
    """K∇u · n at the vertices of some facets, from the cell that owns each."""
    flux = compute_cell_flux(system, state, owners)
    opposite = (flux.block.vertices[:, None] != facets).all(axis=1).argmax(axis=0)
    normal_fluxes = np.array([flux.compute_normal_flux(i) for i in range(len(facets) + 1)])
    return normal_fluxes[opposite, :, np.arange(owners.size)].T
