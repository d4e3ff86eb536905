"""Multi-objective optimization: NSGA-II, Deb et al. (2002), with ε-constraint refinement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.optimization.local.descent import minimize_local
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.optimization.search.genetic import generate_offspring, remove_duplicates
from numeth_cli.algorithms.optimization.search.population import Population
from numeth_cli.algorithms.surrogates.gp.orbits import find_unique_rows
from numeth_cli.arrays import Array, Matrix, Vector

# The weight of the other objectives at an anchor point, which excludes weak Pareto optima.
_AUGMENTATION_WEIGHT = 1e-5
# Evolution cannot satisfy an equality exactly; the local refinement does.
_EQUALITY_TOLERANCE = 0.01
_MIN_OFFSPRING_COUNT = 20
_EVOLUTION_FRACTION = 0.6  # Of the budget, if refinement follows.
_MIN_GAP_RATIO = 2.5  # To the mean spacing of the front.
# Fractions of each objective's range.
_INFEASIBLE_RELAXATION = 0.02  # An infeasible point's objectives may be unattainable.
_DOMINANCE_MARGIN = 1e-7  # A refined point meets its bounds only to rounding.


@dataclass(frozen=True)
class ParetoFront:
    """Feasible non-dominated points x (n, d) and values (n, m), sorted by the first objective."""

    x: Matrix
    values: Matrix
    objective_count: int

    @property
    def compromise_index(self) -> int:
        """The point nearest the ideal, with each objective scaled by its range on the front."""
        objectives = _normalize_objectives(self.values[:, : self.objective_count])
        return int(np.linalg.norm(objectives, axis=1).argmin())

    def select_spread(self, size: int) -> ParetoFront:
        """Return the `size` least crowded points."""
        if len(self.x) <= size:
            return self
        rows = np.sort(_select_least_crowded(self.values[:, : self.objective_count], size))
        return ParetoFront(self.x[rows], self.values[rows], self.objective_count)


def minimize_nsga2(
    problem: OptimizationProblem, rng: np.random.Generator, size: int, *, refine: bool
) -> ParetoFront:
    """Return at most `size` Pareto points; `refine`, or an equality, adds local searches."""
    domain = problem.domain
    refine = (refine or bool(problem.equalities.any())) and bool(domain.is_free.any())
    offspring_count = max(size, _MIN_OFFSPRING_COUNT)
    population = Population.from_latin_hypercube(problem, offspring_count, rng)
    population = _select_nsga2_survivors(problem, population, size)
    generations = min(problem.preset.nsga2_generations(domain.dimension), problem.max_iterations)
    with problem.restrict_budget(problem.remaining_budget * (_EVOLUTION_FRACTION if refine else 1)):
        for generation in range(generations):
            genes = generate_offspring(population.genes, offspring_count, domain, rng)
            offspring = Population.from_genes(problem, genes)
            if refine and generation == generations // 2:
                offspring += _find_anchor_points(problem, population)
            population = _select_nsga2_survivors(problem, population + offspring, size)
    front = extract_front(problem, domain.from_unit(population.genes), population.values)
    if refine and not np.isnan(population.values).all():
        # Points that the budget does not cover stay unrefined.
        with problem.restrict_budget(np.inf):
            for x in _refine_population(problem, population):
                front = _add_to_front(problem, front, x)
            attempted_gaps: set[float] = set()
            for _ in range(size if problem.objective_count == 2 else 0):
                if (gap_point := _fill_widest_gap(problem, front, size, attempted_gaps)) is None:
                    break
                front = _add_to_front(problem, front, gap_point)
    return front.select_spread(size)


def _refine_population(problem: OptimizationProblem, population: Population) -> Iterator[Vector]:
    """Yield the anchor points, then each member improved without worsening any objective."""
    count, domain = problem.objective_count, problem.domain
    yield from domain.from_unit(_find_anchor_points(problem, population).genes)
    ranges = _compute_ranges(population.values[:, :count])
    for x, values in zip(domain.from_unit(population.genes), population.values, strict=True):
        upper_bounds = values[:count] + _INFEASIBLE_RELAXATION * ranges * problem.is_infeasible(
            values
        )
        if not np.isnan(values).any():
            yield _minimize_weighted_sum(problem, x, 1 / ranges, upper_bounds)


def _fill_widest_gap(
    problem: OptimizationProblem, front: ParetoFront, size: int, attempted_gaps: set[float]
) -> Vector | None:
    """Minimise the second of two objectives, bounding the first at the widest gap's middle."""
    if len(front.x) < 2:
        return None
    objectives = front.values[:, :2]
    gaps = np.linalg.norm(np.diff(_normalize_objectives(objectives), axis=0), axis=1)
    for i in np.argsort(-gaps):
        upper_bound = objectives[i : i + 2, :1].mean(axis=0)
        # A gap that persists after one attempt is a discontinuity of the front.
        key = round(float(gaps[i]), 4)
        if gaps[i] > _MIN_GAP_RATIO * gaps.sum() / size and key not in attempted_gaps:
            attempted_gaps.add(key)
            weights = np.array([_AUGMENTATION_WEIGHT, 1]) / _compute_ranges(objectives)
            return _minimize_weighted_sum(problem, front.x[i], weights, upper_bound)
    return None


def _add_to_front(problem: OptimizationProblem, front: ParetoFront, x: Vector) -> ParetoFront:
    values = np.vstack([problem.evaluate_point(x), front.values])
    return extract_front(problem, np.vstack([x, front.x]), values)


