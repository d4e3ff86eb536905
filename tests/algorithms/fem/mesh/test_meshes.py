from math import cos, log, pi, sin
from pathlib import Path

import meshio
import numpy as np
import pytest

from numeth_cli.errors import SpecError

MESHES = Path(__file__).parent / "meshes"
SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]
ANNULUS = {
    "circle": {"center": [0, 0], "radius": 2},
    "edges": "outer",
    "holes": [{"circle": {"center": [0, 0], "radius": 1}, "edges": "inner"}],
    "size": 0.5,
}
RADIAL = {"inner": {"dirichlet": 1}, "outer": {"dirichlet": 0}}


def solve_two_materials(solve, **mesh):
    return solve(
        mesh=mesh,
        conductivity={"steel": 4, "cork": 1},
        boundaries={"hot": {"dirichlet": 5}, "7": {"dirichlet": 0}},
        outputs={"q": {"inflow": "hot"}, "total": {"integral": "whole part"}},
    )


@pytest.mark.parametrize("path", sorted(MESHES.glob("*.msh")), ids=lambda path: path.stem)
def test_gmsh_files_are_read(solve, path):
    result = solve_two_materials(solve, file=str(path))
    assert result["outputs"] == pytest.approx({"q": 4, "total": 6.5})
    assert all("nodes, such as (5, 5, 0), belong to no" in text for text in result["warnings"])


def test_a_file_is_scaled_and_refined_with_its_names(solve):
    path = str(MESHES / "wedges.msh")
    coarse, fine = (solve_two_materials(solve, file=path, scale=0.1, refine=n) for n in (0, 1))
    assert fine["cells"] == 8 * coarse["cells"]
    assert fine["outputs"] == pytest.approx({"q": 0.4, "total": 6.5e-3})


def test_crlf_line_endings_are_read(solve, tmp_path):
    text = (MESHES / "text-4.2.msh").read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n")
    (tmp_path / "part.msh").write_bytes(text)
    assert solve_two_materials(solve, file="part.msh")["outputs.q"] == pytest.approx(4)


@pytest.mark.parametrize("name", ["text-2.2.msh", "binary-4.1-partitioned.msh"])
def test_truncated_file_is_rejected(solve, tmp_path, name):
    (tmp_path / name).write_bytes((MESHES / name).read_bytes()[:-200])
    with pytest.raises(SpecError, match="truncated"):
        solve_two_materials(solve, file=name)


@pytest.mark.parametrize("path", sorted(MESHES.glob("*.vtu")), ids=lambda path: path.stem)
def test_vtk_files_are_read(solve, path):
    ends = {"hot": {"where": "x == 0", "dirichlet": 5}, "cold": {"where": "x == 2", "dirichlet": 0}}
    result = solve(
        mesh={"file": str(path)},
        conductivity={"1": 4, "2": 1},
        boundaries=ends,
        outputs={"q": {"inflow": "hot"}},
    )
    assert result["outputs.q"] == pytest.approx(4)
    assert not result["warnings"]


def test_abaqus_heat_elements_and_sets_of_sets(solve, write):
    write(
        "part.inp",
        """
        *Node
        10, 0, 0
        20, 2, 0
        30, 2, 1
        ** a comment
        40, 0, 1
        50, 3, 0
        *Element, type=DC2D4, elset=Plate
        7, 10, 20,
        30, 40
        *Element, type=DC2D3, elset=Tip
        9, 20, 50, 30
        *Elset, elset=heated
        TIP
        *Nset, nset=root, generate
        10, 40, 30
        """,
    )
    result = solve(
        mesh={"file": "part.inp"},
        source={"heated": 3},
        boundaries={"root": {"dirichlet": 0}},
        outputs={"q": {"inflow": "root"}},
    )
    assert result["outputs.q"] == pytest.approx(-1.5)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("edge", "is_warned"), [(0.4, False), (0.46, True)])
