"""The headline, tables and warnings of one response's fit."""

from collections.abc import Iterator
from dataclasses import astuple
from math import isnan, log10
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.regression import diagnostics
from numeth_cli.algorithms.regression.diagnostics import is_exact_fit
from numeth_cli.algorithms.regression.polynomial_basis import format_term, iter_divisors
from numeth_cli.results import Table, format_interval, format_value
from numeth_cli.studies.common.data_source import format_outlier_warning
from numeth_cli.studies.common.groups import build_variance_table
from numeth_cli.studies.common.transforms import suggest_transform
from numeth_cli.studies.rsm_fit.analysis import ResponseAnalysis, SurfacePoint
from numeth_cli.studies.rsm_fit.fitting import build_all_columns
from numeth_cli.text_format import join_words, pluralize

MAX_VARIANCE_INFLATION = 100
_MAX_OUTLIER_TEST_ROWS = 1000

MAX_TERMINAL_TERMS = 20
_QUALITY_FIELDS = "r2", "adjusted_r2", "predicted_r2", "mse", "dof", "residual_std", "max_residual"


def format_headline(analysis: ResponseAnalysis) -> str:
    fit, polynomial = analysis.fit, analysis.fit.polynomial
    term_count, kind_text = len(polynomial.basis.terms), ""
    if mixture := polynomial.basis.mixture:
        names = join_words((polynomial.basis.factors[j].name for j in mixture.columns), limit=6)
        kind_text = f"a mixture of {names}, "
    text = (
        f"{analysis.transformed.label}: {kind_text}degree {polynomial.basis.degree}, "
        f"{pluralize(term_count, 'term')}, R² {fit.r2:.4f}, "
        f"predicted R² {fit.predicted_r2:.4f}."
    ).replace(" nan", " unknown")
    text = " ".join([text, *analysis.transformed.describe_transform()])
    kinds = list(analysis.extrema)
    if analysis.stationary and analysis.stationary[0].kind in kinds:
        kind: str = analysis.stationary[0].kind
        if analysis.extrema[kind].is_inside_data and analysis.stationary[1].is_inside_data:
            kinds = [kind]
    for kind in kinds:
        best = analysis.extrema[kind]
        settings = _round_factor_settings(analysis, best)
        location_text = f" at {_format_settings(settings)}" if len(settings) <= 4 else ""
        extrapolation_note = "" if best.is_inside_data else " (outside the data)"
        value = format_value(_drop_round_off_error(analysis, best.response))
        text += f" The {kind} of {analysis.response} within the bounds is {value}"
        text += f"{location_text}{extrapolation_note}."
    return text


def _drop_round_off_error(analysis: ResponseAnalysis, estimate: Estimate) -> Estimate | float:
    """Omit the standard error of an exact fit, which is round-off."""
    if not is_exact_fit(analysis.fit):
        return estimate
    return 0.0 if abs(estimate.value) < 10 * estimate.std_error else estimate.value


def _round_factor_settings(analysis: ResponseAnalysis, location: SurfacePoint) -> dict[str, Any]:
    """Round each setting relative to its factor's range."""
    settings: dict[str, Any] = dict(location.inputs)
    for factor in analysis.fit.polynomial.basis.factors:
        value = settings[factor.name]
        if factor.categorical or factor.log:
            continue
        if abs(value) < 1e-12 * factor.half_range:
            settings[factor.name] = 0
        elif abs(value) > 100 * factor.half_range:
            settings[factor.name] = f"{value:.{4 + int(log10(abs(value) / factor.half_range))}g}"
    return settings


def _format_settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in settings.items())


def iter_tables(analysis: ResponseAnalysis, fields: dict[str, Any]) -> Iterator[Table]:
    name = analysis.transformed.label
    yield _build_fit_quality_table(name, fields)
    yield from _iter_coefficient_tables(analysis, fields)
    if variances := fields.get("variance_components"):
        yield build_variance_table(name, variances)
    if analysis.extrema:
        yield from _iter_optimum_tables(analysis)
    if blocks := fields.get("blocks"):
        rows = [(block, effect, format_interval(effect)) for block, effect in blocks.items()]
        note = "The coefficients are those of the average block."
        yield Table(f"Block effects on {name}", ("block", "effect", "interval"), rows, note)
    if (selection := analysis.selection) and selection.size_kind == "degree":
        candidates = enumerate(zip(selection.sizes, selection.errors, strict=True))
        selection_rows = [
            (size, error, "chosen" * (i == selection.selected_index))
            for i, (size, error) in candidates
        ]
        yield Table(f"Degree for {name}", ("degree", "leave-one-out RMSE", ""), selection_rows)
    for x_field, comparisons in (
        ("degree", analysis.degree_comparisons),
        ("rows", analysis.row_comparisons),
    ):
        if comparisons:
            has_nan = any(isnan(c.polynomial.rmse + c.fourier.rmse) for c in comparisons)
            yield Table(
                f"Error of {name} against {x_field}",
                (x_field, "terms", "RMSE", "on new rows", "Fourier RMSE", "on new rows"),
                [
                    (getattr(c, x_field), c.terms, *astuple(c.polynomial), *astuple(c.fourier))
                    for c in comparisons
                ],
                "A dash marks a basis with aliased terms." * has_nan,
            )
    is_short = len(fields["powers"]) <= MAX_TERMINAL_TERMS
    yield Table(f"Equation for {analysis.response}", note=fields["equation"], terminal=is_short)


