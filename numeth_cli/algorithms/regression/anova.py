"""Analysis of variance, level means and effects, each adjusted for the model's other terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from numeth_cli.algorithms.regression.contrasts import EffectTerm, ModelLayout
from numeth_cli.algorithms.regression.least_squares import (
    find_replicate_groups,
    solve_least_squares,
    subtract_mean,
)
from numeth_cli.algorithms.regression.mixed_model import AnovaRow, MixedModel
from numeth_cli.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class LevelMean:
    level: float
    count: int
    mean: float
    effect: float
    adjusted_mean: float
    """The model's mean at this level with the other factors balanced: the least-squares mean."""
    std_error: float
    dof: float


class Anova:
    """ANOVA of the response `y` (n,) by least squares on the contrasts of `layout`."""

    def __init__(self, layout: ModelLayout, y: Vector) -> None:
        self.layout, self.mean, self.centered = layout, float(y.mean()), subtract_mean(y)
        matrix = layout.matrix
        solution = solve_least_squares(lambda rows: matrix[:, rows], self.centered[:, None])
        self._beta, self._covariance_root = solution.coefficients[:, 0], solution.covariance_root
        self._term_indices = {
            id(t): indices for t, indices in zip(layout.terms, layout.term_indices, strict=True)
        }
        self.residuals, self.leverage = solution.residuals[:, 0], solution.leverage
        self.fitted = y - self.residuals
        self.total_sum_of_squares = float(self.centered @ self.centered)
        self.residual_sum_of_squares = float(self.residuals @ self.residuals)
        self.dof = layout.dof
        self.is_exact_fit = self.residual_sum_of_squares <= 1e-24 * self.total_sum_of_squares
        self.variance = self.residual_sum_of_squares / self.dof if self.dof else np.nan

    def has_pure_error(self) -> bool:
        """Return whether any replicates differ in their response."""
        settings = [c.contrasts[:1] if c.has_linear_trend else c.index for c in self.layout.codings]
        groups = find_replicate_groups(np.vstack(settings).T.astype(float))
        if groups is None:
            return False
        _, first, index = np.unique(groups, return_index=True, return_inverse=True)
        return bool((self.centered != self.centered[first][index]).any())

    def test_term(self, term: EffectTerm, sum_of_squares_type: int = 3) -> AnovaRow:
        """Type III adjusts for every other term; type II for those that do not contain this one."""
        containing_terms = self._list_containing_terms(term, sum_of_squares_type)
        joint = self._compute_extra_sum_of_squares([term, *containing_terms])
        ss = max(joint - self._compute_extra_sum_of_squares(containing_terms), 0.0)
        dof = len(term.columns)
        f = np.nan if self.is_exact_fit else ss / dof / self.variance
        return AnovaRow(ss, dof, ss / dof, f, float(fdtrc(dof, self.dof, f)), self.dof)

    def _list_containing_terms(
        self, term: EffectTerm, sum_of_squares_type: int
    ) -> list[EffectTerm]:
        return [
            other
            for other in self.layout.terms
            if sum_of_squares_type == 2 and term.factors and set(term.factors) < set(other.factors)
        ]

    def _get_column_indices(self, terms: list[EffectTerm]) -> Indices:
        return np.array([i for term in terms for i in self._term_indices[id(term)]], dtype=int)

    def _compute_extra_sum_of_squares(self, terms: list[EffectTerm]) -> float:
        """Return βᵀV⁻¹β, the increase of the residual sum of squares without `terms`."""
        if not terms:
            return 0.0
        indices = self._get_column_indices(terms)
        root, beta = self._covariance_root[indices], self._beta[indices]
        return float(beta @ np.linalg.solve(root @ root.T, beta))

    def build_effect_weights(self, term: EffectTerm) -> Vector | None:
        """Return the contrast high − low on the coefficients, or None if the term has none."""
        weights, indices = np.zeros(len(self._beta)), self._term_indices[id(term)]
        if not term.factors or term.has_empty_cells:
            return None
        coding = self.layout.codings[term.factors[0]]
        if len(indices) == 1 or (len(term.factors) == 1 and coding.is_binned):
            weights[indices[0]] = 2
        elif len(term.factors) == 1:
            weights[indices] = coding.level_contrasts[:, -1] - coding.level_contrasts[:, 0]
        else:
            return None
        return weights

    def estimate_contrast(self, weights: Vector) -> tuple[float, float]:
        """Return the contrast `weights` @ β and its standard error."""
        loading_norm = np.linalg.norm(self.compute_loadings(weights))
        return float(weights @ self._beta), float(np.sqrt(self.variance) * loading_norm)

    def compute_dof(self, weights: Vector) -> float:
        """Return the degrees of freedom of the contrast's standard error."""
        return self.dof

    def compute_loadings(self, weights: Vector) -> Vector:
        """Two contrasts' covariance is σ² times the inner product of their loadings."""
        nonzero_indices = np.flatnonzero(weights)
        return weights[nonzero_indices] @ self._covariance_root[nonzero_indices]

    def estimate_level_means(self, factor: int) -> list[LevelMean]:
        coding = self.layout.codings[factor]
        main_effect = next(term for term in self.layout.terms if term.factors == (factor,))
        counts = np.bincount(coding.index)
        effects = np.bincount(coding.index, self.centered) / counts
        means = []
        for i, level in enumerate(coding.levels):
            weights = np.zeros(len(self._beta))
            weights[0] = 1
            weights[self._term_indices[id(main_effect)]] = coding.level_contrasts[:, i]
            if self.layout.is_center_point[coding.index == i].all():
                weights[-1] = 1
            adjusted, std_error = self.estimate_contrast(weights)
            mean, effect = self.mean + float(effects[i]), float(effects[i])
            count, dof = int(counts[i]), self.compute_dof(weights)
            means.append(
                LevelMean(level, count, mean, effect, self.mean + adjusted, std_error, dof)
            )
        return means

    def estimate_cell_means(self, first: int, second: int) -> Matrix:
        """Return least-squares means (levels of `first`, levels of `second`).

        If the model lacks their interaction, return the raw cell means, with NaN for empty cells.
        """
        if first > second:
            return self.estimate_cell_means(second, first).T
        a, b = self.layout.codings[first], self.layout.codings[second]
        beta = {
            t.factors: self._beta[self._term_indices[id(t)]]
            for t in self.layout.terms
            if not t.has_empty_cells
        }
        if (first, second) in beta:
            u, v = (c.level_contrasts[: len(c.interaction_contrasts)] for c in (a, b))
            interaction = beta[first, second].reshape(len(u), len(v))
            means = u.T @ interaction @ v + self.mean + self._beta[0]
            means += (beta[first,] @ a.level_contrasts)[:, None] + beta[second,] @ b.level_contrasts
            for axis, coding in enumerate((a, b)):
                # The centre points' curvature belongs to no one factor, so they are left out.
                is_center_level = np.bincount(coding.index, ~self.layout.is_center_point) == 0
                means.swapaxes(0, axis)[is_center_level] = np.nan
            return means
        shape = len(a.levels), len(b.levels)
        cells = np.ravel_multi_index((a.index, b.index), shape)
        counts = np.bincount(cells, minlength=shape[0] * shape[1])
        sums = np.bincount(cells, self.centered, minlength=len(counts))
        means = self.mean + sums / np.where(counts, counts, np.nan)
        return means.reshape(shape)


