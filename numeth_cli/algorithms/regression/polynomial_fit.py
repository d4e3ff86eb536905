"""Fit a polynomial by least squares, and state it in natural or coded units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Context, Decimal, localcontext

import numpy as np

from numeth_cli.algorithms.regression.least_squares import (
    build_block_contrasts,
    compute_leave_one_out_errors,
    make_column_function,
    solve_least_squares,
    subtract_mean,
)
from numeth_cli.algorithms.regression.mixed_model import MixedModel
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis, Term, to_decimals
from numeth_cli.algorithms.regression.scheffe import convert_to_scheffe
from numeth_cli.arrays import Array, Matrix, Vector

DECIMAL_CONTEXT = Context(prec=60)
# Up to this many entries in the model matrix, refining in decimals costs no noticeable time.
MAX_REFINED_ENTRIES = 30_000


@dataclass(frozen=True)
class Monomials:
    """A polynomial as a sum of plain powers, with each coefficient's standard error."""

    terms: list[Term]
    values: Vector
    std_errors: Vector
    weights: Matrix
    """The linear map from the basis's coefficients to these."""
    differences: Mapping[Term, tuple[int, int]] = field(default_factory=dict)
    """The terms a²b that stand for ab(a − b) in a full cubic mixture model, with a and b."""

    def format_terms(self, symbols: Sequence[str]) -> list[str]:
        """Return each term as a product of the variables' `symbols`; the constant is 1."""
        names = []
        for term in self.terms:
            parts = [s + f"^{p}" * (p > 1) for s, p in zip(symbols, term, strict=True) if p]
            if term in self.differences:
                a, b = (symbols[v] for v in self.differences[term])
                parts = [a, b, f"({a}-{b})"]
            names.append("*".join(parts) or "1")
        return names


@dataclass(frozen=True)
class PolynomialFit:
    polynomial: Polynomial
    residuals: Vector
    leverage: Vector
    leave_one_out_errors: Vector
    """Those of ordinary least squares, in a split plot too."""
    total_sum_of_squares: float
    block_effects: Vector
    """One for each block, summing to zero; the polynomial is that of the average block."""
    block_std_errors: Vector
    decimal_coefficients: Array
    """The polynomial's coefficients as decimals, since natural units can cancel many digits."""
    block_dof: float

    @property
    def r2(self) -> float:
        return self._compute_r2(float(self.residuals @ self.residuals))

    @property
    def adjusted_r2(self) -> float:
        return 1 - (1 - self.r2) * (len(self.residuals) - 1) / (self.polynomial.dof or np.nan)

    @property
    def press(self) -> float:
        """The sum of squared leave-one-out errors."""
        return float(np.sum(self.leave_one_out_errors**2))

    @property
    def predicted_r2(self) -> float:
        return self._compute_r2(self.press)

    def _compute_r2(self, residual_sum_of_squares: float) -> float:
        total = self.total_sum_of_squares
        return float(1 - residual_sum_of_squares / total) if total else np.nan

    def to_monomials(self, *, coded: bool) -> Monomials:
        if self.polynomial.basis.mixture:
            terms, differences, matrix = convert_to_scheffe(self.polynomial.basis, coded=coded)
            coefficients = self.polynomial.coefficients
            sums = matrix @ coefficients
            sums[np.abs(sums) < 1e-12 * np.abs(matrix).sum(1) * np.abs(coefficients).max()] = 0
            return Monomials(terms, sums, self._compute_std_errors(matrix), matrix, differences)
        with localcontext(DECIMAL_CONTEXT):
            expansion = self.polynomial.basis.expand_to_monomials(coded=coded)
            values = [
                sum(self.decimal_coefficients[i] * w for i, w in row) for row in expansion.values()
            ]
        weights = np.zeros((len(expansion), len(self.decimal_coefficients)))
        for row, entries in zip(weights, expansion.values(), strict=True):
            for index, weight in entries:
                row[index] = weight
        std_errors = self._compute_std_errors(weights)
        return Monomials(list(expansion), np.array(values, dtype=float), std_errors, weights)

    def _compute_std_errors(self, weights: Matrix) -> Vector:
        unit_std_errors = np.linalg.norm(weights @ self.polynomial.covariance_root, axis=1)
        return np.asarray(self.polynomial.residual_std * unit_std_errors)


