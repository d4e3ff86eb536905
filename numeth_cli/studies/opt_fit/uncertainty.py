"""The data's error in a fit, where it is more than the inverse of the information."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan

import numpy as np
from scipy.special import chdtrc

from numeth_cli.algorithms.inference.autocorrelation import (
    Autocorrelation,
    remove_fitted_part,
    sample_correlated_mixture,
)
from numeth_cli.algorithms.inference.error_parameters import ParameterMixture
from numeth_cli.algorithms.optimization.least_squares.estimation import LeastSquaresFit
from numeth_cli.algorithms.optimization.least_squares.maximum_likelihood import linearize_likelihood
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.observations.layout import RowLayout
from numeth_cli.studies.common.observations.likelihood import (
    OutputLikelihood,
    describe_autocorrelation,
    find_autocorrelations,
)

_LACK_OF_FIT_LEVEL = 0.01
_BOUND_TOLERANCE = 1e-6  # Of a parameter's scale.
_BOUNDARY_STEP_RANGE, _BOUNDARY_STEP_COUNT = (1e-6, 10), 300  # Changes of the largest mean count.
_MIN_NOISE_RATIO = 100  # Of a std to the model's rounding, below which residuals are not tested.


@dataclass(frozen=True)
class FitUncertainty:
    covariance: Matrix
    critical_values: Vector  # For each parameter, the interval's half width over its std error.
    chi_squared: dict[str, float] | None  # If the errors have no unknown parameter.
    error_parameters: dict[str, Estimate]  # Estimated beside a likelihood other than least squares.
    autocorrelations: dict[str, Autocorrelation]


def estimate_uncertainty(
    fit: LeastSquaresFit,
    model: ResidualModel,
    likelihoods: Sequence[OutputLikelihood],
    layout: RowLayout,
    confidence: float,
    warn: Callable[[str], None],
    rng: np.random.Generator,
) -> FitUncertainty:
    errors, root = model.errors, fit.information.root
    statistic = _compute_chi_squared(fit, model, likelihoods, rng)
    p_value = float(chdtrc(fit.dof, statistic)) if fit.dof else nan
    covariance, dof = fit.information.inverse, fit.dof if errors.parameters else inf
    if p_value < _LACK_OF_FIT_LEVEL and (errors.is_least_squares or not errors.parameters):
        covariance, dof = covariance * statistic / fit.dof, fit.dof
        is_count = all(each.spec.error == "poisson" for each in likelihoods)
        reference = "those of Poisson counts" if is_count else "the stated `std`"
        warn(
            f"The residuals are {np.sqrt(statistic / fit.dof):.3g} times {reference} "
            f"(p = {p_value:.1g}), and the standard errors are widened to match."
        )
    if any(each.spec.error == "poisson" for each in likelihoods):
        stds = _compute_boundary_stds(fit, model, compute_t_critical(confidence, inf))
        covariance = covariance + np.diag(np.maximum(stds**2 - np.diag(covariance), 0))
    test = None if errors.parameters else {"statistic": statistic, "p_value": p_value}
    critical_values = np.full(fit.x.size, compute_t_critical(confidence, dof))
    result = FitUncertainty(covariance, critical_values, test, {}, {})
    if not (root.size and np.isfinite(fit.standardized).all()):
        return result
    linear = linearize_likelihood(model, fit)
    if errors.parameters and not errors.is_least_squares:
        mixture = linear.sample_mixture(rng)
        draws = mixture.error_values
        low, high = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
        columns = zip(
            errors.parameters, fit.error_values, draws.std(axis=0), low, high, strict=True
        )
        estimates = {p.name: Estimate(x, s, min(a, x), max(b, x)) for p, x, s, a, b in columns}
        result = _apply_mixture(
            replace(result, error_parameters=estimates), mixture, root, confidence
        )

    sizes = np.where(model.is_log_residual, 1, np.abs(model.observed))
    if np.all(fit.stds < _MIN_NOISE_RATIO * max(model.precision, 1e-13) * sizes.max()):
        return result
    slopes = model.split_rows(linear.compute_residuals(fit.error_values)[1])
    scores = linear.compute_quantile_residuals(fit.error_values, rng)
    residuals = remove_fitted_part(scores, slopes)
    # A trend remains a misfit if only a parameter beyond its bound could remove it.
    tested = scores if fit.at_bound.any() else residuals
    correlations = find_autocorrelations(likelihoods, tested, layout)
    found = {each.name: c for each, c in zip(likelihoods, correlations, strict=True) if c}
    if not found:
        return result
    for name, correlation in found.items():
        warn(describe_autocorrelation(name, correlation))
    is_std_known = ["std" not in each.parameters for each in likelihoods]
    residuals = [r[each.tested_indices] for r, each in zip(residuals, likelihoods, strict=True)]
    slopes = [j[:, each.tested_indices] for j, each in zip(slopes, likelihoods, strict=True)]
    mixture = sample_correlated_mixture(residuals, slopes, correlations, is_std_known, rng)
    widened = _apply_mixture(replace(result, autocorrelations=found), mixture, root, confidence)
    # An interval never becomes narrower than that for independent errors.
    with np.errstate(all="ignore"):
        factors = np.fmax(np.sqrt(np.diag(result.covariance) / np.diag(widened.covariance)), 1)
    return replace(widened, covariance=widened.covariance * np.outer(factors, factors))


def _compute_boundary_stds(fit: LeastSquaresFit, model: ResidualModel, critical: float) -> Vector:
    """Return likelihood-ratio errors for the parameters at a bound, and 0 for the others.

    The information about a mean count of 0 is infinite, although the likelihood is not narrow.
    """
    stds, steps = np.zeros(fit.x.size), np.geomspace(*_BOUNDARY_STEP_RANGE, _BOUNDARY_STEP_COUNT)
    distances = np.minimum(fit.x - model.low, model.high - fit.x)
    for j in np.flatnonzero(fit.at_bound | (distances < _BOUND_TOLERANCE * model.scale)):
        sign = 1 if fit.x[j] - model.low[j] < model.high[j] - fit.x[j] else -1
        slopes = -sign * fit.jacobian[:, j] * np.where(model.is_log_residual, fit.predictions, 1)
        widths = steps / max(float(np.abs(slopes).max()), 1e-300)
        predictions = (fit.predictions + width * slopes for width in widths)
        costs = np.array([np.sum(fit.standardize(z[None]) ** 2) for z in predictions])
        is_plausible = costs - fit.standardized @ fit.standardized < critical**2
        stds[j] = widths[is_plausible].max(initial=0) / critical
    return stds


def _compute_chi_squared(
    fit: LeastSquaresFit,
    model: ResidualModel,
    likelihoods: Sequence[OutputLikelihood],
    rng: np.random.Generator,
) -> float:
    """Return the deviance, or for Student's t the squared normal scores, with outliers clipped."""
    parts = model.split_rows(fit.standardized)
    if any(each.spec.error == "student_t" for each in likelihoods):
        scores = linearize_likelihood(model, fit).compute_quantile_residuals(fit.error_values, rng)
        parts = [
            score.clip(-3, 3) if each.spec.error == "student_t" else part
            for each, score, part in zip(likelihoods, scores, parts, strict=True)
        ]
    return float(sum(part @ part for part in parts))


def _apply_mixture(
    result: FitUncertainty, mixture: ParameterMixture, root: Matrix, confidence: float
) -> FitUncertainty:
    mixture = replace(
        mixture, shifts=mixture.shifts @ root.T, covariances=root @ mixture.covariances @ root.T
    )
    covariance = mixture.covariance
    with np.errstate(all="ignore"):
        critical_values = mixture.compute_half_widths(confidence) / np.sqrt(np.diag(covariance))
    return replace(result, covariance=covariance, critical_values=critical_values)
