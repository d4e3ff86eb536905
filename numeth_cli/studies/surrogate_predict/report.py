"""The result of `surrogate predict`."""

from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Array, Matrix
from numeth_cli.models.kinds.surrogate.loading import (
    LoadedSurrogate,
)
from numeth_cli.results.digits import format_interval
from numeth_cli.results.result import Answer, Figure, Result, Table
from numeth_cli.studies.common.factors import tabulate_settings
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.common.surrogates.curve_figures import build_curve_prediction_figure
from numeth_cli.tables.reader import DataTable
from numeth_cli.text_format import pluralize

MAX_RESULT_POINTS = 1000  # predictions.csv holds all of them
_MAX_RESULT_CURVE_VALUES = 5000
_MAX_TABLE_POINTS = 20


def build_prediction_result(
    surrogate: LoadedSurrogate, table: DataTable, x: Matrix, is_outside: Array, confidence: float
) -> Result:
    columns: dict[str, Any] = tabulate_settings(surrogate.stored.factors, x)
    predictions, curves = {}, dict[str, dict[str, Any]]()
    figures: list[Figure] = []
    lines = table.line_numbers.tolist()
    for name in surrogate.responses:
        estimates = surrogate.predict_interval(name, x, confidence)
        parts = (estimates.value, estimates.std_error, estimates.low, estimates.high)
        labels = (name, f"{name}_std", f"{name}_low", f"{name}_high")
        columns |= flatten_outputs(dict(zip(labels, parts, strict=True)))
        if curve := surrogate.curves.get(name):
            stem = f"curve-{len(figures) + 1}"
            figures.append(build_curve_prediction_figure(stem, name, curve, estimates, lines))
            count = max(_MAX_RESULT_CURVE_VALUES // len(curve.axis), 1)
            curves[name] = {"axis_name": curve.axis_name, "axis": curve.axis}
            curves[name] |= {"value": parts[0].T[:count], "std_error": parts[1].T[:count]}
            continue
        predictions[name] = [
            Estimate(*row) for row in np.array(parts).T[:MAX_RESULT_POINTS].tolist()
        ]
    columns["outside_region"] = is_outside.astype(int)

    regions = np.where(is_outside, "outside", "inside").tolist()
    rows = [
        [lines[i], name, estimates[i], format_interval(estimates[i]), regions[i]]
        for i in range(min(len(x), _MAX_TABLE_POINTS))
        for name, estimates in predictions.items()
    ]
    headers = ["row", "response", "prediction", f"{100 * confidence:g}% interval", "region"]
    note = "All are in predictions.csv." if curves or len(x) > _MAX_TABLE_POINTS else ""
    return Result(
        {"points": len(x), "outside_region": int(is_outside.sum()), "predictions": predictions}
        | ({"curves": curves} if curves else {}),
        f"Predicted {pluralize(len(surrogate.responses), 'response')} at "
        f"{pluralize(len(x), 'point')}, of which {is_outside.sum():,} outside the training region.",
        [Table("Predictions", headers, rows, note)],
        figures,
        files={"predictions.csv": _append_extra_columns(columns, table)},
        answers=[Answer("predictions"), *(Answer(f"curves.{name}.value") for name in curves)],
    )


def _append_extra_columns(columns: dict[str, Any], table: DataTable) -> dict[str, Any]:
    """Append the table's other columns, such as case names or true values, as text."""
    used_names, extra_columns = {name.casefold() for name in columns}, {}
    responses = {name.removesuffix("_std").casefold() for name in columns if name.endswith("_std")}
    keys = [name.casefold() for name in table.names]
    for name, key in zip(table.names, keys, strict=True):
        if keys.count(key) == 1 and key not in used_names - responses:
            extra_columns[f"{name}_given" if key in used_names else name] = table.read_strings(name)
    return columns | extra_columns
