"""Propagation of a model's error and of finite input data to sensitivity measures.

Each method writes its statistics as means of pseudo-values (Tukey): the statistic plus a point's
influence on it. Their means under realizations of the model give the model's error, and their
dependence on a table's rows gives the data error.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, sqrt

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sensitivity.indices import (
    PseudoValueFunction,
    SensitivityIndices,
    StatisticKey,
)
from numeth_cli.arrays import Array, Vector

type ErrorTerms = dict[StatisticKey, dict[ErrorSource, ErrorTerm]]

_VARIANCE_SHARES = ("first", "total", "second", "shapley")
_EFFECT_PER_NOISE_STD = 2.5  # Morris's μ* for white noise of unit variance


def estimate_model_terms(
    iter_pseudo_values: PseudoValueFunction,
    y: Vector,
    alternatives: Mapping[ErrorSource, Array],
    confidence: float,
    unresolved_variances: Mapping[ErrorSource, float] | None = None,
) -> ErrorTerms:
    """From the output `y` (points,) and each source's realizations (count, points).

    A surrogate's error may be an effect of any one input, which it either omits or invents, so
    both limits of a share allow for all of its variance, plus any of `unresolved_variances`.
    """
    terms: ErrorTerms = {}
    for source, realizations in alternatives.items():
        hidden = (unresolved_variances or {}).get(source, 0.0)
        if source is ErrorSource.SURROGATE:
            hidden += float(np.var(realizations - y, axis=1).mean())
        allowances = dict.fromkeys(_VARIANCE_SHARES, hidden and hidden / (hidden + float(y.var())))
        allowances["mu_star"] = _EFFECT_PER_NOISE_STD * sqrt(hidden)
        with np.errstate(invalid="ignore", divide="ignore"):
            for key, pseudo_values in iter_pseudo_values(np.vstack([y, realizations])):
                values = pseudo_values.mean(axis=1)
                term = ErrorTerm.from_deviations(values[1:] - values[0], confidence)
                allowance = allowances.get(key[0], 0.0)
                below = max(term.below, allowance if key[0] in _VARIANCE_SHARES else 0.0)
                term = replace(term, below=below, above=max(term.above, allowance))
                terms.setdefault(key, {})[source] = term
    return terms


def estimate_data_terms(
    iter_pseudo_values: PseudoValueFunction, y: Vector, rows: SampledRows, confidence: float
) -> ErrorTerms:
    terms: ErrorTerms = {}
    variance = None  # its pseudo-values, which precede those of its shares
    with np.errstate(invalid="ignore", divide="ignore"):
        for key, values in iter_pseudo_values(y[None]):
            if np.isfinite(values).all():
                variance = values[0] if key[0] == "variance" else variance
                denominator = variance if key[0] in _VARIANCE_SHARES else None
                term = rows.estimate_term(values[0] - values.mean(), confidence, denominator)
                terms[key] = {ErrorSource.DATA: term}
    return terms


def estimate_selection_terms(
    iter_pseudo_values: PseudoValueFunction, y: Vector, masks: Array, confidence: float
) -> ErrorTerms:
    """For an uncertain selection of the terms: row 0 of `masks` (count, terms) is the nominal.

    A wrong boundary errs systematically, so the doubtful terms' influences are added by magnitude.
    """
    terms: ErrorTerms = {}
    flip_weights = np.mean(masks[1:] != masks[0], axis=0) / max(masks[0].sum(), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        for key, pseudo_values in iter_pseudo_values(y[None]):
            if np.isfinite(bound := flip_weights @ abs(pseudo_values[0] - pseudo_values.mean())):
                terms[key] = {ErrorSource.SURROGATE: ErrorTerm.from_std(bound, confidence)}
    return terms


def add_index_errors(indices: SensitivityIndices, *terms: ErrorTerms) -> SensitivityIndices:
    """Return `indices` widened by `terms`, each estimate with its `error_sources`."""

    def widen_estimate(key: StatisticKey, estimate: Estimate) -> Estimate:
        low = (
            0.0 if key[0] in (*_VARIANCE_SHARES, "share", "variance", "mu_star", "sigma") else -inf
        )
        high = 1.0 if key[0] in (*_VARIANCE_SHARES, "share") else inf
        # An unbiased estimate may lie outside the bounds, and so may its own interval.
        bounds = min(low, estimate.low), max(high, estimate.high)
        for each in terms or [{}]:
            estimate = add_error_terms(estimate, each.get(key, {}), bounds)
        return estimate

    return indices.map_estimates(widen_estimate)
