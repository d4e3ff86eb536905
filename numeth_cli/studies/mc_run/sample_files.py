"""The columns of samples.csv and resampled.csv."""

from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.algorithms.sampling.chunk import SampleChunk
from numeth_cli.arrays import Array


def build_sample_table(
    chunks: Sequence[SampleChunk], space: InputSpace, rows: int
) -> tuple[dict[str, Array], Array | None]:
    """The inputs and outputs of the first rows, and their importance weights."""
    parts, weights = [], []
    for chunk in chunks:
        assert chunk.inputs is not None
        cell_count, step_count = shape = chunk.inputs.shape[1:]
        count = cell_count * step_count
        # Truncate along the step axis, so that every stratum or replicate is represented equally.
        by_step = np.arange(count).reshape(shape).T.ravel()
        indices = np.sort(by_step[:rows])
        part = space.to_table(chunk.inputs.reshape(space.dimension, count).T[indices])
        for name, y in chunk.outputs.items():
            part[_make_unique_name(name, part)] = y.ravel()[indices]
        part |= {name: y.reshape(len(y), count)[:, indices] for name, y in chunk.curves.items()}
        parts.append(part)
        weights += [] if chunk.weights is None else [chunk.weights.ravel()[indices]]
        rows -= indices.size
    table = {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}
    return table, np.concatenate(weights) if weights else None


def build_samples_file(
    chunks: Sequence[SampleChunk], space: InputSpace, rows: int
) -> dict[str, Array]:
    table, weights = build_sample_table(chunks, space, rows)
    return table if weights is None else {**table, _make_unique_name("weight", table): weights}


def build_resampled_file(
    chunks: Sequence[SampleChunk], space: InputSpace, n: int, count: int, rng: np.random.Generator
) -> dict[str, Array]:
    table, weights = build_sample_table(chunks, space, n)
    assert weights is not None
    rows = rng.permutation(resample_systematic(weights, count, rng))
    return {name: column[..., rows] for name, column in table.items()}


def _make_unique_name(name: str, table: dict[str, Array]) -> str:
    while name in table:
        name += "_"
    return name
