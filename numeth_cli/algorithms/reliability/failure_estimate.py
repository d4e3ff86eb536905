"""The result of every sampling method, and the accumulator from which it is built."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import ceil, expm1, inf, log1p, sqrt

import numpy as np

from numeth_cli.algorithms.probability.power_sums import PowerSums
from numeth_cli.arrays import Matrix, Vector

MAX_STORED_FAILURES = 2000
# Aim below the target: small increments would stop just when the variance is underestimated.
_TARGET_COV_FACTOR = 0.92
_MIN_DOF, _MAX_DOF = 3, 1e9


class EstimateWarning(Enum):
    """Why an estimate's standard error is unreliable."""

    DOMINANT_WEIGHTS = auto()
    MISSED_FAILURES = auto()
    SLOW_CONVERGENCE = auto()


@dataclass(frozen=True)
class FailureProbabilityEstimate:
    """An estimate of the failure probability, with its diagnostics."""

    method: str
    value: float
    std_error: float
    # Failing points and their weights: a sample of the inputs given failure.
    failures: Matrix
    weights: Vector
    # (calls so far, value, standard error) after each batch.
    history: tuple[tuple[int, float, float], ...] = ()
    # Of the standard error, which is itself an estimate.
    dof: float = inf
    # (failures, trials), where the estimate is a plain proportion.
    counts: tuple[int, int] | None = None
    # A lower limit on the upper end of the interval, whatever the standard error.
    min_upper_bound: float = 0.0
    # An upper estimate of the probability of model errors.
    undefined_probability: float = 0.0
    warnings: tuple[EstimateWarning, ...] = ()
    # Independent draws from the inputs, any of which could have revealed a failure region.
    screening_count: int = 0
    details: dict[str, float] = field(default_factory=dict)

    @property
    def cov(self) -> float:
        return self.std_error / self.value if self.value > 0 else inf

    def get_missed_probability(self, confidence: float) -> float | None:
        """Return the p for which (1 - p)^screening_count = 1 - confidence."""
        n = self.screening_count
        return -expm1(log1p(-confidence) / n) if n else None


class FailureAccumulator:
    """The mean of independent contributions y, most of which are zero."""

    def __init__(self, dimension: int) -> None:
        self.count = 0
        self.history: list[tuple[int, float, float]] = []
        self.failures: Matrix = np.empty((0, dimension))
        self.weights: Vector = np.empty(0)
        self._sums = PowerSums(np.zeros(5), scale=0.0)

    def add_contributions(self, contributions: Vector, count: int, calls: int) -> None:
        """Add `count` trials, of which those not in `contributions` are zero."""
        self.count += count
        self._sums = self._sums.add_sparse_values(contributions, count)
        self.history.append((calls, self.mean, self.std_error))

    def store_failures(self, failures: Matrix, weights: Vector) -> None:
        capacity = MAX_STORED_FAILURES - len(self.failures)
        self.failures = np.vstack([self.failures, failures[:capacity]])
        self.weights = np.concatenate([self.weights, weights[:capacity]])

    @property
    def mean(self) -> float:
        return self._sums.mean if self.count else 0.0

    @property
    def std_error(self) -> float:
        """At least 2/n of the mean: equal contributions do not rule out a few zeros."""
        sample_error = self._sums.std / sqrt(self.count) if self.count > 1 else 0.0
        return max(sample_error, 2 * self.mean / max(self.count, 1))

    @property
    def cov(self) -> float:
        return self.std_error / self.mean if self.mean > 0 else inf

    @property
    def effective_size(self) -> float:
        """The effective sample size (Σy)²/Σy²."""
        return float(self._sums.sums[1] ** 2 / self._sums.sums[2]) if self._sums.scale else 0.0

    @property
    def variance_of_variance(self) -> float:
        """The squared relative error of the variance: near 1 if one term dominates it."""
        if not self._sums.scale:
            return 1.0
        if (squares := self._sums.compute_central_sum(2)) <= 0:
            return 0.0
        return self._sums.compute_central_sum(4) / squares**2 - 1 / self.count

    def estimate_remaining_samples(self, target_cov: float) -> int:
        """Return the further trials that `target_cov` needs, or `count` if none has failed."""
        if self.mean == 0:
            return self.count
        if self.cov <= target_cov:
            return 0
        return max(0, ceil(self.count * ((self.cov / (_TARGET_COV_FACTOR * target_cov)) ** 2 - 1)))

    def build_estimate(self, method: str) -> FailureProbabilityEstimate:
        value = min(self.mean, 1.0)
        # Half the degrees of freedom of a normal sample, since a skewed one understates its tail.
        dof = max(1 / max(self.variance_of_variance, 1 / _MAX_DOF), _MIN_DOF)
        return FailureProbabilityEstimate(
            method, value, self.std_error, self.failures, self.weights, tuple(self.history), dof
        )
