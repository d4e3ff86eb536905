"""Shapley effects (Owen, 2014) by random permutations (Song, Nelson and Staum, 2016).

For a set S of inputs, let X_S agree with a sample A in S, and be drawn conditionally elsewhere.
The variance that remains when S is known is c(S) = E[(f(A) - f(X_S))²] / 2, and

    V Shᵢ = E[c(S) - c(S ∪ {i})],

where S precedes i in a random order of the inputs. The sum telescopes to V = c(∅). Each base point
takes an order and its reverse, which is exact for effects of up to two inputs. The errors come
from a jackknife over independent scrambles, each with its own orders.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from math import ceil, sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sensitivity.conditional_sampling import (
    CopulaBlock,
    MatchedBlock,
    find_exact_copula,
    find_split_blocks,
)
from numeth_cli.algorithms.sensitivity.indices import (
    Groups,
    PseudoValues,
    SensitivityIndices,
    is_constant,
    linearize_ratio,
)
from numeth_cli.arrays import Array, Indices, Matrix, Vector

_MAX_ENUMERATED_GROUP_COUNT = 5  # up to which a scramble takes every order
_MIN_ORDER_COUNT, _POINTS_PER_ORDER = 64, 64  # in a scramble


def count_points_per_term(space: InputSpace, groups: Groups, *, is_stochastic: bool) -> int:
    blocks = find_split_blocks(space, groups)
    has_probe = any(find_exact_copula(space, columns) is None for columns in blocks)
    return 2 * len(groups) + is_stochastic + has_probe


def sample_ranks(group_count: int, size: int, rng: np.random.Generator) -> Indices:
    """Return each group's position in the order of each of a scramble's `size` points.

    Consecutive points share an order, since a run of Sobol' points is itself evenly spread.
    """
    if group_count <= _MAX_ENUMERATED_GROUP_COUNT:
        orders = np.array([p for p in permutations(range(group_count)) if p[0] <= p[-1]])
        ranks = rng.permutation(np.argsort(orders))[:, rng.permutation(group_count)]
    else:
        # The cyclic shifts of an order form a Latin square: each group takes every position.
        square_count = ceil(max(_MIN_ORDER_COUNT, size // _POINTS_PER_ORDER) / group_count)
        shifts = np.arange(group_count)
        first_rows = rng.permuted(np.tile(shifts, (square_count, 1)), axis=1)
        squares = (first_rows[:, None] + shifts[:, None]) % group_count
        ranks = squares.reshape(-1, group_count)
    return ranks.astype(np.int16)[np.arange(size) * len(ranks) // size]


@dataclass(frozen=True)
class ShapleyDesign:
    """A term's points are A, B, both chains, a replicate of A if the model is stochastic, a probe.

    The probe matches all inputs of every `MatchedBlock`, and so shows the effect of a mismatch.
    """

    space: InputSpace
    groups: Groups
    copula_blocks: Sequence[CopulaBlock]
    matched_blocks: Sequence[MatchedBlock]
    is_stochastic: bool

    @classmethod
    def from_space(
        cls, space: InputSpace, groups: Groups, rng: np.random.Generator, *, is_stochastic: bool
    ) -> ShapleyDesign:
        copula_blocks, matched_blocks = [], []
        for columns in find_split_blocks(space, groups):
            if copula := find_exact_copula(space, columns):
                copula_blocks.append(CopulaBlock(columns, copula, space.marginals))
            else:
                matched_blocks.append(MatchedBlock.from_space(space, columns, groups, rng))
        return cls(space, groups, copula_blocks, matched_blocks, is_stochastic)

    def build_points(self, cube: Matrix, ranks: Indices) -> tuple[Array, Vector]:
        """Return points (positions, n, d) from `cube` (n, 2d), and the sums of the mismatches.

        The two sums are of the chains' mean mismatch, and of the probe's.
        """
        k, (unit_a, unit_b) = len(self.groups), np.hsplit(cube, 2)
        a, b = self.space.from_unit(unit_a), self.space.from_unit(unit_b)
        column_ranks = np.empty(a.shape, ranks.dtype)
        for columns, rank in zip(self.groups, ranks.T, strict=True):
            column_ranks[:, columns] = rank[:, None]
        steps = np.arange(1, k)[:, None, None]
        chains, mismatches, probe = [], np.zeros(2), a.copy()
        for is_kept in (column_ranks < steps, column_ranks >= k - steps):
            chain = np.where(is_kept, a, b)
            for copula in self.copula_blocks:
                mask = is_kept[..., copula.columns]
                values = copula.draw_conditionally(a, b, mask)
                is_any_kept = mask.any(axis=2, keepdims=True)
                chain[..., copula.columns] = np.where(is_any_kept, values, b[:, copula.columns])
            for block in self.matched_blocks:
                mask = is_kept[..., block.columns]
                mask = mask & ~mask.all(axis=2, keepdims=True)
                values, squares = block.match_rows(a, unit_b[:, block.columns[-1]], mask)
                is_partial = mask.any(axis=2, keepdims=True)
                chain[..., block.columns] = np.where(is_partial, values, chain[..., block.columns])
                mismatches[0] += squares.sum() / (2 * (k - 1))
            chains += [*chain]
        for block in self.matched_blocks:
            mask = np.ones((1, len(a), len(block.columns)), bool)
            values, squares = block.match_rows(a, unit_b[:, block.columns[-1]], mask)
            probe[:, block.columns] = values[0]
            mismatches[1] += squares.sum()
        extras = [a] * self.is_stochastic + [probe] * bool(self.matched_blocks)
        return np.array([a, b, *chains, *extras]), mismatches

    def compute_increments(self, y: Array, ranks: Indices) -> Array:
        """Return each term's V Shᵢ, shape (groups, rows, n), from `y` (positions, rows, n)."""
        k, costs = len(self.groups), (y - y[0]) ** 2 / 2
        last = 2 * k if self.is_stochastic else 0  # c(all) is the variance of the noise
        forward = -np.diff(costs[[1, *range(2, k + 1), last]], axis=0)
        reverse = -np.diff(costs[[1, *range(k + 1, 2 * k), last]], axis=0)
        return np.take_along_axis((forward + reverse[::-1]) / 2, ranks.T[:, None], axis=0)

    def iter_pseudo_values(self, ranks: Indices, outputs: Matrix) -> PseudoValues:
        """For `outputs` at the points of the terms with `ranks`, one position after the other."""
        y = outputs.reshape(len(outputs), -1, len(ranks)).swapaxes(0, 1)
        variances = (y[1] - y[0]) ** 2 / 2
        yield ("mean", None), (y[0] + y[1]) / 2
        yield ("variance", None), variances
        for i, increments in enumerate(self.compute_increments(y, ranks)):
            yield ("shapley", i), linearize_ratio(increments, variances)

    def compute_terms(self, y: Array, ranks: Indices) -> Array:
        """Return 1, y, c(∅), the probe's c and each V Shᵢ, or zeros for a term with a failure."""
        probes = (y[-1] - y[0]) ** 2 / 2
        if self.is_stochastic:
            probes -= (y[2 * len(self.groups)] - y[0]) ** 2 / 2
        overall = [np.ones_like(probes), (y[0] + y[1]) / 2, (y[1] - y[0]) ** 2 / 2, probes]
        terms = np.concatenate([overall, self.compute_increments(y, ranks)])
        return np.where(np.isnan(y).any(axis=(0, 1)), 0.0, terms)


