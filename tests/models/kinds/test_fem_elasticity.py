"""Elasticity as a model: heat then stress, the reduced basis and the discretization error."""

from math import log

import numpy as np
import pytest
import yaml

from numeth_cli.errors import SpecError
from numeth_cli.models.kinds.fem.parametric import ParametricProblem

ROLLER = {"displacement": {"y": 0}}
HEAT = {
    "axisymmetric": True,
    "parameters": {"bore": 100, "outer": 2, "h": 1e9},
    "mesh": {"polygon": {"points": [[1, 0], ["outer", 0], ["outer", 0.2], [1, 0.2]], "size": 0.1}},
    "degree": 2,
    "boundaries": {"left": {"dirichlet": "bore"}, "right": {"robin": {"h": "h", "ambient": 0}}},
}
TUBE = {
    "physics": "elasticity",
    "axisymmetric": True,
    "parameters": {"modulus": 2e5, "outer": 2},
    "mesh": {"rectangle": {"x": [1, "outer"], "y": [0, 0.2], "cells": [8, 1]}},
    "youngs_modulus": "modulus",
    "poisson_ratio": 0.3,
    "thermal_expansion": 1e-5,
    "temperature": {"fem": "heat.yaml"},
    "reference_temperature": 20,
    "boundaries": {"bottom": ROLLER, "top": ROLLER},
    "outputs": {"hoop": {"point": [1, 0.1], "of": "stress_hoop"}},
}
BEAM = {
    "physics": "elasticity",
    "plane": "strain",
    "parameters": {"modulus": 1, "nu": 0.3, "load": 1, "shift": 0, "length": 2},
    "mesh": {"rectangle": {"x": [0, "length"], "y": [0, 1], "cells": [4, 2]}},
    "regions": {"skin": "y > 0.5"},
    "youngs_modulus": {"skin": "modulus*(1 + x)", "domain": 2},
    "poisson_ratio": "nu",
    "density": "load",
    "body_force": [0, "-load"],
    "thermal_expansion": 0.01,
    "temperature": "load*y",
    "reference_temperature": 1,
    "boundaries": {"left": {"displacement": ["shift*y^2", 0]}, "top": {"pressure": "x"}},
    "outputs": {
        "sag": {"min": "domain", "of": "displacement_y"},
        "peak": {"max": "skin", "of": "von_mises"},
        "probe": {"point": [1.1, 0.2], "of": "principal_3"},
        "shear": {"mean": "domain", "of": "stress_xy"},
        "support": {"force": "left"},
        "mass": {"mass": "skin"},
    },
}


def compute_bore_stress(bore, modulus, outer):
    """The hoop stress at r = 1 of a long tube in steady conduction (Timoshenko and Goodier)."""
    factor = 1 - 2 * outer**2 / (outer**2 - 1) * log(outer)
    return 1e-5 * modulus * bore / (2 * 0.7 * log(outer)) * factor


@pytest.fixture
def sample(run_spec, write, read_records):
    def sample(model, ranges, samples):
        write("heat.yaml", yaml.safe_dump(HEAT, sort_keys=False))
        write("solid.yaml", yaml.safe_dump(model, sort_keys=False))
        inputs = {name: {"low": low, "high": high} for name, (low, high) in ranges.items()}
        spec = {"study": "mc run", "seed": 1, "samples": samples, "inputs": inputs}
        result = run_spec(spec | {"model": {"fem": "solid.yaml"}}, workers=1)
        return result, read_records(result, "samples.csv")

    return sample


def test_heat_then_stress_on_moving_meshes(sample):
    ranges = {"bore": (50, 150), "modulus": (1e5, 3e5), "outer": (1.8, 2.2)}
    result, rows = sample(TUBE, ranges, 12)
    exact = [compute_bore_stress(*row) for row in rows[list(ranges)].tolist()]
    assert rows["hoop"] == pytest.approx(exact, rel=0.01)
    error = result["outputs.hoop.mean.error_sources.discretization"]
    assert 0.3 < abs(np.mean(rows["hoop"] - exact)) / error < 3


def test_converge_refines_the_heat_mesh_too(run_spec, write):
    mesh = {"rectangle": {"x": [1, 2], "y": [0, 0.2], "cells": [2, 1]}}
    write("heat.yaml", yaml.safe_dump(HEAT | {"mesh": mesh}))
    limit = run_spec(TUBE | {"study": "fem converge", "estimate_error": False})["outputs.hoop"]
    exact = compute_bore_stress(100, 2e5, 2)
    assert limit["low"] < exact < limit["high"] < 0.99 * exact


def test_heat_mesh_must_cover_the_body(solve, write):
    write("heat.yaml", yaml.safe_dump(HEAT))
    mesh = {"rectangle": {"x": [1, 2.5], "y": [0, 0.2], "cells": 2}}
    with pytest.raises(SpecError, match="outside the mesh of the heat problem"):
        solve(**TUBE | {"mesh": mesh})


@pytest.mark.parametrize(
    ("model", "ranges"),
    [
        (BEAM, {"modulus": (0.5, 5), "nu": (0.2, 0.49), "load": (1, 2), "shift": (0, 0.1)}),
        (BEAM | {"outputs": {"sag": BEAM["outputs"]["sag"]}}, {"length": (1.8, 2.5)}),
        (TUBE, {"bore": (50, 150), "modulus": (1e5, 3e5), "h": (0.5, 20)}),
    ],
)
def test_reduced_basis_equals_the_full_solve(sample, monkeypatch, model, ranges):
    calls, solve = [], ParametricProblem.solve
    monkeypatch.setattr(ParametricProblem, "solve", lambda *a: calls.append(a) or solve(*a))
    model = model | {"estimate_error": False}
    reduced = sample(model, ranges, 300)[1]
    assert not calls
    full = sample(model, ranges, 12)[1]
    for name in full.dtype.names:
        assert reduced[name][:12] == pytest.approx(
            full[name], rel=1e-8, abs=1e-8 * ("support" in name)
        )


def test_frequencies_scale_with_the_modulus(sample):
    model = {key: BEAM[key] for key in ("physics", "plane", "parameters", "mesh")}
    model |= {"youngs_modulus": "modulus", "poisson_ratio": 0, "density": 1, "modes": 2}
    model |= {"boundaries": {"left": {"displacement": {"x": 0}}, "top": ROLLER, "bottom": ROLLER}}
    rows = sample(model, {"modulus": (1, 4), "length": (2, 3)}, 8)[1]
    quarter_wave = np.sqrt(rows["modulus"]) / (4 * rows["length"])
    assert rows["frequencies0"] == pytest.approx(quarter_wave, rel=1e-4)
