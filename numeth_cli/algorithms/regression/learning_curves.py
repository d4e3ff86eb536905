"""Learning curves: RMSE against degree and row count, for polynomial and Fourier bases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.regression.least_squares import (
    AliasedColumnsError,
    compute_leave_one_out_errors,
    iter_row_chunks,
    solve_least_squares,
    subtract_mean,
)
from numeth_cli.algorithms.regression.model_selection import MAX_AUTO_TERMS, list_estimable_terms
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.arrays import Indices, Matrix, Vector

BasisFunctions = Callable[[Matrix], Matrix]
SUBSET_SIZE_COUNT = 8
_SUBSET_BUDGET, _MAX_SUBSET_COUNT = 2e5, 9  # The budget is subsets × rows × terms.


@dataclass(frozen=True)
class FitErrors:
    """Root-mean-square errors, NaN where the rows cannot determine that many terms."""

    rmse: float = np.nan
    cross_validated_rmse: float = np.nan


@dataclass(frozen=True)
class BasisComparison:
    degree: int
    terms: int
    rows: int
    polynomial: FitErrors
    fourier: FitErrors


def compare_by_degree(basis: PolynomialBasis, x: Matrix, y: Vector) -> list[BasisComparison]:
    """Full polynomials from degree 1 to two past the fit's, and at least to 6 where rows allow."""
    rows = np.arange(len(y))
    table: list[BasisComparison] = []
    for degree in range(1, max(basis.degree + 2, 6) + 1):
        terms = list_estimable_terms(basis, degree, x)
        exceeds_term_limit = degree > basis.degree and len(terms) > MAX_AUTO_TERMS / 2
        if exceeds_term_limit or len(terms) > len(y) or (table and len(terms) == table[-1].terms):
            break
        comparison = _compare_bases(basis.with_terms(terms), x, y, [rows])
        if table and np.isnan([comparison.polynomial.rmse, comparison.fourier.rmse]).all():
            break
        table.append(comparison)
    return table


def compare_by_row_count(
    basis: PolynomialBasis, x: Matrix, y: Vector, rng: np.random.Generator
) -> list[BasisComparison]:
    """The fit's own terms on random subsets of the rows: the median of several where cheap."""
    min_row_count = min(len(basis.terms) + 2, len(y))
    table = []
    row_counts = np.geomspace(min_row_count, len(y), SUBSET_SIZE_COUNT).round().astype(int)
    for row_count in np.unique(row_counts):
        max_count = 1 if row_count == len(y) else _MAX_SUBSET_COUNT
        subset_count = int(np.clip(_SUBSET_BUDGET / (row_count * len(basis.terms)), 1, max_count))
        subsets = [rng.permutation(len(y))[:row_count] for _ in range(subset_count)]
        table.append(_compare_bases(basis, x, y, subsets))
    return table


def _compare_bases(
    basis: PolynomialBasis, x: Matrix, y: Vector, subsets: Sequence[Indices]
) -> BasisComparison:
    fit_errors, centered = [], subtract_mean(y)
    for functions in (basis.evaluate_columns, basis.evaluate_fourier_columns):
        errors = [
            e for rows in subsets if (e := _compute_subset_errors(functions, x, centered, rows))
        ]
        fit_errors.append(FitErrors(*np.median(errors, axis=0).tolist()) if errors else FitErrors())
    return BasisComparison(basis.degree, len(basis.terms), len(subsets[0]), *fit_errors)


def _compute_subset_errors(
    functions: BasisFunctions, x: Matrix, y: Vector, rows: Indices
) -> tuple[float, float] | None:
    """Return the training RMSE on `rows` and the out-of-sample RMSE on all rows."""
    try:
        solution = solve_least_squares(lambda chunk: functions(x[rows[chunk]]), y[rows, None])
    except AliasedColumnsError:
        return None
    residuals, held_out_rows = solution.residuals[:, 0], np.setdiff1d(np.arange(len(y)), rows)
    errors = [compute_leave_one_out_errors(residuals, solution.leverage)]
    for chunk in iter_row_chunks(len(held_out_rows)):
        new_rows = held_out_rows[chunk]
        errors.append(y[new_rows] - solution.coefficients[:, 0] @ functions(x[new_rows]))
    e = np.concatenate(errors)
    e = e[np.isfinite(e)]  # A row with leverage 1 has no leave-one-out error.
    return np.sqrt(np.mean(residuals**2)), np.sqrt(np.mean(e**2)) if e.size else np.nan
