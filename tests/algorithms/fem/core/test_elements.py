from itertools import product
from math import factorial, prod

import numpy as np
import pytest

from numeth_cli.algorithms.fem.core import forms
from numeth_cli.algorithms.fem.core.elements import get_lagrange_element
from numeth_cli.algorithms.fem.core.quadrature import build_gauss_rule, get_default_rule
from numeth_cli.algorithms.fem.core.spaces import UnstructuredFunctionSpace
from numeth_cli.algorithms.fem.mesh.simplices import UnstructuredMesh

ELEMENTS = list(product([1, 2, 3], [1, 2]))


@pytest.mark.parametrize("dim, degree", ELEMENTS)
def test_shape_functions_are_a_partition_of_unity(dim, degree):
    element = get_lagrange_element(dim, degree)
    points = np.random.default_rng(0).dirichlet(np.ones(dim + 1), 10)
    assert element.evaluate_basis(points).sum(axis=1) == pytest.approx(1)
    assert element.evaluate_basis_gradients(points).sum(axis=2) == pytest.approx(0)


@pytest.mark.parametrize("dim, degree", ELEMENTS)
def test_shape_functions_have_the_kronecker_property(dim, degree):
    element = get_lagrange_element(dim, degree)
    nodes = np.eye(dim + 1)[element.nodes].mean(axis=0)
    assert element.evaluate_basis(nodes) == pytest.approx(np.eye(len(nodes)))


@pytest.mark.parametrize(
    "rule, order",
    [(get_default_rule(dim, degree), 2 * degree) for dim, degree in ELEMENTS]
    + [(build_gauss_rule(dim, n), 2 * n - 1) for dim, n in product([1, 2, 3], [1, 4])],
)
def test_quadrature_is_exact_for_monomials(rule, order):
    """The mean of Π λᵢ^aᵢ over a d-simplex is d! Π aᵢ! / (d + Σ aᵢ)!."""
    dim = rule.points.shape[1] - 1
    powers = [a for a in product(range(order + 1), repeat=dim + 1) if sum(a) <= order]
    actual = [rule.weights @ (rule.points**a).prod(axis=1) for a in powers]
    expected = [factorial(dim) * prod(map(factorial, a)) / factorial(dim + sum(a)) for a in powers]
    assert actual == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "dim, degree, divisor, expected",
    [
        (1, 1, 1, [[1, -1], [-1, 1]]),
        (1, 2, 3, [[7, 1, -8], [1, 7, -8], [-8, -8, 16]]),
        (2, 1, 2, [[2, -1, -1], [-1, 1, 0], [-1, 0, 1]]),
        (3, 1, 6, [[3, -1, -1, -1], [-1, 1, 0, 0], [-1, 0, 1, 0], [-1, 0, 0, 1]]),
        (2, 2, 6, [
            [6, 1, 1, -4, -4, 0], [1, 3, 0, -4, 0, 0], [1, 0, 3, 0, -4, 0],
            [-4, -4, 0, 16, 0, -8], [-4, 0, -4, 0, 16, -8], [0, 0, 0, -8, -8, 16],
        ]),
    ],
)  # fmt: skip
def test_stiffness_matrix_of_the_unit_simplex(dim, degree, divisor, expected):
    mesh = UnstructuredMesh(np.eye(dim, dim + 1, 1), np.arange(dim + 1)[:, None], {}, {})
    (block,) = UnstructuredFunctionSpace(mesh, degree).build_cell_blocks()
    entries = forms.assemble_stiffness_matrix(block, {None: np.ones((1, 1))})[:, 0]
    assert divisor * entries == pytest.approx(np.array(expected)[*block.element.pairs])
