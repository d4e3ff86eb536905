"""Subset simulation (Au and Beck, 2001) with adaptive conditional sampling.

P(g <= 0) is a product of conditional probabilities. Each level is sampled by Markov chains seeded
with the lowest points of the previous level (Papaioannou et al., 2015). The standard error comes
from grouping the failures by their first-level ancestor, and so includes the correlation along the
chains and between the levels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, exp, log10, sqrt

import numpy as np

from numeth_cli.algorithms.reliability.failure_estimate import (
    MAX_STORED_FAILURES,
    FailureAccumulator,
    FailureProbabilityEstimate,
)
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.arrays import Indices, Matrix, Vector

MIN_PROBABILITY = 1e-30
_CHAIN_LENGTH = 10  # The reciprocal of each level's conditional probability.
_TARGET_ACCEPTANCE_RATE = 0.44
_INITIAL_PROPOSAL_SCALE, _MAX_PROPOSAL_SCALE = 0.6, 5.0
_VARIANCE_PER_LEVEL = 30  # Relative, per point: (1 - p)/p times a typical correlation factor.
_PILOT_LEVELS = 8  # The pilot is sized to reach this many levels within the budget.
_MIN_RUN_SIZE, _MIN_REQUESTED_SIZE, _MAX_GROWTH = 100, 500, 3
_MIN_ANCESTORS = 10  # Effective ancestors of the failures, for an empirical standard error.


@dataclass(frozen=True)
class SubsetLevel:
    """Points drawn from a region of known probability, with the first-level ancestor of each."""

    points: Matrix
    values: Vector
    ancestors: Indices
    probability: float

    def select_rows(self, rows: Indices) -> SubsetLevel:
        fraction = rows.size / self.values.size
        return SubsetLevel(
            self.points[rows], self.values[rows], self.ancestors[rows], self.probability * fraction
        )


def estimate_subset_calls(probability: float, target_cov: float) -> float:

    levels = max(1.0, -log10(max(probability, MIN_PROBABILITY)))
    return _VARIANCE_PER_LEVEL * (levels / target_cov) ** 2


class SubsetSimulation:
    """Pools independent runs of subset simulation into one estimate."""

    def __init__(self, g: LimitState, rng: np.random.Generator) -> None:
        self.g, self.rng = g, rng
        self.accumulator = FailureAccumulator(g.dimension)
        self.level_count = 0
        self.upper_bound = 1.0  # on the probability, from runs that ended without a failure
        self._calls_per_point = 1.0

    def run_pilot(self, size: int | None = None) -> None:
        size = min(size or self.g.preset.subset_pilot_size, self.g.max_batch_size)
        size = max(min(size, self.g.remaining_calls // _PILOT_LEVELS), _MIN_RUN_SIZE)
        self.run(min(size, self.g.remaining_calls))

    def run_to_target(self, target_cov: float) -> FailureProbabilityEstimate:
        g, accumulator = self.g, self.accumulator
        if not accumulator.count:
            self.run_pilot()
        while accumulator.cov > target_cov and self.upper_bound > 3 * g.preset.min_probability:
            size = accumulator.estimate_remaining_samples(target_cov)
            size = max(min(size, _MAX_GROWTH * accumulator.count), _MIN_REQUESTED_SIZE)
            size = min(size, int(g.remaining_calls / (self._calls_per_point + 1)), g.max_batch_size)
            if size < _MIN_RUN_SIZE or self._is_search_exhausted:
                break
            self.run(size)
        return self.build_estimate()

    def build_estimate(self) -> FailureProbabilityEstimate:
        accumulator, error = self.accumulator, self.accumulator.std_error
        if 0 < accumulator.effective_size < _MIN_ANCESTORS:
            variance = _VARIANCE_PER_LEVEL * (self.level_count - 1) / accumulator.count
            error = max(error, accumulator.mean * sqrt(variance))
        return replace(
            accumulator.build_estimate("subset"),
            std_error=error,
            min_upper_bound=self.upper_bound if accumulator.mean == 0 else 0.0,
            screening_count=accumulator.count,
            details={"levels": self.level_count},
        )

    def run(self, size: int) -> None:
        """Add one run, from `size` independent points to the level whose threshold is zero."""
        if size <= 0:
            return
        start = self.g.call_count
        points = self.rng.standard_normal((size, self.g.dimension))
        level = SubsetLevel(points, self._evaluate_limit_state(points), np.arange(size), 1.0)
        proposal_scale, depth = _INITIAL_PROPOSAL_SCALE, 1
        min_probability = self.g.preset.min_probability
        while level.probability > min_probability and (threshold := _select_threshold(level)):
            seeds = level.select_rows(np.flatnonzero(level.values < threshold))
            steps = max(round(size / seeds.values.size), 2) - 1
            if steps * seeds.values.size > self.g.remaining_calls:
                break
            level, proposal_scale = _run_conditional_sampling(
                self._evaluate_limit_state, seeds, threshold, steps, proposal_scale, self.rng
            )
            depth += 1
        self._calls_per_point = (self.g.call_count - start) / size
        self._record_run(level, size, depth)

    def _record_run(self, level: SubsetLevel, size: int, depth: int) -> None:
        failed = np.flatnonzero(level.values <= 0)
        weight = size * level.probability / level.values.size
        self.accumulator.add_contributions(
            weight * np.bincount(level.ancestors[failed]), size, self.g.call_count
        )
        kept = self.rng.permutation(failed)[:MAX_STORED_FAILURES]
        self.accumulator.store_failures(level.points[kept], np.ones(kept.size))
        self.level_count = max(self.level_count, depth)
        if not failed.size:
            # The rule of three, counting each ancestor once.
            independent = np.unique(level.ancestors).size
            self.upper_bound = min(self.upper_bound, level.probability * 3 / independent)

    @property
    def _is_search_exhausted(self) -> bool:
        count, preset = self.accumulator.count, self.g.preset
        is_over_budget = count * self._calls_per_point > preset.max_subset_calls
        return self.accumulator.mean == 0 and (count > preset.max_subset_samples or is_over_budget)

    def _evaluate_limit_state(self, points: Matrix) -> Vector:
        values = self.g(points)
        return np.where(np.isnan(values), np.inf, values)


def _select_threshold(level: SubsetLevel) -> float | None:
    """Return the exclusive upper limit of g on the next level, or None at the last level."""
    ordered = np.sort(level.values)
    threshold = float(ordered[ceil(ordered.size / _CHAIN_LENGTH) % ordered.size])
    if threshold <= 0:
        return None
    if ordered[0] < threshold:
        return threshold
    # A plateau holds the lowest tenth or more: the next level is the whole plateau.
    above = ordered[ordered > threshold]
    return float(np.nextafter(threshold, np.inf)) if above.size else None


def _run_conditional_sampling(
    g: Callable[[Matrix], Vector],
    seeds: SubsetLevel,
    threshold: float,
    steps: int,
    proposal_scale: float,
    rng: np.random.Generator,
) -> tuple[SubsetLevel, float]:
    """Run a chain from each seed. The proposal ρu + σξ, ρ² + σ² = 1, leaves N(0, I) invariant."""
    points, values = [seeds.points], [seeds.values]
    # Adapting to an underestimate of the seeds' std causes bias, so add three standard errors.
    count = np.unique(seeds.ancestors).size
    widths = np.clip(seeds.points.std(axis=0) * exp(3 / sqrt(count)), 1e-12, 1.0)
    for step in range(steps):
        sigma = np.minimum(proposal_scale * widths, 1.0)
        innovations = sigma * rng.standard_normal(points[-1].shape)
        proposed = np.sqrt(1 - sigma**2) * points[-1] + innovations
        proposed_values = g(proposed)
        accepted = proposed_values < threshold
        points.append(np.where(accepted[:, None], proposed, points[-1]))
        values.append(np.where(accepted, proposed_values, values[-1]))
        proposal_scale *= exp((accepted.mean() - _TARGET_ACCEPTANCE_RATE) / sqrt(step + 1))
        proposal_scale = min(proposal_scale, _MAX_PROPOSAL_SCALE)
    ancestors = np.tile(seeds.ancestors, steps + 1)
    level = SubsetLevel(np.vstack(points), np.concatenate(values), ancestors, seeds.probability)
    return level, proposal_scale
