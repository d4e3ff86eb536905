"""`mc run` within `max_evaluations`: an emulator, with plain sampling as its check and fallback.

Some runs follow one scrambled Sobol' sequence of the inputs, and so are a sample in their own
right. Their share grows with the emulator's error on them, up to all.
"""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from functools import partial
from math import ceil, hypot, inf

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.estimate import compute_z_critical
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.algorithms.sampling.samplers import SobolSequenceSampler
from numeth_cli.algorithms.sampling.sources import SampleSource
from numeth_cli.algorithms.surrogates.active_learning import StopReason
from numeth_cli.arrays import Array, Batch, get_batch_size
from numeth_cli.errors import RunError
from numeth_cli.names import strip_index
from numeth_cli.studies.common.curves import average_curves, drop_curves, limit_point_count
from numeth_cli.studies.common.emulation.emulator import Emulator, Goal
from numeth_cli.studies.common.emulation.fallback import (
    MAX_POOR_TRAINING_COUNT,
    prefers_direct_estimate,
)
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.common.sampling.fields import iter_output_paths
from numeth_cli.studies.mc_run.error_estimation import compute_path_statistics
from numeth_cli.studies.mc_run.execution import MonteCarloExecution, MonteCarloOutcome
from numeth_cli.studies.mc_run.plan import MonteCarloPlan
from numeth_cli.studies.mc_run.validation import check_names
from numeth_cli.studies.study import Context

_MIN_INITIAL_COUNT = 10  # Or twice the number of inputs plus two.
_MIN_SAMPLE_SHARE = 0.25
_POOR_ERROR = 0.4  # The relative cross-validation error at which all runs are sampled.
_MAX_NEGLIGIBLE_NOISE = 0.05  # Of a seeded model, relative to the output's standard deviation.
_MIN_FALLBACK_COUNT = 10
_FALLBACK_MARGIN = 1.5  # Sobol' points are more precise than their stated, independent errors.
_ANCHOR_COUNT, _TAIL_ANCHOR_COUNT, _MAX_CENTRAL_TAIL = 2**12, 2**14, 0.01
_MAX_DETAILED_OUTPUTS = 8  # Beyond these, only the outputs' values guide the runs.
_CRASH_POINT_COUNT, _CRASH_REGION_COUNT = 2**11, 100
_MEAN_SHARE = 0.5
_CONVERGENCE_SAMPLES = 2**14
_TOLERANCE_SHARE = 0.8  # Of a tolerance; the rest is left to sampling the emulator.
_NEGLIGIBLE_FRACTION = 1 / 3  # Of the errors that runs do not reduce.


def run_within_budget(plan: MonteCarloPlan, context: Context) -> MonteCarloOutcome:
    emulator = plan.emulator
    assert emulator
    goal = _StatisticsGoal(plan, context)
    initial_design = None
    count = max(_MIN_INITIAL_COUNT, 2 * plan.model_dimension + 2)
    # Otherwise the emulator completes the reused runs, or refuses the budget before any run.
    if not plan.spec.reuse and plan.evaluator.budget.remaining >= _MIN_FALLBACK_COUNT:
        count = emulator.batch_size * ceil(count / emulator.batch_size)
        initial_design = goal.draw_sample(int(min(count, plan.evaluator.budget.remaining)), set())
    stop_reason = emulator.train_surrogate(goal, initial_design=initial_design or None)
    outcome = _sample_emulator(_substitute_emulator(plan), context)
    unresolved = _find_unresolved_paths(plan, outcome, goal.relative_errors)
    count = goal.sample_count
    if stop_reason != StopReason.CONVERGED and goal.is_poor:
        count += int(min(plan.evaluator.budget.remaining, plan.spec.samples))
    # Runs at other settings than those requested are no sample of the inputs.
    if count < _MIN_FALLBACK_COUNT or plan.evaluator.engine.has_changed_settings:
        return _bound_unresolved_events(plan, outcome, unresolved)
    return _apply_fallback(outcome, _run_plain_sample(plan, context, goal, count), unresolved)


