"""Streaming estimates of output moments, quantiles and event probabilities."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import inf, log1p, nan

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.probability.estimators import variance_to_std
from numeth_cli.algorithms.sampling import moments as stats
from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.algorithms.sampling.feature_sums import FeatureSums, LinearisedStatistic
from numeth_cli.algorithms.sampling.moments import (
    Standardization,
    Weighting,
    apply_weights,
    rescale_estimate,
)
from numeth_cli.algorithms.sampling.probability_estimators import (
    compute_effective_trials,
    estimate_event_probability,
)
from numeth_cli.algorithms.sampling.quantiles import QuantileBuffer, QuantileUpdate
from numeth_cli.algorithms.sampling.samplers import SampleLayout
from numeth_cli.arrays import Array

# A sample underestimates the ninth moment, so Johnson's correction for the skewness estimate is
# multiplied by a + b/√n. These (a, b) are calibrated by measured coverage.
_SKEWNESS_INFLATION = 1.5, 120
_MAX_CONTROL_HALF_WIDTHS = 3  # Between a control variate's stated mean and its sample mean.
_WEIGHTED_TRIALS_MARGIN = 8  # With importance weights, the effective size is itself uncertain.

FeatureKey = tuple[str | float, ...]


@dataclass(frozen=True)
class EstimationRequest:
    """The statistics to estimate, and the sampling design."""

    layout: SampleLayout
    confidence: float
    quantiles: Sequence[float] = ()
    pairs: Sequence[tuple[str, str]] | None = ()  # None for all.
    weighting: Weighting | None = None
    control_means: Mapping[str, Estimate] = field(default_factory=dict)

    @property
    def is_iid(self) -> bool:
        return self.layout.is_iid and self.weighting is None


@dataclass(frozen=True)
class ChunkStatistics:
    """One chunk's contribution to a `SampleAccumulator`."""

    sums: dict[FeatureKey, FeatureSums]
    ranges: dict[str, tuple[float, float]]
    quantile_updates: dict[tuple[str, float], QuantileUpdate]


@dataclass(frozen=True)
class OutputSummary:
    mean: Estimate
    variance: Estimate
    std: Estimate
    skewness: Estimate
    quantiles: list[Estimate]
    min: float
    max: float
    control_coefficient: float | None = None
    control_variance: stats.ControlVariance | None = None  # If the control's mean is an estimate.


