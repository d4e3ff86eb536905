"""The backend for a Dask cluster. It needs no shared file system."""

import io
import logging
import os
import pickle
import queue
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numeth_cli.errors import RunError
from numeth_cli.models.backends import dask_worker
from numeth_cli.models.backends.base import BackendSetup, CompletionCallback, TaskSupplier
from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import Task
from numeth_cli.models.processes import get_reproducibility_variables
from numeth_cli.version import __version__

MAX_UPLOAD_BYTES = 500_000_000  # a larger file must exist at the same path on the workers
CONNECT_TIMEOUT = 20  # seconds
POLL_INTERVAL = 1.0  # seconds between counts of the cluster's threads
NO_WORKER_NOTICE_DELAY = 10  # seconds
MAX_SUBMISSIONS = 5  # of one task whose workers die; Dask itself tries several for each
# Tasks are `eval` of this text on bytes, since Dask hangs on a task that it cannot unpickle.
REMOTE_CALL = f"__import__('pkgutil').resolve_name('{dask_worker.__name__}:run_task')(*arguments)"


def start_backend(setup: BackendSetup) -> DaskBackend:
    return DaskBackend(setup)


class DaskBackend:
    uploads_files = True
    startup_time = 0.0  # the cluster is already running

    def __init__(self, setup: BackendSetup) -> None:
        try:
            from distributed import Client
        except ImportError:
            message = "execution.scheduler needs Dask: install numeth's `cluster` extra"
            raise RunError(message) from None
        # The client logs a traceback for errors that it also raises.
        logger = logging.getLogger("distributed.client")
        setup.workspace.resources.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        self._address = address = str(setup.execution.scheduler)
        options = {"scheduler_file" if Path(address).is_file() else "address": address}
        try:
            self._client = Client(**options, set_as_default=False, timeout=CONNECT_TIMEOUT)
        except (OSError, ValueError) as error:
            raise RunError(f"no Dask scheduler answers at {address}: {error}") from None
        contents = {
            str(path): (path.read_bytes(), path.stat().st_mode)
            for path in setup.fingerprint.files
            if path.stat().st_size <= MAX_UPLOAD_BYTES
        }
        variables = get_reproducibility_variables()
        payload = dask_worker.Payload(setup.model, setup.execution.retries, contents, variables)
        self._key = os.urandom(16).hex()
        # Unlike scattered data, a task's result is recomputed if its worker dies.
        self._payload = self._client.submit(bytes, pickle.dumps(payload), pure=False)

    def run(
        self, get_next_task: TaskSupplier, on_finished: CompletionCallback, task_count: int
    ) -> None:
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        tasks: dict[Any, Task] = {}  # by future
        submission_counts: Counter[int] = Counter()

        def submit_task(task: Task) -> None:
            submission_counts[task.index] += 1
            if submission_counts[task.index] > MAX_SUBMISSIONS:
                raise RunError(
                    f"every Dask worker that took evaluation {task.index + 1} died. Check the "
                    "workers' memory and time limits"
                )
            with self._translate_errors():
                arguments = [__version__, self._key, self._payload, pickle.dumps(task)]
                future = self._client.submit(
                    eval, REMOTE_CALL, {"arguments": arguments}, pure=False
                )
            tasks[future] = task
            future.add_done_callback(finished.put)

        capacity, next_poll, notice_time = 0, 0.0, time.monotonic() + NO_WORKER_NOTICE_DELAY
        while True:
            if (now := time.monotonic()) >= next_poll:
                with self._translate_errors():
                    thread_count = sum(self._client.nthreads().values())
                # Oversubscribe, so that an adaptive cluster scales up.
                capacity, next_poll = 2 * thread_count + 2, now + POLL_INTERVAL
                if not thread_count and now >= notice_time:
                    print(f"Dask: waiting for a worker at {self._address}.", file=sys.stderr)
                    notice_time = float("inf")
            while len(tasks) < capacity and (task := get_next_task()):
                submit_task(task)
            if not tasks:
                return
            try:
                future = finished.get(timeout=POLL_INTERVAL)
            except queue.Empty:
                continue
            task = tasks.pop(future)
            if (outcome := self._collect_outcome(task, future)) is None:
                submit_task(task)
            else:
                on_finished(task, outcome)

    def evaluate(self, task: Task) -> EvaluationOutcome:
        tasks, outcomes = iter([task]), list[EvaluationOutcome]()

        def record_outcome(_: Task, outcome: EvaluationOutcome) -> bool:
            outcomes.append(outcome)
            return True

        self.run(lambda: next(tasks, None), record_outcome, 1)
        return outcomes[0]

    def _collect_outcome(self, task: Task, future: Any) -> EvaluationOutcome | None:
        """Return None if the task lost its worker, which is no failure of the model."""
        from distributed import KilledWorker

        with self._translate_errors():
            try:
                outcome, directory_archive = future.result()
            except KilledWorker:
                return None
        if isinstance(outcome, RunError):
            raise outcome
        if directory_archive:
            zipfile.ZipFile(io.BytesIO(directory_archive)).extractall(task.directory)
        return outcome

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, SyntaxError) as error:
            message = f"a Dask worker cannot import numeth ({error}); install numeth {__version__}"
            raise RunError(f"{message} on every worker") from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise RunError(
                f"the Dask scheduler at {self._address} was lost. Start another, and resume with "
                "`--set execution.scheduler=ADDRESS`"
            ) from None

    def close(self) -> None:
        self._client.close()  # this releases the tasks, so that the workers kill their programs
