"""Orders of convergence in space and time, for every element."""

import numpy as np
import pytest

ELEMENTS = [(dim, degree) for dim in (1, 2, 3) for degree in (1, 2)]


@pytest.mark.parametrize(("dim", "degree"), ELEMENTS)
def test_rates_in_space_and_the_estimate(run_spec, build_grid, dim, degree):
    exact = "*".join(f"sin(2*{axis} + 1)" for axis in "xyz"[:dim])
    result = run_spec(
        {
            "study": "fem converge",
            "mesh": build_grid(dim, 4 // degree),
            "degree": degree,
            "levels": 3,
            "source": f"{4 * dim}*{exact}",
            "boundaries": {"all": {"dirichlet": exact}},
            "exact": exact,
            "outputs": {"mean": {"mean": "domain"}},
        }
    )
    assert result["rates.l2"] == pytest.approx(degree + 1, abs=0.1)
    assert result["rates.h1"] == pytest.approx(degree, abs=0.1)
    assert 0.5 < result["levels.2.errors.estimate"] / result["levels.2.errors.h1"] < 2
    mean = ((np.cos(1) - np.cos(3)) / 2) ** dim
    assert result["outputs.mean.low"] < mean < result["outputs.mean.high"]
    assert abs(result["outputs.mean.value"] - mean) <= abs(result["outputs.mean.finest"] - mean)


@pytest.mark.parametrize(("scheme", "order"), [("tr_bdf2", 2), ("backward_euler", 1)])
@pytest.mark.parametrize(("dim", "degree"), ELEMENTS)
def test_rates_in_time(run_spec, build_grid, dim, degree, scheme, order):
    result = run_spec(
        {
            "study": "fem converge",
            "mesh": build_grid(dim, 2),
            "degree": degree,
            "levels": 2,
            "halve": "step",
            "source": "(1 + x)*cos(t)",
            "boundaries": {"left": {"dirichlet": "sin(t)"}, "right": {"neumann": "sin(t)"}},
            "time": {"end": 1, "step": 0.04, "initial": 0, "scheme": scheme},
            "exact": "(1 + x)*sin(t)",
        }
    )
    assert result["rates.l2"] == pytest.approx(order, abs=0.1)


def test_singular_output_is_not_extrapolated_and_zero_output_gives_no_warning(run_spec, build_grid):
    spec = {"study": "fem converge", "mesh": build_grid(2, 4), "outputs": {"q": {"inflow": "top"}}}
    corner = {"left": {"dirichlet": 0}, "top": {"dirichlet": 1}}
    singular = run_spec(spec | {"boundaries": corner})
    assert singular["outputs.q.rate"] is None
    assert "does not converge" in singular["warnings.0"]
    assert not run_spec(spec | {"boundaries": {"all": {"dirichlet": "x"}}})["warnings"]


def test_adaptive_refinement_restores_rate_at_reentrant_corner(solve):
    exact = "hypot(x, y)^(2/3) * cos(2/3*atan2(y - x, x + y))"
    points = [[0, 0], [0, -1], [1, -1], [1, 1], [-1, 1], [-1, 0]]
    result = solve(
        mesh={"polygon": {"points": points, "size": 0.5}},
        boundaries={"all": {"dirichlet": exact}},
        exact=exact,
        adapt={"max_dofs": 4000},
    )
    dofs, errors = np.log([[p["dofs"], p["error_estimate"]] for p in result["passes"][-6:]]).T
    assert np.polyfit(dofs, errors, 1)[0] == pytest.approx(-1 / 2, abs=0.05)  # uniform: -1/3
    assert 0.5 < result["error_estimate.energy"] / result["errors.h1"] < 2


def test_adaptive_refinement_resolves_a_boundary_layer(solve, build_grid):
    result = solve(
        mesh=build_grid(1, 4),
        conductivity=1e-8,
        reaction=1,
        source=1,
        boundaries={"all": {"dirichlet": 0}},
        adapt={"tolerance": 0.01},
        outputs={"q": {"inflow": "left"}},
    )
    assert result["outputs.q"] == pytest.approx(-1e-4, rel=2e-4)
    assert result["dofs"] < 300
