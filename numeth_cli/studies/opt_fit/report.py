"""The result of `opt fit`, with warnings where the standard errors are unreliable."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import log, nan
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.least_squares.estimation import LeastSquaresFit
from numeth_cli.algorithms.optimization.least_squares.maximum_likelihood import linearize_likelihood
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.results import Answer, Figure, Result, Table, format_interval, format_value
from numeth_cli.studies.common.observations.dataset import Dataset
from numeth_cli.studies.common.observations.figures import (
    compute_panel_height,
    describe_omitted_panels,
)
from numeth_cli.studies.common.observations.layout import RowLayout
from numeth_cli.studies.common.observations.report import (
    build_correlation_fields,
    build_correlation_tables,
    describe_parameter_errors,
    summarize_autocorrelations,
)
from numeth_cli.studies.opt_fit.figures import RESIDUAL_HEIGHT, plot_fit
from numeth_cli.studies.opt_fit.model_error import compute_rounding_errors
from numeth_cli.studies.opt_fit.uncertainty import FitUncertainty
from numeth_cli.text_format import join_words, pluralize

# A standard error above the value is reported with this correlation, or this ratio to the value.
_WEAK_CORRELATION, _WEAK_ERROR_RATIO = 0.99, 30
_MAX_FIGURES, _MAX_HEADLINE_PARAMETERS = 6, 4
_UNCONVERGED_MESSAGE = (
    "the search ended away from a minimum; try another `start`, bounds, more `starts` or more "
    "`max_steps`"
)


@dataclass(frozen=True)
class _OutputResiduals:
    """One output's values, in row order."""

    fitted: Vector
    residuals: Vector
    standardized: Vector
    std: float


def build_report(
    fit: LeastSquaresFit,
    uncertainty: FitUncertainty,
    shifts: Mapping[ErrorSource, Matrix],
    model: ResidualModel,
    dataset: Dataset,
    conditions: Mapping[str, Array],
    layout: RowLayout,
    confidence: float,
    warn: Callable[[str], None],
) -> Result:
    names, covariance = model.space.names, uncertainty.covariance
    std_errors = np.sqrt(np.where(fit.identified, np.diag(covariance), nan))
    with np.errstate(all="ignore"):
        for x in map(np.nan_to_num, shifts.values()):
            covariance = covariance + x.T @ x / len(x)
        scales = np.sqrt(np.where(fit.identified, np.diag(covariance), nan))
        correlation = (covariance / np.outer(scales, scales)).clip(-1, 1)
        std_errors = np.maximum(std_errors, np.nan_to_num(compute_rounding_errors(fit, model)))
    parameters = {}
    for j, name in enumerate(names):
        value, std_error = float(fit.x[j]), float(std_errors[j])
        half_width = float(uncertainty.critical_values[j]) * std_error
        estimate = Estimate(value, std_error, value - half_width, value + half_width)
        if shifts and fit.identified[j]:
            estimate = add_error_terms(
                replace(estimate, error_sources={ErrorSource.DATA: estimate.std_error}),
                {s: ErrorTerm.from_deviations(x[:, j], confidence) for s, x in shifts.items()},
            )
        low, high = np.clip([estimate.low, estimate.high], model.low[j], model.high[j]).tolist()
        parameters[name] = replace(estimate, low=low, high=high)
    residuals = _split_residuals(fit, model, dataset.table.row_count)
    for text in _iter_identifiability_warnings(fit, names, std_errors, correlation):
        warn(text)
    values: dict[str, Any] = {
        **dataset.summarize_rows(),
        "converged": fit.converged,
        "parameters": parameters | uncertainty.error_parameters,
        "correlation": build_correlation_fields(names, correlation),
        "unidentified": _select_names(names, ~fit.identified),
        "at_bounds": _select_names(names, fit.at_bound),
        "rss": float(fit.residuals @ fit.residuals),
        "dof": fit.dof,
        "residual_std": {name: output.std for name, output in residuals.items()},
        **_compute_information_criteria(fit, model),
    }
    if uncertainty.chi_squared:
        values["chi_squared"] = uncertainty.chi_squared
    if uncertainty.autocorrelations:
        values["autocorrelation"] = summarize_autocorrelations(uncertainty.autocorrelations)
    return Result(
        values,
        [
            _format_headline(parameters, dataset.observation_count),
            *describe_parameter_errors(parameters),
        ],
        [*_build_tables(values, model, confidence), *build_correlation_tables(names, correlation)],
        _build_figures(residuals, dataset, layout),
        {"residuals.csv": _build_residual_columns(residuals, dataset, conditions)},
        [Answer("parameters"), Answer("rss", atol=1e-20)],
        None if fit.converged else _UNCONVERGED_MESSAGE,
    )


