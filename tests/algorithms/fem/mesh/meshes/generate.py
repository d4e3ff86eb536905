"""Writes the meshes in this folder. Needs Gmsh's Python package, which the tests do not.

Each is two unit squares or cubes side by side along x: `steel`, and `cork`, which is drawn the
other way round. The ends are `hot` and an unnamed group, 7. One node belongs to no cell.
"""

from pathlib import Path

import gmsh

VARIANTS = {
    "text-2.2": (2, {"MshFileVersion": 2.2}),
    "binary-2.2": (2, {"MshFileVersion": 2.2, "Binary": 1}),
    "text-4.1-all-parametric": (2, {"SaveAll": 1, "SaveParametric": 1}),
    "binary-4.1-partitioned": (2, {"Binary": 1}),
    "quadrilaterals-order-2": (2, {"RecombineAll": 1, "ElementOrder": 2}),
    "tetrahedra-order-2": (3, {"Binary": 1, "ElementOrder": 2}),
    "hexahedra": (3, {"RecombineAll": 1, "MshFileVersion": 2.2}),
    "wedges": (3, {}),
    "text-4.2": (2, {"MshFileVersion": 4.2, "SaveAll": 1, "SaveParametric": 1}),
    "binary-4.2-partitioned": (2, {"MshFileVersion": 4.2, "Binary": 1}),
}


def build_geometry(name, dim):
    geo = gmsh.model.geo
    p = [geo.addPoint(x, y, 0, 0.6) for y in (0, 1) for x in (0, 1, 2)]
    ends = [(0, 1), (1, 4), (4, 3), (3, 0), (4, 5), (5, 2), (2, 1)]
    lines = [geo.addLine(p[a], p[b]) for a, b in ends]
    loops = [lines[:4], [lines[1], *lines[4:]]]
    bodies = [geo.addPlaneSurface([geo.addCurveLoop(loop)]) for loop in loops]
    orphan_point = geo.addPoint(5, 5, 0)
    if dim == 3:
        layers = {} if name.startswith("tetra") else {"numElements": [2], "recombine": True}
        solids = geo.extrude([(2, body) for body in bodies], 0, 0, 1, **layers)
        bodies = [tag for d, tag in solids if d == 3]
    inner = [geo.addPoint(x, 0.4, 0) for x in (0.3, 0.6, 1.5)] if "4.2" in name else []
    crack = geo.addLine(*inner[:2]) if inner else None
    geo.synchronize()
    if inner:
        gmsh.model.mesh.embed(1, [crack], 2, bodies[0])
        gmsh.model.mesh.embed(0, inner[2:], 2, bodies[1])
    for body, label in zip(bodies, ("steel", "cork"), strict=True):
        gmsh.model.addPhysicalGroup(dim, [body], name=label)
    gmsh.model.addPhysicalGroup(dim, bodies, name="whole part")
    for x, tag, label in ((0, 6, "hot"), (2, 7, "")):
        end = gmsh.model.getEntitiesInBoundingBox(x - 0.1, -1, -1, x + 0.1, 2, 2, dim - 1)
        gmsh.model.addPhysicalGroup(dim - 1, [end[0][1]], tag, label)
    gmsh.model.addPhysicalGroup(0, [orphan_point], 9)


for name, (dim, options) in VARIANTS.items():
    gmsh.initialize()
    gmsh.option.setNumber("General.Verbosity", 1)
    for option, value in ({"MshFileVersion": 4.1} | options).items():
        gmsh.option.setNumber(f"Mesh.{option}", value)
    build_geometry(name, dim)
    gmsh.model.mesh.generate(dim)
    if "partitioned" in name:
        gmsh.model.mesh.partition(3)
    gmsh.write(str(Path(__file__).with_name(f"{name}.msh")))
    gmsh.finalize()
