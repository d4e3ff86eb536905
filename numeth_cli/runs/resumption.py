"""Finish a run by replaying its study against its journal."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from numeth_cli.errors import SpecError
from numeth_cli.runs.launch import execute_study, translate_storage_errors
from numeth_cli.runs.outcome import RunOutcome
from numeth_cli.runs.replay import (
    create_temporary_directory,
    find_changed_files,
    find_original_files,
    prepare_replay,
    prepare_staging_directory,
)
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.comparison import compare_environments
from numeth_cli.runs.storage.directory import RunDirectory
from numeth_cli.runs.storage.environment import describe_environment
from numeth_cli.runs.storage.lock import lock_run_directory
from numeth_cli.runs.storage.stored import REQUEST_LOG_FILE, StoredRun
from numeth_cli.spec.files import hash_file
from numeth_cli.spec.run_names import SPEC_FILE


def resume_run(path: Path, request: RunRequest) -> RunOutcome:
    with (
        translate_storage_errors(),
        lock_run_directory(path),
        ExitStack() as cleanup,
    ):
        run = StoredRun(path)  # read under the lock: another process may just have finished it
        import_notices: list[str] = []
        if request.result_files or (path / REQUEST_LOG_FILE).exists():
            from numeth_cli.runs.external import import_results

            import_notices = import_results(path, request.result_files, replaces=request.replaces)
        is_done = run.status == "done" and not run.has_new_results
        if is_done and not (request.report and _can_regenerate_figures(run)):
            notices = ("This run had finished already.",)
            return replace(RunOutcome.from_stored_run(run), notices=notices)
        if hash_file(path / SPEC_FILE) != run.manifest["written"].get(SPEC_FILE):
            message = "was edited; start a new run of the edited spec, with --reuse"
            raise SpecError(message, location=str(path / SPEC_FILE))
        input_paths = find_original_files(run)
        _reject_changed_inputs(run, input_paths)
        if input_paths.keys() != run.manifest["read"].keys():
            staging_directory = cleanup.enter_context(create_temporary_directory(run))
            input_paths = prepare_staging_directory(run, Path(staging_directory), {})
        prepared = prepare_replay(run, input_paths, request)
        _reject_changed_inputs(run, prepared.context.files.paths_by_name)
        spec = prepared.spec_text if request.assignments else None  # stored for `runs verify`
        directory = RunDirectory.from_stored_run(run, spec, prepared.library_versions)
        outcome = execute_study(prepared, directory)
        return replace(outcome, notices=(*import_notices, *outcome.notices))


def _can_regenerate_figures(run: StoredRun) -> bool:
    """Whether the run has no report, and a replay here would reproduce its result exactly."""
    environment = describe_environment(run.manifest["versions"])
    return not (run.manifest.get("report") or compare_environments(run.manifest, environment))


def _reject_changed_inputs(run: StoredRun, input_paths: dict[str, Path]) -> None:
    if changed_names := find_changed_files(run, input_paths):
        raise SpecError(
            f"{', '.join(changed_names)} changed since this run started, so its values are stale; "
            "undo the change (inputs/ has copies), or start a new run",
            location=run.path.name,
        )
