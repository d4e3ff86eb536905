"""Chunked linear least squares, with leverages and detection of aliased columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis, to_decimals
from numeth_cli.arrays import Matrix, Vector

ColumnFunction = Callable[[slice], Matrix]
"""The model matrix for a slice of the rows, transposed: shaped (terms, rows)."""

RANK_TOLERANCE = 1e-7
"""Relative residual norm below which a column is linearly dependent."""
CHUNK_ROWS = 2048
_PANEL_WIDTH = 56  # Columns per matrix product in `compute_leverages`.
# The normal equations lose log10(condition) digits, and QR is several times slower.
MAX_GRAM_CONDITION = 1e5


class AliasedColumnsError(ValueError):
    """Some columns are linear combinations of earlier ones."""

    def __init__(self, aliases: dict[int, list[int]]) -> None:
        super().__init__("the columns are linearly dependent")
        self.aliases = aliases


@dataclass(frozen=True)
class LeastSquaresSolution:
    coefficients: Matrix
    """Shaped (terms, responses)."""
    covariance_root: Matrix
    """R⁻¹, upper triangular: (XᵀX)⁻¹ = R⁻¹R⁻ᵀ."""
    residuals: Matrix
    leverage: Vector


def iter_row_chunks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, row_count, CHUNK_ROWS))


def solve_least_squares(columns: ColumnFunction, y: Matrix) -> LeastSquaresSolution:
    """Minimise ‖y − Xβ‖ for `y` (n, responses) by Cholesky or QR, in chunks of rows.

    Raises AliasedColumnsError if X is rank deficient.
    """
    r, qty = _factorize_gram_cholesky(columns, y) or _factorize_qr(columns, y)
    covariance_root = np.triu(np.linalg.inv(r))
    coefficients = covariance_root @ qty
    residuals, leverage = np.empty_like(y), np.empty(len(y))
    for rows in iter_row_chunks(len(y)):
        x = columns(rows)
        residuals[rows] = y[rows] - x.T @ coefficients
        leverage[rows] = compute_leverages(x, covariance_root)
    return LeastSquaresSolution(coefficients, covariance_root, residuals, leverage)


def compute_leverages(columns: Matrix, covariance_root: Matrix) -> Vector:
    """xᵀ(XᵀX)⁻¹x for each column x; by panels, which skips the zeros of the triangle."""
    total = np.zeros(columns.shape[1])
    for start in range(0, len(covariance_root), _PANEL_WIDTH):
        stop = start + _PANEL_WIDTH
        panel = covariance_root[:stop, start:stop].T @ columns[:stop]
        total += np.einsum("ij,ij->j", panel, panel)
    return total


def _factorize_gram_cholesky(columns: ColumnFunction, y: Matrix) -> tuple[Matrix, Matrix] | None:
    """Return R and Qᵀy from XᵀX = RᵀR, or None if X is small or ill-conditioned."""
    if len(y) <= CHUNK_ROWS:
        return None
    column_count = len(columns(slice(0, 1)))
    gram, xty = np.zeros((column_count, column_count)), np.zeros((column_count, y.shape[1]))
    for rows in iter_row_chunks(len(y)):
        x = columns(rows)
        gram += x @ x.T
        xty += x @ y[rows]
    norms = np.sqrt(gram.diagonal())
    if not norms.all():
        return None
    eigenvalues = np.linalg.eigvalsh(gram / np.outer(norms, norms))
    if eigenvalues[0] * MAX_GRAM_CONDITION < eigenvalues[-1]:
        return None
    lower = np.linalg.cholesky(gram)
    return lower.T, np.linalg.solve(lower, xty)


def _factorize_qr(columns: ColumnFunction, y: Matrix) -> tuple[Matrix, Matrix]:
    """R and Qᵀy from the triangular factor of [X y], updated chunk by chunk."""
    column_count = len(columns(slice(0, 1)))
    triangle = np.zeros((0, column_count + y.shape[1]))
    for rows in iter_row_chunks(len(y)):
        block = np.hstack([columns(rows).T, y[rows]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    r = triangle[:column_count, :column_count]
    if len(r) < column_count or (np.abs(r.diagonal()) <= _compute_rank_tolerances(r)).any():
        raise AliasedColumnsError(find_aliases(r))
    return r, triangle[:column_count, column_count:]


def _compute_rank_tolerances(x: Matrix) -> Vector:
    """Return, for each column, the residual norm below which it is linearly dependent."""
    norms = np.linalg.norm(x, axis=0)
    return np.maximum(RANK_TOLERANCE * norms, 1e-13 * norms.max())


def find_aliases(x: Matrix) -> dict[int, list[int]]:
    """Map each linearly dependent column of `x` (n, p) to the earlier columns that span it."""
    q = np.empty((min(x.shape), len(x)))
    tolerances = _compute_rank_tolerances(x)
    independent: list[int] = []
    for j, column in enumerate(x.T):
        span = q[: len(independent)]
        for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal.
            column = column - (span @ column) @ span
        length = np.linalg.norm(column)
        if length > tolerances[j] and len(independent) < len(q):
            q[len(independent)] = column / length
            independent.append(j)
    aliased = sorted(set(range(x.shape[1])) - set(independent))
    if not aliased:
        return {}
    weights = np.linalg.lstsq(x[:, independent], x[:, aliased])[0]
    norms = np.linalg.norm(x[:, independent], axis=0)
    contributes = np.abs(weights) * norms[:, None] > 10 * tolerances[aliased]
    return {
        j: [independent[i] for i in np.flatnonzero(m)]
        for j, m in zip(aliased, contributes.T, strict=True)
    }


def subtract_mean(y: Vector) -> Vector:
    """Centre `y`, in decimal arithmetic if a large offset would cause cancellation."""
    if abs(y[0]) > 1e4 * np.ptp(y) and y.size <= 100_000:
        decimals = to_decimals(y)
        y = (decimals - decimals[0]).astype(float)
    return y - y.mean()


def compute_leave_one_out_errors(residuals: Vector, leverage: Vector) -> Vector:
    """Return the PRESS residuals e/(1 − h), with NaN where the leverage h is 1."""
    return residuals / np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)


def compute_row_space(rows: Matrix, scale: float | None = None) -> Matrix:
    """Return orthonormal rows with the same span, without directions negligible beside `scale`."""
    _, singular_values, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[singular_values > 1e-10 * (scale or singular_values[0])]


def build_indicators(groups: Vector) -> Matrix:
    """Return a 0/1 row for each distinct value of `groups` (n,)."""
    return np.asarray(groups == np.unique(groups)[:, None], dtype=float)


def build_sum_contrasts(groups: Vector) -> Matrix:
    """Columns, shaped (groups − 1, rows), for group effects that sum to zero."""
    indicators = build_indicators(groups)
    return indicators[:-1] - indicators[-1]


def build_block_contrasts(blocks: Vector | None, row_count: int) -> Matrix:
    return np.empty((0, row_count)) if blocks is None else build_sum_contrasts(blocks)


def make_column_function(basis: PolynomialBasis, x: Matrix, contrasts: Matrix) -> ColumnFunction:
    """The blocks' columns, then the terms'."""
    if not len(contrasts):
        return lambda rows: basis.evaluate_columns(x[rows])
    return lambda rows: np.vstack([contrasts[:, rows], basis.evaluate_columns(x[rows])])


def find_replicate_groups(x: Matrix) -> Vector | None:
    """Return a group index (n,) shared by identical rows, or None without replicates."""
    if np.unique(x[:, 0]).size == len(x):
        return None
    distinct, groups = np.unique(x, axis=0, return_inverse=True)
    return groups.ravel().astype(float) if len(distinct) < len(x) else None