def estimate_shapley_effects(sums: Matrix, confidence: float) -> SensitivityIndices:
    """Return one output's effects, from the sums of `compute_terms`, shape (scrambles, terms)."""
    total, dof = sums.sum(axis=0), len(sums) - 1
    samples = np.vstack([total, total - sums])
    with np.errstate(invalid="ignore", divide="ignore"):
        statistics = np.hstack([samples[:, 1:3] / samples[:, :1], samples[:, 4:] / samples[:, 2:3]])
    mean, variance, *effects = (
        Estimate.from_student_t(column[0], sqrt(dof) * column[1:].std(), dof, confidence)
        for column in statistics.T
    )
    if constant := is_constant(variance.value, mean.value):
        effects = [UNDEFINED] * len(effects)
    return SensitivityIndices(
        {"shapley": effects}, {}, {"mean": mean, "variance": variance}, constant
    )


def estimate_matching_bias(sums: Matrix, mismatches: Vector) -> float:
    """Return the share of the variance that inexact matches add to a typical c(S).

    It is the probe's share, scaled from the probe's mismatch to that of the chains.
    """
    variance, probe = sums.sum(axis=0)[2:4]
    if not (mismatches[1] > 0 and variance > 0):
        return 0.0
    return float(max(probe, 0) / variance * mismatches[0] / mismatches[1])