def fit_polynomials(
    basis: PolynomialBasis, x: Matrix, y: Matrix, blocks: Vector | None = None
) -> list[PolynomialFit]:
    """Fit each column of `y` (n, responses) at `x` (n, k), with fixed effects for `blocks` (n,).

    The first term of `basis` is the constant. AliasedColumnsError indexes block contrasts first.
    """
    contrasts = build_block_contrasts(blocks, len(x))
    b, column_count = len(contrasts), len(contrasts) + len(basis.terms)
    centered = np.column_stack([subtract_mean(column) for column in y.T])
    solution = solve_least_squares(make_column_function(basis, x, contrasts), centered)
    root, leverage, dof = solution.covariance_root, solution.leverage, len(x) - column_count
    to_blocks = _build_block_effect_map(b)
    block_unit_std_errors = np.linalg.norm(to_blocks @ root[:b], axis=1)
    template = Polynomial(basis, np.empty(0), root[b:, b:], np.nan, dof, np.nan)
    max_leverage = float((template.compute_leverage(x) if b else leverage).max())

    fits = []
    with localcontext(DECIMAL_CONTEXT):
        should_refine = len(x) * column_count <= MAX_REFINED_ENTRIES
        if should_refine:
            columns = np.vstack([to_decimals(contrasts), basis.evaluate_columns(x, exact=True)])
        for k, response in enumerate(y.T):
            beta, residuals = to_decimals(solution.coefficients[:, k]), solution.residuals[:, k]
            beta[b] += Decimal(response.mean())
            if should_refine:
                beta, residuals = _refine_coefficients(columns, to_decimals(response), beta, root)
            std = float(np.sqrt(residuals @ residuals / dof)) if dof else np.nan
            values = beta.astype(float)
            total = float(centered[:, k] @ centered[:, k])
            effects, errors = to_blocks @ values[:b], std * block_unit_std_errors
            polynomial = Polynomial(basis, values[b:], root[b:, b:], std, dof, max_leverage)
            polynomial = replace(polynomial, new_block_std=_estimate_new_block_std(effects, errors))
            left_out = compute_leave_one_out_errors(residuals, leverage)
            fits.append(
                PolynomialFit(
                    polynomial, residuals, leverage, left_out, total, effects, errors, beta[b:], dof
                )
            )
    return fits


def _estimate_new_block_std(effects: Vector, std_errors: Vector) -> float:
    """Return σ√(1 + 1/B) for B blocks, with their variance σ² by the method of moments."""
    excess = np.sum(effects**2 - std_errors**2)
    count = len(effects)
    return float(np.sqrt(excess / (count - 1) * (1 + 1 / count))) if excess > 0 else 0.0


def _build_block_effect_map(contrast_count: int) -> Matrix:
    rows = np.vstack([np.eye(contrast_count), -np.ones(contrast_count)])
    return rows if contrast_count else np.empty((0, 0))


def refit_with_random_effects(
    fit: PolynomialFit, x: Matrix, y: Vector, blocks: Vector | None, groupings: Sequence[Vector]
) -> PolynomialFit:
    """Repeat the least-squares `fit` by REML, with a random effect for each group of rows."""
    contrasts = build_block_contrasts(blocks, len(x))
    b, centered = len(contrasts), subtract_mean(y)
    columns = make_column_function(fit.polynomial.basis, x, contrasts)(slice(None))
    mixed = MixedModel(columns, groupings).fit(centered)
    components, beta = mixed.components, mixed.coefficients.copy()
    std = float(np.sqrt(components.values.sum()))
    reversed_root = np.linalg.cholesky(components.coefficient_covariance[::-1, ::-1])
    root = reversed_root[::-1, ::-1] / std  # Upper triangular.
    residuals = centered - beta @ columns
    beta[b] += y.mean()
    polynomial = replace(
        fit.polynomial,
        coefficients=beta[b:],
        covariance_root=root[b:, b:],
        residual_std=std,
        components=replace(components, gradients=components.gradients[:, b:, b:]),
    )
    to_blocks = _build_block_effect_map(b)
    return replace(
        fit,
        polynomial=replace(polynomial, max_leverage=float(polynomial.compute_leverage(x).max())),
        residuals=residuals,
        block_effects=to_blocks @ beta[:b],
        block_std_errors=std * np.linalg.norm(to_blocks @ root[:b], axis=1),
        block_dof=float(components.compute_dof(np.eye(b, len(beta))).min(initial=np.inf)),
        decimal_coefficients=to_decimals(beta[b:]),
    )


def _refine_coefficients(
    columns: Array, y: Array, beta: Array, covariance_root: Matrix
) -> tuple[Array, Vector]:
    """Iterative refinement, β += (XᵀX)⁻¹Xᵀ(y − Xβ), with the residual and Xᵀr in decimals."""
    for _ in range(2):
        gradient = (columns @ (y - beta @ columns)).astype(float)
        beta = beta + to_decimals(covariance_root @ (covariance_root.T @ gradient))
    return beta, (y - beta @ columns).astype(float)
