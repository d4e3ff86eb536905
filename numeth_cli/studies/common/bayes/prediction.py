"""Posterior predictions: at new conditions, and for the data's own rows."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from math import hypot
from typing import Any

import numpy as np

from numeth_cli.algorithms.inference.posterior import (
    Posterior,
    PosteriorSupportError,
    compute_weighted_quantiles,
)
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.results import Table, format_interval, format_value
from numeth_cli.studies.common.bayes.problem import CalibrationProblem
from numeth_cli.studies.common.bayes.spec import PosteriorPredictionSpec
from numeth_cli.studies.common.observations.predictor import Predictor

_INEXPENSIVE_DRAW_COUNT, _EXPENSIVE_DRAW_COUNT = 40_000, 200
_ERROR_DRAW_COUNT = 10_000  # A costly draw is reused with fresh errors up to this many in all.
_BAND_DRAW_COUNT = 2000
_MAX_VALUE_COUNT = 5_000_000
_MIN_DRAW_COUNT = 20
# With a model's error, each draw is evaluated under every realization.
_REALIZATION_COUNT, _MAX_INEXACT_DRAW_COUNT = 100, 2000
_MIN_FINITE_FRACTION = 0.95


@dataclass(frozen=True)
class PredictionRequest:
    """A `predict` block, bound to one calibration."""

    spec: PosteriorPredictionSpec
    columns: dict[str, Array]
    predictor: Predictor | None  # None if the events are about the inputs alone.
    uses_conditions: bool = False  # If not, one evaluation serves all the points.


@dataclass(frozen=True)
class PredictiveDraws:
    """Predicted outputs and event indicators, each of shape (points, draws)."""

    outputs: dict[str, Matrix]
    events: dict[str, Array]
    weights: Vector
    effective_sample_size: float  # In independent draws.
    # By source, the changes (realizations, points) of each output's mean and event's probability.
    deviations: dict[ErrorSource, dict[tuple[str, str], Matrix]] = field(default_factory=dict)

    def compute_means(self) -> dict[tuple[str, str], Vector]:
        groups = {"outputs": self.outputs, "events": self.events}
        return {(kind, n): y @ self.weights for kind in groups for n, y in groups[kind].items()}

    def compute_error_terms(
        self, key: tuple[str, str], point_index: int, confidence: float
    ) -> dict[ErrorSource, ErrorTerm]:
        return {
            source: ErrorTerm.from_deviations(changes[key][:, point_index], confidence)
            for source, changes in self.deviations.items()
        }


@dataclass(frozen=True)
class CurveBand:
    axis_name: str
    axis: Vector
    mean: Vector
    low: Vector
    high: Vector


def build_prediction_request(
    spec: PosteriorPredictionSpec, problem: CalibrationProblem, extra_columns: Collection[str] = ()
) -> PredictionRequest:
    """Validate `predict`. `at` may also set `extra_columns`, which other candidate models use."""
    inputs, predictor = problem.space.shapes, problem.predictor
    required_columns = {**predictor.conditions, **problem.error_columns}
    given_names = {name for point in spec.at for name in point}
    event_variables = {name for event in spec.probabilities.values() for name in event.names}
    output_shapes = predictor.evaluator.output_shapes
    outputs = dict.fromkeys(
        output_shapes or problem.dataset.observed, () if predictor.conditions else None
    )
    for name, event in spec.probabilities.items():
        uses_outputs = event.names & set(output_shapes or event.names - set(inputs))
        if not spec.at and required_columns and uses_outputs:
            message = f"is missing: say at which {', '.join(required_columns)} to predict"
            raise SpecError(message, "predict.at")
        # A Python function's output names are unknown before its first call.
        unresolved = dict.fromkeys(() if output_shapes else event.names)
        shapes = {**unresolved, **outputs, **dict.fromkeys(given_names, ()), **inputs}
        event.check_shape(shapes, ("predict", "probabilities", name))
    for i, point in enumerate(spec.at):
        for name, value in point.items():
            key = ("predict", "at", i, name)
            is_input = name in inputs and name not in predictor.evaluator.curves.axes
            if is_input or name not in {*required_columns, *event_variables, *extra_columns}:
                hint = suggest_choices(name, required_columns)
                raise SpecError(f"is not a column that the model takes; {hint}", key)
            column = required_columns.get(name)
            if column is not None and isinstance(value, str) and value not in column.tolist():
                levels = map(str, column) if column.dtype.kind == "U" else ["a number"]
                raise SpecError(
                    f"{value!r} is not in the data; {suggest_choices(value, levels)}", key
                )
        if missing := [n for n in (*required_columns, *sorted(given_names)) if n not in point]:
            raise SpecError(f"lacks a value of {missing[0]}", ("predict", "at", i))
    columns = {name: np.array([point[name] for point in spec.at]) for name in sorted(given_names)}
    if not spec.at and event_variables <= set(inputs):
        return PredictionRequest(spec, columns, None)
    if predictor.conditions:
        predictor = predictor.with_conditions(columns)
        return PredictionRequest(spec, columns, predictor, uses_conditions=True)
    return PredictionRequest(spec, columns, predictor)


def _sample_batch(
    problem: CalibrationProblem, posterior: Posterior, count: int, rng: np.random.Generator
) -> Batch:
    return problem.space.to_batch(problem.space.from_normal(posterior.resample_points(count, rng)))


def sample_posterior_predictive(
    request: PredictionRequest,
    problem: CalibrationProblem,
    posterior: Posterior,
    rng: np.random.Generator,
) -> PredictiveDraws:
    """Sample the posterior predictive, including model error but not measurement noise."""
    point_count = max(len(request.spec.at), 1)
    is_inexpensive = problem.predictor.is_inexpensive or request.predictor is None
    row_count = 1 if request.uses_conditions else problem.dataset.observation_count
    max_count = max(_MIN_DRAW_COUNT, _MAX_VALUE_COUNT // (point_count * row_count))
    draw_count = min(
        _INEXPENSIVE_DRAW_COUNT if is_inexpensive else _EXPENSIVE_DRAW_COUNT, max_count
    )
    predictor = request.predictor
    if predictor and predictor.evaluator.model.error_sources:
        limit = max(10 * max_count // _REALIZATION_COUNT, _REALIZATION_COUNT)
        draw_count = min(draw_count, _MAX_INEXACT_DRAW_COUNT, limit)
    batch = _sample_batch(problem, posterior, draw_count, rng)
    outputs = predictor.evaluate(batch) if predictor else {}
    finite_indices = _find_finite_draws(outputs, draw_count)
    indices = np.tile(finite_indices, max(1, min(_ERROR_DRAW_COUNT, max_count) // draw_count))
    size = 1 / (1 / finite_indices.size + 1 / posterior.effective_sample_size)
    alternatives = _sample_alternatives(predictor, batch, outputs, rng) if predictor else {}

    def build_draws(values: Batch) -> PredictiveDraws:
        # A copy of the generator gives every realization the same observation errors.
        selected = _apply_error_models(request, problem, batch, values, indices, deepcopy(rng))
        return PredictiveDraws(*selected, np.full(indices.size, 1 / indices.size), size)

    draws = build_draws(_mix_alternatives(outputs, alternatives))
    nominal = build_draws(outputs).compute_means() if alternatives else {}
    for source, realizations in alternatives.items():
        means = [build_draws(each).compute_means() for each in realizations]
        draws.deviations[source] = {
            key: np.array([mean[key] for mean in means]) - value for key, value in nominal.items()
        }
    return draws


def _sample_alternatives(
    predictor: Predictor, batch: Batch, outputs: Batch, rng: np.random.Generator
) -> dict[ErrorSource, list[dict[str, Array]]]:
    drawn = predictor.evaluator.draw_realizations(batch, outputs, rng, _REALIZATION_COUNT)
    return {source: list(each.iter_outputs(batch, outputs)) for source, each in drawn.items()}


def _mix_alternatives(outputs: Batch, alternatives: Mapping[ErrorSource, Sequence[Batch]]) -> Batch:
    """Add to each draw the error of one realization of each source."""
    mixed = {name: z.astype(float) for name, z in outputs.items()} if alternatives else outputs
    for realizations in alternatives.values():
        for index, realization in enumerate(realizations):
            draws = np.s_[..., index :: len(realizations)]
            for name, z in mixed.items():
                alternative, nominal = realization[name][draws], outputs[name][draws]
                error = alternative - 1.0 * nominal
                z[draws] += np.nan_to_num(error)
    return mixed


def _apply_error_models(
    request: PredictionRequest,
    problem: CalibrationProblem,
    batch: Batch,
    outputs: Batch,
    indices: Array,
    rng: np.random.Generator,
) -> tuple[dict[str, Matrix], dict[str, Array]]:
    """Return the scalar outputs and the events, shape (points, draws), for the draws `indices`."""
    point_count = max(len(request.spec.at), 1)
    batch = {name: values[..., indices] for name, values in batch.items()}
    if request.predictor and request.uses_conditions:
        outputs = request.predictor.align_outputs(outputs)
    else:
        outputs = {name: z[..., None, :].repeat(point_count, -2) for name, z in outputs.items()}
    outputs = {name: z[..., indices] for name, z in outputs.items()}
    for name in problem.dataset.observed if outputs else ():
        error_model = problem.likelihoods[name].build_error_model(batch, request.columns)
        outputs[name] = error_model.sample_observations(outputs[name], rng, include_noise=False)
    scope = {name: values[..., None, :] for name, values in batch.items()}
    scope |= {name: values[:, None] for name, values in request.columns.items()} | outputs
    shapes = {name: values.shape[:-2] for name, values in scope.items()}
    events = {}
    for name, event in request.spec.probabilities.items():
        key = ("predict", "probabilities", name)
        if event.check_shape(shapes, key) != ():
            message = "has a value for each row; pick one, as y[0], or reduce them, as max(y)"
            raise SpecError(message, key)
        events[name] = np.broadcast_to(event(scope), (point_count, indices.size))
    return {name: z for name, z in outputs.items() if not shapes[name]}, events


def combine_predictive_draws(
    draws: Sequence[PredictiveDraws], model_probabilities: Vector
) -> PredictiveDraws:
    """The mixture of several models' predictions, over the outputs that all of them have."""
    pairs = list(zip(draws, model_probabilities, strict=True))
    names = [name for name in draws[0].outputs if all(name in d.outputs for d in draws)]
    deviations: dict[ErrorSource, dict[tuple[str, str], Matrix]] = {}
    for d, p in pairs:
        for source, changes in d.deviations.items():
            total = deviations.setdefault(source, {})
            total |= {key: total.get(key, 0) + p * change for key, change in changes.items()}
    return PredictiveDraws(
        {name: np.hstack([d.outputs[name] for d in draws]) for name in names},
        {name: np.hstack([d.events[name] for d in draws]) for name in draws[0].events},
        np.concatenate([p * d.weights for d, p in pairs]),
        1 / sum(p**2 / d.effective_sample_size for d, p in pairs),
        deviations,
    )


