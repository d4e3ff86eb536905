"""`mc reliability`: the probability that a stated condition of failure holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.probability.error_sources import add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.reliability.design_points import (
    DesignPointSearchResult,
    find_design_points,
)
from numeth_cli.algorithms.reliability.form_sorm import (
    IntersectionTerm,
    build_terms,
    compute_form_probability,
    compute_sorm_probability,
)
from numeth_cli.algorithms.reliability.limit_state import LimitState, LimitStateFunction
from numeth_cli.algorithms.reliability.model_error import FailureRegion
from numeth_cli.algorithms.reliability.population import MAX_ADAPTED_DIMENSION
from numeth_cli.algorithms.reliability.systems import MarginFunction, SystemFormSearch
from numeth_cli.errors import RunError, SpecError
from numeth_cli.results import Result
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.mc_reliability import report
from numeth_cli.studies.mc_reliability.cost import count_evaluations
from numeth_cli.studies.mc_reliability.failure_model import FailureModel
from numeth_cli.studies.mc_reliability.goal import build_tail_region
from numeth_cli.studies.mc_reliability.limit_state_formula import FailureMargin
from numeth_cli.studies.mc_reliability.sampling import sample_emulator, sample_model
from numeth_cli.studies.mc_reliability.spec import ReliabilitySpec
from numeth_cli.studies.study import Context, Study

MAX_INPUTS = 2000
# With more inputs of the model, `auto` samples unless the calls cannot find a design point.
_MAX_PREFERRED_INPUTS, _MIN_CALLS_PER_INPUT = 20, 8
_MIN_DIRECT_CALLS = 20
# Sampling needs about the first number of calls, and the second over target_cov² if that is more.
_MIN_SAMPLING_CALLS, _SAMPLING_CALLS_SCALE = 2000, 5
_CURVATURE_EXTRA_CALLS = 19  # Per design point, for its value, noise and slope.


@dataclass(frozen=True)
class ReliabilityPlan:
    model: FailureModel
    emulator: Emulator | None


def prepare(spec: ReliabilitySpec, context: Context) -> ReliabilityPlan:
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    _check_inputs(spec, space)
    context.register_input_space(space)
    evaluator = context.create_evaluator(
        spec.model, space.shapes, used_elsewhere=spec.failure.names
    )
    model = FailureModel.from_condition(space, evaluator, spec.failure)
    if _should_emulate(spec, model):
        region = build_tail_region(space, len(model.model_columns))
        names = spec.failure.names
        emulator = Emulator(spec, context, evaluator, region, names, reproduces_noise=True)
        return ReliabilityPlan(model, emulator)
    if evaluator.budget.limit < _MIN_DIRECT_CALLS:
        message = f"must be at least {_MIN_DIRECT_CALLS} where no surrogate is used"
        raise SpecError(message, "max_evaluations")
    return ReliabilityPlan(model, None)


def run(spec: ReliabilitySpec, plan: ReliabilityPlan, context: Context) -> Result:
    model = plan.model
    if spec.is_approximation:
        with context.track_progress("Evaluating") as progress:
            g = model.build_limit_state(model.get_method_budget(), progress.add_completed)
            g.call_count += model.scale_comparisons(context.create_rng("scales"), g.budget // 5)
            bind = partial(model.bind_margin, on_evaluated=progress.add_completed)
            search, terms = _linearize_limit_state(spec, g, model.margin, bind, context)
            return _run_form_sorm(spec, g, search, terms, model, context)
    if plan.emulator:
        outcome = sample_emulator(spec, model, plan.emulator, context)
    else:
        outcome = sample_model(spec, model, context)
    for warning in report.iter_sampling_warnings(outcome, spec.target_cov):
        context.add_warning(warning)
    builder = report.ReliabilityReport(model.space, spec.failure.text)
    return builder.build_sampling_result(outcome, spec.confidence, spec.target_cov)


def _should_emulate(spec: ReliabilitySpec, model: FailureModel) -> bool:
    """Return whether the method is active kriging, by name or for lack of runs to sample with."""
    input_count, dimension = len(model.model_columns), model.space.dimension
    is_requested = spec.method == "active_kriging" or spec.low_fidelity is not None
    if dimension > MAX_ADAPTED_DIMENSION:
        if not is_requested:
            return False
        raise SpecError(
            f"a surrogate takes at most {MAX_ADAPTED_DIMENSION} uncertain inputs, and there are "
            f"{dimension:,}; use `method: auto` without `low_fidelity`",
            "low_fidelity" if spec.low_fidelity else "method",
        )
    budget = model.evaluator.budget
    sampling_calls = max(_MIN_SAMPLING_CALLS, _SAMPLING_CALLS_SCALE / spec.target_cov**2)
    if input_count > _MAX_PREFERRED_INPUTS:
        sampling_calls = _MIN_CALLS_PER_INPUT * input_count
    is_short = budget.is_small and budget.limit < round(sampling_calls)
    return is_requested or (spec.method == "auto" and is_short)


def _linearize_limit_state(
    spec: ReliabilitySpec,
    g: LimitState,
    margin: FailureMargin,
    bind: Callable[[MarginFunction], LimitStateFunction],
    context: Context,
) -> tuple[DesignPointSearchResult, list[IntersectionTerm]]:
    probe_count = g.preset.form_probe_count if spec.probes is None else spec.probes
    rng = context.create_rng("probes")
    if margin.is_compound:
        origin_fails = bool(g.try_evaluate(np.zeros((1, g.dimension)))[0] <= 0)
        cut_sets = margin.get_cut_sets(complement=origin_fails)
        # To first order, the modes of a series system can share one set of probes.
        if origin_fails or spec.method == "sorm" or max(map(len, cut_sets)) > 1:
            system = SystemFormSearch(g, bind, rng, probe_count)
            return system.linearize_cut_sets(cut_sets, origin_fails=origin_fails)
    search = find_design_points(g, rng, probe_count, g.remaining_calls)
    return search, build_terms(g, search)


def _run_form_sorm(
    spec: ReliabilitySpec,
    g: LimitState,
    search: DesignPointSearchResult,
    terms: list[IntersectionTerm],
    model: FailureModel,
    context: Context,
) -> Result:
    if not search.points:
        if g.error_count and not model.evaluator.skips_failures:
            g.margin(g.error_points[:1], False)
        raise RunError(report.describe_search_failure(search, g))
    sorm, has_kink = None, False
    if spec.method == "sorm":
        is_smooth = [boundary.margin is not None for term in terms for boundary in term]
        has_kink = not all(is_smooth)
        calls = sum(is_smooth) * (g.dimension * (g.dimension - 1) + _CURVATURE_EXTRA_CALLS)
        if calls > g.remaining_calls:
            raise RunError(
                f"SORM's curvatures need {calls:,} evaluations, and {g.remaining_calls:,} remain; "
                "raise max_evaluations, or use method: form or auto"
            )
        sorm = compute_sorm_probability(terms, origin_fails=search.origin_fails)
    for warning in report.iter_approximation_warnings(search, g, has_kink=has_kink):
        context.add_warning(warning)
    form = compute_form_probability(terms, origin_fails=search.origin_fails)
    builder = report.ReliabilityReport(model.space, spec.failure.text)
    probability = Estimate(sorm.select_formula()[1] if sorm else form)
    if model.max_error_calls and not np.isnan(probability.value):
        region = FailureRegion.from_design_points(
            probability.value, search.points, origin_fails=search.origin_fails
        )
        errors = model.estimate_error_terms(region, spec.confidence, context.create_rng("errors"))
        probability = add_error_terms(Estimate.from_exact(probability.value), errors, (0, 1))
        sources = {source: term.std_error for source, term in errors.items()}
        probability = replace(probability, error_sources=sources)
    return builder.build_approximation_result(search, form, sorm, probability, spec.confidence)


def _check_inputs(spec: ReliabilitySpec, space: InputSpace) -> None:
    if not space.dimension:
        raise SpecError("none is uncertain; give some a range or a distribution", "inputs")
    if space.dimension > MAX_INPUTS and spec.method not in ("monte_carlo", "subset"):
        raise SpecError(
            f"{spec.method} takes at most {MAX_INPUTS:,} uncertain inputs, and there are "
            f"{space.dimension:,}; use subset",
            "method",
        )
    if spec.is_approximation and not space.continuous:
        name = next(c.name for c in space.coordinates if c.marginal and c.marginal.discrete)
        message = f"{spec.method} needs continuous inputs, and {name} is discrete; use auto"
        raise SpecError(message, "method")


STUDY = Study(ReliabilitySpec, prepare, run, lambda spec, plan: count_evaluations(spec, plan.model))
