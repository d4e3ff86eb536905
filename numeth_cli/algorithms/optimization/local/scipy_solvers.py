"""SciPy's local optimisers, applied to the problem scaled about the starting point."""

import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.optimization.local.optimality import KktState
from numeth_cli.algorithms.optimization.local.scaling import (
    apply_scaled_steps,
    build_probe_direction,
)
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.arrays import Array, Matrix, Vector

Solver = Callable[[OptimizationProblem, KktState], Vector]
"""Starts at `kkt.x`, records its iterates and returns the final point."""

# SLSQP's first step is the scaled gradient itself: this keeps it within the starting basin.
_INITIAL_STEP = 0.3
_DIVERGENCE_LIMIT = 1e12
_UNDEFINED_VALUE = 1e6  # Replaces NaN: large but finite, so that a line search backtracks.
_STALL_WINDOW = 4  # Rounding in its convergence test can make SLSQP cycle around a solution.
_MAX_DENSE_BFGS_VARIABLES = 100
_SIMPLEX_EDGE = 0.1
_PENALTY_WEIGHT = 1e4
_RESTORATION_OFFSET = 0.01  # Moves the start off a point where a constraint's gradient is zero.


class _SolverAbortError(Exception):
    """Stops a SciPy solver from inside a callback."""


class _ScaledProblem:
    """The problem in z = Δx/scale, with each function divided by its scale and NaN replaced."""

    def __init__(self, problem: OptimizationProblem, kkt: KktState) -> None:
        self.problem, self.kkt, self.last_iterate = problem, kkt, kkt.x
        self.function_scales = np.where(kkt.function_scales > 0, kkt.function_scales, 1.0)
        self.function_scales[0] /= _INITIAL_STEP
        self.origin = np.zeros(kkt.scale.size)
        domain = problem.domain
        self.low = (domain.low - kkt.x)[domain.is_free] / kkt.scale
        self.high = (domain.high - kkt.x)[domain.is_free] / kkt.scale
        self.is_bounded = bool(np.isfinite(np.append(self.low, self.high)).any())
        self.remaining_iterations = max(1, problem.max_iterations + 1 - len(problem.history))
        self._value_cache: tuple[bytes, Vector] = b"", self.origin

    def to_point(self, z: Vector) -> Vector:
        return apply_scaled_steps(self.problem, self.kkt.x, self.kkt.scale, z[None])[0]

    def evaluate_functions(self, z: Vector) -> Vector:
        if self._value_cache[0] != z.tobytes():
            values = self.problem.evaluate_point(self.to_point(z)).copy()
            values[0] -= self.kkt.values[0]
            scaled = np.nan_to_num(values / self.function_scales, nan=_UNDEFINED_VALUE)
            self._value_cache = z.tobytes(), np.clip(scaled, -1e100, 1e100)
        return self._value_cache[1]

    def evaluate_jacobian(self, z: Vector) -> Matrix:
        x = self.to_point(z)
        if np.isnan(self.problem.evaluate_point(x)).any():
            return np.zeros_like(self.kkt.jacobian)
        jacobian = np.nan_to_num(self.problem.compute_jacobian(x, self.kkt.scale))
        return jacobian * self.kkt.scale / self.function_scales[:, None]

    def evaluate_objective(self, z: Vector) -> float:
        return float(self.evaluate_functions(z)[0])

    def evaluate_gradient(self, z: Vector) -> Vector:
        # SLSQP misreads an array that is not contiguous.
        return np.ascontiguousarray(self.evaluate_jacobian(z)[0])

    def record_iterate(self, z: Vector) -> None:
        x = self.to_point(z)
        if np.isnan(self.problem.evaluate_point(x)).any():
            raise _SolverAbortError
        self.last_iterate = x
        self.problem.record_iterate(x)
        if np.abs(z).max() > _DIVERGENCE_LIMIT:
            raise _SolverAbortError

    def build_constraints(self, **derivatives: Any) -> list[Any]:
        equalities = self.problem.equalities
        low = np.where(equalities, 0.0, -np.inf)
        block = scipy.optimize.NonlinearConstraint(
            lambda z: self.evaluate_functions(z)[1:], low, 0.0, **derivatives
        )
        return [block] if equalities.size else []

    def run_scipy_solver(self, method: str, objective: Any = None, **arguments: Any) -> Vector:
        if self.is_bounded:
            arguments["bounds"] = scipy.optimize.Bounds(self.low, self.high, keep_feasible=False)
        arguments.setdefault("callback", lambda z, *_: self.record_iterate(z))
        # SciPy's status and warnings are ignored: the caller tests the final point.
        with (
            warnings.catch_warnings(action="ignore"),
            suppress(_SolverAbortError, np.linalg.LinAlgError),
        ):
            objective = objective or self.evaluate_objective
            self.record_iterate(
                scipy.optimize.minimize(objective, self.origin, method=method, **arguments).x
            )
        return self.last_iterate


