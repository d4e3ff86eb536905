"""The error of a failure probability that is due to an inexact model, from its realizations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from scipy.special import ndtr, ndtri

from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    resample_systematic,
)
from numeth_cli.algorithms.reliability.population import POPULATION_SIZE, Population
from numeth_cli.algorithms.reliability.surface import DesignPoint
from numeth_cli.arrays import Array, Matrix, Vector

_ADAPTATION_ROUNDS, _MIN_POPULATION_SIZE = 3, 50
_ADAPTATION_REALIZATION_COUNT, _FINAL_REALIZATION_COUNT = 50, 200
_SHIFT_POINT_COUNT, _RAY_POINT_COUNT = 32, 4
_HALF_SPACE_DEPTH, _HALF_SPACE_POINT_COUNT = 4.0, 8000
_MIN_EFFECTIVE_FAILURES = 20  # For a population to resolve the nominal failure region.
# Realizations below this fraction of the upper decile do not attract the population further out.
_NEGLIGIBLE_FRACTION = 0.03
_MAX_GAIN_SCALE = 2.0
RESERVED_CALLS = (_ADAPTATION_ROUNDS + 1) * POPULATION_SIZE + _SHIFT_POINT_COUNT

type RealizationMargins = Callable[[Matrix, int], tuple[Vector, Mapping[ErrorSource, Matrix]]]
"""From points (n, d) and a count to g (n,), and each source's realizations of g (count, n)."""


@dataclass(frozen=True)
class FailureRegion:
    """The nominal model's failure probability, and a weighted sample of its failures."""

    probability: float
    points: Matrix
    weights: Vector
    design_points: tuple[DesignPoint, ...] = ()
    is_complement: bool = False  # Whether `points` are safe, as for FORM where the medians fail.
    is_linearized: bool = False  # Whether `points` only stand for half-spaces.

    @classmethod
    def from_design_points(
        cls, probability: float, design_points: tuple[DesignPoint, ...], *, origin_fails: bool
    ) -> FailureRegion:
        """Represent each half-space by quantiles of the distance along its design point's ray."""
        levels = (np.arange(_RAY_POINT_COUNT) + 0.5) / _RAY_POINT_COUNT
        tails = [ndtr(-point.distance) for point in design_points]
        rays = [
            np.outer(-ndtri(levels * tail), point.direction)
            for point, tail in zip(design_points, tails, strict=True)
        ]
        weights = np.repeat(tails, _RAY_POINT_COUNT)
        return cls(
            probability, np.vstack(rays), weights, design_points, origin_fails, is_linearized=True
        )

    def sample_points(self, rng: np.random.Generator) -> tuple[Matrix, Vector]:
        """Return points and weights that fill the region, at no model call."""
        if not self.is_linearized:
            return self.points, self.weights
        samples, weights = [], []
        for point in self.design_points:
            distances = point.distance + np.linspace(0, _HALF_SPACE_DEPTH, _HALF_SPACE_POINT_COUNT)
            u = rng.standard_normal((distances.size, point.u.size))
            samples.append(u + np.outer(distances - u @ point.direction, point.direction))
            weights.append(np.exp(-(distances**2) / 2))
        return np.vstack(samples), np.concatenate(weights)