class _StatisticsGoal(Goal):
    def __init__(self, plan: MonteCarloPlan, context: Context) -> None:
        self._plan, self._context = plan, context
        self.create_sampler = partial(
            SobolSequenceSampler, SampleSource(plan.space), partial(context.create_rng, "runs")
        )
        self.sample_count = 0  # The leading points of the sequence, all of which have been run.
        self.relative_errors: dict[str, float] = {}

    @property
    def is_poor(self) -> bool:
        is_seeded = self._plan.evaluator.model.is_stochastic
        limit = _MAX_NEGLIGIBLE_NOISE if is_seeded else _POOR_ERROR
        return max(self.relative_errors.values()) > limit

    def draw_sample(self, size: int, known: set[object]) -> Batch:
        """Continue the sequence until `size` points are not among the `known` runs."""
        plan, start = self._plan, self.sample_count
        x = self.create_sampler(2).draw_points(start, start + size + _ANCHOR_COUNT)[0]
        rows: list[int] = []
        for index, key in enumerate(_iter_run_keys(plan, plan.space.to_batch(x))):
            if len(rows) == size:
                break
            self.sample_count += 1
            if plan.evaluator.model.is_stochastic or key not in known:
                rows.append(index)
                known.add(key)
        return plan.space.to_batch(x[rows]) if rows else {}

    def has_converged(self, emulator: Emulator) -> bool:
        plan = _substitute_emulator(self._plan)
        if not self.relative_errors:
            outputs = emulator.evaluator(emulator.sample_region(2), tolerate=True)
            check_names(plan.spec, plan.space.shapes, {k: y.shape[:-1] for k, y in outputs.items()})
        self.relative_errors = emulator.compute_relative_errors()
        if not plan.spec.precision:
            return False
        update = {"samples": _CONVERGENCE_SAMPLES, "precision": {}}
        trial = replace(plan, spec=plan.spec.model_copy(update=update), keep_count=0)
        try:
            outcome = _sample_emulator(trial, self._context)
        except RunError:  # An early emulator may show an adaptive proposal no point of the event.
            return False
        estimates = outcome.sampled.index_by_path()
        unresolved = _find_unresolved_paths(self._plan, outcome, self.relative_errors)
        for path, (atol, rtol) in plan.targets.items():
            tolerance = _TOLERANCE_SHARE * (atol + rtol * abs(estimates[path].value))
            extents = {k: max(t.below, t.above) for k, t in outcome.terms.get(path, {}).items()}
            error, others = extents.pop(ErrorSource.SURROGATE, inf), hypot(*extents.values())
            is_small = hypot(error, others) <= tolerance or error <= _NEGLIGIBLE_FRACTION * others
            if path in unresolved or not is_small:
                return False
        return True

    def describe_interim_result(self) -> str:
        emulator = self._plan.emulator
        assert emulator
        means = emulator.predict(emulator.sample_region())[0]
        return " ".join(
            f"The surrogate's mean of {name} is {means[name].mean():.3g}; its cross-validated "
            f"error is {100 * error:.2g}% of the standard deviation."
            for name, error in [*self.relative_errors.items()][:_MAX_DETAILED_OUTPUTS]
            if means[name].ndim == 1
        )

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        if self.is_poor and len(emulator.data.x) >= MAX_POOR_TRAINING_COUNT:
            return {}
        share = max(max(self.relative_errors.values()) / _POOR_ERROR, _MIN_SAMPLE_SHARE)
        new_count = len(emulator.data.x) - emulator.reused_count
        is_uninformative = not any(self.relative_errors.values())
        if self.is_poor or is_uninformative or self.sample_count < share * new_count:
            known = set(_iter_run_keys(self._plan, emulator.get_runs()[0]))
            if batch := self.draw_sample(size, known):
                return batch
        levels = self._plan.spec.quantiles
        is_central = all(min(p, 1 - p) >= _MAX_CENTRAL_TAIL for p in levels)
        count = _ANCHOR_COUNT if is_central and not self._plan.events else _TAIL_ANCHOR_COUNT
        anchors = emulator.sample_region(limit_point_count(count, emulator.original.curves))
        outputs = drop_curves(emulator.evaluator(anchors, tolerate=True), emulator.original.curves)
        summaries = {
            name: (np.nanmean(y), np.nanquantile(y, levels))
            for name, y in flatten_outputs(outputs).items()
        }
        compute_terms = partial(self._compute_terms, summaries)
        return emulator.select_points(
            size, anchors, compute_terms, mean_share=_MEAN_SHARE, space_filling_share=0
        )

    def _compute_terms(
        self, summaries: Mapping[str, tuple[float, Array]], batch: Batch, outputs: Batch
    ) -> list[Array]:
        """Return the terms whose means are the statistics under `precision`, or else all."""
        terms, scope = {}, {**batch, **outputs}
        for name, event in self._plan.events.items():
            hits = event.formula(scope) & (event.given(scope) if event.given else True)
            terms[f"probabilities.{name}"] = np.broadcast_to(hits, get_batch_size(batch))
        curves = [outputs[name] for name in self._plan.evaluator.curves.by_name]
        outputs = drop_curves(outputs, self._plan.evaluator.curves)
        if len(summaries) > _MAX_DETAILED_OUTPUTS:
            return [*terms.values(), *outputs.values(), *curves]
        defaults = [*terms.values(), *curves]
        for name, y in flatten_outputs(outputs).items():
            mean, quantiles = summaries[name]
            square, below = (y - mean) ** 2, [y <= q for q in quantiles]
            paths = iter_output_paths(name, len(quantiles))
            terms.update(zip(paths, [y, square, square, (y - mean) ** 3, *below], strict=True))
            defaults += [y, *below]
        targets = self._plan.targets
        if targets and targets.keys() <= terms.keys():
            return [terms[path] for path in targets]
        return defaults


