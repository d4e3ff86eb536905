from math import erf, exp, pi, sqrt
from unittest.mock import patch

import meshio
import numpy as np
import pytest

from numeth_cli.algorithms.fem.heat import transient_projection
from numeth_cli.algorithms.fem.heat.transient_projection import KrylovStageSolver


def test_large_step_is_damped_without_oscillation(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 50),
        boundaries={"all": {"dirichlet": 0}},
        time={"end": 300, "step": 100, "initial": 1},
        outputs={"low": {"min": "domain"}, "high": {"max": "domain"}},
    )
    assert result["outputs"] == pytest.approx({"low": 0, "high": 0}, abs=1e-6)


@pytest.mark.parametrize(
    ("source", "heat"),
    [
        ("where(t < 0.5, 1, 0)", 0.5),
        ("where(t >= 0.5, 1, 0)", 0.5),
        ("1e6*(t > 0.33 and t < 0.330001)", 1),
        ("mod(t, 0.3) < 0.01", 0.04),
        ("1e6*(mod(t, 0.3) < 1e-6)", 4),
        ("floor(3*t)", 1),
        ("1e4*max(0, 1 - abs(t - 0.345)/1e-4)", 1),
    ],
)
def test_steps_end_at_load_discontinuities(solve, build_grid, source, heat):
    time, outputs = {"end": 1, "step": 0.1, "initial": 0}, {"heat": {"integral": "domain"}}
    result = solve(mesh=build_grid(1, 2), source=source, time=time, outputs=outputs)
    assert result["outputs.heat"] == pytest.approx(heat, rel=1e-7)


def test_outputs_are_not_interpolated_across_discontinuities(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 2),
        boundaries={"left": {"neumann": "where(t < 0.42, 1, -1)"}},
        time={"end": 1, "step": 0.1, "initial": 0},
        outputs={
            "heat": {"integral": "domain", "time": [0, 0.41, 0.43, 0.87]},
            "flow": {"inflow": "left", "time": [0.41, 0.43]},
            "most": {"integral": "domain", "over_time": "max"},
        },
    )
    assert result["outputs.heat"] == pytest.approx([0, 0.41, 0.41, -0.03])
    assert result["outputs.flow"] == pytest.approx([1, -1])
    assert result["outputs.most"] == pytest.approx(0.42)


@pytest.mark.parametrize("step", [0.01, 0.1])
def test_time_step_error_is_controlled_and_estimated(solve, build_grid, step):
    result = solve(
        mesh=build_grid(1, 40),
        degree=2,
        boundaries={"all": {"dirichlet": 0}},
        time={"end": 0.2, "step": step, "initial": "sin(pi*x)", "scheme": "backward_euler"},
        outputs={"middle": {"point": 0.5}},
    )
    error = abs(result["outputs.middle"] - exp(-0.2 * pi**2))
    assert result["step_errors.middle"] == pytest.approx(error, rel=0.2)
    assert error < 0.01


def test_a_capacity_that_depends_on_u_absorbs_latent_heat(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 1),
        capacity="1 + 10*exp(-(u - 0.5)^2/0.01)",
        source=1,
        time={"end": "1 + sqrt(pi)", "step": 0.05, "initial": 0},
        outputs={"u": {"mean": "domain"}},
        estimate_error=False,
    )
    assert result["outputs.u"] == pytest.approx(1, rel=5e-3)


def test_step_does_not_skip_capacity_peak(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 1),
        capacity="1 + 1e4/sqrt(pi)*exp(-1e4*(u - 53.3)^2)",
        source=1,
        time={"end": 200, "step": 10, "initial": 0},
        estimate_error=False,
        outputs={"u": {"mean": "domain"}},
    )
    assert result["outputs.u"] == pytest.approx(100, rel=0.02)


def test_a_long_step_does_not_radiate_past_absolute_zero(solve, build_grid):
    radiation = {"emissivity": 1, "ambient": 0, "stefan_boltzmann": 1}
    result = solve(
        mesh=build_grid(1, 1),
        conductivity=1e6,
        boundaries={"left": {"radiation": radiation}},
        time={"end": 300, "step": 100, "initial": 1},
        outputs={"u": {"mean": "domain"}},
    )
    error = abs(result["outputs.u"] - 901 ** (-1 / 3))
    assert error < 0.004
    assert result["step_errors.u"] == pytest.approx(error, rel=0.5)


