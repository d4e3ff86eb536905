"""Sections through a design region, for plots: a line, a plane or a ternary diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.region import Region
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.studies.common.figures import label_axis

GRID_SIZE = 151
_VERTICES = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_TICKS = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Slice:
    """The factors `columns` vary, and the others stay at `anchor`. Three columns are components."""

    region: Region
    columns: tuple[int, ...]
    anchor: Vector

    @property
    def is_ternary(self) -> bool:
        return len(self.columns) == 3

    def build_grid(self) -> tuple[Matrix, Array]:
        """Return the points (n, k), row by row, and the mask of those that the region allows."""
        factors, mixture = self.region.factors, self.region.mixture
        axes = [np.linspace(0, 1, GRID_SIZE)] * min(len(self.columns), 2)
        unit = [u.ravel() for u in np.meshgrid(*axes)]
        x = np.tile(self.anchor, (len(unit[0]), 1))
        if self.is_ternary:
            u, v = unit
            low, free_amount = self._get_triangle()
            x[:, self.columns] = low + free_amount * np.column_stack(
                [(1 - u) * (1 - v), u * (1 - v), v]
            )
            return x, self.region.contains(x)
        for j, u in zip(self.columns, unit, strict=True):
            x[:, j] = factors[j].to_natural(2 * u - 1)
        if mixture:  # The last component makes up the total.
            x[:, mixture.columns[-1]] = mixture.total - x[:, mixture.columns[:-1]].sum(axis=1)
        return x, self.region.contains(x)

    def locate_points(self, x: Matrix) -> Matrix:
        """Return the plot coordinates of the rows `x`, shaped (axes, n)."""
        if not self.is_ternary:
            return x[:, self.columns].T
        shares = x[:, self.columns] - self._get_triangle()[0]
        with np.errstate(invalid="ignore"):
            return (shares / shares.sum(axis=1, keepdims=True) @ _VERTICES).T

    def draw_frame(self, axes: Any) -> None:
        factors = [self.region.factors[j] for j in self.columns]
        axes.grid(False)
        if not self.is_ternary:
            for axis_name, factor in zip("xy", factors, strict=False):
                label_axis(axes, axis_name, factor)
            return
        low, free_amount = self._get_triangle()
        axes.fill(*_VERTICES.T, fill=False, color="black", lw=1)
        center = _VERTICES.mean(axis=0)
        for i, factor in enumerate(factors):
            vertex, *others = np.roll(_VERTICES, -i, axis=0)
            label = f"{factor.name} = {low[i] + free_amount:.3g}"
            axes.text(
                vertex[0], vertex[1] + (0.05 if i == 2 else -0.06), label, ha="center", va="center"
            )
            for share in _TICKS:
                ends = share * vertex + (1 - share) * np.array(others)
                axes.plot(*ends.T, color="grey", lw=0.4)
                outward = (vertex + others[0]) / 2 - center
                text = f"{factor.name} {low[i] + share * free_amount:.3g}"
                alignment = ("center", "left", "right")[i]
                axes.text(
                    *(ends[0] + 0.08 * outward),
                    text,
                    ha=alignment,
                    va="center",
                    size="x-small",
                    color="grey",
                )
        axes.set(aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.1, 0.96))
        axes.set_axis_off()

    def _get_triangle(self) -> tuple[Vector, float]:
        """Return the three lower bounds, and the amount that they leave to share."""
        low = np.array([self.region.factors[j].low for j in self.columns])
        return low, float(self.anchor[list(self.columns)].sum() - low.sum())


def select_slice(region: Region, ranked_factors: Sequence[int], anchor: Vector) -> Slice | None:
    """Return the section along the first of the numeric `ranked_factors`, if there are any."""
    components = region.mixture.columns if region.mixture else ()
    if len(components) >= 3:
        order = [*ranked_factors, *components]
        # Components above their lower bounds come first, so that the triangle has an area.
        ranked = sorted(
            components, key=lambda j: (anchor[j] <= region.factors[j].low, order.index(j))
        )
        return Slice(region, tuple(sorted(ranked[:3])), anchor)
    columns = [*components[:1], *(j for j in ranked_factors if j not in components)][:2]
    return Slice(region, tuple(sorted(columns)), anchor) if columns else None


def to_masked_grid(values: Vector, is_allowed: Array) -> Any:
    return np.ma.masked_where(~(is_allowed & np.isfinite(values)), values).reshape(
        GRID_SIZE, GRID_SIZE
    )
