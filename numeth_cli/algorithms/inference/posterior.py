"""The result of every inference method, in standard normal space, where the prior is N(0, I)."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np

from numeth_cli.algorithms.probability.weights import (
    compute_effective_sample_size,
    exponentiate_log_weights,
    resample_systematic,
)
from numeth_cli.arrays import Matrix, Vector

_MAX_LINEAR_LOG_ERROR, _NODE_COUNT = 0.3, 4096

LogLikelihood = Callable[[Matrix], Vector]
"""Maps points (n, d) to (n,); -inf where the likelihood is zero or the model failed."""


class PosteriorSupportError(ValueError):
    """The method could not locate the posterior's support or modes."""


@dataclass(frozen=True)
class Posterior:
    points: Matrix
    weights: Vector  # They sum to one.
    log_evidence: float
    log_evidence_error: float
    information_gain: float  # KL(posterior ‖ prior) = E[log likelihood] - log evidence, in nats.
    mode_candidates: Matrix  # Starting points for the maximum a posteriori estimate.
    mode_log_likelihoods: Vector
    efficiency: float  # The effective sample size per draw of the evidence's importance sample.

    @property
    def effective_sample_size(self) -> float:
        return compute_effective_sample_size(self.weights)

    def resample_points(self, n: int, rng: np.random.Generator) -> Matrix:
        """Equally weighted points in random order."""
        return self.points[rng.permutation(resample_systematic(self.weights, n, rng))]


def normalize_log_weights(log_weights: Vector) -> tuple[Vector, float]:
    """Weights that sum to one, and the log of the raw weights' mean."""
    max_log_weight = float(log_weights.max())
    if not np.isfinite(max_log_weight):
        raise PosteriorSupportError(f"the likelihood is zero at all {log_weights.size} points")
    weights = exponentiate_log_weights(log_weights)
    return weights / weights.sum(), max_log_weight + log(weights.mean())


def compute_weighted_quantiles(x: Vector, weights: Vector, probabilities: Vector) -> Vector:
    order = np.argsort(x)
    return x[order[np.searchsorted(np.cumsum(weights[order]), probabilities).clip(max=x.size - 1)]]


def compute_model_probabilities(
    priors: Vector, log_evidences: Vector, errors: Vector
) -> tuple[Vector, Vector]:
    """p_i ∝ prior_i Z_i, with standard errors from ∂p_i/∂log Z_j = p_i (δ_ij - p_j).

    That derivative vanishes near 0 and 1, so large `errors` are integrated out by quadrature.
    """
    log_weights = np.log(priors) + log_evidences
    if errors.max() > _MAX_LINEAR_LOG_ERROR:
        from scipy.special import ndtri, softmax
        from scipy.stats import qmc

        nodes = qmc.Sobol(errors.size, scramble=False).random(_NODE_COUNT) + 0.5 / _NODE_COUNT
        samples = softmax(log_weights + errors * ndtri(nodes), axis=1)
        return samples.mean(axis=0), samples.std(axis=0)
    p, _ = normalize_log_weights(log_weights)
    return p, np.linalg.norm((np.diag(p) - np.outer(p, p)) * errors, axis=1)
