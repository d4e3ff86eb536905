"""The files through which a run with an `external` model hands out points and takes results."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from numeth_cli.errors import SpecError, SpecErrors
from numeth_cli.models.journal import Journal
from numeth_cli.models.kinds.external.model import ExternalModel
from numeth_cli.models.kinds.external.request_log import (
    ID_COLUMN,
    MODEL_COLUMN,
    RequestLog,
    flatten_point,
)
from numeth_cli.results import Result, Table
from numeth_cli.runs.preparation import PreparedStudy
from numeth_cli.runs.storage.atomic_files import write_atomically, write_text
from numeth_cli.runs.storage.csv_export import write_csv
from numeth_cli.runs.storage.stored import PENDING_FILE, REQUEST_LOG_FILE, RESULTS_DIRECTORY
from numeth_cli.spec.files import hash_file
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words, pluralize

_ADAPTER = TypeAdapter(RequestLog)
_MAX_POINTS_SHOWN, _MAX_COLUMNS_SHOWN = 16, 10
_LARGE_EVALUATION_COUNT, _LARGE_ROUND_COUNT = 200, 10  # above these, the summary gives advice


def read_request_log(run_directory: Path) -> RequestLog:
    path = run_directory / REQUEST_LOG_FILE
    try:
        return _ADAPTER.validate_json(path.read_bytes()) if path.exists() else RequestLog()
    except ValidationError as error:
        raise SpecError(f"is damaged: {error.errors()[0]['msg']}", location=str(path)) from None


def _write_request_log(run_directory: Path, log: RequestLog) -> None:
    write_text(run_directory / REQUEST_LOG_FILE, _ADAPTER.dump_json(log).decode())


def import_results(run_directory: Path, paths: Sequence[Path], *, replaces: bool) -> list[str]:
    """Log the rows of `paths` and of an edited pending.csv: all of them, or none.

    Return notices for the user.
    """
    from numeth_cli.models.kinds.external.results import merge_results
    from numeth_cli.tables.notices import report_table_warnings
    from numeth_cli.tables.reader import read_table

    log, pending_path = read_request_log(run_directory), run_directory / PENDING_FILE
    if not log.requests:
        if paths:
            message = f"{run_directory.name} has handed out no points; it needs `external: true`"
            raise SpecError(message, location="--results")
        return []
    sources = dict.fromkeys((path.resolve() for path in paths), replaces)
    if pending_path.exists() and hash_file(pending_path) != log.pending_hash:
        sources = {pending_path.resolve(): replaces and not paths} | sources
    notices: list[str] = []
    try:
        with report_table_warnings(notices.append):
            counts = {
                path: merge_results(log, read_table(path, ()), replaces=can_replace)
                for path, can_replace in sources.items()
            }
    except SpecError as error:
        advice = SpecError("No row was taken, and no file has changed. Correct it, and resume.")
        raise SpecErrors([error, advice]) from None
    for path, count in counts.items():
        if count or path == pending_path.resolve():  # its other columns may hold the user's notes
            archive = run_directory / RESULTS_DIRECTORY
            name = f"{len([*archive.glob('[0-9]*')]) + 1:03}-{path.name}"
            with write_atomically(archive / name) as temporary_path:
                shutil.copyfile(path, temporary_path)
    if any(counts.values()):
        _write_request_log(run_directory, log)
    return [*notices, *(f"Took {pluralize(n, 'new row')} of {p.name}." for p, n in counts.items())]


def store_requests(run_directory: Path, context: Context, *, has_ended: bool) -> None:
    """Write the request log, its results to the journal, and pending.csv.

    `has_ended` says that the study returned a result, and so needs no further point.
    """
    log, pending_path = context.workspace.request_log, run_directory / PENDING_FILE
    _write_request_log(run_directory, log)  # first, so that no id is ever handed out twice
    if log.pending:
        with write_atomically(pending_path) as temporary_path:
            write_csv(temporary_path, _build_pending_columns(log))
        log.pending_hash = hash_file(pending_path)
        _write_request_log(run_directory, log)
    elif has_ended:
        pending_path.unlink(missing_ok=True)
    finished = [(r, outcome) for r in log.requests if (outcome := log.get_outcome(r)) is not None]
    with closing(Journal(run_directory, writable=True)) as journal:
        for cache in context.caches:
            models = [each.model for each in context.evaluators if each.cache is cache]
            if indices := {model.index for model in models if isinstance(model, ExternalModel)}:
                outcomes = [(r.setting, outcome) for r, outcome in finished if r.model in indices]
                cache.replace_outcomes(journal, outcomes)
    if changed_ids := [str(r.id) for r, _ in finished if r.changes and r.id in log.used_ids]:
        context.add_warning(
            f"The inputs of id {join_words(changed_ids, limit=8)} differ from those requested. "
            "The study uses the settings that were run."
        )
    unused_ids = [str(request.id) for request, _ in finished if request.id not in log.used_ids]
    if unused_ids and (has_ended or log.pending):
        context.add_warning(
            f"The study no longer asks for id {join_words(unused_ids, limit=8)}, since an earlier "
            "result or the software changed. Those results are kept for `reuse` and `runs export`."
        )


def _build_pending_columns(log: RequestLog) -> dict[str, list[object]]:
    model = log.models[log.pending[0].model]
    has_several_models = len({each.label for each in log.models.values()} | {"model"}) > 1
    label = {MODEL_COLUMN: model.label} if has_several_models else {}
    outputs = dict.fromkeys(name for each in model.output_columns.values() for name in each)
    rows = [
        {ID_COLUMN: each.id} | label | flatten_point(each.setting) | outputs | each.values
        for each in log.pending
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


def summarize_waiting_run(prepared: PreparedStudy) -> Result:
    log = prepared.context.workspace.request_log
    outcomes = [log.get_outcome(request) for request in log.requests]
    finished_count = sum(outcome is not None for outcome in outcomes)
    values = {
        "evaluations": finished_count,
        "failed_evaluations": sum(isinstance(outcome, str) for outcome in outcomes),
        "pending_evaluations": len(log.pending),
    }
    headline = [f"Waiting for the results of {pluralize(len(log.pending), 'row')} of pending.csv."]
    expected = prepared.context.forecast.expected
    if (later_count := expected.count - finished_count - len(log.pending)) > 0:
        headline.append(f"Further rounds may follow: the study needs {expected} in all.")
    if advice := _advise_on_cost(prepared, later_count):
        prepared.context.add_warning(advice)
    outputs = log.models[log.pending[0].model].sizes
    columns = _build_pending_columns(log)
    for index, request in [*filter(lambda item: item[1].values, enumerate(log.pending))][:1]:
        missing = join_words((k for k, cells in columns.items() if cells[index] is None), limit=5)
        headline.append(f"Partly filled rows are kept: id {request.id} still lacks {missing}.")
    names = [name for name in columns if name.partition("[")[0] not in outputs]
    rows = [*zip(*(columns[name] for name in names), strict=True)]
    result = Result(values, headline)
    if len(rows) > _MAX_POINTS_SHOWN or len(names) > _MAX_COLUMNS_SHOWN:
        return result
    note = "pending.csv has every digit."
    return replace(result, tables=[Table("Points to run", names, rows, note=note)])


def _advise_on_cost(prepared: PreparedStudy, later_count: int) -> str | None:
    """Announce a long campaign before its first result, while another spec costs nothing."""
    log, forecast = prepared.context.workspace.request_log, prepared.context.forecast
    batch_size = getattr(prepared.spec, "batch", None)
    if log.pending[0].is_adjustable:
        if batch_size == 1 and later_count > _LARGE_ROUND_COUNT:
            return "Later rounds may have one point each. `batch: 4` asks for four at a time."
        return None
    is_large = max(forecast.expected.count, len(log.pending)) > _LARGE_EVALUATION_COUNT
    is_sequential = later_count > _LARGE_ROUND_COUNT * len(log.pending)
    if batch_size is None or not (is_large or is_sequential):
        return None
    return (
        f"This method needs {forecast.expected}{' in many small rounds' * is_sequential}, each at "
        "its exact point. With a small `max_evaluations` and `batch`, a surrogate needs fewer, and "
        "learns from any setting."
    )
