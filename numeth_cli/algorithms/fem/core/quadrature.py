"""Gauss quadrature on simplices."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np

from numeth_cli.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    """Barycentric points, shape (point, dim + 1), and weights that sum to one."""

    points: Matrix
    weights: Vector


# Fully symmetric rules by (dimension, element degree), as (weight, barycentric point) orbits.
# They are exact to degree 2 and 4 on triangles, and to 2 and 5 on tetrahedra.
_A, _B = 0.445948490915964886, 0.091576213509770743
_C, _D, _E = 0.310885919263300610, 0.092735250310891226, 0.045503704125649649
_F = (5 - 5**0.5) / 20
_ORBITS: dict[tuple[int, int], list[tuple[float, tuple[float, ...]]]] = {
    (2, 1): [(1 / 3, (2 / 3, 1 / 6, 1 / 6))],
    (2, 2): [
        (0.223381589678011466, (_A, _A, 1 - 2 * _A)),
        (0.109951743655321868, (_B, _B, 1 - 2 * _B)),
    ],
    (3, 1): [(1 / 4, (_F, _F, _F, 1 - 3 * _F))],
    (3, 2): [
        (0.112687925718015851, (_C, _C, _C, 1 - 3 * _C)),
        (0.073493043116361950, (_D, _D, _D, 1 - 3 * _D)),
        (0.042546020777081466, (_E, _E, 0.5 - _E, 0.5 - _E)),
    ],
}


@cache
def get_default_rule(dim: int, degree: int) -> QuadratureRule:
    """Return a rule that is exact for the product of two shape functions of `degree`."""
    if dim < 2:
        return build_gauss_rule(dim, degree + 2)
    rows = [
        (weight, *point)
        for weight, orbit in _ORBITS[dim, degree]
        for point in sorted(set(permutations(orbit)))
    ]
    table = np.array(rows)
    return QuadratureRule(table[:, 1:], table[:, 0])


@cache
def build_gauss_rule(dim: int, point_count: int) -> QuadratureRule:
    """Return the conical product rule, exact to degree 2·point_count − 1."""
    if dim == 0:
        return QuadratureRule(np.ones((1, 1)), np.ones(1))
    base = build_gauss_rule(dim - 1, point_count)
    radii, weights = _compute_gauss_jacobi(point_count, dim - 1)
    scaled_points = (radii[:, None, None] * base.points).reshape(-1, dim)
    points = np.column_stack([1 - scaled_points.sum(axis=1), scaled_points])
    return QuadratureRule(points, np.outer(weights, base.weights).ravel())


def _compute_gauss_jacobi(point_count: int, power: int) -> tuple[Vector, Vector]:
    """Return the Gauss rule for the weight r^power on [0, 1], by Golub and Welsch (1969)."""
    k = np.arange(point_count)
    s = 2 * k + power
    diagonal = power**2 / np.maximum(s * (s + 2), 1)
    off_diagonal = 2 * k[1:] * (k[1:] + power) / (s[1:] * np.sqrt(s[1:] ** 2 - 1))
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(off_diagonal, -1))
    return (1 + nodes) / 2, vectors[0] ** 2
