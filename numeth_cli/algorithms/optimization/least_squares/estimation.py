"""Maximum-likelihood parameter estimation by iteratively reweighted nonlinear least squares."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from numeth_cli.algorithms.numerics.noise import constrain_step
from numeth_cli.algorithms.optimization.least_squares.covariance import (
    FisherInformation,
    analyze_jacobian,
    predict_cost_reduction,
)
from numeth_cli.algorithms.optimization.least_squares.kinks import minimize_gradient_sampling
from numeth_cli.algorithms.optimization.least_squares.residuals import ObservedSeries, ResidualModel
from numeth_cli.algorithms.optimization.least_squares.search import (
    EXPENSIVE_FIT,
    LeastSquaresMinimum,
    LeastSquaresProblem,
    MultistartOptions,
    find_multistart_minima,
    minimize_gauss_newton,
)
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_REWEIGHTINGS, _REWEIGHTING_RTOL = 30, 1e-4
_INITIAL_LOG_STD = 0.01
_ANALYTIC_TOLERANCE, _FINITE_DIFFERENCE_TOLERANCE = 1e-15, 1e-11
_ANALYTIC_KINK_RADIUS = 1e-7
_COARSE_STEP = 1e-2  # Relative; large enough for a program that prints four digits.
_BOUND_TOLERANCE = 1e-4  # Of a parameter's size or standard error.
# A parameter with a larger relative error has diverged to where the model no longer depends on it.
_MAX_RELATIVE_STD_ERROR = 1e3
# An alternative minimum: its cost excess in residual variances, and distance in standard errors.
_MAX_ALTERNATIVE_COST, _MIN_ALTERNATIVE_DISTANCE = 4, 5
_MAX_RELATIVE_GAIN = 0.01  # In residual variances: a step of a tenth of a standard error.


@dataclass(frozen=True)
class LeastSquaresFit:
    x: Vector
    predictions: Vector
    residuals: Vector
    stds: Vector  # Of each residual: as given, or estimated for its output.
    information: FisherInformation  # Of the residuals divided by their stds.
    identified: Array
    at_bound: Array
    converged: bool
    alternative_minima: list[Vector]  # Distant parameters that fit as well.
    jacobian: Matrix  # Of the residuals, shape (rows, p).
    weighted_jacobian: Matrix  # Of `standardized`.
    standardize: Callable[[Matrix], Matrix]  # From predictions to residuals, both (points, rows).
    deviance: float  # -2 log likelihood, up to a constant.
    error_values: Vector  # Of `FitErrors.parameters`.

    @cached_property
    def standardized(self) -> Vector:
        return self.standardize(self.predictions[None])[0]

    @cached_property
    def gain(self) -> Matrix:
        """The matrix (p, rows) by which a change in `standardized` moves -`x`."""
        root = self.information.root
        return root @ np.linalg.pinv(self.weighted_jacobian @ root)

    @property
    def dof(self) -> int:
        return self.residuals.size - self.information.rank


def estimate_parameters(
    model: ResidualModel, options: MultistartOptions, rng: np.random.Generator
) -> LeastSquaresFit:
    """Fit the parameters; each output with an unknown std is reweighted by its own residuals."""
    model.compute_jacobian(model.start)  # Estimates the model's noise, which sets the tolerances.
    series = model.series.values()
    stds = _get_initial_stds(model)

    def is_identified_minimum(x: Vector) -> bool:
        fit = _evaluate_fit(model, x, stds, [])
        return fit.converged and bool(fit.identified.all())

    problem = build_problem(model, stds, options)
    minima = find_multistart_minima(problem, model.start, options, is_identified_minimum, rng)
    x = minima[0].x
    # The weight of a single output does not affect its minimum, unless its error is multiplicative.
    if len(series) > 1 or model.is_log_residual.any():
        for _ in range(_MAX_REWEIGHTINGS):
            previous_stds = stds
            stds = _estimate_residual_stds(model, _center_residuals(model, x, stds), 0.0)
            if np.allclose(previous_stds, stds, rtol=_REWEIGHTING_RTOL, atol=0):
                break
            x = minimize_gauss_newton(build_problem(model, stds, options), x).x
    fit = _evaluate_fit(model, x, stds, minima)
    if fit.converged or not minima[0].converged:
        return fit
    x, is_stationary = resolve_kink(model, build_problem(model, stds, options), fit)
    if not is_stationary:
        return fit
    return replace(_evaluate_fit(model, x, stds, minima), converged=True)


def locate_minimum(model: ResidualModel, max_evaluations: float) -> Vector:
    """Descend from the start with coarse forward differences, to find the minimum's vicinity."""
    stds, dimension = _get_initial_stds(model), model.start.size
    points: list[Any] = []
    residuals: list[Any] = []

    def evaluate_residuals(x: Matrix) -> Matrix:
        if len(points) + len(x) > max_evaluations:
            raise StopIteration
        points.extend(x)
        residuals.extend(model.compute_residual_batch(x) / stds)
        return np.array(residuals[-len(x) :])

    @cache
    def get_residuals(x: tuple[float, ...]) -> Vector:
        return evaluate_residuals(np.array([x]))[0]

    def estimate_jacobian(x: Vector) -> Matrix:
        size = np.maximum(np.abs(x), _COARSE_STEP**0.5 * model.scale)
        steps = constrain_step(x, _COARSE_STEP * size, model.low, model.high)
        return (evaluate_residuals(x + np.diag(steps)) - get_residuals(tuple(x))).T / steps

    problem = replace(
        build_problem(model, stds, EXPENSIVE_FIT),
        residuals=lambda x: get_residuals(tuple(x)),
        jacobian=estimate_jacobian,
        tolerance=_COARSE_STEP,
    )
    if max_evaluations < dimension + 2:
        return model.start
    with suppress(StopIteration):
        minimize_gauss_newton(problem, model.start)
    costs = np.nan_to_num(np.vecdot(residuals, residuals), nan=np.inf)
    return points[costs.argmin()]


