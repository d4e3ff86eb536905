"""Format-independent cell blocks, and their conversion to a simplicial mesh."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.fem.mesh.curvature import merge_curved_edges
from numeth_cli.algorithms.fem.mesh.readers.midside_nodes import (
    CURVATURE_TOLERANCE,
    MIDSIDE_EDGES,
    extract_curved_edges,
    is_second_order,
)
from numeth_cli.algorithms.fem.mesh.readers.node_sets import ExteriorSurface, NodeSetError
from numeth_cli.algorithms.fem.mesh.simplices import (
    CELL_CHUNK_SIZE,
    Mask,
    UnstructuredMesh,
    compute_signed_volumes,
    describe_point,
    reorder_for_locality,
)
from numeth_cli.algorithms.fem.mesh.topology import (
    find_columns,
    find_unique_columns,
    find_unique_keys,
    sort_columns,
)
from numeth_cli.algorithms.numerics.threads import run_concurrently
from numeth_cli.arrays import Indices, Matrix

# Each shape's dimension and corners. The corners come first among a cell's nodes, in every format.
SHAPES = {
    "vertex": (0, 1), "line": (1, 2), "triangle": (2, 3), "quad": (2, 4),
    "tetra": (3, 4), "pyramid": (3, 5), "wedge": (3, 6), "hexahedron": (3, 8),
}  # fmt: skip
# In the order of Abaqus's face identifiers S1, S2, ...
FACES: dict[str, list[tuple[int, ...]]] = {
    "line": [(0,), (1,)],
    "triangle": [(0, 1), (1, 2), (2, 0)],
    "quad": [(0, 1), (1, 2), (2, 3), (3, 0)],
    "tetra": [(0, 1, 2), (0, 1, 3), (1, 2, 3), (2, 0, 3)],
    "pyramid": [(0, 1, 2, 3), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)],
    "wedge": [(0, 1, 2), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    "hexahedron": [
        (0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7),
    ],
}  # fmt: skip
_MAX_LABEL_COUNT = 1000  # a cell field with more values holds cell numbers, not groups
_MIN_RELATIVE_VOLUME = 1e-12  # of a cell's extent to the power dim: smaller is degenerate
_PLANARITY_TOLERANCE = 1e-9  # of the mesh's extent
_DIAGONAL_TIE_TOLERANCE = 1e-6  # keeps round-off from choosing a parallelogram's diagonal


class MeshFileError(Exception):
    """An invalid or unsupported mesh file."""


@dataclass(frozen=True)
class CellBlock:
    """Cells of one shape that belong to the same named groups."""

    shape: str
    nodes: Indices  # (node, cell)
    groups: tuple[str, ...]
    is_exterior_only: bool = False  # for facets: exclude interior ones


@dataclass(frozen=True)
class MeshFile:
    points: Matrix  # (axis, point)
    blocks: Sequence[CellBlock]
    node_sets: dict[str, Indices] = field(default_factory=dict)
    boundary_errors: dict[str, str] = field(default_factory=dict)  # why a name cannot be a boundary
    warnings: Sequence[str] = ()
    is_axisymmetric: bool = False


@dataclass(frozen=True)
class ImportedMesh:
    mesh: UnstructuredMesh
    warnings: list[str]
    boundary_errors: dict[str, str]  # why a name cannot be a boundary
    is_axisymmetric: bool  # according to the file's element types


def find_tag_indices(tags: Indices, queries: Indices) -> Indices:
    """Return the index of each query in `tags`; it is out of range for an unknown tag."""
    if np.array_equal(tags, np.arange(1, tags.size + 1)):
        return np.subtract(queries, 1, order="C")
    order = np.argsort(tags)
    indices = order[np.searchsorted(tags[order], queries).clip(max=tags.size - 1)]
    return np.where(tags[indices] == queries, indices, -1)


def split_by_groups(shape: str, nodes: Indices, groups: dict[str, Mask]) -> list[CellBlock]:
    groups = {name: is_in for name, is_in in groups.items() if is_in.any()}
    if not groups:
        return [CellBlock(shape, nodes, ())]
    codes: Indices = np.zeros(nodes.shape[1], dtype=np.intp)  # equal for cells in the same groups
    for is_member in groups.values():
        if codes.max() >= 2**30:  # renumber before the bits overflow
            codes = find_unique_keys(codes)[1]
        codes = 2 * codes + is_member
    order = np.argsort(codes, kind="stable")
    blocks = []
    for cells in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        names = tuple(name for name, is_member in groups.items() if is_member[cells[0]])
        blocks.append(CellBlock(shape, nodes[:, cells], names))
    return blocks


def choose_label_field(integer_fields: Collection[str]) -> str | None:
    """Return the cell field that names groups. Fields that start with `vtk` are VTK's own."""
    if "gmsh:physical" in integer_fields:
        return "gmsh:physical"
    return next((name for name in integer_fields if not name.startswith("vtk")), None)


