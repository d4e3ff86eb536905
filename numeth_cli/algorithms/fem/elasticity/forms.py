"""Strains, element stiffness matrices and element loads, for a whole block at once.

A displacement has shape (axis, node). A symmetric tensor has the components of `TENSOR_INDICES`:
all six in 3D, and the first four in 2D, where z is the thickness or the hoop direction.
"""

import numpy as np

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.algorithms.fem.elasticity.problem import Modulus
from numeth_cli.arrays import Array, Matrix

TENSOR_INDICES = ((0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2))


def get_tensor_indices(dim: int) -> tuple[tuple[int, int], ...]:
    return TENSOR_INDICES[: 2 * dim]


def compute_weights(block: CellBlock) -> Array:
    """Return the quadrature weights with the measure, as (point, *shape)."""
    weights = block.element.rule.weights
    weighted = weights.reshape(-1, *[1] * len(block.shape)) * block.measure
    return np.broadcast_to(weighted, (weights.size, *block.shape))


def compute_cell_means(block: CellBlock, f: Array) -> Array:
    weights = compute_weights(block)
    return (weights * f).sum(axis=0, keepdims=True) / weights.sum(axis=0)


def _get_radii(block: CellBlock) -> Array:
    return block.map_coordinate(0, block.element.rule.points)


def compute_strain(block: CellBlock, u: Matrix) -> Array:
    """Return ε at the quadrature points, as (component, point, *shape)."""
    gradient = [block.evaluate_gradient(component) for component in u]
    strain = np.zeros((2 * len(u), block.element.rule.weights.size, *block.shape))
    for component, (i, j) in zip(strain, TENSOR_INDICES, strict=False):
        if j < len(u):
            component[:] = gradient[i][i] if i == j else (gradient[i][j] + gradient[j][i]) / 2
        elif block.element.axisymmetric:
            component[:] = block.interpolate_field(u[0]) / _get_radii(block)
    return strain


def add_stress(
    stress: Array, block: CellBlock, modulus: Modulus, c: Array, strain: Array, normal_count: int
) -> None:
    """Add 2c dev ε, c tr ε I or its mean-dilatation form to `stress`."""
    trace = strain[:normal_count].sum(axis=0)
    if modulus is Modulus.SHEAR:
        stress[:normal_count] += 2 * c * (strain[:normal_count] - trace / normal_count)
        stress[3:] += 2 * c * strain[3:]
    elif modulus is Modulus.BULK:
        stress[:normal_count] += c * trace
    else:
        stress[:normal_count] += compute_cell_means(block, c) * compute_cell_means(block, trace)


def compute_thermal_pressure(block: CellBlock, modulus: Modulus, c: Array) -> Array:
    return compute_cell_means(block, c) if modulus is Modulus.MEAN_BULK else c


def add_stress_load(block: CellBlock, stress: dict[tuple[int, int], Array], total: Matrix) -> None:
    """Add ∫ σ : ε(v) to `total`, shape (axis, node), given the nonzero entries of σ with i ≤ j."""
    element, weights = block.element, compute_weights(block)
    gradients = np.broadcast_to(element.gradients, (element.dim, *element.values.shape))
    for axis, component in enumerate(total):
        local = np.zeros((element.values.shape[1], *block.shape))
        for a, table in enumerate(gradients):
            flux = np.zeros(weights.shape)
            for (b, j), entry in block.inverse_jacobian.items():
                if b == a and (key := (min(axis, j), max(axis, j))) in stress:
                    flux += entry * stress[key]
            local += np.tensordot(table, weights * flux, axes=(0, 0))
        if element.axisymmetric and axis == 0:
            local += forms.assemble_load_vector(block, stress[2, 2] / _get_radii(block))
        block.scatter_add(local, component)


def compute_basis_gradients(block: CellBlock) -> Array:
    """Return ∂φ/∂x as (cell, point, axis, node), with the block's shape flattened."""
    element = block.element
    point_count, node_count = element.values.shape
    inverse = np.zeros((element.dim, element.dim, point_count, *block.shape))
    for index, entry in block.inverse_jacobian.items():
        inverse[index] = entry
    by_cell = inverse.reshape(element.dim, element.dim, point_count, -1).transpose(3, 2, 1, 0)
    reference = np.broadcast_to(element.gradients, (element.dim, point_count, node_count))
    return by_cell @ reference.swapaxes(0, 1)


def assemble_stiffness_matrices(
    block: CellBlock, modulus: Modulus, c: Array, normal_count: int
) -> Array:
    """Return ∫ σ(u) : ε(v) for one modulus, as (cell, axis × node, axis × node)."""
    gradients, weights = compute_basis_gradients(block), compute_weights(block)
    cell_count, point_count, dim, node_count = gradients.shape

    def flatten_cells(array: Array) -> Array:
        return np.broadcast_to(array, weights.shape).reshape(point_count, -1).T[..., None]

    def integrate_products(table: Array) -> Array:
        return (flatten_cells(weights * c) * table).mT @ table

    divergence, hoop = gradients.reshape(cell_count, point_count, -1), None
    if block.element.axisymmetric:
        hoop = block.element.values / flatten_cells(_get_radii(block))
        divergence = divergence + np.pad(hoop, ((0, 0), (0, 0), (0, node_count)))
    if modulus is Modulus.MEAN_BULK:
        fractions = flatten_cells(weights / weights.sum(axis=0))
        means = (fractions * divergence).sum(axis=1, keepdims=True)
        return flatten_cells(weights * c).sum(axis=1, keepdims=True) * means.mT * means
    dilatation = integrate_products(divergence)
    if modulus is Modulus.BULK:
        return dilatation
    # 2 ε(u) : ε(v) = ∇u : ∇v + ∇uᵀ : ∇v + 2 u_r v_r / r²
    products = dilatation
    if hoop is not None:
        products = integrate_products(gradients.reshape(cell_count, point_count, -1))
    products = products.reshape(cell_count, dim, node_count, dim, node_count)
    local, laplacian = products.swapaxes(1, 3).copy(), np.einsum("ciaib->cab", products)
    for axis in range(dim):
        local[:, axis, :, axis] += laplacian
    if hoop is not None:
        local[:, 0, :, 0] += 2 * integrate_products(hoop)
    return local.reshape(dilatation.shape) - 2 / normal_count * dilatation


def add_random_load(
    block: CellBlock,
    moduli: dict[Modulus, Array],
    normal_count: int,
    rng: np.random.Generator,
    total: Matrix,
) -> None:
    """Add the load of a white-noise stress, whose covariance is the block's stiffness matrix."""
    weights, indices = compute_weights(block), get_tensor_indices(len(total))
    noise = rng.standard_normal((len(indices) + 1, *weights.shape)) / np.sqrt(weights)
    stress, spherical = noise[:-1], noise[-1]
    stress[:normal_count] -= stress[:normal_count].mean(axis=0)
    stress[:3] *= np.sqrt(2)
    stress *= np.sqrt(moduli[Modulus.SHEAR])
    stress[:normal_count] += np.sqrt(moduli[Modulus.BULK]) * spherical
    if Modulus.MEAN_BULK in moduli:
        variances = compute_cell_means(block, moduli[Modulus.MEAN_BULK]) / weights.sum(axis=0)
        stress[:normal_count] += np.sqrt(variances) * rng.standard_normal(block.shape)
    add_stress_load(block, dict(zip(indices, stress, strict=True)), total)
