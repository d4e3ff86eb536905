"""One response's lack of fit, extrema and stationary point."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.designs.region import Region
from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.algorithms.regression import diagnostics
from numeth_cli.algorithms.regression.canonical_analysis import (
    ResponseSurface,
    StationaryPoint,
    find_bounded_extremum,
    find_stationary_point,
)
from numeth_cli.algorithms.regression.learning_curves import BasisComparison
from numeth_cli.algorithms.regression.model_selection import ModelSelection
from numeth_cli.algorithms.regression.polynomial_fit import Monomials, PolynomialFit
from numeth_cli.arrays import Vector
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.transforms import TransformedResponse
from numeth_cli.studies.rsm_fit.fitting import ResponseFit


@dataclass(frozen=True)
class SurfacePoint:
    inputs: dict[str, float | str]
    response: Estimate
    is_inside_data: bool
    x: Vector


@dataclass(frozen=True)
class ResponseAnalysis:
    runs: Experiment
    transformed: TransformedResponse
    fit: PolynomialFit
    natural: Monomials
    coded: Monomials
    lack_of_fit: diagnostics.LackOfFit | None
    extrema: dict[str, SurfacePoint]
    """The `maximum` and the `minimum` within the bounds; empty for a flat surface."""
    stationary: tuple[StationaryPoint, SurfacePoint] | None
    selection: ModelSelection | None = None
    degree_comparisons: tuple[BasisComparison, ...] = ()
    row_comparisons: tuple[BasisComparison, ...] = ()

    @property
    def response(self) -> str:
        return self.transformed.name


def decode_settings(runs: Experiment, x: Vector) -> dict[str, float | str]:
    return {f.name: f.decode_value(value) for f, value in zip(runs.factors, x, strict=True)}


def analyze_response(
    fitted: ResponseFit, region: Region, confidence: float, *, from_model: bool
) -> ResponseAnalysis:
    fit, runs = fitted.fit, fitted.runs
    polynomial, coded = fit.polynomial, fit.to_monomials(coded=True)
    lack_of_fit = None
    if not polynomial.components:  # Replicates in a split plot mix two errors.
        lack_of_fit = diagnostics.compute_lack_of_fit(
            fit, runs.x, fitted.response.values, runs.blocks
        )

    def evaluate_point(x: Vector) -> SurfacePoint:
        # A deterministic model's residual is lack of fit, which does not average out.
        prediction = polynomial.predict_interval(x[None], confidence, of_mean=not from_model)
        is_inside_data = not polynomial.is_extrapolation(x[None])[0]
        if from_model and not is_inside_data:
            # In extrapolation, lack of fit grows about in proportion to the leverage.
            errors = np.abs(fit.leave_one_out_errors)
            leverage = polynomial.compute_leverage(x[None])
            misfit = np.nan_to_num(errors).max() * np.maximum(leverage / polynomial.max_leverage, 1)
            prediction = polynomial.build_prediction(
                polynomial.predict_transformed(x[None]),
                np.hypot(polynomial.residual_std * np.sqrt(1 + leverage), misfit),
                compute_t_critical(confidence, polynomial.dof),
            )
        return SurfacePoint(decode_settings(runs, x), prediction.get_estimate(0), is_inside_data, x)

    def find_extremum(sign: int) -> Vector:
        if region.is_box:
            return find_bounded_extremum(ResponseSurface(polynomial, coded), sign)
        offset = fitted.response.values.mean()
        return region.find_maximum(
            lambda x: sign * (polynomial.predict_transformed(x) - offset), runs.x
        )

    extrema, stationary = {}, None
    if polynomial.basis.degree and fit.total_sum_of_squares:
        extrema = {
            kind: evaluate_point(find_extremum(s)) for kind, s in (("maximum", 1), ("minimum", -1))
        }
    if extrema and not runs.mixture:
        surface = ResponseSurface(polynomial, coded)
        center = np.array(
            [0 if f.categorical else f.to_natural(np.zeros(1))[0] for f in runs.factors]
        )
        starts = [location.x for location in extrema.values() if surface.is_interior(location.x)]
        if surface.degree > 1 and (point := find_stationary_point(surface, [*starts, center])):
            stationary = point, evaluate_point(point.x)
    natural = fit.to_monomials(coded=False)
    return ResponseAnalysis(
        runs,
        fitted.response,
        fit,
        natural,
        coded,
        lack_of_fit,
        extrema,
        stationary,
        fitted.selection,
    )
