"""A range of evaluated sample points. Arrays have shape (cells, steps)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from numeth_cli.arrays import Array


@dataclass(frozen=True)
class SampleChunk:
    inputs: Array | None  # (columns, cells, steps), or None once they are no longer needed.
    outputs: Mapping[str, Array]  # By scalar output or vector element; NaN where not known.
    controls: Mapping[str, Array]  # The control variate's outputs.
    weights: Array | None  # Importance weights.
    valid_mask: Array | None  # Successful evaluations; None if failures stop the run.
    hits: Mapping[str, Array]  # Where each event, and its condition, certainly hold.
    conditions: Mapping[str, Array]  # Where each condition holds or might.
    undecided: Mapping[str, Array]  # Where a failed evaluation leaves an event unknown.
    raw_outputs: Mapping[str, Array] = field(default_factory=dict)  # Before prediction errors.
    curves: Mapping[str, Array] = field(default_factory=dict)  # Each (size, cells, steps).

    @property
    def shape(self) -> tuple[int, int]:
        cells, steps = next(iter(self.outputs.values())).shape
        return cells, steps

    @property
    def valid_weights(self) -> Array | None:
        """The weights of the outputs' statistics, or None if all are one."""
        if self.weights is None or self.valid_mask is None:
            return self.valid_mask if self.weights is None else self.weights
        return self.weights * self.valid_mask

    def slice_steps(self, steps: int) -> SampleChunk:
        return map_chunk_arrays(self, lambda array: array[..., :steps])


def map_chunk_arrays(chunk: SampleChunk, function: Callable[[Array], Array]) -> SampleChunk:
    def map_field(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: function(array) for name, array in value.items()}
        return None if value is None else function(value)

    return SampleChunk(*(map_field(getattr(chunk, f.name)) for f in fields(chunk)))


def concatenate_chunks(chunks: Sequence[SampleChunk]) -> SampleChunk:
    """Concatenate consecutive chunks along the step axis."""

    def concatenate_field(parts: list[Any]) -> Any:
        if isinstance(parts[0], Mapping):
            return {name: concatenate_field([part[name] for part in parts]) for name in parts[0]}
        return None if any(part is None for part in parts) else np.concatenate(parts, axis=-1)

    if len(chunks) == 1:
        return chunks[0]
    columns = ([getattr(chunk, f.name) for chunk in chunks] for f in fields(SampleChunk))
    return SampleChunk(*map(concatenate_field, columns))
