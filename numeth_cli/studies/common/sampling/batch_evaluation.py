"""Evaluation of the model and the events on a range of a sampler's points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.algorithms.sampling.prediction_error import PredictionError
from numeth_cli.algorithms.sampling.samplers import Sampler
from numeth_cli.arrays import Array, Batch, Matrix
from numeth_cli.errors import RunError
from numeth_cli.formula import Formula
from numeth_cli.models.curves import CurveSet
from numeth_cli.studies.common.curves import average_curves
from numeth_cli.studies.common.events import get_computed_operands
from numeth_cli.studies.common.outputs import flatten_outputs, get_output_entry

Model = Callable[[Batch], Mapping[str, Array]]


@dataclass(frozen=True)
class Event:
    formula: Formula
    given: Formula | None = None

    @property
    def names(self) -> set[str]:
        return {*self.formula.names, *(self.given.names if self.given else ())}


@dataclass(frozen=True)
class BatchEvaluator:
    sampler: Sampler
    model: Model
    may_fail: bool = False
    events: Mapping[str, Event] = field(default_factory=dict)
    control: Model | None = None  # Gives scalar columns.
    errors: Mapping[str, PredictionError] = field(default_factory=dict)  # By output or element.
    error_streams: Callable[[int, int], np.random.Generator] | None = None
    curves: CurveSet | None = None  # Each has one column, its average, beside its values.

    def __call__(self, start: int, stop: int) -> SampleChunk:
        x, weights = self.sampler.draw_points(start, stop)
        # Zero-weight points lie outside the inputs' support, where the model may be undefined.
        in_support = None if weights is None or weights.all() else weights > 0
        outputs = self._evaluate(self.model, x, in_support)
        controls = self._evaluate(self.control, x, in_support) if self.control else {}
        raw_columns = average_curves(outputs, self.curves) if self.errors else {}
        if self.errors:
            outputs = self._add_prediction_errors(outputs, start)
        columns, valid_mask, failed = average_curves(outputs, self.curves), None, None
        if self.may_fail or weights is not None:
            valid_mask = np.logical_and.reduce([~np.isnan(y) for y in columns.values()])
            failed = ~valid_mask if self.may_fail else None
        hits, conditions, undecided = self._evaluate_events(x, outputs, valid_mask, failed)
        shape = self.sampler.layout.cells, stop - start

        def reshape_arrays(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return {name: array.reshape(array.shape[:-1] + shape) for name, array in arrays.items()}

        return SampleChunk(
            x.T.reshape(x.shape[1], *shape),
            reshape_arrays(columns),
            reshape_arrays({name: c for name, c in controls.items() if name in columns}),
            None if weights is None else weights.reshape(shape),
            None if valid_mask is None else valid_mask.reshape(shape),
            reshape_arrays(hits),
            reshape_arrays(conditions),
            reshape_arrays(undecided),
            reshape_arrays(raw_columns),
            reshape_arrays({k: outputs[k] for k in (self.curves.by_name if self.curves else ())}),
        )

    def _evaluate(self, model: Model, x: Matrix, in_support: Array | None) -> Mapping[str, Array]:
        space = self.sampler.source.space
        if in_support is None:
            return model(space.to_batch(x))
        if not in_support.any():
            raise RunError(
                f"none of {len(x):,} points from the proposal lies in the inputs' support: "
                "move importance.proposal, or raise importance.defensive"
            )
        outputs = {}
        for name, values in model(space.to_batch(x[in_support])).items():
            outputs[name] = np.full((*values.shape[:-1], len(x)), np.nan)
            outputs[name][..., in_support] = values
        return outputs

    def _add_prediction_errors(self, outputs: Mapping[str, Array], start: int) -> dict[str, Array]:
        assert self.error_streams
        noisy = {name: np.array(values, dtype=float) for name, values in outputs.items()}
        for index, (name, z) in enumerate(flatten_outputs(noisy).items()):
            if error := get_output_entry(name, self.errors):
                z[:] = error.perturb_output(z, self.error_streams(index, start))
        return noisy

    def _evaluate_events(
        self, x: Matrix, outputs: Batch, valid_mask: Array | None, failed: Array | None
    ) -> tuple[dict[str, Array], dict[str, Array], dict[str, Array]]:
        space = self.sampler.source.space
        values = {**space.to_batch(x), **outputs} if self.events else {}

        def evaluate_condition(
            formula: Formula, name: str, relevant_mask: Array | None
        ) -> tuple[Array, Array | None]:
            """Return masks of where `formula` holds and where a failure leaves it undecided."""
            holds = np.broadcast_to(formula(values), len(x))
            for side in get_computed_operands(formula):
                undefined = np.isnan(np.broadcast_to(side(values), len(x)))
                for mask in (valid_mask, relevant_mask):
                    undefined = undefined if mask is None else undefined & mask
                if undefined.any():
                    row = space.to_table(x[[undefined.argmax()]])
                    location = ", ".join(f"{key} = {column[0]}" for key, column in row.items())
                    raise RunError(f"probabilities.{name}: {side} is NaN at {location}")
            if failed is None or formula.names.isdisjoint(outputs):
                return holds, None
            return holds & ~failed, failed

        hits, conditions, undecided = {}, {}, {}
        for name, event in self.events.items():
            given, undecided_given = (
                evaluate_condition(event.given, name, None) if event.given else (None, None)
            )
            hits[name], undecided_event = evaluate_condition(event.formula, name, given)
            if given is not None:
                hits[name] = hits[name] & given
                undecided_event = (
                    undecided_given
                    if undecided_given is not None or undecided_event is None
                    else undecided_event & given
                )
                conditions[name] = given if undecided_event is None else given | undecided_event
            if undecided_event is not None:
                undecided[name] = undecided_event
        return hits, conditions, undecided
