"""The weak greedy algorithm: extend the basis at the point with the largest error bound.

Results depend on the preceding batches, but not on the thread count.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.reduced.affine import NotAffineError
from numeth_cli.algorithms.fem.reduced.certified import CertifiedOutputs, ReducedModel
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.errors import NumethError

_MAX_BASIS_SIZE = 240
_TRAINING_SET_SIZE = 256  # points certified before the basis is evaluated on the remainder
_CANDIDATE_COUNT = 16  # training points with the largest bounds, re-evaluated in each greedy step
_CHUNK_SIZE = 96

AcceptCallback = Callable[[Indices, Mapping[str, Array]], None]


class GreedyBasisBuilder:
    """Evaluates a batch, and passes the certified outputs to `on_accept`."""

    def __init__(
        self,
        model: ReducedModel,
        batch: Mapping[str, Vector],
        rows: VariableValues,
        pool: Executor,
        on_accept: AcceptCallback,
    ) -> None:
        self._model, self._batch, self._rows = model, batch, rows
        self._pool, self._on_accept = pool, on_accept
        self._error_bounds: dict[int, Vector] = {}  # latest bounds of each rejected point
        self._uncertified: list[int] = []
        model.locate_probes(rows)

    def run(self, pending: Indices) -> Indices:
        """Return the indices in `pending` that still need a full-order solve."""
        is_growing = True
        while pending.size and is_growing:
            training = self._filter_uncertified(pending[:_TRAINING_SET_SIZE])
            remaining = pending[_TRAINING_SET_SIZE:]
            while training.size and is_growing:
                candidates = self._filter_uncertified(training[:_CANDIDATE_COUNT])
                training = training[_CANDIDATE_COUNT:]
                if candidates.size:
                    is_growing = self._extend_basis_at(int(candidates[0]))
                    training = self._sort_by_error_bound(np.append(training, candidates[1:]))
            pending = self._filter_uncertified(np.append(training, remaining))
        return np.sort(np.append(pending, np.array(self._uncertified, dtype=np.intp)))

    def _sort_by_error_bound(self, points: Indices) -> Indices:
        bounds = [-self._error_bounds[point].max() for point in points.tolist()]
        return points[np.argsort(bounds, kind="stable")]

    def _filter_uncertified(self, points: Indices) -> Indices:
        """Accept the points within tolerance; return those that a larger basis may certify."""

        def evaluate_chunk(chunk: Indices) -> CertifiedOutputs:
            batch = {name: column[chunk] for name, column in self._batch.items()}
            return self._model.evaluate_with_bounds(batch, chunk.size)

        chunks = [points[i : i + _CHUNK_SIZE] for i in range(0, points.size, _CHUNK_SIZE)]
        rejected = [points[:0]]
        for chunk, certified in zip(chunks, self._pool.map(evaluate_chunk, chunks), strict=True):
            bounds = certified.error_bounds.max(axis=0)
            is_accepted = bounds <= self._model.tolerance
            is_rejected = bounds > self._model.tolerance
            outputs = {name: y[..., is_accepted] for name, y in certified.outputs.items()}
            self._on_accept(chunk[is_accepted], outputs)
            self._uncertified += chunk[np.isnan(bounds)].tolist()
            self._error_bounds |= zip(
                chunk[is_rejected].tolist(), certified.error_bounds.T[is_rejected], strict=True
            )
            rejected.append(chunk[is_rejected])
        return self._sort_by_error_bound(np.concatenate(rejected))

    def _extend_basis_at(self, point: int) -> bool:
        """Add the snapshots at `point`, and return whether the basis can grow further."""
        if len(self._model.basis) >= _MAX_BASIS_SIZE:
            self._uncertified.append(point)
            return False
        values = {name: float(column[point]) for name, column in self._batch.items()}
        try:
            outputs, is_enriched = self._model.extend_basis(
                values, self._error_bounds[point], self._rows
            )
        except NumethError, NotAffineError:
            self._uncertified.append(point)  # its full-order solve reports the error
            return False
        self._on_accept(np.array([point]), {name: v[..., None] for name, v in outputs.items()})
        return is_enriched
