"""Outputs that are read from a file or from standard output, usually by a pattern."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from numeth_cli.models.kinds.command.matching import find_matches, read_chunks
from numeth_cli.models.kinds.command.output_parsers import (
    EXCERPT_LENGTH,
    NON_FINITE,
    OutputValue,
    parse_numbers,
    parse_positional_numbers,
    read_tail,
)
from numeth_cli.models.kinds.command.table_columns import read_column
from numeth_cli.models.model import EvaluationError

CONTINUATION = re.compile(
    r"[0-9]|[.,][0-9]|[EeDdQq][-+]?[0-9]|[-+][0-9]{3}(?![0-9.])|\.?#(?:IN[FD]|[QS]NAN)"
)
# A numeric field of a line, with its padding.
FIELD = re.compile(
    rf"([ \t]*(?:{NON_FINITE.pattern}|[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[EeDdQq][-+]?[0-9]+)?))"
)
PADDED_NON_FINITE = re.compile(rf"(?<![ \t])[ \t]*+(?:{NON_FINITE.pattern})")
NON_FINITE_MARKERS = ("nan", "inf", "null", "**", "1.#", "∞")
MAX_RECORD_LENGTH = 1000


@dataclass(frozen=True)
class OutputReader:
    """Reads one output from `file`, or from standard output if that is None."""

    file: str | None
    pattern: str | None
    size: int | None
    every_match: bool
    column: str | int | None = None

    def read(self, descriptor: int) -> OutputValue:
        with open(descriptor, encoding="utf-8-sig", errors="replace", closefd=False) as stream:
            if self.column is not None:
                with open(descriptor, "rb", closefd=False) as table:
                    table.seek(0)
                    numbers = read_column(table.read(), self.file or "the table", self.column)
            elif self.pattern is not None:
                numbers = self._read_matches(re.compile(self.pattern, re.MULTILINE), stream)
            elif self.size:
                numbers = parse_positional_numbers(read_tail(descriptor, self.size), (self.size,))
            else:
                numbers = [number for text in read_chunks(stream) for number in parse_numbers(text)]
        if not numbers or len(numbers) != (self.size or len(numbers)):
            raise EvaluationError(f"expected {self.size or 'some'} numbers, found {len(numbers)}")
        is_vector = self.size or self.every_match or self.column or len(numbers) > 1
        return numbers if is_vector else numbers[0]

    def _read_matches(self, pattern: re.Pattern[str], stream: TextIO) -> list[float]:
        numbers, line_index, last_match = self._search_chunks(pattern, read_chunks(stream))
        if last_match is None:
            tail = read_tail(stream.fileno())[-EXCERPT_LENGTH:]
            raise EvaluationError(f"nothing matches '{self.pattern}'. The text ends: {tail!r}")
        # A numeric pattern skips a record that holds NaN. Such a record shows as a change in the
        # matches once its fields are replaced by those of a record that does match.
        record = ReferenceRecord(last_match)
        if any(record.substitute_non_finite(chunk) != chunk for chunk in read_chunks(stream)):
            try:
                chunks = map(record.substitute_non_finite, read_chunks(stream))
                repeated = self._search_chunks(pattern, chunks)[:2]
            except EvaluationError:
                repeated = None
            if repeated != (numbers, line_index):
                raise EvaluationError(
                    f"'{self.pattern}' skips a value that is not finite, overflows its field or "
                    f"has another format, so its matches are not the result: {record.example!r}"
                )
        return numbers

    def _search_chunks(
        self, pattern: re.Pattern[str], chunks: Iterable[str]
    ) -> tuple[list[float], int, re.Match[str] | None]:
        """Return the selected numbers, and the last match with the index of its line."""
        numbers: list[float] = []
        last_match, line_offset = None, 0
        for matches, line_count in find_matches(pattern, chunks):
            if matches:
                last_match, line_offset = matches[-1], line_count
            if self.every_match:
                numbers += [number for match in matches for number in self._parse_match(match)]
        if last_match is None:
            return [], 0, None
        line_index = line_offset + last_match.string.count("\n", 0, last_match.end(pattern.groups))
        return numbers or self._parse_match(last_match), line_index, last_match

    def _parse_match(self, match: re.Match[str]) -> list[float]:
        text, (start, end) = match.string, match.span(match.re.groups)
        numbers = parse_numbers(text[start:end], self.size)
        if _is_partial_number(text, start, end):
            raise EvaluationError(
                f"the pattern takes {text[start:end]!r}, only a part of the number in "
                f"{text[max(start - 10, 0) : end + 10]!r}; use (\\S+)"
            )
        return numbers


class ReferenceRecord:
    """A matched line, whose fields are substituted for those that the pattern cannot match."""

    def __init__(self, match: re.Match[str]) -> None:
        text, (start, end) = match.string, match.span(match.re.groups)
        start = max(end - len(text[start:end].lstrip()), 0)
        line_start = text.rfind("\n", 0, start) + 1
        line = text[line_start : start + MAX_RECORD_LENGTH].partition("\n")[0]
        fields = list(FIELD.finditer(line))
        self.example = ""  # a line that was changed, preferably one with this layout
        self._pattern = match.re
        self._literals = FIELD.split(line)[::2]
        self._captured = [start < line_start + each.end() <= end for each in fields]
        # It has the format of the captured number but other digits, so that a capture of it shows.
        first = fields[self._captured.index(True)][0] if any(self._captured) else " 1"
        self._number = first.translate(str.maketrans("0123456789", "1234567891"))
        self._fields = [self._number if NON_FINITE.search(each[0]) else each[0] for each in fields]
        # Without a label, a finite number that the pattern skips belongs to another record.
        has_label = re.search(r"[^\W\d]", "".join(self._literals))
        self._is_labelled = bool(has_label and self._pattern.search(line))
        self._layout = self._compile_layout() if len(line) < MAX_RECORD_LENGTH else None

    def _compile_layout(self) -> re.Pattern[str]:
        """Match the lines that differ from this one only in their numeric fields."""
        parts = [re.escape(self._literals[0])]
        for text, is_captured, literal in zip(
            self._fields, self._captured, self._literals[1:], strict=True
        ):
            is_key = not is_captured and text.strip() in re.findall("[0-9]+", self._pattern.pattern)
            expression = f"({re.escape(text)})" if is_key else f"(?>{FIELD.pattern})"
            parts += [expression, re.escape(literal)]
        return re.compile(f"^{''.join(parts)}$", re.MULTILINE)

    def substitute_non_finite(self, text: str) -> str:
        lowercase = text.lower()
        is_suspect = "NA" in text or any(marker in lowercase for marker in NON_FINITE_MARKERS)
        if self._layout and (is_suspect or self._is_labelled):
            text = self._layout.sub(self._substitute_fields, text)
        return PADDED_NON_FINITE.sub(self._substitute_number, text) if is_suspect else text

    def _substitute_fields(self, line: re.Match[str]) -> str:
        is_skipped = self._is_labelled and not self._pattern.search(line[0])
        fields = [
            reference if NON_FINITE.search(text) or (is_skipped and is_captured) else text
            for text, reference, is_captured in zip(
                line.groups(), self._fields, self._captured, strict=True
            )
        ]
        if fields == list(line.groups()):
            return line[0]
        substituted = "".join(map(str.__add__, self._literals, [*fields, ""], strict=True))
        if is_skipped and not self._pattern.search(substituted):
            return line[0]
        self.example = line[0].strip()
        return substituted

    def _substitute_number(self, token: re.Match[str]) -> str:
        text = token.string
        start = max(token.start() - EXCERPT_LENGTH, 0)
        line = text[start : token.end()].rpartition("\n")[2].strip()
        if line.startswith("**"):  # a banner
            return token[0]
        self.example = self.example or line
        return self._number


def _is_partial_number(text: str, start: int, end: int) -> bool:
    captured, before = text[start:end], text[max(start - 2, 0) : start]
    if captured[:1].isdigit() and re.search(r"(?:[0-9]|(?<!-)-|[0-9]\.|[EeDd]\+)\Z", before):
        return True
    following = CONTINUATION.match(text, end)
    is_list_comma = following and following[0][0] == "," and "." in captured
    return bool(captured[-1:].strip() and following and not is_list_comma)
