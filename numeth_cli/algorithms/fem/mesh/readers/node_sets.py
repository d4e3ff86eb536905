"""Conversion of a node set to a set of exterior facets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numeth_cli.algorithms.fem.mesh.simplices import Mask, UnstructuredMesh, describe_point
from numeth_cli.algorithms.fem.mesh.topology import find_unique_columns
from numeth_cli.arrays import Indices

_FEATURE_ANGLE = np.radians(50)  # a sharper turn between facets separates two faces of the body


class NodeSetError(Exception):
    """The nodes do not determine a set of facets."""


@dataclass(frozen=True)
class ExteriorSurface:
    mesh: UnstructuredMesh

    @cached_property
    def smooth_pairs(self) -> Indices:
        """Neighbouring facets that turn by less than the feature angle, shape (2, pair)."""
        facets, points = self.mesh.exterior_facets, self.mesh.points
        ridges = np.hstack([np.delete(facets, i, axis=0) for i in range(len(facets))])
        inward = points[:, facets.ravel()] - points[:, ridges[0]]
        if len(ridges) == 2:
            tangent = points[:, ridges[1]] - points[:, ridges[0]]
            inward -= tangent * (tangent * inward).sum(axis=0) / (tangent**2).sum(axis=0)
        inward /= np.linalg.norm(inward, axis=0)
        ridge_indices = find_unique_columns(ridges)[1]
        order = np.argsort(ridge_indices)
        pairs = np.array([order[:-1], order[1:]])[:, np.diff(ridge_indices[order]) == 0]
        is_smooth = inward[:, pairs].prod(axis=1).sum(axis=0) < -np.cos(_FEATURE_ANGLE)
        return pairs[:, is_smooth] % facets.shape[1]

    def mark_vertices(self, is_selected: Mask) -> Mask:
        is_marked = np.zeros(self.mesh.n_points, dtype=bool)
        is_marked[self.mesh.exterior_facets[:, is_selected]] = True
        return is_marked

    def require_cover(self, is_selected: Mask, is_member: Mask) -> None:
        """Raise NodeSetError unless every member node is a vertex of a selected facet."""
        if (is_uncovered := is_member & ~self.mark_vertices(is_selected)).any():
            point = describe_point(self.mesh.points[:, is_uncovered.argmax()])
            message = f"{is_uncovered.sum()} of its nodes, such as {point}"
            raise NodeSetError(f"{message}, lie on no exterior facet of it")

    def drop_incidental(self, is_selected: Mask) -> Mask:
        """Remove the facets that are selected only because their vertices lie on other faces.

        Selected facets form smooth patches. A patch without a vertex of its own is incidental if
        it is a fragment of a larger face, and ambiguous if it is a whole face.
        """
        if self.mesh.dim == 1:
            return is_selected
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        facets, pairs = self.mesh.exterior_facets, self.smooth_pairs
        links = pairs[:, is_selected[pairs].all(axis=0)]
        graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(is_selected.size,) * 2)
        patches = connected_components(graph, directed=False)[1]

        def fill_patches(is_marked: Mask) -> Mask:
            return np.isin(patches, patches[is_marked]) & is_selected

        def find_essential() -> Mask:
            vertices = facets[:, is_selected]
            incidences = np.array([vertices.ravel(), np.tile(patches[is_selected], len(vertices))])
            patch_vertices = find_unique_columns(incidences)[0][0]
            counts = np.bincount(patch_vertices, minlength=self.mesh.n_points)
            return fill_patches((counts[facets] == 1).any(axis=0) & is_selected)

        def find_redundant(is_kept: Mask) -> Mask:
            has_uncovered_vertex = ~self.mark_vertices(is_kept)[facets].all(axis=0)
            return is_selected & ~is_kept & ~fill_patches(has_uncovered_vertex)

        is_patch_border = np.zeros_like(is_selected)
        is_patch_border[pairs[:, is_selected[pairs].sum(axis=0) == 1]] = True
        is_whole_face = is_selected & ~fill_patches(is_patch_border)
        is_selected = is_selected & ~find_redundant(find_essential() | is_whole_face)
        if (is_ambiguous := find_redundant(find_essential())).any():
            centre = self.mesh.points[:, facets[:, is_ambiguous.argmax()]].mean(axis=1)
            raise NodeSetError(
                f"it is ambiguous whether it includes the facet at {describe_point(centre)}, "
                "whose nodes all lie on its other faces"
            )
        return is_selected
