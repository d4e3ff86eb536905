"""The modes of an integrand |h(z)| φ(z) in standard normal space."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import scipy

from numeth_cli.algorithms.numerics.modes import Mode, refine_modes, search_modes_lbfgs
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.arrays import Matrix, Vector

_CANDIDATES_PER_START = 16
_SPREAD_SCALE, _MAX_SPREAD_VARIANCE = 1.5, 3  # The candidates' stds run from 0 to 1.5 √3.
# A sharp likelihood underflows except near its mode, so an inexpensive one gets more candidates.
_CANDIDATE_GROWTH, _MAX_CANDIDATE_ELEMENTS = 4, 2**22
_SEARCH_BOUND = 12.0  # In standard deviations; φ is below 1e-31 there.
_MAX_NEWTON_ITERATIONS = 10
_MIN_SEPARATION = 0.3  # In a mode's standard deviations; small, so that overlaps are reported.
_MAX_LOG_MASS_DEFICIT = 25
_OVERLAP_STD_COUNT, _OVERLAP_LOG_MASS_DIFFERENCE = 2.5, 7


def find_integrand_modes(
    function: Callable[[Matrix], Vector],
    dimension: int,
    start_count: int,
    rng: np.random.Generator,
    *,
    is_inexpensive: bool,
) -> list[Mode]:
    """Return the modes of |function| φ from `start_count` searches, by decreasing `log_mass`.

    `function` maps points (n, d) to (n,). A mode that is not smooth has the identity covariance.
    """

    def evaluate_log_integrand(z: Matrix) -> Vector:
        clipped = np.clip(z, -_SEARCH_BOUND, _SEARCH_BOUND)
        with np.errstate(divide="ignore"):
            values = np.log(np.abs(function(clipped))) - (z * z).sum(axis=1) / 2
        return np.where((clipped == z).all(axis=1), values, -np.inf)

    count = _CANDIDATES_PER_START * start_count
    max_count = _MAX_CANDIDATE_ELEMENTS / dimension if is_inexpensive else count
    while True:
        spread = np.linspace(0, _MAX_SPREAD_VARIANCE, count)[:, None] ** 0.5 * _SPREAD_SCALE
        z = scipy.special.ndtri(sample_sobol(count, dimension, rng)) * spread
        z = np.clip(z, -_SEARCH_BOUND, _SEARCH_BOUND)
        values = np.nan_to_num(evaluate_log_integrand(z), nan=-np.inf, neginf=-np.inf)
        count *= _CANDIDATE_GROWTH
        if np.isfinite(values).sum() >= start_count or count > max_count:
            break
    if not len(starts := _rank_start_points(z, values)[:start_count]):
        return []
    modes = search_modes_lbfgs(evaluate_log_integrand, starts, _SEARCH_BOUND)
    modes = refine_modes(
        evaluate_log_integrand,
        modes,
        _MAX_NEWTON_ITERATIONS,
        _MIN_SEPARATION,
        is_exact=is_inexpensive,
    )
    modes = [mode if mode.is_smooth else replace(mode, axes=np.eye(dimension)) for mode in modes]
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - _MAX_LOG_MASS_DEFICIT]


def _rank_start_points(points: Matrix, log_densities: Vector) -> Matrix:
    """Order the points by distance to any higher point, so that each basin is represented early."""
    points = points[np.argsort(-log_densities, kind="stable")[: np.isfinite(log_densities).sum()]]
    gaps = [((points[:i] - z) ** 2).sum(axis=1).min(initial=np.inf) for i, z in enumerate(points)]
    # The points are sparser far from the origin, so each gap is relative to the radius.
    return points[np.argsort(-np.array(gaps) / (1 + (points**2).sum(axis=1)), kind="stable")]


def has_overlapping_modes(modes: Sequence[Mode]) -> bool:
    """Return whether two modes of comparable mass overlap within `_OVERLAP_STD_COUNT` stds."""
    for a, b in combinations(modes, 2):
        width = sum(
            1 / np.linalg.norm(np.linalg.solve(m.axes.T, a.point - b.point)) for m in (a, b)
        )
        is_comparable = abs(a.log_mass - b.log_mass) < _OVERLAP_LOG_MASS_DIFFERENCE
        if _OVERLAP_STD_COUNT * width > 1 and is_comparable:
            return True
    return False
