"""The search among forms of kernel: family, ANOVA structure and input warping."""

from dataclasses import dataclass, replace
from math import sqrt
from operator import attrgetter
from typing import Any

import numpy as np

from numeth_cli.algorithms.surrogates.gp.kernels import Kernel, KernelFamily
from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit, factorize_covariance
from numeth_cli.algorithms.surrogates.gp.newton import (
    HyperparameterOptimum,
    KernelParameterization,
    optimize_hyperparameters,
)
from numeth_cli.algorithms.surrogates.gp.residuals import detect_residual_correlation
from numeth_cli.algorithms.surrogates.gp.validation import compute_leave_one_out
from numeth_cli.arrays import Indices, Matrix, Vector

# Kernel forms are compared on the larger of these point counts. The selected form is then tuned
# on subsets that grow by `_SUBSET_GROWTH` up to `MAX_TUNING_POINTS`.
MAX_SELECTION_POINTS, _SELECTION_POINTS_PER_INPUT = 300, 20
MAX_TUNING_POINTS, _SUBSET_GROWTH = 2000, 4
_MAX_CHEAP_GROUP_ORDER = 24  # a larger symmetry group shrinks both limits, as it costs more
_SEARCH_ITERATIONS, _LARGE_SUBSET_ITERATIONS, _UPDATE_ITERATIONS = 30, 12, 8

# Starting noise variances, relative to the process's. High noise smooths the likelihood, but has
# a local optimum at which it absorbs signal.
_HIGH_NOISE, _MEDIUM_NOISE, _LOW_NOISE, _ZERO_NOISE = 1e-3, 1e-4, 1e-6, 1e-12
_NEGLIGIBLE_NOISE = 1e-7  # relative to the process's variance
_MIN_RESOLVABLE_NOISE = 1e-6  # relative to the output's variance

# Starting inverse length scales and ANOVA weights, by the problem that needs them.
_INITIAL_INVERSE_LENGTH, _INITIAL_WEIGHT = 3.0, 0.5  # the first is divided by √d
_RESTART_FACTOR = 2.5  # the second start when the family is fixed
_MATERN_LENGTH_RATIO = 2  # to a squared exponential that fits the same data
_MIN_ANOVA_INVERSE_LENGTH = 1.5  # a weaker input starts with a small weight instead
# An oscillation along one input, at four points per length scale; the other inputs stay smooth.
_OSCILLATION_POINTS, _MAX_OSCILLATION_INVERSE_LENGTH = 4, 30
_SMOOTH_INVERSE_LENGTHS, _OSCILLATION_WEIGHT = (1, 3), 0.3
_FINE_INVERSE_LENGTH = 0.8  # per mean point spacing, for detail in all inputs
# A response linear in the low-fidelity output, with a correction that resembles noise.
_AUXILIARY_INVERSE_LENGTH, _CORRECTION_INVERSE_LENGTH, _CORRECTION_WEIGHT = 0.1, 2.0, 1e-3
_SKEWED_MEDIAN_OFFSET = 0.33  # from 0.5, for an input that spans decades

# A saturated fit multiplies its inverse lengths by the first factor, and the smaller ones also by
# a power of their ratio to the largest, while the leave-one-out error falls by the second.
_SHORTENING_FACTOR, _EQUALIZING_EXPONENT, _MAX_ERROR_RATIO = 1.05, 0.2, 0.95
_MAX_STALL_COUNT, _MAX_INVERSE_LENGTH = 3, 1e3


@dataclass(frozen=True)
class GpOptions:
    """The fixed choices of a fit. None selects by the evidence."""

    family: KernelFamily | None = None
    warping: bool | None = None
    anova: bool | None = None
    noisy: bool = True
    auxiliary: bool = False  # the last column is the low-fidelity prediction
    symmetry: Indices | None = None  # every element of the group, one column permutation a row
    quick: bool = False  # tune the initial kernel, and try no other form
    pilot: HyperparameterOptimum | None = None  # a quick fit to the same output, to start from

    def build_initial_kernel(self, d: int) -> Kernel:
        return Kernel(
            self.family or "squared_exponential",
            np.full(d, _INITIAL_INVERSE_LENGTH / sqrt(d)),
            np.zeros(d) if self.warping else None,
            np.full(d, _INITIAL_WEIGHT) if self.anova else None,
            self.auxiliary,
            self.symmetry,
        )


