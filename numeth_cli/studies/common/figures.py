"""Plotting helpers for designs, effects and response surfaces."""

from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor, format_level
from numeth_cli.arrays import Indices, Vector
from numeth_cli.results import Figure

MAX_PLOTTED_POINTS = 2000


def sample_rows(count: int) -> Indices:
    """Subsample rows to plot, at random because a stride could alias with the design."""
    if count <= MAX_PLOTTED_POINTS:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MAX_PLOTTED_POINTS, replace=False))


def create_panels(figure: Any, count: int, per_row: int, **options: Any) -> list[Any]:
    columns = min(count, per_row)
    grid = figure.subplots(-(-count // columns), columns, squeeze=False, **options).ravel()
    for unused_axes in grid[count:]:
        unused_axes.remove()
    return list(grid[:count])


def label_axis(axes: Any, axis_name: str, factor: Factor) -> None:
    """Give the x or y axis the factor's name, scale and labels."""
    axes.set(**{f"{axis_name}label": factor.name})
    axis = getattr(axes, f"{axis_name}axis")
    if factor.log:
        axes.set(**{f"{axis_name}scale": "log"})
    elif factor.categorical:
        axis.set_ticks(range(len(factor.levels)), [format_level(level) for level in factor.levels])
    else:
        axes.locator_params(axis=axis_name, nbins=4)


def build_residual_figure(
    name: str, fitted: Vector, residuals: Vector, rows: Indices, suffix: str
) -> Figure:
    shown = sample_rows(len(rows))
    draw = partial(_plot_residuals, name, fitted[shown], residuals[shown], rows[shown])
    caption = "A good fit leaves no pattern, and residuals near the line."
    return Figure(f"residuals{suffix}", f"Residuals of {name}", draw, caption, (9, 3.1))


def _plot_residuals(
    name: str, fitted: Vector, residuals: Vector, rows: Indices, figure: Any
) -> None:
    from scipy.special import ndtri

    scores = ndtri((np.arange(len(rows)) + 0.625) / (len(rows) + 0.25))
    fitted_axes, row_axes, quantile_axes = figure.subplots(1, 3, sharey=True)
    style = {"marker": "o", "ls": "", "ms": 4 if len(rows) < 200 else 1.5}
    for axes, x in ((fitted_axes, fitted), (row_axes, rows)):
        axes.axhline(0, color="grey", lw=1)
        axes.plot(x, residuals, **style)
    quantile_axes.plot(scores, scores * residuals.std(), color="grey", lw=1)
    quantile_axes.plot(scores, np.sort(residuals), **style)
    fitted_axes.set(xlabel=f"fitted {name}", ylabel="residual")
    row_axes.set_xlabel("row")
    row_axes.locator_params(axis="x", nbins=4, integer=True)
    quantile_axes.set_xlabel("normal quantile")
