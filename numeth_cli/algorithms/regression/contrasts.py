"""Selection of the estimable ANOVA terms, and their contrast columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb, prod
from typing import Literal

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.least_squares import (
    AliasedColumnsError,
    build_sum_contrasts,
    find_replicate_groups,
    solve_least_squares,
)
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.text_format import join_words

MAX_COLUMNS = 5000
MAX_ENTRIES = 100_000_000
BIN_COUNT = 5
"""Level means of a continuous factor are taken over this many bins."""
_MAX_DISCRETE_LEVELS = 12  # A factor with more, mostly unreplicated, is treated as continuous.
_NOMINAL_TOLERANCE = 0.15  # Coded distance within which a measured setting is its nominal level.

CodingScheme = Literal["levels", "levels_and_line", "parabola", "line"]
"""How a numeric factor is fitted. Under `levels_and_line` only its line enters interactions."""


class LayoutError(ValueError):
    """The requested terms are not estimable from the rows."""


@dataclass(frozen=True)
class FactorCoding:
    """How one factor enters the model. Contrasts have a row for each degree of freedom."""

    name: str
    levels: Vector
    index: Indices
    contrasts: Matrix
    level_contrasts: Matrix
    has_linear_trend: bool = False
    """Whether the first contrast is a line, which alone interacts."""
    is_binned: bool = False
    """Whether the levels are the means of bins, which stop short of the factor's ends."""

    @property
    def interaction_contrasts(self) -> Matrix:
        return self.contrasts[:1] if self.has_linear_trend else self.contrasts


@dataclass(frozen=True)
class EffectTerm:
    name: str
    factors: tuple[int, ...]
    columns: Matrix
    aliases: tuple[str, ...] = ()
    has_empty_cells: bool = False
    """Whether empty cells have cost it some of its degrees of freedom."""


@dataclass(frozen=True)
class ModelLayout:
    codings: list[FactorCoding]
    terms: list[EffectTerm]
    """The mean first, then any blocks, the effects by order, and any curvature."""
    is_center_point: Array
    """Which rows are the centre points of a two-level design."""
    order: int

    @property
    def matrix(self) -> Matrix:
        return np.vstack([term.columns for term in self.terms])

    @property
    def term_indices(self) -> list[Indices]:
        sizes = [len(term.columns) for term in self.terms]
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    @property
    def dof(self) -> int:
        return len(self.is_center_point) - sum(len(term.columns) for term in self.terms)

    def with_terms(self, terms: Sequence[EffectTerm]) -> ModelLayout:
        end = len(self.terms) - int(self.is_center_point.any())
        return replace(self, terms=[*self.terms[:end], *terms, *self.terms[end:]])


def select_layout(
    factors: Sequence[Factor], x: Matrix, blocks: Vector | None, order: int | None
) -> ModelLayout:
    """Return the largest estimable model for the runs `x` (n, k) and their `blocks` (n,).

    `order` is the highest interaction order; None selects 2 where estimable, and otherwise 1.
    """
    for factor, column in zip(factors, x.T, strict=True):
        if not np.ptp(column):
            raise LayoutError(f"{factor.name} is the same in every row")
    last_error = None
    for candidate_order, scheme in _iter_candidate_models(order, factors, x):
        try:
            layout = _build_layout(factors, x, blocks, candidate_order, scheme)
        except LayoutError as error:
            last_error = error
            continue
        if order is not None or candidate_order == 1:
            return layout
        if _can_estimate_interactions(layout, x, only_if_orthogonal=scheme == "levels_and_line"):
            return layout
    assert last_error is not None
    raise last_error


def _iter_candidate_models(
    order: int | None, factors: Sequence[Factor], x: Matrix
) -> Iterator[tuple[int, CodingScheme]]:
    """Yield (interaction order, coding scheme) in order of preference."""
    if order is None and len(factors) > 1:
        yield 2, "levels"
        if _has_multilevel_factors(factors, x):
            yield 2, "levels_and_line"
            yield 1, "levels_and_line"
        yield 2, "parabola"
    order = min(order or 1, len(factors))
    yield order, "levels"
    yield order, "parabola"
    yield order, "line"


def _has_multilevel_factors(factors: Sequence[Factor], x: Matrix) -> bool:
    """Whether all levels recur about equally often, and some are too many for a parabola."""
    counts = [np.unique(column, return_counts=True)[1] for column in x.T]
    has_many_levels = any(
        len(c) > 3 and not f.categorical for f, c in zip(factors, counts, strict=True)
    )
    return has_many_levels and all(2 * c.min() > c.max() > 1 for c in counts)


