"""Posterior marginals and the MAP estimate, in the parameters' natural units."""

from dataclasses import dataclass
from math import hypot
from typing import Any

import numpy as np

from numeth_cli.algorithms.inference.posterior import Posterior, compute_weighted_quantiles
from numeth_cli.algorithms.numerics.modes import Mode, refine_mode_newton
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.space import Coordinate
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.bayes.inference import InferenceResult
from numeth_cli.studies.common.bayes.problem import CalibrationProblem

_MAX_NEWTON_ITERATIONS = 12
_NEIGHBORS_PER_DIMENSION = 200
_MIN_MODE_GAP_RATIO = 5  # Of an inner to an outer quantile spacing; below 1 for a unimodal density.


@dataclass(frozen=True)
class MarginalSummary:
    parameters: dict[str, dict[str, Any]]
    correlation: Matrix
    multimodal_names: list[str]  # Parameters whose values fall into separate groups.


def summarize_marginals(problem: CalibrationProblem, inference: InferenceResult) -> MarginalSummary:
    space, posterior = problem.space, inference.posterior
    weights = posterior.weights
    x, nominal = space.from_normal(posterior.points), inference.nominal_posterior
    mode = find_map_estimate(problem, nominal)
    centred = x - weights @ x
    covariance = (centred.T * weights) @ centred
    stds = np.sqrt(np.diag(covariance))
    tail_probability = (1 - problem.spec.confidence) / 2
    grid = np.linspace(0.02, 0.98, 49)
    parameters, multimodal_names = {}, []
    for j, c in enumerate(space.coordinates):
        entry: dict[str, Any] = {"most_probable": c.decode(mode[j : j + 1])[0]}
        if not c.labelled:
            low, median, high, *grid_quantiles = compute_weighted_quantiles(
                x[:, j], weights, np.r_[tail_probability, 0.5, 1 - tail_probability, grid]
            )
            entry |= {"mean": weights @ x[:, j], "std": stds[j], "median": median}
            entry |= {"low": low, "high": high}
            if inference.method == "smc":
                entry["mean_std_error"] = np.linalg.norm(weights * centred[:, j])
            if effects := inference.model_error:
                errors = {source: error[j] for source, error in effects.parameter_errors.items()}
                variance = np.cov(space.from_normal(nominal.points)[:, j], aweights=nominal.weights)
                entry["error_sources"] = {ErrorSource.DATA: float(np.sqrt(variance)), **errors}
                if "mean_std_error" in entry:
                    entry["mean_std_error"] = hypot(entry["mean_std_error"], *errors.values())
            gaps = np.diff(grid_quantiles)
            has_gap = gaps[1:-1].max() > _MIN_MODE_GAP_RATIO * max(gaps[0], gaps[-1])
            if has_gap and not (c.levels or c.integer):
                multimodal_names.append(c.name)
        if c.levels:
            entry["probabilities"] = _compute_level_probabilities(c, x[:, j], weights)
        parameters[c.name] = entry
    numeric_stds = np.where([c.labelled for c in space.coordinates], np.nan, stds)
    with np.errstate(all="ignore"):
        correlation = covariance / np.outer(numeric_stds, numeric_stds)
    return MarginalSummary(parameters, correlation, multimodal_names)


def _compute_level_probabilities(
    c: Coordinate, column: Vector, weights: Vector
) -> dict[str, float]:
    values = c.decode(column)
    return {
        level if isinstance(level, str) else f"{level:g}": float(weights[values == level].sum())
        for level in c.levels or ()
    }


def find_map_estimate(problem: CalibrationProblem, posterior: Posterior) -> Vector:
    """Return the MAP estimate (d,) in natural units: the best draw, refined by Newton's method."""
    space = problem.space
    log_densities = posterior.mode_log_likelihoods + space.log_pdf(
        space.from_normal(posterior.mode_candidates)
    )
    u, max_log_density = (
        posterior.mode_candidates[np.argmax(log_densities)],
        float(log_densities.max()),
    )
    if not (space.continuous and np.isfinite(max_log_density)):
        return space.from_normal(u[None])[0]

    def evaluate_log_posterior(points: Matrix) -> Vector:
        return problem.compute_log_likelihood(points) + space.log_pdf(space.from_normal(points))

    # Differences along the axes of the nearest draws, so that steps suit this mode's own shape.
    offsets = posterior.points - u
    nearest_offsets = offsets[
        np.argsort(np.einsum("nd,nd->n", offsets, offsets))[: _NEIGHBORS_PER_DIMENSION * u.size]
    ]
    _, singular_values, directions = np.linalg.svd(
        nearest_offsets / np.sqrt(len(nearest_offsets)), full_matrices=False
    )
    start = Mode(u, max_log_density, singular_values[:, None] * directions)
    max_iterations = _MAX_NEWTON_ITERATIONS if problem.is_inexpensive else 3
    mode = refine_mode_newton(
        evaluate_log_posterior,
        start,
        max_iterations,
        is_exact=problem.predictor.is_expression_model,
    )
    return space.from_normal(mode.point[None])[0]
