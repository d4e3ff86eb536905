"""Populations in the unit cube, and the termination criteria of evolutionary searches."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.optimization.problem import OptimizationProblem
from numeth_cli.algorithms.probability.sequences import sample_latin_hypercube
from numeth_cli.arrays import Matrix

_INITIAL_EPSILON_QUANTILE = 0.2  # Of the initial infeasibilities.
_EPSILON_DECAY = 0.01  # Per `max_stall_generations`.
_IMPROVEMENT_RTOL, _OBJECTIVE_RTOL = 1e-9, 1e-6
_MAX_STALL_PERIODS = 20


@dataclass(frozen=True)
class Population:
    genes: Matrix  # In the unit cube.
    values: Matrix

    @classmethod
    def from_genes(cls, problem: OptimizationProblem, genes: Matrix) -> Population:
        return cls(genes, problem.evaluate(problem.domain.from_unit(genes)))

    @classmethod
    def from_latin_hypercube(
        cls, problem: OptimizationProblem, size: int, rng: np.random.Generator
    ) -> Population:
        """A Latin hypercube, with the start among its points if there is one."""
        domain = problem.domain
        size = int(max(1, min(size, problem.remaining_budget)))
        genes = sample_latin_hypercube(size, domain.dimension, rng)
        if not np.isnan(domain.start).all():
            genes[0] = domain.to_unit(domain.initial_point)
        population = cls.from_genes(problem, genes)
        problem.update_constraint_scales(population.values)
        return population

    def __len__(self) -> int:
        return len(self.genes)

    def __getitem__(self, rows: np.ndarray) -> Population:
        return Population(self.genes[rows], self.values[rows])

    def __add__(self, other: Population) -> Population:
        return Population(
            np.vstack([self.genes, other.genes]), np.vstack([self.values, other.values])
        )


class ConvergenceMonitor:
    """The ε-constraint level and the termination test of each generation."""

    def __init__(self, problem: OptimizationProblem, initial_population: Population) -> None:
        self.problem, self.generation, self.stall_generations = problem, 0, 0
        self.max_stall_generations = problem.preset.max_stall_generations(problem.domain.dimension)
        violations = problem.compute_infeasibility(initial_population.values)
        # Random points never satisfy an equality, so its tolerance decreases gradually.
        epsilon = float(np.quantile(violations, _INITIAL_EPSILON_QUANTILE, method="lower"))
        self._initial_epsilon = epsilon if problem.equalities.any() else 0.0
        self._previous_means = np.full(2, np.inf)

    @property
    def epsilon_level(self) -> float:
        return self._initial_epsilon * _EPSILON_DECAY ** (
            self.generation / self.max_stall_generations
        )

    def check_termination(self, population: Population) -> bool:
        """Record a generation; return whether the population has converged or stalled."""
        problem = self.problem
        problem.record_best()
        self.generation += 1
        violations = problem.compute_infeasibility(population.values)
        objectives = population.values[:, 0]
        means = np.nan_to_num([violations.mean(), objectives.mean()], nan=np.inf, posinf=1e300)
        has_improved = (means < self._previous_means - _IMPROVEMENT_RTOL * np.abs(means)).any()
        self.stall_generations = 0 if has_improved else self.stall_generations + 1
        self._previous_means = means
        spread = np.ptp(problem.domain.to_unit(problem.domain.from_unit(population.genes)), axis=0)
        has_equal_objectives = 0 < np.ptp(objectives) <= _OBJECTIVE_RTOL * np.abs(objectives).min()
        period = self.max_stall_generations
        return bool(
            spread.max() < problem.preset.min_population_spread
            or (has_equal_objectives and not violations.any() and self.generation > period)
            or self.stall_generations > period
            or self.generation >= min(problem.max_iterations, _MAX_STALL_PERIODS * period)
        )
