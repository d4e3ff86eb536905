"""An importance sample that follows a target density by the cross-entropy method."""

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.probability.mixture import Mixture, fit_mixture
from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.algorithms.reliability.proposal import (
    CompositeProposal,
    SubspaceMixture,
    compute_span_basis,
)
from numeth_cli.algorithms.sampling.adaptive_importance import compute_tempered_weights
from numeth_cli.arrays import Matrix, Vector

POPULATION_SIZE = 3000
MAX_FULL_DIMENSION = 20  # Above this, the proposal is N(0, I) outside a subspace.
MAX_ADAPTED_DIMENSION = 60  # Above this, and without such a subspace, it is not adapted.
# The proposal is a fitted mixture, widened and combined with centred Gaussians of these scales.
_DEFENSIVE_SCALES, _DEFENSIVE_WEIGHT, _ADDED_VARIANCE = (1.0, 2.0, 3.0), 0.4, 0.3
_COMPONENT_COUNT, _EM_ITERATIONS = 5, 6  # The widening makes a rough fit sufficient.
_MIXTURE_SAMPLE_COUNT, _MIN_ESS_PER_INPUT = 400, 10


class Population:
    """`size` points of standard normal space, whose `weights` sum to probabilities."""

    def __init__(self, directions: Matrix, rng: np.random.Generator, size: int) -> None:
        """`directions` (k, d) point towards the known failure modes; k may be zero."""
        self.rng, self.size = rng, size
        self._basis = np.eye(directions.shape[1])
        if directions.shape[1] > MAX_FULL_DIMENSION and directions.any():
            directions = directions[:MAX_FULL_DIMENSION]
            self._basis = compute_span_basis(directions / norm(directions, axis=1).max())
        rank, count = self._basis.shape[1], len(_DEFENSIVE_SCALES)
        factors = np.multiply.outer(_DEFENSIVE_SCALES, np.eye(rank))
        self._wide_mixture = Mixture(np.ones(count) / count, np.zeros((count, rank)), factors)
        self._resample_points(self._wide_mixture)

    def adapt_to_sample(self, points: Matrix, masses: Vector) -> None:
        """Redraw the population from a mixture fitted to `points` (n, d) with `masses`."""
        rank = self._basis.shape[1]
        if not masses.any() or rank > MAX_ADAPTED_DIMENSION:
            return
        with np.errstate(divide="ignore"):
            masses = compute_tempered_weights(np.log(masses), _MIN_ESS_PER_INPUT * rank)
        rows = resample_systematic(masses, _MIXTURE_SAMPLE_COUNT, self.rng)
        rows, counts = np.unique(rows, return_counts=True)
        projected = points[rows] @ self._basis
        fit = fit_mixture(
            projected,
            counts.astype(float),
            _COMPONENT_COUNT,
            self.rng,
            max_iterations=_EM_ITERATIONS,
        )
        covariances = fit.covariances + _ADDED_VARIANCE * np.eye(rank)
        widened = Mixture.from_covariances(fit.weights, fit.means, covariances)
        self._resample_points(widened.combine_with(self._wide_mixture, _DEFENSIVE_WEIGHT))

    def redraw_points(self) -> None:
        self.points = self._proposal.sample(self.size, self.rng)
        self.weights = self._proposal.compute_weights(self.points) / self.size

    def _resample_points(self, mixture: Mixture) -> None:
        component = SubspaceMixture(self._basis, mixture)
        self._proposal = CompositeProposal(len(self._basis), [component], [1.0])
        self.redraw_points()
