"""Element stiffness matrices, mass matrices and load vectors, for a whole block at once.

Each is the product of a reference table with a coefficient that broadcasts to (point, *shape).
A symmetric element matrix is returned as its entries `element.pairs`, shape (pair, *shape).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.arrays import Array, Matrix

TensorComponent = tuple[int, int] | None  # None denotes a multiple of the identity


def assemble_load_vector(block: CellBlock, f: Array) -> Array:
    """∫ f φ_i"""
    return _contract_tables([block.element.load_table], [f * block.measure])


def integrate_cellwise(block: CellBlock, f: Array) -> Array:
    """∫ f over each simplex"""
    return _contract_tables([block.element.rule.weights[None]], [f * block.measure])[0]


def assemble_mass_matrix(block: CellBlock, c: Array) -> Array:
    """∫ c φ_i φ_j"""
    return _contract_tables([block.element.mass_table], [c * block.measure])


def assemble_stiffness_matrix(block: CellBlock, tensor: Mapping[TensorComponent, Array]) -> Array:
    """∫ ∇φ_i · K ∇φ_j = Σ_ab ∫ (J⁻¹ K J⁻ᵀ)_ab ∂_aφ_i ∂_bφ_j, with K given as `tensor`."""
    element, inverse = block.element, block.inverse_jacobian
    metric: dict[tuple[int, int], Array] = {}
    for component, k in tensor.items():
        k = k * block.measure
        if element.degree == 1 and len(k) > 1:
            # The gradients are constant, so only the cell's mean coefficient is needed.
            k = _contract_tables([element.rule.weights[None]], [k])
        entries = [(i, i) for i in range(element.dim)] if component is None else [component]
        for a, b in element.stiffness_tables:
            products = [
                inverse[a, i] * inverse[b, j]
                for i, j in entries
                if (a, i) in inverse and (b, j) in inverse
            ]
            if products:
                term = k * sum(products[1:], products[0])
                metric[a, b] = metric[a, b] + term if (a, b) in metric else term
    return _contract_tables([element.stiffness_tables[ab] for ab in metric], list(metric.values()))


def assemble_advection_matrix(block: CellBlock, velocity: Sequence[Array]) -> tuple[Array, Array]:
    """∫ (b · ∇φ_i) φ_j, as its symmetric and its skew part."""
    element = block.element
    i, j = element.pairs
    basis_gradients, weighted = element.gradients.transpose(0, 2, 1), element.load_table
    reference_velocity: list[Array] = [
        sum(entry * velocity[x] for (b, x), entry in block.inverse_jacobian.items() if b == a)
        * block.measure
        for a in range(element.dim)
    ]
    tables = [
        np.vstack([s[i] * weighted[j] + sign * s[j] * weighted[i] for sign in (1, -1)]) / 2
        for s in basis_gradients
    ]
    stacked_parts = _contract_tables(tables, reference_velocity)
    return stacked_parts[: i.size], stacked_parts[i.size :]


def _contract_tables(tables: Sequence[Matrix], factors: Sequence[Array]) -> Array:
    """Return Σ_terms Σ_q table[:, q] factor[q]. A factor of length one is constant in q."""
    shape = np.broadcast_shapes(*(factor.shape[1:] for factor in factors))
    columns = [
        table.sum(axis=1, keepdims=True) if len(factor) == 1 else table
        for table, factor in zip(tables, factors, strict=True)
    ]
    rows = [f if f.shape[1:] == shape else np.broadcast_to(f, (len(f), *shape)) for f in factors]
    stacked = rows[0] if len(rows) == 1 else np.concatenate(rows)
    table = columns[0] if len(columns) == 1 else np.hstack(columns)
    return (table @ stacked.reshape(len(stacked), -1)).reshape(-1, *shape)


def apply_tensor(tensor: Mapping[TensorComponent, Array], vector: Sequence[Array]) -> list[Array]:
    """Return K v with K given as `tensor`."""
    product = [np.zeros((1,) * vector[0].ndim) for _ in vector]
    for component, k in tensor.items():
        for i, j in [(i, i) for i in range(len(vector))] if component is None else [component]:
            product[i] = product[i] + k * vector[j]
    return product
