"""Newton steps with eigenvalue modification, for Hessians that may be indefinite or singular."""

import numpy as np

from numeth_cli.arrays import Array, Matrix, Vector


class ModifiedHessian:
    """H = Q Λ Qᵀ, shape (d, d), with each eigenvalue λ replaced by max(|λ|, `min_curvature`).

    `min_curvature` is raised to `rtol` max|λ|. `eigenvalues` (ascending) are unmodified.
    """

    def __init__(self, hessian: Matrix, min_curvature: float, *, rtol: float = 0.0) -> None:
        self.eigenvalues, self.eigenvectors = np.linalg.eigh(hessian)
        self.min_curvature = max(min_curvature, rtol * np.abs(self.eigenvalues).max())
        self.curvatures = np.maximum(np.abs(self.eigenvalues), self.min_curvature)

    def compute_step(self, gradient: Vector, damping: Array | float = 0.0) -> Array:
        """Return the descent step -(H + μI)⁻¹g, shape (d,); (k, d) for `damping` μ of (k, 1)."""
        return -(gradient @ self.eigenvectors / (self.curvatures + damping)) @ self.eigenvectors.T

    def compute_inverse_root(self) -> Matrix:
        """Return R with RᵀR = H⁻¹. Its rows are the principal axes, scaled to unit curvature."""
        return (self.eigenvectors / np.sqrt(self.curvatures)).T
