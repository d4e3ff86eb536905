from pathlib import Path

import numpy as np
import pytest
import yaml

from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.fem.parametric import ParametricProblem

BLADE = Path(__file__).parents[3] / "configs" / "blade" / "blade.yaml"
PLATE = {
    "parameters": {"length": 1, "k": 1, "level": 1, "c": 0, "h": 2},
    "mesh": {"rectangle": {"x": [0, 0.3, "length"], "y": [0, 1], "cells": 4}},
    "degree": 2,
    "regions": {"coat": "x < 0.3"},
    "conductivity": {"coat": ["k", "2*k"], "domain": "1 + k*y"},
    "source": "x",
    "reaction": "c",
    "boundaries": {
        "left": {"dirichlet": "level*y + 5"},
        "right": {"robin": {"h": "h*(1 + y)", "ambient": 1}},
    },
    "outputs": {
        "q": {"inflow": "left"},
        "r": {"inflow": "right"},
        "mean": {"mean": "domain"},
        "probe": {"point": [0.1, 0.4]},
        "low": {"min": "coat"},
    },
}
PIPE = {
    "parameters": {"thickness": 0.1, "bore": 0.5, "k": 1},
    "mesh": {
        "polygon": {
            "points": [[-1, -1], [1, -1], [1, 1], [-1, 1]],
            "edges": "gas",
            "holes": [{"circle": {"center": [0.1, 0], "radius": "bore"}, "edges": "water"}],
            "layers": {"coat": {"covers": "gas", "thickness": "thickness"}},
            "size": 0.5,
        }
    },
    "conductivity": {"coat": "k", "body": 9},
    "boundaries": {"gas": {"robin": {"h": "9 + x", "ambient": 3}}, "water": {"dirichlet": 1}},
    "outputs": {"q": {"inflow": "gas"}, "peak": {"max": "body"}, "mean": {"mean": "coat"}},
}


@pytest.fixture
def sample(run_spec, write):
    """Return a function that runs `mc run` and reads its samples."""

    def sample(model, ranges, samples=300, workers=1, **keys):
        write("part.yaml", yaml.safe_dump(model, sort_keys=False))
        inputs = {name: {"low": low, "high": high} for name, (low, high) in ranges.items()}
        spec = {"study": "mc run", "seed": 1, "samples": samples, "inputs": inputs}
        result = run_spec(spec | {"model": {"fem": "part.yaml"}} | keys, workers=workers)
        return np.genfromtxt(result.directory / "samples.csv", delimiter=",", names=True)

    return sample


@pytest.fixture
def full_solves(monkeypatch):
    calls, solve = [], ParametricProblem.solve
    monkeypatch.setattr(ParametricProblem, "solve", lambda *a: calls.append(a) or solve(*a))
    return calls


@pytest.mark.parametrize(
    ("model", "ranges", "max_full_solve_count"),
    [
        (PLATE, {"k": (0.1, 10), "level": (-1, 1), "c": (0, 2)}, 0),
        (PLATE, {"k": (0.1, 10), "length": (0.5, 2)}, 0),
        (PLATE | {"solver": "iterative"}, {"k": (0.5, 2)}, 0),
        (PLATE | {"boundaries": {"left": {"dirichlet": 0}}}, {"k": (0.1, 10)}, 0),
        (PIPE, {"k": (0.1, 10), "thickness": (0.02, 0.2)}, 0),
        (PIPE, {"k": (0.1, 10), "bore": (0.45, 0.55)}, 0),
        (PLATE, {"c": (-0.5, 1)}, 150),  # a negative reaction has no coercivity bound
        (PLATE, {"h": (1e12, 1e13)}, 300),  # round-off prevents certifying the inflow
    ],
)
def test_the_reduced_basis_equals_the_full_solve(
    sample, full_solves, model, ranges, max_full_solve_count
):
    reduced = sample(model, ranges)
    assert len(full_solves) <= max_full_solve_count
    full = sample(model, ranges, samples=60)  # below the reduced basis's minimum batch size
    assert len(full_solves) >= 60
    for name in model["outputs"]:
        assert reduced[name][:60] == pytest.approx(full[name], rel=1e-8, abs=0)


def test_results_are_independent_of_worker_count(sample):
    ranges = {"k": (0.1, 10), "thickness": (0.02, 0.2)}
    assert np.array_equal(sample(PIPE, ranges, 600), sample(PIPE, ranges, 600, workers=3))


