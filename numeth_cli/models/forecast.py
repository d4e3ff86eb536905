"""The expected number of a study's evaluations, and a notice if they will take over an hour."""

import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

from numeth_cli.text_format import format_duration

NOTICE_THRESHOLD = 3600  # seconds
# Seconds of timing before a forecast. A first evaluation may include set-up, and a model's first
# batches the construction of a reduced basis.
MIN_POINT_TIME, MIN_BATCH_TIME = 2.0, 10.0
MIN_PAUSE_TIME = 10.0  # seconds without a finished evaluation before the throughput is stale


@dataclass(frozen=True)
class EvaluationCount:
    count: int
    qualifier: Literal["", "about", "at most"] = ""  # empty if the count is planned exactly

    def __str__(self) -> str:
        count = int(float(f"{self.count:.2g}")) if self.qualifier == "about" else self.count
        return f"{self.qualifier} {count:,} evaluation{'s' * (count != 1)}".lstrip()

    def format_time_left(self, seconds: float) -> str:
        return f"{'at most ' * (self.qualifier == 'at most')}about {format_duration(seconds)}"


def format_budget_advice(*, has_budget: bool) -> str:
    if has_budget:
        return "A smaller `max_evaluations` or more workers would shorten it."
    return "State `max_evaluations` to answer within a budget of model runs."


@dataclass
class RuntimeForecast:
    """Extrapolates a run's throughput. It writes only to standard error, and at most once."""

    expected: EvaluationCount = EvaluationCount(0)
    has_budget: bool = False
    is_random_sample: bool = False  # whether the finished evaluations estimate the outputs' means
    interim_result: str = ""  # a sentence on the study's estimate so far
    _start_time: float | None = None
    _last_time: float = 0.0  # at which an evaluation finished
    _timed_count: int = 0
    _replayed_count: int = 0
    _is_reported: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def finished_count(self) -> int:
        return self._replayed_count + self._timed_count

    def measure_interval(self) -> float | None:
        """Return the mean seconds between finished evaluations, while it predicts the next."""
        if self._start_time is None or not self._timed_count:
            return None
        active_time = self._last_time - self._start_time
        is_paused = time.monotonic() - self._last_time > max(active_time, MIN_PAUSE_TIME)
        return None if is_paused else active_time / self._timed_count

    def start_batch(self, replayed_count: int = 0) -> None:
        """`replayed_count` of the batch's points come from a journal, and take no time."""
        self._replayed_count += replayed_count
        if self._start_time is None or not self._timed_count:
            self._start_time = time.monotonic()

    def record_finished(
        self, count: int, min_time: float, running_count: int = 0, startup_time: float = 0.0
    ) -> None:
        """Record `count` evaluations, and report a long forecast after `min_time` seconds.

        `running_count` others are in progress. They are counted as finished, so the forecast errs
        on the short side. `startup_time` is spent once, on starting workers.
        """
        with self._lock:
            self._last_time = time.monotonic()
            self._timed_count += count
            if self._is_reported or self._start_time is None:
                return
            elapsed = time.monotonic() - self._start_time - startup_time
            new_count = self.expected.count - self._replayed_count
            total = elapsed * new_count / max(self._timed_count + running_count, 1)
            if elapsed >= min_time and total > max(NOTICE_THRESHOLD, elapsed):
                self._is_reported = True
                advice = format_budget_advice(has_budget=self.has_budget)
                notice = f"this run needs {self.expected}, or about {format_duration(total)}"
                print(f"Forecast: {notice}. {advice}", file=sys.stderr, flush=True)
