"""Proposals in standard normal space that differ from N(0, I) only along a few directions.

In high dimension the errors of a full fit accumulate and its weights degenerate. A fit confined to
the span of the design points leaves the other directions exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.probability.mixture import Mixture, compose_covariances, select_mixture
from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    compute_normal_log_density,
    logsumexp,
)
from numeth_cli.algorithms.reliability.tuning import LOW_DIMENSION
from numeth_cli.arrays import Matrix, Vector

_DESIGN_POINT_WEIGHTS = (0.85, 0.15)  # Of the shifted normals and the wide component.
_FITTED_WEIGHTS = (0.7, 0.2, 0.1)  # Of the fit, the shifted normals and the wide component.
_MIN_RELATIVE_WEIGHT, _MAX_FITTED_POINTS = 1e-6, 1500
_EXTRA_COMPONENTS, _MAX_COMPONENTS = 3, 8  # The first is added to the number of centres.
_MAX_UNVALIDATED_RANK = 2  # A fit of so low a rank needs no holdout set.
_MAX_REFIT_SIZE = 500  # Above this ESS, refitting with the holdout set gains nothing.
_STD_MARGIN = 0.3  # Divided by √d.
_BROAD_INFLATION, _BROAD_WEIGHT, _GEOMETRIC_MEAN_WEIGHT = 1.3, 0.3, 0.4
_RANK_TOLERANCE = 1e-3

type ProposalComponent = SubspaceMixture | ShiftedNormalMixture


@dataclass(frozen=True)
class SubspaceMixture:
    """A mixture along the orthonormal columns of `basis`, and N(0, I) across them."""

    basis: Matrix
    mixture: Mixture

    def transform_samples(self, u: Matrix, rng: np.random.Generator) -> Matrix:
        return u + (self.mixture.sample(len(u), rng) - u @ self.basis) @ self.basis.T

    def compute_log_ratio(self, u: Matrix) -> Vector:
        z = u @ self.basis
        return self.mixture.log_density(z) - compute_normal_log_density(z)


@dataclass(frozen=True)
class ShiftedNormalMixture:
    """Unit Gaussians at `centres` (k, d), weighted by φ(centre)^(2/3) to favour remote ones."""

    centres: Matrix

    @property
    def log_weights(self) -> Vector:
        log_weights = -(self.centres**2).sum(axis=1) / 3
        return log_weights - logsumexp(log_weights)

    def transform_samples(self, u: Matrix, rng: np.random.Generator) -> Matrix:
        return u + rng.choice(self.centres, len(u), p=np.exp(self.log_weights))

    def compute_log_ratio(self, u: Matrix) -> Vector:
        """φ(u - c)/φ(u) = exp(c·u - |c|²/2)."""
        constants = self.log_weights - (self.centres**2).sum(axis=1) / 2
        return logsumexp(self.centres @ u.T + constants[:, None])


@dataclass(frozen=True)
class CompositeProposal:
    """A mixture of components, each of which transforms standard normal points to its density."""

    dimension: int
    components: Sequence[ProposalComponent]
    mixture_weights: Sequence[float]

    def add_components(
        self, parts: Sequence[ProposalComponent], fraction: float
    ) -> CompositeProposal:
        """Return this proposal with `fraction` of its draws divided equally among `parts`."""
        if not parts:
            return self
        weights = [(1 - fraction) * weight for weight in self.mixture_weights]
        weights += [fraction / len(parts)] * len(parts)
        return CompositeProposal(self.dimension, [*self.components, *parts], weights)

    def sample(self, n: int, rng: np.random.Generator) -> Matrix:
        u = rng.standard_normal((n, self.dimension))
        labels = rng.choice(len(self.components), size=n, p=self.mixture_weights)
        for j, part in enumerate(self.components):
            u[labels == j] = part.transform_samples(u[labels == j], rng)
        return u

    def compute_log_ratio(self, u: Matrix) -> Vector:
        """log q(u)/φ(u), which is minus the log of the importance weight."""
        terms = np.array([part.compute_log_ratio(u) for part in self.components])
        return logsumexp(terms + np.log(self.mixture_weights)[:, None])

    def compute_weights(self, u: Matrix) -> Vector:
        return np.exp(-self.compute_log_ratio(u))


def build_design_point_proposal(centres: Matrix, directions: Matrix) -> CompositeProposal:
    """Return unit Gaussians at `centres` (k, d), and a wide defensive component."""
    d = centres.shape[1]
    basis = np.eye(d) if d <= LOW_DIMENSION else compute_span_basis(directions)
    rank = basis.shape[1]
    # At this std the mean squared length of a draw slightly exceeds that of the nearest centre.
    std = np.sqrt(1 + norm(centres, axis=1).min() ** 2 / max(rank, 2))
    wide = SubspaceMixture(basis, Mixture.from_isotropic(np.zeros(rank), std))
    return CompositeProposal(d, [ShiftedNormalMixture(centres), wide], _DESIGN_POINT_WEIGHTS)


def fit_adaptive_proposal(
    centres: Matrix, directions: Matrix, failures: Matrix, weights: Vector, rng: np.random.Generator
) -> CompositeProposal:
    """Return the proposal that best predicts held-out `failures` (n, d) with their `weights`.

    The candidates are the unfitted proposal, a fit in the span of `directions`, and a full fit.
    """
    d, span = failures.shape[1], compute_span_basis(directions)
    weights = np.minimum(weights / weights.mean(), np.sqrt(weights.size))
    rows = rng.permutation(np.flatnonzero(weights > _MIN_RELATIVE_WEIGHT))[:_MAX_FITTED_POINTS]
    failures, weights = failures[rows], weights[rows]
    effective_size = compute_effective_sample_size(weights)
    unfitted = build_design_point_proposal(centres, directions)
    bases = [span] if span.shape[1] == d else [span, np.eye(d)]
    bases = [basis for basis in bases if effective_size >= _get_min_effective_size(basis.shape[1])]
    if not bases:
        return unfitted

    def fit_in_subspace(basis: Matrix, first_row: int = 0) -> CompositeProposal:
        count = min(len(centres) + _EXTRA_COMPONENTS, _MAX_COMPONENTS)
        fit = select_mixture(failures[first_row:] @ basis, weights[first_row:], count, rng)
        component = SubspaceMixture(basis, _build_defensive_mixture(fit))
        return CompositeProposal(d, [component, *unfitted.components], _FITTED_WEIGHTS)

    if len(bases) == 1 and bases[0].shape[1] <= _MAX_UNVALIDATED_RANK:
        return fit_in_subspace(bases[0])
    holdout = weights.size // 3
    candidates = [unfitted, *(fit_in_subspace(basis, holdout) for basis in bases)]
    scores = [weights[:holdout] @ q.compute_log_ratio(failures[:holdout]) for q in candidates]
    best = int(np.argmax(scores))
    if best == 0 or effective_size > _MAX_REFIT_SIZE:
        return candidates[best]
    return fit_in_subspace(bases[best - 1])


def _get_min_effective_size(rank: int) -> float:
    return max(3 * rank + 2, rank**2 / 2)


def _build_defensive_mixture(fit: Mixture) -> Mixture:
    """Mix the fit π with two variants that bound the weights.

    One is nowhere narrower than φ. The other is √(πφ), which is optimal when failure also depends
    on the directions outside the subspace.
    """
    variances, axes = np.linalg.eigh(fit.covariances)
    covariances = compose_covariances(np.maximum(_BROAD_INFLATION * variances, 1.0), axes)
    broad = Mixture.from_covariances(fit.weights, fit.means, covariances)
    means = np.einsum("kij,kj->ki", compose_covariances(1 / (1 + variances), axes), fit.means)
    covariances = compose_covariances(2 * variances / (1 + variances), axes)
    geometric_mean = Mixture.from_covariances(fit.weights, means, covariances)
    widened = fit.scale_stds(1 + _STD_MARGIN / fit.means.shape[1] ** 0.5)
    mixture = widened.combine_with(geometric_mean, _GEOMETRIC_MEAN_WEIGHT)
    return mixture.combine_with(broad, _BROAD_WEIGHT)


def compute_span_basis(directions: Matrix) -> Matrix:
    """Return an orthonormal basis (d, r) of the rows' span, or I if they are all zero."""
    _, singular_values, axes = np.linalg.svd(directions, full_matrices=False)
    basis = axes[singular_values > _RANK_TOLERANCE].T
    return basis if basis.size else np.eye(directions.shape[1])
