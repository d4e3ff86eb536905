"""Errors that are correlated as exp(-d/length) along one coordinate, beside independent ones.

That is an Ornstein-Uhlenbeck process observed with noise, so whitening takes O(rows) time.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from numeth_cli.arrays import Array, Indices, Matrix, Vector

_MIN_STD_RATIO = 1e-6  # Of either part to the other, which keeps the covariance definite.
_MAX_RESOLVED_LIMIT = 1e3  # In stds; beyond it the information would cancel to rounding error.


@dataclass(frozen=True)
class RowSequence:
    """Rows sorted by group, and then by position."""

    order: Indices
    gaps: Vector  # From the previous row in `order`; infinite for the first row of a group.

    @classmethod
    def from_positions(cls, positions: Array, groups: Array) -> RowSequence:
        order = np.lexsort((positions, groups))
        gaps = np.diff(positions[order].astype(float), prepend=-np.inf)
        gaps[1:][np.diff(groups[order]) != 0] = np.inf
        return cls(order, gaps)

    @property
    def length_range(self) -> tuple[float, float]:
        """The lengths that the rows can resolve: up to the extent of the longest group."""
        is_first = np.isinf(self.gaps)
        steps = np.where(is_first, 0.0, self.gaps)
        if not steps.any():
            return 1.0, 2.0
        extents = np.add.reduceat(steps, np.flatnonzero(is_first))
        return float(np.median(steps[steps > 0])) / 2, float(extents.max())


@dataclass(frozen=True)
class Discrepancy:
    std: Array  # Broadcasts to (rows, points).
    length: Array  # Broadcasts to (1, points).
    sequence: RowSequence

    def whiten_residuals(
        self, residuals: Matrix, noise_std: Array, sides: Vector | None = None
    ) -> tuple[Matrix, Matrix]:
        """Return the standardised innovations of `residuals` (rows, points), and their stds.

        `noise_std` is that of the independent error. An invalid point gives NaN.
        """
        order, gaps = self.sequence.order, self.sequence.gaps
        std = np.maximum(self.std, _MIN_STD_RATIO * noise_std)
        # From here on, arrays are (points, sorted rows), in units of the discrepancy's std.
        scaled = residuals / std
        y = np.ascontiguousarray(scaled[order].T)
        ratios = np.maximum(noise_std / std, _MIN_STD_RATIO)
        noise = np.broadcast_to(ratios**2, scaled.shape)[order].T
        length = np.broadcast_to(self.length, (1, len(y))).T
        is_valid = np.isfinite((y + noise).sum(axis=1)) & (length[:, 0] > 0)
        is_valid &= np.all(np.atleast_2d(self.std) >= 0, axis=0)
        decay = np.exp(-gaps / length)
        y[~is_valid], noise[~is_valid], decay[~is_valid] = 0, 1, 0
        if sides is None:
            values, variances = _solve_tridiagonal(y, noise, decay)
        else:
            values, variances = _filter_censored(y, noise, decay, sides[order])
        values[~is_valid] = np.nan
        ranks = np.argsort(order)
        return values.T[ranks], np.sqrt(variances.T[ranks]) * std


def compute_censored_score(t: Array, sides: Array) -> tuple[Array, Array]:
    """Return the score and information about a normal's mean, from a value beyond the limit `t`."""
    score = sides * np.sqrt(2 / np.pi) / erfcx(sides * t / np.sqrt(2))
    return score, np.where(sides * t > _MAX_RESOLVED_LIMIT, 1, score * (score - t))


def _solve_tridiagonal(y: Matrix, noise: Matrix, decay: Matrix) -> tuple[Matrix, Matrix]:
    """The differences yᵢ - φᵢ yᵢ₋₁ have a tridiagonal covariance LDL'; all points share a solve."""
    from scipy.linalg import lapack

    shape = y.shape
    # A last, independent row keeps the off-diagonal from being empty.
    phi, r, differences = np.append(decay, 0), np.append(noise, 1), np.append(y, 0)
    differences[1:] -= phi[1:] * differences[:-1]
    off_diagonal = -phi[1:] * r[:-1]
    diagonal = 1 - phi**2 + r
    diagonal[1:] -= phi[1:] * off_diagonal
    variances, multipliers, _ = lapack.dpttrf(diagonal, off_diagonal)
    band = np.ones((2, len(phi)), order="F")
    band[1, :-1] = multipliers
    innovations = lapack.dtbtrs(band, differences[:, None], uplo="L", diag="U")[0][:, 0]
    return (innovations / np.sqrt(variances))[:-1].reshape(shape), variances[:-1].reshape(shape)


def _filter_censored(
    y: Matrix, noise: Matrix, decay: Matrix, sides: Vector
) -> tuple[Matrix, Matrix]:
    """The Kalman filter, which matches the state's moments after a censored row."""
    values, variances = np.empty_like(y), np.empty_like(y)
    mean, variance = np.zeros(len(y)), np.ones(len(y))
    for i, side in enumerate(sides):
        mean, variance = decay[:, i] * mean, 1 + decay[:, i] ** 2 * (variance - 1)
        variances[:, i] = total = variance + noise[:, i]
        values[:, i] = t = (y[:, i] - mean) / np.sqrt(total)
        score, information = t, np.ones(())
        if side:
            score, information = compute_censored_score(t, side)
        mean = mean + variance * score / np.sqrt(total)
        variance = variance * (1 - information * variance / total)
    return values, variances
