"""Choose a polynomial's degree, or its terms, by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Literal

import numpy as np

from numeth_cli.algorithms.regression.least_squares import (
    AliasedColumnsError,
    ColumnFunction,
    compute_leave_one_out_errors,
    make_column_function,
    solve_least_squares,
    subtract_mean,
)
from numeth_cli.algorithms.regression.polynomial_basis import (
    PolynomialBasis,
    Term,
    enumerate_terms,
    get_graded_sort_key,
    iter_divisors,
)
from numeth_cli.algorithms.regression.scheffe import (
    MAX_DEGREE,
    add_linear_blending,
    enumerate_mixture_terms,
)
from numeth_cli.arrays import Array, Indices, Matrix, Vector

MAX_AUTO_DEGREE = 20
MAX_AUTO_TERMS = 1000
MAX_STALL_DEGREES = 3
"""A symmetric response improves only at alternate degrees."""
FOLD_COUNT = 10
_MAX_LEAVE_ONE_OUT_ROWS = 50  # Forward selection uses FOLD_COUNT folds above this.
_MAX_UNIT_LEVERAGE_FRACTION = 0.25  # A degree with more such rows cannot be cross-validated.
# Errors below this share of the response's spread are round-off.
ROUND_OFF_TOLERANCE = 1e-11

type Whitening = Callable[[Array], Array]
"""Decorrelates the errors of the rows, which lie on the last axis."""


@dataclass(frozen=True)
class ModelSelection:
    size_kind: Literal["degree", "terms"]
    terms: list[Term]
    sizes: list[int]
    """The degrees, or the numbers of terms, that were compared."""
    errors: list[float]
    """The root-mean-square cross-validation error at each size."""
    selected_index: int


def apply_one_standard_error_rule(squared_errors: Matrix, tolerance: float) -> int:
    """The first model (row) whose errors exceed the best's by less than one standard error."""
    excess = squared_errors - squared_errors[squared_errors.mean(axis=1).argmin()]
    margin = excess.std(axis=1, ddof=1) / np.sqrt(excess.shape[1])
    return int(np.argmax(excess.mean(axis=1) <= margin + tolerance))


def list_estimable_terms(basis: PolynomialBasis, degree: int, x: Matrix) -> list[Term]:
    """Return the terms up to `degree` whose powers are below their factors' level counts."""
    if basis.mixture:
        terms = enumerate_mixture_terms(basis.factors, basis.mixture, min(degree, MAX_DEGREE))
        return drop_excess_powers(basis, terms, x)
    return drop_excess_powers(basis, enumerate_terms(basis.factors, degree), x)


def drop_excess_powers(basis: PolynomialBasis, terms: list[Term], x: Matrix) -> list[Term]:
    level_counts = [np.unique(x[:10_000, v.factor]).size for v in basis.variables]
    if min(level_counts) <= max(map(max, terms)):
        level_counts = [np.unique(x[:, v.factor]).size for v in basis.variables]
    return [term for term in terms if all(p < n for p, n in zip(term, level_counts, strict=True))]


def _make_whitened_columns(
    basis: PolynomialBasis, x: Matrix, contrasts: Matrix, whiten: Whitening | None
) -> ColumnFunction:
    columns = make_column_function(basis, x, contrasts)
    if whiten is None:
        return columns
    whitened = whiten(columns(slice(None)))
    return lambda rows: whitened[:, rows].copy()


def select_degree(
    basis: PolynomialBasis, x: Matrix, y: Vector, contrasts: Matrix, whiten: Whitening | None
) -> ModelSelection:
    """Select the degree for `x` (n, k), `y` (n,) and block `contrasts` (b, n).

    The one-standard-error rule is applied to the leave-one-out errors.
    """
    centered = whiten(subtract_mean(y)) if whiten else subtract_mean(y)
    tolerance = ROUND_OFF_TOLERANCE**2 * centered.var()
    models: list[list[Term]] = []
    squared_errors: list[Vector] = []
    first_degree = int(basis.mixture is not None)
    for degree in range(first_degree, MAX_AUTO_DEGREE + 1):
        if degree > 1 and comb(len(basis.variables) + degree, degree) > 20 * MAX_AUTO_TERMS:
            break
        terms = list_estimable_terms(basis, degree, x)
        if models and (terms == models[-1] or (degree > 1 and len(terms) > MAX_AUTO_TERMS)):
            break
        try:
            columns = _make_whitened_columns(basis.with_terms(terms), x, contrasts, whiten)
            solution = solve_least_squares(columns, centered[:, None])
        except AliasedColumnsError:
            break
        models.append(terms)
        squared_errors.append(
            compute_leave_one_out_errors(solution.residuals[:, 0], solution.leverage) ** 2
        )
        if np.isnan(squared_errors[-1]).mean() > _MAX_UNIT_LEVERAGE_FRACTION and models[1:]:
            del models[-1], squared_errors[-1]
            break
        means = [np.nanmean(errors) for errors in squared_errors]
        if means[-1] <= tolerance or len(means) - 1 - np.argmin(means) >= MAX_STALL_DEGREES:
            break
    # Exclude rows with leverage 1 in any model, such as a single centre point.
    table = np.array(squared_errors)
    table = table[:, np.isfinite(table).all(axis=0)]
    best = apply_one_standard_error_rule(table, tolerance)
    errors = np.sqrt(table.mean(axis=1)).tolist()
    degrees = list(range(first_degree, first_degree + len(models)))
    return ModelSelection("degree", models[best], degrees, errors, best)


