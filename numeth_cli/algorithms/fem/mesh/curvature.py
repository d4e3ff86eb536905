"""Quadratic geometry, x(λ) = Σᵢ λᵢ xᵢ + Σ_{i<j} 4 λᵢ λⱼ dᵢⱼ, where dᵢⱼ is an edge's offset."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.fem.mesh.topology import enumerate_subsimplices
from numeth_cli.arrays import Array, Indices, Matrix

_KEY_BASE = 2**31  # exceeds every vertex index


@dataclass(frozen=True)
class CurvedEdges:
    """Edges with the offset of their mid-side node from the chord's midpoint."""

    keys: Indices  # ascending; see `_encode_edges`
    offsets: Matrix  # (axis, edge)

    @classmethod
    def from_edges(cls, edges: Indices, offsets: Matrix) -> CurvedEdges | None:
        """Return None for no `edges`. The first of repeated edges applies."""
        keys, first = np.unique(_encode_edges(*edges), return_index=True)
        return cls(keys, offsets[:, first]) if keys.size else None

    @property
    def edges(self) -> Indices:
        return np.array(np.divmod(self.keys, _KEY_BASE))

    def find_offsets(self, first: Indices, second: Indices) -> Array:
        """Return the offsets between vertices, shape (axis, *first.shape); zero if not curved."""
        keys = _encode_edges(first, second)
        indices = np.searchsorted(self.keys, keys).clip(max=self.keys.size - 1)
        return self.offsets[:, indices] * (self.keys[indices] == keys)

    def find_simplex_offsets(self, simplices: Indices) -> Array:
        """Return offsets as (axis, edge, simplex), with edges in `combinations` order."""
        first, second = list_local_edges(len(simplices))
        return self.find_offsets(simplices[first], simplices[second])

    def find_curved_simplices(self, simplices: Indices) -> Indices:
        is_on_edge = np.isin(simplices, self.edges, kind="table")
        candidates = np.flatnonzero(is_on_edge.sum(axis=0) > 1)
        return candidates[self.find_simplex_offsets(simplices[:, candidates]).any(axis=(0, 1))]

    def renumber_vertices(self, new_index: Indices) -> CurvedEdges | None:
        return CurvedEdges.from_edges(new_index[self.edges], self.offsets)

    def refine_edges(self, fine_cells: Indices, parents: Indices) -> CurvedEdges | None:
        """Return the same geometry on a refinement whose vertices are midpoints of `parents`."""
        is_near = np.isin(parents, self.edges, kind="table").any(axis=0)
        edges = enumerate_subsimplices(fine_cells[:, is_near[fine_cells].any(axis=0)], 2)[0]
        (a, c), (b, d) = parents[:, edges]
        across = sum(self.find_offsets(i, j) for i in (a, b) for j in (c, d))
        offsets = (across - self.find_offsets(a, b) - self.find_offsets(c, d)) / 4
        is_curved = offsets.any(axis=0)
        return CurvedEdges.from_edges(edges[:, is_curved], offsets[:, is_curved])


def merge_curved_edges(*parts: CurvedEdges | None) -> CurvedEdges | None:
    """Return the union of `parts`, of which the earlier take precedence."""
    given = [part for part in parts if part is not None]
    if not given:
        return None
    edges = np.hstack([part.edges for part in given])
    return CurvedEdges.from_edges(edges, np.hstack([part.offsets for part in given]))


def _encode_edges(first: Indices, second: Indices) -> Indices:
    low: Indices = np.minimum(first, second, dtype=np.int64)
    return low * _KEY_BASE + np.maximum(first, second)


def list_local_edges(vertex_count: int) -> Indices:
    """Return a simplex's edges in `combinations` order, shape (2, edge)."""
    return np.array(list(combinations(range(vertex_count), 2)), dtype=np.intp).reshape(-1, 2).T


def evaluate_edge_bubbles(barycentric: Matrix) -> Matrix:
    """Return 4 λᵢ λⱼ, shape (point, edge)."""
    i, j = list_local_edges(barycentric.shape[1])
    return 4 * barycentric[:, i] * barycentric[:, j]


def evaluate_bubble_gradients(barycentric: Matrix) -> Array:
    """Return 4 ∂(λᵢ λⱼ)/∂ξ_a, shape (a, point, edge), where ξ_a runs from vertex a to a + 1."""
    count = barycentric.shape[1]
    i, j = list_local_edges(count)
    steps = np.diff(np.eye(count), axis=0)[:, None]
    return 4 * (steps[..., i] * barycentric[:, j] + barycentric[:, i] * steps[..., j])


def compute_jacobians(corners: Array, offsets: Array, barycentric: Matrix) -> Array:
    """Return ∂x_i/∂ξ_a as (i, a, point, simplex), for `corners` as (axis, vertex, simplex)."""
    straight = np.diff(corners, axis=1)
    return straight[:, :, None] + evaluate_bubble_gradients(barycentric) @ offsets[:, None]
