"""Low-discrepancy and Latin hypercube points in (0, 1)ᵈ, as column-major (n, d) matrices.

Point i depends only on i and the scramble, so any index range can be generated independently.
SciPy's generators cannot skip ahead cheaply, and importing them takes half a second.
"""

import gzip
from functools import cache
from itertools import islice
from math import ceil, log, log2
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.arrays import Array, Matrix

MAX_SOBOL_DIMENSION = 21201
MAX_HALTON_DIMENSION = 1000
_INDEX_BITS = 40
_DIGITS = 52
_UNUSED_BITS = np.uint64(64 - _DIGITS)
_FLOAT_ONE_BITS = np.float64(1).view(np.uint64)  # OR with 52 digits gives a float in [1, 2).


class Sobol:
    """The Sobol' sequence with the direction numbers of Joe and Kuo (2008).

    `rng` applies a linear matrix scramble and a digital shift (Matoušek, 1998). `generate_points`
    stacks the index range of each scramble, in shape (scramble_count * count, dimension). No
    scramble depends on `scramble_count`.
    """

    def __init__(
        self, dimension: int, rng: np.random.Generator | None, scramble_count: int = 1
    ) -> None:
        self._dimension, self._scramble_count = dimension, scramble_count
        self._directions = np.repeat(_load_direction_numbers(dimension), scramble_count, axis=0)
        self._shift = np.zeros(dimension * scramble_count, np.uint64)
        if rng is not None:
            random = self._draw_random_words(rng, _INDEX_BITS + 1, _DIGITS)
            scrambled = np.zeros_like(self._directions)
            for row, bit in enumerate(range(_DIGITS - 1, _DIGITS - 1 - _INDEX_BITS, -1)):
                column = (1 << bit) | (random[row] & ((1 << bit) - 1))
                scrambled ^= (self._directions >> bit & 1) * column[:, None]
            self._directions, self._shift = scrambled, random[-1]

        self._first_digits = self._shift | _FLOAT_ONE_BITS

    def generate_points(self, start: int, count: int) -> Matrix:
        points = self._generate_digits(start, count).view(np.float64)
        points -= ALMOST_ONE  # The centre of each cell, so never 0 or 1.
        return points.reshape(self._dimension, self._scramble_count * count).T

    def _draw_random_words(
        self, rng: np.random.Generator, count: int, bits: int
    ) -> NDArray[np.uint64]:
        """`count` words for each dimension of each scramble."""
        shape = self._scramble_count, count, self._dimension
        words = rng.integers(1 << bits, size=shape, dtype=np.uint64)
        return words.transpose(1, 2, 0).reshape(count, self._dimension * self._scramble_count)

    def _generate_digits(self, start: int, count: int) -> NDArray[np.uint64]:
        digits = np.empty((self._shift.size, count), np.uint64)
        filled_count = 0
        while filled_count < count:
            index = start + filled_count
            size = min(count - filled_count, index & -index or count)
            self._fill_digits(digits[:, filled_count : filled_count + size], index)
            filled_count += size
        return digits

    def _fill_digits(self, digits: NDArray[np.uint64], index: int) -> None:
        """Point i is the XOR of the directions at i's set bits, so each bit doubles the block."""
        set_bits = [bit for bit in range(index.bit_length()) if index >> bit & 1]
        first = np.bitwise_xor.reduce(self._directions[:, set_bits], axis=1)
        digits[:, 0] = first ^ self._first_digits
        for bit in range((digits.shape[1] - 1).bit_length()):
            half = digits[:, 1 << bit : 2 << bit]
            np.bitwise_xor(digits[:, : half.shape[1]], self._directions[:, bit, None], out=half)


