"""Matrix representations D of a finite group, with D(s)D(t) = D(st)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from numeth_cli.algorithms.permutations.algebra import decompose_cycles, to_permutation_matrix
from numeth_cli.algorithms.permutations.enumeration import GroupEnumeration
from numeth_cli.arrays import Array, Indices

RepresentationKind = Literal["natural", "sign", "standard", "regular"]

_RELATION_TOLERANCE = 1e-9  # relative round-off in a product of generator matrices
_KERNEL_TOLERANCE = 1e-6  # looser, as round-off accumulates along an element's word


@dataclass(frozen=True)
class Representation:
    matrices: Array  # (order, dimension, dimension), in the enumeration's order.

    @property
    def character(self) -> Array:
        return np.trace(self.matrices, axis1=1, axis2=2)

    @property
    def character_norm(self) -> int:
        """⟨χ, χ⟩, the sum of the squared multiplicities of the irreducible parts over ℂ."""
        return round(float(np.mean(np.abs(self.character) ** 2)))

    @property
    def kernel(self) -> Indices:
        errors = _compute_relative_errors(self.matrices, self.matrices[:1])
        return np.flatnonzero(errors < _KERNEL_TOLERANCE)


@dataclass(frozen=True)
class ViolatedRelation:
    """Two words that are equal in the group but have different matrices."""

    left: list[int]
    right: list[int]
    relative_error: float

    def __str__(self) -> str:
        return f"{_format_word(self.left)} = {_format_word(self.right)}"


def get_dimension(kind: RepresentationKind, group: GroupEnumeration) -> int:
    degree = group.elements.shape[1]
    return {"natural": degree, "sign": 1, "standard": degree - 1, "regular": group.order}[kind]


def build_generator_matrices(kind: RepresentationKind, group: GroupEnumeration) -> Array:
    generators = group.elements[group.left_products[:, 0]]
    if kind == "sign":
        return np.array([[[decompose_cycles(s).sign]] for s in generators], dtype=float)
    actions = group.left_products if kind == "regular" else generators
    matrices = np.array([to_permutation_matrix(s) for s in actions], dtype=float)
    if kind == "standard":  # On the vectors that sum to zero, in the basis e_j - e_n.
        return matrices[:, :-1, :-1] - matrices[:, :-1, -1:]
    return matrices


def extend_to_group(generators: Array, group: GroupEnumeration) -> Representation:
    """Extend `generators`, shape (k, d, d), by D(sg) = D(s)D(g) along shortest words."""
    matrices = np.empty((group.order, *generators.shape[1:]), dtype=generators.dtype)
    matrices[0] = np.eye(generators.shape[1])
    with np.errstate(all="ignore"):
        for i, (k, j) in enumerate(group.predecessors[1:].tolist(), 1):
            matrices[i] = generators[k] @ matrices[j]
    return Representation(matrices)


def find_violated_relation(
    generators: Array, group: GroupEnumeration, representation: Representation
) -> ViolatedRelation | None:
    """Return a shortest violation of D(s)D(g) = D(sg), or None if D is a homomorphism."""
    matrices = representation.matrices
    with np.errstate(all="ignore"):
        pairs = zip(generators, group.left_products, strict=True)
        errors = np.array([_compute_relative_errors(d @ matrices, matrices[i]) for d, i in pairs])
    for i, k in np.argwhere(~(errors.T <= _RELATION_TOLERANCE))[:1].tolist():
        left, right = map(group.find_shortest_word, (i, group.left_products[k, i]))
        return ViolatedRelation([k, *left], right, float(errors[k, i]))
    return None


def _compute_relative_errors(a: Array, b: Array) -> Array:
    return np.abs(a - b).max(axis=(1, 2)) / np.maximum(np.abs(b).max(axis=(1, 2)), 1)


def _format_word(word: Sequence[int]) -> str:
    runs = [(letter + 1, len(list(run))) for letter, run in groupby(word)]
    return " ".join(f"g{k}" + (f"^{n}" if n > 1 else "") for k, n in runs) or "e"
