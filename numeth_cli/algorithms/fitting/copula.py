"""Copula selection by maximum pseudo-likelihood and AIC, from the ranks of the columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import atanh, sqrt, tanh

import numpy as np
import scipy

from numeth_cli.algorithms.probability.copula_families import (
    ARCHIMEDEAN_FAMILIES,
    DEFAULT_DOF,
    MAX_ARCHIMEDEAN_TAU,
    build_copula,
)
from numeth_cli.algorithms.probability.estimate import Estimate, compute_z_critical
from numeth_cli.arrays import Matrix

_STUDENT_DOFS = (2.0, 3.0, 4.0, 6.0, 10.0, 20.0)
_INDEPENDENCE_LEVEL = 0.05  # Of Kendall's test, over all pairs.
_MIN_EIGENVALUE = 1e-4
_TAU_VARIANCE = 0.437  # Of atanh τ, times n - 4.
_TAU_TOLERANCE = 1e-4


@dataclass(frozen=True)
class CopulaFit:
    family: str
    tau: float | Matrix
    dof: float
    reflected: tuple[int, ...]
    log_likelihood: float
    aic: float


def fit_copulas(x: Matrix) -> list[CopulaFit]:
    """Return each family's fit to `x` (n, d), best first, or none if no pair is dependent.

    Elliptical copulas invert Kendall's tau. Archimedean ones take their best rotation.
    """
    n, d = x.shape
    tau, p_values = np.eye(d), []
    for i, j in combinations(range(d), 2):
        test = scipy.stats.kendalltau(x[:, i], x[:, j])
        tau[i, j] = tau[j, i] = np.nan_to_num(test.statistic)
        p_values.append(test.pvalue)
    if not any(p * len(p_values) < _INDEPENDENCE_LEVEL for p in p_values):
        return []
    scores = scipy.special.ndtri(scipy.stats.rankdata(x, axis=0) / (n + 1))
    best: dict[str, CopulaFit] = {}
    for fit in sorted(_iter_fits(scores, tau), key=lambda each: each.aic):
        best.setdefault(fit.family, fit)
    return list(best.values())


def estimate_tau(tau: float, n: int, confidence: float) -> Estimate:
    """Return Kendall's `tau` from `n` rows, with an interval by Fisher's transformation."""
    error = sqrt(_TAU_VARIANCE / (n - 4))
    half_width = compute_z_critical(confidence) * error
    low, high = tanh(atanh(tau) - half_width), tanh(atanh(tau) + half_width)
    return Estimate(tau, (1 - tau**2) * error, low, high)


def _iter_fits(scores: Matrix, sample_tau: Matrix) -> Iterator[CopulaFit]:
    d = scores.shape[1]
    pair_count, columns = d * (d - 1) // 2, list(range(d))

    def build_fit(
        family: str,
        tau: float | Matrix,
        parameter_count: int,
        dof: float = DEFAULT_DOF,
        reflected: tuple[int, ...] = (),
    ) -> CopulaFit:
        copula = build_copula(family, columns, tau, dof=dof, reflected=reflected)
        value = float(copula.log_density(scores).sum())
        return CopulaFit(family, tau, dof, reflected, value, 2 * parameter_count - 2 * value)

    def fit_archimedean(family: str, reflected: tuple[int, ...]) -> CopulaFit:
        optimum = scipy.optimize.minimize_scalar(
            lambda tau: build_fit(family, tau, 1, reflected=reflected).aic,
            bounds=(_TAU_TOLERANCE, MAX_ARCHIMEDEAN_TAU),
            options={"xatol": _TAU_TOLERANCE},
        )
        return build_fit(family, float(optimum.x), 1, reflected=reflected)

    matrix = _make_attainable(sample_tau)
    tau = float(matrix[0, 1]) if d == 2 else matrix
    yield build_fit("gaussian", tau, pair_count)
    yield from (build_fit("student_t", tau, pair_count + 1, dof) for dof in _STUDENT_DOFS)
    is_opposed = sample_tau[0] < 0
    for family in ARCHIMEDEAN_FAMILIES:
        for is_reflected in (is_opposed, ~is_opposed)[: 1 if family == "frank" and d == 2 else 2]:
            yield fit_archimedean(family, tuple(np.flatnonzero(is_reflected).tolist()))


def _make_attainable(tau: Matrix) -> Matrix:
    """Return the nearby matrix whose correlations sin(πτ/2) are positive definite."""
    eigenvalues, axes = np.linalg.eigh(np.sin(np.pi / 2 * tau))
    covariance = axes * np.maximum(eigenvalues, _MIN_EIGENVALUE) @ axes.T
    stds = np.sqrt(covariance.diagonal())
    correlation = (covariance + covariance.T) / (2 * np.outer(stds, stds))
    np.fill_diagonal(correlation, 1)
    return 2 / np.pi * np.arcsin(correlation)
