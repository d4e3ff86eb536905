"""Use of a second core by independent array computations, which release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

_MIN_THREADED_SIZE = 30_000  # cells or unknowns; smaller tasks mostly wait for the GIL


def run_concurrently[A, B](
    first: Callable[[], A], second: Callable[[], B], size: int
) -> tuple[A, B]:
    """Return the results of both calls, which share no mutable state and have this `size`."""
    if size < _MIN_THREADED_SIZE:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, second)
        return first(), future.result()
