"""Where further runs would settle the boundary of the region in which a model crashes."""

import numpy as np

from numeth_cli.arrays import Batch, Vector
from numeth_cli.studies.common.emulation.emulator import Emulator

_REGION_COUNT = 48
_RELATIVE_TOLERANCE = 0.2  # on the probability of the region


def compute_misclassification_masses(
    emulator: Emulator, batch: Batch, weights: Vector, tolerance: float, rng: np.random.Generator
) -> Vector | None:
    """Return each point's weight times its probability of being misclassified.

    Return None if their sum is below `tolerance`, or is small beside the region's probability.
    """
    if emulator.data.is_successful.all():
        return None
    successes = emulator.model.sample_success(batch, _REGION_COUNT, rng).mean(axis=0)
    masses = weights * np.minimum(successes, 1 - successes)
    limit = max(tolerance, _RELATIVE_TOLERANCE * (weights @ (1 - successes)))
    return masses if masses.sum() > limit else None
