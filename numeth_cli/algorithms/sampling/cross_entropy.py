"""Gaussian mixture proposals in standard normal space, by Laplace and cross-entropy fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.numerics.modes import Mode
from numeth_cli.algorithms.probability.mixture import Mixture, compose_covariances, select_mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    compute_normal_log_density,
    exponentiate_log_weights,
)
from numeth_cli.algorithms.sampling.adaptive_importance import (
    find_tempering_exponent,
    truncate_weights,
)
from numeth_cli.arrays import Matrix, Vector

_ELITE_FRACTION = 0.1  # Of an event's draws; for an integrand, of the effective sample size.
_MAX_ROUNDS = 40
_FINAL_ROUNDS = 2  # The second fit to the target uses draws from an already good proposal.
_MIN_EXPONENT = 1e-12
_SEARCH_INFLATION = 1.3  # Of the stds, while the integrand is zero at every draw.
_MAX_COMPONENTS = 6
_MIN_POINTS = 10  # Effective points for a covariance; for an event, for each of its entries.
_UNIFORM_WEIGHT = 0.1  # Divided equally among the components, so that none vanishes.
_WIDE_WEIGHT, _NARROW_WEIGHT = 0.25, 0.6
_EDGE_MARGIN = 1.1  # Over the Marchenko-Pastur edge.
# A curved ridge has almost no curvature along its crest, but a finite extent.
_FLAT_VARIANCE, _RIDGE_VARIANCE = 9.0, 1.5
_VARIANCE_MARGIN = 0.5  # Divided by √d, since a mismatch of widths compounds over the dimensions.


@dataclass(frozen=True)
class CrossEntropyResult:
    mixture: Mixture
    rounds: int
    converged: bool


def build_laplace_mixture(modes: Sequence[Mode]) -> Mixture:
    """Return a widened Gaussian at each mode, weighted by its Laplace mass."""
    masses = exponentiate_log_weights(np.array([mode.log_mass for mode in modes]))
    weights = (1 - _UNIFORM_WEIGHT) * masses / masses.sum() + _UNIFORM_WEIGHT / masses.size
    variances, axes = np.linalg.eigh(np.array([mode.covariance for mode in modes]))
    variances = np.where(variances > _FLAT_VARIANCE, _RIDGE_VARIANCE, variances)
    covariances = compose_covariances(variances, axes)
    margin = 1 + _VARIANCE_MARGIN / np.sqrt(covariances.shape[1])
    return Mixture.from_covariances(
        weights, np.array([m.point for m in modes]), margin * covariances
    )


def fit_cross_entropy_proposal(
    function: Callable[[Matrix], Vector],
    dimension: int,
    sample_count: int,
    rng: np.random.Generator,
    *,
    is_event: bool,
) -> CrossEntropyResult:
    """Fit a proposal by the multilevel cross-entropy method, with `sample_count` draws per round.

    `function` maps points (n, d) to (n,). If `is_event`, it is positive inside the event and each
    level is its elite quantile; a level that does not rise indicates a narrow event. Otherwise the
    integrand is |function|, and each level is a power of it.
    """
    mixture = Mixture.from_isotropic(np.zeros(dimension))
    final_rounds, power, previous_level, is_narrow = 0, _MIN_EXPONENT, -np.inf, False
    for rounds in range(1, _MAX_ROUNDS + 1):
        z = mixture.sample(sample_count, rng)
        values = function(z)
        log_weights = compute_normal_log_density(z) - mixture.log_density(z)
        if is_event:
            values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf)
            level = min(float(np.sort(values)[-int(_ELITE_FRACTION * sample_count)]), 0.0)
            is_exceeded = bool((values > level).any())
            is_elite = values > level if is_exceeded else values >= level
            is_narrow |= -np.inf < level <= previous_level < 0 and is_exceeded
            weights = exponentiate_log_weights(np.where(is_elite, log_weights, -np.inf))
            mixture = _refit_to_event(z, weights, rng, is_narrow=is_narrow)
            previous_level, final_rounds = level, final_rounds + (level == 0)
        elif (magnitudes := np.abs(np.nan_to_num(values))).any():
            power, weights = _find_next_power(log_weights, magnitudes, power)
            mixture = _refit_mixture(z, weights, rng, is_event=False)
            final_rounds += power == 1
        else:
            mixture = mixture.scale_stds(_SEARCH_INFLATION)
        if final_rounds == _FINAL_ROUNDS:
            return CrossEntropyResult(mixture, rounds, converged=True)
    return CrossEntropyResult(mixture, _MAX_ROUNDS, converged=False)


def _find_next_power(log_weights: Vector, magnitudes: Vector, power: float) -> tuple[float, Vector]:
    """Return the next power of the integrand, and the weights for it."""
    with np.errstate(divide="ignore"):
        log_values = np.log(magnitudes)
    size = compute_effective_sample_size(exponentiate_log_weights(log_weights + power * log_values))
    power = find_tempering_exponent(
        lambda p: log_weights + p * log_values, power, _ELITE_FRACTION * size
    )
    return power, exponentiate_log_weights(log_weights + power * log_values)


def _refit_to_event(
    z: Matrix, weights: Vector, rng: np.random.Generator, *, is_narrow: bool
) -> Mixture:
    """Return a fit to truncated weights, with a wide component that recovers omitted regions."""
    z, weights = z[weights > 0], weights[weights > 0]
    weights = truncate_weights(weights, int(np.sqrt(weights.size)))
    mean_squares: Vector = (z * z).mean(axis=1)
    variance: float = np.average(mean_squares, weights=weights)
    std = np.sqrt(max(variance, 1.0))
    fit = _refit_mixture(z, weights, rng, is_event=True)
    if is_narrow:
        fit = fit.combine_with(_refit_mixture(z, weights, rng, is_event=False), _NARROW_WEIGHT)
    return fit.combine_with(Mixture.from_isotropic(np.zeros(z.shape[1]), std), _WIDE_WEIGHT)


def _refit_mixture(
    z: Matrix, weights: Vector, rng: np.random.Generator, *, is_event: bool
) -> Mixture:
    """Return a fit with a variance floor: too narrow a fit gives weights of infinite variance."""
    d, effective_size = z.shape[1], compute_effective_sample_size(weights)
    weights = weights / weights.sum()
    if effective_size < _MIN_POINTS:
        return Mixture.from_isotropic(weights @ z)
    is_full_rank = effective_size >= d * d * (_MIN_POINTS if is_event else 1)
    basis = np.eye(d) if is_full_rank else _find_leading_directions(z, weights, effective_size)
    fit = select_mixture(z @ basis, weights, _MAX_COMPONENTS, rng)
    variances, axes = np.linalg.eigh(fit.covariances)
    variances = np.maximum(variances, 1.0 if is_event else np.minimum(2 * variances, 1.0))
    covariances = compose_covariances(variances, basis @ axes)
    if complement_rank := d - basis.shape[1]:  # The other directions share one variance.
        projector = np.eye(d) - basis @ basis.T
        variance = weights @ ((z @ projector) ** 2).sum(axis=1) / complement_rank
        covariances += max(variance, 1.0) * projector
    component_weights = fit.weights + _UNIFORM_WEIGHT / fit.weights.size
    return Mixture.from_covariances(component_weights, fit.means @ basis.T, covariances)


def _find_leading_directions(z: Matrix, weights: Vector, n: float) -> Matrix:
    """Return an orthonormal basis (d, r) of the mean and the significant principal axes.

    Sampling error alone reaches (1 + √(d/n))² times the true variance: the Marchenko-Pastur edge.
    """
    d, mean = z.shape[1], weights @ z
    variances, axes = np.linalg.eigh((z - mean).T * weights @ (z - mean))
    edge = (1 + np.sqrt(d / n)) ** 2 * max(variances.mean(), 1.0)
    count = min(int((variances > _EDGE_MARGIN * edge).sum()), int(np.sqrt(n / _MIN_POINTS)))
    directions = [*axes.T[d - count :]]
    if not directions or mean @ mean > 2 * variances.sum() / n:
        directions.append(mean)
    return np.linalg.qr(np.array(directions).T)[0]