def test_a_boundary_whose_edge_cuts_facets_gets_a_warning(solve, build_grid, dim, edge, is_warned):
    patch = {"where": f"y == 1 and x < {edge}", "neumann": 1}
    result = solve(mesh=build_grid(dim, 5), boundaries={"patch": patch, "bottom": {"dirichlet": 0}})
    assert any("cuts through facets" in text for text in result["warnings"]) == is_warned


@pytest.mark.parametrize(
    ("points", "cells", "message"),
    [
        ([*SQUARE, [0.5, 0]], [[0, 1, 2], [0, 2, 3], [0, 4, 1]], "degenerate"),
        ([*SQUARE, [2, 0], [3, 0], [3, 1]], [[0, 1, 2], [0, 2, 3], [4, 5, 6]], "singular"),
    ],
)
def test_degenerate_cell_and_unconstrained_component_are_rejected(
    solve, tmp_path, points, cells, message
):
    mesh = meshio.Mesh(np.pad(points, ((0, 0), (0, 1))).astype(float), [("triangle", cells)])
    meshio.write(tmp_path / "part.vtu", mesh)
    with pytest.raises(SpecError, match=message):
        solve(mesh={"file": "part.vtu"}, boundaries={"a": {"where": "x < 0.1", "dirichlet": 0}})


def test_refinement_follows_circles(run_spec):
    spec = {"mesh": {"polygon": ANNULUS}, "boundaries": RADIAL, "degree": 2}
    spec["outputs"] = {"q": {"inflow": "inner"}}
    uniform = run_spec(spec | {"study": "fem converge", "levels": 3, "degree": 1})
    adaptive = run_spec(spec | {"study": "fem solve", "adapt": {"tolerance": 0.003}})
    assert uniform["outputs.q.value"] == pytest.approx(2 * pi / log(2), rel=1e-4)
    assert adaptive["outputs.q"] == pytest.approx(2 * pi / log(2), rel=3e-4)


def test_probe_on_curved_boundary_is_accepted_and_outside_is_rejected(solve):
    def evaluate_probe(radius):
        outputs = {"u": {"point": [radius * cos(0.13), radius * sin(0.13)]}}
        return solve(mesh={"polygon": ANNULUS}, boundaries=RADIAL, outputs=outputs)["outputs.u"]

    assert evaluate_probe(2) == pytest.approx(0, abs=1e-12)
    with pytest.raises(SpecError, match="outside the mesh"):
        evaluate_probe(2.03)


@pytest.mark.parametrize("points", [SQUARE, SQUARE[::-1]])
def test_inclusions_and_layers_are_resistances_in_series(solve, points):
    polygon = {
        "points": points,
        "size": 0.2,
        "inclusions": {"insert": [[0.3, 0], [0.55, 0], [0.55, 1], [0.3, 1]]},
        "layers": {
            "bond": {"covers": "left", "thickness": 0.01},
            "top": {"covers": "left", "thickness": 0.002},
        },
    }
    result = solve(
        mesh={"polygon": polygon},
        conductivity={"body": 1, "insert": 5, "bond": 0.1, "top": 0.01},
        boundaries={"left": {"dirichlet": 1.1}, "right": {"dirichlet": 0}},
        outputs={"q": {"inflow": "left"}, "under": {"mean": "bond_base"}},
    )
    assert result["outputs"] == pytest.approx({"q": 1, "under": 0.8})


def test_grading_sets_the_ratio_of_the_last_cell_to_the_first(solve):
    mesh = {"interval": {"x": [0, 7, 9], "cells": [3, 2], "grading": [4, 1]}}
    result = solve(mesh=mesh, reaction=1, save_matrix=True)
    nodes = np.loadtxt(result.directory / "nodes.csv", delimiter=",", skiprows=1)
    assert nodes[:, 0] == pytest.approx([0, 1, 3, 7, 8, 9])


