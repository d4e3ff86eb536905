"""Closed plane curves, their common segments, and point-in-polygon and intersection tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.arrays import Array, Indices, Matrix, Vector

COINCIDENCE_TOLERANCE = 1e-9  # of the body's extent: closer points are equal up to round-off
_CURVE_SAMPLE_COUNT = 65  # per curved span, to measure its length and turning angle
_COUNT_TOLERANCE = 1e-6  # keeps round-off from adding an edge
_SWEEP_DIRECTION = (0.8776, 0.4794)  # oblique, so that no common wall projects to one point


@dataclass(frozen=True)
class Outline:
    """A closed curve with parameter s: edge i runs from corner i at s = i to corner i + 1."""

    corners: Matrix  # (axis, corner)
    kind: Literal["straight", "smooth", "circle"]
    edge_names: Sequence[str | None]

    @classmethod
    def from_circle(cls, centre: Vector, radius: float, name: str | None) -> Outline:
        quarters = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])
        return cls(centre[:, None] + radius * quarters, "circle", [name] * 4)

    def evaluate_points(self, s: Vector) -> Matrix:
        edge = np.floor(s).astype(np.intp)
        f = s - edge
        before, start, end, after = (
            self.corners.take(edge + shift, axis=1, mode="wrap") for shift in (-1, 0, 1, 2)
        )
        if self.kind == "straight":
            return start + f * (end - start)
        if self.kind == "circle":
            centre = self.corners.mean(axis=1, keepdims=True)
            angle = f * np.pi / 2
            return centre + np.cos(angle) * (start - centre) + np.sin(angle) * (end - centre)
        # A cubic Hermite curve, with the tangents of parabolas through three corners.
        chord = end - start
        start_slope = np.hypot(*chord) * _estimate_tangent(before, start, end)
        end_slope = np.hypot(*chord) * _estimate_tangent(start, end, after)
        bend = (1 - f) * (start_slope - chord) - f * (end_slope - chord)
        return start + f * chord + f * (1 - f) * bend

    def discretize_span(self, start: float, end: float, size: float, max_angle: float) -> Vector:
        """Return parameters whose edges have length <= `size` and turn by <= `max_angle`."""
        s = np.linspace(start, end, 2 if self.kind == "straight" else _CURVE_SAMPLE_COUNT)
        steps = np.diff(self.evaluate_points(s))
        cost = np.hypot(*steps) / size
        if self.kind != "straight":
            directions = np.unwrap(np.arctan2(steps[1], steps[0]))
            angles = np.abs(np.diff(directions))
            cost = np.maximum(cost, np.append(angles, angles[-1]) / max_angle)
        total = np.append(0, np.cumsum(cost))
        count = max(1, int(np.ceil(total[-1] - _COUNT_TOLERANCE)))
        return np.interp(np.linspace(0, total[-1], count + 1), total, s)


def _estimate_tangent(before: Matrix, current: Matrix, after: Matrix) -> Matrix:
    a, b = np.hypot(*(current - before)), np.hypot(*(after - current))
    return (b * (current - before) / a + a * (after - current) / b) / (a + b)


@dataclass(frozen=True)
class Segments:
    """The outlines' edges, split wherever a corner of another outline lies on them."""

    ends: Indices  # (2, segment): global corner indices, equal for coincident corners
    outline: Indices
    span: Matrix  # (2, segment): the outline's parameter at each end


