import numpy as np
import pytest
from scipy.optimize import BFGS

from numeth_cli.algorithms.numerics.quasi_newton import apply_bfgs_update


def test_bfgs_update_matches_scipy_and_skips_negative_curvature():
    s, y = np.array([1.0, 2.0, -1.0]), np.array([0.5, 3.0, 1.0])
    peer = BFGS(init_scale=1.0)
    peer.initialize(3, "inv_hess")
    peer.update(s, y)
    updated, kept = apply_bfgs_update(
        np.array([np.eye(3)] * 2), np.array([s, s]), np.array([y, -y])
    )
    assert updated == pytest.approx(peer.get_matrix())
    assert np.array_equal(kept, np.eye(3))