def _can_estimate_interactions(layout: ModelLayout, x: Matrix, *, only_if_orthogonal: bool) -> bool:
    """Interactions must leave enough residual dof, or be orthogonal to the main effects."""
    main_columns, interaction_columns = (
        [row for term in layout.terms if len(term.factors) == size for row in term.columns]
        for size in (1, 2)
    )
    has_residual_dof = (
        layout.dof >= len(interaction_columns) / 2 or find_replicate_groups(x) is not None
    )
    if not interaction_columns or (has_residual_dof and not only_if_orthogonal):
        return True
    two_level = len(main_columns) == len(layout.codings)
    orthogonal = np.abs(np.array(main_columns) @ np.array(interaction_columns).T).max() < 1e-9
    return bool(orthogonal and (two_level or layout.dof > 0))


def _build_layout(
    factors: Sequence[Factor], x: Matrix, blocks: Vector | None, order: int, scheme: CodingScheme
) -> ModelLayout:
    center = _detect_center_points(factors, x)
    codings = [
        _build_coding(f, column, center, scheme) for f, column in zip(factors, x.T, strict=True)
    ]
    terms = [EffectTerm("mean", (), np.ones((1, len(x))))]
    if blocks is not None and np.ptp(blocks):
        terms.append(EffectTerm("blocks", (), build_sum_contrasts(blocks)))
    remaining_columns = min(MAX_COLUMNS, MAX_ENTRIES // len(x))
    for size in range(1, order + 1):
        for factor_indices in combinations(range(len(factors)), size):
            remaining_columns -= prod(len(codings[j].interaction_contrasts) for j in factor_indices)
            if min(remaining_columns, MAX_COLUMNS - comb(len(factors), size)) < 0:
                raise LayoutError(f"interactions of {size} factors make the model too large to fit")
            is_categorical = all(factors[j].categorical for j in factor_indices)
            term = build_term(codings, factor_indices)
            terms.append(_project_estimable_part(term, terms, is_categorical=is_categorical))
    if center.any():
        terms.append(EffectTerm("curvature", (), center[None].astype(float)))
    return _merge_aliases(ModelLayout(codings, terms, center, order))


def build_term(codings: Sequence[FactorCoding], factor_indices: tuple[int, ...]) -> EffectTerm:
    first, *others = (codings[j] for j in factor_indices)
    columns = first.interaction_contrasts if others else first.contrasts
    for other in others:
        columns = (columns[:, None] * other.interaction_contrasts).reshape(-1, columns.shape[1])
    return EffectTerm("*".join(codings[j].name for j in factor_indices), factor_indices, columns)


def _project_estimable_part(
    term: EffectTerm, previous_terms: Sequence[EffectTerm], *, is_categorical: bool
) -> EffectTerm:
    """Return the part of an interaction that is estimable despite empty cells.

    It is orthogonal to the marginal terms. Sparsely crossed numeric factors, as in a composite
    design, are left unchanged, so that they are fitted as trends.
    """
    if len(term.factors) < 2 or len(term.columns) < 2:
        return term
    marginal_terms = [
        t for t in previous_terms[1:] if t.factors and set(t.factors) < set(term.factors)
    ]
    marginal_columns = np.vstack([t.columns for t in (previous_terms[0], *marginal_terms)])
    coefficients = np.linalg.lstsq(marginal_columns.T, term.columns.T)[0]
    orthogonal_columns = term.columns - coefficients.T @ marginal_columns
    variances, directions = np.linalg.eigh(orthogonal_columns @ orthogonal_columns.T)
    is_estimable = variances > 1e-11 * np.square(term.columns).sum()
    if is_estimable.all() or is_estimable.sum() < (1 if is_categorical else len(is_estimable) / 2):
        return term
    return replace(
        term, columns=directions[:, is_estimable].T @ orthogonal_columns, has_empty_cells=True
    )


def _detect_center_points(factors: Sequence[Factor], x: Matrix) -> Array:
    """Rows with every range at its inner setting, if the other rows form a two-level design.

    That setting need not be halfway: it may have been rounded, or be central on a log scale.
    """
    numeric = x[:, [not factor.categorical for factor in factors]]
    inner = (numeric > numeric.min(axis=0)) & (numeric < numeric.max(axis=0))
    ranges = np.flatnonzero(inner.sum(axis=0))
    center = np.asarray(inner[:, ranges].all(axis=1))
    if len(ranges) < 2 or inner[~center].any() or np.ptp(numeric[center][:, ranges], axis=0).any():
        return np.zeros(len(x), dtype=bool)
    return center


def _build_coding(
    factor: Factor, column: Vector, center: Array, scheme: CodingScheme
) -> FactorCoding:
    levels, index, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(levels) == 2 or (center.any() and not factor.categorical):
        level_contrasts: Matrix = np.linspace(-1, 1, len(levels))[None]
        return FactorCoding(factor.name, levels, index, level_contrasts[:, index], level_contrasts)
    is_continuous = (
        len(levels) > max(_MAX_DISCRETE_LEVELS, len(column) / 2) and np.mean(counts == 1) > 0.25
    )
    degree = {"parabola": 2, "line": 1}.get(scheme)
    if not factor.categorical and (nominal_level_count := _count_nominal_levels(factor, column)):
        degree = min(degree or 2, nominal_level_count - 1)
    if factor.categorical or (degree is None and not is_continuous):
        if len(levels) > min(MAX_COLUMNS, MAX_ENTRIES // len(column)):
            raise LayoutError(
                f"{factor.name} has {len(levels)} levels, too many to fit as contrasts"
            )
        trend = scheme == "levels_and_line" and not factor.categorical
        table = _build_trend_contrasts(factor, levels) if trend else build_sum_contrasts(levels)
        return FactorCoding(
            factor.name, levels, index, table[:, index], table, has_linear_trend=trend
        )
    rescaled_factor = replace(factor, low=column.min(), high=column.max())
    z = rescaled_factor.to_coded(column)
    if is_continuous:
        ranks = np.searchsorted(np.sort(z), z)
        index = np.unique(ranks * BIN_COUNT // len(z), return_inverse=True)[1]
        levels = np.bincount(index, column) / np.bincount(index)
    z_levels = rescaled_factor.to_coded(levels)
    contrasts, table = (np.array([u, u**2 - np.mean(z**2)])[:degree] for u in (z, z_levels))
    return FactorCoding(
        factor.name,
        levels,
        index,
        contrasts,
        table,
        has_linear_trend=True,
        is_binned=bool(is_continuous),
    )


def _build_trend_contrasts(factor: Factor, levels: Vector) -> Matrix:
    """Orthogonal contrasts among the levels, of which the first is a line that rises by 2."""
    z = replace(factor, low=levels[0], high=levels[-1]).to_coded(levels)
    others = np.linalg.qr(np.vander(z, 2), mode="complete")[0][:, 2:]
    return np.vstack([z - z.mean(), others.T])


def _count_nominal_levels(factor: Factor, column: Vector) -> int | None:
    """Return 2 or 3 if `column` holds measured values near that many nominal levels."""
    z = replace(factor, low=column.min(), high=column.max()).to_coded(column)
    nominal_counts = np.unique(np.rint(z), return_counts=True)[1]
    counts = np.unique(column, return_counts=True)[1]
    is_near_nominal = np.abs(z - np.rint(z)).max() < _NOMINAL_TOLERANCE
    is_measured = is_near_nominal and counts.min() == 1 < nominal_counts.min()
    return len(nominal_counts) if is_measured else None


def _merge_aliases(layout: ModelLayout) -> ModelLayout:
    """Merge each fully aliased interaction into its earlier term; reject partial confounding."""
    matrix = layout.matrix
    try:
        solve_least_squares(lambda rows: matrix[:, rows], np.zeros((matrix.shape[1], 1)))
        return layout
    except AliasedColumnsError as error:
        aliases = error.aliases
    term_indices, terms = layout.term_indices, dict(enumerate(layout.terms))
    column_terms = np.repeat(np.arange(len(term_indices)), [len(span) for span in term_indices])
    confounded = []
    for t in sorted({int(column_terms[column]) for column in aliases}):
        aliased_terms = sorted(
            {int(column_terms[i]) for c in term_indices[t] for i in aliases.get(c, [])} - {t}
        )
        is_fully_aliased = all(column in aliases for column in term_indices[t])
        if is_fully_aliased and len(aliased_terms) == 1 and len(terms[t].factors) > 1:
            primary_term, alias = terms[aliased_terms[0]], terms.pop(t)
            opposite = np.array_equal(alias.columns, -primary_term.columns)
            name = "-" + alias.name if opposite and primary_term.name != "blocks" else alias.name
            terms[aliased_terms[0]] = replace(primary_term, aliases=(*primary_term.aliases, name))
        else:
            others = join_words((layout.terms[p].name for p in aliased_terms), limit=6)
            confounded.append(f"{terms[t].name} is confounded with {others or 'itself'}")
    if confounded:
        more = [f"and {len(confounded) - 4} more"] if len(confounded) > 4 else []
        raise LayoutError("; ".join(confounded[:4] + more))
    return replace(layout, terms=list(terms.values()))
