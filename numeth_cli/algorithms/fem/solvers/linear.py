"""Direct and multigrid solvers for symmetric systems with homogeneous Dirichlet constraints."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from numeth_cli.algorithms.fem.core.spaces import (
    FunctionSpace,
    StructuredFunctionSpace,
    UnstructuredFunctionSpace,
)
from numeth_cli.algorithms.fem.core.sparsity import CsrSparsityPattern, SparseMatrix
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.solvers.algebraic_multigrid import build_amg_cycle
from numeth_cli.algorithms.fem.solvers.direct import LdlFactorization
from numeth_cli.algorithms.fem.solvers.geometric_multigrid import (
    build_geometric_cycle,
    build_low_order_matrix,
)
from numeth_cli.algorithms.fem.solvers.krylov import (
    MAX_FINAL_ITERATION_COUNT,
    FallbackSolver,
    SolverStage,
    compute_dot,
)
from numeth_cli.algorithms.fem.solvers.multigrid import sum_absolute_rows
from numeth_cli.arrays import Indices, Vector
from numeth_cli.errors import RunError

TOLERANCE = 1e-10  # of an iterative solve: the error's energy norm, relative to the solution's
_MAX_BACKWARD_ERROR = 1e-8
_MAX_CG_ITERATIONS = 120  # before the next preconditioner is tried
_MAX_LU_DOF_COUNT = {1: np.inf, 2: 2_000_000, 3: 150_000}  # by dimension
# Couplings across right angles are exactly zero, and omitting them is faster on a grid. On other
# meshes they vary between matrices, and reordering would cost more than it saves.
_MAX_NONZERO_FRACTION = 0.85
_SUPERLU_OPTIONS = {"diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}
_SINGULAR_MESSAGE = (
    "the linear system is singular or ill-conditioned. Check that a negative `reaction` does not "
    "cancel the diffusion term, and that `boundaries` has a Dirichlet, Robin or radiation condition"
)


class LinearSolver(ABC):
    name: str

    def __init__(self, space: FunctionSpace, dirichlet_dofs: Indices) -> None:
        self.space, self.dirichlet_dofs = space, dirichlet_dofs
        self.is_free = np.ones(space.dof_count, dtype=bool)
        self.is_free[dirichlet_dofs] = False
        self.iterations = 0

    @abstractmethod
    def set_matrix(self, entries: Vector) -> None:
        """Factorise or precondition the matrix with these sparsity-pattern `entries`."""

    @abstractmethod
    def solve(self, b: Vector, tolerance: float = TOLERANCE, u: Vector | None = None) -> Vector:
        """Return A⁻¹b. `b` and the result are zero at the Dirichlet nodes.

        If the result is a correction to `u`, `tolerance` is relative to the energy norm of `u`.
        """

    @abstractmethod
    def apply_preconditioner(self, b: Vector) -> Vector:
        """Return an approximation to A⁻¹b."""

    @abstractmethod
    def _get_matrix(self) -> SparseMatrix: ...

    def compute_backward_error(self, b: Vector, x: Vector, u: Vector) -> float:
        """‖b − Ax‖ / (‖A‖‖u‖ + ‖b‖) in the maximum norm, where x is the last correction to u."""
        matrix = self._get_matrix()
        residual = b - matrix @ x
        residual[self.dirichlet_dofs] = 0
        scale = sum_absolute_rows(matrix).max() * np.abs(u).max() + np.abs(b).max()
        error = float(np.abs(residual).max() / scale) if scale != 0 else 0.0
        if not error < _MAX_BACKWARD_ERROR:
            raise RunError(_SINGULAR_MESSAGE)
        return error


class DirectSolver(LinearSolver):
    name = "sparse LDLᵀ"

    def __init__(self, space: UnstructuredFunctionSpace, dirichlet_dofs: Indices) -> None:
        super().__init__(space, dirichlet_dofs)
        self._pattern: CsrSparsityPattern = space.pattern
        self._is_free_edge = self.is_free[space.pattern.rows] & self.is_free[space.pattern.columns]
        self._factored_sparsity: Mask | None = None

    def set_matrix(self, entries: Vector) -> None:
        self._entries = entries
        is_nonzero = self._is_free_edge & (entries[self._pattern.n :] != 0)
        if np.count_nonzero(is_nonzero) > _MAX_NONZERO_FRACTION * np.count_nonzero(
            self._is_free_edge
        ):
            is_nonzero = self._is_free_edge
        previous = self._factored_sparsity
        if previous is None or not np.array_equal(is_nonzero, previous):
            self._factors = LdlFactorization(self._pattern, self.is_free, is_nonzero)
            self._factored_sparsity = is_nonzero
        try:
            self._factors.update(entries)
        except (ValueError, RuntimeError) as error:
            raise RunError(_SINGULAR_MESSAGE) from error

    def solve(self, b: Vector, tolerance: float = TOLERANCE, u: Vector | None = None) -> Vector:
        return self._factors.solve(b)

    def apply_preconditioner(self, b: Vector) -> Vector:
        return self._factors.solve(b)

    def _get_matrix(self) -> SparseMatrix:
        return self._pattern.build_matrix(self._entries)


class MultigridSolver(LinearSolver):
    """Preconditioned conjugate gradients, with fallback to more robust preconditioners."""

    def set_matrix(self, entries: Vector) -> None:
        space = self.space
        self._constrained_matrix = low_order = space.pattern.build_matrix(entries)
        if isinstance(space, StructuredFunctionSpace) and space.degree == 2:
            low_order = build_low_order_matrix(self._constrained_matrix, space.shape, self.is_free)
        space.pattern.apply_dirichlet_constraints(self._constrained_matrix, self.dirichlet_dofs)
        stages = self._iter_stages(low_order)
        self._solver = FallbackSolver(self._constrained_matrix, stages, _SINGULAR_MESSAGE)
        self.name = self._solver.name

    def _iter_stages(self, low_order: SparseMatrix) -> Iterator[SolverStage]:
        space, matrix = self.space, self._constrained_matrix
        if isinstance(space, StructuredFunctionSpace):
            cycle = build_geometric_cycle(low_order, space.axes, self.is_free)
            yield SolverStage("geometric multigrid", cycle, _MAX_CG_ITERATIONS)
            cycle = build_amg_cycle(low_order.tocsr(), self.is_free, classical=True)
        else:
            cycle = build_amg_cycle(
                matrix, self.is_free, space.parents if space.degree == 2 else None
            )
        yield SolverStage("algebraic multigrid", cycle, _MAX_CG_ITERATIONS)
        if space.dof_count > _MAX_LU_DOF_COUNT[space.mesh.dim]:
            yield SolverStage("algebraic multigrid", cycle, MAX_FINAL_ITERATION_COUNT)
        else:
            from scipy.sparse.linalg import splu

            factors = splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", **_SUPERLU_OPTIONS)
            yield SolverStage("sparse LU", factors.solve, 0)

    def solve(self, b: Vector, tolerance: float = TOLERANCE, u: Vector | None = None) -> Vector:
        solver, previous_count = self._solver, self._solver.iterations
        energy = 0.0 if u is None else compute_dot(u * self.is_free, solver.matrix @ u)
        x = solver.run_iterations(b, tolerance, energy)
        self.name = solver.name
        self.iterations += solver.iterations - previous_count
        return x

    def apply_preconditioner(self, b: Vector) -> Vector:
        self.iterations += 1
        return self._solver.stage.precondition(b)

    def _get_matrix(self) -> SparseMatrix:
        return self._constrained_matrix