def _substitute_emulator(plan: MonteCarloPlan) -> MonteCarloPlan:
    assert plan.emulator
    return replace(plan, evaluator=plan.emulator.evaluator, model=plan.emulator.evaluator)


def _sample_emulator(plan: MonteCarloPlan, context: Context) -> MonteCarloOutcome:
    """Include the error of the region in which the model is predicted to crash."""
    outcome, emulator = MonteCarloExecution(plan, context).run(), plan.emulator
    assert emulator
    if emulator.data.is_successful.all():
        return outcome
    batch, model = emulator.sample_region(_CRASH_POINT_COUNT), emulator.model
    outputs = emulator.evaluator.add_derived_outputs(batch, emulator.predict(batch)[0])
    masks = [
        ~model.predict_crashes(model.encode_inputs(batch)),
        np.ones(_CRASH_POINT_COUNT, dtype=bool),
        *model.sample_success(batch, _CRASH_REGION_COUNT, context.create_rng("crash regions")),
    ]
    request, terms = outcome.simulation.accumulator.request, dict(outcome.terms)
    with np.errstate(all="ignore"):
        nominal, unmasked, *samples = (
            compute_path_statistics(
                batch,
                outputs,
                mask.astype(float),
                request,
                plan.events,
                curves=plan.evaluator.curves,
            )
            for mask in masks
        )
    crash_count = int((~emulator.data.is_successful).sum())
    for path, value in nominal.items():
        deviations = np.array([sample[path] for sample in samples]) - value
        if np.isfinite(deviations).any():
            first = astuple(terms[path][ErrorSource.SURROGATE])
            # The sampled regions err to one side, so add the Poisson error of the region's effect.
            poisson_error = (unmasked[path] - value) / crash_count**0.5
            error = ErrorTerm.from_deviations(deviations, request.confidence).std_error
            second = astuple(ErrorTerm.from_std(hypot(error, poisson_error), request.confidence))
            total = ErrorTerm(*map(hypot, first, second, strict=True))
            terms[path] = terms[path] | {ErrorSource.SURROGATE: total}
    return replace(outcome, terms=terms)


def _iter_run_keys(plan: MonteCarloPlan, batch: Batch) -> Iterator[object]:
    """Yield for each point the values that reach the model."""
    fields = {k: each for k, each in plan.space.fields.items() if each.is_invertible and k in batch}
    batch = {**batch, **{name: each.to_coefficients(batch[name]) for name, each in fields.items()}}
    columns = [batch[name].T for name in plan.evaluator.input_names]
    for index in range(get_batch_size(batch)):
        yield tuple(tuple(x[index].tolist()) if x.ndim > 1 else x[index] for x in columns)


