"""Realizations of the true function behind a least-squares fit, whose residuals are not noise.

The coefficients' error averages away with more runs, but the lack of fit does not. It is modelled
as a field over the inputs, a function of one input, and a function of the prediction, which moves
quantiles. The constants were tuned on functions that are not in the benchmarks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np
from scipy.linalg import solve_triangular

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.kriging import encode_features, map_features_to_factors
from numeth_cli.algorithms.surrogates.pce.basis import build_design_matrix
from numeth_cli.algorithms.surrogates.pce.fitting import PolynomialChaosExpansion
from numeth_cli.algorithms.surrogates.residual_field import ResidualField, draw_antithetic_normals
from numeth_cli.arrays import Matrix, Vector

_MAX_CENTRE_COUNT = 300
# In units of the residual standard deviation.
_FIELD_STD, _LEVEL_SET_STD, _MAIN_EFFECT_STD = 0.45, 0.65, 0.55
_LOG_STD = 0.7  # of each part's amplitude, between realizations
_HARMONIC_COUNT = 4  # of the functions of the prediction and of one input
_SHRINKAGE_T, _MAX_SHRINKAGE = 2.0, 1.5  # a term with this t statistic shrinks half as much
_EXPANSION_AMPLITUDE = 0.4  # an expansion's `noise_std` covers the worst residuals of its folds


@dataclass(frozen=True)
class LinearModel:
    """ŷ = c'ψ(x), where ψ starts with the constant and Cov(c) = `residual_std`² W W'."""

    evaluate_basis: Callable[[Matrix], Matrix]  # from (n, factors) to (terms, n)
    coefficients: Vector
    whitener: Matrix  # W, upper triangular
    residual_std: float
    dof: float  # of `residual_std`
    run_count: int

    @classmethod
    def from_expansion(cls, expansion: PolynomialChaosExpansion) -> LinearModel:
        return cls(
            lambda x: build_design_matrix(expansion.families, expansion.powers, x),
            expansion.coefficients,
            expansion.whitener,
            _EXPANSION_AMPLITUDE * expansion.noise_std,
            inf,
            round(expansion.whitener[0, 0] ** -2),  # the constant term has W₀₀ = 1/√n
        )

    @classmethod
    def from_polynomial(cls, polynomial: Polynomial, factors: Sequence[Factor]) -> LinearModel:
        """Points have a column for each of `factors`, of which the polynomial may use fewer."""
        basis, root = polynomial.basis, polynomial.covariance_root
        names = [factor.name for factor in factors]
        columns = [names.index(factor.name) for factor in basis.factors]
        residual_std, dof = polynomial.residual_std, polynomial.dof
        if not dof:  # As in an unreplicated factorial, the highest-degree terms are pooled.
            is_pooled = np.array([sum(term) == basis.degree for term in basis.terms])
            effects = polynomial.coefficients / np.linalg.norm(root, axis=1)
            residual_std, dof = compute_rms(effects[is_pooled]), int(is_pooled.sum())
        return cls(
            lambda x: basis.evaluate_columns(x[:, columns]),
            polynomial.coefficients,
            root,
            residual_std,
            dof,
            polynomial.run_count,
        )

    @property
    def effects(self) -> Vector:
        """The coefficients of the whitened basis, which is orthonormal over the runs."""
        return solve_triangular(self.whitener, self.coefficients)

    @property
    def fitted_std(self) -> float:
        """The standard deviation of the fitted values at the runs."""
        return float(np.linalg.norm(self.effects[1:])) / sqrt(self.run_count)

    def draw_sampler(
        self, factors: Sequence[Factor], count: int, rng: np.random.Generator
    ) -> Callable[[Matrix], Matrix]:
        """Return a function from points (n, factors) to `count` realizations, shape (count, n)."""
        scales = np.full(count, self.residual_std)
        if self.dof < inf:
            scales *= np.sqrt(self.dof / rng.chisquare(self.dof, count))
        amplitudes = _FIELD_STD * scales * rng.lognormal(0, _LOG_STD, count)
        field = draw_uniform_field(factors, min(self.run_count, _MAX_CENTRE_COUNT), amplitudes, rng)
        feature_count = field.centres.shape[1]
        stds = np.zeros((count, 1 + feature_count))
        stds[:, 0] = _LEVEL_SET_STD
        stds[np.arange(count), 1 + rng.integers(feature_count, size=count)] = _MAIN_EFFECT_STD
        stds *= rng.lognormal(0, _LOG_STD, stds.shape)
        stds = np.hstack([np.ones((count, len(self.coefficients))), np.tile(stds, _HARMONIC_COUNT)])
        weights = scales[:, None] * stds * draw_antithetic_normals(count, stds.shape[1], rng)
        effects = self.effects
        fitted_mean, fitted_std = effects[0] * self.whitener[0, 0], self.fitted_std or 1.0
        # Insignificant terms may be spurious, so realizations shrink them by a random fraction.
        t_squared = (effects[1:] / (self.residual_std or 1.0)) ** 2
        shrinkage = effects[1:] / (1 + t_squared / _SHRINKAGE_T**2)
        weights[:, 1 : len(effects)] -= rng.uniform(0, _MAX_SHRINKAGE, (count, 1)) * shrinkage

        def sample(x: Matrix) -> Matrix:
            basis, features = self.evaluate_basis(x), encode_features(factors, x)
            mean, whitened = self.coefficients @ basis, self.whitener.T @ basis
            # Omitted terms grow like the fitted ones, and outside the data by two more degrees.
            leverage = np.einsum("ij,ij->j", whitened, whitened)
            growth = np.sqrt(leverage + (1 + leverage * self.run_count / len(basis)) / 2)
            growth *= field.compute_extrapolation_factor(features) ** 2
            level = (1 + np.tanh(0.85 * (mean - fitted_mean) / fitted_std)) / 2  # about uniform
            harmonics = _evaluate_harmonics(np.vstack([level, features.T]))
            values = weights @ np.vstack([whitened, growth * harmonics])
            return values + growth * field.evaluate(features)[0] + mean

        return sample


def draw_uniform_field(
    factors: Sequence[Factor], centre_count: int, amplitudes: Vector, rng: np.random.Generator
) -> ResidualField:
    """Draw a field over `encode_features`, for a surrogate that stores no training points."""
    centres = rng.random((max(centre_count, 2), len(map_features_to_factors(factors))))
    centres = (centres - centres.min(axis=0)) / np.ptp(centres, axis=0)
    return ResidualField.draw_realizations(centres, amplitudes, rng)


def _evaluate_harmonics(u: Matrix) -> Matrix:
    """Stack cos kπu for each order k. A uniform row of `u` gives unit variance over the orders."""
    cosines = [np.cos(order * np.pi * u) for order in range(1, _HARMONIC_COUNT + 1)]
    return sqrt(2 / _HARMONIC_COUNT) * np.vstack(cosines)
