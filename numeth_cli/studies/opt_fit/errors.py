"""The errors of a fit: weights for least squares, and the parameters of the full likelihood."""

from collections.abc import Sequence
from math import inf

import numpy as np

from numeth_cli.algorithms.inference.error_parameters import ErrorParameter
from numeth_cli.algorithms.inference.likelihood import ObservationErrorModel
from numeth_cli.algorithms.optimization.least_squares.residuals import FitErrors, ObservedSeries
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.observations.likelihood import OutputLikelihood

_START_RATIO = 1e3  # From its start to the missing bound of an input that the errors name.


def build_fit_errors(likelihoods: Sequence[OutputLikelihood], space: InputSpace) -> FitErrors:
    """`space` has the constants, and the fitted inputs that the errors name."""
    is_least_squares = all(map(_is_least_squares, likelihoods))
    for each in likelihoods if is_least_squares else ():
        if each.spec.std and any(map(space.get_columns, each.spec.std.names)):
            message = "cannot depend on a fitted input: omit `std` to estimate it"
            raise SpecError(message, ("observations", each.name, "std"))
    parameters = [_to_error_parameter(c, likelihoods) for c in space.coordinates]
    parameters += [parameter for each in likelihoods for parameter in each.parameters.values()]

    def build_models(values: Matrix) -> list[ObservationErrorModel]:
        batch = space.to_batch(values[:, : space.dimension])
        batch |= {p.name: column for p, column in zip(parameters, values.T, strict=True)}
        return [each.build_error_model(batch) for each in likelihoods]

    return FitErrors(parameters, build_models, is_least_squares)


def build_series(likelihood: OutputLikelihood, space: InputSpace) -> ObservedSeries:
    """Unless the error is normal and independent, these weights only find a starting point."""
    spec, y, std = likelihood.spec, likelihood.observed, None
    if spec.error == "poisson":
        std = np.sqrt(y + 1)
    elif spec.std and not any(map(space.get_columns, spec.std.names)):
        columns = {name: values[likelihood.rows] for name, values in likelihood.columns.items()}
        std = spec.std({**space.constants, **columns}) * np.ones(y.size)
    return ObservedSeries(y, likelihood.rows, spec.error == "multiplicative", std)


def _is_least_squares(likelihood: OutputLikelihood) -> bool:
    is_normal = likelihood.spec.error in ("additive", "multiplicative")
    return is_normal and likelihood.sides is None and likelihood.sequence is None


def _to_error_parameter(c: Coordinate, likelihoods: Sequence[OutputLikelihood]) -> ErrorParameter:
    start = c.start or (c.low + c.high) / 2
    if not 0 < start < inf:
        raise SpecError("sets an error, so it needs a `start` above 0", ("inputs", c.input))
    low, high = start / _START_RATIO, start * _START_RATIO
    for each in likelihoods:
        length = each.spec.formulas.get("discrepancy.length")
        if each.sequence and length and length.label == c.name:
            low, high = each.sequence.length_range
    low, high = (
        c.low if c.low > 0 else min(low, start),
        c.high if c.high < inf else max(high, start),
    )
    return ErrorParameter(c.name, low, high)
