"""The ranked fits of one column, with their uncertainty and tolerance bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.fitting.goodness_of_fit import GoodnessOfFit, run_anderson_darling_test
from numeth_cli.algorithms.fitting.marginal import (
    MarginalFit,
    compute_akaike_weights,
    draw_parameters,
)
from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.fit_error import ALTERNATIVE_COUNT
from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.arrays import Array, Matrix, Vector

_MIN_WALKER_COUNT, _WALKER_COUNT = 100, 500  # The latter is divided among families by weight.


@dataclass(frozen=True)
class RankedFit:
    fit: MarginalFit
    weight: float
    draws: Matrix  # Of θ.
    parameters: Mapping[str, Estimate]
    test: GoodnessOfFit


@dataclass(frozen=True)
class ToleranceBound:
    proportion: float
    lower: float
    upper: float


@dataclass(frozen=True)
class ColumnAnalysis:
    sample: CensoredSample
    fits: Sequence[RankedFit]  # By increasing AIC.

    @property
    def best(self) -> RankedFit:
        return self.fits[0]

    def compute_quantile_limits(self, scores: Vector, levels: Sequence[float]) -> Matrix:
        """Return `levels` of the quantiles at the normal `scores`, over families and parameters."""
        quantiles = [
            f.fit.family.build_distribution(f.draws).from_normal(np.tile(scores, (len(f.draws), 1)))
            for f in self.fits
        ]
        weights = np.concatenate(
            [np.full(len(f.draws), f.weight / len(f.draws)) for f in self.fits]
        )
        return np.quantile(np.vstack(quantiles), levels, 0, method="inverted_cdf", weights=weights)

    def compute_tolerance_bound(self, proportion: float, confidence: float) -> ToleranceBound:
        """Return one-sided bounds, above and below which lies `proportion` of the population."""
        scores: Array = scipy.special.ndtri([1 - proportion, proportion])
        tail = (1 - confidence) * self.best.weight  # So that the best family's own bounds hold.
        lower, upper = self.compute_quantile_limits(scores, [tail, 1 - tail]).diagonal()
        return ToleranceBound(proportion, float(lower), float(upper))

    def to_stored(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return the best fit as an input, and equally likely alternatives to it by family."""
        chosen = resample_systematic(
            np.array([f.weight for f in self.fits]), ALTERNATIVE_COUNT, rng
        )
        alternatives = {}
        for each, count in zip(self.fits, np.bincount(chosen), strict=False):
            if count:
                family = each.fit.family
                draws = family.to_parameters(rng.permutation(each.draws)[:count])
                fixed = {name: [value] for name, value in family.fixed.items()}
                alternatives[family.name] = {k: v.tolist() for k, v in draws.items()} | fixed
        best = {"dist": self.best.fit.family.name, **self.best.fit.get_parameters()}
        return {
            "count": self.sample.size,
            "weight": self.best.weight,
            "best": best,
            "alternatives": alternatives,
        }


def analyze_column(
    sample: CensoredSample, fits: Sequence[MarginalFit], confidence: float, rng: np.random.Generator
) -> ColumnAnalysis:
    fits, ranked = sorted(fits, key=lambda fit: fit.aic), []
    for fit, weight in zip(
        fits, compute_akaike_weights(np.array([f.aic for f in fits])), strict=True
    ):
        draws = draw_parameters(fit, max(_MIN_WALKER_COUNT, round(weight * _WALKER_COUNT)), rng)
        parameters = fit.estimate_parameters(draws, confidence)
        test = run_anderson_darling_test(fit, sample, rng)
        ranked.append(RankedFit(fit, float(weight), draws, parameters, test))
    return ColumnAnalysis(sample, ranked)
