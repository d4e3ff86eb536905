"""Lagrange elements of degree 1 and 2 on the reference simplex 1 ≥ ξ₁ ≥ … ≥ ξ_d ≥ 0.

Column a of a cell's Jacobian is then the edge from vertex a to vertex a + 1. On a grid that edge
is parallel to an axis, so most terms of the assembly vanish without a special case.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.fem.core.quadrature import (
    QuadratureRule,
    build_gauss_rule,
    get_default_rule,
)
from numeth_cli.arrays import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class LagrangeElement:
    """Shape functions with a quadrature rule."""

    dim: int
    degree: int
    rule: QuadratureRule
    axisymmetric: bool = False  # x is a radius, and integrals cover the full revolution

    @cached_property
    def nodes(self) -> Indices:
        """The two vertices whose midpoint is each node, shape (2, node); vertices precede edges."""
        vertices = [(i, i) for i in range(self.dim + 1)]
        edges = list(combinations(range(self.dim + 1), 2)) if self.degree == 2 else []
        return np.array(vertices + edges).T

    @cached_property
    def pairs(self) -> Indices:
        """Upper-triangular indices of a local matrix, shape (2, pair), with the diagonal first."""
        nodes = range(self.nodes.shape[1])
        return np.array([(i, i) for i in nodes] + list(combinations(nodes, 2))).T

    def evaluate_basis(self, barycentric: Matrix) -> Matrix:
        """Return φ, shape (point, node): λᵢ, or λᵢ(2λᵢ − 1) at vertices and 4λᵢλⱼ on edges."""
        if self.degree == 1:
            return barycentric
        i, j = self.nodes
        product = barycentric[:, i] * barycentric[:, j]
        return np.where(i == j, 2 * product - barycentric[:, i], 4 * product)

    def evaluate_basis_gradients(self, barycentric: Matrix) -> Array:
        """Return ∂φ/∂ξ, shape (direction, point, node), with a single point for degree 1."""
        derivatives = (np.eye(self.dim, self.dim + 1, 1) - np.eye(self.dim, self.dim + 1))[:, None]
        if self.degree == 1:
            return derivatives
        i, j = self.nodes
        product = derivatives[..., i] * barycentric[:, j] + barycentric[:, i] * derivatives[..., j]
        return np.where(i == j, 2 * product - derivatives[..., i], 4 * product)

    @cached_property
    def values(self) -> Matrix:
        return self.evaluate_basis(self.rule.points)

    @cached_property
    def gradients(self) -> Array:
        return self.evaluate_basis_gradients(self.rule.points)

    @cached_property
    def load_table(self) -> Matrix:
        """w φ_i, as (node, point)."""
        return self.values.T * self.rule.weights

    @cached_property
    def mass_table(self) -> Matrix:
        """w φ_i φ_j, as (pair, point)."""
        i, j = self.pairs
        return self.load_table[i] * self.values.T[j]

    @cached_property
    def stiffness_tables(self) -> dict[tuple[int, int], Matrix]:
        """w ∂_aφ_i ∂_bφ_j for a ≤ b, plus its transpose if a < b, shape (pair, point)."""
        i, j = self.pairs
        d = self.gradients.transpose(0, 2, 1)
        weights = self.rule.weights if self.degree > 1 else 1.0
        return {
            (a, b): weights * (d[a, i] * d[b, j] + (a < b) * d[b, i] * d[a, j])
            for a in range(self.dim)
            for b in range(a, self.dim)
        }


@cache
def get_lagrange_element(
    dim: int, degree: int, gauss_points: int | None = None, *, axisymmetric: bool = False
) -> LagrangeElement:
    if axisymmetric and dim == 2 and gauss_points is None:
        gauss_points = degree + 1  # the radius raises the mass matrix's integrand by one degree
    rule = build_gauss_rule(dim, gauss_points) if gauss_points else get_default_rule(dim, degree)
    return LagrangeElement(dim, degree, rule, axisymmetric)
