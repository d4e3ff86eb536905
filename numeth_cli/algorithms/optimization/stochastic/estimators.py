"""Estimators of a statistic from a validation sample, with or without a control prediction."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import sqrt

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.statistics import (
    ALL_GROUPS,
    GroupedWeightedSample,
    estimate_jackknife,
    estimate_smoothed_probability,
    estimate_smoothed_quantile,
)
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.arrays import Array, Indices, Vector

MAX_FAILED_FRACTION = 0.5  # A statistic is undefined if more of its draws fail.


@dataclass(frozen=True)
class SampleStatistic:
    kind: str  # mean, std, quantile or prob
    level: float  # Of a quantile; otherwise NaN.

    def estimate_smoothed(self, draws: Vector, weights: Vector | None = None) -> float:
        """Return the smoothed statistic of `draws` (n,), ignoring NaN. `prob` takes margins."""
        failed = np.isnan(draws)
        if failed.any():
            if failed.mean() > MAX_FAILED_FRACTION:
                return np.nan
            draws, weights = draws[~failed], None if weights is None else weights[~failed]
        if self.kind == "quantile":
            return estimate_smoothed_quantile(draws, self.level, weights)
        if self.kind == "prob":
            return estimate_smoothed_probability(draws, weights)
        if weights is not None:
            sample = GroupedWeightedSample.from_values(draws, weights)
            return self.estimate_from_sample(sample, ALL_GROUPS)
        return float(draws.std(ddof=1) if self.kind == "std" else draws.mean())

    def estimate_from_sample(self, sample: GroupedWeightedSample, group_mask: Array) -> float:
        if self.kind == "quantile":
            return sample.estimate_quantile(group_mask, self.level)
        sums = sample.compute_power_sums(group_mask)
        return sums.std if self.kind == "std" else sums.mean


@dataclass(frozen=True)
class StatisticEstimator:
    """The plain estimator; `model_values` (n,) is NaN where the model failed."""

    statistic: SampleStatistic
    model_values: Vector
    importance_weights: Vector | None = field(default=None, kw_only=True)  # With a mean of one.

    @cached_property
    def sample(self) -> GroupedWeightedSample:
        return GroupedWeightedSample.from_values(self.model_values, self.importance_weights)

    def estimate_value(self, group_mask: Array = ALL_GROUPS) -> float:
        return self.statistic.estimate_from_sample(self.sample, group_mask)

    def estimate_event_probability(self, confidence: float) -> Estimate:
        """Return the Clopper-Pearson interval, with any weights at the effective sample size."""
        if (weights := self.importance_weights) is not None:
            (p,), (error,) = estimate_jackknife(lambda mask: np.array([self.estimate_value(mask)]))
            size = (
                p * (1 - p) / error**2 if 0 < p < 1 and error > 0 else weights.size / weights.max()
            )
            undefined = size * float(np.mean(weights * np.isnan(self.model_values)))
            return estimate_probability(p * (size - undefined), size, confidence, undefined)
        event_count = float(np.nansum(self.model_values))
        undefined_count = int(np.isnan(self.model_values).sum())
        return estimate_probability(
            event_count, self.model_values.size, confidence, undefined_count
        )


@dataclass(frozen=True)
class DifferenceEstimator(StatisticEstimator):
    """Corrects `predicted` (n,) by model runs on `rows`. A failed run keeps its prediction."""

    predicted: Vector
    rows: Indices
    weights: Vector

    @cached_property
    def sample(self) -> GroupedWeightedSample:
        failed = np.isnan(self.model_values)
        model_values = np.where(failed, self.predicted[self.rows], self.model_values)
        return GroupedWeightedSample.from_difference_estimator(
            self.predicted, self.rows, self.weights, model_values
        )

    @cached_property
    def correction(self) -> tuple[float, float]:
        """The correction to the predicted statistic, and its standard error."""
        uncorrected = StatisticEstimator(self.statistic, self.predicted)
        value, error = estimate_jackknife(
            lambda mask: np.array([self.estimate_value(mask) - uncorrected.estimate_value(mask)])
        )
        return float(value[0]), float(error[0])

    def estimate_event_probability(self, confidence: float) -> Estimate:
        """Return the Clopper-Pearson interval at the effective sample size."""
        total, p = self.predicted.size, min(max(self.estimate_value(), 0.0), 1.0)
        error = self.correction[1]
        variance = max(p * (1 - p), 1 / total, error)  # p may be as large as its error.
        size = variance / (variance / total + error**2)
        failed_weights = np.isnan(self.model_values) * self.weights / total
        event_count = max(p - float(failed_weights @ np.nan_to_num(self.predicted[self.rows])), 0.0)
        failed_count = min(failed_weights.sum(), 1) * size
        estimate = estimate_probability(event_count * size, size, confidence, failed_count)
        return replace(estimate, value=p)

    def estimate_direct_std_error(self, size: int, min_probability: float) -> float:
        """Approximate the statistic's standard error on a plain sample of `size` draws."""
        statistic, spread = self.statistic, self.sample.compute_power_sums(ALL_GROUPS).std
        if statistic.kind == "prob":
            spread = max(spread, sqrt(min_probability))
        if statistic.kind == "quantile":
            tail = min(statistic.level, 1 - statistic.level)
            low, high = (
                self.sample.estimate_quantile(ALL_GROUPS, statistic.level + s * tail / 2)
                for s in (-1, 1)
            )
            spread = max(spread, (high - low) / sqrt(tail))
        return spread / sqrt(size) + 1e-9 * abs(self.estimate_value())
