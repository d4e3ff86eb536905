"""Result fields, tables and files of a calibration."""

from dataclasses import replace
from functools import partial
from math import sqrt
from typing import Any

from numeth_cli.algorithms.inference.posterior import Posterior
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.arrays import Array
from numeth_cli.results import Answer, Figure, Result, Table, format_interval, format_value
from numeth_cli.studies.bayes_calibrate.figures import (
    MAX_CORNER_PARAMETERS,
    plot_corner,
    plot_predictive_band,
)
from numeth_cli.studies.common.bayes.inference import InferenceResult
from numeth_cli.studies.common.bayes.parameters import summarize_marginals
from numeth_cli.studies.common.bayes.prediction import compute_predictive_bands
from numeth_cli.studies.common.bayes.problem import CalibrationProblem
from numeth_cli.studies.common.emulation.report import build_emulator_table, summarize_emulator
from numeth_cli.studies.common.observations.figures import (
    compute_panel_height,
    describe_omitted_panels,
)
from numeth_cli.studies.common.observations.layout import infer_layout
from numeth_cli.studies.common.observations.report import (
    build_correlation_fields,
    build_correlation_tables,
    describe_parameter_errors,
    summarize_autocorrelations,
)
from numeth_cli.studies.study import Context

_SAVED_DRAW_COUNT = 10_000
_MAX_BAND_FIGURES = 6
# The binomial test of the bands' coverage: strict, so that a correct model rarely fails it.
_COVERAGE_CONFIDENCE, _COVERAGE_TOLERANCE = 0.998, 0.02


def build_posterior_result(
    problem: CalibrationProblem, inference: InferenceResult, context: Context
) -> Result:
    spec, space, posterior = problem.spec, problem.space, inference.posterior
    marginals, names = summarize_marginals(problem, inference), space.names
    if marginals.multimodal_names:
        context.add_warning(
            f"The posterior has separate modes in {', '.join(marginals.multimodal_names)}, "
            "so a mean may lie where the density is low. See the corner plot or posterior.csv."
        )
    evidence = inference.estimate_log_evidence(spec.confidence)
    sample_size = round(posterior.effective_sample_size) if inference.method == "smc" else None
    values: dict[str, Any] = {
        **problem.dataset.summarize_rows(),
        "method": inference.method,
        "parameters": marginals.parameters,
        "correlation": build_correlation_fields(names, marginals.correlation),
        "log_evidence": evidence,
        "information_gain": posterior.information_gain,
        "effective_sample_size": sample_size,
    }
    values["data_digest"] = problem.dataset.digest
    if independent := inference.independent:
        values["autocorrelation"] = summarize_autocorrelations(problem.autocorrelations)
        values["dispersion"] = inference.dispersion
        values["independent_errors"] = {
            "log_evidence": independent.estimate_log_evidence(spec.confidence),
            "information_gain": independent.posterior.information_gain,
        }
    if problem.emulator:
        values["surrogate"] = summarize_emulator(problem.emulator)
    rows, summaries, answers = [], [], [Answer("log_evidence", atol=1e-3)]
    estimates = {}
    for name, entry in marginals.parameters.items():
        if "mean" in entry:
            estimate = Estimate(entry["mean"], entry["std"], entry["low"], entry["high"])
            estimates[name] = replace(estimate, error_sources=entry.get("error_sources"))
            mode = Estimate(entry["most_probable"], entry["std"])
            mode_text = format_value(mode).partition(" ± ")[0]
            rows.append((name, format_value(estimate), format_interval(estimate), mode_text))
            summaries.append(f"{name} = {format_value(estimate)}")
            atol, sampling_atol = (
                1e-4 * entry["std"],
                6 * entry["std"] / sqrt(posterior.effective_sample_size),
            )
            for key in (f"parameters.{name}.mean", f"parameters.{name}.std"):
                answers.append(Answer(key, atol=atol, sampling_atol=sampling_atol))
        else:
            probability_text = ", ".join(
                f"{level} {p:.1%}" for level, p in entry["probabilities"].items()
            )
            rows.append((name, probability_text, "–", entry["most_probable"]))
            summaries.append(f"{name}: {probability_text}")
    evidence_rows = [
        ("Log evidence", format_value(evidence)),
        ("Information gained", f"{posterior.information_gain:.3g} nats"),
    ]
    if sample_size is not None:
        evidence_rows.append(("Effective sample size", format_value(sample_size)))
    draws = space.from_normal(
        posterior.resample_points(_SAVED_DRAW_COUNT, context.create_rng("draws"))
    )
    plotted_count = min(space.dimension, MAX_CORNER_PARAMETERS)
    columns = ["Parameter", "Mean ± std", f"{100 * spec.confidence:g}% credible", "Most probable"]
    listing = f"{', '.join(summaries[:4])}{', ...' if len(summaries) > 4 else '.'}"
    return Result(
        values,
        [f"Posterior mean ± std: {listing}", *describe_parameter_errors(estimates)],
        [
            Table("Posterior", columns, rows),
            Table("Evidence", rows=evidence_rows),
            *build_correlation_tables(names, marginals.correlation),
            *([build_emulator_table(problem.emulator)] if problem.emulator else []),
        ],
        [
            Figure(
                "corner",
                "Posterior",
                partial(plot_corner, names[:plotted_count], draws[:, :plotted_count]),
                f"The first {plotted_count} parameters." if plotted_count < space.dimension else "",
                (7.0, 3.5 + 0.55 * plotted_count),
            )
        ],
        {"posterior.csv": space.to_table(draws)},
        answers,
        failure=inference.failure,
    )


