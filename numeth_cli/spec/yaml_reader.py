"""A YAML reader that records the line of every key and avoids YAML 1.1's implicit types.

`1e-3` is a number, `NO` and `off` are text, `010` is ten, and keys are always text.
"""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from numeth_cli.errors import SpecError, raise_spec_errors
from numeth_cli.spec.files import LocatedString
from numeth_cli.tables.encoding import UNDECODABLE_MESSAGE, decode_text

MAX_BYTES = 20_000_000
MAX_VALUES = 2_000_000  # after aliases are expanded
MAX_NESTING_DEPTH = 50
INTEGER_PATTERN = re.compile(r"[-+]?[0-9]{1,4000}")
REAL_PATTERN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}
KeyPath = tuple[str, ...]
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_plain_scalar(text: str) -> Any:
    """Convert an unquoted scalar to an int, float, bool, None or str."""
    if INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if REAL_PATTERN.fullmatch(text):
        return float(text)
    return KEYWORD_VALUES.get(text.lower(), text)


def read_spec_bytes(path: Path, label: str) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SpecError(f"is over {MAX_BYTES:,} bytes; put data in a table", location=label)
        return path.read_bytes()
    except OSError as error:
        raise SpecError(f"cannot be read: {error.strerror}", location=label) from None


def read_yaml(text: bytes, label: str, directory: Path) -> tuple[Any, dict[KeyPath, str]]:
    """The data, and `label:line` for each key."""
    if (decoded := decode_text(text)) is None:
        raise SpecError(UNDECODABLE_MESSAGE, location=label)
    text = decoded.replace("\N{NO-BREAK SPACE}", " ").encode()  # as pasted from a web page
    reader = _YamlEventReader(text, label, directory)
    try:
        data = reader.parse_document()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text, label) from None
    except ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        message = "contains a control character; remove it, or save the file as plain UTF-8 text"
        raise SpecError(message, location=f"{label}:{line}") from None
    raise_spec_errors(reader.errors)
    return data, reader.locations


def _convert_syntax_error(error: yaml.MarkedYAMLError, text: bytes, label: str) -> SpecError:
    unclosed_mark = error.context_mark if "flow" in (error.context or "") else None
    mark = unclosed_mark or error.problem_mark
    line_index = mark.line if mark else 0
    line = b"".join(text.split(b"\n")[line_index : line_index + 1])
    if b"\t" in line:
        hint = "indent with spaces, not tabs"
    elif text.lstrip().startswith(b"```"):
        hint = "remove the ``` lines"
    elif b"`" in line:
        hint = 'put a formula that starts with a backtick in quotes, as in "`Temp (C)` + 1"'
    elif "escape" in str(error.problem):
        hint = "put text with backslashes in 'single quotes'"
    elif unclosed_mark:
        hint = "close the bracket, and quote any formula in it that contains , [ ] or { }"
    else:
        hint = "check the indentation, and quote text that contains ': ' or starts with a symbol"
    return SpecError(
        f"not valid YAML: {error.problem}; {hint}", location=f"{label}:{line_index + 1}"
    )


class _YamlEventReader:
    """Builds data from parser events, so that size limits apply before aliases expand."""

    def __init__(self, text: bytes, label: str, directory: Path) -> None:
        self.events = yaml.parse(text, Loader=_LOADER)
        self.label, self.directory = label, directory
        self.locations: dict[KeyPath, str] = {}
        self.errors: list[SpecError] = []
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.value_count = 0

    def parse_document(self) -> Any:
        documents = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                if (data := self.parse_value(event, ())) is not None:
                    documents.append(data)
                if len(documents) > 1:
                    raise self.create_error(
                        "has a second YAML document; use one file per spec", event, ()
                    )
        return documents[0] if documents else None

    def format_location(self, event: Any) -> str:
        return f"{self.label}:{event.start_mark.line + 1}"

    def create_error(self, message: str, event: Any, path: KeyPath) -> SpecError:
        return SpecError(message, path, self.format_location(event))

    def parse_value(self, event: Any, path: KeyPath) -> Any:
        initial_count = self.value_count
        self.value_count += 1
        if len(path) > MAX_NESTING_DEPTH:
            raise self.create_error(
                f"is nested more than {MAX_NESTING_DEPTH} deep", event, path[:3]
            )
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = (
                    f"the alias *{event.anchor} has no anchor before it; quote it if it is text"
                )
                raise self.create_error(message, event, path)
            data, size = self.anchors[event.anchor]
            self.value_count += size
        elif event.tag not in (None, "!"):
            raise self.create_error(
                f"tags such as {event.tag} are not read; remove it", event, path
            )
        elif isinstance(event, yaml.ScalarEvent):
            data = event.value if event.style else parse_plain_scalar(event.value)
            data = LocatedString.from_text(data, self.directory) if isinstance(data, str) else data
        elif isinstance(event, yaml.SequenceStartEvent):
            data = self.parse_sequence(path, event.flow_style)
        else:
            data = self.parse_mapping(path, event.flow_style)
        if self.value_count > MAX_VALUES:
            message = f"the spec, with its aliases expanded, has over {MAX_VALUES:,} values"
            raise self.create_error(message, event, path[:3])
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = data, self.value_count - initial_count
        return data

    def parse_sequence(self, path: KeyPath, is_flow: bool | None) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            child = (*path, str(len(items)))
            if not is_flow:
                self.locations[child] = self.format_location(event)
            items.append(self.parse_value(event, child))
        self.reject_truncated_scalars(items if is_flow else [], event, path, "[...]")
        return items

    def parse_mapping(self, path: KeyPath, is_flow: bool | None) -> dict[str, Any]:
        data: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.create_error(
                    "a key must be text; quote a value that starts with {", event, path
                )
            key, child = event.value, (*path, event.value)
            if key in data:
                first_line = self.locations[child].rpartition(":")[2]
                self.errors.append(
                    self.create_error(f"repeats line {first_line}; remove one", event, child)
                )
            self.locations[child] = self.format_location(event)
            value = self.parse_value(next(self.events), child)
            if key == "<<" and not event.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self.create_error("<< needs a mapping", event, path)
                    merged = source | merged
                continue
            data[key] = value
            if is_flow and value is None and ":" in key:
                self.errors.append(self.create_error("needs a space after the colon", event, child))
            elif is_flow and value is None and key.isdigit():
                message = "a comma splits a number in {...}; write decimals with a point"
                self.errors.append(self.create_error(message, event, child))
            self.reject_truncated_scalars([value] if is_flow else [], event, child, "{...}")
        return merged | data

    def reject_truncated_scalars(
        self, values: list[Any], event: Any, path: KeyPath, brackets: str
    ) -> None:
        for text in values:
            is_truncated = (
                isinstance(text, str) and text.count("(") > text.count(")") and "\\" not in text
            )
            if is_truncated and "[" not in text:
                message = f"{text!r} was split at a comma inside {brackets}; put it in quotes"
                self.errors.append(self.create_error(message, event, path))
                return
