"""Predict every row of a table from each setting of the inputs, with any kind of model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.numerics.curves import interpolate_curves
from numeth_cli.arrays import Array, Batch, Matrix, Shapes
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.kinds.expression import FormulaModel
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.observations.dataset import ConditionColumns, Dataset
from numeth_cli.studies.study import Context

_MIN_INEXPENSIVE_BUDGET = 10**6


@dataclass(frozen=True)
class Predictor:
    evaluator: Evaluator
    context: Context
    observed_names: tuple[str, ...]
    available_columns: ConditionColumns
    row_mask: Array  # True for the rows of the file that are not excluded.

    @property
    def conditions(self) -> dict[str, Array]:
        """The columns that the model takes."""
        per_row_columns = {
            name: self.available_columns[name] for name in self.evaluator.model.per_row_columns
        }
        return self.available_columns.accessed_columns | per_row_columns

    @property
    def plotted_columns(self) -> dict[str, Array]:
        """`conditions`, or the axis of an observed curve that has a point for each row."""
        axes = map(self.evaluator.curves.by_name.get, self.observed_names)
        for axis in filter(None, axes):
            if (
                axis.measured is None
                and (values := self._align_to_rows(axis.values[:, None])) is not None
            ):
                return {axis.name: values[:, 0]}
        return self.conditions

    @property
    def is_expression_model(self) -> bool:
        return isinstance(self.evaluator.model, FormulaModel)

    @property
    def max_setting_count(self) -> float:
        """The number of settings of the inputs that `max_evaluations` allows."""
        is_per_row = bool(self.evaluator.model.per_row_columns)
        return self.evaluator.budget.limit / (int(self.row_mask.sum()) if is_per_row else 1)

    @property
    def is_inexpensive(self) -> bool:
        return self.evaluator.is_inexpensive and self.max_setting_count >= _MIN_INEXPENSIVE_BUDGET

    def __call__(self, batch: Batch, *, tolerate_failures: bool = False) -> dict[str, Matrix]:
        """The outputs that have a value for each row, as (rows, settings)."""
        return self.align_outputs(self.evaluate(batch, tolerate_failures=tolerate_failures))

    def align_outputs(self, outputs: Batch) -> dict[str, Matrix]:
        curves, aligned = self.evaluator.curves, {}
        for name, y in outputs.items():
            if (axis := curves.by_name.get(name)) and axis.measured is not None:
                aligned[name] = interpolate_curves(y, axis.values, axis.measured)
            elif name not in curves.axes and (z := self._align_to_rows(y)) is not None:
                aligned[name] = z
        return aligned

    def evaluate(self, batch: Batch, *, tolerate_failures: bool = False) -> dict[str, Array]:
        """Return unaligned outputs. Failures of an inexpensive model are always tolerated."""
        outputs = self.evaluator(batch, tolerate=tolerate_failures or self.evaluator.is_inexpensive)
        self.check_outputs()
        return outputs

    def with_conditions(self, columns: Mapping[str, Array]) -> Predictor:
        """The same model under other conditions."""
        row_count = max(map(len, columns.values()))
        binding = self.evaluator.binding
        available_columns = ConditionColumns(
            list(columns), row_count, columns.__getitem__, data=self.conditions
        )
        evaluator = self.context.create_evaluator(
            binding.spec,
            binding.inputs,
            conditions=available_columns,
            used_elsewhere=binding.used_elsewhere,
        )
        return replace(
            self,
            evaluator=evaluator,
            available_columns=available_columns,
            row_mask=np.ones(row_count, dtype=bool),
        )

    def check_outputs(self) -> None:
        """Reject missing or wrongly sized observed outputs, once their shapes are known."""
        if (shapes := self.evaluator.output_shapes) is None:
            return
        row_count = int(self.row_mask.sum())
        for name in self.observed_names:
            key = ("observations", name)
            if name not in shapes:
                raise SpecError(
                    f"is not an output of the model; {suggest_choices(name, shapes)}", key
                )
            if (axis := self.evaluator.curves.by_name.get(name)) and axis.measured is not None:
                continue
            if (shape := shapes[name]) and shape[0] not in (row_count, self.row_mask.size):
                message = f"the model gives {shape[0]} values for {row_count} rows"
                if axis:
                    raise SpecError(f"{message}; the data need a column {axis.name!r}", key)
                raise SpecError(f"{message}; it must give one for each row, in order", key)
            # Detects a probe that does not match its column, or output with only the last row.
            is_solver = self.evaluator.binding.spec.kind in ("command", "fem")
            ignores_columns = self.available_columns and not self.conditions
            if shape == () and row_count > 1 and is_solver and ignores_columns:
                self.context.add_warning(
                    f"The model gives one value of {name} for all {row_count:,} rows, and takes "
                    f"none of the columns {', '.join(self.available_columns)}. Unless the rows are "
                    "replicates, name the columns in the model, or return a value for each row."
                )

    def _align_to_rows(self, y: Array) -> Matrix | None:
        row_count = int(self.row_mask.sum())
        if y.ndim == 1:
            return np.broadcast_to(y, (row_count, y.size))
        if len(y) == row_count:
            return y
        # A program that reads the file itself also predicts the excluded rows.
        return y[self.row_mask] if len(y) == self.row_mask.size else None


def build_predictor(
    model: ModelSpec,
    dataset: Dataset,
    inputs: Shapes,
    used_elsewhere: Collection[str],
    context: Context,
) -> Predictor:
    axis_names = {axis.name for axis in model.axes.values()}
    for name in (k for k in inputs if k in dataset.condition_names and k not in axis_names):
        message = f"is also a column of {dataset.table.path.name}: rename or remove one of them"
        raise SpecError(message, ("inputs", name))
    available_columns = dataset.create_condition_columns(inputs)
    evaluator = context.create_evaluator(
        model, inputs, conditions=available_columns, used_elsewhere=used_elsewhere
    )
    predictor = Predictor(
        evaluator, context, tuple(dataset.observed), available_columns, dataset.row_mask
    )
    predictor.check_outputs()
    return predictor
