"""Patch tests, closed forms, convergence rates and scikit-fem."""

from math import log2, pi

import meshio
import numpy as np
import pytest
import skfem
from skfem.helpers import div, dot
from skfem.models.elasticity import lame_parameters, linear_elasticity

from numeth_cli.errors import SpecError

LAME, SHEAR = lame_parameters(200, 0.3)
ROLLERS = {"left": {"displacement": {"x": 0}}, "bottom": {"displacement": {"y": 0}}}
KINDS = {
    2: (skfem.MeshTri, skfem.MeshTri2, skfem.ElementTriP2, "triangle6"),
    3: (skfem.MeshTet, skfem.MeshTet2, skfem.ElementTetP2, "tetra10"),
}


def write_distorted_mesh(path, dim, *, curved):
    """Write the unit square or cube with displaced interior nodes."""
    linear_type, quadratic_type, _, cell_type = KINDS[dim]
    linear = linear_type.init_tensor(*[np.linspace(0, 1, 3)] * dim)

    def distort_points(x):
        return x + 0.06 * np.sin(np.pi * x).prod(axis=0) * np.arange(1, dim + 1)[:, None] / dim

    mesh = quadratic_type.from_mesh(
        linear if curved else linear_type(distort_points(linear.p), linear.t)
    )
    mesh = quadratic_type(distort_points(mesh.doflocs), mesh.t) if curved else mesh
    points = np.pad(mesh.doflocs.T, ((0, 0), (0, 3 - dim)))
    meshio.write(path, meshio.Mesh(points, [(cell_type, mesh.dofs.element_dofs.T)]))
    return mesh


@pytest.mark.parametrize(("dim", "degree"), [(2, 1), (2, 2), (3, 1), (3, 2)])
def test_patch_reproduces_constant_strain(solve_solid, tmp_path, dim, degree):
    write_distorted_mesh(tmp_path / "patch.vtu", dim, curved=degree == 2)
    gradient = np.array([[1.0, 2, 3], [-4, 5, 1], [2, -1, -3]])[:dim, :dim]
    field = [" + ".join(f"{g}*{x}" for g, x in zip(row, "xyz", strict=False)) for row in gradient]
    strain = np.pad(gradient + gradient.T, (0, 3 - dim)) / 2
    stress = LAME * strain.trace() * np.eye(3) + 2 * SHEAR * strain
    principal = np.linalg.eigvalsh(stress)[::-1]
    expected = {f"principal_{i + 1}": value for i, value in enumerate(principal)}
    expected["von_mises"] = np.sqrt(((principal - np.roll(principal, 1)) ** 2).sum() / 2)
    expected |= {"tresca": np.ptp(principal), "stress_xy": stress[0, 1], "stress_zz": stress[2, 2]}
    expected |= {"stress_yz": stress[1, 2], "stress_xz": stress[0, 2]} if dim == 3 else {}
    result = solve_solid(
        mesh={"file": "patch.vtu"},
        degree=degree,
        plane="strain" if dim == 2 else None,
        boundaries={"all": {"displacement": field}},
        outputs={f"{k}_{q}": {k: "domain", "of": q} for q in expected for k in ("min", "max")},
    )
    for name, value in result["outputs"].items():
        assert value == pytest.approx(expected[name[4:]], rel=1e-9), name


@pytest.mark.parametrize("dim", [2, 3])
def test_displacement_matches_scikit_fem(solve_solid, tmp_path, read_records, dim):
    mesh = write_distorted_mesh(tmp_path / "body.vtu", dim, curved=True)
    result = solve_solid(
        mesh={"file": "body.vtu"},
        plane="strain" if dim == 2 else None,
        quadrature_points=4,
        youngs_modulus="200*(1 + x)",
        body_force={"y": "-3*x"},
        thermal_expansion=1e-3,
        temperature="20 + 10*y",
        reference_temperature=20,
        boundaries={
            "wall": {"where": "x < 1e-9", "displacement": 0},
            "end": {"where": "x > 0.999", "pressure": "2*y", "traction": {"y": 1}},
        },
        save_matrix=True,
    )
    element = skfem.ElementVector(KINDS[dim][2]())
    basis = skfem.Basis(mesh, element, intorder=7)
    end = basis.boundary(lambda x: x[0] > 0.999)
    hooke = linear_elasticity(LAME, SHEAR).form
    matrix = skfem.BilinearForm(lambda u, v, w: (1 + w.x[0]) * hooke(u, v, w)).assemble(basis)

    def integrate_volume_load(v, w):
        thermal = (1 + w.x[0]) * (3 * LAME + 2 * SHEAR) * 1e-2 * w.x[1]
        return thermal * div(v) - 3 * w.x[0] * v[1]

    load = skfem.LinearForm(integrate_volume_load).assemble(basis)
    load += skfem.LinearForm(lambda v, w: v[1] - 2 * w.x[1] * dot(w.n, v)).assemble(end)
    u = skfem.solve(*skfem.condense(matrix, load, D=basis.get_dofs(lambda x: x[0] < 1e-9)))
    assert result["dofs"] == u.size
    actual = read_records(result, "nodes.csv")["u"].reshape(dim, -1)
    assert np.sort(actual) == pytest.approx(np.sort(u.reshape(-1, dim).T), abs=1e-6 * abs(u).max())


