"""Multistart local search, and the default global search."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.problem import (
    OptimizationProblem,
    OptimizeResult,
    TerminationReason,
    UnboundedError,
)
from numeth_cli.algorithms.optimization.search.differential_evolution import minimize_shade
from numeth_cli.algorithms.optimization.search.discrete import (
    can_enumerate,
    enumerate_combinations,
    minimize_mixed_integer,
)
from numeth_cli.algorithms.optimization.search.population import Population
from numeth_cli.arrays import Matrix, Vector

EvolutionaryMethod = Callable[[OptimizationProblem, np.random.Generator, int | None], Vector]

# The fraction of the budget for exploration; the remainder refines the best point.
_EXPLORATION_FRACTION, _DISCRETE_EXPLORATION_FRACTION = 0.75, 0.9
_MAX_DEFAULT_STARTS = 16
_MAX_START_CANDIDATES = 512  # Bounds the distance matrix.
_MAX_UNIMODAL_OPTIMA = 3
_SAME_POINT_DISTANCE = 1e-3  # In the unit cube.
_PATH_FRACTIONS = np.array([0, 0.2, 0.43, 0.65, 0.8, 0.9, 0.96])  # Uneven, against periodicity.


@dataclass
class LocalOptimum:
    result: OptimizeResult
    hit_count: int = 1


@dataclass
class LocalOptimaArchive:
    """The distinct results of local searches, best first."""

    problem: OptimizationProblem
    entries: list[LocalOptimum] = field(default_factory=list)

    def search_from(self, x: Vector) -> LocalOptimum:
        problem = self.problem
        with problem.with_temporary_history():
            result = minimize_local(problem, x, is_thorough=False)
        if result.termination is TerminationReason.UNBOUNDED:
            raise UnboundedError
        entry = next((o for o in self.entries if self._is_same_point(o.result, result)), None)
        if entry is None:
            self.entries.append(entry := LocalOptimum(result, 0))
        elif problem.is_better(result.values, entry.result.values):
            entry.result = result
        entry.hit_count += 1
        order = problem.rank_points(np.array([optimum.result.values for optimum in self.entries]))
        self.entries[:] = [self.entries[i] for i in order]
        problem.record_best()
        return entry

    def refine_best(self) -> OptimizeResult:
        """Refine the best optimum, or the best evaluated point if that lies elsewhere."""
        problem = self.problem
        best_evaluated = problem.get_best_result(TerminationReason.SEARCHED)
        if best_evaluated.termination is TerminationReason.UNDEFINED:
            return best_evaluated
        best = best_evaluated
        if self.entries and self._is_same_point(self.entries[0].result, best):
            best = self.entries[0].result
        with problem.with_temporary_history():
            result = minimize_mixed_integer(problem, best.x)
        problem.record_iterate(result.x)
        return result

    def _is_same_point(self, a: OptimizeResult, b: OptimizeResult) -> bool:
        domain = self.problem.domain
        distance = np.abs(domain.to_unit(a.x) - domain.to_unit(b.x))
        tolerance = max(_SAME_POINT_DISTANCE, self.problem.noise**0.5)
        return bool((distance <= np.where(domain.is_integer, 0, tolerance)).all())


def minimize_multistart(
    optima: LocalOptimaArchive, rng: np.random.Generator, starts: int | None = None
) -> OptimizeResult:
    with optima.problem.restrict_budget(_EXPLORATION_FRACTION * optima.problem.remaining_budget):
        _search_from_sample(optima, rng, starts)
    return optima.refine_best()


def minimize_evolutionary(
    optima: LocalOptimaArchive,
    rng: np.random.Generator,
    evolution: EvolutionaryMethod,
    size: int | None,
) -> OptimizeResult:
    problem = optima.problem
    is_discrete = not problem.domain.is_free.any()
    fraction = _DISCRETE_EXPLORATION_FRACTION if is_discrete else _EXPLORATION_FRACTION
    with problem.restrict_budget(fraction * problem.remaining_budget):
        evolution(problem, rng, size)
    return optima.refine_best()


def search_globally(optima: LocalOptimaArchive, rng: np.random.Generator) -> OptimizeResult:
    """Enumerate if possible; otherwise run multistart, then SHADE where it may do better."""
    problem = optima.problem
    if can_enumerate(problem):
        return enumerate_combinations(problem)
    with problem.restrict_budget(_EXPLORATION_FRACTION * problem.remaining_budget):
        _search_from_sample(optima, rng, None)
        entries = optima.entries
        if len(entries) > _MAX_UNIMODAL_OPTIMA or (
            entries and entries[0].result.termination is not TerminationReason.CONVERGED
        ):
            _run_shade_until_confirmed(optima, rng, problem.preset.shade_confirmations)
        elif problem.preset.always_runs_shade or not entries or problem.domain.is_integer.any():
            _run_shade_until_confirmed(optima, rng, 1)
    return optima.refine_best()


def _run_shade_until_confirmed(
    optima: LocalOptimaArchive, rng: np.random.Generator, confirmations: int
) -> None:
    """Restart SHADE until `confirmations` runs reach the best known objective."""
    objective_values: list[float] = []
    for _ in range(optima.problem.preset.max_shade_runs):
        values = optima.search_from(minimize_shade(optima.problem, rng)).result.values
        objective_values.append(np.inf if optima.problem.is_infeasible(values) else values[0])
        best = optima.entries[0].result.values[0]
        if np.isclose(objective_values, best, rtol=1e-6, atol=1e-10).sum() >= confirmations:
            return


def _search_from_sample(
    optima: LocalOptimaArchive, rng: np.random.Generator, starts: int | None
) -> None:
    problem = optima.problem
    d = problem.domain.dimension
    start_count = starts or min(6 + 2 * d, _MAX_DEFAULT_STARTS)
    size = max(problem.preset.start_sample_size(d), 4 * (starts or 0))
    size = int(min(size, problem.remaining_budget / 3 + 1))
    sample = Population.from_latin_hypercube(problem, size, rng)
    sample = sample[problem.rank_points(sample.values)]
    sample = sample[np.flatnonzero(~np.isnan(sample.values).any(axis=1))]
    skips_known_basins = starts is None and problem.preset.skips_known_basins
    for x in problem.domain.from_unit(_select_start_points(sample.genes, start_count)):
        can_skip = skips_known_basins and optima.entries
        if not (can_skip and _has_monotone_path(problem, x, optima.entries[0].result.x)):
            optima.search_from(x)


def _select_start_points(genes: Matrix, count: int) -> Matrix:
    """Nearest-better selection of `count` rows from the better half of `genes` (best first)."""
    genes = genes[: max(count, min(len(genes) // 2, _MAX_START_CANDIDATES))]
    squares = (genes**2).sum(axis=1)
    distances = squares + squares[:, None] - 2 * genes @ genes.T
    distances[np.triu_indices(len(genes))] = np.inf
    # Rank weighting accepts a shorter nearest-better distance from a better point.
    merit = distances.min(axis=1, initial=np.inf) / np.sqrt(1 + np.arange(len(genes)))
    return genes[np.sort(np.argsort(-merit)[:count])]


def _has_monotone_path(problem: OptimizationProblem, x: Vector, optimum: Vector) -> bool:
    """Hill-valley test: the segment from x to `optimum` improves monotonically."""
    if (x != optimum)[problem.domain.is_integer].any():
        return False
    path = x + _PATH_FRACTIONS[:, None] * (optimum - x)
    values = problem.evaluate(np.vstack([path, optimum]))
    return bool((np.diff(problem.rank_points(values)) < 0).all())
