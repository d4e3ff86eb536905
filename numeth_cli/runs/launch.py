"""Execution of a prepared study, and recording of its result, failure or interruption."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numeth_cli.errors import (
    EXIT_INTERRUPTED,
    EXIT_WAITING,
    ExpectationError,
    NumethError,
    ResultsPendingError,
    RunError,
    SpecError,
    SpecErrors,
)
from numeth_cli.results import Result, Table
from numeth_cli.runs.monitor import monitor_progress
from numeth_cli.runs.outcome import RunOutcome
from numeth_cli.runs.preparation import PreparedStudy, open_study_scope, prepare_study
from numeth_cli.runs.reports.page import strip_absolute_paths
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.atomic_files import to_plain
from numeth_cli.runs.storage.directory import RunDirectory, export_table, truncate_large_tables
from numeth_cli.runs.storage.lock import lock_run_directory
from numeth_cli.runs.storage.stored import FORMAT_VERSION, PENDING_FILE
from numeth_cli.runs.summary import build_page
from numeth_cli.spec.expect import find_rule_violations
from numeth_cli.spec.loader import format_relative_path
from numeth_cli.spec.programs import IN_MEMORY
from numeth_cli.studies.common.error_report import list_accuracy_rows
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words

type StopCause = NumethError | ResultsPendingError | KeyboardInterrupt

STATUS_BY_EXIT_CODE = {0: "done", EXIT_WAITING: "waiting", EXIT_INTERRUPTED: "interrupted"}


def launch_study(request: RunRequest) -> RunOutcome:
    prepared = prepare_study(request)
    with translate_storage_errors():
        directory = create_run_directory(prepared)
        with lock_run_directory(directory.path):
            return execute_study(prepared, directory)


def create_run_directory(
    prepared: PreparedStudy, runs_directory: Path | None = None
) -> RunDirectory:
    files, name, spec = prepared.context.files, str(prepared.spec.name), prepared.spec_text
    return RunDirectory.create_run(
        runs_directory or files.runs_directory, name, spec, files, prepared.library_versions
    )


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path_suffix = f" {error.filename}" if error.filename else ""
        raise RunError(
            f"cannot write or read{path_suffix}: {error.strerror or error}. "
            "Fix that, then run `numeth runs resume latest`"
        ) from None


def execute_study(prepared: PreparedStudy, directory: RunDirectory) -> RunOutcome:
    context = prepared.context
    run_study = _try_run_external_study if context.has_external_model else _try_run_study
    result, error = run_study(prepared, directory)
    directory.store_inputs(context.files)
    result = result if error else _add_surrogate_reports(result, context)
    result = replace(result, files=truncate_large_tables(result.files, context.add_warning))
    label = shlex.quote(format_relative_path(directory.path))
    resume_command = f"`numeth runs resume {label}`"
    references = [evaluator.binding.spec.python for evaluator in context.evaluators]
    if any(reference and reference.source == IN_MEMORY for reference in references):
        resume_command = f"`numeth_cli.run(spec, reuse={format_relative_path(directory.path)!r})`"
    exit_status, problems, notices = 0, [], []
    if isinstance(error, KeyboardInterrupt):
        exit_status, problems = EXIT_INTERRUPTED, [f"Interrupted; continue with {resume_command}."]
    elif isinstance(error, ResultsPendingError):
        exit_status = EXIT_WAITING
        pending_path = format_relative_path(directory.path / PENDING_FILE)
        notices = [
            f"Fill in {pending_path}, and run {resume_command}. Add `--results FILE` for a copy "
            "in CSV or xlsx. Write `failed` where a run gave no result."
        ]
    elif error:
        exit_status, problems = error.exit_status, [str(error)]
        if any(evaluator.is_replayable for evaluator in context.evaluators):
            is_spec_error = isinstance(error, SpecError)
            command = f"a new run with `--reuse {label}`" if is_spec_error else resume_command
            problems.append(f"Finished evaluations are kept; {command} continues from them.")
    elif result.failure:
        exit_status, problems = RunError.exit_status, [result.failure]

    values = _build_result_document(
        prepared, result, STATUS_BY_EXIT_CODE.get(exit_status, "failed")
    )
    if not exit_status:
        for path, message in find_rule_violations(values, prepared.spec.expect):
            key = ("expect", path)
            problems.append(str(SpecError(message, key, prepared.document.locate_key(key)[1])))
            exit_status = ExpectationError.exit_status

    directory.write_files(result.files)
    logs = [evaluator.failures for evaluator in context.evaluators]
    figures = [*result.figures, *filter(None, (log.build_figure() for log in logs))]
    if context.random_fields:
        from numeth_cli.runs.random_fields import iter_field_figures

        figures += iter_field_figures(context)
    figures = [replace(figure, units=prepared.units) for figure in figures]
    # These stay out of result.json, since a program's output may hold a time or a path.
    examples = [f"One failed evaluation: {log.example}" for log in logs if log.example]
    strip = partial(_strip_directories, prepared=prepared, directory=directory)
    page = build_page(prepared, values, result, [*map(strip, problems)], [*map(strip, examples)])
    page = directory.finalize_run(
        values, page, figures if prepared.request.report else None, answers=to_plain(result.answers)
    )
    for target, columns in result.exports.items():
        export_table(target, columns)
    if isinstance(error, SpecError):
        raise SpecErrors([error, SpecError(problems[1])]) if problems[1:] else error
    if prepared.reused_runs and exit_status != EXIT_WAITING:
        notices.append(_format_reuse_notice(prepared))
    return RunOutcome(
        values, directory.path, page, exit_status, tuple(problems), tuple(notices), figures
    )


def _format_reuse_notice(prepared: PreparedStudy) -> str:
    context = prepared.context
    if not context.evaluators:
        return "Reused nothing: this study evaluates no model."
    reused = sum(cache.reused_count for cache in context.caches)
    total = sum(evaluator.evaluations for evaluator in context.evaluators)
    names = join_words(dict.fromkeys(run.path.name for run in prepared.reused_runs))
    if training_count := sum(evaluator.reused_evaluations for evaluator in context.evaluators):
        return f"Reused {training_count} evaluations as training data, and made {total - reused}."
    is_journalled = any(evaluator.is_replayable for evaluator in context.evaluators)
    note = "" if is_journalled else " This kind of model is not replayed from a journal."
    return f"Reused {reused} of {total} evaluations, which matched in {names}.{note}"


def _try_run_study(
    prepared: PreparedStudy, directory: RunDirectory
) -> tuple[Result, StopCause | None]:
    context = prepared.context
    try:
        with (
            monitor_progress(context, directory.path, logs=prepared.request.show_progress),
            context.bind_run_directory(directory.path),
            open_study_scope(context, prepared.document),
        ):
            for cache in context.caches:
                cache.store_reusable()
            return prepared.study.run(prepared.spec, prepared.plan, context), None
    except (NumethError, ResultsPendingError, KeyboardInterrupt) as error:
        return Result({}, []), error
    except MemoryError:
        return Result({}, []), RunError("the machine ran out of memory; reduce the problem size")


def _try_run_external_study(
    prepared: PreparedStudy, directory: RunDirectory
) -> tuple[Result, StopCause | None]:
    from numeth_cli.runs import external

    log = external.read_request_log(prepared.request.replayed_run or directory.path)
    prepared.context.workspace.request_log = log
    result, error = _try_run_study(prepared, directory)
    external.store_requests(directory.path, prepared.context, has_ended=error is None)
    if isinstance(error, ResultsPendingError):
        result = external.summarize_waiting_run(prepared)
    return result, error


def _add_surrogate_reports(result: Result, context: Context) -> Result:
    """Add a table for each stored surrogate among the models, and a field for that of `model`."""
    values, tables = dict(result.values), []
    for evaluator in context.evaluators:
        if summary := evaluator.model.summarize_accuracy():
            key = ".".join(evaluator.binding.key)
            note = "The errors are cross-validated RMSEs, which hold only where its runs lie."
            tables.append(Table(f"Surrogate in {key}", rows=list_accuracy_rows(summary), note=note))
            if key == "model":
                values.setdefault("surrogate", summary)
    return replace(result, values=values, tables=[*result.tables, *tables])


def _build_result_document(prepared: PreparedStudy, result: Result, status: str) -> dict[str, Any]:
    context, spec = prepared.context, prepared.spec
    counted = [evaluator for evaluator in context.evaluators if evaluator.counted]
    warnings = context.warnings + [w for each in context.evaluators for w in each.get_warnings()]
    common_fields = {
        "format": FORMAT_VERSION,
        "study": spec.study,
        "name": spec.name,
        "status": status,
        "seed": spec.seed,
        "evaluations": sum(evaluator.evaluations for evaluator in counted),
        "failed_evaluations": sum(evaluator.failure_count for evaluator in counted),
        "reused_evaluations": sum(evaluator.reused_evaluations for evaluator in counted),
        "warnings": list(dict.fromkeys(warnings)),
        "distributions": prepared.distributions,
    }
    if solve_count := sum(each.model.discretization_solve_count for each in context.evaluators):
        common_fields["discretization_solves"] = solve_count
    return to_plain(common_fields | result.values)


def _strip_directories(text: str, prepared: PreparedStudy, directory: RunDirectory) -> str:
    """Remove local paths from `text`, since reports are shared."""
    files = prepared.context.files
    directories = {directory.path.parent, files.spec_directory, Path.home()}
    directories |= {path.parent for path in files.paths_by_name.values()}
    for parent in sorted(map(str, directories), key=len, reverse=True):
        if Path(parent).name:
            text = text.replace(f"{parent}/", "").replace(f"{parent}\\", "")
    return strip_absolute_paths(text)