def select_kernel(
    x: Matrix, y: Vector, options: GpOptions, previous: HyperparameterOptimum | None = None
) -> HyperparameterOptimum:
    """Select the kernel with the greatest Laplace evidence for `x` (n, d), standardised `y` (n,).

    The search is greedy over forms, from several starts, and includes the `previous` optimum.
    """
    group_order = 1 if options.symmetry is None else len(options.symmetry)
    cost_factor = sqrt(max(1, group_order / _MAX_CHEAP_GROUP_ORDER))
    size = int(max(MAX_SELECTION_POINTS, _SELECTION_POINTS_PER_INPUT * x.shape[1]) / cost_factor)
    max_size = min(len(y), int(MAX_TUNING_POINTS / cost_factor))
    best = _search_kernel_forms(*select_subset(x, y, min(size, max_size)), options)
    while size < max_size:
        size = min(_SUBSET_GROWTH * size, max_size)
        best = _refit_on_larger_subset(best, *select_subset(x, y, size), options)
    if previous is not None:
        updated = update_hyperparameters(previous, best.fit.x, best.fit.y, _UPDATE_ITERATIONS)
        best = min(updated, best, key=attrgetter("score"))
    return _reduce_length_scales(best) if best.fit.saturated and not options.quick else best


def update_hyperparameters(
    previous: HyperparameterOptimum, x: Matrix, y: Vector, max_iterations: int
) -> HyperparameterOptimum:
    """Take up to `max_iterations` Newton steps on new data, starting from `previous`."""
    start = previous.parameterization.pack_parameters(previous.fit.kernel, previous.fit.noise)
    return optimize_hyperparameters(
        previous.parameterization, start, *select_subset(x, y, MAX_TUNING_POINTS), max_iterations
    )


@dataclass
class _KernelSelector:
    """The form with the most evidence so far, on one set of points."""

    options: GpOptions
    best: HyperparameterOptimum
    max_iterations: int = _SEARCH_ITERATIONS

    @property
    def kernel(self) -> Kernel:
        return self.best.fit.kernel

    def try_kernel(self, base: Kernel, noise: float | None = None, **changes: Any) -> bool:
        """Optimise from `base` with `changes`; return whether the result is the new best."""
        fit, kernel = self.best.fit, replace(base, **changes)
        parameterization = KernelParameterization(kernel, self.options.noisy)
        start = parameterization.pack_parameters(kernel, fit.noise if noise is None else noise)
        candidate = optimize_hyperparameters(
            parameterization, start, fit.x, fit.y, self.max_iterations, self.best.cost
        )
        self.best = min(self.best, candidate, key=attrgetter("score"))
        return self.best is candidate

    def try_squared_exponential(self) -> None:
        """Restart from a Matérn optimum, which can find detail that was first fitted as noise."""
        if self.options.family is None and self.kernel.family != "squared_exponential":
            rates = _MATERN_LENGTH_RATIO * self.kernel.inverse_lengths
            self.try_kernel(self.kernel, family="squared_exponential", inverse_lengths=rates)

    def try_shorter_length_scales(self) -> None:
        """Restart where correlated residuals show that the noise is unresolved detail."""
        if self.best.fit.noise * self.best.fit.variance < _MIN_RESOLVABLE_NOISE:
            return
        n, d = self.best.fit.x.shape
        initial = self.options.build_initial_kernel(d)
        per_input, overall = detect_residual_correlation(self.best.fit)
        if per_input.any() and self.options.anova is not False and d > 1:
            fine = min(n / _OSCILLATION_POINTS, _MAX_OSCILLATION_INVERSE_LENGTH)
            smooth = np.clip(self.kernel.inverse_lengths, *_SMOOTH_INVERSE_LENGTHS)
            rates, weights = np.where(per_input, fine, smooth), np.full(d, _OSCILLATION_WEIGHT)
            self.try_kernel(initial, _MEDIUM_NOISE, inverse_lengths=rates, anova_weights=weights)
        if overall or d == 1:  # At four points per period, adjacent residuals are uncorrelated.
            rates = np.full(d, _FINE_INVERSE_LENGTH * n ** (1 / d))
            self.try_kernel(initial, _LOW_NOISE, inverse_lengths=rates)

    def try_families(self, initial: Kernel) -> None:
        if self.options.family is None:
            self.try_kernel(initial, _MEDIUM_NOISE, family="matern52")
            self.try_squared_exponential()
        else:
            rates = _RESTART_FACTOR * initial.inverse_lengths
            self.try_kernel(initial, _LOW_NOISE, inverse_lengths=rates)

    def try_anova(self, initial: Kernel) -> None:
        d = len(initial.inverse_lengths)
        if self.options.auxiliary and self.options.anova is not False:
            rates = np.append(np.full(d - 1, _CORRECTION_INVERSE_LENGTH), _AUXILIARY_INVERSE_LENGTH)
            weights = np.append(np.full(d - 1, _CORRECTION_WEIGHT), 1)
            self.try_kernel(initial, _ZERO_NOISE, inverse_lengths=rates, anova_weights=weights)
        if self.options.anova is None and d > 1 and self.kernel.anova_weights is None:
            rates = np.maximum(self.kernel.inverse_lengths, _MIN_ANOVA_INVERSE_LENGTH)
            weights = _INITIAL_WEIGHT * (self.kernel.inverse_lengths / rates) ** 2
            if self.try_kernel(self.kernel, inverse_lengths=rates, anova_weights=weights):
                self.try_squared_exponential()

    def try_warping(self, initial: Kernel) -> None:
        """Start from no warping, and from one that centres the medians of skewed inputs."""
        median = np.clip(np.median(self.best.fit.x, axis=0), 1e-3, 1 - 1e-3)
        self.try_kernel(self.kernel, warp_parameters=np.zeros(len(median)))
        if (is_skewed := np.abs(median - 0.5) > _SKEWED_MEDIAN_OFFSET).any():
            warp = np.where(is_skewed, 2 * np.log((1 - median) / median), 0)
            self.try_kernel(initial, _LOW_NOISE, warp_parameters=warp)


