"""Digests of everything that a model's outputs depend on, which invalidate journalled values."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numeth_cli.arrays import Array
from numeth_cli.errors import RunError
from numeth_cli.formula.formula import Formula
from numeth_cli.formula.tree import to_text
from numeth_cli.spec.base import Block
from numeth_cli.spec.files import hash_file
from numeth_cli.spec.model import AxisSpec, DakotaOptions, ModelSpec, OutputSource
from numeth_cli.spec.programs import Command, FunctionReference

# Journals store digests of these spec keys, in this order. Editing them orphans every journal.
FORMAT_1_KEYS: dict[type[Block], tuple[str, ...]] = {
    ModelSpec: (
        *("expression", "python", "command", "fem", "surrogate", "vectorized", "outputs"),
        *("templates", "files", "stdin", "depends", "protocol", "dakota"),
    ),
    OutputSource: ("file", "pattern", "size", "all"),
    DakotaOptions: ("parameters_file", "results_file", "order"),
}
# Append new keys here. They are hashed only when they differ from their defaults.
ADDED_KEYS: dict[type[Block], tuple[str, ...]] = {
    DakotaOptions: ("format",),
    ModelSpec: (
        "external",
        "whole_columns",
        "within",
    ),
    OutputSource: ("column",),
}
# These keys change no journalled value.
EXEMPT_KEYS: dict[type[Block], tuple[str, ...]] = {
    ModelSpec: ("derived", "axes", "units", "unused", "timeout", "keep", "private"),
    AxisSpec: ("name", "at"),
}
DEFINITION_PART_NAME = "the model's block in the spec"  # a stored name, like every key of `parts`


class WatchedColumns(Mapping[str, Array]):
    """A data table's columns, which records those that are accessed."""

    def __init__(self, columns: Mapping[str, Array]) -> None:
        self._columns = columns
        self.accessed: dict[str, Array] = {}
        self.rows, self.data = getattr(columns, "rows", None), getattr(columns, "data", None)

    def __getitem__(self, name: str) -> Array:
        if name not in self.accessed:
            self.accessed[name] = self._columns[name]
        return self.accessed[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class WatchedFile:
    """A file that is hashed again only when its size or modification time changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size_and_mtime = self._read_size_and_mtime()
        self.sha256 = hash_file(path)

    def _read_size_and_mtime(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def is_unchanged(self) -> bool:
        with suppress(FileNotFoundError):
            size_and_mtime = self._read_size_and_mtime()
            if size_and_mtime == self._size_and_mtime or hash_file(self._path) == self.sha256:
                self._size_and_mtime = size_and_mtime
                return True
        return False


@dataclass(frozen=True)
class Fingerprint:
    """Hashes file contents and not paths, so it survives a move of the project."""

    parts: dict[str, str]  # digests, by the name that messages use
    files: dict[Path, WatchedFile]
    reread_paths: list[Path]  # the files that every evaluation reads again

    @classmethod
    def from_spec(
        cls,
        spec: ModelSpec,
        loaded_files: Iterable[Path],
        columns: Mapping[str, Array],
        model_parts: Mapping[str, Any],
    ) -> Fingerprint:
        """`model_parts` is plain data, by name, that affects the values but is not in `spec`."""
        files = dict.fromkeys([*loaded_files, *spec.private.values()])
        parts = {DEFINITION_PART_NAME: _compute_digest(_serialize_definition(spec, files))}
        watched = {path: WatchedFile(path) for path in files}
        for path in {path.resolve(): path for path in files}.values():
            name = path.name if path.name not in parts else f"{path.parent.name}/{path.name}"
            parts[name] = _compute_digest([parts.get(name), watched[path].sha256])
        parts |= {f"the column {k}": _compute_digest(x.tolist()) for k, x in columns.items()}
        parts |= {name: _compute_digest(data) for name, data in model_parts.items()}
        reread = files if spec.command else spec.depends.values()
        return cls(parts, watched, [path for path in reread if path not in spec.templates.values()])

    def with_definition(self, spec: ModelSpec) -> Fingerprint:
        """Return the fingerprint of another block that has the same files."""
        digest = _compute_digest(_serialize_definition(spec, {}))
        return replace(self, parts=self.parts | {DEFINITION_PART_NAME: digest})

    @cached_property
    def digest(self) -> str:
        return _compute_digest(sorted(self.parts.items()))[:20]

    def require_unchanged_files(self) -> None:
        """Raise RunError if a file was modified, which would mix the values of two models."""
        for path in self.reread_paths:
            if not self.files[path].is_unchanged():
                message = f"{path.name} changed during the run; undo the change, or start a new run"
                raise RunError(message)

    def list_changed_parts(self, other: Mapping[str, str]) -> list[str]:
        return [k for k in self.parts | dict(other) if self.parts.get(k) != other.get(k)]


def _serialize_definition(value: Any, files: dict[Path, None]) -> Any:
    """Return `value` as plain data with paths reduced to base names. Add the paths to `files`."""
    if isinstance(value, Path):
        files[value] = None
        return value.name
    if isinstance(value, dict):
        return [(k, _serialize_definition(v, files)) for k, v in value.items() if v is not None]
    if isinstance(value, list | tuple):
        return [_serialize_definition(item, files) for item in value]
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Formula):
        return to_text(value.tree)
    return _serialize_definition(_get_hashed_items(value), files)


def _get_hashed_items(value: Block | Command | FunctionReference) -> dict[str, Any]:
    """Return the items to hash under their stored names, which are not attribute names."""
    if isinstance(value, Command):
        return {"words": value.arguments}
    if isinstance(value, FunctionReference):
        return {"source": value.source, "name": value.name}
    block_class = type(value)
    items, defaults = {}, {}
    for attribute, field in block_class.model_fields.items():
        key = field.alias or attribute
        items[key] = getattr(value, attribute)
        defaults[key] = field.get_default(call_default_factory=True)
    added_keys = [key for key in ADDED_KEYS.get(block_class, ()) if items[key] != defaults[key]]
    return {key: items[key] for key in (*FORMAT_1_KEYS.get(block_class, ()), *added_keys)}


def _compute_digest(data: Any) -> str:
    return hashlib.sha256(repr(data).encode()).hexdigest()
