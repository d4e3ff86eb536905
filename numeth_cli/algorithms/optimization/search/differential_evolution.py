"""SHADE, success-history adaptive differential evolution: Tanabe and Fukunaga (2013)."""

import numpy as np

from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.optimization.search.population import ConvergenceMonitor, Population
from numeth_cli.arrays import Matrix, Vector

_MEMORY_SIZE = 6
_PBEST_FRACTION = 0.2
_PARAMETER_SPREAD = 0.1  # Of the Cauchy draw of F and the normal draw of CR.
_MIN_SCALE_FACTOR = 0.05
_MIN_POPULATION_SIZE = 4


def minimize_shade(
    problem: OptimizationProblem, rng: np.random.Generator, size: int | None = None
) -> Vector:
    """Evolve a population, one batch per generation, and return its best point (d,)."""
    size = size or problem.preset.shade_population(problem.domain.dimension)
    population = Population.from_latin_hypercube(problem, size, rng)
    monitor, size = ConvergenceMonitor(problem, population), len(population)
    success_history = np.full((_MEMORY_SIZE, 2), 0.5)
    while (
        _MIN_POPULATION_SIZE <= size <= problem.remaining_budget
        and not monitor.check_termination(population)
    ):
        population = population[problem.rank_points(population.values, monitor.epsilon_level)]
        means = success_history[rng.integers(_MEMORY_SIZE, size=size)]
        scale_factor = np.abs(means[:, 0] + _PARAMETER_SPREAD * rng.standard_cauchy(size))
        scale_factor = np.clip(scale_factor, _MIN_SCALE_FACTOR, 1)
        crossover_rate = np.clip(means[:, 1] + _PARAMETER_SPREAD * rng.standard_normal(size), 0, 1)
        genes = _generate_trial_vectors(population.genes, scale_factor, crossover_rate, rng)
        trials = Population.from_genes(problem, genes)

        combined = population + trials
        ranks = np.argsort(problem.rank_points(combined.values, monitor.epsilon_level))
        rank_improvement = np.maximum(ranks[:size] - ranks[size:], 0)
        if rank_improvement.any():
            success_history[monitor.generation % _MEMORY_SIZE] = (
                rank_improvement @ scale_factor**2 / (rank_improvement @ scale_factor),
                rank_improvement @ crossover_rate / rank_improvement.sum(),
            )
        # A trial that only ties still replaces its parent, so that a plateau is crossed.
        replaces = (rank_improvement > 0) | (trials.values == population.values).all(axis=1)
        population = combined[np.arange(size) + size * replaces]
    return problem.domain.from_unit(population.genes[problem.rank_points(population.values)[0]])


def _generate_trial_vectors(
    genes: Matrix, scale_factor: Vector, crossover_rate: Vector, rng: np.random.Generator
) -> Matrix:
    """DE/current-to-pbest/1/bin: v = x + F(x_pbest - x) + F(x_a - x_b). `genes` is best first."""
    size, d = genes.shape
    pbest = rng.integers(max(2, int(_PBEST_FRACTION * size)), size=size)
    a = rng.integers(size, size=size)
    b = (a + rng.integers(1, size, size=size)) % size
    mutant = genes + scale_factor[:, None] * (genes[pbest] - genes + genes[a] - genes[b])
    mutant = np.where(mutant < 0, genes / 2, np.where(mutant > 1, (genes + 1) / 2, mutant))
    crossover_mask = rng.random((size, d)) < crossover_rate[:, None]
    crossover_mask[np.arange(size), rng.integers(d, size=size)] = True
    return np.where(crossover_mask, mutant, genes)
