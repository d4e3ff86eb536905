"""Measurements that may be censored."""

from dataclasses import dataclass

import numpy as np
import scipy

from numeth_cli.arrays import Array

_GROUP_COUNT = 300  # Grouping then changes a variance by about 1e-4 of itself.


@dataclass(frozen=True)
class CensoredSample:
    """Arrays of shape (n,), or (samples, n) for a batch of samples."""

    values: Array  # For a censored measurement, its limit.
    sides: Array  # -1 if the measurement is below its value, 1 if above, and 0 if exact.
    counts: Array

    @classmethod
    def from_values(cls, values: Array, sides: Array | None = None) -> CensoredSample:
        sides = np.zeros(values.shape) if sides is None else sides
        return cls(values, sides, np.ones(values.shape))

    @property
    def size(self) -> int:
        return round(float(self.counts.sum()))

    def select_rows(self, index: Array) -> CensoredSample:
        return CensoredSample(self.values[index], self.sides[index], self.counts[index])

    def compress_values(self, *, is_discrete: bool) -> CensoredSample:
        """Return a short weighted sample with nearly the same likelihood, and the same extremes.

        Adjacent order statistics are replaced by their mean, in groups of equal normal score width.
        """
        parts = []
        for side in np.unique(self.sides):
            values = np.sort(self.values[self.sides == side])
            if is_discrete or (n := values.size) <= _GROUP_COUNT:
                means, counts = np.unique(values, return_counts=True)
            else:
                scores = np.linspace(1, -1, _GROUP_COUNT) * scipy.special.ndtri(1 / n)
                ranks = np.rint(n * scipy.special.ndtr(scores)).astype(int)
                starts = np.union1d(ranks, [0, 1, n - 1])
                counts = np.diff(starts, append=n)
                means = np.add.reduceat(values, starts) / counts
            parts.append([means, np.full(means.size, side), counts])
        return CensoredSample(*np.hstack(parts))
