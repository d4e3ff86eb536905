"""The failure probability by sampling, of the model itself or of its emulator."""

from dataclasses import astuple, dataclass, replace
from math import hypot, inf
from typing import NoReturn

import numpy as np
from scipy.special import ndtr

from numeth_cli.algorithms.probability.error_sources import (
    ErrorSource,
    ErrorTerm,
    add_error_terms,
    compute_irreducible_error,
    find_dominant_source,
)
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.reliability.auto import AutoStep, SamplingResult
from numeth_cli.algorithms.reliability.design_points import (
    DesignPointSearchResult,
    find_design_points,
)
from numeth_cli.algorithms.reliability.guided_sampling import estimate_guided_probability
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.methods import compute_confidence_interval, run_sampling
from numeth_cli.algorithms.reliability.model_error import FailureRegion, compute_failure_masses
from numeth_cli.algorithms.reliability.population import POPULATION_SIZE, Population
from numeth_cli.algorithms.surrogates.accuracy import Z_95
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import RunError
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.fallback import evaluate_directly, prefers_direct_estimate
from numeth_cli.studies.mc_reliability.failure_model import FailureModel
from numeth_cli.studies.mc_reliability.goal import FailureGoal
from numeth_cli.studies.mc_reliability.spec import ReliabilitySpec
from numeth_cli.studies.study import Context

_PILOT_COV = 0.1  # Before a target under half of this, a pilot measures the other errors.
_IRREDUCIBLE_ERROR_FRACTION = 0.25  # A smaller error adds under 3% to one that is irreducible.
_KRIGING_RUN_COUNT = 500
# `auto` judges the emulator after this share of the budget, or this many runs if they are fewer.
_TRIAL_SHARE, _MAX_TRIAL_RUN_COUNT, _MIN_DIRECT_RUN_COUNT = 0.6, 200, 24
_MAX_DIRECT_COV = 0.5  # Of a small sample, whose own error estimate is unreliable beyond this.
_SMALL_SAMPLE_COUNT = 120  # An importance sample of this size may understate its error by half.
_RECENT_FIT_COUNT = 4
_EMULATOR_CALLS, _EMULATOR_SEARCH_CALLS = 300_000, 20_000
_EMULATOR_COV_FRACTION, _MAX_EMULATOR_COV = 0.3, 0.015  # Of `target_cov`, for sampling.
_EXPLORED_RADIUS = 5.0
_CRASH_REALIZATION_COUNT, _CRASH_QUANTILE = 100, 0.95


@dataclass(frozen=True)
class SamplingOutcome:
    result: SamplingResult
    probability: Estimate  # With every source of error.
    call_count: int
    error_count: int
    emulator: Emulator | None = None


