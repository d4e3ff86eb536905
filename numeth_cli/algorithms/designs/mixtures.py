"""Factors that sum to a constant: their recognition, their simplex, and the classical designs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.arrays import Array, Matrix, Vector

SUM_TOLERANCE = 0.0201
"""Of the total: the rounding that proportions typed as 0.33 or 0.17 may carry."""
_MAX_SCREENED_ROWS = 2000
_MIN_CONFORMING_SHARE = 0.8
_MAX_ROUNDING_ERROR = 0.15  # Of the components' range, which bounds can make much narrower than 1.
_ROUND_TOTAL_TOLERANCE = 0.002  # Relative distance from a total with two significant digits.


@dataclass(frozen=True)
class Mixture:
    columns: tuple[int, ...]
    total: float

    def is_on_simplex(self, x: Matrix) -> Array:
        parts = x[:, self.columns]
        has_total = np.abs(parts.sum(axis=1) - self.total) <= SUM_TOLERANCE * self.total
        return has_total & (parts.min(axis=1) >= -1e-9 * self.total)

    @np.errstate(divide="ignore", invalid="ignore")
    def normalize_blends(self, x: Matrix) -> Matrix:
        """Scale the components of each row to the total."""
        ratios = x[:, self.columns].sum(axis=1, keepdims=True) / self.total
        x = x.copy()
        x[:, self.columns] /= np.where(np.abs(ratios - 1) < 1e-13, 1, ratios)
        return x

    def get_bounds(self, factors: Sequence[Factor]) -> tuple[Vector, Vector]:
        low, high = np.array([(factors[j].low, factors[j].high) for j in self.columns]).T
        return low, high

    def from_pseudo_components(self, factors: Sequence[Factor], shares: Matrix) -> Matrix:
        """Map `shares` (n, q) of what the lower bounds leave of the total to amounts (n, q)."""
        low = self.get_bounds(factors)[0]
        return low + shares * (self.total - low.sum())

    def to_pseudo_components(self, factors: Sequence[Factor], x: Matrix) -> Matrix:
        low = self.get_bounds(factors)[0]
        return (x[:, self.columns] - low) / (self.total - low.sum())

    def project_blends(self, factors: Sequence[Factor], amounts: Matrix) -> Matrix:
        """Return the nearest blends (n, q) within the bounds, by an equal coded shift."""
        low, high = self.get_bounds(factors)
        width = high - low
        u = (amounts - low) / width
        # The sum is piecewise linear in the shift, with a knot where a component meets a bound.
        knots = np.sort(np.hstack([-u, 1 - u]), axis=1)
        sums = np.clip(u[:, None] + knots[:, :, None], 0, 1) @ width + low.sum()
        rows, i = np.arange(len(u)), np.clip(np.sum(sums < self.total, 1), 1, knots.shape[1] - 1)
        rise = np.maximum(sums[rows, i] - sums[rows, i - 1], 1e-300)
        fraction = np.clip((self.total - sums[rows, i - 1]) / rise, 0, 1)
        shift = knots[rows, i - 1] + fraction * (knots[rows, i] - knots[rows, i - 1])
        return low + width * np.clip(u + shift[:, None], 0, 1)

    def round_amounts(self, factors: Sequence[Factor], amounts: Matrix) -> Matrix:
        """Round blends (n, q) to the components' step by largest remainders, keeping the total."""
        components = [factors[j] for j in self.columns]
        if step := components[0].step or float(components[0].integer):
            low = self.get_bounds(factors)[0]
            units = (amounts - low) / step
            whole = np.floor(units + 1e-9)
            ranks = np.argsort(np.argsort(whole - units, axis=1, kind="stable"), axis=1)
            shortfall = np.rint(np.sum(units - whole, axis=1, keepdims=True))
            amounts = low + step * (whole + (ranks < shortfall))
        pairs = zip(components, amounts.T, strict=True)
        return np.column_stack([factor.round_settings(column) for factor, column in pairs])


