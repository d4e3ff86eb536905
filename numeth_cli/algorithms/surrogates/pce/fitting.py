"""Sparse polynomial chaos expansion (PCE), y ≈ Σ c_α Ψ_α(x), with an adaptive basis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.polynomials import OrthonormalPolynomials
from numeth_cli.algorithms.surrogates.gp.orbits import find_first_duplicates
from numeth_cli.algorithms.surrogates.gp.selection import select_subset
from numeth_cli.algorithms.surrogates.gp.validation import (
    HeldOutErrors,
    compute_std_inflation_factor,
)
from numeth_cli.algorithms.surrogates.pce.basis import (
    build_design_matrix,
    enumerate_neighbor_terms,
)
from numeth_cli.algorithms.surrogates.pce.forward_selection import (
    ForwardSelectionResult,
    select_terms_forward,
)
from numeth_cli.algorithms.surrogates.pce.tails import PceSpectrum, correct_spectrum_tails
from numeth_cli.arrays import Array, Indices, Matrix, Vector

FOLD_COUNT = 10
_MAX_CANDIDATES = 2000
_MAX_SELECTION_POINTS = 8000  # above this, terms are selected once, on a subset
_CHUNK_ROWS = 4096
_MIN_CANDIDATES, _MAX_DESIGN_ENTRIES = 500, 4e6
# Basis adaptation ends after this many rounds, or consecutive rounds that gain less than this.
_MAX_ROUNDS, _MAX_STALL_COUNT, _MIN_CRITERION_GAIN = 20, 3, 0.05
_MIN_LOW_DEGREE_GAIN = 1.0  # of the criterion, to restrict the candidates to degree 1 or 2
_MIN_TAIL_RATIO = 1.2  # of the upper to the lower tail's length, to try an input's logarithm


@dataclass(frozen=True)
class PolynomialChaosExpansion:
    families: tuple[OrthonormalPolynomials, ...]
    powers: Indices  # (terms, d); the constant is first
    coefficients: Vector
    whitener: Matrix  # R⁻¹, where Ψ = Q R at the training points
    noise_std: float = 1.0  # the calibrated scatter about the polynomial

    def mean(self, x: Matrix) -> Vector:
        return np.concatenate(
            [self.coefficients @ self._evaluate_basis(chunk) for chunk in _split_rows(x)]
        )

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Vector, Vector]:
        """The value and its standard error s √(ψ'(Ψ'Ψ)⁻¹ψ); `noisy` adds the scatter s."""
        means, stds = [], []
        for chunk in _split_rows(x):
            psi = self._evaluate_basis(chunk)
            means.append(self.coefficients @ psi)
            stds.append(np.linalg.norm(self.whitener.T @ psi, axis=0))
        return np.concatenate(means), self.noise_std * np.hypot(np.concatenate(stds), noisy)

    def _evaluate_basis(self, x: Matrix) -> Matrix:
        return build_design_matrix(self.families, self.powers, x)

    def to_data(self) -> dict[str, Any]:
        return {
            "families": [{"a": f.a, "b": f.b, "log": f.log} for f in self.families],
            "powers": self.powers.tolist(),
            "coefficients": self.coefficients.tolist(),
            "whitener": self.whitener.tolist(),
            "noise_std": self.noise_std,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> PolynomialChaosExpansion:
        return cls(
            tuple(
                OrthonormalPolynomials(tuple(f["a"]), tuple(f["b"]), f["log"])
                for f in data["families"]
            ),
            np.array(data["powers"], dtype=int),
            np.array(data["coefficients"], dtype=float),
            np.array(data["whitener"], dtype=float),
            float(data["noise_std"]),
        )


@dataclass(frozen=True)
class PceFitResult:
    """An expansion with its cross-validation."""

    expansion: PolynomialChaosExpansion
    held_out: HeldOutErrors
    spectrum: PceSpectrum  # for moments and Sobol' indices
    replicates: tuple[PceSpectrum, ...]  # each refitted without one fold
    extrapolation_error: float  # of the variance, from outside the range of the data
    raw_spectra: Sequence[PceSpectrum]  # of the expansion and each replicate, as fitted


def fit_pce(x: Matrix, y: Vector, marginals: Sequence[Distribution]) -> PceFitResult:
    """Fit finite `y` (n,) at `x` (n, d) in natural units, with at least three distinct points.

    The basis is orthonormal under `marginals`. Terms are selected by the leave-one-out error, as in
    Blatman and Sudret (2011), but by forward selection; K-fold refits give the errors.
    """
    families, candidates, best = _select_basis(
        *select_subset(x, y, _MAX_SELECTION_POINTS), marginals
    )
    folds = _build_fold_masks(x)
    if len(y) > _MAX_SELECTION_POINTS:
        expansion, *replicates = _fit_fixed_terms(families, candidates[best.terms], x, y, folds)
    else:
        psi = build_design_matrix(families, candidates, x)
        fits = [select_terms_forward(psi[:, ~fold], y[~fold], len(families)) for fold in folds]
        expansion, *replicates = (
            PolynomialChaosExpansion(families, candidates[f.terms], f.coefficients, f.whitener)
            for f in (best, *fits)
        )
    errors, stds = np.empty(len(y)), np.empty(len(y))
    for fold_mask, replicate in zip(folds, replicates, strict=True):
        mean, stds[fold_mask] = replicate.predict(x[fold_mask], noisy=True)
        errors[fold_mask] = y[fold_mask] - mean
    noise_std = max(np.sqrt(np.mean((errors / stds) ** 2)), 1e-15 * np.abs(y).max(), 1e-100)
    noise_std = float(
        noise_std * compute_std_inflation_factor(HeldOutErrors(errors, noise_std * stds), 0)
    )
    held_out = HeldOutErrors(errors, noise_std * stds)
    coefficient_error_bound = float(np.linalg.norm(expansion.whitener, 2) * np.linalg.norm(errors))
    raw_spectra = [PceSpectrum(pce.powers, pce.coefficients) for pce in (expansion, *replicates)]
    (spectrum, *replicate_spectra), extrapolation_error = correct_spectrum_tails(
        raw_spectra, families, marginals, x, coefficient_error_bound
    )
    expansion = replace(expansion, noise_std=noise_std)
    return PceFitResult(
        expansion, held_out, spectrum, tuple(replicate_spectra), extrapolation_error, raw_spectra
    )


def _fit_fixed_terms(
    families: tuple[OrthonormalPolynomials, ...],
    powers: Indices,
    x: Matrix,
    y: Vector,
    folds: list[Array],
) -> list[PolynomialChaosExpansion]:
    """Fit `powers` to all rows, then without each fold, by stacking the folds' R factors."""
    k = len(powers)
    blocks = (np.vstack([build_design_matrix(families, powers, x[f]), y[f]]) for f in folds)
    factors = [np.linalg.qr(block.T, mode="r") for block in blocks]
    expansions = []
    for omitted_fold in range(-1, len(folds)):
        r = np.linalg.qr(
            np.vstack([f for i, f in enumerate(factors) if i != omitted_fold]), mode="r"
        )
        whitener = np.linalg.pinv(r[:k, :k])
        expansions.append(PolynomialChaosExpansion(families, powers, whitener @ r[:k, k], whitener))
    return expansions


