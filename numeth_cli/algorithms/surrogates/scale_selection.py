"""Selection of the scales on which a response is fitted: logarithms of inputs, and a transform."""

from dataclasses import dataclass, replace
from math import log

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions, fit_gaussian_process
from numeth_cli.algorithms.surrogates.gp.selection import select_subset
from numeth_cli.algorithms.surrogates.gp.transforms import (
    IDENTITY,
    AsinhTransform,
    LogTransform,
    OutputTransform,
)
from numeth_cli.algorithms.surrogates.kriging import Kriging, encode_features
from numeth_cli.algorithms.surrogates.response_model import compute_held_out_errors
from numeth_cli.arrays import Array, Matrix, Vector

MAX_SELECTION_POINTS = 200
_QUICK_OPTIONS = GpOptions("squared_exponential", warping=False, anova=False, quick=True)
_MAX_POWER_LAW_RATIO = 30  # of high to low, for an input that is not skewed
_MAX_SKEWED_MEDIAN = 0.15  # as a fraction of the range, for an input that spans decades
_MAX_RMSE_RATIO = 1.5  # the evidence rewards small relative errors, which may cost RMSE
_MAX_ROUGH_RMSE_RATIO = 0.7  # an asinh can raise the evidence by flattening one side of a jump
_MIN_DISTINCT_FRACTION = 0.7  # of the values; stretching a plateau makes the likelihood unbounded
_POLE_COUNT = 40  # candidate centres beyond each end of the values
_LOG_CUTOFF = 0.01  # relative to `low`


@dataclass(frozen=True)
class LogFactor(Factor):
    """A logarithmic scale that continues along its tangent through zero, so any value is valid."""

    def apply_scale(self, x: Array) -> Array:
        cutoff = _LOG_CUTOFF * self.low
        return np.log(np.maximum(x, cutoff)) + np.minimum(x - cutoff, 0) / cutoff


def build_numeric_factor(name: str, values: Vector) -> Factor:
    """Return a factor that spans `values`, on a logarithmic scale if they span decades."""
    low, median, high = np.quantile(values, [0, 0.5, 1]).tolist()
    if low > 0 and median - low < _MAX_SKEWED_MEDIAN * (high - low):
        log_position = log(median / low) / log(high / low)
        if abs(log_position - 0.5) < 0.5 - 2 * _MAX_SKEWED_MEDIAN:
            return LogFactor(name, low, high, log=True)
    return Factor(name, low, high)


def select_scales(
    factors: tuple[Factor, ...], x: Matrix, y: Vector, *, allows_log_inputs: bool = True
) -> tuple[tuple[Factor, ...], OutputTransform]:
    """Return the factors and the transform with the greatest evidence for `y` (n,) at `x`.

    With both logarithms a power law is linear. Quick fits select a challenger to the plain scales.
    """
    x, y = select_subset(x, y, MAX_SELECTION_POINTS)
    log_factors = tuple(
        LogFactor(f.name, f.low, f.high, log=True)
        if not f.levels and 0 < f.low < f.high < _MAX_POWER_LAW_RATIO * f.low
        else f
        for f in factors
    )
    if len(np.unique(y)) < max(x.shape[1] + 4, _MIN_DISTINCT_FRACTION * len(y)):
        return factors, IDENTITY
    sign = int(y.min() > 0) - int(y.max() < 0)
    challengers: list[tuple[tuple[Factor, ...], OutputTransform]] = []
    for each in dict.fromkeys([factors, log_factors if allows_log_inputs else factors]):
        challengers += [(each, LogTransform(sign))] if sign else []
        challengers.append((each, select_linearizing_transform(encode_features(each, x), y)))

    def assess_scales(
        scales: tuple[tuple[Factor, ...], OutputTransform], options: GpOptions = _QUICK_OPTIONS
    ) -> tuple[float, float, bool]:
        features = encode_features(scales[0], x)
        process = fit_gaussian_process(features, y, options, transform=scales[1])
        rmse = compute_rms(compute_held_out_errors(Kriging(scales[0], process), y).errors)
        return process.output_score, rmse, process.kernel.family == "matern32"

    plain, best = (factors, IDENTITY), min(challengers, key=assess_scales)
    options = replace(_QUICK_OPTIONS, family=None, anova=None, quick=False)
    score, rmse, is_rough = assess_scales(best, options)
    plain_score, plain_rmse, _ = assess_scales(plain, options)
    is_asinh = isinstance(best[1], AsinhTransform)
    max_ratio = _MAX_ROUGH_RMSE_RATIO if is_rough and is_asinh else _MAX_RMSE_RATIO
    return best if score < plain_score and rmse < max_ratio * plain_rmse else plain


def select_linearizing_transform(x: Matrix, y: Vector) -> AsinhTransform:
    """Return the asinh transform that maximises the Box-Cox likelihood of a linear model."""
    levels = np.unique(y)
    plane = np.linalg.qr(np.column_stack([np.ones(y.size), x]))[0]

    def compute_box_cox_cost(transform: AsinhTransform) -> float:
        z = transform(y)
        squares = float(np.sum((z - plane @ (plane.T @ z)) ** 2))
        return y.size / 2 * log(squares + 1e-300) - transform.compute_log_jacobian(y).sum()

    span, width = float(np.ptp(levels)), float(np.median(np.abs(levels)))
    transforms = [AsinhTransform(0.0, width), AsinhTransform(0.0, 0.3 * width)]
    for edge, neighbor in (levels[[0, 1]], levels[[-1, -2]]):
        # Each approximates a logarithm whose pole lies `gap` beyond the values.
        gaps = np.geomspace(max(abs(edge - neighbor), 1e-13 * span) / 10, 3 * span, _POLE_COUNT)
        centres = edge + np.sign(edge - neighbor) * gaps
        transforms += map(AsinhTransform.create_sign_preserving, centres, gaps / 10, strict=True)
    return min(transforms, key=compute_box_cox_cost)
