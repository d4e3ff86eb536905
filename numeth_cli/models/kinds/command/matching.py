"""Regular-expression search over program output of any size, in bounded memory."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TextIO

from numeth_cli.models.model import EvaluationError

CHUNK_LENGTH = 2_000_000  # characters
MAX_BUFFER_LENGTH = 1_000_000_000
# An atom of a pattern, and its quantifier if that is unbounded or large.
REPETITION = re.compile(r"(\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|.)(\*|\+|\{[0-9]*,\}|\{[0-9,]{4,}\})?")


def read_chunks(stream: TextIO) -> Iterator[str]:
    """Yield the stream from its start, in chunks of whole lines."""
    stream.seek(0)
    while chunk := stream.read(CHUNK_LENGTH):
        yield chunk + stream.readline(MAX_BUFFER_LENGTH)


def find_matches(
    pattern: re.Pattern[str], chunks: Iterable[str]
) -> Iterator[tuple[list[re.Match[str]], int]]:
    """Yield the matches of `finditer` on the joined chunks, a buffer at a time.

    Each list comes with the number of lines before its buffer. A match is final once a whole chunk
    follows it. A pattern that can span any number of lines needs the whole text.
    """
    buffer, position, line_count = "", 0, 0
    for chunk in chunks:
        boundary = len(buffer)
        buffer += chunk
        if len(buffer) > MAX_BUFFER_LENGTH:
            raise EvaluationError(
                f"'{pattern.pattern}' can span any number of lines, which limits the text to "
                f"{MAX_BUFFER_LENGTH:,} characters; use a pattern with a fixed number of lines"
            )
        if not boundary or is_unbounded(pattern):
            continue
        matches, resume_at = [], boundary
        for match in pattern.finditer(buffer, position):
            if match.end() >= boundary:
                resume_at = min(match.start(), boundary)
                break
            matches.append(match)
        yield matches, line_count
        discarded = buffer.rfind("\n", 0, max(resume_at - CHUNK_LENGTH // 4, 0)) + 1
        line_count += buffer.count("\n", 0, discarded)
        buffer, position = buffer[discarded:], resume_at - discarded
    yield list(pattern.finditer(buffer, position)), line_count


@cache
def is_unbounded(pattern: re.Pattern[str]) -> bool:
    """Whether a match may span any number of non-blank lines. It errs towards True."""
    flags = re.DOTALL if re.search(r"\(\?[a-zA-Z]*s", pattern.pattern) else re.NOFLAG
    groups = [False]  # for each open group, whether it can match a newline
    for atom, repetition in REPETITION.findall(pattern.pattern.replace("\n", r"\n")):
        if atom == "(":
            groups.append(False)
            continue
        if atom == ")":
            has_newline, has_text = len(groups) > 1 and groups.pop(), True
        else:
            has_newline = _can_match_any(atom, "\n", flags)
            has_text = has_newline and _can_match_any(atom, "aA1.-=", flags)
        if repetition and has_newline and has_text:
            return True
        groups[-1] |= has_newline
    return False


def _can_match_any(atom: str, characters: str, flags: re.RegexFlag) -> bool:
    try:
        return any(re.fullmatch(atom, character, flags) for character in characters)
    except re.error:  # a quantifier or a backreference, which is no pattern by itself
        return False
