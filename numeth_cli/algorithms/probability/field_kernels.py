"""The Matérn family of correlation functions, in distances that are scaled by the lengths."""

from dataclasses import dataclass
from math import gamma, inf, sqrt

import numpy as np
import scipy

from numeth_cli.arrays import Array, Matrix


@dataclass(frozen=True)
class MaternKernel:
    """Smoothness ν = 1/2 gives exp(-d), and ν = ∞ gives exp(-d²/2)."""

    smoothness: float

    def __call__(self, distance: Array) -> Array:
        nu = self.smoothness
        if nu == inf:
            return np.exp(-distance * distance / 2)
        r = sqrt(2 * nu) * distance
        if nu in (0.5, 1.5, 2.5):
            return np.polyval([1 / 3, 1, 1][2 - int(nu) :], r) * np.exp(-r)
        r = np.maximum(r, 1e-14)
        return 2 ** (1 - nu) / gamma(nu) * r**nu * scipy.special.kv(nu, r)

    @property
    def cutoff(self) -> float:
        """A distance beyond which the correlation is negligible."""
        return 5 + 15 / sqrt(2 * self.smoothness)

    def to_frequencies(self, u: Matrix) -> Matrix:
        """Map `u` (n, d + 1) in the unit cube to the spectral density, a Student vector with 2ν."""
        dimension, nu = u.shape[1] - 1, self.smoothness
        if nu == inf:
            squared_radius = scipy.special.chdtri(dimension, 1 - u[:, 0])
        else:
            squared_radius = dimension * scipy.special.fdtri(dimension, 2 * nu, u[:, 0])
        directions = scipy.special.ndtri(u[:, 1:])
        return directions * (np.sqrt(squared_radius) / np.linalg.norm(directions, axis=1))[:, None]
