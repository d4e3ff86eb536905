from math import e, log

import meshio
import numpy as np
import pytest

SIGMA = 5.670374419e-8


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("cells", [[[7, 54], 43], [[3, 14], 13, 11]])
def test_multigrid_matches_factorisation_on_anisotropic_grids(solve, cells, degree):
    axes = {"x": [0, 0.01, 1], "y": [0, 3]} | ({"z": [0, 1]} if len(cells) == 3 else {})
    cells = [np.ceil(np.divide(count, degree)).tolist() for count in cells]
    spec = {
        "mesh": {"box" if "z" in axes else "rectangle": axes | {"cells": cells, "grading": 3}},
        "degree": degree,
        "regions": {"coat": "x < 0.01"},
        "conductivity": {"coat": 1e-3, "domain": "1 + y"},
        "source": "x*y",
        "boundaries": {"left": {"dirichlet": "y"}, "top": {"robin": {"h": 2, "ambient": 1}}},
        "outputs": {"q": {"inflow": "left"}, "peak": {"max": "domain"}, "top": {"mean": "top"}},
    }
    direct, iterative = solve(**spec, solver="direct"), solve(**spec, solver="iterative")
    assert iterative["solver"] == "geometric multigrid"
    assert iterative["linear_iterations"] < 45
    assert iterative["outputs"] == pytest.approx(direct["outputs"], rel=1e-8)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_heat_balance_closes_on_a_coarse_mesh(solve, build_grid, degree):
    sides = {
        "left": {"dirichlet": "300 + 50*y"},
        "bottom": {"dirichlet": 300},
        "right": {"robin": {"h": "1 + y", "ambient": 280}, "neumann": 7},
        "top": {"radiation": {"emissivity": 0.5, "ambient": 400}},
    }
    result = solve(
        mesh=build_grid(2, 3),
        degree=degree,
        conductivity="u/100",
        source="200*x",
        boundaries=sides,
        outputs={name: {"inflow": name} for name in sides},
    )
    assert sum(result["outputs"].values()) == pytest.approx(-100, rel=1e-8)


@pytest.mark.parametrize("solver", ["direct", "iterative"])
@pytest.mark.parametrize(("k", "h"), [(1e9, 1), (1, 1e13), (1e-9, 1), (1, 1e-9)])
def test_outputs_are_free_of_round_off(solve, build_grid, solver, k, h):
    result = solve(
        mesh=build_grid(2, 40),
        solver=solver,
        regions={"middle": "abs(x - 0.5) < 0.25"},
        conductivity={"middle": k, "domain": 1},
        boundaries={
            "left": {"robin": {"h": h, "ambient": 1001}},
            "right": {"robin": {"h": h, "ambient": 1000}},
        },
        outputs={"q": {"inflow": "left"}, "middle": {"mean": "middle"}},
    )
    assert result["outputs.q"] == pytest.approx(1 / (2 / h + 0.5 + 0.5 / k), rel=1e-7, abs=0)
    assert result["outputs.middle"] == pytest.approx(1000.5, abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "middle"),
    [
        (  # Kirchhoff's transform
            {
                "conductivity": "exp(u)",
                "boundaries": {"left": {"dirichlet": 0}, "right": {"dirichlet": 5}},
            },
            log((e**5 + 1) / 2),
        ),
        ({"source": "exp(u)", "boundaries": {"all": {"dirichlet": 0}}}, 0.1405392),  # Bratu
        (  # natural convection, which vanishes at the obvious first guess
            {
                "source": 10,
                "boundaries": {"right": {"robin": {"h": "abs(u - 20)^0.25", "ambient": 20}}},
            },
            20 + 10**0.8 + 3.75,
        ),
        (
            {
                "conductivity": 1e6,
                "source": 1e9,
                "boundaries": {"right": {"radiation": {"emissivity": 1, "ambient": 0}}},
            },
            (1e9 / SIGMA) ** 0.25 + 375,
        ),
        (
            {
                "source": 1000,
                "boundaries": {
                    "right": {
                        "radiation": {"emissivity": 0.5, "ambient": -20, "absolute_zero": -273.15}
                    }
                },
            },
            (2000 / SIGMA + 253.15**4) ** 0.25 - 273.15 + 375,
        ),
        ({"reaction": "u^2", "source": 8}, 2),
    ],
)
def test_newton_needs_no_initial_guess(solve, build_grid, keys, middle):
    result = solve(mesh=build_grid(1, 200), degree=2, outputs={"middle": {"point": 0.5}}, **keys)
    assert result["outputs.middle"] == pytest.approx(middle, rel=1e-5)


def test_an_indefinite_problem_falls_back_from_multigrid(solve, build_grid):
    exact = "sin(pi*x)*sin(pi*y)"
    result = solve(
        mesh=build_grid(2, 60),
        solver="iterative",
        reaction=-100,
        source=f"(2*pi^2 - 100)*{exact}",
        boundaries={"all": {"dirichlet": 0}},
        exact=exact,
    )
    assert result["errors.max"] < 2e-3


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_field_file_has_solution_on_positively_oriented_cells(solve, build_grid, dim, degree):
    sides = {"left": {"dirichlet": 0}, "right": {"neumann": 2}}
    result = solve(mesh=build_grid(dim, 2), degree=degree, boundaries=sides, save_field=True)
    field = meshio.read(result.directory / "field.vtu")
    assert field.point_data["u"] == pytest.approx(2 * field.points[:, 0], abs=1e-12)
    nodes = field.points[field.cells[0].data][:, :, :dim]
    assert (np.linalg.det(nodes[:, 1 : dim + 1] - nodes[:, :1]) > 0).all()
    vtk_edges = [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)]
    for middle, (a, b) in zip(range(dim + 1, nodes.shape[1]), vtk_edges, strict=False):
        assert nodes[:, middle] == pytest.approx((nodes[:, a] + nodes[:, b]) / 2)


@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_3d_field_is_plotted_in_slices(run_spec, build_grid, solver):
    spec = {
        "study": "fem solve",
        "mesh": build_grid(3, 2),
        "boundaries": {"all": {"dirichlet": "x"}},
    }
    assert list(
        (run_spec(spec | {"solver": solver}, report=True).directory / "figures").glob("field.*")
    )
