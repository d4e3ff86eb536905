"""The `expression` model kind."""

from collections.abc import Mapping

import numpy as np

from numeth_cli.arrays import Array, Batch, get_batch_size
from numeth_cli.errors import SpecError, raise_spec_errors
from numeth_cli.formula import Formula, FormulaChain, FormulaError
from numeth_cli.formula.shapes import Shape
from numeth_cli.models.model import BatchModel, ModelBinding


class FormulaModel(BatchModel):
    """Evaluates `expression`, and the `derived` outputs of every kind."""

    thread_safe = True

    def __init__(
        self,
        formulas: Mapping[str, Formula],
        input_shapes: Mapping[str, Shape] | None,
        conditions: Mapping[str, Array],
        key: tuple[str, ...],
    ) -> None:
        self.chain = FormulaChain(formulas)
        self.key, self.parameter_names = key, self.chain.names
        self.columns = {
            name: conditions[name][:, None]
            for name in sorted(self.chain.names)
            if name not in (input_shapes or ()) and name in conditions
        }
        self.outputs = {name: None for name in formulas if not name.startswith("_")}
        if input_shapes is not None:
            self.check_shapes(input_shapes)

    def check_shapes(self, input_shapes: Mapping[str, Shape]) -> None:
        message = "is already the name of an input or output; choose another"
        duplicates = [name for name in self.chain if name in input_shapes]
        raise_spec_errors([SpecError(message, (*self.key, name)) for name in duplicates])
        rows = {name: column.shape[:1] for name, column in self.columns.items()}
        shapes = self.chain.check_shapes({**rows, **input_shapes}, self.key)
        self.outputs = {name: shape for name, shape in shapes.items() if not name.startswith("_")}

    def evaluate(self, batch: Batch, seed: int) -> Batch:
        size = get_batch_size(batch)
        values = {name: _reduce_broadcast(value) for name, value in batch.items()}
        try:
            results = self.chain(self.columns | values)
            return {name: _broadcast_to_points(results[name], size) for name in self.outputs or ()}
        except FormulaError as error:
            raise SpecError(str(error), self.key) from None
        except (TypeError, ValueError, IndexError) as error:
            if any(value.dtype.kind in "UO" for value in (self.columns | values).values()):
                message = "a label is used as a number; compare it, as in where(a == 'steel', 2, 1)"
                raise SpecError(message, self.key) from None
            raise SpecError(f"the formulas do not fit their values: {error}", self.key) from None


def _reduce_broadcast(value: Array) -> Array:
    """Return a constant that was broadcast over the points as a scalar."""
    return value[0] if value.ndim == 1 and value.size and value.strides == (0,) else value


def _broadcast_to_points(result: Array, size: int) -> Array:
    result = np.asarray(result, dtype=complex if np.iscomplexobj(result) else float)
    if result.shape[-1:] == (size,):
        return result
    return np.broadcast_to(result, (*result.shape[:-1], size)).copy()


def load(binding: ModelBinding) -> FormulaModel:
    key = (*binding.key, "expression")
    model = FormulaModel(binding.spec.expression or {}, binding.inputs, binding.conditions, key)
    if not (model.outputs or binding.spec.derived):
        raise SpecError("has no output: every name starts with _", key)
    return model
