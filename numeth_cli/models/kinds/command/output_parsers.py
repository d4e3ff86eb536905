"""Parsing of numbers in a program's output. Ambiguous text raises EvaluationError."""

import os
import re
from collections.abc import Mapping

from numeth_cli.models.model import EvaluationError
from numeth_cli.text_format import join_words

# Fortran writes D or Q for the exponent, and drops the letter when the exponent has three digits.
NUMBER = re.compile(
    r"(?P<mantissa>[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))"
    r"(?:[EeDdQq](?P<exponent>[-+]?[0-9]+)|(?P<bare>[-+][0-9]{3}))?"
)
# How C, Fortran, MSVC, R and JSON write a value that is not finite or that overflows its field.
NON_FINITE = re.compile(
    r"[-+]?(?:(?<![A-Za-z_])(?:(?i:[qs]?nan[qs]?(?:\(\w*\))?|inf(?:inity)?)|NA|null)(?![A-Za-z_])"
    r"|1\.#[A-Z]+[0-9]*(?:[Ee][-+][0-9]+)?|\*\*+|∞)"
)
# Fixed-width fields touch where a sign takes the space between them: 0.15E+01-0.15E+02.
FIELD_SEPARATOR = re.compile(r",|(?<=[0-9])(?=[-+][0-9]*\.[0-9])")
EXCERPT_LENGTH = 300
TAIL_SIZE = 1_000_000  # bytes
MAX_FIELD_SIZE = 1000
OutputValue = float | list[float]


def read_tail(descriptor: int, number_count: int = 0, start: int = 0) -> str:
    """Return the end of a file, enough for `number_count` numbers. A cut is marked with `...`."""
    end = os.lseek(descriptor, 0, os.SEEK_END)
    offset = max(start, end - TAIL_SIZE - number_count * MAX_FIELD_SIZE)
    os.lseek(descriptor, offset, os.SEEK_SET)
    text = os.read(descriptor, end - offset).decode("utf-8-sig", "replace")
    return "..." * (offset > start) + text.replace("\r\n", "\n").replace("\r", "\n")


def parse_number(token: str) -> float:
    match = NUMBER.fullmatch(token)
    if not match or (match["bare"] and "." not in token):
        hint = ": the value overflowed its field" if "**" in token else ""
        if all(map(NUMBER.fullmatch, FIELD_SEPARATOR.split(token))) and not match:
            hint = ": if it is several, give the output its `size`"
        raise EvaluationError(f"{token[:60]!r} is not a number{hint}")
    return float(f"{match['mantissa']}e{match['exponent'] or match['bare'] or 0}")


def parse_numbers(text: str, count: int | None = None) -> list[float]:
    """Commas and signs separate numbers only where their count is known: 1,5 may be 1.5."""
    spaced = FIELD_SEPARATOR.sub(" ", text) if count else re.sub(r",(?=\s|$)", " ", text)
    return [parse_number(token) for token in spaced.replace(";", " ").split()]


def parse_positional_numbers(text: str, counts: tuple[int, ...]) -> list[float]:
    """Parse the whole `text`, or else its last line, as exactly one of `counts` numbers."""
    text, error_detail = text.strip(), ""
    last_line = text.rpartition("\n")[2]
    for part in (text, last_line):
        try:
            numbers = parse_numbers(part, counts[0])
        except EvaluationError as error:
            error_detail = str(error)
            continue
        if len(numbers) in counts:
            return numbers
        error_detail = f"found {len(numbers)}"
    expected = "1 number" if counts == (1,) else f"{join_words(counts, 'or')} numbers"
    raise EvaluationError(
        f"expected {expected} as the whole output or its last line, but {error_detail}; use a "
        f"`pattern` to pick numbers from text. It ends: {text[-EXCERPT_LENGTH:]!r}"
    )


def split_outputs(numbers: list[float], sizes: Mapping[str, int | None]) -> dict[str, OutputValue]:
    outputs: dict[str, OutputValue] = {}
    position = 0
    for name, size in sizes.items():
        outputs[name] = numbers[position] if size is None else numbers[position : position + size]
        position += size or 1
    return outputs
