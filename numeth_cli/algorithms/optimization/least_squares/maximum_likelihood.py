"""Fits whose errors are censored, counted, heavy-tailed or correlated.

From a least-squares fit, Gauss-Newton searches on the deviance residuals alternate with estimates
of the errors' own parameters.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.inference.error_parameters import LinearizedLikelihood
from numeth_cli.algorithms.optimization.least_squares.covariance import analyze_jacobian
from numeth_cli.algorithms.optimization.least_squares.estimation import (
    LeastSquaresFit,
    assess_minimum,
    build_problem,
    estimate_parameters,
    resolve_kink,
)
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.optimization.least_squares.search import (
    LeastSquaresProblem,
    MultistartOptions,
    minimize_gauss_newton,
)
from numeth_cli.arrays import Matrix, Vector

_MAX_ALTERNATIONS, _ERROR_PARAMETER_RTOL = 30, 1e-5
_START_FRACTIONS = 0, 0.03, 0.3  # Of the way from the least-squares fit to the start.
_MIN_RESIDUAL = 1e-5  # Below this, the ratio of two kinds of residual is taken as 1.


def maximize_likelihood(
    model: ResidualModel, options: MultistartOptions, rng: np.random.Generator
) -> LeastSquaresFit:
    """Fit the parameters under `model.errors`."""
    initial = estimate_parameters(model, options, rng)
    if model.errors.is_least_squares:
        stds = [each[0] for each in model.split_rows(initial.stds)]
        estimates = [x for x, s in zip(stds, model.series.values(), strict=True) if s.std is None]
        return replace(initial, error_values=np.array(estimates))
    problem = build_problem(model, initial.stds, options)
    values = linearize_likelihood(model, initial).find_maximum()
    # Least squares may predict a negative count, or be drawn into another basin by outliers.
    deviance_problem = _build_deviance_problem(model, problem, values)
    points = (initial.x + fraction * (model.start - initial.x) for fraction in _START_FRACTIONS)
    near = next((x for x in points if np.isfinite(deviance_problem.compute_cost(x))), model.start)
    minima = [minimize_gauss_newton(deviance_problem, x) for x in (near, model.start)]
    x = minima[minima[1].cost < minima[0].cost - 1].x
    fit = _evaluate_fit(model, problem, x, values)
    for _ in range(_MAX_ALTERNATIONS):
        values = linearize_likelihood(model, fit, is_bounded=True).find_maximum(fit.error_values)
        if np.allclose(values, fit.error_values, rtol=_ERROR_PARAMETER_RTOL, atol=0):
            break
        deviance_problem = _build_deviance_problem(model, problem, values)
        fit = _evaluate_fit(
            model, problem, minimize_gauss_newton(deviance_problem, fit.x).x, values
        )
    if not fit.converged and np.isfinite(fit.deviance):
        x, is_stationary = resolve_kink(model, deviance_problem, fit)
        if is_stationary:
            fit = replace(_evaluate_fit(model, problem, x, fit.error_values), converged=True)
    return replace(fit, alternative_minima=initial.alternative_minima)


def linearize_likelihood(
    model: ResidualModel, fit: LeastSquaresFit, *, is_bounded: bool = False
) -> LinearizedLikelihood:
    """The parameters are `fit.x` + `fit.information.root` δ. `is_bounded` fixes those at bounds."""
    z, root = fit.predictions, fit.information.root
    if is_bounded and fit.at_bound.any():
        root = analyze_jacobian(fit.weighted_jacobian * ~fit.at_bound, model.jacobian_accuracy).root
    return _linearize_likelihood(
        model, z, fit.jacobian @ root if root.size else np.zeros((z.size, 1))
    )


def _linearize_likelihood(
    model: ResidualModel, z: Vector, jacobian: Matrix
) -> LinearizedLikelihood:
    slopes = -jacobian.T * np.where(model.is_log_residual, z, 1.0)
    observed, predictions = model.split_rows(model.observed), model.split_rows(z)
    errors = model.errors
    return LinearizedLikelihood(
        errors.parameters, errors.build_models, observed, predictions, model.split_rows(slopes)
    )


def _standardize_predictions(model: ResidualModel, values: Vector, z: Matrix) -> Matrix:
    """Return the deviance residuals of the predictions `z`, both of shape (points, rows)."""
    outputs = model.errors.build_models(values[None]), model.series.values(), model.split_rows(z)
    parts = [
        e.standardize_residuals(s.observed, each.T)[0] for e, s, each in zip(*outputs, strict=True)
    ]
    return np.vstack(parts).T


def _compute_jacobians(
    model: ResidualModel, values: Vector, z: Vector, jacobian: Matrix
) -> tuple[Matrix, Matrix]:
    """Return a root (rows, p) of the information, and the Jacobian of the deviance residuals."""
    scores, root = _linearize_likelihood(model, z, jacobian).compute_residuals(values)
    residuals = _standardize_predictions(model, values, z[None])[0]
    with np.errstate(all="ignore"):  # Both kinds of residual give the same gradient.
        ratios = np.where(np.abs(residuals) > _MIN_RESIDUAL, scores / residuals, 1.0)
        return np.nan_to_num(root.T), np.nan_to_num(-root.T * ratios[:, None])


def _build_deviance_problem(
    model: ResidualModel, problem: LeastSquaresProblem, values: Vector
) -> LeastSquaresProblem:
    def compute_jacobian(x: Vector) -> Matrix:
        z = model.compute_predictions(x)
        return _compute_jacobians(model, values, z, model.compute_jacobian(x))[1]

    standardize = partial(_standardize_predictions, model, values)
    return replace(
        problem,
        residuals=lambda x: standardize(model.compute_predictions(x)[None])[0],
        jacobian=compute_jacobian,
    )


def _evaluate_fit(
    model: ResidualModel, problem: LeastSquaresProblem, x: Vector, values: Vector
) -> LeastSquaresFit:
    z, jacobian = model.compute_predictions(x), model.compute_jacobian(x, use_central=True)
    is_finite = bool(np.isfinite(jacobian).all())
    jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
    root, weighted_jacobian = _compute_jacobians(model, values, z, jacobian)
    information = analyze_jacobian(root, model.jacobian_accuracy)
    standardize = partial(_standardize_predictions, model, values)
    weighted = standardize(z[None])[0]
    identified, at_bound, converged = assess_minimum(
        model, x, weighted, weighted_jacobian, information, problem.noise_cost
    )
    outputs = zip(model.errors.build_models(values[None]), model.split_rows(z), strict=True)
    stds = np.concatenate([each.compute_scales(part[:, None])[:, 0] for each, part in outputs])
    return LeastSquaresFit(
        x,
        z,
        model.subtract_predictions(z),
        stds,
        information,
        identified,
        at_bound,
        converged and is_finite,
        [],
        jacobian,
        weighted_jacobian,
        standardize,
        -2 * _linearize_likelihood(model, z, jacobian).compute_log_likelihood(values),
        values,
    )
