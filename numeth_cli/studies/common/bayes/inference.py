"""Run SMC or the Laplace approximation, and diagnose the posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from numeth_cli.algorithms.inference.importance import run_adaptive_importance_sampling
from numeth_cli.algorithms.inference.laplace_checks import LaplaceDefect, find_laplace_defect
from numeth_cli.algorithms.inference.posterior import (
    LogLikelihood,
    Posterior,
    PosteriorSupportError,
)
from numeth_cli.algorithms.inference.smc import run_tempered_smc
from numeth_cli.algorithms.probability.error_sources import ErrorSource, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.errors import RunError
from numeth_cli.studies.common.bayes import spec as defaults
from numeth_cli.studies.common.bayes.autocorrelation import include_autocorrelation
from numeth_cli.studies.common.bayes.model_error import ModelErrorEffects, include_model_error
from numeth_cli.studies.common.bayes.problem import CalibrationProblem
from numeth_cli.studies.common.observations.goal import describe_distant_solutions
from numeth_cli.studies.common.observations.likelihood import describe_autocorrelation

_MIN_EFFECTIVE_SAMPLE_SIZE = 100
_PRIOR_TAIL_THRESHOLD = 3.0  # In standard deviations of the prior.


@dataclass(frozen=True)
class _Preset:
    sample_count: int
    particle_count: int
    particles_per_parameter: int
    start_count: int  # Of Laplace's mode search.
    check_count: int  # Evaluations for Laplace's importance sample, and for its scan.


_INEXPENSIVE = _Preset(
    defaults.INEXPENSIVE_SAMPLE_COUNT, defaults.INEXPENSIVE_PARTICLE_COUNT, 120, 12, 4000
)
_EXPENSIVE = _Preset(defaults.EXPENSIVE_SAMPLE_COUNT, defaults.EXPENSIVE_PARTICLE_COUNT, 80, 3, 100)
_EMULATED = replace(_EXPENSIVE, sample_count=8000, start_count=12, check_count=1000)
# For a likelihood that evaluates every realization of the model's error.
_MARGINAL = replace(_EXPENSIVE, sample_count=2000)
_LAPLACE_DEFECTS = {
    LaplaceDefect.NON_GAUSSIAN: "the posterior is far from Gaussian, so its importance-sampling "
    "check failed (a kink, skewness or a curved ridge)",
    LaplaceDefect.HEAVY_TAILS: "the posterior is far from Gaussian, with heavier tails than its "
    "curvature implies (as at a kink), so the intervals are too narrow",
    LaplaceDefect.MISSED_MODE: "the posterior is multimodal, and the search missed a higher mode",
}


@dataclass(frozen=True)
class InferenceResult:
    posterior: Posterior
    method: Literal["smc", "laplace"]
    warnings: list[str]
    failure: str | None
    model_error: ModelErrorEffects | None = None  # None for an exact model.
    independent: InferenceResult | None = None  # Without the autocorrelation that was then found.
    dispersion: float = 1.0  # Above 1, the likelihood is tempered, and has no evidence of its own.

    @property
    def nominal_posterior(self) -> Posterior:
        return self.model_error.nominal if self.model_error else self.posterior

    def estimate_log_evidence(self, confidence: float) -> Estimate:
        if self.independent and self.dispersion > 1:
            return self.independent.estimate_log_evidence(confidence)
        value, error = self.posterior.log_evidence, self.posterior.log_evidence_error
        estimate = Estimate.from_normal(value, error, confidence)
        if self.model_error is None:
            return estimate
        return add_error_terms(estimate, self.model_error.evidence_terms)


def infer_correlated_posterior(
    problem: CalibrationProblem, independent: InferenceResult, rng: np.random.Generator
) -> tuple[CalibrationProblem, InferenceResult]:
    """Repeat the inference with correlated errors, if the residuals of `independent` need them."""
    extended = include_autocorrelation(problem, independent.nominal_posterior, rng)
    if extended is None:
        return problem, independent
    result = infer_posterior(extended, rng)
    result.warnings.extend(
        describe_autocorrelation(*each) for each in extended.autocorrelations.items()
    )
    dispersion = max(each.dispersion for each in extended.likelihoods.values())
    return extended, replace(result, independent=independent, dispersion=dispersion)


def infer_posterior(problem: CalibrationProblem, rng: np.random.Generator) -> InferenceResult:
    """Apply the spec's method. SMC replaces an invalid Laplace approximation if it is cheap."""
    preset = _INEXPENSIVE if problem.is_inexpensive else _EXPENSIVE
    preset = _EMULATED if problem.emulator else preset
    run_method = _run_laplace if problem.spec.method == "laplace" else _run_smc
    try:
        result = run_method(problem, preset, rng)
        if problem.predictor.evaluator.model.error_sources:
            result = _widen_result(problem, result, rng)
    except PosteriorSupportError as error:
        hint = "the model returned NaN at some points; " if problem.failed_evaluation_count else ""
        hint += "raise max_evaluations, or " if problem.emulator else ""
        message = f"{error}: {hint}check the priors, the error model and the data's units"
        raise RunError(message) from None
    if problem.separate_points is not None and not result.failure:
        x, weights = problem.space.from_normal(result.posterior.points), result.posterior.weights
        x = x[
            :, : problem.separate_points.shape[1]
        ]  # Without the parameters of an autocorrelation.
        stds = np.sqrt(weights @ (x - weights @ x) ** 2)
        result = replace(
            result, failure=describe_distant_solutions(problem.separate_points, weights @ x, stds)
        )
    failed_count = problem.failed_evaluation_count
    if problem.emulator:
        failed_count = int((~problem.emulator.data.is_successful).sum())
    if failed_count:
        result.warnings.append(
            f"The model failed or returned NaN at {failed_count:,} points, "
            "which are given zero likelihood."
        )
    if names := ", ".join(_find_prior_tail_parameters(problem.space, result.posterior)):
        result.warnings.append(
            f"The posterior of {names} lies in the far tail of the prior or against its bound, "
            "so the result is sensitive to the prior. Check it."
        )
    return result


