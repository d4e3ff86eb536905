"""Mixtures of Gaussian or Student-t densities, the proposals of importance sampling."""

from dataclasses import dataclass
from math import inf, isinf, lgamma, log, pi

import numpy as np

from numeth_cli.algorithms.probability.weights import (
    LOG_2PI,
    compute_effective_sample_size,
    logsumexp,
)
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_EM_ITERATIONS = 50
_EM_TOLERANCE = 3e-4  # On the mean log density.
_MAX_BIC_STALLS = 2  # Consecutive component counts that do not improve the BIC.
_MIN_RELATIVE_WEIGHT = 1e-12
_SHRINKAGE_EXPONENT = 4  # Of d/ESS: high, so that a well-sampled narrow ridge stays narrow.


@dataclass(frozen=True)
class Mixture:
    """k components in d dimensions: Gaussian, or Student-t where `dof` is finite.

    Component j has centre `means[j]` and scale matrix L Lᵀ, where L is `cholesky_factors[j]`.
    """

    weights: Vector
    means: Matrix
    cholesky_factors: Array
    dof: float = inf

    @classmethod
    def from_covariances(
        cls, weights: Vector, means: Matrix, covariances: Array, dof: float = inf
    ) -> Mixture:
        """From unnormalised weights (k,), means (k, d) and scale matrices (k, d, d)."""
        return cls(weights / weights.sum(), means, np.linalg.cholesky(covariances), dof)

    @classmethod
    def from_isotropic(cls, mean: Vector, std: float = 1.0) -> Mixture:
        """Return the single component N(mean, std² I)."""
        return cls(np.ones(1), mean[None], std * np.eye(mean.size)[None])

    @property
    def covariances(self) -> Array:
        """The scale matrices; a Student-t's covariance is dof / (dof - 2) times as large."""
        return self.cholesky_factors @ self.cholesky_factors.transpose(0, 2, 1)

    def scale_stds(self, factor: float) -> Mixture:
        """The same mixture with every component's standard deviations multiplied by `factor`."""
        return Mixture(self.weights, self.means, factor * self.cholesky_factors, self.dof)

    def combine_with(self, other: Mixture, other_weight: float) -> Mixture:
        """Return (1 - other_weight) self + other_weight other, with this mixture's `dof`."""
        return Mixture(
            np.concatenate([(1 - other_weight) * self.weights, other_weight * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.cholesky_factors, other.cholesky_factors]),
            self.dof,
        )

    def sample(self, n: int, rng: np.random.Generator) -> Matrix:
        """n independent draws, as (n, d)."""
        labels = rng.choice(self.weights.size, size=n, p=self.weights)
        points = rng.standard_normal((n, self.means.shape[1]))
        if not isinf(self.dof):
            points *= np.sqrt(self.dof / rng.chisquare(self.dof, n))[:, None]
        for j, (mean, factor) in enumerate(zip(self.means, self.cholesky_factors, strict=True)):
            rows = labels == j
            points[rows] = mean + points[rows] @ factor.T
        return points

    def log_density(self, points: Matrix) -> Vector:
        """The log density at each row of `points`."""
        return logsumexp(
            self.compute_component_log_densities(self.compute_squared_mahalanobis(points))
        )

    def compute_squared_mahalanobis(self, points: Matrix) -> Matrix:
        """Squared Mahalanobis distance from each component to each point, as (k, n)."""
        distances = np.empty((self.weights.size, len(points)))
        columns = np.ascontiguousarray(points.T)  # NumPy is slow along a short last axis.
        for j, inverse in enumerate(np.linalg.inv(self.cholesky_factors)):
            z = inverse @ (columns - self.means[j, :, None])
            distances[j] = np.einsum("dn,dn->n", z, z)
        return distances

    def compute_component_log_densities(self, squared_distances: Matrix) -> Matrix:
        """log(weight × density) of each component at each point, as (k, n)."""
        d, nu = self.means.shape[1], self.dof
        if isinf(nu):
            kernel = -0.5 * (squared_distances + d * LOG_2PI)
        else:
            constant = lgamma((nu + d) / 2) - lgamma(nu / 2) - d / 2 * log(nu * pi)
            kernel = constant - (nu + d) / 2 * np.log1p(squared_distances / nu)
        log_volumes = np.log(np.diagonal(self.cholesky_factors, axis1=1, axis2=2)).sum(axis=1)
        with np.errstate(divide="ignore"):
            return kernel + (np.log(self.weights) - log_volumes)[:, None]


def compose_covariances(variances: Matrix, axes: Array) -> Array:
    """Return covariances (k, d, d) from eigenvalues (k, r) and eigenvectors (k, d, r)."""
    return (axes * variances[:, None, :]) @ axes.transpose(0, 2, 1)


