"""A small weighted subsample of a simulation, dense where rare events and extreme quantiles lie."""

from collections.abc import Callable
from math import inf
from operator import itemgetter

import numpy as np

from numeth_cli.algorithms.sampling.chunk import SampleChunk, concatenate_chunks, map_chunk_arrays
from numeth_cli.arrays import Array, Matrix, Vector


class StratifiedSubsample:
    """Keeps the first `base_count` points, and later ones among the `near_count` nearest so far.

    `compute_distances` gives a row for each criterion of nearness, such as an event's margin. The
    size grows by about `near_count` for each criterion and doubling of the simulation.
    """

    def __init__(
        self, base_count: int, near_count: int, compute_distances: Callable[[SampleChunk], Matrix]
    ) -> None:
        self._base_count, self._near_count = base_count, near_count
        self._compute_distances = compute_distances
        self._parts: list[SampleChunk] = []
        self._distances: list[Matrix] = []
        self._stages: list[tuple[int, Vector]] = []  # Points seen under each set of thresholds.
        self._seen_count = 0

    def add_chunk(self, chunk: SampleChunk) -> None:
        (cells, steps), start = chunk.shape, 0
        while start < steps:
            seen = self._seen_count
            stop = min(steps, start + max(max(seen, self._base_count - seen) // cells, 2))
            part = map_chunk_arrays(chunk, itemgetter((..., slice(start, stop))))
            self._seen_count += cells * (stop - start)
            start = stop
            self._add_part(part, is_base=2 * seen < self._base_count)

    def get_sample(self) -> tuple[SampleChunk, Vector]:
        """Return the points as one cell, and their Horvitz-Thompson weights, which add up to 1."""
        distances = np.concatenate(self._distances, axis=1)
        counts = sum(count * _is_near(distances, limits) for count, limits in self._stages)
        return concatenate_chunks(self._parts), 1 / np.asarray(counts)

    def _add_part(self, part: SampleChunk, *, is_base: bool) -> None:
        distances = np.nan_to_num(self._compute_distances(part), nan=np.finfo(float).max)
        count, limits = distances.shape[1], np.full(len(distances), inf)
        if is_base and not len(distances):
            distances, limits = np.zeros((1, count)), np.full(1, inf)
        elif not is_base:
            if not len(distances):
                return
            earlier = np.concatenate(self._distances, axis=1)
            rank = min(self._near_count, earlier.shape[1] - 1)
            limits = np.partition(earlier, rank, axis=1)[:, rank]
        is_kept = _is_near(distances, limits)
        if self._stages and np.array_equal(limits, self._stages[-1][1]):
            count += self._stages.pop()[0]
        self._stages.append((count, limits))
        if is_kept.any():
            mask = is_kept.reshape(part.shape)
            self._parts.append(map_chunk_arrays(part, lambda a: a[..., None, mask]))
            self._distances.append(distances[:, is_kept])


def _is_near(distances: Matrix, limits: Vector) -> Array:
    return (distances < limits[:, None]).any(axis=0)
