"""Refinement of the time steps to resolve time-dependent formulas.

The local error estimate cannot detect a pulse between the stages. Interval arithmetic bounds each
formula over every time interval and the whole mesh.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from numeth_cli.algorithms.fem.core.separation import decompose_separable
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.heat.schedule import (
    MAX_STEP_COUNT,
    RELATIVE_TIME_TOLERANCE,
    concatenate_phases,
)
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.formula import Call, Formula, Node
from numeth_cli.formula.intervals import compute_enclosure

_PEAK_TOLERANCE = 0.02  # of a peak inside an interval, relative to the formula's range
_AREA_TOLERANCE = 5e-5  # of a step's length × its distance from linear, relative to ∫|f − median|
_RELATIVE_NOISE = 1e-9
_INITIAL_SAMPLE_COUNT, _MEDIAN_SAMPLE_COUNT = 1025, 33
_MAX_SAMPLES = 2**17  # per level of bisection
_MAX_LEVELS = 28

Ranges = tuple[tuple[str, tuple[float, float]], ...]  # of the coordinates and the parameters


def resolve_pulses(phases: Sequence[Vector], system: DiscreteSystem) -> list[Vector]:
    """Return `phases` with steps bisected where a formula is far from linear in t."""
    problem = system.problem
    formulas = [formula for term in problem.terms for formula in term.entries.values()]
    formulas += [condition.value for condition in problem.dirichlet_conditions]
    parts = dict.fromkeys(part for f in formulas for part in _find_time_dependent_parts(f.tree))
    times, end = concatenate_phases(phases), float(phases[-1][-1])
    for part in parts:
        times = _refine_steps(times, part, get_ranges(part, system), end)
    return split_phases(times, phases)


def split_phases(times: Vector, phases: Sequence[Vector]) -> list[Vector]:
    """Split `times` at the boundaries of `phases`."""
    return [times[(phase[0] <= times) & (times <= phase[-1])] for phase in phases]


def get_ranges(formula: Formula, system: DiscreteSystem) -> Ranges:
    """The range of each name but t: the mesh's bounding box, and the parameters' values."""
    ranges = {name: (value, value) for name, value in system.parameters.items()}
    if not formula.names.isdisjoint(AXES):
        nodes = zip(AXES, system.space.nodes, strict=False)
        ranges |= {name: (float(x.min()), float(x.max())) for name, x in nodes}
    return tuple((name, ranges[name]) for name in sorted(formula.names - {"t"}))


def _find_time_dependent_parts(node: Node) -> Iterator[Formula]:
    """Yield the maximal subexpressions in t without u, or their time factors if separable."""
    names = Formula("", node).names
    if "t" in names and isinstance(node, Call):
        if "u" not in names:
            products = decompose_separable(formula := Formula.from_tree(node), frozenset("t"))
            factors = [formula] if products is None else [p.scalar for p in products]
            yield from (factor for factor in factors if "t" in factor.names)
        else:
            for argument in node.arguments:
                yield from _find_time_dependent_parts(argument)


def _compute_bounds(formula: Formula, ranges: Ranges, start: Vector, stop: Vector) -> Matrix:
    """The lower and the upper bound on each interval of time."""
    values = {name: low for name, (low, high) in ranges if low == high}
    varying = {name: bounds for name, bounds in ranges if name not in values}
    if start is stop:
        bounds = compute_enclosure(formula, values | {"t": start}, varying)
    else:
        bounds = compute_enclosure(formula, values, {**varying, "t": (start, stop)})
    low, high, _ = np.broadcast_arrays(*bounds, start)
    return np.stack([low, high])


def _sample_bounds(formula: Formula, ranges: Ranges, t: Vector) -> Matrix:
    bounds = _compute_bounds(formula, ranges, t, t)
    return np.where(np.isfinite(bounds), bounds, np.nan)


def _measure_range(samples: Matrix) -> Matrix:
    high, low = (f.reduce(samples, axis=1, keepdims=True) for f in (np.fmax, np.fmin))
    return high - low + _RELATIVE_NOISE * np.fmax(high, -low)


@lru_cache(maxsize=16)
def _sample_peaks(formula: Formula, ranges: Ranges, end: float) -> tuple[Vector, Matrix]:
    """Samples, bisected until they span the formula's bounds between them (branch and bound)."""
    t = np.linspace(0, end, _INITIAL_SAMPLE_COUNT)
    times, samples = [t], [_sample_bounds(formula, ranges, t)]
    start, stop, first, last = t[:-1], t[1:], samples[0][:, :-1], samples[0][:, 1:]
    for _ in range(_MAX_LEVELS):
        low, high = _compute_bounds(formula, ranges, start, stop)
        limit = _PEAK_TOLERANCE * _measure_range(np.hstack(samples))
        gap_below: Matrix = np.maximum(first[0], last[0]) - low
        gap_above: Matrix = high - np.minimum(first[1], last[1])
        gaps: Matrix = np.stack([gap_below, gap_above])
        is_unresolved = (np.nan_to_num(gaps, nan=np.inf) > limit).any(axis=0)
        if not 0 < np.count_nonzero(is_unresolved) <= _MAX_SAMPLES:
            break
        start, stop = start[is_unresolved], stop[is_unresolved]
        times.append(middle := (start + stop) / 2)
        samples.append(values := _sample_bounds(formula, ranges, middle))
        start, stop = np.append(start, middle), np.append(middle, stop)
        first = np.hstack([first[:, is_unresolved], values])
        last = np.hstack([values, last[:, is_unresolved]])
    order = np.argsort(t := np.concatenate(times))
    return t[order], np.hstack(samples)[:, order]