def sample_model(spec: ReliabilitySpec, model: FailureModel, context: Context) -> SamplingOutcome:
    """Sample the model to `target_cov`, or until the other errors dominate that of sampling."""
    skips, target_cov = model.evaluator.skips_failures, spec.target_cov
    with context.track_progress("Evaluating") as progress:
        g = model.build_limit_state(model.get_method_budget(), progress.add_completed)
        # The other methods begin with a sample, which scales the margins at no extra cost.
        if spec.method == "importance":
            g.call_count += model.scale_comparisons(context.create_rng("scales"), g.budget // 5)

        def sample_to_target(cov: float, purpose: str) -> SamplingOutcome:
            result = run_sampling(
                spec.method, g, cov, context.create_rng(purpose), skips_errors=skips
            )
            return _complete_outcome(spec, model, g, result, context)

        is_inexact_and_expensive = model.max_error_calls and not model.evaluator.is_inexpensive
        if is_inexact_and_expensive and target_cov < _PILOT_COV / 4 and not spec.max_evaluations:
            pilot = sample_to_target(_PILOT_COV, "pilot")
            floor = _IRREDUCIBLE_ERROR_FRACTION * compute_irreducible_error(pilot.probability)
            if not pilot.probability.value or pilot.result.estimate.std_error <= floor:
                return pilot
            target_cov = max(target_cov, floor / pilot.probability.value)
        return sample_to_target(target_cov, "sampling")


def sample_emulator(
    spec: ReliabilitySpec, model: FailureModel, emulator: Emulator, context: Context
) -> SamplingOutcome:
    """Train `emulator` and sample it. `auto` samples the model instead if that is more precise."""
    goal = FailureGoal(model, spec.target_cov, context.create_rng("active kriging"))
    evaluator = model.evaluator
    remaining = evaluator.budget.remaining
    trial_count = int(min(_TRIAL_SHARE * remaining, _MAX_TRIAL_RUN_COUNT))
    has_fallback = spec.method == "auto" and spec.max_evaluations is not None
    if has_fallback and remaining - trial_count >= _MIN_DIRECT_RUN_COUNT:
        emulator.train_surrogate(goal, max_evaluations=trial_count, tolerate=True)
        if not goal.is_converged and _is_sampling_more_precise(model, emulator, goal):
            return _sample_directly(spec, model, emulator, goal, context)
    max_runs = _KRIGING_RUN_COUNT
    if spec.method == "active_kriging" and spec.max_evaluations:
        max_runs = spec.max_evaluations
    while True:
        if not goal.is_converged:
            emulator.train_surrogate(
                goal, max_evaluations=max_runs - evaluator.evaluations, tolerate=True
            )
        outcome = _estimate_on_emulator(spec, model, emulator, goal, context)
        # The final estimate has more realizations than the goal's, and may contradict it.
        p, details = outcome.probability, outcome.result.estimate.details
        is_short = hypot(*details.values()) > spec.target_cov * p.value > 0
        is_reducible = find_dominant_source(p) is ErrorSource.SURROGATE
        can_continue = evaluator.budget.remaining and evaluator.evaluations < max_runs
        if not (goal.is_converged and is_short and is_reducible and can_continue):
            return outcome
        goal.reset_convergence()


def _is_sampling_more_precise(model: FailureModel, emulator: Emulator, goal: FailureGoal) -> bool:
    """Compare the errors after the remaining runs, if the emulator's falls as 1/n in n runs."""
    count, trained_count = model.get_method_budget(), len(emulator.data.x)
    if count < _MIN_DIRECT_RUN_COUNT:
        return False
    final_count = min(trained_count + count, max(trained_count, _KRIGING_RUN_COUNT))
    surrogate_cov = goal.surrogate_cov * trained_count / final_count
    if goal.min_upper_bound > goal.history[-1][1]:
        surrogate_cov = inf
    direct_cov = goal.draw_classified_population().predict_cov(count)
    limit = _MAX_DIRECT_COV if count < _KRIGING_RUN_COUNT else inf
    return direct_cov <= min(surrogate_cov, limit)


def _sample_directly(
    spec: ReliabilitySpec,
    model: FailureModel,
    emulator: Emulator,
    goal: FailureGoal,
    context: Context,
) -> SamplingOutcome:
    """Spend the remaining runs on an importance sample, and return the better of two estimates."""
    evaluator, start = model.evaluator, len(emulator.data.x)

    def evaluate_margins(u: Matrix) -> Vector:
        batch = model.space.to_batch(model.space.from_normal(u))
        outputs = evaluate_directly(emulator, batch)
        progress.add_completed(len(u))
        margins = model.margin.root({**batch, **outputs}, len(u))
        return np.where(model.find_failed_runs(outputs, len(u)), np.nan, margins)

    count, rng = model.get_method_budget(), context.create_rng("direct sample")
    with context.track_progress("Sampling", count) as progress:
        estimate = estimate_guided_probability(
            goal.draw_classified_population,
            evaluate_margins,
            count,
            spec.target_cov,
            rng,
        )
    history = (*goal.list_estimates(), *((start + n, p, error) for n, p, error in estimate.history))
    emulator.train_surrogate(goal, max_evaluations=0, tolerate=True)
    emulated = _estimate_on_emulator(spec, model, emulator, goal, context)
    result = SamplingResult(
        replace(estimate, history=history), emulated.result.search, (AutoStep.SURROGATE_REJECTED,)
    )
    # The emulator carries the model's other errors, at no cost in runs.
    probability = _estimate_total_error(
        spec, replace(model, evaluator=emulator.evaluator), result, context, surrogate_factor=0
    )
    error = estimate.std_error * (1 + _SMALL_SAMPLE_COUNT / count)
    if not prefers_direct_estimate(emulated.probability, probability, error):
        return emulated
    if emulated.probability.low <= probability.high:  # The last fit may have found another mode.
        probability = replace(probability, high=max(probability.high, emulated.probability.value))
    crash_count = max(emulated.error_count, estimate.undefined_probability > 0)
    if estimate.undefined_probability > estimate.std_error and not evaluator.skips_failures:
        _raise_for_crashes(model, crash_count, estimate.undefined_probability)
    return SamplingOutcome(result, probability, evaluator.evaluations, crash_count, emulator)


def _estimate_on_emulator(
    spec: ReliabilitySpec,
    model: FailureModel,
    emulator: Emulator,
    goal: FailureGoal,
    context: Context,
) -> SamplingOutcome:
    emulated = replace(model, evaluator=emulator.evaluator)
    g, rng = emulated.build_limit_state(_EMULATOR_CALLS), context.create_rng("sampling")
    cov = min(_EMULATOR_COV_FRACTION * spec.target_cov, _MAX_EMULATOR_COV)
    result = run_sampling("auto", g, cov, rng)
    estimate = result.estimate
    crash_count = int((~emulator.data.is_successful).sum())
    crash_probability = _estimate_crash_probability(model, emulator, rng) if crash_count else 0.0
    estimate = replace(
        estimate,
        method="active_kriging",
        counts=None,
        screening_count=goal.plain_draw_count,
        undefined_probability=crash_probability,
        min_upper_bound=max(
            estimate.min_upper_bound,
            0 if estimate.value else _bound_probability(emulator, goal, result),
        ),
    )
    result = SamplingResult(estimate, result.search or _find_design_points(g, result, rng))
    probability = _estimate_total_error(spec, emulated, result, context, goal.error_factor)
    if not goal.is_converged:
        probability = _cover_recent_fits(probability, goal)
    tolerance = max(probability.std_error, spec.target_cov * probability.value)
    if not model.evaluator.skips_failures and crash_probability > tolerance:
        _raise_for_crashes(model, crash_count, crash_probability)
    sources = probability.error_sources or {}
    details = {f"{name}_error": sources.get(name, 0.0) for name in ("sampling", "surrogate")}
    history = (
        *goal.list_estimates()[:-1],
        (len(emulator.data.x), probability.value, probability.std_error),
    )
    result = replace(result, estimate=replace(estimate, details=details, history=history))
    return SamplingOutcome(result, probability, len(emulator.data.x), crash_count, emulator)


def _cover_recent_fits(probability: Estimate, goal: FailureGoal) -> Estimate:
    """Extend the interval to the latest fits' estimates, since no run has tested the last fit."""
    steps = [*zip(goal.history, goal.sampling_errors, strict=True)][-_RECENT_FIT_COUNT:-1]
    # A difference that sampling explains is no evidence against the fit.
    low = min([probability.low, *(p + 3 * noise for (_, p, _), noise in steps)])
    high = max([probability.high, *(p - 3 * noise for (_, p, _), noise in steps)])
    high = min(max(high, goal.min_upper_bound), 1.0)
    # The standard error grows with the interval, so that the result does not count as converged.
    excess = max(high - probability.high, probability.low - low) / Z_95
    term = {ErrorSource.SURROGATE: ErrorTerm(excess, 0.0, 0.0)}
    return replace(add_error_terms(probability, term), low=low, high=high)


def _complete_outcome(
    spec: ReliabilitySpec,
    model: FailureModel,
    g: LimitState,
    result: SamplingResult,
    context: Context,
) -> SamplingOutcome:
    is_significant = result.estimate.undefined_probability > result.estimate.std_error
    if g.error_count and is_significant and not model.evaluator.skips_failures:
        if model.evaluator.budget.remaining:
            g.margin(g.error_points[:1], False)  # Raises the model's own error.
        _raise_for_crashes(model, g.error_count, result.estimate.undefined_probability)
    probability = _estimate_total_error(spec, model, result, context)
    return SamplingOutcome(result, probability, g.call_count, g.error_count)


def _raise_for_crashes(model: FailureModel, count: int, probability: float) -> NoReturn:
    raise RunError(
        f"the model failed in {count:,} runs, in a region of probability up to "
        f"{probability:.2g}: {model.evaluator.failures.example or 'an output is NaN'}. "
        "With `execution: {on_failure: skip}`, the interval counts that region as failure"
    )


def _estimate_total_error(
    spec: ReliabilitySpec,
    model: FailureModel,
    result: SamplingResult,
    context: Context,
    surrogate_factor: float = 1.0,
) -> Estimate:
    estimate = result.estimate
    points = result.search.points if result.search else ()
    region = FailureRegion(estimate.value, estimate.failures, estimate.weights, points)
    terms = model.estimate_error_terms(region, spec.confidence, context.create_rng("errors"))
    if term := terms.get(ErrorSource.SURROGATE):
        terms[ErrorSource.SURROGATE] = ErrorTerm(*(surrogate_factor * x for x in astuple(term)))
    return add_error_terms(compute_confidence_interval(estimate, spec.confidence), terms, (0, 1))


def _find_design_points(
    g: LimitState, result: SamplingResult, rng: np.random.Generator
) -> DesignPointSearchResult:
    g.budget = g.call_count + _EMULATOR_SEARCH_CALLS
    return find_design_points(g, rng, 0, g.remaining_calls, failures=result.estimate.failures)


def _estimate_crash_probability(
    model: FailureModel, emulator: Emulator, rng: np.random.Generator
) -> float:
    """Return an upper estimate of the probability of the inputs at which the model fails."""
    population = Population(np.empty((0, model.space.dimension)), rng, POPULATION_SIZE)
    for _ in range(3):
        batch = model.space.to_batch(model.space.from_normal(population.points))
        is_crash = ~emulator.model.sample_success(batch, _CRASH_REALIZATION_COUNT, rng)
        probabilities = is_crash @ population.weights
        masses = compute_failure_masses(is_crash, population.weights)
        population.adapt_to_sample(population.points, masses)
    return min(float(np.quantile(probabilities, _CRASH_QUANTILE)), 1.0)


def _bound_probability(emulator: Emulator, goal: FailureGoal, result: SamplingResult) -> float:
    """Return the least upper bound that an emulator with no failure supports."""
    outputs = emulator.data.y[emulator.data.is_successful]
    if not np.ptp(outputs, axis=0).all():  # A constant output shows no approach to failure.
        return min(3 / len(outputs), 1.0)  # The rule of three.
    sampling_bound = compute_confidence_interval(result.estimate, 0.95).high
    return max(
        sampling_bound, float(ndtr(-_EXPLORED_RADIUS)), goal.estimate_near_failure_probability()
    )
