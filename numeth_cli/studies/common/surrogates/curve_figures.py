"""Figures of a curve's surrogate."""

from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.regression.polynomial import Prediction
from numeth_cli.algorithms.surrogates.curve_surrogate import CurveAccuracy, CurveSurrogate
from numeth_cli.results import Figure
from numeth_cli.studies.common.curves import label_curve_axis

_MAX_PLOTTED_CURVES = 4


def build_curve_accuracy_figure(
    stem: str, name: str, surrogate: CurveSurrogate, accuracy: CurveAccuracy, *, has_test_set: bool
) -> Figure:
    title = f"Accuracy of {name} ({'test runs' if has_test_set else 'cross-validation'})"
    caption = "Where the intervals hold, the error is no larger than the predicted std."
    return Figure(stem, title, partial(_plot_accuracy, name, surrogate, accuracy), caption, (7, 7))


def build_curve_prediction_figure(
    stem: str, name: str, surrogate: CurveSurrogate, prediction: Prediction, rows: list[int]
) -> Figure:
    def draw_figure(figure: Any) -> None:
        axes, t = figure.subplots(), surrogate.axis
        for i, row in enumerate(rows[: 2 * _MAX_PLOTTED_CURVES]):
            axes.plot(t, prediction.value[:, i], label=f"row {row}")
            axes.fill_between(t, prediction.low[:, i], prediction.high[:, i], alpha=0.2, lw=0)
        axes.set_ylabel(name)
        label_curve_axis(axes, surrogate.axis_name, t)
        figure.legend(loc="outside upper center", ncols=4)

    return Figure(stem, f"Predictions of {name}", draw_figure, "The bands are the intervals.")


def _plot_accuracy(
    name: str, surrogate: CurveSurrogate, accuracy: CurveAccuracy, figure: Any
) -> None:
    actual, errors, stds = map(
        accuracy.split_runs, (accuracy.actual, accuracy.errors, accuracy.stds)
    )
    (curve_axes, error_axes, mode_axes), t = figure.subplots(3, sharex=True), surrogate.axis
    order = np.argsort(np.vecdot(errors, errors))
    for label, run in (("median", order[len(order) // 2]), ("worst", order[-1])):
        y = accuracy.mean_curve + actual[run]
        (line,) = curve_axes.plot(t, y, alpha=0.5, linewidth=2.5, label=f"{label} run")
        curve_axes.plot(t, y - errors[run], "--", color=line.get_color(), linewidth=1)
    curve_axes.set_ylabel(f"{name}; predicted is dashed")
    error_axes.plot(t, np.sqrt(np.mean(errors**2, axis=0)), label="RMSE")
    error_axes.plot(t, np.sqrt(np.mean(stds**2, axis=0)), label="predicted std")
    error_axes.plot(t, np.linalg.norm(surrogate.truncation, axis=0), label="truncation")
    error_axes.set(ylabel="error", ylim=(0, None))
    for number, mode in enumerate(surrogate.basis[:_MAX_PLOTTED_CURVES], 1):
        mode_axes.plot(t, mode, label=str(number))
    mode_axes.set_ylabel("leading modes")
    label_curve_axis(mode_axes, surrogate.axis_name, t)
    for axes in (curve_axes, error_axes, mode_axes):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
