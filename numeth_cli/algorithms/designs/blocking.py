"""Assignment of runs to blocks with minimal confounding of the effects."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.properties import find_contrast_words
from numeth_cli.arrays import Indices, Matrix

MAX_INTERCHANGES = 3000
# Work budgets, which keep each search near a second: starts × runs³, and beam width × runs.
_INTERCHANGE_BUDGET, _MAX_START_COUNT = 2e7, 300
_BEAM_BUDGET, _MIN_BEAM_WIDTH = 2**15, 8


def assign_confounded_blocks(signs: Matrix, block_count: int) -> Indices | None:
    """Return block indices (n,) for a regular two-level design `signs` (n, k) in 2^b blocks.

    A beam search confounds the interactions of highest order. The result is None if the design is
    not regular, or if a main effect would be confounded.
    """
    beam_width = max(_MIN_BEAM_WIDTH, _BEAM_BUDGET // len(signs))
    words = find_contrast_words(signs)
    if words is None or block_count.bit_count() != 1:
        return None
    order = {contrast: len(word) for contrast, word in words.items()}
    contrasts = sorted((c for c in order if order[c] > 1), key=lambda c: -order[c])
    beam: dict[frozenset[int], tuple[int, ...]] = {frozenset([0]): ()}
    for _ in range(block_count.bit_length() - 1):
        extensions = {
            group | {g ^ c for g in group}: (*generators, c)
            for group, generators in beam.items()
            for c in contrasts
            if c not in group and all(order[g ^ c] > 1 for g in group)
        }
        ranked = sorted(extensions, key=lambda group: sorted(order[g] for g in group), reverse=True)
        beam = {group: extensions[group] for group in ranked[:beam_width]}
    if not beam:
        return None
    generators = [signs[:, words[c]].prod(axis=1) for c in next(iter(beam.values()))]
    return np.sum([(column != column[0]) << bit for bit, column in enumerate(generators)], axis=0)


def assign_diagonal_blocks(x: Matrix, block_count: int) -> Indices:
    """Return the sum of level indices modulo `block_count`, optimal for that many levels."""
    level_indices = [np.unique(column, return_inverse=True)[1] for column in x.T]
    return np.sum(level_indices, axis=0) % block_count


def assign_balanced_blocks(
    columns: Matrix, block_count: int, initial_blocks: Indices, rng: np.random.Generator
) -> Indices:
    """Return block indices (n,) that minimise the block sums of centred `columns` (n, p).

    Multistart pairwise interchange; block sizes differ by at most one.
    """
    x = columns - columns.mean(axis=0)
    gram = x @ x.T
    squared_distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    best, best_cost = initial_blocks, np.inf
    start_count = int(np.clip(_INTERCHANGE_BUDGET / len(x) ** 3, 1, _MAX_START_COUNT))
    starts: list[Indices] = [rng.permutation(len(x)) % block_count for _ in range(start_count)]
    if np.ptp(np.bincount(initial_blocks, minlength=block_count)) == 0:
        starts.insert(0, initial_blocks.copy())
    for blocks in starts:
        for _ in range(MAX_INTERCHANGES):
            sums = gram @ (blocks[:, None] == np.arange(block_count))
            moves = sums[:, blocks] - sums[np.arange(len(x)), blocks][:, None]
            delta = np.where(blocks[:, None] == blocks, 0, moves + moves.T + squared_distances)
            i, j = np.unravel_index(delta.argmin(), delta.shape)
            if delta[i, j] > -1e-9:
                break
            blocks[[i, j]] = blocks[[j, i]]
        cost = sum(np.square(x[blocks == b].sum(axis=0)).sum() for b in range(block_count))
        if cost < best_cost - 1e-9:
            best, best_cost = blocks, cost
        if best_cost < 1e-9:
            break
    return best


def build_effect_columns(factors: Sequence[Factor], x: Matrix) -> dict[tuple[int, ...], Matrix]:
    """The columns of each main effect (j,), interaction (i, j) and squared term (j, j)."""
    main_effects = []
    for factor, column in zip(factors, x.T, strict=True):
        if factor.categorical:
            indicators = column[:, None] == np.unique(column)
            main_effects.append(indicators - indicators.mean(axis=0))
        else:
            main_effects.append(factor.to_coded(column)[:, None])
    effects: dict[tuple[int, ...], Matrix] = {(j,): c for j, c in enumerate(main_effects)}
    for i, j in combinations_with_replacement(range(len(main_effects)), 2):
        if i != j or (not factors[j].categorical and len(np.unique(x[:, j])) > 2):
            products = main_effects[i][:, :, None] * main_effects[j][:, None]
            effects[i, j] = products.reshape(len(x), -1)
    return effects


def compute_confounded_fraction(columns: Matrix, blocks: Indices) -> float:
    """Return the between-block fraction of an effect's sum of squares: 1 if fully confounded."""
    x = columns - columns.mean(axis=0)
    between = sum(
        np.square(x[blocks == b].sum(axis=0)).sum() / np.sum(blocks == b) for b in np.unique(blocks)
    )
    total = np.square(x).sum()
    return round(float(between / total), 12) if total > 1e-12 else 0.0
