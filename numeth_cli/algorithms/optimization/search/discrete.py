"""Integer and categorical variables: exhaustive enumeration and neighbourhood search."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.local.scaling import has_diverged
from numeth_cli.algorithms.optimization.presets import EXPENSIVE
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
)
from numeth_cli.arrays import Matrix, Vector

_CHUNK_SIZE = 2**15


def can_enumerate(problem: OptimizationProblem) -> bool:
    limit = min(problem.preset.max_enumerated_count, problem.remaining_budget)
    return not problem.domain.is_free.any() and problem.domain.combination_count <= limit


def enumerate_combinations(problem: OptimizationProblem) -> OptimizeResult:
    domain = problem.domain
    counts = (domain.high - domain.low + 1).astype(int)
    strides = np.cumprod(counts) // counts
    total = int(domain.combination_count)
    for offset in range(0, total, _CHUNK_SIZE):
        index = np.arange(offset, min(offset + _CHUNK_SIZE, total))
        problem.evaluate(domain.low + index[:, None] // strides % counts)
        problem.record_best()
    return problem.get_best_result(TerminationReason.ENUMERATED)


def minimize_mixed_integer(problem: OptimizationProblem, x: Vector) -> OptimizeResult:
    """Alternate local search in the continuous variables with moves in the discrete ones."""
    domain, current = problem.domain, minimize_local(problem, x)
    final_reasons = TerminationReason.UNBOUNDED, TerminationReason.ITERATIONS
    while domain.is_integer.any() and current.termination not in final_reasons:
        candidate = _select_best_candidate(problem, _generate_neighbors(problem, current.x))
        if not _is_improving_move(problem, candidate, current):
            break
        # Extrapolate an improving move, doubling its stride.
        stride = (candidate.x - current.x) * (domain.is_integer & ~domain.is_categorical)
        while _is_improving_move(problem, candidate, current):
            if has_diverged(problem, candidate.x, candidate.values):
                return OptimizeResult(candidate.x, candidate.values, TerminationReason.UNBOUNDED)
            extrapolated = np.clip(candidate.x + stride, problem.domain.low, problem.domain.high)
            current, candidate = candidate, _select_best_candidate(problem, extrapolated[None])
            stride = 2 * stride
        current = minimize_local(problem, current.x)
    if problem.domain.is_integer.any() and current.termination.is_success:
        return replace(current, termination=TerminationReason.SEARCHED)
    return current


def _select_best_candidate(problem: OptimizationProblem, points: Matrix) -> OptimizeResult:
    if problem.domain.is_free.any():
        with problem.with_temporary_history():
            points = np.array([minimize_local(problem, x, is_thorough=False).x for x in points])
    values = problem.evaluate(points)
    best = problem.rank_points(values)[0]
    return OptimizeResult(points[best], values[best], TerminationReason.SEARCHED)


def _is_improving_move(
    problem: OptimizationProblem, candidate: OptimizeResult, current: OptimizeResult
) -> bool:
    has_moved = (candidate.x != current.x)[problem.domain.is_integer].any()
    return bool(has_moved) and problem.is_better(candidate.values, current.values)


def _generate_neighbors(problem: OptimizationProblem, x: Vector) -> Matrix:
    """Return x with one variable changed, and with two if the preset allows that many moves."""
    domain = problem.domain
    moves = list(_generate_single_moves(domain, x))
    # With continuous variables, each move costs a local search.
    preset = EXPENSIVE if domain.is_free.any() else problem.preset
    if len(moves) * (len(moves) - 1) // 2 <= preset.max_paired_moves:
        moves += [a + b for a, b in combinations(moves, 2) if not (a * b).any()]
    return x + np.array(moves or [np.zeros_like(x)])


def _generate_single_moves(domain: Domain, x: Vector) -> Matrix:
    axes, moves = np.eye(x.size), []
    for i in np.flatnonzero(domain.is_integer):
        targets = (
            np.arange(domain.high[i] + 1) if domain.is_categorical[i] else x[i] + np.array([-1, 1])
        )
        is_valid = (targets >= domain.low[i]) & (targets <= domain.high[i]) & (targets != x[i])
        moves += [(target - x[i]) * axes[i] for target in targets[is_valid]]
    return np.array(moves)
