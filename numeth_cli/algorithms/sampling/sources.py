"""Sampling distributions: the input distribution p, or a proposal q with weights p/q."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import ALMOST_ZERO
from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.probability.weights import compute_normal_log_density
from numeth_cli.arrays import Matrix, Vector

WeightedPoints = tuple[Matrix, Vector | None]  # Points, and their weights unless all are one.


@dataclass(frozen=True)
class SampleSource:
    space: InputSpace

    @property
    def dimension(self) -> int:
        """The dimension of the unit cube that `from_unit` maps."""
        return self.space.dimension

    def sample(self, rng: np.random.Generator, n: int) -> WeightedPoints:
        return self.space.sample(rng, n), None

    def from_unit(self, u: Matrix) -> WeightedPoints:
        return self.space.from_unit(u), None


@dataclass(frozen=True)
class DefensiveProposal(SampleSource, ABC):
    """Defensive importance sampling from α p + (1 - α) q, so that no weight exceeds 1/α.

    α is `defensive`. An additional, last uniform variable selects the mixture component.
    """

    defensive: float

    @property
    def dimension(self) -> int:
        return self.space.dimension + 1

    def sample(self, rng: np.random.Generator, n: int) -> WeightedPoints:
        return self.from_unit(np.maximum(rng.random((self.dimension, n)), ALMOST_ZERO).T)

    def from_unit(self, u: Matrix) -> WeightedPoints:
        choice = (u[:, -1] - self.defensive) / (1 - self.defensive)
        x, log_ratio = self._propose_points(u[:, :-1], choice)
        with np.errstate(over="ignore"):
            return x, 1 / (self.defensive + (1 - self.defensive) * np.exp(log_ratio))

    @abstractmethod
    def _propose_points(self, u: Matrix, choice: Vector) -> tuple[Matrix, Vector]:
        """Points from p where `choice` is negative and from q elsewhere, and log(q/p) at each."""


@dataclass(frozen=True)
class ExplicitProposal(DefensiveProposal):
    proposal: InputSpace

    def _propose_points(self, u: Matrix, choice: Vector) -> tuple[Matrix, Vector]:
        x = self.proposal.from_unit(u)
        x[choice < 0] = self.space.from_unit(u[choice < 0])
        with np.errstate(invalid="ignore"):
            log_ratio = self.proposal.log_pdf(x) - self.space.log_pdf(x)
        # Both densities are infinite where rounding puts a point on a pole that they share.
        return x, np.where(np.isnan(log_ratio), 0.0, log_ratio)


@dataclass(frozen=True)
class MixtureProposal(DefensiveProposal):
    mixture: Mixture  # In standard normal space.

    def _propose_points(self, u: Matrix, choice: Vector) -> tuple[Matrix, Vector]:
        z, mixture = scipy.special.ndtri(u), self.mixture
        component = np.searchsorted(np.cumsum(np.r_[0, mixture.weights[:-1]]), choice, "right") - 1
        for j, (mean, factor) in enumerate(
            zip(mixture.means, mixture.cholesky_factors, strict=True)
        ):
            z[component == j] = mean + z[component == j] @ factor.T
        return self.space.from_normal(z), mixture.log_density(z) - compute_normal_log_density(z)