def summarize_predictions(
    spec: PosteriorPredictionSpec, draws: PredictiveDraws, confidence: float
) -> tuple[dict[str, Any], list[Table]]:
    """The result's fields and tables."""
    levels = np.array([1 - confidence, 1, 1 + confidence]) / 2
    entries, output_rows, event_rows = [], [], []
    for i, point in enumerate(spec.at or [{}]):
        label = ", ".join(f"{name} = {format_value(value)}" for name, value in point.items())
        entry: dict[str, Any] = {"at": point, "probabilities": {}}
        for name, y in draws.outputs.items() if spec.at else ():
            mean = float(draws.weights @ y[i])
            std = float(np.sqrt(draws.weights @ (y[i] - mean) ** 2))
            low, median, high = compute_weighted_quantiles(y[i], draws.weights, levels).tolist()
            entry[name] = {"mean": mean, "std": std, "median": median, "low": low, "high": high}
            entry[name]["mean_std_error"] = std / np.sqrt(draws.effective_sample_size)
            if terms := draws.compute_error_terms(("outputs", name), i, confidence):
                errors = {source: term.std_error for source, term in terms.items()}
                errors[ErrorSource.SAMPLING] = entry[name]["mean_std_error"]
                entry[name] |= {"mean_std_error": hypot(*errors.values()), "error_sources": errors}
            estimate = Estimate(mean, std, low, high)
            output_rows.append((name, label or "–", estimate, format_interval(estimate)))
        for name, indicators in draws.events.items():
            event_fraction = float(draws.weights @ indicators[i] / draws.weights.sum())
            n = draws.effective_sample_size
            probability = estimate_probability(min(event_fraction, 1) * n, n, confidence)
            if terms := draws.compute_error_terms(("events", name), i, confidence):
                probability = add_error_terms(probability, terms, (0, 1))
            entry["probabilities"][name] = probability
            event_rows.append((name, label or "–", probability, format_interval(probability)))
        entries.append(entry)
    interval = f"{100 * confidence:g}% interval"
    note = "Observed outputs include the model's error."
    tables = [
        Table("Predictions", ["Output", "At", "Mean ± std", interval], output_rows, note),
        Table("Probabilities", ["Event", "At", "Probability", interval], event_rows),
    ]
    values = {"predictions": entries} if spec.at else {"probabilities": entries[0]["probabilities"]}
    return values, [table for table in tables if table.rows]


