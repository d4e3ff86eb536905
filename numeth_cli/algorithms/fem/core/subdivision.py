"""Adaptive quadrature of coefficients that vary within a cell.

Interval bounds reveal what lies between the quadrature points. A subcell's error is the difference
of two rules where its samples account for those bounds, and its volume times the bounds' width
where they do not. Subcells are cut exactly along jumps normal to an axis, and bisected otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import CellBlock, UnstructuredCellBlock
from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.elements import LagrangeElement
from numeth_cli.algorithms.fem.core.features import Feature
from numeth_cli.algorithms.fem.core.quadrature import build_gauss_rule
from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.core.subcells import SubcellBlock, Subcells
from numeth_cli.algorithms.fem.core.terms import AXES, WeakFormTerm
from numeth_cli.algorithms.fem.mesh.grid import Grid, reshape_along_axis
from numeth_cli.algorithms.fem.mesh.simplices import Mask, describe_point
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula
from numeth_cli.formula.intervals import Interval, compute_enclosure

_TOLERANCE = 1e-3  # on the summed error estimates, relative to ∫|f|
_PLAIN_TOLERANCE = 5e-3  # the same, for keeping the plain rule, which is smooth in t and parameters
_MAX_CANCELING_ERROR = 0.03  # the same, for the plain rule's errors summed without their signs
_MAX_ERROR_AT_LIMIT = 1e-2  # the same, once the subcell or pass limit is reached
_NEGLIGIBLE_FRACTION = 0.01  # of the tolerance, shared among the simplices that are not examined
_MARKING_RATIO = 8  # errors within this factor of the largest are refined in one pass
_MAX_SUBCELL_COUNT = 150_000
_MAX_PASS_COUNT = 150
_SMOOTH_VARIATION = 0.1  # a cell is resolved if f varies by less than this fraction of itself
_MAX_OVERESTIMATE = 15  # bounds wider than this multiple of the sampled range may hide a peak
# By dimension: the quadrature error along a curved jump, whose signs alternate, over its bound.
_JUMP_ERROR_RATIO = {1: 1.0, 2: 0.03, 3: 0.004}
_NEGLIGIBLE_TAIL = 1e-12  # of the largest value anywhere in space
_MIN_HIDDEN_HEIGHT = 0.5  # of a continuous peak that must be found, relative to the samples
_MAX_CORNER_OVERESTIMATE = 3  # as _MAX_OVERESTIMATE, for samples at the corners of the box
_MAX_FINITE = 1e100
_MAX_NONLINEARITY = 0.05  # in a resolved cell, relative to f there or to its mean
_MAX_WINDOW_OVERESTIMATE = 2  # of the bounds over a time window, relative to those at its ends
_WINDOW_FRACTIONS = (0.0, 0.38, 1.0)  # unequal gaps sample different positions within a cell
_MARGIN = 1e-12  # of the mesh's coordinates: a jump this near a cell's side lies on it


@dataclass(frozen=True)
class Subdivision:
    subcells: Subcells  # they fill their parents, which are numbered as cells or as term.facets
    relative_error: float
    location: Vector  # of the largest remaining error


def build_resolved_blocks(
    term: WeakFormTerm, features: Sequence[Feature], space: FunctionSpace, values: VariableValues
) -> list[CellBlock] | None:
    """Return blocks whose quadrature resolves `features`, or None if the plain blocks do."""
    subdivision = refine_simplices(term, features, space, values)
    if subdivision is None:
        return None
    if subdivision.relative_error > _MAX_ERROR_AT_LIMIT:
        raise SpecError(
            f"it varies too fast near {describe_point(subdivision.location)} to be integrated on "
            "this mesh; refine the mesh there, or give the feature a region of its own",
            term.key,
        )
    subcells, mesh = subdivision.subcells, space.mesh
    is_undivided = np.ones(mesh.n_cells if term.facets is None else term.facets.shape[1], bool)
    is_undivided[subcells.parents] = False
    if term.facets is None:
        is_undivided &= True if term.cells is None else term.cells
        blocks = space.build_cell_blocks(is_undivided) if is_undivided.any() else []
    else:
        blocks = space.build_facet_blocks(term.facets[:, is_undivided])
    element = _get_element(term, space)
    element = replace(element, rule=build_gauss_rule(element.dim, element.degree + 2))
    vertices = _get_vertices(term, space, subcells.parents)
    dofs = space.get_dofs(vertices)
    entries = space.defer_entry_indices(element, dofs)
    return [*blocks, SubcellBlock(element, mesh, vertices, dofs, entries, subcells=subcells)]


def refine_simplices(
    term: WeakFormTerm,
    features: Sequence[Feature],
    space: FunctionSpace,
    values: VariableValues,
    max_subcell_count: int = _MAX_SUBCELL_COUNT,
) -> Subdivision | None:
    """Subdivide those of the term's cells or facets on which a feature is not resolved."""
    if not features or _get_element(term, space).dim == 0:
        return None
    with np.errstate(all="ignore"):
        return _Subdivider(term, features, space, values).refine_subcells(max_subcell_count)


