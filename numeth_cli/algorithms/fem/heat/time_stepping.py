"""Time stepping with local error control.

A step is halved until its error estimate meets the tolerance. Halving keeps the factorisations
few, and keeps the steps the same for nearby parameters, so that finite differences are valid.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import CoefficientRangeError
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.heat.cutoff import MaximumPrincipleLimiter
from numeth_cli.algorithms.fem.heat.implicit_solver import StageSolver
from numeth_cli.algorithms.fem.heat.latent_heat import has_skipped_capacity_peak
from numeth_cli.algorithms.fem.heat.schedule import RELATIVE_TIME_TOLERANCE
from numeth_cli.algorithms.fem.heat.schemes import ORDERS, Scheme, compute_trial_step
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.heat.transient_projection import (
    KrylovStageSolver,
    SubspaceExhaustedError,
)
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError

_TOLERANCE = 5e-4  # of one step's error at any node, relative to the range of u
_MIN_RANGE = 1e-6  # relative to the range over the whole run
_MIN_NEWTON_STEP = 2.0**-16  # relative to the scheduled step
_MAX_FORCED_STEPS = 200  # that miss the tolerance at the minimum length
_MAX_SUBSPACES = 3  # in one phase
_UNSTABLE_TOLERANCE = _TOLERANCE / 10  # if a term can amplify errors
_UNIFORM_RANGE = 1e-6  # relative range below which the initial u counts as uniform
_NEWTON_NOISE_FACTOR = 10  # floor of the allowed error, relative to Newton's tolerance
_ACCEPTED_ERROR_RATIO = 2  # of a completed run, to the allowed error
# Step-size controller: factors on dt, and ratios of the error to the allowed error.
_SAFETY_FACTOR, _MIN_GROWTH = 0.9, 1.1
_HALVING_FACTOR, _MIN_FACTOR = 0.6, 0.07
_NEGLIGIBLE_RATIO, _MAX_HALVING_RATIO = 1e-3, 4


@dataclass(frozen=True)
class TimeStep:
    state: FieldState
    error: float  # the estimate's maximum norm


class StepTolerance:
    """The allowed local error, relative to the range of u at t = 0 and from the current step on.

    That range is known only after a run, which may have to be repeated. For a uniform initial u,
    the first run only records its errors. If a term can amplify errors, the range is that of the
    current step.
    """

    def __init__(self, stage_solver: StageSolver, initial: Vector) -> None:
        values = np.append(initial, stage_solver.system.evaluate_dirichlet_values(0.0))
        self._low, self._high = float(values.min()), float(values.max())
        self._may_grow = any(map(_can_amplify, stage_solver.system.problem.terms))
        self._relative = _UNSTABLE_TOLERANCE if self._may_grow else _TOLERANCE
        self._noise = _NEWTON_NOISE_FACTOR * stage_solver.newton.tolerance
        magnitude = np.abs(values).max()
        self._is_enforced = bool(np.ptp(values) > _UNIFORM_RANGE * magnitude)
        self._times, self._allowed = np.zeros(1), np.zeros(1)
        self._records: list[tuple[float, float, float, float]] = []

    def get_allowed_error(self, state: FieldState) -> float:
        if not self._is_enforced:
            return np.inf
        state_tolerance = self._compute_allowed(state.u.min(), state.u.max())
        return max(float(state_tolerance), float(np.interp(state.t, self._times, self._allowed)))

    def record_step(self, step: TimeStep) -> None:
        self._records.append((step.state.t, step.state.u.min(), step.state.u.max(), step.error))

    def calibrate_and_check(self) -> bool:
        """Set the range from the recorded steps, and return whether they met the tolerance."""
        self._times, lows, highs, errors = np.array(self._records).T
        allowed = self._compute_allowed(
            np.minimum.accumulate(lows[::-1])[::-1], np.maximum.accumulate(highs[::-1])[::-1]
        )
        floor = _MIN_RANGE * allowed[0]
        allowed = self._compute_allowed(lows, highs) if self._may_grow else allowed
        self._allowed = np.maximum(allowed, floor)
        self._is_enforced, self._records = True, []
        return bool((errors <= _ACCEPTED_ERROR_RATIO * self._allowed).all())

    def _compute_allowed(self, low: Vector | float, high: Vector | float) -> Vector:
        low, high = np.minimum(low, self._low), np.maximum(high, self._high)
        return self._relative * (high - low) + self._noise * np.maximum(-low, high)


def _can_amplify(term: WeakFormTerm) -> bool:
    """Return whether the term can cause growth: a reaction, or a non-radiative load in u."""
    if term.role == "reaction":
        return term.facets is None
    return term.role == "load" and "u" in term.names and "radiation" not in term.key


class TimeStepper:
    """Adaptive step control. Without a `tolerance`, only failed nonlinear steps are halved."""

    def __init__(
        self,
        stage_solver: StageSolver,
        scheme: Scheme,
        tolerance: StepTolerance | None,
        limiter: MaximumPrincipleLimiter,
    ) -> None:
        self._limiter = limiter
        self._stage_solver, self._scheme, self._tolerance = stage_solver, scheme, tolerance
        self._dt, self._max_dt, self._forced_count = 0.0, np.inf, 0
        self._reduced: tuple[KrylovStageSolver, FieldState] | None = None
        self._subspace_count = 0

    def integrate_in_time(self, initial: Vector, phases: Sequence[Vector]) -> Iterator[TimeStep]:
        """Yield the state at t = 0 and after each step. Each phase restarts without a rate."""
        state, min_dt = FieldState(initial), RELATIVE_TIME_TOLERANCE * phases[-1][-1]
        yield TimeStep(state, 0.0)
        for times in phases:
            state, self._reduced, self._subspace_count = FieldState(state.u, state.t), None, 0
            for t, equal_count in zip(times[1:].tolist(), _count_equal_steps(times), strict=True):
                pending, scheduled_dt = [t], t - state.t
                while pending:
                    dt = pending[-1] - state.t
                    is_shortest = dt < 4 * min_dt
                    if dt <= self._max_dt or is_shortest:
                        self._select_solver(state, dt, equal_count if dt == scheduled_dt else 1)
                        may_fail = not is_shortest and dt > _MIN_NEWTON_STEP * scheduled_dt
                        step = self._try_step(
                            state, pending[-1], may_fail=may_fail, is_shortest=is_shortest
                        )
                        if step is not None:
                            state = step.state
                            pending.pop()
                            yield step
                            continue
                    pending.append(state.t + dt / 2)

    def _select_solver(self, state: FieldState, dt: float, equal_count: int) -> None:
        """Reuse the factorisation and the Krylov subspace while `dt` is unchanged."""
        if not isclose(dt, self._dt, rel_tol=1e-10, abs_tol=4 * np.spacing(state.t)):
            self._dt, self._reduced = dt, None
        if self._reduced is None and self._subspace_count < _MAX_SUBSPACES:
            subspace = KrylovStageSolver.try_create(self._stage_solver, state.u, equal_count)
            if subspace is not None:
                self._subspace_count += 1
                self._reduced = subspace, subspace.reduce_state(state)

    def _try_step(
        self, state: FieldState, t: float, *, may_fail: bool, is_shortest: bool
    ) -> TimeStep | None:
        """Return the step, or None if it is rejected, and update the maximum step size."""
        system, dt = self._stage_solver.system, self._dt
        may_fail = may_fail and system.problem.is_nonlinear
        step = None
        if system.problem.is_nonlinear:
            system.u_range = self._limiter.predict_bounds(t)
        with suppress(*((RunError, CoefficientRangeError) if may_fail else ())):
            step = self._solve_step(state, t)
        if step is None or (may_fail and has_skipped_capacity_peak(system, state, step.state)):
            self._max_dt = _HALVING_FACTOR * dt
            return None
        allowed = self._tolerance.get_allowed_error(step.state) if self._tolerance else np.inf
        ratio = step.error / allowed if step.error else 0.0
        if ratio <= _NEGLIGIBLE_RATIO:
            self._max_dt = np.inf
            return step
        if ratio <= 1:
            growth = _SAFETY_FACTOR * ratio ** (-1 / (ORDERS[self._scheme] + 1))
            self._max_dt = dt * max(growth, _MIN_GROWTH)
            return step
        # After a jump the error decreases slowly with dt, so reduce dt in proportion to it.
        factor = _HALVING_FACTOR if ratio < _MAX_HALVING_RATIO else max(2 / ratio, _MIN_FACTOR)
        self._max_dt, self._reduced = dt * factor, None
        self._forced_count += is_shortest
        if self._forced_count > _MAX_FORCED_STEPS:
            raise RunError(
                f"the time step's error exceeds the tolerance at t = {t:.6g}, even with steps of "
                f"{dt:.2g}; check whether u or a coefficient is unbounded there"
            )
        return step if is_shortest else None

    def _solve_step(self, state: FieldState, t: float) -> TimeStep:
        if self._reduced is not None:
            subspace, start = self._reduced
            try:
                end, estimate_error = compute_trial_step(self._scheme, subspace, start, t, self._dt)
                expanded, error = subspace.expand_step(end, estimate_error())
            except SubspaceExhaustedError:
                self._reduced, self._subspace_count = None, _MAX_SUBSPACES
            else:
                self._reduced = subspace, end
                return TimeStep(expanded, float(np.abs(error).max()))
        end, estimate = compute_trial_step(self._scheme, self._stage_solver, state, t, self._dt)
        return TimeStep(end, float(np.abs(estimate()).max()) if self._tolerance else 0.0)


def _count_equal_steps(times: Vector) -> list[int]:
    """Return, for each step, the number of consecutive steps of equal length starting there."""
    lengths, index = np.diff(times), np.arange(times.size - 1)
    is_last = np.append(np.abs(np.diff(lengths)) > 1e-6 * lengths[1:], True)
    return (index[is_last][np.searchsorted(index[is_last], index)] - index + 1).tolist()
