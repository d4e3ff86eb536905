"""The error due to drawing inputs from a finite table, from existing points and no model run.

This is the infinitesimal jackknife: to first order, a statistic's variance between tables of n
rows is the variance of its influence function's conditional mean given the row, divided by n.
The error of fitted inputs, from `fit_error`, is added to it.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import hypot, inf, sqrt

import numpy as np

from numeth_cli.algorithms.probability.dependence import InputTable
from numeth_cli.algorithms.probability.error_sources import ErrorTerm
from numeth_cli.algorithms.probability.estimate import compute_t_critical, compute_z_critical
from numeth_cli.algorithms.probability.estimators import estimate_probability
from numeth_cli.algorithms.probability.fit_error import InputFit, SampledFits
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Indices, Matrix, Vector

_MIN_RATIO = 0.1  # Of a variance under an alternative fit to its nominal value.
_ASSUMED_POINT_COUNT = 1000  # That show no event, where only an event's points are given.
_HILL_ROW_COUNT = 4  # The largest conditional probabilities that give the tail index.
_HILL_MARGIN = 2.0  # Adds two standard errors to an index from that many rows.


@dataclass(frozen=True)
class _RowEffects:
    """The change of a statistic per unit of probability moved to each row of `table`."""

    table: InputTable
    effects: Vector  # With their sampling noise.
    variance: float  # Of the statistic, without that noise.


@dataclass(frozen=True)
class SampledRows:
    """For each table, the row that each point was drawn from, with shape (copies, points)."""

    tables: tuple[tuple[InputTable, Indices], ...]
    fitted: SampledFits | None = None

    @classmethod
    def from_points(
        cls, space: InputSpace, *points: Matrix, input_names: Collection[str] | None = None
    ) -> SampledRows | None:
        """Return None if no input, or none of `input_names`, is drawn from a table or a fit.

        Give several matrices if each term of the statistic depends on independent draws, as with
        the matrices A and B of a Sobol' design.
        """

        def is_relevant(dataset: InputTable | InputFit) -> bool:
            names = (space.coordinates[j].input for j in dataset.columns.flat)
            return input_names is None or any(name in input_names for name in names)

        tables = tuple(
            (table, np.concatenate([table.find_rows(x) for x in points]))
            for table in filter(is_relevant, space.tables)
        )
        if not any(map(is_relevant, space.fits)):
            return cls(tables) if tables else None
        # An input in a copula depends on the scores of those before it, relevant or not.
        fits = [fit for fit in space.fits if space.copulas or is_relevant(fit)]
        return cls(tables, SampledFits.from_scores(fits, *map(space.to_normal, points)))

    @property
    def min_table_size(self) -> float:
        fits = self.fitted.fits if self.fitted else ()
        return min([table.size for table, _ in self.tables] + [fit.size for fit, _ in fits])

    def select_points(self, selection: Array | slice) -> SampledRows:
        tables = tuple((table, rows[:, selection]) for table, rows in self.tables)
        return SampledRows(tables, self.fitted and self.fitted.select_points(selection))

    def estimate_term(
        self, influence: Vector, confidence: float, denominator: Vector | None = None
    ) -> ErrorTerm:
        """For a statistic whose error is the mean of `influence` over the points.

        For a mean, `influence` is y - mean(y), times any importance weight. The interval is
        Student's, extended on its long side by Johnson's correction for skewness. For a ratio,
        `denominator` has the terms of its denominator, which a fit's alternatives change too.
        """
        std_error = below = above = 0.0
        for each in self._estimate_row_effects(influence / influence.size):
            if each.variance > 0:
                size, error = each.table.size, sqrt(each.variance)
                t = compute_t_critical(confidence, max(size - 1, 1))
                effects = each.effects / np.abs(each.effects).max()
                second, third = (float(each.table.probabilities @ effects**k) for k in (2, 3))
                shift = third / second**1.5 * (2 * t * t + 1) / (6 * sqrt(size))
                std_error = hypot(std_error, error)
                below = hypot(below, error * (t + max(-shift, 0)))
                above = hypot(above, error * (t + max(shift, 0)))
        term = ErrorTerm(std_error, below, above)
        if self.fitted is None:
            return term
        deviations = self.fitted.compute_deviations(influence / influence.size)
        if denominator is not None:
            shares = denominator / denominator.sum() - 1 / denominator.size
            deviations /= np.maximum(1 + self.fitted.compute_deviations(shares), _MIN_RATIO)
        return term + ErrorTerm.from_deviations(deviations, confidence)

    def estimate_log_variance_error(self, scores: Vector, weights: Vector) -> float:
        """Return the standard error of log Var y, from y's standard scores and relative weights.

        Few rows understate their kurtosis, so it is at least that of a gamma distribution with
        their skewness.
        """
        w, variance = weights / weights.sum(), 0.0
        means, squares = (self._estimate_row_effects(w * y) for y in (scores, scores**2 - 1))
        for mean, square in zip(means, squares, strict=True):
            dof, p = max(mean.table.size - 1, 1), mean.table.probabilities
            m2, m3 = (float(p @ mean.effects**k) for k in (2, 3))
            excess_kurtosis = 1.5 * m3**2 / m2**3 if m2**3 > 0 else 0.0
            share = min(dof * mean.variance / len(mean.table.columns), 1)  # Of Var y.
            variance += max(square.variance, share**2 * (2 + excess_kurtosis) / dof)
        if self.fitted:
            first, second = (self.fitted.compute_deviations(w * y) for y in (scores, scores**2 - 1))
            ratios = np.maximum(1 + second - first**2, _MIN_RATIO)
            variance += float(np.mean(np.log(ratios) ** 2))
        return sqrt(variance)

    def estimate_probability_term(
        self, probability: float, hits: Array, confidence: float, weights: Vector | None = None
    ) -> ErrorTerm:
        """For an event's estimated `probability`, from the mask `hits` and relative `weights`.

        Up to a `probability` of 0.5 the points outside the event may be omitted. The interval is
        Clopper and Pearson's at the effective number of rows, and allows for unobserved rows.
        """
        if probability > 0.5:
            term = self.estimate_probability_term(1 - probability, ~hits, confidence, weights)
            return ErrorTerm(term.std_error, term.above, term.below)
        masses = np.ones(np.count_nonzero(hits)) if weights is None else weights[hits]
        rows, term = self.select_points(hits), ErrorTerm(0.0, 0.0, 0.0)
        if rows.fitted and probability > 0 and masses.sum() > 0:
            term = rows.fitted.estimate_event_term(probability, masses / masses.sum(), confidence)
        elif rows.fitted:
            mass = _bound_unobserved_mass(hits.size or _ASSUMED_POINT_COUNT, confidence)
            term = rows.fitted.bound_unobserved_event(mass, confidence)
        return (
            term + rows._estimate_event_term(probability, masses, confidence)
            if self.tables
            else term
        )

    def estimate_quantile_term(
        self, y: Vector, level: float, confidence: float, weights: Vector | None = None
    ) -> ErrorTerm:
        """Invert the interval of the tail probability. A side beyond the data is infinite."""
        if level > 0.5:
            term = self.estimate_quantile_term(-y, 1 - level, confidence, weights)
            return ErrorTerm(term.std_error, term.above, term.below)
        order = np.argsort(y, kind="stable")
        y, rows = y[order], self.select_points(order)
        masses = np.full(y.size, 1 / y.size) if weights is None else weights[order] / weights.sum()
        centre = min(int(np.searchsorted(np.cumsum(masses), level)), y.size - 1)

        def is_limit(index: int, *, is_upper: bool) -> bool:
            count = int(np.searchsorted(y, y[index], "right" if is_upper else "left"))
            p, hits = min(float(masses[:count].sum()), 1.0), np.arange(y.size) < count
            term = rows.estimate_probability_term(p, hits, confidence, masses)
            return p - term.below > level if is_upper else p + term.above < level

        extents = []
        for end in (0, y.size - 1):
            # Bracket from the centre, because the few points of a far tail give a loose bound.
            inner = outer = centre
            while not (is_bounded := is_limit(outer, is_upper=end > 0)) and outer != end:
                inner, outer = outer, (outer + end + (end > 0)) // 2
            while is_bounded and abs(outer - inner) > 1:
                middle = (inner + outer) // 2
                is_outside = is_limit(middle, is_upper=end > 0)
                inner, outer = (inner, middle) if is_outside else (middle, outer)
            extents.append((abs(float(y[outer] - y[centre])), is_bounded))
        std_error = sum(extent for extent, _ in extents) / (2 * compute_z_critical(confidence))
        return ErrorTerm(std_error, *(extent if bounded else inf for extent, bounded in extents))

    def _estimate_event_term(self, p: float, masses: Vector, confidence: float) -> ErrorTerm:
        if not (p > 0 and masses.sum() > 0):
            size = self.min_table_size
            return ErrorTerm(1 / (size + 1), p, _bound_unobserved_mass(size, confidence))
        masses = masses / masses.sum()  # Relative to p, whose square may underflow.
        tables = self._estimate_row_effects(masses)
        # One more pair of hits in a common row, because a few hits may show none by chance.
        pseudo_pair = min(float(masses @ masses) ** 2, (1 - p) / p / self.min_table_size)
        variance = sum(each.variance for each in tables) + pseudo_pair
        hit_count = (1 - p) / variance
        term = ErrorTerm.from_estimate(estimate_probability(hit_count, hit_count / p, confidence))
        unobserved = hypot(*(_bound_unobserved_effect(each, p, confidence) for each in tables))
        return replace(term, std_error=p * sqrt(variance), above=max(term.above, unobserved))

    def _estimate_row_effects(self, terms: Vector) -> list[_RowEffects]:
        """For the statistic Σ `terms`. Omitting each point's square removes the noise's bias."""
        results = []
        for table, rows in self.tables:
            p, copy_count = table.probabilities, len(rows)
            sums = np.bincount(rows.ravel(), np.tile(terms, copy_count), p.size)
            effects = sums / p - copy_count * terms.sum()
            total = float(p @ effects**2)
            signal = max(total - float(((1 / p - 1)[rows] @ terms**2).sum()), 0.0)
            results.append(_RowEffects(table, effects, signal / max(table.size - 1, 1)))
        return results


def _bound_unobserved_mass(size: float, confidence: float) -> float:
    """Return the upper bound on the probability of an event that none of `size` rows shows."""
    return 1 - (1 - confidence) ** (1 / size)


def _bound_unobserved_effect(rows: _RowEffects, p: float, confidence: float) -> float:
    """Return the probability that values beyond the table's most critical row may add to `p`.

    The rows' conditional probabilities are extrapolated as a Pareto tail with Hill's index.
    """
    largest = np.sort(np.clip(p * (1 + rows.effects), 1e-6 * p, 1))[-_HILL_ROW_COUNT - 1 :]
    if largest.size <= _HILL_ROW_COUNT or largest[-1] == largest[0]:
        return 0.0
    index = _HILL_MARGIN * float(np.log(largest[1:] / largest[0]).mean())
    u = np.geomspace(1e-12, 1, 200)  # The fraction of the unobserved mass that is more critical.
    conditional = np.exp(np.minimum(np.log(largest[-1]) - index * np.log(u), 0))
    excess = float(np.trapezoid(conditional - p, u))
    return _bound_unobserved_mass(rows.table.size, confidence) * excess
