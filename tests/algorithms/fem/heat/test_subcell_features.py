from math import pi

import pytest

from numeth_cli.errors import SpecError

FIXED = {"boundaries": {"all": {"dirichlet": 0}}, "outputs": {"q": {"inflow": "all"}}}
CHIP = "abs(x - 0.513) < 0.001 and abs(y - 0.4) < 0.001"


@pytest.mark.parametrize(
    "dim, source, power, rel",
    [
        (1, "exp(-(x - 0.513)*(x - 0.513)/1e-8)", 1e-4 * pi**0.5, 1e-3),
        (2, f"where({CHIP}, 1, 0)", 4e-6, 1e-8),
        (2, "where(hypot(x - 0.513, y - 0.4) < 0.002, 1, 0)", 4e-6 * pi, 1e-3),
        (2, "exp(-((x - 0.5)^2 + (y - 0.5)^2)/1e-6)", 1e-6 * pi, 1e-3),
        (2, "exp(-y/1e-4)", 1e-4, 1e-3),
        (3, f"where({CHIP} and z < 0.01, 1, 0)", 4e-8, 1e-8),
    ],
)
def test_narrow_source_delivers_its_power(solve, build_grid, dim, source, power, rel):
    result = solve(mesh=build_grid(dim, 4), source=source, **FIXED)
    assert result["outputs"]["q"] == pytest.approx(-power, rel=rel, abs=0)


@pytest.mark.parametrize("degree, solver", [(1, "iterative"), (2, "direct")])
def test_narrow_source_keeps_its_position(solve, build_grid, degree, solver):
    result = solve(
        mesh=build_grid(2, 8),
        degree=degree,
        solver=solver,
        source=f"where({CHIP}, 1/4e-6, 0)",
        boundaries={"left": {"dirichlet": 0}, "right": {"dirichlet": 0}},
        outputs={"q": {"inflow": "right"}},
    )
    assert result["outputs"]["q"] == pytest.approx(-0.513, rel=1e-6)  # the lever rule


def test_axisymmetric_ring_source_is_weighted_by_its_radius(solve, build_grid):
    result = solve(mesh=build_grid(2, 4), axisymmetric=True, source=f"where({CHIP}, 1, 0)", **FIXED)
    assert result["outputs"]["q"] == pytest.approx(-2 * pi * 0.513 * 4e-6, rel=1e-8)


@pytest.mark.parametrize("law, expected", [("", 25), ("*abs(u - 20)", 20 + 5**0.5)])
def test_narrow_flux_and_robin_patches_set_the_temperature(solve, build_grid, law, expected):
    result = solve(
        mesh=build_grid(2, 4),
        conductivity=1e6,
        boundaries={
            "left": {"neumann": "where(abs(y - 0.31) < 0.001, 5000, 0)"},
            "right": {"robin": {"h": f"where(abs(y - 0.6) < 0.001, 1000{law}, 0)", "ambient": 20}},
        },
        outputs={"u": {"mean": "domain"}, "q": {"inflow": "right"}},
        **({"nonlinear": {"initial": 30}} if law else {}),
    )
    assert result["outputs"] == pytest.approx({"u": expected, "q": -10}, rel=1e-5)


def test_adaptivity_finds_a_hidden_source(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 4),
        source="where(abs(x - 0.3) < 1e-4, 5000, 0)",
        adapt={"tolerance": 0.01},
        boundaries=FIXED["boundaries"],
        outputs={"peak": {"max": "domain"}},
    )
    assert result["outputs"]["peak"] == pytest.approx(0.3 * 0.7, rel=1e-3)


@pytest.mark.parametrize(
    "conductivity",
    [
        "where(abs(x - 0.513) < 0.001, 0.001, 1)",
        "1 + 1000*exp(-((x + y - 0.7)/0.002)^2)",
        "(1 + u)*where(abs(x - 0.513) < 0.001, 0.001, 1)",
    ],
)
def test_thin_conductivity_feature_is_rejected(solve, build_grid, conductivity):
    with pytest.raises(SpecError, match="thinner than the cells"):
        solve(mesh=build_grid(2, 8), conductivity=conductivity, source=1, **FIXED)


@pytest.mark.parametrize("conductivity", ["where(x < 0.513, 0.001, 1)", "sqrt(x)", "exp(10*x)"])
def test_resolved_conductivity_is_accepted(solve, build_grid, conductivity):
    result = solve(mesh=build_grid(2, 8), conductivity=conductivity, source=1, **FIXED)
    assert result["outputs"]["q"] == pytest.approx(-1)


