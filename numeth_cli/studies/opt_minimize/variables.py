"""The mapping between design variables and search coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.domain import Domain
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.arrays import Array, Batch, Matrix, Vector


@dataclass(frozen=True)
class DesignVariables:
    """Search coordinates are logarithms of log-scaled variables, and ranks of numeric levels."""

    space: InputSpace

    @cached_property
    def domain(self) -> Domain:
        coordinates = self.space.coordinates
        rows = [_transform_bounds_and_start(c) for c in coordinates]
        low, high, start = np.array(rows, dtype=float).T
        integer = np.array([c.integer or c.levels is not None for c in coordinates])
        return Domain(low, high, start, integer, np.array([c.labelled for c in coordinates]))

    @cached_property
    def is_log_scaled(self) -> Array:
        return np.array([c.log for c in self.space.coordinates]) & ~self.domain.is_integer

    @cached_property
    def input_names(self) -> list[str]:
        return list(dict.fromkeys(c.input for c in self.space.coordinates))

    @cached_property
    def _numeric_levels(self) -> dict[int, Vector]:
        coordinates = enumerate(self.space.coordinates)
        return {j: np.sort(c.levels) for j, c in coordinates if c.levels and not c.labelled}

    def to_natural(self, points: Matrix) -> Matrix:
        """Return points (n, d) in the inputs' units, with categories as level indices."""
        x = points.copy()
        for j in np.flatnonzero(self.is_log_scaled).tolist():
            c, search_values = self.space.coordinates[j], points[:, j]
            x[:, j] = np.exp(search_values)
            if not np.iscomplexobj(x):
                x[search_values <= self.domain.low[j], j] = max(c.low, 0)
                x[search_values >= self.domain.high[j], j] = c.high
        for j, levels in self._numeric_levels.items():
            x[:, j] = levels[points[:, j].real.astype(int)]
        return x

    def differentiate_transform(self, points: Matrix) -> Matrix:
        """Return the derivative of each natural value with respect to its search coordinate."""
        with np.errstate(over="ignore"):
            return np.where(self.is_log_scaled, np.exp(points), 1.0)

    def to_batch(self, points: Matrix) -> dict[str, Array]:
        x = self.to_natural(points)
        if not (np.iscomplexobj(x) and self.domain.is_categorical.any()):
            return self.space.to_batch(x)
        batch = self.space.to_batch(x.real)
        for name in self.input_names:
            columns = self.space.get_columns(name)
            if not self.domain.is_categorical[columns[0]]:
                batch[name] = x[:, columns].T.reshape(batch[name].shape)
        return batch

    def from_batch(self, batch: Batch, *, checks_bounds: bool = True) -> Matrix:
        """Invert `to_batch`, with NaN for a value outside the domain."""
        rows = np.concatenate(
            [np.atleast_2d(batch[name]).astype(object) for name in self.input_names]
        )
        columns = []
        for j, (c, values) in enumerate(zip(self.space.coordinates, rows, strict=True)):
            if c.levels is not None:
                ranks = {level: i for i, level in enumerate(self._numeric_levels.get(j, c.levels))}
                columns.append(np.array([ranks.get(value, np.nan) for value in values]))
                continue
            x = values.astype(float)
            x[checks_bounds & ((x < c.low) | (x > c.high)) | (c.integer & (x % 1 > 0))] = np.nan
            columns.append(np.log(x) if self.is_log_scaled[j] else x)
        return np.column_stack(columns).astype(float)

    def to_table(self, points: Matrix) -> dict[str, Array]:
        """Return one column per variable, with an integer dtype for integer variables."""
        columns = self.space.to_table(self.to_natural(points))
        for c in self.space.coordinates:
            if c.integer and (np.abs(columns[c.name]) < 2**53).all():
                columns[c.name] = columns[c.name].astype(np.int64)
        return columns

    def describe_design(self, x: Vector) -> dict[str, Any]:
        """One design by input name: a number, a label, or a list for a vector."""
        cells = {name: column[0].item() for name, column in self.to_table(x[None]).items()}
        names = self.space.names
        return {
            name: [cells[names[j]] for j in self.space.get_columns(name)]
            if self.space.shapes[name]
            else cells[name]
            for name in self.input_names
        }


def _transform_bounds_and_start(c: Coordinate) -> tuple[float, float, float]:
    start = np.nan if c.start is None else c.start
    if c.levels is not None:
        if c.start is not None and not c.labelled:
            start = int(np.searchsorted(np.sort(c.levels), start))
        return 0, len(c.levels) - 1, start
    if c.integer:
        return np.ceil(c.low), np.floor(c.high), start
    if c.log:
        return np.log(c.low) if c.low > 0 else -np.inf, np.log(c.high), np.log(start)
    return c.low, c.high, start
