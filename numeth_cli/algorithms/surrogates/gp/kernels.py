"""Correlation functions on the unit cube, and their derivatives by the hyperparameters.

    k(x, x') = mean over g in G of  Π_b [1 - s_b + s_b φ(|z_b(x) - z_b(g x')|² / 2)]

where z warps and scales each input, b runs over blocks of inputs and G is a group of column
permutations. The usual kernel has one block, s = 1 and no G. A low-fidelity prediction is a second
block. The ANOVA form has a block and a weight s for each input, so it can be nearly additive.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from numeth_cli.arrays import Array, Indices, Matrix, Vector

KernelFamily = Literal["squared_exponential", "matern52", "matern32"]


def split_row_chunks(row_count: int, column_count: int) -> list[slice]:
    """Return row slices of a matrix that fit the CPU cache."""
    size = max(32, 2**16 // max(column_count, 1))
    return [slice(start, start + size) for start in range(0, max(row_count, 1), size)]


def _split_triangle_rows(n: int) -> list[slice]:
    """Return row slices for computing the lower triangle of a symmetric matrix."""
    size = max(min(50, 2**16 // n), 24) if n > 80 else n
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def apply_input_warping(x: Matrix, warp_parameters: Vector) -> Matrix:
    """log(1 + (e^b - 1) x) / b on [0, 1], continued along its tangents outside."""
    b = np.where(warp_parameters == 0, 1e-30, warp_parameters)
    clipped, stretch = np.clip(x, 0, 1), np.expm1(b)
    return (np.log1p(stretch * clipped) + (x - clipped) * stretch / (1 + stretch * clipped)) / b


@dataclass(frozen=True)
class Kernel:
    """Hyperparameters by column. Columns that `symmetry` exchanges must have equal ones."""

    family: KernelFamily
    inverse_lengths: Vector
    warp_parameters: Vector | None = None
    anova_weights: Vector | None = None
    auxiliary: bool = False  # the last column has a kernel of its own
    symmetry: Indices | None = None  # every element of the group, one permutation a row

    def __call__(self, a: Matrix, b: Matrix) -> Matrix:
        za, zb = self.compute_features(a), self.compute_features(b)
        parts = split_row_chunks(len(a), len(b))
        if len(parts) == 1:
            return self._evaluate_group_average(za, zb)
        matrix = np.empty((len(a), len(b)))
        for rows in parts:
            matrix[rows] = self._evaluate_group_average(za[rows], zb)
        return matrix

    @property
    def is_separable(self) -> bool:
        """Whether k is a product of one factor for each column."""
        is_product = self.anova_weights is not None or self.family == "squared_exponential"
        return is_product and self.symmetry is None

    def select_columns(self, mask: Array) -> Kernel:
        """Return the factor of a separable kernel for the columns in `mask`."""
        warp_parameters = None if self.warp_parameters is None else self.warp_parameters[mask]
        anova_weights = None if self.anova_weights is None else self.anova_weights[mask]
        return Kernel(self.family, self.inverse_lengths[mask], warp_parameters, anova_weights)

    def compute_gram_matrix(self, x: Matrix) -> Matrix:
        """Return K = k(x, x), shape (n, n), computing only its lower triangle."""
        z, matrix = self.compute_features(x), np.empty((len(x), len(x)))
        for rows in _split_triangle_rows(len(x)):
            matrix[rows, : rows.stop] = part = self._evaluate_group_average(z[rows], z[: rows.stop])
            matrix[: rows.start, rows] = part[:, : rows.start].T
        return matrix

    def compute_diagonal(self, x: Matrix) -> Vector:
        """k(x, x), which is below one where the group moves x."""
        if self.symmetry is None:
            return np.ones(len(x))
        z, total = self.compute_features(x), np.zeros(len(x))
        for image in self.symmetry:
            exponents = -0.5 * (z - z[:, image]) ** 2
            factors = [
                1 - s + s * _compute_correlation(self.family, exponents[:, block].sum(axis=1))
                for block, s in self._iter_blocks()
            ]
            total += np.prod(factors, axis=0)
        return total / len(self.symmetry)

    def compute_features(self, x: Matrix) -> Matrix:
        """The points in units of length scales, centred to keep rounding errors small."""
        warped = x if self.warp_parameters is None else apply_input_warping(x, self.warp_parameters)
        return (warped - 0.5) * self.inverse_lengths

    def contract_derivatives(
        self, x: Matrix, matrix: Matrix, weights: Matrix, alpha: Vector
    ) -> tuple[Vector, Matrix]:
        """Return sum(`weights` ∘ ∂K), shape (p,), and ∂K α, shape (n, p), where `matrix` is K.

        The p parameters are the log inverse lengths, the warp parameters and the log ANOVA weights.
        Under a symmetry only their sums over an orbit are defined. No ∂K is formed.
        """
        z = self.compute_features(x)
        tangents = [z]
        if (warp := self.warp_parameters) is not None:
            h = 1e-4
            slope = (apply_input_warping(x, warp + h) - apply_input_warping(x, warp - h)) / (2 * h)
            tangents.append(slope * self.inverse_lengths)
        moments = _stack_moments(np.stack(tangents, axis=2))
        n, d, tangent_count = len(z), z.shape[1], len(tangents)
        traces, products = np.zeros((2, n, d, tangent_count + 1))
        images = [np.arange(d)] if self.symmetry is None else list(self.symmetry)
        for image in images:
            z_image, image_moments = z[:, image], np.take(moments, image, axis=1)
            by_alpha, image_by_alpha = (alpha[:, None, None] * m for m in (moments, image_moments))
            weighted, forward, backward = np.zeros((3, *moments.shape))
            for rows in _split_triangle_rows(n):
                # Entries left of the diagonal block also count for their transposes.
                columns, left = slice(rows.stop), slice(rows.start)
                symmetric_weights = weights[rows, columns] * np.where(
                    np.arange(rows.stop) < rows.start, 2.0, 1.0
                )
                a, b = z[rows], z_image[columns]
                term = (
                    matrix[rows, columns] if self.symmetry is None else self._multiply_blocks(a, b)
                )
                for block, weight in self._iter_blocks():
                    d_exponent, d_weight = self._differentiate_block(
                        term, a[:, block], b[:, block], weight
                    )
                    weighted[rows, block] = _multiply_moments(
                        d_exponent * symmetric_weights, image_moments[columns, block]
                    )
                    forward[rows, block] = _multiply_moments(
                        d_exponent, image_by_alpha[columns, block]
                    )
                    if rows.start:
                        transposed = d_exponent[:, left].T
                        backward[left, block] += _multiply_moments(
                            transposed, by_alpha[rows, block]
                        )
                    if d_weight is not None:
                        products[rows, block.start, -1] += d_weight @ alpha[columns]
                        products[left, block.start, -1] += alpha[rows] @ d_weight[:, left]
                        traces[0, block.start, -1] += np.vdot(d_weight, symmetric_weights)
            traces[:, :, :-1] -= _contract_moments(moments, weighted)
            forward_terms = _contract_moments(moments, forward)
            products[:, :, :-1] -= forward_terms + _contract_moments(image_moments, backward)
        parameter_kinds = tangent_count + (self.anova_weights is not None)
        trace, product = (
            v.mT[:, :parameter_kinds].reshape(n, -1) / len(images) for v in (traces, products)
        )
        return trace.sum(axis=0), product

    def _iter_blocks(self) -> Iterator[tuple[slice, float]]:
        d = len(self.inverse_lengths)
        if self.anova_weights is not None:
            yield from ((slice(j, j + 1), float(self.anova_weights[j])) for j in range(d))
        elif self.auxiliary:
            yield from ((slice(0, d - 1), 1.0), (slice(d - 1, d), 1.0))
        else:
            yield slice(0, d), 1.0

    def _evaluate_group_average(self, za: Matrix, zb: Matrix) -> Matrix:
        if self.symmetry is None:
            return self._multiply_blocks(za, zb)
        total = np.zeros((len(za), len(zb)))
        for image in self.symmetry:
            total += self._multiply_blocks(za, zb[:, image])
        return total / len(self.symmetry)

    def _multiply_blocks(self, za: Matrix, zb: Matrix) -> Matrix:
        product = None
        for block, weight in self._iter_blocks():
            factor = _compute_correlation(
                self.family, _compute_exponent(za[:, block], zb[:, block])
            )
            if weight < 1:
                factor *= weight
                factor += 1 - weight
            product = factor if product is None else np.multiply(product, factor, out=product)
        assert product is not None
        return product

    def _differentiate_block(
        self, term: Matrix, a: Matrix, b: Matrix, weight: float
    ) -> tuple[Matrix, Matrix | None]:
        """Differentiate the product `term` by one block's exponent and by its log weight."""
        d_exponent, d_weight = term, None
        if self.anova_weights is not None:
            factor = _compute_correlation(self.family, _compute_exponent(a, b))
            factor *= weight
            factor += 1 - weight + 1e-300
            other_factors = np.divide(term, factor, out=factor)
            d_weight = term - other_factors
            other_factors *= weight
            d_exponent = np.add(other_factors, d_weight, out=other_factors)
        if self.family != "squared_exponential":
            d_exponent = d_exponent * _differentiate_log_matern(
                self.family, _compute_exponent(a, b)
            )
        return d_exponent, d_weight