@pytest.mark.parametrize(
    ("keys", "samples"),
    [
        ({"regions": {"coat": "x < 0.6"}}, 160),  # cells change region
        ({"solver": "iterative"}, 4),
        ({"solver": "iterative", "source": "sin(5*x)"}, 300),
        ({"time": {"end": 0.1, "step": 0.05, "initial": 5}, "solver": "iterative"}, 4),
    ],
)
def test_deformed_grid_equals_regenerated_grid(sample, solve, keys, samples):
    model = PLATE | keys | {"estimate_error": False}  # four cells are too few for an estimate
    for row in sample(model, {"length": (0.7, 2)}, samples)[:4]:
        single_solve = solve(
            **model | {"parameters": PLATE["parameters"] | {"length": row["length"]}}
        )
        assert {name: row[name] for name in PLATE["outputs"]} == pytest.approx(
            single_solve["outputs"]
        )


def test_unphysical_points_fail_individually(sample):
    table = sample(PLATE, {"k": (-0.2, 2)}, execution={"on_failure": "skip"})
    assert np.array_equal(np.isnan(table["q"]), table["k"] <= 0)
    assert np.isnan(table["q"]).any()


def test_blade_outputs_are_smooth_in_coating_thickness(sample):
    table = sample(yaml.safe_load(BLADE.read_text()), {"t_coat": (0.0002, 0.0004)}, 20)
    curve = np.polynomial.Chebyshev.fit(table["t_coat"], table["heat"], 8)
    assert curve(table["t_coat"]) == pytest.approx(table["heat"], rel=1e-8)


@pytest.mark.parametrize(("header", "names"), [("x,t", "xt"), ("Depth,WHEN", ("depth", "when"))])
def test_probe_coordinates_and_times_come_from_data(run_spec, write, build_grid, header, names):
    rows = [(0.5, 0.1), (0.2, 0.137), (0.9, 0.2)]
    lines = [f"{x},{t},{np.exp(-0.7 * np.pi**2 * t) * np.sin(np.pi * x)}" for x, t in rows]
    write("data.csv", "\n".join([f"{header},reading", *lines]))
    slab = {
        "parameters": {"k": 1, "depth": 0.5, "when": 0.1},
        "mesh": build_grid(1, 10),
        "degree": 2,
        "conductivity": "k",
        "boundaries": {"all": {"dirichlet": 0}},
        "time": {"end": 0.2, "step": 0.01, "initial": "sin(pi*x)"},
        "outputs": {"reading": {"point": names[0], "time": names[1]}},
    }
    write("slab.yaml", yaml.safe_dump(slab))
    fit = {"study": "opt fit", "data": "data.csv", "inputs": {"k": {"start": 1}}}
    result = run_spec(fit | {"model": {"fem": "slab.yaml"}, "observations": {"reading": {}}})
    assert result["parameters.k.value"] == pytest.approx(0.7, rel=1e-3)


def test_unused_input_is_rejected(sample):
    with pytest.raises(SpecError, match="reaches no"):
        sample(PLATE, {"lenght": (1, 2)})


def build_clamp(tip, **keys):
    """A C-shaped body whose jaws end at x = 1.4 and x = `tip`."""
    points = [[0, 0], [3, 0], [3, 3], [tip, 3], [tip, 2.5], [2.5, 2.5], [2.5, 0.5], [0.5, 0.5]]
    points += [[0.5, 2.4], [1.4, 2.4], [1.4, 3.1], [0, 3.1]]
    return {
        "parameters": {"d": 0.05},
        "mesh": {"polygon": {"points": points, "size": 0.5, **keys}},
        "boundaries": {"bottom": {"dirichlet": 0}, "all": {"robin": {"h": 1, "ambient": 1}}},
        "outputs": {"q": {"inflow": "bottom"}},
    }


@pytest.mark.parametrize(
    ("model", "samples"),
    [
        (build_clamp("1.6 - 2*d"), 12),
        (build_clamp(1.6, layers={"coat": {"covers": "all", "thickness": "d"}}), 300),
    ],
)
def test_overlapping_shapes_are_failed_evaluations(sample, model, samples):
    table = sample(
        model,
        {"d": (0.05, 0.15 if samples < 64 else 0.101)},
        samples,
        execution={"on_failure": "skip"},
    )
    assert np.array_equal(np.isnan(table["q"]), table["d"] > 0.1)
    assert np.isnan(table["q"]).any()


