"""The Monte Carlo loop: chunks evaluated on threads and merged in order, in bounded memory.

Results are independent of the thread count.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numeth_cli.algorithms.sampling.accumulators import (
    ChunkStatistics,
    EstimationRequest,
    SampleAccumulator,
)
from numeth_cli.algorithms.sampling.chunk import SampleChunk, concatenate_chunks
from numeth_cli.algorithms.sampling.parallel import open_ordered_map
from numeth_cli.algorithms.sampling.samplers import Sampler

_PILOT_POINTS = 2**17
_PILOT_VALUES = 2**22
_MAX_CHUNKS_PER_ROUND = 512
_FIRST_ROUND_SIZE = 64
# Sequential stopping overshoots the forecast size slightly, and limits the cost of a poor forecast.
_FORECAST_MARGIN, _MIN_GROWTH, _MAX_GROWTH = 1.02, 1.05, 2


@dataclass(frozen=True)
class SimulationResult:
    accumulator: SampleAccumulator
    pilot: SampleChunk  # The first points, without their inputs: all of a modest run.
    retained_chunks: Sequence[SampleChunk]
    checkpoints: Sequence[SampleAccumulator]  # From the pilot's end on.

    def build_history(self) -> list[SampleAccumulator]:
        """Return the accumulator's state at each doubling of the sample size."""
        cells, steps = self.pilot.shape
        request = replace(self.accumulator.request, quantiles=(), pairs=())
        min_steps = 1 if request.layout.replicated else 4
        sizes = [1 << k for k in range((steps - 1).bit_length())]
        early = [self.pilot.slice_steps(s) for s in sizes if s >= min_steps and cells * s >= 16]
        return [*(SampleAccumulator(request, chunk) for chunk in early), *self.checkpoints]


def run_simulation(
    sampler: Sampler,
    evaluate_chunk: Callable[[int, int], SampleChunk],
    request: EstimationRequest,
    *,
    keep_count: float = 0,
    max_kept_values: float = np.inf,
    keeps_curves: bool = False,
    threads: int = 1,
    growth_factor: Callable[[SampleAccumulator], float] | None = None,
    observe_chunk: Callable[[SampleChunk], None] | None = None,
    advance: Callable[[int], object] = lambda _: None,
) -> SimulationResult:
    """Accumulate `evaluate_chunk(start, stop)` over the sampler's steps.

    The first `keep_count` points are retained, up to `max_kept_values` inputs and outputs.
    `growth_factor` returns the factor by which the sample must grow; the run stops at 1 or less.
    `observe_chunk` receives every chunk, in order.
    """
    cells, kept = sampler.layout.cells, []
    pilot: list[SampleChunk] = []
    checkpoints: list[SampleAccumulator] = []
    accumulator: SampleAccumulator | None = None

    def process_chunk(
        step_range: tuple[int, int],
    ) -> tuple[SampleChunk | None, SampleChunk | ChunkStatistics, bool, int]:
        chunk = evaluate_chunk(*step_range)
        part: SampleChunk | ChunkStatistics = replace(chunk, inputs=None, curves={})
        if accumulator and streaming:
            part = accumulator.measure_chunk(chunk)
        width = sampler.source.dimension + len(chunk.outputs)
        is_kept = cells * step_range[0] < min(keep_count, max_kept_values / width)
        return chunk if is_kept or observe_chunk else None, part, is_kept, cells * chunk.shape[1]

    # Once glibc has seen a block this large freed, it stops unmapping each chunk's arrays.
    np.empty(2**21)
    start, target, streaming = 0, sampler.steps, False
    if growth_factor:
        target = min(sampler.count_steps(_FIRST_ROUND_SIZE), target)
    # A chunk holds its arrays until it is observed, so few may be pending.
    with open_ordered_map(threads, 2 * threads if observe_chunk else None) as apply:
        while start < target:
            if streaming:
                stop = start + min(start, _MAX_CHUNKS_PER_ROUND * sampler.block_size)
            else:
                stop = _count_pilot_steps(sampler, pilot)
            stop = min(target, -(-stop // sampler.block_size) * sampler.block_size)
            measurements: list[ChunkStatistics] = []
            for chunk, part, is_kept, count in apply(
                process_chunk, list(sampler.iter_step_ranges(start, stop))
            ):
                if chunk and is_kept:
                    kept.append(chunk if keeps_curves else replace(chunk, curves={}))
                if chunk and observe_chunk:
                    observe_chunk(chunk)
                (measurements if streaming else pilot).append(part)
                advance(count)
            start = stop
            if accumulator and streaming:
                accumulator.add_statistics(measurements)
            else:
                streaming = start >= _count_pilot_steps(sampler, pilot)
                if not streaming and start < target:
                    continue
                pilot, checkpoints = [concatenate_chunks(pilot)], []
                accumulator = SampleAccumulator(request, pilot[0])
            checkpoints.append(accumulator.create_snapshot())
            if growth_factor and start == target and (factor := growth_factor(accumulator)) > 1:
                factor = min(max(_FORECAST_MARGIN * factor, _MIN_GROWTH), _MAX_GROWTH)
                target = min(sampler.count_steps(cells * start * factor), sampler.steps)
    assert accumulator
    return SimulationResult(accumulator, pilot[0], kept, checkpoints)


def _count_pilot_steps(sampler: Sampler, pilot: Sequence[SampleChunk]) -> int:
    """Return the pilot's length, which depends on the output count of its first chunk."""
    if not pilot:
        return sampler.block_size
    points = min(_PILOT_POINTS, _PILOT_VALUES // len(pilot[0].outputs))
    return max(points // sampler.layout.cells, sampler.block_size, 2)