@pytest.mark.parametrize(("solver", "room"), [("direct", 400), ("direct", 20), ("iterative", 400)])
def test_krylov_projection_equals_full_order_stepping(solve, build_grid, monkeypatch, solver, room):
    spec = {
        "mesh": build_grid(2, 12),
        "solver": solver,
        "conductivity": "1 + 9*x",
        "source": "y*sin(9*t) + 1",
        "boundaries": {
            "left": {"dirichlet": "300 + y*cos(5*t)"},
            "top": {"robin": {"h": 3, "ambient": 310}},
        },
        "time": {"end": 0.4, "step": 0.004, "initial": "300 + x"},
        "outputs": {"q": {"inflow": "left"}, "u": {"point": [0.3, 0.7], "time": 0.013}},
        "estimate_error": False,
    }
    plain = solve(**spec)
    monkeypatch.setattr(transient_projection, "_MIN_NODE_COUNT", 0)
    monkeypatch.setattr(transient_projection, "_MAX_BASIS_SIZE", room)
    expand = KrylovStageSolver.expand_step
    with patch.object(KrylovStageSolver, "expand_step", autospec=True, side_effect=expand) as step:
        reduced = solve(**spec)
    assert step.call_count > 0
    assert (step.call_count > 60) == (room == 400)
    assert reduced["outputs"] == pytest.approx(plain["outputs"], rel=1e-8)


def test_the_series_and_the_history_are_written(solve, build_grid):
    result = solve(
        mesh=build_grid(2, 2),
        source=2,
        time={"end": 1, "step": 0.125, "initial": 0},
        outputs={"u": {"max": "domain"}},
        save_field=True,
        snapshots=2,
    )
    assert 'timestep="0.5" file="series-0001.vtu"' in (result.directory / "series.pvd").read_text()
    assert meshio.read(result.directory / "series-0001.vtu").point_data["u"] == pytest.approx(1)
    t, u = np.loadtxt(result.directory / "history.csv", delimiter=",", skiprows=1).T
    assert u == pytest.approx(2 * t)


PULSE = "exp(-((t - 2.4321)/1e-5)^2)/(1e-5*sqrt(pi))"
HEAT = {"heat": {"integral": "domain"}}


def make_time(end, step, initial):
    return {"time": {"end": end, "step": step, "initial": initial}, "estimate_error": False}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"source": PULSE}, 1),
        ({"source": f"0.1 + 2*x*{PULSE}"}, 2),
        ({"source": "exp(-((t - 2.4 - 1e-4*x)/1e-3)^2)/1e-3"}, sqrt(pi)),
        ({"source": "1e-4/(1e-8 + (t - 3)^2)"}, pi),
        ({"boundaries": {"left": {"neumann": PULSE}}}, 1),
        ({"boundaries": {"left": {"neumann": "1e4*exp(-1e4*t)"}}}, 1),
        ({"boundaries": {"left": {"robin": {"h": 1e-6, "ambient": f"1e6*{PULSE}"}}}}, 1),
    ],
)
def test_a_smooth_pulse_far_shorter_than_the_step_delivers_its_heat(
    solve, build_grid, keys, expected
):
    result = solve(mesh=build_grid(1, 4), outputs=HEAT, **make_time(10, 1, 0), **keys)
    assert result["outputs.heat"] == pytest.approx(expected, rel=1e-3)


def test_a_pulse_in_a_dirichlet_value_excites_the_slowest_mode(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 8),
        degree=2,
        boundaries={"left": {"dirichlet": PULSE}},
        outputs={"far": {"point": 1}},
        **make_time(3.4321, 1, 0),
    )
    assert result["outputs.far"] == pytest.approx(pi * exp(-(pi**2) / 4), rel=5e-3)


def test_a_source_that_crosses_the_body_within_a_step_heats_it_evenly(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 40),
        conductivity=1e-6,
        source="100/0.25/sqrt(pi)*exp(-((x - 100*(t - 0.37))/0.25)^2)",
        outputs={"low": {"min": "domain"}, "high": {"max": "domain"}},
        **make_time(1, 1, 0),
    )
    assert result["outputs"] == pytest.approx({"low": 1, "high": 1}, rel=3e-3)