@pytest.mark.parametrize(
    ("source", "samples", "workers"), [("sin(w*x)", 4, 2), ("(w - 1)*sin(20*x) + 1", 200, 1)]
)
@pytest.mark.parametrize(("low", "is_warned"), [(1, False), (20, True)])
def test_warnings_at_sampled_points_reach_the_study(
    run_spec, write, build_grid, source, samples, workers, low, is_warned
):
    rod = {"parameters": {"w": 1}, "mesh": build_grid(1, 8), "source": source}
    rod |= {"boundaries": {"all": {"dirichlet": 0}}, "outputs": {"m": {"mean": "domain"}}}
    write("rod.yaml", yaml.safe_dump(rod))
    spec = {"study": "mc run", "seed": 1, "samples": samples, "model": {"fem": "rod.yaml"}}
    result = run_spec(spec | {"inputs": {"w": {"low": low, "high": 1.1 * low}}}, workers=workers)
    assert sum("the mesh is coarse" in text for text in result["warnings"]) == is_warned


@pytest.mark.parametrize(
    ("keys", "revised_method"),
    [
        ({"source": "a*x"}, None),
        ({"source": "a*exp(x)"}, None),  # resolved without subcells
        ({"source": "a*where(x < 0.01, 100, 0)"}, "quadrature"),
        ({"source": "where(x < a, 1, 0)"}, "quadrature"),
        ({"source": "a", "time": {"end": 0.1, "step": 0.05, "initial": 0}}, "time-stepping"),
    ],
)
def test_journal_of_revised_method_is_stale(run_spec, write, monkeypatch, keys, revised_method):
    rod = {
        "study": "fem solve",
        "parameters": {"a": 0.5},
        "mesh": {"interval": {"x": [0, 1], "cells": 8}},
        "boundaries": {"right": {"dirichlet": 0}},
        "outputs": {"y": {"max": "domain"}},
        "reduced_basis": {"enabled": False},
    }
    write("rod.yaml", yaml.safe_dump(rod | keys))
    spec = {"study": "mc run", "seed": 1, "samples": 3, "model": {"fem": "rod.yaml"}}
    spec["inputs"] = {"a": {"low": 0.2, "high": 0.8}}
    with monkeypatch.context() as patch:  # version 0.1.0 stored no revisions
        patch.setattr("numeth_cli.models.kinds.fem.model.collect_method_revisions", lambda _: {})
        old_run = run_spec(spec, workers=1).directory
    if revised_method is None:
        assert run_spec(spec, reuse=old_run, workers=1).notices[0].startswith("Reused 3 of 3")
    else:
        with pytest.raises(SpecError, match=revised_method):
            run_spec(spec, reuse=old_run, workers=1)


def test_adaptive_model_with_derived_parameter(sample, build_grid):
    rod = {
        "parameters": {"a": 1, "load": "2*a"},
        "mesh": build_grid(1, 2),
        "source": "load",
        "boundaries": {"all": {"dirichlet": 0}},
        "adapt": {"tolerance": 0.03},
        "outputs": {"mean": {"mean": "domain"}},
    }
    table = sample(rod, {"a": (1, 2)}, samples=3)
    assert table["mean"] == pytest.approx(table["a"] / 6, rel=1e-3)


def test_data_column_sets_a_parameter_for_each_row(run_spec, write, build_grid):
    write("data.csv", "power,peak\n8,0.5\n32,2\n8,0.5\n")  # peak = power / (8 k)
    rod = {
        "parameters": {"k": 1, "power": 1},
        "mesh": build_grid(1, 2),
        "conductivity": "k",
        "source": "power",
        "boundaries": {"all": {"dirichlet": 0}},
        "outputs": {"peak": {"max": "domain"}},
    }
    write("rod.yaml", yaml.safe_dump(rod))
    fit = {"study": "opt fit", "data": "data.csv", "inputs": {"k": {"start": 1}}}
    result = run_spec(fit | {"model": {"fem": "rod.yaml"}, "observations": {"peak": {}}})
    assert result["parameters.k.value"] == pytest.approx(2)
