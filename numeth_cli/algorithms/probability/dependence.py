"""Dependence between inputs: the Nataf correlation, and jointly sampled table rows."""

from dataclasses import dataclass
from math import isfinite, pi, sin
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import Distribution, require_condition
from numeth_cli.algorithms.probability.families import Normal
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.arrays import Indices, Matrix, Vector

_HERMITE_TERMS = 400  # The series of a discrete marginal converges slowly.


@dataclass(frozen=True)
class JointRows:
    """An empirical joint distribution: `columns` take one of the equally likely `rows`.

    The first column's uniform variable selects the row, so `rows` is sorted by that column.
    """

    columns: list[int]
    rows: Matrix

    @classmethod
    def from_table(cls, columns: list[int], rows: Matrix) -> Self:
        return cls(columns, rows[np.argsort(rows[:, 0], kind="stable")])

    def select_rows(self, u: Vector) -> Matrix:
        index: Indices = np.minimum((u * len(self.rows)).astype(np.intp), len(self.rows) - 1)
        return self.rows[index]


@dataclass(frozen=True)
class InputTable:
    """The distinct rows of a finite sample that inputs are drawn from."""

    columns: Indices  # Of the input space, with shape (independent copies, table columns).
    keys: Vector  # Of the distinct rows, sorted.
    coefficients: Vector  # The linear combination of a row's values that is its key.
    probabilities: Vector
    size: float  # The effective number of independent rows.

    @classmethod
    def from_rows(cls, columns: list[list[int]], rows: Matrix, size: float) -> Self:
        scales = np.abs(rows).max(axis=0)
        coefficients = np.exp(np.sin(np.arange(rows.shape[1]))) / np.where(scales > 0, scales, 1)
        keys, counts = np.unique(_compute_row_keys(rows, coefficients), return_counts=True)
        return cls(np.array(columns), keys, coefficients, counts / len(rows), size)

    def find_rows(self, x: Matrix) -> Indices:
        """Return the row of each copy at the points `x`, with shape (copies, points)."""
        keys = [_compute_row_keys(x[:, columns], self.coefficients) for columns in self.columns]
        return np.searchsorted(self.keys[:-1], keys)


def _compute_row_keys(rows: Matrix, coefficients: Vector) -> Vector:
    """Unlike a matrix product, this rounds a row the same way in any batch."""
    return sum(map(np.multiply, rows.T, coefficients, strict=True), np.zeros(len(rows)))


def solve_nataf_correlation(
    first: Distribution, second: Distribution, target: float, kind: str
) -> float:
    """Return the copula correlation ρ that gives the `target` correlation (Nataf transformation).

    `kind` is `pearson`, `spearman` or `copula`. By Mehler's formula, corr(f(Z₁), g(Z₂)) is
    Σ aₖ bₖ ρᵏ for the standardised Hermite coefficients of f and g. Bisection inverts it.
    """
    both_normal = isinstance(first, Normal) and isinstance(second, Normal)
    if kind == "copula" or target == 0 or (kind == "pearson" and both_normal):
        return target
    if kind == "spearman" and not (first.discrete or second.discrete):
        return 2 * sin(pi * target / 6)
    a, b = (_compute_hermite_coefficients(m, use_ranks=kind == "spearman") for m in (first, second))
    powers = np.arange(1, _HERMITE_TERMS + 1)

    def compute_correlation(rho: float) -> float:
        return float((a * b) @ rho**powers)

    require_condition(
        compute_correlation(-1) < target < compute_correlation(1),
        f"with these two distributions the correlation can only lie between "
        f"{compute_correlation(-1):.3f} and {compute_correlation(1):.3f}, not at {target:g}",
    )
    low, high = -1.0, 1.0
    for _ in range(52):
        midpoint = (low + high) / 2
        low, high = (midpoint, high) if compute_correlation(midpoint) < target else (low, midpoint)
    return midpoint


def _compute_hermite_coefficients(marginal: Distribution, *, use_ranks: bool) -> Vector:
    """aₖ = E[f(Z) hₖ(Z)]/std f for orthonormal hₖ, k ≥ 1, and f the value or rank at score Z."""
    if marginal.discrete:
        values, weights = marginal.build_quadrature()
        nodes = scipy.special.ndtri(np.clip(np.cumsum(weights)[:-1], 1e-300, 1 - 1e-16))
        values = np.cumsum(weights) - weights / 2 if use_ranks else values
    else:
        nodes = np.linspace(-20, 20, 8001)
        weights = np.exp(-nodes * nodes / 2)
        weights /= weights.sum()
        values = scipy.special.ndtr(nodes) if use_ranks else marginal.from_normal(nodes)
    values = values - weights @ values
    std = float(np.sqrt(weights @ values**2))
    require_condition(
        std > 0 and (use_ranks or isfinite(marginal.std)),
        "a Pearson correlation needs a finite, positive variance: use `spearman`",
    )
    if marginal.discrete:  # A step of height Δ at z adds Δ φ(z) hₖ₋₁(z)/√k.
        weighted = np.diff(values) * np.exp(-nodes * nodes / 2) / np.sqrt(2 * pi)
    else:
        weighted = weights * values
    roots = np.sqrt(np.arange(1, _HERMITE_TERMS + 1))
    hermite = OrthonormalPolynomials((0.0,) * _HERMITE_TERMS, tuple(roots))
    sums = np.array([values.sum() for values in hermite.iter_values(nodes, weighted)])
    return (sums[:-1] / roots if marginal.discrete else sums[1:]) / std
