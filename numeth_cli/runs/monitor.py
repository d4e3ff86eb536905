"""A running study's progress, for `runs show` and for a redirected log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numeth_cli.progress import describe_active_bar
from numeth_cli.runs.storage.atomic_files import to_json, write_text
from numeth_cli.runs.storage.stored import PROGRESS_FILE
from numeth_cli.studies.study import Context
from numeth_cli.text_format import format_duration, pluralize

WRITE_INTERVAL = 0.5  # seconds, or this fraction of the time so far, up to a minute
_WRITE_INTERVAL_FRACTION, _MAX_WRITE_INTERVAL = 0.01, 60.0
# The log's lines start this many seconds apart, and the interval doubles.
MIN_LOG_INTERVAL, _MAX_LOG_INTERVAL = 30.0, 1800.0
_MIN_FORECAST_TIME = 5.0  # seconds left; a shorter forecast is within its own error


@contextmanager
def monitor_progress(context: Context, run_directory: Path, *, logs: bool) -> Iterator[None]:
    """Keep progress.json up to date. It remains only if the block raises."""
    path, finished = run_directory / PROGRESS_FILE, threading.Event()
    arguments = context, path, finished, logs and not sys.stderr.isatty()
    thread = threading.Thread(target=_report_progress, args=arguments, daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            finished.set()
            thread.join()
    except BaseException:
        _write_progress(context, path)
        raise
    path.unlink(missing_ok=True)


def _report_progress(context: Context, path: Path, finished: threading.Event, logs: bool) -> None:
    start_time, log_time, interval = time.monotonic(), MIN_LOG_INTERVAL, WRITE_INTERVAL
    while not finished.wait(interval):
        elapsed = time.monotonic() - start_time
        interval = min(max(WRITE_INTERVAL, _WRITE_INTERVAL_FRACTION * elapsed), _MAX_WRITE_INTERVAL)
        _write_progress(context, path)
        if logs and elapsed >= log_time and (text := _describe_progress(context)):
            log_time = elapsed + min(elapsed, _MAX_LOG_INTERVAL)
            line = f"Progress after {format_duration(elapsed)}: {text}"
            with suppress(OSError, ValueError):  # the log's reader has gone
                print(line, file=sys.stderr, flush=True)


def _write_progress(context: Context, path: Path) -> None:
    forecast = context.forecast
    counted = [each for each in context.evaluators if each.counted and each.cache]
    progress: dict[str, Any] = {
        "evaluations": forecast.finished_count,
        "expected_evaluations": forecast.expected.count,
        "qualifier": forecast.expected.qualifier,
        "seconds_per_evaluation": forecast.measure_interval(),
        "models": [*dict.fromkeys(each.cache.fingerprint.digest for each in counted if each.cache)],
        "is_random_sample": forecast.is_random_sample,
        "interim_result": forecast.interim_result,
    }
    if context.evaluators:
        with suppress(OSError):  # the journal reports a full disk
            write_text(path, to_json(progress))


def _describe_progress(context: Context) -> str:
    """Return sentences on the evaluations, or else on the study's steps, or "" if it has none."""
    forecast = context.forecast
    count, expected = forecast.finished_count, forecast.expected
    interval, is_on_plan = forecast.measure_interval(), count < expected.count
    if is_on_plan and (interval or not count or expected.qualifier != "about"):
        parts = [f"{count:,} of {expected}"]
        if (seconds := (interval or 0) * (expected.count - count)) >= _MIN_FORECAST_TIME:
            parts.append(f"{expected.format_time_left(seconds)} left")
    else:
        parts = [pluralize(count, "evaluation")] if count else []
        parts += filter(None, [describe_active_bar()])
    if failed_count := sum(each.failure_count for each in context.evaluators if each.counted):
        parts.insert(1, f"{failed_count:,} failed")
    return f"{'; '.join(parts)}. {forecast.interim_result}".rstrip() if parts else ""
