"""Latin hypercubes, improved by swapping entries within a column.

Both criteria are sums over pairs of points of a product over columns, E = Σ_il Π_k K(x_ik, x_lk):
the centred discrepancy by definition, and the maximin distance through the soft minimum
Σ exp(−θ d²). With B one column's kernel and A the product of the others, one matrix product,
M = AB, scores every swap in that column: ΔE/2 = M_ij + M_ji − M_ii − M_jj + 2 A_ij B_ij.
"""

from math import isqrt, sqrt
from typing import Literal

import numpy as np

from numeth_cli.algorithms.designs.properties import (
    compute_centered_discrepancy,
    compute_nearest_squared_distances,
    compute_squared_distances,
)
from numeth_cli.arrays import Array, Indices, Matrix, Vector

LatinCriterion = Literal["maximin", "discrepancy", "none"]

MAX_OPTIMISED_RUNS = 20_000
_MAX_ATTEMPTS = 10
WINDOW_SIZE = 128
"""Rows per step, so that a step costs WINDOW_SIZE² n rather than n³."""
_WORK_BUDGET = 1e8  # Kernel entries evaluated at `effort` 1, for up to 1,000 points.
_MIN_EXPONENT = -30  # Keeps single-precision products normal: subnormal arithmetic is slow.
_INITIAL_TEMPERATURE = 0.4  # Relative to the mean energy of a row.


def build_latin_design(
    run_count: int,
    dimension: int,
    rng: np.random.Generator,
    criterion: LatinCriterion = "maximin",
    existing: Matrix | None = None,
    effort: float = 1.0,
    *,
    allow_lattice: bool = False,
) -> Matrix:
    """Return a Latin hypercube (run_count, dimension) in the unit cube, by simulated annealing.

    Points lie at the centres of strata that `existing` (m, dimension) leaves empty, and `effort`
    scales the step count. The planar maximin optimum is a lattice, which aliases periodic responses
    and biases cross-validation: set `allow_lattice` only if adaptive sampling follows.
    """
    fixed = np.empty((0, dimension)) if existing is None else existing
    new = np.column_stack(
        [rng.permutation(_select_free_strata(column, run_count)) for column in fixed.T]
    )
    x = np.vstack([new, fixed])
    if criterion == "none" or dimension == 1 or run_count == 1 or len(x) < 3:
        return new
    step_budget = (
        _WORK_BUDGET * sqrt(max(1, len(x) / 1000)) / (min(run_count, WINDOW_SIZE) * len(x))
    )
    sweeps = max(0.3 * run_count, min(40, 3000 / run_count))
    step_count = int(effort * min(sweeps * dimension, max(step_budget, 2 * dimension)))
    if criterion == "discrepancy":
        return _optimize_discrepancy(x, run_count, step_count, rng)[:run_count]
    if dimension == 2 and not len(fixed):
        if allow_lattice:
            return _find_maximin_lattice(run_count, rng)
        return _optimize_aperiodic_maximin(x, step_count, rng)
    return _optimize_maximin(x, run_count, step_count, rng)[:run_count]


def _select_free_strata(existing_values: Vector, run_count: int) -> Vector:
    """Return the centres of `run_count` evenly spaced empty strata."""
    total = run_count + len(existing_values)
    occupied = np.minimum(np.floor(existing_values * total + 1e-6), total - 1)
    free = np.setdiff1d(np.arange(total), occupied) if len(existing_values) else np.arange(total)
    return (free[((np.arange(run_count) + 0.5) * len(free) / run_count).astype(int)] + 0.5) / total


