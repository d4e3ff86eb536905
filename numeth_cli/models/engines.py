"""Engines that turn a batch into tasks for a backend, and the outcomes into arrays."""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.arrays import Array, Batch, get_batch_size
from numeth_cli.errors import RunError
from numeth_cli.models.backends.base import Backend
from numeth_cli.models.cache import SEED_KEY, EvaluationCache
from numeth_cli.models.deduplication import EngineResult
from numeth_cli.models.evaluator import Engine, SeedFunction
from numeth_cli.models.failures import EvaluationAbortError
from numeth_cli.models.fingerprint import Fingerprint
from numeth_cli.models.forecast import MIN_POINT_TIME, RuntimeForecast
from numeth_cli.models.journal import EvaluationKey, EvaluationOutcome
from numeth_cli.models.model import PointModel, Task
from numeth_cli.models.workspace import WORK_INDEX_FILE, Workspace
from numeth_cli.progress import open_progress_bar


@dataclass
class WorkerEngine(Engine):
    """Starts its backend at first use, so a replay from the journal needs none."""

    derive_seed: SeedFunction
    start_backend: Callable[[], Backend]
    _backend: Backend | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def backend(self) -> Backend:
        with self._lock:
            self._backend = self._backend or self.start_backend()
            return self._backend

    @property
    def startup_time(self) -> float:
        return self._backend.startup_time if self._backend else 0.0


