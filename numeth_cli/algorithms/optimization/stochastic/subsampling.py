"""Poisson subsampling with unequal probabilities, guided by a prediction on every draw."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.arrays import Indices, Vector

# The width of the peak at a threshold, in log odds.
_LOG_ODDS_BANDWIDTH = 0.05
_UNIFORM_FRACTION, _TAIL_FRACTION, _THRESHOLD_FRACTION = 0.4, 0.25, 0.35


def select_subsample(
    squared_radii: Vector,
    thresholds: Sequence[tuple[Vector, float]],
    min_probability: float,
    count: int,
    rng: np.random.Generator,
) -> tuple[Indices, Vector]:
    """Return about `count` row indices and their inverse inclusion probabilities.

    The probabilities mix a uniform part, a part at large `squared_radii` (n,), for failure modes
    absent from the prediction, and a part near each threshold (prediction, exceedance fraction).
    """
    tail_weights = 1 / (_compute_exceedance_fractions(squared_radii) + min_probability / 10)
    probabilities = _TAIL_FRACTION * tail_weights / tail_weights.sum()
    probabilities += _UNIFORM_FRACTION / squared_radii.size
    for predicted, fraction in thresholds:
        weights = _compute_threshold_weights(_compute_exceedance_fractions(predicted), fraction)
        probabilities += _THRESHOLD_FRACTION / len(thresholds) * weights / weights.sum()
    probabilities = np.minimum(count * probabilities / probabilities.sum(), 1)
    rows = np.flatnonzero(rng.random(probabilities.size) < probabilities)
    return rows, 1 / probabilities[rows]


def _compute_exceedance_fractions(y: Vector) -> Vector:
    fractions = np.empty(y.size)
    fractions[np.argsort(-y)] = (np.arange(y.size) + 0.5) / y.size
    return fractions


def _compute_threshold_weights(fractions: Vector, target: float) -> Vector:
    """Weight each decade of distance equally, since the prediction's error is unknown."""
    target = min(max(target, 1 / fractions.size), 1 - 1 / fractions.size)
    distance = np.abs(np.log(fractions / (1 - fractions) * (1 - target) / target))
    return 1 / (
        (distance + _LOG_ODDS_BANDWIDTH) * (1 + distance**2 / 4) * fractions * (1 - fractions)
    )
