"""`numeth check`: prepare a study, and optionally evaluate its models at the nominal point."""

import shutil
import tempfile
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from numeth_cli.arrays import Batch
from numeth_cli.catalogue import STUDIES
from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.failures import EvaluationAbortError, describe_point
from numeth_cli.models.forecast import NOTICE_THRESHOLD, format_budget_advice
from numeth_cli.models.kinds.command.execution import STDERR, STDOUT
from numeth_cli.runs.preparation import (
    MissingStudyError,
    PreparedStudy,
    open_study_scope,
    prepare_study,
)
from numeth_cli.runs.request import RunRequest
from numeth_cli.spec.nominal import get_nominal_point
from numeth_cli.spec.slurm import uses_slurm
from numeth_cli.text_format import format_duration, pluralize

MAX_LINE_COUNT = 200
_TIMED_BATCH_SIZE = 256  # points that time a vectorized model


def prepare_for_check(request: RunRequest) -> PreparedStudy:
    """Prepare a spec. Without `study`, use the first study that accepts it."""
    try:
        return prepare_study(request)
    except MissingStudyError as missing_study_error:
        errors = []
        for study in STUDIES:
            try:
                return prepare_study(replace(request, study=study))
            except SpecError as error:
                errors.append((len(error.errors), study, error))
        _, study, closest_error = min(errors, key=lambda candidate: candidate[0])
        missing_study_error.message += f", or give --study. Read as {study}:\n{closest_error}"
        raise missing_study_error from None


def describe_evaluation_count(prepared: PreparedStudy) -> str:
    expected, limit = (
        prepared.context.forecast.expected,
        getattr(prepared.spec, "max_evaluations", None),
    )
    if not prepared.context.evaluators:
        return "It needs no evaluations of a model."
    return f"It needs {expected}{'' if limit is None else f' (max_evaluations: {limit})'}."


def evaluate_models_once(prepared: PreparedStudy) -> Iterator[tuple[str, str]]:
    """Yield titled sections as they become available. A failure keeps its work directory."""
    context, inputs = prepared.context, getattr(prepared.spec, "inputs", None)
    if not context.evaluators or inputs is None:
        raise SpecError("this spec has no `inputs` and `model` to evaluate", location="--evaluate")
    if context.has_external_model:
        raise SpecError("cannot run an `external` model; leave it out", location="--evaluate")
    context.workspace.keeps_work_directories = True
    if uses_slurm(prepared.spec):  # the nodes do not share this machine's temporary directory
        context.files.runs_directory.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=".check-", dir=context.files.runs_directory))
    else:
        directory = Path(tempfile.mkdtemp(prefix="numeth-check-"))
    first_by_key = {each.binding.key: each for each in reversed(context.evaluators)}
    with context.bind_run_directory(directory), open_study_scope(context, prepared.document):
        nominal_point = get_nominal_point(inputs)
        timings = []
        for evaluator in reversed(first_by_key.values()):
            seconds = yield from _evaluate_nominal_point(evaluator, nominal_point, directory)
            timings += [(seconds, evaluator)] if evaluator.counted else []
    shutil.rmtree(directory, ignore_errors=True)
    if timings:
        yield "Forecast", _describe_run_time(prepared, *max(timings, key=lambda each: each[0]))


def _describe_run_time(prepared: PreparedStudy, seconds: float, evaluator: Evaluator) -> str:
    """Describe the time of all evaluations, if each takes `seconds`."""
    forecast, workers = prepared.context.forecast, prepared.context.job_count
    total = seconds * forecast.expected.count
    duration = format_duration(total) if total >= 1 else "a second or less"
    text = f"{str(forecast.expected).capitalize()} of {seconds:.2g} s each: {duration}"
    if evaluator.is_replayable and workers > 1 and total / workers >= 1:
        text += (
            f", or {format_duration(total / workers)} if {pluralize(workers, 'worker')} stay busy"
        )
    elif not (evaluator.is_replayable or evaluator.is_inexpensive):
        text += " in full solves; a reduced basis makes large batches much faster"
    advice = format_budget_advice(has_budget=forecast.has_budget)
    return f"{text}.\n{advice}" if total > NOTICE_THRESHOLD else f"{text}."


def _evaluate_nominal_point(
    evaluator: Evaluator, nominal_point: Batch, temporary_directory: Path
) -> Generator[tuple[str, str], None, float]:
    """Yield titled sections, and return the seconds for one point."""
    binding = evaluator.binding
    batch = {name: nominal_point[name] for name in binding.inputs}
    batch |= {name: binding.conditions[name][:1] for name in evaluator.model.per_row_columns}
    yield f"Inputs of {'.'.join(binding.key)}", _format_batch(batch)
    for title, text in evaluator.engine.render_preview(batch).items():
        yield title, _truncate_lines(text)
    existing_directories, start = set(temporary_directory.glob("work/*")), time.perf_counter()
    try:
        outputs, reason = evaluator.evaluate_once(batch), None
    except EvaluationAbortError as error:
        outputs, reason = {}, error.reason
    seconds = time.perf_counter() - start - evaluator.engine.startup_time
    for directory in set(temporary_directory.glob("work/*")) - existing_directories:
        for title, name in (("Standard output", STDOUT), ("Standard error", STDERR)):
            log = directory / name
            if log.exists() and (text := log.read_text(encoding="utf-8").strip()):
                yield title, _truncate_lines(text)
    if reason:
        reason = reason.replace("the run directory", str(temporary_directory))
        raise RunError(f"the model failed: {reason}")
    yield f"Outputs, after {seconds:.2g} s", _format_batch(outputs)
    if evaluator.is_inexpensive:  # one point measures only the overhead of a call
        batch = {name: np.repeat(x, _TIMED_BATCH_SIZE, axis=-1) for name, x in batch.items()}
        start = time.perf_counter()
        evaluator.engine.evaluate_batch(batch, 0, strict=False)
        seconds = (time.perf_counter() - start) / _TIMED_BATCH_SIZE
    return seconds


def _format_batch(batch: Batch) -> str:
    return "\n".join(describe_point({name: value[..., 0]}) for name, value in batch.items())


def _truncate_lines(text: str) -> str:
    lines, half = text.splitlines(), MAX_LINE_COUNT // 2
    if len(lines) > MAX_LINE_COUNT:
        lines[half:-half] = [f"... {len(lines) - MAX_LINE_COUNT:,} more lines ..."]
    return "\n".join(lines)
