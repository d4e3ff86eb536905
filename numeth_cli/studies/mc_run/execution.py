"""The stages of `mc run`: proposal, control means, prediction errors and sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import isfinite
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sampling.accumulators import EstimationRequest, SampleAccumulator
from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.algorithms.sampling.curve_statistics import CurveAccumulator, CurveStatistics
from numeth_cli.algorithms.sampling.moments import Weighting
from numeth_cli.algorithms.sampling.prediction_error import PredictionError
from numeth_cli.algorithms.sampling.samplers import Sampler, make_sampler
from numeth_cli.algorithms.sampling.simulation import SimulationResult, run_simulation
from numeth_cli.algorithms.sampling.sources import SampleSource
from numeth_cli.arrays import Array, Batch
from numeth_cli.errors import RunError
from numeth_cli.studies.common.curves import count_curve_points
from numeth_cli.studies.common.outputs import flatten_outputs, get_output_entry
from numeth_cli.studies.common.sampling.batch_evaluation import BatchEvaluator, Model
from numeth_cli.studies.common.sampling.fields import (
    ErrorTerms,
    MonteCarloEstimates,
    add_path_errors,
)
from numeth_cli.studies.mc_run.error_estimation import ErrorEstimator
from numeth_cli.studies.mc_run.plan import MonteCarloPlan
from numeth_cli.studies.mc_run.precision import compute_sampling_targets
from numeth_cli.studies.mc_run.validation import check_control_names
from numeth_cli.studies.study import Context

_ERROR_UPDATE_FACTOR = 8  # The growth of the sample between estimates of the other errors.
# The curves' values in a chunk. An expensive model's chunk has a fixed number of points, so that
# its sample, and so what a later run can reuse, does not depend on the axis.
_CHUNK_CURVE_VALUES, _CHUNK_CURVE_POINTS = 2**20, 256


@dataclass(frozen=True)
class MonteCarloOutcome:
    simulation: SimulationResult
    sampled: MonteCarloEstimates  # With the sampling error alone.
    terms: ErrorTerms  # The other errors.
    proposal_details: Mapping[str, Any]
    prediction_errors: Mapping[str, PredictionError]
    # By path, the estimates from the model's own runs that replace those from an emulator.
    fallback_estimates: Mapping[str, Estimate] = field(default_factory=dict)
    curves: Mapping[str, CurveStatistics] = field(default_factory=dict)

    @cached_property
    def estimates(self) -> MonteCarloEstimates:
        return self.sampled.map_estimates(
            lambda path, estimate: (
                self.fallback_estimates.get(path) or add_path_errors(self.terms, path, estimate)
            )
        )


@dataclass
class MonteCarloExecution:
    plan: MonteCarloPlan
    context: Context
    proposal_details: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, PredictionError] = field(default_factory=dict)

    def run(self, sampler: Sampler | None = None) -> MonteCarloOutcome:
        spec, plan = self.plan.spec, self.plan
        if sampler is None:
            source = plan.source or self._fit_proposal_source()
            sampler = self._create_sampler(source, spec.samples, "samples")
        pairs = None if spec.covariances is True else spec.covariances or ()
        request = replace(self._build_request(sampler), quantiles=spec.quantiles, pairs=pairs)
        curves, may_fail = plan.evaluator.curves, plan.evaluator.skips_failures
        evaluate = BatchEvaluator(sampler, plan.model, may_fail, plan.events, curves=curves)
        if curves.by_name:
            size = count_curve_points(curves, _CHUNK_CURVE_VALUES // _CHUNK_CURVE_POINTS)
            is_inexpensive = plan.evaluator.is_inexpensive
            sampler.limit_chunk_size(
                _CHUNK_CURVE_VALUES // size if is_inexpensive else _CHUNK_CURVE_POINTS
            )
        accumulators = {k: CurveAccumulator(sampler.layout, spec.quantiles) for k in curves.by_name}
        if plan.control:
            means = self._estimate_control_means(sampler.source)
            request = replace(request, control_means=means)
            evaluate = replace(evaluate, control=partial(self._evaluate_control, means))
        if spec.prediction_error:
            evaluate = self._add_prediction_errors(evaluate, request)
        estimator = ErrorEstimator(
            plan.space, plan.evaluator, plan.events, request, self.errors, self.context
        )
        simulation = self._run_stage(
            "Sampling", evaluate, request, plan.keep_count, estimator, accumulators, stop_early=True
        )
        if plan.control and not simulation.pilot.controls:
            shapes = dict.fromkeys(simulation.pilot.outputs, ())
            check_control_names(spec, shapes, dict.fromkeys(request.control_means, ()))
        estimates = MonteCarloEstimates.from_accumulator(simulation.accumulator)
        if not any(isfinite(y.min) for y in estimates.outputs.values()):
            raise RunError("every evaluation failed, so nothing can be estimated")
        terms = estimator.estimate_terms(estimates)
        statistics = {name: each.compute_statistics() for name, each in accumulators.items()}
        return MonteCarloOutcome(
            simulation,
            estimates,
            terms,
            self.proposal_details,
            self.errors,
            curves=estimator.add_curve_errors(statistics),
        )

    def _create_sampler(self, source: SampleSource, samples: int, purpose: str) -> Sampler:
        streams = partial(self.context.create_rng, purpose)
        name, strata, adaptive = self.plan.spec.sampler, self.plan.strata, bool(self.plan.targets)
        return make_sampler(name, source, samples, streams, strata, may_stop_early=adaptive)

    def _build_request(self, sampler: Sampler) -> EstimationRequest:
        block = self.plan.spec.importance
        weighting = Weighting(block.normalized, block.defensive) if block else None
        return EstimationRequest(sampler.layout, self.plan.spec.confidence, weighting=weighting)

    def _run_stage(
        self,
        label: str,
        evaluate: BatchEvaluator,
        request: EstimationRequest,
        keep_count: float = 0,
        estimator: ErrorEstimator | None = None,
        accumulators: Mapping[str, CurveAccumulator] | None = None,
        *,
        stop_early: bool = False,
    ) -> SimulationResult:
        terms: ErrorTerms = {}
        next_update = 0

        def compute_growth_factor(accumulator: SampleAccumulator) -> float:
            nonlocal terms, next_update
            estimates = MonteCarloEstimates.from_accumulator(accumulator)

            def compute_factor() -> float:
                targets = compute_sampling_targets(self.plan.targets, estimates, terms)[0]
                return max(estimates.compute_growth_factors(targets).values())

            if estimator and (estimates.n >= next_update or compute_factor() <= 1):
                terms = estimator.estimate_terms(estimates)
                next_update = _ERROR_UPDATE_FACTOR * estimates.n
            return compute_factor()

        def observe_chunk(chunk: SampleChunk) -> None:
            if estimator and estimator.is_needed:
                estimator.add_chunk(chunk)
            for name, accumulator in (accumulators or {}).items():
                accumulator.add_chunk(chunk.curves[name], chunk.valid_weights)

        is_observed = accumulators or (estimator and estimator.is_needed)
        # Other models run in parallel within their evaluator, and failures are logged in order.
        evaluators = [e for e in (self.plan.evaluator, self.plan.control) if e]
        threaded = all(e.thread_safe and not e.skips_failures for e in evaluators)
        sampler = evaluate.sampler
        with self.context.track_progress(label, sampler.steps * sampler.layout.cells) as advance:
            return run_simulation(
                sampler,
                evaluate,
                request,
                keep_count=keep_count,
                max_kept_values=self.plan.max_kept_values,
                keeps_curves=self.plan.spec.keep_samples is not None,
                threads=self.context.workers if threaded else 1,
                growth_factor=compute_growth_factor if stop_early and self.plan.targets else None,
                observe_chunk=observe_chunk if is_observed else None,
                advance=advance,
            )

    def _fit_proposal_source(self) -> SampleSource:
        from numeth_cli.studies.mc_run.importance import fit_mixture_proposal

        spec, plan = self.plan.spec, self.plan
        models = plan.model, partial(plan.evaluator, tolerate=True)
        rng = self.context.create_rng("proposal")
        fitted = fit_mixture_proposal(
            spec, plan.space, plan.events, models, rng, is_inexpensive=plan.evaluator.is_inexpensive
        )
        if fitted.warning:
            self.context.add_warning(fitted.warning)
        self.proposal_details = fitted.details
        return fitted.proposal

    def _estimate_control_means(self, source: SampleSource) -> dict[str, Estimate]:
        block = self.plan.spec.control_variate
        assert block
        if block.samples is None:
            return {name: Estimate.from_exact(mean) for name, mean in (block.means or {}).items()}
        sampler = self._create_sampler(source, block.samples, "control")
        evaluate = BatchEvaluator(sampler, partial(self._evaluate_control, None))
        request = self._build_request(sampler)
        accumulator = self._run_stage("Sampling the control variate", evaluate, request).accumulator
        return {name: accumulator.estimate_mean(name) for name in accumulator.outputs}

    def _evaluate_control(
        self, names: Mapping[str, Estimate] | None, batch: Batch
    ) -> dict[str, Array]:
        assert self.plan.control
        outputs = self.plan.control(batch)
        columns = flatten_outputs(outputs)
        if not columns.keys() >= set(names or ()):
            check_control_names(self.plan.spec, None, {n: c.shape[:-1] for n, c in outputs.items()})
        if any(np.isnan(column).any() for column in columns.values()):
            raise RunError("control_variate.model failed at some points; it must work everywhere")
        return {name: columns[name] for name in names or columns}

    def _add_prediction_errors(
        self, evaluate: BatchEvaluator, request: EstimationRequest
    ) -> BatchEvaluator:
        """Add the errors. Those relative to an output's moments need a first sampling pass."""
        blocks = self.plan.spec.prediction_error
        for name, block in blocks.items():
            if std := block.std or (block.variance or 0) ** 0.5:
                self.errors[name] = PredictionError(block.error == "multiplicative", std)
        if len(self.errors) < len(blocks):
            replay = _ReplayModel(evaluate.model)
            if self.plan.evaluator.budget.is_small or not self.plan.evaluator.is_inexpensive:
                evaluate = replace(evaluate, model=replay)
            first = replace(evaluate, control=None)
            accumulator = self._run_stage(
                "Sizing the errors", first, request, stop_early=True
            ).accumulator
            replay.reset_position()
            for name in accumulator.outputs:
                error_spec = get_output_entry(name, blocks)
                if error_spec and not (error_spec.std or error_spec.variance):
                    z = accumulator.summarize_output(name)
                    square = z.variance.value + z.mean.value**2
                    added = (error_spec.fraction_of_variance or 0) * z.variance.value
                    added += (error_spec.fraction_of_second_moment or 0) * square
                    self.errors[name] = PredictionError.from_added_variance(
                        added, square, multiplicative=error_spec.error == "multiplicative"
                    )
        streams = partial(self.context.create_rng, "prediction error")
        return replace(evaluate, errors=self.errors, error_streams=streams)


class _ReplayModel:
    """Caches a model's calls, so that a second pass over the same batches evaluates nothing."""

    def __init__(self, model: Model) -> None:
        self._model, self._position = model, 0
        self._calls: list[tuple[Batch, Batch]] = []

    def reset_position(self) -> None:
        self._position = 0

    def __call__(self, batch: Batch) -> Batch:
        self._position += 1
        for earlier, outputs in self._calls[self._position - 1 : self._position]:
            if all(np.array_equal(batch[name], values) for name, values in earlier.items()):
                return outputs
        self._calls.append((batch, self._model(batch)))
        return self._calls[-1][1]
