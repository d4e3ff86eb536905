"""Local sensitivity: gradients at one point, and the linearised variance decomposition."""

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import FiniteDifferences
from numeth_cli.algorithms.numerics.noise import estimate_line_noise
from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.sensitivity.indices import Model, PseudoValues, SensitivityIndices
from numeth_cli.arrays import Matrix, Vector

_MAX_STEP_LENGTH = 0.3  # In standard deviations.
# The step is lengthened if noise exceeds this fraction of a difference, and the output's value
# exceeds its variation by this ratio.
_MAX_NOISE_FRACTION, _MIN_OFFSET_RATIO = 1e-4, 30
_STRIDE_FRACTIONS = (1.0, 1e-2, 1e-4)  # Finer scales separate small smooth features from noise.
_MIN_NOISE_REDUCTION = 1000  # For a finer scale to be adopted.
_NEGLIGIBLE_NOISE, _DEFAULT_NOISE = 1e-11, 1e-9


def estimate_local_sensitivities(
    model: Model,
    point: Vector,
    covariance: Matrix,
    low: Vector,
    high: Vector,
    *,
    is_inexpensive: bool = False,
    can_retry: bool = True,
) -> list[SensitivityIndices]:
    """Return each output's gradient at `point` (d,), by central differences within [low, high].

    The interval spans both one-sided differences, so it covers a kink and the truncation error.
    `covariance` (d, d) gives the step scales and the variance shares. `can_retry` allows 2d more
    evaluations with a longer step.
    """
    stds = np.sqrt(np.diag(covariance))
    value = model(point[None])[:, 0]
    # An input at one of its bounds stays there, since the noise is measured on both sides.
    stride = np.minimum(stds, 5 * np.minimum(point - low, high - point))
    fractions = _STRIDE_FRACTIONS if is_inexpensive else _STRIDE_FRACTIONS[:1]
    precision, length = _estimate_noise_scale(model, point, value, stride, fractions)

    def compute_one_sided_difference(sign: float, step: float) -> Matrix:
        below, above = np.sort([sign * (low - point), sign * (high - point)], axis=0)
        differences = FiniteDifferences(
            lambda move: model(point + sign * move).T, stds, below, above, "forward", step=step
        )
        return sign * differences.estimate_jacobian(np.zeros(point.size), value).jacobian

    def compute_central_difference(step: float) -> tuple[Matrix, Matrix]:
        forward, backward = (compute_one_sided_difference(sign, step) for sign in (1.0, -1.0))
        gradients = (forward + backward) / 2
        noise = precision * np.maximum(length * abs(gradients) @ stds, abs(value))
        return gradients, abs(forward - backward) / 2 + noise[:, None] / (step * stds)

    step = length * precision ** (1 / 3)
    gradients, errors = compute_central_difference(step)
    noise, change = precision * abs(value), length * abs(gradients) @ stds
    is_noisy = noise > _MAX_NOISE_FRACTION * change * step / length
    is_noisy &= abs(value) > _MIN_OFFSET_RATIO * change
    if can_retry and is_noisy.any():
        fraction = (noise[is_noisy] / np.maximum(change, noise)[is_noisy]).min()
        step = length * min(fraction ** (1 / 3), _MAX_STEP_LENGTH)
        retry_gradients, retry_errors = compute_central_difference(step)
        better = retry_errors < errors
        gradients[better], errors[better] = retry_gradients[better], retry_errors[better]
    return [
        _compute_local_measures(float(y), gradient, error, point, covariance)
        for y, gradient, error in zip(value, gradients, errors, strict=True)
    ]


def iter_local_pseudo_values(
    value: float, gradient: Vector, stencil: Matrix, sample: Matrix, y: Matrix
) -> PseudoValues:
    """For the outputs `y` at `stencil`: the point, then a step down and one up in each input.

    Row 0 of `y` has `value` and `gradient`. `sample` (n, d) is drawn from the inputs.
    """
    d, deviations = gradient.size, y - y[0]
    steps = np.diagonal(stencil[1 + d :] - stencil[1 : 1 + d])
    gradients = gradient + (deviations[:, 1 + d :] - deviations[:, 1 : 1 + d]) / steps
    stds = sample.std(axis=0)
    z = (sample - sample.mean(axis=0)) / stds
    linear = (gradients * stds) @ z.T
    linear /= linear.std(axis=1, keepdims=True)
    for i, column in enumerate(z.T):
        slope = gradients[:, [i]] * np.ones(len(z))
        yield ("gradient", i), slope
        yield ("per_std", i), slope * stds[i] * (1 + column**2) / 2
        yield ("elasticity", i), slope * stencil[0, i] / (value + deviations[:, :1])
        products = linear * column
        rho = products.mean(axis=1, keepdims=True)
        yield ("share", i), rho**2 + rho * (2 * products - rho * (linear**2 + column**2))


def _estimate_noise_scale(
    model: Model, point: Vector, value: Vector, stride: Vector, fractions: tuple[float, ...]
) -> tuple[float, float]:
    """Return the relative noise, and the fraction of `stride` at which it was measured."""
    if not stride.any():
        return _DEFAULT_NOISE, 1.0
    precision, length = np.inf, 1.0
    for fraction in fractions:
        noise = estimate_line_noise(lambda x: model(x).T, point, value, fraction * stride)
        if noise < precision / _MIN_NOISE_REDUCTION:
            precision, length = noise, fraction
        if precision < _NEGLIGIBLE_NOISE:
            break
    return precision, length


def _compute_local_measures(
    value: float, gradient: Vector, error: Vector, point: Vector, covariance: Matrix
) -> SensitivityIndices:
    stds = np.sqrt(np.diag(covariance))
    variance = float(gradient @ covariance @ gradient)
    is_constant = bool((abs(gradient) <= error).all())
    elasticity = shares = [UNDEFINED] * point.size
    if value != 0:
        elasticity = _build_bounded_estimates(gradient * point / value, error * abs(point / value))
    if not is_constant and variance > 0:
        # The squared correlation of each input with the linearised output.
        correlations = covariance @ gradient / (stds * np.sqrt(variance))
        share_error = np.full(point.size, 2 * (error @ stds) / variance**0.5)
        shares = _build_bounded_estimates(correlations**2, share_error)
    measures = {
        "gradient": _build_bounded_estimates(gradient, error),
        "per_std": _build_bounded_estimates(gradient * stds, error * stds),
        "elasticity": elasticity,
        "share": shares,
    }
    summary: dict[str, Estimate | float] = {"value": value, "linear_std": variance**0.5}
    return SensitivityIndices(measures, {}, summary, is_constant)


def _build_bounded_estimates(values: Vector, errors: Vector) -> list[Estimate]:
    """Estimates whose errors are bounds, taken as two standard errors."""
    pairs = zip(values.tolist(), errors.tolist(), strict=True)
    return [Estimate(value, error / 2, value - error, value + error) for value, error in pairs]
