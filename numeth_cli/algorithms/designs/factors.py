"""A factor: one column of a table of runs, with its range, scale and levels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.arrays import Array, Matrix, Vector


@dataclass(frozen=True)
class Factor:
    """A run matrix holds numeric factors in natural units and categorical ones as level indices."""

    name: str
    low: float
    high: float
    log: bool = False
    integer: bool = False
    levels: tuple[float | str, ...] = ()
    step: float | None = None
    """The spacing of the settable values, counted from `low`."""

    @classmethod
    def from_levels(cls, name: str, levels: tuple[float | str, ...]) -> Factor:
        if any(isinstance(level, str) for level in levels):
            return cls(name, 0.0, len(levels) - 1.0, levels=levels)
        return cls(name, float(min(levels)), float(max(levels)), levels=levels)

    @cached_property
    def categorical(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    @property
    def continuous(self) -> bool:
        return not (self.levels or self.integer or self.step)

    @property
    def symbol(self) -> str:
        """The factor's name in a polynomial term."""
        return f"log({self.name})" if self.log else self.name

    @cached_property
    def center(self) -> float:
        return float(self.apply_scale(np.array([self.low, self.high])).mean())

    @cached_property
    def half_range(self) -> float:
        low, high = self.apply_scale(np.array([self.low, self.high]))
        return float(high - low) / 2 or 1.0

    def apply_scale(self, x: Array) -> Array:
        return np.log(x) if self.log else x

    def to_coded(self, x: Array) -> Array:
        """-1 at `low` and +1 at `high`, linear in between on the factor's scale."""
        return (self.apply_scale(x) - self.center) / self.half_range

    def to_natural(self, coded: Array) -> Array:
        """Invert `to_coded`, exactly at the bounds."""
        x = self.center + self.half_range * coded
        x = np.exp(x) if self.log else x
        x = np.where(np.abs(coded) < 1, np.clip(x, self.low, self.high), x)
        return np.where(coded == -1, self.low, np.where(coded == 1, self.high, x))

    def list_settings(self, count: int) -> Vector:
        """The listed levels, or else up to `count` evenly spaced values from `low` to `high`."""
        if self.categorical:
            return np.arange(len(self.levels), dtype=float)
        if self.levels:
            return np.array(self.levels, dtype=float)
        return np.unique(self.round_settings(self.to_natural(np.linspace(-1, 1, count))))

    def round_settings(self, x: Vector) -> Vector:
        """Round to integers or to `step`, and remove round-off error."""
        if self.integer:
            return np.floor(x + 0.5)
        if self.step:
            # Ties go towards the centre, so that a symmetric design stays symmetric.
            offset = 1e-9 * np.sign((self.low + self.high) / 2 - x)
            grid = self.low + self.step * np.floor((x - self.low) / self.step + 0.5 + offset)
            x = np.where(self.log & (grid < 1e-9 * self.step), grid + self.step, grid)
        values, inverse = np.unique(x, return_inverse=True)
        if not self.log:
            values = np.where(np.abs(values) < 1e-13 * self.half_range, 0.0, values)
        rounded = np.array([float(f"{value:.14g}") for value in values])[inverse]
        # Far from zero, the last digits may be all that distinguishes two settings.
        needs_full_precision = np.abs(rounded - x) > 1e-9 * (self.high - self.low)
        return np.where((x == self.low) | (x == self.high) | needs_full_precision, x, rounded)

    def encode(self, values: Array) -> Vector:
        """Map categorical labels to level indices, with NaN for an unknown label."""
        if not self.categorical:
            return np.asarray(values, dtype=float)
        index = {format_level(level): float(i) for i, level in enumerate(self.levels)}
        distinct, inverse = np.unique(values, return_inverse=True)
        return np.array([index.get(format_level(v), np.nan) for v in distinct.tolist()])[inverse]

    def decode(self, x: Vector) -> Array:
        if not self.categorical:
            return x
        return np.array([format_level(level) for level in self.levels])[x.astype(int)]

    def decode_value(self, x: float) -> float | str:
        """Return the label, integer or float that the encoded `x` represents."""
        if self.categorical:
            return self.levels[int(x)]
        return int(x) if self.integer and x == int(x) else float(x)

    def to_data(self) -> dict[str, Any]:
        data = asdict(self) | {"levels": list(self.levels)}
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Factor:
        fields: dict[str, Any] = data | {"levels": tuple(data["levels"])}
        return cls(**fields)


def format_level(level: float | str) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"


def to_coded_runs(factors: Sequence[Factor], x: Matrix) -> Matrix:
    return np.column_stack([f.to_coded(column) for f, column in zip(factors, x.T, strict=True)])
