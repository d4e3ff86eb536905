"""Runs of a cheap approximation, which an emulator uses where they improve its fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numeth_cli.algorithms.surrogates.gp.fitting import MAX_POINTS
from numeth_cli.arrays import Array, Batch, Matrix, Shapes, get_batch_size
from numeth_cli.errors import RunError, SpecError, suggest_choices
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.model import ModelBinding
from numeth_cli.names import strip_index
from numeth_cli.spec.inputs import InputSpec, ScipyInput
from numeth_cli.spec.model import ModelSpec
from numeth_cli.studies.common.emulation.region import BatchCodec
from numeth_cli.studies.common.emulation.spec import LowFidelitySpec
from numeth_cli.studies.common.outputs import flatten_outputs, iter_scalar_names
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import DataTable, read_table
from numeth_cli.text_format import join_words

_KEY = "low_fidelity"


def resolve_constants(spec: LowFidelitySpec, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Return `low_fidelity.inputs`, each of which must replace a constant of the same shape."""
    constants = [k for k, value in inputs.items() if not isinstance(value, InputSpec | ScipyInput)]
    for name, value in spec.inputs.items():
        if name not in constants:
            message = f"is not a constant under `inputs`; {suggest_choices(name, constants)}"
            raise SpecError(message, (_KEY, "inputs", name))
        if np.shape(value) != np.shape(inputs[name]):
            raise SpecError(f"must have the size of inputs.{name}", (_KEY, "inputs", name))
    return {name: np.asarray(value) for name, value in spec.inputs.items()}


def create_low_fidelity_evaluator(
    spec: LowFidelitySpec,
    model: ModelSpec,
    shapes: Shapes,
    context: Context,
    binding: ModelBinding | None = None,
) -> Evaluator:
    """Bind `low_fidelity.model`, or else the study's `model`. Its runs are not counted."""
    evaluator = context.create_evaluator(
        spec.model or model,
        shapes,
        (_KEY, "model") if spec.model else binding.key if binding else "model",
        conditions=binding.conditions if binding else None,
        used_elsewhere=shapes if binding else (),
        counted=False,
    )
    for name in sorted(spec.inputs.keys() - set(evaluator.input_names)):
        raise SpecError("does not reach the model; remove it", (_KEY, "inputs", name))
    return evaluator


def match_output(response: str, available: Sequence[str], spec: LowFidelitySpec) -> str | None:
    """Return the low-fidelity output that corresponds to `response`."""
    names = {name.casefold(): name for name in available}
    only_name = available[0] if len(names) == 1 and spec.response is None else None
    return names.get((spec.response or response).casefold(), only_name)


class LowFidelitySource:
    """Validates the `low_fidelity` block on creation, and evaluates nothing until `load_runs`."""

    def __init__(self, spec: LowFidelitySpec, original: Evaluator, context: Context) -> None:
        self.spec, self.constants = spec, resolve_constants(spec, context.inputs)
        self._table = None if spec.data is None else read_table(spec.data, "low_fidelity.data")
        self._evaluator = None
        if spec.data is None:
            binding = original.binding
            self._evaluator = create_low_fidelity_evaluator(
                spec, binding.spec, binding.inputs, context, binding
            )
            if set(self._evaluator.model.per_row_columns) != set(original.model.per_row_columns):
                raise SpecError("must read the data's columns as `model` does", (_KEY, "model"))
            names, available = original.model.outputs, [*(self._evaluator.model.outputs or ())]
            if names and available and not any(match_output(k, available, spec) for k in names):
                message = f"must name the output that resembles {join_words(names, 'or')}"
                raise SpecError(f"{message}: {join_words(available, 'or')}", (_KEY, "response"))

    def is_own_run(self, inputs: Batch) -> Array:
        """Return whether each run of the study's model had the low-fidelity constants."""
        size = get_batch_size(inputs)
        matches = [inputs[k] == x[..., None] for k, x in self.constants.items() if k in inputs]
        return np.vstack(matches).all(axis=0) if matches else np.zeros(size, dtype=bool)

    def load_runs(
        self,
        sample_points: Callable[[int], Batch],
        input_codec: BatchCodec,
        output_codec: BatchCodec,
    ) -> tuple[Matrix, Matrix]:
        """Return encoded inputs and outputs. An output that the source lacks is NaN."""
        if self._evaluator:
            points = sample_points(self.spec.samples)
            constants = {
                name: value[..., None].repeat(self.spec.samples, axis=-1)
                for name, value in self.constants.items()
            }
            settings = self._evaluator.resolve_settings({**points, **constants})
            outputs = self._evaluator.evaluate_points(settings)
            points = {k: x if k in constants else settings[k] for k, x in points.items()}
            x, columns = input_codec.encode(points), flatten_outputs(outputs)
            available, read_column = list(columns), columns.__getitem__
        else:
            assert self._table is not None
            x, available = _read_inputs(self._table, sample_points(2), input_codec)
            read_column = self._table.read_numbers
        y = np.full((len(x), sum(output_codec.sizes)), np.nan)
        bases = list(dict.fromkeys(map(strip_index, available)))
        for j, name in enumerate(iter_scalar_names(output_codec.shapes)):
            base = match_output(strip_index(name), bases, self.spec)
            if base and (column := base + name.removeprefix(strip_index(name))) in available:
                y[:, j] = read_column(column)
        if not (is_matched := np.isfinite(y).any(axis=0)).any():
            names = ", ".join(output_codec.shapes)
            raise RunError(f"`low_fidelity` gave no value of {names}: check its `response`")
        rows = np.isfinite(np.hstack([x, y[:, is_matched]])).all(axis=1)
        return x[rows][:MAX_POINTS], y[rows][:MAX_POINTS]


def _read_inputs(table: DataTable, points: Batch, codec: BatchCodec) -> tuple[Matrix, list[str]]:
    """Return the table's inputs and its other numeric columns. Constants need no column."""
    batch, used_columns = {}, set[str]()
    for name, shape in codec.shapes.items():
        columns = list(iter_scalar_names({name: shape}))
        is_constant = not points[name].strides[-1]  # it is broadcast over the points
        if is_constant and columns[0] not in table:
            batch[name] = points[name][..., :1].repeat(table.row_count, axis=-1)
        else:
            batch[name] = np.reshape([*map(table.read_column, columns)], (*shape, -1))
            used_columns.update(map(table.resolve_name, columns))
    return codec.encode(batch), [name for name in table.numeric_names if name not in used_columns]
