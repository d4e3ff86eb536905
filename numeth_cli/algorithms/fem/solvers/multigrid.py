"""The V-cycle of geometric and algebraic multigrid, with Chebyshev smoothing."""

from collections.abc import Sequence

import numpy as np
import qdldl
from scipy.sparse import csr_array, dia_array, triu

from numeth_cli.algorithms.fem.core.sparsity import SparseMatrix
from numeth_cli.algorithms.fem.solvers.krylov import Operator, Preconditioner, compute_dot
from numeth_cli.arrays import Array, Vector

MAX_COARSE_SIZE = 1200  # unknowns, below which a level is factorised

# The part of the spectrum that two Chebyshev sweeps damp starts at this fraction of its end.
_SCALAR_SMOOTHED_FRACTION, _VECTOR_SMOOTHED_FRACTION = 1 / 5, 1 / 8
_LANCZOS_STEP_COUNT = 10
_EIGENVALUE_MARGIN = 1.1  # Lanczos approaches the largest eigenvalue from below


class MultigridLevel:
    """A single-precision operator, its Jacobi `steps`, and the factors of its prolongation."""

    def __init__(
        self, matrix: Operator, steps: Sequence[Array], prolongation: Sequence[csr_array]
    ) -> None:
        self.matrix, self.steps = matrix, steps
        self.prolongation = [convert_to_float32(factor) for factor in prolongation]
        self.restriction = [factor.T for factor in self.prolongation]

    def compute_residual(self, b: Vector, x: Vector) -> Vector:
        product = self.matrix @ x
        return np.subtract(b, product, out=product)

    def apply_smoother(self, b: Vector, x: Vector, steps: Sequence[Array]) -> None:
        for step in steps:
            correction = self.compute_residual(b, x)
            correction *= step
            x += correction


def sum_absolute_rows(matrix: SparseMatrix) -> Vector:
    """Return Σⱼ |aᵢⱼ| for a symmetric matrix."""
    if isinstance(matrix, dia_array):
        total = np.abs(matrix.data[0])
        for diagonal in matrix.data[1:]:
            total += np.abs(diagonal)
        return total
    return np.add.reduceat(np.abs(matrix.data), matrix.indptr[:-1])


def convert_to_float32(matrix: SparseMatrix, scale: float = 1.0) -> SparseMatrix:
    data = np.multiply(matrix.data, scale, out=np.empty(matrix.data.shape, np.float32))
    if isinstance(matrix, dia_array):
        return dia_array((data, matrix.offsets), shape=matrix.shape)
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _compute_chebyshev_steps(inverse_radii: Array, low: float) -> list[Array]:
    """Return two Jacobi steps whose product damps the eigenvalues in [low, 1]."""
    roots = [(1 + low + sign * (1 - low) * 0.5**0.5) / 2 for sign in (1, -1)]
    return [inverse_radii / root for root in roots]


def estimate_spectral_radius(matrix: Operator, inverse_diagonal: Vector) -> float:
    """Return the largest eigenvalue of D⁻¹A for a single-precision `matrix`, by Lanczos steps."""
    root = np.sqrt(inverse_diagonal).astype(np.float32)
    vector = np.random.default_rng(0).random(root.size, np.float32) - 0.5
    previous, tridiagonal = np.zeros_like(vector), np.zeros((_LANCZOS_STEP_COUNT,) * 2)
    for k in range(_LANCZOS_STEP_COUNT):
        norm = compute_dot(vector, vector) ** 0.5 or 1.0
        vector /= norm
        product = root * (matrix @ (root * vector))
        tridiagonal[k, k - 1], tridiagonal[k, k] = norm, compute_dot(product, vector)
        product -= float(tridiagonal[k, k]) * vector + norm * previous
        previous, vector = vector, product
    return float(np.linalg.eigvalsh(tridiagonal, "L")[-1]) or 1.0


def build_chebyshev_level(
    matrix: Operator, inverse_radii: Vector, prolongation: csr_array
) -> MultigridLevel:
    """Return a level, given `inverse_radii`, the inverse diagonal over its spectral radius."""
    weights = (inverse_radii / _EIGENVALUE_MARGIN).astype(np.float32)
    return MultigridLevel(
        matrix, _compute_chebyshev_steps(weights, _VECTOR_SMOOTHED_FRACTION), [prolongation]
    )


def factorize_coarsest(matrix: SparseMatrix, scale: float) -> Preconditioner:
    return qdldl.Solver(triu(matrix, format="csc") * scale, upper=True).solve


def build_scalar_cycle(
    hierarchy: Sequence[tuple[SparseMatrix, Sequence[csr_array]]], coarsest: SparseMatrix
) -> VCycle:
    """Return a cycle for (matrix, prolongation) pairs. Absolute row sums bound each spectrum."""
    scale, levels = 1 / float((hierarchy[0][0] if hierarchy else coarsest).diagonal().max()), []
    for matrix, prolongation in hierarchy:
        single = convert_to_float32(matrix, scale)
        steps = _compute_chebyshev_steps(1 / sum_absolute_rows(single), _SCALAR_SMOOTHED_FRACTION)
        levels.append(MultigridLevel(single, steps, prolongation))
    return VCycle(levels, factorize_coarsest(coarsest, scale), scale)


class VCycle:
    """A multigrid preconditioner for a matrix, of which the first level is `scale` times.

    The cycle is memory-bound, so it runs in single precision. The Galerkin products, the coarsest
    solve and the outer iteration use double precision.
    """

    def __init__(
        self, levels: Sequence[MultigridLevel], solve_coarsest: Preconditioner, scale: float
    ) -> None:
        self.levels, self._solve_coarsest, self.scale = levels, solve_coarsest, scale

    def __call__(self, r: Vector) -> Vector:
        size = max(float(r.max()), -float(r.min())) or 1.0
        b = np.multiply(r, 1 / size, out=np.empty(r.size, np.float32))
        return np.multiply(self._apply_cycle(0, b), size * self.scale, dtype=np.float64)

    def _apply_cycle(self, depth: int, b: Array) -> Array:
        if depth == len(self.levels):
            return self._solve_coarsest(b).astype(np.float32)
        level = self.levels[depth]
        x = level.steps[0] * b
        level.apply_smoother(b, x, level.steps[1:])
        coarse = level.compute_residual(b, x)
        for factor in level.restriction:
            coarse = factor @ coarse
        correction = self._apply_cycle(depth + 1, coarse)
        for factor in reversed(level.prolongation):
            correction = factor @ correction
        x += correction
        level.apply_smoother(b, x, level.steps[::-1])
        return x