def is_resolved_during(
    term: WeakFormTerm,
    features: Sequence[Feature],
    space: FunctionSpace,
    values: VariableValues,
    window: tuple[float, float],
) -> bool:
    """Return whether the plain rule resolves moving `features` throughout a window of t.

    It must do so at three times, and the features' bounds over the whole window must be
    explained by those at its ends, so that no peak can appear in between.
    """
    if any(feature.steps for feature in features) or _get_element(term, space).dim == 0:
        return False
    with np.errstate(all="ignore"):
        subdividers = [
            _Subdivider(term, features, space, {**values, "t": t})
            for t in np.interp(_WINDOW_FRACTIONS, (0, 1), window)
        ]
        return subdividers[0].is_slowly_varying(*window) and all(
            subdivider.find_initial_subcells() is None for subdivider in subdividers
        )


def sample_formula(
    formula: Formula, corners: Array, barycentric: Matrix, values: VariableValues
) -> Matrix:
    """Return the values as (point, simplex), for `corners` as (axis, vertex, simplex)."""
    points = dict(zip(AXES, barycentric @ corners, strict=False))
    samples = np.asarray(formula({**values, **points}), dtype=float)
    return np.broadcast_to(samples, (len(barycentric), corners.shape[2]))


def _get_element(term: WeakFormTerm, space: FunctionSpace) -> LagrangeElement:
    return space.element if term.facets is None else space.facet_element


def _get_vertices(term: WeakFormTerm, space: FunctionSpace, simplices: Indices) -> Indices:
    facets = term.facets
    return space.mesh.get_cell_vertices(simplices) if facets is None else facets[:, simplices]


def _normalize_estimates(estimates: Array, other_integrals: Vector) -> tuple[Vector, Vector, float]:
    """Return each subcell's error and bound, and the net error, relative to ∫|f|."""
    scales = (other_integrals + estimates[0].sum(axis=1))[:, None] + np.finfo(float).tiny
    errors, bounds = np.minimum(estimates[1:3] / scales, _MAX_FINITE).max(axis=1)
    return errors, bounds, np.abs((estimates[3] / scales).sum(axis=1)).max()


