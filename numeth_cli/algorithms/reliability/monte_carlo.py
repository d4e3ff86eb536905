"""Crude Monte Carlo: the fraction of random points that fail."""

from dataclasses import replace
from math import ceil, log, log1p

import numpy as np

from numeth_cli.algorithms.reliability.failure_estimate import (
    FailureAccumulator,
    FailureProbabilityEstimate,
)
from numeth_cli.algorithms.reliability.limit_state import LimitState

# This many points hit any region of probability 1e-3 with probability 0.999.
SCREENING_COUNT = ceil(log(1e-3) / log1p(-1e-3))
_MIN_BATCH_SIZE = 50


class CrudeMonteCarlo:
    """An extensible sample, so that the pilot and the screening count towards the estimate."""

    def __init__(self, g: LimitState, rng: np.random.Generator) -> None:
        self.g, self.rng = g, rng
        self.accumulator = FailureAccumulator(g.dimension)
        self.failure_count = self.error_count = 0

    def draw_samples(self, n: int, *, tolerate: bool = False) -> None:
        """Add n points, or as many as the budget allows."""
        n = min(n, self.g.remaining_calls)
        while n > 0:
            u = self.rng.standard_normal((min(n, self.g.max_batch_size), self.g.dimension))
            values = self.g.try_evaluate(u) if tolerate else self.g(u)
            failures, error_count = u[values <= 0], int(np.isnan(values).sum())
            ones = np.ones(len(failures))
            self.failure_count += len(failures)
            self.error_count += error_count
            self.accumulator.add_contributions(ones, len(u), self.g.call_count)
            self.accumulator.store_failures(failures, ones)
            n -= len(u)

    def run_pilot(self) -> None:
        self.draw_samples(min(self.g.preset.pilot_size, self.g.max_batch_size))

    def run_screening(self, target_cov: float, reserved_calls: int = 0) -> None:
        """Sample for isolated failure regions, to which no gradient leads.

        It stops at `SCREENING_COUNT` points, at `target_cov`, or with `reserved_calls` left.
        """
        while self.g.preset.has_screening and self.accumulator.cov > target_cov:
            count = self.accumulator.count
            required_count = self.accumulator.estimate_remaining_samples(target_cov)
            n = max(min(required_count, count), _MIN_BATCH_SIZE)
            if (n := min(n, SCREENING_COUNT - count, self.g.remaining_calls - reserved_calls)) <= 0:
                return
            self.draw_samples(n, tolerate=True)

    def run_to_target(self, target_cov: float) -> FailureProbabilityEstimate:
        """Sample until the coefficient of variation √((1 - p)/(np)) meets the target."""
        if not self.accumulator.count:
            self.run_pilot()
        while self.accumulator.cov > target_cov and self.g.remaining_calls > 0:
            required_count = self.accumulator.estimate_remaining_samples(target_cov)
            self.draw_samples(min(max(required_count, _MIN_BATCH_SIZE), self.accumulator.count))
        return self.build_estimate()

    def build_estimate(self) -> FailureProbabilityEstimate:
        n = self.accumulator.count
        estimate = self.accumulator.build_estimate("monte_carlo")
        return replace(
            estimate,
            counts=(self.failure_count, n),
            undefined_probability=self.error_count / max(n, 1),
            screening_count=n,
        )