def _compute_exponent(a: Matrix, b: Matrix) -> Matrix:
    """-|a - b|²/2 for every pair of rows: with several columns, as one matrix product."""
    if a.shape[1] == 1:
        differences = a - b.T
        differences *= differences
        return np.multiply(differences, -0.5, out=differences)
    left, right = np.ones((len(a), a.shape[1] + 2)), np.ones((len(b), a.shape[1] + 2))
    left[:, 2:], right[:, 2:] = a, b
    left[:, 0] = -0.5 * np.einsum("ij,ij->i", a, a)
    right[:, 1] = -0.5 * np.einsum("ij,ij->i", b, b)
    return left @ right.T


def _compute_scaled_distance(family: KernelFamily, exponent: Matrix) -> Matrix:
    """t = √(2ν) r, in place."""
    exponent *= -10.0 if family == "matern52" else -6.0
    return np.sqrt(np.abs(exponent, out=exponent), out=exponent)


def _compute_correlation(family: KernelFamily, exponent: Matrix) -> Matrix:
    """exp(-r²/2), (1 + t + t²/3) exp(-t) or (1 + t) exp(-t). Overwrites its argument."""
    if family == "squared_exponential":
        return np.exp(exponent, out=exponent)
    t = _compute_scaled_distance(family, exponent)
    polynomial = 1 + t if family == "matern32" else 1 + t * (1 + t * (1 / 3))
    polynomial *= np.exp(np.negative(t, out=t), out=t)
    return polynomial


