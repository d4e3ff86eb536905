"""Kriging with a separate fit to the runs in a small region of interest.

A posterior can be a millionth of the prior's volume. One stationary process and one basis for both
cannot be more accurate there than a fraction of their error elsewhere.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numeth_cli.algorithms.surrogates.multi_output import MultiOutputKriging
from numeth_cli.arrays import Array, Matrix, Vector

_RADIUS_QUANTILE, _RADIUS_MARGIN = 0.98, 1.3  # of the distances of the points in the focus
_MIN_RELATIVE_WIDTH = 1e-6  # of a factor's range
_MAX_RUNS_PER_FACTOR = 10  # limits the minimum number of local runs
_REFIT_GROWTH = 0.08  # in the number of outer runs


def count_local_runs(dimension: int) -> int:
    """Return the fewest runs for a local fit: twice the coefficients of a quadratic."""
    return min((dimension + 1) * (dimension + 2), _MAX_RUNS_PER_FACTOR * dimension)


@dataclass(frozen=True)
class Ellipsoid:
    center: Vector
    whitener: Matrix

    @classmethod
    def enclose_points(cls, x: Matrix, ranges: Vector) -> Self:
        center = x.mean(axis=0)
        covariance = (x - center).T @ (x - center) / len(x)
        covariance += np.diag((_MIN_RELATIVE_WIDTH * ranges) ** 2)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        radius = np.quantile(cls(center, whitener).compute_distances(x), _RADIUS_QUANTILE)
        return cls(center, whitener / (_RADIUS_MARGIN * max(float(radius), 1.0)))

    def compute_distances(self, x: Matrix) -> Vector:
        """Return the distances from the centre, which are 1 on the surface."""
        return np.linalg.norm((x - self.center) @ self.whitener, axis=1)


@dataclass(frozen=True, kw_only=True)
class FocusedKriging(MultiOutputKriging):
    """The inherited fields describe the local fit, which serves the points in `focus`."""

    focus: Ellipsoid
    outer: MultiOutputKriging
    outer_run_count: int = 0
    held_out: Matrix | None = None

    @classmethod
    def from_kriging(cls, kriging: MultiOutputKriging, points: Matrix) -> Self:
        """Return a model whose next `fit` focuses on `points`."""
        outer = kriging.outer if isinstance(kriging, FocusedKriging) else kriging
        ranges = np.array([factor.high - factor.low or 1.0 for factor in outer.factors])
        focus = Ellipsoid.enclose_points(points, ranges)
        count = kriging.outer_run_count if isinstance(kriging, FocusedKriging) else 0
        return cls(outer.factors, outer.sizes, focus=focus, outer=outer, outer_run_count=count)

    def fit(self, x: Matrix, y: Matrix, *, is_final: bool = False) -> FocusedKriging:
        distances, min_count = self.focus.compute_distances(x), count_local_runs(x.shape[1])
        is_local = distances <= max(np.sort(distances)[:min_count][-1], 1.0)
        factors = tuple(
            factor if factor.categorical else replace(factor, low=column.min(), high=column.max())
            for factor, column in zip(self.outer.factors, x[is_local].T, strict=True)
        )
        local = MultiOutputKriging(factors, self.sizes).fit(x[is_local], y[is_local])
        is_outer = (distances > 1) | (np.cumsum(distances <= 1) <= min_count // 2)
        outer, count = self.outer, self.outer_run_count
        if is_outer.sum() > count * (1 + (0 if is_final else _REFIT_GROWTH)):
            outer, count = outer.fit(x[is_outer], y[is_outer]), int(is_outer.sum())
        held_out = np.full(
            y.T.shape, np.nan
        )  # distant runs say nothing about the error in the focus
        held_out[:, is_local] = local.predict_held_out()
        return FocusedKriging(
            **vars(local), focus=self.focus, outer=outer, outer_run_count=count, held_out=held_out
        )

    def mean(self, x: Matrix) -> Matrix:
        return self._combine_parts(x, super().mean, self.outer.mean)

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Matrix, Matrix]:
        mean, std = self._combine_parts(
            x,
            lambda points: np.array(MultiOutputKriging.predict(self, points, noisy=noisy)),
            lambda points: np.array(self.outer.predict(points, noisy=noisy)),
        )
        return mean, std

    def draw_error_paths(
        self, anchors: Matrix, count: int, rng: np.random.Generator, *, is_noisy: bool
    ) -> Callable[[Matrix], Array]:
        local = super().draw_error_paths(anchors, count, rng, is_noisy=is_noisy)
        outer = self.outer.draw_error_paths(anchors, count, rng, is_noisy=is_noisy)
        return lambda x: self._combine_parts(x, local, outer)

    def predict_held_out(self) -> Matrix:
        assert self.held_out is not None
        return self.held_out

    def _combine_parts(
        self, x: Matrix, local: Callable[[Matrix], Array], outer: Callable[[Matrix], Array]
    ) -> Array:
        """Both functions return arrays whose last axis runs over the points."""
        is_inside = self.focus.compute_distances(x) <= 1
        if is_inside.all() or not is_inside.any():
            return local(x) if is_inside.all() else outer(x)
        inside = local(x[is_inside])
        values = np.empty((*inside.shape[:-1], len(x)))
        values[..., is_inside], values[..., ~is_inside] = inside, outer(x[~is_inside])
        return values
