"""Scheduled time steps, split into phases at discontinuities, and interpolation of outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, pairwise
from math import ceil

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition
from numeth_cli.algorithms.fem.heat.schemes import Scheme
from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula
from numeth_cli.formula.tree import iter_nodes

MAX_STEP_COUNT = 10_000_000
_STEP_FUNCTIONS = ("<", "<=", ">", ">=", "sign", "floor", "ceil", "round")
RELATIVE_TIME_TOLERANCE = 1e-12  # relative to the end time
# Search for the jumps of a switch.
_SAMPLES_PER_STEP = 32
_SAMPLE_COUNT_RANGE = (4096, 2**20)
_BISECTION_COUNT = 44  # reaches machine precision from the coarsest sampling


@dataclass(frozen=True)
class TimeSchedule:
    end: Formula
    step: Formula
    initial: Formula
    scheme: Scheme
    switches: Sequence[Formula] = ()  # piecewise constant in t; their jumps delimit the phases

    def evaluate_time_span(self, values: VariableValues, halvings: int = 0) -> tuple[float, float]:
        """Return the end time and the maximum step; check the step count after `halvings`."""
        end, step = float(self.end(values)), float(self.step(values))
        for name, value in (("end", end), ("step", step)):
            if not 0 < value < np.inf:
                raise SpecError(f"it must be above zero, but is {value:g}", key=("time", name))
        if end / step * 2.0**halvings > MAX_STEP_COUNT:
            message = f"{step:g} needs more than {MAX_STEP_COUNT:,} steps to reach {end:g}"
            raise SpecError(f"{message}. Use a longer step.", key="time.step")
        return end, step

    def build_phases(self, values: VariableValues) -> list[Vector]:
        """Return equally spaced times for each phase, which ends just before the next jump."""
        end, step = self.evaluate_time_span(values)
        sample_count = int(np.clip(_SAMPLES_PER_STEP * end / step, *_SAMPLE_COUNT_RANGE))
        breakpoints = [0.0]
        names = sorted({name for switch in self.switches for name in switch.names} - {"t"})
        parameters = tuple((name, values[name]) for name in names)
        for t in [*_locate_jumps(tuple(self.switches), parameters, end, sample_count), end]:
            if t - breakpoints[-1] > RELATIVE_TIME_TOLERANCE * end:
                breakpoints.append(t)
        return [
            np.linspace(a, b, max(1, ceil((b - a) / step - 1e-9)) + 1)
            for a, b in pairwise(breakpoints)
        ]


def extract_switches(formulas: Iterable[Formula]) -> list[Formula]:
    """Return piecewise constant formulas of t that jump where `formulas` jump or have a kink."""
    calls = [node for f in formulas for node in iter_nodes(f.tree) if isinstance(node, Call)]
    parts = [call for call in calls if call.function in _STEP_FUNCTIONS]
    parts += [Call("floor", (Call("/", c.arguments),)) for c in calls if c.function == "mod"]
    parts += [Call("sign", c.arguments) for c in calls if c.function == "abs"]
    extremes = [c.arguments for c in calls if c.function in ("min", "max")]
    parts += [Call("<", pair) for arguments in extremes for pair in combinations(arguments, 2)]
    candidates = map(Formula.from_tree, dict.fromkeys(parts))
    return [f for f in candidates if "t" in f.names and f.names.isdisjoint((*AXES, "u"))]


@lru_cache(maxsize=64)
def _locate_jumps(
    switches: tuple[Formula, ...], parameters: tuple[tuple[str, float], ...], end: float, count: int
) -> list[float]:
    """Return the jump times. A second pass samples just after each jump, for short pulses."""
    uniform_times, jump_times = np.linspace(0, end, count + 1), np.empty(0)
    for _ in range(2 if switches else 0):
        after_jumps = np.minimum(jump_times + RELATIVE_TIME_TOLERANCE * end, end)
        t = np.unique(np.concatenate([uniform_times, jump_times, after_jumps]))
        jump_times = np.concatenate([_bisect_jumps(f, dict(parameters), t) for f in switches])
    return np.sort(jump_times).tolist()


def _bisect_jumps(switch: Formula, values: VariableValues, t: Vector) -> Vector:
    """Return the last time before the jump, in each interval of `t` whose end values differ."""

    def evaluate_switch(t: Vector) -> Array:
        return np.nan_to_num(switch({**values, "t": t}))

    levels = evaluate_switch(t)
    indices = np.flatnonzero(levels[1:] != levels[:-1])
    lower, upper = t[indices], t[indices + 1]
    for _ in range(_BISECTION_COUNT):
        middle = (lower + upper) / 2
        is_same = evaluate_switch(middle) == levels[indices]
        lower, upper = np.where(is_same, middle, lower), np.where(is_same, upper, middle)
    return lower


def concatenate_phases(phases: Sequence[Vector]) -> Vector:
    return np.concatenate([[0.0], *(phase[1:] for phase in phases)])


def split_steps(phases: Sequence[Vector], substep_count: int) -> list[Vector]:
    return [
        np.interp(np.arange((t.size - 1) * substep_count + 1) / substep_count, np.arange(t.size), t)
        for t in phases
    ]


def evaluate_output_times(output: OutputDefinition, values: VariableValues, end: float) -> Array:
    requested = [np.asarray(f(values), dtype=float) for f in output.time] or [np.array(end)]
    times = requested[0] if len(requested) == 1 else np.array(requested)
    is_within = (times >= 0) & (times <= end * (1 + RELATIVE_TIME_TOLERANCE))
    if not is_within.all():
        raise SpecError(
            f"the time {times[~is_within].flat[0]:g} is outside the run, from 0 to {end:g}",
            key=(*output.key, "time"),
        )
    return times


def evaluate_from_history(
    output: OutputDefinition, history: Array, phases: Sequence[Vector], times: Array
) -> Array:
    """Return the output at `times`, each interpolated within its own phase."""
    if output.over_time is not None:
        return (np.nanmax if output.over_time == "max" else np.nanmin)(history, axis=0)
    if not output.time:
        return history[-1]
    ends = np.array([phase[-1] for phase in phases])
    phase_indices = np.searchsorted(ends[:-1], times - RELATIVE_TIME_TOLERANCE * ends[-1])
    offsets = np.cumsum([0, *(phase.size - 1 for phase in phases)])
    total = np.zeros(())
    for i in np.unique(phase_indices).tolist():
        phase, part = phases[i], history[offsets[i] : offsets[i + 1] + 1]
        is_unknown = np.isnan(part[0]).any() or (i > 0 and output.kind == "inflow")
        # Omit the first point where possible: the solution may not be smooth there.
        start = np.where((times >= phase[1]) & (phase.size > 3) | is_unknown, 1, 0)
        interpolated = _interpolate_quadratic(phase, part, times, start)
        total = np.where(phase_indices == i, interpolated, total)
    return total


def _interpolate_quadratic(phase: Vector, history: Array, times: Array, start: Array) -> Array:
    """Interpolate through the three nearest steps with index at least `start`."""
    order = min(3, len(history) - int(start.max()))
    nearest = np.searchsorted((phase[1:] + phase[:-1]) / 2, times)
    first = np.clip(nearest - 1, start, len(history) - order)
    knots = [phase[first + i] for i in range(order)]
    rows = (np.arange(history.shape[1]),) if history.ndim > 1 else ()
    total = np.zeros(())
    for i in range(order):
        factors = [(times - knots[j]) / (knots[i] - knots[j]) for j in range(order) if j != i]
        total = total + np.prod(factors, axis=0) * history[(first + i, *rows)]
    return total
