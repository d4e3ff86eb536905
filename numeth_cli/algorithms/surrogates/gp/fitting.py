"""Gaussian-process fits to data that may be repeated, clustered, constant or growing."""

from dataclasses import dataclass, replace
from math import log, sqrt

import numpy as np

from numeth_cli.algorithms.surrogates.gp import selection
from numeth_cli.algorithms.surrogates.gp.likelihood import CholeskyFit, factorize_covariance
from numeth_cli.algorithms.surrogates.gp.newton import HyperparameterOptimum
from numeth_cli.algorithms.surrogates.gp.orbits import find_unique_rows, to_canonical
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.gp.selection import GpOptions
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, OutputTransform
from numeth_cli.algorithms.surrogates.gp.validation import (
    HeldOutErrors,
    compute_leave_one_out,
    compute_std_inflation_factor,
)
from numeth_cli.arrays import Indices, Matrix, Vector

__all__ = ["MAX_POINTS", "FittedGaussianProcess", "GpOptions", "fit_gaussian_process"]

MAX_POINTS = 10_000
# A kernel search is due when the data have grown by a factor, which rises with their size n.
_MIN_SEARCH_GROWTH, _MAX_SEARCH_GROWTH, _SEARCH_GROWTH_POINTS = 1.1, 1.5, 400
_WARM_START_ITERATIONS = 3
_MAX_VARIANCE_GROWTH = 1.2  # up to which a saturated fit keeps its hyperparameters
_CLUSTER_WIDTH = 0.15  # in units of the mean point spacing n^(-1/d)
_MAX_SEPARATED_FRACTION = 0.85  # thinning clusters must leave fewer of the points than this
_MIN_PLATEAU_FRACTION, _MIN_PLATEAU_COUNT = 0.2, 3  # of the points, which share one value


@dataclass(frozen=True)
class FittedGaussianProcess(GaussianProcess):
    """A process with its evidence, its cross-validation and the state for a warm start."""

    options: GpOptions
    rows: Indices  # of the data that were cross-validated: repeats and tight clusters count once
    held_out: HeldOutErrors  # calibrated, in latent units
    optimum: HyperparameterOptimum | None  # None for a constant output
    last_search_size: int  # the number of points at the last kernel search
    log_jacobian: Vector  # of the transform, at every training value

    @property
    def score(self) -> float:
        """The negative log evidence of the standardised latent output."""
        return -np.inf if self.optimum is None else self.fit.cost + self.optimum.complexity

    @property
    def output_score(self) -> float:
        """The penalised negative log evidence of y itself, comparable between transforms."""
        log_slope = float(self.log_jacobian.mean()) - log(self.scale)
        return self.score - (len(self.log_jacobian) - 1) * log_slope + self.transform.penalty

    @property
    def loo_nlpd(self) -> float:
        """The mean negative log predictive density of y itself under leave-one-out."""
        errors, stds = self.held_out.errors, self.held_out.stds
        nlpd = 0.5 * (errors / stds) ** 2 + np.log(stds) - self.log_jacobian[self.rows]
        return float(nlpd.mean())

    def needs_kernel_search(self, point_count: int) -> bool:
        growth = min(_MIN_SEARCH_GROWTH + point_count / _SEARCH_GROWTH_POINTS, _MAX_SEARCH_GROWTH)
        return point_count >= self.last_search_size * growth


