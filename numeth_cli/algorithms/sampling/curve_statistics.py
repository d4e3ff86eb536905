"""The mean, standard deviation and quantiles at each point of a curve, in bounded memory.

The moments' errors come from a jackknife over independent groups of samples. The quantiles are
those of the sample while it fits a buffer, and beyond that the mean over the buffer's fillings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, sqrt

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.sampling.samplers import SampleLayout
from numeth_cli.arrays import Array, Matrix, Vector

SAMPLE_CURVE_COUNT = 5
_GROUP_COUNT = 32
_BUFFER_VALUES = 2**24
_MIN_TAIL_COUNT = 50  # in a full buffer, so that averaging its quantiles adds no bias
_SORTED_VALUES = 2**20  # at a time
_BRACKET_Z = 2.0  # a quantile's error is measured over this many binomial standard errors


@dataclass(frozen=True)
class CurveStatistics:
    """The rows of `values` are the mean, the standard deviation and each quantile."""

    values: Matrix
    errors: dict[ErrorSource, Matrix]  # standard errors, shaped like `values`
    sample_curves: Matrix  # a row for each

    @property
    def std_errors(self) -> Matrix:
        return np.sqrt(np.sum([error**2 for error in self.errors.values()], axis=0))


def count_buffered_curves(size: int, levels: Sequence[float]) -> int:
    """Return how many curves of `size` points are held at a time."""
    tail = min((min(p, 1 - p) for p in levels), default=1.0)
    return max(_BUFFER_VALUES // size, ceil(_MIN_TAIL_COUNT / tail))


@dataclass
class CurveAccumulator:
    layout: SampleLayout
    levels: Sequence[float]
    _step_count: int = 0
    _count: int = 0  # of valid samples
    _sample_curves: Matrix | None = None
    _sums: Array | None = None  # (3, groups, size): Σw, Σwd and Σwd², d from the first curve
    _buffer: list[tuple[Matrix, Vector]] = field(default_factory=list)
    _quantile_sums: list[tuple[float, Matrix, Matrix]] = field(default_factory=list)

    def add_chunk(self, y: Array, weights: Array | None) -> None:
        """Add curves (size, cells, steps), with `weights` (cells, steps) that are 0 at failures."""
        size, cells, steps = y.shape
        step_indices = np.arange(self._step_count, self._step_count + steps)
        self._step_count += steps
        groups = np.tile(step_indices // (1 + self.layout.paired) % _GROUP_COUNT, cells)
        if self.layout.replicated:
            groups = np.arange(cells).repeat(steps) % _GROUP_COUNT
        curves, w = y.reshape(size, -1), np.ones(cells * steps)
        if weights is not None:
            is_valid = weights.ravel() > 0
            curves, groups, w = curves[:, is_valid], groups[is_valid], weights.ravel()[is_valid]
        if not w.size:
            return
        if self._sample_curves is None or self._sums is None:
            self._sample_curves = curves[:, :SAMPLE_CURVE_COUNT].T.copy()
            self._sums = np.zeros((3, _GROUP_COUNT, size))
        self._count += w.size
        memberships = w * (groups == np.arange(_GROUP_COUNT)[:, None])
        deviations = curves.T - self._sample_curves[0]
        self._sums[0] += memberships.sum(axis=1, keepdims=True)
        self._sums[1] += memberships @ deviations
        self._sums[2] += memberships @ np.square(deviations, out=deviations)
        self._buffer.append((curves, w))
        if sum(len(w) for _, w in self._buffer) >= count_buffered_curves(size, self.levels):
            self._flush_buffer()

    def compute_statistics(self) -> CurveStatistics:
        assert self._sums is not None and self._sample_curves is not None
        self._flush_buffer()
        sums = self._sums[:, self._sums[0, :, 0] > 0]
        total, group_count = sums.sum(axis=1), sums.shape[1]
        with np.errstate(invalid="ignore", divide="ignore"):
            moments = _compute_moments(total)
            errors = sqrt(group_count - 1) * _compute_moments(total[:, None] - sums).std(axis=1)
        moments[0] += self._sample_curves[0]
        moments[1] *= sqrt(self._count / max(self._count - 1, 1))
        ((weight, quantiles, variances),) = self._quantile_sums
        return CurveStatistics(
            np.vstack([moments, quantiles / weight]),
            {ErrorSource.SAMPLING: np.vstack([errors, np.sqrt(variances) / weight])},
            self._sample_curves,
        )

    def _flush_buffer(self) -> None:
        if not self._buffer:
            return
        parts, w = [y for y, _ in self._buffer], np.concatenate([w for _, w in self._buffer])
        self._buffer = []
        block_size = max(_SORTED_VALUES // len(w), 1)
        blocks = [
            _estimate_quantiles(np.hstack([y[i : i + block_size] for y in parts]), w, self.levels)
            for i in range(0, len(parts[0]), block_size)
        ]
        quantiles, errors = np.concatenate(blocks, axis=-1)
        weight = float(w.sum())
        earlier = self._quantile_sums.pop() if self._quantile_sums else (0.0, 0.0, 0.0)
        self._quantile_sums.append(
            (
                earlier[0] + weight,
                earlier[1] + weight * quantiles,
                earlier[2] + (weight * errors) ** 2,
            )
        )


def compute_curve_statistics(y: Matrix, w: Vector, levels: Sequence[float]) -> Matrix:
    """Return the rows of `CurveStatistics.values` for curves (size, n) with weights `w`."""
    mean = y @ w / w.sum()
    std = np.sqrt((y - mean[:, None]) ** 2 @ w / w.sum())
    return np.vstack([mean, std, _estimate_quantiles(y, w, levels)[0]])


def _compute_moments(sums: Array) -> Array:
    mean = sums[1] / sums[0]
    variance = np.maximum(sums[2] / sums[0] - mean**2, 0)
    return np.array([mean, np.sqrt(variance)])


def _estimate_quantiles(y: Matrix, w: Vector, levels: Sequence[float]) -> Array:
    """Return each row's quantiles and their standard errors, shape (2, levels, rows).

    The error is that of the distribution function for independent samples, over the density.
    """
    p, w = np.array(levels, dtype=float), w / w.sum()
    if not np.ptp(w):
        ordered, weights = np.sort(y, axis=1), w[None]
    else:
        order = np.argsort(y, axis=1)
        ordered, weights = np.take_along_axis(y, order, axis=1), w[order]
    cdf = np.cumsum(weights, axis=1) - weights / 2
    squares_below = np.einsum("rn,lrn->lr", weights**2, cdf < p[:, None, None])
    variance = squares_below * (1 - 2 * p[:, None]) + (w @ w) * p[:, None] ** 2
    extent = _BRACKET_Z * np.sqrt(variance) + 0.5 / len(w)
    probabilities = np.clip(p[:, None] + np.multiply.outer([0, -1, 1], extent), 0, 1)
    ranks = np.arange(len(w), dtype=float)
    positions = np.stack(
        [np.interp(probabilities[..., r], c, ranks) for r, c in enumerate(cdf)], -1
    )
    left, rows = positions.astype(int), np.arange(len(y))
    lower, upper = ordered[rows, left], ordered[rows, np.minimum(left + 1, len(w) - 1)]
    quantiles, low, high = lower + (positions - left) * (upper - lower)
    slopes = (high - low) / (probabilities[2] - probabilities[1])
    return np.array([quantiles, slopes * np.sqrt(variance)])
