"""Algebraic multigrid (AMG), with pyamg's coarsening."""

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array

from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.solvers.multigrid import (
    MAX_COARSE_SIZE,
    VCycle,
    build_scalar_cycle,
    sum_absolute_rows,
)
from numeth_cli.arrays import Indices, Matrix, Vector

_MAX_COARSENING_RATIO = 0.9  # of consecutive level sizes; above it, coarsening has stagnated
_AGGREGATION_STRENGTH = 0.02
_BLOCK_STRENGTH = 0.3  # relative to a node's strongest coupling, so that no node is left out
_BLOCK_SMOOTHING_WEIGHT = 4 / 3  # relative to the inverse spectral radius
_RUGE_STUBEN_STRENGTH = 0.25  # pyamg's default
_SMOOTHING_WEIGHT = 1.6  # of the prolongation's Jacobi sweep, relative to absolute row sums


def build_amg_cycle(
    matrix: csr_array, is_free: Mask, parents: Indices | None = None, *, classical: bool = False
) -> VCycle:
    """Return a smoothed aggregation V-cycle, or a Ruge–Stüben one if `classical`.

    `parents`, shape (2, n), are the vertices of each quadratic node; they add a first coarsening
    from degree 2 to degree 1.
    """
    levels = []
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    if parents is not None:
        prolongation = _build_p1_prolongation(parents, is_free)
        levels.append((matrix, [prolongation]))
        matrix = compute_galerkin_product(matrix, prolongation)
    build = _build_ruge_stuben_prolongation if classical else _build_aggregation_prolongation
    while matrix.shape[0] > MAX_COARSE_SIZE:
        prolongation = build(matrix)
        if not 0 < prolongation.shape[1] < _MAX_COARSENING_RATIO * prolongation.shape[0]:
            break
        levels.append((matrix, [prolongation]))
        matrix = compute_galerkin_product(matrix, prolongation)
    return build_scalar_cycle(levels, matrix)


def compute_galerkin_product[M: (csr_array, bsr_array)](matrix: M, prolongation: M) -> csr_array:
    coarse = (prolongation.T.asformat(matrix.format) @ (matrix @ prolongation)).tocsr()
    diagonal = coarse.diagonal()
    if diagonal.all():
        return coarse
    return (coarse + diags_array((diagonal == 0) * (diagonal.max() or 1.0))).tocsr()


def _build_p1_prolongation(parents: Indices, is_free: Mask) -> csr_array:
    weights = 0.5 * (is_free & is_free[parents])
    starts = np.arange(0, parents.size + 1, 2, dtype=np.int32)
    prolongation = csr_array((weights.T.ravel(), parents.T.astype(np.int32).ravel(), starts))
    prolongation.sum_duplicates()
    return prolongation


def _build_aggregation_prolongation(matrix: csr_array) -> csr_array:
    """Smoothed aggregation (Vaněk, Mandel and Brezina 1996), with one Jacobi sweep."""
    from pyamg.aggregation.aggregate import standard_aggregation
    from pyamg.strength import symmetric_strength_of_connection

    strength = symmetric_strength_of_connection(matrix, _AGGREGATION_STRENGTH)
    tentative = csr_array(standard_aggregation(strength)[0], dtype=float)
    smoothing = matrix @ tentative
    smoothing.data *= np.repeat(
        _SMOOTHING_WEIGHT / sum_absolute_rows(matrix), np.diff(smoothing.indptr)
    )
    return tentative - smoothing


def build_block_aggregation(
    matrix: bsr_array, candidates: Matrix, inverse_radii: Vector
) -> tuple[bsr_array, Matrix]:
    """Return the smoothed prolongation of node aggregates, and the coarse `candidates`.

    The columns of `candidates` are the motions of low energy that each aggregate must represent.
    """
    from pyamg.aggregation.aggregate import standard_aggregation
    from pyamg.aggregation.tentative import fit_candidates
    from pyamg.strength import classical_strength_of_connection

    norms = np.sqrt(np.einsum("bij,bij->b", matrix.data, matrix.data))
    couplings = csr_array((norms, matrix.indices, matrix.indptr))
    scales = diags_array(couplings.diagonal() ** -0.5)
    strength = classical_strength_of_connection(
        (scales @ couplings @ scales).tocsr(), _BLOCK_STRENGTH
    )
    tentative, coarse_candidates = fit_candidates(standard_aggregation(strength)[0], candidates)
    smoothing = matrix @ tentative
    weights = _BLOCK_SMOOTHING_WEIGHT * inverse_radii.reshape(-1, matrix.blocksize[0])
    weights = np.repeat(weights, np.diff(smoothing.indptr), axis=0)
    smoothing.data *= weights[:, :, None]
    return tentative - smoothing, coarse_candidates


def _build_ruge_stuben_prolongation(matrix: csr_array) -> csr_array:
    """Classical interpolation, which is robust to anisotropy but gives denser levels."""
    from pyamg.classical.interpolate import classical_interpolation
    from pyamg.classical.split import RS
    from pyamg.strength import classical_strength_of_connection

    strength = classical_strength_of_connection(matrix, _RUGE_STUBEN_STRENGTH, norm="min")
    return csr_array(classical_interpolation(matrix, strength, RS(strength)))
