"""Grouping of warnings that repeat for several inputs or outputs."""

import re
from collections.abc import Sequence

from numeth_cli.text_format import join_words

MIN_GROUP_SIZE = 3
MAX_DIFFERING_FRACTION = 0.2  # of a warning's words, numbers aside
MAX_LISTED_SUBJECTS = 8
_NUMBER_PATTERN = re.compile(r"(?<!\S)[(\[]?[-+±]?\d[-+\d.,e%]*[)\]:;.,]*(?!\S)")


def group_warnings(warnings: Sequence[str]) -> list[str]:
    """Replace each group of similar warnings by its first, and the subjects of the others."""
    groups: list[tuple[str, list[str], dict[str, str]]] = []
    for warning in warnings:
        words = _NUMBER_PATTERN.sub("#", warning).split()
        for _, first_words, subjects in groups:
            if (subject := _find_differing_words(first_words, words)) is not None:
                subjects[warning] = subject
                break
        else:
            groups.append((warning, words, {}))
    return [line for first, _, subjects in groups for line in _format_group(first, subjects)]


def _find_differing_words(first: Sequence[str], second: Sequence[str]) -> str | None:
    """Return the words that only `second` has, or None if the warnings are not similar."""
    if len(first) != len(second):
        return None
    words = [b.strip(".,:;") for a, b in zip(first, second, strict=True) if a != b]
    is_similar = len(words) <= max(MAX_DIFFERING_FRACTION * len(first), 1)
    return " ".join(dict.fromkeys(words)) if is_similar else None


def _format_group(first: str, subjects: dict[str, str]) -> list[str]:
    if len(subjects) + 1 < MIN_GROUP_SIZE:
        return [first, *subjects]
    names = join_words(dict.fromkeys(filter(None, subjects.values())), limit=MAX_LISTED_SUBJECTS)
    suffix = f", for {names}" if names else ""
    return [f"{first} result.json has {len(subjects):,} similar warnings{suffix}."]
