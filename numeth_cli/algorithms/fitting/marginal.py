"""Maximum likelihood fits of one family, and draws of its parameters' uncertainty."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from math import inf, sqrt

import numpy as np

from numeth_cli.algorithms.fitting.family import Family, compute_mean_and_std
from numeth_cli.algorithms.fitting.maximization import (
    Maximum,
    maximize_by_newton,
    maximize_by_simplex,
)
from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.weights import exponentiate_log_weights
from numeth_cli.arrays import Matrix, Vector

SPARE_VALUE_COUNT = 3  # Exact values beyond one for each parameter.
_SIMPLEX_RESTARTS, _SIMPLEX_ITERATIONS, _SIMPLEX_TOLERANCE = 2, 200, 1e-5
# A density that falls by this log ratio within this fraction of the range has a pole at the data.
_POLE_LOG_RATIO, _POLE_WIDTH = 0.5, 1e-4
_MAX_QUADRATIC_ERROR = 0.06  # Relative, at two standard errors; about 250 normal values.
_BURN_IN_STEPS, _THINNING, DRAWS_PER_WALKER = 60, 5, 8
_MAX_START_DROP = 8.0  # Of the log posterior.
# Of a weak prior on each shape and log scale, without which Student's df is unbounded.
_SHAPE_PRIOR_STD = 3.0
_PROPOSAL_SCALE = 2.38  # Of random-walk Metropolis, optimal for a normal target.


class FitFailure(StrEnum):
    TOO_FEW_VALUES = "too_few_values"
    OUTSIDE_SUPPORT = "outside_support"
    UNBOUNDED_LIKELIHOOD = "unbounded_likelihood"


@dataclass(frozen=True)
class MarginalFit:
    family: Family
    maximum: Maximum
    log_likelihood: float
    compressed: CensoredSample

    @property
    def aic(self) -> float:
        return 2 * len(self.family.free) - 2 * self.log_likelihood

    def get_parameters(self) -> dict[str, float]:
        free = self.family.to_parameters(self.maximum.theta)
        return {name: float(value) for name, value in free.items()} | dict(self.family.fixed)

    def estimate_parameters(self, draws: Matrix, confidence: float) -> dict[str, Estimate]:
        """Standard errors are from the observed information, and intervals from `draws` of θ."""
        values, estimates = self.get_parameters(), {}
        errors = np.linalg.norm(self.maximum.basis, axis=1)
        for j, (name, sample) in enumerate(self.family.to_parameters(draws).items()):
            value = values[name]
            low, high = np.quantile(sample, [(1 - confidence) / 2, (1 + confidence) / 2])
            error = errors[j] * (value if self.family.is_positive[j] else 1)
            error = error if self.maximum.is_smooth else sample.std()
            estimates[name] = Estimate(value, float(error), min(low, value), max(high, value))
        return estimates


def fit_marginal(family: Family, sample: CensoredSample) -> MarginalFit | FitFailure:
    """Return the maximum likelihood fit of `family`. A censored value contributes F or 1 - F."""
    if np.count_nonzero(sample.sides == 0) < len(family.free) + SPARE_VALUE_COUNT:
        return FitFailure.TOO_FEW_VALUES
    compressed = sample.compress_values(is_discrete=family.is_discrete)
    log_likelihood = partial(family.compute_log_likelihood, sample=compressed)
    starts = family.list_starts(compressed)
    if not starts.size or (values := log_likelihood(starts)).max() == -inf:
        return FitFailure.OUTSIDE_SUPPORT
    basis = _guess_basis(family, compressed)
    maximum = maximize_by_newton(log_likelihood, starts[values.argmax()], basis)
    if not maximum.is_smooth:
        theta = maximum.theta
        for sign in (-1) ** np.arange(_SIMPLEX_RESTARTS):  # A simplex may collapse on a bound.
            simplex = np.vstack([theta, theta + sign * basis])
            theta = maximize_by_simplex(
                lambda x, _: log_likelihood(x),
                simplex[None],
                _SIMPLEX_TOLERANCE,
                _SIMPLEX_ITERATIONS,
            )[0]
        maximum = maximize_by_newton(log_likelihood, theta, basis)
    if not maximum.is_smooth:
        if _has_pole(family, maximum.theta, compressed):
            return FitFailure.UNBOUNDED_LIKELIHOOD
        maximum = Maximum(maximum.theta, basis / sqrt(sample.size), is_smooth=False)
    value = float(family.compute_log_likelihood(maximum.theta, sample))
    return MarginalFit(family, maximum, value, compressed)


def compute_akaike_weights(aics: Vector) -> Vector:
    weights = exponentiate_log_weights(-aics / 2)
    return weights / weights.sum()


def draw_parameters(fit: MarginalFit, walker_count: int, rng: np.random.Generator) -> Matrix:
    """Return `DRAWS_PER_WALKER` × `walker_count` draws of θ from its posterior under a flat prior.

    For a location and a log scale this posterior's quantiles are exact confidence limits. Unless
    the log likelihood is quadratic, the draws are by differential evolution Markov chains.
    """
    family, centre, basis = fit.family, fit.maximum.theta, fit.maximum.basis
    log_likelihood = partial(family.compute_log_likelihood, sample=fit.compressed)
    probes = centre + 2 * np.vstack([basis.T, -basis.T])
    drops = log_likelihood(centre) - log_likelihood(probes)
    if fit.maximum.is_smooth and (abs(drops / 2 - 1) < _MAX_QUADRATIC_ERROR).all():
        return (
            centre + rng.standard_normal((DRAWS_PER_WALKER * walker_count, centre.size)) @ basis.T
        )
    precisions = ~family.is_location / _SHAPE_PRIOR_STD**2

    def compute_log_posterior(theta: Matrix) -> Vector:
        return log_likelihood(theta) - (theta - centre) ** 2 @ precisions / 2

    x = centre + rng.standard_normal((walker_count, centre.size)) @ basis.T
    f = compute_log_posterior(x)
    # Walkers that start far outside the posterior move towards the maximum.
    min_log_posterior = compute_log_posterior(centre) - _MAX_START_DROP
    while (is_remote := f < min_log_posterior).any():
        x[is_remote] = centre + rng.uniform(-1, 1, x[is_remote].shape) * (x[is_remote] - centre)
        f[is_remote] = compute_log_posterior(x[is_remote])
    gain, half, draws = _PROPOSAL_SCALE / sqrt(2 * centre.size), walker_count // 2, []
    halves = slice(half), slice(half, None)
    for step in range(1, _BURN_IN_STEPS + _THINNING * DRAWS_PER_WALKER + 1):
        for moving, fixed in (halves, halves[::-1]):
            first, second = rng.choice(x[fixed], (2, f[moving].size))
            proposal = x[moving] + gain * (first - second)
            values = compute_log_posterior(proposal)
            is_accepted = values + rng.standard_exponential(values.size) > f[moving]
            x[moving][is_accepted], f[moving][is_accepted] = (
                proposal[is_accepted],
                values[is_accepted],
            )
        if step > _BURN_IN_STEPS and step % _THINNING == 0:
            draws.append(x.copy())
    return np.vstack(draws)


def _guess_basis(family: Family, sample: CensoredSample) -> Matrix:
    std = compute_mean_and_std(sample.values, sample.counts)[1]
    return np.diag(np.where(family.is_location, std, 1.0)) / sqrt(sample.size)


def _has_pole(family: Family, theta: Vector, sample: CensoredSample) -> bool:
    """Whether the density is singular at a measurement, so that the likelihood has no maximum."""
    x = sample.values[sample.sides == 0]
    width = _POLE_WIDTH * np.ptp(x)
    left, centre, right = family.build_distribution(theta).log_pdf(x + np.c_[[-width, 0, width]])
    return not family.is_discrete and bool(
        (centre > np.maximum(left, right) + _POLE_LOG_RATIO).any()
    )
