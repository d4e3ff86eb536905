"""Uniform refinement of simplices, and local longest-edge bisection in 1D and 2D."""

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges, list_local_edges
from numeth_cli.algorithms.fem.mesh.simplices import Mask, Mesh, UnstructuredMesh
from numeth_cli.algorithms.fem.mesh.topology import enumerate_subsimplices, find_edges, sort_columns
from numeth_cli.arrays import Indices, Matrix

# Children in terms of a simplex's vertices, followed by its edges in `combinations` order.
_CHILDREN = {
    1: [[0]],
    2: [[0, 2], [1, 2]],
    3: [[0, 3, 4], [1, 3, 5], [2, 4, 5], [3, 4, 5]],
    4: [[0, 4, 5, 6], [1, 4, 7, 8], [2, 5, 7, 9], [3, 6, 8, 9]],
}
# The octahedron left inside a tetrahedron: each diagonal, then the ring around it.
_OCTAHEDRON = np.array([[4, 9, 5, 6, 8, 7], [5, 8, 4, 6, 9, 7], [6, 7, 4, 5, 9, 8]])


def split_simplices(nodes: Indices, points: Matrix) -> Indices:
    """Return the 2^d children of simplices whose `nodes` are vertices, then edge midpoints."""
    size = {1: 1, 3: 2, 6: 3, 10: 4}[len(nodes)]
    children = [nodes[child] for child in _CHILDREN[size]]
    if size == 4:
        # Cutting along the shortest diagonal keeps the shapes from degenerating.
        ends = points[:, nodes[_OCTAHEDRON[:, :2].T]]
        shortest = ((ends[:, 0] - ends[:, 1]) ** 2).sum(axis=0).argmin(axis=0)
        inner = np.take_along_axis(nodes, _OCTAHEDRON[shortest].T, axis=0)
        children += [inner[[0, 1, 2 + i, 2 + (i + 1) % 4]] for i in range(4)]
    return np.hstack(children)


def append_midpoint_nodes(simplices: Indices, edges: Indices, first_midpoint: int) -> Indices:
    """Return each simplex's vertices, followed by its edge midpoints in `combinations` order."""
    midpoints = find_edges(edges, *simplices[list_local_edges(len(simplices))])
    return np.vstack([simplices, first_midpoint + midpoints])


def refine_uniformly(mesh: UnstructuredMesh) -> tuple[UnstructuredMesh, Indices]:
    """Return the mesh with each cell split into 2^d, and the edge of each new vertex."""
    edges, edge_indices = enumerate_subsimplices(mesh.cells, 2)
    points = np.hstack([mesh.points, compute_midpoints(mesh, edges)])
    cells = split_simplices(np.vstack([mesh.cells, mesh.n_points + edge_indices]), points)
    regions = {name: np.tile(inside, 2**mesh.dim) for name, inside in mesh.regions.items()}
    boundaries = {}
    for name, facets in mesh.boundaries.items():
        nodes = append_midpoint_nodes(facets, edges, mesh.n_points)
        boundaries[name] = sort_columns(split_simplices(nodes, points))
    cells = sort_columns(cells)
    curvature = _refine_curvature(mesh, cells, edges)
    fine = UnstructuredMesh(
        points, cells, regions, boundaries, connected=mesh.connected, curvature=curvature
    )
    return fine, edges


def compute_midpoints(mesh: Mesh, edges: Indices) -> Matrix:
    """Return the mid-side nodes of `edges`, shape (2, edge), which follow curved edges."""
    midpoints = mesh.get_coordinates(edges).mean(axis=1)
    return midpoints if mesh.curvature is None else midpoints + mesh.curvature.find_offsets(*edges)


def _refine_curvature(mesh: Mesh, fine_cells: Indices, cut_edges: Indices) -> CurvedEdges | None:
    if mesh.curvature is None:
        return None
    parents = np.hstack([np.tile(np.arange(mesh.n_points), (2, 1)), cut_edges])
    return mesh.curvature.refine_edges(fine_cells, parents)


def refine_marked(mesh: Mesh, marked: Indices) -> UnstructuredMesh:
    """Refine the cells with indices `marked` by longest-edge bisection (Rivara 1984).

    Further cells are bisected until the mesh conforms. No angle falls below half the initial
    minimum.
    """
    edges, edge_indices = enumerate_subsimplices(mesh.cells, 2)
    ends = mesh.get_coordinates(edges)
    longest = ((ends[:, 0] - ends[:, 1]) ** 2).sum(axis=0)[edge_indices].argmax(axis=0)
    longest_edge = edge_indices[longest, np.arange(mesh.n_cells)]
    is_cut = np.zeros(edges.shape[1], dtype=bool)
    required_edges = longest_edge[marked]
    while not is_cut[required_edges].all():
        is_cut[required_edges] = True
        required_edges = longest_edge[is_cut[edge_indices].any(axis=0)]
    midpoint = np.where(is_cut, mesh.n_points + np.cumsum(is_cut) - 1, -1)

    if mesh.dim == 1:
        cells, parents = _bisect_edges(mesh.cells, midpoint[edge_indices[0]])
        boundaries = mesh.boundaries
    else:
        cells, parents = _bisect_triangles(mesh.cells, midpoint[edge_indices], longest)
        boundaries = {
            name: sort_columns(_bisect_edges(facets, midpoint[find_edges(edges, *facets)])[0])
            for name, facets in mesh.boundaries.items()
        }
    fine = UnstructuredMesh(
        np.hstack([mesh.points, compute_midpoints(mesh, edges[:, is_cut])]),
        sort_columns(cells),
        {name: inside[parents] for name, inside in mesh.regions.items()},
        boundaries,
        connected=mesh.component_labels is None,
        curvature=_refine_curvature(mesh, cells, edges[:, is_cut]),
    )
    return mesh.snap_to_boundary(fine, edges, midpoint)


def _bisect_edges(simplices: Indices, midpoints: Indices) -> tuple[Indices, Indices]:
    """Bisect each first edge whose midpoint is not -1; return the children and their parents."""
    cut: Mask = midpoints >= 0
    first, second = simplices.copy(), simplices[:, cut]
    first[1, cut] = second[0] = midpoints[cut]
    return np.hstack([first, second]), np.append(np.arange(cut.size), np.flatnonzero(cut))


def _bisect_triangles(
    cells: Indices, midpoints: Indices, longest: Indices
) -> tuple[Indices, Indices]:
    # Vertices a, b, c with ab the longest edge; then the edges ab, ac and bc.
    vertex_order = np.array([[0, 1, 2], [0, 2, 1], [1, 2, 0]])[longest].T
    edge_order = np.array([[0, 1, 2], [1, 0, 2], [2, 0, 1]])[longest].T
    ab, ac, bc = np.take_along_axis(midpoints, edge_order, axis=0)
    halves, parents = _bisect_edges(np.take_along_axis(cells, vertex_order, axis=0), ab)
    count = cells.shape[1]
    outer_edge_first = np.hstack([halves[[0, 2, 1], :count], halves[[1, 2, 0], count:]])
    quarters, half_parents = _bisect_edges(outer_edge_first, np.append(ac, bc[ab >= 0]))
    return quarters, parents[half_parents]
