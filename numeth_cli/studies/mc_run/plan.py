"""Validation and set-up of `mc run`, before any evaluation."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from numeth_cli.algorithms.probability.sequences import MAX_HALTON_DIMENSION, MAX_SOBOL_DIMENSION
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.curve_statistics import count_buffered_curves
from numeth_cli.algorithms.sampling.samplers import make_sampler
from numeth_cli.algorithms.sampling.sources import SampleSource
from numeth_cli.errors import SpecError, raise_spec_errors, require_memory, suggest_choices
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.curves import count_curve_points, drop_curves
from numeth_cli.studies.common.outputs import (
    MAX_DEFAULT_CELL_COUNT,
    get_known_shapes,
    get_max_row_count,
    iter_scalar_names,
)
from numeth_cli.studies.common.sampling.batch_evaluation import Event, Model
from numeth_cli.studies.mc_run.spec import DEFAULT_ROW_COUNT, ConditionalSpec, RunSpec
from numeth_cli.studies.mc_run.validation import (
    OutputCheckingModel,
    check_control_names,
    check_names,
    iter_event_errors,
)
from numeth_cli.studies.study import Context

if TYPE_CHECKING:
    from numeth_cli.studies.common.emulation.emulator import Emulator

MAX_BOOTSTRAP_WORK = 10**10
_MIN_PLAIN_SAMPLES = 10  # For a budget that is too small for a surrogate of so many inputs.


@dataclass(frozen=True)
class MonteCarloPlan:
    spec: RunSpec  # With the `samples` and `sampler` that `max_evaluations` implies.
    space: InputSpace
    evaluator: Evaluator
    model: Model  # The evaluator, checking the spec's names once they can be checked.
    control: Evaluator | None
    source: SampleSource | None  # None until a mixture has been fitted to the model.
    events: dict[str, Event]
    strata: dict[int, int]
    row_count: float  # Of samples.csv.
    keep_count: float  # Points to retain in memory.
    max_kept_values: float  # The same limit in values, since the outputs may not be known yet.
    emulator: Emulator | None

    @property
    def targets(self) -> dict[str, tuple[float, float]]:
        return {path: (t.atol or 0, t.rtol or 0) for path, t in self.spec.precision.items()}

    @property
    def control_count(self) -> int:
        block = self.spec.control_variate
        return (block.samples or 0) if block else 0

    @property
    def model_dimension(self) -> int:
        return _count_model_inputs(self.space, self.evaluator)


def prepare(spec: RunSpec, context: Context) -> MonteCarloPlan:
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    context.register_input_space(space)
    if not spec.inputs:
        raise SpecError("needs at least one input", "inputs")
    events = {
        name: Event(e.event, e.given) if isinstance(e, ConditionalSpec) else Event(e)
        for name, e in spec.probabilities.items()
    }
    referenced_names = {name for event in events.values() for name in event.names}
    evaluator = context.create_evaluator(spec.model, space.shapes, used_elsewhere=referenced_names)
    outputs, check = (
        get_known_shapes(evaluator.output_shapes),
        partial(check_names, spec, space.shapes),
    )
    if outputs is not None:
        check(outputs)
    elif evaluator.output_shapes is not None:
        shapes = {**space.shapes, **evaluator.output_shapes}
        raise_spec_errors(list(iter_event_errors(spec, shapes)))
    spec, emulator = _plan_within_budget(spec, space, evaluator, context)
    control = None
    if spec.control_variate:
        control_model, key = spec.control_variate.model, "control_variate.model"
        control = context.create_evaluator(
            control_model, space.shapes, key, used_elsewhere=referenced_names, counted=False
        )
        if (control_outputs := get_known_shapes(control.output_shapes)) is not None:
            check_control_names(spec, outputs, control_outputs)
    limit = {"sobol": MAX_SOBOL_DIMENSION, "halton": MAX_HALTON_DIMENSION}.get(spec.sampler)
    if limit and space.dimension + bool(spec.importance) > limit:
        raise SpecError(f"takes at most {limit:,} varying inputs: use lhs", "sampler")
    scalars = drop_curves(outputs or {}, evaluator.curves)
    width = space.dimension + len(list(iter_scalar_names(scalars or {"y": ()})))
    if curve_size := count_curve_points(evaluator.curves):
        count = max(
            count_buffered_curves(curve_size, spec.quantiles), 2 * prod(spec.strata.values())
        )
        require_memory(8 * curve_size * min(count, spec.samples), "the curves", "quantiles")
        width += curve_size * (spec.keep_samples is not None)
    is_inexpensive = evaluator.is_inexpensive or emulator is not None
    limits = _compute_retention_limits(spec, width, is_inexpensive=is_inexpensive)
    eagerly = not (evaluator.is_inexpensive or evaluator.skips_failures)
    model: Model = evaluator if outputs else OutputCheckingModel(evaluator, check, eagerly=eagerly)
    source: SampleSource | None = SampleSource(space)
    if spec.importance:
        from numeth_cli.studies.mc_run.importance import build_explicit_proposal

        source = build_explicit_proposal(spec.importance, space)
    strata = _resolve_strata(spec, space)
    return MonteCarloPlan(
        spec, space, evaluator, model, control, source, events, strata, *limits, emulator
    )


def _plan_within_budget(
    spec: RunSpec, space: InputSpace, evaluator: Evaluator, context: Context
) -> tuple[RunSpec, Emulator | None]:
    """Return the spec to sample by, and an emulator if `max_evaluations` calls for one."""
    budget = evaluator.budget
    if spec.max_evaluations is None or not (space.dimension or spec.reuse):
        return spec, None
    strata, streams = _resolve_strata(spec, space), partial(context.create_rng, "samples")
    sampler = make_sampler(spec.sampler, SampleSource(space), spec.samples, streams, strata)
    has_search = spec.importance is not None and isinstance(spec.importance.proposal, str)
    is_affordable = sampler.steps * sampler.layout.cells <= budget.limit
    if is_affordable and not (budget.is_small and has_search):
        return spec, None
    if spec.control_variate:
        message = "needs `samples` within max_evaluations; for a surrogate, use low_fidelity"
        raise SpecError(message, "control_variate")
    min_training_count = _count_model_inputs(space, evaluator) + 2
    if _MIN_PLAIN_SAMPLES <= budget.limit < min_training_count and not spec.reuse:
        update = {"samples": budget.limit, "sampler": "random", "strata": {}, "importance": None}
        return spec.model_copy(update=update), None
    from numeth_cli.studies.common.emulation.emulator import Emulator
    from numeth_cli.studies.common.emulation.region import Region

    return spec, Emulator(spec, context, evaluator, Region.from_space(space), reproduces_noise=True)


def _count_model_inputs(space: InputSpace, evaluator: Evaluator) -> int:
    return sum(len(space.get_columns(name)) for name in evaluator.input_names)


def _resolve_strata(spec: RunSpec, space: InputSpace) -> dict[int, int]:
    strata = {}
    for name, count in spec.strata.items():
        if name not in space.names:
            hint = suggest_choices(name, space.names)
            raise SpecError(f"{name!r} is not a varying scalar input; {hint}", ("strata", name))
        column = space.names.index(name)
        # One variable selects a table's row, for all of its columns.
        column = next((j.columns[0] for j in space.joint_rows if column in j.columns), column)
        strata[column] = count
    return strata


def _compute_retention_limits(
    spec: RunSpec, width: int, *, is_inexpensive: bool
) -> tuple[float, float, float]:
    rows: float = float("inf")
    if isinstance(spec.keep_samples, int):
        rows = spec.keep_samples
    elif spec.keep_samples is None:
        rows = min(get_max_row_count(width), DEFAULT_ROW_COUNT if is_inexpensive else rows)
    key, keep_count = "keep_samples", rows
    if spec.importance and spec.importance.resample:
        key, keep_count = "importance.resample", float("inf")
        require_memory(16 * width * spec.importance.resample, "resampling", key)
    if spec.bootstrap:
        key, keep_count = "bootstrap", float("inf")
        if spec.bootstrap * spec.samples > MAX_BOOTSTRAP_WORK:
            limit = f"samples times resamples may be at most {MAX_BOOTSTRAP_WORK:.0e}"
            raise SpecError(f"{limit}; with so many samples the plain intervals hold", key)
    # With `precision`, an expensive model is expected to stop well before `samples`.
    if is_inexpensive or not spec.precision:
        require_memory(32 * width * min(keep_count, spec.samples), "keeping the samples", key)
    is_default = key == "keep_samples" and spec.keep_samples is None
    return rows, keep_count, MAX_DEFAULT_CELL_COUNT if is_default else float("inf")
