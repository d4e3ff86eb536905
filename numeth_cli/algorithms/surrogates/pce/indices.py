"""Moments and Sobol' indices from an expansion's coefficients, for independent inputs.

E[y] = c_0 and Var[y] = Σ c_α², and an index is the fraction due to its terms (Sudret, 2008).
Standard errors come from a jackknife over the cross-validation folds. Intervals also include the
unexplained variance and the extrapolation error, since either could belong to any input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import sqrt

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.algorithms.surrogates.pce.fitting import PceFitResult
from numeth_cli.algorithms.surrogates.pce.tails import PceSpectrum
from numeth_cli.arrays import Array, Vector


@dataclass(frozen=True)
class PceStatistics:
    mean: Estimate
    variance: Estimate
    first: list[Estimate]  # by group; all zero where the output is constant
    total: list[Estimate]
    second: dict[tuple[int, int], Estimate]
    unexplained: float  # the cross-validated mean squared error, as a fraction of the variance

    def to_indices(self) -> SensitivityIndices:
        """Return the statistics, with their errors attributed to the surrogate."""
        summary = {key: getattr(self, key) for key in ("mean", "variance", "unexplained")}
        indices = SensitivityIndices(
            {"first": self.first, "total": self.total}, self.second, summary
        )
        return indices.map_estimates(
            lambda _, e: replace(e, error_sources={ErrorSource.SURROGATE: e.std_error})
        )


def compute_pce_statistics(
    pce_fit: PceFitResult,
    confidence: float = 0.95,
    groups: Sequence[Sequence[int]] | None = None,
    *,
    second_order: bool = False,
    bias: float = 0.0,
) -> PceStatistics:
    """Indices of `groups` of columns; by default each column is a group.

    `bias` is the size of a systematic error that the cross-validation cannot have seen.
    """
    fold_count = len(pce_fit.replicates)
    t = compute_t_critical(confidence, fold_count - 1)
    column_groups = groups or [[j] for j in range(len(pce_fit.expansion.families))]
    pairs = list(combinations(range(len(column_groups)), 2)) if second_order else []

    def estimate_jackknife(statistic: Callable[[PceSpectrum], Vector]) -> tuple[Vector, Vector]:
        replicates = np.array([statistic(replicate) for replicate in pce_fit.replicates])
        return statistic(pce_fit.spectrum), sqrt(fold_count - 1) * replicates.std(axis=0)

    (mean, variance), (mean_error, variance_error) = estimate_jackknife(_compute_moments)
    mean_squared_error = float(np.mean(pce_fit.held_out.errors**2))
    mean_error = max(mean_error, sqrt(mean_squared_error / len(pce_fit.held_out.errors)), bias)
    mean_squared_error += bias**2
    variance_error = max(variance_error, bias * sqrt(variance))
    unexplained = (
        mean_squared_error / (variance + mean_squared_error) if mean_squared_error > 0 else 0.0
    )
    margin = t * variance_error + mean_squared_error + pce_fit.extrapolation_error
    low, high = max(variance - margin, 0), variance + margin

    index_values, errors = estimate_jackknife(
        lambda spectrum: _compute_sobol_indices(spectrum, column_groups, pairs)
    )
    margins = t * errors + unexplained + pce_fit.extrapolation_error / (variance or 1.0) + 1e-12
    indices = [
        Estimate(float(s), float(e), float(max(s - m, 0)), float(min(s + m, 1)))
        for s, e, m in zip(index_values, errors, margins, strict=True)
    ]
    group_count = len(column_groups)
    return PceStatistics(
        Estimate.from_student_t(mean, mean_error, fold_count - 1, confidence),
        Estimate(float(variance), float(variance_error), float(low), float(high)),
        indices[:group_count],
        indices[group_count : 2 * group_count],
        dict(zip(pairs, indices[2 * group_count :], strict=True)),
        float(unexplained),
    )


def _compute_moments(spectrum: PceSpectrum) -> Vector:
    return np.array([spectrum.coefficients[0], spectrum.variance])


def _compute_sobol_indices(
    spectrum: PceSpectrum, column_groups: Sequence[Sequence[int]], pairs: list[tuple[int, int]]
) -> Vector:
    """First-order, total and second-order indices, one after the other."""
    is_active = spectrum.powers[1:] > 0
    squares = spectrum.coefficients[1:] ** 2
    variance_fractions = squares / (squares.sum() or 1.0)

    def mask_terms_within(columns: Sequence[int]) -> Array:
        return is_active[:, columns].sum(axis=1) == is_active.sum(axis=1)

    total_masks = [is_active[:, columns].any(axis=1) for columns in column_groups]
    first_masks = [mask_terms_within(columns) for columns in column_groups]
    second_masks = [
        total_masks[i]
        & total_masks[j]
        & mask_terms_within(sorted({*column_groups[i], *column_groups[j]}))
        for i, j in pairs
    ]
    return np.array(
        [variance_fractions[terms].sum() for terms in (*first_masks, *total_masks, *second_masks)]
    )
