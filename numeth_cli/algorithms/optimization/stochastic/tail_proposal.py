"""A defensive mixture for importance sampling of several tails, in standard normal space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.arrays import Matrix, Vector


@dataclass(frozen=True)
class TailProposal:
    """Equal parts of N(0, I), N(0, `scale`² I), and N(m, I) for each row m of `shifts`."""

    scale: float
    shifts: Matrix

    def draw_samples(
        self, count: int, draw_uniform: Callable[[int], Matrix]
    ) -> tuple[Matrix, Vector]:
        """Return `count` points of the unit cube, and weights with an expectation of one."""
        dimension = self.shifts.shape[1]
        centers = np.vstack([np.zeros((2, dimension)), self.shifts])
        scales = np.where(np.arange(len(centers)) == 1, self.scale, 1.0)
        sizes = np.bincount(np.arange(count) % len(centers), minlength=len(centers))
        normals = scipy.special.ndtri(np.vstack([draw_uniform(size) for size in sizes.tolist()]))
        z = centers.repeat(sizes, axis=0) + scales.repeat(sizes)[:, None] * normals
        squared_radii, density_ratio = (z**2).sum(axis=1), np.zeros(count)
        for center, scale, size in zip(centers, scales, sizes, strict=True):
            exponent = (squared_radii - ((z - center) ** 2).sum(axis=1) / scale**2) / 2
            density_ratio += size / count * np.exp(exponent - dimension * np.log(scale))
        return np.clip(scipy.special.ndtr(z), ALMOST_ZERO, ALMOST_ONE), 1 / density_ratio