def _get_initial_stds(model: ResidualModel) -> Vector:
    stds = [
        np.full(s.observed.size, _estimate_typical_scale(s)) if s.std is None else s.std
        for s in model.series.values()
    ]
    return np.concatenate(stds)


@np.errstate(all="ignore")
def resolve_kink(
    model: ResidualModel, problem: LeastSquaresProblem, fit: LeastSquaresFit
) -> tuple[Vector, bool]:
    """Continue by gradient sampling from a point where Gauss-Newton stalled."""
    variance = problem.compute_cost(fit.x) / max(fit.dof, 1)
    # The conditional standard errors bound the radii; a finite difference must not span the kink.
    std_errors = np.sqrt(variance) / np.linalg.norm(problem.jacobian(fit.x), axis=0)
    relative_radius = _ANALYTIC_KINK_RADIUS if model.is_analytic else 3 * model.precision ** (1 / 3)
    radii = np.fmin(relative_radius * np.maximum(np.abs(fit.x), model.scale), 0.1 * std_errors)
    radii[fit.at_bound | ~np.isfinite(std_errors)] = 0
    return minimize_gradient_sampling(problem, fit.x, radii, _MAX_RELATIVE_GAIN * variance)


def _estimate_typical_scale(series: ObservedSeries) -> float:
    if series.multiplicative:
        return _INITIAL_LOG_STD
    return float(series.observed.std() or np.abs(series.observed).max() or 1.0)


def _center_residuals(model: ResidualModel, x: Vector, stds: Vector) -> Vector:
    """Return zero-mean residuals: with E[e] = 1, log e has the mean -std²/2."""
    return model.compute_residuals(x) + np.where(model.is_log_residual, stds**2 / 2, 0.0)


def build_problem(
    model: ResidualModel, stds: Vector, options: MultistartOptions
) -> LeastSquaresProblem:
    shift = np.where(model.is_log_residual, stds**2 / 2, 0.0)
    observed = np.log(
        np.abs(model.observed), out=model.observed.copy(), where=model.is_log_residual
    )
    deviations = np.concatenate([y - y.mean() for y in model.split_rows(observed)]) / stds
    tolerance = _ANALYTIC_TOLERANCE if model.is_analytic else _FINITE_DIFFERENCE_TOLERANCE
    return LeastSquaresProblem(
        lambda x: _center_residuals(model, x, stds) / stds,
        lambda points: (model.compute_residual_batch(points) + shift) / stds,
        lambda x: model.compute_jacobian(x) / stds[:, None],
        model.low,
        model.high,
        model.scale,
        tolerance=max(tolerance, model.precision / 10),
        noise_cost=_estimate_noise_cost(model, stds),
        row_count=stds.size,
        poor_fit_cost=float(deviations @ deviations) / 2,
        max_steps=options.max_steps,
    )


