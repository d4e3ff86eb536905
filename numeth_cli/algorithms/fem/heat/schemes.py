"""L-stable time-stepping schemes with local error estimates: TR-BDF2 and backward Euler.

The estimates are filtered by T = (M + τA)⁻¹M, so that damped stiff components do not inflate
them (Hosea and Shampine 1996).
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from numeth_cli.algorithms.fem.heat.implicit_solver import ImplicitStage, StageSolver
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.heat.transient_projection import KrylovStageSolver
from numeth_cli.arrays import Vector

Scheme = Literal["tr_bdf2", "backward_euler"]
AnyStageSolver = StageSolver | KrylovStageSolver
# The state at the end of a step, and a function that estimates the step's error at each node.
StepAttempt = tuple[FieldState, Callable[[], Vector]]
ORDERS: dict[Scheme, int] = {"tr_bdf2": 2, "backward_euler": 1}
_D, _W = 1 - 1 / np.sqrt(2), np.sqrt(2) / 4  # entries of the TR-BDF2 Butcher tableau
_SDIRK_ERROR_FACTOR = 0.2  # matches the error 0.04 (λ dt)³ of a mode with decay rate λ


def compute_trial_step(
    scheme: Scheme, stage_solver: AnyStageSolver, state: FieldState, t: float, dt: float
) -> StepAttempt:
    if scheme == "backward_euler":
        return _step_backward_euler(stage_solver, state, t, dt)
    return (_step_sdirk if state.rate is None else _step_tr_bdf2)(stage_solver, state, t, dt)


def _step_backward_euler(
    stage_solver: AnyStageSolver, state: FieldState, t: float, dt: float
) -> StepAttempt:
    end = stage_solver.solve(ImplicitStage(t, state.u, dt), state.u)
    if state.rate is None:
        return end, lambda: _estimate_time_derivative(stage_solver, (end.u - state.u) / 2, end, dt)
    error = (end.u - state.u - dt * state.rate) / 2
    return end, lambda: stage_solver.filter_error(error, end, dt)


def _step_tr_bdf2(
    stage_solver: AnyStageSolver, state: FieldState, t: float, dt: float
) -> StepAttempt:
    """A trapezoidal stage and a BDF2 stage, which share one matrix (Bank et al. 1985)."""
    u, rate, tau = state.u, state.rate, _D * dt
    assert rate is not None
    stage = ImplicitStage(state.t + 2 * tau, u + tau * rate, tau)
    middle = stage_solver.solve(stage, _predict_stage(stage_solver, state, 2 * tau))
    stage = ImplicitStage(t, u + (1 - _D) / (2 * _D) * (middle.u - u), tau)
    end = stage_solver.solve(stage, _predict_stage(stage_solver, middle, dt - 2 * tau))

    def estimate_error() -> Vector:
        """The difference from the embedded method of third order."""
        assert middle.rate is not None and end.rate is not None
        difference = (4 * _W - 1) * rate - middle.rate + 2 * _D * end.rate
        return stage_solver.filter_error(dt / 3 * difference, end, tau)

    return end, estimate_error


def _step_sdirk(
    stage_solver: AnyStageSolver, state: FieldState, t: float, dt: float
) -> StepAttempt:
    """Two-stage SDIRK step with the order, stability function and matrix of TR-BDF2.

    It starts each phase, where the rate is unknown, or infinite after a boundary jump.
    """
    u, tau = state.u, _D * dt
    first = stage_solver.solve(ImplicitStage(state.t + tau, u, tau), u)
    end = stage_solver.solve(ImplicitStage(t, u + (1 - _D) / _D * (first.u - u), tau), first.u)

    def estimate_error() -> Vector:
        assert first.rate is not None and end.rate is not None
        difference = _SDIRK_ERROR_FACTOR * dt * (end.rate - first.rate)
        return _estimate_time_derivative(stage_solver, difference, end, tau)

    return end, estimate_error


def _estimate_time_derivative(
    stage_solver: AnyStageSolver, v: Vector, state: FieldState, tau: float
) -> Vector:
    """Return (I − T) T v ≈ −τ ∂v/∂t, for a step without an initial rate."""
    filtered = stage_solver.filter_error(v, state, tau)
    return filtered - stage_solver.filter_error(filtered, state, tau)


def _predict_stage(stage_solver: AnyStageSolver, state: FieldState, dt: float) -> Vector:
    """Extrapolate u, unless nonlinear coefficients could leave their range."""
    if state.rate is None or stage_solver.system.problem.is_nonlinear:
        return state.u
    return state.u + dt * state.rate
