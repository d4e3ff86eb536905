"""Accuracy and slice figures of a fitted surrogate."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import Z_95, Emulator, PredictionAccuracy
from numeth_cli.arrays import Matrix
from numeth_cli.results.result import Figure
from numeth_cli.studies.common.figures import create_panels, label_axis, sample_rows

MAX_SLICE_COUNT = 12
REFERENCE_LINE_STYLE = {"color": "0.45", "linewidth": 0.9, "linestyle": "--"}


def build_accuracy_figure(
    name: str, response: str, accuracy: PredictionAccuracy, *, has_test_set: bool
) -> Figure:
    source = "test points" if has_test_set else "cross-validation"
    return Figure(
        name,
        f"Accuracy of {response} ({source})",
        partial(_plot_accuracy, response=response, accuracy=accuracy),
        "A standardised error is an error over its predicted standard deviation. Where the "
        "intervals hold, 95% of them lie between the dashed lines.",
        (9.0, 3.2),
    )


def _plot_accuracy(figure: Any, response: str, accuracy: PredictionAccuracy) -> None:
    plotted_rows = sample_rows(len(accuracy.errors))
    actual, z = accuracy.actual[plotted_rows], accuracy.standardized_errors[plotted_rows]
    predicted = actual - accuracy.errors[plotted_rows]
    size = 6 if len(z) < 150 else 3
    marker_style = {"marker": ".", "linestyle": "", "markersize": size, "alpha": 0.7}
    parity_axes, error_axes, quantile_axes = figure.subplots(1, 3)
    parity_axes.plot(actual, predicted, **marker_style)
    parity_axes.axline((actual.mean(), actual.mean()), slope=1, **REFERENCE_LINE_STYLE)
    parity_axes.set(xlabel=f"true {response}", ylabel=f"predicted {response}")
    error_axes.plot(predicted, z, **marker_style)
    for level in (-Z_95, Z_95):
        error_axes.axhline(level, **REFERENCE_LINE_STYLE)
    error_axes.set(xlabel=f"predicted {response}", ylabel="standardised error")
    normal_quantiles = [NormalDist().inv_cdf((i + 0.5) / len(z)) for i in range(len(z))]
    quantile_axes.plot(normal_quantiles, np.sort(z), **marker_style)
    quantile_axes.axline((0, 0), slope=1, **REFERENCE_LINE_STYLE)
    quantile_axes.set(xlabel="normal quantile", ylabel="sorted standardised error")


def build_slices_figure(
    name: str, response: str, emulator: Emulator, factors: Sequence[Factor], x: Matrix
) -> Figure:
    slice_count = min(len(factors), MAX_SLICE_COUNT)
    column_count = slice_count if slice_count <= 4 else 3 if slice_count in (5, 6, 9) else 4
    row_count = -(-slice_count // column_count)
    truncation_note = f" The {slice_count} most influential are shown." * (
        slice_count < len(factors)
    )
    return Figure(
        name,
        f"Slices of {response}",
        partial(_plot_slices, response, emulator, factors, x, column_count),
        "Each factor varies while the others stay at their medians. The band is the 95% interval, "
        f"and may be too thin to see.{truncation_note}",
        (min(9.0, 3.0 + 2.2 * column_count), 0.8 + 2.2 * row_count),
    )


def _plot_slices(
    response: str,
    emulator: Emulator,
    factors: Sequence[Factor],
    x: Matrix,
    column_count: int,
    figure: Any,
) -> None:
    centre, slices = np.sort(x, axis=0)[len(x) // 2], []
    for j, factor in enumerate(factors):
        factor_values = np.sort(factor.list_settings(80))
        points = np.tile(centre, (len(factor_values), 1))
        points[:, j] = factor_values
        slices.append((factor, factor_values, *emulator.predict(points, noisy=True)))
    plotted_indices = np.sort(
        np.argsort([-np.ptp(mean) for _, _, mean, _ in slices])[:MAX_SLICE_COUNT]
    )
    grid = create_panels(figure, len(plotted_indices), column_count, sharey=True)
    for axes, j in zip(grid, plotted_indices.tolist(), strict=True):
        factor, factor_values, mean, std = slices[j]
        if factor.levels:
            axes.errorbar(factor_values, mean, Z_95 * std, fmt="o", capsize=3)
        else:
            axes.plot(factor_values, mean)
            axes.fill_between(factor_values, mean - Z_95 * std, mean + Z_95 * std, alpha=0.25, lw=0)
        label_axis(axes, "x", factor)
    for axes in grid[::column_count]:
        axes.set_ylabel(response)
