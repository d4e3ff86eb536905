"""Format detection for mesh files, with meshio as the reader of other formats."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.abaqus import read_abaqus
from numeth_cli.algorithms.fem.mesh.readers.abaqus_cards import IncludeResolver, TextReader
from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import (
    SHAPES,
    ImportedMesh,
    MeshFile,
    MeshFileError,
    build_mesh,
    choose_label_field,
    group_by_label,
    split_by_groups,
)
from numeth_cli.algorithms.fem.mesh.readers.gmsh import read_gmsh
from numeth_cli.algorithms.fem.mesh.readers.vtu import read_vtu
from numeth_cli.algorithms.fem.mesh.simplices import Mask

_LARGE_POINT_COUNT = 25_000  # from about this size, the solver uses algebraic multigrid


def read_mesh(path: Path, find_include: IncludeResolver, read_text: TextReader) -> ImportedMesh:
    """Read `path`, or raise MeshFileError. The callbacks find and decode Abaqus deck files."""
    with path.open("rb") as stream:
        is_gmsh = b"$MeshFormat" in stream.read(4096)
    if is_gmsh:
        file = read_gmsh(path.read_bytes())
    elif path.suffix.lower() == ".inp":
        file = read_abaqus(path, find_include, read_text)
    elif path.suffix.lower() == ".vtu":
        file = read_vtu(path.read_bytes())
    else:
        file = _read_with_meshio(path)
    if file.points.shape[1] < _LARGE_POINT_COUNT:
        return build_mesh(file)
    # Overlap the slow import of pyamg with NumPy's sorts, which release the GIL.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "pyamg")
        return build_mesh(file)


def _read_with_meshio(path: Path) -> MeshFile:
    import meshio

    try:
        # On a file that it cannot read, meshio prints and exits.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            source = meshio.read(path)
    except ImportError as error:
        raise MeshFileError(f"reading this format needs `pip install {error.name}`") from error
    except (Exception, SystemExit) as error:
        raise MeshFileError(
            "it is not a mesh that meshio can read; save it as Gmsh .msh (Gmsh converts .unv and "
            ".bdf), Abaqus .inp or VTK .vtu"
        ) from error
    blocks = []
    for index, block in enumerate(source.cells):
        shape = block.type.rstrip("0123456789")
        if shape not in SHAPES:
            raise MeshFileError(f"it has cells of type '{block.type}'; mesh it with simplices")
        nodes = np.asarray(block.data, dtype=np.intp).T
        groups = dict(_iter_cell_groups(source, index, nodes.shape[1]))
        blocks += split_by_groups(shape, nodes, groups)
    node_sets = {k: np.asarray(nodes, dtype=np.intp) for k, nodes in source.point_sets.items()}
    return MeshFile(np.asarray(source.points, dtype=float).T, blocks, node_sets)


def _iter_cell_groups(source: Any, index: int, count: int) -> Iterator[tuple[str, Mask]]:
    """Yield the named cell sets of block `index`, or else one set per integer label."""
    sets = {name: parts for name, parts in source.cell_sets.items() if not name.startswith("gmsh:")}
    for name, parts in sets.items():
        if index < len(parts) and parts[index] is not None and len(parts[index]):
            yield name, np.isin(np.arange(count), parts[index])
    label_field = choose_label_field(
        [name for name, parts in source.cell_data.items() if parts[0].dtype.kind in "iu"]
    )
    if label_field and not sets and (labels := source.cell_data[label_field][index]).size == count:
        yield from group_by_label(labels.ravel()).items()
