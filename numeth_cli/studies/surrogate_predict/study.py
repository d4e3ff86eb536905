"""`surrogate predict`: a stored surrogate's values and intervals at a table of points."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.models.kinds.surrogate.loading import (
    LoadedSurrogate,
    format_extrapolation_warning,
    load_surrogate,
)
from numeth_cli.results.result import Result
from numeth_cli.studies.common.factors import read_settings
from numeth_cli.studies.common.regions import require_blends
from numeth_cli.studies.study import Context, Study
from numeth_cli.studies.surrogate_predict.confirmation import add_confirmation, read_measurements
from numeth_cli.studies.surrogate_predict.report import build_prediction_result
from numeth_cli.studies.surrogate_predict.spec import PredictSpec
from numeth_cli.tables.reader import DataTable, read_table


@dataclass(frozen=True)
class PredictionPlan:
    surrogate: LoadedSurrogate
    table: DataTable
    x: Matrix
    measurements: Mapping[str, Vector]


def prepare(spec: PredictSpec, context: Context) -> PredictionPlan:
    surrogate = load_surrogate(spec.surrogate, "surrogate")
    table = read_table(spec.points, "points")
    x = read_points(surrogate, table)
    return PredictionPlan(surrogate, table, x, read_measurements(surrogate, table))


def read_points(surrogate: LoadedSurrogate, table: DataTable) -> Matrix:
    for name, value in surrogate.stored.constants.items():
        if name in table and isinstance(value, float):
            differs = ~np.isclose(table.read_numbers(name), value, 1e-6, 0)
            if differs.any():
                message = f"the surrogate was fitted with {name} fixed at {value:g}"
                raise table.create_cell_error(int(differs.argmax()), name, message)
    factors = surrogate.stored.factors
    x = read_settings(table, factors)
    for fit in surrogate.responses.values():
        if isinstance(fit, Polynomial) and fit.basis.mixture:
            require_blends(fit.basis.mixture, factors, x, table)
    return x


def run(spec: PredictSpec, plan: PredictionPlan, context: Context) -> Result:
    surrogate, x = plan.surrogate, plan.x
    is_outside = surrogate.is_extrapolating(x)
    if is_outside.any():
        context.add_warning(format_extrapolation_warning(int(is_outside.sum()), len(x)))
    result = build_prediction_result(surrogate, plan.table, x, is_outside, spec.confidence)
    return add_confirmation(
        result, surrogate, x, plan.measurements, plan.table.line_numbers, spec.confidence
    )


STUDY = Study(PredictSpec, prepare, run)