def minimize_slsqp(problem: OptimizationProblem, kkt: KktState) -> Vector:
    """Sequential least-squares quadratic programming: Kraft (1988)."""
    scaled = _ScaledProblem(problem, kkt)

    recent_values: deque[Vector] = deque(maxlen=_STALL_WINDOW)
    accuracy = max(problem.tolerance**2, problem.noise)

    def evaluate_gradient(z: Vector) -> Vector:
        # SLSQP asks for a gradient at exactly the points that it accepts.
        scaled.record_iterate(z)
        recent_values.append(scaled.evaluate_functions(z))
        spread = np.ptp(recent_values, axis=0)
        is_stalled = (
            spread[0] < accuracy and (spread[1:] < 100 * problem.feasibility_tolerance).all()
        )
        if is_stalled and len(recent_values) == _STALL_WINDOW:
            raise _SolverAbortError
        return scaled.evaluate_gradient(z)

    def evaluate_objective(z: Vector) -> float:
        step = np.abs(scaled.to_point(z) - scaled.last_iterate)[problem.domain.is_free] / kkt.scale
        if problem.preset.skips_steps_below_noise and 0 < step.max() < problem.noise:
            raise _SolverAbortError
        return scaled.evaluate_objective(z)

    constraints = [
        {
            "type": kind,
            "fun": lambda z, rows=rows: -scaled.evaluate_functions(z)[1:][rows],
            "jac": lambda z, rows=rows: -scaled.evaluate_jacobian(z)[1:][rows],
        }
        for kind, rows in (("eq", problem.equalities), ("ineq", ~problem.equalities))
        if rows.any()
    ]
    options = {
        "ftol": accuracy,
        "maxiter": min(scaled.remaining_iterations, 200 + 10 * kkt.scale.size),
    }
    return scaled.run_scipy_solver(
        "SLSQP",
        evaluate_objective,
        jac=evaluate_gradient,
        constraints=constraints,
        options=options,
        callback=None,
    )


def minimize_bfgs(problem: OptimizationProblem, kkt: KktState) -> Vector:
    """BFGS, in its limited-memory form where there are bounds or many variables."""
    scaled = _ScaledProblem(problem, kkt)
    options = {
        "gtol": max(problem.tolerance / 100, problem.noise**0.6),
        "maxiter": scaled.remaining_iterations,
    }
    if not scaled.is_bounded and kkt.scale.size <= _MAX_DENSE_BFGS_VARIABLES:
        return scaled.run_scipy_solver("BFGS", jac=scaled.evaluate_gradient, options=options)
    options |= {"ftol": problem.noise, "maxcor": 30, "maxfun": 10**9}
    return scaled.run_scipy_solver("L-BFGS-B", jac=scaled.evaluate_gradient, options=options)


def minimize_trust_region(problem: OptimizationProblem, kkt: KktState) -> Vector:
    scaled = _ScaledProblem(problem, kkt)
    options = {
        "gtol": max(problem.tolerance / 1e4, problem.noise**0.6),
        "xtol": max(problem.tolerance / 1e4, problem.noise),
        "barrier_tol": problem.tolerance / 1e4,
        "initial_barrier_parameter": min(0.1, kkt.optimality / 100 + 1e-8),
        "maxiter": min(scaled.remaining_iterations, 1000),
    }
    constraints = scaled.build_constraints(
        jac=lambda z: scaled.evaluate_jacobian(z)[1:], hess=scipy.optimize.BFGS()
    )
    return scaled.run_scipy_solver(
        "trust-constr",
        jac=scaled.evaluate_gradient,
        hess=scipy.optimize.BFGS(),
        constraints=constraints,
        options=options,
    )