def group_by_label(labels: Indices) -> dict[str, Mask]:
    distinct = np.unique(labels).tolist()
    return {str(v): labels == v for v in distinct} if len(distinct) <= _MAX_LABEL_COUNT else {}


def build_mesh(file: MeshFile) -> ImportedMesh:
    """Return the simplicial mesh of the cells of highest dimension, with import warnings."""
    blocks = [block for block in file.blocks if block.nodes.size]
    dim = max((SHAPES[block.shape][0] for block in blocks), default=0)
    if dim == 0:
        raise MeshFileError("it has no cells; generate the mesh before saving it")
    if any(p.nodes.min() < 0 or p.nodes.max() >= file.points.shape[1] for p in blocks):
        raise MeshFileError("a cell refers to a node that the file does not define")
    domain_blocks = [block for block in blocks if SHAPES[block.shape][0] == dim]
    cells, regions = _build_cells_and_regions(domain_blocks, file.points[:dim])

    is_used = np.zeros(file.points.shape[1], dtype=bool)
    is_used[cells] = True
    new_index = np.where(is_used, np.cumsum(is_used) - 1, -1)
    points = _drop_constant_axes(file.points[:, is_used], dim)
    cells = cells if is_used.all() else new_index[cells]
    curvature = merge_curved_edges(*(
        extract_curved_edges(block.shape, block.nodes, FACES[block.shape], file.points[:dim])
        for block in domain_blocks
        if is_second_order(block.shape, block.nodes)
    ))  # fmt: skip
    curvature = None if curvature is None else curvature.renumber_vertices(new_index)
    mesh = UnstructuredMesh(points, cells, regions, {}, connected=False, curvature=curvature)

    run_concurrently(lambda: check_cells(mesh), lambda: mesh.exterior_facets, mesh.n_cells)
    facet_blocks = [block for block in blocks if SHAPES[block.shape][0] == dim - 1]
    warnings = _add_facet_boundaries(mesh, facet_blocks, new_index)
    boundary_errors = _add_node_set_boundaries(mesh, file, domain_blocks, new_index)
    boundary_errors |= file.boundary_errors
    is_dropped = ~is_used
    for block in domain_blocks:
        is_dropped[block.nodes[SHAPES[block.shape][1] :]] = False
    if is_dropped.any():
        warnings.append(
            f"{is_dropped.sum():,} of the mesh file's {is_dropped.size:,} nodes, such as "
            f"{describe_point(file.points[:, is_dropped.argmax()])}, belong to no {dim}D cell and "
            "are dropped"
        )
    if dim > 1 and any(_is_curved_above_second_order(b, file.points) for b in domain_blocks):
        warnings.append(
            "the mesh has curved cells above second order, which are taken as straight between "
            "their corners; mesh with order 2"
        )
    reordered, labels = run_concurrently(
        lambda: reorder_for_locality(mesh), lambda: mesh.component_labels, mesh.n_cells
    )
    reordered.connected = labels is None
    if labels is not None:
        warnings.append(
            f"the mesh is {labels.max() + 1} separate bodies, which exchange no "
            "heat; if they should touch, make them share nodes (in Gmsh: Coherence or "
            "BooleanFragments)"
        )
    return ImportedMesh(
        reordered, [*file.warnings, *warnings], boundary_errors, file.is_axisymmetric
    )


def check_cells(mesh: UnstructuredMesh) -> None:
    for start in range(0, mesh.n_cells, CELL_CHUNK_SIZE):
        corners = mesh.get_coordinates(mesh.cells[:, start : start + CELL_CHUNK_SIZE])
        extent = np.abs(corners[:, 1:] - corners[:, :1]).max(axis=(0, 1))
        volumes = np.abs(compute_signed_volumes(corners))
        is_nondegenerate = volumes > _MIN_RELATIVE_VOLUME * extent**mesh.dim
        if not is_nondegenerate.all():
            centre = corners[:, :, is_nondegenerate.argmin()].mean(axis=1)
            measure = ("length", "area", "volume")[mesh.dim - 1]
            raise MeshFileError(
                f"the cell at {describe_point(centre)} is degenerate: it has no {measure}; "
                "remesh that part, or merge nodes that coincide"
            )


