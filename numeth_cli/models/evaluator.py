"""The interface from a study to its model: counting, derived outputs and the failure policy."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.arrays import Array, Batch, expand_over_rows, get_batch_size, select_points
from numeth_cli.errors import RunError
from numeth_cli.formula import FormulaChain
from numeth_cli.formula.shapes import Shape
from numeth_cli.models.budget import Budget
from numeth_cli.models.curves import CurveSet
from numeth_cli.models.deduplication import Deduplicator, EngineResult
from numeth_cli.models.failures import EvaluationAbortError, FailureLog
from numeth_cli.models.forecast import MIN_BATCH_TIME, RuntimeForecast
from numeth_cli.models.kinds.expression import FormulaModel
from numeth_cli.models.model import BatchModel, EvaluationError, Model, ModelBinding, PointModel
from numeth_cli.models.realizations import REALIZATION_COUNT, Realizations

if TYPE_CHECKING:
    from numeth_cli.models.cache import EvaluationCache

type SeedFunction = Callable[[int], int]  # from an evaluation's index to its seed


class Engine(ABC):
    """Evaluates batches for an `Evaluator`."""

    batch_outcomes: Sequence[object] = ()  # of the current batch: outputs, a reason, or None
    # Applied to single runs before they are stacked, since their lengths may differ.
    resample_outcomes: Callable[[list[Any]], list[Any]] = list
    resolved_requests: Sequence[Any] = ()  # from `resolve_settings`, for the next batch
    has_changed_settings = False  # whether `resolve_settings` has returned other points

    @property
    def startup_time(self) -> float:
        """The seconds spent on starting a worker process."""
        return 0.0

    @abstractmethod
    def evaluate_batch(self, batch: Batch, first_index: int, *, strict: bool) -> EngineResult:
        """With `strict`, a failed point may raise EvaluationAbortError instead of giving NaN."""

    def resolve_settings(self, batch: Batch) -> Batch:
        return batch

    def render_preview(self, batch: Batch) -> dict[str, str]:
        """Return a program's input files and command for the first point, by title."""
        return {}


@dataclass
class InProcessEngine(Engine):
    model: BatchModel
    derive_seed: SeedFunction

    def evaluate_batch(self, batch: Batch, first_index: int, *, strict: bool) -> EngineResult:
        try:
            outputs = self.model.evaluate(batch, self.derive_seed(first_index))
        except EvaluationError as error:
            raise RunError(f"the model failed: {error}") from None
        return outputs, dict(self.model.failure_reasons)


