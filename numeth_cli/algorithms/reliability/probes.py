"""Widely spread points of standard normal space, at which to look for further failures."""

import numpy as np
from numpy.linalg import norm
from scipy.special import chdtr, ndtri

from numeth_cli.algorithms.probability.sequences import Sobol
from numeth_cli.arrays import Matrix

# Above this dimension a few hundred points cannot fill a ball, and few lie far along any one axis.
_MAX_SPACE_FILLING_DIMENSION = 4
_MIN_SPACE_FILLING_COUNT = 100
_BALL_FRACTION, _BALL_MARGIN, _SHELL_WIDTH = 0.75, 0.5, 4
# Normal probes have the std at which the ball's radius is this z-score, and at least the minimum.
_PROBE_Z_SCORE, _MIN_PROBE_STD, _CLIP_MARGIN = 1.5, 1.5, 3


class ProbeSampler:
    def __init__(self, dimension: int, rng: np.random.Generator) -> None:
        self._dimension, self._rng = dimension, rng
        self._sequence = (
            Sobol(dimension, rng) if dimension <= _MAX_SPACE_FILLING_DIMENSION else None
        )
        self._sequence_index = 0

    def sample_scaled_normal(self, count: int, scale: float, bound: float) -> Matrix:
        """Return antithetic pairs from N(0, scale² I), clipped to ±`bound`."""
        half = scale * self._rng.standard_normal((count // 2, self._dimension))
        return np.clip(np.vstack([half, -half]), -bound, bound)

    def sample_ball(self, count: int, distance: float) -> Matrix:
        """Return probes for failure regions about as probable as one at `distance`.

        In low dimension most fill a ball, and the rest a shell around it. Successive calls continue
        one Sobol' sequence, so that a small region is seldom missed.
        """
        radius = distance + _BALL_MARGIN
        if self._sequence is None or count < _MIN_SPACE_FILLING_COUNT:
            std = max(_MIN_PROBE_STD, radius / _PROBE_Z_SCORE)
            return self.sample_scaled_normal(count, std, distance + _CLIP_MARGIN)
        z = ndtri(self._sequence.generate_points(self._sequence_index, count))
        self._sequence_index += count
        lengths = norm(z, axis=1, keepdims=True)
        ranks = chdtr(self._dimension, lengths**2)
        radii = radius * np.minimum(ranks / _BALL_FRACTION, 1) ** (1 / self._dimension)
        radii += np.interp(ranks, [_BALL_FRACTION, 1], [0, _SHELL_WIDTH])
        return z * radii / lengths
