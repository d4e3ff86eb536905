"""The maximum principle, enforced by clipping reported values (the cut-off method).

Galerkin solutions overshoot near a front thinner than a cell. The exact solution has its extrema
at t = 0, on a Dirichlet boundary or at a heat source or sink, so clipping to those bounds cannot
increase the error. Steps continue from the unclipped u to conserve heat; coefficients use the
clipped u.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from numeth_cli.algorithms.fem.core.coefficients import CoefficientRangeError
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.heat.pulses import get_ranges
from numeth_cli.algorithms.fem.heat.schedule import RELATIVE_TIME_TOLERANCE
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.arrays import Vector
from numeth_cli.formula import Formula
from numeth_cli.formula.intervals import compute_enclosure

_SIGNS = np.array([-1.0, 1.0])
# Limits on the rise of u in one step, relative to the rate under the lumped mass matrix.
_UNIFORM_RISE_FACTOR = 2
_CONCENTRATED_RISE_FACTOR = 30  # the consistent mass matrix amplifies a boundary flux
_COARSE_BISECTION_COUNT, _BISECTION_COUNT = 10, 40
_RELATIVE_NOISE = 1e-13  # of a nodal heat gain


class MaximumPrincipleLimiter:
    """Bounds are stored as (−low, high), so that both are maxima."""

    def __init__(
        self, system: DiscreteSystem, initial: Formula, state: FieldState, end: float
    ) -> None:
        self._system, self._previous_state = system, state
        self._time_margin = RELATIVE_TIME_TOLERANCE * end
        self._start_time = state.t + self._time_margin  # of the next step, after any switch
        self._nodal_bounds = _find_extremes(state.u)
        self._pointwise_bounds = self._nodal_bounds.copy()
        # A quadratic element can have extrema between its nodes.
        formulas = [initial, *(c.value for c in system.problem.dirichlet_conditions)]
        for formula in formulas if system.space.degree == 2 else ():
            if not formula.names.isdisjoint(AXES):
                ranges = {**dict(get_ranges(formula, system)), "t": (0.0, end)}
                enclosure = _SIGNS * compute_enclosure(formula, {}, ranges)
                self._pointwise_bounds = np.maximum(self._pointwise_bounds, enclosure)
        self._a_priori_bounds = self._pointwise_bounds.copy()

    def get_pointwise_bounds(self) -> Vector:
        """Return the lower and upper bound on u over the domain, up to the last step."""
        return _SIGNS * self._pointwise_bounds

    def predict_bounds(self, t: float) -> tuple[float, float] | None:
        """Return a priori bounds up to time `t`: uniform levels of u without any heat gain."""
        self._system.u_range, bounds = None, self._a_priori_bounds
        if self._system.dirichlet_dofs.size:
            bounds[:] = np.maximum(
                bounds, _find_extremes(self._system.evaluate_dirichlet_values(t))
            )
        for side in np.flatnonzero(np.isfinite(bounds)).tolist():
            sign, lower = _SIGNS[side], bounds[side]
            upper = lower + self._nodal_bounds.sum() + np.abs(bounds[np.isfinite(bounds)]).max()
            try:
                if self._has_heat_gain(t, sign, lower):
                    level = self._bisect_equilibrium(t, sign, lower, upper, _COARSE_BISECTION_COUNT)
                    bounds[side] = level if level < upper else np.inf
            except CoefficientRangeError:
                bounds[side] = np.inf
        return (-bounds[0], bounds[1]) if np.isfinite(bounds).any() else None

    def start_phase(self) -> None:
        """Restart the bounds from the current state, which tightens them for a later quench."""
        self._nodal_bounds = _find_extremes(self._previous_state.u)
        self._start_time += self._time_margin

    def clip_state(self, state: FieldState) -> FieldState:
        """Advance the bounds to `state`, and return it with u clipped to them."""
        if (fixed := state.u[self._system.dirichlet_dofs]).size:
            self._nodal_bounds = np.maximum(self._nodal_bounds, _find_extremes(fixed))
        extremes = _find_extremes(state.u)
        for side in np.flatnonzero(extremes > self._nodal_bounds).tolist():
            bound = self._widen_bound(state, _SIGNS[side], self._nodal_bounds[side])
            if bound > self._nodal_bounds[side]:
                self._nodal_bounds[side], self._pointwise_bounds[side] = bound, np.inf
        self._pointwise_bounds = np.maximum(self._pointwise_bounds, self._nodal_bounds)
        if (extremes > self._nodal_bounds).any():
            state = replace(state, u=np.clip(state.u, *_SIGNS * self._nodal_bounds))
        self._previous_state, self._start_time = state, state.t
        return state

    def _widen_bound(self, state: FieldState, sign: float, bound: float) -> float:
        """Return the new upper bound on sign·u: its maximum over the nodes that gain heat."""
        values, dt = sign * state.u, state.t - self._previous_state.t
        peak, gains = int(values.argmax()), np.full(values.size, -np.inf)
        try:
            capacities = self._compute_capacities(state)
            for t in (state.t, self._start_time):
                gains = np.maximum(gains, self._compute_gains(t, sign, bound))
                if (
                    values[peak] - bound
                    <= _UNIFORM_RISE_FACTOR * dt * gains[peak] / capacities[peak]
                ):
                    return self._bisect_equilibrium(state.t, sign, bound, values[peak])
            if gains.max() <= 0:
                return bound
            rates = np.maximum(gains / capacities, 0)
            peak_rate, excess_rate = rates.max(), rates.max() - np.median(rates)
            rise = dt * (_UNIFORM_RISE_FACTOR * peak_rate + _CONCENTRATED_RISE_FACTOR * excess_rate)
            level = min(values[gains > 0].max(), bound + rise)
            return self._bisect_equilibrium(state.t, sign, bound, max(level, bound))
        except CoefficientRangeError:  # undefined at a uniform u, so there is no bound
            return float(values[peak])

    def _bisect_equilibrium(
        self,
        t: float,
        sign: float,
        low: float,
        high: float,
        bisection_count: int = _BISECTION_COUNT,
    ) -> float:
        """Return the level in [low, high], such as an ambient value, above which no heat enters."""
        if self._has_heat_gain(t, sign, high):
            return high
        for _ in range(bisection_count):
            middle = (low + high) / 2
            low, high = (middle, high) if self._has_heat_gain(t, sign, middle) else (low, middle)
        return high

    def _has_heat_gain(self, t: float, sign: float, level: float) -> bool:
        times = (t, self._start_time)
        return any(self._compute_gains(time, sign, level).max() > 0 for time in times)

    def _compute_gains(self, t: float, sign: float, level: float) -> Vector:
        """Return sign × the nodal heat gains for the uniform field u = sign·level."""
        system = self._system
        u = np.full(system.space.dof_count, sign * level)
        load = system.assemble_load(t, u)
        gains = load - system.assemble_row_sums(FieldState(u, t)) * u
        noise = _RELATIVE_NOISE * self._restrict_to_hat_functions(np.abs(load))
        return sign * self._restrict_to_hat_functions(gains) - noise

    def _compute_capacities(self, state: FieldState) -> Vector:
        """Return the minimum of the lumped capacities at the two ends of the step."""
        if not self._system.mass_sum.state_dependent_terms:
            return self._constant_capacities
        return np.minimum(*map(self._assemble_lumped_capacities, (self._previous_state, state)))

    @cached_property
    def _constant_capacities(self) -> Vector:
        return self._assemble_lumped_capacities(self._previous_state)

    def _assemble_lumped_capacities(self, state: FieldState) -> Vector:
        mass = self._system.get_cached_matrix("M", self._system.assemble_mass(state.t, state.u))
        return self._restrict_to_hat_functions(mass @ np.ones(state.u.size))

    def _restrict_to_hat_functions(self, integrals: Vector) -> Vector:
        """Convert integrals to non-negative test functions, which preserve the integrand's sign."""
        return integrals if self._system.space.degree == 1 else self._hat_functions @ integrals

    @cached_property
    def _hat_functions(self) -> csr_array:
        return self._system.space.build_vertex_blend(vertex_weight=0.5, edge_weight=1.0)


def _find_extremes(u: Vector) -> Vector:
    return np.array([-u.min(), u.max()])
