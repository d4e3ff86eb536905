"""Trust-region least squares with multistart and profile scans, for poor starting points."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from numeth_cli.algorithms.optimization.least_squares.profiles import (
    ProfileScanner,
    measure_log_distance,
)
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_RESCALINGS = 4
_RESCALING_RATIO = 1e-6  # A parameter this far below its start has lost digits to cancellation.
_MAX_SCANS = 8
_RESCAN_RATIO = 0.9  # A cost reduction by this factor triggers another scan.
_PROFILE_STEPS = 25
_COARSE_MAX_STEPS, _COARSE_TOLERANCE = 200, 1e-5
_REFINEMENT_RATIO = 1.01  # A coarse minimum within this factor of the best cost is refined.
_ALIAS_VARIANCES = 16  # The largest cost difference between aliases, in residual variances.
_ALIAS_BARRIER_RATIO = 0.05
_BARRIER_POSITION = 0.382  # Golden section, since the midpoint of two aliases may be a third.


@dataclass(frozen=True)
class LeastSquaresProblem:
    residuals: Callable[[Vector], Vector]  # NaN where the model fails.
    residual_batch: Callable[[Matrix], Matrix]  # Shape (points, rows).
    jacobian: Callable[[Vector], Matrix]
    low: Vector
    high: Vector
    scale: Vector  # Each parameter's typical size.
    tolerance: float
    noise_cost: float  # A sum of squares that the model's noise alone could give.
    row_count: int
    poor_fit_cost: float  # Above this, the fit explains under half of the data's variance.
    max_steps: int

    def compute_cost(self, x: Vector) -> float:
        residuals = self.residuals(x)
        return float(residuals @ residuals)


@dataclass(frozen=True)
class LeastSquaresMinimum:
    x: Vector
    cost: float  # The sum of squares.
    converged: bool = True  # False if `max_steps` was reached.


@dataclass(frozen=True)
class MultistartOptions:
    max_starts: int
    required_hits: int  # The search ends when this many starts reach one identified minimum.
    max_starts_after_scan: int = 6  # Replaces `max_starts` once a scan has found a good fit.
    max_scan_points: int = 256  # Per parameter; 0 disables the scans.
    scans_good_fits: bool = False
    max_steps: int = 3000


INEXPENSIVE_FIT = MultistartOptions(40, required_hits=5, max_scan_points=4096, scans_good_fits=True)
EXPENSIVE_FIT = MultistartOptions(12, required_hits=1)


class _ZeroJacobianError(Exception):
    """The Jacobian vanishes at x; SciPy would otherwise exhaust `max_nfev`."""

    def __init__(self, x: Vector) -> None:
        self.x = x


def minimize_gauss_newton(
    problem: LeastSquaresProblem, start: Vector, *, scale_by_jacobian: bool = False
) -> LeastSquaresMinimum:
    """Run SciPy's trust-region reflective method from `start` (p,), scaled by |start| or J."""
    with np.errstate(all="ignore"):
        result = _run_trust_region(problem, start, scale_by_jacobian=scale_by_jacobian)
        for _ in range(_MAX_RESCALINGS):
            if not (np.abs(result.x) < _RESCALING_RATIO * np.abs(start)).any():
                break
            start = result.x
            rescaled = _run_trust_region(problem, start, scale_by_jacobian=scale_by_jacobian)
            result = min(rescaled, result, key=lambda minimum: minimum.cost)
    return result


def _run_trust_region(
    problem: LeastSquaresProblem, start: Vector, *, scale_by_jacobian: bool
) -> LeastSquaresMinimum:
    initial_residuals = problem.residuals(start)
    if not np.isfinite(initial_residuals @ initial_residuals):
        return LeastSquaresMinimum(start, np.inf)
    size = np.abs(start)
    if not size.all():  # For a zero start, use the change that could explain the residuals.
        change = np.linalg.norm(initial_residuals) / np.linalg.norm(problem.jacobian(start), axis=0)
        change = np.fmin(problem.scale, np.where(change > 0, change, np.nan))
        size = np.where(size > 0, size, change)
    # SciPy's first radius is the length of the start: shifting it to 1 bounds the first step.
    unit = np.ones_like(start) / np.sqrt(start.size)

    def to_parameters(z: Vector) -> Vector:
        return np.clip(start + size * (z - unit), problem.low, problem.high)

    def compute_scaled_jacobian(z: Vector) -> Matrix:
        jacobian = np.nan_to_num(problem.jacobian(to_parameters(z)) * size, posinf=0, neginf=0)
        if np.abs(jacobian).max() < 1e-150:
            raise _ZeroJacobianError(to_parameters(z))
        return jacobian

    try:
        result = least_squares(
            lambda z: problem.residuals(to_parameters(z)),
            unit,
            compute_scaled_jacobian,
            (unit + (problem.low - start) / size, unit + (problem.high - start) / size),
            x_scale="jac" if scale_by_jacobian else 1.0,
            ftol=problem.tolerance,
            xtol=problem.tolerance,
            gtol=None,
            max_nfev=problem.max_steps,
        )
    except _ZeroJacobianError as error:
        return LeastSquaresMinimum(error.x, problem.compute_cost(error.x))
    except ValueError, np.linalg.LinAlgError:  # The squared Jacobian overflowed.
        return LeastSquaresMinimum(start, float(initial_residuals @ initial_residuals))
    return LeastSquaresMinimum(to_parameters(result.x), 2 * float(result.cost), result.status != 0)


