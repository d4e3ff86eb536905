"""The form ∫ λ div u div v + 2μ ε(u):ε(v) + κ d(u) d(v), as products or as local matrices.

d is the mean of the divergence over a cell.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.algorithms.fem.core.elements import LagrangeElement
from numeth_cli.algorithms.fem.core.quadrature import get_default_rule
from numeth_cli.arrays import Array, Indices


class Moduli(NamedTuple):
    """Coefficients at the quadrature points of a block."""

    lame_lambda: Array
    shear_modulus: Array
    mean_bulk_modulus: Array | None = None  # κ


@dataclass(frozen=True)
class CellGroup:
    """Arrays end in the axes (point, cell), each of length one where they are constant."""

    dofs: Indices  # (node, cell)
    values: Array  # φ, as (point, node)
    gradients: Array  # ∂φ/∂ξ_a, as (a, point, node)
    inverse_jacobian: Array  # ∂ξ_a/∂x_i, as (a, i, point, cell)
    lame_lambda: Array  # times the quadrature weights and the measure
    shear_modulus: Array  # likewise
    mean_weights: Array | None  # √∫κ times each point's share of the cell's measure
    inverse_radius: Array | None  # only if axisymmetric

    @classmethod
    def from_block(cls, block: CellBlock, dofs: Indices, moduli: Moduli) -> CellGroup:
        """Return the cells of `block` inside its mask, given `dofs` as (node, *block.shape)."""
        element, dim = block.element, block.element.dim
        mask = None if block.cell_mask is None else np.broadcast_to(block.cell_mask, block.shape)

        def flatten_axes(array: Array) -> Array:
            array = array.reshape((1,) * (len(block.shape) + 1 - array.ndim) + array.shape)
            if array[0].size == 1:
                return array.reshape(-1, 1)
            full = np.broadcast_to(array, (len(array), *block.shape))
            return full.reshape(len(array), -1) if mask is None else full[:, mask]

        measure, weights = flatten_axes(block.measure), element.rule.weights[:, None]
        factors = [flatten_axes(modulus) * measure for modulus in moduli if modulus is not None]
        if element.degree == 1 and not element.axisymmetric:  # the strain is constant
            factors = [(weights * factor).sum(axis=0, keepdims=True) for factor in factors]
            weights = np.ones((1, 1))
        elif all(len(factor) == 1 for factor in factors):  # the integrand is quadratic
            element = LagrangeElement(dim, element.degree, get_default_rule(dim, 1))
            weights = element.rule.weights[:, None]
        lame_lambda, shear_modulus, *bulk = (weights * factor for factor in factors)
        shares = weights * measure / (weights * measure).sum(axis=0) if bulk else 0.0
        entries = {key: flatten_axes(entry) for key, entry in block.inverse_jacobian.items()}
        inverse = np.zeros((dim, dim, *np.broadcast_shapes(*(e.shape for e in entries.values()))))
        for key, entry in entries.items():
            inverse[key] = entry
        radius = block.map_coordinate(0, element.rule.points) if element.axisymmetric else None
        return cls(
            flatten_axes(dofs),
            element.values,
            np.broadcast_to(element.gradients, (dim, len(weights), len(dofs))).copy(),
            inverse,
            lame_lambda,
            shear_modulus,
            shares * np.sqrt(bulk[0].sum(axis=0)) if bulk else None,
            None if radius is None else 1 / flatten_axes(radius),
        )

    @property
    def coefficients(self) -> list[Array]:
        arrays = self.inverse_jacobian, self.lame_lambda, self.shear_modulus, self.mean_weights
        return [array for array in (*arrays, self.inverse_radius) if array is not None]

    def to_float32(self, scale: float, length: float) -> CellGroup:
        """Return `scale` times the form without κ, in units of `length` to stay in range."""
        inverse_radius, factor = self.inverse_radius, scale / length**2
        return replace(
            self,
            mean_weights=None,
            values=self.values.astype(np.float32),
            gradients=self.gradients.astype(np.float32),
            inverse_jacobian=(length * self.inverse_jacobian).astype(np.float32),
            lame_lambda=(factor * self.lame_lambda).astype(np.float32),
            shear_modulus=(factor * self.shear_modulus).astype(np.float32),
            inverse_radius=None
            if inverse_radius is None
            else (length * inverse_radius).astype(np.float32),
        )

    def multiply_local(self, local: Array) -> Array:
        """Return each cell's nodal forces for its displacements, both (component, node, cell)."""
        dim, point_count, node_count = self.gradients.shape
        table, inverse = self.gradients.reshape(-1, node_count), self.inverse_jacobian
        reference = (table @ local).reshape(dim, dim, point_count, -1)
        gradient = np.einsum("caqe,aiqe->ciqe", reference, inverse)
        divergence = np.einsum("iiqe->qe", gradient)
        if self.inverse_radius is not None:
            hoop_strain = self.inverse_radius * (self.values @ local[0])
            divergence += hoop_strain
        pressure = self.lame_lambda * divergence
        if self.mean_weights is not None:
            pressure += self.mean_weights * (self.mean_weights * divergence).sum(axis=0)
        stress = np.add(gradient, gradient.swapaxes(0, 1), out=reference)
        stress *= self.shear_modulus
        for i in range(dim):
            stress[i, i] += pressure
        np.einsum("ciqe,aiqe->caqe", stress, inverse, out=gradient)
        forces = table.T @ gradient.reshape(dim, len(table), -1)
        if self.inverse_radius is not None:
            hoop_stress = pressure + 2 * self.shear_modulus * hoop_strain
            forces[0] += self.values.T @ (self.inverse_radius * hoop_stress)
        return forces

    def compute_matrix_blocks(self, first: Indices, second: Indices) -> Array:
        """Return the couplings of the local nodes `first` and `second`, as (c, d, pair, cell)."""
        dim, mu = len(self.gradients), self.shear_modulus
        gradients = np.einsum("aqn,aiqe->inqe", self.gradients, self.inverse_jacobian)
        left, right = gradients[:, first], gradients[:, second]
        blocks = np.einsum("dpqe,cpqe->cdpe", mu * left, right)
        np.einsum("ccpe->cpe", blocks)[...] += np.einsum("ccpe->pe", blocks)
        if self.inverse_radius is not None:
            hoop = self.values.T[:, :, None] * self.inverse_radius
            blocks[0, 0] += 2 * (mu * hoop[first] * hoop[second]).sum(axis=1)
            divergences = gradients + np.eye(dim)[0, :, None, None, None] * hoop
            left, right = divergences[:, first], divergences[:, second]
        if self.mean_weights is not None:
            means = [(self.mean_weights * side).sum(axis=2) for side in (left, right)]
            blocks = blocks + means[0][:, None] * means[1]
        return blocks + np.einsum("cpqe,dpqe->cdpe", self.lame_lambda * left, right)
