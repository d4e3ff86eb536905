"""Coverage of exact solutions by the realizations of a finite-element model."""

import numpy as np
import pytest
import yaml

from numeth_cli.errors import RunError
from numeth_cli.models.kinds.fem.discretization import estimate_discretization_error
from numeth_cli.models.kinds.fem.layout import InputLayout
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec

ROD = {
    "parameters": {"p": 1},
    "mesh": {"interval": {"x": [0, 1], "cells": 8}},
    "source": "p",
    "boundaries": {"all": {"dirichlet": 0}},
    "outputs": {"y": {"mean": "domain"}},
}


def sample_realizations(document, values, evaluation_count=100):
    """Return the output `y` at each of `values` of the parameter `p`, and its realizations."""
    problem = ParametricProblem(SolveSpec.model_validate(document), ["p"], [])
    y = np.stack([problem.solve({"p": p}, {})["y"] for p in values], axis=-1)
    layout = InputLayout(("p",), {}, {}, {"y": y.shape[:-1]})
    anchors, outputs = {"p": np.asarray(values)}, {"y": y}
    error = estimate_discretization_error(problem, layout, anchors, outputs, evaluation_count)
    return y, error.create_sampler(200, np.random.default_rng(1))(anchors, outputs)["y"]


def assert_covered(document, values, exact, max_width_ratio=6):
    y, realizations = sample_realizations(document, values)
    low, high = np.quantile(realizations, [0.025, 0.975], axis=0)
    assert ((low <= exact) & (exact <= high)).all()
    assert np.mean(high - low) / 2 <= max_width_ratio * np.sqrt(np.mean((y - exact) ** 2))


@pytest.mark.parametrize("cell_count", [2, 8, 64])
def test_error_of_a_mean_is_proportional_to_the_source(cell_count):
    p = np.geomspace(0.1, 10, 20)
    assert_covered(ROD | {"mesh": {"interval": {"x": [0, 1], "cells": cell_count}}}, p, p / 12, 2)


def test_exact_output_has_no_error():
    p = np.linspace(1, 2, 5)
    _, realizations = sample_realizations(ROD | {"degree": 2}, p)
    np.testing.assert_allclose(realizations, np.broadcast_to(p / 12, (200, 5)), rtol=1e-8)


def test_unresolved_boundary_layer_is_rejected():
    wall = ROD | {
        "source": None,
        "capacity": 1e4,
        "boundaries": {"left": {"neumann": "p"}},
        "time": {"end": 1, "step": 0.1, "initial": 0},
        "outputs": {"y": {"point": 0}},
    }
    with pytest.raises(RunError, match="the mesh is too coarse for y"):
        sample_realizations(wall, [1.0])


def test_region_edge_that_snaps_to_one_node_on_every_mesh_is_covered():
    wall = ROD | {
        "mesh": {"interval": {"x": [0, 1], "cells": 20}},
        "regions": {"coat": "x < 0.303"},
        "conductivity": {"coat": "p", "domain": 3},
        "source": None,
        "boundaries": {"left": {"dirichlet": 1}, "right": {"dirichlet": 0}},
        "outputs": {"y": {"inflow": "left"}},
    }
    p = np.linspace(0.5, 1, 5)
    assert_covered(wall, p, 1 / (0.303 / p + 0.697 / 3))


def test_mesh_and_step_errors_of_a_vector_output_are_covered():
    slab = ROD | {
        "source": None,
        "conductivity": "p",
        "time": {"end": 0.2, "step": 0.02, "initial": "sin(pi*x)"},
        "outputs": {"y": {"point": 0.5, "time": [0.1, 0.2]}},
    }
    p = np.linspace(0.5, 1, 5)
    assert_covered(slab, p, np.exp(-(np.pi**2) * np.outer([0.1, 0.2], p)))


@pytest.mark.parametrize("cell_count", [4, 60])  # refined, and coarsened
def test_error_at_a_singular_corner_is_covered(cell_count):
    exact = {"dirichlet": "p * sqrt((sqrt(x^2 + y^2) - x)/2)"}
    crack = {
        "parameters": {"p": 1},
        "mesh": {"rectangle": {"x": [-1, 0, 1], "y": [0, 1], "cells": cell_count}},
        "boundaries": dict.fromkeys(("left", "right", "top"), exact)
        | {"held": {"where": "y == 0 and x > 0", "dirichlet": 0}},
        "outputs": {"y": {"point": [-0.3, 0]}},
    }
    p = np.array([1.0, 2.0])
    assert_covered(crack, p, p * 0.3**0.5)


def test_inflow_at_a_jump_is_rejected_but_a_zero_net_inflow_is_not():
    square = {
        "parameters": {"p": 1},
        "mesh": {"rectangle": {"x": [0, 1], "y": [0, 1], "cells": 6}},
        "boundaries": {"left": {"dirichlet": "p"}, "top": {"dirichlet": 0}},
        "outputs": {"y": {"inflow": "left"}},
    }
    with pytest.raises(RunError, match="singularity"):
        sample_realizations(square, [1.0])
    balanced = {"left": {"dirichlet": "p*cos(pi*y)"}, "right": {"dirichlet": 0}}
    _, realizations = sample_realizations(square | {"boundaries": balanced}, [1.0])
    assert realizations.min() <= 0 <= realizations.max() < 0.1


@pytest.mark.parametrize("is_estimated", [True, False])
def test_study_reports_the_solves_apart_from_its_evaluations(run_spec, write, is_estimated):
    write("rod.yaml", yaml.safe_dump(ROD | ({} if is_estimated else {"estimate_error": False})))
    inputs = {"p": {"low": 0.9, "high": 1.1}}
    spec = {"study": "mc run", "seed": 1, "samples": 256, "sampler": "sobol", "inputs": inputs}
    result = run_spec(spec | {"model": {"fem": "rod.yaml"}})
    assert result["evaluations"] == 256
    assert ("discretization_solves" in result) == is_estimated
    assert (result["outputs.y.mean.high"] > 1 / 12) == is_estimated