class SampleAccumulator:
    """Running statistics. The `pilot` sample fixes the standardisation and quantile windows."""

    def __init__(self, request: EstimationRequest, pilot: SampleChunk) -> None:
        self.request, self.outputs, self.events = request, list(pilot.outputs), list(pilot.hits)
        self.pairs = list(combinations(self.outputs, 2) if request.pairs is None else request.pairs)
        self._pilot, w = pilot, pilot.weights
        self._scalings, self._control_scalings = (
            {name: Standardization.from_sample(y, w) for name, y in columns.items()}
            for columns in (pilot.outputs, pilot.controls)
        )
        self._buffers: dict[tuple[str, float], QuantileBuffer] = {}
        # The error of the empirical CDF near a quantile measures the variance reduction there.
        self._thresholds: dict[tuple[str, float], float] = {}
        for name, y in pilot.outputs.items() if request.quantiles else ():
            buffer = QuantileBuffer.from_sample(y, w)
            for p in request.quantiles:
                self._buffers[name, p] = buffer
                if not request.is_iid:
                    self._thresholds[name, p] = buffer.invert_cdf(p * float(buffer.weights.sum()))
        self._sums, self._ranges = self._measure_sums(pilot), _compute_ranges(pilot)
        self._trim_quantile_buffers()

    @property
    def n(self) -> int:
        return self._sums["output", self.outputs[0]].n

    def measure_chunk(self, chunk: SampleChunk) -> ChunkStatistics:
        """Return the statistics of `chunk`. Thread-safe: no state changes."""
        updates = {
            key: buffer.collect_update(chunk.outputs[key[0]], chunk.weights)
            for key, buffer in self._buffers.items()
        }
        return ChunkStatistics(self._measure_sums(chunk), _compute_ranges(chunk), updates)

    def add_statistics(self, measurements: Sequence[ChunkStatistics]) -> None:
        for measurement in measurements:
            self._sums = {key: sums + measurement.sums[key] for key, sums in self._sums.items()}
        for name, (low, high) in self._ranges.items():
            lows, highs = zip(*(m.ranges[name] for m in measurements), strict=True)
            self._ranges[name] = min(low, *lows), max(high, *highs)
        for key, buffer in self._buffers.items():
            self._buffers[key] = buffer.merge_updates(
                [m.quantile_updates[key] for m in measurements]
            )
        self._trim_quantile_buffers()

    def create_snapshot(self) -> SampleAccumulator:
        """Return a copy whose means and probabilities are unaffected by later updates."""
        return copy(self)

    def summarize_output(self, name: str) -> OutputSummary:
        sums, scale, request = self._sums["output", name], self._scalings[name].scale, self.request
        total, confidence, pilot = sums.get_total(0), request.confidence, self._pilot
        if not total > 0 or self._ranges[name][0] == inf:
            quantiles = [UNDEFINED] * len(request.quantiles)
            return OutputSummary(UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED, quantiles, nan, nan)
        d = self._scalings[name].standardize_values(pilot.outputs[name], pilot.valid_mask)
        squares = apply_weights(pilot.valid_weights, d * d)
        skewness = stats.compute_sample_skewness(squares) if request.layout.replicated else 0.0
        variance = stats.estimate_variance_from_sums(sums, confidence, skewness)
        mean, coefficient = self._estimate_mean(name)
        quantiles = [
            self._buffers[name, p].estimate_quantile(
                p, total, self._count_trials(name, p), confidence, interpolate=not request.weighting
            )
            for p in request.quantiles
        ]
        return OutputSummary(
            mean,
            rescale_estimate(rescale_estimate(variance, scale), scale),
            rescale_estimate(variance_to_std(variance), scale),
            self._estimate_skewness(name, d),
            quantiles,
            *self._ranges[name],
            coefficient,
            self._split_control_variance(name, mean, coefficient),
        )

    def _split_control_variance(
        self, name: str, mean: Estimate, coefficient: float | None
    ) -> stats.ControlVariance | None:
        if not (coefficient and mean.std_error > 0 and self.request.control_means[name].std_error):
            return None
        controls = self.estimate_control_mean(name), self.request.control_means[name]
        return stats.ControlVariance(
            *((coefficient * control.std_error / mean.std_error) ** 2 for control in controls)
        )

    def estimate_mean(self, name: str) -> Estimate:
        return self._estimate_mean(name)[0] if self.get_total_weight(name) > 0 else UNDEFINED

    def estimate_probability(self, name: str) -> Estimate:
        sums, request = self._sums["event", name], self.request
        return estimate_event_probability(
            sums, request.weighting, request.confidence, conditional=name in self._pilot.conditions
        )

    def estimate_covariance(self, first: str, second: str) -> tuple[Estimate, Estimate]:
        """The covariance and the correlation."""
        sums, confidence = self._sums["pair", first, second], self.request.confidence
        scale = self._scalings[first].scale * self._scalings[second].scale
        covariance = rescale_estimate(stats.estimate_covariance(sums, confidence), scale)
        return covariance, stats.estimate_correlation(sums, confidence)

    def get_total_weight(self, name: str, *, event: bool = False) -> float:
        """Return the total weight of the points that count towards an output or an `event`."""
        return self._sums["event" if event else "output", name].get_total(0)

    def estimate_control_mean(self, name: str) -> Estimate:
        """Return the control variate's mean over this run's points."""
        sums, origin = self._sums["control", name], self._control_scalings[name]
        statistic = self._linearize_mean(sums, origin, weight=2)
        mean = sums.estimate_statistic(statistic, self.request.confidence)
        return rescale_estimate(mean, origin.scale, origin.shift)

    def is_control_inconsistent(self, name: str) -> bool:
        """Whether the control's stated mean is too far from its samples' to be used."""
        expected, observed = self.request.control_means[name], self.estimate_control_mean(name)
        tolerance = _MAX_CONTROL_HALF_WIDTHS * (observed.half_width + expected.half_width)
        return abs(observed.value - expected.value) > tolerance + 1e-9 * abs(expected.value)

    def summarize_weights(self) -> tuple[Estimate, float, Estimate]:
        """The mean weight, the effective sample size (Σw)²/Σw², and KL(q‖p) = E[-log w]."""
        sums, confidence = self._sums["weights",], self.request.confidence
        effective = sums.get_total(0) ** 2 / sums.get_total(1) if sums.get_total(1) > 0 else 0.0
        divergence = sums.estimate_statistic(sums.linearize_mean(2), confidence)
        if sums.get_total(3):  # Some points lie outside the inputs' support.
            divergence = Estimate(inf)
        return sums.estimate_statistic(sums.linearize_mean(0), confidence), effective, divergence

    def _linearize_mean(
        self, sums: FeatureSums, origin: Standardization, weight: int = 0
    ) -> LinearisedStatistic:
        """Return the standardised mean, from w at feature `weight` and w d at the next."""
        if self.request.weighting is None or self.request.weighting.normalized:
            return sums.linearize_ratio(weight + 1, weight)
        w, wd = sums.linearize_mean(weight), sums.linearize_mean(weight + 1)
        c = origin.shift / origin.scale
        return LinearisedStatistic(wd.value + c * (w.value - 1), wd.gradient + c * w.gradient)

    def _estimate_mean(self, name: str) -> tuple[Estimate, float | None]:
        origin, confidence = self._scalings[name], self.request.confidence
        if name not in self._control_scalings or self.is_control_inconsistent(name):
            sums = self._sums["output", name]
            statistic = self._linearize_mean(sums, origin)
            mean = sums.estimate_statistic(statistic, confidence)
            gamma = 0 if self.request.weighting else stats.estimate_skewness(sums, confidence).value
            if self.request.is_iid:
                term = stats.compute_johnson_correction(gamma, sums.get_total(0), confidence)
                mean = stats.apply_skewness_correction(mean, term)
            elif self.request.layout.replicated:
                term = stats.compute_replicate_correction(sums, statistic, gamma, confidence)
                mean = stats.apply_skewness_correction(mean, term)
            mean = rescale_estimate(mean, origin.scale, origin.shift)
            return self._correct_for_discontinuities(name, mean), None
        sums, other = self._sums["control", name], self._control_scalings[name]
        expected = self.request.control_means[name]
        mean, beta = stats.estimate_controlled_mean(
            sums,
            self._linearize_mean(sums, origin),
            self._linearize_mean(sums, other, weight=2),
            rescale_estimate(expected, 1 / other.scale, -other.shift / other.scale),
            confidence,
        )
        return rescale_estimate(mean, origin.scale, origin.shift), beta * origin.scale / other.scale

    def _correct_for_discontinuities(self, name: str, mean: Estimate) -> Estimate:
        """Widen a zero-width interval: cells can agree by chance on a discontinuous output."""
        low, high = self._ranges[name]
        resolution = (high - low) / self.n
        if self.request.layout.cells == 1 or not mean.std_error < 1e-12 * resolution * self.n**0.5:
            return mean
        half_width = -log1p(-self.request.confidence) * resolution
        return replace(mean, low=mean.value - half_width, high=mean.value + half_width)

    def _estimate_skewness(self, name: str, d: Array) -> Estimate:
        confidence, (a, b) = self.request.confidence, _SKEWNESS_INFLATION
        gamma = stats.compute_influence_skewness(d, self._pilot.valid_weights)
        term = stats.compute_johnson_correction(gamma, self.n, confidence) * (a + b / self.n**0.5)
        skewness = stats.estimate_skewness(self._sums["output", name], confidence)
        return stats.apply_skewness_correction(skewness, term)

    def _count_trials(self, name: str, p: float) -> float:
        if self.request.is_iid:
            return self.get_total_weight(name)
        sums = self._sums["cdf", name, p]
        if not sums.get_total(0) > 0:
            return 0.0
        proportion, request = sums.linearize_ratio(1), self.request
        return compute_effective_trials(sums, proportion, request.weighting, request.confidence)

    def _trim_quantile_buffers(self) -> None:
        for (name, p), buffer in self._buffers.items():
            trials = total = self.get_total_weight(name)
            if self.request.weighting:
                trials = self._count_trials(name, p) / _WEIGHTED_TRIALS_MARGIN
            self._buffers[name, p] = buffer.trim_range(p, total, trials)

    def _measure_sums(self, chunk: SampleChunk) -> dict[FeatureKey, FeatureSums]:
        sums: dict[FeatureKey, FeatureSums] = {}

        def store_sums(key: FeatureKey, features: Sequence[Array | None]) -> None:
            sums[key] = FeatureSums.from_features(features, self.request.layout, chunk.shape[1])

        w, w_all, deviations = chunk.valid_weights, chunk.weights, {}
        for name, y in chunk.outputs.items():
            d = self._scalings[name].standardize_values(y, chunk.valid_mask)
            store_sums(("output", name), stats.build_moment_features(d, w))
            if self.pairs or name in chunk.controls:
                deviations[name] = d
        for (name, p), threshold in self._thresholds.items():
            store_sums(("cdf", name, p), [w, apply_weights(w, chunk.outputs[name] <= threshold)])
        for a, b in self.pairs:
            store_sums(("pair", a, b), stats.build_pair_features(deviations[a], deviations[b], w))
        for name, c in chunk.controls.items():
            in_support = None if w_all is None else w_all > 0
            d = self._control_scalings[name].standardize_values(c, in_support)
            features = [w, apply_weights(w, deviations[name]), w_all, apply_weights(w_all, d)]
            store_sums(("control", name), features)
        for name, hit in chunk.hits.items():
            given = chunk.conditions.get(name)
            counted = w_all if given is None else apply_weights(w_all, given)
            masks = [hit, hit | chunk.undecided[name]] if name in chunk.undecided else [hit]
            store_sums(("event", name), [counted, *(apply_weights(w_all, m) for m in masks)])
        if w_all is not None:
            outside = w_all == 0
            store_sums(("weights",), [w_all, w_all * w_all, -np.log(w_all + outside), outside])
        return sums


def _compute_ranges(chunk: SampleChunk) -> dict[str, tuple[float, float]]:
    if chunk.valid_mask is None:
        return {name: (float(y.min()), float(y.max())) for name, y in chunk.outputs.items()}
    valid_outputs = {name: y[chunk.valid_mask] for name, y in chunk.outputs.items()}
    return {name: (y.min(initial=inf), y.max(initial=-inf)) for name, y in valid_outputs.items()}