class Evaluator:
    def __init__(
        self,
        model: Model,
        binding: ModelBinding,
        engine: Engine,
        *,
        counted: bool,
        skips_failures: bool,
        budget: Budget,
        cache: EvaluationCache | None,
        forecast: RuntimeForecast | None = None,
        curves: CurveSet | None = None,
    ) -> None:
        """`curves` are those of the model that this one emulates, on their common axes."""
        self.model, self.binding, self.engine = model, binding, engine
        self.counted = counted  # towards the result's `evaluations`
        self.skips_failures = skips_failures  # failed points are returned as NaN
        self.budget, self.cache = budget, cache
        self._forecast = forecast or RuntimeForecast()  # a `PointEngine` times each point itself
        self.evaluations = 0
        self.reused_evaluations = 0  # earlier evaluations that served as training data
        self.is_replayable = isinstance(model, PointModel) and not model.vectorized
        self._deduplicator = None
        if self.is_replayable and not (model.is_stochastic or model.has_replicates):
            names = model.parameter_names
            self._deduplicator = Deduplicator(names, may_be_noisy=model.uses_seed)
        self.failures = FailureLog()
        self.curves = curves or CurveSet(binding, model)
        self._resamples = curves is None and bool(self.curves.axes)
        if self._resamples:
            engine.resample_outcomes = self.curves.resample_outcomes
        self._shapes = None if model.outputs is None else self.curves.get_shapes(model.outputs)
        self._count_lock = threading.Lock()
        self._call_lock = nullcontext() if self.thread_safe else threading.Lock()
        self._derived = None
        if binding.spec.derived:
            shapes = None if self._shapes is None else {**binding.inputs, **self._shapes}
            key = (*binding.key, "derived")
            self._derived = FormulaModel(binding.spec.derived, shapes, binding.conditions, key)
        self.curves.check_shapes(self.output_shapes or {})

    @property
    def is_inexpensive(self) -> bool:
        """Whether a study can afford millions of points: formulas, vectorised code, surrogates.

        It is the only cost criterion: a method selects one of its two presets from it. It follows
        from the spec and never from a timing, so that a replay requests the same points.
        """
        return self.model.is_inexpensive

    @property
    def thread_safe(self) -> bool:
        """Whether calls may be concurrent. Otherwise they must come in a deterministic order."""
        return self.model.thread_safe and not (self.model.is_stochastic or self.budget.is_small)

    @property
    def output_shapes(self) -> Mapping[str, Shape] | None:
        """The shapes of all outputs, or None until a Python function has been evaluated."""
        if self._shapes is None:
            return None
        return self._shapes | dict(self._derived.outputs or {} if self._derived else {})

    @property
    def outputs(self) -> tuple[str, ...] | None:
        return None if self.output_shapes is None else tuple(self.output_shapes)

    @property
    def formulas(self) -> FormulaChain | None:
        """The model and its derived outputs as one chain, or None unless it is an `expression`."""
        if not isinstance(self.model, FormulaModel) or self.curves.is_resampled:
            return None
        return FormulaChain({**self.model.chain, **self.binding.spec.derived})

    @property
    def failure_count(self) -> int:
        return self.failures.count

    @property
    def input_names(self) -> list[str]:
        """The inputs that reach the model itself. Varying the others costs no evaluation."""
        names = self.model.parameter_names
        return [name for name in self.binding.inputs if names is None or name in names]

    def read_training_data(self) -> tuple[Batch, Batch]:
        """Return the evaluations under `reuse`: `input_names`, and outputs that are not derived.

        Both are empty if there are none. The inputs include `per_row_columns`, and may differ
        from this study's constants. Failed evaluations are excluded.
        """
        if self.cache is None:
            return {}, {}
        names = [*self.input_names, *self.model.per_row_columns]
        inputs, outputs = self.cache.read_training_data(
            names, self.model.parameter_names, self.engine.resample_outcomes
        )
        if self._resamples and outputs:
            outputs, reasons = self.curves.resample_batch(outputs, {})
            kept = np.delete(np.arange(get_batch_size(outputs)), list(reasons))
            inputs, outputs = select_points(inputs, kept), select_points(outputs, kept)
        self.reused_evaluations = get_batch_size(outputs) if outputs else 0
        return inputs, outputs

    def draw_realizations(
        self,
        anchors: Batch,
        outputs: Batch,
        rng: np.random.Generator,
        count: int = REALIZATION_COUNT,
    ) -> dict[ErrorSource, Realizations]:
        """Return `count` alternatives for each source of the model's error; none if it is exact.

        `anchors` are at most a few thousand points that matter to the study's statistic, and
        `outputs` this evaluator's values there.
        """
        return {
            source: Realizations(
                self.model.create_output_sampler(source, anchors, outputs, count, rng),
                self.add_derived_outputs,
            )
            for source in self.model.error_sources
        }

    def record_evaluations(self, evaluations: int) -> int:
        """Add to the count, also for direct calls of `formulas`. Return the first new index."""
        self.budget.reserve_evaluations(evaluations)
        with self._count_lock:
            self.evaluations += evaluations
            return self.evaluations - evaluations

    def resolve_settings(self, batch: Batch) -> Batch:
        """Return the points that are run in place of `batch`, which the caller evaluates next.

        They differ only where an external model was run at other settings than those requested.
        A method that needs its exact points does not call this, and such rows are refused.
        """
        return self.engine.resolve_settings(batch)

    def __call__(self, batch: Batch, *, tolerate: bool = False) -> dict[str, Array]:
        """Return the outputs at n points, each of shape (n,) or (size, n). They may alias inputs.

        A failed or non-finite point stops the run, unless `on_failure: skip` makes all its outputs
        NaN. `tolerate` is for trial points that enter no estimate: failures are returned as NaN
        under any setting, and are counted only if a program or function raised them.
        """
        columns = {name: self.binding.conditions[name] for name in self.model.per_row_columns}
        outputs, reasons = self._evaluate_raw_outputs(batch, columns, tolerate=tolerate)
        outputs = self.add_derived_outputs(batch, outputs)
        return self._apply_failure_policy(batch, outputs, reasons, tolerate=tolerate)

    def evaluate_points(self, points: Batch, *, tolerate: bool = False) -> dict[str, Array]:
        """Like a call, without derived outputs. Each point sets its own `per_row_columns`."""
        outputs, reasons = self._evaluate_raw_outputs(points, {}, tolerate=tolerate)
        return self._apply_failure_policy(points, dict(outputs), reasons, tolerate=tolerate)

    def _evaluate_raw_outputs(
        self, batch: Batch, columns: Batch, *, tolerate: bool
    ) -> EngineResult:
        size = get_batch_size(batch)
        row_count = max(map(len, columns.values()), default=0)
        strict = not (tolerate or self.skips_failures)
        with self._call_lock:
            points = expand_over_rows(batch, columns) if row_count else batch
            if self._deduplicator and not self.engine.resolved_requests:
                evaluate = partial(self._run_engine, strict=strict)
                outputs, reasons = self._deduplicator.evaluate_distinct(
                    points, evaluate, strict=strict
                )
            else:
                outputs, reasons = self._run_engine(points, strict=strict)
                if self._deduplicator:
                    self._deduplicator.record_result(points, (outputs, reasons))
        if row_count:
            outputs = self.curves.select_row_values(outputs)
            outputs = {name: _reshape_by_row(name, y, row_count) for name, y in outputs.items()}
        reasons = {index % size: reason for index, reason in reasons.items()}
        if not outputs:
            self.failures.record_batch(batch, np.ones(size, dtype=bool), reasons[0])
            raise RunError(f"the first {size} evaluations all failed. The first: {reasons[0]}")
        self.model.record_batch(batch, outputs)
        return outputs, reasons

    def _run_engine(self, points: Batch, *, strict: bool) -> EngineResult:
        count = get_batch_size(points)
        first_index = self.record_evaluations(count)
        self._forecast.start_batch()
        try:
            outputs, reasons = self.engine.evaluate_batch(points, first_index, strict=strict)
        except EvaluationAbortError as error:
            self.evaluations, self.failures.count = error.index + 1, self.failure_count + 1
            raise
        except BaseException:
            self._subtract_unfinished(count)
            raise
        if not self.is_replayable:
            self._forecast.record_finished(count, MIN_BATCH_TIME, 0, self.engine.startup_time)
        if self.cache and not self.is_replayable and self.budget.is_small and outputs:
            self.cache.record_batch(points, outputs)
        return self._resample_curves(outputs, reasons)

    def _resample_curves(self, outputs: Batch, reasons: Mapping[int, str]) -> EngineResult:
        return (
            self.curves.resample_batch(outputs, reasons) if self._resamples else (outputs, reasons)
        )

    def _subtract_unfinished(self, batch_size: int) -> None:
        """Count only the finished evaluations of an aborted batch, which was counted in advance."""
        outcomes = self.engine.batch_outcomes
        self.record_evaluations(sum(outcome is not None for outcome in outcomes) - batch_size)
        self.failures.count += sum(isinstance(outcome, str) for outcome in outcomes)

    def get_warnings(self) -> list[str]:
        warning = (
            f"{self.failure_count:,} of {self.evaluations:,} evaluations failed. An estimate that "
            "leaves them out is biased if failures depend on the inputs."
        )
        return self.model.get_warnings() + ([warning] if self.failures.example else [])

    def evaluate_once(self, batch: Batch) -> Batch:
        """Evaluate one point, for one data row only. Any failure raises EvaluationAbortError."""
        self.skips_failures = False
        outputs, reasons = self._resample_curves(*self.engine.evaluate_batch(batch, 0, strict=True))
        if not self.model.per_row_columns:
            outputs = self.add_derived_outputs(batch, outputs)
        return self._apply_failure_policy(batch, dict(outputs), reasons, tolerate=False)

    def add_derived_outputs(self, batch: Batch, outputs: Batch) -> dict[str, Array]:
        outputs = self.curves.add_axes(outputs)
        if self._shapes is None or None in self._shapes.values():
            self._shapes = {name: y.shape[:-1] for name, y in outputs.items()}
            if self._derived:
                self._derived.check_shapes({**self.binding.inputs, **self._shapes})
            self.curves.check_shapes(self.output_shapes or {})
        derived = self._derived.evaluate({**batch, **outputs}, 0) if self._derived else {}
        return {**outputs, **derived}

    def _apply_failure_policy(
        self, batch: Batch, outputs: dict[str, Array], reasons: Mapping[int, str], *, tolerate: bool
    ) -> dict[str, Array]:
        size = get_batch_size(batch)
        failed = np.zeros(size, dtype=bool)
        failed[list(reasons)] = True
        for y in () if tolerate else outputs.values():
            if not (finite := np.isfinite(y)).all():
                failed |= ~finite.reshape(-1, size).all(axis=0)
        if not failed.any():
            if self.skips_failures:
                self.failures.record_batch(batch, failed, "")
            return outputs
        index = int(failed.argmax())
        reason = reasons.get(index) or _describe_non_finite(outputs, index)
        if not (tolerate or self.skips_failures):
            self.failures.count += 1
            raise EvaluationAbortError({name: x[..., index] for name, x in batch.items()}, reason)
        self.failures.record_batch(batch, failed, reason)
        return {name: np.where(failed, np.nan, y) for name, y in outputs.items()}


def _reshape_by_row(name: str, y: Array, row_count: int) -> Array:
    if y.ndim > 1:
        raise RunError(f"the model runs once for each data row, so {name} must be one number")
    return y.reshape(row_count, -1)


def _describe_non_finite(outputs: Batch, index: int) -> str:
    name = next(name for name, y in outputs.items() if not np.isfinite(y[..., index]).all())
    is_nan = np.isnan(outputs[name][..., index]).any()
    return f"the output {name} is {'NaN' if is_nan else 'infinite'}"
