"""Distributions from an unnormalised density, sampled by numerical inversion or rejection."""

from collections.abc import Callable
from functools import cached_property
from math import inf, isfinite, nan, sqrt

import numpy as np

from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    ParameterError,
    require_condition,
    require_range,
)
from numeth_cli.arrays import Array, Matrix, Vector

Density = Callable[[Array], Array]
DensityBound = Callable[[Vector, Vector], Array]  # An upper bound between left and right edges.

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_MAX_ABSCISSA = 1e30  # Replaces an infinite bound.
_MIN_TAIL_MASS = 1e-60  # A tail with less probability is left out of the table.
_TOLERANCE = 1e-11
_MAX_CELLS = 1_000_000
_MAX_UNRESOLVED_MASS = 1e-9  # Relative to the total, in one cell.
_MAX_BISECTIONS = 60
_MAX_CELLS_PER_BISECTION = 2000
_PEAK_MARGIN = 1.1  # A cell is bisected if its bound exceeds its midpoint density by this factor.
_ENVELOPE_MARGIN = 1.001  # Covers a maximum between grid points.
_MIN_ACCEPTANCE_RATE = 1e-3
_INTEGRAL_TOLERANCE, _MOMENT_TOLERANCE = 1e-4, 1e-3  # The fraction allowed in extreme cells.