def _run_plain_sample(
    plan: MonteCarloPlan, context: Context, goal: _StatisticsGoal, count: int
) -> MonteCarloOutcome:
    """Estimate from the first `count` points of the sequence, running only those that are new."""
    emulator = plan.emulator
    assert emulator
    inputs, outputs = emulator.get_runs()
    rows_by_key: dict[object, list[int]] = {}
    for row, key in enumerate(_iter_run_keys(plan, inputs)):
        rows_by_key.setdefault(key, []).append(row)
    replicate_counts = dict.fromkeys(rows_by_key, 0)

    def evaluate_model(batch: Batch) -> dict[str, Array]:
        rows = np.full(get_batch_size(batch), -1)
        for index, key in enumerate(_iter_run_keys(plan, batch)):
            if matches := rows_by_key.get(key):
                rows[index] = matches[replicate_counts[key] % len(matches)]
                replicate_counts[key] += 1
        values = {name: y[..., rows] for name, y in outputs.items()}
        if (is_new := rows < 0).any():
            new_outputs = plan.evaluator({name: x[..., is_new] for name, x in batch.items()})
            for name, y in values.items():
                y[..., is_new] = new_outputs[name]
        values = emulator.evaluator.add_derived_outputs(batch, values)
        columns = np.array([*average_curves(values, plan.evaluator.curves).values()])
        is_valid = np.isfinite(columns).all(axis=0)
        return {name: np.where(is_valid, y, np.nan) for name, y in values.items()}

    spec = plan.spec.model_copy(update={"precision": {}, "importance": None})
    plain = replace(plan, spec=spec, model=evaluate_model, keep_count=0)
    return MonteCarloExecution(plain, context).run(goal.create_sampler(count))


def _find_unresolved_paths(
    plan: MonteCarloPlan, outcome: MonteCarloOutcome, relative_errors: Mapping[str, float]
) -> set[str]:
    """Return the estimates whose error the realizations cannot show.

    An output that never varied gives them no scale, and they take a seeded model's noise as normal.
    """
    is_seeded = plan.evaluator.model.is_stochastic
    constant = {name for name, error in relative_errors.items() if error == 0}
    noisy = {
        k for k, error in relative_errors.items() if is_seeded and error > _MAX_NEGLIGIBLE_NOISE
    }
    for name, formula in plan.spec.model.derived.items():
        for names in (constant, noisy):
            names.update([name] if names & formula.names else [])
    paths = {
        f"probabilities.{name}"
        for name, event in plan.events.items()
        if event.names & (constant | noisy)
    }
    for name in outcome.sampled.outputs:
        if strip_index(name) in noisy:
            paths.update([*iter_output_paths(name, len(plan.spec.quantiles))][1:])
    return paths


def _bound_unresolved_events(
    plan: MonteCarloPlan, outcome: MonteCarloOutcome, unresolved: set[str]
) -> MonteCarloOutcome:
    """Give those probabilities the binomial error of as many samples as there are runs."""
    assert plan.emulator
    count, terms = len(plan.emulator.data.x), dict(outcome.terms)
    for name, p in outcome.sampled.probabilities.items():
        if (path := f"probabilities.{name}") in unresolved:
            interval = estimate_probability(p.value * count, count, plan.spec.confidence)
            term = ErrorTerm.from_estimate(interval)
            terms[path] = terms[path] | {ErrorSource.SURROGATE: term}
    return replace(outcome, terms=terms)


def _apply_fallback(
    emulated: MonteCarloOutcome, plain: MonteCarloOutcome, unresolved: set[str]
) -> MonteCarloOutcome:
    """Take each estimate from `plain` if that is more precise, or refutes the emulator's."""
    candidates, sampled = plain.estimates.index_by_path(), plain.sampled.index_by_path()
    estimates, replacements = emulated.estimates.index_by_path(), {}
    z = compute_z_critical(plain.simulation.accumulator.request.confidence)
    for path in estimates:
        is_variance = path.startswith("outputs.") and path.endswith(".variance")
        key = path.removesuffix("variance") + "std" if is_variance else path  # These must agree.
        error = sampled[key].half_width / z / _FALLBACK_MARGIN
        if path in unresolved or prefers_direct_estimate(estimates[key], candidates[key], error):
            replacements[path] = candidates[path]
    curves = dict(emulated.curves)
    for name, statistics in plain.curves.items():
        errors = statistics.errors[ErrorSource.SAMPLING], curves[name].errors[ErrorSource.SURROGATE]
        is_better = (
            0 < np.linalg.norm(errors[0][0]) < _FALLBACK_MARGIN * np.linalg.norm(errors[1][0])
        )
        path = f"outputs.{name}.mean"  # Of the curve's average.
        if is_better or path in replacements or f"outputs.{name}.std" in unresolved:
            curves[name], replacements[path] = statistics, candidates[path]
    return replace(emulated, fallback_estimates=replacements, curves=curves)
