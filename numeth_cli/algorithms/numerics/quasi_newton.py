"""The BFGS update of an inverse Hessian (Nocedal and Wright, 2006)."""

import numpy as np

from numeth_cli.arrays import Array


def apply_bfgs_update(
    inverse_hessian: Array, s: Array, y: Array, min_curvature: float = 0.0
) -> Array:
    """Return (I - ρ s y') H (I - ρ y s') + ρ s s', with ρ = 1/s'y, in O(d²) operations.

    H is (..., d, d); the step `s` and the gradient change `y` are (..., d). H is unchanged where
    s'y does not exceed `min_curvature`.
    """
    s, y = s[..., None], y[..., None]
    curvature, hy = s.mT @ y, inverse_hessian @ y
    rho = 1 / np.where(curvature > min_curvature, curvature, np.inf)
    cross = s * hy.mT
    return inverse_hessian - rho * (cross + cross.mT) + rho * (1 + rho * (y.mT @ hy)) * (s * s.mT)
