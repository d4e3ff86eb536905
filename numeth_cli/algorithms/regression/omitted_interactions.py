"""Search of the residual for interactions that the default model omits.

A large omitted interaction inflates the error variance and masks the other effects, as in a
saturated fraction with one run missing.
"""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import fdtrc

from numeth_cli.algorithms.regression.contrasts import (
    MAX_COLUMNS,
    EffectTerm,
    ModelLayout,
    build_term,
)
from numeth_cli.algorithms.regression.least_squares import RANK_TOLERANCE
from numeth_cli.arrays import Matrix, Vector

MAX_ENTRIES = 10_000_000
MAX_STEPS = 12


def find_significant_interactions(
    layout: ModelLayout, centered: Vector, confidence: float
) -> list[EffectTerm]:
    """Forward selection among the terms of the next order, up to the last significant step.

    Large terms mask each other, so the search continues past an insignificant step. The Bonferroni
    correction gives half the error rate to the first step and half to the others.
    """
    terms = _list_candidate_terms(layout)
    if not terms or layout.dof < 2:
        return []
    model_basis = np.linalg.qr(layout.matrix.T)[0].T
    residual, dof = _project_out(centered, model_basis), layout.dof
    projected_columns = [_project_out(term.columns, model_basis) for term in terms]
    selected_terms: list[EffectTerm] = []
    significant_count, max_steps = 0, min(MAX_STEPS, layout.dof // 2)
    while len(selected_terms) < max_steps and residual @ residual > 1e-22 * (centered @ centered):
        bases = {
            i: basis
            for i, columns in enumerate(projected_columns)
            if len(columns) < dof and (basis := _orthogonalize_term(columns, terms[i])) is not None
        }
        if not bases:
            break
        mean_squares = {
            i: np.sum((basis @ residual) ** 2) / len(basis) for i, basis in bases.items()
        }
        threshold = max(mean_squares.values()) * (1 - 1e-9)
        best, *tied = (i for i, mean_square in mean_squares.items() if mean_square >= threshold)
        basis = bases[best]
        aliases = [
            terms[i].name
            for i in tied
            if np.abs(_project_out(bases[i], basis)).max() < RANK_TOLERANCE
        ]
        selected_terms.append(replace(terms[best], aliases=tuple(aliases)))
        residual, dof = _project_out(residual, basis), dof - len(basis)
        projected_columns = [_project_out(columns, basis) for columns in projected_columns]
        f = mean_squares[best] * dof / (residual @ residual + 1e-30 * mean_squares[best])
        p = fdtrc(len(basis), dof, f)
        if p * len(terms) * 2 * (max_steps - 1 if selected_terms[1:] else 1) < 1 - confidence:
            significant_count = len(selected_terms)
    return selected_terms[:significant_count]


def has_main_effect_aliasing(layout: ModelLayout, terms: list[EffectTerm]) -> bool:
    """Return whether `terms` are partly aliased with an orthogonal design's main effects."""
    if layout.order > 1 or any(coding.has_linear_trend for coding in layout.codings):
        return False
    main_columns = [term.columns for term in layout.terms if term.factors]
    pairs = combinations([layout.terms[0].columns, *main_columns], 2)
    is_orthogonal = not any(np.abs(a @ b.T).max() > 1e-9 for a, b in pairs)
    return is_orthogonal and any(
        np.abs(np.vstack(main_columns) @ t.columns.T).max() > 1e-9 for t in terms
    )


def _list_candidate_terms(layout: ModelLayout) -> list[EffectTerm]:
    count, order = len(layout.codings), layout.order + 1
    width = max(len(coding.interaction_contrasts) for coding in layout.codings)
    max_columns = min(MAX_COLUMNS, MAX_ENTRIES // len(layout.is_center_point))
    if comb(count, order) * width**order > max_columns:
        return []
    return [build_term(layout.codings, indices) for indices in combinations(range(count), order)]


def _project_out(columns: Matrix, basis: Matrix) -> Matrix:
    """Project `columns` on the orthogonal complement of the orthonormal `basis`."""
    return columns - (columns @ basis.T) @ basis


def _orthogonalize_term(projected_columns: Matrix, term: EffectTerm) -> Matrix | None:
    """Return an orthonormal basis, or None if the term is partly aliased with the model."""
    _, singular_values, basis = np.linalg.svd(projected_columns, full_matrices=False)
    tolerance = 100 * RANK_TOLERANCE * np.linalg.norm(term.columns)
    return basis if singular_values.min() > tolerance else None