def _compute_information_criteria(fit: LeastSquaresFit, model: ResidualModel) -> dict[str, float]:
    values = fit.error_values
    if model.errors.is_least_squares:  # Its stds are unbiased, rather than the most likely.
        pairs = zip(model.series.values(), model.split_rows(fit.residuals), strict=True)
        stds = [np.sqrt(np.mean(r**2)) for series, r in pairs if series.std is None]
        values = np.where(np.array(stds) > 0, stds, values)
    log_likelihood = linearize_likelihood(model, fit).compute_log_likelihood(values)
    count = fit.information.rank + values.size
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * count - 2 * log_likelihood,
        "bic": count * log(fit.residuals.size) - 2 * log_likelihood,
    }


def _split_residuals(
    fit: LeastSquaresFit, model: ResidualModel, row_count: int
) -> dict[str, _OutputResiduals]:
    parts = model.split_rows(np.array([fit.predictions, fit.residuals, fit.standardized]))
    factor, residuals = fit.residuals.size / fit.dof if fit.dof else nan, {}
    for (name, series), part in zip(model.series.items(), parts, strict=True):
        columns = np.full((3, row_count), nan)
        columns[:, series.rows] = part
        std = float(np.sqrt(np.mean(part[1] ** 2) * factor))
        residuals[name] = _OutputResiduals(columns[0], columns[1], columns[2], std)
    return residuals


def _build_tables(values: dict[str, Any], model: ResidualModel, confidence: float) -> list[Table]:
    headers = ["Parameter", "Value ± std error", f"{100 * confidence:g}% interval"]
    rows = [
        (name, e, "not identified" if name in values["unidentified"] else format_interval(e))
        for name, e in values["parameters"].items()
    ]
    quality = [("Sum of squared residuals", values["rss"]), ("Degrees of freedom", values["dof"])]
    quality += [
        (f"Residual std of {'log ' * model.series[name].multiplicative}{name}", std)
        for name, std in values["residual_std"].items()
    ]
    if test := values.get("chi_squared"):
        test_text = f"{format_value(test['statistic'])} (p = {test['p_value']:.2g})"
        quality.append(("χ² against the stated error", test_text))
    quality += [(key.upper(), f"{values[key]:.2f}") for key in ("aic", "bic")]
    return [Table("Parameters", headers, rows), Table("Fit", rows=quality)]


def _build_figures(
    residuals: dict[str, _OutputResiduals], dataset: Dataset, layout: RowLayout
) -> list[Figure]:
    figures, size = [], (7.0, compute_panel_height(layout) + RESIDUAL_HEIGHT)
    for name, output in list(residuals.items())[:_MAX_FIGURES]:
        data = dataset.observed[name], dataset.sides[name], output.fitted, output.standardized
        draw, title = partial(plot_fit, name, layout, *data), f"Fit and residuals of {name}"
        figures.append(Figure(f"fit-{name}", title, draw, describe_omitted_panels(layout), size))
    return figures


def _build_residual_columns(
    residuals: dict[str, _OutputResiduals], dataset: Dataset, conditions: Mapping[str, Array]
) -> dict[str, Array]:
    columns: dict[str, Array] = {"row": dataset.table.line_numbers, **conditions}
    for name, output in residuals.items():
        columns |= {
            **dataset.build_observed_columns(name),
            f"{name}_fitted": output.fitted,
            f"{name}_residual": output.residuals,
        }
    return columns


def _format_headline(parameters: dict[str, Estimate], observations: int) -> str:
    terms = (f"{name} = {format_value(e)}" for name, e in parameters.items())
    listing = join_words(terms, limit=_MAX_HEADLINE_PARAMETERS)
    return f"Fitted to {pluralize(observations, 'observation')}: {listing}."


def _iter_identifiability_warnings(
    fit: LeastSquaresFit, names: Sequence[str], std_errors: Vector, correlation: Matrix
) -> Iterator[str]:
    if unidentified := _select_names(names, ~fit.identified):
        yield (
            f"The data cannot identify {', '.join(unidentified)}: other values fit equally well. "
            "Fix a parameter, simplify the model, or add data that separate them. If the fit is "
            "poor, try another `start`."
        )
    max_correlations = np.abs(np.nan_to_num(correlation) - np.eye(len(names))).max(axis=1)
    is_weak = (max_correlations > _WEAK_CORRELATION) & (std_errors > np.abs(fit.x))
    is_weak |= std_errors > _WEAK_ERROR_RATIO * np.abs(fit.x)
    if weak := ", ".join(_select_names(names, is_weak)):
        yield f"The data barely identify {weak}: the standard error exceeds the value."
    if at_bound := _select_names(names, fit.at_bound):
        yield f"The fit ends on a bound of {', '.join(at_bound)}, so the intervals are approximate."
    for alternative in fit.alternative_minima[:1]:
        parameter_text = ", ".join(
            f"{name} = {value:.5g}" for name, value in zip(names, alternative, strict=True)
        )
        yield f"Distant values fit as well ({parameter_text}). Bounds can choose between them."


def _select_names(names: Sequence[str], mask: Array) -> list[str]:
    return [names[j] for j in np.flatnonzero(mask).tolist()]
