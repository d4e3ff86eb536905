"""The effect of a model's own error on inference, from realizations of the true model.

Residuals r, shape (points, rows), are standardised. Errors W, shape (points, realizations, rows),
are the changes in r under each realization, and so are correlated between rows.
"""

from dataclasses import dataclass

import numpy as np

from numeth_cli.arrays import Array, Indices, Matrix, Vector

# Of each row's error variance, added independently, since few realizations span only a subspace.
_INDEPENDENT_FRACTION = 0.05
_NEIGHBORS_PER_COEFFICIENT = 6


@dataclass(frozen=True)
class PosteriorShifts:
    """The first-order change of a posterior under each realization."""

    shifts: Array  # (points, realizations, d), in standard normal space
    log_evidence_changes: Vector  # (realizations,)


def marginalize_errors(residuals: Matrix, errors: Array) -> tuple[Vector, Vector]:
    """Return r'C⁻¹r and log|C| at each point, for the covariance C = I + E[WW']."""
    count, row_count = errors.shape[1:]
    stds = np.sqrt(1 + _INDEPENDENT_FRACTION * np.mean(errors**2, axis=1))
    r, w = residuals / stds, errors / (np.sqrt(count) * stds[:, None])
    if row_count <= count:
        matrix = np.eye(row_count) + w.mT @ w
        misfits = np.vecdot(r, np.linalg.solve(matrix, r[..., None])[..., 0])
    else:  # Woodbury's identity
        matrix, projection = np.eye(count) + w @ w.mT, np.matvec(w, r)
        coefficients = np.linalg.solve(matrix, projection[..., None])[..., 0]
        remainder = r - np.vecmat(coefficients, w)
        misfits = np.vecdot(remainder, remainder) + np.vecdot(coefficients, coefficients)
    return misfits, np.linalg.slogdet(matrix)[1] + 2 * np.log(stds).sum(axis=1)


def compute_posterior_shifts(u: Matrix, residuals: Matrix, errors: Array) -> PosteriorShifts:
    """Move each posterior draw in `u` by the Gauss-Newton step δ = -(J'J + I)⁻¹J'W.

    J is a regression on the nearest draws, which costs no model run and respects separate modes.
    """
    d = u.shape[1]
    shifts, changes = np.empty((*errors.shape[:2], d)), np.empty(errors.shape[:2])
    for i, rows in enumerate(find_nearest_draws(u, u, _NEIGHBORS_PER_COEFFICIENT * (d + 1))):
        offsets = u[rows] - u[rows].mean(axis=0)
        jacobian = np.linalg.lstsq(offsets, residuals[rows] - residuals[i], rcond=None)[0]
        step = -np.linalg.solve(jacobian @ jacobian.T + np.eye(d), jacobian @ errors[i].T).T
        change = errors[i] + step @ jacobian
        shifts[i] = step
        changes[i] = -np.vecdot(change, residuals[i] + change / 2)
        changes[i] -= np.vecdot(step, u[i] + step / 2)
    return PosteriorShifts(shifts, changes.mean(axis=0))


def find_nearest_draws(draws: Matrix, points: Matrix, count: int) -> Indices:
    """Return the indices (points, count) of the nearest `draws`, by Mahalanobis distance."""
    from scipy.spatial import KDTree

    whitener = np.linalg.pinv(np.linalg.qr(draws - draws.mean(axis=0), mode="r"))
    ranks = np.arange(1, min(count, len(draws)) + 1)
    return KDTree(draws @ whitener).query(points @ whitener, ranks)[1]
