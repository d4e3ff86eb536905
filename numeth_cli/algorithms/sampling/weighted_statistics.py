"""Statistics of a weighted sample and their influence functions, for errors other than sampling."""

from collections.abc import Sequence
from math import nan

import numpy as np

from numeth_cli.arrays import Vector

# A quantile is averaged over this fraction of its tail probability on each side, so that its
# change between two models is not that of a single point.
_QUANTILE_WINDOW = 0.15


def standardize_sample(y: Vector, w: Vector) -> tuple[float, float, Vector]:
    """Return the mean, the standard deviation and the scores, for weights that add up to 1."""
    mean = float(y[0] + w @ (y - y[0]))
    scale = float(np.abs(y - mean).max()) or 1.0  # Avoids overflow.
    std = scale * float(w @ ((y - mean) / scale) ** 2) ** 0.5
    return mean, std, (y - mean) / (std or 1.0)


def compute_output_statistics(y: Vector, w: Vector, levels: Sequence[float]) -> list[float]:
    """Return the mean, variance, standard deviation, skewness and smoothed quantiles."""
    if not (is_finite := np.isfinite(y)).all():
        y, w = y[is_finite], w[is_finite]
    if not w.sum() > 0:
        return [nan] * (4 + len(levels))
    w = w / w.sum()
    mean, std, z = standardize_sample(y, w)
    statistics = [mean, std * std, std, float(w @ (z * z * z))]
    order = np.argsort(y) if levels else slice(0)
    cdf, integral = (np.append(0, np.cumsum(terms[order])) for terms in (w, w * z))
    for level in levels:
        h = _QUANTILE_WINDOW * min(level, 1 - level)
        low, high = np.interp([level - h, level + h], cdf, integral)
        statistics.append(mean + std * float(high - low) / (2 * h))
    return statistics


def compute_skewness_influence(z: Vector, w: Vector) -> Vector:
    """Return the influence function of the skewness at the standard scores `z`."""
    return z**3 - 3 * z - float(w @ z**3) * (1.5 * z * z - 0.5)


def compute_pair_statistics(
    first: Vector, second: Vector, w: Vector
) -> tuple[tuple[float, float], tuple[Vector, Vector]]:
    """Return the covariance and the correlation, and their influence functions."""
    (_, std_a, a), (_, std_b, b) = standardize_sample(first, w), standardize_sample(second, w)
    correlation, scale = float(w @ (a * b)), std_a * std_b
    influences = scale * (a * b - correlation), a * b - correlation * (a * a + b * b) / 2
    return (scale * correlation, correlation), influences
