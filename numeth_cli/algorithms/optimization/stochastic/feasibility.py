"""Statistical feasibility test of a constraint on a validation sample."""

from enum import StrEnum

from numeth_cli.algorithms.probability.estimate import Estimate

# A design on its limit exceeds it by this many combined standard errors in under 0.1% of samples.
_VIOLATION_Z_SCORE = 3.5
_FEASIBILITY_RTOL = 1e-5


class ConstraintStatus(StrEnum):
    """The values are stored in result.json."""

    HOLDS = "holds"
    AT_LIMIT = "at_limit"
    DOUBTFUL = "doubtful"
    VIOLATED = "violated"


def classify_constraint(
    lesser: Estimate,
    greater: Estimate,
    difference: Estimate,
    error_inflation: float,
    *,
    is_equality: bool,
) -> ConstraintStatus:
    """Test lesser ≤ greater, or equality, given the estimate of lesser - greater.

    `error_inflation` scales the standard error to include that of the search's sample.
    """
    error, low, high = difference.std_error, difference.low, difference.high
    if lesser.half_width == 0 or greater.half_width == 0:
        low, high = lesser.low - greater.high, lesser.high - greater.low
        error = max(lesser.std_error, greater.std_error)
    excess = difference.value
    if is_equality:
        low, excess = max(low, -high), abs(excess)
    tolerance = _FEASIBILITY_RTOL * max(abs(lesser.value), abs(greater.value))
    if low <= tolerance:
        holds = high <= tolerance and not is_equality
        return ConstraintStatus.HOLDS if holds else ConstraintStatus.AT_LIMIT
    is_explained = excess <= _VIOLATION_Z_SCORE * error_inflation * error
    return ConstraintStatus.DOUBTFUL if is_explained else ConstraintStatus.VIOLATED
