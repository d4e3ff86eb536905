"""Polynomials that are orthonormal with respect to a distribution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt
from typing import Self

import numpy as np

from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.arrays import Matrix, Vector

MAX_DEGREE = 30
_SECANT_STEP = 0.01  # For linear extrapolation, relative to the observed range.


@dataclass(frozen=True)
class OrthonormalPolynomials:
    """The recurrence bₖ ψₖ₊₁(t) = (t - aₖ) ψₖ(t) - bₖ₋₁ ψₖ₋₁(t), with t = x, or log x if `log`."""

    a: tuple[float, ...]
    b: tuple[float, ...]
    log: bool = False

    @classmethod
    def from_marginal(cls, marginal: Distribution, *, log: bool = False) -> Self:
        """Run the discretised Stieltjes procedure; m atoms limit the degree to m - 1."""
        points, weights = marginal.build_quadrature()
        if log:
            points = np.log(np.maximum(points, 1e-300))
        centre = float(weights @ points)
        t = points - centre
        vectors = [np.sqrt(weights)]
        a: list[float] = []
        b: list[float] = []
        for _ in range(min(MAX_DEGREE, len(np.unique(t[weights > 0])) - 1)):
            next_vector = t * vectors[-1]
            shift = float(next_vector @ vectors[-1])
            for _ in range(2):  # The recurrence alone loses orthogonality on discrete inputs.
                next_vector -= (np.array(vectors) @ next_vector) @ np.array(vectors)
            norm = sqrt(next_vector @ next_vector)
            if not 0 < norm < np.inf:
                break
            a.append(centre + shift)
            b.append(norm)
            vectors.append(next_vector / norm)
        return cls(tuple(a), tuple(b), log)

    @property
    def degree(self) -> int:
        return len(self.a)

    def truncate_to_degree(self, degree: int) -> Self:
        return replace(self, a=self.a[:degree], b=self.b[:degree])

    def iter_values(self, x: Vector, factor: Vector) -> Iterator[Vector]:
        """Yield factor ψₖ(x) for k = 0 to `degree`."""
        t = np.log(x) if self.log else x
        previous_term, psi = np.zeros(1), factor
        yield psi
        for a, b in zip(self.a, self.b, strict=True):
            previous_term, psi = b * psi, ((t - a) * psi - previous_term) / b
            yield psi

    def __call__(self, x: Vector, degree: int) -> Matrix:
        """Return ψ₀ to ψ_degree at `x` (n,), with shape (degree + 1, n)."""
        values = self.iter_values(x, np.ones(len(x)))
        return np.array([next(values) for _ in range(degree + 1)])

    def extrapolate_linearly(self, x: Vector, degree: int, observed: Vector) -> Matrix:
        """Evaluate the polynomials, continued linearly outside the range of `observed`."""
        if self.log:
            t = np.log(np.maximum(x, 1e-300))
            return replace(self, log=False).extrapolate_linearly(t, degree, np.log(observed))
        clipped = np.clip(x, observed.min(), observed.max())
        step = _SECANT_STEP * np.ptp(observed) * np.where(x > clipped, 1, -1)
        psi = self(clipped, degree)
        return psi + (psi - self(clipped - step, degree)) * (x - clipped) / step
