"""Lists and plurals in messages."""

from collections.abc import Iterable


def join_words(
    items: Iterable[object], conjunction: str = "and", *, limit: int | None = None
) -> str:
    """Return `a, b and c`, or `a, b and 5 more` if there are more than `limit` items."""
    words = list(map(str, items))
    if limit is not None and len(words) > limit:
        words[limit:] = [f"{len(words) - limit:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def pluralize(count: int, noun: str) -> str:
    """Return `1 run` or `1,200 runs`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_duration(seconds: float) -> str:
    """Return `seconds` to two significant digits, in the largest unit of which there are two."""
    units = {"years": 365.25 * 86_400, "days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{float(f'{seconds / units.get(unit, 1):.2g}'):,g} {unit}"
