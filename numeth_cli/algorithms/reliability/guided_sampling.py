"""Importance sampling of a model, guided by a surrogate's probabilistic classification.

Runs are resampled from a weighted population, preferring points whose probability of failure π is
high. Only the model's own failures are counted, so a poor surrogate adds variance but no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.algorithms.reliability.failure_estimate import (
    FailureAccumulator,
    FailureProbabilityEstimate,
)
from numeth_cli.arrays import Matrix, Vector

# The optimal exponent on π is ½ if π is calibrated, and 1 if it overstates the doubtful mass.
_EXPONENT = 0.75
_MAX_ROUND_SIZE = 100  # runs from one population, whose own sampling error is then negligible
_MIN_EFFECTIVE_SIZE = 3  # for the standard error to bound the probability


@dataclass(frozen=True)
class ClassifiedPopulation:
    points: Matrix
    weights: Vector  # which sum to probabilities
    failure_probabilities: Vector  # π
    defensive_share: float  # of the runs, which ignore π

    @property
    def selection_probabilities(self) -> Vector:
        masses = self.weights * self.failure_probabilities**_EXPONENT + 1e-300
        return (
            1 - self.defensive_share
        ) * masses / masses.sum() + self.defensive_share / masses.size

    def predict_cov(self, count: int) -> float:
        """Return the coefficient of variation after `count` runs, as π predicts it."""
        masses = self.weights * self.failure_probabilities
        if not (total := masses.sum()) > 0:
            return inf
        second_moment = (masses / total) @ (self.weights / total / self.selection_probabilities)
        return sqrt(max(second_moment - 1, 0) / count)


def estimate_guided_probability(
    draw_population: Callable[[], ClassifiedPopulation],
    evaluate_margins: Callable[[Matrix], Vector],
    max_calls: int,
    target_cov: float,
    rng: np.random.Generator,
) -> FailureProbabilityEstimate:
    """Estimate P(margin ≤ 0) from at most `max_calls` margins, which are NaN after a crash."""
    population = draw_population()
    sample, undefined_mass = FailureAccumulator(population.points.shape[1]), 0.0
    while True:
        count, q = (
            min(_MAX_ROUND_SIZE, max_calls - sample.count),
            population.selection_probabilities,
        )
        rows = resample_systematic(q, count, rng)
        points, weights = population.points[rows], population.weights[rows] / q[rows]
        margins = evaluate_margins(points)
        sample.add_contributions(weights[margins <= 0], count, sample.count + count)
        sample.store_failures(points[margins <= 0], weights[margins <= 0])
        undefined_mass += weights[np.isnan(margins)].sum()
        # A small sample rarely has the large weights of failures that π takes as unlikely.
        cov = max(sample.cov, min(population.predict_cov(sample.count), 1.0))
        if sample.count == max_calls or cov <= target_cov:
            break
        population = draw_population()
    bound = min(3 * float(np.max(population.weights / q)) / sample.count, 1.0)  # the rule of three
    return replace(
        sample.build_estimate("importance"),
        std_error=cov * sample.mean if sample.mean else 0.0,
        min_upper_bound=bound if sample.effective_size < _MIN_EFFECTIVE_SIZE else 0.0,
        undefined_probability=undefined_mass / sample.count,
    )
