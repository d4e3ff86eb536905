"""The engine that answers from the request log, and stops the run where a result is missing."""

from collections import defaultdict, deque
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from numeth_cli.arrays import Batch
from numeth_cli.errors import ResultsPendingError
from numeth_cli.models.deduplication import EngineResult
from numeth_cli.models.engines import PointEngine
from numeth_cli.models.failures import EvaluationAbortError
from numeth_cli.models.kinds.external.model import ExternalModel
from numeth_cli.models.kinds.external.request_log import (
    Request,
    RequestLog,
    flatten_point,
)
from numeth_cli.models.model import Point

_KEY_DIGITS = 12  # a replay on another platform may differ in the rest


class ExternalEngine(PointEngine):
    """A fixed request is matched by its point, and an adjustable one by its position.

    A surrogate therefore keeps every run, even if a corrected result or another platform makes
    its replay propose other points.
    """

    model: ExternalModel

    @cached_property
    def _log(self) -> RequestLog:
        log = self.workspace.request_log
        log.models[self.model.index] = self.model.description
        return log

    @cached_property
    def _queues(self) -> dict[Hashable, deque[Request]]:
        """The logged requests that this launch has not yet asked for."""
        queues: dict[Hashable, deque[Request]] = defaultdict(deque)
        for request in self._log.requests:
            if request.model == self.model.index:
                key = None if request.is_adjustable else _create_match_key(request.point)
                queues[key].append(request)
        return queues

    def resolve_settings(self, batch: Batch) -> Batch:
        self.resolved_requests = requests = self._collect_results(batch, is_adjustable=True)
        settings = [request.setting for request in requests]
        columns = {name: np.array([each[name] for each in settings]).T for name in settings[0]}
        columns = {name: x + 0.0 if x.dtype.kind == "i" else x for name, x in columns.items()}
        self.has_changed_settings |= not all(np.array_equal(batch[k], columns[k]) for k in columns)
        return {**batch, **columns}

    def evaluate_batch(self, batch: Batch, first_index: int, *, strict: bool) -> EngineResult:
        requests = self.resolved_requests or self._collect_results(batch, is_adjustable=False)
        self.resolved_requests = []
        outcomes = [self._log.get_outcome(request) for request in requests]
        reasons = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, str)}
        if strict and reasons:
            self._log.pending = [requests[i] for i in reasons]  # so that they can be repeated
            index = min(reasons)
            raise EvaluationAbortError(requests[index].setting, reasons[index], first_index + index)
        return self._stack_outcomes(outcomes), reasons

    def _collect_results(self, batch: Batch, *, is_adjustable: bool) -> list[Request]:
        """Return a request for each point, or raise ResultsPendingError if any lacks a result."""
        log, requests = self._log, []
        for point in self._split_batch({k: batch[k] for k in self.model.parameter_names or ()}):
            queue = self._queues.get(None if is_adjustable else _create_match_key(point))
            reused = self.cache.reusable.get(self.cache.create_key(point))
            if queue:
                requests.append(queue.popleft())
                continue
            requests.append(log.add_request(self.model.index, point, is_adjustable=is_adjustable))
            if reused:
                requests[-1].values = flatten_point(reused)
                self.cache.reused_count += 1
        log.used_ids.update(request.id for request in requests)
        log.pending = [request for request in requests if log.get_outcome(request) is None]
        if log.pending:
            raise ResultsPendingError
        return requests


def _create_match_key(point: Point) -> Hashable:
    values = flatten_point(point).values()
    return tuple(x if isinstance(x, str) else f"{x + 0.0:.{_KEY_DIGITS}g}" for x in values)
