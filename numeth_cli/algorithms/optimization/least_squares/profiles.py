"""Starting points for a multimodal sum of squares, from a scan of each nonlinear parameter.

Linear parameters are eliminated at every grid point by variable projection: Golub and Pereyra
(1973). For a frequency the profile is the least-squares periodogram; for a peak, a matched filter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numeth_cli.arrays import Array, Indices, Matrix, Vector

_MIN_COSINE = 0.5  # Between successive chords of a resolved residual curve.
_MIN_BEND_COUNT = 6  # A curve with fewer bends has too few minima to need a profile.
_MAX_DEPTH = 12
_BATCH_COUNT = 32
_MINIMA_PER_PROFILE = 2
_GRID_SIZE_RANGE = 8, 80  # Of the initial grid, on each side of the start.
_ALIAS_DEPTH_FRACTION = 0.25  # Aliases differ in cost only through the grid's resolution.
_PLANARITY_TOLERANCE = 3e-3


@dataclass(frozen=True)
class ProfileScan:
    starts: list[Vector]
    is_linear: Array  # For each parameter: whether it is a coefficient or a phase.
    is_multimodal: Array  # For each parameter: whether its residual curve bends many times.


@dataclass(frozen=True)
class ProfileScanner:
    residuals: Callable[[Matrix], Matrix]  # Shape (points, parameters) to (points, rows).
    start: Vector  # The grids surround it.
    low: Vector
    high: Vector
    scale: Vector
    noise: float  # The norm of a change in the residuals that rounding could cause.
    max_points: int  # In one parameter's grid.

    def find_starts(self, center: Vector) -> ProfileScan:
        """Scan each parameter with the others fixed at `center` (p,)."""
        is_linear = np.zeros(center.size, dtype=bool)
        grids = {}
        for index in range(center.size):
            grid = self._build_grid(index)
            curve = self._evaluate(center, index, grid)
            is_linear[index] = self._is_planar(curve)
            if not is_linear[index]:
                grids[index] = grid, curve
        scan = ProfileScan([], is_linear, np.zeros_like(is_linear))
        for index, coarse in grids.items():
            grid, curve, bend_count = self._refine_grid(center, index, *coarse)
            if bend_count >= _MIN_BEND_COUNT:
                scan.is_multimodal[index] = True
                costs = self._compute_profile(center, index, grid, curve, is_linear)
                values = self._select_global_minima(index, grid, costs)
            else:
                values = self._find_adjacent_minima(center, index, is_linear)
            scan.starts.extend(_build_scan_points(center, index, values))
        return scan

    def _select_global_minima(self, index: int, grid: Vector, costs: Vector) -> Vector:
        """The lowest local minima, after the nearest to `start` that may be their aliases."""
        if not (minima := _find_local_minima(costs)).size:
            return grid[minima]
        min_cost, median_cost = costs[minima[0]], np.median(costs[np.isfinite(costs)])
        max_cost = min_cost + _ALIAS_DEPTH_FRACTION * max(median_cost - min_cost, 0)
        aliases = grid[minima[costs[minima] <= max_cost]]
        start = self.start[index]
        nearest = aliases[np.argsort(measure_log_distance(aliases, start, self.scale[index]))[:2]]
        values = [*nearest, *grid[minima[:_MINIMA_PER_PROFILE]]]
        if nearest[0] * start < 0:  # The grid may have missed the mirror image.
            values.append(np.clip(-nearest[0], self.low[index], self.high[index]))
        return np.array(list(dict.fromkeys(values)))

    def _find_adjacent_minima(self, center: Vector, index: int, is_linear: Array) -> Vector:
        """Return shallow minima near `center`, as a breakpoint has between data points."""
        size = max(abs(center[index]), self.scale[index])
        offsets = size * np.geomspace(1e-4, 1, self._grid_size)
        grid = center[index] + np.concatenate([-offsets, [0], offsets])
        grid = np.unique(grid.clip(self.low[index], self.high[index]))
        curve = self._evaluate(center, index, grid)
        minima = _find_local_minima(self._compute_profile(center, index, grid, curve, is_linear))
        values = grid[minima[:_MINIMA_PER_PROFILE]]
        return values[values != center[index]]

    @property
    def _grid_size(self) -> int:
        return int(np.clip(self.max_points // _BATCH_COUNT, *_GRID_SIZE_RANGE))

    def _evaluate(self, center: Vector, index: int, values: Vector) -> Matrix:
        return self.residuals(_build_scan_points(center, index, values))

    def _build_grid(self, index: int) -> Vector:
        """Geometric offsets from `start`, and uniform steps between finite bounds."""
        low, high = self.low[index], self.high[index]
        count = self._grid_size
        offsets = self.scale[index] * np.geomspace(1e-5, 1e6 if count > 32 else 30, count)
        grid = self.start[index] + np.concatenate([-offsets, [0], offsets])
        if np.isfinite(high - low):
            grid = np.append(grid, np.linspace(low, high, count))
        return np.unique(grid.clip(low, high))

    def _is_planar(self, curve: Matrix) -> bool:
        """Whether the residuals stay in a plane, as for a coefficient or a phase."""
        if not np.isfinite(curve).all():
            return False
        chords = np.diff(curve, axis=0)
        lengths = np.linalg.norm(chords, axis=1)
        is_significant = lengths > 1e3 * self.noise
        if is_significant.sum() < 4:  # A narrow peak that leaves the data gives few chords.
            return False
        values = np.linalg.svdvals(chords[is_significant] / lengths[is_significant, None])
        return bool(values[2:].sum() < _PLANARITY_TOLERANCE * values[0])

    def _refine_grid(
        self, center: Vector, index: int, grid: Vector, curve: Matrix
    ) -> tuple[Vector, Matrix, int]:
        """Bisect the intervals where `curve` bends, near and coarse ones first; count the bends."""
        values, rows = list(grid), list(curve)
        pending = [(left, left + 1, 0) for left in range(len(grid) - 1)]
        batch_size, bend_count = max(8, self.max_points // _BATCH_COUNT), 0
        while pending and len(values) < self.max_points:
            pending.sort(key=lambda item: abs(values[item[0]] - self.start[index]) * 2 ** item[2])
            batch, pending = pending[:batch_size], pending[batch_size:]
            midpoints = np.array([(values[left] + values[right]) / 2 for left, right, _ in batch])
            middle = self._evaluate(center, index, midpoints)
            first = middle - [rows[left] for left, _, _ in batch]
            second = [rows[right] for _, right, _ in batch] - middle
            lengths = np.linalg.norm([first, second], axis=2)
            is_bent = np.vecdot(first, second) < _MIN_COSINE * lengths.prod(axis=0)
            # One flat half leaves the angle undefined, so the other half is unresolved.
            is_bent |= lengths.min(axis=0) <= self.noise
            is_bent &= lengths.max(axis=0) > 100 * self.noise
            for offset in np.flatnonzero(is_bent).tolist():
                (left, right, depth), mid = batch[offset], len(values) + offset
                if depth < _MAX_DEPTH:
                    pending += [(left, mid, depth + 1), (mid, right, depth + 1)]
            bend_count += int(is_bent.sum())
            values.extend(midpoints)
            rows.extend(middle)
        order = np.argsort(values)
        return np.array(values)[order], np.array(rows)[order], bend_count

    def _compute_profile(
        self, center: Vector, index: int, grid: Vector, curve: Matrix, is_linear: Array
    ) -> Vector:
        """The sum of squares at each grid point, after projecting out the linear parameters."""
        far_bounds = np.where(self.high - center > center - self.low, self.high, self.low)
        size = np.maximum(np.abs(center), self.scale)
        steps = np.diag(np.clip((far_bounds - center) / 2, -size, size))
        basis: list[Array] = []
        remainder = curve
        for step in steps[is_linear]:
            column = self._evaluate(center + step, index, grid) - curve
            for unit in basis:
                column -= np.vecdot(column, unit)[:, None] * unit
            length = np.linalg.norm(column, axis=1, keepdims=True)
            basis.append(unit := np.where(length > 100 * self.noise, column / length, 0.0))
            remainder = remainder - np.vecdot(remainder, unit)[:, None] * unit
        return np.nan_to_num(np.vecdot(remainder, remainder), nan=np.inf, posinf=np.inf)


def _build_scan_points(center: Vector, index: int, values: Vector) -> Matrix:
    points = np.tile(center, (len(values), 1))
    points[:, index] = values
    return points


def measure_log_distance(x: Array, start: Array | float, scale: Array | float) -> Array:
    """|log(x/start)|, continued through 0: the same for a frequency as for its period."""
    return np.abs(np.arcsinh(1e3 * x / scale) - np.arcsinh(1e3 * start / scale))


def _find_local_minima(costs: Vector) -> Indices:
    """The indices of the local minima of `costs`, lowest first."""
    padded = np.pad(costs, 1, constant_values=np.inf)
    minima = np.flatnonzero((costs < padded[:-2]) & (costs <= padded[2:]))
    return minima[np.argsort(costs[minima], kind="stable")]