def _build_fit_quality_table(name: str, fields: dict[str, Any]) -> Table:
    text = {key: format_value(fields[key]) for key in _QUALITY_FIELDS}
    rows = [
        ("R², adjusted, predicted", f"{text['r2']}, {text['adjusted_r2']}, {text['predicted_r2']}"),
        ("MSE", f"{text['mse']} on {text['dof']} degrees of freedom"),
        ("residual standard deviation", text["residual_std"]),
        ("largest residual", f"{text['max_residual']}, in row {fields['max_residual_row']}"),
    ]
    if lack_of_fit := fields["lack_of_fit"]:
        dofs = f"{lack_of_fit.dof}, {lack_of_fit.pure_error_dof}"
        rows.append(("lack of fit", f"F({dofs}) = {lack_of_fit.f:.4g}, p = {lack_of_fit.p:.3g}"))
    note = ""
    if (selection := fields.get("selection")) and selection["by"] == "terms":
        rows.append(("cross-validated RMSE", format_value(selection["cross_validated_rmse"])))
        note = "The terms were selected on these rows, so all but the last figure are optimistic."
    return Table(f"Fit of {name}", (), rows, note)


def _iter_coefficient_tables(analysis: ResponseAnalysis, fields: dict[str, Any]) -> Iterator[Table]:
    name = analysis.transformed.label

    def build_row(term: str, c: dict[str, float]) -> tuple[object, ...]:
        t, p = (f"{c[key]:.3g}".replace("nan", "–") for key in "tp")
        return term, _drop_round_off_error(analysis, Estimate(c["value"], c["std_error"])), t, p

    natural, coded = fields["coefficients"], fields["coded_coefficients"]
    note = "Coded units run from -1 to 1 over each factor's range."
    if analysis.runs.mixture:
        note = "Coded amounts are pseudo-components: shares of what the lower bounds leave."
        if not coded:
            coded, note = natural, "These terms have no form in pseudo-components."
    terms = list(coded)
    if len(terms) > MAX_TERMINAL_TERMS:
        terms = sorted(terms, key=lambda term: -abs(coded[term]["value"]))[:MAX_TERMINAL_TERMS]
        note += f" These are the largest of {len(coded)}; coefficients.csv has them all."
    cells = {term: build_row(term, natural[term])[1] for term in terms if term in natural}
    rows = [(term, cells.get(term), *build_row(term, coded[term])[1:]) for term in terms]
    columns = "term", "natural", "coded", "t (coded)", "p"
    yield Table(f"Coefficients of {name}", columns, rows, note)
    if len(coded) <= MAX_TERMINAL_TERMS and not fields["exact"]:
        rows = [build_row(term, coefficient) for term, coefficient in natural.items()]
        title = f"Tests of the coefficients of {name} in natural units"
        yield Table(title, ("term", "coefficient", "t", "p"), rows, terminal=False)


def _iter_optimum_tables(analysis: ResponseAnalysis) -> Iterator[Table]:
    locations = {f"{kind} in bounds": location for kind, location in analysis.extrema.items()}
    inputs = [_round_factor_settings(analysis, location) for location in locations.values()]
    note = ""
    if analysis.stationary:
        point, location = analysis.stationary
        locations[f"stationary ({point.kind})"] = location
        inputs.append(_round_factor_settings(analysis, location))
        for j, error in zip(point.factor_indices, point.std_errors, strict=True):
            estimate = _drop_round_off_error(analysis, Estimate(point.x[j], error))
            inputs[-1][list(location.inputs)[j]] = estimate
        eigenvalues = map(Estimate, point.eigenvalues, point.eigenvalue_std_errors, strict=True)
        texts = (format_value(_drop_round_off_error(analysis, b)) for b in eigenvalues)
        note = f"Eigenvalues in coded units: {', '.join(texts)}."
    elif analysis.fit.polynomial.basis.degree > 1 and not analysis.runs.mixture:
        note = "No single stationary point was found."
    rows = [(name, *(settings[name] for settings in inputs)) for name in inputs[0]]
    responses = (_drop_round_off_error(analysis, p.response) for p in locations.values())
    rows.append((analysis.response, *responses))
    rows.append(("inside the data", *(location.is_inside_data for location in locations.values())))
    yield Table(f"Best settings for {analysis.response}", ("", *locations), rows, note)


