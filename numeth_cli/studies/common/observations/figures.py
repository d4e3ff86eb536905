"""Panels for the experiments of a data table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numeth_cli.arrays import Indices, Vector
from numeth_cli.studies.common.observations.layout import RowLayout

_MAX_PANEL_COUNT, _MAX_COLUMN_COUNT = 12, 3
_MAX_POINT_COUNT = 5000
_ROW_HEIGHT = 1.9  # In inches.


def _count_panels(layout: RowLayout) -> tuple[int, int]:
    count = min(int(layout.groups.max()) + 1, _MAX_PANEL_COUNT)
    column_count = 2 if count == 4 else min(count, _MAX_COLUMN_COUNT)
    return -(-count // column_count), column_count


def compute_panel_height(layout: RowLayout) -> float:
    return 1.1 + _ROW_HEIGHT * _count_panels(layout)[0]


def describe_omitted_panels(layout: RowLayout) -> str:
    count = int(layout.groups.max()) + 1
    return f"The first {_MAX_PANEL_COUNT} of {count} experiments." * (count > _MAX_PANEL_COUNT)


def iter_panels(figure: Any, layout: RowLayout, ylabel: str) -> Iterator[tuple[Any, Indices]]:
    """Yield the axes and the sorted rows of each experiment, and then add one legend."""
    row_count, column_count = _count_panels(layout)
    step = 1 + layout.x.size // _MAX_POINT_COUNT
    handles: dict[str, object] = {}
    experiments = list(layout.list_experiments().items())[:_MAX_PANEL_COUNT]
    for index, (title, rows) in enumerate(experiments):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set_title(title, fontsize=9)
        is_lowest, is_first = index + column_count >= len(experiments), index % column_count == 0
        axes.set(xlabel=layout.label * is_lowest, ylabel=ylabel * is_first)
        yield axes, rows[::step]
        handles |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=len(handles))


def plot_observations(axes: Any, x: Vector, y: Vector, sides: Vector) -> None:
    for side, marker, label in ((0, "o", "Observed"), (-1, "v", "Below"), (1, "^", "Above")):
        if (is_shown := (sides == side) & ~np.isnan(y)).any():
            style = {"markerfacecolor": "none", "markersize": 5} if side else {"markersize": 3}
            axes.plot(x[is_shown], y[is_shown], marker, color="black", label=label, **style)
