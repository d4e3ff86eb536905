"""Export of fields as VTU, and of the linear system in Matrix Market format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem, FieldState
from numeth_cli.algorithms.fem.mesh.simplices import CELL_CHUNK_SIZE, compute_signed_volumes
from numeth_cli.arrays import Array, Indices

# By (dimension, degree): the VTK cell type, its node order, and that order for a mirrored cell.
_VTK_CELLS = {
    (1, 1): ("line", [0, 1], [1, 0]),
    (1, 2): ("line3", [0, 1, 2], [1, 0, 2]),
    (2, 1): ("triangle", [0, 1, 2], [0, 2, 1]),
    (2, 2): ("triangle6", [0, 1, 2, 3, 5, 4], [0, 2, 1, 4, 5, 3]),
    (3, 1): ("tetra", [0, 1, 2, 3], [0, 2, 1, 3]),
    (3, 2): ("tetra10", [0, 1, 2, 3, 4, 7, 5, 6, 8, 9], [0, 2, 1, 3, 5, 7, 4, 6, 9, 8]),
}
_MAX_COMPRESSED_NODE_COUNT = 200_000  # above this, compression takes longer than the solve


def _build_vtk_cells(space: FunctionSpace, cell_nodes: Indices) -> tuple[str, Indices]:
    mesh = space.mesh
    name, node_order, mirrored_order = _VTK_CELLS[mesh.dim, space.degree]
    dofs = cell_nodes.astype(np.int32)
    cells = dofs[node_order].T.copy()
    for start in range(0, mesh.n_cells, CELL_CHUNK_SIZE):
        corners = mesh.get_coordinates(mesh.cells[:, start : start + CELL_CHUNK_SIZE])
        flipped = start + np.flatnonzero(compute_signed_volumes(corners) < 0)
        cells[flipped] = dofs[:, flipped][mirrored_order].T
    return name, cells


def write_fields(
    paths: Sequence[Path],
    space: FunctionSpace,
    states: Sequence[FieldState],
    cell_data: Mapping[str, Array],
) -> None:
    point_data = [{"u": state.u} for state in states]
    write_vtu_files(paths, space, space.nodes, space.cell_dofs, point_data, cell_data)


def write_vtu_files(
    paths: Sequence[Path],
    space: FunctionSpace,
    nodes: Array,
    cell_nodes: Indices,
    point_data: Sequence[Mapping[str, Array]],
    cell_data: Mapping[str, Array],
) -> None:
    import meshio

    points = np.pad(nodes.T, ((0, 0), (0, 3 - space.mesh.dim)))
    cells = [_build_vtk_cells(space, cell_nodes)]
    cell_arrays = {name: [values] for name, values in cell_data.items()}
    for path, fields in zip(paths, point_data, strict=True):
        mesh = meshio.Mesh(points, cells, point_data=dict(fields), cell_data=cell_arrays)
        compression = "zlib" if space.dof_count <= _MAX_COMPRESSED_NODE_COUNT else None
        meshio.vtu.write(path, mesh, compression=compression)


def write_series(path: Path, space: FunctionSpace, states: Sequence[FieldState]) -> None:
    """Write a ParaView collection to `path`, and one VTU file per state beside it."""
    names = [f"{path.stem}-{index:04d}.vtu" for index in range(len(states))]
    write_fields([path.with_name(name) for name in names], space, states, {})
    lines = [
        f'<DataSet timestep="{state.t!r}" file="{name}"/>'
        for name, state in zip(names, states, strict=True)
    ]
    header = ['<?xml version="1.0"?>', '<VTKFile type="Collection" version="0.1">', "<Collection>"]
    path.write_text("\n".join([*header, *lines, "</Collection>", "</VTKFile>\n"]), encoding="utf-8")


def write_system(path: Path, system: DiscreteSystem, state: FieldState) -> None:
    """Write the stiffness matrix, load and mass matrix at `state`, without Dirichlet conditions."""
    from scipy.io import mmwrite

    pattern, t, u = system.pattern, state.t, state.u
    matrices = {path: system.assemble_operator(t, u)}
    if system.problem.is_transient:
        matrices[path.with_name("capacity.mtx")] = system.assemble_mass(t, u)
    elif any(term.role == "mass" for term in system.problem.terms):
        matrices[path.with_name("mass.mtx")] = system.assemble_mass(t, u)
    for target, entries in matrices.items():
        matrix = pattern.build_matrix(entries).tocoo()
        matrix.eliminate_zeros()
        mmwrite(target, matrix, symmetry="symmetric")
    mmwrite(path.with_name("load.mtx"), system.assemble_load(t, u)[:, None])
