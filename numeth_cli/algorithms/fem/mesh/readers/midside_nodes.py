"""The curved edges of second-order cells, including the diagonals that split them."""

from collections.abc import Iterator, Sequence

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import CurvedEdges, merge_curved_edges
from numeth_cli.arrays import Indices, Matrix

# The two corners of each mid-side node, in the order of Abaqus and VTK.
MIDSIDE_EDGES = {
    "triangle": "01 12 20", "quad": "01 12 23 30", "tetra": "01 12 20 03 13 23",
    "pyramid": "01 12 23 30 04 14 24 34", "wedge": "01 12 20 34 45 53 03 14 25",
    "hexahedron": "01 12 23 30 45 56 67 74 04 15 26 37",
}  # fmt: skip
_SECOND_ORDER_NODE_COUNTS = {
    "triangle": (6, 7), "quad": (8, 9), "tetra": (10, 15), "pyramid": (13, 14),
    "wedge": (15, 18, 21), "hexahedron": (20, 24, 27),
}  # fmt: skip
CURVATURE_TOLERANCE = 1e-4  # of an edge's length; allows for coordinates printed to few digits


def is_second_order(shape: str, nodes: Indices) -> bool:
    return len(nodes) in _SECOND_ORDER_NODE_COUNTS.get(shape, ())


def extract_curved_edges(
    shape: str, nodes: Indices, faces: Sequence[tuple[int, ...]], points: Matrix
) -> CurvedEdges | None:
    """Return the curved edges and diagonals of the second-order cells `nodes`, (node, cell)."""
    ends: Indices = np.array([list(map(int, pair)) for pair in MIDSIDE_EDGES[shape].split()]).T
    edges, midsides = nodes[ends], nodes[ends.max() + 1 :][: ends.shape[1]]
    first, second = points.take(edges[0], axis=1), points.take(edges[1], axis=1)
    offsets = points.take(midsides, axis=1) - (first + second) / 2
    limit = CURVATURE_TOLERANCE * np.abs(second - first).max(axis=0)
    is_curved = (np.abs(offsets).max(axis=0) > limit) & (edges[0] != edges[1])
    parts = [CurvedEdges.from_edges(edges[:, is_curved], offsets[:, is_curved])]
    for corners, diagonals in _iter_diagonals(shape, faces):
        is_side = np.isin(ends, corners).all(axis=0)
        is_collapsed = (edges[0, is_side] == edges[1, is_side]).any(axis=0)
        cells = np.flatnonzero(is_curved[is_side].any(axis=0) & ~is_collapsed)
        # The centre of the serendipity map, through which the diagonals pass.
        centres = points[:, nodes[corners][:, cells]].mean(axis=1)
        centres += 2 / len(corners) * offsets[:, is_side][:, :, cells].sum(axis=1)
        for diagonal in (nodes[pair][:, cells] for pair in diagonals):
            parts.append(
                CurvedEdges.from_edges(diagonal, centres - points[:, diagonal].mean(axis=1))
            )
    return merge_curved_edges(*parts)


def _iter_diagonals(
    shape: str, faces: Sequence[tuple[int, ...]]
) -> Iterator[tuple[list[int], list[list[int]]]]:
    """Yield the corners of each quadrilateral or hexahedron in `shape`, and its diagonals."""
    for face in [(0, 1, 2, 3)] if shape == "quad" else faces:
        if len(face) == 4:
            yield list(face), [list(face[::2]), list(face[1::2])]
    if shape == "hexahedron":
        yield list(range(8)), [[0, 6], [1, 7], [2, 4], [3, 5]]
