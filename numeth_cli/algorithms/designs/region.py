"""The settings that an experiment allows, and a global search over them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, to_coded_runs
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.arrays import Array, Matrix, Vector

SAMPLE_COUNT = 5000
POPULATION_SIZE = 120
_MAX_GENERATIONS = 1000
_EXPLORATION_GENERATIONS = 60  # Over these, the leaders narrow from everyone to the best tenth.
_FACTORS_PER_RESTART, _MAX_START_COUNT = 3, 5
_SCORE_TOLERANCE = 1e-14  # Relative to the largest score in the initial population.
_SAMPLE_SPREADS = 1.0, 1.5, 10.0  # Before clipping: for the interior, faces and vertices.
_LEADER_SHARE, _STEP_RANGE, _CROSSOVER_RATES = 0.1, (0.4, 1), (0.3, 1, 1)


@dataclass(frozen=True)
class Region:
    """The factors' bounds, levels and steps, a mixture's simplex, and further constraints."""

    factors: tuple[Factor, ...]
    mixture: Mixture | None = None
    meets_constraints: Callable[[Matrix], Array] | None = None

    @property
    def is_box(self) -> bool:
        return not (self.mixture or self.meets_constraints or any(f.step for f in self.factors))

    def contains(self, x: Matrix) -> Array:
        """Test the bounds and constraints, for rows that have any mixture's total."""
        is_inside = (np.abs(to_coded_runs(self.factors, x)) <= 1 + 1e-9).all(axis=1)
        return is_inside & self.meets_constraints(x) if self.meets_constraints else is_inside

    def decode(self, coded: Matrix) -> tuple[Matrix, Matrix]:
        """Return `coded` (n, k) moved into the bounds and the simplex, and its nearest settings."""
        coded = np.clip(coded, -1, 1) if self.mixture is None else coded.copy()
        x = np.empty_like(coded)
        components = self.mixture.columns if self.mixture else ()
        for j, factor in enumerate(self.factors):
            if j not in components:
                coded[:, j] = np.clip(coded[:, j], -1, 1)
            x[:, j] = factor.to_natural(coded[:, j])
            if factor.levels:
                settings = np.sort(factor.list_settings(0))
                x[:, j] = settings[np.searchsorted((settings[1:] + settings[:-1]) / 2, x[:, j])]
            elif not factor.continuous and j not in components:
                x[:, j] = factor.round_settings(x[:, j])
        if self.mixture:
            amounts = self.mixture.project_blends(self.factors, x[:, components])
            coded[:, components] = to_coded_runs([self.factors[j] for j in components], amounts)
            is_continuous = self.factors[components[0]].continuous
            x[:, components] = (
                amounts if is_continuous else self.mixture.round_amounts(self.factors, amounts)
            )
        return coded, x

    def sample_points(self, rng: np.random.Generator, starts: Matrix) -> tuple[Matrix, Matrix]:
        """Return those of `starts` and of random points that are allowed, coded and natural."""
        spreads = rng.choice(_SAMPLE_SPREADS, (SAMPLE_COUNT, 1))
        random_points = spreads * rng.uniform(-1, 1, (SAMPLE_COUNT, len(self.factors)))
        coded_starts = to_coded_runs(self.factors, starts[:SAMPLE_COUNT])
        coded, x = self.decode(np.vstack([coded_starts, random_points]))
        is_allowed = self.contains(x)
        return coded[is_allowed], x[is_allowed]

    def find_maximum(self, objective: Callable[[Matrix], Vector], starts: Matrix) -> Vector:
        """Return the allowed settings (k,) with the largest `objective`.

        Differential evolution (current-to-pbest) copes with kinks, steps and logical constraints.
        """
        rng = np.random.default_rng(0)  # The same table gives the same answer under any seed.
        start_count = min(1 + len(self.factors) // _FACTORS_PER_RESTART, _MAX_START_COUNT)
        x = np.array([self._evolve_population(objective, starts, rng) for _ in range(start_count)])
        if self.mixture:
            x[:, self.mixture.columns] = self.mixture.round_amounts(
                self.factors, x[:, self.mixture.columns]
            )
        return np.asarray(x[objective(x).argmax()])

    def _evolve_population(
        self, objective: Callable[[Matrix], Vector], starts: Matrix, rng: np.random.Generator
    ) -> Vector:
        def evaluate_points(trials: Matrix) -> tuple[Matrix, Vector]:
            trials, x = self.decode(trials)
            return trials, np.where(self.contains(x), objective(x), -np.inf)

        coded, x = self.sample_points(rng, starts)
        distinct = np.unique(x, axis=0, return_index=True)[1]
        ranked = distinct[np.argsort(-objective(x[distinct]), kind="stable")]
        population, scores = evaluate_points(coded[np.resize(ranked, POPULATION_SIZE)])
        tolerance = _SCORE_TOLERANCE * np.abs(scores).max()
        size, factor_count = population.shape
        for generation in range(_MAX_GENERATIONS):
            leader_count = int(size * max(1 - generation / _EXPLORATION_GENERATIONS, _LEADER_SHARE))
            leaders = population[rng.choice(np.argsort(-scores)[:leader_count], size)]
            first, second = population[rng.integers(size, size=(2, size))]
            moves = rng.uniform(*_STEP_RANGE, (size, 1)) * (leaders - population + first - second)
            is_crossed = rng.random((size, factor_count)) < rng.choice(_CROSSOVER_RATES, (size, 1))
            trials, trial_scores = evaluate_points(population + moves * is_crossed)
            is_accepted = trial_scores >= scores
            population[is_accepted] = trials[is_accepted]
            scores = np.maximum(scores, trial_scores)
            if (
                generation > _EXPLORATION_GENERATIONS
                and scores.max() - np.median(scores) <= tolerance
            ):
                break
        best = population[scores.argmax()]
        for j in range(factor_count):  # Centre a factor without effect; snap to a near bound.
            trials = np.tile(best, (3, 1))
            trials[:2, j] = 0, np.sign(best[j])
            trials, trial_scores = evaluate_points(trials)
            best = trials[np.argmax(trial_scores >= trial_scores.max() - tolerance)]
        return np.asarray(self.decode(best[None])[1][0])