def solve_tube(solve_solid, cells, poisson_ratio=0.3, **keys):
    """Return the relative errors for Lamé's tube of radii 1 and 2 in plane strain."""
    result = solve_solid(
        axisymmetric=True,
        poisson_ratio=poisson_ratio,
        mesh={"rectangle": {"x": [1, 2], "y": [0, 0.5], "cells": [cells, cells // 2]}},
        boundaries={"left": {"pressure": 3}}
        | {s: {"displacement": {"y": 0}} for s in ("bottom", "top")},
        outputs={
            "bore": {"mean": "left", "of": "displacement_x"},
            "hoop": {"point": [1, 0.25], "of": "stress_hoop"},
            "support": {"force": "top"},
        },
        **keys,
    )
    bore = (1 + poisson_ratio) * (5 - 2 * poisson_ratio) / 200
    assert result["outputs.support.1"] == pytest.approx(6 * pi * poisson_ratio, rel=0.02)
    return np.abs([result["outputs.bore"] / bore - 1, result["outputs.hoop"] / 5 - 1])


@pytest.mark.parametrize("degree", [1, 2])
def test_convergence_rates(solve_solid, degree):
    coarse, fine = (solve_tube(solve_solid, cells, degree=degree) for cells in (8, 16))
    assert log2(coarse[0] / fine[0]) == pytest.approx(2 * degree, abs=0.3)
    assert log2(coarse[1] / fine[1]) > degree - 0.3


def test_nearly_incompressible_tube_does_not_lock(solve_solid):
    assert (solve_tube(solve_solid, 16, 0.499999) < [1e-3, 0.02]).all()
    with pytest.raises(SpecError, match="linear elements lock"):
        solve_tube(solve_solid, 4, 0.499, degree=1)
    with pytest.raises(SpecError, match=r"below 0\.5"):
        solve_tube(solve_solid, 4, 0.5)


def test_slender_beam_is_free_of_round_off(solve_solid):
    result = solve_solid(
        mesh={"rectangle": {"x": [0, 2000], "y": [0, 1], "cells": [200, 1]}},
        plane="stress",
        poisson_ratio=0,
        boundaries={"left": {"displacement": 0}, "right": {"traction": ["12*(y - 0.5)", 0]}},
        outputs={"tip": {"point": [2000, 0.5], "of": "displacement_y"}},
    )
    assert result["outputs.tip"] == pytest.approx(-6 * 2000**2 / 200, rel=1e-7)


def test_spinning_cylinder_includes_its_axis(solve_solid):
    result = solve_solid(
        axisymmetric=True,
        mesh={"rectangle": {"x": [0, 1], "y": [0, 0.2], "cells": [12, 2]}},
        density=2,
        body_force=["x", 0],
        boundaries=ROLLERS | {"top": ROLLERS["bottom"]},
        outputs={"center": {"point": [0, 0.1], "of": "stress_hoop"}, "mass": {"mass": "domain"}},
    )
    assert result["outputs.center"] == pytest.approx((3 - 0.6) / (8 * 0.7), rel=2e-3)
    assert result["outputs.mass"] == pytest.approx(0.4 * pi)


@pytest.mark.parametrize("modulus", [{"stiff": 300, "domain": 100}, "where(y > 0.5, 300, 100)"])
def test_stress_is_not_averaged_across_materials(solve_solid, build_grid, modulus):
    keys = {
        "mesh": build_grid(2, 4),
        "plane": "stress",
        "regions": {"stiff": "y > 0.5", "soft": "y < 0.5"},
        "youngs_modulus": modulus,
        "boundaries": ROLLERS | {"right": {"displacement": {"x": 0.01}}},
    }
    interface = {"point": [0.3, 0.5], "of": "stress_xx"}
    outputs = {
        "low": {"min": "stiff", "of": "stress_xx"},
        "high": {"max": "soft", "of": "von_mises"},
        "side": interface | {"region": "soft"},
        "continuous": interface | {"of": "stress_yy"},
        "mean": {"mean": "right", "of": "stress_xx"},
    }
    result = solve_solid(**keys, outputs=outputs, save_field=True)
    assert list(result["outputs"].values()) == pytest.approx([3, 1, 1, 0, 2], abs=1e-9)
    assert "singular" not in result
    stress = meshio.read(result.directory / "field.vtu").point_data["stress"]
    assert set(stress[:, 0].round(8)) == {1, 3}
    with pytest.raises(SpecError, match="jumps from 1 to 3; choose a side"):
        solve_solid(**keys, outputs={"ambiguous": interface})


def test_adjacent_supports_share_the_load(solve_solid, build_grid):
    """In simple shear, each side carries exactly the shear stress."""
    sides = ("left", "right", "bottom", "top")
    result = solve_solid(
        mesh=build_grid(2, [3, 5]),
        plane="strain",
        boundaries={side: {"displacement": ["y", 0]} for side in sides},
        outputs={side: {"force": side} for side in sides},
    )
    expected = SHEAR * np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])
    assert np.array(list(result["outputs"].values())) == pytest.approx(expected, abs=1e-9)


def test_error_estimate_tracks_the_energy_error(solve_solid, build_grid):
    """Under this body force u = (sin πx, 0), whose energy norm squared is (λ + 2μ) π²/2."""
    modulus = LAME + 2 * SHEAR
    result = solve_solid(
        mesh=build_grid(2, 8),
        plane="strain",
        degree=1,
        estimate_error=True,
        body_force=[f"{modulus}*pi^2*sin(pi*x)", 0],
        boundaries=ROLLERS | {"right": ROLLERS["left"], "top": ROLLERS["bottom"]},
    )
    assert result["error_estimate.relative"] == pytest.approx(pi / 8 / 12**0.5, rel=0.2)


@pytest.mark.parametrize(
    ("dim", "boundaries", "message"),
    [
        (2, {"left": {"displacement": {"x": 0}}}, r"rigid body, by translation along y\."),
        (
            2,
            {"top": {"displacement": {"x": 0}}, "left": {"displacement": {"y": 0}}},
            r"about \(0, 1\)",
        ),
        (
            3,
            {"left": {"displacement": {"x": 0}}},
            "along y, translation along z and rotation about an axis along x",
        ),
    ],
)
def test_rigid_motion_is_named(solve_solid, build_grid, dim, boundaries, message):
    with pytest.raises(SpecError, match=message):
        solve_solid(
            mesh=build_grid(dim, 2), plane="stress" if dim == 2 else None, boundaries=boundaries
        )


@pytest.mark.parametrize(
    ("corner", "message"),
    [(2, r"hinge at \(1, 1\).*rotation about \(1, 1\)"), (5, r"part centered at \(1.55, 1.5\)")],
)
def test_each_part_needs_a_support(solve_solid, tmp_path, corner, message):
    points = [[0, 0, 0], [0, 1, 0], [1, 1, 0], [2, 1, 0], [2, 2, 0], [1.1, 1, 0]]
    cells = [("triangle", [[0, 1, 2], [corner, 3, 4]])]
    meshio.write(tmp_path / "parts.vtu", meshio.Mesh(np.array(points, dtype=float), cells))
    wall = {"where": "x < 0.01", "displacement": 0}
    with pytest.raises(SpecError, match=message):
        solve_solid(mesh={"file": "parts.vtu"}, plane="stress", boundaries={"wall": wall})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"plane": None}, "plane: is missing"),
        ({"conductivity": 2}, "needs physics: heat"),
        ({"boundaries": {"left": {"dirichlet": 0}}}, "needs physics: heat"),
        ({"youngs_modulus": -1}, "youngs_modulus: it must be positive"),
        ({"temperature": 300, "thermal_expansion": 1e-5}, "reference_temperature: is missing"),
        ({"outputs": {"y": {"max": "domain"}}}, "y.of: is missing"),
        ({"outputs": {"y": {"force": "right"}}}, "not a support"),
        ({"body_force": [0, 0, 1]}, "needs 2 components"),
        ({"modes": 2}, "density: is missing"),
    ],
)
def test_invalid_specs_are_refused(solve_solid, build_grid, keys, message):
    with pytest.raises(SpecError, match=message):
        solve_solid(**{"mesh": build_grid(2, 2), "plane": "stress", "boundaries": ROLLERS} | keys)


def test_free_body_with_balanced_loads(solve_solid):
    """A free disc at the temperature r² has a hoop stress of Eα(1 − 3r²)/4."""
    keys = {
        "mesh": {"polygon": {"circle": {"center": [0, 0], "radius": 1}, "size": 0.15}},
        "plane": "stress",
        "thermal_expansion": 0.01,
        "temperature": "x^2 + y^2",
        "reference_temperature": 0,
        "remove_rigid_motion": True,
        "outputs": {q: {"point": [1, 0], "of": q} for q in ("stress_yy", "displacement_x")},
    }
    assert list(solve_solid(**keys)["outputs"].values()) == pytest.approx([-1, 0.005], rel=0.02)
    with pytest.raises(SpecError, match="have a resultant"):
        solve_solid(**keys, body_force=[0, 1e-3])
