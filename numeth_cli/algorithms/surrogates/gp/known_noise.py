"""Stochastic kriging: a Gaussian process whose rows each have a known noise variance."""

from dataclasses import replace
from math import exp, log, sqrt

import numpy as np

from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess
from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit, factorize_covariance
from numeth_cli.algorithms.surrogates.gp.newton import KernelParameterization
from numeth_cli.algorithms.surrogates.gp.orbits import to_canonical
from numeth_cli.algorithms.surrogates.gp.validation import (
    HeldOutErrors,
    compute_leave_one_out,
    compute_std_inflation_factor,
)
from numeth_cli.arrays import Matrix, Vector

_MAX_TUNING_POINTS, _MAX_EVALUATIONS = 600, 60
_LOG_VARIANCE_BOUNDS = -25.0, 15.0  # Relative to the variance of the data.
_MIN_EXTRA_NOISE_GAIN = 2.0  # In log likelihood, for noise beyond the stated one.
_INITIAL_EXTRA_NOISE = 1e-2
_COST_TOLERANCE = 1e-5


def refit_with_known_noise(
    process: FittedGaussianProcess, x: Matrix, y: Vector, noise_stds: Vector
) -> FittedGaussianProcess:
    """Refit `process` by REML with the covariance σ²(K + noise I) + diag(`noise_stds`²).

    `x` (n, d) and `y` (n,) are its training data, and `noise_stds` (n,) are in the units of `y`.
    """
    if process.optimum is None:
        return process
    options, transform, scale = process.options, process.transform, process.scale
    x, values = to_canonical(x, options.symmetry), (transform(y) - process.offset) / scale
    variances = (noise_stds * np.exp(transform.compute_log_jacobian(y)) / scale) ** 2
    rows = np.random.default_rng(0).permutation(len(y))[:_MAX_TUNING_POINTS]
    # The fit with equal noise may have smoothed away what the precise rows resolve, or the reverse.
    initial = options.build_initial_kernel(x.shape[1])
    kernels = [process.kernel, initial, replace(initial, family=options.family or "matern52")]
    candidates = []
    for index, kernel in enumerate(kernels):
        for is_noisy in (False, True):
            parameterization = KernelParameterization(kernel, is_noisy)
            log_variance = log(process.fit.variance) if index == 0 else 0.0
            start = parameterization.pack_parameters(kernel, _INITIAL_EXTRA_NOISE)
            cost, fit = _minimize_cost(
                parameterization,
                np.append(start, log_variance),
                x[rows],
                values[rows],
                variances[rows],
            )
            candidates.append(
                (cost + start.size + _MIN_EXTRA_NOISE_GAIN * is_noisy, start.size, fit)
            )
    _, parameter_count, best = min(candidates, key=lambda each: each[0])
    fit = factorize_covariance(
        best.kernel, x, values, best.noise, row_noise=variances / best.variance
    )
    fit = replace(fit, variance=best.variance)
    held_out = compute_leave_one_out(fit)
    factor = scale * compute_std_inflation_factor(held_out, parameter_count)
    return replace(
        process,
        fit=fit,
        amplitude=factor * sqrt(fit.variance),
        rows=np.arange(len(y)),
        held_out=HeldOutErrors(scale * held_out.errors, factor * held_out.stds),
    )


def _minimize_cost(
    parameterization: KernelParameterization, start: Vector, x: Matrix, y: Vector, variances: Vector
) -> tuple[float, CholeskyFit]:
    """The last parameter is log σ², which cannot be profiled out since the noise is absolute."""
    from scipy.optimize import minimize

    low, high, prior_mean, prior_std, _ = parameterization.bounds_and_priors
    dof = len(y) - 1

    def factorize(parameters: Vector) -> tuple[CholeskyFit, float]:
        kernel, noise = parameterization.unpack_parameters(parameters[:-1])
        variance = exp(parameters[-1])
        fit = factorize_covariance(kernel, x, y, noise, row_noise=variances / variance)
        return replace(fit, variance=variance), fit.variance / variance

    def compute_cost_and_gradient(parameters: Vector) -> tuple[float, Vector]:
        theta, (fit, ratio) = parameters[:-1], factorize(parameters)
        cost = fit.cost + dof * ratio / 2 + parameterization.compute_prior_penalty(theta)
        gradient = fit.derivatives[0] @ parameterization.tying_matrix
        diagonal = fit.compute_precision_matrix().diagonal() - fit.alpha**2 / fit.variance
        slope = (dof * (1 - ratio) - variances @ diagonal / fit.variance) / 2
        return cost, np.append(gradient + (theta - prior_mean) / prior_std**2, slope)

    bounds = [*zip(low, high, strict=True), _LOG_VARIANCE_BOUNDS]
    options = {"maxfun": _MAX_EVALUATIONS, "ftol": _COST_TOLERANCE}
    result = minimize(compute_cost_and_gradient, start, jac=True, bounds=bounds, options=options)
    return float(result.fun), factorize(result.x)[0]
