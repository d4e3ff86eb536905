"""The convergence plot of a sparse grid."""

from typing import Any

import numpy as np

from numeth_cli.algorithms.sampling.quadrature.grids import QuadratureGrid
from numeth_cli.arrays import Vector
from numeth_cli.results import Figure

_MAX_PLOTTED = 6


def build_figures(grid: QuadratureGrid, columns: dict[str, Vector]) -> list[Figure]:
    means = {name: grid.integrate_values(y) for name, y in columns.items()}
    changing = [name for name, m in means.items() if np.ptp(m[1:]) > 0]
    if len(grid.weights) < 4 or not changing:
        return []

    def plot_level_changes(figure: Any) -> None:
        axes = figure.subplots()
        for name in changing[:_MAX_PLOTTED]:
            changes = np.abs(np.diff(means[name]))
            levels = np.flatnonzero(changes) + 1
            axes.plot(levels, changes[levels - 1], marker="o", markersize=3, label=name)
        axes.set(xlabel="Level", ylabel="Change in the mean", yscale="log")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()

    return [Figure("convergence", "Change in each mean from level to level", plot_level_changes)]
