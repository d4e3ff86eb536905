"""Spec loading: merge includes, apply overrides and track the source line of each key."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from numeth_cli.errors import SpecError, SpecErrors, split_key, suggest_choices
from numeth_cli.spec.base import Block
from numeth_cli.spec.expect import TOLERANCE_KEYS
from numeth_cli.spec.fields import describe_value, ensure_list
from numeth_cli.spec.files import InputFileRegistry, to_path_string
from numeth_cli.spec.messages import format_validation_error
from numeth_cli.spec.python_objects import convert_python_value
from numeth_cli.spec.yaml_reader import KeyPath, read_spec_bytes, read_yaml

NON_INHERITED_KEYS = ("study", "name", "title", "description", "expect")
ENTRYWISE_REPLACED_KEYS = ("inputs", "boundaries")
PATH_KEYED_BLOCKS = ("expect", "precision")
MAX_INCLUDES = 200
MAX_ERRORS = 30


@dataclass
class SpecDocument:
    data: dict[str, Any]
    locations: dict[KeyPath, str]
    label: str
    files: InputFileRegistry

    def locate_key(self, key: KeyPath) -> tuple[int, str]:
        """Return the length of the longest existing prefix of `key`, and its file:line."""
        for length in range(len(key), 0, -1):
            if key[:length] in self.locations:
                return length, self.locations[key[:length]]
        return 0, f"{self.label}:1"

    def validate_spec[Spec: Block](self, spec_class: type[Spec]) -> Spec:
        try:
            with self.files.set_active():
                return spec_class.model_validate(self.data)
        except ValidationError as error:
            keyed_errors = [(self._get_error_key(details), details) for details in error.errors()]
        # Report a misspelled key once, and not also as a missing key.
        hints = [
            (key[:-1], details["msg"])
            for key, details in keyed_errors
            if details["type"] == "unknown_key"
        ]
        errors = [
            SpecError(format_validation_error(details), key, self.locate_key(key)[1])
            for key, details in keyed_errors
            if details["type"] != "absent"
            or not any(
                parent_key == key[:-1] and f"mean {key[-1]!r}" in hint for parent_key, hint in hints
            )
        ]
        errors.sort(key=lambda error: str(error.location).rpartition(":")[2].zfill(9))
        raise SpecErrors(errors[:MAX_ERRORS])

    def _get_error_key(self, details: Mapping[str, Any]) -> KeyPath:
        """Return Pydantic's error location without the segments that name union members."""
        key, data = [], self.data
        location = [str(segment) for segment in details["loc"] if segment != "[key]"]
        for position, segment in enumerate(location, 1):
            if isinstance(data, list):
                data = {str(index): item for index, item in enumerate(data)}
            if isinstance(data, dict) and segment in data:
                key.append(segment)
                data = data[segment]
            elif position == len(location) and segment.isidentifier():
                key.append(segment)
        return tuple(key)

    def apply_overrides(self, assignments: Iterable[str]) -> None:
        """Apply `key.path=value` settings from the command line."""
        for assignment in assignments:
            path, equals, text = assignment.partition("=")
            if not (equals and path.strip(". ")):
                raise SpecError(
                    f"{assignment!r} must have the form key.path=value", location="--set"
                )
            self.set_value(path.strip(), read_yaml(os.fsencode(text), "--set", Path.cwd())[0])

    def set_value(self, path: str, value: Any, location: str = "--set") -> None:
        segments = split_key(path)
        if segments[0] in PATH_KEYED_BLOCKS and len(segments) > 2:
            split_index = len(segments) - (segments[-1] in TOLERANCE_KEYS)
            segments = (segments[0], ".".join(segments[1:split_index]), *segments[split_index:])
        self.data = _replace_value(self.data, segments, value, ())
        self.locations = {
            key: value_location
            for key, value_location in self.locations.items()
            if key[: len(segments)] != segments
        }
        self.locations[segments] = location


