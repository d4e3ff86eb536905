"""Isoparametric quadratic cells, from files and from the built-in outlines."""

from math import log, pi

import meshio
import numpy as np
import pytest
import skfem
import yaml
from scipy.io import mmread
from scipy.spatial import KDTree
from skfem.helpers import dot, grad

from numeth_cli.algorithms.fem.core.blocks import compute_outward_normals
from numeth_cli.algorithms.fem.core.spaces import UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.mesh.readers.files import read_mesh
from numeth_cli.errors import SpecError

RADIAL = {"inner": {"dirichlet": 1}, "outer": {"dirichlet": 0}}
KINDS = {
    2: (skfem.MeshTri, skfem.MeshTri2, skfem.ElementTriP2, "triangle6"),
    3: (skfem.MeshTet, skfem.MeshTet2, skfem.ElementTetP2, "tetra10"),
}


def build_annulus(size, radius=2, **keys):
    hole = {"circle": {"center": [0, 0], "radius": 1}, "edges": "inner"}
    circle = {"center": [0, 0], "radius": radius}
    return {"polygon": {"circle": circle, "edges": "outer", "holes": [hole], "size": size} | keys}


def bend_points(x):
    """Map the unit square or cube to 1 < r < 2, 0 < θ < 1."""
    return np.array([(1 + x[0]) * np.cos(x[1]), (1 + x[0]) * np.sin(x[1]), *x[2:]])


def write_mesh(path, points, cell_type, cells, **options):
    padded = np.pad(points.T, ((0, 0), (0, 3 - len(points))))
    meshio.write(path, meshio.Mesh(padded, [(cell_type, cells.T)]), **options)


def write_bent_simplices(path, dim, **options):
    linear_type, quadratic_type, _, cell_type = KINDS[dim]
    straight = quadratic_type.from_mesh(linear_type.init_tensor(*[np.linspace(0, 1, 3)] * dim))
    mesh = quadratic_type(bend_points(straight.doflocs), straight.t)
    write_mesh(path, mesh.doflocs, cell_type, mesh.dofs.element_dofs, **options)
    return mesh


@pytest.mark.parametrize(
    ("dim", "name", "options"),
    [(2, "a.vtu", {}), (3, "a.inp", {}), (3, "a.msh", {"file_format": "gmsh"})],
)
def test_matrix_and_load_match_scikit_fem(solve, tmp_path, dim, name, options):
    mesh = write_bent_simplices(tmp_path / name, dim, **options)
    result = solve(
        mesh={"file": name},
        degree=2,
        quadrature_points=6,
        conductivity="1 + x",
        source="3*y",
        boundaries={"all": {"robin": {"h": 5, "ambient": 6}}},
        save_matrix=True,
    )

    basis = skfem.Basis(mesh, KINDS[dim][2](), intorder=8)
    surface = basis.boundary(intorder=8)
    matrix = skfem.BilinearForm(lambda u, v, w: (1 + w.x[0]) * dot(grad(u), grad(v))).assemble(
        basis
    )
    matrix += skfem.BilinearForm(lambda u, v, w: 5 * u * v).assemble(surface)
    load = skfem.LinearForm(lambda v, w: 3 * w.x[1] * v).assemble(basis)
    load += skfem.LinearForm(lambda v, w: 30 * v).assemble(surface)
    nodes = np.loadtxt(result.directory / "nodes.csv", delimiter=",", skiprows=1)
    distances, order = KDTree(nodes[:, :dim]).query(basis.doflocs.T)
    actual = mmread(result.directory / "matrix.mtx", spmatrix=False).tocsr()[order][:, order]
    assert distances.max() < 1e-9
    assert abs(actual - matrix).max() < 1e-6
    assert mmread(result.directory / "load.mtx")[order, 0] == pytest.approx(
        load, abs=1e-6
    )  # the rules differ


@pytest.mark.parametrize("dim", [2, 3])
def test_refinement_keeps_geometry_and_passes_patch_test(solve, tmp_path, dim):
    mesh = write_bent_simplices(tmp_path / "a.vtu", dim)
    volume = skfem.Basis(mesh, KINDS[dim][2](), intorder=4).dx.sum()
    probe = 3 * bend_points(np.array([0.9999, 0.25, 0.4][:dim]))  # outside the chord
    result = solve(
        mesh={"file": "a.vtu", "refine": 1, "scale": 3},
        degree=2,
        boundaries={"all": {"dirichlet": "2*x - y"}},
        outputs={"probe": {"point": probe.tolist()}},
        exact="2*x - y",
    )
    assert result["outputs.probe"] == pytest.approx(2 * probe[0] - probe[1], rel=1e-9)
    result = solve(
        mesh={"file": "a.vtu", "refine": 1},
        degree=2,
        boundaries={"all": {"dirichlet": 1}},
        outputs={"volume": {"integral": "domain"}},
    )
    assert result["outputs.volume"] == pytest.approx(volume, rel=1e-12)


