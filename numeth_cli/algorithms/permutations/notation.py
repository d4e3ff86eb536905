"""Parsing of cycle, one-line, two-line and matrix notation, with one-based points."""

import re
from collections.abc import Sequence

import numpy as np

from numeth_cli.algorithms.permutations.algebra import (
    Cycles,
    Permutation,
    multiply_cycles,
    raise_to_power,
)
from numeth_cli.arrays import Indices
from numeth_cli.errors import suggest_choices

MAX_DEGREE = 10_000_000

_CYCLE = re.compile(r"\(([^()]*+)\)(?:\s*+\^\s*+[({]?+([+-]?[0-9]{1,15}+)[)}]?+)?+")
_POWER = re.compile(r"\[(.*)\]\s*\^\s*([+-]?[0-9]{1,100})", re.DOTALL)
_INVALID_SEPARATOR = re.compile(r"[^\s*∘·]")
_IDENTITY = ("e", "id", "identity")
_SEPARATORS_TO_SPACES = str.maketrans(",\t\r\n\xa0", "     ")


class NotationError(ValueError):
    """Invalid permutation notation."""


def parse_permutation(text: str) -> Permutation:
    """Parse cycles, one line of images, two rows or a matrix, optionally as `[...]^k`.

    The degree is the largest point in `text`.
    """
    text = re.sub(r"#.*", "", text).strip()
    if "^" in text and (power_match := _POWER.fullmatch(text)):
        return raise_to_power(_parse_without_exponent(power_match[1].strip()), int(power_match[2]))
    return _parse_without_exponent(text)


def _parse_without_exponent(text: str) -> Permutation:
    if text.lower() in _IDENTITY:
        return np.arange(1)
    if "(" in text and not re.search("[;/]", text):
        return _parse_cycles(text)
    if nested := re.search(r"\][\s,]*\[", text):
        text = re.sub(r"\][\s,]*\[", ";", text.replace("\n", " "))
    elif re.fullmatch(r"\([^()]*\)", text):
        text = text[1:-1]
    text = text.replace("[", " ").replace("]", " ").strip()
    if "\n" in text and not nested and not re.search("/", text):
        # Distinguish a wrapped line of images: every multi-row form repeats a number.
        images = _parse_integers(text.replace(";", " "))
        if images.size and (np.sort(images) == np.arange(1, images.size + 1)).all():
            return images - 1
        rows = text.replace(";", " ").split("\n")
    else:
        rows = re.split("[;/]", text)
    rows = [row for row in rows if row.strip(" \t,")]
    if len(rows) > 2 and not re.search(r"[0-9][ \t,;]+[0-9]", text):
        return from_images(_parse_integers(" ".join(rows)))
    return from_rows([_parse_integers(row) for row in rows])


def parse_named_cycles(text: str, names: Sequence[str]) -> Permutation:
    """Parse cycles of `names`, as in (a,b)(c,d). Entry j is the index of names[j]'s image."""
    bodies, exponents = _split_cycles(text)
    tokens = [body.translate(_SEPARATORS_TO_SPACES).split() for body in bodies]
    index = {name: j for j, name in enumerate(names)}
    for cycle in tokens:
        for token in cycle:
            if token not in index:
                hint = suggest_choices(token, names)
                raise NotationError(f"{token!r} cannot be permuted; {hint}")
            if cycle.count(token) > 1:
                raise NotationError(f"{token} appears twice in one cycle: name it once")
    points = np.array([index[token] for cycle in tokens for token in cycle], dtype=np.intp)
    return multiply_cycles(Cycles(points, np.array(list(map(len, tokens)))), exponents, len(names))


def from_rows(rows: Sequence[Indices]) -> Permutation:
    """Convert a row of images, two-line notation or its transpose, or a permutation matrix."""
    if not rows:
        raise NotationError("there are no points: write cycles as (1,2)(3,4), or images as 2 1 4 3")
    if len(rows) == 1:
        return from_images(rows[0])
    if len({row.size for row in rows}) > 1:
        raise NotationError(
            "the rows differ in length: give points above their images, a square matrix, "
            "or cycles in parentheses, as (1,2)(3,4,5)"
        )
    matrix = np.array(rows)
    if matrix.size and ((matrix.min() == 0 and matrix.max() <= 1) or min(matrix.shape) > 2):
        return _from_matrix(matrix)
    if matrix.shape[1] == 1:
        return from_images(matrix[:, 0])
    points, images = matrix if len(matrix) == 2 or not matrix.size else matrix.T
    return from_two_rows(points, images)


def from_images(images: Indices) -> Permutation:
    _check_points(images)
    _check_bijection(images, np.arange(1, images.size + 1), "among the images")
    return images - 1


def from_two_rows(points: Indices, images: Indices) -> Permutation:
    """Convert two-line notation. Points in neither row are fixed."""
    _check_points(np.concatenate([points, images]))
    _check_bijection(points, np.flatnonzero(np.bincount(points)), "in the top row")
    _check_bijection(images, points, "in the bottom row")
    p = np.arange(points.max())
    p[points - 1] = images - 1
    return p


