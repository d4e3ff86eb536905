from math import pi

import numpy as np
import pytest

from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.spaces import StructuredFunctionSpace, UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import UnstructuredMesh
from numeth_cli.formula import parse_formula


def build_graded_space(dim, degree):
    return StructuredFunctionSpace(Grid([np.array([0, 0.2, 0.55, 1])] * dim), degree)


def build_distorted_space(dim, degree):
    grid = Grid([np.linspace(0, 1, 4)] * dim)
    shifts = np.random.default_rng(0).uniform(-0.07, 0.07, grid.points.shape)
    points = grid.points + shifts * (grid.points % 1 > 0)
    return UnstructuredFunctionSpace(UnstructuredMesh(points, grid.cells, {}, {}), degree)


def bind_term(space, role, entries):
    formulas = {component: parse_formula(str(value)) for component, value in entries.items()}
    return BoundTerm.from_term(WeakFormTerm(role, formulas, ()), space)


@pytest.mark.parametrize("build_space", [build_graded_space, build_distorted_space])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_patch_reproduces_a_polynomial_of_the_element_degree(build_space, dim, degree):
    """u = (1 + a·x)^degree solves −div K∇u = −degree (degree − 1) a·Ka."""
    space, a, tensor = build_space(dim, degree), np.arange(1.0, dim + 1), np.eye(dim) + 0.3
    entries, load = np.zeros(space.pattern.size), np.zeros(space.dof_count)
    bind_term(space, "stiffness", dict(np.ndenumerate(tensor))).assemble_into(entries, space, {})
    source = -degree * (degree - 1) * a @ tensor @ a
    bind_term(space, "load", {None: source}).assemble_into(load, space, {})
    stiffness, expected = (
        space.pattern.build_matrix(entries).toarray(),
        (1 + a @ space.nodes) ** degree,
    )
    free = (space.nodes % 1 > 0).all(axis=0)
    rhs = (load - stiffness[:, ~free] @ expected[~free])[free]
    assert np.linalg.solve(stiffness[free][:, free], rhs) == pytest.approx(
        expected[free], rel=1e-12
    )


def test_time_window_does_not_hide_a_brief_narrow_pulse():
    space = UnstructuredFunctionSpace(Grid([np.linspace(0, 1, 21)]), 1)
    pulse = "1e3*exp(-((x - 0.513)/1e-4)^2 - ((t - 0.7)/1e-4)^2)"
    term = bind_term(space, "load", {None: f"exp(-((x - 0.4 - 0.2*t)/0.1)^2) + {pulse}"})
    for t, expected in [(0.69, 0.1), (0.7, 0.2), (0.71, 0.1)]:
        load = np.zeros(space.dof_count)
        term.assemble_into(load, space, {"t": t})
        assert load.sum() == pytest.approx(expected * pi**0.5, rel=2e-3)
