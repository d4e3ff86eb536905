"""The desirability functions of Derringer and Suich (1980)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from numeth_cli.arrays import Matrix, Vector

_ROUND_OFF = 1e-9  # Relative; the settings are rounded after the search.


@dataclass(frozen=True)
class Goal:
    """Desirability is 1 from `best_low` to `best_high`, and falls to 0 at `low` and at `high`.

    A side without a limit has both of its ends infinite.
    """

    low: float
    best_low: float
    best_high: float
    high: float
    exponent: float = 1.0
    importance: float = 1.0

    def compute_margin(self, y: Vector) -> Vector:
        """Return the linear desirability, continued below 0 and above 1."""
        margin = np.full(np.shape(y), np.inf)
        for limit, best, sign in ((self.low, self.best_low, 1), (self.high, self.best_high, -1)):
            if isfinite(limit):
                ramp = sign * (y - limit) / (abs(best - limit) or self.high - self.low)
                is_plain_limit = best == limit
                margin = np.minimum(margin, np.where(is_plain_limit & (ramp >= 0), 1 + ramp, ramp))
        return np.clip(margin, -1e12, 1e12)

    def snap_to_limits(self, y: Vector) -> Vector:
        """Return `y`, with a value that misses a plain limit by round-off moved onto that limit."""
        clipped = np.clip(y, self.low, self.high)
        tolerance = _ROUND_OFF * np.maximum(np.abs(clipped), self.high - self.low)
        return np.where(np.isfinite(tolerance) & (np.abs(y - clipped) <= tolerance), clipped, y)

    def compute_desirability(self, y: Vector) -> Vector:
        return np.clip(self.compute_margin(y), 0, 1) ** self.exponent


def compute_overall_desirability(goals: Sequence[Goal], values: Matrix) -> Vector:
    """Return the weighted geometric mean for `values` (goals, n). A plain limit has no weight."""
    weights = np.array(
        [g.importance * ((g.low, g.high) != (g.best_low, g.best_high)) for g in goals]
    )
    powers = np.where(weights > 0, weights / (weights.sum() or 1), 1)
    individual = [goal.compute_desirability(y) for goal, y in zip(goals, values, strict=True)]
    return np.asarray(np.prod(np.array(individual) ** powers[:, None], axis=0))


def compute_search_score(goals: Sequence[Goal], values: Matrix) -> Vector:
    """Return the overall desirability, with the margins added to slope its plateaus at 0 and 1."""
    margins = np.array([goal.compute_margin(y) for goal, y in zip(goals, values, strict=True)])
    shortfall, surplus = np.minimum(margins, 0).sum(axis=0), np.maximum(margins.min(axis=0) - 1, 0)
    return compute_overall_desirability(goals, values) + np.arcsinh(shortfall + surplus)
