"""The errors of integrated moments that are due to the model and the input data."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, sqrt

import numpy as np

from numeth_cli.algorithms.probability.data_error import SampledRows
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import compute_variance_interval
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.quadrature.moments import MomentEstimates
from numeth_cli.arrays import Array, Batch, Matrix, Vector, select_points
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.studies.common import index_errors
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.study import Context

_MIN_ROW_PAIR_COUNT = 50  # of points that share a table's row, to resolve the rows' effects


def add_moment_errors(
    moments: Mapping[str, MomentEstimates],
    space: InputSpace,
    evaluator: Evaluator,
    x: Matrix,
    outputs: Batch,
    weights: Vector | None,
    confidence: float,
    context: Context,
) -> dict[str, MomentEstimates]:
    """Widen `moments`, given the `outputs` at a sample `x`, or at nodes `x` with `weights`."""
    columns, w = (
        flatten_outputs(outputs),
        np.full(len(x), 1 / len(x)) if weights is None else weights,
    )
    subset = slice(
        index_errors.count_realization_terms(1, len(moments)) if weights is None else None
    )
    alternatives = index_errors.sample_alternatives(
        evaluator,
        space.to_batch(x[subset]),
        select_points(outputs, subset),
        list(moments),
        context,
    )
    rows = SampledRows.from_points(space, x) if weights is None else None
    if any(len(x) ** 2 < 2 * _MIN_ROW_PAIR_COUNT * each.keys.size for each in space.tables):
        rows = None
    widened = {}
    for name, estimates in moments.items():
        y, terms = columns[name], list[dict[ErrorSource, ErrorTerm]]([{}, {}])
        for source, realizations in alternatives[name].items():
            values = _compute_moments(np.vstack([y[subset], realizations]), w[subset])
            for errors, each in zip(terms, values, strict=True):
                errors[source] = ErrorTerm.from_deviations(each[1:] - each[0], confidence)
        if space.datasets:
            data_terms = _estimate_data_terms(space, rows, y, w, estimates, confidence)
            for errors, term in zip(terms, data_terms, strict=True):
                errors[ErrorSource.DATA] = term
        variance = estimates.variance
        widened[name] = replace(
            estimates,
            mean=add_error_terms(estimates.mean, terms[0]),
            variance=add_error_terms(variance, terms[1], (min(0, variance.value), inf)),
        )
    return widened


def _compute_moments(y: Matrix, weights: Vector) -> tuple[Array, Array]:
    means = y @ weights / weights.sum()
    return means, (y - means[:, None]) ** 2 @ weights / weights.sum()


def _estimate_data_terms(
    space: InputSpace,
    rows: SampledRows | None,
    y: Vector,
    weights: Vector,
    estimates: MomentEstimates,
    confidence: float,
) -> tuple[ErrorTerm, ErrorTerm]:
    """Return the terms of the mean and the variance. Without `rows` they are upper bounds."""
    size = min(table.size / len(table.columns) for table in space.datasets)
    dof = max(min(table.size for table in space.datasets) - 1, 1)

    def estimate_term(values: Vector) -> ErrorTerm:
        influence = values - weights @ values
        if rows:
            return rows.estimate_term(influence, confidence)
        # As if the smallest table explained all the variance.
        error = sqrt(abs(weights @ influence**2) / size)
        return ErrorTerm.from_estimate(Estimate.from_student_t(0, error, dof, confidence))

    error = estimate_term((y - estimates.mean.value) ** 2).std_error
    variance = compute_variance_interval(estimates.variance.value, error, dof, confidence)
    return estimate_term(y), ErrorTerm.from_estimate(variance)