def list_candidate_terms(
    basis: PolynomialBasis, degree_selection: ModelSelection, x: Matrix
) -> list[Term]:
    """Return the candidates for forward selection, up to two degrees above the selected one."""
    selected_degree = degree_selection.sizes[degree_selection.selected_index]
    terms = list_estimable_terms(basis, max(selected_degree, 1), x)
    for degree in range(selected_degree + 1, selected_degree + 3):
        if comb(len(basis.variables) + degree, degree) <= MAX_AUTO_TERMS:
            terms = list_estimable_terms(basis, degree, x)
    return terms


def select_terms_forward(
    basis: PolynomialBasis,
    x: Matrix,
    y: Vector,
    contrasts: Matrix,
    whiten: Whitening | None,
    rng: np.random.Generator,
) -> ModelSelection:
    """Hierarchical forward selection among the basis's terms, stopped by cross-validation.

    Each fold repeats the selection, so the error is free of selection bias.
    """
    contrast_count = len(contrasts)
    min_term_count = 1
    if basis.mixture:  # The linear blending terms stand together in place of the constant.
        linear = add_linear_blending(basis.factors, basis.mixture, ())
        basis, min_term_count = (
            basis.with_terms([*dict.fromkeys([*linear, *basis.terms])]),
            len(linear),
        )
    forced_count = contrast_count + min_term_count
    columns = _make_whitened_columns(basis, x, contrasts, whiten)(slice(None))
    centered = whiten(subtract_mean(y)) if whiten else subtract_mean(y)
    prerequisites = _build_hierarchy_matrix(basis, contrast_count)
    gram, xty = columns @ columns.T, columns @ centered
    order = _compute_forward_path(gram, xty, prerequisites, forced_count)[0]
    fold_count = len(y) if len(y) <= _MAX_LEAVE_ONE_OUT_ROWS else FOLD_COUNT
    folds = np.array_split(rng.permutation(len(y)), fold_count)
    squared_errors = np.full((len(order), len(y)), np.nan)
    for fold in folds:
        held_out = columns[:, fold]
        fold_gram, fold_xty = gram - held_out @ held_out.T, xty - held_out @ centered[fold]
        path, lower, z = _compute_forward_path(fold_gram, fold_xty, prerequisites, forced_count)
        predictions = np.cumsum(np.linalg.solve(lower, held_out[path]) * z[:, None], axis=0)
        # A fold with a shorter path predicts with its largest model.
        path_indices = np.minimum(np.arange(len(order)), len(path) - 1)
        squared_errors[:, fold] = (predictions[path_indices] - centered[fold]) ** 2
    squared_errors = squared_errors[forced_count - 1 : max(len(y) - 1, forced_count)]
    tolerance = (1e3 * ROUND_OFF_TOLERANCE) ** 2 * centered.var()
    best = apply_one_standard_error_rule(squared_errors, tolerance)
    selected = order[contrast_count : forced_count + best] - contrast_count
    terms = sorted((basis.terms[j] for j in selected), key=get_graded_sort_key)
    errors = np.sqrt(squared_errors.mean(axis=1)).tolist()
    sizes = list(range(min_term_count, min_term_count + len(errors)))
    return ModelSelection("terms", terms, sizes, errors, best)


def _build_hierarchy_matrix(basis: PolynomialBasis, contrast_count: int) -> Matrix:
    """Entry [j, i] is 1 if column j requires column i in the model, or if i = j."""
    index = {term: contrast_count + j for j, term in enumerate(basis.terms)}
    prerequisites = np.eye(contrast_count + len(index))
    for term, j in index.items():
        prerequisites[j, [index[t] for t in iter_divisors(term) if t in index]] = 1
    return prerequisites


def _compute_forward_path(
    gram: Matrix, xty: Vector, prerequisites: Matrix, forced_count: int
) -> tuple[Indices, Matrix, Vector]:
    """The order of entry, with the Cholesky factor L and L⁻¹Xᵀy in that order.

    Next comes the term that lowers the residual most for each term that it brings in.
    """
    size = len(gram)
    lower, z = np.zeros((size, size)), np.zeros(size)
    residual_diagonal, residual_xty = gram.diagonal().copy(), xty.copy()
    pivot_tolerance = 1e-9 * gram.diagonal().max()
    order: list[int] = []
    is_inactive = np.ones(size, dtype=bool)
    queue = list(range(forced_count))
    while True:
        if not queue:
            is_aliased = is_inactive & (residual_diagonal <= pivot_tolerance)
            is_eligible = is_inactive & (prerequisites @ is_aliased == 0)
            if not is_eligible.any():
                return np.array(order), lower[order, : len(order)], z[: len(order)]
            gain = residual_xty**2 / np.maximum(residual_diagonal, pivot_tolerance)
            gain /= np.maximum(prerequisites @ is_inactive, 1)
            best = np.where(is_eligible, gain, -1).argmax()
            queue = np.flatnonzero(prerequisites[best] * is_inactive).tolist()
        j, k = queue.pop(0), len(order)
        if residual_diagonal[j] <= pivot_tolerance:
            queue = [i for i in queue if i < forced_count]
            continue
        pivot = np.sqrt(residual_diagonal[j])
        lower[:, k] = is_inactive * (gram[:, j] - lower[:, :k] @ lower[j, :k]) / pivot
        z[k] = residual_xty[j] / pivot
        residual_diagonal -= lower[:, k] ** 2
        residual_xty -= lower[:, k] * z[k]
        is_inactive[j] = False
        order.append(j)
