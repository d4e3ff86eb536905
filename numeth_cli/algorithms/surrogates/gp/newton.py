"""Trust-region Newton steps on the hyperparameters of one form of kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, log

import numpy as np

from numeth_cli.algorithms.numerics.modified_newton import ModifiedHessian
from numeth_cli.algorithms.surrogates.gp.kernels import Kernel
from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit, factorize_covariance
from numeth_cli.arrays import Matrix, Vector

MIN_NOISE = 1e-17

# Lower bound, upper bound, mean and standard deviation of a weak normal prior, and step scale.
_LOG_INVERSE_LENGTH = (-14.0, 7.0, 0.0, 2.5, 1.0)
_WARP_PARAMETER = (-12.0, 12.0, 0.0, 2.0, 1.5)
_LOG_ANOVA_WEIGHT = (-25.0, 0.0, 0.0, 3.0, 2.0)
_LOG_NOISE = (log(MIN_NOISE), 5.0, log(MIN_NOISE), 20.0, 4.0)
_DAMPINGS = np.append(0.0, np.logspace(-3, 7, 41))
# Convergence: the predicted gain in log likelihood is below a base plus a term for each point.
_BASE_TOLERANCE, _TOLERANCE_PER_POINT = 0.05, 0.002
_MAX_REMAINING_GAIN = 10  # in predicted gains; a start that cannot then beat the incumbent ends
# The trust radius shrinks below the first ratio of actual to predicted gain, and grows above the
# second.
_POOR_RATIO, _GOOD_RATIO, _SHRINK_FACTOR, _MAX_RADIUS = 0.25, 0.6, 0.35, 1.5


@dataclass(frozen=True)
class KernelParameterization:
    """The free hyperparameters as a vector: one of each kind for each orbit of columns."""

    template: Kernel
    noisy: bool

    @cached_property
    def _kinds(self) -> list[tuple[float, ...]]:
        kernel = self.template
        present = kernel.inverse_lengths, kernel.warp_parameters, kernel.anova_weights
        kinds = (_LOG_INVERSE_LENGTH, _WARP_PARAMETER, _LOG_ANOVA_WEIGHT)
        return [kind for kind, values in zip(kinds, present, strict=True) if values is not None]

    @cached_property
    def tying_matrix(self) -> Matrix:
        """The 0-1 matrix from free to per-column parameters; the log noise is last."""
        d, symmetry = len(self.template.inverse_lengths), self.template.symmetry
        orbit = np.arange(d) if symmetry is None else symmetry.min(axis=0)
        labels = np.concatenate([orbit + d * k for k in range(len(self._kinds))] + [[-1]])
        free = list(dict.fromkeys(labels.tolist()))
        return np.equal.outer(labels, free if self.noisy else free[:-1]).astype(float)

    @cached_property
    def bounds_and_priors(self) -> Matrix:
        """Rows of lower bounds, upper bounds, prior means, prior deviations and step scales."""
        rows = np.vstack(
            [np.repeat(self._kinds, len(self.template.inverse_lengths), axis=0), _LOG_NOISE]
        )
        return rows[self.tying_matrix.argmax(axis=0)].T

    def pack_parameters(self, kernel: Kernel, noise: float) -> Vector:
        parts = [np.log(kernel.inverse_lengths)]
        if kernel.warp_parameters is not None:
            parts.append(kernel.warp_parameters)
        if kernel.anova_weights is not None:
            parts.append(np.log(kernel.anova_weights))
        full = np.append(np.concatenate(parts), log(max(noise, MIN_NOISE)))
        return full[self.tying_matrix.argmax(axis=0)]

    def unpack_parameters(self, theta: Vector) -> tuple[Kernel, float]:
        full = self.tying_matrix @ theta
        rows = full[:-1].reshape(len(self._kinds), -1)
        kernel = replace(
            self.template,
            inverse_lengths=np.exp(rows[0]),
            warp_parameters=None if self.template.warp_parameters is None else rows[1],
            anova_weights=None if self.template.anova_weights is None else np.exp(rows[-1]),
        )
        return kernel, exp(full[-1]) if self.noisy else 0.0

    def compute_prior_penalty(self, theta: Vector) -> float:
        _, _, prior_mean, prior_std, _ = self.bounds_and_priors
        return 0.5 * float((((theta - prior_mean) / prior_std) ** 2).sum())

    def compute_gradient_and_hessian(
        self, fit: CholeskyFit, theta: Vector
    ) -> tuple[Vector, Matrix]:
        """The gradient and the approximate Hessian of the penalised cost."""
        _, _, prior_mean, prior_std, _ = self.bounds_and_priors
        gradient, products = fit.derivatives
        return (
            gradient @ self.tying_matrix + (theta - prior_mean) / prior_std**2,
            fit.compute_average_information(products @ self.tying_matrix) + np.diag(prior_std**-2),
        )


@dataclass(frozen=True)
class HyperparameterOptimum:
    fit: CholeskyFit
    parameterization: KernelParameterization
    penalty: float  # minus the log prior density
    hessian: Matrix

    @property
    def cost(self) -> float:
        return self.fit.cost + self.penalty

    @cached_property
    def complexity(self) -> float:
        """What Laplace's approximation adds to minus the log likelihood: prior and Occam factor."""
        prior_std = self.parameterization.bounds_and_priors[3]
        curvatures = np.linalg.eigvalsh(self.hessian * np.outer(prior_std, prior_std))
        return self.penalty + 0.5 * float(np.log(np.maximum(curvatures, 1)).sum())

    @property
    def score(self) -> float:
        """Minus the log evidence, which compares forms of kernel."""
        return self.fit.cost + self.complexity


