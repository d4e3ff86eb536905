"""The files of a job array, and the process that evaluates one of its tasks on a compute node."""

import os
import pickle
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from hashlib import file_digest
from pathlib import Path

from numeth_cli.errors import NumethError, RunError
from numeth_cli.models.backends.local import LocalBackend
from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import PointModel, Task
from numeth_cli.models.processes import build_python_command

SCRIPT_FILE, PAYLOAD_FILE = "job.sh", "payload.pickle"


@dataclass(frozen=True)
class ArrayPayload:
    model: PointModel
    retries: int
    file_hashes: Mapping[Path, str]  # of the model's files, which may be edited while jobs wait
    tasks: Sequence[Task]


@dataclass(frozen=True)
class JobResult:
    outcome: EvaluationOutcome | RunError
    work_directory: str = ""  # if the model left files in it
    duration: float = 0.0  # seconds


def write_array_files(directory: Path, payload: ArrayPayload) -> Path:
    """Create the array's directory, and return its batch script."""
    directory.mkdir(mode=0o700, parents=True)  # the model may hold the content of private templates
    (directory / PAYLOAD_FILE).write_bytes(pickle.dumps(payload))
    command = shlex.join(build_python_command(__name__, "run_job"))
    script = directory / SCRIPT_FILE
    # SLURM falls back to /tmp on a node that lacks the directory.
    script.write_text(f"#!/bin/sh\ncd {shlex.quote(str(directory))} && exec {command}\n")
    return script


def list_finished_indices(directory: Path) -> set[int]:
    """An NFS client may cache a failed lookup, so the directory is listed instead."""
    return {int(path.stem) for path in directory.glob("*.result")}


def read_result(directory: Path, index: int) -> JobResult | None:
    try:
        return pickle.loads((directory / f"{index}.result").read_bytes())
    except OSError, EOFError, pickle.UnpicklingError:  # its content is not visible here yet
        return None


def run_job() -> None:
    """The main function of a job. A job that SLURM terminates writes no result."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if thread_count := os.environ.get("SLURM_CPUS_PER_TASK"):
        os.environ.setdefault("OMP_NUM_THREADS", thread_count)
    index, directory = int(os.environ["SLURM_ARRAY_TASK_ID"]), Path.cwd()
    payload: ArrayPayload = pickle.loads((directory / PAYLOAD_FILE).read_bytes())
    task = payload.tasks[index]
    # A requeued job starts in a new directory.
    attempt_directory = Path(tempfile.mkdtemp(prefix=f"{index}-", dir=directory))
    work_directory = attempt_directory / "work" / (Path(task.directory).name or "task")
    work_directory.parent.mkdir()
    try:
        _require_same_files(payload.file_hashes)
        with closing(LocalBackend(payload.model, 1, payload.retries)) as backend:
            start_time = time.monotonic()
            outcome = backend.evaluate(replace(task, directory=str(work_directory)))
            duration = time.monotonic() - start_time - backend.startup_time
        _require_same_files(payload.file_hashes)
        result = JobResult(
            outcome, str(work_directory) if work_directory.exists() else "", duration
        )
    except (NumethError, OSError) as error:
        result = JobResult(RunError(f"on the node {os.uname().nodename}: {error}"))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGTERM)
    (partial_path := attempt_directory / "result").write_bytes(pickle.dumps(result))
    partial_path.replace(directory / f"{index}.result")


def _require_same_files(file_hashes: Mapping[Path, str]) -> None:
    for path, expected_hash in file_hashes.items():
        with path.open("rb") as file:
            if file_digest(file, "sha256").hexdigest() != expected_hash:
                message = f"{path.name} changed during the run; undo the change, or start a new run"
                raise RunError(message)
