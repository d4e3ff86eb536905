"""The same discrete problem on the same distorted mesh must give the same numbers."""

import meshio
import numpy as np
import pytest
import skfem
from scipy.io import mmread
from scipy.spatial import KDTree
from skfem.helpers import dot, grad

KINDS = {
    1: (skfem.MeshLine, "line", skfem.ElementLineP1, skfem.ElementLineP2),
    2: (skfem.MeshTri, "triangle", skfem.ElementTriP1, skfem.ElementTriP2),
    3: (skfem.MeshTet, "tetra", skfem.ElementTetP1, skfem.ElementTetP2),
}


def build_distorted_mesh(dim, cells):
    axes = [np.linspace(0, 1, cells + 1)] * dim
    mesh = skfem.MeshLine(axes[0]) if dim == 1 else KINDS[dim][0].init_tensor(*axes)
    shifts = np.random.default_rng(0).uniform(-0.2, 0.2, mesh.p.shape) / cells
    return type(mesh)(mesh.p + shifts * ((mesh.p > 0) & (mesh.p < 1)), mesh.t)


@pytest.mark.parametrize("solver", ["direct", "iterative"])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("dim", "cells"), [(1, 9), (2, 19), (3, 5)])
def test_matrix_load_field_and_outputs(solve, tmp_path, dim, cells, degree, solver):
    mesh = build_distorted_mesh(dim, cells)
    points = np.pad(mesh.p.T, ((0, 0), (0, 3 - dim)))
    meshio.write(tmp_path / "part.vtu", meshio.Mesh(points, [(KINDS[dim][1], mesh.t.T)]))
    tensor = np.eye(dim) + 0.3
    result = solve(
        mesh={"file": "part.vtu"},
        degree=degree,
        solver=solver,
        conductivity=[[f"{k}*(1 + x)" for k in row] for row in tensor],
        reaction=2,
        source="3*x",
        boundaries={
            "cold": {"where": "x < 1e-9", "dirichlet": 1},
            "warm": {"where": "x > 1 - 1e-9", "neumann": 4, "robin": {"h": 5, "ambient": 6}},
        },
        outputs={"q": {"inflow": "cold"}, "total": {"integral": "domain"}},
        save_matrix=True,
    )

    element = KINDS[dim][1 + degree]()
    basis = skfem.Basis(mesh, element, intorder=4)
    warm = basis.boundary(lambda x: x[0] > 1 - 1e-9, intorder=4)
    conduction = skfem.BilinearForm(
        lambda u, v, w: (1 + w.x[0]) * dot(np.tensordot(tensor, grad(u), 1), grad(v))
    )
    mass = skfem.BilinearForm(lambda u, v, w: u * v)
    matrix = conduction.assemble(basis) + 2 * mass.assemble(basis) + 5 * mass.assemble(warm)
    x, ones = basis.doflocs[0], np.ones(basis.N)
    load = mass.assemble(basis) @ (3 * x) + mass.assemble(warm) @ (34 * ones)
    cold = np.flatnonzero(x < 1e-9)
    u = skfem.solve(*skfem.condense(matrix, load, ones, D=cold))

    nodes = np.loadtxt(result.directory / "nodes.csv", delimiter=",", skiprows=1)
    order = KDTree(nodes[:, :dim]).query(basis.doflocs.T)[1]
    actual_matrix = mmread(result.directory / "matrix.mtx", spmatrix=False).tocsr()[order][:, order]
    assert abs(actual_matrix - matrix).max() < 1e-11
    assert mmread(result.directory / "load.mtx")[order, 0] == pytest.approx(load, abs=1e-12)
    assert nodes[order, -1] == pytest.approx(u, rel=1e-8)
    assert result["outputs.q"] == pytest.approx((matrix @ u - load)[cold].sum(), rel=1e-7)
    assert result["outputs.total"] == pytest.approx(ones @ mass.assemble(basis) @ u, rel=1e-8)
