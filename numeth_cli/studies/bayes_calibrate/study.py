"""`bayes calibrate`: the posterior of a model's inputs, given data."""

from dataclasses import dataclass, replace

from numeth_cli.algorithms.inference.posterior import PosteriorSupportError
from numeth_cli.errors import NumethError
from numeth_cli.results import Result
from numeth_cli.studies.bayes_calibrate.report import (
    add_predictive_bands,
    build_posterior_result,
)
from numeth_cli.studies.common.bayes.cost import count_calibration_evaluations
from numeth_cli.studies.common.bayes.emulation import emulate_predictions, train_emulators
from numeth_cli.studies.common.bayes.inference import infer_correlated_posterior, infer_posterior
from numeth_cli.studies.common.bayes.prediction import (
    PredictionRequest,
    build_prediction_request,
    sample_posterior_predictive,
    summarize_predictions,
)
from numeth_cli.studies.common.bayes.problem import CalibrationProblem, build_calibration_problem
from numeth_cli.studies.common.bayes.spec import CalibrateSpec
from numeth_cli.studies.study import Context, Study


@dataclass(frozen=True)
class CalibrationPlan:
    problem: CalibrationProblem
    request: PredictionRequest


def prepare(spec: CalibrateSpec, context: Context) -> CalibrationPlan:
    problem = build_calibration_problem(spec, context, spec.predict)
    context.register_input_space(problem.space)
    return CalibrationPlan(problem, build_prediction_request(spec.predict, problem))


def run(spec: CalibrateSpec, plan: CalibrationPlan, context: Context) -> Result:
    has_predictions = bool(spec.predict.at)
    (problem,) = train_emulators(
        {"": plan.problem}, context, has_predictions=has_predictions
    ).values()
    inference = infer_posterior(problem, context.create_rng("posterior"))
    rng = context.create_rng("correlated posterior")
    problem, inference = infer_correlated_posterior(problem, inference, rng)
    for warning in inference.warnings:
        context.add_warning(warning)
    posterior = inference.posterior
    result = build_posterior_result(problem, inference, context)
    try:
        result = add_predictive_bands(result, problem, posterior, context)
        if spec.predict.at or spec.predict.probabilities:
            request = emulate_predictions(plan.request, problem, posterior, context)
            draws = sample_posterior_predictive(
                request, problem, posterior, context.create_rng("predict")
            )
            values, tables = summarize_predictions(spec.predict, draws, spec.confidence)
            result = replace(
                result, values=result.values | values, tables=[*result.tables, *tables]
            )
    except (PosteriorSupportError, NumethError) as error:
        failure = result.failure or f"the posterior is saved, but prediction failed: {error}"
        return replace(result, failure=failure)
    return result


STUDY = Study(
    CalibrateSpec, prepare, run, lambda _, plan: count_calibration_evaluations(plan.problem)
)