def find_multistart_minima(
    problem: LeastSquaresProblem,
    start: Vector,
    options: MultistartOptions,
    is_identified_minimum: Callable[[Vector], bool],
    rng: np.random.Generator,
) -> list[LeastSquaresMinimum]:
    """Return minima from `start` (p,), profile scans and random starts, with the best first."""
    first = minimize_gauss_newton(problem, start)
    minima = _MinimaArchive(problem, start, [first], np.zeros(start.size, dtype=bool))
    _search_profiles(minima, options, [start])
    scanned = minima.select_best()[0]
    # Random starts seldom agree on a multimodal problem, which the profiles have covered.
    is_covered = minima.is_multimodal.any() and is_identified_minimum(scanned.x)
    for attempt in range(1, options.max_starts_after_scan if is_covered else options.max_starts):
        best = minima.select_best()
        has_consensus = len(best) >= options.required_hits
        if has_consensus and is_identified_minimum(best[0].x):
            break
        # Starts that agree on an unidentified point may all lie on one plateau.
        is_far = attempt % 4 == 3 or (has_consensus and attempt % 4 > 0)
        point = start if attempt == 1 else _sample_start_point(problem, start, rng, is_far=is_far)
        is_odd = attempt % 2 == 1
        result = _minimize_coarse_to_fine(problem, point, best[0].cost, scale_by_jacobian=is_odd)
        minima.entries.append(result)
    if minima.select_best()[0].cost < _RESCAN_RATIO * scanned.cost:
        _search_profiles(minima, options, [])
    result = minima.select_best()[0]
    if minima.is_multimodal.any() and not result.converged:
        result = minimize_gauss_newton(problem, result.x)
    return [result, *minima.entries]


@dataclass(frozen=True)
class _MinimaArchive:
    problem: LeastSquaresProblem
    start: Vector
    entries: list[LeastSquaresMinimum]
    is_multimodal: Array  # For each parameter, according to its profile.

    def select_best(self) -> list[LeastSquaresMinimum]:
        """Return the minima of least cost; among aliases, the nearest to `start` is first."""
        lowest = min(self.entries, key=lambda minimum: minimum.cost)
        rtol = max(1e-9, 100 * self.problem.tolerance)
        max_cost = lowest.cost * (1 + rtol) + self.problem.noise_cost
        equal = [m for m in self.entries if m.cost <= max_cost or self._is_nearer_alias(m, lowest)]
        return sorted(equal, key=lambda minimum: self._rank_point(minimum.x))

    def _rank_point(self, x: Vector) -> tuple[float, int, float]:
        distances = measure_log_distance(x, self.start, self.problem.scale)
        return (
            round(float(distances[self.is_multimodal].sum()), 2),
            int(np.count_nonzero(x * self.start < 0)),
            round(float((np.abs(x - self.start) / self.problem.scale).sum()), 2),
        )

    def _is_nearer_alias(self, minimum: LeastSquaresMinimum, lowest: LeastSquaresMinimum) -> bool:
        """Test whether `minimum` is a separate mode with the same fitted values as `lowest`.

        With rounded sampling times, noise can favour any alias of a frequency by a few variances.
        """
        problem = self.problem
        if not (
            minimum.converged
            and minimum.cost <= lowest.cost * (1 + _ALIAS_VARIANCES / problem.row_count)
            and self._rank_point(minimum.x)[0] < self._rank_point(lowest.x)[0]
        ):
            return False
        points = [minimum.x, lowest.x, minimum.x + _BARRIER_POSITION * (lowest.x - minimum.x)]
        residuals, other, barrier = problem.residual_batch(np.array(points))
        barrier_height = np.linalg.norm(barrier - other)
        return bool(np.linalg.norm(residuals - other) < _ALIAS_BARRIER_RATIO * barrier_height)


def _minimize_coarse_to_fine(
    problem: LeastSquaresProblem,
    start: Vector,
    best_cost: float,
    *,
    scale_by_jacobian: bool = False,
) -> LeastSquaresMinimum:
    """Descend to a loose tolerance, and on to the full one if the cost is near `best_cost`."""
    coarse = _coarsen_tolerance(problem)
    result = minimize_gauss_newton(coarse, start, scale_by_jacobian=scale_by_jacobian)
    if (
        result.cost
        < best_cost * (_REFINEMENT_RATIO if result.converged else 1) + problem.noise_cost
    ):
        return minimize_gauss_newton(problem, result.x)
    return result


