"""The restricted marginal likelihood, with the constant mean and the variance profiled out."""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt

import numpy as np
from scipy.linalg import blas, lapack

from numeth_cli.algorithms.surrogates.gp.kernels import Kernel
from numeth_cli.arrays import Matrix, Vector

_SATURATED_FRACTION = 0.25  # of the eigendirections of C that the jitter dominates


@dataclass(frozen=True)
class CholeskyFit:
    """C = K + (noise + jitter) I = L L', and the generalised least-squares fit of a constant."""

    kernel: Kernel
    x: Matrix
    y: Vector
    noise: float  # like the jitter, a variance relative to the process's
    jitter: float
    matrix: Matrix  # K
    cholesky: Matrix
    whitened_ones: Vector  # L⁻¹ 1
    mean: float
    alpha: Vector  # C⁻¹ (y - mean)
    variance: float
    row_noise: Vector | None = None  # a further, known variance for each row, also relative

    @property
    def nugget(self) -> float:
        return self.noise + self.jitter

    @cached_property
    def cost(self) -> float:
        """Minus the log likelihood: ½ [(n - 1) log σ² + log |C| + log 1'C⁻¹1], up to a constant."""
        log_determinant = 2 * np.log(self.cholesky.diagonal()).sum()
        variance_term = (len(self.y) - 1) * log(self.variance)
        mean_term = log(self.whitened_ones @ self.whitened_ones)
        return 0.5 * float(variance_term + log_determinant + mean_term)

    @cached_property
    def whitener(self) -> Matrix:
        """L⁻¹: multiplying by it is several times faster than solving with L."""
        return lapack.dtrtri(self.cholesky, lower=1)[0]

    @cached_property
    def saturated(self) -> bool:
        """Whether rounding limits the fit, because the jitter dominates much of C's spectrum."""
        jitter_trace = self.jitter * np.einsum("ij,ij->", self.whitener, self.whitener)
        return bool(jitter_trace > _SATURATED_FRACTION * len(self.y))

    def compute_precision_matrix(self) -> Matrix:
        """P = C⁻¹ - C⁻¹1 1'C⁻¹ / 1'C⁻¹1, the precision of y once its mean is unknown."""
        lower = lapack.dlauum(self.whitener, lower=1)[0]
        inverse = np.add(lower, lower.T, order="F")
        np.fill_diagonal(inverse, lower.diagonal())
        u = self.whitened_ones @ self.whitener
        return blas.dger(
            -1 / (self.whitened_ones @ self.whitened_ones), u, u, a=inverse, overwrite_a=1
        ).T

    def apply_whitening(self, columns: Matrix) -> Matrix:
        """Return L⁻¹v, projected off the directions of the profiled mean and variance."""
        whitened = self.whitener @ columns
        for profiled in (self.whitened_ones, self.alpha @ self.cholesky):
            whitened -= np.outer(profiled, profiled @ whitened / (profiled @ profiled))
        return whitened

    @cached_property
    def derivatives(self) -> tuple[Vector, Matrix]:
        """The cost's gradient, and the columns ∂C α, by the kernel's parameters and log noise.

        ∂cost = ½ tr(P ∂C) - ½ α' ∂C α / σ².
        """
        precision = self.compute_precision_matrix()
        traces, products = self.kernel.contract_derivatives(
            self.x, self.matrix, precision, self.alpha
        )
        products = np.column_stack([products, self.noise * self.alpha])
        trace = np.append(traces, self.noise * precision.trace())
        return 0.5 * (trace - self.alpha @ products / self.variance), products

    def compute_average_information(self, products: Matrix) -> Matrix:
        """The average of the observed and expected information, ½ V'PV / σ² with V = ∂C α.

        It stands in for the Hessian at a cost of O(n²) (Gilmour, Thompson and Cullis, 1995).
        """
        whitened = self.apply_whitening(products)
        return 0.5 * whitened.T @ whitened / self.variance


def factorize_covariance(
    kernel: Kernel,
    x: Matrix,
    y: Vector,
    noise: float,
    jitter: float | None = None,
    row_noise: Vector | None = None,
) -> CholeskyFit:
    """Factorise K(`x`) + (`noise` + `jitter`) I + diag(`row_noise`), raising a small jitter."""
    n, matrix = len(y), kernel.compute_gram_matrix(x)
    diagonal = matrix.diagonal() if row_noise is None else matrix.diagonal() + row_noise
    if jitter is None:
        jitter = _estimate_jitter(kernel, x)
    while True:
        shifted = matrix.copy().T
        np.fill_diagonal(shifted, diagonal + (noise + jitter))
        cholesky, failed = lapack.dpotrf(shifted, lower=1, overwrite_a=1)
        if not failed:
            break
        if not jitter < 1:
            raise FloatingPointError("the correlation matrix is not finite")
        jitter *= 2 if jitter < 1e-12 else 10
    whitened_ones = blas.dtrsv(cholesky, np.ones(n), lower=1)
    whitened = blas.dtrsv(cholesky, y, lower=1)
    mean = float(whitened_ones @ whitened / (whitened_ones @ whitened_ones))
    whitened -= mean * whitened_ones
    alpha = blas.dtrsv(cholesky, whitened, lower=1, trans=1)
    variance = max(float(whitened @ whitened) / max(n - 1, 1), 1e-300)
    return CholeskyFit(
        kernel,
        x,
        y,
        noise,
        jitter,
        matrix,
        cholesky,
        whitened_ones,
        mean,
        alpha,
        variance,
        row_noise,
    )


def _estimate_jitter(kernel: Kernel, x: Matrix) -> float:
    """A few times the norm of K's rounding errors, which grow with √n and with |z|²."""
    squares = kernel.compute_features(x) ** 2
    if kernel.anova_weights is not None:
        squares *= kernel.anova_weights
    return 5e-16 * sqrt(len(x)) * max(1.0, float(squares.sum()) / len(x))
