"""One response's fields of result.json."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.algorithms.regression.diagnostics import is_exact_fit
from numeth_cli.algorithms.regression.polynomial_fit import Monomials, PolynomialFit
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.groups import build_variance_fields
from numeth_cli.studies.rsm_fit.analysis import ResponseAnalysis, SurfacePoint
from numeth_cli.studies.rsm_fit.equation import format_equation


def build_response_fields(analysis: ResponseAnalysis, confidence: float) -> dict[str, Any]:
    fit, runs = analysis.fit, analysis.runs
    polynomial = fit.polynomial
    worst_index = int(np.abs(fit.residuals).argmax())
    fields: dict[str, Any] = {
        "degree": polynomial.basis.degree,
        "exact": is_exact_fit(fit),
        "r2": fit.r2,
        "adjusted_r2": fit.adjusted_r2,
        "predicted_r2": fit.predicted_r2,
        "press": fit.press,
        "mse": polynomial.residual_std**2,
        "residual_std": polynomial.residual_std,
        "dof": polynomial.dof,
        "max_residual": abs(fit.residuals[worst_index]),
        "max_residual_row": runs.rows[worst_index],
        "lack_of_fit": analysis.lack_of_fit,
        "stationary_point": _build_stationary_point_fields(analysis, runs),
        "best": {kind: _build_point_fields(point) for kind, point in analysis.extrema.items()},
        "equation": format_equation(fit, analysis.natural, analysis.coded, runs.x),
        "coefficients": _build_coefficient_fields(fit, analysis.natural, confidence),
        "coded_coefficients": _build_coefficient_fields(fit, analysis.coded, confidence),
        "variables": [variable.name for variable in polynomial.basis.variables],
        "powers": [list(term) for term in analysis.natural.terms],
        **analysis.transformed.get_result_fields(),
    }
    if components := polynomial.components:
        fields["variance_components"] = build_variance_fields(
            list(runs.groupings), components, confidence
        )
    if runs.blocks is not None:
        names = [runs.block_names[int(block)] for block in np.unique(runs.blocks)]
        fields["blocks"] = {
            name: Estimate.from_student_t(effect, error, fit.block_dof, confidence)
            for name, effect, error in zip(
                names, fit.block_effects, fit.block_std_errors, strict=False
            )
        }
    if selection := analysis.selection:
        fields["selection"] = {
            "by": selection.size_kind,
            "chosen": selection.sizes[selection.selected_index],
            "cross_validated_rmse": selection.errors[selection.selected_index],
            "tried": [
                {selection.size_kind: size, "cross_validated_rmse": error}
                for size, error in zip(selection.sizes, selection.errors, strict=True)
            ],
        }
    if analysis.degree_comparisons:
        fields["comparison"] = {
            "by_degree": analysis.degree_comparisons,
            "by_rows": analysis.row_comparisons,
        }
    return fields


def _build_coefficient_fields(
    fit: PolynomialFit, monomials: Monomials, confidence: float
) -> dict[str, dict[str, float]]:
    basis, dof = fit.polynomial.basis, fit.polynomial.compute_dof(monomials.weights)
    value, error = monomials.values, monomials.std_errors
    names = monomials.format_terms([variable.name for variable in basis.variables])
    # A linear blending coefficient is a level of the response, so a test against 0 says nothing.
    components = [basis.factors[j].name for j in basis.mixture.columns] if basis.mixture else []
    is_testable = (error > 0) & np.array([name not in components for name in names], dtype=bool)
    # Against residuals that are only round-off, any coefficient would look significant.
    t = value / np.where(is_testable & (not is_exact_fit(fit)), error, np.nan)
    margin = np.array([compute_t_critical(confidence, d) for d in dof.tolist()]) * error
    columns = np.array(
        [value, error, value - margin, value + margin, t, 2 * stdtr(dof, -np.abs(t))]
    )
    keys = ("value", "std_error", "low", "high", "t", "p")
    return {
        name: dict(zip(keys, row, strict=True))
        for name, row in zip(names, columns.T.tolist(), strict=True)
    }


def _build_point_fields(surface_point: SurfacePoint) -> dict[str, Any]:
    return {
        "inputs": surface_point.inputs,
        **surface_point.response.to_data(),
        "inside_data": surface_point.is_inside_data,
    }


def _build_stationary_point_fields(
    analysis: ResponseAnalysis, runs: Experiment
) -> dict[str, Any] | None:
    if analysis.stationary is None:
        return None
    point, surface_point = analysis.stationary
    factors = [runs.factors[j] for j in point.factor_indices]
    names = [factor.name for factor in factors]
    return {
        "kind": point.kind,
        **_build_point_fields(surface_point),
        "input_std_errors": dict(zip(names, point.std_errors, strict=True)),
        "coded": {
            runs.factors[j].name: runs.factors[j].to_coded(point.x[j]) for j in point.factor_indices
        },
        "eigenvalues": point.eigenvalues,
        "eigenvalue_std_errors": point.eigenvalue_std_errors,
        "eigenvectors": [dict(zip(names, vector, strict=True)) for vector in point.eigenvectors],
    }
