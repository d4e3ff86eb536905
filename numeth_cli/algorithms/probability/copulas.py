"""Copulas, as Rosenblatt transforms between independent standard normals and normal scores.

The normal score of a variable is Φ⁻¹(F(x)); unlike F(x), it resolves both tails. Matrices have
shape (points, variables), and variable k is conditioned on those before it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma, log, pi
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import require_condition
from numeth_cli.arrays import Array, Matrix, Vector

MAX_SCORE = 37.0  # Φ(-37) is near the smallest normal double.
_MAX_STUDENT_SCORE = 20.0  # The square of the Cauchy quantile there is finite.


@dataclass(frozen=True)
class Copula(ABC):
    columns: list[int]  # Of the input space.

    @abstractmethod
    def to_scores(self, z: Matrix) -> Matrix:
        """Map independent standard normals `z` to dependent normal scores."""

    @abstractmethod
    def to_independent(self, scores: Matrix) -> Matrix:
        """The Rosenblatt transform, which inverts `to_scores`."""

    @abstractmethod
    def log_density(self, scores: Matrix) -> Vector:
        """Return log c(u) at u = Φ(`scores`)."""

    @abstractmethod
    def permute_variables(self, order: list[int]) -> Self:
        """Return the same copula with its variables, and so its conditioning, in `order`."""

    def list_dependent_pairs(self) -> list[tuple[int, int]]:
        """Return pairs of columns that connect all mutually dependent ones."""
        return [(self.columns[0], j) for j in self.columns[1:]]


@dataclass(frozen=True)
class GaussianCopula(Copula):
    """The normal scores are L z, for the Cholesky factor L of their correlation matrix."""

    cholesky_factor: Matrix

    @classmethod
    def from_correlation(cls, columns: list[int], correlation: Matrix) -> Self:
        min_eigenvalue = float(np.linalg.eigvalsh(correlation)[0])
        require_condition(
            min_eigenvalue > 1e-12,
            "these correlations cannot all hold at once: their matrix is not positive definite "
            f"(smallest eigenvalue {min_eigenvalue:.3g}). Unlisted pairs have correlation 0; "
            "list them too, or reduce the strongest correlation",
        )
        return cls(columns, np.linalg.cholesky(correlation))

    @cached_property
    def correlation(self) -> Matrix:
        return self.cholesky_factor @ self.cholesky_factor.T

    @cached_property
    def _inverse(self) -> Matrix:
        return np.linalg.inv(self.cholesky_factor)

    def to_scores(self, z: Matrix) -> Matrix:
        return (self.cholesky_factor @ z.T).T

    def to_independent(self, scores: Matrix) -> Matrix:
        return scores @ self._inverse.T

    def log_density(self, scores: Matrix) -> Vector:
        z = self.to_independent(scores)
        return (scores**2 - z**2).sum(axis=1) / 2 - np.log(np.diag(self.cholesky_factor)).sum()

    def permute_variables(self, order: list[int]) -> Self:
        columns = [self.columns[k] for k in order]
        return self.from_correlation(columns, self.correlation[np.ix_(order, order)])

    def list_dependent_pairs(self) -> list[tuple[int, int]]:
        pairs = np.argwhere(np.triu(abs(self.correlation) > 1e-12, 1))
        return [(self.columns[i], self.columns[j]) for i, j in pairs]


@dataclass(frozen=True)
class StudentCopula(Copula):
    """The copula of y = L e, for a spherical Student vector e with ν = `dof`.

    Given the k variables before it, eₖ √((ν + k)/(ν + Σ eⱼ²)) is Student with ν + k.
    """

    gaussian: GaussianCopula  # Holds L.
    dof: float

    def to_scores(self, z: Matrix) -> Matrix:
        e, squared_radius = np.empty_like(z), np.full(len(z), self.dof)
        for k in range(z.shape[1]):
            dof = self.dof + k
            e[:, k] = _to_student(z[:, k], dof) * np.sqrt(squared_radius / dof)
            squared_radius = np.minimum(squared_radius + e[:, k] ** 2, 1e200)
        return _from_student(self.gaussian.to_scores(e), self.dof)

    def to_independent(self, scores: Matrix) -> Matrix:
        e = self.gaussian.to_independent(_to_student(scores, self.dof))
        dofs = self.dof + np.arange(e.shape[1])
        squared_radii = np.full(e.shape, self.dof)
        squared_radii[:, 1:] += np.cumsum(e[:, :-1] ** 2, axis=1)
        return _from_student(e * np.sqrt(dofs / squared_radii), dofs)

    def log_density(self, scores: Matrix) -> Vector:
        y = _to_student(scores, self.dof)
        squared_norms = (self.gaussian.to_independent(y) ** 2).sum(axis=1)
        joint = self._compute_log_pdf(squared_norms, y.shape[1])
        log_determinant = np.log(np.diag(self.gaussian.cholesky_factor)).sum()
        return joint - log_determinant - self._compute_log_pdf(y**2, 1).sum(axis=1)

    def permute_variables(self, order: list[int]) -> Self:
        gaussian = self.gaussian.permute_variables(order)
        return replace(self, columns=gaussian.columns, gaussian=gaussian)

    def _compute_log_pdf(self, squared_norm: Array, dimension: int) -> Array:
        exponent = (self.dof + dimension) / 2
        constant = lgamma(exponent) - lgamma(self.dof / 2) - dimension * log(self.dof * pi) / 2
        return constant - exponent * np.log1p(squared_norm / self.dof)


def _to_student(z: Array, dof: float) -> Array:
    tail = scipy.special.ndtr(-np.minimum(np.abs(z), _MAX_STUDENT_SCORE))
    return np.copysign(scipy.special.stdtrit(dof, tail), z)


def _from_student(t: Array, dof: float | Array) -> Array:
    magnitude = -scipy.special.ndtri(scipy.special.stdtr(dof, -np.abs(t)))
    return np.copysign(np.minimum(magnitude, MAX_SCORE), t)
