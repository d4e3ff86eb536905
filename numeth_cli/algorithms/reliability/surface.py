"""The limit state as a surface: its tangent planes, and tolerances that suit its noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.linalg import norm

from numeth_cli.algorithms.numerics.derivatives import FiniteDifferences
from numeth_cli.algorithms.numerics.noise import MAX_RELATIVE_NOISE, estimate_line_noise
from numeth_cli.arrays import Array, Matrix, Vector

MAX_DISTANCE = 37.0  # Φ(-37) is about the smallest probability that a double can represent.
# Tolerances on a design point's distance from the surface, and from the line of its normal.
_MIN_DISTANCE_TOLERANCE, _MAX_DISTANCE_TOLERANCE, _DISTANCE_NOISE_FACTOR = 1e-6, 3e-3, 10
_MIN_ALIGNMENT_TOLERANCE, _ALIGNMENT_NOISE_FACTOR = 1e-4, 30
_COARSE_DISTANCE_TOLERANCE, _COARSE_ALIGNMENT_TOLERANCE = 2e-3, 0.1
_MAX_COARSE_FORWARD_NOISE = 1e-5  # Up to this, a coarse search uses forward differences.
# For noise beyond measurement. A coarse search's alignment tolerance is per input.
_NOISY_STEP, _NOISY_DISTANCE_TOLERANCE = 0.5, 0.03
_NOISY_ALIGNMENT_TOLERANCE, _NOISY_INPUT_TOLERANCE = 0.3, 0.2
_MIN_MATCH_RADIUS, _MAX_MATCH_RADIUS = 0.2, 2.0
_PLATEAU_OFFSET = 0.01
_BISECTION_COUNT = 5


@dataclass(frozen=True)
class DesignPoint:
    """A point of the limit state that is locally nearest to the origin.

    Near it, the far side of the limit state is {u: normals @ u >= offsets}. That is one
    half-space, or several at a corner, as in a parallel system.
    """

    u: Vector
    normals: Matrix
    offsets: Vector

    @property
    def distance(self) -> float:
        return float(norm(self.u))

    @property
    def is_corner(self) -> bool:
        return self.offsets.size > 1

    @property
    def direction(self) -> Vector:
        return self.u / self.distance if self.is_corner and self.u.any() else self.normals[0]

    def compute_signed_distance(self, points: Matrix) -> Vector:
        """Return the distance of each point to the furthest plane, negative beyond them all."""
        return np.max(self.offsets - points @ self.normals.T, axis=1)

    def contains_points(self, points: Matrix, tolerance: float = 0.0) -> Array:
        return self.compute_signed_distance(points) <= tolerance


class LimitStateSurface:
    """h(u) = 0, where h is positive at the origin, with steps and tolerances that suit h near u.

    `coarse` tolerances suffice to centre a proposal, and take fewer calls.
    """

    def __init__(
        self, h: Callable[[Matrix], Vector], u: Vector, value: float, *, coarse: bool
    ) -> None:
        self.h = h

        def evaluate_column(points: Matrix) -> Matrix:
            return h(points)[:, None]

        outwards = np.where(u < 0, -1.0, 1.0)
        noise = estimate_line_noise(evaluate_column, u, np.array([value]), outwards)
        self.differences = FiniteDifferences(evaluate_column, 1.0, precision=noise)
        self.step = noise ** (1 / 3 if self.differences.is_central else 1 / 2)
        distance = min(_DISTANCE_NOISE_FACTOR * noise, _MAX_DISTANCE_TOLERANCE)
        alignment = _ALIGNMENT_NOISE_FACTOR * noise ** (2 / 3)
        if noise >= MAX_RELATIVE_NOISE:
            self.step = self.differences.step = _NOISY_STEP
            distance, alignment = _NOISY_DISTANCE_TOLERANCE, _NOISY_ALIGNMENT_TOLERANCE
            if coarse:
                alignment = _NOISY_INPUT_TOLERANCE * sqrt(u.size)
        elif coarse and noise < _MAX_COARSE_FORWARD_NOISE:
            self.differences.scheme = "forward"
        self.distance_tolerance = max(
            distance, _COARSE_DISTANCE_TOLERANCE if coarse else _MIN_DISTANCE_TOLERANCE
        )
        self.alignment_tolerance = max(
            alignment, _COARSE_ALIGNMENT_TOLERANCE if coarse else _MIN_ALIGNMENT_TOLERANCE
        )

    def __call__(self, u: Vector) -> float:
        return float(self.h(u[None])[0])

    def compute_gradient(
        self, u: Vector, value: float, towards: Vector | None = None
    ) -> Vector | None:
        """Return the gradient of h at `u`, or None if it is zero or not finite."""
        if not np.isfinite(value):
            return None
        gradient = self.differences.estimate_jacobian(u, np.array([value])).jacobian[0]
        if towards is not None and not gradient.any():
            # The surface may be the edge of a plateau, so differentiate just outside it.
            u = u + _PLATEAU_OFFSET * (towards - u)
            gradient = self.differences.estimate_jacobian(u).jacobian[0]
        return gradient if 0 < norm(gradient) < np.inf else None

    def find_matching_point(
        self, u: Vector, direction: Vector, known: Sequence[DesignPoint]
    ) -> DesignPoint | None:
        """Return the point of `known` that is within tolerance of `u` and faces the same way."""
        radius = min(max(_MIN_MATCH_RADIUS, 3 * self.alignment_tolerance), _MAX_MATCH_RADIUS)
        matches = (p for p in known if norm(p.u - u) < radius and p.direction @ direction > 0)
        return next(matches, None)


def bracket_limit_state(
    h: Callable[[Matrix], Vector], safe: Vector, beyond: Vector
) -> tuple[Vector, Vector]:
    """Bisect the segment from `safe` to `beyond`, and return a shorter bracket of h = 0."""
    for _ in range(_BISECTION_COUNT):
        middle = (safe + beyond) / 2
        safe, beyond = (safe, middle) if h(middle[None])[0] <= 0 else (middle, beyond)
    return safe, beyond
