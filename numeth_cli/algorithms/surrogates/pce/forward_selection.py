"""Sparse least squares by orthogonal forward selection on the leave-one-out error."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from numeth_cli.arrays import Indices, Matrix, Vector

MAX_TERM_COUNT = 400
_MAX_TERMS_PER_POINT = 0.7
# The search continues to this multiple of the best size, plus at least this many terms.
_OVERSHOOT_FACTOR, _MIN_STALL_ITERATIONS = 1.3, 10
_REFRESH_PERIOD = 8  # terms between exact recomputations of the updated correlations
_RIDGE = 0.01  # per point; disfavours candidates that are nearly collinear with the chosen terms


@dataclass(frozen=True)
class ForwardSelectionResult:
    terms: Indices  # rows of the design matrix, in order of entry; the constant is first
    coefficients: Vector
    whitener: Matrix  # R⁻¹, where Ψ = Q R on the chosen terms
    criterion: float  # log of the corrected leave-one-out error, plus a selection penalty
    is_exact: bool  # the residual is rounding error


def select_terms_forward(
    psi: Matrix, y: Vector, max_stall_iterations: int = 0
) -> ForwardSelectionResult:
    """Select rows of `psi` (candidates, n) that fit `y` (n,). Row 0 is the constant.

    The leave-one-out error is multiplied by (1 + tr (Ψ'Ψ)⁻¹) n / (n - k), which guards against
    terms that are small on the data and large elsewhere (Chapelle, Vapnik and Bengio, 2002). Each
    term is also penalised by the best candidate's expected gain on pure noise. The search continues
    for at least `max_stall_iterations` terms beyond the best.
    """
    candidate_count, n = psi.shape
    max_term_count = max(1, min(candidate_count, MAX_TERM_COUNT, int(_MAX_TERMS_PER_POINT * n)))
    q, projections = np.zeros((max_term_count, n)), np.zeros(max_term_count)
    r_inverse = np.zeros((max_term_count, max_term_count))
    stall_count = max(max_stall_iterations, _MIN_STALL_ITERATIONS)
    full_norms = np.einsum("ij,ij->i", psi, psi)
    norms, residual, leverage = full_norms.copy(), y.copy(), np.zeros(n)
    rounding_floor = (4e-15 * np.abs(y).max()) ** 2 + 1e-26 * y.var() + 1e-300
    residual_correlations = np.zeros(candidate_count)
    terms: list[int] = []
    best_criterion, best_size, is_exact = np.inf, 1, False
    trace, selection_penalty, term = 0.0, 0.0, 0
    for k in range(max_term_count):
        r_column = q[:k] @ psi[term]
        direction = psi[term] - r_column @ q[:k]
        direction -= (q[:k] @ direction) @ q[:k]
        length = sqrt(direction @ direction)
        q[k] = direction / length
        r_inverse[:k, k], r_inverse[k, k] = -r_inverse[:k, :k] @ r_column / length, 1 / length
        projections[k] = q[k] @ residual
        residual -= projections[k] * q[k]
        leverage += q[k] ** 2
        trace += float(r_inverse[:, k] @ r_inverse[:, k])
        selection_penalty += 2 * log(1 + candidate_count / (k + 1)) / (n - k)
        terms.append(term)

        error = np.mean((residual / np.maximum(1 - leverage, 1e-8)) ** 2)
        criterion = (
            log((error + rounding_floor) * (1 + trace) * n / max(n - k - 1, 1)) + selection_penalty
        )
        if criterion < best_criterion:
            best_criterion, best_size, is_exact = criterion, k + 1, bool(error < rounding_floor)
        if is_exact or k + 1 >= _OVERSHOOT_FACTOR * best_size + stall_count:
            break
        candidate_projections = psi @ q[k]
        norms -= candidate_projections**2
        if k % _REFRESH_PERIOD == 0:
            residual_correlations = psi @ residual
        else:
            residual_correlations -= projections[k] * candidate_projections
        usable = norms > 1e-9 * full_norms
        if not usable.any():
            break
        gains = residual_correlations**2 / (np.abs(norms) + _RIDGE * n)
        term = int(np.where(usable, gains, -1).argmax())
    whitener = r_inverse[:best_size, :best_size].copy()
    chosen, coefficients = np.array(terms[:best_size]), whitener @ projections[:best_size]
    return ForwardSelectionResult(chosen, coefficients, whitener, best_criterion, is_exact)
