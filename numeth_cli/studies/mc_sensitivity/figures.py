"""Bar charts of an output's sensitivity."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.results import Figure

_MAX_BARS = 20
_PLOTTED_MEASURES = ("first", "total", "shapley", "mu_star", "sigma", "per_std")
_AXIS_LABELS = {
    "first": "share of the variance of {}",
    "shapley": "share of the variance of {}",
    "mu_star": "change in {} per unit of the input's range",
    "per_std": "change in {} per standard deviation of the input",
}


def plot_indices(
    name: str,
    output: str,
    names: Sequence[str],
    indices: SensitivityIndices,
    labels: Mapping[str, str],
) -> Figure:
    kinds = [kind for kind in _PLOTTED_MEASURES if kind in indices.measures]
    order = indices.rank_inputs()[:_MAX_BARS]

    def draw_figure(figure: Any) -> None:
        axes, height = figure.subplots(), 0.8 / len(kinds)
        for index, kind in enumerate(kinds):
            estimates = [indices.measures[kind][i] for i in order]
            values, lows, highs = np.array([(e.value, e.low, e.high) for e in estimates]).T
            rows = np.arange(len(order)) + (index + 0.5) * height - 0.4
            axes.barh(rows, np.nan_to_num(values), height, label=labels[kind])
            axes.hlines(rows, lows, highs, color="black", linewidth=1)
        axes.set_yticks(range(len(order)), [names[i] for i in order])
        axes.set(xlabel=_AXIS_LABELS[kinds[0]].format(output), ylabel="input")
        axes.set_ylim(len(order) - 0.4, -0.6)
        axes.legend(loc="lower right")

    caption = "Black lines are the intervals."
    if len(names) > len(order):
        caption += f" The {len(order)} largest of {len(names)} inputs are shown."
    size = (7.0, max(2.6, 1.2 + 0.26 * len(order)))
    return Figure(name, f"Sensitivity of {output}", draw_figure, caption, size)