def test_finite_differences_of_a_controlled_transient_give_its_derivative(solve, build_grid):
    def solve_middle(k):
        boundaries, outputs = {"all": {"dirichlet": 0}}, {"u": {"point": 0.5}}
        keys = {"mesh": build_grid(1, 8), "degree": 2, "boundaries": boundaries, "outputs": outputs}
        return solve(conductivity=k, **keys, **make_time(0.1, 0.1, "sin(pi*x)"))["outputs.u"]

    slope = (solve_middle(1 + 1e-6) - solve_middle(1)) / 1e-6
    assert slope == pytest.approx(-0.1 * pi**2 * exp(-0.1 * pi**2), rel=5e-3)


QUENCHES = {
    "dirichlet": ({"left": {"dirichlet": 20}}, 850),
    "robin": ({"left": {"robin": {"h": 1e4, "ambient": 20}}}, 850),
    "flux": ({"left": {"neumann": -1e3}}, 850),
    "contact": ({}, "where(x < 0.4, 20, 850)"),
    "heated elsewhere": ({"left": {"dirichlet": 20}, "right": {"neumann": 1e-3}}, 850),
}


@pytest.mark.parametrize(
    ("kind", "dim", "degree"),
    [(kind, 1, degree) for kind in QUENCHES for degree in (1, 2)]
    + [("dirichlet", 2, 2), ("robin", 3, 1), ("robin", 3, 2)],
)
def test_a_quench_obeys_the_maximum_principle(solve, build_grid, kind, dim, degree):
    boundaries, initial = QUENCHES[kind]
    outputs = {
        "high": {"max": "domain", "over_time": "max"},
        "low": {"min": "domain", "over_time": "min"},
        "probe": {"point": [0.27] * dim, "time": [1e-5, 1.5e-4, 3e-4]},
    }
    keys = {"mesh": build_grid(dim, 6 - dim), "degree": degree, "boundaries": boundaries}
    result = solve(outputs=outputs, **keys, **make_time(1e-3, 1e-4, initial))
    margin = 1 if kind == "heated elsewhere" else 1e-6
    assert max(result["outputs.high"], *result["outputs.probe"]) <= 850 + margin
    assert result["outputs.low"] >= 20 - 1e-6


def test_a_quench_with_a_source_rises_no_faster_than_twice_the_source(solve, build_grid):
    keys = {"mesh": build_grid(1, 5), "source": 100, "boundaries": {"left": {"dirichlet": 20}}}
    result = solve(outputs={"high": {"max": "domain"}}, **keys, **make_time(1e-3, 1e-4, 850))
    assert result["outputs.high"] == pytest.approx(850.1, abs=0.11)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_cutoff_keeps_the_heat_balance(solve, build_grid, degree):
    keys = {"mesh": build_grid(2, 3), "degree": degree, "boundaries": {"left": {"neumann": 1e3}}}
    outputs = HEAT | {"low": {"min": "domain"}}
    result = solve(outputs=outputs, **keys, **make_time(1e-3, 1e-4, 20))
    assert result["outputs"] == pytest.approx({"heat": 21, "low": 20}, rel=1e-9)


def test_a_quench_matches_the_error_function_within_the_first_step(solve, build_grid):
    keys = {"mesh": build_grid(1, 50), "degree": 2, "boundaries": {"left": {"dirichlet": 0}}}
    outputs = {"u": {"point": 0.05, "time": 0.002}}
    result = solve(outputs=outputs, **keys, **make_time(1, 0.5, 1))
    assert result["outputs.u"] == pytest.approx(erf(0.05 / sqrt(4 * 0.002)), abs=2e-3)


def test_coefficients_need_not_be_defined_where_a_quench_would_overshoot(solve, build_grid):
    boundaries = {"left": {"dirichlet": 1000}, "right": {"robin": {"h": 1e-3, "ambient": 10}}}
    keys = {"mesh": build_grid(1, 5), "boundaries": boundaries}
    outputs = {"low": {"min": "domain", "over_time": "min"}, "mean": {"mean": "domain"}}
    result = solve(conductivity="sqrt(u)", outputs=outputs, **keys, **make_time(0.5, 0.1, 20))
    assert result["outputs"] == pytest.approx({"low": 20, "mean": 1000}, rel=1e-3)
