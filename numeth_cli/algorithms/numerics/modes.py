"""Modes of a log density and their Laplace approximations: L-BFGS, then Newton's method.

Newton's differences are taken along axes of one standard deviation, so they stay accurate on a
narrow ridge and for a model with rounded output.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.numerics.derivatives import FiniteDifferences
from numeth_cli.algorithms.numerics.modified_newton import ModifiedHessian
from numeth_cli.algorithms.numerics.noise import estimate_absolute_noise
from numeth_cli.arrays import Matrix, Vector

type LogDensity = Callable[[Matrix], Vector]
"""Maps points (n, d) to values (n,), which may be -inf or NaN."""

_LBFGS_OPTIONS = {"ftol": 1e-12, "gtol": 1e-6, "maxcor": 30, "maxiter": 500}
_MIN_VARIANCE = 1e-16  # Keeps the initial axes invertible.
# The difference step, in standard deviations, is this factor times √noise, within these limits.
_STEP_FACTOR, _MIN_STEP, _MAX_STEP = 20, 0.02, 1.5
_AXIS_REDUCTION = 0.3  # After a Hessian that is not finite.
_MIN_CURVATURE = 0.01  # An axis grows at most tenfold per iteration.
_MAX_CURVATURE_RATIO = 2  # The axes are well scaled if each curvature is within this factor of 1.
_LINE_SEARCH_FRACTIONS = np.array([1, 0.3, 0.05])
# On the gain in log density that Newton's method predicts: without noise, and with any noise.
_GAIN_TOLERANCE, _MAX_GAIN_TOLERANCE = 1e-6, 0.1
_DUPLICATE_DISTANCE = 1e-3  # From a mode that is not smooth, and so has no standard deviations.


@dataclass(frozen=True)
class Mode:
    point: Vector
    log_density: float
    axes: Matrix  # Rows, such that the Laplace covariance is axesᵀ axes.
    is_smooth: bool = False  # Stationary, with a negative definite Hessian.

    @property
    def covariance(self) -> Matrix:
        return self.axes.T @ self.axes

    @property
    def cholesky_factor(self) -> Matrix:
        """Of the covariance, by QR so that the condition number is not squared."""
        upper = np.linalg.qr(self.axes).R
        return upper.T * np.sign(np.diag(upper))

    @property
    def log_mass(self) -> float:
        """Laplace's approximation of log ∫ exp(log density) (2π)^(-d/2) around the mode."""
        return self.log_density + float(np.linalg.slogdet(self.axes)[1])

    def is_near(self, point: Vector, std_count: float) -> bool:
        if not self.is_smooth:
            return bool(np.abs(point - self.point).max() < _DUPLICATE_DISTANCE)
        return bool(np.linalg.norm(np.linalg.solve(self.axes.T, point - self.point)) < std_count)


def search_modes_lbfgs(
    log_density: LogDensity, starts: Matrix, bound: float = np.inf, precision: float | None = None
) -> list[Mode]:
    """Return the unrefined maximum from each row of `starts`, highest first, within ±`bound`.

    The variables must be of order one. `precision` is as in `FiniteDifferences`.
    """
    energy = FiniteDifferences(
        lambda u: -log_density(u)[:, None], 1.0, -bound, bound, precision=precision
    )
    pairs = zip(starts, -log_density(starts), strict=True)
    modes = [_minimize_energy(energy, start, value) for start, value in pairs if np.isfinite(value)]
    return sorted(modes, key=lambda mode: -mode.log_density)


def refine_modes(
    log_density: LogDensity,
    candidates: Iterable[Mode],
    max_iterations: int,
    min_separation: float,
    *,
    is_exact: bool,
) -> list[Mode]:
    """Refine the `candidates`, dropping those within `min_separation` stds of an earlier mode."""
    modes: list[Mode] = []
    for candidate in candidates:
        if not any(mode.is_near(candidate.point, min_separation) for mode in modes):
            refined = refine_mode_newton(log_density, candidate, max_iterations, is_exact=is_exact)
            if not any(mode.is_near(refined.point, min_separation) for mode in modes):
                modes.append(refined)
    return modes


def refine_mode_newton(
    log_density: LogDensity, start: Mode, max_iterations: int, *, is_exact: bool
) -> Mode:
    """Maximise `log_density` from `start`. Unless `is_exact`, its noise sets the step size."""
    point, value, axes = start.point, start.log_density, start.axes

    def evaluate_along_axes(z: Matrix) -> Matrix:
        return log_density(point + z @ axes)[:, None]

    for _ in range(max_iterations):
        noise = 0.0 if is_exact else estimate_absolute_noise(evaluate_along_axes, point.size)
        h = float(np.clip(_STEP_FACTOR * np.sqrt(noise), _MIN_STEP, _MAX_STEP))
        differences = FiniteDifferences(evaluate_along_axes, 1.0, step=h)
        expansion = differences.estimate_hessian(np.zeros(point.size), np.array([value]))
        if not np.isfinite(expansion.hessians).all():
            axes = _AXIS_REDUCTION * axes
            continue
        hessian = ModifiedHessian(-expansion.hessians[0], _MIN_CURVATURE)
        curvatures, rescaling = hessian.eigenvalues, hessian.compute_inverse_root()
        step = rescaling @ expansion.jacobian[0]  # Along the rescaled axes.
        axes, gain = rescaling @ axes, float(step @ step) / 2
        is_well_scaled = (
            1 / _MAX_CURVATURE_RATIO < curvatures[0] <= curvatures[-1] < _MAX_CURVATURE_RATIO
        )
        if is_well_scaled and gain < min(_GAIN_TOLERANCE + 3 * noise, _MAX_GAIN_TOLERANCE):
            return Mode(point + step @ axes, value + gain, axes, is_smooth=True)
        steps = np.outer(_LINE_SEARCH_FRACTIONS, step)
        values = np.nan_to_num(evaluate_along_axes(steps)[:, 0], nan=-np.inf, posinf=-np.inf)
        if values.max() > value:
            point, value = point + steps[np.argmax(values)] @ axes, float(values.max())
        elif is_well_scaled:
            return Mode(point, value, axes, is_smooth=gain < _MAX_GAIN_TOLERANCE)
    return Mode(point, value, axes)


def _minimize_energy(energy: FiniteDifferences, start: Vector, start_value: float) -> Mode:
    from scipy.optimize import minimize

    def evaluate_with_gradient(z: Vector) -> tuple[float, Vector]:
        expansion = energy.estimate_jacobian(np.clip(start + z, energy.low, energy.high))
        if np.isfinite(expansion.value).all() and np.isfinite(expansion.jacobian).all():
            return float(expansion.value[0]), expansion.jacobian[0]
        # A finite value above `start_value` makes the line search backtrack.
        return start_value + abs(start_value) + 1, np.zeros_like(z)

    bounds = np.column_stack([energy.low - start, energy.high - start])
    result = minimize(
        evaluate_with_gradient,
        0 * start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=_LBFGS_OPTIONS,
    )
    variances, basis = np.linalg.eigh(np.nan_to_num(result.hess_inv.todense()))
    axes = (basis * np.sqrt(variances.clip(_MIN_VARIANCE, 1))).T
    return Mode(np.clip(start + result.x, energy.low, energy.high), -float(result.fun), axes)
