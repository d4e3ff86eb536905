import numpy as np
import pytest

from numeth_cli.algorithms.numerics.modified_newton import ModifiedHessian

GRADIENT = np.array([1.0, -2.0])


def test_positive_definite_hessian_gives_damped_newton_steps():
    hessian = np.array([[4.0, 1.0], [1.0, 3.0]])
    modified = ModifiedHessian(hessian, 1e-9)
    expected = [np.linalg.solve(hessian + mu * np.eye(2), -GRADIENT) for mu in (0, 2)]
    assert np.allclose(modified.compute_step(GRADIENT, np.array([[0], [2]])), expected)
    root = modified.compute_inverse_root()
    assert root.T @ root == pytest.approx(np.linalg.inv(hessian))


def test_negative_and_zero_eigenvalues_are_made_positive():
    modified = ModifiedHessian(np.diag([-4.0, 0.0]), 1e-9, rtol=0.1)
    assert modified.compute_step(GRADIENT) == pytest.approx([-1 / 4, 2 / 0.4])
