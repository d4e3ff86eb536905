"""Tempered sequential Monte Carlo (SMC), after Del Moral, Doucet and Jasra (2006).

The targets are prior × min(likelihood, cap)^β, up to β = 1 and no cap. Without the cap, the first
particle to reach a narrow mode takes nearly all the weight, and the other modes are lost.
SMC only locates the modes and their shapes: the estimates come from importance sampling.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.inference.posterior import (
    LogLikelihood,
    PosteriorSupportError,
    normalize_log_weights,
)
from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    compute_normal_log_density,
    resample_systematic,
)
from numeth_cli.algorithms.sampling.adaptive_importance import (
    find_tempering_exponent,
    fit_student_proposal,
)
from numeth_cli.arrays import Matrix, Vector

_MAX_STAGES = 300
_TARGET_ESS_FRACTION = 0.5  # Of the particle count, after each reweighting.
_CAP_QUANTILES = (0.98, 0.9, 0.8, 0.7)  # Of the particles' likelihoods; the last while β < 1.
_MIN_BETA = 1e-300
_MAX_INITIAL_BATCHES, _MIN_PARTICLES_PER_DIMENSION = 20, 5
# Particles moved by a mixture that overfits them lag behind their target, hence the oversampling.
_MAX_COMPONENTS, _EM_ITERATIONS, _OVERSAMPLING = 16, 8, 2
_STD_MARGIN, _BROAD_WEIGHT = 0.3, 0.15  # Both are divided by √d.
_DEFENSIVE_STAGE_LAG, _DEFENSIVE_STAGE_WEIGHT = 4, 0.6  # An earlier proposal covers the tails.
_MAX_MOVES, _MIN_ACCEPTANCE_RATE, _STEP_REDUCTION = 25, 0.15, 0.6
_SLOW_MIXING_MOVE_COUNT, _MAX_POPULATION_GROWTH = 7, 4
# For data in the far tail of the prior; the distance is in its standard deviations.
_MAX_PRIOR_DISTANCE, _PRIOR_INFLATION, _MAX_PRIOR_INFLATIONS = 5.0, 10, 12


@dataclass(frozen=True)
class Particles:
    points: Matrix
    log_likelihoods: Vector


@dataclass(frozen=True)
class TemperingStage:
    beta: float
    cap: float

    def apply_to(self, log_likelihoods: Vector) -> Vector:
        return self.beta * np.minimum(log_likelihoods, self.cap)

    def compute_log_target(self, particles: Particles) -> Vector:
        log_prior = compute_normal_log_density(particles.points)
        return log_prior + self.apply_to(particles.log_likelihoods)


_POSTERIOR_STAGE = TemperingStage(1.0, np.inf)


def run_tempered_smc(
    log_likelihood: LogLikelihood, dimension: int, particle_count: int, rng: np.random.Generator
) -> tuple[Particles, Mixture]:
    """Return at least `particle_count` posterior particles, and a mixture that covers the tails.

    If the particles move beyond `_MAX_PRIOR_DISTANCE`, SMC restarts from a wider normal, and the
    ratio of the prior to that normal becomes a factor of the likelihood.
    """
    scale = np.ones(dimension)

    def compute_log_prior_ratio(v: Matrix) -> Vector:
        return compute_normal_log_density(v * scale) - compute_normal_log_density(v)

    def evaluate_scaled(v: Matrix) -> Vector:
        return log_likelihood(v * scale) + compute_log_prior_ratio(v)

    for _ in range(_MAX_PRIOR_INFLATIONS):
        particles, mixture = _run_smc_stages(evaluate_scaled, dimension, particle_count, rng)
        if mixture is not None:
            values = particles.log_likelihoods - compute_log_prior_ratio(particles.points)
            factors = mixture.cholesky_factors * scale[:, None]
            mixture = replace(mixture, means=mixture.means * scale, cholesky_factors=factors)
            return Particles(particles.points * scale, values), mixture
        scale[_compute_median_distances(particles) > _MAX_PRIOR_DISTANCE / 2] *= _PRIOR_INFLATION
    raise PosteriorSupportError("the data lie too far from the priors")


def _compute_median_distances(particles: Particles) -> Vector:
    return np.median(np.abs(particles.points), axis=0)


def _run_smc_stages(
    log_likelihood: LogLikelihood, dimension: int, n: int, rng: np.random.Generator
) -> tuple[Particles, Mixture | None]:
    """Reweight, resample and move `n` particles. The mixture is None if they leave the prior."""
    particles = _sample_initial_particles(log_likelihood, dimension, n, rng)
    stage = TemperingStage(0.0, float(particles.log_likelihoods.min()))
    proposals, max_particle_count = [], _MAX_POPULATION_GROWTH * n
    for _ in range(_MAX_STAGES):
        stage, weights = _select_next_stage(stage, particles.log_likelihoods)
        proposals.append(proposal := _fit_move_proposal(particles.points, weights, rng))
        rows = resample_systematic(weights, n, rng)
        previous = Particles(particles.points[rows], particles.log_likelihoods[rows])
        particles, move_count = _run_metropolis_moves(
            log_likelihood, previous, stage, proposal, rng
        )
        if stage == _POSTERIOR_STAGE:
            # A gain of over two standard errors shows that the particles are not yet stationary.
            gain = particles.log_likelihoods.mean() - previous.log_likelihoods.mean()
            if gain <= 2 * previous.log_likelihoods.std() / np.sqrt(n):
                earlier = proposals[-_DEFENSIVE_STAGE_LAG:][0]
                return particles, proposal.combine_with(earlier, _DEFENSIVE_STAGE_WEIGHT)
        elif _compute_median_distances(particles).max() > _MAX_PRIOR_DISTANCE:
            return particles, None
        if move_count > _SLOW_MIXING_MOVE_COUNT:  # More particles support more components.
            n = min(2 * n, max_particle_count)
    raise PosteriorSupportError(f"SMC did not reach the posterior in {_MAX_STAGES} stages")


def _fit_move_proposal(points: Matrix, weights: Vector, rng: np.random.Generator) -> Mixture:
    """Return a widened mixture fit, with one broad component for the region between its modes."""
    fit, d = partial(fit_student_proposal, points, weights, rng), points.shape[1]
    narrow = fit(
        max_components=_MAX_COMPONENTS, em_iterations=_EM_ITERATIONS, oversampling=_OVERSAMPLING
    )
    narrow = narrow.scale_stds(1 + _STD_MARGIN / np.sqrt(d))
    broad = fit(max_components=1, em_iterations=1).scale_stds(1 + 1 / d)
    return narrow.combine_with(broad, _BROAD_WEIGHT / np.sqrt(d))


def _sample_initial_particles(
    log_likelihood: LogLikelihood, dimension: int, particle_count: int, rng: np.random.Generator
) -> Particles:
    """Return prior draws of finite likelihood, from several batches if they are scarce."""
    points, values = np.empty((0, dimension)), np.empty(0)
    for _ in range(_MAX_INITIAL_BATCHES):
        new_points = rng.standard_normal((particle_count, dimension))
        new_values = log_likelihood(new_points)
        is_finite = np.isfinite(new_values)
        points = np.vstack([points, new_points[is_finite]])
        values = np.append(values, new_values[is_finite])
        if values.size >= particle_count / 2 or not values.size:
            break
    if values.size < _MIN_PARTICLES_PER_DIMENSION * (dimension + 1):
        raise PosteriorSupportError(f"the likelihood is positive at only {values.size} prior draws")
    return Particles(points, values)


def _select_next_stage(
    stage: TemperingStage, log_likelihoods: Vector
) -> tuple[TemperingStage, Vector]:
    """Return the furthest stage that keeps `_TARGET_ESS_FRACTION`, and the weights to it."""
    min_size = _TARGET_ESS_FRACTION * log_likelihoods.size

    def compute_log_weights(next_stage: TemperingStage) -> Vector:
        return next_stage.apply_to(log_likelihoods) - stage.apply_to(log_likelihoods)

    levels = np.quantile(log_likelihoods, _CAP_QUANTILES, method="higher")
    *higher_caps, cap = np.maximum(levels, stage.cap).tolist()
    for next_stage in (TemperingStage(1.0, level) for level in (np.inf, *higher_caps)):
        weights = normalize_log_weights(compute_log_weights(next_stage))[0]
        if compute_effective_sample_size(weights) >= min_size:
            return next_stage, weights
    beta = find_tempering_exponent(
        lambda b: compute_log_weights(TemperingStage(b, cap)), max(stage.beta, _MIN_BETA), min_size
    )
    next_stage = TemperingStage(beta, cap)
    return next_stage, normalize_log_weights(compute_log_weights(next_stage))[0]


def _run_metropolis_moves(
    log_likelihood: LogLikelihood,
    particles: Particles,
    stage: TemperingStage,
    proposal: Mixture,
    rng: np.random.Generator,
) -> tuple[Particles, int]:
    """Return the moved particles and the number of Metropolis-Hastings steps taken.

    Independence proposals from q jump between modes; if too few are accepted, Crank-Nicolson steps
    follow. Both leave q invariant, so the acceptance ratio is that of π/q. The moves end when the
    accepted step sizes sum to one per particle.
    """
    log_ratios = stage.compute_log_target(particles) - proposal.log_density(particles.points)
    step_size, refresh_count, move_count = 1.0, 0.0, 0
    while refresh_count < 1 and move_count < _MAX_MOVES:
        move_count += 1
        if step_size == 1:
            points = proposal.sample(log_ratios.size, rng)
        else:
            points = propose_crank_nicolson(particles.points, proposal, step_size, rng)
        trial = Particles(points, log_likelihood(points))
        trial_log_ratios = stage.compute_log_target(trial) - proposal.log_density(points)
        is_accepted = trial_log_ratios - log_ratios > -rng.standard_exponential(log_ratios.size)
        log_ratios = np.where(is_accepted, trial_log_ratios, log_ratios)
        particles = Particles(
            np.where(is_accepted[:, None], points, particles.points),
            np.where(is_accepted, trial.log_likelihoods, particles.log_likelihoods),
        )
        acceptance_rate = float(is_accepted.mean())
        refresh_count += acceptance_rate * step_size
        if acceptance_rate < _MIN_ACCEPTANCE_RATE:
            step_size *= _STEP_REDUCTION
    return particles, move_count


def propose_crank_nicolson(
    points: Matrix, mixture: Mixture, step_size: float, rng: np.random.Generator
) -> Matrix:
    """Draw each point's component and Student-t scale s, then μ + √(1-ρ²)(x-μ) + ρ√s Lξ."""
    n, d = points.shape
    distances = mixture.compute_squared_mahalanobis(points)
    log_densities = mixture.compute_component_log_densities(distances)
    labels = (log_densities + rng.gumbel(size=distances.shape)).argmax(axis=0)
    scales = (mixture.dof + distances[labels, np.arange(n)]) / rng.chisquare(mixture.dof + d, n)
    innovations = rng.standard_normal((n, d)) * step_size * np.sqrt(scales)[:, None]
    for j, factor in enumerate(mixture.cholesky_factors):
        innovations[labels == j] = innovations[labels == j] @ factor.T
    centres = mixture.means[labels]
    return centres + np.sqrt(1 - step_size**2) * (points - centres) + innovations