def optimize_hyperparameters(
    parameterization: KernelParameterization,
    start: Vector,
    x: Matrix,
    y: Vector,
    max_iterations: int = 30,
    incumbent_cost: float = np.inf,
) -> HyperparameterOptimum:
    """Minimise the penalised REML cost from `start`, unless `incumbent_cost` is unreachable."""
    low, high, _, _, step_scale = parameterization.bounds_and_priors
    tolerance = _BASE_TOLERANCE + _TOLERANCE_PER_POINT * len(y)

    def evaluate_cost(theta: Vector) -> tuple[CholeskyFit, float]:
        kernel, noise = parameterization.unpack_parameters(theta)
        fit = factorize_covariance(kernel, x, y, noise)
        return fit, fit.cost + parameterization.compute_prior_penalty(theta)

    theta, radius = np.clip(start, low, high), 1.0
    fit, cost = evaluate_cost(theta)
    gradient, hessian = parameterization.compute_gradient_and_hessian(fit, theta)
    for _ in range(max_iterations):
        at_bound = ((theta <= low) & (gradient > 0)) | ((theta >= high) & (gradient < 0))
        step = _compute_damped_step(gradient, hessian, np.where(at_bound, 0, step_scale), radius)
        predicted = -float(gradient @ step + 0.5 * step @ hessian @ step)
        if predicted < tolerance or cost - _MAX_REMAINING_GAIN * predicted > incumbent_cost:
            break
        trial = np.clip(theta + step, low, high)
        trial_fit, trial_cost = evaluate_cost(trial)
        actual, length = cost - trial_cost, float(np.abs(step / step_scale).max())
        if actual < _POOR_RATIO * predicted:
            radius = _SHRINK_FACTOR * length
        elif actual > _GOOD_RATIO * predicted:
            radius = min(max(radius, 2 * length), _MAX_RADIUS)
        if actual > 0:
            theta, fit, cost = trial, trial_fit, trial_cost
            gradient, hessian = parameterization.compute_gradient_and_hessian(fit, theta)
    return HyperparameterOptimum(fit, parameterization, cost - fit.cost, hessian)


def _compute_damped_step(gradient: Vector, hessian: Matrix, scale: Vector, radius: float) -> Vector:
    """The least damped Newton step that moves no parameter by more than radius × scale."""
    scaled_hessian = ModifiedHessian(hessian * np.outer(scale, scale), 1e-9)
    steps = scaled_hessian.compute_step(gradient * scale, _DAMPINGS[:, None])
    lengths = np.abs(steps).max(axis=1)
    damping_index = int(np.argmax(lengths <= max(radius, lengths[-1])))
    return steps[damping_index] * scale
