"""The matrix-free solvers against closed forms, and against the assembled factorisation."""

import numpy as np
import pytest

from numeth_cli.algorithms.fem.solvers import vector_multigrid

STEEL = {"physics": "elasticity", "youngs_modulus": 210e9, "poisson_ratio": 0.3}
BOX = {"box": {"x": [0, 4], "y": [0, 1], "z": [0, 1], "cells": [7, 3, 2]}}
STRIP = {"rectangle": {"x": [1, 5], "y": [0, 1], "cells": [21, 7]}}
HOLE = {"circle": {"center": [3, 0.5], "radius": 0.3}}
PLATE = {"polygon": {"points": [[1, 0], [5, 0], [5, 1], [1, 1]], "holes": [HOLE], "size": 0.3}}
PROBLEMS = {
    "uniform box": {"mesh": BOX},
    "linear box": {"mesh": BOX, "degree": 1},
    "incompressible box": {"mesh": BOX, "poisson_ratio": 0.4999},
    "graded strip": {"mesh": {"rectangle": STRIP["rectangle"] | {"grading": 3}}, "plane": "stress"},
    "contrast": {
        "mesh": STRIP,
        "plane": "strain",
        "regions": {"soft": "abs(x - 3) < 1 and y < 0.6", "hard": "abs(x - 3) >= 1 or y >= 0.6"},
        "youngs_modulus": {"soft": "1e3*x", "hard": 1e9},
    },
    "curved plate": {"mesh": PLATE, "plane": "stress"},
    "incompressible ring": {"mesh": PLATE, "axisymmetric": True, "poisson_ratio": 0.499},
    "axisymmetric strip": {"mesh": STRIP, "axisymmetric": True},
}


@pytest.fixture(autouse=True)
def coarsen_small_meshes(monkeypatch):
    monkeypatch.setattr(vector_multigrid, "_MAX_COARSE_SIZE", 60)


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_multigrid_matches_factorization(solve, problem):
    spec = STEEL | problem | {"estimate_error": False}
    spec["boundaries"] = {"left": {"displacement": 1e-7}, "top": {"pressure": 1e4}}
    spec["outputs"] = {
        "sag": {"mean": "right", "of": "displacement_y"},
        "stress": {"mean": "top", "of": "von_mises"},
        "support": {"force": "left"},
    }
    actual, expected = (solve(**spec, solver=solver) for solver in ("iterative", "direct"))
    assert actual["solver"] != expected["solver"]
    for name in ("sag", "stress", "support.1"):
        assert actual[f"outputs.{name}"] == pytest.approx(expected[f"outputs.{name}"], rel=1e-6)


@pytest.mark.parametrize("name", ["uniform box", "curved plate"])
@pytest.mark.parametrize("boundaries", [{}, {"left": {"displacement": {"x": 0}}}])
def test_lobpcg_matches_lanczos(solve, name, boundaries):
    spec = STEEL | PROBLEMS[name] | {"boundaries": boundaries, "density": "7850 + x", "modes": 9}
    actual, expected = (solve(**spec, solver=solver) for solver in ("iterative", "direct"))
    assert "multigrid" in actual["solver"]
    assert actual["outputs.frequencies"] == pytest.approx(expected["outputs.frequencies"], rel=1e-7)


@pytest.mark.parametrize(
    ("height", "solver"), [(1, "geometric multigrid"), (0.02, "sparse Cholesky")]
)
def test_slender_beam_matches_beam_theory(solve, height, solver):
    """Flat cells, at the smaller height, defeat multigrid."""
    length = 1000 * height**0.5
    result = solve(
        **STEEL | {"poisson_ratio": 0},
        mesh={
            "rectangle": {"x": [0, length], "y": [0, height], "cells": [int(500 * height**0.5), 2]}
        },
        plane="stress",
        boundaries={"left": {"displacement": 0}, "right": {"traction": [0, 1]}},
        outputs={"tip": {"mean": "right", "of": "displacement_y"}},
        solver="iterative",
    )
    assert result["solver"] == solver
    assert result["outputs.tip"] == pytest.approx(4 * length**3 / (210e9 * height**2), rel=2e-4)


def test_iteration_count_is_independent_of_mesh_size(solve):
    counts = [
        solve(
            **STEEL,
            mesh=STRIP | {"refine": level},
            plane="strain",
            boundaries={"left": {"displacement": 0}, "top": {"pressure": 1}},
            solver="iterative",
            estimate_error=False,
        )["linear_iterations"]
        for level in range(3)
    ]
    assert max(counts) <= 20
    assert np.ptp(counts) <= 3
