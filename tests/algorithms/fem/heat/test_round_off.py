"""Round-off when u is large relative to its differences."""

import pytest

from numeth_cli.errors import RunError


@pytest.mark.parametrize("k", [1e6, 1e9])
def test_high_conductivity_contrast_with_dirichlet_boundaries(solve, build_grid, k):
    result = solve(
        mesh=build_grid(2, 40),
        regions={"middle": "abs(x - 0.5) < 0.25"},
        conductivity={"middle": k, "domain": 1},
        boundaries={"left": {"dirichlet": 1001}, "right": {"dirichlet": 1000}},
        outputs={"middle": {"mean": "middle"}},
    )
    assert result["outputs.middle"] == pytest.approx(1000.5, abs=1e-6)


def test_high_conductivity_contrast_in_nonlinear_problem(solve, build_grid):
    result = solve(
        mesh=build_grid(2, 40),
        regions={"middle": "abs(x - 0.5) < 0.25"},
        conductivity={"middle": 1e8, "domain": "1 + (u - 1000.5)^2"},
        boundaries={"left": {"dirichlet": 1001}, "right": {"dirichlet": 1000}},
        outputs={"middle": {"mean": "middle"}},
    )
    assert result["outputs.middle"] == pytest.approx(1000.5, abs=1e-6)


@pytest.mark.parametrize("cells", [20, 60])
def test_insulated_body_conserves_energy_over_long_steps(solve, build_grid, cells):
    result = solve(
        mesh=build_grid(2, cells),
        conductivity="1e4*(1 + x*y)",
        time={"end": 1e4, "step": 100, "initial": "1000 + x"},
        outputs={"mean": {"mean": "domain"}},
    )
    assert result["outputs.mean"] == pytest.approx(1000.5, abs=1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"conductivity": "1 + u/1000"},
        {"time": {"end": 0.03, "step": 0.01, "initial": 300}, "estimate_error": False},
    ],
)
def test_large_robin_coefficient_equals_dirichlet_condition(solve, build_grid, keys):
    def compute_outputs(left):
        return solve(
            mesh=build_grid(3, 5),
            degree=2,
            solver="iterative",
            boundaries={"left": left, "right": {"dirichlet": 300}},
            outputs={"heat": {"inflow": "left"}, "mean": {"mean": "domain"}},
            **keys,
        )["outputs"]

    fixed = compute_outputs({"dirichlet": 987.6})
    assert compute_outputs({"robin": {"h": 1e17, "ambient": 987.6}}) == pytest.approx(
        fixed, rel=1e-7
    )


def test_robin_coefficient_beyond_float_precision_is_rejected(solve, build_grid):
    with pytest.raises(RunError, match="Use a `dirichlet`"):
        solve(
            mesh=build_grid(2, 13),
            degree=2,
            source=1,
            boundaries={"left": {"robin": {"h": 1.3e30, "ambient": 987.654}}},
            outputs={"heat": {"inflow": "left"}},
        )
