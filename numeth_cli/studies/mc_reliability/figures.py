"""The figures of a reliability analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.algorithms.reliability.failure_estimate import FailureProbabilityEstimate
from numeth_cli.results import Figure

_MAX_BARS = 15
_MAX_DOTS = 600


def build_sampling_figures(
    names: Sequence[str], estimate: FailureProbabilityEstimate, points: Sequence[dict[str, Any]]
) -> list[Figure]:
    figures = []
    if sum(value > 0 for _, value, _ in estimate.history) > 3:
        figures.append(_plot_convergence(estimate))
    if len(names) > 1 and estimate.weights.sum() > 0:
        figures.append(_plot_failures(names, estimate, points))
    return figures


def plot_importance_factors(points: Sequence[dict[str, Any]]) -> Figure:
    factors = [point["importance"] for point in points]
    names = sorted(factors[0], key=lambda name: -max(f[name] for f in factors))[:_MAX_BARS]

    def draw_figure(figure: Any) -> None:
        axes, height = figure.subplots(), 0.8 / len(points)
        for i, (point, fractions) in enumerate(zip(points, factors, strict=True)):
            rows = np.arange(len(names)) + (i + 0.5) * height - 0.4
            label = f"point {i + 1}, β = {point['beta']:.2f}"
            axes.barh(rows, [fractions[name] for name in names], height, label=label)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="importance factor", ylabel="input")
        axes.invert_yaxis()
        if len(points) > 1:
            figure.legend(loc="outside right upper")

    caption = "Each input's fraction of the variance of the margin, linearised at the design point."
    size = (7.0, max(2.6, 1.2 + 0.3 * len(names)))
    return Figure("importance", "Importance factors", draw_figure, caption, size)


def _plot_convergence(estimate: FailureProbabilityEstimate) -> Figure:
    calls, values, errors = np.array([row for row in estimate.history if row[1] > 0]).T

    def draw_figure(figure: Any) -> None:
        axes, spread = figure.subplots(), np.exp(np.minimum(2 * errors / values, 3))
        axes.fill_between(calls, values / spread, values * spread, alpha=0.25, linewidth=0)
        axes.plot(calls, values, marker=".")
        axes.set(xlabel="evaluations", ylabel="failure probability")
        if (values * spread).max() > 10 * (values / spread).min():
            axes.set_yscale("log")

    caption = "The estimate, and twice its standard error."
    return Figure("convergence", "Convergence", draw_figure, caption)


def _plot_failures(
    names: Sequence[str], estimate: FailureProbabilityEstimate, points: Sequence[dict[str, Any]]
) -> Figure:
    u, weights = estimate.failures, estimate.weights / estimate.weights.sum()
    pair = np.sort(np.argsort(-(weights @ u**2))[:2])
    x, y = (names[j] for j in pair)
    # Resample, so that the density of the dots is that of the failures.
    rows = np.unique(resample_systematic(weights, _MAX_DOTS, np.random.default_rng(0)))

    def draw_figure(figure: Any) -> None:
        axes = figure.subplots()
        axes.scatter(*u[rows][:, pair].T, s=6, alpha=0.5, linewidths=0, label="failures")
        if points:
            coordinates = [[point["standard_normal"][name] for point in points] for name in (x, y)]
            axes.scatter(*coordinates, marker="*", s=110, color="C1", label="design points")
        axes.scatter([0], [0], marker="+", s=80, color="black", label="medians")
        axes.set(xlabel=f"{x} (normal score)", ylabel=f"{y} (normal score)")
        axes.set_aspect("equal", "datalim")
        axes.legend(frameon=True)

    caption = (
        "Failures in the two inputs that lie furthest from their medians. The score of a "
        "dependent input is conditional on the inputs before it."
    )
    return Figure("failures", "Failure region", draw_figure, caption, (7.0, 4.6))
