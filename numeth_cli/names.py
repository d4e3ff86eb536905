"""Names of vector elements, such as `x[0]`. The brackets of `tip [mm]` are part of a name."""

import re

_ELEMENT_NAME = re.compile(r"(.+)\[([0-9]+)\]")


def split_element_name(name: str) -> tuple[str, int | None]:
    """Return the vector's name and the index, or `name` and None for a scalar."""
    match = _ELEMENT_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def strip_index(name: str) -> str:
    return split_element_name(name)[0]