def detect_mixture(factors: Sequence[Factor], x: Matrix) -> Mixture | None:
    """Return the non-negative factors that have one sum in nearly all rows of `x`, if any."""
    x = x[:: 1 + len(x) // _MAX_SCREENED_ROWS]
    is_eligible = np.array([not (f.categorical or f.log) for f in factors])
    eligible = np.flatnonzero(is_eligible & (x.min(axis=0) >= 0) & (np.ptp(x, axis=0) > 0))
    if len(eligible) < 2:
        return None
    # The components dominate the direction in which the standardised factors vary least.
    scaled = x[:, eligible] / x[:, eligible].max(axis=0)
    loadings = np.abs(np.linalg.eigh(np.corrcoef(scaled.T))[1][:, 0])
    ranked = eligible[np.argsort(-loadings)]
    subsets = [np.sort(ranked[:count]) for count in range(2, len(ranked) + 1)]
    errors = [_measure_sum_error(x[:, columns]) for columns in subsets]
    if min(errors) > _MAX_ROUNDING_ERROR:
        return None
    # A factor in small units barely changes the sum, so it must lower the error clearly.
    columns = subsets[int(np.argmax(np.array(errors) <= 2 * min(errors)))]
    mixture = Mixture(tuple(columns.tolist()), compute_typical_total(x[:, columns]))
    # Most rows of some two-level fractions have one sum too, so exceptions need more evidence.
    has_blends = mixture.total in (1, 100) and len(np.unique(x[:, columns])) > 3
    if min(errors) > SUM_TOLERANCE:
        is_rounded = has_blends and mixture.is_on_simplex(x).mean() >= _MIN_CONFORMING_SHARE
        return mixture if is_rounded else None
    parts = x[:, columns]
    is_constant = np.ptp(parts.sum(axis=1)) <= 2 * SUM_TOLERANCE * np.ptp(parts, axis=0).max()
    return mixture if has_blends or is_constant else None


def _measure_sum_error(amounts: Matrix) -> float:
    """Return how far most rows' sums stray, relative to the two largest ranges in those rows."""
    sums = amounts.sum(axis=1)
    total = float(np.median(sums))
    deviations = np.abs(sums - total)
    error = np.quantile(deviations, _MIN_CONFORMING_SHARE, method="higher")
    conforming = amounts[deviations <= error + 1e-12 * total]
    ranges = np.sort(np.ptp(conforming, axis=0))
    # Inexact sums are rounding errors only around a round total; else a component is missing.
    is_round = abs(total - float(f"{total:.2g}")) <= _ROUND_TOTAL_TOLERANCE * total
    is_plausible = error <= 1e-9 * total or is_round
    return (
        float(error / ranges[-2]) if is_plausible and ranges[0] and len(conforming) > 2 else np.inf
    )


def compute_typical_total(amounts: Matrix) -> float:
    """Return the median sum, or a power of ten that it misses by rounding, as 0.33 thrice does."""
    sums = amounts.sum(axis=1)
    total = float(f"{np.median(sums):.12g}")
    decade = 10.0 ** round(np.log10(total)) if total > 0 else 0.0
    is_rounded = abs(total - decade) <= SUM_TOLERANCE * decade and np.isclose(sums, decade).any()
    return decade if is_rounded else total


def build_simplex_lattice(component_count: int, degree: int) -> Matrix:
    """Return every blend whose shares are multiples of 1/`degree` (Scheffé, 1958)."""
    choices = combinations_with_replacement(range(component_count), degree)
    return np.array([np.bincount(c, minlength=component_count) for c in choices]) / degree


def build_simplex_centroid(component_count: int) -> Matrix:
    """Return the equal blend of each subset of the components (Scheffé, 1963)."""
    sizes = range(1, component_count + 1)
    subsets = (c for size in sizes for c in combinations(range(component_count), size))
    return np.array([np.bincount(c, minlength=component_count) / len(c) for c in subsets])
