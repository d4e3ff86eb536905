"""The errors of fitted parameters that come from the model: rounding, surrogate and mesh."""

import numpy as np

from numeth_cli.algorithms.optimization.least_squares.estimation import LeastSquaresFit
from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.studies.common.observations.predictor import Predictor

_VALUE_WEIGHT = 0.03  # Of an output, in the unit of `estimate_relative_noise`.


def compute_rounding_errors(fit: LeastSquaresFit, model: ResidualModel) -> Vector:
    """Return the standard errors (p,) due to the rounding of the model's inputs and outputs."""
    z = fit.predictions
    values = np.where(model.is_log_residual, 1, np.abs(z))
    sizes = np.maximum(_VALUE_WEIGHT * values, np.abs(fit.jacobian) @ np.abs(fit.x))
    # Rows with equal predictions are rounded alike, so their errors do not average away.
    _, groups, counts = np.unique(z, return_inverse=True, return_counts=True)
    variances = counts[groups] * (model.precision * sizes / fit.stds) ** 2
    return np.sqrt(fit.gain**2 @ variances + (model.input_precision * fit.x) ** 2)


def sample_parameter_shifts(
    fit: LeastSquaresFit, model: ResidualModel, predictor: Predictor, rng: np.random.Generator
) -> dict[ErrorSource, Matrix]:
    """Return the Gauss-Newton change (realizations, p) of the fit under each source of error."""
    if not predictor.evaluator.model.error_sources:
        return {}
    batch = model.space.to_batch(fit.x[None])
    outputs = predictor.evaluate(batch)
    shifts = {}
    for source, realizations in predictor.evaluator.draw_realizations(batch, outputs, rng).items():
        aligned = map(predictor.align_outputs, realizations.iter_outputs(batch, outputs))
        z = np.vstack([model.stack_predictions(each) for each in aligned])
        errors = fit.standardize(z) - fit.standardized
        shifts[source] = -errors @ fit.gain.T
    return shifts
