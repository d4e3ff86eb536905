"""Leave-one-level-out cross-validation, for the interpolation error of a grid or a sweep.

Leave-one-out misses that error, because each run has neighbours at the same level.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from math import sqrt
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.regression.polynomial import Polynomial
from numeth_cli.algorithms.surrogates.accuracy import Emulator, compute_rms
from numeth_cli.algorithms.surrogates.gp.selection import select_subset
from numeth_cli.arrays import Matrix, Vector

_MAX_ROW_COUNT = 600
_MAX_LEVEL_COUNT = 50
_HELD_OUT_LEVEL_COUNT = 4
_MAX_FACTOR_COUNT = 12  # those with the fewest levels are tested
_MIN_ERROR_RATIO = 3  # of the leave-one-level-out RMSE to the pointwise one

RefitFunction = Callable[[Matrix, Vector], Callable[[Matrix], Vector]]


@dataclass(frozen=True)
class BetweenLevelError:
    column: int
    levels: list[float]
    rmse: float  # leave-one-level-out, in excess of the pointwise error

    @property
    def midpoint_std(self) -> float:
        """Omitting a level doubles the spacing, which at least quadruples a smooth error."""
        return self.rmse / (2 if len(self.levels) < 4 else 4)

    def std(self, x: Matrix) -> Vector:
        """Zero at each level, and largest midway between two."""
        t = np.interp(x[:, self.column], self.levels, np.arange(len(self.levels))) % 1
        return self.midpoint_std * 4 * t * (1 - t)


@dataclass(frozen=True)
class BetweenLevelEmulator:
    emulator: Emulator
    level_errors: Sequence[BetweenLevelError]

    def mean(self, x: Matrix) -> Vector:
        return self.emulator.mean(x)

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Vector, Vector]:
        mean, std = self.emulator.predict(x, noisy=noisy)
        return mean, np.hypot.reduce([std, *(error.std(x) for error in self.level_errors)])

    def to_data(self) -> dict[str, Any]:
        return self.emulator.to_data() | {"gaps": [asdict(error) for error in self.level_errors]}


def estimate_between_level_errors(
    factors: Sequence[Factor],
    x: Matrix,
    y: Vector,
    fit_predictor: RefitFunction,
    pointwise_rmse: float,
) -> list[BetweenLevelError]:
    """Return the factors whose leave-one-level-out RMSE far exceeds `pointwise_rmse`, worst first.

    `x` is (n, factors), `y` is (n,), and `fit_predictor(x, y)` returns a predictor of the mean.
    """
    max_level_count = min(len(np.unique(x, axis=0)) // 2, _MAX_LEVEL_COUNT)
    levels = {j: np.unique(column) for j, column in enumerate(x.T)}
    coarse_factors = [
        j
        for j, v in levels.items()
        if 1 < len(v) <= max_level_count and _has_unsampled_values(factors[j], v)
    ]
    x, y = select_subset(x, y, _MAX_ROW_COUNT)
    level_errors = []
    for j in sorted(coarse_factors, key=lambda j: len(levels[j]))[:_MAX_FACTOR_COUNT]:
        sampled_levels = np.unique(x[:, j])
        interior_levels = sampled_levels[1:-1] if len(sampled_levels) > 2 else sampled_levels
        errors = []
        group_count = min(len(interior_levels), _HELD_OUT_LEVEL_COUNT)
        for group in np.array_split(interior_levels, group_count):
            is_kept = x[:, j] != group[len(group) // 2]
            if np.count_nonzero(is_kept) >= 3:
                errors.append(y[~is_kept] - fit_predictor(x[is_kept], y[is_kept])(x[~is_kept]))
        error = compute_rms(np.concatenate(errors)) if errors else 0.0
        if error > max(_MIN_ERROR_RATIO * pointwise_rmse, 1e-6 * y.std()):
            level_errors.append(
                BetweenLevelError(j, levels[j].tolist(), sqrt(error**2 - pointwise_rmse**2))
            )
    return sorted(level_errors, key=lambda level_error: -level_error.rmse)


def estimate_saturated_factor_errors(
    polynomial: Polynomial, factors: Sequence[Factor], x: Matrix
) -> list[BetweenLevelError]:
    """Return the errors along factors whose levels in `x` (n, factors) are all interpolated.

    No residual can show such an error, so it is scaled from the factor's highest power.
    """
    basis, names, errors = polynomial.basis, [factor.name for factor in factors], []
    powers = np.array(basis.terms)
    for variable, variable_powers in zip(basis.variables, powers.T, strict=True):
        j, degree = names.index(basis.factors[variable.factor].name), variable_powers.max()
        # The first rows usually have too many levels already, which saves sorting a long column.
        if not degree or len(np.unique(x[:_MAX_ROW_COUNT, j])) > degree + 1:
            continue
        levels = np.unique(x[:, j])
        if 1 < len(levels) <= degree + 1 and _has_unsampled_values(factors[j], levels):
            effect = np.linalg.norm(polynomial.coefficients[variable_powers == degree])
            errors.append(BetweenLevelError(j, levels.tolist(), float(effect) / 2))
    return errors


def _has_unsampled_values(factor: Factor, levels: Vector) -> bool:
    """Whether the factor can take values between those that were run."""
    if factor.levels:
        return not factor.categorical and len(levels) < len(factor.levels)
    return not factor.integer or bool(np.diff(levels).max() > 1)