def iter_fit_warnings(
    analysis: ResponseAnalysis, confidence: float, *, from_model: bool
) -> Iterator[str]:
    fit, name, runs = analysis.fit, analysis.response, analysis.runs
    basis, row_count = fit.polynomial.basis, len(runs.x)
    if not fit.total_sum_of_squares:
        yield f"{name} is the same in every row, so there is nothing to explain."
        return
    yield from _iter_overfitting_warnings(analysis, row_count)
    if analysis.lack_of_fit and analysis.lack_of_fit.p < 1 - confidence:
        yield (
            f"{name} has significant lack of fit (p = {analysis.lack_of_fit.p:.2g}): the residual "
            "exceeds the pure error of the replicates. Try a higher degree or a `transform`."
        )
    is_exact = diagnostics.is_exact_fit(fit)
    # For a deterministic model or a long table, the largest residual is lack of fit.
    outlier = diagnostics.find_outlier(fit.residuals, fit.leverage, fit.polynomial.dof)
    if (
        outlier
        and not (from_model or is_exact or runs.groupings)
        and row_count <= _MAX_OUTLIER_TEST_ROWS
    ):
        yield format_outlier_warning(name, runs, *outlier)
    if not (from_model or is_exact or fit.polynomial.transform) and (
        hint := suggest_transform(
            name, runs.responses[name], lambda: build_all_columns(basis, runs)
        )
    ):
        yield hint
    if runs.mixture:  # Its terms are collinear and non-hierarchical by construction.
        return
    inflation = diagnostics.compute_variance_inflation(fit)
    if inflation.max(initial=0) > MAX_VARIANCE_INFLATION and not is_exact:
        ranked = np.argsort(-inflation)
        names = [basis.names[j + 1] for j in ranked if inflation[j] > MAX_VARIANCE_INFLATION]
        yield (
            f"Nearly collinear with the other terms: {join_words(names, limit=4)} (variance "
            f"inflation {inflation.max():.3g}). Trust predictions near the data, not coefficients."
        )
    if missing := {t for term in basis.terms for t in iter_divisors(term)} - set(basis.terms):
        names = [format_term(basis.variables, term) for term in sorted(missing, reverse=True)]
        yield (
            f"Without {join_words(names, limit=6)}, the model of {name} is not hierarchical, and "
            "depends on each factor's origin."
        )
    yield from _iter_optimum_warnings(analysis)


def _iter_overfitting_warnings(analysis: ResponseAnalysis, row_count: int) -> Iterator[str]:
    fit, name = analysis.fit, analysis.response
    dof = fit.polynomial.dof
    term_count = row_count - dof
    if dof == 0:
        yield (
            f"With {term_count} terms for {row_count} rows, the fit of {name} is saturated and "
            "passes through every row: R² is 1 and no error is known. Add runs or drop terms."
        )
    elif diagnostics.is_exact_fit(fit):
        return
    elif term_count >= 0.75 * row_count or (
        2 * term_count > row_count and not fit.r2 - fit.predicted_r2 < 0.2
    ):
        predicted = "unknown" if np.isnan(fit.predicted_r2) else f"{fit.predicted_r2:.3g}"
        yield (
            f"The fit of {name} has nearly as many terms as rows ({term_count} for {row_count}), "
            f"which inflates its R² of {fit.r2:.3g}; its predicted R² is {predicted}. "
            "Add runs or drop terms."
        )
    elif fit.predicted_r2 < 0.5:
        yield f"The fit of {name} predicts poorly: its predicted R² is {fit.predicted_r2:.2g}."


def _iter_optimum_warnings(analysis: ResponseAnalysis) -> Iterator[str]:
    if analysis.stationary is None:
        return
    point, location = analysis.stationary
    if not location.is_inside_data:
        yield (
            f"The stationary point of {analysis.response} lies outside the data, "
            "where the surface is extrapolated."
        )
    if (np.abs(point.eigenvalues) < 2 * point.eigenvalue_std_errors).any():
        yield (
            f"The curvature of {analysis.response} is within two standard errors of zero in some "
            f"direction: the {point.kind} may be a ridge, and its position is uncertain."
        )
