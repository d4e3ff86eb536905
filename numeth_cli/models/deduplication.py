"""Memoization of a deterministic model, so that no point is run twice."""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping

import numpy as np

from numeth_cli.arrays import Array, Batch, get_batch_size

type EngineResult = tuple[Batch, Mapping[int, str]]  # outputs, and failure reasons by position

_MAX_RETAINED_BYTES = 2**26  # of outputs; beyond them, the oldest batches are evicted
_MAX_UNHASHED_SIZE = 32  # of a vector in a key


class Deduplicator:
    """Points are equal if they agree in `names`, the inputs that reach the model.

    With `may_be_noisy`, the first repeated point is run again; if its outputs differ, every later
    point is run too.
    """

    def __init__(self, names: Collection[str] | None, *, may_be_noisy: bool) -> None:
        self._names, self._needs_check, self._is_noisy = names, may_be_noisy, False
        self._results: dict[Hashable, tuple[EngineResult, int]] = {}  # with the point's position
        self._batches: deque[tuple[list[Hashable], int]] = deque()  # keys and bytes, oldest first
        self._retained_bytes = 0

    def evaluate_distinct(
        self, batch: Batch, evaluate: Callable[[Batch], EngineResult], *, strict: bool
    ) -> EngineResult:
        """Return the result for all of `batch`, calling `evaluate` on its new points alone."""
        if self._is_noisy:
            return evaluate(batch)

        def evaluate_positions(positions: list[int]) -> list[tuple[EngineResult, int]]:
            if not positions:
                return []
            result = evaluate({name: x[..., positions] for name, x in batch.items()})
            return [(result, i) for i in range(len(positions))]

        keys = self._create_keys(batch)
        first_positions: dict[Hashable, int] = {}
        for position, key in enumerate(keys):
            # A strict request repeats a tolerated failure, so that it aborts with its details.
            if key not in self._results or (strict and _has_failed(*self._results[key])):
                first_positions.setdefault(key, position)
        new_results = evaluate_positions([*first_positions.values()])
        self._results.update(zip(first_positions, new_results, strict=True))
        results = [self._results[key] for key in keys]
        if new_results:
            self._evict_old_batches([*first_positions], new_results[0][0][0])
        if len(first_positions) == len(keys):
            return new_results[0][0]
        repeats = sorted(set(range(len(keys))) - set(first_positions.values()))
        if self._needs_check:
            self._needs_check = False
            position = repeats.pop(0)
            earlier, (results[position],) = results[position], evaluate_positions([position])
            self._is_noisy = not _are_equal(earlier, results[position])
        if self._is_noisy:
            for position, result in zip(repeats, evaluate_positions(repeats), strict=True):
                results[position] = result
        return _stack_results(results)

    def record_result(self, batch: Batch, result: EngineResult) -> None:
        """Memoize points that were evaluated without `evaluate_distinct`."""
        self._results.update((key, (result, i)) for i, key in enumerate(self._create_keys(batch)))

    def _evict_old_batches(self, new_keys: list[Hashable], new_outputs: Batch) -> None:
        byte_count = sum(y.nbytes for y in new_outputs.values())
        self._batches.append((new_keys, byte_count))
        self._retained_bytes += byte_count
        while self._retained_bytes > _MAX_RETAINED_BYTES:
            keys, byte_count = self._batches.popleft()
            self._retained_bytes -= byte_count
            for key in keys:
                self._results.pop(key, None)

    def _create_keys(self, batch: Batch) -> list[Hashable]:
        size = get_batch_size(batch)
        used = [x for name, x in batch.items() if self._names is None or name in self._names]
        rows = [row for x in used for row in _list_key_rows(x.reshape(-1, size))]
        return list(zip(*rows, strict=True)) if rows else [()] * size


def _list_key_rows(x: Array) -> list[list[Hashable]]:
    if len(x) > _MAX_UNHASHED_SIZE and x.dtype.kind == "f":
        return [[hashlib.sha256(column.tobytes()).digest() for column in x.T]]
    return list(x.tolist())


def _has_failed(result: EngineResult, position: int) -> bool:
    return position in result[1]


def _get_outputs(result: EngineResult, position: int) -> dict[str, Array]:
    return {name: y[..., position] for name, y in result[0].items()}


def _are_equal(first: tuple[EngineResult, int], second: tuple[EngineResult, int]) -> bool:
    a, b = _get_outputs(*first), _get_outputs(*second)
    return a.keys() == b.keys() and all(np.array_equal(a[k], b[k], equal_nan=True) for k in a)


def _stack_results(results: list[tuple[EngineResult, int]]) -> EngineResult:
    points = [_get_outputs(*result) for result in results]
    # A batch in which every point failed has no outputs at all.
    nans = {k: np.full(y.shape, np.nan) for k, y in next(filter(None, points), {}).items()}
    outputs = {k: np.stack([(point or nans)[k] for point in points], axis=-1) for k in nans}
    return outputs, {i: r[1][j] for i, (r, j) in enumerate(results) if _has_failed(r, j)}
