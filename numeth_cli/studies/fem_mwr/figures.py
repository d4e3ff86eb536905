"""The figure of `fem mwr`."""

from typing import Any

import numpy as np

from numeth_cli.arrays import Vector
from numeth_cli.results import Figure


def build_solution_figure(
    x: Vector, u: Vector, reference: Vector, residual: Vector, points: Vector, label: str
) -> Figure:
    def plot_solution(figure: Any) -> None:
        solution_axes, residual_axes = figure.subplots(2, sharex=True)
        solution_axes.plot(x, u, label="weighted residuals")
        solution_axes.plot(x, reference, "--", label=label.removeprefix("the ").removeprefix("a "))
        solution_axes.set_ylabel("u")
        solution_axes.legend()
        residual_axes.plot(x, residual)
        if points.size:
            residual_axes.plot(points, np.zeros(points.size), "o", label="collocation points")
            residual_axes.legend()
        residual_axes.set(xlabel="x", ylabel="residual")

    return Figure("solution", "The solution and its residual", plot_solution, size=(7.0, 5.0))
