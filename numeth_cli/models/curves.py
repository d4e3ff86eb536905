"""`axes`: outputs that are curves, and their interpolation onto a common axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.curves import (
    find_outside_points,
    interpolate_curves,
    is_monotonic,
)
from numeth_cli.arrays import Array, Batch, Vector, get_batch_size
from numeth_cli.errors import RunError, SpecError, suggest_choices
from numeth_cli.formula import Formula, Name
from numeth_cli.formula.shapes import Shape
from numeth_cli.models.deduplication import EngineResult
from numeth_cli.models.model import EvaluationError, Model, ModelBinding
from numeth_cli.spec.model import AxisSpec
from numeth_cli.spec.nominal import get_constant_inputs

_MAX_INSPECTED_RUNS = 101  # of a batch, to infer the common axis


@dataclass
class Axis:
    """The axis that some curves share."""

    name: str
    key: tuple[str, ...]
    curve_names: list[str] = field(default_factory=list)
    fixed: Vector | None = None  # at which the model gives its values; None if it is an output
    grid: Vector | None = None  # the common axis; None until the first runs set it
    measured: Vector | None = None  # the data's column of this name
    is_inferred: bool = False  # whether `grid` is that of one run

    @property
    def values(self) -> Vector:
        if self.grid is None:
            raise RunError(f"no evaluation returned the axis {self.name}")
        return self.grid

    def set_grid(self, grid: Vector, *, adds_measured: bool = True) -> None:
        """The measured points join the grid, so that they are interpolated only once."""
        self.grid = grid
        if self.measured is None:
            return
        for point in self.measured[find_outside_points(grid, self.measured)][:1]:
            raise SpecError(
                f"the data have {self.name} = {point:g}, outside the axis from {grid[0]:g} to "
                f"{grid[-1]:g}; a curve is not extrapolated, so extend it or exclude the row",
                self.key,
            )
        if adds_measured:
            self.grid = np.union1d(grid, self.measured)[:: 1 if grid[0] < grid[-1] else -1]

    def infer_grid(self, run_axes: Sequence[Vector]) -> None:
        """Take the axis of the run with the median extent, which an early stop cannot be."""
        valid = sorted(filter(is_monotonic, run_axes), key=np.ptp)
        if self.grid is None and valid:
            self.set_grid(np.array(valid[len(valid) // 2]))
            self.is_inferred = True

    def resample_run(self, run_axis: Vector, curves: Batch) -> dict[str, Array]:
        """Return `curves`, each (len(run_axis), ...), on the grid, or raise EvaluationError."""
        for name, y in curves.items():
            if y.shape[:1] != run_axis.shape:
                counts = f"{len(np.atleast_1d(y))} values, and its axis {self.name} {run_axis.size}"
                raise EvaluationError(f"the curve {name} has {counts}")
        if self.grid is not None and np.array_equal(run_axis, self.grid):
            return dict(curves)
        if not is_monotonic(run_axis):
            raise EvaluationError(f"the axis {self.name} must increase or decrease throughout")
        grid = self.values
        extents = f"{run_axis[0]:g} to {run_axis[-1]:g}, and the common axis"
        extents = f"{self.name} runs from {extents} from {grid[0]:g} to {grid[-1]:g}"
        remedy = f"; state the common axis as `at` in {'.'.join(self.key)}" * self.is_inferred
        if find_outside_points(run_axis, grid).any():
            raise EvaluationError(f"{extents}. A curve is not extrapolated{remedy}")
        if self.is_inferred and find_outside_points(grid, run_axis).sum() > 1:
            raise RunError(f"{extents}, which is that of an earlier run{remedy}")
        return {name: interpolate_curves(y, run_axis, grid) for name, y in curves.items()}


class CurveSet:
    """A model's curves. The journal keeps each run's own axis, so `at` may change freely."""

    def __init__(self, binding: ModelBinding, model: Model) -> None:
        self._binding, self._model = binding, model
        self.axes: dict[str, Axis] = {}
        specs = {name: AxisSpec(name=axis_name) for name, (axis_name, _) in model.axes.items()}
        specs |= binding.spec.axes
        for axis_name in dict.fromkeys(spec.name for spec in specs.values()):
            members = {name: spec for name, spec in specs.items() if spec.name == axis_name}
            if axis := self._build_axis(axis_name, members):
                self.axes[axis_name] = axis
        # A model that runs once for each data row gives one value for each, and so no curve.
        self.by_name = {
            name: axis
            for axis in self.axes.values()
            for name in axis.curve_names
            if not model.per_row_columns
        }
        # The common axes that formulas can use and that no input holds.
        self.added_axes = {
            axis.name: axis
            for axis in self.by_name.values()
            if axis.name not in binding.inputs or axis.grid is not axis.fixed
        }

    @property
    def is_resampled(self) -> bool:
        return bool(self.added_axes)

    def copy_grids(self, other: CurveSet) -> None:
        """Adopt the common axes that another evaluator of this model has inferred."""
        for name, axis in self.axes.items():
            if axis.grid is None:
                axis.grid, axis.is_inferred = other.axes[name].grid, True

    def get_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Return the model's output `shapes` after resampling."""
        result = {name: shape for name, shape in shapes.items() if name not in self.axes}
        for axis in self.axes.values():
            shape = axis.grid.shape if self.by_name and axis.grid is not None else None
            result |= {name: shape for name in axis.curve_names if name in shapes}
            result |= {axis.name: shape} if axis.name in self.added_axes else {}
        return result

    def check_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """Require that each curve among `shapes` has a value for each point of its axis."""
        for name, axis in self.by_name.items():
            if (shape := shapes.get(name)) is not None and axis.grid is not None:
                self._require_shape(name, shape, axis.grid, axis)

    def add_axes(self, outputs: Batch) -> Batch:
        size = get_batch_size(outputs)
        return {**outputs} | {
            name: np.broadcast_to(axis.values[:, None], (len(axis.values), size))
            for name, axis in self.added_axes.items()
        }

    def resample_outcomes(self, outcomes: Sequence[Any]) -> list[Any]:
        """Give single runs, whose lengths may differ, the common axis or a reason for failure."""
        results = list(outcomes)
        for axis in self.axes.values():
            declared = self._model.outputs or {}
            names = [name for name in axis.curve_names if name not in self._binding.spec.derived]
            if axis.fixed is not None or any(map(declared.get, [axis.name, *names])):
                continue
            runs = {i: run for i, run in enumerate(results) if isinstance(run, dict)}
            for run in runs.values():
                self._require_outputs(axis, run)
            axis.infer_grid([np.array(run[axis.name], float, ndmin=1) for run in runs.values()])
            for i, run in runs.items():
                curves = {name: np.array(run[name], float, ndmin=1) for name in names}
                try:
                    resampled = axis.resample_run(np.array(run[axis.name], float, ndmin=1), curves)
                    results[i] = run | resampled | {axis.name: axis.grid}
                except EvaluationError as error:
                    results[i] = str(error)
        return results

    def resample_batch(self, outputs: Batch, reasons: Mapping[int, str]) -> EngineResult:
        """Return the curves on their common axes, without the outputs that are axes."""
        results, reasons = dict(outputs), dict(reasons)
        for axis in self.axes.values() if outputs else ():
            self._require_outputs(axis, outputs)
            curves = {name: outputs[name] for name in axis.curve_names if name in outputs}
            results.pop(axis.name, None)
            if axis.fixed is None:
                results |= _resample_columns(axis, outputs[axis.name].real, curves, reasons)
                continue
            for name, y in curves.items():
                self._require_shape(name, y.shape[:-1], axis.fixed, axis)
            if axis.grid is not axis.fixed:
                results |= axis.resample_run(axis.fixed, curves)
        return results, reasons

    def select_row_values(self, outputs: Batch) -> Batch:
        """For a model that runs once for each data row, read each curve at that row's point."""
        results = dict(outputs)
        for axis in self.axes.values():
            if axis.measured is None:
                continue
            for name in outputs.keys() & axis.curve_names:
                y = outputs[name].reshape(len(axis.values), len(axis.measured), -1)
                rows = [
                    interpolate_curves(y[:, row], axis.values, point)
                    for row, point in enumerate(axis.measured[:, None])
                ]
                results[name] = np.ravel(rows)
        return results

    def _build_axis(self, name: str, members: Mapping[str, AxisSpec]) -> Axis | None:
        """Return None if the data's column reaches the model, which then predicts each row."""
        binding, model = self._binding, self._model
        axis = Axis(name, (*binding.key, "axes", next(iter(members))), list(members))
        grids = [self._evaluate_vector(s.at, axis) for s in members.values() if s.at is not None]
        own = [model.axes[curve][1] for curve in members if curve in model.axes]
        is_output = model.outputs is None or name in model.outputs
        if name in binding.inputs:
            own.insert(0, self._evaluate_vector(Formula.from_tree(Name(name)), axis))
        elif name in model.per_row_columns or (
            name in binding.conditions and not (is_output or own or grids)
        ):
            return None
        elif not (own or is_output):
            if not grids:
                hint = suggest_choices(name, [*binding.inputs, *(model.outputs or ())])
                message = f"the axis {name!r} is neither a constant vector nor an output; {hint}"
                raise SpecError(message, axis.key)
            own = grids
        for vectors in (own, grids):
            if not all(_are_close(vectors[0], other) for other in vectors[1:]):
                message = f"the curves over {name} have different values of it; they must agree"
                raise SpecError(message, axis.key)
        if name in binding.conditions:
            axis.measured = binding.conditions[name]
            if axis.measured.dtype.kind != "f":
                raise SpecError(f"the data's column {name} must hold numbers", axis.key)
        axis.fixed = own[0] if own else None
        self._set_initial_grid(axis, grids[0] if grids else None)
        if model.outputs is not None:
            self._require_outputs(axis, model.outputs)
            for curve in members:
                if (shape := model.outputs.get(curve)) is not None and axis.fixed is not None:
                    self._require_shape(curve, shape, axis.fixed, axis)
        return axis

    def _set_initial_grid(self, axis: Axis, at: Vector | None) -> None:
        if axis.fixed is None:
            if at is not None:
                axis.set_grid(at)
            elif axis.measured is not None and not self._binding.spec.derived:
                axis.grid = np.unique(axis.measured)
        elif at is None or _are_close(at, axis.fixed):
            axis.set_grid(axis.fixed, adds_measured=False)
        elif self._model.error_sources:
            message = "the model sets its own axis, along which its error is known; remove `at`"
            raise SpecError(message, axis.key)
        elif find_outside_points(axis.fixed, at).any():
            extent = f"from {axis.fixed[0]:g} to {axis.fixed[-1]:g}"
            raise SpecError(f"`at` must lie within {axis.name}, {extent}", axis.key)
        else:
            axis.set_grid(at)

    def _evaluate_vector(self, source: Formula | list[float], axis: Axis) -> Vector:
        if isinstance(source, Formula):
            constants = get_constant_inputs(self._binding.context.inputs, source.names)
            for name in source.names - constants.keys():
                raise SpecError(f"{name} must be a constant input, to define an axis", axis.key)
            source.check_shape({name: x.shape[:-1] for name, x in constants.items()}, axis.key)
            source = source(constants)
        values = np.ravel(source).astype(float)
        if not (np.isfinite(values).all() and is_monotonic(values)):
            message = f"{axis.name} must be a vector that increases or decreases throughout"
            raise SpecError(message, axis.key)
        return values

    def _require_outputs(self, axis: Axis, outputs: Mapping[str, Any]) -> None:
        curves = [name for name in axis.curve_names if name not in self._binding.spec.derived]
        for name in [*curves, *[axis.name] * (axis.fixed is None)]:
            if name not in outputs:
                hint = suggest_choices(name, outputs)
                raise SpecError(f"{name!r} is not an output of the model; {hint}", axis.key)

    def _require_shape(self, name: str, shape: tuple[int, ...], values: Vector, axis: Axis) -> None:
        if shape != values.shape:
            actual = f"has {shape[0]} values" if shape else "is one number"
            message = f"{name} {actual}, but its axis {axis.name} has {len(values)} values"
            raise SpecError(message, (*axis.key[:-1], name))


def _resample_columns(
    axis: Axis, run_axes: Array, curves: Batch, reasons: dict[int, str]
) -> dict[str, Array]:
    """Resample a batch whose axis is an output, (size, n). Add its failures to `reasons`."""
    if run_axes.ndim == 1:
        raise SpecError(f"the axis {axis.name} is one number, and must be a vector", axis.key)
    if axis.grid is None:
        axis.infer_grid(list(run_axes.T[:_MAX_INSPECTED_RUNS]))
    size = run_axes.shape[1]
    results = {k: np.full((len(axis.values), size), np.nan, y.dtype) for k, y in curves.items()}
    is_shared = (run_axes == run_axes[:, :1]).all()
    for columns in [slice(None)] if is_shared else (slice(i, i + 1) for i in range(size)):
        selected = {name: y[..., columns] for name, y in curves.items()}
        try:
            for name, y in axis.resample_run(run_axes[:, columns][:, 0], selected).items():
                results[name][:, columns] = y
        except EvaluationError as error:
            reasons.update({i: reasons.get(i, str(error)) for i in range(size)[columns]})
    return results


def _are_close(first: Vector, second: Vector) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-12, atol=0)