def _find_maximin_lattice(n: int, rng: np.random.Generator) -> Matrix:
    """Return the maximin design among (i, rank of (i·p + s) mod m), for m near n."""
    lags = np.arange(1, min(n, isqrt(2 * n) + 2))
    m, p = (a.ravel() for a in np.meshgrid(np.arange(n - 1, n + 3), np.arange(1, n // 2 + 2)))
    offsets = p[:, None] * lags % m[:, None]
    toroidal_distances = (lags**2 + np.minimum(offsets, m[:, None] - offsets) ** 2).min(axis=1)
    candidates = np.repeat(np.argsort(-toroidal_distances, kind="stable")[:24], 6)
    m, p = m[candidates, None], p[candidates, None]
    shift = np.where(np.arange(len(m))[:, None] % 6, rng.integers(m), p)
    ranks = ((np.arange(n) * p + shift) % m).argsort(kind="stable").argsort()
    lag_distances = [(lag**2 + (ranks[:, lag:] - ranks[:, :-lag]) ** 2).min(axis=1) for lag in lags]
    min_distances = np.min(lag_distances, axis=0)
    # Some tied designs are nearly a grid, which has effectively √n levels per factor.
    tied_ranks = ranks[min_distances == min_distances.max()][: 1 + 1_000_000 // n**2]
    best = min(
        tied_ranks,
        key=lambda rank: compute_centered_discrepancy((np.array([np.arange(n), rank]).T + 0.5) / n),
    )
    design = np.column_stack([np.arange(n), best if rng.random() < 0.5 else n - 1 - best])
    return rng.permutation((design + 0.5) / n)


def _optimize_aperiodic_maximin(start: Matrix, step_count: int, rng: np.random.Generator) -> Matrix:
    """The planar design of greatest least distance among several that are not near a lattice."""
    run_count = len(start)
    if run_count > WINDOW_SIZE:  # Annealing does not order so many points.
        return _optimize_maximin(start, run_count, step_count, rng)
    # A random design's peak is about √(6/n).
    max_peak = max(0.6, sqrt(6.5 / run_count))
    step_counts = [min(step_count, 1 + 2 * step_count // i) for i in range(1, _MAX_ATTEMPTS + 1)]
    designs = [
        _optimize_maximin(rng.permuted(start, axis=0), run_count, n, rng) for n in step_counts
    ]
    peaks = [max(_measure_spectral_peak(x), max_peak) for x in designs]
    aperiodic = (x for x, peak in zip(designs, peaks, strict=True) if peak == min(peaks))
    return max(aperiodic, key=lambda x: compute_nearest_squared_distances(x).min())


def _measure_spectral_peak(x: Matrix) -> float:
    """max |mean exp(2πi k·x)| over 1 ≤ |k| ≤ 1.5√n: 1 if the points lie on equally spaced lines."""
    limit = 1.5 * sqrt(len(x))
    k = np.arange(-limit, limit, 0.2)
    first, second = np.exp(2j * np.pi * k[:, None] * x.T[:, None])
    radii = np.hypot(k[:, None], k)
    return float(np.abs(first @ second.T)[(radii >= 1) & (radii <= limit)].max() / len(x))


def _optimize_maximin(
    start: Matrix, movable_count: int, step_count: int, rng: np.random.Generator
) -> Matrix:
    """Minimise Σ exp(−θ d²) with increasing θ, so that the closest pairs dominate."""
    x: Array = (start - 0.5).astype(np.float32)
    permutation = np.tile(np.arange(len(x))[:, None], x.shape[1])
    rows = np.arange(movable_count)
    nearest = compute_nearest_squared_distances(x)[:movable_count]
    best, best_permutation = 0.0, permutation
    for step in range(step_count):
        progress, k = step / step_count, step % x.shape[1]
        if movable_count > WINDOW_SIZE:
            jittered = nearest * rng.uniform(1, 1.1, movable_count)
            rows = np.argpartition(jittered, WINDOW_SIZE)[:WINDOW_SIZE]
        distances = compute_squared_distances(x, rows)
        nearest[rows] = distances.min(axis=1)
        if movable_count <= WINDOW_SIZE and nearest.min() > best:
            best, best_permutation = nearest.min(), permutation.copy()
        mean_nearest = nearest.mean()
        theta = np.float32(4 * 10**progress / mean_nearest)
        column_distances = np.square(x[rows, k, None] - x[:, k])
        exponents = (column_distances - distances + mean_nearest) * theta
        other_kernels = np.exp(np.maximum(exponents, _MIN_EXPONENT, out=exponents), out=exponents)
        kernel = np.exp(np.maximum(column_distances * -theta, _MIN_EXPONENT))
        delta, energy = _compute_swap_deltas(other_kernels, kernel, rows)
        temperature = _INITIAL_TEMPERATURE * (1 - progress) * energy.mean()
        pairs = rows[_choose_swaps(delta, temperature, len(rows) // 4, rng)]
        x[pairs, k], permutation[pairs, k] = x[pairs[::-1], k], permutation[pairs[::-1], k]
    return np.take_along_axis(start, best_permutation, axis=0)


def _optimize_discrepancy(
    start: Matrix, movable_count: int, step_count: int, rng: np.random.Generator
) -> Matrix:
    """Minimise Hickernell's centred L2 discrepancy; its single sums add a term to each ΔE."""
    n, dimension = start.shape
    # In few dimensions a swap changes too little for single precision, and in many it overflows.
    x: Matrix = start.astype(np.float32 if 6 <= dimension <= 200 else np.float64)
    permutation = np.tile(np.arange(n)[:, None], dimension)
    window = np.arange(min(movable_count, WINDOW_SIZE))
    for step in range(step_count):
        progress, k = step / step_count, step % dimension
        if step == 0 or (k == 0 and movable_count > WINDOW_SIZE):
            rows = rng.permutation(movable_count)[:WINDOW_SIZE]
            product = np.ones((len(rows), n), dtype=x.dtype)
            for column in x.T:
                product *= _compute_discrepancy_kernel(column, rows)
        kernel = _compute_discrepancy_kernel(x[:, k], rows)
        other_kernels = product / kernel
        delta, _ = _compute_swap_deltas(other_kernels, kernel, rows)
        z = np.abs(x[rows] - 0.5)
        for weight, single in ((0.5, 1 + z), (-n, 1 + z * (1 - z) / 2)):
            a, b = single.prod(axis=1) / single[:, k], single[:, k]
            delta -= weight * (a[:, None] - a) * (b[:, None] - b)
        temperature = (1 - progress) * np.abs(delta).mean() / n
        # Swaps interact at long range here, so few may be made at once in few dimensions.
        pairs = rows[_choose_swaps(delta, temperature, min(dimension, len(rows) // 8), rng)]
        x[pairs, k], permutation[pairs, k] = x[pairs[::-1], k], permutation[pairs[::-1], k]
        other_kernels[window, rows] = 1
        product = other_kernels * _compute_discrepancy_kernel(x[:, k], rows)
    return np.take_along_axis(start, permutation, axis=0)


def _compute_discrepancy_kernel(column: Vector, rows: Indices) -> Matrix:
    """1 + (|a| + |b| − |a − b|)/2, with a and b measured from the centre."""
    half = (column - 0.5) / 2
    kernel = np.abs(half[rows, None] - half)
    np.subtract(np.abs(half), kernel, out=kernel)
    kernel += 1 + np.abs(half[rows, None])
    return kernel


def _compute_swap_deltas(
    other_kernels: Matrix, kernel: Matrix, rows: Indices
) -> tuple[Matrix, Vector]:
    """ΔE/2 for swapping each pair of `rows`, and each row's share of E."""
    window = np.arange(len(rows))
    other_kernels[window, rows] = kernel[window, rows] = 0
    m = other_kernels @ kernel.T
    energy = m.diagonal().copy()
    m += other_kernels[:, rows] * kernel[:, rows] - energy[:, None]
    return m + m.T, energy


def _choose_swaps(
    delta: Matrix, temperature: float, max_swaps: int, rng: np.random.Generator
) -> Indices:
    """Return mutually best pairs, shape (2, count); `temperature` admits some increases of E."""
    window = np.arange(len(delta))
    delta[window, window] = np.inf
    partner = delta.argmin(axis=1)
    cost = delta[window, partner] - temperature * rng.standard_exponential(len(delta))
    first = np.flatnonzero((partner[partner] == window) & (window < partner) & (cost < 0))
    first = first[cost[first].argsort()[: max(max_swaps, 1)]]
    return np.array([first, partner[first]])
