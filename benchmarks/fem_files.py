"""Unstructured meshes read from a file."""

import tempfile
from pathlib import Path

from benchmarks.fem_problems import POISSON, build_section, compare_solvers
from benchmarks.harness import measure_peer

MESHES = {"Triangles": (2, 0.012, 3), "Tetrahedra": (3, 0.07, 2)}


def run():
    rows = []
    for label, mesh_arguments in MESHES.items():
        with tempfile.TemporaryDirectory() as directory:
            path = str(Path(directory, "mesh.msh"))
            measure_peer("fem_meshes.py", *mesh_arguments, path, rounds=1)
            rows.append(compare_solvers(label, POISSON | {"mesh": {"file": path}}, "file", path))
    method = (
        "−div((1 + xy) ∇u) = 1 with linear elements, on Netgen's meshes of the unit square and "
        "cube in binary Gmsh files. Whole processes, reading included; the peers read with meshio."
    )
    return [build_section("Finite elements on unstructured meshes", method, rows)]
