"""Parameter covariance and identifiability of a least-squares fit."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.arrays import Array, Matrix, Vector


@dataclass(frozen=True)
class FisherInformation:
    """Derived from the SVD of the Jacobian J, with its columns normalised."""

    inverse: Matrix  # (JᵀJ)⁺: the covariance for residuals of unit variance.
    rank: int
    identified: Array  # False for a parameter that can change without changing the fit.
    leverage: Vector
    root: Matrix  # (p, rank), with `inverse` = root rootᵀ.


def analyze_jacobian(jacobian: Matrix, accuracy: float) -> FisherInformation:
    """Analyse `jacobian` (n, p). Singular values below its relative `accuracy` count as zero."""
    basis, singular_values, directions, column_norms = compute_scaled_svd(jacobian)
    is_significant = singular_values > accuracy * singular_values[0]
    rank = int(is_significant.sum())
    root = directions[is_significant].T / singular_values[is_significant] / column_norms[:, None]
    null_space_fraction = 1 - (directions[is_significant] ** 2).sum(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        inverse = root @ root.T
    identified = (null_space_fraction < max(1e-8, accuracy)) & np.isfinite(np.diag(inverse))
    leverage = (basis[:, is_significant] ** 2).sum(axis=1)
    return FisherInformation(inverse, rank, identified, leverage, root)


def predict_cost_reduction(jacobian: Matrix, residuals: Vector, accuracy: float) -> float:
    """Return the decrease in the sum of squares that a Gauss-Newton step predicts."""
    if not jacobian.size:
        return 0.0
    basis, singular_values, _, _ = compute_scaled_svd(jacobian)
    is_significant = singular_values > accuracy * singular_values[0]
    return float(((residuals @ basis[:, is_significant]) ** 2).sum())


def compute_scaled_svd(jacobian: Matrix) -> tuple[Matrix, Vector, Matrix, Vector]:
    column_norms = np.linalg.norm(jacobian, axis=0)
    column_norms[column_norms == 0] = 1.0
    basis, singular_values, directions = np.linalg.svd(jacobian / column_norms, full_matrices=False)
    return basis, singular_values, directions, column_norms
