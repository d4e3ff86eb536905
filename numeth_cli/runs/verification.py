"""`runs verify`: repeat a stored run and compare the results."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numeth_cli.errors import EXIT_INTERRUPTED, SpecError
from numeth_cli.models.journal import JOURNAL_FILE_NAME, EvaluationKey, Journal
from numeth_cli.results import Answer
from numeth_cli.runs.launch import create_run_directory, execute_study, translate_storage_errors
from numeth_cli.runs.replay import (
    create_temporary_directory,
    find_changed_files,
    find_files_in_directory,
    prepare_replay,
    prepare_staging_directory,
    submits_jobs,
)
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage import comparison
from numeth_cli.runs.storage.comparison import Difference
from numeth_cli.runs.storage.environment import TRACKED_LIBRARIES
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.text_format import join_words

DEFAULT_RTOL = 1e-5  # the last of six printed digits may differ between platforms


@dataclass(frozen=True)
class VerificationResult:
    tampered: list[str]  # stored files that differ from their recorded hashes
    differences: list[Difference] = field(default_factory=list)
    changed_files: list[str] = field(default_factory=list)
    changed_environment: list[Difference] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # the replay's errors or violated rules
    absent_files: list[str] = field(default_factory=list)  # not under --files; the run's were used

    @property
    def verified(self) -> bool:
        return not (self.tampered or self.differences or self.problems)


def verify_run(
    run: StoredRun, files_directory: Path | None, request: RunRequest, *, rtol: float | None = None
) -> VerificationResult:
    """Repeat `run`, with the files in `files_directory` if any. `rtol` overrides the tolerances."""
    tampered = run.find_modified_files()
    if not run.has_ended or (not tampered and run.status != "done"):
        message = f"has the status {run.status!r}; only a run that is done can be verified"
        raise SpecError(f"{message}. Resume it, or run its spec again", location=run.path.name)
    overrides = find_files_in_directory(run, files_directory.absolute()) if files_directory else {}
    if files_directory and run.manifest["read"] and not overrides:
        names = join_words((Path(name).name for name in run.manifest["read"]), limit=5)
        message = f"{files_directory} holds none of the run's files ({names})"
        raise SpecError(message, location="--files")
    absent_files = [k for k in run.manifest["read"] if files_directory and k not in overrides]
    with translate_storage_errors(), create_temporary_directory(run) as root:
        try:
            verification = _replay_and_compare(run, Path(root).resolve(), overrides, request, rtol)
            return replace(verification, tampered=tampered, absent_files=absent_files)
        except SpecError as error:
            changed_names = find_changed_files(run, overrides)
            if not (tampered or changed_names):
                raise
            return VerificationResult(tampered, changed_files=changed_names, problems=[str(error)])


def _replay_and_compare(
    run: StoredRun,
    temporary_directory: Path,
    overrides: dict[str, Path],
    request: RunRequest,
    rtol: float | None,
) -> VerificationResult:
    execution = run.spec.get("execution")
    if isinstance(execution, dict) and "scheduler" in execution:  # it may no longer exist
        request = replace(request, assignments=["execution.scheduler=null", *request.assignments])
    if isinstance(execution, dict) and "slurm" in execution and not submits_jobs(run):
        local_settings = ["execution.slurm=null", "execution.workers=null"]
        request = replace(request, assignments=[*local_settings, *request.assignments])
    input_paths = prepare_staging_directory(run, temporary_directory, overrides)
    changed_names = find_changed_files(run, input_paths)
    prepared = prepare_replay(run, input_paths, replace(request, report=False))
    for cache in prepared.context.caches:
        cache.serves_reusable = False
    outcome = execute_study(prepared, create_run_directory(prepared, temporary_directory / "runs"))
    if outcome.exit_status == EXIT_INTERRUPTED:
        raise KeyboardInterrupt
    repeated, problems = StoredRun(outcome.directory), list(outcome.page.problems)
    if repeated.status != "done":
        return VerificationResult([], [], changed_names, problems=problems[:1])
    environment_changes = comparison.compare_environments(run.manifest, repeated.manifest)
    if environment_changes or rtol is not None:
        libraries = prepared.library_versions.keys() - TRACKED_LIBRARIES
        is_changed = bool(changed_names) or any(c.key in libraries for c in environment_changes)
        differences = _compare_with_tolerance(run, repeated, rtol, is_model_changed=is_changed)
    else:
        differences = [*comparison.find_differences("results", run.result, repeated.result)]
        differences += comparison.compare_file_hashes(run.table_hashes, repeated.table_hashes)
    return VerificationResult([], differences, changed_names, environment_changes, problems)


def _compare_with_tolerance(
    run: StoredRun, repeated_run: StoredRun, rtol: float | None, *, is_model_changed: bool
) -> list[Difference]:
    """Both runs have one seed, so sampling error cannot excuse the effect of a changed model."""
    numerical_rtol = DEFAULT_RTOL if rtol is None else rtol
    differences: list[Difference] = []
    # Evaluations reveal unhashed changes, such as another solver on the PATH.
    for stored, repeated in zip(_read_successes(run), _read_successes(repeated_run), strict=False):
        pairs = {key[0]: (stored[key], repeated[key]) for key in stored if key in repeated}
        differences += comparison.find_evaluation_differences(pairs, numerical_rtol)
    answers = [Answer(**answer) for answer in repeated_run.manifest["answers"]]
    answer_rtol = numerical_rtol if is_model_changed or differences else rtol
    return [
        *comparison.find_answer_differences(run.result, repeated_run.result, answers, answer_rtol),
        *differences,
    ]


def _read_successes(run: StoredRun) -> list[dict[EvaluationKey, dict[str, Any]]]:
    """Return each journalled model's successful evaluations, in the order of first use."""
    if not (run.path / JOURNAL_FILE_NAME).exists():
        return []
    with closing(Journal(run.path, writable=False)) as journal:
        return [journal.read_successes(digest) for digest in journal.read_models()]
