"""The search for all design points: from the origin, then from failures that none covers.

Points drawn from N(0, s²I) cross a plane at distance β with probability Φ(-β/s), in any dimension.
A few hundred such probes therefore reveal failure modes to which no gradient leads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.reliability.hlrf import find_design_point, run_steepest_descent
from numeth_cli.algorithms.reliability.limit_state import LimitState, LimitStateFunction
from numeth_cli.algorithms.reliability.probes import ProbeSampler
from numeth_cli.algorithms.reliability.surface import (
    DesignPoint,
    LimitStateSurface,
    bracket_limit_state,
)
from numeth_cli.algorithms.reliability.tuning import LOW_DIMENSION
from numeth_cli.arrays import Array, Matrix, Vector

MAX_MISCLASSIFIED_FRACTION = 0.75  # Above this, the tangent planes do not describe the failures.
_MAX_UNCOVERED_FRACTION = 0.4
_MAX_COVERED_DIMENSION = 3  # Up to this, a proposal's wide component covers every direction.
_MAX_DISTINCT_MODES = 16  # With more, a probe in a new mode also lies in a known one.
_COMPARABLE_DISTANCE = 0.3  # An unconverged point within β plus this is as important as the first.
_MAX_SQUARED_DISTANCE_EXCESS = 12  # Over β²; the density there is e⁻⁶ times the highest.
_INITIAL_PROBE_SCALES = (1.5, 2.5, 4.0, 6.0)
_COVERAGE_TOLERANCE = 0.1
_ORIGIN_BUDGET_FRACTION = 0.6  # A coarse search leaves the rest to the probes.
# The saddle test moves a point by this step towards a nearer one, at a constant distance.
_SADDLE_STEP, _MIN_SADDLE_OFFSET, _DISTANCE_TOLERANCE = 0.3, 0.01, 1e-3
_LENGTH_PENALTY = 0.01  # Breaks ties between candidates in favour of the nearer.
_SAME_DIRECTION_COSINE = 0.98
_LOW_SLOPE_RATIO = 0.6  # To the median of margin / distance, for a probe near a small region.
_DESCENT_CALLS, _DESCENT_CALLS_PER_DIMENSION = 200, 16
# An unconverged point is new if it is this far from the others, and at most this much further out.
_NEW_POINT_SEPARATION, _NEW_POINT_EXCESS = 2, 0.5
_REDUCTION_FACTORS, _MIN_REDUCED_COORDINATE = (0.0, 0.5, 0.8), 0.2


@dataclass(frozen=True)
class DesignPointSearchResult:
    """The region beyond the limit state, as seen from the origin."""

    origin_fails: bool
    points: tuple[DesignPoint, ...]  # nearest first
    # Points beyond the limit state, nearest first, from which no search reached a design point.
    unconverged_points: Matrix
    # The fraction of the probes beyond the limit state that no tangent plane covers.
    uncovered_fraction: float
    # Whether the search ended for lack of new points rather than at a limit.
    is_exhaustive: bool
    # The fraction of the probes, beyond the limit state or the planes, on which the two disagree.
    misclassified_fraction: float
    probes: Matrix
    crossing_mask: Array  # whether each probe is beyond the limit state

    @property
    def is_empty(self) -> bool:
        return not (self.points or len(self.unconverged_points))

    @property
    def is_nonlinear(self) -> bool:
        """Whether the tangent planes fit too badly for a proposal to be based on them alone."""
        return self.probes.shape[1] > _MAX_COVERED_DIMENSION and (
            self.uncovered_fraction > _MAX_UNCOVERED_FRACTION
            or self.misclassified_fraction > MAX_MISCLASSIFIED_FRACTION
        )

    @property
    def may_be_incomplete(self) -> bool:
        """Whether there may be a failure mode that importance sampling would not reach."""
        if (d := self.probes.shape[1]) <= _MAX_COVERED_DIMENSION:
            return False
        if not self.is_exhaustive or not 0 < len(self.points) < _MAX_DISTINCT_MODES:
            return True
        radius = self.points[0].distance + _COMPARABLE_DISTANCE
        if any(norm(u) < radius for u in self.unconverged_points):
            return True
        return self.uncovered_fraction > (_MAX_UNCOVERED_FRACTION if d <= LOW_DIMENSION else 0)


def find_design_points(
    g: LimitState,
    rng: np.random.Generator,
    probe_count: int,
    max_evaluations: float,
    *,
    coarse: bool = False,
    failures: Matrix | None = None,
) -> DesignPointSearchResult:
    """Return the design points of FORM, by HL-RF from the origin and from uncovered probes.

    `failures` (n, d) are known failing points. `coarse` tolerances suffice to centre a proposal.
    """
    search = _DesignPointSearch(g, rng, coarse=coarse)
    with g.with_budget(max_evaluations):
        search.search_from_origin()
        search.search_from_probes(probe_count, failures)
    with g.with_budget(len(search.points)):
        search.drop_saddles()
    return search.build_result()


def compute_misclassified_fraction(
    regions: Sequence[DesignPoint], probes: Matrix, beyond: Array
) -> float:
    """Return the fraction of the probes in `regions` or `beyond` that are not in both."""
    predicted = np.any([region.contains_points(probes) for region in regions], axis=0)
    return float((predicted != beyond).sum() / ((predicted | beyond).sum() or 1))


class _DesignPointSearch:
    def __init__(self, g: LimitState, rng: np.random.Generator, *, coarse: bool) -> None:
        self.g, self.rng, self.coarse = g, rng, coarse
        self.sign = 1.0
        self.points: list[DesignPoint] = []
        self.unconverged_points: list[Vector] = []
        self.probes: Matrix = np.empty((0, g.dimension))
        self.values: Vector = np.empty(0)
        self.searched_directions: list[Vector] = []
        self.nearest: Vector | None = None  # The nearest uncovered failure of the current search.
        self.is_exhaustive = False
        self.is_budget_limited = False  # Whether the budget truncated a round of probes.
        self.modes: dict[int, LimitStateFunction] = {}  # By the id of each mode's design point.

    def evaluate_margin(self, u: Matrix) -> Vector:
        """Return g, with the sign that is positive at the origin, and update `nearest`."""
        values = self.sign * self.g.try_evaluate(u)
        beyond = u[self._is_beyond(values)]
        if len(beyond) and len(beyond := beyond[~self._is_covered(beyond)]):
            if self.nearest is not None:
                beyond = np.vstack([beyond, self.nearest])
            self.nearest = beyond[np.argmin(norm(beyond, axis=1))]
        return values

    def search_from_origin(self) -> None:
        origin = np.zeros(self.g.dimension)
        value = self.g.try_evaluate(origin[None])
        self.sign = -1.0 if value[0] <= 0 else 1.0
        fraction = _ORIGIN_BUDGET_FRACTION if self.coarse else 1
        with self.g.with_budget(self.g.remaining_calls * fraction):
            for mode in self.g.modes if self.sign > 0 else ():
                self._search_mode(mode)
            self._search_from_point(origin, self.sign * float(value[0]))
            if not self.points and not self.unconverged_points:
                # A symmetry may have made the gradient vanish at the origin alone.
                offset = self.rng.standard_normal(origin.size) / sqrt(origin.size)
                self._search_from_point(offset, self.evaluate_margin(offset[None])[0])
        if self.nearest is not None and not self.points:
            self.unconverged_points.append(self.nearest)

    def search_from_probes(self, probe_count: int, failures: Matrix | None) -> None:
        """Probe in two rounds, so that the second can use what the first has found."""
        source = ProbeSampler(self.g.dimension, self.rng)
        for scale in _INITIAL_PROBE_SCALES:
            if self._get_min_distance() is not None:
                break
            count = self._clamp_to_budget(probe_count // 2)
            self._evaluate_probes(source.sample_scaled_normal(count, scale, 2 * scale + 1))
            if self.crossing_mask.any():
                self._search_candidates(self.probes[self.crossing_mask])
                break
        for _ in range(2):
            if (distance := self._get_min_distance()) is not None:
                count = self._clamp_to_budget(probe_count // 2)
                self._evaluate_probes(source.sample_ball(count, distance))
                self._search_candidates(self.probes[self.crossing_mask])
        if failures is not None and self.sign > 0:
            self._search_candidates(failures)
        for _ in range(self.g.preset.low_margin_searches):
            self._search_low_margin()
        has_budget = self.g.remaining_calls > 2 * self.g.dimension and not self.is_budget_limited
        self.is_exhaustive = has_budget and not self._is_full

    def drop_saddles(self) -> None:
        """Demote saddle points of the distance, to which a search along a symmetry axis leads."""
        self.points.sort(key=lambda point: point.distance)
        for point in self.points[:0:-1]:
            if not point.is_corner and self._is_saddle(point):
                self.points = [other for other in self.points if other is not point]
                self.unconverged_points.append(point.u)

    def _is_saddle(self, point: DesignPoint) -> bool:
        nearer = [p for p in self.points if p.distance < point.distance - _DISTANCE_TOLERANCE]
        if not nearer:
            return False
        other = max(nearer, key=lambda p: p.direction @ point.direction)
        offset = other.u - (other.u @ point.direction) * point.direction
        if norm(offset) <= _MIN_SADDLE_OFFSET:
            return False
        u = point.u + _SADDLE_STEP * offset / norm(offset)
        u *= point.offsets[0] / norm(u)
        return bool(self.sign * self.g.try_evaluate(u[None], self.modes.get(id(point)))[0] < 0)

    def build_result(self) -> DesignPointSearchResult:
        if self.nearest is not None and not self.is_exhaustive:
            self.unconverged_points.append(self.nearest)  # From the interrupted search.
        limit = (self._get_min_distance() or 0) ** 2 + _MAX_SQUARED_DISTANCE_EXCESS
        unconverged_points = sorted((u for u in self.unconverged_points if u @ u < limit), key=norm)
        uncovered = self.crossing_mask & ~self._is_covered(self.probes)
        return DesignPointSearchResult(
            origin_fails=self.sign < 0,
            points=tuple(sorted(self.points, key=lambda point: point.distance)),
            unconverged_points=np.array(unconverged_points).reshape(-1, self.g.dimension),
            uncovered_fraction=float(uncovered.sum() / max(self.crossing_mask.sum(), 1)),
            is_exhaustive=self.is_exhaustive,
            misclassified_fraction=compute_misclassified_fraction(
                self.points, self.probes, self.crossing_mask
            ),
            probes=self.probes,
            crossing_mask=self.crossing_mask,
        )

    @property
    def crossing_mask(self) -> Array:
        return self._is_beyond(self.values)

    @property
    def _is_full(self) -> bool:
        return len(self.points) >= self.g.preset.max_design_points

    def _is_beyond(self, values: Vector) -> Array:
        return values <= 0 if self.sign > 0 else values < 0

    def _get_min_distance(self) -> float | None:
        points = [point.u for point in self.points] + self.unconverged_points
        return min((float(norm(point)) for point in points), default=None)

    def _clamp_to_budget(self, count: int) -> int:
        self.is_budget_limited |= self.g.remaining_calls < count
        return min(count, self.g.remaining_calls // 2)

    def _evaluate_probes(self, probes: Matrix) -> None:
        if len(probes):
            values = self.sign * self.g.try_evaluate(probes)
            is_defined = ~np.isnan(values)
            self.probes = np.vstack([self.probes, probes[is_defined]])
            self.values = np.concatenate([self.values, values[is_defined]])

    def _is_covered(self, points: Matrix) -> Array:
        covered = np.zeros(len(points), bool)
        for point in self.points:
            covered |= point.contains_points(points, _COVERAGE_TOLERANCE)
        return covered

    def _search_candidates(self, candidates: Matrix) -> None:
        """Search from uncovered `candidates`, in the least explored direction first."""
        retries, origin = self.g.preset.max_failed_searches, np.zeros(self.g.dimension)
        while retries and not self._is_full:
            if not len(candidates := candidates[~self._is_covered(candidates)]):
                return
            lengths, cosines = norm(candidates, axis=1), np.zeros(len(candidates))
            if directions := [point.direction for point in self.points] + self.searched_directions:
                cosines = (candidates @ np.array(directions).T).max(axis=1) / lengths
            i = int(np.argmin(cosines + _LENGTH_PENALTY * lengths / sqrt(origin.size)))
            if cosines[i] > _SAME_DIRECTION_COSINE and lengths[i] > (self._get_min_distance() or 0):
                return
            self.searched_directions.append(candidates[i] / lengths[i])
            u = bracket_limit_state(self.evaluate_margin, origin, candidates[i])[1]
            value = self.evaluate_margin(u[None])[0]
            retries -= not self._search_from_point(u, value, candidates[i])
            candidates = np.delete(candidates, i, axis=0)

    def _search_low_margin(self) -> None:
        """Descend from a safe probe whose margin is low although it is far from every plane."""
        if not self.points or self._is_full:
            return
        distances = np.min([p.compute_signed_distance(self.probes) for p in self.points], axis=0)
        rows = np.flatnonzero((distances > 1) & ~self.crossing_mask & np.isfinite(self.values))
        slopes = self.values[rows] / distances[rows]
        if rows.size and slopes.min() < _LOW_SLOPE_RATIO * np.median(slopes):
            row = rows[slopes.argmin()]
            u, value = self.probes[row], float(self.values[row])
            self.values[row] = np.inf  # Excludes the probe from later descents.
            with self.g.with_budget(_DESCENT_CALLS + _DESCENT_CALLS_PER_DIMENSION * u.size):
                surface = LimitStateSurface(self.evaluate_margin, u, value, coarse=self.coarse)
                if (interior_point := run_steepest_descent(surface, u, value)) is not None:
                    self._search_candidates(interior_point[None])

    def _search_mode(self, mode: LimitStateFunction) -> None:
        """Add the design point of `mode`, which matters even if it lies within another mode."""
        h, origin = partial(self.g.try_evaluate, mode=mode), np.zeros(self.g.dimension)
        value = float(h(origin[None])[0])
        surface = LimitStateSurface(h, origin, value, coarse=self.coarse)
        if point := find_design_point(surface, origin, value, (), None):
            self.points.append(point)
            self.modes[id(point)] = mode

    def _search_from_point(
        self, u: Vector, value: float, interior_point: Vector | None = None
    ) -> bool:
        """Search from `u`, and return whether a new point, converged or not, was found."""
        self.nearest = None if interior_point is None else u
        surface = LimitStateSurface(self.evaluate_margin, u, value, coarse=self.coarse)
        design_point = find_design_point(surface, u, value, self.points, interior_point)
        if design_point is not None and not any(design_point is point for point in self.points):
            self.points.append(design_point)
            self.nearest = None
            return True
        if self.nearest is None or (design_point is not None and interior_point is None):
            return False
        # The region exists, but has no usable gradient: a step, noise or a discrete input.
        self._reduce_coordinates(self.nearest)
        u, self.nearest = self.nearest, None
        is_new = all(
            norm(u - other) > _NEW_POINT_SEPARATION and norm(u) < norm(other) + _NEW_POINT_EXCESS
            for other in [point.u for point in self.points] + self.unconverged_points
        )
        self.unconverged_points.append(u)
        return is_new and len(self.unconverged_points) < self.g.preset.max_unconverged_points

    def _reduce_coordinates(self, u: Vector) -> None:
        """Move each coordinate of `nearest` towards zero while it stays an uncovered failure."""
        for factor in _REDUCTION_FACTORS if u.size <= LOW_DIMENSION else _REDUCTION_FACTORS[:1]:
            for j in np.flatnonzero(abs(u) > _MIN_REDUCED_COORDINATE):
                assert self.nearest is not None
                trial = self.nearest.copy()
                trial[j] *= factor
                self.evaluate_margin(trial[None])
