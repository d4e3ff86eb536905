"""The surrogate, discretization and data errors of formulas of statistics, at one design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import starmap
from math import hypot
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.statistics import (
    ALL_GROUPS,
    GroupedWeightedSample,
)
from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.arrays import Batch, Vector
from numeth_cli.formula import Formula
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.realizations import estimate_error_terms
from numeth_cli.studies.opt_minimize.uncertain.measures import Statistic
from numeth_cli.studies.opt_minimize.uncertain.validation_sample import ValidationSample

type TermsByFormula = dict[str, dict[ErrorSource, ErrorTerm]]

_MAX_POINT_COUNT, _MAX_ANCHOR_COUNT = 8192, 2048
_CRASH_REGION_COUNT = 50
_SLOPE_STEP = 1e-6  # relative to a statistic


def estimate_goal_errors(
    validation: ValidationSample,
    formulas: Sequence[Formula],
    evaluator: Evaluator | None,
    rng: np.random.Generator,
    confidence: float,
) -> TermsByFormula:
    """Return the errors other than sampling of each formula, by its text."""
    terms: TermsByFormula = {formula.text: {} for formula in formulas}
    if evaluator is not None and evaluator.model.error_sources:
        terms |= _estimate_model_errors(validation, formulas, evaluator, rng, confidence)
    scenario = validation.scenario
    if rows := SampledRows.from_points(scenario.space, scenario.x):
        for text, term in _estimate_data_errors(validation, formulas, rows, confidence).items():
            terms[text][ErrorSource.DATA] = term
    return terms


def _estimate_model_errors(
    validation: ValidationSample,
    formulas: Sequence[Formula],
    evaluator: Evaluator,
    rng: np.random.Generator,
    confidence: float,
) -> TermsByFormula:
    """Shift the validated values by their change in each realization, on a weighted subsample."""
    batch, outputs, weights = validation.select_runs(_MAX_POINT_COUNT, rng)
    statistics = validation.goal_statistics.by_name
    validated = validation.deterministic_values | validation.estimate_statistics()

    def compute_values(outputs: Batch) -> dict[str, Any]:
        values: dict[str, Any] = {
            name: np.nanmean(outputs[name], axis=-1, keepdims=True)
            for name in validation.deterministic_values.keys() & outputs.keys()
        }
        for name, statistic in statistics.items():
            draws = statistic.evaluate_draws({**batch, **outputs}, weights.size, smooth=False)
            sample = GroupedWeightedSample.from_values(draws, weights)
            values[name] = statistic.estimate_from_sample(sample, ALL_GROUPS)
        return values

    nominal = compute_values(outputs)

    def evaluate_formulas(outputs: Batch) -> dict[str, float]:
        shifted = {k: validated[k] + (y - nominal[k]) for k, y in compute_values(outputs).items()}
        return {formula.text: _evaluate(formula, validated | shifted) for formula in formulas}

    rows = rng.permutation(weights.size)[:_MAX_ANCHOR_COUNT]
    anchors = [{name: x[..., rows] for name, x in part.items()} for part in (batch, outputs)]
    realizations = evaluator.draw_realizations(anchors[0], anchors[1], rng)
    terms = estimate_error_terms(realizations, batch, outputs, evaluate_formulas, confidence)
    if samples := [
        *map(evaluate_formulas, _iter_crash_realizations(evaluator, batch, outputs, rng))
    ]:
        for text, value in evaluate_formulas(outputs).items():
            deviations = np.array([sample[text] for sample in samples]) - value
            # The sampled regions err to one side, so their error counts on both.
            error = ErrorTerm.from_deviations(deviations, confidence).std_error
            parts = terms[text][ErrorSource.SURROGATE], ErrorTerm.from_std(error, confidence)
            terms[text][ErrorSource.SURROGATE] = ErrorTerm(
                *starmap(hypot, zip(*map(astuple, parts), strict=True))
            )
    return terms


def _iter_crash_realizations(
    evaluator: Evaluator, batch: Batch, outputs: Batch, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield an emulator's outputs with NaN in each plausible region where the model crashes."""
    from numeth_cli.studies.common.emulation.model import EmulatedModel

    model = evaluator.model
    if not (isinstance(model, EmulatedModel) and model.masks_crashes and model.success):
        return
    means = model.decode_outputs(model.kriging.mean(model.encode_inputs(batch)))
    unmasked = {k: np.where(np.isnan(outputs[k]), y, outputs[k]) for k, y in means.items()}
    for mask in model.sample_success(batch, _CRASH_REGION_COUNT, rng):
        masked = {name: np.where(mask, y, np.nan) for name, y in unmasked.items()}
        yield evaluator.add_derived_outputs(batch, masked)


def _estimate_data_errors(
    validation: ValidationSample, formulas: Sequence[Formula], rows: SampledRows, confidence: float
) -> dict[str, ErrorTerm]:
    """Linearise each formula. Moments combine by influence, and tails as if fully correlated."""
    values = validation.deterministic_values | validation.estimate_statistics()
    weights = np.ones(validation.size) if validation.weights is None else validation.weights
    influences: dict[str, Vector] = {}
    tail_terms: dict[str, ErrorTerm] = {}
    for name, statistic in validation.goal_statistics.by_name.items():
        y = statistic.evaluate_draws(validation.scope, validation.size, smooth=False)
        if not (is_defined := ~np.isnan(y)).any():
            continue
        value, defined_rows = float(values[name]), rows.select_points(is_defined)
        if statistic.kind == "prob":
            tail_terms[name] = defined_rows.estimate_probability_term(
                min(max(value, 0.0), 1.0), y[is_defined] > 0, confidence, weights[is_defined]
            )
        elif statistic.kind == "quantile":
            tail_terms[name] = defined_rows.estimate_quantile_term(
                y[is_defined], statistic.level, confidence, weights[is_defined]
            )
        else:
            influences[name] = _compute_moment_influence(statistic, y, weights)
    terms = {}
    for formula in formulas:
        names = sorted(formula.names & (influences.keys() | tail_terms.keys()))
        if not names:
            continue
        influence, total = np.zeros(validation.size), np.zeros(3)
        for name in names:
            step = _SLOPE_STEP * (abs(float(values[name])) or 1.0)
            shifted = _evaluate(formula, values | {name: values[name] + step})
            slope = (shifted - _evaluate(formula, values)) / step
            if name in influences:
                influence += slope * influences[name]
            elif slope:
                term = tail_terms[name]
                sides = (term.below, term.above) if slope > 0 else (term.above, term.below)
                total += abs(slope) * np.array([term.std_error, *sides])
        term = rows.estimate_term(influence, confidence)
        total += (term.std_error, term.below, term.above)
        terms[formula.text] = ErrorTerm(*total.tolist())
    return terms


def _compute_moment_influence(statistic: Statistic, y: Vector, weights: Vector) -> Vector:
    sums = GroupedWeightedSample.from_values(y, weights).compute_power_sums(ALL_GROUPS)
    influence = y - sums.mean
    if statistic.kind == "std":
        influence = (influence**2 - sums.std**2) / (2 * sums.std or 1.0)
    return np.nan_to_num(influence) * weights


def _evaluate(formula: Formula, scope: Mapping[str, Any]) -> float:
    return float(np.ravel(formula(scope))[0])
