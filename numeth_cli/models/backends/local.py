"""The backend for this machine."""

import errno
import queue
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import isfinite
from pathlib import Path
from typing import Any

from numeth_cli.models.backends.base import BackendSetup, CompletionCallback, TaskSupplier
from numeth_cli.models.backends.worker import Worker
from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import EvaluationError, PointModel, Task
from numeth_cli.models.supervisor import SUPERVISOR
from numeth_cli.resource_limits import reserve_descriptors

# A batch system signals all processes at once, so a child may die before numeth gets the signal.
EXTERNAL_SIGNAL_MARKERS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGKILL", "status 143", "status 130")
SIGNAL_GRACE_PERIOD = 0.3  # seconds
MIN_FREE_BYTES = 65_536  # with less, a failure is attributed to the disk
CANCEL_INTERVAL = 0.02  # seconds between attempts to kill running tasks


def start_backend(setup: BackendSetup) -> LocalBackend:
    if setup.model.runs_inline:
        setup.workspace.resources.enter_context(setup.model.open_inline())
        return InlineBackend(setup.model, 1, setup.execution.retries)
    return LocalBackend(setup.model, reserve_descriptors(setup.workers), setup.execution.retries)


class LocalBackend:
    """A pool of threads, each of which waits for one program or worker process at a time."""

    uploads_files = False

    def __init__(self, model: PointModel, workers: int, retries: int) -> None:
        self._model, self._workers, self._retries = model, workers, retries
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._started: list[Worker] = []
        self._cancelled = threading.Event()

    @property
    def startup_time(self) -> float:
        return max((worker.startup_time for worker in self._started), default=0.0)

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def run(
        self, get_next_task: TaskSupplier, on_finished: CompletionCallback, task_count: int
    ) -> None:

        thread_results: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def process_tasks() -> None:
            try:
                with self._acquire_worker() as evaluate:
                    while not self._cancelled.is_set() and (task := get_next_task()):
                        outcome = self._evaluate_with_retries(evaluate, task)
                        if not (isinstance(outcome, str) and self._cancelled.is_set()):
                            on_finished(task, outcome)
                thread_results.put(None)
            except BaseException as error:
                thread_results.put(error)

        count = min(self._workers, task_count)
        threads = [threading.Thread(target=process_tasks, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                if error := thread_results.get():
                    raise error
        except BaseException:
            self._cancelled.set()
            while any(thread.is_alive() for thread in threads):
                self.cancel()
                time.sleep(CANCEL_INTERVAL)
            raise

    def cancel(self) -> None:
        """Kill the running evaluations, and retry none from now on."""
        self._cancelled.set()
        self._model.cancel()
        for worker in self._started:
            worker.cancel()

    def evaluate(self, task: Task) -> EvaluationOutcome:
        with self._acquire_worker() as evaluate:
            return self._evaluate_with_retries(evaluate, task)

    @contextmanager
    def _acquire_worker(self) -> Iterator[Callable[[Task], Any]]:
        if self._model.runs_in_threads or self._model.runs_inline:
            yield self._model.evaluate
            return
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            self._started.append(worker := Worker(self._model))
        yield worker.evaluate
        self._idle.put(worker)

    def _evaluate_with_retries(
        self, evaluate: Callable[[Task], Any], task: Task
    ) -> EvaluationOutcome:
        for retries_left in range(self._retries, -1, -1):
            try:
                outputs = evaluate(task)
                return dict(outputs) if self._model.vectorized else _require_finite_outputs(outputs)
            except EvaluationError as error:
                reason = str(error)
            if any(marker in reason.partition("\n")[0] for marker in EXTERNAL_SIGNAL_MARKERS):
                self._cancelled.wait(SIGNAL_GRACE_PERIOD)
            if self._cancelled.is_set():
                break
            if (directory := Path(task.directory)).name and directory.exists():
                if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
                    raise OSError(errno.ENOSPC, "No space left on device", task.directory)
                reason += f"\nIts files are in {Path(*directory.parts[-2:])} of the run directory."
                if retries_left:
                    shutil.rmtree(directory, ignore_errors=True)
        return reason

    def close_idle(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def close(self) -> None:
        for worker in self._started:
            worker.close()
        SUPERVISOR.kill_orphans()


class InlineBackend(LocalBackend):
    """Evaluates in the calling thread, where an interrupt or a debugger reaches the model."""

    def run(
        self, get_next_task: TaskSupplier, on_finished: CompletionCallback, task_count: int
    ) -> None:
        while task := get_next_task():
            on_finished(task, self.evaluate(task))


def _require_finite_outputs(outputs: Any) -> dict[str, Any]:
    converted = {name: y.tolist() if hasattr(y, "tolist") else y for name, y in outputs.items()}
    for name, y in converted.items():
        if isinstance(y, list) and y and isinstance(y[0], list):
            raise EvaluationError(f"the output {name} must be a number or a vector, not a matrix")
        if not (all(map(isfinite, y)) if isinstance(y, list) else isfinite(y)):
            raise EvaluationError(f"the output {name} is {str(y)[:100]}")
    return converted