def compute_dominance_matrix(objectives: Matrix, margins: Vector | float = 0.0) -> Array:
    """Return a matrix whose entry [i, j] is true if row i dominates row j beyond `margins`."""
    no_worse = np.ones((len(objectives),) * 2, dtype=bool)
    for column, relaxed in zip(objectives.T, (objectives + margins).T, strict=True):
        no_worse &= column[:, None] <= relaxed
    return no_worse & ~no_worse.T


def extract_front(problem: OptimizationProblem, x: Matrix, values: Matrix) -> ParetoFront:
    rows = find_unique_rows(problem.domain.to_unit(x), resolution=1e-6)
    rows = rows[problem.compute_infeasibility(values[rows]) == 0]
    objectives = values[rows, : problem.objective_count]
    margins = _DOMINANCE_MARGIN * _compute_ranges(objectives)
    rows = rows[~compute_dominance_matrix(objectives, margins).any(axis=0)]
    rows = rows[np.argsort(values[rows, 0], kind="stable")]
    return ParetoFront(x[rows], values[rows], problem.objective_count)


def _select_nsga2_survivors(
    problem: OptimizationProblem, population: Population, size: int
) -> Population:
    """Select the best `size` by violation, non-domination rank and crowding distance, in order."""
    population = remove_duplicates(population, problem.domain)
    objectives = np.nan_to_num(population.values[:, : problem.objective_count])
    violation = problem.compute_infeasibility(population.values)
    if problem.equalities.any() and problem.domain.is_free.any():
        violation = np.maximum(violation, _EQUALITY_TOLERANCE)
    dominance = compute_dominance_matrix(objectives) & (violation[:, None] == violation)
    dominance |= violation[:, None] < violation
    selected: list[int] = []
    is_remaining = np.ones(len(population), dtype=bool)
    while is_remaining.any() and len(selected) < size:
        front_indices = np.flatnonzero(is_remaining & ~dominance[is_remaining].any(axis=0))
        is_remaining[front_indices] = False
        order = _select_least_crowded(objectives[front_indices], size - len(selected))
        selected += front_indices[order].tolist()
    return population[np.array(selected)]


def _select_least_crowded(objectives: Matrix, count: int) -> Array:
    """At most `count` rows, the least crowded first."""
    kept_indices = np.arange(len(objectives))
    while True:
        distances = _compute_crowding_distance(objectives[kept_indices])
        kept_indices = kept_indices[np.argsort(-distances, kind="stable")]
        if len(kept_indices) <= count:
            return kept_indices
        # Remove a third of the excess per pass, so that two close points are not both removed.
        kept_indices = kept_indices[: len(kept_indices) - (len(kept_indices) - count + 2) // 3]


def _compute_crowding_distance(objectives: Matrix) -> Vector:
    """The sum over objectives of the gap between each point's two neighbours."""
    distances = np.zeros(len(objectives))
    for column in _normalize_objectives(objectives).T:
        order = np.argsort(column, kind="stable")
        distances[order[1:-1]] += column[order[2:]] - column[order[:-2]]
        distances[order[[0, -1]]] = np.inf
    return distances


def _find_anchor_points(problem: OptimizationProblem, population: Population) -> Population:
    """Minimise each objective separately, which gives the extreme points of the front."""
    count, domain = problem.objective_count, problem.domain
    objectives = np.nan_to_num(population.values[:, :count], nan=np.inf)
    violation = problem.compute_infeasibility(population.values)
    anchor_points, ranges = [], _compute_ranges(objectives)
    for k, weights in enumerate(np.eye(count) + _AUGMENTATION_WEIGHT):
        start = domain.from_unit(population.genes[np.lexsort((objectives[:, k], violation))[0]])
        anchor_points.append(_minimize_weighted_sum(problem, start, weights / ranges, np.empty(0)))
    return Population.from_genes(problem, domain.to_unit(np.array(anchor_points)))


def _minimize_weighted_sum(
    problem: OptimizationProblem, x: Vector, weights: Vector, upper_bounds: Vector
) -> Vector:
    """Minimise weights·f from x, subject to the leading objectives ≤ `upper_bounds`."""
    count, exact_jacobian = problem.objective_count, problem.exact_jacobian
    rows = np.eye(count + problem.equalities.size)
    transform = np.vstack([weights @ rows[:count], rows[: upper_bounds.size], rows[count:]])
    offset = np.concatenate([[0], upper_bounds, np.zeros(problem.equalities.size)])
    scalarized = replace(
        problem,
        function=lambda points: problem.evaluate(points) @ transform.T - offset,
        equalities=np.append(np.zeros(upper_bounds.size, dtype=bool), problem.equalities),
        objective_count=1,
        exact_jacobian=None
        if exact_jacobian is None
        else lambda points: transform @ exact_jacobian(points),
        budget=np.inf,
        max_iterations=100,
    )
    result = minimize_local(scalarized, x, is_thorough=False)
    problem.gradient_evaluations += scalarized.gradient_evaluations
    problem.precision = scalarized.precision
    return result.x if scalarized.is_better(result.values, scalarized.evaluate_point(x)) else x


def _compute_ranges(objectives: Matrix) -> Vector:
    finite = objectives[np.isfinite(objectives).all(axis=1)]
    ranges = np.ptp(finite, axis=0) if len(finite) else np.ones(objectives.shape[1])
    return np.where(ranges > 0, ranges, 1.0)


def _normalize_objectives(objectives: Matrix) -> Matrix:
    return (objectives - objectives.min(axis=0)) / _compute_ranges(objectives)
