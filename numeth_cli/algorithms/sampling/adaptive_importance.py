"""The refit step of adaptive mixture importance sampling.

Posteriors, integrands and failure regions are sampled alike: draw from a mixture, weight the draws,
stabilise the weights by tempering or truncation, refit by EM and add a defensive component.
Each caller has its own target density and stopping rule.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.probability.mixture import Mixture, fit_mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    exponentiate_log_weights,
)
from numeth_cli.arrays import Matrix, Vector

_EXPONENT_RATIO_TOLERANCE = 1.01
_TEMPERING_STEP = 0.8
_MIN_POINTS_PER_COMPONENT = 20  # Beyond one for each parameter of the component.
_BASE_DOF, _DOF_PER_DIMENSION = 4, 0.7  # Heavy tails waste more draws as the dimension grows.
_COMPONENT_WEIGHT_EXPONENT = 0.7  # Favours small components, which cover tails and minor modes.


def find_tempering_exponent(
    compute_log_weights: Callable[[float], Vector], low: float, min_effective_size: float
) -> float:
    """Return the largest exponent in [low, 1] whose log weights have `min_effective_size`.

    The bisection is geometric, so `low` must be positive.
    """

    def is_admissible(exponent: float) -> bool:
        weights = exponentiate_log_weights(compute_log_weights(exponent))
        return compute_effective_sample_size(weights) >= min_effective_size

    if is_admissible(high := 1.0):
        return high
    while high > _EXPONENT_RATIO_TOLERANCE * low:
        middle = low**0.5 * high**0.5
        low, high = (middle, high) if is_admissible(middle) else (low, middle)
    return low


def compute_tempered_weights(log_weights: Vector, min_effective_size: float) -> Vector:
    """Return a power of the weights whose ESS is `min_effective_size`, or half their support."""
    weights = exponentiate_log_weights(log_weights)
    while compute_effective_sample_size(weights) < min(min_effective_size, (weights > 0).sum() / 2):
        weights **= _TEMPERING_STEP
    return weights


def truncate_weights(weights: Vector, count: int) -> Vector:
    """Clip the `count` largest weights to the smallest of them, unless that is zero."""
    max_weight = np.sort(weights)[-count]
    return np.minimum(weights, max_weight) if max_weight > 0 else weights


def fit_student_proposal(
    points: Matrix,
    weights: Vector,
    rng: np.random.Generator,
    *,
    max_components: int,
    em_iterations: int,
    oversampling: int = 1,
) -> Mixture:
    """Fit a Student-t mixture to `points` (n, d), with as many components as their ESS supports.

    `oversampling` multiplies the effective sample size that each component requires.
    """
    d = points.shape[1]
    required_size = oversampling * (_MIN_POINTS_PER_COMPONENT + d * (d + 3) / 2)
    count = int(np.clip(compute_effective_sample_size(weights) // required_size, 1, max_components))
    dof = _BASE_DOF + _DOF_PER_DIMENSION * d
    mixture = fit_mixture(points, weights, count, rng, dof, em_iterations)
    component_weights = mixture.weights**_COMPONENT_WEIGHT_EXPONENT
    return replace(mixture, weights=component_weights / component_weights.sum())
