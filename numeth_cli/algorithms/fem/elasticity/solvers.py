"""Static and modal solvers for an elastic system."""

import numpy as np

from numeth_cli.algorithms.fem.core.sparsity import SparseMatrix
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.heat.implicit_solver import EPSILON
from numeth_cli.algorithms.fem.solvers.direct import LdlFactorization
from numeth_cli.algorithms.fem.solvers.linear import TOLERANCE, LinearSolver
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import RunError

MAX_ROUND_OFF = 1e-7  # estimated relative error of the strain energy, above which it is refined
_MAX_REFINEMENT_COUNT, _REFINEMENT_TOLERANCE = 30, 1e-9
_MAX_EIGENVALUE_CORRECTION = 0.01  # relative; the error that remains is about its square
_RELATIVE_SHIFT = 1e-10  # of the mean eigenvalue; it makes a free body's matrix definite
_EXTRA_MODE_COUNT = 3  # so that Lanczos finds each copy of a repeated eigenvalue
_MAX_DENSE_SIZE = 200
_LANCZOS_TOLERANCE = 1e-12


class AssembledSolver(LinearSolver):
    """Sparse factorisation of the assembled stiffness matrix."""

    name = "sparse LDLᵀ"

    def __init__(self, system: ElasticSystem) -> None:
        self.system, self.space, self.dirichlet_dofs = system, system.space, system.dirichlet_dofs
        self.is_free = np.ones(system.dof_count, dtype=bool)
        self.is_free[self.dirichlet_dofs] = False
        self.iterations = 0
        self._entries: Vector | None = None
        self._factors: LdlFactorization | None = None

    def update_stiffness(self) -> None:
        """Prepare for the system's current parameters."""
        self.set_matrix(self.system.assemble_operator(0.0, None))

    def set_matrix(self, entries: Vector) -> None:
        if self._factors is None:
            pattern, is_free = self.system.pattern, self.is_free
            is_free_edge = is_free[pattern.rows] & is_free[pattern.columns]
            self._factors = LdlFactorization(pattern, is_free, is_free_edge)
        if entries is not self._entries:
            self._entries = None
            try:
                self._factors.update(entries)
            except (ValueError, RuntimeError) as error:
                raise create_round_off_error() from error
            self._entries = entries

    def solve(self, b: Vector, tolerance: float = TOLERANCE, u: Vector | None = None) -> Vector:
        assert self._factors is not None and self._entries is not None
        return self._factors.solve(b)

    def apply_preconditioner(self, b: Vector) -> Vector:
        return self.solve(b)

    def _get_matrix(self) -> SparseMatrix:
        assert self._entries is not None
        return self.system.get_cached_matrix("A", self._entries)

    def multiply(self, u: Vector) -> Vector:
        """Return K u without constraints."""
        return self._get_matrix() @ u

    def check_solution(self, b: Vector, x: Vector) -> float:
        """Return the backward error."""
        return self.compute_backward_error(b, x, x)

    def is_inexact(self, b: Vector, x: Vector) -> bool:
        """Return whether rounding in the assembled matrix, if any, matters to the solution `x`."""
        if self._entries is None:
            return False
        return not EPSILON * (self._entries[: x.size] @ x**2) <= MAX_ROUND_OFF * (b @ x)

    def refine_solution(self, load: Vector, u: Vector) -> Vector:
        """Iterative refinement, with residuals that avoid the assembled matrix."""
        for _ in range(_MAX_REFINEMENT_COUNT):
            correction = self.solve((load - self.system.compute_internal_forces(u)) * self.is_free)
            u = u + correction
            if np.abs(correction).max() <= _REFINEMENT_TOLERANCE * np.abs(u).max():
                return u
        raise create_round_off_error()

    def find_modes(self, count: int, rigid_motions: Matrix) -> tuple[Vector, Matrix]:
        """Return the lowest ω², rigid motions included, and mass-normalised modes as rows."""
        system, rigid_count = self.system, len(rigid_motions)
        stiffness, mass = system.assemble_operator(0.0, None), system.assemble_mass(0.0, None)
        mass_matrix, n = system.pattern.build_matrix(mass), system.dof_count
        gram = rigid_motions @ (mass_matrix @ rigid_motions.T)
        rigid = np.linalg.solve(np.linalg.cholesky(gram), rigid_motions)
        if count <= rigid_count:
            return np.zeros(count), rigid[:count]
        shift = _RELATIVE_SHIFT * stiffness[:n].sum() / mass[:n].sum() if rigid_count else 0.0
        self.set_matrix(stiffness + shift * mass if shift else stiffness)
        values, modes = self._find_elastic_modes(mass_matrix, rigid, count - rigid_count)
        values = values - shift
        for i in np.flatnonzero(EPSILON * (modes**2 @ stiffness[:n]) > MAX_ROUND_OFF * values):
            quotient = modes[i] @ system.compute_internal_forces(modes[i])  # Rayleigh's
            if not abs(values[i] - quotient) <= _MAX_EIGENVALUE_CORRECTION * quotient:
                raise create_round_off_error()
            values[i] = quotient
        order = np.argsort(values, kind="stable")
        return np.append(np.zeros(rigid_count), values[order]), np.vstack([rigid, modes[order]])

    def _find_elastic_modes(
        self, mass: SparseMatrix, rigid: Matrix, count: int
    ) -> tuple[Vector, Matrix]:
        """Shift-invert Lanczos in the mass-orthogonal complement of `rigid`."""
        from scipy.linalg import eigh
        from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

        free = np.flatnonzero(self.is_free)
        stiffness, free_mass = (a.tocsr()[free][:, free] for a in (self._get_matrix(), mass))
        momenta, padded_count = (mass @ rigid.T).T, count + _EXTRA_MODE_COUNT

        def apply_inverse(free_load: Vector) -> Vector:
            self.iterations += 1
            load = np.zeros(self.is_free.size)
            load[free] = free_load
            x = self.solve(load - (rigid @ load) @ momenta)
            return (x - (momenta @ x) @ rigid)[free]

        if free.size < max(_MAX_DENSE_SIZE, 3 * (padded_count + len(rigid))):
            indices = [len(rigid), len(rigid) + count - 1]
            values, vectors = eigh(
                stiffness.toarray(), free_mass.toarray(), subset_by_index=indices
            )
        else:
            scale = (
                stiffness.trace() / free_mass.trace()
            )  # ARPACK's tolerance has an absolute floor
            inverse = LinearOperator(
                stiffness.shape, matvec=lambda b: scale * apply_inverse(b), dtype=float
            )
            start = np.random.default_rng(0).standard_normal(free.size)
            try:
                values, vectors = eigsh(
                    stiffness, padded_count, free_mass, 0.0, v0=start, OPinv=inverse,
                    tol=_LANCZOS_TOLERANCE,
                )  # fmt: skip
            except ArpackError as error:
                raise RunError(f"the eigenvalue solver did not converge: {error}") from None
            values = scale * values
        order, modes = np.argsort(values)[:count], np.zeros((count, self.is_free.size))
        modes[:, free] = vectors.T[order]
        return values[order], modes


def create_round_off_error() -> RunError:
    return RunError(
        "round-off dominates the solution. Check for a `youngs_modulus` that is negligible "
        "relative to the others, a `poisson_ratio` too near 0.5, or an extremely slender body."
    )
