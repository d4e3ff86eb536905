"""Curves in `mc sensitivity`: the scalars that stand for them, and their part of the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.curves import compute_axis_weights
from numeth_cli.algorithms.sensitivity.curves import (
    average_point_measures,
    build_projection,
    generalize_variance_shares,
)
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.arrays import Indices, Matrix, Vector, select_spaced_indices
from numeth_cli.models.curves import Axis
from numeth_cli.results import Answer, Figure, Result
from numeth_cli.studies.common.curves import label_curve_axis

_MAX_PLOTTED_INPUTS = 8
_MAX_PLOTTED_CURVES = 6


@dataclass(frozen=True)
class CurveScalars:
    """A curve's values at `nodes` of its axis, followed by its coefficients in `projection`."""

    name: str
    axis: Axis
    nodes: Indices
    projection: Matrix
    probe_count: int

    @classmethod
    def from_pilot(
        cls, name: str, axis: Axis, node_count: int, pilot: Matrix | None, rng: np.random.Generator
    ) -> CurveScalars:
        """Without a `pilot`, the nodes alone represent the curve."""
        size = len(axis.values)
        nodes = select_spaced_indices(size, node_count)
        if pilot is None:
            return cls(name, axis, nodes, np.empty((0, size)), 0)
        return cls(
            name, axis, nodes, *build_projection(pilot, compute_axis_weights(axis.values), rng)
        )

    @property
    def column_names(self) -> list[str]:
        """No output has such a name."""
        return [f"`{self.name}` {i}" for i in range(len(self.nodes) + len(self.projection))]

    def compute_columns(self, y: Matrix) -> dict[str, Vector]:
        return dict(zip(self.column_names, [*y[self.nodes], *self.projection @ y], strict=True))

    def combine_indices(
        self, indices: Mapping[str, SensitivityIndices], confidence: float
    ) -> CurveIndices:
        parts = [indices[name] for name in self.column_names]
        points, coefficients = parts[: len(self.nodes)], parts[len(self.nodes) :]
        t = self.axis.values[self.nodes]
        if coefficients:
            overall = generalize_variance_shares(coefficients, self.probe_count, confidence)
        else:
            overall = average_point_measures(points, compute_axis_weights(t))
        return CurveIndices(self.axis.name, t, points, overall)


@dataclass(frozen=True)
class CurveIndices:
    axis_name: str
    axis: Vector
    points: Sequence[SensitivityIndices]
    overall: SensitivityIndices

    def get_measure(self, kind: str) -> Matrix:
        """Return shape (4, groups, points): the value, standard error and interval."""
        estimates = [point.measures[kind] for point in self.points]
        return np.array([[(e.value, e.std_error, e.low, e.high) for e in p] for p in estimates]).T


def add_curve_report(
    result: Result,
    curves: Mapping[str, CurveIndices],
    names: Sequence[str],
    labels: Mapping[str, str],
) -> Result:
    """Move each curve's generalised indices to `curves`, and add those along its axis."""
    if not curves:
        return result
    outputs, fields, files, figures = dict(result.values["outputs"]), {}, dict(result.files), []
    answers = list(result.answers)
    for number, (name, curve) in enumerate(curves.items(), 1):
        measures = {kind: curve.get_measure(kind) for kind in curve.overall.measures}
        along_axis = {k: dict(zip(names, m[0], strict=True)) for k, m in measures.items()}
        axis = {"axis_name": curve.axis_name, "axis": curve.axis}
        fields[name] = outputs.pop(name) | axis | {"along_axis": along_axis}
        columns = {curve.axis_name: curve.axis}
        for kind, (values, errors, _, _) in measures.items():
            for group, value, error in zip(names, values, errors, strict=True):
                columns |= {f"{kind}_{group}": value, f"{kind}_{group}_std_error": error}
        stem = f"curve-{number}" if len(curves) > 1 else "curve"
        files[f"{stem}.csv"] = columns
        answers += [Answer(f"curves.{name}.{kind}", 1e-4, 1e-9) for kind in measures]
        if number <= _MAX_PLOTTED_CURVES and not curve.overall.is_constant:
            kinds = [
                k for k in ("first", "total", "shapley", "mu_star", "per_std") if k in measures
            ]
            draw = partial(_plot_along_axis, name, curve, names, {k: labels[k] for k in kinds})
            title = f"Sensitivity of {name} over {curve.axis_name}"
            size = (7.0, 1.2 + 1.7 * (len(kinds) + 1))
            figures.append(Figure(stem, title, draw, "The bands are the intervals.", size))
    values = result.values | {"outputs": outputs, "curves": fields}
    return replace(
        result, values=values, figures=[*figures, *result.figures], files=files, answers=answers
    )


def _plot_along_axis(
    name: str, curve: CurveIndices, names: Sequence[str], labels: Mapping[str, str], figure: Any
) -> None:
    has_variance = "variance" in curve.overall.summary
    panels = figure.subplots(len(labels) + has_variance, sharex=True, squeeze=False)[:, 0]
    for axes, (kind, label) in zip(panels, labels.items(), strict=False):
        values, _, lows, highs = curve.get_measure(kind)
        for i in curve.overall.rank_inputs()[:_MAX_PLOTTED_INPUTS]:
            axes.plot(curve.axis, values[i], label=names[i] if axes is panels[0] else None)
            axes.fill_between(curve.axis, lows[i], highs[i], alpha=0.2, linewidth=0)
        axes.set(ylabel=label, ylim=(-0.05, 1.05) if has_variance else None)
    if has_variance:
        variances = [getattr(point.summary["variance"], "value", 0) for point in curve.points]
        panels[-1].plot(curve.axis, np.sqrt(np.maximum(variances, 0)), color="0.3")
        panels[-1].set(ylabel=f"std of {name}", ylim=(0, None))
    label_curve_axis(panels[-1], curve.axis_name, curve.axis)
    figure.legend(loc="outside upper center", ncols=4)
