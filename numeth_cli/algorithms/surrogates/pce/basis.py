"""Tensor-product bases of orthonormal polynomials, indexed by rows of degrees."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.arrays import Indices, Matrix

_MAX_UNORDERED_DEGREE = 11  # an input with no more degrees than this may be categorical


def build_design_matrix(
    families: Sequence[OrthonormalPolynomials], powers: Indices, x: Matrix
) -> Matrix:
    """Ψ_α(x) = Π_j ψ_{α_j}(x_j), with a row for each term α and a column for each point."""
    psi = np.ones((len(powers), len(x)))
    for family, degrees, column in zip(families, powers.T, x.T, strict=True):
        rows = np.flatnonzero(degrees)
        if len(rows):
            psi[rows] *= family(column, int(degrees.max()))[degrees[rows]]
    return psi


def enumerate_neighbor_terms(
    families: Sequence[OrthonormalPolynomials], powers: Indices, max_term_count: int
) -> Indices:
    """Return `powers` (k, d), then their neighbours in order, up to `max_term_count` rows.

    A step of two degrees reaches the next odd or even term. All degrees of an input with few values
    are neighbours, because categories are unordered.
    """
    max_degrees = np.array([family.degree for family in families])
    unit = np.eye(len(families), dtype=int)
    increments = np.array(
        [
            step * unit[j]
            for step in (1, -1, 2, *range(3, _MAX_UNORDERED_DEGREE + 1))
            for j in range(len(max_degrees))
            if step <= 2 or step <= max_degrees[j] <= _MAX_UNORDERED_DEGREE
        ],
        dtype=int,
    )
    unique_terms = dict.fromkeys(term.tobytes() for term in powers.astype(np.int8))
    for term in powers:
        neighbors = term + increments
        is_valid = ((neighbors >= 0) & (neighbors <= max_degrees)).all(axis=1)
        unique_terms |= dict.fromkeys(row.tobytes() for row in neighbors[is_valid].astype(np.int8))
        if len(unique_terms) >= max_term_count:
            break
    flat = np.frombuffer(b"".join(list(unique_terms)[:max_term_count]), dtype=np.int8)
    return flat.reshape(-1, len(max_degrees)).astype(int)
