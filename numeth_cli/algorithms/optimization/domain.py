"""The search domain: a box of continuous, integer and categorical variables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from numeth_cli.arrays import Array, Matrix, Vector

_MAX_FINITE_WIDTH = 1e15  # Wider bounds, such as ±1e20, conventionally mean unbounded.


@dataclass(frozen=True)
class Domain:
    """Arrays of shape (d,). Bounds may be infinite, `start` NaN; a category is coded by index."""

    low: Vector
    high: Vector
    start: Vector
    is_integer: Array
    is_categorical: Array

    @classmethod
    def from_bounds(cls, low: Vector, high: Vector, start: Vector) -> Self:
        all_false = np.zeros(len(start), dtype=bool)
        return cls(low, high, start, all_false, all_false)

    @property
    def dimension(self) -> int:
        return self.low.size

    @cached_property
    def is_free(self) -> Array:
        """Mask of the continuous variables with low < high."""
        return (self.low < self.high) & ~self.is_integer

    @cached_property
    def is_bounded(self) -> Array:
        return np.isfinite(self.low) & np.isfinite(self.high)

    @property
    def combination_count(self) -> float:
        """The number of combinations of the integer variables."""
        with np.errstate(over="ignore"):
            return float(np.prod((self.high - self.low + 1)[self.is_integer]))

    @cached_property
    def initial_point(self) -> Vector:
        """`start`, with the midpoint of the bounds in place of NaN."""
        x = self.start.copy()
        is_missing = np.isnan(x)
        x[is_missing] = (self.low[is_missing] + self.high[is_missing]) / 2
        return np.where(self.is_integer, np.floor(x), x)

    @cached_property
    def typical_scale(self) -> Vector:
        """An initial estimate of each variable's scale, from its start and bounds."""
        width, size = self.high - self.low, np.abs(self.initial_point)
        tenth_width = np.where(width < _MAX_FINITE_WIDTH, width / 10, 0.0)
        scale_at_zero = np.where(tenth_width > 0, tenth_width, 1)
        scale = np.where(size > 0, np.clip(tenth_width, size, 10 * size), scale_at_zero)
        return np.where(width > 0, np.minimum(scale, width), 1.0)

    @cached_property
    def sampling_bounds(self) -> tuple[Vector, Vector]:
        """The bounds, with infinite ones replaced by an interval around the start."""
        half_width = 3 * self.typical_scale
        half_width = np.where(self.is_integer, np.ceil(half_width), half_width)
        return (
            np.where(np.isfinite(self.low), self.low, self.initial_point - half_width),
            np.where(np.isfinite(self.high), self.high, self.initial_point + half_width),
        )

    def from_unit(self, u: Matrix) -> Matrix:
        """Map the unit cube to the box, with equal probability for each integer."""
        low, high = self.sampling_bounds
        x = low + u * (high - low + self.is_integer)
        x = np.clip(np.where(self.is_integer, np.floor(x), x), low, high)
        # An inexact round trip of the start would cost a second evaluation.
        return np.where(u == self._unit_start, self.initial_point, x)

    @cached_property
    def _unit_start(self) -> Vector:
        return self.to_unit(self.initial_point)

    def to_unit(self, x: Matrix) -> Matrix:
        low, high = self.sampling_bounds
        width = high - low + self.is_integer
        return (x - low + self.is_integer / 2) / np.where(width > 0, width, 1.0)
