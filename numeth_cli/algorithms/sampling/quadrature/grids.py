"""Tensor and Smolyak sparse grids, with coarser rules for error estimation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import prod

import numpy as np

from numeth_cli.algorithms.sampling.quadrature.gauss_rules import MAX_POINTS, GaussRuleFamily
from numeth_cli.arrays import Indices, Matrix, Vector

MAX_LEVEL = MAX_POINTS - 1


@dataclass(frozen=True)
class QuadratureGrid:
    nodes: Matrix
    weights: Matrix  # A row for each rule, the finest last; zero at the nodes that it lacks.

    def integrate_values(self, values: Vector) -> Vector:
        """Return each rule's integral of `values` (nodes,)."""
        return np.array([(weights * values).sum() for weights in self.weights])

    def truncate_levels(self, level: int) -> QuadratureGrid:
        """The lower levels of a sparse grid, whose nodes come first."""
        count = np.flatnonzero(self.weights[:level].any(axis=0))[-1] + 1
        return QuadratureGrid(self.nodes[:count], self.weights[:level, :count])


def count_tensor_nodes(families: Sequence[GaussRuleFamily], points: Sequence[int]) -> int:
    """Return the node count of `build_tensor_grid`."""
    return sum(
        prod(f.compute_gauss_rule(n)[0].size for f, n in zip(families, counts, strict=True))
        for counts in _add_coarser_rule(points)
    )


def build_tensor_grid(families: Sequence[GaussRuleFamily], points: Sequence[int]) -> QuadratureGrid:
    """The product of Gauss rules, exact to degree 2n - 1 in each input, and a coarser product."""
    products = []
    for counts in _add_coarser_rule(points):
        nodes, weights = zip(
            *(f.compute_gauss_rule(n) for f, n in zip(families, counts, strict=True)), strict=True
        )
        index = np.arange(prod(axis.size for axis in nodes))
        columns = np.empty((len(nodes), index.size))
        for j in reversed(range(len(nodes))):
            index, digit = np.divmod(index, nodes[j].size)
            columns[j] = nodes[j][digit]
        products.append((columns.T, reduce(np.kron, weights)))
    ends = np.cumsum([0, *(len(w) for _, w in products)])
    table = np.zeros((len(products), ends[-1]))
    for row, (_, w) in enumerate(products):
        table[row, ends[row] : ends[row + 1]] = w
    return QuadratureGrid(np.concatenate([x for x, _ in products]), table)


def _add_coarser_rule(points: Sequence[int]) -> list[Sequence[int]]:
    """Prepend a rule with a third fewer points and opposite parity, to detect discontinuities."""
    coarser = [max(n - (n // 3 | 1), 1) for n in points]
    return [points] if coarser == list(points) else [coarser, points]


def count_smolyak_nodes(families: Sequence[GaussRuleFamily]) -> Vector:
    """Return the node count of `build_smolyak_grid` at each level."""
    counts = np.ones(1)
    with np.errstate(over="ignore", invalid="ignore"):
        for family in families:
            added = np.bincount(_build_difference_rules(family)[1], minlength=MAX_LEVEL + 1)
            counts = np.minimum(np.convolve(counts, added)[: MAX_LEVEL + 1], 1e100)
    return np.cumsum(counts)


def build_smolyak_grid(families: Sequence[GaussRuleFamily], level: int) -> QuadratureGrid:
    """Smolyak's rule, Σ Δ_k₁ ⊗ … ⊗ Δ_k_d over k₁ + … + k_d ≤ level, and every lower level's.

    Δ_k is the (k + 1)-point rule less the k-point one; the sum is exact to total degree
    2 level + 1. Each node carries a polynomial whose kth coefficient is its weight in the terms of
    total level k, so adding an input multiplies polynomials.
    """
    level_sums, polynomials = np.zeros(1, np.intp), np.eye(level + 1)[:, :1]
    steps = []
    for family in families:
        nodes, first_levels, differences = _build_difference_rules(family)
        choices = np.searchsorted(first_levels, level - level_sums, side="right")
        parent = np.repeat(np.arange(level_sums.size), choices)
        node = np.arange(parent.size) - np.repeat(np.cumsum(choices) - choices, choices)
        parent_polynomials, polynomials = polynomials[:, parent], np.zeros((level + 1, parent.size))
        for k in range(level + 1):
            polynomials[k:] += differences[k, node] * parent_polynomials[: level + 1 - k]
        level_sums = level_sums[parent] + first_levels[node]
        steps.append((parent, nodes[node]))
    order = rows = np.argsort(level_sums, kind="stable")  # A higher level then only appends nodes.
    columns = np.empty((len(families), order.size))
    for j, (parent, values) in reversed(list(enumerate(steps))):
        columns[j], rows = values[rows], parent[rows]
    return QuadratureGrid(columns.T, np.cumsum(polynomials[:, order], axis=0))


@cache
def _build_difference_rules(family: GaussRuleFamily) -> tuple[Vector, Indices, Matrix]:
    """The distinct nodes in order of the level that first has them, that level, and Δ_k at each."""
    rules = [family.compute_gauss_rule(level + 1) for level in range(MAX_LEVEL + 1)]
    first_levels: dict[float, int] = {}
    for level, (nodes, _) in enumerate(rules):
        for node in nodes.tolist():
            first_levels.setdefault(node, level)
    position = {node: i for i, node in enumerate(first_levels)}
    table = np.zeros((MAX_LEVEL + 1, len(position)))
    for row, (nodes, weights) in zip(table, rules, strict=True):
        np.add.at(row, [position[node] for node in nodes.tolist()], weights)
    levels = np.array(list(first_levels.values()))
    return np.array(list(position)), levels, np.diff(table, axis=0, prepend=0)


def estimate_quadrature_error(approximations: Vector) -> float:
    """Return the last difference between rules, or more by extrapolation. NaN for one rule."""
    changes = np.diff(approximations)
    if changes.size < 3:
        return abs(float(changes[-1])) if changes.size else np.nan
    older, old, last = np.abs(changes[-3:])
    expected = old * min(1.0, old / older) if older > 0 else old
    # Monotone convergence leaves the remainder of a geometric series.
    is_monotone = abs(np.sign(changes[-3:]).sum()) == 3
    series_remainder = last * last / max(old - last, last / changes.size) if is_monotone else 0.0
    return float(max(last, expected, series_remainder))