@pytest.mark.parametrize("angle", [0.1, 0.3, 0.5, 0.7, 1.1, 2.3])
def test_rotated_square_far_from_origin_has_exact_area(solve, angle):
    rotation = np.array([[cos(angle), sin(angle)], [-sin(angle), cos(angle)]])
    polygon = {"points": (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) @ rotation + 30).tolist()}
    result = solve(
        mesh={"polygon": polygon | {"size": 0.03}},
        reaction=1,
        source=1,
        outputs={"area": {"integral": "domain"}},
    )
    assert result["outputs.area"] == pytest.approx(1)


def test_where_selects_face_by_exact_coordinate(solve):
    result = solve(
        mesh={"box": {"x": [0, 0.1], "y": [0, 1], "z": [0, 1], "cells": 2}},
        boundaries={"left": {"dirichlet": 0}, "far": {"where": "x == 0.1", "dirichlet": 1}},
        outputs={"q": {"inflow": "far"}},
    )
    assert result["outputs.q"] == pytest.approx(10)


L_SHAPE = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]


def test_thick_layer_is_meshed_at_concave_corner(solve):
    layers = {"coat": {"covers": "all", "thickness": 0.3}}
    result = solve(
        mesh={"polygon": {"points": L_SHAPE, "size": 0.1, "layers": layers}},
        boundaries={"all": {"dirichlet": 1}},
        outputs={"area": {"integral": "coat"}},
    )
    assert result["outputs.area"] == pytest.approx(8 * 0.3 + 4 * 0.3**2)


@pytest.mark.parametrize(("radius", "gap", "size"), [(0.9, 0.006, 0.2), (0.1, 0.0035, 1)])
def test_hole_near_curved_boundary_is_meshed(solve, radius, gap, size):
    for angle in (0.13, 0.3, 0.65):
        centre = ((1 - radius - gap) * np.array([np.cos(angle), np.sin(angle)])).tolist()
        disc = {"circle": {"center": [0, 0], "radius": 1}, "size": size}
        result = solve(
            mesh={"polygon": disc | {"holes": [{"circle": {"center": centre, "radius": radius}}]}},
            degree=2,
            boundaries={"all": {"dirichlet": "x + 2*y"}},
            exact="x + 2*y",
        )
        assert result["errors.max"] < 1e-10


@pytest.mark.parametrize(
    ("polygon", "message"),
    [
        ({"points": SQUARE, "holes": [[[0.2, 0.5], [0.5, 0.5], [0.5, 1], [0.2, 1]]]}, "notch"),
        (
            {
                "points": [[0, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]],
                "edges": {"walls": [3, 5]},
                "layers": {"coat": {"covers": "walls", "thickness": 0.6}},
            },
            "runs into itself",
        ),
    ],
)
def test_outlines_and_layers_that_overlap_are_rejected(solve, polygon, message):
    with pytest.raises(SpecError, match=message):
        solve(mesh={"polygon": polygon | {"size": 1}}, boundaries={"all": {"dirichlet": 1}})


@pytest.mark.parametrize("cell_count", [2, 160])  # the larger mesh is renumbered for locality
def test_meshio_format_with_labels_and_formula_regions(solve, tmp_path, cell_count):
    axis = np.linspace(0, 1, cell_count + 1)
    points = np.stack(np.meshgrid(axis, axis, [0.0]), axis=-1).reshape(-1, 3)
    corners = np.arange(len(points)).reshape(axis.size, -1)[:-1, :-1].ravel()
    quads = corners[:, None] + [0, 1, axis.size + 1, axis.size]
    labels = np.where(points[corners, 0] < 0.499, 1, 2)
    meshio.write_points_cells(
        tmp_path / "part.vtk", points, {"quad": quads}, None, {"id": [labels]}
    )
    result = solve(
        mesh={"file": "part.vtk"},
        regions={"lower": "y < 0.5"},
        conductivity={"1": 4, "2": 1},
        boundaries={
            "hot": {"where": "x == 0", "dirichlet": 5},
            "cold": {"where": "x == 1", "dirichlet": 0},
        },
        outputs={"q": {"inflow": "hot"}, "total": {"integral": "lower"}},
        estimate_error=False,
    )
    assert result["outputs"] == pytest.approx({"q": 8, "total": 1.625})