class NestedSobol(Sobol):
    """Sobol' points with a hash-based approximation of nested uniform scrambling (Owen, 1998).

    A linear scramble's error is heavy-tailed, so a few replicates misestimate it; this error is
    nearly normal. The Laine-Karras hash acts on reversed bits: carries reach only later digits.
    """

    def __init__(self, dimension: int, rng: np.random.Generator, scramble_count: int = 1) -> None:
        super().__init__(dimension, rng, scramble_count)
        self._directions = _apply_bit_reversal(self._directions << _UNUSED_BITS)
        self._first_digits = _apply_bit_reversal(self._shift << _UNUSED_BITS)
        self._keys = self._draw_random_words(rng.spawn(1)[0], 3, 63)[:, :, None]

    def _generate_digits(self, start: int, count: int) -> NDArray[np.uint64]:
        digits = super()._generate_digits(start, count)
        rows = max(2**15 // max(count, 1), 1)  # So that the many passes stay in the cache.
        for first in range(0, len(digits), rows):
            part, keys = digits[first : first + rows], self._keys[:, first : first + rows]
            part ^= part * (keys[0] << 2 | 2)
            part += keys[1]
            part ^= part * (keys[2] << 1)
            _apply_bit_reversal(part)
            part >>= _UNUSED_BITS
            part |= _FLOAT_ONE_BITS
        return digits


def _apply_bit_reversal(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Reverse the bits of each word in place."""
    words.byteswap(inplace=True)
    for width, mask in (4, 0x0F0F0F0F0F0F0F0F), (2, 0x3333333333333333), (1, 0x5555555555555555):
        low = words & mask
        words ^= low
        words >>= width
        low <<= width
        words |= low
    return words


@cache
def _load_direction_numbers(dimension: int) -> NDArray[np.uint64]:
    """vⱼ = mⱼ/2ʲ, where mⱼ follows the recurrence of each dimension's primitive polynomial."""
    if dimension > MAX_SOBOL_DIMENSION:
        raise ValueError(f"dimension {dimension} exceeds the Sobol' limit of {MAX_SOBOL_DIMENSION}")
    with gzip.open(Path(__file__).with_name("sobol_directions.txt.gz")) as table:
        lines = list(islice(table, max(dimension - 1, 0)))
    numbers = np.ones((dimension, _INDEX_BITS), np.uint64)
    for axis, line in enumerate(lines, 1):
        polynomial, *m = map(int, line.split())
        degree = len(m)
        taps = [k for k in range(1, degree + 1) if polynomial >> (degree - k) & 1]
        while len(m) < _INDEX_BITS:
            next_m = m[-degree]
            for k in taps:
                next_m ^= m[-k] << k
            m.append(next_m)
        numbers[axis] = m
    return numbers << (_DIGITS - 1 - np.arange(_INDEX_BITS)).astype(np.uint64)


class Halton:
    """The Halton sequence, with the interface of `Sobol`. `rng` permutes digits (Owen, 2017)."""

    def __init__(
        self, dimension: int, rng: np.random.Generator | None, scramble_count: int = 1
    ) -> None:
        self._scramble_count = scramble_count
        self._tables: list[tuple[Array, Array]] = []
        for base in _generate_primes(dimension):
            digit_count = ceil(_DIGITS / log2(base))
            digits = np.tile(
                np.arange(base, dtype=np.min_scalar_type(base)), (scramble_count, digit_count, 1)
            )
            if rng is not None:
                digits = rng.spawn(1)[0].permuted(digits, axis=2)
            permutations = digits.transpose(1, 0, 2)
            # The value of the permuted trailing zeros, from each digit on.
            zero_tails = np.zeros((digit_count + 1, scramble_count, 1))
            for k in reversed(range(digit_count)):
                zero_tails[k] = (zero_tails[k + 1] + permutations[k, :, :1]) / base
            self._tables.append((permutations, zero_tails))

    def generate_points(self, start: int, count: int) -> Matrix:
        points = np.empty((len(self._tables), self._scramble_count * count))
        for row, tables in zip(points, self._tables, strict=True):
            row[:] = _compute_radical_inverse(*tables, start, count).ravel()
        return np.clip(points, ALMOST_ZERO, ALMOST_ONE, out=points).T


def _compute_radical_inverse(
    permutations: Array, zero_tails: Array, start: int, count: int
) -> Matrix:
    """φ(i) = (π(i mod b) + φ'(i div b))/b, where φ' uses the remaining permutations."""
    _, scramble_count, base = permutations.shape
    if start == 0 and count == 1:
        return zero_tails[0]
    first, offset = divmod(start, base)
    higher = _compute_radical_inverse(
        permutations[1:], zero_tails[1:], first, (offset + count - 1) // base + 1
    )
    if count < base:
        carries, digits = np.divmod(offset + np.arange(count), base)
        return (higher[:, carries] + permutations[0][:, digits]) / base
    values = higher[:, :, None] + permutations[0, :, None, :]
    return values.reshape(scramble_count, -1)[:, offset : offset + count] / base


def _generate_primes(count: int) -> list[int]:
    limit = int(2 * count * log(count + 2)) + 12
    prime = np.ones(limit, bool)
    for factor in range(2, int(limit**0.5) + 1):
        prime[factor * factor :: factor] = False
    return np.flatnonzero(prime)[2 : 2 + count].tolist()


def sample_sobol(n: int, dimension: int, rng: np.random.Generator | None) -> Matrix:
    return Sobol(dimension, rng).generate_points(0, n)


def sample_halton(n: int, dimension: int, rng: np.random.Generator | None) -> Matrix:
    return Halton(dimension, rng).generate_points(0, n)


def sample_latin_hypercube(n: int, dimension: int, rng: np.random.Generator) -> Matrix:
    """Return a Latin hypercube: one point in each of n equal strata of every axis."""
    # Sorting random words that end in their own index is a faster shuffle than swapping.
    bits = int(n).bit_length()
    strata = rng.integers(1 << 63 - bits, size=(dimension, n)) << bits | np.arange(n)
    strata.sort(axis=1)
    strata &= (1 << bits) - 1
    points = rng.random((dimension, n))
    points += strata
    points /= n
    return np.clip(points, ALMOST_ZERO, ALMOST_ONE, out=points).T


def sample_nested_latin_hypercube(n: int, dimension: int, rng: np.random.Generator) -> Matrix:
    """Return a Latin hypercube whose first half is the one that `rng` gives for n/2 points."""
    if n % 2:
        return sample_latin_hypercube(n, dimension, rng)
    old = sample_nested_latin_hypercube(n // 2, dimension, rng).T
    # Bisecting the strata leaves one empty stratum beside each existing point.
    empty_strata = rng.permuted((old * n).astype(np.int64) ^ 1, axis=1)
    new = np.clip((empty_strata + rng.random(old.shape)) / n, ALMOST_ZERO, ALMOST_ONE)
    return np.hstack([old, new]).T
