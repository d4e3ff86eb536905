"""Sobol' indices by the Saltelli and Jansen pick-freeze estimators, on scrambled Sobol' points.

With two samples A and B, let δᵢ = f(A with group i from B) - f(A), and δ'ᵢ the same with A and B
exchanged. Then, for an output of mean μ and variance V,

    first-order   V Sᵢ  = E[(f(B) - μ) δᵢ]     (Saltelli et al., 2010)
    total         V Tᵢ  = E[δᵢ²] / 2           (Jansen, 1999)
    second-order  V Sᵢⱼ = E[δᵢ δ'ⱼ].

Each is exactly zero for an inactive input and invariant to an offset. Their variance is large
for a dominant input, so with Δ = f(B) - f(A) they are blended with

    Sᵢ = E[(2Δ - δᵢ) δᵢ] / E[Δ²]   and   Tᵢ = E[δᵢ²] / E[Δ²],

which are exactly one there. The points of one scramble are not independent, so the errors come
from a jackknife over the scrambles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import ceil, sqrt

import numpy as np

from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.sensitivity.indices import (
    Groups,
    Model,
    PseudoValues,
    SensitivityIndices,
    is_constant,
    linearize_ratio,
)
from numeth_cli.arrays import Array, Matrix, Vector

MAX_SCRAMBLES = 16


def compute_scramble_shape(samples: int, max_scrambles: int = MAX_SCRAMBLES) -> tuple[int, int]:
    """Return the scramble count and size, a power of two, for at least `samples` points."""
    size = 1 << (ceil(samples / max_scrambles) - 1).bit_length()
    return ceil(samples / size), size


@dataclass(frozen=True)
class PickFreezeDesign:
    groups: Groups
    second_order: bool

    @property
    def evaluations_per_point(self) -> int:
        return 2 + len(self.groups) * (2 if self.second_order else 1)

    def evaluate(self, model: Model, a: Matrix, b: Matrix, *, single_call: bool) -> Array:
        """Return the outputs at A, B (n, d) and each hybrid, with shape (matrices, outputs, n).

        `single_call` evaluates all in one batch, for parallel workers. Otherwise memory is reused.
        """
        if not single_call:
            return np.array([model(x) for x in self._iter_saltelli_matrices(a, b)])
        y = model(self.stack_points(a, b))
        return y.reshape(len(y), -1, len(a)).swapaxes(0, 1)

    def stack_points(self, a: Matrix, b: Matrix) -> Matrix:
        """Return the rows of A, of B and of each hybrid, one matrix after the other."""
        return np.hstack([x.T.copy() for x in self._iter_saltelli_matrices(a, b)]).T

    def iter_pseudo_values(self, outputs: Matrix) -> PseudoValues:
        """For `outputs` at `stack_points`, by the estimators that are exact at 0 and at 1."""
        k = len(self.groups)
        y = outputs.reshape(len(outputs), self.evaluations_per_point, -1).swapaxes(0, 1)
        change = y[1] - y[0]
        squares = change**2
        yield ("mean", None), (y[0] + y[1]) / 2
        yield ("variance", None), squares / 2
        for i in range(k):
            delta = y[2 + i] - y[0]
            yield ("first", i), linearize_ratio((2 * change - delta) * delta, squares)
            yield ("total", i), linearize_ratio(delta**2, squares)
            for j in range(i + 1, k) if self.second_order else ():
                yield (
                    ("second", (i, j)),
                    linearize_ratio(2 * delta * (y[2 + k + j] - y[1]), squares),
                )

    def compute_saltelli_sums(self, y: Array, centre: Vector) -> Matrix:
        """For each output: n, Σy, Σy², ΣΔ², then Σδ, Σyδ, ΣΔδ and Σδ² by group, then Σδδ' by pair.

        `centre` approximates the outputs' means. A point that failed in any matrix is dropped.
        """
        k = len(self.groups)
        if np.isnan(y.sum()):
            y = y[:, :, ~np.isnan(y).any(axis=(0, 1))]
        rows = []
        for output, shift in zip(y.swapaxes(0, 1), centre, strict=True):
            base = output[:2] - shift
            change = output[1] - output[0]
            sides = [(output[2 : 2 + k] - output[0], base[1], change)]
            pairs = np.empty(0)
            if self.second_order:
                sides.append((output[2 + k :] - output[1], base[0], -change))
                products = sides[0][0] @ sides[1][0].T
                pairs = (products + products.T)[np.triu_indices(k, 1)] / 2
            by_group = [
                [d.sum(axis=1), *(np.einsum("kn,n->k", d, v) for v in vectors), _sum_row_squares(d)]
                for d, *vectors in sides
            ]
            overall = [
                base.shape[1],
                base.sum() / 2,
                _sum_row_squares(base).mean(),
                np.sum(change**2),
            ]
            rows.append(np.concatenate([overall, np.mean(by_group, axis=0).ravel(), pairs]))
        return np.array(rows)

    def estimate_sobol_indices(
        self, sums: Matrix, centre: float, confidence: float
    ) -> SensitivityIndices:
        """Return one output's indices with jackknife errors, from `sums` (scrambles, terms)."""
        k, scrambles = len(self.groups), len(sums)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = _compute_saltelli_jansen_indices(sums.sum(axis=0), k)
            jackknife = [_compute_saltelli_jansen_indices(s, k) for s in sums.sum(axis=0) - sums]
            errors = sqrt(scrambles - 1) * np.std(jackknife, axis=0)
        values[0] += centre
        mean, variance, *indices = (
            Estimate.from_student_t(float(value), float(error), scrambles - 1, confidence)
            for value, error in zip(values, errors, strict=True)
        )
        if constant := is_constant(variance.value, mean.value):
            indices = [UNDEFINED] * len(indices)
        pairs = combinations(range(k), 2) if self.second_order else ()
        return SensitivityIndices(
            {"first": indices[:k], "total": indices[k : 2 * k]},
            dict(zip(pairs, indices[2 * k :], strict=True)),
            {"mean": mean, "variance": variance},
            constant,
        )

    def _iter_saltelli_matrices(self, a: Matrix, b: Matrix) -> Iterator[Matrix]:
        yield a
        yield b
        for base, source in [(a, b), (b, a)][: 2 if self.second_order else 1]:
            hybrid = base.copy(order="F")
            for columns in self.groups:
                for j in columns:
                    hybrid[:, j] = source[:, j]
                yield hybrid
                for j in columns:
                    hybrid[:, j] = base[:, j]


def _compute_saltelli_jansen_indices(sums: Vector, k: int) -> Vector:
    """The mean about the centre, the variance, and the first, total and second-order indices."""
    mean, square, change_square = sums[1:4] / sums[0]
    delta, product, cross, delta_square, pairs = np.split(sums[4:] / sums[0], k * np.arange(1, 5))
    variance = square - mean**2
    first = (product - mean * delta) / variance  # Saltelli's first-order estimator.
    total = delta_square / (2 * variance)  # Jansen's total-effect estimator.
    large_first = (2 * cross - delta_square) / change_square
    weight = np.clip(large_first, 0, 1)
    first += weight * (large_first - first)
    total += weight**2 * (delta_square / change_square - total)
    return np.concatenate([[mean, variance], first, total, pairs / variance])


def _sum_row_squares(rows: Matrix) -> Vector:
    return np.einsum("kn,kn->k", rows, rows)
