"""Solution of a steady state or an implicit time-step stage, by damped Newton if nonlinear."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import CoefficientRangeError
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState, RigidModeError
from numeth_cli.algorithms.fem.solvers.krylov import compute_dot, solve_gcr
from numeth_cli.algorithms.fem.solvers.linear import TOLERANCE, LinearSolver
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError

EPSILON = float(np.finfo(float).eps)
# Relative tolerances of the linear solves.
_NEWTON_STEP_TOLERANCE = 1e-5
_ESTIMATE_TOLERANCE = 1e-3  # for initial guesses, error estimates and iterative refinement
_MAX_GCR_ITERATIONS = 60
# Newton's method.
_MIN_DAMPING = 1e-4
_ARMIJO_FRACTION = 0.1  # of the predicted decrease of the residual
_FAST_CONTRACTION, _STALLED_CONTRACTION = 0.5, 0.9  # ratios of consecutive step norms
_STAGNATION_TOLERANCE = 1e-6  # relative step below which round-off dominates the line search
_EQUILIBRIUM_DISTANCES = 1e-6 * 2.0 ** np.arange(60)  # relative to the initial level
# A large Robin coefficient makes a few rows dominate every norm.
_MAX_DIAGONAL_RATIO = 1e6
_DOMINANT_ROW_SUM = 0.9  # relative to the diagonal


@dataclass(frozen=True)
class NewtonOptions:
    tolerance: float = 1e-9
    max_iterations: int = 50


@dataclass(frozen=True)
class ImplicitStage:
    """The equation for u at time t with ∂u/∂t = (u − u_history)/τ; steady without `u_history`."""

    t: float = 0.0
    u_history: Vector | None = None
    tau: float = np.inf

    def build_state(self, u: Vector) -> FieldState:
        rate = None if self.u_history is None else (u - self.u_history) / self.tau
        return FieldState(u, self.t, rate)


@dataclass(frozen=True)
class _NewtonIterate:
    state: FieldState
    operator: Vector
    mass: Vector | None
    residual: Vector


class StageSolver:
    def __init__(self, system: DiscreteSystem, solver: LinearSolver, newton: NewtonOptions) -> None:
        self.system, self.solver, self.newton = system, solver, newton
        self.backward_error = 0.0  # maximum over the solves with a new matrix and the final solve
        self.newton_iterations = 0
        self.round_off = 0.0  # estimated relative rounding error of a steady solve
        self.last_time = np.inf
        self.is_badly_scaled = False
        self._diagonal: Vector = np.empty(0)
        self._prepared: tuple[Vector | None, Vector | None, float] = (None, None, 0.0)

    def solve_steady(self, guess: Vector) -> FieldState:
        try:
            return self.solve(ImplicitStage(), guess)
        except RunError, RigidModeError:
            if not self.system.problem.is_nonlinear or self.system.dirichlet_dofs.size:
                raise
            if (level := self._find_equilibrium_level(float(guess.mean()))) is None:
                raise
        return self.solve(ImplicitStage(), np.full(guess.size, level))

    def _find_equilibrium_level(self, start: float) -> float | None:
        """Bracket a uniform u with zero net heat gain, by doubling the distance from `start`."""

        def compute_net_gain(level: float) -> float:
            state = FieldState(np.full(self.system.space.dof_count, level))
            with np.errstate(all="ignore"):
                return -float(self.system.compute_residual(state).sum())

        with suppress(CoefficientRangeError):
            direction, near = np.sign(compute_net_gain(start)), start
            for distance in (abs(start) or 1.0) * _EQUILIBRIUM_DISTANCES:
                far = start + direction * distance
                if compute_net_gain(far) * direction < 0:
                    return float(near + far) / 2
                near = far
        return None

    def solve(self, stage: ImplicitStage, guess: Vector) -> FieldState:
        if self.system.problem.is_nonlinear:
            return self._solve_nonlinear(stage, guess)
        system, u = self.system, guess.copy()
        u[system.dirichlet_dofs] = system.evaluate_dirichlet_values(stage.t)
        iterate = self._evaluate_iterate(stage, u)
        operator, mass, tau = self._prepared
        is_new = operator is not iterate.operator or mass is not iterate.mass or tau != stage.tau
        if is_new:
            self._prepared = iterate.operator, iterate.mass, stage.tau
            self._prepare_solver(stage, _build_secant_matrix(iterate, stage))
        if self.is_badly_scaled and stage.u_history is not None:  # solve the dominant rows first
            u += self.solver.solve(-iterate.residual)
            iterate = self._evaluate_iterate(stage, u)
        b = np.negative(iterate.residual, out=iterate.residual)
        reference = None if stage.u_history is None or self.is_badly_scaled else u
        correction = self.solver.solve(b, TOLERANCE, reference)
        u += correction
        if stage.u_history is None:  # energy of the diagonal's rounding error, over that of u
            diagonal = iterate.operator[: u.size]
            noise = EPSILON * np.einsum("i,i,i->", diagonal, correction, correction)
            self.round_off = abs(noise / (compute_dot(b, correction) or np.inf))
            if u[system.dirichlet_dofs].any():  # their jump to the zero guess inflates the energy
                self.round_off = max(self.round_off, self.estimate_diagonal_round_off())
        if is_new or stage.t == self.last_time:
            error = self.solver.compute_backward_error(b, correction, u)
            if error > TOLERANCE / 2:  # one step of iterative refinement
                b = -self._evaluate_iterate(stage, u).residual
                u += (correction := self.solver.solve(b, _ESTIMATE_TOLERANCE))
                error = self.solver.compute_backward_error(b, correction, u)
            self.backward_error = max(self.backward_error, error)
        return stage.build_state(u)

    def filter_error(self, v: Vector, state: FieldState, tau: float) -> Vector:
        """(M + τA)⁻¹M v at the free nodes, with the matrix of the stage that gave `state`."""
        mass = self.system.get_cached_matrix("M", self.system.assemble_mass(state.t, state.u))
        return self.solver.solve(mass @ v * self.solver.is_free / tau, _ESTIMATE_TOLERANCE)

    def estimate_diagonal_round_off(self) -> float:
        """The relative change in u from rounding the diagonal of the last linear stage's A."""
        operator, solver = self._prepared[0], self.solver
        assert operator is not None
        diagonal_errors = EPSILON / 2 * operator[: solver.space.dof_count] * solver.is_free
        return float(np.abs(solver.apply_preconditioner(diagonal_errors)).max())

    def _evaluate_iterate(self, stage: ImplicitStage, u: Vector) -> _NewtonIterate:
        system, state = self.system, stage.build_state(u)
        operator = system.assemble_operator(stage.t, u)
        mass = None if stage.u_history is None else system.assemble_mass(stage.t, u)
        residual = system.compute_residual(state, operator, mass)
        residual[system.dirichlet_dofs] = 0
        return _NewtonIterate(state, operator, mass, residual)

    def _prepare_solver(self, stage: ImplicitStage, entries: Vector) -> None:
        if stage.u_history is None:
            self.system.check_nullspace_constrained(entries)
        self.solver.set_matrix(entries)
        self._diagonal = diagonal = entries[: self.system.space.dof_count]
        self.is_badly_scaled = bool(diagonal.max() > _MAX_DIAGONAL_RATIO * diagonal.min())

    def is_exchange_dominated(self, state: FieldState) -> bool:
        """Return whether reaction or Robin terms dominate the diagonal of any row."""
        return bool(
            (self.system.assemble_row_sums(state) > _DOMINANT_ROW_SUM * self._diagonal).any()
        )

    def _solve_nonlinear(self, stage: ImplicitStage, guess: Vector) -> FieldState:
        """Inexact Newton iteration with an Armijo backtracking line search."""
        system = self.system
        iterate, previous_norm = self._build_initial_iterate(stage, guess), np.nan
        for iteration in range(self.newton.max_iterations):
            self.newton_iterations += 1
            scale = float(np.abs(iterate.state.u).max()) or 1.0
            step = self._compute_newton_step(stage, iterate, is_first=iteration == 0)
            step_norm = float(np.abs(step).max()) / scale
            # With contraction θ, the remaining steps sum to θ/(1 − θ) times this one.
            theta = step_norm / previous_norm
            remaining_error = step_norm * (theta / (1 - theta) if theta < _FAST_CONTRACTION else 1)
            is_stalled = step_norm < _STAGNATION_TOLERANCE and theta > _STALLED_CONTRACTION
            if remaining_error <= self.newton.tolerance or is_stalled:
                final = stage.build_state(iterate.state.u + step)
                if stage.u_history is None:
                    self._update_backward_error(final)
                return final
            if step_norm < _STAGNATION_TOLERANCE:
                damping, iterate = 1.0, self._evaluate_iterate(stage, iterate.state.u + step)
            else:
                damping, iterate = self._backtrack_armijo(stage, iterate, step)
            previous_norm = step_norm if damping == 1 else np.nan
        raise _create_convergence_error(system, stage, f"{self.newton.max_iterations} iterations")

    def _build_initial_iterate(self, stage: ImplicitStage, guess: Vector) -> _NewtonIterate:
        """Impose the Dirichlet values on `guess`; if steady, extend them by one linear solve."""
        system, u = self.system, guess.copy()
        u[system.dirichlet_dofs] = system.evaluate_dirichlet_values(stage.t)
        if stage.u_history is not None or np.array_equal(u, guess):
            return self._evaluate_iterate(stage, u)
        operator = system.assemble_operator(stage.t, guess)
        entries = operator + system.assemble_jacobian_terms(FieldState(guess)).exchange
        self._prepare_solver(stage, entries)
        b = -(system.get_cached_matrix("A", entries) @ (u - guess))
        b[system.dirichlet_dofs] = 0
        return self._evaluate_iterate(stage, u + self.solver.solve(b, _ESTIMATE_TOLERANCE))

    def _compute_newton_step(
        self, stage: ImplicitStage, iterate: _NewtonIterate, *, is_first: bool
    ) -> Vector:
        system, solver, b = self.system, self.solver, -iterate.residual
        jacobian_terms = system.assemble_jacobian_terms(iterate.state)
        symmetric = _build_secant_matrix(iterate, stage) + jacobian_terms.exchange
        self._prepare_solver(stage, symmetric)
        if is_first and self.is_badly_scaled:
            return solver.solve(b, TOLERANCE)
        if jacobian_terms.advection is None:
            return solver.solve(b, _NEWTON_STEP_TOLERANCE)
        advection, skew = jacobian_terms.advection
        jacobian = system.space.pattern.build_matrix(symmetric + advection, skew)
        row_scales = 1 / np.sqrt(np.abs(symmetric[: b.size]))  # equilibrate across materials
        weights = row_scales * solver.is_free
        result = solve_gcr(
            lambda v: weights * (jacobian @ v),
            weights * b,
            lambda r: solver.apply_preconditioner(r / row_scales),
            _NEWTON_STEP_TOLERANCE,
            _MAX_GCR_ITERATIONS,
        )
        return result.x if result.converged else solver.solve(b, _NEWTON_STEP_TOLERANCE)

    def _backtrack_armijo(
        self, stage: ImplicitStage, iterate: _NewtonIterate, step: Vector
    ) -> tuple[float, _NewtonIterate]:
        # The preconditioned residual approximates the error in u, independently of the mesh.
        def compute_residual_norm(candidate: _NewtonIterate) -> float:
            correction = self.solver.apply_preconditioner(candidate.residual)
            return float(np.sqrt(compute_dot(correction, correction)))

        initial_norm, damping = compute_residual_norm(iterate), 1.0
        reason = "the line search found no decrease of the residual"
        while damping >= _MIN_DAMPING:
            try:
                with np.errstate(all="ignore"):
                    candidate = self._evaluate_iterate(stage, iterate.state.u + damping * step)
                    max_norm = (1 - _ARMIJO_FRACTION * damping) * initial_norm
                    if compute_residual_norm(candidate) <= max_norm:
                        return damping, candidate
            except CoefficientRangeError as error:
                reason = f"a coefficient left its range: {error}"
            damping /= 2
        raise _create_convergence_error(self.system, stage, reason)

    def _update_backward_error(self, state: FieldState) -> None:
        """Store the backward error of `state` in the system with its coefficients frozen."""
        system = self.system
        operator = system.assemble_operator(state.t, state.u)
        residual = system.compute_residual(state, operator)
        load = system.get_cached_matrix("A", operator) @ state.u - residual
        residual[system.dirichlet_dofs] = 0
        scale = 2 * np.abs(operator).max() * np.abs(state.u).max() + np.abs(load).max()
        self.backward_error = float(np.abs(residual).max() / scale) if scale else 0.0


def _build_secant_matrix(iterate: _NewtonIterate, stage: ImplicitStage) -> Vector:
    return iterate.operator if iterate.mass is None else iterate.operator + iterate.mass / stage.tau


def _create_convergence_error(
    system: DiscreteSystem, stage: ImplicitStage, reason: str
) -> RunError:
    if system.problem.is_transient:
        return RunError(
            f"Newton's method did not converge at t = {stage.t:.6g} ({reason}), even with shorter "
            "steps. Smooth any coefficient that jumps with u, or refine `mesh` at the front."
        )
    return RunError(
        f"Newton's method did not converge ({reason}). There may be no steady state, or "
        "`nonlinear.initial` may be too far from it."
    )