class VectorEngine(WorkerEngine):
    """Sends whole batches to a vectorised function, and bisects a batch that raises."""

    def evaluate_batch(self, batch: Batch, first_index: int, *, strict: bool) -> EngineResult:
        def bisect_batch(start: int, end: int) -> Iterator[tuple[int, EvaluationOutcome]]:
            points = {name: np.array(x[..., start:end]) for name, x in batch.items()}
            index, size = first_index + start, end - start
            outcome = self.backend.evaluate(Task(index, points, self.derive_seed(index)))
            if not isinstance(outcome, str):
                yield start, {name: _reshape_output(name, y, size) for name, y in outcome.items()}
            elif size > 1:
                halves = [
                    *bisect_batch(start, start + size // 2),
                    *bisect_batch(start + size // 2, end),
                ]
                if not any(isinstance(part, str) for _, part in halves):
                    raise RunError(f"the function fails on arrays; remove `vectorized`. {outcome}")
                yield from halves
            elif strict:
                point = {name: x[..., 0] for name, x in points.items()}
                raise EvaluationAbortError(point, outcome, index)
            else:
                yield start, outcome

        parts = list(bisect_batch(0, get_batch_size(batch)))
        reasons = {start: part for start, part in parts if isinstance(part, str)}
        successes = [part for _, part in parts if not isinstance(part, str)]
        if len(parts) == 1 or not successes:
            return successes[0] if successes else {}, reasons
        nans = {name: np.full((*y.shape[:-1], 1), np.nan) for name, y in successes[0].items()}
        filled = [nans if isinstance(part, str) else part for _, part in parts]
        return {name: np.concatenate([part[name] for part in filled], -1) for name in nans}, reasons


def _reshape_output(name: str, y: Any, size: int) -> Array:
    y = np.asarray(y)
    if y.ndim > 2 or (y.shape[-1:] != (size,) and size > 1):
        raise RunError(
            f"a vectorized function must return a value for each of its {size} points, along the "
            f"last axis, but {name} has the shape {y.shape}"
        )
    return y.reshape(-1) if y.size == 1 else y.reshape(-1, size) if size == 1 else y


@dataclass
class PointEngine(WorkerEngine):
    """Runs one task for each point whose outcome is not in the cache."""

    model: PointModel
    fingerprint: Fingerprint
    cache: EvaluationCache
    workspace: Workspace
    _: KW_ONLY
    directory_prefix: str
    integer_inputs: Collection[str]
    show_progress: bool
    forecast: RuntimeForecast
    workers: int

    def evaluate_batch(self, batch: Batch, first_index: int, *, strict: bool) -> EngineResult:
        points = self._split_batch(batch)
        keys = [self._create_key(point, index) for index, point in enumerate(points, first_index)]
        known = map(self.cache.find_outcome, keys)
        outcomes = [None if strict and isinstance(outcome, str) else outcome for outcome in known]
        self.batch_outcomes = outcomes
        missing = [i for i, outcome in enumerate(outcomes) if outcome is None]
        self.forecast.start_batch(len(outcomes) - len(missing))
        if missing:
            tasks = (self._create_task(first_index + i, points[i]) for i in missing)
            backend, stopped = self.backend, threading.Event()

            def get_next_task() -> Task | None:
                with self._lock:
                    return None if stopped.is_set() else next(tasks, None)

            def record_outcome(task: Task, outcome: EvaluationOutcome) -> bool:
                if not backend.uploads_files:
                    self.fingerprint.require_unchanged_files()
                outcomes[task.index - first_index] = outcome
                if task.directory and os.path.isdir(task.directory):  # noqa: PTH112
                    self._index_work_directory(task, keys[task.index - first_index][1])
                if strict and isinstance(outcome, str):
                    stopped.set()  # running tasks finish; a resumed run repeats this one
                else:
                    self.cache.add_outcome(keys[task.index - first_index], outcome)
                bar.add_completed()
                running_count = min(self.workers - 1, len(missing) - int(bar.completed))
                self.forecast.record_finished(1, MIN_POINT_TIME, running_count, self.startup_time)
                return not stopped.is_set()

            with open_progress_bar("Evaluating", len(missing), enabled=self.show_progress) as bar:
                backend.run(get_next_task, record_outcome, len(missing))
        outcomes = self.resample_outcomes(outcomes)
        reasons = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, str)}
        if strict and reasons:
            index = min(reasons)
            raise EvaluationAbortError(points[index], reasons[index], first_index + index)
        return self._stack_outcomes(outcomes), reasons

    def _index_work_directory(self, task: Task, repeat: int) -> None:
        """Record the point of a kept directory, from which a later run may read other outputs."""
        inputs = {**task.point, SEED_KEY: task.seed} if self.model.is_stochastic else task.point
        entry = {"model": self.fingerprint.digest, "inputs": inputs, "repeat": repeat}
        line = json.dumps(
            entry | {"directory": Path(task.directory).name}, default=np.ndarray.tolist
        )
        with self._lock, (self.workspace.directory / WORK_INDEX_FILE).open("a") as file:
            file.write(f"{line}\n")

    def render_preview(self, batch: Batch) -> dict[str, str]:
        return self.model.render_preview(Task(0, self._split_batch(batch)[0], self.derive_seed(0)))

    def _split_batch(self, batch: Batch) -> list[dict[str, Any]]:
        typed = [
            _convert_integer_column(x) if k in self.integer_inputs else x for k, x in batch.items()
        ]
        columns = [x.tolist() if x.ndim == 1 else list(x.T.copy()) for x in typed]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)] or [{}]

    def _create_key(self, point: dict[str, Any], index: int) -> EvaluationKey:
        seed = {SEED_KEY: self.derive_seed(index)} if self.model.is_stochastic else {}
        return self.cache.create_key(point | seed)

    def _create_task(self, index: int, point: dict[str, Any]) -> Task:
        seed = self.derive_seed(index)
        if not self.model.runs_in_threads:
            return Task(index, point, seed)
        directory = self.workspace.get_work_directory(f"{self.directory_prefix}{index + 1}")
        return Task(index, point, seed, directory, self.workspace.keeps_work_directories)

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """The declared output shapes. The first success adds the others."""
        declared = self.model.outputs or {}
        return {name: shape for name, shape in declared.items() if shape is not None}

    def _stack_outcomes(self, outcomes: list[EvaluationOutcome | None]) -> Batch:
        successes = [outcome for outcome in outcomes if isinstance(outcome, dict)]
        shapes = self._shapes
        if successes and len(shapes) < len(self.model.outputs or shapes or successes[0]):
            shapes.update({name: np.shape(y) for name, y in successes[0].items()} | shapes)
        if not successes and len(shapes) < len(self.model.outputs or ()):
            return {}
        nans = {name: np.full(shape, np.nan).tolist() for name, shape in shapes.items()}
        rows = [outcome if isinstance(outcome, dict) else nans for outcome in outcomes]
        try:
            if any(row.keys() != shapes.keys() for row in successes):
                raise ValueError
            return {
                k: np.array([row[k] for row in rows], float).reshape(len(rows), *shapes[k]).T
                for k in self.model.outputs or shapes
            }
        except ValueError:
            found = ({name: np.shape(y) for name, y in row.items()} for row in successes)
            other = next((each for each in found if each != shapes), "ragged lists")
            message = f"the outputs' names and sizes must not change, but {shapes} became {other}"
            raise RunError(message) from None


def _convert_integer_column(x: Array) -> Array:
    """An integer input stays float where a design puts points between integers."""
    return x.astype(np.int64) if ((x == np.rint(x)) & (np.abs(x) < 2**63)).all() else x
