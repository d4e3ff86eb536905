"""A model's curves among its other outputs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.curves import compute_axis_weights
from numeth_cli.arrays import Batch, Vector
from numeth_cli.models.curves import Axis, CurveSet
from numeth_cli.studies.common.outputs import flatten_outputs

_MIN_LOG_AXIS_RATIO = 100
_MAX_BATCH_VALUES, _MIN_POINT_COUNT = 2**19, 256


def drop_curves[T](entries: Mapping[str, T], curves: CurveSet) -> dict[str, T]:
    """Return the `entries` of the outputs that are neither a curve nor an axis."""
    return {k: v for k, v in entries.items() if k not in curves.by_name and k not in curves.axes}


def average_curves(outputs: Batch, curves: CurveSet | None) -> dict[str, Vector]:
    """Like `flatten_outputs`, but a curve is one column: its average over the axis."""
    if curves is None or not curves.by_name:
        return flatten_outputs(outputs)
    return flatten_outputs(drop_curves(outputs, curves)) | {
        name: compute_axis_weights(axis.values) @ outputs[name]
        for name, axis in curves.by_name.items()
        if name in outputs
    }


def select_curves(curves: CurveSet, response: Collection[str] | None) -> dict[str, Axis]:
    """Return the curves that `response` names; by default, all."""
    return {k: axis for k, axis in curves.by_name.items() if not response or k in response}


def count_curve_points(curves: CurveSet, default_size: int = 0) -> int:
    """Return the values of all curves in one run. An unknown axis counts as `default_size`."""
    axes = curves.by_name.values()
    return sum(default_size if axis.grid is None else len(axis.grid) for axis in axes)


def limit_point_count(count: int, curves: CurveSet) -> int:
    """Return `count`, or fewer if the curves at that many points would be large."""
    return min(
        count, max(_MAX_BATCH_VALUES // max(count_curve_points(curves), 1), _MIN_POINT_COUNT)
    )


def label_curve_axis(axes: Any, name: str, values: Vector) -> None:
    """Label the x axis, and make it logarithmic for geometric `values`, as of a spectrum."""
    axes.set_xlabel(name)
    low, median, high = np.quantile(values, [0, 0.5, 1])
    if low > 0 and high > _MIN_LOG_AXIS_RATIO * low and median < 2 * np.sqrt(low * high):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
