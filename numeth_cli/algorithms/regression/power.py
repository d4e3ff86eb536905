"""The power of each term's F test, from the noncentral F distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from scipy.special import fdtri, ncfdtr

from numeth_cli.algorithms.designs.factors import to_coded_runs
from numeth_cli.algorithms.regression.contrasts import ModelLayout
from numeth_cli.algorithms.regression.least_squares import (
    build_block_contrasts,
    build_sum_contrasts,
    find_aliases,
)
from numeth_cli.algorithms.regression.mixed_model import MixedModel
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.arrays import Matrix, Vector

LINEAR_BLENDING = "linear blending"
_MAX_PAIRED_LEVELS = 12  # With more, each level is compared with the last alone.
_MAX_NONCENTRALITY = 1e6


@dataclass(frozen=True)
class PowerTerm:
    name: str
    columns: Matrix
    contrasts: Matrix
    """Each row weights the term's coefficients to give one high-minus-low effect."""


@dataclass(frozen=True)
class TermPrecision:
    """Of one term, as a function of the number of copies of the design."""

    dof: int
    effect_variance: float
    """Of the least precise effect in one copy, for unit residual variance."""
    error_dofs: tuple[float, ...]
    """For one, two and three copies."""

    def compute_power(self, effect: float, significance: float, copies: Vector) -> Vector:
        """Return the power against the least favourable means that differ by `effect` stds."""
        single, double, triple = self.error_dofs
        error_dof = np.where(copies == 1, single, double + (copies - 2) * (triple - double))
        error_dof = np.where(error_dof > 0.999, error_dof, np.nan)
        noncentrality = np.minimum(copies * effect**2 / self.effect_variance, _MAX_NONCENTRALITY)
        critical_f = fdtri(self.dof, error_dof, 1 - significance)
        # The distribution function gives NaN where it underflows.
        miss_probability = np.nan_to_num(ncfdtr(self.dof, error_dof, noncentrality, critical_f))
        return np.where(np.isnan(error_dof), np.nan, 1 - miss_probability)


def _build_half_differences(level_contrasts: Matrix) -> Matrix:
    """Return half the difference between each pair of the columns, as rows."""
    last = level_contrasts.shape[1] - 1
    pairs = (
        combinations(range(last + 1), 2)
        if last < _MAX_PAIRED_LEVELS
        else ((i, last) for i in range(last))
    )
    return np.array([level_contrasts[:, j] - level_contrasts[:, i] for i, j in pairs]) / 2


def list_layout_terms(layout: ModelLayout) -> list[PowerTerm]:
    """Return the terms of an analysis of variance, without the mean and the blocks."""
    terms = []
    for term in layout.terms:
        parts = []
        for coding in (layout.codings[j] for j in term.factors):
            used = coding.contrasts if len(term.factors) == 1 else coding.interaction_contrasts
            parts.append(_build_half_differences(coding.level_contrasts[: len(used)]))
        if parts:
            contrasts = 2 * reduce(np.kron, parts)
            unknown = np.full((1, len(term.columns)), np.nan)
            terms.append(
                PowerTerm(term.name, term.columns, unknown if term.has_empty_cells else contrasts)
            )
        elif term.name == "curvature":
            terms.append(PowerTerm(term.name, term.columns, np.ones((1, 1))))
    return terms


def list_polynomial_terms(basis: PolynomialBasis, x: Matrix) -> list[PowerTerm]:
    """Return the terms in coded units. An effect is a term's range."""
    factors, mixture = basis.factors, basis.mixture
    components = list(mixture.columns) if mixture else []
    coded = to_coded_runs(factors, x)
    terms = []
    if mixture:
        coded[:, components] = mixture.to_pseudo_components(factors, x)
        blends = np.unique(coded[:, components[:-1]], axis=0)
        extremes = blends[np.unique([blends.argmin(axis=0), blends.argmax(axis=0)])]
        contrasts = 2 * _build_half_differences(extremes.T)
        terms.append(PowerTerm(LINEAR_BLENDING, coded.T[components[:-1]], contrasts))
    variable_factors = [variable.factor for variable in basis.variables]
    for powers in dict.fromkeys(
        tuple(np.bincount(variable_factors, t).astype(int).tolist()) for t in basis.terms[1:]
    ):
        blend_powers = [powers[j] for j in components if powers[j]]
        if sum(powers) == sum(blend_powers) == 1:
            continue
        used = {j: power for j, power in enumerate(powers) if power}
        has_both_signs = any(power % 2 for j, power in used.items() if j not in components)
        blending = np.prod(coded[:, components] ** [powers[j] for j in components], axis=1)
        if sum(blend_powers) == sum(powers):  # Only the part that linear blending leaves counts.
            linear = coded[:, components]
            blending -= linear @ np.linalg.lstsq(linear, blending)[0]
        extent = np.ptp(blending) if blend_powers else 1.0
        columns, contrasts = blending[None], np.array([[extent * (1 + has_both_signs)]])
        for j, power in used.items():
            if j in components:
                continue
            part = coded[None, :, j] ** power
            if factors[j].categorical:
                part = build_sum_contrasts(x[:, j])
                contrasts = np.kron(
                    contrasts, _build_half_differences(build_sum_contrasts(np.unique(x[:, j])))
                )
            columns = (columns[:, None] * part).reshape(-1, len(x))
        name = "*".join(factors[j].symbol + f"^{power}" * (power > 1) for j, power in used.items())
        terms.append(PowerTerm(name, columns, contrasts))
    return terms


def compute_precisions(
    terms: Sequence[PowerTerm],
    blocks: Vector | None,
    whole_plots: Vector | None,
    variance_ratio: float,
) -> dict[str, TermPrecision] | None:
    """Return each term's precision, or None if some are aliased.

    `variance_ratio` is that of the whole plots to the residual. Each copy has its own blocks.
    """
    columns = np.vstack([term.columns for term in terms])
    ends = np.cumsum([len(term.columns) for term in terms])
    selectors = np.split(np.eye(len(columns)), ends[:-1])
    variances, error_dofs = [], []
    for copy_count in (1, 2, 3):
        row_count = copy_count * columns.shape[1]
        block_columns = build_block_contrasts(_copy_groups(blocks, copy_count), row_count)
        model = np.vstack([np.tile(columns, copy_count), np.ones(row_count), block_columns])
        if copy_count == 1 and find_aliases(model.T):
            return None
        weights = [np.pad(s, ((0, 0), (0, len(model) - len(columns)))) for s in selectors]
        if (groups := _copy_groups(whole_plots, copy_count)) is None:
            covariance = np.linalg.inv(model @ model.T)
            error_dofs.append([float(row_count - len(model))] * len(terms))
        else:
            components = MixedModel(model, [groups]).describe_variances(
                np.array([variance_ratio, 1])
            )
            covariance = components.coefficient_covariance
            error_dofs.append([components.compute_joint_dof(w) for w in weights])
        effects = [term.contrasts @ w for term, w in zip(terms, weights, strict=True)]
        variances.append([float(np.sum(e @ covariance * e, axis=1).max()) for e in effects])
    return {
        term.name: TermPrecision(len(term.columns), variance, tuple(dofs))
        for term, variance, *dofs in zip(terms, variances[0], *error_dofs, strict=True)
        if np.isfinite(variance)
    }


def _copy_groups(groups: Vector | None, copy_count: int) -> Vector | None:
    if groups is None:
        return None
    return np.concatenate([groups + copy * (groups.max() + 1) for copy in range(copy_count)])
