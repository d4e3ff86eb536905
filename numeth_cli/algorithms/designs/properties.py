"""Design metrics: distances, discrepancy, strength, alias structure and rotatability."""

from collections import Counter
from itertools import combinations
from math import comb, prod

import numpy as np

from numeth_cli.arrays import Indices, Matrix, Vector


def compute_squared_distances(x: Matrix, rows: Indices) -> Matrix:
    """Return squared distances (len(rows), n), with infinity from a row to itself."""
    norms = np.einsum("ij,ij->i", x, x)
    distances = (-2 * x[rows]) @ x.T
    distances += norms
    distances += norms[rows, None]
    distances[np.arange(len(rows)), rows] = np.inf
    return distances


def compute_nearest_squared_distances(x: Matrix) -> Vector:
    """Each row's squared distance to its nearest neighbour."""
    row_chunks = np.array_split(np.arange(len(x)), len(x) // 128 + 1)
    nearest = np.concatenate(
        [compute_squared_distances(x, rows).argmin(axis=1) for rows in row_chunks]
    )
    return np.square(x - x[nearest]).sum(axis=1)


def compute_min_distance(unit_points: Matrix) -> float:
    if len(unit_points) < 2:
        return np.nan
    return float(np.sqrt(compute_nearest_squared_distances(unit_points - 0.5).min()))


def compute_centered_discrepancy(unit_points: Matrix) -> float:
    """Return the squared centred L2 discrepancy. Equal to `scipy.stats.qmc`'s, a slow import."""
    n, dimension = unit_points.shape
    z = np.ascontiguousarray(unit_points.T) - 0.5
    single_sum = np.prod(1 + np.abs(z) / 2 - z**2 / 2, axis=0).sum()
    double_sum, step = 0.0, max(1, 2**15 // n)
    for start in range(0, n, step):
        product = np.ones((len(z[0, start : start + step]), n - start))
        for half in z[:, start:] / 2:
            chunk = half[:step, None]
            product *= (1 + np.abs(chunk)) + np.abs(half) - np.abs(chunk - half)
        double_sum += 2 * product.sum() - product[:, :step].sum()
    return float((13 / 12) ** dimension - 2 * single_sum / n + double_sum / n**2)


def compute_max_correlation(x: Matrix) -> float:
    """The largest correlation, in absolute value, between two columns that vary."""
    varying = x[:, np.ptp(x, axis=0) > 0]
    if varying.shape[1] < 2:
        return 0.0
    correlation = np.corrcoef(varying, rowvar=False)
    return round(float(np.abs(np.triu(correlation, 1)).max()), 12)


def compute_strength(x: Matrix) -> int:
    """The largest t such that every t columns hold each combination of levels equally often."""
    codes = [np.unique(column, return_inverse=True)[1] for column in x.T]
    counts = [int(code.max()) + 1 for code in codes]

    def is_balanced(columns: tuple[int, ...]) -> bool:
        shape = [counts[j] for j in columns]
        if len(x) % prod(shape):
            return False
        cells = np.ravel_multi_index([codes[j] for j in columns], shape)
        return bool((np.bincount(cells) == len(x) // prod(shape)).all())

    if is_balanced(tuple(range(len(codes)))):
        return len(codes)
    if set(counts) == {2} and find_contrast_words(signs := 2.0 * np.array(codes).T - 1):
        return min(compute_word_length_pattern(signs)) - 1
    t = 0
    while all(map(is_balanced, combinations(range(len(codes)), t + 1))):
        t += 1
    return t


def compute_word_length_pattern(signs: Matrix) -> dict[int, int]:
    """The defining relation's words by length, for a regular fraction of ±1.

    MacWilliams's identity gives them from the distances between runs: A_j = mean of K_j(distance).
    """
    k = signs.shape[1]
    distances = Counter((signs != signs[0]).sum(axis=1).tolist())
    counts = {
        j: sum(n * _evaluate_krawtchouk(j, w, k) for w, n in distances.items())
        for j in range(1, k + 1)
    }
    return {j: count // len(signs) for j, count in counts.items() if count}


def _evaluate_krawtchouk(j: int, w: int, k: int) -> int:
    return sum((-1) ** i * comb(w, i) * comb(k - w, j - i) for i in range(min(j, w) + 1))


def _pack_columns(signs: Matrix) -> list[int]:
    """Each column as an integer, up to its sign, so that a product is an exclusive-or."""
    return [int.from_bytes(np.packbits(column != column[0]).tobytes()) for column in signs.T]


def find_contrast_words(signs: Matrix) -> dict[int, tuple[int, ...]] | None:
    """Each contrast of an unreplicated regular fraction, with the fewest factors that give it.

    None for any other design.
    """
    bits = _pack_columns(signs)
    words: dict[int, tuple[int, ...]] = {0: ()}
    queue = [0]
    for contrast in queue:
        for j, column in enumerate(bits):
            if contrast ^ column not in words:
                words[contrast ^ column] = (*words[contrast], j)
                queue.append(contrast ^ column)
        if len(words) > len(signs):
            return None
    return words if len(words) == len(signs) == len(np.unique(signs, axis=0)) else None


def find_generators(signs: Matrix) -> dict[int, tuple[int, tuple[int, ...]]]:
    """Each column of a regular fraction that is a product of earlier ones: its sign and factors."""
    products: dict[int, tuple[int, ...]] = {0: ()}
    generators = {}
    for j, column in enumerate(_pack_columns(signs)):
        if column in products:
            generators[j] = int(signs[0, [j, *products[column]]].prod()), products[column]
        else:
            products |= {bits ^ column: (*word, j) for bits, word in products.items()}
    return generators


def find_alias_chains(signs: Matrix, order: int) -> list[list[tuple[int, tuple[int, ...]]]]:
    """Effects of up to `order` factors whose ±1 columns are equal or opposite, with that sign."""
    bits = _pack_columns(signs)
    chains: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
    for size in range(order + 1):
        for effect in combinations(range(len(bits)), size):
            pattern, sign = 0, 1
            for j in effect:
                pattern, sign = pattern ^ bits[j], sign * int(signs[0, j])
            chains.setdefault(pattern, []).append((sign, effect))
    return [[(sign * chain[0][0], effect) for sign, effect in chain] for chain in chains.values()]


def is_rotatable(coded: Matrix) -> bool:
    """Whether a quadratic's prediction variance depends on the distance from the centre alone.

    Then the moments up to order four are spherical: those of x·u are the same in any direction u.
    """
    directions = np.random.default_rng(0).standard_normal((coded.shape[1], 8))
    projections = coded @ (directions / np.linalg.norm(directions, axis=0))
    first, second, third, fourth = (np.mean(projections**order, axis=0) for order in (1, 2, 3, 4))
    return bool(np.abs([first, third, second - second[0], fourth - fourth[0]]).max() < 1e-9)
