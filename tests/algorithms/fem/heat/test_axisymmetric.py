from math import exp, pi

import pytest

from numeth_cli.errors import SpecError

SIGMA = 5.670374419e-8


@pytest.mark.parametrize("dim, solver", [(1, "direct"), (2, "direct"), (2, "iterative")])
def test_heated_rod_is_exact_with_quadratic_elements(solve, build_grid, dim, solver):
    result = solve(
        axisymmetric=True,
        mesh=build_grid(dim, 12),
        degree=2,
        solver=solver,
        source=4,
        boundaries={"right": {"dirichlet": 0}, "left": {"neumann": 0}},
        outputs={"m": {"mean": "domain"}, "i": {"integral": "domain"}, "q": {"inflow": "right"}},
        exact="2 - x^2",
    )
    assert result["outputs"] == pytest.approx({"m": 0.5, "i": pi / 2, "q": -4 * pi}, rel=1e-7)
    assert result["errors"]["l2"] == pytest.approx(pi**0.5, rel=1e-7)
    assert result["error_estimate"]["relative"] < 1e-6


def test_radiating_rod_balances_its_source(solve, build_grid):
    result = solve(
        axisymmetric=True,
        mesh=build_grid(2, 4),
        degree=2,
        source=1000,
        boundaries={"right": {"radiation": {"emissivity": 0.5, "ambient": 300}}},
        outputs={"surface": {"mean": "right"}},
    )
    assert result["outputs"]["surface"] == pytest.approx((300**4 + 1000 / SIGMA) ** 0.25)


@pytest.mark.parametrize("degree", [1, 2])
def test_all_excludes_the_axis_and_the_estimate_tracks_the_error(solve, build_grid, degree):
    exact = "exp(-x^2)*cos(y)"
    result = solve(
        axisymmetric=True,
        mesh=build_grid(2, 16),
        degree=degree,
        source=f"(5 - 4*x^2)*{exact}",
        boundaries={"all": {"dirichlet": f"where(x > 0.99 or abs(y - 0.5) > 0.49, {exact}, 9)"}},
        exact=exact,
    )
    assert result["errors"]["max"] < 0.01
    assert 0.6 < result["error_estimate"]["energy"] / result["errors"]["h1"] < 2


def test_cooling_cylinder_matches_the_bessel_series(solve, build_grid):
    from scipy.special import jn_zeros

    result = solve(
        axisymmetric=True,
        mesh=build_grid(1, 40),
        degree=2,
        boundaries={"all": {"dirichlet": 0}},
        time={"end": 0.2, "step": 0.002, "initial": 1},
        outputs={"m": {"mean": "domain"}},
    )
    expected = sum(4 / root**2 * exp(-0.2 * root**2) for root in jn_zeros(0, 5))
    assert result["outputs"]["m"] == pytest.approx(expected, rel=2e-3)


def test_pipe_with_random_radii_matches_the_logarithmic_law(run_spec, tmp_path):
    (tmp_path / "pipe.yaml").write_text(
        "study: fem solve\naxisymmetric: true\ndegree: 2\nparameters: {a: 1, b: 2}\n"
        "mesh: {rectangle: {x: [a, b], y: [0, 1], cells: [24, 2]}}\n"
        "boundaries: {left: {dirichlet: 1}, right: {robin: {h: 3, ambient: 0}}}\n"
        "outputs: {q: {inflow: left}}\n"
    )
    study = {
        "study": "mc run",
        "seed": 1,
        "samples": 400,
        "inputs": {
            "a": {"dist": "uniform", "low": 0.8, "high": 1.2},
            "b": {"dist": "uniform", "low": 1.8, "high": 2.5},
        },
    }
    numerical = run_spec(study | {"model": {"fem": str(tmp_path / "pipe.yaml")}})
    exact = run_spec(study | {"model": {"expression": {"q": "2*pi/(log(b/a) + 1/(3*b))"}}})
    for statistic in ("mean", "std"):
        expected = exact["outputs"]["q"][statistic]["value"]
        assert numerical["outputs"]["q"][statistic]["value"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"mesh": {"interval": {"x": [-1, 1], "cells": 4}}}, "must not be negative"),
        ({"mesh": {"box": {"x": [0, 1], "y": [0, 1], "z": [0, 1], "cells": 2}}}, "3D"),
        ({"boundaries": {"left": {"dirichlet": 0}}}, "on the axis"),
        ({"outputs": {"m": {"mean": "left"}}}, "on the axis"),
    ],
)
def test_invalid_geometry_is_rejected(solve, build_grid, keys, message):
    spec = {
        "axisymmetric": True,
        "mesh": build_grid(2, 2),
        "boundaries": {"right": {"dirichlet": 0}},
    }
    with pytest.raises(SpecError, match=message):
        solve(**spec | keys)