def _widen_result(
    problem: CalibrationProblem, result: InferenceResult, rng: np.random.Generator
) -> InferenceResult:
    results = [result]

    def sample_posterior(log_likelihood: LogLikelihood) -> Posterior:
        results.append(_run_smc(problem, _MARGINAL, rng, log_likelihood))
        if ErrorSource.SURROGATE in problem.predictor.evaluator.model.error_sources:
            results[-1].warnings.append(
                "The surrogate's error exceeds the data's, so the posterior is wider than the "
                "model's own would be. More runs of the model would narrow it."
            )
        return results[-1].posterior

    posterior, effects = include_model_error(problem, result.posterior, sample_posterior, rng)
    return replace(results[-1], posterior=posterior, model_error=effects)


def _run_laplace(
    problem: CalibrationProblem, preset: _Preset, rng: np.random.Generator
) -> InferenceResult:
    from numeth_cli.algorithms.inference.laplace import fit_laplace_approximation

    log_likelihood, d = problem.compute_log_likelihood, problem.space.dimension
    is_exact = problem.predictor.is_expression_model
    posterior = fit_laplace_approximation(
        log_likelihood, d, preset.start_count, preset.check_count, rng, is_exact=is_exact
    )
    defect = find_laplace_defect(log_likelihood, posterior, preset.check_count, rng)
    if defect is None:
        return InferenceResult(posterior, "laplace", [], None)
    cause = f"`method: laplace` is invalid here: {_LAPLACE_DEFECTS[defect]}"
    if not problem.is_inexpensive:
        remedy = "use `method: smc`, with `max_evaluations` if 10,000 evaluations are too many"
        return InferenceResult(posterior, "laplace", [], f"{cause}; {remedy}")
    result = _run_smc(problem, preset, rng)
    result.warnings.append(f"{cause}. These results are from `method: smc`.")
    return result


def _run_smc(
    problem: CalibrationProblem,
    preset: _Preset,
    rng: np.random.Generator,
    log_likelihood: LogLikelihood | None = None,
) -> InferenceResult:
    spec, d = problem.spec, problem.space.dimension
    log_likelihood = log_likelihood or problem.compute_log_likelihood
    target = spec.samples or preset.sample_count
    count = spec.particles or max(preset.particle_count, preset.particles_per_parameter * d)
    particles, defensive = run_tempered_smc(log_likelihood, d, count, rng)
    posterior = run_adaptive_importance_sampling(log_likelihood, particles, defensive, target, rng)
    size, warnings, failure = posterior.effective_sample_size, [], None
    if size < target:
        warnings.append(
            f"The effective sample size is {size:,.0f}, below `samples` = {target:,}, so the "
            "standard errors may be understated. More `particles` can help."
        )
    if size < _MIN_EFFECTIVE_SAMPLE_SIZE:
        failure = (
            f"the effective sample size is {size:.0f}, below {_MIN_EFFECTIVE_SAMPLE_SIZE}; "
            "raise `particles`, or hold non-identifiable parameters constant"
        )
    return InferenceResult(posterior, "smc", warnings, failure)


def _find_prior_tail_parameters(space: InputSpace, posterior: Posterior) -> Iterator[str]:
    """Yield the parameters in a prior tail, except where the prior is flat and no bound is near."""
    for j in np.flatnonzero(np.abs(posterior.weights @ posterior.points) > _PRIOR_TAIL_THRESHOLD):
        coordinate, x = space.coordinates[j], space.from_normal(posterior.points)[:, j]
        if coordinate.marginal and not coordinate.marginal.discrete:
            mean = posterior.weights @ x
            bound_distance = np.abs(mean - np.array(coordinate.marginal.support)).min()
            is_interior = bound_distance > _PRIOR_TAIL_THRESHOLD * np.sqrt(
                posterior.weights @ (x - mean) ** 2
            )
            median = coordinate.marginal.from_normal(np.zeros(1))
            if is_interior and np.ptp(coordinate.marginal.log_pdf(np.append(median, mean))) < 1:
                continue
        yield coordinate.name
