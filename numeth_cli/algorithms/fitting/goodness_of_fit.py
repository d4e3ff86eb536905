"""The Anderson-Darling test for estimated parameters, by a parametric bootstrap with refits.

A censored or discrete value takes a random position within its range of the distribution function.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from numeth_cli.algorithms.fitting.marginal import MarginalFit
from numeth_cli.algorithms.fitting.maximization import maximize_by_simplex
from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.arrays import Array, Indices, Matrix, Vector

REPLICATE_COUNT = 399
_MAX_REPLICATE_SIZE = 100  # Beyond it the statistic's distribution hardly depends on the size.
_MAX_PLAUSIBLE_STATISTIC = 8.0  # Even for known parameters it is exceeded with probability 1e-4.
_REFIT_TOLERANCE, _REFIT_ITERATIONS = 0.01, 60


@dataclass(frozen=True)
class GoodnessOfFit:
    statistic: float
    p_value: float  # At least 1/(REPLICATE_COUNT + 1).


def run_anderson_darling_test(
    fit: MarginalFit, sample: CensoredSample, rng: np.random.Generator
) -> GoodnessOfFit:
    """Compare A² of `sample` with that of samples from `fit`, each against its own refit."""
    family, theta = fit.family, fit.maximum.theta
    statistic = float(_compute_statistic(fit, theta, sample, rng))
    if statistic > _MAX_PLAUSIBLE_STATISTIC:
        return GoodnessOfFit(statistic, 1 / (REPLICATE_COUNT + 1))
    size = min(sample.size, _MAX_REPLICATE_SIZE)
    values = family.build_distribution(theta).from_normal(
        rng.standard_normal((REPLICATE_COUNT, size))
    )
    replicates = _apply_censoring(values, sample, rng)

    def compute_log_likelihoods(thetas: Matrix, rows: Indices) -> Vector:
        return family.compute_log_likelihood(thetas, replicates.select_rows(rows))

    # The basis of an irregular fit is of order 1/n, and that of a smooth one 1/√n.
    growth = np.sqrt(sample.size / size) * (1 if fit.maximum.is_smooth else np.sqrt(sample.size))
    simplex = np.vstack([theta, theta + growth * fit.maximum.basis.T])
    simplices = np.tile(simplex, (REPLICATE_COUNT, 1, 1))
    refits = maximize_by_simplex(
        compute_log_likelihoods, simplices, _REFIT_TOLERANCE, _REFIT_ITERATIONS
    )
    exceedances = np.count_nonzero(_compute_statistic(fit, refits, replicates, rng) >= statistic)
    return GoodnessOfFit(statistic, (exceedances + 1) / (REPLICATE_COUNT + 1))


def _compute_statistic(
    fit: MarginalFit, theta: Array, sample: CensoredSample, rng: np.random.Generator
) -> Array:
    """A² = -n - Σ (2i - 1)(log uᵢ + log(1 - uₙ₊₁₋ᵢ))/n, for sorted u = F(x)."""
    distribution, n = fit.family.build_distribution(theta), sample.values.shape[-1]
    u, offsets = scipy.special.ndtr(distribution.to_normal(sample.values)), rng.random(n)
    if fit.family.is_discrete:
        u = u + (offsets - 0.5) * np.exp(distribution.log_pdf(sample.values))
    u = np.where(sample.sides, u + offsets * ((sample.sides > 0) - u), u)
    margin = 1e-16 if fit.maximum.is_smooth else 0.5 / n  # A fitted bound touches an extreme value.
    u = np.sort(np.clip(u, margin, 1 - margin))
    terms = np.log(u) + np.log1p(-u[..., ::-1])
    return -n - terms @ (2 * np.arange(n) + 1) / n


def _apply_censoring(
    values: Matrix, sample: CensoredSample, rng: np.random.Generator
) -> CensoredSample:
    """Give each column the limits of a row. An exact row gets observed limits around it."""
    rows, sides = rng.permutation(sample.size)[: values.shape[1]], np.zeros(values.shape)
    for side in (-1, 1):
        observed = np.sort(side * sample.values[sample.sides == side])
        own = side * sample.values[rows]
        first = np.searchsorted(observed, own)
        drawn = np.append(observed, np.inf)[
            rng.integers(first, np.maximum(observed.size, first + 1))
        ]
        limits = np.where(sample.sides[rows] == side, own, drawn)
        is_censored = side * values > limits
        values, sides = (
            np.where(is_censored, side * limits, values),
            np.where(is_censored, side, sides),
        )
    return CensoredSample.from_values(values, sides)
