"""A Python worker process for one model, so that a crash or timeout fails only one evaluation.

It is started with `subprocess`, since `multiprocessing` would re-import the user's main script.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from numeth_cli.errors import NumethError, RunError
from numeth_cli.models.model import EvaluationError, Point, PointModel, Task
from numeth_cli.models.processes import (
    ProcessTree,
    build_child_environment,
    build_python_command,
    describe_status,
    kill_on_timeout,
)
from numeth_cli.models.supervisor import SUPERVISOR

EXIT_TIMEOUT = 2  # seconds for a worker to exit before it is killed


class Worker:
    """The parent's handle. It starts the process on demand, and restarts it after a crash."""

    def __init__(self, model: PointModel) -> None:
        self.model, self.startup_time = model, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._tree: ProcessTree | None = None

    def evaluate(self, task: Task) -> Point:
        fields = (task.index, task.point, task.seed, task.directory, task.keep_directory)
        return self.call_method("evaluate", fields, self.model.timeout)

    def call_method(self, method: str, argument: Any = None, timeout: float | None = None) -> Any:
        if self._process is None:
            start_time = time.monotonic()
            self._tree = ProcessTree(build_child_environment(self.model.environment_overrides))
            self._process = self._tree.spawn_process(
                build_python_command(__name__, "run_worker"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self._send_request(self._process, self.model, None)  # the timeout excludes imports
            self.startup_time = time.monotonic() - start_time
        return self._send_request(self._process, (method, argument), timeout)

    def _send_request(
        self, process: subprocess.Popen[bytes], message: Any, timeout: float | None
    ) -> Any:
        assert process.stdin and process.stdout and self._tree
        with kill_on_timeout(self._tree, timeout) as expired:
            try:
                process.stdin.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
                process.stdin.flush()
                error_type, reply = pickle.load(process.stdout)
            except EOFError, BrokenPipeError, pickle.UnpicklingError:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(EXIT_TIMEOUT)
                self.cancel()
                self.close()
                error_type = EvaluationError
                reply = f"the worker process died with {describe_status(process.returncode)}"
                reply = f"timeout after {timeout} s" if expired else reply
        if expired:
            self.close()
        if error_type:
            raise error_type(reply)
        return reply

    def cancel(self) -> None:
        if self._tree:
            self._tree.kill_processes()

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin and process.stdout and self._tree:
            with suppress(OSError):
                process.stdin.close()
            try:
                process.wait(EXIT_TIMEOUT)  # a normal exit flushes the user's files
            except subprocess.TimeoutExpired:
                self._tree.kill_processes()
            self._tree.close()
            SUPERVISOR.kill_orphans()
            process.stdout.close()


def run_worker() -> None:
    """Serve pickled requests from standard input: the worker process's main loop."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # keep the model's prints out of the replies and of --json
    if hasattr(os, "register_at_fork"):  # a forked child holding the pipe would prevent EOF
        os.register_at_fork(after_in_child=lambda: os.dup2(2, replies.fileno(), inheritable=False))
    del sys.argv[1:]
    threading.Thread(target=_terminate_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        model = pickle.load(requests)
        method, argument = "initialize_worker", None
        while True:
            try:
                call = getattr(model, method)
                reply = None, call(Task(*argument)) if argument else call()
            except EvaluationError as error:
                reply = EvaluationError, str(error)  # type: ignore[assignment]
            except NumethError as error:
                reply = RunError, str(error)  # type: ignore[assignment]
            replies.write(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
            replies.flush()
            method, argument = pickle.load(requests)


def _terminate_with_parent(parent_pid: int) -> None:
    while not threading.Event().wait(1):
        if os.getppid() != parent_pid:
            os._exit(1)