def fit_gaussian_process(
    x: Matrix,
    y: Vector,
    options: GpOptions | None = None,
    previous: FittedGaussianProcess | None = None,
    *,
    transform: OutputTransform = IDENTITY,
    search: bool | None = None,
) -> FittedGaussianProcess:
    """Fit a Gaussian process (ordinary kriging) by restricted maximum likelihood (REML).

    `x` (n, d) lies in about the unit cube, `y` (n,) is finite, and `transform`(y) is modelled.
    `previous` gives a warm start; `search` then forces or suppresses the kernel search, which
    by default runs when the data have grown enough. The fit is deterministic.
    """
    options = options or GpOptions()
    x = to_canonical(x, options.symmetry)
    y, log_jacobian = transform(y), transform.compute_log_jacobian(y)
    offset, span = float(y.mean()), float(np.ptp(y))
    if span <= 4e-16 * abs(offset):
        return _fit_constant(x, float(y[0]), options, transform, log_jacobian)
    scale = span * float(((y - offset) / span).std())  # avoids overflow in the squares
    y = (y - offset) / scale
    rows = find_unique_rows(np.column_stack([x, y]))
    x, y, n, row_count = x[rows], y[rows], len(rows), len(y)

    plateau_count = np.unique(y, return_counts=True)[1].max()
    if plateau_count >= max(_MIN_PLATEAU_FRACTION * n, _MIN_PLATEAU_COUNT) and not options.warping:
        # A warp can collapse a plateau to one point, which makes the likelihood unbounded.
        options = replace(options, warping=False)
        if previous and previous.kernel.warp_parameters is not None:
            previous = None
    previous_optimum = None if previous is None else previous.optimum
    if search is None:
        search = previous is None or previous.needs_kernel_search(row_count)
    last_search_size = row_count if search or previous is None else previous.last_search_size

    def fit_hyperparameters(x: Matrix, y: Vector) -> tuple[HyperparameterOptimum, CholeskyFit]:
        if previous_optimum is None or previous is None or search:
            best = selection.select_kernel(x, y, options, previous_optimum)
            return best, _factorize_with_data(best.fit, x, y)
        if previous_optimum.fit.saturated:
            # Rounding error dominates the likelihood, so only a rise in variance triggers steps.
            fit = _factorize_with_data(previous_optimum.fit, x, y)
            max_variance = _MAX_VARIANCE_GROWTH * previous.fit.variance * previous.scale**2
            if fit.variance * scale**2 < max_variance:
                return previous_optimum, fit
        best = selection.update_hyperparameters(previous_optimum, x, y, _WARM_START_ITERATIONS)
        return best, _factorize_with_data(best.fit, x, y)

    # An optimiser's clusters bias the variance and the cross-validation error downwards, so each
    # is thinned to one point, unless the other points raise the variance, as noise does.
    separated_rows = find_unique_rows(x, resolution=_CLUSTER_WIDTH * n ** (-1 / x.shape[1]))
    fit = None
    has_clusters = max(5, x.shape[1]) < len(separated_rows) < _MAX_SEPARATED_FRACTION * n
    if has_clusters and np.ptp(y[separated_rows]) > 0:
        best, validated = fit_hyperparameters(x[separated_rows], y[separated_rows])
        full_fit = _factorize_with_data(validated, x, y)
        if full_fit.variance <= validated.variance:
            fit, rows = full_fit, rows[separated_rows]
    if fit is None:
        best, validated = fit_hyperparameters(x, y)
        fit = validated

    held_out = compute_leave_one_out(validated, best if best.fit is validated else None)
    factor = scale * compute_std_inflation_factor(held_out, len(best.hessian))
    held_out = HeldOutErrors(scale * held_out.errors, factor * held_out.stds)
    amplitude = factor * sqrt(validated.variance)
    validation = rows, held_out, best, last_search_size, log_jacobian
    return FittedGaussianProcess(
        fit, offset, scale, amplitude, options, *validation, transform=transform
    )


def _factorize_with_data(fit: CholeskyFit, x: Matrix, y: Vector) -> CholeskyFit:
    return fit if fit.y is y else factorize_covariance(fit.kernel, x, y, fit.noise)


def _fit_constant(
    x: Matrix, value: float, options: GpOptions, transform: OutputTransform, log_jacobian: Vector
) -> FittedGaussianProcess:
    """Return a process of negligible amplitude, whose variance still ranks points by distance."""
    rows = find_unique_rows(x)
    kernel = replace(options.build_initial_kernel(x.shape[1]), family="matern52")
    fit = factorize_covariance(kernel, x[rows], np.zeros(len(rows)), 0.0)
    amplitude = max(1e-16 * abs(value), 1e-100)
    held_out = HeldOutErrors(np.zeros(len(rows)), np.full(len(rows), amplitude))
    return FittedGaussianProcess(
        fit,
        value,
        1.0,
        amplitude,
        options,
        rows,
        held_out,
        None,
        0,
        log_jacobian,
        transform=transform,
    )
