"""Warnings about how tables were interpreted, routed to the running study."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WARNING_HANDLER: ContextVar[Callable[[str], None]] = ContextVar("warn", default=lambda _: None)


@contextmanager
def report_table_warnings(handler: Callable[[str], None]) -> Iterator[None]:
    """Pass to `handler` the rows skipped and the percentages converted inside the block."""
    token = _WARNING_HANDLER.set(handler)
    try:
        yield
    finally:
        _WARNING_HANDLER.reset(token)


def emit_warning(text: str) -> None:
    _WARNING_HANDLER.get()(text)
