"""An ordered `map` on threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

_MAX_PENDING_TASKS = 512


@contextmanager
def open_ordered_map(
    threads: int, max_pending: int | None = None
) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield a `map` that runs on `threads` threads and cancels pending tasks on exit."""
    if threads == 1:
        yield map
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield partial(pool.map, buffersize=max_pending or _MAX_PENDING_TASKS)
    finally:
        pool.shutdown(cancel_futures=True)
