"""Figures of a posterior, its predictions and a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.bayes.prediction import CurveBand
from numeth_cli.studies.common.observations.figures import iter_panels, plot_observations
from numeth_cli.studies.common.observations.layout import ROW_LABEL, RowLayout

MAX_CORNER_PARAMETERS = 6
_MAX_PLOTTED_POINTS = 2000
_MAX_BAR_COUNT = 60


def plot_corner(names: Sequence[str], draws: Matrix, figure: Any) -> None:
    d = len(names)
    limits = np.quantile(draws, [0.001, 0.999], axis=0)
    limits += np.outer(
        [-1, 1], np.where(limits[1] > limits[0], 0.05 * (limits[1] - limits[0]), 0.5)
    )
    grid = figure.add_gridspec(d, d)
    for i, j in np.transpose(np.tril_indices(d)).tolist():
        axes = figure.add_subplot(grid[i, j])
        if i == j:
            axes.hist(draws[:, j], 50, tuple(limits[:, j]), density=True, histtype="stepfilled")
            axes.set_ylabel("Probability density" if i == 0 else "")
        else:
            axes.plot(*draws[:_MAX_PLOTTED_POINTS, [j, i]].T, ".", markersize=2, alpha=0.3)
            axes.set(ylim=limits[:, i], ylabel=names[i] if j == 0 else "")
        axes.locator_params(axis="y", nbins=3)
        axes.set(xlim=limits[:, j], xlabel=names[j] if i == d - 1 else "")
        axes.locator_params(axis="x", nbins=3 if d > 2 else 5)
        axes.tick_params(labelbottom=i == d - 1, labelleft=j == 0, labelsize=7)
        if i == j > 0:
            axes.yaxis.tick_right()
            axes.tick_params(labelright=True)
            axes.spines[["left"]].set_visible(False)
            axes.spines[["right"]].set_visible(True)


def plot_predictive_band(
    name: str,
    layout: RowLayout,
    observed: Vector,
    sides: Vector,
    band: Mapping[str, Vector],
    curve: CurveBand | None,
    figure: Any,
) -> None:
    # Rows that lie along no curve may differ by far more than a band's width.
    is_relative = layout.label == ROW_LABEL
    ylabel = f"{name} less its predicted mean" if is_relative else name
    for axes, rows in iter_panels(figure, layout, ylabel):
        x, baseline = layout.x[rows], band["mean"][rows] * is_relative
        if curve and curve.axis_name == layout.label:  # Joining the rows would cut off its peaks.
            limits = band["low"][rows], band["high"][rows]
            axes.vlines(x, *limits, linewidth=4, alpha=0.25, label="A new measurement")
            axes.fill_between(curve.axis, curve.low, curve.high, alpha=0.4, label="The model")
            axes.plot(curve.axis, curve.mean, color="C0", linewidth=1)
            plot_observations(axes, x, observed[rows], sides[rows])
            continue
        for prefix, label, alpha in (("", "A new measurement", 0.18), ("model_", "The model", 0.4)):
            low, high = (band[prefix + key][rows] - baseline for key in ("low", "high"))
            style = {"color": "C0", "linewidth": 0, "alpha": alpha, "label": label}
            if is_relative and x.size <= _MAX_BAR_COUNT:
                axes.bar(x, high - low, 0.6, low, **style)
            else:
                axes.fill_between(x, low, high, **style)
        axes.plot(x, band["mean"][rows] - baseline, color="C0", linewidth=1)
        plot_observations(axes, x, observed[rows] - baseline, sides[rows])
        axes.use_sticky_edges = False
