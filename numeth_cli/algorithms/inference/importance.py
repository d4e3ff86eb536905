"""Adaptive importance sampling of a posterior from a Student-t mixture.

The final draws come from one fixed proposal, so they are independent and the evidence is unbiased.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from numeth_cli.algorithms.inference.posterior import (
    LogLikelihood,
    Posterior,
    normalize_log_weights,
)
from numeth_cli.algorithms.inference.smc import Particles
from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    compute_normal_log_density,
    estimate_log_mean_error,
    resample_systematic,
)
from numeth_cli.algorithms.sampling.adaptive_importance import (
    fit_student_proposal,
    truncate_weights,
)
from numeth_cli.arrays import Matrix, Vector

_MAX_ROUNDS = 12
_TARGET_EFFICIENCY = 0.55  # ESS per draw.
_EFFICIENCY_DECAY = 0.75  # Per round, so that a difficult posterior is still sampled.
_DEFENSIVE_WEIGHT = 0.08  # Bounds the weights in a tail or mode that the fit omits.
_PARTICLE_WEIGHT = 0.3  # SMC particles are correlated, so each counts as less than one draw.
_BASE_COMPONENTS, _COMPONENTS_PER_ROUND = 8, 4
_EM_ITERATIONS = 15
_MAX_FITTED_POINTS = 6000
_MAX_CALLS_PER_SAMPLE = 15
_SAMPLE_SIZE_MARGIN, _MAX_BATCH_GROWTH = 1.03, 3
# Multiples of √n weights to truncate. A degenerate sample needs more, or the fit cannot move.
_DEGENERATE_EFFICIENCY, _DEGENERATE_TRUNCATION, _TRUNCATION = 0.05, 2, 1 / 8
_CHUNK_POINT_COUNT = 2048


@dataclass(frozen=True)
class _ImportanceSample:
    points: Matrix
    log_likelihoods: Vector
    log_weights: Vector

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: _ImportanceSample) -> _ImportanceSample:
        return _ImportanceSample(
            np.vstack([self.points, other.points]),
            np.append(self.log_likelihoods, other.log_likelihoods),
            np.append(self.log_weights, other.log_weights),
        )

    @property
    def effective_size(self) -> float:
        return compute_effective_sample_size(normalize_log_weights(self.log_weights)[0])

    @property
    def efficiency(self) -> float:
        return self.effective_size / len(self)


def run_adaptive_importance_sampling(
    log_likelihood: LogLikelihood,
    particles: Particles,
    defensive_mixture: Mixture,
    target_effective_size: int,
    rng: np.random.Generator,
) -> Posterior:
    """Sample the posterior to `target_effective_size`, or until the rounds are exhausted.

    `particles` and `defensive_mixture` come from `run_tempered_smc`. A round whose efficiency is
    too low is abandoned, and its draws join the points to which the next proposal is fitted.
    """
    particle_count = len(particles.points)
    points, weights = particles.points, np.full(particle_count, _PARTICLE_WEIGHT)
    max_calls = _MAX_CALLS_PER_SAMPLE * target_effective_size
    for index in range(_MAX_ROUNDS):
        fit = _fit_proposal(points, weights, _BASE_COMPONENTS + _COMPONENTS_PER_ROUND * index, rng)
        proposal = fit.combine_with(defensive_mixture, _DEFENSIVE_WEIGHT)
        sample = _draw_sample(log_likelihood, proposal, particle_count * (2 + index), rng)
        while sample.effective_size < target_effective_size and (n := len(sample)) < max_calls:
            is_inefficient = sample.efficiency < _TARGET_EFFICIENCY * _EFFICIENCY_DECAY**index
            if is_inefficient and index < _MAX_ROUNDS - 1:
                break
            required_count = ceil(_SAMPLE_SIZE_MARGIN * target_effective_size / sample.efficiency)
            batch_size = min(required_count - n, _MAX_BATCH_GROWTH * n, max_calls - n)
            sample += _draw_sample(log_likelihood, proposal, batch_size, rng)
        if sample.effective_size >= target_effective_size:
            break
        points = np.vstack([points, sample.points])
        weights = np.append(weights, _compute_fit_weights(sample))
    return _build_posterior(sample)


def _fit_proposal(
    points: Matrix, weights: Vector, max_components: int, rng: np.random.Generator
) -> Mixture:
    if weights.size > _MAX_FITTED_POINTS:
        rows = resample_systematic(weights, _MAX_FITTED_POINTS, rng)
        rows, counts = np.unique(rows, return_counts=True)
        points, weights = points[rows], counts.astype(float)
    return fit_student_proposal(
        points, weights, rng, max_components=max_components, em_iterations=_EM_ITERATIONS
    )


def _draw_sample(
    log_likelihood: LogLikelihood, proposal: Mixture, n: int, rng: np.random.Generator
) -> _ImportanceSample:
    u = proposal.sample(n, rng)
    log_likelihoods = log_likelihood(u)
    chunks = np.array_split(u, ceil(n / _CHUNK_POINT_COUNT))
    log_q = np.concatenate([proposal.log_density(chunk) for chunk in chunks])
    log_weights = log_likelihoods + compute_normal_log_density(u) - log_q
    return _ImportanceSample(u, log_likelihoods, log_weights)


def _compute_fit_weights(sample: _ImportanceSample) -> Vector:
    """Return truncated weights (n,), scaled to sum to their effective sample size."""
    factor = _DEGENERATE_TRUNCATION if sample.efficiency < _DEGENERATE_EFFICIENCY else _TRUNCATION
    weights = normalize_log_weights(sample.log_weights)[0]
    weights = truncate_weights(weights, ceil(len(sample) ** 0.5 * factor))
    return weights / weights.sum() * compute_effective_sample_size(weights)


def _build_posterior(sample: _ImportanceSample) -> Posterior:
    weights, log_evidence = normalize_log_weights(sample.log_weights)
    has_weight = weights > 0
    points, log_likelihoods = sample.points[has_weight], sample.log_likelihoods[has_weight]
    return Posterior(
        points=points,
        weights=weights[has_weight],
        log_evidence=log_evidence,
        log_evidence_error=estimate_log_mean_error(weights),
        information_gain=float(weights[has_weight] @ log_likelihoods) - log_evidence,
        mode_candidates=points,
        mode_log_likelihoods=log_likelihoods,
        efficiency=sample.efficiency,
    )
