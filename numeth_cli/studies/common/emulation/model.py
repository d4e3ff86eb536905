"""The inexpensive model that stands in for a study's own."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.surrogates.active_learning import CrashModel
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging
from numeth_cli.algorithms.surrogates.realizations import draw_response_sampler
from numeth_cli.arrays import Array, Batch, Indices, Matrix, expand_over_rows, get_batch_size
from numeth_cli.models.budget import Budget
from numeth_cli.models.evaluator import Evaluator, InProcessEngine
from numeth_cli.models.model import BatchModel, Model, OutputSampler
from numeth_cli.studies.common.emulation.region import BatchCodec, select_columns


@dataclass
class EmulatedModel(BatchModel):
    kriging: MultiOutputKriging
    crashes: CrashModel  # for a search, which needs a sharp boundary
    success: Kriging[Any] | None  # of +1 at successful runs and -1 at crashes, if there are any
    input_codec: BatchCodec
    factor_columns: Indices  # of the encoded inputs
    output_codec: BatchCodec
    row_columns: Batch  # the data's columns, for a model that runs once for each row
    masks_crashes: bool  # outputs are NaN where a crash is predicted
    original: Model
    example_outputs: Batch  # of one run, those that are not emulated included
    inherits_errors: bool  # those of `original`, such as its mesh's, are error sources too
    is_stochastic: bool = False  # the learnt noise is added to the outputs

    def __post_init__(self) -> None:
        self.thread_safe = True
        inherited = self.original.error_sources if self.inherits_errors else ()
        self.error_sources = list(dict.fromkeys([ErrorSource.SURROGATE, *inherited]))
        self.parameter_names = [*self.input_codec.shapes, *self.input_codec.constants]
        rows = (self.row_count,) if self.row_columns else ()
        self.outputs = {name: rows or shape for name, shape in self.output_codec.shapes.items()}

    @property
    def row_count(self) -> int:
        return get_batch_size(self.row_columns)

    def encode_inputs(self, batch: Batch) -> Matrix:
        """Return the factors' values, with a block of points for each data row."""
        points = expand_over_rows(batch, self.row_columns) if self.row_columns else batch
        return self.select_factors(self.input_codec.encode(points))

    def select_factors(self, x: Matrix) -> Matrix:
        return select_columns(x, self.factor_columns)

    def decode_outputs(self, y: Array) -> dict[str, Array]:
        """Name the outputs `y`, of shape (..., m, points), at the points of `encode_inputs`."""
        outputs = self.output_codec.decode(y)
        if self.row_columns:
            return {k: v.reshape(*y.shape[:-2], self.row_count, -1) for k, v in outputs.items()}
        return outputs

    def predict_crashes(self, x: Matrix) -> Array:
        return np.zeros(len(x), dtype=bool) if self.success is None else self.success.mean(x) < 0

    def sample_success(self, batch: Batch, count: int, rng: np.random.Generator) -> Array:
        """Return `count` plausible sets of the points that do not crash, shape (count, n)."""
        x = self.encode_inputs(batch)
        if self.success is None:
            return np.ones((count, get_batch_size(batch)), dtype=bool)
        margins = draw_response_sampler(self.success, self.success.factors, x, count, rng)(x)
        return (margins >= 0).reshape(count, self.row_count, -1).all(axis=1)

    def evaluate(self, batch: Batch, seed: int) -> Batch:
        x = self.encode_inputs(batch)
        if self.is_stochastic:
            y = self.kriging.sample_observations(x, np.random.default_rng(seed))
        else:
            y = self.kriging.mean(x)
        if self.masks_crashes:
            y[:, self.predict_crashes(x)] = np.nan
        return self.decode_outputs(y)

    def create_output_sampler(
        self,
        source: ErrorSource,
        anchors: Batch,
        outputs: Batch,
        count: int,
        rng: np.random.Generator,
    ) -> OutputSampler:
        sample_inherited = None
        if self.inherits_errors and source in self.original.error_sources:
            all_outputs = self._complete_outputs(outputs)
            sample_inherited = self.original.create_output_sampler(
                source, anchors, all_outputs, count, rng
            )
        sample_errors, noise_errors = None, np.zeros(count)
        if source is ErrorSource.SURROGATE:
            x, is_noisy = self.encode_inputs(anchors), self.original.is_stochastic
            sample_errors = self.kriging.draw_error_paths(x, count, rng, is_noisy=is_noisy)
        if self.is_stochastic:  # the relative error of the learnt standard deviation
            run_count = len(self.kriging.components[0].values)
            noise_errors = rng.standard_normal(count) / np.sqrt(run_count)

        def sample_outputs(batch: Batch, outputs: Batch) -> Batch:
            if sample_inherited:
                outputs = {**outputs, **sample_inherited(batch, self._complete_outputs(outputs))}
            if sample_errors is None:
                return {name: outputs[name] for name in self.output_codec.shapes}
            x = self.encode_inputs(batch)
            errors = self.decode_outputs(sample_errors(x))
            if self.is_stochastic:
                for name, mean in self.decode_outputs(self.kriging.mean(x)).items():
                    errors[name] += np.multiply.outer(noise_errors, outputs[name] - mean)
            for name, error in errors.items():  # in place, since a curve's paths are large
                error += outputs[name]
            return errors

        return sample_outputs

    def _complete_outputs(self, outputs: Batch) -> Batch:
        """Add constant placeholders for the outputs that are not emulated."""
        shape = outputs[next(iter(self.output_codec.shapes))].shape
        size = shape if self.row_columns else shape[-1:]
        examples = self.example_outputs.items()
        return {k: np.broadcast_to(y, y.shape[:-1] + size) for k, y in examples} | {**outputs}


def create_emulated_evaluator(
    model: EmulatedModel, original: Evaluator, names: Collection[str] | None, seed: int
) -> Evaluator:
    """Return an uncounted evaluator of `model`, with the derived outputs among `names`."""
    spec = original.binding.spec
    derived = {k: formula for k, formula in spec.derived.items() if names is None or k in names}
    return Evaluator(
        model,
        replace(original.binding, spec=spec.model_copy(update={"derived": derived})),
        InProcessEngine(model, lambda index: seed + index),
        counted=False,
        skips_failures=original.skips_failures,
        budget=Budget(),
        cache=None,
        curves=original.curves,
    )
