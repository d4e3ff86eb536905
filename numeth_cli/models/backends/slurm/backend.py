"""Submission of evaluations as job arrays, and reattachment to those of an earlier launch."""

import hashlib
import json
import os
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from numeth_cli.errors import RunError, TerminationInterrupt
from numeth_cli.models.backends.base import BackendSetup, CompletionCallback, TaskSupplier
from numeth_cli.models.backends.slurm.commands import (
    ArrayTooLargeError,
    ControllerUnavailableError,
    JobStatus,
    JobStatuses,
    QueueFullError,
    SlurmClient,
)
from numeth_cli.models.backends.slurm.job import (
    ArrayPayload,
    JobResult,
    list_finished_indices,
    read_result,
    write_array_files,
)
from numeth_cli.models.journal import EvaluationOutcome, JobRecord, Journal
from numeth_cli.models.model import Task

JOBS_DIRECTORY = ".slurm"  # beside the run directories, which must hold no private file
MAX_ARRAY_SIZE = 1000  # within SLURM's default MaxArraySize
# Seconds between polls. Between these bounds it is a tenth of the batch's duration so far.
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 1.0, 30.0
RESULT_TIMEOUT = 90  # seconds for an ended job's result to appear; NFS caches a listing for 60
CONTROLLER_TIMEOUT = 1800  # seconds without an answer before numeth detaches from its jobs
# Attempts at one evaluation, by the state in which its job ended without a result.
MAX_ATTEMPTS = {
    "PREEMPTED": 100,
    "NODE_FAIL": 10,
    "BOOT_FAIL": 10,
    "TIMEOUT": 3,
    "UNKNOWN": 3,  # the controller does not list it
    "COMPLETED": 2,
    "FAILED": 2,
    "OUT_OF_MEMORY": 1,
    "DEADLINE": 1,
    "CANCELLED": 1,
}
MAX_CONSECUTIVE_LOSSES = 20  # of jobs that were not preempted, with no result between them
SILENT_STATES = ("COMPLETED", "UNKNOWN")  # which do not explain a missing result
ADVICE = {
    "TIMEOUT": "Resume with a longer `--set execution.slurm.time=...`.",
    "OUT_OF_MEMORY": "Resume with a larger `--set execution.slurm.mem=...`.",
    "CANCELLED": "It was cancelled outside numeth.",
}
DEFAULT_ADVICE = "The nodes must see the runs directory, the model's files and numeth's Python."
ROUTINE_REASONS = ("None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime", "Prolog")
LOG_TAIL_LENGTH = 1000  # characters


@dataclass
class Job:
    task: Task
    record: JobRecord
    is_inherited: bool = False  # from an earlier launch, and not seen active in this one
    end_time: float | None = None  # when it was first seen to have ended


@dataclass
class JobArray:
    jobs: dict[int, Job] = field(default_factory=dict)  # the unfinished ones, by index
    throttle: int = 0


def start_backend(setup: BackendSetup) -> SlurmBackend:
    return SlurmBackend(setup)


def cancel_abandoned_jobs(
    journal: Journal, run_directory: Path, error: BaseException | None
) -> None:
    """Cancel an earlier launch's jobs that this one has not collected, if no later one will."""
    if error and not _is_ctrl_c(error):
        return
    records = journal.read_open_jobs()
    for name, cluster in {(record.array_name, record.cluster) for record in records}:
        with suppress(RunError, ControllerUnavailableError):
            SlurmClient({"clusters": cluster} if cluster else {}).cancel_array(name)
            cancelled = [record for record in records if record.array_name == name]
            journal.write_jobs(
                replace(record, state="cancelled" if error else "closed") for record in cancelled
            )
            if not error:
                shutil.rmtree(_get_jobs_directory(run_directory) / name, ignore_errors=True)
    with suppress(OSError):
        _get_jobs_directory(run_directory).rmdir()


def _is_ctrl_c(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) and not isinstance(error, TerminationInterrupt)


def _get_jobs_directory(run_directory: Path) -> Path:
    return run_directory.absolute().parent / JOBS_DIRECTORY


