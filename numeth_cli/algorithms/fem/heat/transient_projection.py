"""Krylov projection of linear transients with constant matrices.

A stage maps the increment v of u to  T v + Σ θ_p(t) w_p,  where T = (M + τA)⁻¹M has norm at most
1. All stages lie in the block Krylov space of T and the w_p, so they act on a few coefficients.
T is applied to a basis vector only when its coefficient becomes significant.
"""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.fem.core.assembly import AffineTerm
from numeth_cli.algorithms.fem.heat.implicit_solver import ImplicitStage, StageSolver
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.arrays import Vector
from numeth_cli.formula import Formula

_TOLERANCE = 1e-11  # of a stage, relative to the change in u
_ESTIMATE_TOLERANCE = 1e-3  # of the filtered error estimate
_DEFLATION_TOLERANCE = 1e-13  # relative norm of a vector's component outside the basis
# Below these sizes, full-order stages are faster.
_MIN_NODE_COUNT = 2000
_MIN_STEP_COUNT = 25  # for each w_p
_MAX_DRIFT = 1e-8  # from round-off in T, accumulated over the steps
_MAX_BASIS_SIZE, _MAX_BASIS_ENTRY_COUNT = 400, 100_000_000

Forcing = tuple[Formula, Vector, Vector]  # θ(t), and the load and the fixed values that it scales


class SubspaceExhaustedError(Exception):
    """The subspace cannot represent a stage; the step must be repeated at full order."""


class KrylovStageSolver:
    """Solves stages as `StageSolver` does, on coefficients in an M-orthonormal basis."""

    def __init__(
        self,
        stage_solver: StageSolver,
        initial_u: Vector,
        forcings: Sequence[Forcing],
        step_count: int,
    ) -> None:
        self.system, self._stage_solver = stage_solver.system, stage_solver
        self._initial_u, self._forcings, self._step_count = initial_u, forcings, step_count
        self.max_basis_size = size = min(_MAX_BASIS_SIZE, _MAX_BASIS_ENTRY_COUNT // initial_u.size)
        self._basis, self._basis_size = np.empty((size, initial_u.size)), 0
        self._images = np.zeros((size, size))  # row i is T applied to basis vector i
        self._is_image_pending = np.ones(size, dtype=bool)
        self._mass = self.system.get_cached_matrix("M", self.system.assemble_mass(0.0, None))
        self._forced_responses: list[Vector] = []

    @classmethod
    def try_create(
        cls, stage_solver: StageSolver, initial_u: Vector, step_count: int
    ) -> KrylovStageSolver | None:
        system = stage_solver.system
        if (
            initial_u.size < _MIN_NODE_COUNT
            or step_count < _MIN_STEP_COUNT
            or system.operator_sum.state_dependent_terms
            or system.mass_sum.state_dependent_terms
        ):
            return None
        zero, lifts = np.zeros(initial_u.size), system.decompose_dirichlet_values(frozenset("t"))
        if lifts is None:
            return None
        forcings = [(weight, zero, lift) for weight, lift in lifts if "t" in weight.names]
        for item in system.load_sum.state_dependent_terms:
            if not isinstance(item, AffineTerm):
                return None
            pairs = zip(item.products, item.parts, strict=True)
            forcings += [(p.scalar, part, zero) for p, part in pairs if "t" in p.scalar.names]
        is_beneficial = step_count >= _MIN_STEP_COUNT * (1 + len(forcings))
        return cls(stage_solver, initial_u, forcings, step_count) if is_beneficial else None

    def reduce_state(self, state: FieldState) -> FieldState:
        """Return the coefficients of the subspace's initial `state`."""
        rate = None if state.rate is None else self._project_and_extend(state.rate)
        return FieldState(np.zeros(self.max_basis_size), state.t, rate)

    def expand_step(self, state: FieldState, error: Vector) -> tuple[FieldState, Vector]:
        assert state.rate is not None
        count = self._basis_size
        u, rate, error = np.array([state.u, state.rate, error])[:, :count] @ self._basis[:count]
        return FieldState(self._initial_u + u, state.t, rate), error

    def solve(self, stage: ImplicitStage, guess: Vector) -> FieldState:
        assert stage.u_history is not None
        if not self._forced_responses:
            self._initialize_responses(stage)
        weights = self._evaluate_weights(stage.t) - self._first_weights
        if not np.isfinite(weights).all():
            raise SubspaceExhaustedError
        image = self._apply_propagator(stage.u_history, stage.tau, _TOLERANCE)
        return stage.build_state(image + np.append(1, weights) @ self._forced_responses)

    def filter_error(self, v: Vector, state: FieldState, tau: float) -> Vector:
        return self._apply_propagator(v, tau, _ESTIMATE_TOLERANCE)

    def _apply_propagator(self, v: Vector, tau: float, tolerance: float) -> Vector:
        """T v, without the coefficients of v that are below `tolerance` and have no image yet."""
        is_needed = np.abs(v) > tolerance * np.linalg.norm(v)
        for index in np.flatnonzero(is_needed & self._is_image_pending).tolist():
            image = self._solve_free_dofs(self._mass @ self._basis[index] / tau)
            self._images[index] = self._project_and_extend(image)
            self._is_image_pending[index] = False
        return v @ self._images

    def _initialize_responses(self, stage: ImplicitStage) -> None:
        """Set w₀ to a full-order stage's increment, and w_p to the response to each forcing."""
        system, solver, u = self.system, self._stage_solver, self._initial_u
        responses = [solver.solve(ImplicitStage(stage.t, u, stage.tau), u).u - u]
        max_round_off = _MAX_DRIFT / self._step_count
        if solver.is_badly_scaled or solver.estimate_diagonal_round_off() > max_round_off:
            raise SubspaceExhaustedError
        stiffness = system.get_cached_matrix("A", system.assemble_operator(0.0, None))
        for _, load, lift in self._forcings:
            lift_load = stiffness @ lift + self._mass @ lift / stage.tau
            responses.append(lift + self._solve_free_dofs(load - lift_load))
        self._first_weights = self._evaluate_weights(stage.t)
        self._forced_responses = [self._project_and_extend(response) for response in responses]

    def _evaluate_weights(self, t: float) -> Vector:
        values = self.system.get_variables(t)
        return np.array([weight(values) for weight, _, _ in self._forcings], dtype=float)

    def _solve_free_dofs(self, b: Vector) -> Vector:
        return self._stage_solver.solver.solve(b * self._stage_solver.solver.is_free, _TOLERANCE)

    def _project_and_extend(self, v: Vector) -> Vector:
        """Return the coefficients of `v`, appending its Gram–Schmidt remainder to the basis."""
        if self._basis_size == self.max_basis_size:
            raise SubspaceExhaustedError
        basis, coefficients = self._basis[: self._basis_size], np.zeros(self.max_basis_size)
        for _ in range(2):
            projections = basis @ (self._mass @ v)
            v = v - projections @ basis
            coefficients[: self._basis_size] += projections
        norm = np.sqrt(v @ (self._mass @ v))
        if norm > _DEFLATION_TOLERANCE * np.linalg.norm(coefficients):
            self._basis[self._basis_size], coefficients[self._basis_size] = v / norm, norm
            self._basis_size += 1
        return coefficients
