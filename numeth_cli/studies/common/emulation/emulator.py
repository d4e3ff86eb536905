"""Active learning of a model's outputs towards a study's goal, within the budget."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf

import numpy as np

from numeth_cli.algorithms.probability.sequences import Sobol
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.active_learning import (
    CrashModel,
    StopReason,
    TrainingData,
    run_active_learning,
)
from numeth_cli.algorithms.surrogates.component import Component
from numeth_cli.algorithms.surrogates.focused_kriging import FocusedKriging, count_local_runs
from numeth_cli.algorithms.surrogates.goal_acquisition import (
    MAX_ANCHOR_COUNT,
    select_variance_reducing_points,
)
from numeth_cli.algorithms.surrogates.gp.fitting import MAX_POINTS
from numeth_cli.algorithms.surrogates.kriging import encode_features
from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging
from numeth_cli.arrays import Array, Batch, Matrix
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.forecast import RuntimeForecast
from numeth_cli.names import strip_index
from numeth_cli.studies.common.emulation.low_fidelity import LowFidelitySource
from numeth_cli.studies.common.emulation.model import EmulatedModel, create_emulated_evaluator
from numeth_cli.studies.common.emulation.region import Region, select_columns
from numeth_cli.studies.common.emulation.spec import EmulationSpec
from numeth_cli.studies.common.emulation.training_runs import TrainingRuns
from numeth_cli.studies.study import Context

# From a batch and the outputs there, derived ones included, to terms of shape (..., points).
type TermFunction = Callable[[Batch, Batch], Sequence[Array]]

_MAX_STEP_SIZE = 256
_CONFIRMATION_SIZE = 5  # the runs of a step that follows convergence, in whole batches
_CANDIDATE_COUNT, _CANDIDATE_TAIL = 160, 3e-4
_SPACE_FILLING_SHARE = 0.2  # of the runs that `select_points` returns
_MAX_STANDARDIZED_ERROR = 3.0  # RMS, of the predictions of a step's runs, for convergence to count


class Goal:
    """What a study needs from the emulator. By default, accuracy in the whole region."""

    growth = 0.15  # a step adds this fraction of the runs so far, in whole batches
    required_steps = 2  # the consecutive steps in which `has_converged` must hold

    def has_converged(self, emulator: Emulator) -> bool:
        """Called once after every fit, the last included."""
        return False

    def describe_interim_result(self) -> str:
        """Return a sentence on the estimate at the last `has_converged`, for `runs show`."""
        return ""

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        """Return up to `size` points at which to run the model; none to stop."""
        return emulator.select_points(size, mean_share=0.5)


class Emulator:
    """A surrogate of the outputs of `original`. Create it in `prepare`, and train it in `run`.

    `outputs` names what the study needs, derived outputs included; other names are ignored.
    With `reproduces_noise`, the emulator of a seeded model adds the learnt noise to its outputs.
    """

    model: EmulatedModel  # these two are replaced by every fit
    evaluator: Evaluator

    def __init__(
        self,
        spec: EmulationSpec,
        context: Context,
        original: Evaluator,
        region: Region,
        outputs: Collection[str] | None = None,
        *,
        reproduces_noise: bool = False,
    ) -> None:
        self.original, self.region, self.batch_size = original, region, spec.batch
        self.stop_reason = StopReason.MAX_EVALUATIONS
        self._context, self._required_names = context, _resolve_names(original, outputs)
        self._is_stochastic = reproduces_noise and original.model.is_stochastic
        self._low_fidelity: LowFidelitySource | None = None
        if spec.low_fidelity:
            self._low_fidelity = LowFidelitySource(spec.low_fidelity, original, context)
        self._success: Component | None = None
        self._kriging: MultiOutputKriging | None = None

    @cached_property
    def runs(self) -> TrainingRuns:
        """Created at first use, since the runs under `reuse` are loaded after `prepare`."""
        rng, low = self._context.create_rng("emulator design"), self._low_fidelity
        is_excluded = low.is_own_run if low and low.spec.model is None else None
        return TrainingRuns(
            self.original,
            self.region,
            self._required_names,
            rng,
            is_excluded,
            self._context.random_fields,
        )

    def train_surrogate(
        self,
        goal: Goal | None = None,
        *,
        max_evaluations: float = inf,
        initial_design: Batch | int | None = None,
        tolerate: bool = False,
    ) -> StopReason:
        """Run the model until `goal` converges, the budget ends or `max_evaluations` are added.

        The first call starts with `initial_design`, or with that many Sobol' points less the
        reused runs in the region. A later call continues, after running a given batch.
        `tolerate` accepts crashes under any `on_failure`.
        """
        runs = self.runs
        max_count = min(len(runs.data.x) + max_evaluations, MAX_POINTS)

        def get_remaining() -> float:
            return min(self.original.budget.remaining, max_count - len(runs.data.x))

        def evaluate(x: Matrix) -> tuple[Matrix, Matrix]:
            y = runs.evaluate_points(x, tolerate=tolerate)
            progress_bar.add_completed(len(x))
            return runs.data.x[len(runs.data.x) - len(x) :], y

        runs.require_enough_runs(get_remaining())
        x = runs.data.x[:0]
        if not isinstance(initial_design, int | None):
            x = runs.encode_points(initial_design)[: int(get_remaining())]
        elif self._kriging is None:
            x = runs.draw_initial_design(initial_design, self.batch_size, get_remaining())
        with self._context.track_progress("Runs", get_remaining()) as progress_bar:
            # After reused runs, even the design continues a campaign, one batch at a time.
            size = self.batch_size if runs.reused_count and self.batch_size > 1 else len(x) or 1
            for start in range(0, len(x), size):
                evaluate(x[start : start + size])
            while (missing_count := runs.min_count - int(runs.data.is_successful.sum())) > 0:
                count = int(min(max(missing_count, self.batch_size), get_remaining()))
                x = runs.draw_design_points(count)
                runs.require_enough_runs(len(x))
                evaluate(x)
            runs.require_enough_runs(get_remaining())
            _, self.stop_reason = run_active_learning(
                _GoalStrategy(self, goal or Goal(), self._context.forecast),
                evaluate,
                self.data,
                batch_size=_MAX_STEP_SIZE,
                get_remaining_evaluations=get_remaining,
            )
        # A mesh's error is estimated once, so only at the points of the study's final statistics.
        self._set_model(replace(self.model, inherits_errors=True))
        return self.stop_reason

    @property
    def data(self) -> TrainingData:
        """All runs in order, the `reused_count` reused ones first, with encoded inputs."""
        return self.runs.data

    @property
    def reused_count(self) -> int:
        return self.runs.reused_count

    def get_runs(self) -> tuple[Batch, Batch]:
        """Return the inputs that reach the model, and its outputs, which are NaN after a crash."""
        runs = self.runs
        return runs.input_codec.decode(runs.data.x.T), runs.output_codec.decode(runs.data.y.T)

    def predict_held_out(self) -> Batch:
        """Return the leave-one-out predictions of the outputs of `get_runs`."""
        predictions = np.full(self.data.y.T.shape, np.nan)
        predictions[:, self.data.is_successful] = self.model.kriging.predict_held_out()
        return self.model.output_codec.decode(predictions)

    def compute_relative_errors(self) -> dict[str, float]:
        """Return each output's leave-one-out RMSE over its standard deviation in the runs."""
        errors, outputs = {}, self.get_runs()[1]
        for name, predicted in self.predict_held_out().items():
            rows = ~np.isnan(np.atleast_2d(predicted)[0])
            y = outputs[name][..., rows]
            rmse, std = compute_rms((y - predicted[..., rows]).ravel()), y.std(axis=-1)
            errors[name] = rmse / compute_rms(std.ravel()) if np.ptp(y, axis=-1).any() else 0.0
        return errors

    def predict(self, batch: Batch) -> tuple[Batch, Batch]:
        """Return the mean and standard deviation of the outputs that are not derived."""
        mean, std = self.model.kriging.predict(self.model.encode_inputs(batch))
        return self.model.decode_outputs(mean), self.model.decode_outputs(std)

    def set_focus(self, batch: Batch) -> bool:
        """From the next fit on, model the vicinity of `batch` separately, given enough runs."""
        min_count = 2 * count_local_runs(len(self.runs.factors))
        if self.runs.row_columns or self.data.is_successful.sum() < min_count:
            return False
        assert self._kriging is not None
        self._kriging = FocusedKriging.from_kriging(self._kriging, self.model.encode_inputs(batch))
        return True

    def sample_region(self, count: int = MAX_ANCHOR_COUNT) -> Batch:
        """Return Sobol' points of the region, which differ from step to step."""
        rng = self._context.create_rng("emulator anchors", len(self.data.x))
        unit = Sobol(self.region.dimension + 1, rng).generate_points(0, count)
        return self.region.from_unit(unit[:, :-1])

    def select_points(
        self,
        size: int,
        anchors: Batch | None = None,
        compute_terms: TermFunction | None = None,
        *,
        candidates: Batch | None = None,
        mean_share: float = 0.0,
        space_filling_share: float = _SPACE_FILLING_SHARE,
    ) -> Batch:
        """Return up to `size` new points, spread out, that most reduce the terms' variance.

        The points come from `anchors`, by default the region, and up to a thousand `candidates`.
        The default terms are the outputs; multiply terms by the anchors' weights, if any.
        `mean_share` of the priority goes to the terms' means over the anchors, and the rest to
        their values. `space_filling_share` of all runs continue the initial Sobol' design.
        """
        model, run_count = self.model, len(self.data.x)
        anchors = self.sample_region() if anchors is None else anchors
        counts = [int(space_filling_share * count) for count in (run_count, run_count + size)]
        filling = self.runs.draw_design_points(counts[1] - counts[0])
        rng = self._context.create_rng("emulator candidates", run_count)
        if candidates is None:  # arcsine-distributed, since runs near the boundary constrain a fit
            angles = np.pi / 2 * rng.random((_CANDIDATE_COUNT, self.region.dimension + 1))
            unit = np.clip(np.sin(angles) ** 2, _CANDIDATE_TAIL, 1 - _CANDIDATE_TAIL)
            candidates = self.runs.to_points(unit)
        x, extra = map(self.runs.encode_points, (anchors, candidates))
        extra = extra[:MAX_ANCHOR_COUNT]
        known = {row.tobytes() for row in model.select_factors(self.data.x)}

        def evaluate_terms(y: Matrix) -> Sequence[Array]:
            outputs = self.evaluator.add_derived_outputs(anchors, model.decode_outputs(y))
            return compute_terms(anchors, outputs) if compute_terms else list(outputs.values())

        def is_allowed(points: Matrix) -> Array:
            is_new = [self.original.model.is_stochastic or p.tobytes() not in known for p in points]
            return is_new & np.isfinite(points).all(axis=1) & ~model.predict_crashes(points)

        # A crashed run counts as pending, or its variance would attract every batch.
        crashed = self.data.x[~self.data.is_successful][-_MAX_STEP_SIZE:]
        with np.errstate(all="ignore"):
            indices = select_variance_reducing_points(
                model.kriging,
                model.select_factors(x),
                evaluate_terms,
                size - len(filling),
                rng,
                candidates=model.select_factors(extra),
                pending=model.select_factors(np.vstack([crashed, filling])),
                is_allowed=is_allowed,
                row_count=model.row_count,
                mean_share=mean_share,
            )
        chosen = np.vstack([x, extra])[indices]
        return self.runs.input_codec.decode(np.vstack([chosen, filling]).T)

    def fit(self, *, is_final: bool) -> None:
        runs = self.runs
        x, rows = select_columns(runs.data.x, runs.factor_columns), runs.data.is_successful
        kriging = self._kriging or self._create_kriging()
        self._kriging = kriging.fit(x[rows], self.data.y[rows], is_final=is_final)
        if not rows.all():
            # Unlike the nearest run, a process ignores irrelevant inputs and random crashes.
            success = self._success or Component(
                runs.factors, selects_scales=False, selects_structure=False
            )
            self._success = success.fit(x, np.where(rows, 1.0, -1.0), None)
        model = EmulatedModel(
            self._kriging,
            CrashModel(encode_features(runs.factors, x), rows),
            self._success.model if self._success else None,
            runs.input_codec,
            runs.factor_columns,
            runs.output_codec,
            runs.row_columns,
            masks_crashes=self.original.skips_failures,
            original=self.original.model,
            example_outputs=runs.example_outputs,
            inherits_errors=False,
            is_stochastic=self._is_stochastic,
        )
        self._set_model(model)

    def _set_model(self, model: EmulatedModel) -> None:
        seed = int(self._context.create_rng("emulator noise").integers(2**62))
        self.model = model
        self.evaluator = create_emulated_evaluator(model, self.original, self._required_names, seed)

    def _create_kriging(self) -> MultiOutputKriging:
        runs, low_runs = self.runs, None
        if self._low_fidelity:  # on the same sequence, so that the two models share points
            codecs = runs.input_codec, runs.output_codec
            x, y = self._low_fidelity.load_runs(runs.generate_design, *codecs)
            low_runs = select_columns(x, runs.factor_columns), y
        return MultiOutputKriging(runs.factors, runs.output_codec.sizes, low_runs)