def _coarsen_tolerance(
    problem: LeastSquaresProblem, max_steps: int = _COARSE_MAX_STEPS
) -> LeastSquaresProblem:
    return replace(
        problem,
        max_steps=min(problem.max_steps, max_steps),
        tolerance=max(problem.tolerance, _COARSE_TOLERANCE),
    )


def _search_profiles(
    minima: _MinimaArchive, options: MultistartOptions, centers: list[Vector]
) -> None:
    """Add to `minima` from scans through `centers`, then through each much better point."""
    problem, start = minima.problem, minima.start
    scanner = ProfileScanner(
        problem.residual_batch,
        start,
        problem.low,
        problem.high,
        problem.scale,
        np.sqrt(problem.noise_cost),
        options.max_scan_points,
    )
    scanned_cost = np.inf
    for _ in range(_MAX_SCANS if options.max_scan_points else 0):
        best = minima.select_best()[0]
        if not options.scans_good_fits and best.cost < problem.poor_fit_cost:
            break
        if centers:
            center = centers.pop()
        elif best.cost < _RESCAN_RATIO * scanned_cost:
            center, scanned_cost = best.x, best.cost
        else:
            break
        with np.errstate(all="ignore"):
            scan = scanner.find_starts(center)
        minima.is_multimodal[scan.is_multimodal] = True
        for point in scan.starts:
            projected = _minimize_subspace(problem, point, scan.is_linear, start)
            result = minimize_gauss_newton(_coarsen_tolerance(problem, _PROFILE_STEPS), projected)
            min_cost = min(minimum.cost for minimum in minima.entries)
            ratio = _REFINEMENT_RATIO + _ALIAS_VARIANCES / problem.row_count
            if result.cost <= min_cost * ratio + problem.noise_cost:
                max_steps = min(problem.max_steps, _COARSE_MAX_STEPS)
                result = minimize_gauss_newton(replace(problem, max_steps=max_steps), result.x)
            minima.entries.append(result)


def _minimize_subspace(
    problem: LeastSquaresProblem, x: Vector, is_free: Array, start: Vector
) -> Vector:
    """Minimise over the `is_free` parameters, with the signs of `start` if the cost is equal."""
    if not is_free.any():
        return x

    def embed_free_parameters(values: Vector) -> Vector:
        point = x.copy()
        point[is_free] = values
        return point

    subproblem = replace(
        problem,
        tolerance=max(problem.tolerance, 1e-9),
        max_steps=min(problem.max_steps, 2 * _PROFILE_STEPS),
        residuals=lambda values: problem.residuals(embed_free_parameters(values)),
        jacobian=lambda values: problem.jacobian(embed_free_parameters(values))[:, is_free],
        low=problem.low[is_free],
        high=problem.high[is_free],
        scale=problem.scale[is_free],
    )
    result = minimize_gauss_newton(subproblem, x[is_free], scale_by_jacobian=True)
    free_start = start[is_free]
    # A negative amplitude is equivalent to a positive one with the phase shifted by π.
    for index in np.flatnonzero((result.x * free_start < 0) & (free_start > 0)):
        low, guess = subproblem.low.copy(), free_start.copy()
        low[index], guess[index] = 0, min(-result.x[index], subproblem.high[index])
        mirrored = minimize_gauss_newton(replace(subproblem, low=low), guess)
        if mirrored.cost <= result.cost * (1 + 1e-4):
            return embed_free_parameters(mirrored.x)
    return embed_free_parameters(result.x)


def _sample_start_point(
    problem: LeastSquaresProblem, start: Vector, rng: np.random.Generator, *, is_far: bool
) -> Vector:
    """Draw a start: within finite bounds, otherwise between 0.01 and 10 times `start`.

    With `is_far`, some parameters change by many orders of magnitude, as after a unit error.
    """
    base_point = np.where(start != 0, start, problem.scale * rng.choice([-1, 1], start.size))
    point = base_point * 10 ** (rng.uniform(-2, 1, start.size) * rng.uniform(0.2, 1))
    is_bounded = np.isfinite(problem.high - problem.low)
    point[is_bounded] = rng.uniform(problem.low[is_bounded], problem.high[is_bounded])
    is_wide = is_bounded & (problem.low > 0) & (problem.high > 100 * problem.low)
    log_low, log_high = np.log(problem.low[is_wide]), np.log(problem.high[is_wide])
    point[is_wide] = np.exp(rng.uniform(log_low, log_high))
    if is_far:
        far_point = base_point * 10 ** rng.uniform(-10, np.where(is_bounded, 0, 7))
        is_perturbed = rng.random(start.size) < 1.5 / start.size
        is_perturbed &= (far_point > problem.low) & (far_point < problem.high)
        point = np.where(is_perturbed, far_point, point)
    return np.where((point > problem.low) & (point < problem.high), point, start)
