"""Expected hypervolume improvement of independent normal objectives, by box decomposition.

Over a box [l, u] that no point dominates it is Π_j (EI_j(u_j) - EI_j(l_j)), where EI_j(t) is the
expected improvement of objective j on t. With one objective it is the expected improvement.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from numeth_cli.algorithms.optimization.search.nsga2 import compute_dominance_matrix
from numeth_cli.algorithms.surrogates.acquisition import compute_log_expected_improvement
from numeth_cli.arrays import Matrix, Vector

_REFERENCE_MARGIN = 0.2  # beyond the front's worst values, relative to each objective's range
_MIN_RANGE_FRACTION = 0.1  # of the range of all points, for a front of one point
# A reference near the front cannot reward its distant parts, so at times it is the worst values.
_WIDE_REFERENCE_PERIOD = 3
_MAX_BOX_COUNT = 300  # the smallest of any further boxes are dropped


@dataclass(frozen=True)
class NondominatedRegion:
    """Disjoint boxes, with corners of shape (boxes, objectives). `lower` may be -inf."""

    lower: Matrix
    upper: Matrix

    @classmethod
    def from_points(cls, objectives: Matrix) -> NondominatedRegion:
        """Decompose the region below a reference point that none of `objectives` dominates."""
        front = objectives[~compute_dominance_matrix(objectives).any(axis=0)]
        count = front.shape[1]
        ranges = np.maximum(np.ptp(front, axis=0), _MIN_RANGE_FRACTION * np.ptp(objectives, axis=0))
        ranges = np.where(ranges > 0, ranges, 1.0)
        lower = np.full((1, count), -np.inf)
        upper = front.max(axis=0, keepdims=True) + _REFERENCE_MARGIN * ranges
        if len(front) <= count or len(objectives) % _WIDE_REFERENCE_PERIOD == 0:
            upper = np.maximum(upper, objectives.max(axis=0))
        floor = front.min(axis=0) - _REFERENCE_MARGIN * ranges
        for point in front[np.argsort(front[:, 0])]:
            is_cut = (upper > point).all(axis=1)
            lowers, uppers, remainder = [lower[~is_cut]], [upper[~is_cut]], lower[is_cut]
            for j, is_axis in enumerate(np.eye(count, dtype=bool)):
                rows = remainder[:, j] < point[j]
                lowers.append(remainder[rows])
                uppers.append(np.where(is_axis, point, upper[is_cut][rows]))
                remainder[rows, j] = point[j]
            lower, upper = np.vstack(lowers), np.vstack(uppers)
            volumes = np.prod(upper - np.maximum(lower, floor), axis=1)
            kept = np.argsort(-volumes, kind="stable")[:_MAX_BOX_COUNT]
            lower, upper = lower[kept], upper[kept]
        return cls(lower, upper)

    def compute_log_improvement(self, mean: Matrix, std: Matrix) -> Vector:
        """Return the logarithm of the expected improvement, from arrays (n, objectives)."""
        total = np.zeros((len(mean), len(self.lower)))
        for j, corners in enumerate(np.stack([self.lower.T, self.upper.T], axis=1)):
            edges, indices = np.unique(corners, return_inverse=True)
            log_improvements = np.where(
                np.isfinite(edges),
                compute_log_expected_improvement(
                    mean[:, j, None], std[:, j, None], np.nan_to_num(edges, neginf=0.0)
                ),
                -np.inf,
            )
            low, high = (log_improvements[:, each] for each in indices.reshape(2, -1))
            log_ratio = np.minimum(low - high, -1e-300)
            total += high + np.log(-np.expm1(log_ratio))
        return scipy.special.logsumexp(total, axis=1)