def _refine_steps(times: Vector, formula: Formula, ranges: Ranges, end: float) -> Vector:
    peak_times, peak_samples = _sample_peaks(formula, ranges, end)
    max_peak, margin = _PEAK_TOLERANCE * _measure_range(peak_samples), RELATIVE_TIME_TOLERANCE * end
    uniform_samples = _sample_bounds(formula, ranges, np.linspace(0, end, _MEDIAN_SAMPLE_COUNT))
    uniform_samples = np.nan_to_num(uniform_samples)
    median: Matrix = np.median(uniform_samples, axis=1)
    heights: Matrix = np.abs(peak_samples - median[:, None])
    heights = np.nan_to_num(heights)
    area = np.minimum(heights[:, 1:], heights[:, :-1]) @ np.diff(peak_times)
    max_area = (_AREA_TOLERANCE * area + _RELATIVE_NOISE * end * np.abs(median))[:, None]
    for _ in range(_MAX_LEVELS):
        start, dt = times[:-1], np.diff(times)
        first = _sample_bounds(formula, ranges, start + margin)  # on this side of a switch
        last = _sample_bounds(formula, ranges, times[1:] - margin)
        t = np.append(peak_times, start + dt / 2)
        samples = np.hstack([peak_samples, _sample_bounds(formula, ranges, start + dt / 2)])
        index = np.clip(np.searchsorted(times, t) - 1, 0, dt.size - 1)
        fraction = (t - start[index]) / dt[index]
        distance = np.abs(samples - first[:, index] - fraction * (last - first)[:, index])
        above, below = np.maximum(first, last)[:, index], np.minimum(first, last)[:, index]
        has_peak = np.maximum(samples - above, below - samples) > max_peak
        is_missed = has_peak | (distance * dt[index] > max_area)
        is_inside = np.minimum(fraction, 1 - fraction) * dt[index] > 2 * margin
        split = np.unique(index[is_missed.any(axis=0) & is_inside])
        if split.size == 0 or times.size > MAX_STEP_COUNT:
            break
        times = np.insert(times, split + 1, start[split] + dt[split] / 2)
    return times