def estimate_model_error(
    evaluate_margins: RealizationMargins,
    region: FailureRegion,
    max_calls: int,
    confidence: float,
    rng: np.random.Generator,
    *,
    is_global: bool,
) -> dict[ErrorSource, ErrorTerm]:
    """Return the error terms of `region.probability`, from at most `max_calls` points.

    With `is_global`, or without a nominal failure, the realizations are sampled wherever any of
    them fails. Otherwise each is taken to shift the nominal limit state, which needs few points.
    """
    samples: list[Mapping[ErrorSource, Vector]] = []
    size = min((max_calls - _SHIFT_POINT_COUNT) // (_ADAPTATION_ROUNDS + 1), POPULATION_SIZE)
    has_failures = bool(region.weights.any())
    # This comes first, because a mesh is refined at the first points for which it is asked.
    if has_failures and (count := min(max_calls, _SHIFT_POINT_COUNT)):
        samples.append(_shift_probabilities(evaluate_margins, region, count, rng))
    if (is_global or not has_failures) and size >= _MIN_POPULATION_SIZE:
        probabilities, is_resolved = _sample_probabilities(evaluate_margins, region, size, rng)
        samples = [probabilities] if is_resolved else [*samples, probabilities]
    terms: dict[ErrorSource, ErrorTerm] = {}
    for sample in samples:
        for source, values in sample.items():
            term = build_probability_term(region.probability, values, confidence)
            terms[source] = max(term, terms.get(source, term), key=lambda each: each.above)
    return terms


def build_probability_term(p: float, realizations: Vector, confidence: float) -> ErrorTerm:
    """Return the error of `p`, given the probability under each realization.

    Rough realizations may all fail more often than their smooth mean. That is no evidence against
    a lower probability, so their relative spread also applies below `p`.
    """
    term = ErrorTerm.from_deviations(realizations - p, confidence)
    if (median := float(np.median(realizations))) > p:
        recentred = ErrorTerm.from_deviations(p * (realizations / median - 1), confidence)
        return replace(term, below=max(term.below, recentred.below))
    return term


def compute_failure_masses(is_failure: Array, weights: Vector) -> Vector:
    """Return a mixture of the realizations' failure densities, from indicators (count, n)."""
    probabilities = is_failure @ weights
    floor = max(_NEGLIGIBLE_FRACTION * np.quantile(probabilities, 0.9), 1e-300)
    return weights * ((1 / np.maximum(probabilities, floor)) @ is_failure)


def _sample_probabilities(
    evaluate_margins: RealizationMargins, region: FailureRegion, size: int, rng: np.random.Generator
) -> tuple[dict[ErrorSource, Vector], bool]:
    """Return each realization's probability, and whether the sample resolves the nominal one."""
    centres = [point.u for point in region.design_points]
    mean_failure = region.weights @ region.points / (region.weights.sum() or 1.0)
    population = Population(np.array([mean_failure, *centres]), rng, size)
    population.adapt_to_sample(region.points, region.weights)
    for _ in range(_ADAPTATION_ROUNDS):
        nominal, margins = evaluate_margins(population.points, _ADAPTATION_REALIZATION_COUNT)
        is_failure = np.vstack([nominal, *margins.values()]) <= 0
        is_rare = is_failure if region.probability < 0.5 else ~is_failure
        masses = compute_failure_masses(is_rare, population.weights)
        population.adapt_to_sample(population.points, masses)
    nominal, margins = evaluate_margins(population.points, _FINAL_REALIZATION_COUNT)
    contributions, p = population.weights * (nominal <= 0), region.probability
    baseline = contributions.sum()
    is_resolved = compute_effective_sample_size(contributions) >= _MIN_EFFECTIVE_FAILURES
    # Changes are relative to `baseline`, on common points, so that its sampling error cancels.
    loss_scale = p / baseline if baseline else 0.0
    gain_scale = np.clip(loss_scale, 1 / _MAX_GAIN_SCALE, _MAX_GAIN_SCALE) if is_resolved else 1.0
    probabilities = {}
    for source, values in margins.items():
        changes = (values <= 0) @ population.weights - baseline
        probabilities[source] = p + changes * np.where(changes < 0, loss_scale, gain_scale)
    return probabilities, is_resolved


def _shift_probabilities(
    evaluate_margins: RealizationMargins,
    region: FailureRegion,
    count: int,
    rng: np.random.Generator,
) -> dict[ErrorSource, Vector]:
    """Return Φ(-β - δ/s), for each realization's mean change δ in g over the failures.

    For g = s(β - Z), the slope s follows from E[-g | g ≤ 0] = s(φ(β)/Φ(-β) - β).
    """
    rows, counts = np.unique(resample_systematic(region.weights, count, rng), return_counts=True)
    nominal, margins = evaluate_margins(region.points[rows], _FINAL_REALIZATION_COUNT)
    is_finite = np.isfinite(nominal)
    weights = counts[is_finite] / (counts[is_finite].sum() or 1)
    beta = float(np.clip(-ndtri(region.probability), -8, 37))
    depth = -beta if region.is_complement else beta
    mean_excess = NormalDist().pdf(depth) / ndtr(-depth) - depth
    slope = max(weights @ abs(nominal[is_finite]) / mean_excess, 1e-150)
    return {
        source: ndtr(-beta - (values - nominal)[:, is_finite] @ weights / slope)
        for source, values in margins.items()
    }
