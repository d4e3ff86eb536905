"""A real-coded genetic algorithm: tournaments, simulated binary crossover, mutation, elitism."""

import numpy as np

from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.optimization.search.population import ConvergenceMonitor, Population
from numeth_cli.algorithms.surrogates.gp.orbits import find_unique_rows
from numeth_cli.arrays import Matrix, Vector

# Distribution indices: larger values keep offspring closer to their parents.
_CROSSOVER_INDEX = 5
_MUTATION_INDEX = 15


def minimize_genetic(
    problem: OptimizationProblem, rng: np.random.Generator, size: int | None = None
) -> Vector:
    """Evolve a population, one batch per generation, and return its best point (d,)."""
    size = size or problem.preset.genetic_population(problem.domain.dimension)
    population = Population.from_latin_hypercube(problem, size, rng)
    monitor = ConvergenceMonitor(problem, population)
    population = population[problem.rank_points(population.values, monitor.epsilon_level)]
    while size <= problem.remaining_budget and not monitor.check_termination(population):
        genes = generate_offspring(population.genes, size, problem.domain, rng)
        offspring = Population.from_genes(problem, genes)
        combined = remove_duplicates(population + offspring, problem.domain)
        population = combined[problem.rank_points(combined.values, monitor.epsilon_level)[:size]]
    return problem.domain.from_unit(population.genes[problem.rank_points(population.values)[0]])


def generate_offspring(
    genes: Matrix, count: int, domain: Domain, rng: np.random.Generator
) -> Matrix:
    """Return `count` offspring (count, d) of `genes`, which is sorted best first."""
    shape = count, domain.dimension
    # Binary tournament: the lower index is the fitter member.
    first_parent, second_parent = genes[rng.integers(len(genes), size=(2, count, 2)).min(axis=2)]

    u = rng.random(shape)
    beta = np.where(u < 0.5, 2 * u, 0.5 / (1 - u)) ** (1 / (_CROSSOVER_INDEX + 1))
    beta = np.where(domain.is_categorical, 1.0, beta) * rng.choice([-1, 1], shape)
    blend = (first_parent + second_parent) / 2 + beta * (first_parent - second_parent) / 2
    offspring = np.where(rng.random(shape) < 0.5, blend, first_parent)

    u = rng.uniform(-1, 1, shape)
    shift = np.sign(u) * (1 - np.abs(u) ** (1 / (_MUTATION_INDEX + 1)))
    # An integer mutates by at least one; a category is redrawn uniformly.
    low, high = domain.sampling_bounds
    shift += np.sign(u) * domain.is_integer / (high - low + 1)
    mutant = np.where(domain.is_categorical, rng.random(shape), offspring + shift)
    return np.clip(np.where(rng.random(shape) < min(0.5, 1 / shape[1]), mutant, offspring), 0, 1)


def remove_duplicates(population: Population, domain: Domain) -> Population:
    return population[find_unique_rows(domain.to_unit(domain.from_unit(population.genes)))]