class SlurmBackend:
    """Runs one job per task. Each is journalled before `sbatch` runs, so none is ever untracked."""

    uploads_files = False

    def __init__(self, setup: BackendSetup) -> None:
        self._setup, self._options = setup, setup.execution.slurm or {}
        self._client = SlurmClient(self._options)
        self._journal = setup.workspace.journal
        self._root = _get_jobs_directory(setup.workspace.directory)
        self._inherited = {record.task: record for record in self._journal.read_open_jobs()}
        self._arrays: dict[str, JobArray] = {}  # by name
        self._unsubmitted: list[Task] = []
        self._array_size = MAX_ARRAY_SIZE
        self._attempt_counts: Counter[tuple[int, str]] = Counter()  # by task index and end state
        self._consecutive_loss_count = 0
        self._is_draining = False  # running jobs finish, but no other starts
        self._error: RunError | None = None
        self._start_time = time.monotonic()
        self.startup_time = 0.0  # the first job's wait in the queue
        self._notices: set[str] = set()

    def run(
        self, get_next_task: TaskSupplier, on_finished: CompletionCallback, task_count: int
    ) -> None:
        self._is_draining, self._error = False, None
        try:
            for task in iter(get_next_task, None):
                if record := self._inherited.pop(self._compute_task_digest(task), None):
                    array = self._arrays.setdefault(record.array_name, JobArray())
                    array.jobs[record.array_index] = Job(task, record, is_inherited=True)
                else:
                    self._unsubmitted.append(task)
            if job_count := task_count - len(self._unsubmitted):
                self._print_notice(f"reattached to {job_count:,} submitted jobs.")
            self._poll_until_finished(on_finished)
        except BaseException as error:
            if _is_ctrl_c(error):
                self._cancel_jobs(on_finished)
            elif self._arrays:
                self._print_notice("submitted jobs continue, and a resumed run reattaches to them.")
            raise
        if self._error:
            raise self._error

    def evaluate(self, task: Task) -> EvaluationOutcome:
        raise NotImplementedError("a vectorized function is evaluated locally")

    def close(self) -> None:
        with suppress(OSError):
            self._root.rmdir()

    def _poll_until_finished(self, on_finished: CompletionCallback) -> None:
        start_time = answer_time = time.monotonic()
        while True:
            try:
                statuses = self._client.read_statuses(self._arrays) if self._arrays else {}
                for name in list(self._arrays):
                    self._update_array(name, statuses, on_finished)
                if self._is_draining:
                    self._unsubmitted.clear()
                    self._cancel_pending_arrays(statuses)
                else:
                    self._fill_free_slots(statuses)
                answer_time = time.monotonic()
            except ControllerUnavailableError as error:
                if time.monotonic() - answer_time > CONTROLLER_TIMEOUT:
                    message = f"SLURM has not answered for {CONTROLLER_TIMEOUT} s: {error}"
                    raise RunError(message) from None
                self._print_notice(f"no answer, retrying: {error}")
            if not (self._arrays or self._unsubmitted):
                return
            interval = (time.monotonic() - start_time) / 10
            time.sleep(min(max(interval, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL))

    def _update_array(
        self,
        name: str,
        statuses: JobStatuses,
        on_finished: CompletionCallback,
    ) -> None:
        finished_indices = list_finished_indices(self._root / name)
        default_status = statuses.get((name, None), JobStatus("", "UNKNOWN", ""))
        for index, job in list(self._arrays[name].jobs.items()):
            status = statuses.get((name, index), default_status)
            result = read_result(self._root / name, index) if index in finished_indices else None
            if result and isinstance(result.outcome, dict):
                self._finish_job(job, result, on_finished)
            elif status.state not in MAX_ATTEMPTS:
                job.is_inherited, job.end_time = False, None
                if status.state == "PENDING" and status.reason not in ROUTINE_REASONS:
                    self._print_notice(f"jobs are pending with the reason {status.reason}.")
            # A failure is the model's only if SLURM did not cause it, as by the OOM killer.
            elif result and status.state in SILENT_STATES:
                self._finish_job(job, result, on_finished)
            else:
                job.end_time = job.end_time or time.monotonic()
                is_overdue = time.monotonic() - job.end_time >= RESULT_TIMEOUT
                if (
                    is_overdue
                    or status.state not in SILENT_STATES
                    or job.record.state == "cancelled"
                ):
                    self._retry_job(job, status.state)

    def _finish_job(self, job: Job, result: JobResult, on_finished: CompletionCallback) -> None:
        if isinstance(result.outcome, RunError):
            if job.is_inherited:  # its cause may have been fixed since
                self._unsubmitted.append(job.task)
            else:
                self._abort_batch(result.outcome)
        else:
            self._consecutive_loss_count = 0
            elapsed = time.monotonic() - self._start_time
            self.startup_time = self.startup_time or max(elapsed - result.duration, 0.0)
            if result.work_directory:
                with suppress(FileNotFoundError):  # an earlier launch has moved it
                    shutil.move(result.work_directory, job.task.directory)
            self._is_draining |= not on_finished(job.task, result.outcome)
        self._close_job(job)

    def _retry_job(self, job: Job, state: str) -> None:
        """Queue the task of a job that ended without a result, which is no failure of the model."""
        if not (job.is_inherited or self._is_draining):
            self._attempt_counts[job.task.index, state] += 1
            self._consecutive_loss_count += state != "PREEMPTED"
            if (
                self._attempt_counts[job.task.index, state] >= MAX_ATTEMPTS[state]
                or self._consecutive_loss_count >= MAX_CONSECUTIVE_LOSSES
            ):
                self._abort_batch(RunError(self._describe_loss(job.record, state)))
            else:
                self._print_notice(f"resubmitting jobs that ended as {state} without a result.")
        self._unsubmitted.append(job.task)
        self._close_job(job)

    def _describe_loss(self, record: JobRecord, state: str) -> str:
        job_id = f"{record.array_id or record.array_name}_{record.array_index}"
        advice = ADVICE.get(state, DEFAULT_ADVICE)
        message = f"the SLURM job {job_id} ended as {state} without a result. {advice}"
        with suppress(OSError):
            log = self._root / record.array_name / f"{record.array_index}.log"
            if text := log.read_text(errors="replace").strip():
                message += f"\nIts log ends:\n{text[-LOG_TAIL_LENGTH:]}"
        return message

    def _abort_batch(self, error: RunError) -> None:
        self._is_draining, self._error = True, self._error or error

    def _close_job(self, job: Job) -> None:
        name = job.record.array_name
        self._journal.write_jobs([replace(job.record, state="closed")])
        del self._arrays[name].jobs[job.record.array_index]
        if not self._arrays[name].jobs:
            del self._arrays[name]
            if all(record.array_name != name for record in self._inherited.values()):
                shutil.rmtree(self._root / name, ignore_errors=True)

    def _fill_free_slots(self, statuses: JobStatuses) -> None:
        """Share `workers` among the arrays, oldest first, and submit new arrays for the rest."""
        free_count = self._setup.workers
        for name, array in self._arrays.items():
            active = [index for index, job in array.jobs.items() if job.end_time is None]
            throttle = min(len(active), max(free_count, 1))
            listed = [statuses[name, index] for index in active if (name, index) in statuses]
            has_pending = any(status.state == "PENDING" for status in listed)
            if has_pending and throttle != min(array.throttle, len(active)):
                self._client.set_throttle(listed[0].array_id, throttle)
                array.throttle = throttle
            free_count -= throttle
        while self._unsubmitted and free_count > 0:
            tasks = self._unsubmitted[: self._array_size]
            try:
                self._submit_array(tasks, min(free_count, len(tasks)))
            except ArrayTooLargeError as error:
                if len(tasks) > 1:
                    self._array_size = (len(tasks) + 1) // 2
                    continue
                if not isinstance(error, QueueFullError):
                    raise
                self._print_notice("the limit on submitted jobs is reached; waiting.")
                return
            free_count -= len(tasks)
            self._array_size = min(2 * self._array_size, MAX_ARRAY_SIZE)

    def _submit_array(self, tasks: list[Task], throttle: int) -> None:
        name = f"{self._options.get('job-name', 'numeth')}-{os.urandom(6).hex()}"
        # A program on the PATH is looked up on the node, where it may be another build.
        file_hashes = {
            path: file.sha256
            for path, file in self._setup.fingerprint.files.items()
            if shutil.which(path.name) != str(path)
        }
        payload = ArrayPayload(self._setup.model, self._setup.execution.retries, file_hashes, tasks)
        script = write_array_files(self._root / name, payload)
        cluster = str(self._options.get("clusters", ""))
        jobs = [
            Job(task, JobRecord(self._compute_task_digest(task), name, index, cluster))
            for index, task in enumerate(tasks)
        ]
        self._journal.write_jobs([job.record for job in jobs])
        self._arrays[name] = JobArray(dict(enumerate(jobs)), throttle)
        del self._unsubmitted[: len(tasks)]
        try:
            array_id = self._client.submit_array(script, name, len(tasks), throttle)
        except RunError:
            self._unsubmitted[:0] = tasks
            self._journal.write_jobs([replace(job.record, state="closed") for job in jobs])
            del self._arrays[name]
            shutil.rmtree(self._root / name, ignore_errors=True)
            raise
        for job in jobs:
            job.record = replace(job.record, array_id=array_id)
        self._journal.write_jobs([job.record for job in jobs])

    def _cancel_pending_arrays(self, statuses: JobStatuses) -> None:
        for name in {name for (name, _), status in statuses.items() if status.state == "PENDING"}:
            self._client.cancel_array(name, pending_only=True)

    def _cancel_jobs(self, on_finished: CompletionCallback) -> None:
        """Cancel every job, and keep the results that have been written."""
        for name, array in list(self._arrays.items()):
            try:
                self._client.cancel_array(name)
            except ControllerUnavailableError as error:
                self._print_notice(f"{error}. Cancel the jobs with `scancel --name={name}`.")
                continue
            for index, job in list(array.jobs.items()):
                result = read_result(self._root / name, index)
                if result and isinstance(result.outcome, dict):
                    self._finish_job(job, result, on_finished)
                else:
                    self._close_job(job)

    def _compute_task_digest(self, task: Task) -> str:
        """Identify the task across launches, since a replay requests the same ones."""
        fields = [self._setup.fingerprint.digest, task.index, task.seed, dict(task.point)]
        text = json.dumps(fields, sort_keys=True, default=lambda array: array.tolist())
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def _print_notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            print(f"SLURM: {text}", file=sys.stderr, flush=True)
