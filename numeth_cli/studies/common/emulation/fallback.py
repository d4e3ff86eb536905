"""The fallback from a poor emulator to a sample of the model itself."""

from math import inf

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Batch
from numeth_cli.studies.common.emulation.emulator import Emulator

MAX_POOR_TRAINING_COUNT = 400  # Further runs would make a poor emulator slow rather than good.


def prefers_direct_estimate(emulated: Estimate, direct: Estimate, sampling_error: float) -> bool:
    """Whether `direct`, with this standard error, is more precise than `emulated` or refutes it."""
    # Data and discretization errors are common to both, and so are left out.
    surrogate_error = (emulated.error_sources or {}).get(ErrorSource.SURROGATE, inf)
    gap = max(direct.low - emulated.high, emulated.low - direct.high)
    return 0 < sampling_error < surrogate_error or gap > direct.half_width / 2 > 0


def evaluate_directly(emulator: Emulator, batch: Batch) -> Batch:
    """Return the model's own outputs, NaN after a crash. The next fit also trains on these runs."""
    runs = emulator.runs
    if len(runs.data.x) >= MAX_POOR_TRAINING_COUNT:
        return emulator.original(batch, tolerate=True)
    y = runs.evaluate_points(runs.encode_points(batch), tolerate=True)
    outputs = runs.output_codec.decode(np.where(np.isfinite(y).all(axis=1), y.T, np.nan))
    return emulator.evaluator.add_derived_outputs(batch, outputs)