@dataclass
class _GoalStrategy:
    emulator: Emulator
    goal: Goal
    forecast: RuntimeForecast
    converged_steps: int = 0
    pending_count: int = 0  # of the runs since the last fit

    def fit(self, data: TrainingData, *, is_final: bool) -> None:
        if self.pending_count and self._was_overconfident(data):
            self.converged_steps = 0
        self.emulator.fit(is_final=is_final)

    def has_converged(self) -> bool:
        is_converged = self.goal.has_converged(self.emulator)
        self.forecast.interim_result = self.goal.describe_interim_result()
        self.converged_steps = self.converged_steps + 1 if is_converged else 0
        return self.converged_steps >= self.goal.required_steps

    def select_batch(self, data: TrainingData, size: int) -> Matrix:
        batch_size = self.emulator.batch_size
        step_size = batch_size * max(1, int(self.goal.growth * len(data.x) / batch_size))
        if self.converged_steps:
            step_size = min(step_size, batch_size * ceil(_CONFIRMATION_SIZE / batch_size))
        batch = self.goal.select_batch(self.emulator, min(size, step_size))
        x = self.emulator.runs.encode_points(batch)[:size] if batch else data.x[:0]
        self.pending_count = len(x)
        return x

    def _was_overconfident(self, data: TrainingData) -> bool:
        """Whether the latest runs contradict the fit that preceded them."""
        model, rows = self.emulator.model, np.flatnonzero(data.is_successful)
        rows = rows[rows >= len(data.x) - self.pending_count]
        mean, std = model.kriging.predict(model.select_factors(data.x[rows]), noisy=True)
        errors = data.y[rows].T - mean
        return bool(np.sum((errors / (std + 1e-150)) ** 2) > _MAX_STANDARDIZED_ERROR**2 * mean.size)


def _resolve_names(evaluator: Evaluator, outputs: Collection[str] | None) -> set[str] | None:
    """Return `outputs` and all the names on which the derived ones among them depend."""
    if outputs is None:
        return None
    names = set(map(strip_index, outputs))
    for name, formula in reversed(evaluator.binding.spec.derived.items()):
        names |= formula.names if name in names else set()
    return names