def _estimate_noise_cost(model: ResidualModel, stds: Vector) -> float:
    sizes = np.where(model.is_log_residual, 1, np.abs(model.observed)) / stds
    return float(sizes @ sizes) * max(3 * model.precision, 1e-14) ** 2


def _estimate_residual_stds(
    model: ResidualModel, residuals: Vector, leverage: Vector | float
) -> Vector:
    """Estimate each unknown std from its output's residuals, corrected for leverage."""
    dofs = map(np.sum, model.split_rows(1 - leverage * np.ones_like(residuals)))
    stds = []
    for s, r, dof in zip(model.series.values(), model.split_rows(residuals), dofs, strict=True):
        std = max(np.sqrt(r @ r / max(dof, 1e-9)), 1e-16 * _estimate_typical_scale(s))
        stds.append(np.full(r.size, std) if s.std is None else s.std)
    return np.concatenate(stds)


def _evaluate_fit(
    model: ResidualModel, x: Vector, weights: Vector, minima: list[LeastSquaresMinimum]
) -> LeastSquaresFit:
    residuals = _center_residuals(model, x, weights)
    jacobian = model.compute_jacobian(x, use_central=True)
    is_jacobian_finite = bool(np.isfinite(jacobian).all())
    jacobian, accuracy = np.nan_to_num(jacobian, posinf=0, neginf=0), model.jacobian_accuracy
    weighted, weighted_jacobian = residuals / weights, jacobian / weights[:, None]
    leverage = analyze_jacobian(weighted_jacobian, accuracy).leverage
    stds = _estimate_residual_stds(model, residuals, leverage)
    information = analyze_jacobian(jacobian / stds[:, None], accuracy)
    identified, at_bound, converged = assess_minimum(
        model, x, weighted, weighted_jacobian, information, _estimate_noise_cost(model, weights)
    )
    std_errors = np.sqrt(np.abs(np.diag(information.inverse)))
    variance = float(weighted @ weighted) / max(residuals.size - information.rank, 1)
    shift = np.where(model.is_log_residual, weights**2 / 2, 0.0)
    return LeastSquaresFit(
        x,
        model.compute_predictions(x),
        residuals,
        stds,
        information,
        identified,
        at_bound,
        converged and is_jacobian_finite,
        _find_alternative_minima(minima, std_errors, variance) if identified.all() else [],
        jacobian,
        jacobian / stds[:, None],
        lambda z: (model.subtract_predictions(z) + shift) / stds,
        float(np.sum((residuals / stds) ** 2 + 2 * np.log(stds))),
        np.empty(0),
    )


def assess_minimum(
    model: ResidualModel,
    x: Vector,
    weighted: Vector,
    weighted_jacobian: Matrix,
    information: FisherInformation,
    noise_cost: float,
) -> tuple[Array, Array, bool]:
    """Return which parameters are identified and at a bound, and whether `x` is a minimum."""
    size = np.maximum(np.abs(x), model.scale)
    std_errors = np.sqrt(np.abs(np.diag(information.inverse)))
    gradient = weighted @ weighted_jacobian
    tolerance = _BOUND_TOLERANCE * np.minimum(size, np.where(std_errors > 0, std_errors, size))
    at_bound = (x - model.low <= tolerance) & (gradient > 0)
    at_bound |= (model.high - x <= tolerance) & (gradient < 0)
    variance = float(weighted @ weighted) / max(weighted.size - information.rank, 1)
    predicted_reduction = predict_cost_reduction(
        weighted_jacobian[:, ~at_bound], weighted, max(model.jacobian_accuracy, 1e-8)
    )
    identified = information.identified & (std_errors < _MAX_RELATIVE_STD_ERROR * size)
    return (
        identified,
        at_bound,
        bool(predicted_reduction <= _MAX_RELATIVE_GAIN * variance + noise_cost),
    )


def _find_alternative_minima(
    minima: list[LeastSquaresMinimum], std_errors: Vector, variance: float
) -> list[Vector]:
    """Return the minima that fit as well as the best one but are far from it."""
    if not minima:
        return []
    best, *others = minima
    return [
        other.x
        for other in others
        if other.cost <= best.cost + _MAX_ALTERNATIVE_COST * variance
        and other.converged
        and (np.abs(other.x - best.x) > _MIN_ALTERNATIVE_DISTANCE * std_errors).any()
        and not np.allclose(other.x, best.x, rtol=1e-4)
    ]