def _from_matrix(matrix: Indices) -> Permutation:
    if matrix.shape[0] != matrix.shape[1] or not np.isin(matrix, (0, 1)).all():
        raise NotationError(
            f"{matrix.shape[0]} rows of {matrix.shape[1]} are not a permutation matrix, which is "
            "square and holds only 0 and 1; write cycles in parentheses, as (1,2)(3,4)"
        )
    for axis, axis_name in enumerate(("column", "row")):
        ones = matrix.sum(axis=axis)
        for j in np.flatnonzero(ones != 1)[:1]:
            raise NotationError(f"{axis_name} {j + 1} of the matrix has {ones[j]} ones, not 1")
    return matrix.argmax(axis=0)


def _split_cycles(text: str) -> tuple[list[str], Indices]:
    """Return the text inside each pair of parentheses, and each cycle's exponent."""
    parts = _CYCLE.split(text)
    invalid = _INVALID_SEPARATOR.search("".join(parts[::3]))
    if invalid or len(parts) == 1:
        reason = f"{invalid[0]!r} is outside any complete cycle" if invalid else "there is no cycle"
        raise NotationError(f"{reason}: write each cycle in its own parentheses, as (1,2)(3,4,5)")
    return parts[1::3], np.array([int(exponent) if exponent else 1 for exponent in parts[2::3]])


def _parse_cycles(text: str) -> Permutation:
    bodies, exponents = _split_cycles(text)
    if "." in text:
        raise NotationError("'.' is invalid in a cycle: separate points by commas or spaces")
    terminated_points = _parse_integers(" 0 ".join(bodies) + " 0")  # A zero ends each cycle.
    lengths = np.diff(np.flatnonzero(terminated_points == 0), prepend=-1) - 1
    if lengths.size > len(bodies):
        _check_points(terminated_points)
    cycles = Cycles(terminated_points[terminated_points != 0] - 1, lengths)
    if not cycles.points.size:
        return np.arange(1)
    _check_points(cycles.points + 1)
    _reject_undelimited_digits(cycles)
    degree = int(cycles.points.max()) + 1
    if np.bincount(cycles.points).max() > 1:
        pairs = np.sort(np.repeat(np.arange(lengths.size), lengths) * degree + cycles.points)
        for pair in pairs[1:][np.diff(pairs) == 0][:1]:
            raise NotationError(f"{pair % degree + 1} appears twice in one cycle: name it once")
    return multiply_cycles(cycles, exponents, degree)


def _reject_undelimited_digits(cycles: Cycles) -> None:
    """Reject (123): textbooks mean (1,2,3), but it would parse as a fixed point."""
    is_singleton = np.repeat(cycles.lengths == 1, cycles.lengths)
    max_moved = cycles.points[~is_singleton].max(initial=0) + 1
    max_plausible = max(9, cycles.points.size, max_moved)
    for point in cycles.points[is_singleton & (cycles.points >= max_plausible)] + 1:
        digits = str(point)
        if "0" not in digits and len(set(digits)) == len(digits):
            raise NotationError(
                f"({digits}) could be one fixed point or a cycle of digits: write "
                f"({','.join(digits)}) for the cycle, or leave it out and set `degree`"
            )


def _parse_integers(text: str) -> Indices:
    text = text.translate(_SEPARATORS_TO_SPACES)
    if not text.strip():
        return np.arange(0)
    if text.isascii() and not text.encode().translate(None, b"0123456789 "):
        # Too long a number saturates, and is then refused as too large a point.
        return np.fromstring(text, dtype=np.intp, sep=" ")
    return np.array([_parse_integer(token) for token in text.split()], dtype=np.intp)


def _parse_integer(token: str) -> int:
    # Numerical programs save 3 as 3.0 or 3.000e+00.
    if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d{1,2})?", token) and float(token).is_integer():
        return min(int(float(token)), MAX_DEGREE + 1)
    raise NotationError(f"{token[:20]!r} is not a point: points are whole numbers, counted from 1")


def _check_points(points: Indices) -> None:
    if not points.size:
        raise NotationError("there are no points: list the image of each")
    if points.min() < 1:
        raise NotationError(f"{points.min()} is not a point: points count from 1, so add 1 to each")
    if points.max() > MAX_DEGREE:
        raise NotationError(f"a point exceeds the limit of {MAX_DEGREE:,}: number them from 1 up")


def _check_bijection(actual: Indices, expected: Indices, location: str) -> None:
    counts = np.bincount(actual, minlength=expected.max() + 1)
    missing = expected[counts[expected] == 0]
    errors = [f"{j} appears {counts[j]} times" for j in np.flatnonzero(counts > 1)[:3]]
    errors += [f"{j} is missing" for j in missing[:3]]
    if errors:
        raise NotationError(
            f"not a permutation: {' and '.join(errors)} {location}. Each point must appear once; "
            "cycles go in parentheses, as (1,2)(3,4)"
        )