class Tabulated(Distribution):
    """The density is linear in each cell of an adaptive grid, and each cell has its exact mass."""

    def __init__(
        self,
        density: Density,
        low: float = -inf,
        high: float = inf,
        *,
        bound: DensityBound | None = None,
    ) -> None:
        require_range(low, high)
        self._density, self._low, self._high = density, low, high
        grid = _build_initial_grid(low, high)
        grid = self._resolve_peaks(grid, bound) if bound else grid
        self._edges = self._refine_grid(self._trim_tails(grid))
        self._points, masses = self._integrate_cells(self._edges[:-1], self._edges[1:])
        self._total_mass = float(masses.sum())
        self._weights = masses / self._total_mass
        self._masses = self._weights.sum(axis=1)
        self._widths = np.diff(self._edges)
        # The slope matches the cell's centroid, clipped to keep the density non-negative.
        self._slopes = np.clip(3 * self._weights @ _NODES / np.maximum(self._masses, 1e-300), -1, 1)
        self._edge_cdf = np.concatenate([[0.0], np.cumsum(self._masses)])
        self._tail_masses = np.concatenate([[0.0], np.cumsum(self._masses[::-1])])
        require_condition(
            self._is_convergent(np.ones_like(self._points), _INTEGRAL_TOLERANCE),
            "the pdf has no finite integral: bound it with low and high, or correct the formula",
        )

    @property
    def support(self) -> tuple[float, float]:
        return self._low, self._high

    def log_pdf(self, x: Array) -> Array:
        return self._restrict_to_support(
            x, lambda x: np.log(self._evaluate_density(x) / self._total_mass)
        )

    def cdf(self, x: Array) -> Array:
        cell = self._locate_cell(x)
        t = np.clip((x - self._edges[cell]) / self._widths[cell], 0, 1)
        return self._edge_cdf[cell] + self._masses[cell] * t * (1 - self._slopes[cell] * (1 - t))

    def sf(self, x: Array) -> Array:
        cell = self._locate_cell(x)
        t = np.clip((self._edges[cell + 1] - x) / self._widths[cell], 0, 1)
        return self._tail_masses[-2 - cell] + self._masses[cell] * t * (
            1 + self._slopes[cell] * (1 - t)
        )

    def ppf(self, u: Array) -> Array:
        cell = np.searchsorted(self._edge_cdf[1:-1], u)
        t = _invert_cell_cdf(u - self._edge_cdf[cell], self._masses[cell], self._slopes[cell])
        return self._edges[cell] + self._widths[cell] * t

    def isf(self, q: Array) -> Array:
        count = np.searchsorted(self._tail_masses[1:-1], q)
        cell = self._masses.size - 1 - count
        t = _invert_cell_cdf(q - self._tail_masses[count], self._masses[cell], -self._slopes[cell])
        return self._edges[cell + 1] - self._widths[cell] * t

    def build_quadrature(self) -> tuple[Vector, Vector]:
        return self._points.ravel(), self._weights.ravel()

    @cached_property
    def _mean_std_entropy(self) -> tuple[float, float, float]:
        entropy = -self.compute_expectation(self.log_pdf)
        if not self._is_convergent(np.abs(self._points), _MOMENT_TOLERANCE):
            return nan, inf, entropy
        mean = self.compute_expectation(lambda x: x)
        if not self._is_convergent((self._points - mean) ** 2, _MOMENT_TOLERANCE):
            return mean, inf, entropy
        return mean, sqrt(self.compute_expectation(lambda x: (x - mean) ** 2)), entropy

    def _is_convergent(self, values: Matrix, tolerance: float) -> bool:
        """Whether the far tails and poles contribute at most `tolerance` of E[values]."""
        parts = (values * self._weights).sum(axis=1)
        size = np.abs(self._edges[:-1])
        extreme = (size > _MAX_ABSCISSA / 10) | (self._widths < np.maximum(1e-14 * size, 1e-58))
        return bool(parts[extreme].sum() <= tolerance * parts.sum())

    def _locate_cell(self, x: Array) -> Array:
        return np.searchsorted(self._edges[1:-1], x, side="right")

    @np.errstate(all="ignore")
    def _evaluate_density(self, x: Array) -> Array:
        return np.broadcast_to(np.asarray(self._density(x), dtype=float), x.shape)

    def _integrate_cells(self, left: Vector, right: Vector) -> tuple[Matrix, Matrix]:
        """Each cell's Gauss points and the mass at each."""
        half_width = (right - left)[:, None] / 2
        points = left[:, None] + half_width * (1 + _NODES)
        values = self._evaluate_density(points)
        # Rounding can put a point on a pole, or on an end where the formula is undefined.
        on_edge = half_width < 1e-13 * np.abs(points)
        values = np.where(on_edge & ~np.isfinite(values), 0.0, values)
        invalid = ~np.isfinite(values) | (values < -1e-12 * np.abs(values).max(initial=0))
        if invalid.any():
            index = np.abs(points[invalid]).argmin()
            raise ParameterError(
                f"the pdf is {values[invalid][index]:.3g} at x = {points[invalid][index]:.6g}, but "
                "must be finite and not negative: correct the formula or set low and high"
            )
        return points, np.maximum(values, 0) * half_width * _WEIGHTS

    @np.errstate(all="ignore")
    def _resolve_peaks(self, edges: Vector, bound: DensityBound) -> Vector:
        """Branch and bound: bisect each cell where `bound` allows a peak that its centre misses."""
        left, right, edge_arrays, total = edges[:-1], edges[1:], [edges], 0.0
        for _ in range(_MAX_BISECTIONS):
            midpoint, width = (left + right) / 2, right - left
            sampled = np.nan_to_num(self._evaluate_density(midpoint), posinf=0, neginf=0)
            total = max(total, float(sampled @ width))
            excess = np.nan_to_num((bound(left, right) - _PEAK_MARGIN * sampled) * width, posinf=0)
            split = np.flatnonzero(excess > _MAX_UNRESOLVED_MASS * total)
            split = split[np.argsort(-excess[split])[:_MAX_CELLS_PER_BISECTION]]
            if not split.size:
                break
            edge_arrays.append(midpoint[split])
            left, right = np.r_[left[split], midpoint[split]], np.r_[midpoint[split], right[split]]
        return np.unique(np.concatenate(edge_arrays))

    def _trim_tails(self, edges: Vector) -> Vector:
        """Drop the negligible tails, where formulas such as x^20 exp(-x) may overflow."""
        with np.errstate(all="ignore"):
            masses = np.abs(self._evaluate_density((edges[:-1] + edges[1:]) / 2)) * np.diff(edges)
        max_mass = masses[np.isfinite(masses)].max(initial=0)
        require_condition(
            max_mass > 0,
            "the pdf is zero or undefined wherever it was tried: "
            "set low and high close around its peak",
        )
        kept = np.flatnonzero((masses > _MIN_TAIL_MASS * max_mass) & np.isfinite(masses))
        return edges[max(kept[0] - 1, 0) : kept[-1] + 3]

    def _refine_grid(self, edges: Vector) -> Vector:
        """Bisect cells until a linear density reproduces their mass and edge values."""
        left, right = edges[:-1], edges[1:]
        total, edge_arrays = self._integrate_cells(left, right)[1].sum(), [edges]
        while left.size and sum(map(len, edge_arrays)) < _MAX_CELLS:
            quarter = left + (right - left) / 4
            cell_masses = self._integrate_cells(left, right)[1]
            quarter_masses = self._integrate_cells(left, quarter)[1]
            t = (quarter - left) / (right - left)  # Not exactly 1/4 in very narrow cells.
            linear = t * cell_masses.sum(axis=1) - 3 * t * (1 - t) * (cell_masses @ _NODES)
            # Gauss points miss a jump close to an edge; the edge's own value shows it.
            edge_values = np.nan_to_num(
                self._evaluate_density(np.array([left, right])), posinf=0, neginf=0
            )
            trapezoid = edge_values.mean(axis=0) * (right - left) - cell_masses.sum(axis=1)
            error = np.maximum(np.abs(quarter_masses.sum(axis=1) - linear), np.abs(trapezoid) / 20)
            midpoint = (left + right) / 2
            split = (error > _TOLERANCE * total) & (left < midpoint) & (midpoint < right)
            split &= right - left > 1e-60
            edge_arrays.append(midpoint[split])
            left, right = np.r_[left[split], midpoint[split]], np.r_[midpoint[split], right[split]]
        require_condition(
            not left.size, "the pdf varies too fast, or has no finite integral: narrow its range"
        )
        return np.unique(np.concatenate(edge_arrays))


