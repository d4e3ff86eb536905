"""Checks that data agree with the symmetry under which a process was fitted."""

from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess, fit_gaussian_process
from numeth_cli.algorithms.surrogates.gp.orbits import find_first_duplicates, to_canonical
from numeth_cli.algorithms.surrogates.gp.selection import MAX_SELECTION_POINTS
from numeth_cli.arrays import Indices, Matrix, Vector

_DRAW_COUNT = 999
_MAX_ROWS = 1000
_MIN_LOG_BAYES_FACTOR = 10.0  # against the symmetry
_NOISE_STD_COUNT = 7  # by which permuted copies may differ
_MAX_SAME_ORDER_FRACTION = 0.8  # points that nearly all have one order cannot refute a symmetry
# A noise-free symmetric fit needs the larger gain: its error may be a kink on the mirror plane.
_MIN_NOISY_GAIN, _MIN_NOISE_FREE_GAIN = 2, 10


def find_symmetry_violations(process: FittedGaussianProcess, x: Matrix, y: Vector) -> Indices:
    """Return row pairs (k, 2) of permuted copies that differ beyond the noise, worst first."""
    y = process.transform(y)
    first = find_first_duplicates(to_canonical(x, process.options.symmetry))
    is_permuted = np.abs(x - x[first]).max(axis=1) > 1e-8
    differences = np.where(is_permuted, np.abs(y - y[first]), 0)
    tolerance = 1e-4 * y.std() + 1e-12 * np.abs(y).max()
    if differences.max() > tolerance:
        # The noise is estimated without the copies, whose disagreement would inflate it.
        reduced = fit_gaussian_process(x[~is_permuted], y[~is_permuted], process.options)
        tolerance += _NOISE_STD_COUNT * reduced.noise_std
    rows = np.argsort(-differences)[: np.count_nonzero(differences > tolerance)]
    return np.column_stack([first[rows], rows])


def estimate_asymmetric_gain(process: FittedGaussianProcess, x: Matrix, y: Vector) -> float | None:
    """Return the cross-validated error ratio with and without the symmetry, if significant."""
    rows = process.rows[:MAX_SELECTION_POINTS]
    x, y, options = x[rows], process.transform(y[rows]), replace(process.options, pilot=None)
    assert options.symmetry is not None
    canonical_x = to_canonical(x, options.symmetry)
    orders = (x[:, options.symmetry] == canonical_x[:, None]).all(axis=2).argmax(axis=1)
    is_sorted = np.bincount(orders).max() > _MAX_SAME_ORDER_FRACTION * len(y)
    if is_sorted or np.std(process.held_out.errors) < 1e-3 * process.scale:
        return None
    symmetric = process if len(rows) == len(process.rows) else fit_gaussian_process(x, y, options)
    asymmetric = fit_gaussian_process(x, y, replace(options, symmetry=None))
    if asymmetric.score + _MIN_LOG_BAYES_FACTOR > symmetric.score:
        return None
    gain = float(np.std(symmetric.held_out.errors) / np.std(asymmetric.held_out.errors))
    is_noisy = process.noise_std > 1e-4 * process.scale
    return gain if gain > (_MIN_NOISY_GAIN if is_noisy else _MIN_NOISE_FREE_GAIN) else None


def compute_asymmetry_p_value(process: FittedGaussianProcess, x: Matrix) -> float:
    """A randomisation test of whether the cross-validation errors depend on the inputs' order.

    Under the symmetry, permuting each point at random changes nothing. Otherwise the errors follow
    some linear or quadratic term more closely than they do after such shuffles.
    """
    symmetry = process.options.symmetry
    assert symmetry is not None
    errors = process.held_out.errors[:_MAX_ROWS]
    points = x[process.rows[:_MAX_ROWS]] - 0.5
    bound = np.quantile(np.abs(errors), 0.8)  # A few large errors would hide a steady trend.
    errors = np.clip(errors, -bound, bound)

    def compute_error_moments(points: Matrix) -> Vector:
        weighted = errors * points.T
        return np.append(weighted.sum(axis=1), weighted @ points)

    draws = np.random.default_rng(0).integers(len(symmetry), size=(_DRAW_COUNT, len(points)))
    shuffled = (np.take_along_axis(points, symmetry[draw], axis=1) for draw in draws)
    statistics = np.array([compute_error_moments(points), *map(compute_error_moments, shuffled)])
    stds = statistics.std(axis=0)
    is_varying = stds > 1e-9 * np.abs(errors).sum()
    deviations = np.abs(statistics - statistics.mean(axis=0))[:, is_varying]
    max_z_scores = (deviations / stds[is_varying]).max(axis=1, initial=0)
    return float(np.mean(max_z_scores >= max_z_scores[0] - 1e-9))
