"""Progress bars, drawn only on a terminal and after `DISPLAY_DELAY`."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numeth_cli.text_format import format_duration

DISPLAY_DELAY = 1.0  # seconds


class Progress:
    def __init__(self, label: str, total: float | None) -> None:
        self.label, self.total, self.completed = label, total, 0.0
        self._start_time = time.monotonic()

    def add_completed(self, amount: float = 1) -> None:
        self.completed += amount

    __call__ = add_completed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def status_text(self) -> str:
        if not (self.total and self.completed):
            return f"{self.completed:,.0f} done in {format_duration(self.elapsed)}"
        remaining = self.elapsed * max(self.total - self.completed, 0) / self.completed
        return f"{self.completed:,.0f} of {self.total:,.0f}, {format_duration(remaining)} left"


_ACTIVE_BARS: list[Progress] = []  # outermost first


@contextmanager
def open_progress_bar(label: str, total: float | None, *, enabled: bool) -> Iterator[Progress]:
    """Nested bars get a row each, such as a study's steps and a step's evaluations."""
    progress = Progress(label, total)
    if not enabled:
        yield progress
        return
    _ACTIVE_BARS.append(progress)
    finished = threading.Event()
    render_thread = threading.Thread(target=_render_bars, args=(finished,), daemon=True)
    if is_outermost := _ACTIVE_BARS[0] is progress and sys.stderr.isatty():
        render_thread.start()
    try:
        yield progress
    finally:
        _ACTIVE_BARS.remove(progress)
        if is_outermost:
            finished.set()
            render_thread.join()


def describe_active_bar() -> str:
    """Return the outermost bar that has advanced, without a forecast, or ""."""
    for bar in _ACTIVE_BARS.copy():
        if bar.completed:
            total = f" of {bar.total:,.0f}" if bar.total else ""
            return f"{bar.label.lower()}, {bar.completed:,.0f}{total} done"
    return ""


def _render_bars(finished: threading.Event) -> None:
    if finished.wait(DISPLAY_DELAY):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as display:
        while not finished.wait(0.2):
            visible = [bar for bar in _ACTIVE_BARS.copy() if bar.elapsed > DISPLAY_DELAY]
            grid = Table.grid(padding=(0, 1))
            for progress in [bar for bar in visible if bar.completed] or visible[-1:]:
                bar = ProgressBar(progress.total, progress.completed, width=24)
                grid.add_row(progress.label.capitalize(), bar, progress.status_text)
            display.update(grid, refresh=True)
