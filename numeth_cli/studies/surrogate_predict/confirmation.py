"""Confirmation runs: measured responses against the surrogate's prediction intervals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate, compute_z_critical
from numeth_cli.algorithms.regression.polynomial import Polynomial, Prediction
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.models.kinds.surrogate.loading import LoadedSurrogate
from numeth_cli.results import Result, Table, format_interval
from numeth_cli.studies.common.groups import index_rows
from numeth_cli.studies.common.rows import read_optional_numbers
from numeth_cli.tables.reader import DataTable
from numeth_cli.text_format import join_words, pluralize

MAX_LISTED_SETTINGS = 20
_RELATIVE_TOLERANCE = 1e-9  # An exact fit's interval has no width.


def read_measurements(surrogate: LoadedSurrogate, table: DataTable) -> dict[str, Vector]:
    """Return the responses of which `table` has any value, with NaN in the empty cells."""
    columns = {}
    for name in surrogate.responses:
        if name in table and np.isfinite(y := read_optional_numbers(table, name)).any():
            columns[name] = y
    return columns


def add_confirmation(
    result: Result,
    surrogate: LoadedSurrogate,
    x: Matrix,
    measurements: Mapping[str, Vector],
    rows: Indices,
    confidence: float,
) -> Result:
    if not measurements:
        return result
    fields, headline, table_rows = {}, [], list[list[object]]()
    for name, y in measurements.items():
        is_measured = np.isfinite(y)
        entry = fields[name] = _compare_runs(
            surrogate, name, x[is_measured], y[is_measured], rows[is_measured], confidence
        )
        headline.append(_format_conclusion(name, entry, confidence))
        table_rows += [
            [
                name,
                join_words(s["rows"], limit=3),
                s["measured"],
                s["predicted"].value,
                format_interval(s["predicted"]),
                s["inside"],
            ]
            for s in entry["settings"]
        ]
    columns = (
        "response",
        "rows",
        "measured",
        "predicted",
        f"{100 * confidence:g}% interval",
        "inside",
    )
    note = "Repeated runs of a polynomial are averaged, and the interval is for their average."
    return replace(
        result,
        values=result.values | {"confirmation": fields},
        headline=[*headline, str(result.headline)],
        tables=[Table("Confirmation", columns, table_rows, note), *result.tables],
    )


def _compare_runs(
    surrogate: LoadedSurrogate, name: str, x: Matrix, y: Vector, rows: Indices, confidence: float
) -> dict[str, Any]:
    """The test holds all settings to their intervals at once, by Bonferroni's bound."""
    fit, tolerance = surrogate.responses[name], _RELATIVE_TOLERANCE * np.abs(y).max()

    def is_inside(measured: Any, interval: Any) -> Any:
        return (interval.low - tolerance <= measured) & (measured <= interval.high + tolerance)

    single = surrogate.predict_interval(name, x, confidence)
    groups: Array = index_rows(x) if isinstance(fit, Polynomial) else np.arange(len(x))
    _, first_indices, sizes = np.unique(groups, return_index=True, return_counts=True)
    means, intervals = y[first_indices], dict[float, Matrix]()
    joint_confidence = 1 - (1 - confidence) / len(sizes)
    if isinstance(fit, Polynomial):
        with np.errstate(invalid="ignore"):
            z = fit.transform(y) if fit.transform else y
        means = fit.to_original_units(np.bincount(groups.astype(int), z) / sizes)
    for level in {confidence, joint_confidence}:
        intervals[level] = np.empty((4, len(sizes)))
        for size in np.unique(sizes).tolist():
            has_size: Array = sizes == size
            indices = first_indices[has_size]
            points = x[indices]
            p = (
                fit.predict_interval(points, level, repeat_count=size)
                if isinstance(fit, Polynomial)
                else surrogate.predict_interval(name, points, level)
            )
            intervals[level][:, has_size] = p.value, p.std_error, p.low, p.high
    listed = []
    for i in np.argsort(first_indices)[:MAX_LISTED_SETTINGS]:
        estimate = Estimate(*intervals[confidence][:, i].tolist())
        group = groups[first_indices[i]]
        own_rows = rows[groups == group].tolist()
        listed.append(
            {
                "rows": own_rows,
                "measured": means[i],
                "predicted": estimate,
                "inside": bool(is_inside(means[i], estimate)),
            }
        )
    is_run_inside, residuals = is_inside(y, single), y - single.value
    joint = Prediction(*intervals[joint_confidence])
    is_confirmed = bool(is_inside(means, joint).all())
    is_shifted = not is_confirmed and _is_within_block_shift(fit, means, joint, confidence)
    return {
        "runs": len(y),
        "inside": int(is_run_inside.sum()),
        "rmse": float(np.sqrt(np.mean(residuals**2))),
        "confirmed": is_confirmed if np.isfinite(single.low).all() and not is_shifted else None,
        "within_block_shift": is_shifted,
        "settings": listed,
    }


def _is_within_block_shift(
    fit: object, means: Vector, intervals: Prediction, confidence: float
) -> bool:
    """Return whether one plausible shift of a new block puts all `means` in their `intervals`."""
    if not (isinstance(fit, Polynomial) and fit.new_block_std):
        return False
    stacked = np.array([means, intervals.low, intervals.high])
    with np.errstate(all="ignore"):
        measured, low, high = fit.transform(stacked) if fit.transform else stacked
    limit = compute_z_critical(confidence) * fit.new_block_std
    min_shift = (measured - high).max(initial=-limit)
    max_shift = (measured - low).min(initial=limit)
    return bool(min_shift <= max_shift)


def _format_conclusion(name: str, fields: Mapping[str, Any], confidence: float) -> str:
    if fields["within_block_shift"]:
        return (
            f"{name} is neither confirmed nor contradicted: it misses the average block's "
            "prediction by no more than a new block may shift. Runs at a second setting, made "
            "in the same block, would test the difference."
        )
    if fields["confirmed"] is None:
        return f"{name} cannot be confirmed, because its fit is saturated and has no intervals."
    conclusion = "agrees with" if fields["confirmed"] else "contradicts"
    return (
        f"The measured {name} {conclusion} the prediction, with {fields['inside']} of "
        f"{pluralize(fields['runs'], 'run')} inside its {100 * confidence:g}% interval."
    )
