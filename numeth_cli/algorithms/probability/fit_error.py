"""The error due to inputs fitted to a finite sample, from existing points and no model run.

Each plausible alternative to the fit, in family and in parameters, reweights the points by its
likelihood ratio. The ratio is constant on cells, and the outermost occupied cell stands for all
beyond it, so it is finite where an alternative has a longer tail or a wider support.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
import scipy

from numeth_cli.algorithms.probability.distribution import Distribution
from numeth_cli.algorithms.probability.error_sources import ErrorTerm
from numeth_cli.arrays import Array, Indices, Matrix, Vector

ALTERNATIVE_COUNT = 1000
_EDGE_SCORES = np.linspace(-12, 12, 241)
_MAX_COSINE = 0.999  # Of the angle between an input and the normal of an event's boundary.
_MAX_JOINT_POINT_COUNT = 1000  # For the joint ratio of several inputs.


@dataclass(frozen=True)
class InputFit:
    """One fitted column of data, and the coordinates that are independent draws from it."""

    columns: Indices  # Of the input space, with shape (copies, 1).
    marginal: Distribution
    compute_scores: Callable[[Vector], Matrix]  # Φ⁻¹(F(x)) under each alternative.
    size: float  # The number of measurements.
    best_weight: float  # The share of the alternatives in the most likely family.
    group: int | None = None  # Shared by columns whose dependence was fitted too.

    @cached_property
    def edges(self) -> Vector:
        edges = np.unique(self.marginal.from_normal(_EDGE_SCORES))
        return edges[np.isfinite(edges)] + 0.5 * self.marginal.discrete

    @cached_property
    def edge_scores(self) -> Matrix:
        """A row for the fit, then one for each alternative, in an order unrelated to other fits."""
        rng = np.random.default_rng(int(self.columns[0, 0]))
        alternatives = rng.permutation(self.compute_scores(self.edges))
        return np.vstack([self.marginal.to_normal(self.edges), alternatives])

    @cached_property
    def cell_masses(self) -> Matrix:
        return self.compute_cell_masses(0, self.edges.size)

    def compute_cell_masses(self, first: int, last: int) -> Matrix:
        """Return the masses of the cells `first` to `last`, in the rows of `edge_scores`.

        An end cell includes all beyond it, unless that would include the median.
        """
        infinite = np.full((len(self.edge_scores), 1), np.inf)
        scores = np.hstack([-infinite, self.edge_scores, infinite])[:, first : last + 2]
        scores[:, :1] = -infinite if scores[0, 0] < 0 else scores[:, :1]
        scores[:, -1:] = infinite if scores[0, -1] > 0 else scores[:, -1:]
        below, above = scipy.special.ndtr(scores), scipy.special.ndtr(-scores)
        return np.where(scores[:, 1:] < 0, np.diff(below), -np.diff(above))


@dataclass(frozen=True)
class SampledFits:
    """For each fit, the points' independent normal scores, with shape (copies, points)."""

    fits: tuple[tuple[InputFit, Matrix], ...]
    cells: tuple[Indices, ...]

    @classmethod
    def from_scores(cls, fits: Sequence[InputFit], *z: Matrix) -> SampledFits:
        """`z` are points in standard normal space, where dependent inputs are conditioned."""
        scores = [np.vstack([each[:, fit.columns[:, 0]].T for each in z]) for fit in fits]
        cells = [np.searchsorted(f.edge_scores[0], s) for f, s in zip(fits, scores, strict=True)]
        finite_scores = [np.clip(each, *_EDGE_SCORES[[0, -1]]) for each in scores]
        return cls(tuple(zip(fits, finite_scores, strict=True)), tuple(cells))

    def select_points(self, selection: Array | slice) -> SampledFits:
        fits = tuple((fit, scores[:, selection]) for fit, scores in self.fits)
        return replace(self, fits=fits, cells=tuple(each[:, selection] for each in self.cells))

    def compute_deviations(self, terms: Vector) -> Vector:
        """Return the first-order change of the statistic Σ `terms` under each alternative."""
        return self._sum_marginal_effects(terms) + self._sample_dependence_effects(terms)

    def estimate_event_term(self, p: float, masses: Vector, confidence: float) -> ErrorTerm:
        """For an event of probability `p` > 0, whose points these are, with `masses` of sum 1."""
        factors = 1 + self._sum_marginal_effects(masses)
        if sum(len(cells) for cells in self.cells) > 1:
            # The sum is exact for a union of events, where a product of many ratios degenerates.
            factors = np.maximum(factors, self._average_joint_ratios(masses))
        factors += self._extrapolate_event_mass(p, masses) / p
        odds = p / (1 - p) * np.exp(self._sample_dependence_effects(masses))
        return self._build_event_term(np.minimum(factors * odds / (1 + odds), 1) - p, confidence)

    def bound_unobserved_event(self, mass: float, confidence: float) -> ErrorTerm:
        """For an event that no point shows, and that may fill a tail of nominal `mass`."""
        score, total = scipy.special.ndtri(mass), np.zeros(ALTERNATIVE_COUNT)
        for fit, _ in self.fits:
            nominal = fit.edge_scores[0]
            lower, upper = np.searchsorted(nominal, [score, -score]).clip(0, nominal.size - 1)
            tails = np.maximum(fit.edge_scores[1:, lower], -fit.edge_scores[1:, upper])
            total += len(fit.columns) * np.maximum(scipy.special.ndtr(tails) - mass, 0)
        return self._build_event_term(np.minimum(total, 1), confidence)

    def _build_event_term(self, deviations: Vector, confidence: float) -> ErrorTerm:
        """Widen the interval to hold the best family's own, and others' by relative likelihood.

        An average over families covers only on average, and too seldom for the longest tail.
        """
        tail = (1 - confidence) / 2 * min(fit.best_weight for fit, _ in self.fits)
        low, high = np.quantile(deviations, [tail, 1 - tail]).tolist()
        return ErrorTerm(float(np.sqrt(np.mean(deviations**2))), max(-low, 0.0), max(high, 0.0))

    def _extrapolate_event_mass(self, p: float, masses: Vector) -> Vector:
        """Return each alternative's gain from the event growing more likely beyond its points.

        There it is a half-space: P(event | z) = Φ((αz - β)/√(1 - α²)) with E z = αφ(β)/p.
        """
        beta, gains = -float(scipy.special.ndtri(p)), np.zeros(1 + ALTERNATIVE_COUNT)
        depth = NormalDist().pdf(beta) / p
        for fit, copies in self.fits:
            cell_scores = np.append(fit.edge_scores[0, 0], fit.edge_scores[0]).clip(-40, 40)
            for z in copies:
                alpha = min(max(float(masses @ z) / depth, -_MAX_COSINE), _MAX_COSINE)
                margins = np.append(alpha * cell_scores, np.max(alpha * z)) - beta
                conditional = scipy.special.ndtr(margins / np.sqrt(1 - alpha**2))
                gains += fit.cell_masses @ np.maximum(conditional[:-1] - conditional[-1], 0)
        return np.maximum(gains[1:] - gains[0], 0)

    @cached_property
    def _ratios(self) -> list[tuple[Matrix, Indices]]:
        """Each coordinate's ratios (alternatives, cells), and each point's index in them."""
        result: list[tuple[Matrix, Indices]] = []
        for (fit, _), copies in zip(self.fits, self.cells, strict=True):
            first = int(copies.min())
            masses = fit.compute_cell_masses(first, int(copies.max()))
            ratios = np.divide(
                masses[1:], masses[0], np.ones(masses[1:].shape), where=masses[0] > 0
            )
            result += [(ratios, cells - first) for cells in copies]
        return result

    def _sum_marginal_effects(self, terms: Vector) -> Vector:
        effects = np.zeros(ALTERNATIVE_COUNT)
        for ratios, cells in self._ratios:
            effects += (ratios - 1) @ np.bincount(cells, terms, ratios.shape[1])
        return effects

    def _average_joint_ratios(self, masses: Vector) -> Vector:
        # Thinning in proportion to √mass retains the remote points, whose ratios are large.
        rates = np.sqrt(masses)
        rates = np.minimum(_MAX_JOINT_POINT_COUNT * rates / rates.sum(), 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(rates) + 0.5), prepend=0))
        weights = masses[rows] / rates[rows]
        product = np.ones((rows.size, ALTERNATIVE_COUNT))
        for ratios, cells in self._ratios:
            product *= np.ascontiguousarray(ratios.T)[cells[rows]]
        return weights @ product / weights.sum()

    def _sample_dependence_effects(self, terms: Vector) -> Vector:
        """Each partial correlation has variance 1/n, and its score function is zᵢ zⱼ."""
        variance = 0.0
        for k, (fit, scores) in enumerate(self.fits):
            for other, other_scores in self.fits[:k]:
                if fit.group is not None and fit.group == other.group:
                    count = min(len(scores), len(other_scores))
                    products = (scores[:count] * other_scores[:count]).sum(axis=0)
                    variance += float(products @ terms) ** 2 / min(fit.size, other.size)
        levels = (np.arange(ALTERNATIVE_COUNT) + 0.5) / ALTERNATIVE_COUNT
        return np.sqrt(variance) * scipy.special.ndtri(levels)