def minimize_cobyqa(problem: OptimizationProblem, kkt: KktState) -> Vector:
    scaled = _ScaledProblem(problem, kkt)
    options = {
        "initial_tr_radius": _INITIAL_STEP,
        "final_tr_radius": max(problem.tolerance, problem.noise**0.5 / 10),
        "feasibility_tol": problem.feasibility_tolerance / 2,
        "maxiter": scaled.remaining_iterations,
    }
    return scaled.run_scipy_solver(
        "COBYQA", constraints=scaled.build_constraints(), options=options
    )


def minimize_nelder_mead(problem: OptimizationProblem, kkt: KktState) -> Vector:
    """The Nelder-Mead simplex method, with an exact penalty for the constraints."""
    scaled = _ScaledProblem(problem, kkt)

    initial_violations = problem.compute_violations(scaled.evaluate_functions(scaled.origin))
    is_satisfied = ~problem.equalities & (initial_violations <= problem.feasibility_tolerance)

    def evaluate_merit(z: Vector) -> float:
        values = scaled.evaluate_functions(z)
        violations = problem.compute_violations(values)
        # No finite penalty slope is exact at a cusp, so a new violation adds a jump.
        is_newly_violated = (violations > np.where(is_satisfied, initial_violations, np.inf)).any()
        constraint_penalty = violations.sum() + is_newly_violated
        # Unlike clipping, a penalty outside the bounds does not flatten the simplex against them.
        bound_penalty = np.maximum(np.maximum(scaled.low - z, z - scaled.high), 0).sum()
        return float(values[0] + _PENALTY_WEIGHT * constraint_penalty + bound_penalty)

    edges = np.where(scaled.high >= -scaled.low, _SIMPLEX_EDGE, -_SIMPLEX_EDGE)
    options = {
        "initial_simplex": np.vstack([scaled.origin, np.diag(edges)]),
        "xatol": max(problem.tolerance / 100, problem.noise**0.5 / 10),
        "fatol": np.inf,
        "adaptive": edges.size > 2,
        "maxiter": min(scaled.remaining_iterations, 400 * edges.size),
    }
    scaled.is_bounded = False
    return scaled.run_scipy_solver("Nelder-Mead", evaluate_merit, options=options)


def restore_feasibility(problem: OptimizationProblem, kkt: KktState) -> Vector:
    """Minimise the sum of squared violations, ignoring the objective."""
    scaled = _ScaledProblem(problem, kkt)

    def mask_violated(z: Vector) -> Array:
        return problem.equalities | (scaled.evaluate_functions(z)[1:] > 0)

    descent_signs = np.where(scaled.evaluate_gradient(scaled.origin) > 0, -1, 1)
    direction = descent_signs * build_probe_direction(descent_signs.size)
    perturbation = np.clip(_RESTORATION_OFFSET * direction, scaled.low, scaled.high)
    with (
        warnings.catch_warnings(action="ignore"),
        suppress(_SolverAbortError, np.linalg.LinAlgError),
    ):
        result = scipy.optimize.least_squares(
            lambda z: scaled.evaluate_functions(z - 1)[1:] * mask_violated(z - 1),
            # The first trust radius is the start's norm, so the origin is moved to 1.
            perturbation + 1,
            lambda z: scaled.evaluate_jacobian(z - 1)[1:] * mask_violated(z - 1)[:, None],
            bounds=(scaled.low + 1, scaled.high + 1),
            xtol=1e-14,
            gtol=1e-15,
            max_nfev=problem.preset.max_restoration_evaluations,
        )
        scaled.record_iterate(result.x - 1)
    return scaled.last_iterate


SOLVERS_BY_NAME: dict[str, Solver] = {
    "bfgs": minimize_bfgs,
    "slsqp": minimize_slsqp,
    "trust_region": minimize_trust_region,
    "nelder_mead": minimize_nelder_mead,
    "cobyqa": minimize_cobyqa,
}