def _differentiate_log_matern(family: KernelFamily, exponent: Matrix) -> Matrix:
    """The derivative of a Matérn correlation's logarithm by the exponent -r²/2."""
    t = _compute_scaled_distance(family, exponent)
    linear = 1 + t
    return 3 / linear if family == "matern32" else 5 * linear / (3 * linear + t * t)


def _stack_moments(tangent: Array) -> Array:
    """Stack 1, each tangent dz and each z dz, by point and column. The first tangent is z."""
    return np.concatenate(
        [np.ones_like(tangent[:, :, :1]), tangent, tangent[:, :, :1] * tangent], 2
    )


def _multiply_moments(s: Matrix, moments: Array) -> Array:
    return (s @ moments.reshape(len(moments), -1)).reshape(len(s), *moments.shape[1:])


def _contract_moments(moments: Array, sums: Array) -> Array:
    """Σ_j s_ij (a_i - b_j)(da_i - db_j), from a's moments and the sums of b's over j."""
    tangent_count = moments.shape[2] // 2
    a, da = moments[:, :, 1:2], moments[:, :, 1 : 1 + tangent_count]
    sum_one, sum_b, sum_db = sums[:, :, :1], sums[:, :, 1:2], sums[:, :, 1 : 1 + tangent_count]
    return da * (a * sum_one - sum_b) - a * sum_db + sums[:, :, 1 + tangent_count :]
