"""The plot of a fit and its standardised residuals."""

from typing import Any

import numpy as np

from numeth_cli.arrays import Vector
from numeth_cli.studies.common.observations.figures import (
    compute_panel_height,
    iter_panels,
    plot_observations,
)
from numeth_cli.studies.common.observations.layout import RowLayout

RESIDUAL_HEIGHT = 2.5  # In inches.


def plot_fit(
    name: str,
    layout: RowLayout,
    observed: Vector,
    sides: Vector,
    fitted: Vector,
    residuals: Vector,
    figure: Any,
) -> None:
    top, bottom = figure.subfigures(
        2, height_ratios=[compute_panel_height(layout), RESIDUAL_HEIGHT]
    )
    panels, x = bottom.subplots(1, 2), layout.x
    for index, (axes, rows) in enumerate(iter_panels(top, layout, name)):
        color = f"C{index}"
        plot_observations(axes, x[rows], observed[rows], sides[rows])
        label, shown = "Fitted" if index == 0 else None, rows[~np.isnan(observed[rows])]
        axes.plot(x[shown], fitted[shown], ".-", color=color, markersize=3, label=label)
        for panel, values in zip(panels, (x, fitted), strict=True):
            panel.plot(values[shown], residuals[shown], "o", color=color, markersize=3)
    for panel, text in zip(panels, (layout.label, f"Fitted {name}"), strict=True):
        panel.axhline(0, color="grey", linewidth=0.8)
        panel.set(xlabel=text, ylabel="Standardised residual")
