"""A bar with three bores, meshed by Netgen, as a Gmsh file and as a CalculiX deck.

Usage: solid_part.py SIZE DIRECTORY. The deck clamps the bar at x = 0 and loads it by its weight.
"""

import sys
from pathlib import Path

import meshio
import numpy as np
from netgen.csg import CSGeometry, Cylinder, OrthoBrick, Pnt

size, directory = float(sys.argv[1]), Path(sys.argv[2])
body = OrthoBrick(Pnt(0, 0, 0), Pnt(4, 1, 1)) - Cylinder(Pnt(3.3, 0, 0.5), Pnt(3.3, 1, 0.5), 0.25)
for x in (1, 2.2):
    body -= Cylinder(Pnt(x, 0.5, 0), Pnt(x, 0.5, 1), 0.3)
geometry = CSGeometry()
geometry.Add(body)
mesh = geometry.GenerateMesh(maxh=size)
points, cells = mesh.Coordinates().copy(), mesh.Elements3D().NumPy()["nodes"][:, [0, 2, 1, 3]] - 1
meshio.gmsh.write(directory / "part.msh", meshio.Mesh(points, [("tetra", cells)]), "4.1")

ends = np.sort(cells[:, [[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [2, 3]]], axis=2)
edges, numbers = np.unique(ends.reshape(-1, 2), axis=0, return_inverse=True)
nodes = np.vstack([points, points[edges].mean(axis=1)])
elements = 1 + np.hstack([cells, len(points) + numbers.reshape(-1, 6)])
lines = ["*NODE", *(f"{i},{x:.12g},{y:.12g},{z:.12g}" for i, (x, y, z) in enumerate(nodes, 1))]
lines += ["*ELEMENT,TYPE=C3D10,ELSET=BODY"]
lines += [",".join(map(str, [i, *row])) for i, row in enumerate(elements, 1)]
lines += ["*NSET,NSET=ROOT", *map(str, 1 + np.flatnonzero(nodes[:, 0] < 1e-9))]
lines += ["*NSET,NSET=TIP", str(1 + np.abs(nodes - [4, 0, 0]).sum(axis=1).argmin())]
lines += ["*MATERIAL,NAME=STEEL", "*ELASTIC", "210e9,0.3", "*DENSITY", "7850"]
lines += ["*SOLID SECTION,ELSET=BODY,MATERIAL=STEEL", "*BOUNDARY", "ROOT,1,3", "*STEP"]
lines += ["*STATIC,SOLVER=ITERATIVE CHOLESKY", "*DLOAD", "BODY,GRAV,10,0,-1,0"]
lines += ["*NODE PRINT,NSET=TIP", "U", "*END STEP", ""]
(directory / "part.inp").write_text("\n".join(lines))
