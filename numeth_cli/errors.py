"""Errors that are reported to the user as a message and an exit status."""

import os
import re
from collections.abc import Iterable, Sequence

from numeth_cli.names import strip_index
from numeth_cli.resource_limits import get_memory_limit

Key = str | Sequence[str | int]
EXIT_WAITING, EXIT_INTERRUPTED = 4, 130
MIN_TYPO_LENGTH = 4  # in a shorter name, another letter usually makes another word: min, mix
MAX_LISTED_ELEMENTS = 3  # of one vector; more are written as a range


def split_key(key: Key) -> tuple[str, ...]:
    """Return the segments of a dotted key or of a sequence."""
    segments = key.split(".") if isinstance(key, str) else key
    return tuple(str(segment) for segment in segments if segment != "")


class NumethError(Exception):
    """An error that is reported without a traceback."""

    exit_status = 3


class SpecError(NumethError):
    """The spec, a file that it names or the command line is invalid."""

    exit_status = 2

    def __init__(self, message: str, key: Key = (), location: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.key = split_key(key)
        self.location = location  # file:line; by default it is looked up from `key`

    @property
    def errors(self) -> Sequence[SpecError]:
        return [self]

    def __str__(self) -> str:
        return ": ".join(part for part in (self.location, ".".join(self.key), self.message) if part)


class SpecErrors(SpecError):
    """Several errors, reported together."""

    def __init__(self, errors: Iterable[SpecError]) -> None:
        self._errors = [leaf_error for error in errors for leaf_error in error.errors]
        super().__init__("\n".join(map(str, self._errors)))

    @property
    def errors(self) -> Sequence[SpecError]:
        return self._errors

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(map(str, self._errors)))


class RunError(NumethError):
    """The run failed or did not converge."""


class ResultsPendingError(Exception):
    """An external model lacks results. No study may recover from it, so it is no NumethError."""


class ExpectationError(NumethError):
    """A result violates an `expect` rule."""

    exit_status = 1


class TerminationInterrupt(KeyboardInterrupt):
    """SIGTERM or SIGHUP. Unlike Ctrl-C, it leaves submitted jobs to a resumed run."""


def raise_spec_errors(errors: Sequence[SpecError]) -> None:
    """Raise the errors together, if there are any."""
    if errors:
        raise SpecErrors(errors)


def suggest_choices(name: str, choices: Iterable[str]) -> str:
    """Return a closing clause with the choices that `name` misspells, or else with all of them."""
    names = list(dict.fromkeys(map(str, choices)))
    if matches := [choice for choice in names if is_misspelling(name, choice)]:
        return f"did you mean {' or '.join(map(repr, matches))}?"
    vectors: dict[str, list[str]] = {}
    for choice in names:
        vectors.setdefault(strip_index(choice), []).append(choice)
    listing = ", ".join(
        f"{group[0]} to {group[-1]}" if len(group) > MAX_LISTED_ELEMENTS else ", ".join(group)
        for group in vectors.values()
    )
    return f"choose from {listing}" if names else "there is none to choose from"


def is_misspelling(name: str, choice: str) -> bool:
    """Whether `name` is `choice` with at most one typo, ignoring case and word separators.

    Edits that usually change the meaning do not count: those of a digit (q95, q05), of the first
    letter (form, sorm), and an extra or different last letter (asinh, asin; sigma_x, sigma_y).
    """
    a, b = (re.sub(r"[-_\s]", "", text.casefold()) for text in (name, choice))
    if a == b or re.findall(r"\d+", a) != re.findall(r"\d+", b):
        return a == b
    i = len(os.path.commonprefix([a, b]))  # noqa: RUF071 (the index of the first difference)
    is_transposed = a[i:] == b[i : i + 2][::-1] + b[i + 2 :]
    is_inserted, is_omitted = a[i + 1 :] == b[i:], a[i:] == b[i + 1 :]
    if is_transposed or (i > 0 and is_inserted and a[i] == a[i - 1]):
        return True
    is_interior_edit = i < len(a) - 1 and (is_inserted or a[i + 1 :] == b[i + 1 :])
    return i > 0 and len(b) >= MIN_TYPO_LENGTH and (is_omitted or is_interior_edit or a == b + "s")


def require_memory(byte_count: float, description: str, key: Key = ()) -> None:
    """Raise SpecError at `key` if `byte_count` exceeds the memory limit."""
    available = get_memory_limit()
    if byte_count > available:
        required = min(byte_count, 1e300) / 1e9
        raise SpecError(
            f"{description} would need about {required:.3g} GB of memory, but this machine has "
            f"{available / 1e9:.3g} GB; reduce the problem size",
            key,
        )
