"""The scatter matrix of a design."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.arrays import Matrix
from numeth_cli.results import Figure
from numeth_cli.studies.common.designs.design import Design
from numeth_cli.studies.common.figures import label_axis, sample_rows

MAX_FACTORS = 6


def build_scatter_matrix(design: Design) -> Figure:
    factor_count, rows = min(len(design.factors), MAX_FACTORS), len(sample_rows(len(design.x)))
    caption_parts = [
        f"The first {factor_count} of {len(design.factors)} factors."
        * (factor_count < len(design.factors)),
        f"{rows:,} of the runs." * (rows < len(design.x)),
        "Earlier runs are grey." * (design.points.existing_runs is not None),
        "A darker dot stands for more runs.",
    ]
    side = float(np.clip(1.5 * factor_count, 4.5, 8.5))
    existing_count = design.points.existing_runs.row_count if design.points.existing_runs else 0
    caption = " ".join(filter(None, caption_parts))
    draw = partial(_plot_scatter_matrix, design.factors[:factor_count], design.x, existing_count)
    return Figure("design", "Scatter matrix of the runs", draw, caption, (side, 0.9 * side))


def _plot_scatter_matrix(
    factors: Sequence[Factor], points: Matrix, existing_count: int, figure: Any
) -> None:
    factor_count, rows = len(factors), sample_rows(len(points))
    x, is_existing = points[rows], rows < existing_count
    marker_size = np.clip(45 / len(x) ** 0.5, 1.5, 6)
    style = {"ls": "", "marker": "o", "mew": 0, "alpha": 0.6, "ms": marker_size}
    size = max(factor_count - 1, 1)
    for i in range(size):
        for j in range(i + 1):
            axes = figure.add_subplot(size, size, i * size + j + 1)
            y = x[:, i + 1] if factor_count > 1 else rows + 1
            axes.plot(x[is_existing, j], y[is_existing], color="grey", **style)
            axes.plot(x[~is_existing, j], y[~is_existing], color="C0", **style)
            label_axis(axes, "x", factors[j])
            if factor_count > 1:
                label_axis(axes, "y", factors[i + 1])
            else:
                axes.set_ylabel("run")
            axes.margins(0.08)
            axes.label_outer()
