"""`bayes compare`: Bayesian model selection and averaging by the evidence."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.inference.posterior import (
    PosteriorSupportError,
    compute_model_probabilities,
)
from numeth_cli.errors import RunError, SpecError, SpecErrors
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Answer, Figure, Result
from numeth_cli.spec.model import ExecutionSpec
from numeth_cli.spec.run_names import RESULT_FILE
from numeth_cli.studies.bayes_compare.figures import plot_evidence
from numeth_cli.studies.bayes_compare.report import build_ranking_table
from numeth_cli.studies.bayes_compare.spec import CompareSpec
from numeth_cli.studies.bayes_compare.stored import Calibration, Evidence, read_calibration
from numeth_cli.studies.common.bayes.cost import count_calibration_evaluations
from numeth_cli.studies.common.bayes.emulation import emulate_predictions, train_emulators
from numeth_cli.studies.common.bayes.inference import (
    InferenceResult,
    infer_correlated_posterior,
    infer_posterior,
)
from numeth_cli.studies.common.bayes.parameters import summarize_marginals
from numeth_cli.studies.common.bayes.prediction import (
    PredictionRequest,
    build_prediction_request,
    combine_predictive_draws,
    sample_posterior_predictive,
    summarize_predictions,
)
from numeth_cli.studies.common.bayes.problem import CalibrationProblem, build_calibration_problem
from numeth_cli.studies.common.bayes.spec import CalibrateSpec
from numeth_cli.studies.common.emulation.report import summarize_emulator
from numeth_cli.studies.common.error_report import describe_dominant_error
from numeth_cli.studies.study import Context, Study


@dataclass(frozen=True)
class CandidateModel:
    problem: CalibrationProblem
    request: PredictionRequest


@dataclass(frozen=True)
class ComparePlan:
    models: dict[str, CandidateModel]
    stored: dict[str, Calibration]


def prepare(spec: CompareSpec, context: Context) -> ComparePlan:
    problems, stored, digests = {}, {}, {}
    for name, path in spec.candidates.items():
        if path.name == RESULT_FILE:
            if spec.predict.at or spec.predict.probabilities:
                message = f"needs each candidate's spec, but {name!r} is a finished run"
                raise SpecError(message, "predict")
            with _locate_candidate_errors(name):
                stored[name] = read_calibration(path, context)
            digests[name] = stored[name].data_digest
            continue
        candidate_spec = context.load_spec(path, CalibrateSpec)
        if spec.batch:
            candidate_spec = candidate_spec.model_copy(update={"batch": spec.batch})
        context.inputs = candidate_spec.inputs
        with _locate_candidate_errors(name):
            problems[name] = build_calibration_problem(candidate_spec, context, spec.predict)
        digests[name] = problems[name].dataset.digest
        if candidate_spec.execution not in (ExecutionSpec.model_validate({}), spec.execution):
            context.add_warning(f"{name}: its `execution` is not used; set it in the comparison.")
    reference_name = next(iter(digests))
    for name, digest in digests.items():
        if digest != digests[reference_name]:
            raise SpecError(
                f"is fitted to different data from {reference_name!r}, so their evidences are not "
                "comparable; give both the same rows and observed columns",
                ("candidates", name),
            )
    used_columns = {
        name for p in problems.values() for name in (*p.predictor.conditions, *p.error_columns)
    }
    models = {
        name: CandidateModel(p, build_prediction_request(spec.predict, p, used_columns))
        for name, p in problems.items()
    }
    return ComparePlan(models, stored)


def _calibrate_candidates(
    spec: CompareSpec, plan: ComparePlan, context: Context
) -> dict[str, tuple[CalibrationProblem, InferenceResult]]:
    """Only if the best candidate's residuals are autocorrelated is that taken as the data's own.

    Otherwise it is the misfit of the other candidates, which the comparison is there to find.
    """
    problems = {name: candidate.problem for name, candidate in plan.models.items()}
    problems = train_emulators(problems, context, has_predictions=bool(spec.predict.at))
    results, indices = {}, {name: index for index, name in enumerate(problems)}
    for name, problem in problems.items():
        try:
            rng = context.create_rng("posterior", indices[name])
            results[name] = problem, infer_posterior(problem, rng)
        except RunError as error:
            raise RunError(f"{name}: {error}") from None
    values = {name: each.posterior.log_evidence for name, (_, each) in results.items()}
    for name, each in plan.stored.items():
        values[name] = (each.independent or each.evidence).log_evidence.value
    best, *others = sorted(values, key=lambda name: -values[name])
    for name in (best, *others):
        if name in results:
            rng = context.create_rng("correlated posterior", indices[name])
            results[name] = infer_correlated_posterior(*results[name], rng)
        if not (results[best][1] if best in results else plan.stored[best]).independent:
            break
    return results


def _summarize_calibration(
    problem: CalibrationProblem, inference: InferenceResult, confidence: float
) -> Calibration:
    def build_evidence(result: InferenceResult) -> Evidence:
        log_evidence = result.estimate_log_evidence(confidence)
        return Evidence(log_evidence, result.posterior.information_gain)

    return Calibration(
        problem.dataset.digest,
        build_evidence(inference),
        build_evidence(inference.independent) if inference.independent else None,
        summarize_marginals(problem, inference).parameters,
        inference.dispersion,
    )


def run(spec: CompareSpec, plan: ComparePlan, context: Context) -> Result:
    results, failure = _calibrate_candidates(spec, plan, context), None
    calibrations = dict(plan.stored)
    for name, (problem, inference) in results.items():
        for warning in inference.warnings:
            context.add_warning(f"{name}: {warning}")
        failure = f"{name}: {inference.failure}" if inference.failure else failure
        calibrations[name] = _summarize_calibration(problem, inference, spec.confidence)
    names = list(spec.candidates)
    evidences = {n: calibrations[n].independent or calibrations[n].evidence for n in names}
    reference = calibrations[max(names, key=lambda n: evidences[n].log_evidence.value)]
    if reference.independent:
        evidences = {name: calibrations[name].evidence for name in names}
    if reference.dispersion > 1:
        context.add_warning(
            f"For the probabilities, the log evidences are divided by {reference.dispersion:.3g}, "
            "the variance inflation of the autocorrelation."
        )
    priors = np.array([(spec.priors or {}).get(name, 1.0) for name in names])
    log_evidences = np.array([each.log_evidence.value for each in evidences.values()])
    errors = np.array([each.log_evidence.std_error for each in evidences.values()])
    probabilities, probability_errors = compute_model_probabilities(
        priors, log_evidences / reference.dispersion, errors / reference.dispersion
    )
    candidates: dict[str, dict[str, Any]] = {
        name: {
            "prior": priors[i] / priors.sum(),
            "probability": probabilities[i],
            "probability_std_error": probability_errors[i],
            "log_evidence": evidence.log_evidence,
            "fit": log_evidences[i] + evidence.information_gain,
            "complexity": evidence.information_gain,
            "parameters": calibrations[name].parameters,
        }
        for i, (name, evidence) in enumerate(evidences.items())
    }
    for name, (problem, _) in results.items():
        if problem.emulator:
            candidates[name]["surrogate"] = summarize_emulator(problem.emulator)
    ranked_names = sorted(candidates, key=lambda name: -candidates[name]["probability"])
    best = ranked_names[0]
    values: dict[str, Any] = {"best": best, "candidates": candidates}
    tables = [build_ranking_table(ranked_names, candidates)]
    if spec.predict.at or spec.predict.probabilities:
        try:
            draws = []
            for i, (name, (problem, inference)) in enumerate(results.items()):
                posterior, share = inference.posterior, 1 / (len(names) - i)
                request = emulate_predictions(
                    plan.models[name].request, problem, posterior, context, share
                )
                rng = context.create_rng("predict", i)
                draws.append(sample_posterior_predictive(request, problem, posterior, rng))
        except (PosteriorSupportError, RunError) as error:
            failure = failure or f"the comparison is saved, but prediction failed: {error}"
        else:
            averaged, prediction_tables = summarize_predictions(
                spec.predict, combine_predictive_draws(draws, probabilities), spec.confidence
            )
            values, tables = values | averaged, tables + prediction_tables
    mean_log_likelihoods = np.array([candidate["fit"] for candidate in candidates.values()])
    draw = partial(plot_evidence, names, mean_log_likelihoods, log_evidences)
    least_certain = names[errors.argmax()]
    label = f"the log evidence of {least_certain}"
    return Result(
        values,
        [
            f"{best} is the most probable of the {len(names)} candidates, "
            f"at {probabilities.max():.1%}.",
            *describe_dominant_error(label, evidences[least_certain].log_evidence),
        ],
        tables,
        [Figure("evidence", "Fit and complexity", draw, size=(7.0, 1.6 + 0.4 * len(names)))],
        answers=[Answer(f"candidates.{name}.log_evidence", atol=1e-3) for name in names],
        failure=failure,
    )


@contextmanager
def _locate_candidate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecErrors(
            SpecError(str(spec_error), ("candidates", name)) for spec_error in error.errors
        ) from None


def count_evaluations(spec: CompareSpec, plan: ComparePlan) -> EvaluationCount:
    return count_calibration_evaluations(*(candidate.problem for candidate in plan.models.values()))


STUDY = Study(CompareSpec, prepare, run, count_evaluations)
