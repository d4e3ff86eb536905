"""Atomic file writes, and strict JSON."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from enum import Enum
from math import isfinite
from pathlib import Path
from typing import Any

from numeth_cli.algorithms.probability.estimate import Estimate

PARTIAL_SUFFIX = ".partial"
_LONG_NUMBER_LIST = re.compile(r"\[\n(?: +[-+.,0-9enul]+\n){33,}+ *\]")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        os.replace(temporary_path, path)  # noqa: PTH105
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode(errors="replace"))


def to_plain(value: Any) -> Any:
    """Convert `value` to JSON types. Non-finite numbers become None."""
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    if isinstance(value, Enum):
        return to_plain(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist() if value.dtype.kind in "biuU" else to_plain(value.tolist())
    if isinstance(value, Estimate):
        return to_plain(value.to_data())
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    return [to_plain(item) for item in value]


def to_json(data: Any) -> str:
    """A long list of numbers, such as a curve, takes one line."""
    text = json.dumps(data, indent=1, allow_nan=False, ensure_ascii=False)
    return _LONG_NUMBER_LIST.sub(lambda match: "".join(match[0].split()), text) + "\n"
