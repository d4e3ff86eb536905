"""D-optimal designs on a lattice of settings, by exchanging one run at a time."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from numeth_cli.algorithms.designs.classical import build_full_factorial
from numeth_cli.arrays import Array, Indices, Matrix

ModelMatrixFunction = Callable[[Indices], Matrix]
"""The model matrix, shaped (points, terms), at points given as indices of settings."""
FeasibilityPredicate = Callable[[Indices], Array]

POOL_SIZE = 2000
# Keeps the information matrix invertible while a random start is still singular.
RIDGE = 1e-8
_MAX_INVERSE_TRACE = 1e5  # Above this, rank-one updates of (XᵀX)⁻¹ are inaccurate.
_MAX_SWEEPS = 30
_MIN_LOG_GAIN = 1e-4  # Per term and sweep.
_PAIR_MOVE_COUNT = 300


def build_candidate_pool(
    level_counts: Sequence[int],
    degree: int,
    is_feasible: FeasibilityPredicate,
    rng: np.random.Generator,
) -> Indices:
    """Feasible points of a coarse grid, where optimal runs mostly lie, and of the whole lattice."""
    max_indices = np.array(level_counts) - 1
    coarse = np.array([count if count <= 12 else degree + 1 for count in level_counts])
    if prod(coarse.tolist()) <= POOL_SIZE:
        grid = build_full_factorial(coarse.tolist())
    else:
        grid = rng.integers(coarse, size=(POOL_SIZE, len(level_counts)))
    grid = np.rint(grid * max_indices / np.maximum(coarse - 1, 1)).astype(int)
    feasible_mask = is_feasible(grid)
    if feasible_mask.all():
        return grid
    random_points = rng.integers(level_counts, size=(50 * POOL_SIZE, len(level_counts)))
    random_points[:3] = 0 * max_indices, max_indices // 2, max_indices
    random_points = random_points[is_feasible(random_points)][:POOL_SIZE]
    pool = np.unique(np.vstack([grid[feasible_mask], random_points]), axis=0)
    # Random points miss a small region, such as a simplex in many factors: grow it from within.
    for _ in range(len(level_counts) if 0 < len(pool) < POOL_SIZE else 0):
        centers = rng.choice(pool, 20)
        neighbors = np.vstack([_sample_neighbors(point, level_counts, rng) for point in centers])
        neighbors = rng.permutation(neighbors[is_feasible(neighbors)])
        pool = np.unique(np.vstack([pool, neighbors[: POOL_SIZE // len(level_counts)]]), axis=0)
    return pool


def build_d_optimal(
    run_count: int,
    level_counts: Sequence[int],
    pool: Indices,
    model: ModelMatrixFunction,
    is_feasible: FeasibilityPredicate,
    rng: np.random.Generator,
    earlier_information: Matrix | float = 0.0,
) -> Indices:
    """Return indices (run_count, k) that maximise |XᵀX + `earlier_information`|.

    Multistart Fedorov exchange with the `pool` (m, k) is refined over neighbouring settings.
    """
    rows = model(pool)
    ridge = RIDGE * np.eye(rows.shape[1]) + earlier_information
    start_count = int(np.clip(3e8 / (run_count * rows.size + 1e4 * run_count) / 10, 3, 100))
    results = []
    for _ in range(start_count):
        indices = rng.choice(len(pool), run_count, replace=len(pool) < run_count)
        results.append(_run_fedorov_exchange(pool[indices], model, lambda _: (pool, rows), ridge))

    def propose_neighbors(point: Indices) -> tuple[Indices, Matrix]:
        points = _sample_neighbors(point, level_counts, rng)
        points = points[is_feasible(points)]
        return points, model(points)

    results.sort(key=lambda pair: -pair[0])
    refined = [
        _run_fedorov_exchange(design, model, propose_neighbors, ridge)
        for _, design in results[: max(1, start_count // 15)]
    ]
    design = max(refined, key=lambda pair: pair[0])[1]
    return design[np.lexsort(design.T)]


def _run_fedorov_exchange(
    start: Indices,
    model: ModelMatrixFunction,
    get_candidates: Callable[[Indices], tuple[Indices, Matrix]],
    ridge: Matrix,
) -> tuple[float, Indices]:
    """Swapping run i for x multiplies |XᵀX| by (1 + d_xx)(1 − d_ii) + d_ix², d_ab = aᵀ(XᵀX)⁻¹b."""
    design, x = start.copy(), model(start).copy()
    for _ in range(_MAX_SWEEPS):
        inverse, cached_rows, gain = np.linalg.inv(x.T @ x + ridge), None, 0.0
        for i in range(len(design)):
            points, rows = get_candidates(design[i])
            if rows is not cached_rows:
                cached_rows, variance = rows, np.einsum("ij,ij->i", rows @ inverse, rows)
            inverse_xi = inverse @ x[i]
            ratio = (1 + variance) * (1 - x[i] @ inverse_xi) + (rows @ inverse_xi) ** 2
            best = int(ratio.argmax())
            if ratio[best] <= 1 + 1e-7:
                continue
            removed_row = x[i].copy()
            design[i], x[i] = points[best], rows[best]
            gain += np.log(ratio[best])
            if inverse.trace() > _MAX_INVERSE_TRACE:
                inverse, cached_rows = np.linalg.inv(x.T @ x + ridge), None
                continue
            for row, sign in ((rows[best], 1), (removed_row, -1)):  # Sherman-Morrison updates.
                u = inverse @ row
                weight = sign / (1 + sign * (row @ u))
                inverse = inverse - weight * np.outer(u, u)
                variance = variance - weight * (rows @ u) ** 2
        if gain < _MIN_LOG_GAIN * x.shape[1]:
            break
    return float(np.linalg.slogdet(x.T @ x + ridge)[1]), design


def _sample_neighbors(
    point: Indices, level_counts: Sequence[int], rng: np.random.Generator
) -> Indices:
    """Moves of one factor, and small moves of two, which can slide along a slanted constraint."""
    step_sizes = np.array([1, 2, 3, 5, 8, 13, 21, 34, 50, 75, 100, 150, 200])
    k, n = len(level_counts), _PAIR_MOVE_COUNT
    single_moves = np.kron(np.eye(k, dtype=int), np.r_[0, step_sizes, -step_sizes][:, None])
    pair_moves = np.zeros((n, k), dtype=int)
    offsets = np.rint(rng.standard_normal((2, n)) * rng.choice([2, 6, 20], n)).astype(int)
    pair_moves[np.arange(n), rng.integers(k, size=(2, n))] = offsets
    return np.clip(point + np.vstack([single_moves, pair_moves]), 0, np.array(level_counts) - 1)
