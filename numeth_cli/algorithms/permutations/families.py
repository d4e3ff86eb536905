"""Generators of the symmetric, alternating, cyclic and dihedral groups."""

import re

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation
from numeth_cli.algorithms.permutations.notation import NotationError

_GROUP_NAME_PATTERN = re.compile(r"([SACD])\s*_?\s*[({]?([1-9][0-9]{0,5})[)}]?", re.IGNORECASE)


def build_named_generators(name: str) -> list[Permutation]:
    """Return generators of S_n, A_n, C_n, or D_n, the 2n symmetries of an n-gon."""
    match = _GROUP_NAME_PATTERN.fullmatch(name.strip())
    if not match:
        raise NotationError(
            f"{name!r} is not a group name such as S4, A5, C6 or D4, or exceeds the size limit"
        )
    family, n = match[1].upper(), int(match[2])
    points = np.arange(n)
    if family == "C" or (family == "S" and n < 3):
        return [_create_cycle(0, n, n)]
    if family == "S":
        return [_create_cycle(0, 2, n), _create_cycle(0, n, n)]
    if family == "A":
        if n <= 3:
            return [_create_cycle(0, 3, n) if n == 3 else points]
        return [_create_cycle(0, 3, n), _create_cycle(1 - n % 2, n, n)]
    if n < 3:  # The action on n vertices is not faithful, so use 2n points.
        return [_create_cycle(2 * k, 2 * k + 2, 2 * n) for k in range(n)]
    return [_create_cycle(0, n, n), -points % n]


def _create_cycle(start: int, stop: int, degree: int) -> Permutation:
    p = np.arange(degree)
    p[start:stop] = np.roll(p[start:stop], -1)
    return p
