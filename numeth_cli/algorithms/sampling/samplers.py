"""Random, antithetic, stratified, Latin hypercube and randomised quasi-Monte Carlo sampling.

Points have the layout (cells, steps), which determines the valid standard error: the cells are
either independent replicates, or strata whose steps (or pairs of steps) are independent.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.algorithms.probability.sequences import (
    Halton,
    NestedSobol,
    Sobol,
    sample_latin_hypercube,
    sample_nested_latin_hypercube,
)
from numeth_cli.algorithms.sampling.sources import SampleSource, WeightedPoints
from numeth_cli.arrays import Array

RngFactory = Callable[[int], np.random.Generator]

MAX_STRATA = 2**15
MIN_SCRAMBLES = 16
_MAX_NESTED_SAMPLES = 2**22  # Beyond this, nested scrambling costs more than a formula model.
# More replicates improve the standard error's estimate; larger replicates reduce the error.
_LHS_REPLICATES, _MAX_SMALL_LHS_REPLICATES = (20, 16), 12
_MIN_LARGE_LHS_SAMPLES = 100


@dataclass(frozen=True)
class SampleLayout:
    cells: int = 1
    replicated: bool = False
    paired: bool = False

    @property
    def is_iid(self) -> bool:
        """Whether the points are independent draws."""
        return self == SampleLayout()


class Sampler(ABC):
    """Generates any range of steps independently, from that range's own random stream."""

    def __init__(
        self, source: SampleSource, layout: SampleLayout, sample_count: int, streams: RngFactory
    ) -> None:
        self.source, self.layout, self._streams = source, layout, streams
        width = source.dimension + source.space.field_value_count
        block_size = max(_compute_chunk_size(width) // layout.cells, 1)
        self.block_size = _round_down_power_of_two(block_size)
        self.steps = self.count_steps(sample_count)

    def limit_chunk_size(self, point_count: int) -> None:
        """Make a range of steps about `point_count` points at most. This changes the sample."""
        steps = _round_down_power_of_two(max(point_count // self.layout.cells, 2))
        self.block_size = min(self.block_size, steps)

    def count_steps(self, sample_count: float) -> int:
        """Return the smallest valid number of steps that gives at least `sample_count` points."""
        return max(-int(-sample_count // self.layout.cells), 1 if self.layout.replicated else 2)

    def iter_step_ranges(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        while start < stop:
            end = min(stop, (start // self.block_size + 1) * self.block_size)
            yield start, end
            start = end

    @abstractmethod
    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        """Return the points of a range from `iter_step_ranges`, in cell-major order."""

    def _draw_uniform(self, start: int, stop: int, stride: int = 1) -> Array:
        """Return shape (dimension, cells, steps/stride), independent of the run's length."""
        first = start - start % self.block_size
        shape = self.source.dimension, self.layout.cells, self.block_size // stride
        u = self._streams(first).random(shape)
        return np.maximum(u[..., (start - first) // stride : (stop - first) // stride], ALMOST_ZERO)


class RandomSampler(Sampler):
    def __init__(self, source: SampleSource, sample_count: int, streams: RngFactory) -> None:
        super().__init__(source, SampleLayout(), sample_count, streams)

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        # Always a whole block, so that sample i does not depend on how many were asked for.
        first = start - start % self.block_size
        x, weights = self.source.sample(self._streams(first), self.block_size)
        rows = slice(start - first, stop - first)
        return x[rows], None if weights is None else weights[rows]


class AntitheticSampler(Sampler):
    """Antithetic variates: each point u is followed by 1 - u."""

    def __init__(self, source: SampleSource, sample_count: int, streams: RngFactory) -> None:
        super().__init__(source, SampleLayout(paired=True), sample_count, streams)

    def count_steps(self, sample_count: float) -> int:
        return 2 * super().count_steps(sample_count / 2)

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        u = np.empty((self.source.dimension, stop - start))
        u[:, ::2] = self._draw_uniform(start, stop, stride=2)[:, 0]
        u[:, 1::2] = 1 - u[:, ::2]
        return self.source.from_unit(u.T)


class StratifiedSampler(Sampler):
    """Equal allocation to equiprobable strata. `strata` maps a column to its stratum count."""

    def __init__(
        self,
        source: SampleSource,
        sample_count: int,
        streams: RngFactory,
        strata: Mapping[int, int],
    ) -> None:
        super().__init__(source, SampleLayout(prod(strata.values())), sample_count, streams)
        self._strata = strata
        self._corners = np.indices(list(strata.values())).reshape(len(strata), -1, 1)

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        u = self._draw_uniform(start, stop)
        for (column, count), corner in zip(self._strata.items(), self._corners, strict=True):
            u[column] = np.minimum((corner + u[column]) / count, ALMOST_ONE)
        return self.source.from_unit(u.reshape(len(u), -1).T)


class LatinHypercubeSampler(Sampler):
    """Independent replicates, each a Latin hypercube in every range of steps."""

    def __init__(self, source: SampleSource, sample_count: int, streams: RngFactory) -> None:
        # The count is unchanged when `sample_count` doubles, so the larger run nests the smaller.
        limit = min(max(sample_count // 2, 2), _MAX_SMALL_LHS_REPLICATES)
        is_large = sample_count >= _MIN_LARGE_LHS_SAMPLES
        choices = _LHS_REPLICATES if is_large else range(limit, limit * 5 // 8, -1)
        replicates = min(choices, key=lambda count: -sample_count % count)
        super().__init__(source, SampleLayout(replicates, replicated=True), sample_count, streams)

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        dimension, cells = self.source.dimension, self.layout.cells
        hypercube = sample_latin_hypercube if start else sample_nested_latin_hypercube
        u = hypercube(stop - start, dimension * cells, self._streams(start))
        return self.source.from_unit(u.T.reshape(dimension, cells * (stop - start)).T)


class RandomizedQmcSampler(Sampler):
    """Independent scrambles of a sequence, 16 to 32 of them, each a power of two long."""

    def __init__(
        self,
        source: SampleSource,
        sample_count: int,
        streams: RngFactory,
        sequence: type[Sobol | Halton],
    ) -> None:
        scrambles = -(-sample_count // compute_scramble_length(sample_count))
        if scrambles == 2 * MIN_SCRAMBLES:
            scrambles = MIN_SCRAMBLES
        super().__init__(source, SampleLayout(scrambles, replicated=True), sample_count, streams)
        self._sequence = sequence(source.dimension, streams(0), scrambles)

    def count_steps(self, sample_count: float) -> int:
        return 1 << (super().count_steps(sample_count) - 1).bit_length()

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        return self.source.from_unit(self._sequence.generate_points(start, stop - start))


class SobolSequenceSampler(Sampler):
    """One scrambled sequence of any length, with the conservative errors of independent points."""

    def __init__(self, source: SampleSource, streams: RngFactory, sample_count: int) -> None:
        super().__init__(source, SampleLayout(), sample_count, streams)
        self._sequence = Sobol(source.dimension, streams(0))

    def draw_points(self, start: int, stop: int) -> WeightedPoints:
        return self.source.from_unit(self._sequence.generate_points(start, stop - start))


def make_sampler(
    name: str,
    source: SampleSource,
    sample_count: int,
    streams: RngFactory,
    strata: Mapping[int, int],
    *,
    may_stop_early: bool = False,
) -> Sampler:
    if name == "stratified":
        return StratifiedSampler(source, sample_count, streams, strata)
    if name == "sobol":
        nested = may_stop_early or sample_count <= _MAX_NESTED_SAMPLES
        return RandomizedQmcSampler(source, sample_count, streams, NestedSobol if nested else Sobol)
    if name == "halton":
        return RandomizedQmcSampler(source, sample_count, streams, Halton)
    if name == "lhs":
        return LatinHypercubeSampler(source, sample_count, streams)
    sampler = AntitheticSampler if name == "antithetic" else RandomSampler
    return sampler(source, sample_count, streams)


def compute_scramble_length(sample_count: int) -> int:
    return _round_down_power_of_two(max(sample_count // MIN_SCRAMBLES, 1))


def _compute_chunk_size(dimension: int) -> int:
    """Return a point count that fits the CPU cache yet amortises Python's overhead."""
    width = max(dimension, 1)
    return max(min(2**16, 2**19 // width), min(2**12, 2**22 // width), 64)


def _round_down_power_of_two(n: int) -> int:
    return 1 << n.bit_length() - 1
