"""Corner exponents against Williams' equations, and outputs that are read at singular points."""

import re

import numpy as np
import pytest
import yaml
from scipy.optimize import brentq

from numeth_cli.algorithms.fem.elasticity import singularities
from numeth_cli.errors import RunError

PEAK = {"peak": {"max": "domain", "of": "von_mises"}}
CANTILEVER = {
    "physics": "elasticity",
    "youngs_modulus": 200,
    "poisson_ratio": 0.3,
    "plane": "strain",
    "parameters": {"load": 1},
    "mesh": {"rectangle": {"x": [0, 4], "y": [0, 1], "cells": [8, 2]}},
    "boundaries": {"left": {"displacement": 0}, "right": {"traction": [0, "load"]}},
    "outputs": PEAK | {"midspan": {"point": [2, 0], "of": "stress_xx"}},
}
BRACKET = CANTILEVER | {
    "mesh": {"polygon": {"points": [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]], "size": 0.3}},
    "boundaries": {
        "left": {"displacement": {"x": 0}},
        "top": {"displacement": {"y": 0}},
        "right": {"traction": [0, 1]},
    },
    "outputs": PEAK,
}
BLOCK = CANTILEVER | {
    "plane": None,
    "mesh": {"box": {"x": [0, 4], "y": [0, 1], "z": [0, 1], "cells": 2}},
    "boundaries": {"left": {"displacement": 0}, "right": {"traction": {"y": 1}}},
    "outputs": {"peak": {"point": [0, 0, 0.5], "of": "stress_xx"}},
}


def evaluate_clamped_free(exponent):
    kappa = 3 - 4 * 0.3
    return kappa * np.sin(exponent * np.pi / 2) ** 2 + exponent**2 - (kappa + 1) ** 2 / 4


def evaluate_reentrant(exponent):
    return np.sin(1.5 * np.pi * exponent) - exponent


@pytest.mark.parametrize(
    ("spec", "equation"),
    [
        (CANTILEVER, evaluate_clamped_free),
        (BLOCK, evaluate_clamped_free),
        (BRACKET, evaluate_reentrant),
    ],
)
def test_exponent_matches_williams(solve, monkeypatch, spec, equation):
    compute, exponents = singularities.compute_singular_exponent, []

    def record_exponent(*arguments):
        exponents.append(compute(*arguments))
        return exponents[-1]

    monkeypatch.setattr(singularities, "compute_singular_exponent", record_exponent)
    assert list(solve(**spec)["singular"]) == ["peak"]
    assert min(exponents) == pytest.approx(brentq(equation, 0.3, 0.9), abs=0.06)


def test_peak_at_a_hole_is_regular(solve_solid):
    """Kirsch: under equibiaxial tension, the hoop stress is twice the remote stress."""
    hole = {"circle": {"center": [0, 0], "radius": 1}}
    points = [[-9, -9], [9, -9], [9, 9], [-9, 9]]
    result = solve_solid(
        mesh={"polygon": {"points": points, "holes": [hole], "size": 2}},
        plane="stress",
        boundaries={
            "left": {"displacement": {"x": 0}},
            "bottom": {"displacement": {"y": 0}},
            "right": {"pressure": -1},
            "top": {"pressure": -1},
        },
        outputs=PEAK,
    )
    assert "singular" not in result
    assert result["outputs.peak"] == pytest.approx(2, rel=0.06)


def test_jump_in_displacement_is_singular(solve):
    boundaries = {"left": {"displacement": 0}, "top": {"displacement": [1, 0]}}
    assert solve(**CANTILEVER | {"boundaries": boundaries})["singular"] == {"peak": [0, 1]}


def test_solve_gives_no_value_at_a_singularity(solve):
    result = solve(**CANTILEVER)
    assert result["outputs.peak"] is None
    assert result["mesh_values.peak"] > 12  # the bending stress at midspan
    assert result["outputs.midspan"] == pytest.approx(12, rel=0.05)


ROLLERS = {"left": {"displacement": {"x": 0}}, "bottom": {"displacement": {"y": 0}}}
SQUARE = {"rectangle": {"x": [0, 3], "y": [0, 3], "cells": 6}}


@pytest.mark.parametrize(
    ("traction", "is_singular"),
    [([1, 0], True), ([0, 1], False), (["(x - 1)*(2 - x)", 0], False)],
)
def test_jump_in_shear_traction_is_singular(solve, traction, is_singular):
    """Flamant: only a tangential step makes the stress of a half-plane grow as log r."""
    pad = {"where": "y > 2.99 and x > 1 and x < 2", "traction": traction}
    outputs = {"edge": {"point": [1, 3], "of": "stress_xx"}}
    keys = {"mesh": SQUARE, "boundaries": ROLLERS | {"pad": pad}, "outputs": outputs}
    assert ("singular" in solve(**CANTILEVER | keys)) == is_singular