@pytest.mark.parametrize("dim", [2, 3])
def test_outward_normals_satisfy_divergence_theorem(tmp_path, dim):
    volume = skfem.Basis(write_bent_simplices(tmp_path / "a.vtu", dim), KINDS[dim][2]()).dx.sum()
    mesh = read_mesh(tmp_path / "a.vtu", None, None).mesh
    (block,) = UnstructuredFunctionSpace(mesh, 2).build_facet_blocks(mesh.exterior_facets)
    rule = block.element.rule
    flux = block.map_coordinate(0, rule.points) * compute_outward_normals(block)[0]
    assert (rule.weights @ (flux * block.measure)).sum() == pytest.approx(volume, rel=1e-10)


@pytest.mark.parametrize(("cell_type", "dim"), [("quad8", 2), ("hexahedron20", 3)])
def test_split_bricks_follow_curved_faces(solve, tmp_path, cell_type, dim):
    square = np.array([[0, 1, 1, 0], [0, 0, 1, 1]])
    corners = square if dim == 2 else np.vstack([np.tile(square, 2), np.repeat([0, 1], 4)])
    edges = ["01", "12", "23", "30", "45", "56", "67", "74", "04", "15", "26", "37"]
    midsides = [corners[:, [int(i), int(j)]].mean(axis=1) for i, j in edges[: 8 * dim - 12]]
    points = bend_points(np.column_stack([corners, *midsides]) / 2)
    write_mesh(tmp_path / "a.vtu", points, cell_type, np.arange(points.shape[1])[:, None])
    result = solve(
        mesh={"file": "a.vtu"},
        degree=2,
        boundaries={"all": {"dirichlet": 1}},
        outputs={"volume": {"integral": "domain"}},
    )
    # The straight cell is 4% smaller.
    assert result["outputs.volume"] == pytest.approx(1.25 / 2**dim, rel=3e-4)


def test_tangled_cell_is_named(solve, tmp_path):
    points = np.array([[0, 1, 0, 0.5, 0.5, 0], [0, 0, 1, 0.4, 0.5, 0.5]])
    write_mesh(tmp_path / "a.vtu", points, "triangle6", np.arange(6)[:, None])
    with pytest.raises(SpecError, match=r"corners \(0, 0\), \(1, 0\), \(0, 1\) is tangled"):
        solve(mesh={"file": "a.vtu"}, degree=2, boundaries={"all": {"dirichlet": 1}})


def test_flux_through_annulus_converges_at_fourth_order(solve):
    results = [
        solve(
            mesh=build_annulus(0.5) | {"refine": level},
            degree=2,
            boundaries=RADIAL,
            outputs={"q": {"inflow": "inner"}},
        )
        for level in range(3)
    ]
    errors = np.array([result["outputs.q"] - 2 * pi / log(2) for result in results])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(4, abs=0.4)


def test_thin_layer_follows_circle(solve):
    layers = {"coating": {"covers": "outer", "thickness": 0.01, "cells": 2}}
    result = solve(
        mesh=build_annulus(0.5, layers=layers),
        degree=2,
        conductivity={"body": 1, "coating": 0.01},
        boundaries=RADIAL,
        outputs={"q": {"inflow": "inner"}, "surface": {"point": [2.01 * 0.6, 2.01 * 0.8]}},
    )
    assert result["outputs.q"] == pytest.approx(2 * pi / (log(2) + 100 * log(1.005)), rel=1e-4)
    assert result["outputs.surface"] == pytest.approx(0, abs=2e-3)


def test_adaptive_refinement_follows_circle(solve):
    result = solve(
        mesh=build_annulus(0.5),
        degree=2,
        boundaries=RADIAL,
        adapt={"max_dofs": 3000},
        outputs={"q": {"inflow": "inner"}},
    )
    assert result["outputs.q"] == pytest.approx(2 * pi / log(2), rel=1e-5)


def test_curves_follow_geometry_parameters(run_spec, tmp_path):
    layers = {"coating": {"covers": "outer", "thickness": "radius/20"}}
    problem = {
        "parameters": {"radius": 2},
        "mesh": build_annulus(0.5, "radius", layers=layers),
        "degree": 2,
        "boundaries": RADIAL,
        "outputs": {"q": {"inflow": "inner"}},
        "estimate_error": False,
    }
    (tmp_path / "ring.yaml").write_text(yaml.safe_dump(problem))
    result = run_spec(
        {
            "study": "mc run",
            "model": {"fem": "ring.yaml"},
            "inputs": {"radius": {"dist": "uniform", "low": 2.299999, "high": 2.300001}},
            "samples": 4,
        }
    )
    assert result["outputs.q.mean.value"] == pytest.approx(2 * pi / log(2.3 * 1.05), rel=4e-4)
