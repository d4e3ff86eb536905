"""Types shared by the sensitivity methods."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Matrix

Model = Callable[[Matrix], Matrix]
"""Maps points (n, d) to outputs (m, n), in a new array. A failed point gives NaN."""

Groups = Sequence[Sequence[int]]
"""The columns of each input, or of each group of inputs, that gets an index."""

type StatisticKey = tuple[str, int | tuple[int, int] | None]
"""A measure with its group or pair of groups, or a name in `summary` with None."""

type PseudoValues = Iterator[tuple[StatisticKey, Matrix]]
"""For each statistic, (realizations, terms): its value plus each term's influence on it."""

type PseudoValueFunction = Callable[[Matrix], PseudoValues]
"""From one output at a design's points, (realizations, points)."""


@dataclass(frozen=True)
class SensitivityIndices:
    """One output's measures: for each kind, an estimate for every group."""

    measures: dict[str, list[Estimate]]
    second_order: dict[tuple[int, int], Estimate] = field(default_factory=dict)
    summary: dict[str, Estimate | float] = field(default_factory=dict)
    is_constant: bool = False

    @property
    def ranking_measure(self) -> str:
        """The measure by which the inputs are ranked."""
        return next(
            kind for kind in ("first", "shapley", "mu_star", "share") if kind in self.measures
        )

    @property
    def is_defined(self) -> bool:
        estimates = self.measures.get("gradient") or self.measures[self.ranking_measure]
        return any(np.isfinite(e.value) for e in estimates)

    def map_estimates(
        self, transform: Callable[[StatisticKey, Estimate], Estimate]
    ) -> SensitivityIndices:
        measures = {
            kind: [transform((kind, i), e) for i, e in enumerate(estimates)]
            for kind, estimates in self.measures.items()
        }
        second = {pair: transform(("second", pair), e) for pair, e in self.second_order.items()}
        summary = {
            name: transform((name, None), e) if isinstance(e, Estimate) else e
            for name, e in self.summary.items()
        }
        return replace(self, measures=measures, second_order=second, summary=summary)

    def rank_inputs(self) -> list[int]:
        estimates = self.measures.get("total") or self.measures[self.ranking_measure]
        values = np.nan_to_num([e.value for e in estimates])
        return np.argsort(-values, kind="stable").tolist()


def list_variance_shares(outputs: Iterable[SensitivityIndices]) -> list[Estimate]:
    """Return the first-order and total indices and Shapley effects of all outputs that vary."""
    return [
        estimate
        for indices in outputs
        for kind in ("first", "total", "shapley")
        for estimate in indices.measures.get(kind, ())
        if np.isfinite(estimate.std_error)
    ]


def linearize_ratio(numerator: Matrix, denominator: Matrix) -> Matrix:
    """Return the pseudo-values of mean(`numerator`) / mean(`denominator`) along each row."""
    scale = denominator.mean(axis=1, keepdims=True)
    ratio = numerator.mean(axis=1, keepdims=True) / scale
    return ratio + (numerator - ratio * denominator) / scale


def is_constant(variance: float, mean: float) -> bool:
    """Whether `variance` is within the rounding error of an output with this `mean`."""
    return bool(variance <= (4 * np.finfo(float).eps * mean) ** 2)