def fit_mixture(
    points: Matrix,
    weights: Vector,
    component_count: int,
    rng: np.random.Generator,
    dof: float = inf,
    max_iterations: int = _MAX_EM_ITERATIONS,
) -> Mixture:
    """Fit a mixture to `points` (n, d) with unnormalised `weights` by expectation-maximisation.

    Components with too few effective points to determine a scale matrix are dropped, so there may
    be fewer than `component_count`. The other scale matrices are shrunk towards their diagonals.
    """
    points, weights = _drop_negligible_weights(points, weights)
    responsibilities = _initialize_responsibilities(points, weights, component_count, rng)
    tail_weights = np.ones_like(responsibilities)
    previous = -inf
    for _ in range(max_iterations):
        mixture = _run_m_step(points, weights * responsibilities, tail_weights, dof)
        responsibilities, tail_weights, log_density = _run_e_step(mixture, points)
        score = float(weights @ log_density)
        if abs(score - previous) < _EM_TOLERANCE:
            break
        previous = score
    return mixture


def select_mixture(
    points: Matrix, weights: Vector, max_components: int, rng: np.random.Generator, dof: float = inf
) -> Mixture:
    """Return the fit of least Bayesian information criterion (BIC), with the ESS as its n."""
    points, weights = _drop_negligible_weights(points, weights)
    d, effective_size = points.shape[1], compute_effective_sample_size(weights)
    parameters_per_component = 1 + d + d * (d + 1) / 2

    def compute_bic(mixture: Mixture) -> float:
        penalty = mixture.weights.size * parameters_per_component * log(effective_size)
        return penalty - 2 * effective_size * float(weights @ mixture.log_density(points))

    best = fit_mixture(points, weights, 1, rng, dof)
    best_bic, stall_count = compute_bic(best), 0
    for component_count in range(2, max_components + 1):
        candidate = fit_mixture(points, weights, component_count, rng, dof)
        if (score := compute_bic(candidate)) < best_bic:
            best, best_bic, stall_count = candidate, score, 0
        elif (stall_count := stall_count + 1) == _MAX_BIC_STALLS:
            break
    return best


def _drop_negligible_weights(points: Matrix, weights: Vector) -> tuple[Matrix, Vector]:
    keep = weights > _MIN_RELATIVE_WEIGHT * weights.max()
    return points[keep], weights[keep] / weights[keep].sum()


def _initialize_responsibilities(
    points: Matrix, weights: Vector, component_count: int, rng: np.random.Generator
) -> Matrix:
    """Return the one-hot assignment (k, n) of each point to its nearest k-means++ centre."""
    centred = points - weights @ points
    stds = np.sqrt(weights @ centred**2)
    z = centred / np.where(stds > 0, stds, 1)
    distances: list[Vector] = []
    seed_weights = weights
    while len(distances) < component_count and seed_weights.sum() > 0:
        centre = z[rng.choice(len(z), p=seed_weights / seed_weights.sum())]
        distances.append(((z - centre) ** 2).sum(axis=1))
        seed_weights = weights * np.min(distances, axis=0)
    return np.eye(len(distances))[:, np.argmin(distances, axis=0)]


def _run_e_step(mixture: Mixture, points: Matrix) -> tuple[Matrix, Matrix, Vector]:
    """Return the responsibilities (k, n), Student-t weights (k, n) and log density (n,)."""
    distances = mixture.compute_squared_mahalanobis(points)
    terms = mixture.compute_component_log_densities(distances)
    log_density = logsumexp(terms)
    dof, d = mixture.dof, points.shape[1]
    tail_weights = np.ones_like(terms) if isinf(dof) else (dof + d) / (dof + distances)
    return np.exp(terms - log_density), tail_weights, log_density


def _run_m_step(points: Matrix, masses: Matrix, tail_weights: Matrix, dof: float) -> Mixture:
    """The M step; `masses[j, i]` is the weight that point i gives component j."""
    d = points.shape[1]
    totals = masses.sum(axis=1)
    effective_size = totals**2 / np.maximum((masses**2).sum(axis=1), 1e-300)
    keep = (effective_size > d + 1) | (effective_size == effective_size.max())
    point_weights, columns = masses.sum(axis=0), np.ascontiguousarray(points.T)
    overall_mean = columns @ point_weights
    overall_variance = (columns - overall_mean[:, None]) ** 2 @ point_weights
    min_variance = np.maximum(1e-12 * overall_variance, 1e-28 * overall_mean**2 + 1e-300)
    scaled_masses = masses[keep] * tail_weights[keep]
    means = scaled_masses @ points / scaled_masses.sum(axis=1)[:, None]
    scales = np.empty((len(means), d, d))
    for j, scaled_mass in enumerate(scaled_masses):
        centred = columns - means[j, :, None]
        scales[j] = (centred * scaled_mass) @ centred.T
    scales /= totals[keep, None, None]
    shrinkage = np.clip((d / effective_size[keep, None, None]) ** _SHRINKAGE_EXPONENT, 1e-12, 1.0)
    scales = (1 - shrinkage) * scales + np.eye(d) * (shrinkage * scales + min_variance)
    return Mixture.from_covariances(totals[keep], means, scales, dof)