def test_corner_of_a_thermal_inclusion_is_singular(solve):
    """Goodier: the shear stress grows as log r at the corner of a heated rectangle."""
    keys = {
        "mesh": SQUARE,
        "boundaries": ROLLERS,
        "regions": {"core": "x < 1 and y < 1", "rim": "x > 1 or y > 1"},
        "thermal_expansion": {"core": 2e-5, "rim": 1e-5},
        "temperature": 100,
        "reference_temperature": 0,
        "outputs": {
            "corner": {"point": [1, 1], "of": "stress_xy", "region": "rim"},
            "side": {"point": [1, 0.5], "of": "stress_xy", "region": "rim"},
        },
    }
    assert solve(**CANTILEVER | keys)["singular"] == {"corner": [1, 1]}


def test_kink_between_resolved_sides_is_singular(solve):
    """Williams: a re-entrant kink of 17° has the exponent 0.84."""
    mesh = {"polygon": {"points": [[0, 0], [2, 0], [2, 1], [1, 0.85], [0, 1]], "size": 0.3}}
    keys = {"mesh": mesh, "boundaries": ROLLERS | {"right": {"pressure": -1}}, "outputs": PEAK}
    assert solve(**CANTILEVER | keys)["singular"] == {"peak": [1, 0.85]}


@pytest.mark.parametrize(("apex", "is_singular"), [(1, True), (2, False), (3, False)])
def test_tip_of_a_conical_notch_is_singular(solve, apex, is_singular):
    points = [[0, 0], [2, 0], [2, 2], [0.6, 2], [0, apex]]
    keys = {
        "plane": None,
        "axisymmetric": True,
        "mesh": {"polygon": {"points": points, "size": 0.5}},
        "boundaries": {"bottom": {"displacement": 0}, "right": {"pressure": -1}},
        "outputs": {"tip": {"point": [0, apex], "of": "stress_hoop"}},
    }
    assert ("singular" in solve(**CANTILEVER | keys)) == is_singular


def test_incompressibility_warns_of_the_normal_stress_error(run_spec):
    """Lamé: the hoop stress at the bore is 5."""
    bore = {"circle": {"center": [0, 0], "radius": 1}, "edges": "bore"}
    ring = {"circle": {"center": [0, 0], "radius": 2}, "holes": [bore], "size": 0.4}
    keys = {
        "study": "fem solve",
        "mesh": {"polygon": ring},
        "poisson_ratio": 0.4999,
        "remove_rigid_motion": True,
        "boundaries": {"bore": {"pressure": 3}},
        "outputs": PEAK | {"hoop": {"max": "domain", "of": "principal_1"}},
    }
    result = run_spec(CANTILEVER | keys)
    (warning,) = result["warnings"]
    percent = float(re.search(r"hoop may be off by about (\d+)%", warning)[1])
    assert percent == pytest.approx(100 * abs(result["outputs.hoop"] / 5 - 1), rel=0.5)


def test_converge_gives_no_limit_at_a_singularity(run_spec):
    result = run_spec(CANTILEVER | {"study": "fem converge", "levels": 3})
    assert list(result["singular"]) == ["peak"]
    assert result["outputs.peak.rate"] is None
    assert not np.isfinite(result["outputs.peak.high"] or np.nan)
    assert result["outputs.midspan.low"] <= 12 <= result["outputs.midspan.high"]


def test_converge_gives_no_range_for_a_weak_singularity(run_spec):
    """A kink of 11° passes for a facet, but its peak grows by the same factor on every level."""
    mesh = {"polygon": {"points": [[0, 0], [2, 0], [2, 1], [1, 0.9], [0, 1]], "size": 0.5}}
    keys = {"mesh": mesh, "boundaries": ROLLERS | {"right": {"pressure": -1}}, "outputs": PEAK}
    result = run_spec(CANTILEVER | keys | {"study": "fem converge", "levels": 3})
    assert not np.isfinite(result["outputs.peak.high"] or np.nan)


def test_study_refuses_a_singular_output(run_spec, write):
    write("beam.yaml", yaml.safe_dump(CANTILEVER))
    inputs = {"load": {"dist": "normal", "mean": 1, "std": 0.1}}
    with pytest.raises(RunError, match="peak is read at a stress singularity"):
        run_spec(
            {"study": "mc run", "samples": 16, "inputs": inputs, "model": {"fem": "beam.yaml"}}
        )
