"""System FORM: a condition with `and` and `or` as a union of polyhedra in standard normal space.

The condition is expanded into minimal cut sets. The active components of a cut set are linearised
at each of its joint design points. An inactive component bounds the probability too, so it is
linearised at the points of its own limit state that are nearest to the joint design point.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.reliability.cutting_planes import linearize_limit_state
from numeth_cli.algorithms.reliability.design_points import (
    DesignPointSearchResult,
    compute_misclassified_fraction,
    find_design_points,
)
from numeth_cli.algorithms.reliability.form_sorm import Boundary, IntersectionTerm, build_polyhedra
from numeth_cli.algorithms.reliability.limit_state import (
    BudgetExhaustedError,
    LimitState,
    LimitStateFunction,
)
from numeth_cli.algorithms.reliability.surface import DesignPoint, LimitStateSurface
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import RunError

type MarginFunction = Callable[[Mapping[str, Any], int], Vector]
"""Maps the model's inputs and outputs by name, and the point count n, to margins (n,)."""

_ACTIVE_DISTANCE = 0.02  # from the joint design point to an active component's limit state
_ZERO_MARGIN = 1e-9
_MULTIPLIER_RCOND = 1e-3  # Nearly parallel normals share one Lagrange multiplier.


@dataclass(frozen=True)
class SystemFormSearch:
    """`bind` turns a function of the model's inputs and outputs into a function of u."""

    g: LimitState
    bind: Callable[[MarginFunction], LimitStateFunction]
    rng: np.random.Generator
    probe_count: int

    def linearize_cut_sets(
        self, cut_sets: Sequence[Sequence[MarginFunction]], *, origin_fails: bool
    ) -> tuple[DesignPointSearchResult, list[IntersectionTerm]]:
        """Return the joint design points, nearest first, and the term of each."""
        searches: list[DesignPointSearchResult] = []
        terms: list[IntersectionTerm] = []
        try:
            for index, components in enumerate(cut_sets):
                search_count = len(cut_sets) - index + len(components) - 1
                search = self._find_joint_points(components, self.g.remaining_calls // search_count)
                cut_set_terms = [
                    self._linearize_cut_set(components, point) for point in search.points
                ]
                polyhedra = [region for term in cut_set_terms for region in build_polyhedra(term)]
                fraction = compute_misclassified_fraction(
                    polyhedra, search.probes, search.crossing_mask
                )
                searches.append(replace(search, misclassified_fraction=fraction))
                terms += cut_set_terms
        except BudgetExhaustedError:
            raise RunError(
                f"max_evaluations = {self.g.budget:,} is too small to linearise every comparison "
                "in `failure`; raise it"
            ) from None
        terms.sort(key=lambda term: term[0].point.distance)
        unconverged_points = np.vstack([search.unconverged_points for search in searches])
        merged = replace(
            max(searches, key=lambda search: search.misclassified_fraction),
            origin_fails=origin_fails,
            points=tuple(term[0].point for term in terms),
            unconverged_points=unconverged_points[np.argsort(norm(unconverged_points, axis=1))],
            is_exhaustive=all(search.is_exhaustive for search in searches),
        )
        return merged, terms

    def _find_joint_points(
        self, components: Sequence[MarginFunction], max_calls: int
    ) -> DesignPointSearchResult:
        origin = np.zeros(self.g.dimension)
        intersection = self._translate_limit_state(
            lambda values, n: np.max([margin(values, n) for margin in components], axis=0), origin
        )
        if not intersection.try_evaluate(origin[None])[0] <= _ZERO_MARGIN:
            return find_design_points(intersection, self.rng, self.probe_count, max_calls)
        # The origin is on the limit state, so it is the design point. Its planes are found later.
        no_points = np.empty((0, origin.size))
        point = DesignPoint(origin, no_points, np.empty(0))
        return DesignPointSearchResult(
            False, (point,), no_points, 0.0, True, 0.0, no_points, np.empty(0, bool)
        )

    def _linearize_cut_set(
        self, components: Sequence[MarginFunction], point: DesignPoint
    ) -> IntersectionTerm:
        origin = np.zeros(self.g.dimension)
        if len(components) == 1 and point.offsets.size:
            h = self._translate_limit_state(components[0], origin).try_evaluate
            return (Boundary(point, origin, None if point.is_corner else h),)
        active: list[MarginFunction] = []
        planes: list[tuple[Vector, float, float]] = []
        inactive: list[Boundary] = []
        for component in components:
            h = self._translate_limit_state(component, origin).try_evaluate
            value = float(h(point.u[None])[0])
            surface = LimitStateSurface(h, point.u, value, coarse=False)
            gradient = surface.compute_gradient(point.u, value)
            tolerance = max(_ACTIVE_DISTANCE, 2 * surface.distance_tolerance)
            if gradient is not None and -value < tolerance * norm(gradient):
                active.append(component)
                normal, offset = linearize_limit_state(point.u, value, gradient)
                planes.append((normal, offset, float(norm(gradient))))
            elif value < 0:
                inactive += self._linearize_inactive(component, point.u)
        if len(active) < max(point.offsets.size, 1):  # A component has a kink at the point.
            if not point.offsets.size:
                raise RunError("`failure` has no gradient at the medians; use method: auto")
            return (Boundary(point, origin, None), *inactive)
        normals, offsets, slopes = map(np.array, zip(*planes, strict=True))
        joint = DesignPoint(point.u, normals, offsets)
        if joint.is_corner and not point.u.any():
            return (Boundary(joint, origin, None), *inactive)
        # The curvatures are those of the Lagrangian Σ λᵢ gᵢ/|∇gᵢ|, where u = Σ λᵢ normalᵢ.
        weights = np.linalg.lstsq(normals.T, joint.direction, rcond=_MULTIPLIER_RCOND)[0] / slopes
        lagrangian = self._translate_limit_state(
            lambda values, n: weights @ np.array([margin(values, n) for margin in active]), origin
        )
        return (Boundary(joint, origin, lagrangian.try_evaluate), *inactive)

    def _linearize_inactive(self, component: MarginFunction, centre: Vector) -> list[Boundary]:
        """Return the boundaries of the regions around `centre` where `component` does not hold."""
        translated = self._translate_limit_state(component, centre)
        search = find_design_points(
            translated, self.rng, self.probe_count, self.g.remaining_calls / 2
        )
        if not search.points and len(search.unconverged_points):
            raise RunError(
                "a comparison in `failure` has no design point: it has steps, noise or too few "
                "digits; use method: auto"
            )
        if not search.points and not search.is_exhaustive:
            raise BudgetExhaustedError

        def invert_margin(u: Matrix) -> Vector:
            return -translated.try_evaluate(u)

        return [
            Boundary(point, centre, None if point.is_corner else invert_margin, is_excluded=True)
            for point in search.points
        ]

    def _translate_limit_state(self, function: MarginFunction, centre: Vector) -> LimitState:
        """Return the limit state v -> function(centre + v), which draws on the budget of `g`."""
        probe = partial(self.g.try_evaluate, mode=self.bind(function))
        g = self.g
        return LimitState(
            lambda v, _: probe(centre + v), g.dimension, g.remaining_calls, g.is_inexpensive
        )
