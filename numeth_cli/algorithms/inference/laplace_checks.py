"""Validity checks of a Laplace approximation to the posterior."""

from enum import Enum, auto

import numpy as np

from numeth_cli.algorithms.inference.posterior import LogLikelihood, Posterior
from numeth_cli.arrays import Matrix, Vector

_MIN_EFFICIENCY = 0.5  # ESS/n of the importance sample; 1 for a Gaussian posterior.
_MAX_LOG_EVIDENCE_ERROR = 0.25
# At 3σ a Gaussian's log density is 4.5 below its peak; at a kink, it is about 1.8 below.
_TAIL_DISTANCE, _MIN_TAIL_DROP = 3.0, 2.5
_LOG_DENSITY_TOLERANCE = 1.0  # Allows for noise in the model's outputs.


class LaplaceDefect(Enum):
    NON_GAUSSIAN = auto()
    HEAVY_TAILS = auto()
    MISSED_MODE = auto()


def find_laplace_defect(
    log_likelihood: LogLikelihood, posterior: Posterior, scan_count: int, rng: np.random.Generator
) -> LaplaceDefect | None:
    """Return the reason why the approximation `posterior` is invalid, or None.

    Its importance sample detects neither heavy tails nor other modes. The highest mode is therefore
    probed on both sides along its principal axes, and each of its coordinates is scanned over the
    prior, at `scan_count` stratified points in total.
    """
    from scipy.special import ndtri

    if (
        posterior.efficiency < _MIN_EFFICIENCY
        or posterior.log_evidence_error > _MAX_LOG_EVIDENCE_ERROR
    ):
        return LaplaceDefect.NON_GAUSSIAN
    modes = posterior.mode_candidates
    log_densities = posterior.mode_log_likelihoods - np.sum(modes**2, axis=1) / 2
    best, d = log_densities.argmax(), modes.shape[1]

    def compute_drops(u: Matrix) -> Vector:
        return log_densities[best] - log_likelihood(u) + np.sum(u**2, axis=1) / 2

    nearest_modes = np.argmin([np.sum((posterior.points - m) ** 2, axis=1) for m in modes], axis=0)
    offsets = posterior.points[nearest_modes == best] - modes[best]
    _, stds, directions = np.linalg.svd(offsets / np.sqrt(len(offsets)), full_matrices=False)
    steps = _TAIL_DISTANCE * stds[:, None] * directions
    tail_drops = compute_drops(modes[best] + np.vstack([steps, -steps])).reshape(2, d)
    if tail_drops.mean(axis=0).min() < _MIN_TAIL_DROP:
        return LaplaceDefect.HEAVY_TAILS
    index = np.arange(scan_count)
    u = np.tile(modes[best], (scan_count, 1))
    u[index, index % d] = ndtri((index + rng.random(scan_count)) / scan_count)
    return LaplaceDefect.MISSED_MODE if compute_drops(u).min() < -_LOG_DENSITY_TOLERANCE else None