def fit_unvalidated_pce(
    x: Matrix, y: Vector, marginals: Sequence[Distribution]
) -> PolynomialChaosExpansion:
    """The same fit without its cross-validation, and so with no meaningful intervals."""
    families, candidates, best = _select_basis(x, y, marginals)
    return PolynomialChaosExpansion(
        families, candidates[best.terms], best.coefficients, best.whitener
    )


def _select_basis(
    x: Matrix, y: Vector, marginals: Sequence[Distribution]
) -> tuple[tuple[OrthonormalPolynomials, ...], Indices, ForwardSelectionResult]:
    """Return the best basis, trying right-skewed inputs both directly and as logarithms."""
    skewed = [bool(c.min() > 0) and _is_skewed(m) for m, c in zip(marginals, x.T, strict=True)]
    # On m values, a degree of m or more is a copy of lower ones.
    degrees = [len(np.unique(column)) - 1 for column in x.T]
    basis_fits = []
    for log_flags in [[False] * len(skewed), skewed][: 1 + any(skewed)]:
        choices = zip(marginals, log_flags, degrees, strict=True)
        families = tuple(
            OrthonormalPolynomials.from_marginal(m, log=log).truncate_to_degree(degree)
            for m, log, degree in choices
        )
        basis_fits.append((families, *_adapt_basis(families, x, y)))
    return min(basis_fits, key=lambda option: option[2].criterion)


