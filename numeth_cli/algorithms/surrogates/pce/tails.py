"""Correction of an expansion's moments for its extrapolation beyond the data.

A polynomial of high degree can fit every run and still oscillate in an input's tails, where
cross-validation has no points. Σ c_α² counts that oscillation as variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.arrays import Indices, Matrix, Vector

_HIGH_DEGREE = 5
# Linear tails are used if the high degrees' variance, and the bound on the variance's error,
# exceed these fractions of the change that linear tails make.
_MIN_HIGH_DEGREE_FRACTION, _MIN_ERROR_FRACTION = 0.2, 0.01


@dataclass(frozen=True)
class PceSpectrum:
    """Coefficients on products of orthonormal functions, with the constant first."""

    powers: Indices
    coefficients: Vector

    @property
    def variance(self) -> float:
        return float(self.coefficients[1:] @ self.coefficients[1:])

    def transform_basis(self, transforms: Sequence[Matrix]) -> PceSpectrum:
        """Re-expand in functions φ, where each input's ψ_k = Σ_m transform[k, m] φ_m."""
        powers, c = self.powers, self.coefficients
        for j, transform in enumerate(transforms):
            term, degree = np.nonzero(np.abs(transform[powers[:, j]]) > 1e-12)
            if len(term) == len(c):  # Linear terms are unchanged.
                continue
            contributions, new_powers = c[term] * transform[powers[term, j], degree], powers[term]
            new_powers[:, j] = degree
            powers, inverse = np.unique(new_powers, axis=0, return_inverse=True)
            c = np.bincount(inverse.ravel(), contributions)
        return PceSpectrum(powers, c)


def correct_spectrum_tails(
    spectra: Sequence[PceSpectrum],
    families: Sequence[OrthonormalPolynomials],
    marginals: Sequence[Distribution],
    x: Matrix,
    coefficient_error_bound: float,
) -> tuple[list[PceSpectrum], float]:
    """Return the spectra for statistics, and the variance's uncertainty from the tails.

    All get linear tails if high degrees dominate the tails of the first, unless the residuals are
    too small to matter: `coefficient_error_bound` bounds their effect on c.
    """
    degrees = np.max([spectrum.powers.max(axis=0) for spectrum in spectra], axis=0)
    transforms = list(
        map(_build_extrapolation_transform, families, marginals, x.T, degrees, strict=True)
    )
    full = spectra[0]
    variance_change = abs(full.transform_basis(transforms).variance - full.variance)
    high_coefficients = full.coefficients[full.powers.max(axis=1) >= _HIGH_DEGREE]
    variance_error_bound = 2 * full.variance**0.5 * coefficient_error_bound
    if (
        high_coefficients @ high_coefficients > _MIN_HIGH_DEGREE_FRACTION * variance_change
        and variance_error_bound > _MIN_ERROR_FRACTION * variance_change
    ):
        return [spectrum.transform_basis(transforms) for spectrum in spectra], variance_change / 2
    return list(spectra), min(variance_change, variance_error_bound)


def _build_extrapolation_transform(
    family: OrthonormalPolynomials, marginal: Distribution, observed: Vector, degree: int
) -> Matrix:
    """Express the linearly extrapolated polynomials in their own Gram-Schmidt basis."""
    if degree < 2:
        return np.eye(degree + 1)
    points, weights = marginal.build_quadrature()
    r = np.linalg.qr(
        (family.extrapolate_linearly(points, degree, observed) * np.sqrt(weights)).T, mode="r"
    )
    return r.T * np.sign(r.diagonal())
