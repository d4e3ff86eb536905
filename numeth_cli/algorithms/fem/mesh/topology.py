"""Numbering of the edges and facets that cells share."""

from itertools import combinations

import numpy as np

from numeth_cli.arrays import Indices


def find_unique_keys(keys: Indices) -> tuple[Indices, Indices]:
    """Return `np.unique(keys, return_inverse=True)` for non-negative integers, but faster."""
    bits = max(keys.size - 1, 1).bit_length()
    if keys.size == 0 or int(keys.max()).bit_length() + bits > 63:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return distinct, inverse
    # A sort is several times faster than an argsort, so the index is packed into the low bits.
    packed = keys << bits
    packed |= np.arange(keys.size)
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    is_first = np.ones(keys.size, dtype=bool)
    np.not_equal(packed[1:], packed[:-1], out=is_first[1:])
    indices = np.empty_like(order)
    indices[order] = np.cumsum(is_first) - 1
    return packed[is_first], indices


def find_unique_columns(simplices: Indices) -> tuple[Indices, Indices]:
    """Return the distinct columns in lexicographic order, and each column's index among them."""
    base = int(simplices.max(initial=0)) + 1
    keys, indices = find_unique_keys(simplices[0]) if len(simplices) == 1 else (None, simplices[0])
    for row in simplices[1:]:
        keys, indices = find_unique_keys(indices * base + row)
    assert keys is not None
    distinct = np.empty((len(simplices), keys.size), dtype=np.intp)
    for target, row in zip(distinct, simplices, strict=True):
        target[indices] = row
    return distinct, indices


def enumerate_subsimplices(cells: Indices, size: int) -> tuple[Indices, Indices]:
    """Return the distinct subsimplices of `size` vertices, and each cell's indices into them."""
    local = np.array(list(combinations(range(len(cells)), size)))
    distinct, indices = find_unique_columns(cells[local.T].reshape(size, -1))
    return distinct, indices.reshape(len(local), -1)


def find_exterior_facets(cells: Indices) -> Indices:
    """Return the facets that belong to exactly one cell, in lexicographic order."""
    size, bits = len(cells) - 1, int(cells.max()).bit_length()
    if size * bits > 63:
        facets, numbers = enumerate_subsimplices(cells, size)
        return facets[:, np.bincount(numbers.ravel()) == 1]
    shifts = bits * np.arange(size)[::-1]
    packed = np.zeros(cells.shape, dtype=np.int64)
    for key, facet in zip(packed, combinations(cells, size), strict=True):
        for vertices in facet:
            key <<= bits
            key |= vertices
    (keys := packed.ravel()).sort()
    differs = np.concatenate([[True], keys[1:] != keys[:-1], [True]])
    return keys[differs[1:] & differs[:-1]] >> shifts[:, None] & (1 << bits) - 1


def find_columns(reference: Indices, queries: Indices) -> Indices:
    """Return the index in `reference` of each column of `queries`, or -1."""
    count = reference.shape[1]
    distinct, indices = find_unique_columns(np.hstack([reference, queries]))
    position = np.full(distinct.shape[1], -1)
    position[indices[:count]] = np.arange(count)
    return position[indices[count:]]


def find_edges(edges: Indices, first: Indices, second: Indices) -> Indices:
    """Return the indices of the edges (first, second) in the lexicographically sorted `edges`."""
    base = int(edges[1].max()) + 1
    return np.searchsorted(edges[0] * base + edges[1], first * base + second)


def sort_columns(simplices: Indices) -> Indices:
    """Sort each column, by a sorting network, as columns are short and numerous."""
    rows = np.array(simplices, dtype=np.intp, order="C")
    smaller = np.empty_like(rows[0])
    for first, second in combinations(rows, 2):
        np.minimum(first, second, out=smaller)
        np.maximum(first, second, out=second)
        first[...] = smaller
    return rows