def _replace_value(data: Any, segments: KeyPath, value: Any, parent_key: KeyPath) -> Any:
    if not segments:
        return value
    segment, key = segments[0], (*parent_key, segments[0])
    if isinstance(data, list):
        if not (segment.isdecimal() and int(segment) < len(data)):
            raise SpecError(f"the list has items 0 to {len(data) - 1}", key, "--set")
        new_item = _replace_value(data[int(segment)], segments[1:], value, key)
        items = [] if new_item is None else [new_item]
        return data[: int(segment)] + items + data[int(segment) + 1 :]
    if data is not None and not isinstance(data, dict):
        message = f"is {describe_value(data)}, which has no key {segment!r}; set the entire value"
        raise SpecError(message, parent_key, "--set")
    data = dict(data or {})
    if value is None and segment not in data:
        raise SpecError(
            f"does not exist, so it cannot be deleted; {suggest_choices(segment, data)}",
            key,
            "--set",
        )
    data[segment] = _replace_value(data.get(segment), segments[1:], value, key)
    if data[segment] is None:
        del data[segment]
    return data


def format_relative_path(path: Path) -> str:
    """Return `path` relative to the working directory if it lies below it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def load_document(
    source: Path | Mapping[str, Any], files: InputFileRegistry, *, track_includes: bool = True
) -> SpecDocument:
    """Load a spec. With `track_includes`, included files are recorded as inputs of the run."""
    document = _load_with_includes(source, files, (), [], track_includes=track_includes)
    document.data = _remove_nulls(document.data)
    return document


def _load_with_includes(
    source: Path | Mapping[str, Any],
    files: InputFileRegistry,
    include_stack: tuple[Path, ...],
    included: list[Path],
    *,
    track_includes: bool,
) -> SpecDocument:
    document = _read_document(source, files)
    if isinstance(source, Path) and not track_includes and source.is_file():
        files.merged_specs.append(source)
    base = SpecDocument({}, {}, document.label, files)
    for text in ensure_list(document.data.pop("include", None) or []):
        try:
            path = files.require_file(to_path_string(text))
            included.append(path)
            if path in include_stack or path == source:
                raise ValueError(f"{text!r} includes itself, directly or through others")
            if len(included) > MAX_INCLUDES:
                raise ValueError(f"more than {MAX_INCLUDES} files are included")
        except ValueError as error:
            raise SpecError(str(error), "include", document.locate_key(("include",))[1]) from None
        if not track_includes:
            del files.paths_by_name[files.get_copy_name(path)]
        parent = _load_with_includes(
            path, files, (*include_stack, path), included, track_includes=track_includes
        )
        inherited = {
            key: value for key, value in parent.data.items() if key not in NON_INHERITED_KEYS
        }
        base.data = _merge_mappings(base.data, inherited)
        base.locations |= parent.locations
    data = _merge_mappings(base.data, document.data)
    return SpecDocument(data, base.locations | document.locations, document.label, files)


def _read_document(source: Path | Mapping[str, Any], files: InputFileRegistry) -> SpecDocument:
    if not isinstance(source, Path):
        return SpecDocument(convert_python_value(source), {}, "spec", files)
    label = format_relative_path(source)
    data, locations = read_yaml(
        read_spec_bytes(source, label), label, files.get_original_path(source).parent
    )
    if not isinstance(data, dict):
        message = f"a spec is a mapping (key: value), not {describe_value(data)}; see `numeth new`"
        raise SpecError(message, location=f"{label}:1")
    return SpecDocument(data, locations, label, files)


def _merge_mappings(
    base: dict[str, Any], overrides: dict[str, Any], parent: str = ""
) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        is_replaced = key == "model" or parent in ENTRYWISE_REPLACED_KEYS
        if isinstance(value, dict) and isinstance(base.get(key), dict) and not is_replaced:
            value = _merge_mappings(base[key], value, key)
        merged[key] = value
    return merged


def _remove_nulls(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {
        key: value if key == "expect" else _remove_nulls(value)
        for key, value in data.items()
        if value is not None
    }
