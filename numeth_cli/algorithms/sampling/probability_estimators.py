"""Event probabilities under any sampler, with intervals that remain valid at zero hits."""

from math import hypot, sqrt

from numeth_cli.algorithms.probability.estimate import (
    Estimate,
    compute_t_critical,
    compute_z_critical,
)
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.algorithms.sampling.feature_sums import FeatureSums, LinearisedStatistic
from numeth_cli.algorithms.sampling.moments import Weighting

_MIN_COUNT_ERROR = 1.5  # Cells can agree by chance, so the error is at least this many hits.


def estimate_event_probability(
    sums: FeatureSums, weighting: Weighting | None, confidence: float, *, conditional: bool
) -> Estimate:
    """Estimate a probability from the weight sums of trials, hits, and hits or undecided points."""
    if not sums.get_total(0) > 0:
        return estimate_probability(0, 0, confidence)
    last = len(sums.totals) - 1
    lower, upper = sums.linearize_ratio(1), sums.linearize_ratio(last)
    # Unnormalised weights need not average 1, so they suit only probabilities well below 1.
    unnormalized = weighting and not (weighting.normalized or conditional)
    if unnormalized and upper.value < 0.5 and sums.linearize_mean(last).value < 1:
        lower, upper = sums.linearize_mean(1), sums.linearize_mean(last)
    low, high = (
        estimate_probability(proportion.value * n, n, confidence)
        for proportion in (lower, upper)
        for n in [compute_effective_trials(sums, proportion, weighting, confidence)]
    )
    decided = 1 - (upper.value - lower.value)
    if not decided > 0:
        return estimate_probability(0, 0, confidence)
    value = min(lower.value / decided, 1.0)
    gradient = (lower.gradient + value * (upper.gradient - lower.gradient)) / decided
    error = _estimate_proportion_error(sums, LinearisedStatistic(value, gradient), weighting)[0]
    return Estimate(value, error, low.low, high.high)


def compute_effective_trials(
    sums: FeatureSums,
    proportion: LinearisedStatistic,
    weighting: Weighting | None,
    confidence: float,
) -> float:
    """Return the number of Bernoulli trials that give the same interval width (Korn-Graubard)."""
    if sums.layout.is_iid and not weighting:
        return sums.get_total(0)
    bernoulli_variance = proportion.value * (1 - proportion.value)
    error, dof = _estimate_proportion_error(sums, proportion, weighting)
    if not (bernoulli_variance > 0 and error > 0):
        bound = weighting.defensive if weighting else 1.0  # The weights are at most 1/α.
        return sums.get_total(0) * bound / (2 if sums.layout.paired else 1)
    dof_factor = compute_z_critical(confidence) / compute_t_critical(confidence, dof)
    return bernoulli_variance * (dof_factor / error) ** 2


def _estimate_proportion_error(
    sums: FeatureSums, proportion: LinearisedStatistic, weighting: Weighting | None
) -> tuple[float, float]:
    error, dof = sums.compute_std_error(proportion.gradient)
    if weighting:
        return error, dof
    trials = sums.get_total(0)
    binomial = sqrt(max(proportion.value * (1 - proportion.value), 0) / trials)
    return max(error, min(binomial, hypot(error / 2, _MIN_COUNT_ERROR / trials))), dof
