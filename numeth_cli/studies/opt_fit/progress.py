"""The best parameters so far, for `runs show`."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

import numpy as np

from numeth_cli.algorithms.optimization.least_squares.residuals import ResidualModel
from numeth_cli.arrays import Array, Batch
from numeth_cli.models.failures import describe_point
from numeth_cli.models.forecast import RuntimeForecast


def track_best_fit(model: ResidualModel, forecast: RuntimeForecast) -> ResidualModel:
    """Return `model`, with each improvement written to `forecast.interim_result`."""
    min_rms = inf

    def predict(batch: Batch, tolerate_failures: bool) -> Mapping[str, Array]:
        nonlocal min_rms
        outputs = model.predict(batch, tolerate_failures)
        residuals = model.subtract_predictions(model.stack_predictions(outputs))
        with np.errstate(all="ignore"):
            rms = np.sqrt(np.mean(residuals**2, axis=1))
        index = np.argsort(rms)[0]  # NaN sorts last
        if rms[index] < min_rms:
            min_rms = rms[index]
            point = {each.input: batch[each.input][..., index] for each in model.space.coordinates}
            text = f"{min_rms:.4g}, at {describe_point(point)}"
            forecast.interim_result = f"The smallest unweighted RMS residual is {text}."
        return outputs

    return replace(model, predict=predict)
