"""The result fields, table, figure and file of each curve in `mc run`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate, compute_z_critical
from numeth_cli.algorithms.sampling.curve_statistics import CurveStatistics
from numeth_cli.arrays import select_spaced_indices
from numeth_cli.models.curves import Axis
from numeth_cli.results import Answer, Figure, Result, Table, format_value
from numeth_cli.studies.common.curves import label_curve_axis

_TABLE_ROW_COUNT = 6
_MAX_DETAILED_CURVES = 6
_VERIFIED_STD_ERRORS = 6  # by which `runs verify` lets the worst point of a mean differ


def add_curve_report(
    result: Result,
    curves: Mapping[str, CurveStatistics],
    axes: Mapping[str, Axis],
    levels: Sequence[float],
    confidence: float,
) -> Result:
    if not curves:
        return result
    labels = ["mean", "std", *(f"{100 * p:.12g}%" for p in levels)]
    fields, files, answers = {}, dict(result.files), list(result.answers)
    headline, tables, figures = [], [], []
    for number, (name, statistics) in enumerate(curves.items(), 1):
        axis, suffix = axes[name], f"-{number}" * (len(curves) > 1)
        fields[name] = _build_fields(statistics, axis, levels)
        files[f"curve{suffix}.csv"] = _build_columns(name, statistics, axis, labels)
        tolerance = _VERIFIED_STD_ERRORS * float(np.nan_to_num(statistics.std_errors[0]).max())
        answers.append(Answer(f"curves.{name}.mean", sampling_atol=tolerance))
        if number <= _MAX_DETAILED_CURVES:
            headline.append(_describe_curve(name, statistics, axis))
            tables.append(_build_table(name, statistics, axis, labels, f"curve{suffix}.csv"))
            draw = partial(_plot_bands, name, statistics, axis, levels, confidence)
            caption = f"The error bars are {100 * confidence:g}% intervals of the mean."
            figures.append(Figure(f"curve{suffix}", f"{name} over {axis.name}", draw, caption))
    return replace(
        result,
        values=result.values | {"curves": fields},
        headline=[*result.headline, *headline],
        tables=[*tables, *result.tables],
        figures=[*figures, *result.figures],
        files=files,
        answers=answers,
    )


def _build_fields(
    statistics: CurveStatistics, axis: Axis, levels: Sequence[float]
) -> dict[str, Any]:
    mean, std, *quantiles = statistics.values
    return {
        "axis_name": axis.name,
        "axis": axis.values,
        "mean": mean,
        "std": std,
        "quantiles": quantiles,
        "quantile_probabilities": list(levels),
        "mean_std_error": [float(f"{error:.2g}") for error in statistics.std_errors[0]],
        "error_sources": {source: errors[0].max() for source, errors in statistics.errors.items()},
    }


def _build_columns(
    name: str, statistics: CurveStatistics, axis: Axis, labels: Sequence[str]
) -> dict[str, Any]:
    columns: dict[str, Any] = {axis.name: axis.values}
    for label, values, errors in zip(labels, statistics.values, statistics.std_errors, strict=True):
        columns |= {f"{name}_{label}": values, f"{name}_{label}_std_error": errors}
    samples = enumerate(statistics.sample_curves, 1)
    return columns | {f"{name}_sample_{number}": y for number, y in samples}


def _get_estimates(statistics: CurveStatistics, index: int) -> list[Estimate]:
    columns = statistics.values[:, index].tolist(), statistics.std_errors[:, index].tolist()
    return list(map(Estimate, *columns, strict=True))


def _describe_curve(name: str, statistics: CurveStatistics, axis: Axis) -> str:
    if not statistics.values[1].any():
        return f"The curve {name} was the same in every sample."
    index = int(statistics.values[1].argmax())
    mean, std = map(format_value, _get_estimates(statistics, index)[:2])
    return (
        f"The curve {name} varies most at {axis.name} = {axis.values[index]:.4g}, where it has "
        f"mean {mean} and standard deviation {std}."
    )


def _build_table(
    name: str, statistics: CurveStatistics, axis: Axis, labels: Sequence[str], file_name: str
) -> Table:
    size = len(axis.values)
    indices = select_spaced_indices(size, _TABLE_ROW_COUNT)
    rows = []
    for index in indices:
        mean, std, *quantiles = map(format_value, _get_estimates(statistics, index))
        # Quantiles keep their supported digits, without the error, to fit 80 columns.
        rounded = [text.partition(" ±")[0] for text in quantiles]
        rows.append([f"{axis.values[index]:.4g}", mean, std, *rounded])
    note = f"{file_name} has all {size:,} points, with every standard error."
    return Table(f"Curve {name}", [axis.name, *map(str.capitalize, labels)], rows, note)


def _plot_bands(
    name: str,
    statistics: CurveStatistics,
    axis: Axis,
    levels: Sequence[float],
    confidence: float,
    figure: Any,
) -> None:
    axes, t, mean = figure.subplots(), axis.values, statistics.values[0]
    quantiles = sorted(zip(levels, statistics.values[2:], strict=True), key=lambda q: q[0])
    while len(quantiles) > 1:
        (low_level, low), (high_level, high) = quantiles.pop(0), quantiles.pop()
        label = f"{100 * low_level:g}% to {100 * high_level:g}%"
        axes.fill_between(t, low, high, color="C0", alpha=0.22, linewidth=0, label=label)
    for index, y in enumerate(statistics.sample_curves):
        axes.plot(t, y, color="0.45", linewidth=0.5, label=None if index else "samples")
    for level, y in quantiles:
        axes.plot(t, y, "--", color="C1", linewidth=1.2, label=f"{100 * level:g}%")
    half_widths = compute_z_critical(confidence) * statistics.std_errors[0]
    axes.errorbar(t, mean, half_widths, errorevery=1 + len(t) // 25, color="C0", label="mean")
    axes.set_ylabel(name)
    label_curve_axis(axes, axis.name, t)
    figure.legend(loc="outside upper center", ncols=5)
