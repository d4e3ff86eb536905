"""Enumeration of a small group's elements, conjugacy classes and Cayley table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.permutations.algebra import Permutation, invert_permutation
from numeth_cli.arrays import Indices


class GroupTooLargeError(ValueError):
    """A group exceeds the limit that the message names."""


@dataclass(frozen=True)
class GroupEnumeration:
    """A group's elements in order of word length, so the identity is first."""

    elements: Indices  # (order, degree)
    left_products: Indices  # [k, i] is the index of generator k times element i.
    predecessors: Indices  # Row i is (k, j): element i was found as generator k times element j.

    @property
    def order(self) -> int:
        return len(self.elements)

    def find_shortest_word(self, index: int) -> list[int]:
        """Return the generator indices, left to right, of a shortest word for element `index`."""
        letters = []
        while index:
            letter, index = self.predecessors[index].tolist()
            letters.append(letter)
        return letters

    def build_cayley_table(self) -> Indices:
        """Entry (i, j) is the index of element i times element j."""
        table = np.empty((self.order, self.order), dtype=np.intp)
        table[0] = np.arange(self.order)
        for i, (k, j) in enumerate(self.predecessors[1:], 1):
            table[i] = self.left_products[k, table[j]]
        return table

    def find_conjugacy_classes(self) -> list[Indices]:
        """Return the orbits of the element indices under x -> s x s⁻¹."""
        index = {element.tobytes(): i for i, element in enumerate(self.elements)}
        conjugations = [
            np.array([index[x.tobytes()] for x in s[self.elements[:, invert_permutation(s)]]])
            for s in self.elements[self.left_products[:, 0]]
        ]
        return find_orbits(conjugations)


def enumerate_group(generators: Sequence[Permutation], max_order: int) -> GroupEnumeration:
    """Search the Cayley graph breadth first. Raises GroupTooLargeError above `max_order`."""
    elements = [np.arange(generators[0].size)]
    index = {elements[0].tobytes(): 0}
    left_products, predecessors = [], [(0, 0)]
    generators = [s.astype(np.intp) for s in generators]
    for j, element in enumerate(elements):
        for k, s in enumerate(generators):
            product = s[element]
            left_products.append(index.setdefault(product.tobytes(), len(elements)))
            if left_products[-1] == len(elements):
                elements.append(product)
                predecessors.append((k, j))
        if len(elements) > max_order:
            raise GroupTooLargeError(f"the group has more than {max_order:,} elements")
    products = np.reshape(left_products, (len(elements), -1)).T
    return GroupEnumeration(np.array(elements), products, np.array(predecessors))


def find_orbits(generators: Sequence[Permutation]) -> list[Indices]:
    """Return the sorted orbits of the points, including fixed points."""
    images = [s.tolist() for s in generators]
    visited = bytearray(generators[0].size)
    orbits: list[Indices] = []
    start = visited.find(0)
    while start >= 0:
        orbit, visited[start] = [start], 1
        for point in orbit:
            for image in images:
                if not visited[image[point]]:
                    visited[image[point]] = 1
                    orbit.append(image[point])
        orbits.append(np.array(sorted(orbit)))
        start = visited.find(0, start)
    return orbits
