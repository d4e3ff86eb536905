"""Extend a calibration's likelihood where the residuals of its posterior are autocorrelated."""

from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.inference.autocorrelation import (
    remove_fitted_part,
    sample_correlated_mixture,
)
from numeth_cli.algorithms.inference.posterior import Posterior
from numeth_cli.algorithms.probability.estimate import compute_t_critical
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.bayes.problem import CalibrationProblem, add_error_parameters
from numeth_cli.studies.common.observations.layout import infer_layout
from numeth_cli.studies.common.observations.likelihood import (
    add_autocorrelation,
    find_autocorrelations,
)

_DRAWS_PER_PARAMETER = 4
_MIN_SINGULAR_VALUE_RATIO = 0.1  # Smaller directions of the predictions come from curvature.


def include_autocorrelation(
    problem: CalibrationProblem, posterior: Posterior, rng: np.random.Generator
) -> CalibrationProblem | None:
    """Return the problem with correlated errors, or None if the residuals show no need.

    A normal or Student error gets a correlated part with parameters of its own. Any other log
    likelihood is divided by the factor by which the correlation raises the parameters' variance.
    """
    likelihoods, space = list(problem.likelihoods.values()), problem.space
    if not any(each.may_autocorrelate for each in likelihoods):
        return None
    layout = infer_layout(problem.dataset, problem.predictor.plotted_columns)
    best = posterior.mode_candidates[posterior.mode_log_likelihoods.argmax()]
    batch, outputs = problem.evaluate(best[None])
    aligned = problem.predictor.align_outputs(outputs)
    models = [each.build_error_model(batch) for each in likelihoods]
    predictions = [each.select_rows(aligned[each.name]) for each in likelihoods]
    outputs_at_best = list(zip(likelihoods, models, predictions, strict=True))
    residuals: list[Vector] = [
        model.compute_quantile_residuals(each.observed, z, rng)[:, 0]
        for each, model, z in outputs_at_best
    ]
    if not any(find_autocorrelations(likelihoods, residuals, layout)):
        return None

    # A trend that the parameters could remove is a conflict with the prior, not a correlation.
    u = posterior.resample_points(_DRAWS_PER_PARAMETER * (space.dimension + 1), rng)
    draws = problem.predictor.align_outputs(problem.evaluate(u)[1])
    changes = []
    for each, model, z in outputs_at_best:
        differences = np.nan_to_num(each.select_rows(draws[each.name]) - z).T
        changes.append(model.linearize_residuals(each.observed, z, differences)[1][..., 0])
    slopes = _find_principal_directions(changes, space.dimension)
    residuals = remove_fitted_part(residuals, slopes)
    correlations = find_autocorrelations(likelihoods, residuals, layout)
    if not any(correlations):
        return None
    is_std_known = [
        not any(space.get_columns(n) for f in each.spec.formulas.values() for n in f.names)
        for each in likelihoods
    ]
    extended = dict(problem.likelihoods)
    for index, (each, found) in enumerate(zip(likelihoods, correlations, strict=True)):
        if found and not (models[index].is_poisson or models[index].is_convolution):
            extended[each.name] = add_autocorrelation(
                each, found, layout, is_std_known=is_std_known[index]
            )
        elif found:
            basis = _find_principal_directions([slopes[index]], space.dimension)
            mixture = sample_correlated_mixture([residuals[index]], basis, [found], [True], rng)
            confidence = problem.spec.confidence
            ratio = mixture.compute_half_widths(confidence) / compute_t_critical(confidence, np.inf)
            dispersion = max(float(ratio.max()) ** 2, 1.0)
            extended[each.name] = replace(each, autocorrelation=found, dispersion=dispersion)
    space = add_error_parameters(space, extended.values())
    return replace(problem, space=space, likelihoods=extended)


def _find_principal_directions(changes: list[Matrix], max_count: int) -> list[Matrix]:
    """Return orthonormal rows that span the outputs' `changes` (draws, rows), split by output."""
    _, values, directions = np.linalg.svd(np.nan_to_num(np.hstack(changes)), full_matrices=False)
    kept = directions[values >= _MIN_SINGULAR_VALUE_RATIO * values[0]][:max_count]
    return np.hsplit(kept, np.cumsum([each.shape[1] for each in changes[:-1]], dtype=int))