def add_predictive_bands(
    result: Result, problem: CalibrationProblem, posterior: Posterior, context: Context
) -> Result:
    """Add the posterior predictive bands of the observed rows, and test their coverage."""
    dataset, confidence = problem.dataset, problem.spec.confidence
    layout = infer_layout(dataset, problem.predictor.plotted_columns)
    size = 7.0, max(compute_panel_height(layout), 4.0)
    columns: dict[str, Array] = {"row": dataset.table.line_numbers, **problem.predictor.conditions}
    figures, coverage, failure = [], {}, result.failure
    bands, curve_bands = compute_predictive_bands(problem, posterior, context.create_rng("bands"))
    for name, band in bands.items():
        y, sides = dataset.observed[name], dataset.sides[name]
        count = problem.likelihoods[name].rows.size
        is_covered = ((band["low"] <= y) | (sides > 0)) & ((y <= band["high"]) | (sides < 0))
        covered_count = int(is_covered.sum())
        coverage[name] = covered_count / count
        max_coverage = estimate_probability(covered_count, count, _COVERAGE_CONFIDENCE).high
        if max_coverage < confidence - _COVERAGE_TOLERANCE:
            context.add_warning(
                f"Only {covered_count:,} of {count:,} observations of {name} lie in their "
                f"{100 * confidence:g}% bands: the model or its `std` does not fit the data, and "
                "the posterior is too narrow."
            )
            if result.values["method"] == "laplace":
                failure = failure or (
                    f"the mode that `method: laplace` found does not fit {name}, and may be only a "
                    "local one; use `method: smc`, or correct the model or its `std`"
                )
        columns |= dataset.build_observed_columns(name)
        columns |= {f"{name}_{key}": values for key, values in band.items()}
        draw = partial(plot_predictive_band, name, layout, y, sides, band, curve_bands.get(name))
        title = f"{100 * confidence:g}% predictive bands of {name}"
        figures.append(Figure(f"band-{name}", title, draw, describe_omitted_panels(layout), size))
    return replace(
        result,
        values=result.values | {"coverage": coverage},
        figures=[*result.figures, *figures[:_MAX_BAND_FIGURES]],
        files={**result.files, "predictions.csv": columns},
        failure=failure,
    )
