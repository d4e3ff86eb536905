"""An unstructured mesh of the unit square or cube, from Netgen, as a binary Gmsh file.

Usage: fem_meshes.py DIMENSION SIZE REFINEMENTS FILE
"""

import sys

import meshio
import numpy as np
from netgen.csg import unit_cube
from netgen.geom2d import unit_square

dim, size, refinements, path = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
mesh = (unit_square if dim == 2 else unit_cube).GenerateMesh(maxh=size)
for _ in range(refinements):
    mesh.Refine()
cells = (mesh.Elements2D() if dim == 2 else mesh.Elements3D()).NumPy()["nodes"][:, : dim + 1] - 1
points = np.pad(mesh.Coordinates(), ((0, 0), (0, 3 - dim)))
meshio.gmsh.write(path, meshio.Mesh(points, [("triangle" if dim == 2 else "tetra", cells)]), "4.1")