def _adapt_basis(
    families: Sequence[OrthonormalPolynomials], x: Matrix, y: Vector
) -> tuple[Indices, ForwardSelectionResult]:
    """Alternate forward selection with expanding the candidates around the selected terms."""
    max_candidates = int(np.clip(_MAX_DESIGN_ENTRIES / len(y), _MIN_CANDIDATES, _MAX_CANDIDATES))
    max_candidates += 3 * len(families)

    def expand_terms(powers: Indices) -> Indices:
        return enumerate_neighbor_terms(families, powers, max_candidates)

    def select_terms(powers: Indices, stall_count: int = len(families)) -> ForwardSelectionResult:
        return select_terms_forward(build_design_matrix(families, powers, x), y, stall_count)

    low_degree = expand_terms(np.zeros((1, len(families)), dtype=int))
    candidates = expand_terms(low_degree)
    # On few points, greedy selection can spend all its terms on high degrees that alias low ones.
    low_degree_fits = []
    for degree in (1, 2):
        powers = candidates[candidates.sum(axis=1) <= degree]
        if len(powers) < len(y):
            low_degree_fits.append((powers, select_terms(powers)))
            if low_degree_fits[-1][1].is_exact:
                return low_degree_fits[-1]
    best = fit = select_terms(candidates, 0)
    if not best.is_exact and 10 < len(families) < len(y) / 2:
        # Many small main effects are significant only jointly, and interactions would mask them.
        main_effects_fit = select_terms(low_degree)
        if main_effects_fit.criterion < best.criterion:
            candidates, best, fit = low_degree, main_effects_fit, main_effects_fit
    best_candidates, stall_count = candidates, 0
    for _ in range(_MAX_ROUNDS):
        if best.is_exact or stall_count == _MAX_STALL_COUNT:
            break
        # Low degrees remain candidates. Each stall widens the set, to cross gaps in the spectrum.
        previous, candidates = candidates, np.vstack([candidates[fit.terms], low_degree])
        for _ in range(1 + stall_count):
            candidates = expand_terms(candidates)
        if stall_count and np.array_equal(previous, candidates):
            break
        fit = select_terms(candidates)
        stall_count = 0 if fit.criterion < best.criterion - _MIN_CRITERION_GAIN else stall_count + 1
        if fit.criterion < best.criterion:
            best, best_candidates = fit, candidates
    for powers, fit in low_degree_fits:
        if fit.criterion < best.criterion - _MIN_LOW_DEGREE_GAIN:
            best, best_candidates = fit, powers
    return best_candidates, best


def _build_fold_masks(x: Matrix) -> list[Array]:
    """Masks of held-out rows. Repeated points stay together, or they would predict each other."""
    ranges = np.ptp(x, axis=0)
    first = find_first_duplicates((x - x.min(axis=0)) / np.where(ranges > 0, ranges, 1))
    distinct, point_indices = np.unique(first, return_inverse=True)
    fold_count = min(FOLD_COUNT, len(distinct))
    fold = np.random.default_rng(0).permutation(len(distinct))[point_indices] % fold_count
    return [fold == k for k in range(fold_count)]


def _is_skewed(marginal: Distribution) -> bool:
    if marginal.discrete or marginal.support[0] < 0:
        return False
    low, median, high = marginal.ppf(np.array([0.01, 0.5, 0.99]))
    return bool(high - median > _MIN_TAIL_RATIO * (median - low))


def _split_rows(x: Matrix) -> list[Matrix]:
    return [x[start : start + _CHUNK_ROWS] for start in range(0, max(len(x), 1), _CHUNK_ROWS)]
