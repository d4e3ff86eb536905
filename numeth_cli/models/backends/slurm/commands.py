"""Calls of SLURM's command-line clients. None needs accounting (`sacct`), which a site may lack."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from numeth_cli.errors import RunError
from numeth_cli.spec.slurm import SbatchOptions

COMMAND_TIMEOUT = 180  # seconds; sbatch itself retries a full queue for two minutes
# Defaults in these variables would filter the queue, or change what is submitted.
IGNORED_VARIABLES = ("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_JOB_NAME")
UNAVAILABLE_ERROR = re.compile(
    "timed out|unable to contact|connection|communication|standby mode|zero bytes", re.IGNORECASE
)
QUEUE_FULL_ERROR = re.compile("MaxSubmit|GrpSubmit|temporarily un", re.IGNORECASE)
ARRAY_SIZE_ERROR = "Invalid job array specification"


class ControllerUnavailableError(Exception):
    """The controller did not answer. The request may have taken effect nevertheless."""


class ArrayTooLargeError(RunError):
    """The array exceeds MaxArraySize or a limit on submitted jobs."""


class QueueFullError(ArrayTooLargeError):
    """The array exceeds a limit on submitted jobs, so it may be accepted later."""


@dataclass(frozen=True)
class JobStatus:
    array_id: str
    state: str  # such as PENDING or TIMEOUT
    reason: str  # why it is pending


# By array name and index. The index None stands for all jobs that were cancelled in the queue.
type JobStatuses = Mapping[tuple[str, int | None], JobStatus]


class SlurmClient:
    """Addresses arrays by their unique names, since SLURM reuses job ids."""

    def __init__(self, options: SbatchOptions) -> None:
        self._options, self._user = options, f"--user={os.getuid()}"
        self._cluster = [f"--clusters={options['clusters']}"] if "clusters" in options else []
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(IGNORED_VARIABLES) and not _describes_allocation(name)
        }

    def submit_array(self, script: Path, name: str, size: int, throttle: int) -> str:
        """Return the id of a new array of `script`, of which `throttle` jobs run at a time."""
        # Each option is one argument, and no shell or #SBATCH line sees it.
        arguments = [
            f"--{key}" if value is True else f"--{key}={value}"
            for key, value in self._options.items()
            if value is not False
        ]
        arguments += [f"--job-name={name}", f"--array=0-{size - 1}%{throttle}", "--parsable"]
        log = f"{str(script.parent).replace('%', '%%')}/%a.log"
        arguments += [f"--chdir={script.parent}", f"--output={log}", f"--error={log}", str(script)]
        process = self._run_command("sbatch", *arguments)
        if not process.returncode:
            match = re.search(r"^(\d+)(;|$)", process.stdout, re.MULTILINE)
            return match[1] if match else ""
        text = process.stderr.strip()
        message = f"execution.slurm: sbatch rejected the jobs:\n{text}"
        if QUEUE_FULL_ERROR.search(text):
            raise QueueFullError(message)
        if ARRAY_SIZE_ERROR in text:
            raise ArrayTooLargeError(message)
        if UNAVAILABLE_ERROR.search(text):
            raise ControllerUnavailableError(text)
        raise RunError(message)

    def read_statuses(self, names: Collection[str]) -> JobStatuses:
        """An ended job is listed only for MinJobAge, five minutes by default."""
        filters = ["--all", "--array", "--states=all", self._user, f"--name={','.join(names)}"]
        output = self._read_output("squeue", *filters, "--noheader", "--format=%j|%K|%F|%T|%r")
        rows = re.findall(r"^([^|\n]+)\|(\d+|N/A)\|(\d+)\|(\w+)\|(.*)$", output, re.MULTILINE)
        return {
            (name, int(index) if index.isdecimal() else None): JobStatus(*fields)
            for name, index, *fields in rows
        }

    def cancel_array(self, name: str, *, pending_only: bool = False) -> None:
        states = ["--state=PENDING"] if pending_only else []
        self._read_output("scancel", "--quiet", self._user, f"--name={name}", *states)

    def set_throttle(self, array_id: str, throttle: int) -> None:
        """A failure is ignored: it is reported if any job of the array has already ended."""
        settings = f"JobId={array_id}", f"ArrayTaskThrottle={throttle}"
        self._run_command("scontrol", *self._cluster, "update", *settings)

    def _read_output(self, program: str, *arguments: str) -> str:
        process = self._run_command(program, *self._cluster, *arguments)
        if process.returncode:
            raise ControllerUnavailableError(process.stderr.strip())
        return process.stdout

    def _run_command(self, *command: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                env=self._environment,
                timeout=COMMAND_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            message = f"{command[0]} did not return in {COMMAND_TIMEOUT} s"
            raise ControllerUnavailableError(message) from None
        except FileNotFoundError:
            raise RunError(
                f"execution.slurm needs {command[0]}, which is not on the PATH. Run numeth on the "
                "cluster, or pass `--set execution.slurm=null` to evaluate on this machine"
            ) from None


def _describes_allocation(variable: str) -> bool:
    """Whether it describes a job that numeth itself runs in, and would mislead `srun` in others."""
    is_setting = variable.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))
    return "SLURM_JOB_ID" in os.environ and variable.startswith("SLURM_") and not is_setting
