"""A Gaussian process along the active directions of its inputs (Constantine, 2015).

The directions are the eigenvectors of the mean outer product of the gradient, which a previous
process supplies. A model of dimensionless groups has few of them, on logarithmic scales.
"""

from dataclasses import dataclass, fields

import numpy as np

from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.fitting import (
    FittedGaussianProcess,
    GpOptions,
    fit_gaussian_process,
)
from numeth_cli.algorithms.surrogates.gp.projection import (
    ProjectedProcess,
    project_features,
    to_process_features,
)
from numeth_cli.algorithms.surrogates.gp.validation import HeldOutErrors
from numeth_cli.arrays import Matrix, Vector

_OPTIONS = GpOptions(warping=False)
_MAX_DIMENSION, _MIN_POINTS_PER_FEATURE = 40, 4
_MIN_IMPROVABLE_ERROR = 1e-6  # relative to the output's standard deviation
_GRADIENT_POINT_COUNT, _DIFFERENCE_STEP = 128, 1e-3
_MIN_ACTIVITY = 1e-3  # of a direction that counts as fitted, relative to the leading one
_MAX_ITERATIONS = 3
# A response that selects it may jump, and any direction that separates the sides validates well.
_ROUGH_FAMILY = "matern32"
_MAX_ERROR_RATIO = 0.6  # of the leave-one-out RMSEs, with and without the directions
# The directions are fitted to all points, outside the evidence and the cross-validation. Each of
# their p parameters costs this much log evidence, and errors grow by 1 + this multiple of p / n.
_PARAMETER_PENALTY, _OPTIMISM_FACTOR = 4.0, 2.0


@dataclass(frozen=True)
class SubspaceFit:
    process: ProjectedProcess
    parameter_count: int
    is_rotation: bool  # otherwise the leading direction is added to the features

    @property
    def score(self) -> float:
        return self.process.score + _PARAMETER_PENALTY * self.parameter_count


def fit_subspace(
    base: FittedGaussianProcess,
    x: Matrix,
    y: Vector,
    previous: SubspaceFit | None,
    *,
    search: bool,
) -> SubspaceFit | None:
    """Return a fit to the features `x` and outputs `y` if it improves on `base`, which has both.

    `previous` is updated. Only with `search` are new directions started from those of `base`.
    """
    base_error = compute_rms(base.held_out.errors)
    max_dimension = min(_MAX_DIMENSION, len(base.rows) / _MIN_POINTS_PER_FEATURE)
    if not 1 < x.shape[1] <= max_dimension or base_error < _MIN_IMPROVABLE_ERROR * base.scale:
        return None
    if base.kernel.family == _ROUGH_FAMILY:
        return None
    fits = []
    if previous is not None:
        fits.append(_update_directions(previous.process, x, y, is_rotation=previous.is_rotation))
    for is_rotation in (False, True) if search else ():
        fit = _update_directions(base, x, y, is_rotation=is_rotation)
        for _ in range(_MAX_ITERATIONS if fit.process.score < base.score else 0):
            updated = _update_directions(fit.process, x, y, is_rotation=is_rotation)
            if updated.score >= fit.score:
                break
            fit = updated
        fits.append(fit)
    fits = [fit for fit in fits if _is_credible(fit.process, base_error)]
    return min((f for f in fits if f.score < base.score), key=lambda f: f.score, default=None)


def _is_credible(process: FittedGaussianProcess, base_error: float) -> bool:
    is_smooth = process.kernel.family != _ROUGH_FAMILY
    return is_smooth and compute_rms(process.held_out.errors) < _MAX_ERROR_RATIO * base_error


def _update_directions(
    guide: FittedGaussianProcess, x: Matrix, y: Vector, *, is_rotation: bool
) -> SubspaceFit:
    """Fit along the directions of `guide`, with a warm start if it has directions itself."""
    n, d = x.shape
    points, steps = x[:: -(-n // _GRADIENT_POINT_COUNT)], _DIFFERENCE_STEP * np.eye(d)
    shifted = points[:, None] + np.vstack([steps, -steps])
    values = guide.mean(to_process_features(guide, shifted.reshape(-1, d)))
    upper, lower = np.split(values.reshape(len(points), -1), 2, axis=1)
    _, activities, axes = np.linalg.svd(upper - lower, full_matrices=False)
    rank = int(np.sum(activities > _MIN_ACTIVITY * activities[0])) if is_rotation else 1
    projection = axes.T if is_rotation else np.column_stack([np.eye(d), axes[0]])
    start = guide if isinstance(guide, ProjectedProcess) else None
    features = project_features(x, projection)
    process = fit_gaussian_process(features, y, _OPTIONS, start, transform=guide.transform)
    parameter_count = rank * d - rank * (rank + 1) // 2
    factor, held_out = 1 + _OPTIMISM_FACTOR * parameter_count / n, process.held_out
    state = {field.name: getattr(process, field.name) for field in fields(process)}
    state["amplitude"] *= factor
    state["held_out"] = HeldOutErrors(factor * held_out.errors, factor * held_out.stds)
    return SubspaceFit(
        ProjectedProcess(**state, projection=projection), parameter_count, is_rotation
    )