class _Subdivider:
    def __init__(
        self,
        term: WeakFormTerm,
        features: Sequence[Feature],
        space: FunctionSpace,
        values: VariableValues,
    ) -> None:
        self._term, self._features, self._space, self._values = term, features, space, values
        self._element, mesh = _get_element(term, space), space.mesh
        # Boxes around the simplices. Those of one brick of a grid share a box.
        self._boxes: list[Interval]
        if term.facets is None and isinstance(mesh, Grid):
            self._shape = mesh.cell_shape
            self._boxes = [
                (reshape_along_axis(x[:-1], i, mesh.dim), reshape_along_axis(x[1:], i, mesh.dim))
                for i, x in enumerate(mesh.axes)
            ]
            self._volumes = np.ones(()) / len(mesh.corners)
            for low, high in self._boxes:
                self._volumes = self._volumes * (high - low)
        else:
            vertices = mesh.cells if term.facets is None else term.facets
            self._shape = vertices.shape[1:]
            self._boxes = [(x.min(axis=0), x.max(axis=0)) for x in mesh.get_coordinates(vertices)]
            block = UnstructuredCellBlock(self._element, mesh, vertices, vertices)
            self._volumes = block.straight_volume
        self._extents = [(float(low.min()), float(high.max())) for low, high in self._boxes]
        self._margins = [_MARGIN * max(-low, high) for low, high in self._extents]
        self._weights = self._volumes
        if self._element.axisymmetric:
            self._weights = self._weights * sum(self._boxes[0]) / 2
        if term.cells is not None:
            self._weights = self._weights * term.cells.reshape(self._shape)

    def is_slowly_varying(self, start: float, end: float) -> bool:
        """Return whether the bounds over [start, end] are hardly wider than those at its ends."""
        shape = (3,) + (1,) * self._weights.ndim
        times = np.reshape([start, end, start], shape), np.reshape([start, end, end], shape)
        ranges = self._contract_boxes(self._boxes) | {"t": times}
        for feature in (f for f in self._features if "t" in f.formula.names):
            low, high = compute_enclosure(feature.formula, self._values, ranges)
            width, magnitude = high - low, np.maximum(np.maximum(low, -high), 0)
            excess = np.maximum(width[2] - _MAX_WINDOW_OVERESTIMATE * width[:2].max(axis=0), 0)
            integral = min((m * self._weights).sum() for m in magnitude[:2])
            if not (excess * self._weights).sum() < _TOLERANCE * integral:
                return False
        return True

    def find_initial_subcells(self) -> tuple[Subcells, Array, Vector] | None:
        """Return the unresolved simplices, their estimates and ∫|f| over the rest, or None."""
        parents, resolved_integrals = self._find_unresolved_simplices()
        if parents.size == 0:
            return None
        corners = self._space.mesh.get_coordinates(_get_vertices(self._term, self._space, parents))
        subcells = Subcells.from_simplices(parents, corners)
        estimates = self._estimate_integrals(subcells)
        errors, bounds, net_error = _normalize_estimates(estimates, resolved_integrals)
        # On a smooth feature wider than a cell, neighbouring errors cancel.
        if errors.sum() <= _MAX_CANCELING_ERROR and net_error + bounds.sum() <= _PLAIN_TOLERANCE:
            return None
        return subcells, estimates, resolved_integrals

    def refine_subcells(self, max_subcell_count: int) -> Subdivision | None:
        if (initial := self.find_initial_subcells()) is None:
            return None
        subcells, estimates, resolved_integrals = initial
        jumps, max_subcell_count = self._locate_jumps(), max_subcell_count + subcells.parents.size
        for _ in range(_MAX_PASS_COUNT):
            errors, bounds, _ = _normalize_estimates(estimates, resolved_integrals)
            error = float(errors.sum())
            location = subcells.corners[..., errors.argmax()].mean(axis=1)
            planes = self._find_jump_planes(subcells, jumps)
            is_marked = np.isfinite(planes).any(axis=0) & (bounds > 0)
            if not is_marked.any():
                is_marked = bounds > _TOLERANCE
                if error > _TOLERANCE:
                    threshold = max(_TOLERANCE / (errors > 0).sum(), errors.max() / _MARKING_RATIO)
                    is_marked |= errors >= threshold
            if not is_marked.any():
                break
            if subcells.parents.size + is_marked.sum() > max_subcell_count:
                error = max(error, float(bounds.max()))
                break
            halves = self._split_subcells(subcells.select_subset(is_marked), planes[:, is_marked])
            subcells = Subcells.concatenate_parts(subcells.select_subset(~is_marked), halves)
            new_estimates = self._estimate_integrals(halves)
            estimates = np.concatenate([estimates[..., ~is_marked], new_estimates], axis=-1)
        subcells = subcells.select_subset(subcells.fractions < 1)
        return Subdivision(subcells, error, location) if subcells.parents.size else None

    def _contract_boxes(self, boxes: Sequence[Interval]) -> dict[str, Interval]:
        ranges = {}
        for name, (low, high), margin in zip(AXES, boxes, self._margins, strict=False):
            inset = np.minimum(margin, (high - low) / 2)
            ranges[name] = low + inset, high - inset
        return ranges

    def _find_unresolved_simplices(self) -> tuple[Indices, Vector]:
        """Return the simplices that may be unresolved, and lower bounds on ∫|f| over the rest."""
        ranges, weights = self._contract_boxes(self._boxes), self._weights
        multiplicity = np.prod(self._shape) / weights.size
        is_candidate, lower_bounds = np.zeros(weights.shape, dtype=bool), []
        for feature in self._features:
            low, high = compute_enclosure(feature.formula, self._values, ranges)
            width, min_magnitude = high - low, np.maximum(np.maximum(low, -high), 0)
            lower_bounds.append(np.nan_to_num(min_magnitude * weights, posinf=0.0))
            is_rough = width > _SMOOTH_VARIATION * min_magnitude
            bounds = np.where(is_rough & (weights > 0), width * weights, 0.0)
            error_budget = _TOLERANCE * lower_bounds[-1].sum()
            if bounds.sum() > error_budget and not self._is_tail(feature, np.maximum(high, -low)):
                mean = lower_bounds[-1].sum() / weights.sum()
                bounds = np.where(self._is_nearly_linear(feature, ranges, width, mean), 0.0, bounds)
                is_candidate |= bounds > _NEGLIGIBLE_FRACTION * error_budget / bounds.size
        if not is_candidate.any():
            return np.empty(0, dtype=np.intp), np.empty(0)
        integrals = multiplicity * np.array([x[~is_candidate].sum() for x in lower_bounds])
        return np.flatnonzero(np.broadcast_to(is_candidate, self._shape)), integrals

    def _is_nearly_linear(
        self, feature: Feature, ranges: Mapping[str, Interval], width: Array, mean: float
    ) -> Mask:
        """Whether each box's corner values account for its bounds, and for an interior value."""
        fractions = (0.4, 0.6)  # off centre, where an antisymmetric front would look linear
        interior = {name: fractions[0] * a + fractions[1] * b for name, (a, b) in ranges.items()}
        value = np.asarray(feature.formula({**self._values, **interior}), dtype=float)
        lowest = highest = value
        interpolated = 0.0
        for ends in product((0, 1), repeat=len(ranges)):
            corner = {name: ranges[name][end] for name, end in zip(ranges, ends, strict=True)}
            sample = feature.formula({**self._values, **corner})
            interpolated = interpolated + prod(fractions[end] for end in ends) * sample
            lowest, highest = np.minimum(lowest, sample), np.maximum(highest, sample)
        return (
            (np.abs(value - interpolated) <= _MAX_NONLINEARITY * np.maximum(np.abs(value), mean))
            & (width <= _MAX_CORNER_OVERESTIMATE * (highest - lowest))
            & ~feature.detect_jumps(self._values, ranges)
        )

    def _is_tail(self, feature: Feature, magnitudes: Array) -> bool:
        """Whether the mesh meets only the far tail of a peak that lies outside it."""
        unbounded_ranges = dict.fromkeys(AXES, (-np.inf, np.inf))
        peak = np.abs(compute_enclosure(feature.formula, self._values, unbounded_ranges)).max()
        return bool(np.isfinite(peak) and np.max(magnitudes) < _NEGLIGIBLE_TAIL * peak)

    def _estimate_integrals(self, subcells: Subcells) -> Array:
        """Return ∫|f|, its error, a bound on what samples miss, and the two rules' difference.

        The shape is (4, feature, subcell).
        """
        corners, element, values = subcells.corners, self._element, self._values
        ranges = self._contract_boxes([(x.min(axis=0), x.max(axis=0)) for x in corners])
        point_count = element.degree + (3 if element.dim == 1 else 2)
        fine, coarse = build_gauss_rule(element.dim, point_count), element.rule
        points = np.vstack([fine.points, coarse.points])
        radii = points @ corners[0] if element.axisymmetric else np.ones((1, 1))
        volumes = self._volumes.ravel()[subcells.parents % self._volumes.size] * subcells.fractions
        rules = np.concatenate([fine.weights, -coarse.weights])
        estimates = []
        for feature in self._features:
            samples = sample_formula(feature.formula, corners, points, values)
            samples = np.where(np.isfinite(samples), samples, 0.0)  # assembly reports these
            low, high = compute_enclosure(feature.formula, values, ranges)
            sampled_width = np.ptp(samples, axis=0)
            # At a pole the bounds carry no information, so the sampled range replaces them.
            unbounded_width = sampled_width if feature.may_have_pole else _MAX_FINITE
            width = np.where(high - low < _MAX_FINITE, high - low, unbounded_width)
            has_jump = feature.detect_jumps(values, ranges)
            is_undersampled = (width > _MAX_OVERESTIMATE * sampled_width) & (
                width > _MIN_HIDDEN_HEIGHT * np.abs(samples).max(axis=0)
            )
            bound = np.where(has_jump | is_undersampled, width * radii.mean(axis=0), 0.0)
            integrand = samples * radii
            error = np.where(
                has_jump, _JUMP_ERROR_RATIO[element.dim] * bound, np.abs(rules @ integrand) + bound
            )
            integral = fine.weights @ np.abs(integrand[: fine.weights.size])
            estimates.append(np.array([integral, error, bound, rules @ integrand]) * volumes)
        return np.stack(estimates, axis=1)

    def _locate_jumps(self) -> list[Vector]:
        return [
            np.unique(np.hstack([f.locate_jumps(x, *extent, self._values) for f in self._features]))
            for x, extent in zip(AXES, self._extents, strict=False)
        ]

    def _find_layer_normals(self, subcells: Subcells) -> Mask:
        """Return, as (axis, subcell), whether the features vary along that axis almost alone."""
        ranges = self._contract_boxes([(x.min(axis=0), x.max(axis=0)) for x in subcells.corners])
        is_normal = np.ones((len(ranges), subcells.parents.size), dtype=bool)
        for feature in self._features:
            low, high = compute_enclosure(feature.formula, self._values, ranges)
            for row, (name, (start, end)) in zip(is_normal, ranges.items(), strict=True):
                if feature.formula.names.intersection(AXES) == {name}:
                    continue
                # Fix this axis at either end: the variation left is due to the other axes.
                (low_a, high_a), (low_b, high_b) = (
                    compute_enclosure(feature.formula, self._values, ranges | {name: (x, x)})
                    for x in (start, end)
                )
                row &= np.maximum(high_a - low_a, high_b - low_b) < (high - low) / 2
                row &= np.maximum(high_a, high_b) - np.minimum(low_a, low_b) > (high - low) / 2
                row &= ~feature.detect_jumps(self._values, ranges)
        return is_normal & (is_normal.sum(axis=0) == 1)

    def _find_jump_planes(self, subcells: Subcells, jumps: Sequence[Vector]) -> Matrix:
        """Return a jump's coordinate inside each subcell as (axis, subcell), or NaN."""
        planes = np.full(subcells.corners.shape[::2], np.nan)
        for row, x, at, margin in zip(planes, subcells.corners, jumps, self._margins, strict=True):
            first = np.searchsorted(at, x.min(axis=0) + margin / 2)
            last = np.searchsorted(at, x.max(axis=0) - margin / 2)
            row[first < last] = at[(first + last)[first < last] // 2]
        return planes

    def _split_subcells(self, subcells: Subcells, jump_planes: Matrix) -> Subcells:
        """Cut along a jump, or else parallel to a layer, or else bisect the longest edge."""
        names = frozenset().union(*(feature.formula.names for feature in self._features))
        is_used = np.array([[name in names] for name in AXES[: len(jump_planes)]], dtype=float)
        edges, positions = subcells.find_longest_edges(is_used), np.full(subcells.parents.size, 0.5)
        low, high = subcells.corners.min(axis=1), subcells.corners.max(axis=1)
        planes = jump_planes
        if np.isnan(planes).all():
            # Binary fractions give neighbours the same planes, which limits the subcell count.
            margins = np.array(self._margins)[:, None]
            spacing = 2 ** np.floor(np.log2(high - low - 2 * margins))
            coarser = 2 * spacing * np.ceil((low + margins) / (2 * spacing))
            planes = np.where(coarser < high - margins, coarser, coarser - spacing)
            planes[~self._find_layer_normals(subcells)] = np.nan
        for x, position in zip(subcells.corners, (planes - low) / (high - low), strict=True):
            is_cut = np.isfinite(position)
            edges[:, is_cut] = x[:, is_cut].argmin(axis=0), x[:, is_cut].argmax(axis=0)
            positions[is_cut] = position[is_cut]
        return subcells.split_edges(edges, positions)