def test_model_follows_a_narrow_source_that_moves(run_spec, tmp_path):
    (tmp_path / "rod.yaml").write_text(
        "study: fem solve\nparameters: {c: 0.5}\nmesh: {interval: {x: [0, 1], cells: 5}}\n"
        "source: where(abs(x - c) < 0.001, -500, 0)\nboundaries: {all: {dirichlet: 0}}\n"
        "outputs: {q: {inflow: right}}\n"
    )
    inputs = {"c": {"dist": "uniform", "low": 0.1, "high": 0.9}}
    study = {"study": "mc run", "seed": 1, "samples": 16, "inputs": inputs}
    numerical = run_spec(study | {"model": {"fem": str(tmp_path / "rod.yaml")}})
    exact = run_spec(study | {"model": {"expression": {"q": "c"}}})
    expected = exact["outputs"]["q"]["std"]["value"]
    assert numerical["outputs"]["q"]["std"]["value"] == pytest.approx(expected)


def test_heated_selection_narrower_than_its_simplices_is_rejected(solve, build_grid):
    with pytest.raises(SpecError, match="of the volume"):
        solve(
            mesh=build_grid(1, 5),
            regions={"chip": "abs(x - 0.5) < 0.01"},
            source={"chip": 1},
            **FIXED,
        )
    patch = {"where": "y == 1 and abs(x - 0.5) < 0.02", "neumann": 1}
    with pytest.raises(SpecError, match="of the area"):
        solve(mesh=build_grid(2, 5), boundaries={"patch": patch, "bottom": {"dirichlet": 0}})


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    "dim, excess, heat",
    [
        (1, "where(abs(x - 0.513) < 0.001, 100, 0)", 0.2),
        (1, "where(x > 0.25 and x < 0.5, 100, 0)", 25),
        (1, "100*exp(-((x - 0.5)/0.01)^2)", pi**0.5),
        (2, f"where({CHIP}, 1e4, 0)", 0.04),
        (3, f"where({CHIP} and z < 0.01, 1e6, 0)", 0.04),
    ],
)
def test_narrow_initial_value_keeps_its_heat(solve, build_grid, dim, excess, heat, degree):
    outputs = solve(
        mesh=build_grid(dim, 4),
        degree=degree,
        conductivity=1e-6,
        time={"end": 1, "step": 1, "initial": f"300 + {excess}"},
        outputs={"mean": {"mean": "domain"}, "low": {"min": "domain", "over_time": "min"}},
    )["outputs"]
    assert outputs["mean"] - 300 == pytest.approx(heat, rel=2e-3)
    assert outputs["low"] == pytest.approx(300)


def test_narrow_initial_value_is_weighted_by_capacity(solve, build_grid):
    spec = {
        "mesh": build_grid(1, 4),
        "time": {"end": 100, "step": 50, "initial": "where(abs(x - 0.51) < 0.001, 1000, 0)"},
        "outputs": {"u": {"mean": "domain"}},
    }
    result = solve(capacity="where(x < 0.5, 1, 3)", **spec)
    assert result["outputs"]["u"] == pytest.approx(3 * 2 / 2, rel=1e-3)
    with pytest.raises(SpecError, match=r"time\.initial.*narrower than the cells"):
        solve(capacity="1 + u", **spec)


@pytest.mark.parametrize(
    "value",
    [
        "where(abs(y - 0.31) < 0.001, 400, 300)",
        "where(abs(y - 0.5) < 0.001, 400, 300)",
        "where(y > 0.25 and y < 0.5, 1, 0)",
        "y + 0.3*exp(-((y - 0.31)/0.001)^2)",
        "300 + exp(-((y - 0.31)/0.001)^2)*(abs(t - 0.37) < 0.001)",
    ],
)
def test_narrow_dirichlet_value_is_rejected(solve, build_grid, value):
    time = {"end": 1, "step": 0.1, "initial": 0}
    with pytest.raises(SpecError, match=r"left\.dirichlet.*narrower than the cells of the mesh"):
        solve(mesh=build_grid(2, 4), boundaries={"left": {"dirichlet": value}}, time=time)


@pytest.mark.parametrize("value", ["where(y > 0.999, 1, 0)", "y > 0.6", "sin(pi*x)", "sqrt(x)"])
@pytest.mark.parametrize("dim", [2, 3])
def test_resolved_dirichlet_value_is_accepted(solve, build_grid, dim, value):
    boundaries, outputs = {"all": {"dirichlet": value}}, {"high": {"max": "domain"}}
    result = solve(mesh=build_grid(dim, 4), boundaries=boundaries, outputs=outputs)
    assert result["outputs"]["high"] == pytest.approx(1)
