"""Warnings about an inaccurate surrogate or an unreliable error estimate."""

from math import sqrt

import numpy as np

from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.surrogates.fitted import FittedResponse
from numeth_cli.studies.study import Context
from numeth_cli.text_format import pluralize

_MAX_RELATIVE_ERROR = 0.5  # of the response's standard deviation
_MIN_POINT_COUNT, _MIN_POINTS_PER_FACTOR = 10, 5  # for a reliable error estimate
# The coverage of 95% intervals is too low if below this, and this many standard errors below 95%.
_MIN_COVERAGE, _COVERAGE_Z = 0.85, 2.5


def warn_on_poor_accuracy(
    name: str, fitted: FittedResponse, runs: Experiment, context: Context
) -> None:
    accuracy, factor_count = fitted.accuracy, len(runs.factors)
    point_count, response_std = accuracy.point_count, float(accuracy.actual.std())
    is_poor = np.ptp(accuracy.actual) and accuracy.rmse > _MAX_RELATIVE_ERROR * response_std
    if not np.ptp(fitted.cross_validation.actual):
        context.add_warning(
            f"{name} is the same at every training point, so its surrogate is a constant."
        )
    elif is_poor and point_count >= _MIN_POINT_COUNT:
        context.add_warning(
            f"The surrogate of {name} is poor: its error is {accuracy.rmse / response_std:.0%} of "
            "the output's standard deviation. It needs more runs, unless the output is mostly "
            "noise."
        )
    if fitted.test:
        std_error = sqrt(0.95 * 0.05 / point_count)
        if accuracy.coverage < min(_MIN_COVERAGE, 0.95 - _COVERAGE_Z * std_error):
            context.add_warning(
                f"The 95% intervals of {name} hold only {accuracy.coverage:.0%} of the test "
                "points: they are too narrow."
            )
    elif point_count < max(_MIN_POINT_COUNT, _MIN_POINTS_PER_FACTOR * factor_count):
        context.add_warning(
            f"With {point_count} points for {pluralize(factor_count, 'factor')}, the "
            "cross-validated error and the intervals are imprecise, and may be too small. "
            "Add runs, or a `test`."
        )
