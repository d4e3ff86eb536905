"""An emulator's runs as matrices: those reused, a space-filling design, and new evaluations."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.algorithms.probability.random_field import RandomField
from numeth_cli.algorithms.probability.sequences import Sobol
from numeth_cli.algorithms.surrogates.active_learning import TrainingData
from numeth_cli.algorithms.surrogates.gp.fitting import MAX_POINTS
from numeth_cli.arrays import Array, Batch, Matrix, expand_over_rows, get_batch_size
from numeth_cli.errors import RunError
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.studies.common.emulation.region import BatchCodec, Region
from numeth_cli.text_format import join_words

_REFERENCE_POINT_COUNT = 2048  # which give the inputs' ranges and labels
_MIN_RUN_COUNT = 5  # or the number of varying inputs plus two
_MIN_INITIAL_COUNT = 10  # or twice the number of varying inputs plus two
_MAX_SKIPPED_POINTS = 1024  # of the design, before a finite region counts as exhausted


class TrainingRuns:
    """A point has the inputs that reach the model, and one row's `per_row_columns`.

    Its `factors` are the columns that vary in the region, or that reused runs set otherwise.
    """

    output_codec: BatchCodec  # known from the first run on

    def __init__(
        self,
        evaluator: Evaluator,
        region: Region,
        output_names: Collection[str] | None,
        rng: np.random.Generator,
        is_excluded: Callable[[Batch], Array] | None,
        fields: Mapping[str, RandomField],
    ) -> None:
        self._evaluator, self._region, self._output_names = evaluator, region, output_names
        self._sequence, self._sequence_offset = Sobol(region.dimension + 1, rng), 0
        conditions = evaluator.binding.conditions
        self.row_columns = {name: conditions[name] for name in evaluator.model.per_row_columns}
        self.example_outputs: Batch = {}  # all outputs of one successful run
        self.outputs_by_row: dict[int, Batch] = {}  # all outputs of the new runs, not derived

        # The cube's two corners reveal rare levels of inputs that look constant in the sample.
        unit = Sobol(region.dimension + 1, None).generate_points(0, _REFERENCE_POINT_COUNT + 1)
        points = self.to_points(np.vstack([np.ones_like(unit[:1]), unit]))
        inputs, outputs = evaluator.read_training_data()
        names = [*evaluator.input_names, *self.row_columns]
        batches = [points, inputs] if outputs else [points]
        codec = BatchCodec.from_batches(names, batches).omit_constant_vectors(batches)
        self.input_codec = codec.with_fields(fields)
        self._unused_inputs = {k: x[..., -1:] for k, x in points.items() if k not in names}
        corners, sample = np.split(self.input_codec.encode(points), [2])
        self._reference = np.vstack([sample, np.where(np.ptp(sample, axis=0), sample[0], corners)])

        x, y = sample[:0], np.empty((0, 1))
        if outputs:
            rows = np.flatnonzero(~is_excluded(inputs)) if is_excluded else slice(None)
            x, y = self.input_codec.encode(inputs)[rows], self._encode_outputs(outputs)[rows]
            subset = np.sort(np.random.default_rng(0).permutation(len(x))[:MAX_POINTS])
            x, y = x[subset], y[subset]
        self.data = TrainingData.from_arrays(x, y)
        self.reused_count = evaluator.reused_evaluations = len(x)

        is_varying = np.ptp(self._reference, axis=0) > 0
        self.factor_columns = np.flatnonzero(is_varying | (x != sample[0]).any(axis=0))
        spanned = np.vstack([self._reference, np.where(is_varying, sample[0], x)])
        factors = self.input_codec.build_factors(spanned)
        self.factors = tuple(factors[j] for j in self.factor_columns) or (Factor("", 0, 1),)
        self._varying_count = int(is_varying.sum())
        self.min_count = max(_MIN_RUN_COUNT, self._varying_count + 2)
        if not evaluator.model.is_stochastic:
            self.min_count = min(self.min_count, len(np.unique(sample, axis=0)))

    def to_points(self, unit: Matrix) -> Batch:
        """Map `unit` (n, dimension + 1) to the region; its last coordinate selects a data row."""
        unit = np.clip(unit, ALMOST_ZERO, ALMOST_ONE)
        rows = (unit[:, -1] * get_batch_size(self.row_columns)).astype(int)
        columns = {name: column[rows] for name, column in self.row_columns.items()}
        return {**self._region.from_unit(unit[:, :-1]), **columns}

    def encode_points(self, batch: Batch) -> Matrix:
        """A batch without the data's columns is repeated for each row."""
        if any(name not in batch for name in self.row_columns):
            batch = expand_over_rows(batch, self.row_columns)
        return self.input_codec.encode(batch)

    def generate_design(self, count: int, start: int = 0) -> Batch:
        return self.to_points(self._sequence.generate_points(start, count))

    def draw_design_points(self, count: int) -> Matrix:
        """Return the next `count` points of the Sobol' design that have not been run."""
        known = {row.tobytes() for row in self.data.x}
        points = self.generate_design(count + _MAX_SKIPPED_POINTS, self._sequence_offset)
        x, rows = self.input_codec.encode(points), list[int]()
        for index, point in enumerate(x):
            if len(rows) == count:
                break
            self._sequence_offset += 1
            is_new = self._evaluator.model.is_stochastic or point.tobytes() not in known
            if is_new and np.isfinite(point).all():
                rows.append(index)
                known.add(point.tobytes())
        return x[rows]

    def draw_initial_design(self, count: int | None, batch_size: int, remaining: float) -> Matrix:
        """Return `count` design points, less the number of reused runs in the region."""
        is_default = count is None
        if count is None:
            count = max(_MIN_INITIAL_COUNT, 2 * self._varying_count + 2)
        low, high, x = self._reference.min(axis=0), self._reference.max(axis=0), self.data.x
        inside = x[((low <= x) & (x <= high)).all(axis=1)]
        # Reused runs replace the design only if they vary every input that the region varies.
        if len(inside) and np.sum(np.ptp(inside, axis=0) > 0) == self._varying_count:
            count -= len(inside)
            if is_default and batch_size > 1 and len(inside) >= self.min_count:
                count -= count % batch_size  # the goal chooses a batch that would be incomplete
        if is_default:
            count += -count % batch_size
        return self.draw_design_points(int(max(min(count, remaining), 0)))

    def evaluate_points(self, x: Matrix, *, tolerate: bool) -> Matrix:
        """Run the model at `x`, append the runs to `data`, and return their outputs."""
        unused = {k: value.repeat(len(x), axis=-1) for k, value in self._unused_inputs.items()}
        points: Batch = self.input_codec.decode(np.ascontiguousarray(x.T)) | unused
        points = self._evaluator.resolve_settings(points)
        x = self.input_codec.encode(points)
        outputs = self._evaluator.evaluate_points(points, tolerate=tolerate)
        for index in range(len(x)):
            run = {name: values[..., index, None] for name, values in outputs.items()}
            self.outputs_by_row[len(self.data.x) + index] = run
        y = self._encode_outputs(outputs)
        data = self.data if len(self.data.x) else TrainingData.from_arrays(x[:0], y[:0])
        self.data = data.append_batch(x, y, int(data.steps.max(initial=-1)) + 1)
        return y

    def require_enough_runs(self, remaining: float) -> None:
        """Raise RunError unless a first fit is possible after `remaining` further runs."""
        x = self.data.x[self.data.is_successful][:, self.factor_columns]
        if len(x) + remaining < self.min_count:
            raise RunError(
                f"max_evaluations = {self._evaluator.budget.limit:,} is too small: a surrogate of "
                f"{self._varying_count} varying inputs needs at least {self.min_count} runs that "
                f"succeed, and {len(x)} exist. Raise it, or add runs under `reuse`"
            )
        if not remaining:
            is_needed = (self._reference[:, self.factor_columns] != x[0]).any(axis=0)
            if len(columns := np.flatnonzero(is_needed & (x == x[0]).all(axis=0))):
                names = join_words([self.factors[j].name for j in columns])
                raise RunError(
                    f"the runs have one value of {names}, and this study needs others. "
                    "Raise max_evaluations, or add runs that vary it under `reuse`"
                )

    def _encode_outputs(self, outputs: Batch) -> Matrix:
        if not self.example_outputs:
            required = self._output_names
            names = [name for name in outputs if required is None or name in required]
            self.output_codec = BatchCodec.from_batches(names or [*outputs][:1], [outputs])
        for name, shape in self.output_codec.shapes.items():
            if shape and self.row_columns:
                raise RunError(
                    f"the model runs once for each data row, so {name} must be one number"
                )
        y = self.output_codec.encode(outputs)
        for index in np.flatnonzero(np.isfinite(y).all(axis=1))[:1]:
            self.example_outputs = {name: each[..., [index]] for name, each in outputs.items()}
        return y
