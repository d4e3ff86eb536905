"""Sample sizes for sample average approximation and its validation."""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.statistics import GROUP_COUNT

_MAX_DEFAULT_SAMPLES, _MAX_PREDICTED_SAMPLES = 2**22, 2**18
# The model runs that validate an expansion: this count over the rarest probability, within a range.
_VALIDATION_TAIL_COUNT, _VALIDATION_RUN_RANGE = 8, (256, 2048)
_REQUESTED_DRAWS_PER_RUN = 16


@dataclass(frozen=True)
class SamplingPreset:
    min_size: int
    tail_count: int  # The expected number of draws in the rarest tail.
    min_adaptive_probability: float  # The sample does not grow for rarer events.
    validation_ratio: int

    def compute_default_size(self, min_probability: float) -> int:
        size = max(self.min_size, self.tail_count / min_probability)
        return min(1 << ceil(log2(size)), _MAX_DEFAULT_SAMPLES)


INEXPENSIVE_SAMPLING = SamplingPreset(
    min_size=4096, tail_count=400, min_adaptive_probability=1e-4, validation_ratio=4
)
EXPENSIVE_SAMPLING = SamplingPreset(
    min_size=256, tail_count=20, min_adaptive_probability=1e-3, validation_ratio=1
)


@dataclass(frozen=True)
class SampleSizes:
    search: int  # Draws per design.
    validation: int  # Independent draws at the final design.
    validation_runs: int  # The validation draws on which the model runs.
    direct: int  # `search` without an expansion.


def compute_sample_sizes(
    preset: SamplingPreset,
    min_probability: float,
    requested_size: int | None,
    *,
    uses_expansion: bool,
) -> SampleSizes:
    """Return sizes that resolve `min_probability`. An expansion makes the draws inexpensive."""
    search = direct = requested_size or preset.compute_default_size(min_probability)
    if uses_expansion:
        preset = INEXPENSIVE_SAMPLING
        predicted = min(preset.compute_default_size(min_probability), _MAX_PREDICTED_SAMPLES)
        search = max(direct, predicted)
    validation = max(search, min(preset.validation_ratio * search, _MAX_DEFAULT_SAMPLES))
    runs = validation = GROUP_COUNT * ceil(validation / GROUP_COUNT)
    if uses_expansion:
        runs = ceil(np.clip(_VALIDATION_TAIL_COUNT / min_probability, *_VALIDATION_RUN_RANGE))
        runs = max(runs, (requested_size or 0) // _REQUESTED_DRAWS_PER_RUN)
    return SampleSizes(search, validation, runs, direct)