def _build_cells_and_regions(
    domain_blocks: Sequence[CellBlock], points: Matrix
) -> tuple[Indices, dict[str, Mask]]:
    parts = [_split_into_simplices(block, points) for block in domain_blocks]
    cells = sort_columns(np.hstack(parts))
    merged_indices: Indices = np.arange(cells.shape[1])
    if len({block.groups for block in domain_blocks}) > 1:
        # Gmsh 2.2 writes a cell once for each group that it is in.
        distinct, numbers = find_unique_columns(cells)
        if distinct.shape != cells.shape:
            cells, merged_indices = distinct, numbers
    regions: dict[str, Mask] = {}
    ends = np.cumsum([part.shape[1] for part in parts])
    for block, cell_indices in zip(domain_blocks, np.split(merged_indices, ends[:-1]), strict=True):
        for name in block.groups:
            regions.setdefault(name, np.zeros(cells.shape[1], dtype=bool))[cell_indices] = True
    return cells, regions


def _add_facet_boundaries(
    mesh: UnstructuredMesh, blocks: Sequence[CellBlock], new_index: Indices
) -> list[str]:
    named: dict[str, list[Indices]] = {}
    for block in blocks:
        facets = sort_columns(new_index[_split_into_simplices(block, None)])
        if block.is_exterior_only:
            facets = facets[:, find_columns(mesh.exterior_facets, facets) >= 0]
        for name in block.groups if facets.size else ():
            named.setdefault(name, []).append(facets)
    if not named:
        return []
    groups = {name: np.hstack(parts) for name, parts in named.items()}
    all_facets = np.hstack(list(groups.values()))
    is_attached = (all_facets[0] >= 0) & (mesh.find_adjacent_cells(np.maximum(all_facets, 0)) >= 0)
    masks = np.split(is_attached, np.cumsum([facets.shape[1] for facets in groups.values()])[:-1])
    warnings = []
    for (name, facets), on_mesh in zip(groups.items(), masks, strict=True):
        if on_mesh.any():
            mesh.boundaries[name] = find_unique_columns(facets[:, on_mesh])[0]
        if not on_mesh.all():
            warnings.append(
                f"{(~on_mesh).sum()} of the {on_mesh.size} facets of group '{name}' lie on no "
                "cell of the mesh and are left out"
            )
    return warnings


def _add_node_set_boundaries(
    mesh: UnstructuredMesh, file: MeshFile, domain_blocks: Sequence[CellBlock], new_index: Indices
) -> dict[str, str]:
    """Add a boundary for each node set, and return the reason for each that cannot be one."""
    if not file.node_sets:
        return {}
    exterior, boundary_errors = ExteriorSurface(mesh), {}
    is_outer = np.isin(new_index, mesh.exterior_facets)
    quads: list[Indices] = [np.empty((4, 0), dtype=np.intp)]
    edges: list[Indices] = [np.empty((3, 0), dtype=np.intp)]
    for block in domain_blocks:
        corner_count = SHAPES[block.shape][1]
        nodes = block.nodes[:, is_outer[block.nodes[:corner_count]].any(axis=0)]
        quads += [nodes[list(face)] for face in FACES[block.shape] if len(face) == 4]
        ends = MIDSIDE_EDGES.get(block.shape, "").split()
        for midside, pair in zip(nodes[corner_count:], ends, strict=False):
            edges.append(np.array([nodes[int(pair[0])], nodes[int(pair[1])], midside]))
    all_quads, all_edges = np.hstack(quads), np.hstack(edges)

    for name, members in file.node_sets.items():
        if name in mesh.boundaries:
            continue
        is_member = np.zeros(new_index.size, dtype=bool)
        is_member[members] = True
        is_vertex_member = is_member[new_index >= 0]
        is_selected = is_vertex_member[mesh.exterior_facets].all(axis=0)
        # A face counts only with all its nodes, including a fourth corner or a mid-side node.
        excluded = [_triangulate_quads(all_quads[:, is_member[all_quads].sum(axis=0) == 3], None)]
        is_on_edge = is_member[all_edges]
        if has_midsides := is_on_edge[2].any():
            excluded.append(all_edges[:2, is_on_edge[0] & is_on_edge[1] & ~is_on_edge[2]])
        for simplices in (sort_columns(new_index[each]) for each in excluded if each.size):
            for rows in combinations(mesh.exterior_facets, len(simplices)):
                is_selected &= find_columns(simplices, np.array(rows)) < 0
        try:
            exterior.require_cover(is_selected, is_vertex_member)
            if is_selected.any():
                is_selected = is_selected if has_midsides else exterior.drop_incidental(is_selected)
                mesh.boundaries[name] = mesh.exterior_facets[:, is_selected]
        except NodeSetError as error:
            boundary_errors[name] = f"{error}. Define a *SURFACE, or select the facets with `where`"
    return boundary_errors