def join_outlines(outlines: Sequence[Outline]) -> Segments:
    corners = np.hstack([outline.corners for outline in outlines])
    tolerance = COINCIDENCE_TOLERANCE * np.ptp(corners, axis=1).max()
    rounded = np.round(corners / tolerance)
    _, first, inverse = np.unique(rounded, axis=1, return_index=True, return_inverse=True)
    merged_index = first[inverse.ravel()]
    ends, outline_indices, span, offset = [], [], [], 0
    for index, outline in enumerate(outlines):
        count = outline.corners.shape[1]
        corner_indices = merged_index[offset : offset + count]
        offset += count
        split_vertices, s = corner_indices, np.arange(count, dtype=float)
        if outline.kind == "straight" and len(outlines) > 1:
            others = np.setdiff1d(first, corner_indices)
            on_edge, parameters = _locate_on_edges(outline.corners, corners[:, others], tolerance)
            split_vertices, s = np.append(split_vertices, others[on_edge]), np.append(s, parameters)
        split_vertices, s = split_vertices[np.argsort(s)], np.sort(s)
        ends.append([split_vertices, np.roll(split_vertices, -1)])
        span.append([s, np.append(s[1:], count)])
        outline_indices.append(np.full(s.size, index))
    return Segments(np.hstack(ends), np.concatenate(outline_indices), np.hstack(span))


def _locate_on_edges(corners: Matrix, points: Matrix, tolerance: float) -> tuple[Indices, Vector]:
    """Return the indices of the `points` on the polygon's edges, and their parameters."""
    step = (np.roll(corners, -1, axis=1) - corners)[:, :, None]
    offsets = points[:, None] - corners[:, :, None]
    length = np.hypot(*step)
    fraction = (offsets * step).sum(axis=0) / length**2
    distance = np.abs(offsets[0] * step[1] - offsets[1] * step[0]) / length
    edge, point = np.nonzero((distance <= tolerance) & (fraction > 0) & (fraction < 1))
    return point, edge + fraction[edge, point]


def is_inside(polygon: Matrix, points: Matrix) -> Mask:
    return is_enclosed(np.stack([polygon, np.roll(polygon, -1, axis=1)], axis=1), points)


def is_enclosed(edges: Array, points: Matrix) -> Mask:
    """Test `points` by ray casting along x, against `edges` of shape (axis, end, edge)."""
    order = np.argsort(points[1])
    x, y = points[:, order]
    inside = np.zeros(order.size, dtype=bool)
    for (x0, y0), (x1, y1) in edges.T:
        level = slice(*np.searchsorted(y, sorted((y0, y1))))
        if level.start < level.stop:
            inside[order[level]] ^= x[level] < x0 + (y[level] - y0) * (x1 - x0) / (y1 - y0)
    return inside


def find_edge_intersections(points: Matrix, edges: Indices) -> tuple[Indices, Mask]:
    """Return the pairs of edges that meet without sharing a vertex, and whether each pair crosses.

    Candidates come from sweep and prune.
    """
    ends = points[:, edges]
    tolerance = COINCIDENCE_TOLERANCE * np.ptp(ends.reshape(2, -1), axis=1).max()
    projected = _SWEEP_DIRECTION[0] * ends[0] + _SWEEP_DIRECTION[1] * ends[1]
    low, high = projected.min(axis=0), projected.max(axis=0)
    order = np.argsort(low)
    counts = np.searchsorted(low[order], high[order] + tolerance) - np.arange(1, order.size + 1)
    first = np.repeat(np.arange(order.size), counts)
    second = first + 1 + np.arange(first.size) - (np.cumsum(counts) - counts)[first]
    i, j = order[first], order[second]
    a, b = edges.take(i, axis=1), edges.take(j, axis=1)
    is_candidate = (a[0] != b[0]) & (a[0] != b[1]) & (a[1] != b[0]) & (a[1] != b[1])
    for x in ends:
        lowest, highest = x.min(axis=0), x.max(axis=0) + tolerance
        is_candidate &= (lowest[i] <= highest[j]) & (lowest[j] <= highest[i])
    pairs: Indices = np.sort([i[is_candidate], j[is_candidate]], axis=0)
    # The signed distances of each edge's ends from the line through the other edge.
    step = (ends[:, 1] - ends[:, 0])[:, None, pairs]
    offsets = ends[:, :, pairs[::-1]] - ends[:, :1, pairs]
    distances = (offsets[0] * step[1] - offsets[1] * step[0]) / np.hypot(*step)
    depth = np.minimum(distances.max(axis=0), -distances.min(axis=0)).min(axis=0)
    return pairs[:, depth >= -tolerance], depth[depth >= -tolerance] > tolerance
