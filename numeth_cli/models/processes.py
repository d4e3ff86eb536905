"""Child processes: environment, timeout and termination."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numeth_cli.models.supervisor import SUPERVISOR, kill_group, kill_trees

THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")]
USER_BLAS_THREADS_VARIABLE = "NUMETH_OPENBLAS_NUM_THREADS"
DASK_HASH_SEED = "6640"  # which Dask sets in its workers, and in a process that starts any
Process = subprocess.Popen[Any]


def build_child_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with one BLAS and OpenMP thread, unless the user has set a count.

    This avoids oversubscription, and makes rounding independent of the number of workers.
    """
    environment = dict(os.environ)
    if (user_threads := environment.pop(USER_BLAS_THREADS_VARIABLE, None)) is not None:
        environment["OPENBLAS_NUM_THREADS"] = user_threads
    threads = environment.get("OMP_NUM_THREADS") or "1"
    for name in (*THREAD_VARIABLES, "VECLIB_MAXIMUM_THREADS"):
        environment[name] = environment.get(name) or threads
    if environment.get("PYTHONHASHSEED", DASK_HASH_SEED) == DASK_HASH_SEED:
        environment["PYTHONHASHSEED"] = "0"  # the same set order in every worker
    return {**environment, **overrides}


def get_reproducibility_variables() -> dict[str, str]:
    """Return the variables that a remote evaluation needs for the same result as a local one."""
    environment = build_child_environment({})
    return {name: environment[name] for name in ("PYTHONHASHSEED", *THREAD_VARIABLES)}


def build_python_command(module: str, function: str) -> list[str]:
    """Return the command that calls `function` in a new interpreter with this `sys.path`."""
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {module} as m; m.{function}()"
    return [sys.executable, "-c", script, *(str(Path(entry).absolute()) for entry in sys.path)]


class ProcessTree:
    """The processes of one evaluation or worker, and all their descendants.

    Each child leads a session. A descendant that leaves its process group is found by a variable in
    its environment, also by the watchdog if numeth is killed.
    """

    def __init__(self, environment: Mapping[Any, Any]) -> None:
        self._id = SUPERVISOR.register_tree()
        self._environment = {**environment, SUPERVISOR.marker: self._id}
        self._leaders: list[Process] = []
        self._lock = threading.Lock()

    def spawn_process(self, command: Sequence[str], **options: Any) -> Process:
        # Python's own descriptors close on exec, and searching for others slows a quick launch.
        process = subprocess.Popen(
            command,
            env=self._environment,
            start_new_session=True,
            close_fds=os.name != "posix",
            **options,
        )
        self._leaders.append(process)
        return process

    def kill_processes(self) -> None:
        with self._lock:
            kill_trees([process.pid for process in self._leaders if process.returncode is None])

    def close(self) -> None:
        """Kill whatever still runs, and reap the children."""
        with self._lock:
            for process in self._leaders:
                kill_group(process.pid)
                process.wait()
            self._leaders.clear()
        SUPERVISOR.release_tree(self._id)


def wait_for_exit(process: Process) -> int:
    """Return the status without reaping, so that the process group's id cannot be reused."""
    if hasattr(os, "waitid"):
        with suppress(ChildProcessError):
            if info := os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT):
                return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status
    return process.wait()


@contextmanager
def kill_on_timeout(tree: ProcessTree, seconds: float | None) -> Iterator[list[bool]]:
    """Kill `tree` after `seconds`. The yielded list is non-empty once the timeout has expired."""
    expired: list[bool] = []
    if seconds is None:
        yield expired
        return

    def handle_timeout() -> None:
        expired.append(True)
        tree.kill_processes()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), handle_timeout)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"signal {names.get(-status, -status)}"
