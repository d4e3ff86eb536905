"""Percentile bootstrap intervals that resample the design's independent units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import nan

import numpy as np

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sampling.accumulators import EstimationRequest
from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.algorithms.sampling.samplers import SampleLayout
from numeth_cli.arrays import Matrix, Vector


@dataclass(frozen=True)
class BootstrapResult:
    outputs: dict[str, list[Estimate]]  # Mean, variance, std, skewness, and then the quantiles.
    probabilities: dict[str, Estimate]


def compute_bootstrap_intervals(
    sample: SampleChunk,
    request: EstimationRequest,
    resample_count: int,
    rng: np.random.Generator,
    advance: Callable[[int], object] = lambda _: None,
) -> BootstrapResult:
    """Resample the points, pairs or replicates of `sample` within their strata."""
    unnormalized = request.weighting is not None and not request.weighting.normalized
    weights = np.ones(sample.shape) if sample.weights is None else sample.weights
    orders = {
        name: np.argsort(y, axis=None)[: np.isfinite(y).sum()] for name, y in sample.outputs.items()
    }
    ordered = {name: sample.outputs[name].ravel()[order] for name, order in orders.items()}

    def compute_statistics(w: Matrix) -> list[list[float]]:
        size = w.size if unnormalized else None
        outputs = [
            _compute_output_statistics(ordered[name], w.ravel()[order], size, request.quantiles)
            for name, order in orders.items()
        ]
        proportions = []
        for name, hit in sample.hits.items():
            counted = sample.conditions.get(name, np.True_)
            total = w.size if unnormalized and np.all(counted) else float((w * counted).sum())
            hits, undecided = (float((w * m).sum()) for m in (hit, sample.undecided.get(name, 0)))
            # The ratio among successful points, then with no failed point a hit, then with all.
            ratios = (hits, total - undecided), (hits, total), (hits + undecided, total)
            proportions += [a / b if b > 0 else nan for a, b in ratios]
        return [*outputs, proportions]

    draws = []
    for _ in range(resample_count):
        counts = _draw_multiplicities(request.layout, sample.shape, rng)
        draws.append(compute_statistics(weights * counts))
        advance(1)
    tail = (1 - request.confidence) / 2
    levels, estimates = [tail, 1 - tail], []
    for values, *resampled in zip(compute_statistics(weights), *draws, strict=True):
        pairs = zip(values, np.array(resampled).T, strict=True)
        estimates.append(
            [Estimate(v, float(c.std(ddof=1)), *np.quantile(c, levels).tolist()) for v, c in pairs]
        )
    probabilities = {
        name: replace(p, low=lower.low, high=upper.high)
        for name, (p, lower, upper) in zip(
            sample.hits, batched(estimates.pop(), 3, strict=True), strict=True
        )
    }
    return BootstrapResult(dict(zip(sample.outputs, estimates, strict=True)), probabilities)


def _draw_multiplicities(
    layout: SampleLayout, shape: tuple[int, int], rng: np.random.Generator
) -> Matrix:
    """Draw m - 1 of m units and rescale, so that the variance is unbiased for small m."""
    cells, steps = shape
    strata, units = (1, cells) if layout.replicated else (cells, steps // (1 + layout.paired))
    chosen = rng.integers(units, size=(strata, units - 1)) + units * np.arange(strata)[:, None]
    counts = np.bincount(chosen.ravel(), minlength=strata * units) * (units / (units - 1))
    return np.repeat(counts, cells * steps // counts.size).reshape(shape)


def _compute_output_statistics(
    y: Vector, w: Vector, size: int | None, quantiles: Sequence[float]
) -> list[float]:
    """Return moments and quantiles of sorted `y`. With `size`, the mean is Σ w y/size."""
    cumulative = np.cumsum(w)
    if not (y.size and cumulative[-1] > 0):
        return [nan] * (4 + len(quantiles))
    total = float(cumulative[-1])
    centre = y[0] + (w * (y - y[0])).sum() / total
    weighted_squares = w * (y - centre) ** 2
    variance = float(weighted_squares.sum()) / total
    cubed = variance * variance**0.5
    skewness = float((weighted_squares * (y - centre)).sum()) / total / cubed if cubed else nan
    quantile_values = y[np.searchsorted(cumulative, np.array(quantiles) * total)].tolist()
    mean = float(centre * total / (size or total))
    return [mean, variance, variance**0.5, skewness, *quantile_values]