def _search_kernel_forms(x: Matrix, y: Vector, options: GpOptions) -> HyperparameterOptimum:
    """Change one aspect of the kernel at a time, keeping each change that raises the evidence."""
    initial = options.build_initial_kernel(x.shape[1])
    kernel, noise = initial, _HIGH_NOISE
    if options.pilot and not (options.warping or options.anova or options.family):
        kernel, noise = options.pilot.fit.kernel, options.pilot.fit.noise
    parameterization = KernelParameterization(kernel, options.noisy)
    start = parameterization.pack_parameters(kernel, noise)
    first = optimize_hyperparameters(parameterization, start, x, y, _SEARCH_ITERATIONS)
    selector = _KernelSelector(options, first)
    if first.fit.noise > _NEGLIGIBLE_NOISE:
        selector.try_kernel(selector.kernel, _ZERO_NOISE)
    if options.quick:
        return selector.best
    selector.try_families(initial)
    selector.try_shorter_length_scales()
    selector.try_anova(initial)
    if options.family is None and selector.kernel.family == "matern52":
        selector.try_kernel(selector.kernel, family="matern32")
    if options.warping is None:
        selector.try_warping(initial)
    return selector.best


def _refit_on_larger_subset(
    best: HyperparameterOptimum, x: Matrix, y: Vector, options: GpOptions
) -> HyperparameterOptimum:
    """Retune, and retry the forms for detail that the smaller subset could not resolve."""
    updated = update_hyperparameters(best, x, y, _UPDATE_ITERATIONS)
    selector = _KernelSelector(options, updated, _LARGE_SUBSET_ITERATIONS)
    selector.try_shorter_length_scales()
    if len(best.fit.y) < MAX_TUNING_POINTS / 2:
        selector.try_squared_exponential()
    return selector.best


def _reduce_length_scales(best: HyperparameterOptimum) -> HyperparameterOptimum:
    """Shorten the length scales of a saturated fit while that lowers the leave-one-out error.

    Its errors lie below the jitter, where the likelihood does not respond to them.
    """

    def compute_loo_error(fit: CholeskyFit) -> float:
        return float(np.abs(compute_leave_one_out(fit).errors).mean())

    fit, rates = best.fit, best.fit.kernel.inverse_lengths
    min_error, stall_count = compute_loo_error(fit), 0
    while stall_count < _MAX_STALL_COUNT and rates.max() < _MAX_INVERSE_LENGTH:
        equalizer = np.minimum((rates.max() / rates) ** _EQUALIZING_EXPONENT, 2)
        rates = _SHORTENING_FACTOR * rates * equalizer
        kernel = replace(fit.kernel, inverse_lengths=rates)
        trial = factorize_covariance(kernel, fit.x, fit.y, fit.noise)
        if (trial_error := compute_loo_error(trial)) < _MAX_ERROR_RATIO * min_error:
            fit, min_error = trial, trial_error
        else:
            stall_count += 1
    return replace(best, fit=fit)


def select_subset(x: Matrix, y: Vector, size: int) -> tuple[Matrix, Vector]:
    """Return a fixed pseudorandom subset of `size` rows that includes the extremes of `y`."""
    if len(y) <= size:
        return x, y
    priority = np.random.default_rng(0).random(len(y))
    priority[[y.argmin(), y.argmax()]] = -1
    rows = np.sort(np.argsort(priority)[:size])
    return x[rows], y[rows]