class RejectionSampled(Tabulated):
    """Rejection sampling with a uniform envelope. The CDF and quantiles use the table."""

    def __init__(
        self, density: Density, low: float, high: float, *, bound: DensityBound | None = None
    ) -> None:
        require_condition(
            isfinite(high - low), "rejection sampling needs low and high; inversion needs neither"
        )
        super().__init__(density, low, high, bound=bound)
        self._envelope = _ENVELOPE_MARGIN * float(self._evaluate_density(self._points).max())
        self.acceptance_rate = self._total_mass / (self._envelope * (high - low))
        require_condition(
            self.acceptance_rate >= _MIN_ACCEPTANCE_RATE,
            f"rejection sampling would accept only {self.acceptance_rate:.2g} of its draws: "
            "use `sampling: inversion`",
        )

    def sample(self, rng: np.random.Generator, n: int) -> Vector:
        accepted, remaining = [np.empty(0)], n
        while remaining > 0:
            count = min(int(1.05 * remaining / self.acceptance_rate) + 16, 1 << 17)
            x = rng.uniform(self._low, self._high, count)
            accepted.append(x[rng.random(count) * self._envelope < self._evaluate_density(x)])
            remaining -= accepted[-1].size
        return np.concatenate(accepted)[:n]


def _build_initial_grid(low: float, high: float) -> Vector:
    """Return edges spaced geometrically from zero and from each finite bound."""
    steps = np.geomspace(1 / _MAX_ABSCISSA, _MAX_ABSCISSA, 2401 if isfinite(high - low) else 60001)
    parts = [-steps, np.zeros(1), steps]
    parts += [end + sign * np.r_[0, steps] for end, sign in ((low, 1), (high, -1)) if isfinite(end)]
    if isfinite(high - low):
        parts.append(np.linspace(low, high, 8193))
    grid = np.unique(np.concatenate(parts))
    return grid[(grid >= low) & (grid <= high)]


def _invert_cell_cdf(mass: Array, cell_mass: Array, slope: Array) -> Array:
    """The t in [0, 1] that solves t (1 - slope (1 - t)) = mass/cell_mass."""
    fraction = np.clip(mass / np.maximum(cell_mass, 1e-300), 1e-300, 1)
    root = np.sqrt(np.maximum((1 - slope) ** 2 + 4 * slope * fraction, 0))
    return 2 * fraction / (1 - slope + root)
