"""Figures of the progress of active learning."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.arrays import Indices, Matrix
from numeth_cli.results.result import Figure
from numeth_cli.studies.common.figures import create_panels, label_axis
from numeth_cli.studies.common.surrogates.figures import REFERENCE_LINE_STYLE

Curve = tuple[Sequence[float], Sequence[float]]


def build_error_figure(
    metric_name: str, curves: Mapping[str, Curve], target: float | None
) -> Figure:
    def plot_error_curves(figure: Any) -> None:
        axes = figure.subplots()
        for label, (points, errors) in curves.items():
            axes.plot(points, errors, label=label, marker="." if len(points) < 40 else "")
        if target is not None:
            axes.axhline(target, label="target", **REFERENCE_LINE_STYLE)
        positive = any(max(errors) > 0 for _, errors in curves.values())
        axes.set(
            xlabel="training points", ylabel=metric_name, yscale="log" if positive else "linear"
        )
        axes.locator_params(axis="x", integer=True)
        axes.legend()

    return Figure("error", "Error against the number of training points", plot_error_curves)


def build_points_figure(factors: Sequence[Factor], x: Matrix, steps: Indices) -> Figure:
    """`steps` is zero for the initial points."""
    pairs = list(combinations(range(min(len(factors), 4)), 2))

    def plot_training_points(figure: Any) -> None:
        grid, is_initial = create_panels(figure, max(len(pairs), 1), 3), steps == 0
        for axes, (i, j) in zip(grid, pairs or [(0, -1)], strict=True):
            a, b = x[:, i], x[:, j] if pairs else steps
            axes.scatter(
                a[is_initial], b[is_initial], marker="s", c="none", ec="k", s=26, label="initial"
            )
            scatter = axes.scatter(
                a[~is_initial], b[~is_initial], c=steps[~is_initial], s=18, cmap="viridis"
            )
            axes.set_ylabel("step")
            label_axis(axes, "x", factors[i])
            if pairs:
                label_axis(axes, "y", factors[j])
        ticks = np.unique(np.linspace(1, steps.max(), 5).round())
        figure.colorbar(scatter, ax=grid, label="step", ticks=ticks)

    truncation_note = " The first four factors are shown." if len(factors) > 4 else ""
    size = {3: (9.0, 3.0), 6: (9.0, 5.4)}.get(len(pairs), (6.0, 4.6))
    return Figure(
        "points",
        "Training points by step",
        plot_training_points,
        f"Squares are initial points.{truncation_note}",
        size,
    )


def build_improvement_figure(response: str, improvement: Curve, best: Curve) -> Figure:
    def plot_improvement(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        # Late improvements underflow, and would flatten everything before them.
        floor = max(1e-16 * max(improvement[1]), 1e-300)
        left.semilogy(improvement[0], np.maximum(improvement[1], floor), marker=".")
        left.set(xlabel="training points", ylabel="expected improvement")
        right.step(*best, where="post")
        right.set(xlabel="training points", ylabel=f"best {response} so far")

    return Figure("improvement", "Progress of the optimisation", plot_improvement, size=(8.0, 3.4))