def _drop_constant_axes(points: Matrix, dim: int) -> Matrix:
    points = np.ascontiguousarray(points, dtype=float)
    if not np.isfinite(points).all():
        raise MeshFileError("a node's coordinate is not a finite number")
    spans = np.ptp(points, axis=1)
    if len(points) < dim or (spans[dim:] > _PLANARITY_TOLERANCE * spans.max()).any():
        kind = "lines" if dim == 1 else "surfaces"
        requirement = "along the x axis" if dim == 1 else "in a plane z = constant"
        raise MeshFileError(
            f"its cells are {kind}, which must lie {requirement}; if it should have more "
            "dimensions, give the body a physical group, as Gmsh saves only cells that have one"
        )
    return points[:dim]


def _split_into_simplices(block: CellBlock, points: Matrix | None) -> Indices:
    """Split cells conformingly, by the minimum-vertex rule of Dompierre et al. (1999)."""
    corners = block.nodes[: SHAPES[block.shape][1]].astype(np.intp, copy=False)
    if len(corners) == SHAPES[block.shape][0] + 1:
        return corners
    if block.shape == "quad":
        is_plane = points is not None and len(points) == 2
        return _drop_collapsed(_triangulate_quads(corners, points if is_plane else None))
    apex, cones = corners.min(axis=0), []
    for face in FACES[block.shape]:
        excludes_apex = (corners[list(face)] != apex).all(axis=0)
        base: Indices = corners[list(face)][:, excludes_apex]
        base = base if len(face) == 3 else _triangulate_quads(base, None)
        cones.append(np.vstack([base, np.tile(apex[excludes_apex], len(face) - 2)]))
    return _drop_collapsed(np.hstack(cones))


def _drop_collapsed(simplices: Indices) -> Indices:
    """Remove simplices with a repeated vertex, as from a wedge stored as a hexahedron."""
    is_proper = np.all([a != b for a, b in combinations(simplices, 2)], axis=0)
    return simplices if is_proper.all() else simplices[:, is_proper]


def _triangulate_quads(quads: Indices, points: Matrix | None) -> Indices:
    """Split along the diagonal that best balances areas, or by minimum vertex without `points`."""
    cuts = np.array([[[0, 1, 2], [0, 2, 3]], [[1, 2, 3], [1, 3, 0]]])
    if points is None:
        choice = quads.argmin(axis=0) % 2
    else:
        areas = [[compute_signed_volumes(points[:, quads[t]]) for t in cut] for cut in cuts]
        first, second = np.prod(areas, axis=1)
        choice = (second > first * (1 + _DIAGONAL_TIE_TOLERANCE)).astype(np.intp)
    halves = [np.take_along_axis(quads, cuts[choice, half].T, axis=0) for half in (0, 1)]
    return np.hstack(halves)


def _is_curved_above_second_order(block: CellBlock, points: Matrix) -> bool:
    """Return whether any cell's higher-order nodes and corners have different centroids."""
    count = SHAPES[block.shape][1]
    if len(block.nodes) == count or is_second_order(block.shape, block.nodes):
        return False
    corners, extra_nodes = points[:, block.nodes[:count]], points[:, block.nodes[count:]]
    shift = np.abs(extra_nodes.mean(axis=1) - corners.mean(axis=1)).max(axis=0)
    return bool((shift > CURVATURE_TOLERANCE * np.ptp(corners, axis=1).max(axis=0)).any())
