"""The lowest eigenpairs of K x = λ M x, by LOBPCG with soft locking."""

import numpy as np
from scipy.sparse import csr_array

from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.solvers.krylov import FallbackSolver
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.errors import require_memory

_TOLERANCE = 1e-8  # on each eigenvalue's estimated relative error
_MIN_GUARD_COUNT, _GUARD_FRACTION = 3, 0.25  # further vectors, which widen the spectral gap
_MAX_ITERATION_COUNT = 30  # before the next preconditioner is tried
_RANK_TOLERANCE = 1e-12  # of a Gram matrix with unit diagonal
_BYTES_PER_BLOCK_ENTRY = 160


def find_lowest_modes(
    solver: FallbackSolver, mass: csr_array, is_free: Mask, null_space: Matrix, count: int
) -> tuple[Vector, Matrix]:
    """Return the `count` lowest eigenvalues, and M-orthonormal eigenvectors as rows.

    `solver` provides K and its preconditioners, and the rows of `null_space` span its null space.
    `mass` is the matrix of one component.
    """
    rigid = _orthonormalize_gram(null_space @ _multiply_mass(mass, null_space).T) @ null_space
    if (elastic_count := count - len(rigid)) <= 0:
        return np.zeros(count), rigid[:count]
    guard_count = max(_MIN_GUARD_COUNT, int(_GUARD_FRACTION * elastic_count))
    size = min(elastic_count + guard_count, int(is_free.sum()) - len(rigid))
    require_memory(
        _BYTES_PER_BLOCK_ENTRY * size * is_free.size, f"{count} modes of this mesh", "modes"
    )
    iteration = _Lobpcg(solver, mass, is_free, rigid, size)
    while not iteration.run_iterations(elastic_count):
        solver.select_next_stage()
    eigenvalues = np.append(np.zeros(len(rigid)), iteration.eigenvalues[:elastic_count])
    return eigenvalues, np.vstack([rigid, iteration.basis[0, :elastic_count]])


def _multiply_mass(mass: csr_array, rows: Matrix) -> Matrix:
    columns = np.ascontiguousarray(rows.reshape(-1, mass.shape[0]).T)
    return np.ascontiguousarray((mass @ columns).T).reshape(rows.shape)


def _orthonormalize_gram(gram: Matrix) -> Matrix:
    """Return combinations C of the vectors, without dependent ones, such that C G Cᵀ = I."""
    scales = 1 / np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(scales[:, None] * gram * scales)
    is_kept = values > _RANK_TOLERANCE
    return (vectors[:, is_kept] / np.sqrt(values[is_kept])).T * scales


class _Lobpcg:
    """`basis` holds the rows X, then P and W, with their products with K and with M."""

    def __init__(
        self,
        solver: FallbackSolver,
        mass: csr_array,
        is_free: Mask,
        rigid: Matrix,
        size: int,
    ) -> None:
        self._solver, self._mass, self._is_free, self._size = solver, mass, is_free, size
        self._rigid, self._rigid_inertia = rigid, _multiply_mass(mass, rigid)
        self.basis = np.empty((3, 3 * size, is_free.size))
        start = np.random.default_rng(0).standard_normal((size, is_free.size)) * is_free
        self._store_directions(0, start)
        self.eigenvalues = np.zeros(size)
        self._row_count = self._project_onto_basis(size, np.empty(0, dtype=np.intp))

    def run_iterations(self, mode_count: int) -> bool:
        """Iterate with the solver's current preconditioner; return whether the modes converged."""
        stage, size, (_, kx, mx) = self._solver.stage, self._size, self.basis
        active, tested_values = np.arange(size), self.eigenvalues.copy()
        for _ in range(max(_MAX_ITERATION_COUNT, stage.max_iterations // size)):
            residuals = kx[active] - self.eigenvalues[active, None] * mx[active]
            directions = np.array([stage.precondition(residual) for residual in residuals])
            directions -= (directions @ self._rigid_inertia.T) @ self._rigid
            # r·K⁻¹r estimates the error of a Rayleigh quotient.
            errors = np.abs(np.einsum("ij,ij->i", residuals, directions))
            is_open = ~(errors <= _TOLERANCE * self.eigenvalues[active])
            if not is_open[active < mode_count].any():
                return True
            tested_values[active] = self.eigenvalues[active]
            active = active[is_open]
            self._solver.iterations += 1
            self._store_directions(self._row_count, directions[is_open])
            self._row_count = self._project_onto_basis(self._row_count + active.size, active)
            # A newly found mode shifts the indices, so a locked one whose value moves is unlocked.
            has_moved = tested_values - self.eigenvalues > _TOLERANCE * self.eigenvalues
            active = np.union1d(active, np.flatnonzero(has_moved))
        return False

    def _store_directions(self, start: int, directions: Matrix) -> None:
        x, kx, mx = self.basis[:, start : start + len(directions)]
        x[:] = directions
        if start == 0 and len(self._rigid):
            x -= (x @ self._rigid_inertia.T) @ self._rigid
        for row, product in zip(x, kx, strict=True):
            product[:] = self._solver.matrix @ row
        np.multiply(_multiply_mass(self._mass, x), self._is_free, out=mx)

    def _project_onto_basis(self, row_count: int, active: Array) -> int:
        """Replace X by the Ritz vectors and P by the `active` steps; return their row count."""
        size, (x, kx, mx) = self._size, self.basis[:, :row_count]
        stiffness, mass = x @ kx.T, x @ mx.T
        # The inverted pencil resolves the lowest eigenvalues beside directions of high energy.
        shift = self.eigenvalues[-1]
        combinations = _orthonormalize_gram(stiffness + shift * mass)
        inverses, vectors = np.linalg.eigh(combinations @ mass @ combinations.T)
        inverses, vectors = inverses[::-1][:size], vectors[:, ::-1][:, :size]
        ritz = (vectors / np.sqrt(inverses)).T @ combinations
        self.eigenvalues = np.maximum(1 / inverses - shift, 0)
        steps = ritz[active]
        steps[:, :size] = 0
        for rows in self.basis:
            rows[: size + len(steps)] = np.vstack([ritz, steps]) @ rows[:row_count]
        return size + len(steps)
