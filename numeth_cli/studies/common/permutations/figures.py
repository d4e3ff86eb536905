"""Diagrams of a permutation's cycles."""

from collections.abc import Mapping, Sequence
from math import ceil, pi, sqrt
from typing import Any

import numpy as np


def plot_cycles(cycles: Sequence[Sequence[int]], figure: Any) -> None:
    """Draw each cycle as a ring of arrows, clockwise from its least point."""
    axes = figure.subplots()
    radii = [max(0.5 / np.sin(pi / len(cycle)), 0.5) for cycle in cycles]
    width = max(sqrt(2 * sum((2 * radius + 1) ** 2 for radius in radii)), 2 * max(radii) + 1)
    node_diameter = min(26.0, 170 / ceil(width))  # In typographic points.
    left = top = height = 0.0
    for k, (cycle, radius) in enumerate(zip(cycles, radii, strict=True)):
        size = 2 * radius + 1
        if left + size > width + 1:
            left, top, height = 0.0, top - height, 0.0
        angles = 2 * pi * np.arange(len(cycle)) / len(cycle)
        x = left + size / 2 + radius * np.sin(angles)
        y = top - size / 2 + radius * np.cos(angles)
        left, height = left + size, max(height, size)
        node_style = {"markersize": node_diameter, "color": f"C{k}", "markerfacecolor": "white"}
        axes.plot(x, y, "o", clip_on=False, **node_style)
        arrow_style = {
            "arrowstyle": "-|>",
            "color": f"C{k}",
            "connectionstyle": f"arc3,rad={-0.8 / len(cycle)}",
            "shrinkA": node_diameter / 2,
            "shrinkB": node_diameter / 2,
        }
        for i, point in enumerate(cycle):
            axes.text(x[i], y[i], str(point + 1), ha="center", va="center", size=node_diameter / 2)
            axes.annotate("", (x[i], y[i]), (x[i - 1], y[i - 1]), arrowprops=arrow_style)
    axes.margins(0.15)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


def plot_cycle_lengths(counts: Mapping[int, int], figure: Any) -> None:
    axes = figure.subplots()
    edges = np.cumsum([0, *(length * count for length, count in counts.items())])
    axes.stairs(list(counts.keys()), edges, fill=True)
    axes.set(xlabel="Points, longest cycles first", ylabel="Length of the point's cycle")
