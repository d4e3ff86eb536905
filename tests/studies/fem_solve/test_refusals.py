import pytest

from numeth_cli.errors import RunError, SpecError

SELF_INTERSECTING_MESH = {"polygon": {"points": [[0, 0], [1, 1], [1, 0], [0, 1]], "size": 0.3}}
TIME = {"end": 1, "step": 0.5, "initial": 0}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"boundaries": {"left": {"neumann": 1}}}, "steady problem is singular"),
        ({"boundaries": {"left": {"robin": {"h": 0, "ambient": 1}}}}, "steady problem is singular"),
        ({"conductivity": "x - 0.5"}, "must be positive"),
        ({"conductivity": [[1, 2], [2, 1]]}, "positive definite"),
        ({"conductivity": [1, 2, 3]}, "a list of 2"),
        ({"source": "log(x - 0.5)"}, "finite number"),
        ({"source": "z"}, "the mesh has only x and y"),
        ({"source": "t"}, "add a time block"),
        ({"regions": {"far": "x > 2"}}, "no cell's midpoint"),
        ({"regions": {"a": "x < 0.5"}, "conductivity": {"a": 1}}, "no material"),
        ({"regions": {"a": "x < 1", "b": "y < 1"}, "conductivity": {"a": 1, "b": 2}}, "also in"),
        ({"boundaries": {"far": {"where": "x > 2", "dirichlet": 0}}}, "no boundary facet"),
        ({"boundaries": {"lefft": {"dirichlet": 0}}}, "no boundary is named"),
        ({"outputs": {"u": {"point": [1.01, 0.5]}}}, "outside the mesh"),
        ({"outputs": {"u": {"max": "domain", "time": 2}}, "time": TIME}, "outside the run"),
        ({"time": TIME | {"step": 1e-12}}, "steps"),
        ({"mesh": SELF_INTERSECTING_MESH}, "cross"),
        ({"mesh": {"interval": {"x": [1, 0], "cells": 2}}}, "must increase"),
        ({"mesh": {"rectangle": {"x": [0, 1], "y": [0, 1], "cells": 1e6}}}, "unknowns"),
    ],
)
def test_invalid_problem_error_names_its_cause(solve, build_grid, keys, message):
    with pytest.raises(SpecError, match=message):
        solve(**{"mesh": build_grid(2, 4), "boundaries": {"left": {"dirichlet": 0}}} | keys)


def test_thermal_runaway_has_no_steady_state(solve, build_grid):
    with pytest.raises(RunError, match="no steady state"):
        solve(mesh=build_grid(1, 20), source="4*exp(u)", boundaries={"all": {"dirichlet": 0}})


def test_unmet_adapt_tolerance_fails_the_run(solve, build_grid):
    with pytest.raises(RunError, match="max_dofs"):
        solve(
            mesh=build_grid(1, 4), reaction=1, source="x", adapt={"tolerance": 1e-6, "max_dofs": 20}
        )
