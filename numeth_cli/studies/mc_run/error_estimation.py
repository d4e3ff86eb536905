"""The surrogate, data and discretization errors of the estimates of `mc run`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import nan

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.estimators import (
    compute_variance_interval,
    estimate_probability,
    variance_to_std,
)
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling import weighted_statistics as stats
from numeth_cli.algorithms.sampling.accumulators import EstimationRequest
from numeth_cli.algorithms.sampling.chunk import SampleChunk, map_chunk_arrays
from numeth_cli.algorithms.sampling.curve_statistics import (
    CurveStatistics,
    compute_curve_statistics,
)
from numeth_cli.algorithms.sampling.prediction_error import PredictionError
from numeth_cli.algorithms.sampling.subsample import StratifiedSubsample
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.models.curves import CurveSet
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.realizations import REALIZATION_COUNT, Realizations, estimate_error_terms
from numeth_cli.studies.common.curves import average_curves, count_curve_points, drop_curves
from numeth_cli.studies.common.events import build_margin_formula
from numeth_cli.studies.common.outputs import (
    get_known_shapes,
    get_output_entry,
    iter_scalar_names,
)
from numeth_cli.studies.common.sampling.batch_evaluation import Event
from numeth_cli.studies.common.sampling.fields import (
    ErrorTerms,
    MonteCarloEstimates,
    get_pair_paths,
    iter_output_paths,
)
from numeth_cli.studies.study import Context

# The subsample's size: with realizations, for data error alone, and at least.
_MODEL_POINT_COUNT, _DATA_POINT_COUNT, _MIN_POINT_COUNT = 2**13, 2**16, 2**8
_MAX_MODEL_VALUES, _MAX_DATA_VALUES = 2**15, 2**21  # Points times columns.
_NEAR_FRACTION = 1 / 16  # Of the subsample's size: the points kept near a threshold, per doubling.
_MAX_CENTRAL_TAIL = 0.01  # Beyond this tail probability, a quantile needs further points.
_MAX_TAIL_CRITERIA = 8
_MAX_ANCHOR_COUNT = 2048
_MAX_CURVE_VALUES, _MIN_CURVE_COUNT = 2**17, 32  # Of the subsample, with realizations.
_DATA_ERROR_NODE_COUNT = 41  # Of a curve; its data error is interpolated between them.
_MIN_REALIZATION_COUNT, _MAX_REALIZED_VALUES = 50, 2**25


@dataclass
class ErrorEstimator:
    """Subsamples a simulation as it runs, and estimates its other errors with no model run."""

    space: InputSpace
    evaluator: Evaluator
    events: Mapping[str, Event]
    request: EstimationRequest
    prediction_errors: Mapping[str, PredictionError]
    context: Context

    def __post_init__(self) -> None:
        self._realizations: dict[ErrorSource, Realizations] = {}
        self._terms: dict[int, ErrorTerms] = {}  # By the number of samples.

    @property
    def is_needed(self) -> bool:
        return bool(self.space.datasets or self.evaluator.model.error_sources)

    def add_chunk(self, chunk: SampleChunk) -> None:
        self._subsample.add_chunk(replace(chunk, controls={}))

    def estimate_terms(self, estimates: MonteCarloEstimates) -> ErrorTerms:
        """Return the terms of each estimate, by its path."""
        if not self.is_needed:
            return {}
        if estimates.n not in self._terms:
            terms = self._terms.setdefault(estimates.n, {})
            sample, weights = self._get_valid_sample()
            if weights.size and self.evaluator.model.error_sources:
                terms |= self._estimate_model_terms(sample, weights, estimates)
            if weights.size and self.space.datasets:
                for path, term in self._iter_data_terms(sample, weights / weights.sum(), estimates):
                    terms.setdefault(path, {})[ErrorSource.DATA] = term
        return self._terms[estimates.n]

    def add_curve_errors(self, curves: Mapping[str, CurveStatistics]) -> dict[str, CurveStatistics]:
        """Return `curves` with the errors other than sampling. Call it after `estimate_terms`."""
        errors = {name: dict(statistics.errors) for name, statistics in curves.items()}
        if curves and self.is_needed:
            (sample, w), levels = self._get_valid_sample(), self.request.quantiles
            batch = self.space.to_batch(_get_points(sample))
            outputs = self._stack_outputs(sample.raw_outputs or sample.outputs, sample)
            nominal = {k: compute_curve_statistics(outputs[k], w, levels) for k in curves}
            for source, realizations in self._realizations.items():
                changes = [
                    {k: compute_curve_statistics(y[k], w, levels) - nominal[k] for k in curves}
                    for y in realizations.iter_outputs(batch, outputs)
                ]
                for name in curves:
                    squares = np.square([change[name] for change in changes])
                    errors[name][source] = np.sqrt(np.nanmean(squares, axis=0))
            for name in curves if self.space.datasets else ():
                data_errors = self._estimate_curve_data_errors(outputs[name], sample, w / w.sum())
                errors[name][ErrorSource.DATA] = data_errors
        return {name: replace(each, errors=errors[name]) for name, each in curves.items()}

    def _estimate_curve_data_errors(self, y: Matrix, sample: SampleChunk, w: Vector) -> Matrix:
        """Errors at a few points, relative to the std there, are interpolated along the axis."""
        rows = SampledRows.from_points(self.space, _get_points(sample))
        assert rows
        stds, confidence = compute_curve_statistics(y, w, ())[1], self.request.confidence
        varying = np.flatnonzero(np.ptp(y, axis=1))
        nodes, ratios = varying[:: 1 + len(varying) // _DATA_ERROR_NODE_COUNT], []
        if not nodes.size:
            return np.zeros((2 + len(self.request.quantiles), len(y)))

        def estimate_quantile_error(z: Vector, p: float) -> float:
            """The distribution function's error, over the density in the range of that error."""
            is_below = z <= np.quantile(z, p, weights=w, method="inverted_cdf")
            error = rows.estimate_term(w.size * w * (is_below - w @ is_below), confidence).std_error
            levels = np.clip(p + max(error, 1 / w.size) * np.array([-2, 2]), 0, 1)
            limits = np.quantile(z, levels, weights=w, method="inverted_cdf")
            return float(error * np.ptp(limits) / np.ptp(levels))

        for z in (stats.standardize_sample(y[i], w)[2] for i in nodes):
            mean = rows.estimate_term(w.size * w * z, confidence)
            errors = [estimate_quantile_error(z, p) for p in self.request.quantiles]
            ratios.append([mean.std_error, rows.estimate_log_variance_error(z, w) / 2, *errors])
        return stds * np.array([np.interp(range(len(y)), nodes, r) for r in np.transpose(ratios)])

    @cached_property
    def _shapes(self) -> Mapping[str, tuple[int, ...]]:
        shapes = get_known_shapes(self.evaluator.output_shapes)
        assert shapes
        return drop_curves(shapes, self.evaluator.curves)

    @cached_property
    def _subsample(self) -> StratifiedSubsample:
        output_count = len([*iter_scalar_names(self._shapes)])
        curve_size = count_curve_points(self.evaluator.curves)
        output_count += curve_size
        count = min(_DATA_POINT_COUNT, _MAX_DATA_VALUES // (self.space.dimension + output_count))
        if self.evaluator.model.error_sources:
            count = min(count, _MODEL_POINT_COUNT, _MAX_MODEL_VALUES // output_count)
        count = max(count, _MIN_POINT_COUNT)
        if curve_size and self.evaluator.model.error_sources:
            count = max(min(_MAX_CURVE_VALUES // curve_size, count), _MIN_CURVE_COUNT)
        return StratifiedSubsample(count, int(_NEAR_FRACTION * count), self._compute_distances)

    def _compute_distances(self, chunk: SampleChunk) -> Matrix:
        """Return each point's distance from each event's boundary and each extreme tail."""
        size, levels = chunk.shape[0] * chunk.shape[1], self.request.quantiles
        rows = [
            sign * y.ravel()
            for y in chunk.outputs.values()
            for sign, tail in ((1, min(levels, default=1)), (-1, 1 - max(levels, default=0)))
            if tail < _MAX_CENTRAL_TAIL
        ][:_MAX_TAIL_CRITERIA]
        if self.events:
            values = self.space.to_batch(_get_points(chunk)) | self._stack_outputs(
                chunk.outputs, chunk
            )
            for event in self.events.values():
                margins = [
                    np.broadcast_to(build_margin_formula(condition)(values), size)
                    for condition in (event.formula, event.given)
                    if condition
                ]
                rows += [np.abs(np.min(margins, axis=0)), *(-margin for margin in margins[1:])]
        return np.array(rows).reshape(len(rows), size)

    def _stack_outputs(self, columns: Mapping[str, Array], chunk: SampleChunk) -> dict[str, Array]:
        """The inverse of `average_curves`, given the curves in `chunk`."""
        curves = {name: y.reshape(len(y), -1) for name, y in chunk.curves.items()}
        return {**self.evaluator.curves.add_axes(curves)} | {
            name: np.reshape([columns[key] for key in iter_scalar_names({name: s})], (*s, -1))
            for name, s in self._shapes.items()
        }

    def _get_valid_sample(self) -> tuple[SampleChunk, Vector]:
        sample, weights = self._subsample.get_sample()
        if sample.valid_weights is None:
            return sample, weights
        weights = weights * sample.valid_weights[0]
        return map_chunk_arrays(sample, lambda a: a[..., weights > 0]), weights[weights > 0]

    def _estimate_model_terms(
        self, sample: SampleChunk, weights: Vector, estimates: MonteCarloEstimates
    ) -> ErrorTerms:
        batch, request = self.space.to_batch(_get_points(sample)), self.request
        raw_outputs = self._stack_outputs(sample.raw_outputs or sample.outputs, sample)
        # As in the estimates themselves, importance weights are not normalised for small events.
        is_unnormalized = request.weighting is not None and not request.weighting.normalized
        unnormalized_events = {
            name
            for name, event in self.events.items()
            if is_unnormalized and not event.given and estimates.probabilities[name].value < 0.5
        }

        def compute_statistics(outputs: Batch) -> dict[str, float]:
            if self.prediction_errors:
                columns = average_curves(outputs, self.evaluator.curves)
                for name, y in columns.items():
                    if error := get_output_entry(name, self.prediction_errors):
                        noisy, raw = sample.outputs[name][0], sample.raw_outputs[name][0]
                        columns[name] = error.transfer_perturbation(y, raw, noisy)
                stacked = self._stack_outputs(columns, sample)
                outputs = {**outputs, **drop_curves(stacked, self.evaluator.curves)}
            return compute_path_statistics(
                batch,
                outputs,
                weights,
                request,
                self.events,
                unnormalized_events,
                self.evaluator.curves,
            )

        # A discretization's realizations cost refined solves, so they are drawn only once.
        if ErrorSource.DISCRETIZATION not in self._realizations:
            stride = -(-weights.size // _MAX_ANCHOR_COUNT)
            anchors, outputs = (
                {name: values[..., ::stride] for name, values in arrays.items()}
                for arrays in (batch, raw_outputs)
            )
            width = len(sample.outputs) + 4 * count_curve_points(self.evaluator.curves)
            count = _MAX_REALIZED_VALUES // (2 * weights.size * width) * 2
            count = min(max(count, _MIN_REALIZATION_COUNT), REALIZATION_COUNT)
            rng = self.context.create_rng("realizations")
            self._realizations = self.evaluator.draw_realizations(anchors, outputs, rng, count)
        with np.errstate(all="ignore"):
            return estimate_error_terms(
                self._realizations, batch, raw_outputs, compute_statistics, request.confidence
            )

    def _iter_data_terms(
        self, sample: SampleChunk, w: Vector, estimates: MonteCarloEstimates
    ) -> Iterator[tuple[str, ErrorTerm]]:
        x, confidence = _get_points(sample), self.request.confidence
        rows = SampledRows.from_points(self.space, x)
        assert rows

        def estimate_term(influence: Vector) -> ErrorTerm:
            return rows.estimate_term(w.size * w * influence, confidence)

        for name, summary in estimates.outputs.items():
            y = sample.outputs[name][0]
            if summary.min == summary.max:
                continue
            centre, _, z = stats.standardize_sample(y, w)
            mean, skewness = map(
                estimate_term, (y - centre, stats.compute_skewness_influence(z, w))
            )
            value, dof = summary.variance.value, max(rows.min_table_size - 1, 1)
            error = value * rows.estimate_log_variance_error(z, w)
            variance = compute_variance_interval(value, error, dof, confidence)
            spreads = map(ErrorTerm.from_estimate, (variance, variance_to_std(variance)))
            quantiles = [
                rows.estimate_quantile_term(y, p, confidence, w) for p in self.request.quantiles
            ]
            paths = iter_output_paths(name, len(quantiles))
            yield from zip(paths, [mean, *spreads, skewness, *quantiles], strict=True)
        for a, b in estimates.covariances:
            influences = stats.compute_pair_statistics(
                sample.outputs[a][0], sample.outputs[b][0], w
            )
            yield from zip(get_pair_paths(a, b), map(estimate_term, influences[1]), strict=True)
        for name, event in self.events.items():
            p, hits = estimates.probabilities[name].value, sample.hits[name][0]
            relevant: SampledRows | None = rows
            if event.names.isdisjoint(self.evaluator.outputs or ()):
                relevant = SampledRows.from_points(self.space, x, input_names=event.names)
            if relevant and not event.given:
                term = relevant.estimate_probability_term(p, hits, confidence, w)
                yield f"probabilities.{name}", term
            elif relevant and (share := float(w @ sample.conditions[name][0])) > 0:
                error = estimate_term((hits - p * sample.conditions[name][0]) / share).std_error
                if not 0 < p < 1 or error > 0:
                    trials = p * (1 - p) / error**2 if 0 < p < 1 else rows.min_table_size * share
                    interval = estimate_probability(p * trials, trials, confidence)
                    yield f"probabilities.{name}", ErrorTerm.from_estimate(interval)


def compute_path_statistics(
    batch: Batch,
    outputs: Batch,
    weights: Vector,
    request: EstimationRequest,
    events: Mapping[str, Event],
    unnormalized_events: Collection[str] = (),
    curves: CurveSet | None = None,
) -> dict[str, float]:
    """Return every statistic of a weighted sample, by its path in the result."""
    columns = average_curves(outputs, curves)
    scope, w = {**batch, **outputs}, weights / weights.sum()
    statistics: dict[str, float] = {}
    for name, y in columns.items():
        values = stats.compute_output_statistics(y, w, request.quantiles)
        statistics.update(zip(iter_output_paths(name, len(request.quantiles)), values, strict=True))
    for a, b in combinations(columns, 2) if request.pairs is None else request.pairs:
        pair = stats.compute_pair_statistics(columns[a], columns[b], w)[0]
        statistics.update(zip(get_pair_paths(a, b), pair, strict=True))
    for name, event in events.items():
        counted = weights * event.given(scope) if event.given else weights
        total = 1.0 if name in unnormalized_events else float(counted.sum())
        hits = float((counted * event.formula(scope)).sum())
        statistics[f"probabilities.{name}"] = hits / total if total else nan
    return statistics


def _get_points(chunk: SampleChunk) -> Matrix:
    assert chunk.inputs is not None
    return chunk.inputs.reshape(len(chunk.inputs), chunk.shape[0] * chunk.shape[1]).T