class MixedAnova(Anova):
    """ANOVA with random effects for each of `groupings`, such as whole plots or nested batches.

    Effects are generalised least-squares estimates with Wald F tests, which are the classical
    tests if the data are balanced. The residual is that within the groups.
    """

    def __init__(self, layout: ModelLayout, y: Vector, groupings: Mapping[str, Vector]) -> None:
        super().__init__(layout, y)
        self._ordinary, self.is_exact_fit = Anova(layout, y), False
        model = MixedModel(layout.matrix, list(groupings.values()))
        fit = model.fit(self.centered)
        self._beta, self.components = fit.coefficients, fit.components
        self._covariance = fit.components.coefficient_covariance
        self.random_terms = dict(zip(groupings, model.test_groupings(self.centered), strict=True))
        self.residuals, self.leverage, self.dof = fit.residuals, model.leverage, model.residual_dof
        self.fitted = y - self.residuals
        self.residual_sum_of_squares = float(self.residuals @ self.residuals)
        self.variance = self.residual_sum_of_squares / self.dof if self.dof else np.nan

    def test_term(self, term: EffectTerm, sum_of_squares_type: int = 3) -> AnovaRow:
        own = self._get_column_indices([term])
        others = self._get_column_indices(self._list_containing_terms(term, sum_of_squares_type))
        covariance, weights = self._covariance, np.eye(len(self._beta))[own]
        weights[:, others] = -np.linalg.solve(
            covariance[np.ix_(others, others)], covariance[np.ix_(others, own)]
        ).T
        contrasts, dof = weights @ self._beta, self.components.compute_joint_dof(weights)
        f = contrasts @ np.linalg.solve(weights @ covariance @ weights.T, contrasts) / len(own)
        f = float(f) if dof > 0 else np.nan
        row = self._ordinary.test_term(term, sum_of_squares_type)
        return replace(row, f=f, p=float(fdtrc(len(own), dof, f)), error_dof=round(dof, 6))

    def estimate_contrast(self, weights: Vector) -> tuple[float, float]:
        variance = weights @ self._covariance @ weights if self.compute_dof(weights) > 0 else np.nan
        return float(weights @ self._beta), float(np.sqrt(variance))

    def compute_dof(self, weights: Vector) -> float:
        return float(self.components.compute_dof(weights[None])[0])