def compute_predictive_bands(
    problem: CalibrationProblem, posterior: Posterior, rng: np.random.Generator
) -> tuple[dict[str, dict[str, Vector]], dict[str, CurveBand]]:
    """For each output and row of the data: bands for the model alone and for a new measurement.

    Also return the model's band along the whole axis of each curve that the rows sample.
    """
    draw_count = _BAND_DRAW_COUNT if problem.is_inexpensive else _EXPENSIVE_DRAW_COUNT // 2
    n, observed = problem.dataset.observation_count, problem.dataset.observed
    draw_count = max(_MIN_DRAW_COUNT, min(draw_count, 4 * _MAX_VALUE_COUNT // n))
    predictor = problem.predictor
    if predictor.evaluator.model.error_sources:
        limit = 4 * _MAX_VALUE_COUNT // (n * _REALIZATION_COUNT)
        draw_count = min(draw_count, _BAND_DRAW_COUNT // 4, max(_MIN_DRAW_COUNT, limit))
    batch = _sample_batch(problem, posterior, draw_count, rng)
    outputs = predictor.evaluate(batch)
    alternatives = _sample_alternatives(predictor, batch, outputs, rng)
    mixed = _mix_alternatives(outputs, alternatives)
    outputs = predictor.align_outputs(mixed)
    repeat_count = max(1, min(_BAND_DRAW_COUNT, _MAX_VALUE_COUNT // n) // draw_count)
    indices = np.tile(
        _find_finite_draws({k: outputs[k] for k in observed}, draw_count), repeat_count
    )
    batch = {name: values[..., indices] for name, values in batch.items()}
    levels = np.array([1 - problem.spec.confidence, 1 + problem.spec.confidence]) / 2
    bands, curve_bands = {}, {}
    for name in problem.dataset.observed:
        z = outputs[name][:, indices]
        error_model = problem.likelihoods[name].build_error_model(batch, problem.error_columns)
        y = error_model.sample_observations(z, rng, include_noise=True)
        band = bands[name] = {"mean": z.mean(axis=1)}
        band["model_low"], band["model_high"] = np.quantile(z, levels, axis=1)
        band["low"], band["high"] = np.quantile(y, levels, axis=1)
        if (axis := predictor.evaluator.curves.by_name.get(name)) and axis.measured is not None:
            curves = mixed[name][:, np.unique(indices)]
            limits = np.quantile(curves, levels, axis=1)
            curve_bands[name] = CurveBand(axis.name, axis.values, curves.mean(axis=1), *limits)
    return bands, curve_bands


def _find_finite_draws(outputs: Mapping[str, Matrix], draw_count: int) -> Array:
    """Return the indices of the draws with finite outputs; too few would bias the prediction."""
    finite = np.ones(draw_count, dtype=bool)
    for z in outputs.values():
        finite &= np.isfinite(z).reshape(-1, draw_count).all(axis=0)
    if finite.mean() < _MIN_FINITE_FRACTION:
        raise PosteriorSupportError(
            f"the model gave no number at {1 - finite.mean():.0%} of the posterior's draws"
        )
    return np.flatnonzero(finite)
