"""D-optimal designs: constrained, for mixtures, as split plots, and added to earlier runs."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, floor, log10

import numpy as np

from numeth_cli.algorithms.designs import optimal, split_plot
from numeth_cli.algorithms.designs.factors import to_coded_runs
from numeth_cli.algorithms.designs.region import Region
from numeth_cli.algorithms.regression.least_squares import build_indicators, find_aliases
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.arrays import Array, Indices, Matrix
from numeth_cli.errors import SpecError
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.augmentation import TabulatedRuns
from numeth_cli.studies.common.designs.points import DesignMatrix, decode_level_indices
from numeth_cli.studies.common.terms import list_terms_up_to_degree, parse_terms

CANDIDATE_LEVEL_COUNT = 201
"""An optimal design sets each range to one of this many evenly spaced values."""
MAX_OPTIMAL_TERMS = 300
MAX_OPTIMAL_RUNS = 2000
SPARE_RUN_COUNT, SPARE_PLOT_COUNT = 5, 3
_MAX_HARD_SETTINGS, _MAX_SPLIT_PLOT_ENTRIES = 100, 5_000_000
_MIN_COMPONENT_STEPS = 20


class _Lattice:
    """The candidate settings, by index. A mixture's widest component makes up the total."""

    def __init__(self, region: Region) -> None:
        self.region = _set_component_step(region)
        factors, mixture = self.region.factors, region.mixture
        components = mixture.columns if mixture else ()
        self._slack = max(components, key=lambda j: factors[j].half_range, default=None)
        self._free = [j for j in range(len(factors)) if j != self._slack]
        counts = [
            round((f.high - f.low) / (f.step or 1)) + 1
            if j in components
            else CANDIDATE_LEVEL_COUNT
            for j, f in enumerate(factors)
        ]
        self._settings = [np.sort(factors[j].list_settings(counts[j])) for j in self._free]
        self.counts = [len(values) for values in self._settings]

    def decode(self, indices: Indices) -> Matrix:
        x, mixture = decode_level_indices(self._settings, indices), self.region.mixture
        if mixture and self._slack is not None:
            x = np.insert(x, self._slack, 0, axis=1)
            remainder = mixture.total - x[:, mixture.columns].sum(axis=1)
            x[:, self._slack] = self.region.factors[self._slack].round_settings(remainder)
        return x

    def is_feasible(self, indices: Indices) -> Array:
        return self.region.contains(self.decode(indices))

    def build_pool(self, degree: int, rng: np.random.Generator) -> Indices:
        """For a mixture: extreme vertices, their averages in twos and threes, and random blends."""
        region = self.region
        if region.mixture is None:
            return optimal.build_candidate_pool(self.counts, degree, self.is_feasible, rng)
        directions = rng.uniform(-1e3, 1e3, (optimal.POOL_SIZE, len(region.factors)))
        vertices = np.unique(region.decode(directions)[0].round(9), axis=0)
        averages = [
            rng.choice(vertices, (n, optimal.POOL_SIZE // n)).mean(axis=0) for n in (1, 2, 3)
        ]
        x = region.decode(np.vstack(averages))[1]
        if not (is_allowed := region.contains(x)).all():
            x = np.vstack([x[is_allowed], region.sample_points(rng, x[:1])[1][: optimal.POOL_SIZE]])
        midpoints = ((values[1:] + values[:-1]) / 2 for values in self._settings)
        indices = [np.searchsorted(m, x[:, j]) for m, j in zip(midpoints, self._free, strict=True)]
        pool = np.unique(np.column_stack(indices), axis=0)
        return pool[self.is_feasible(pool)]


def _set_component_step(region: Region) -> Region:
    """Give continuous components the coarsest round step that reaches their bounds."""
    mixture, factors = region.mixture, region.factors
    if mixture is None or not factors[mixture.columns[0]].continuous:
        return region
    low, high = mixture.get_bounds(factors)
    spans, decade = (
        np.append(high - low, mixture.total - low.sum()),
        10.0 ** floor(log10(mixture.total)),
    )
    for step in decade * np.array([5e-3, 1e-3, 5e-4, 1e-4, 1e-5]):
        counts = spans / step
        if counts.min() >= _MIN_COMPONENT_STEPS and np.abs(counts - counts.round()).max() < 1e-6:
            break
    else:
        step = spans[-1] / ceil(spans[-1] / step)
    stepped = (
        replace(f, step=step, high=f.low + step * floor((f.high - f.low) / step + 1e-6))
        if j in mixture.columns
        else f
        for j, f in enumerate(factors)
    )
    return replace(region, factors=tuple(stepped))


def build_d_optimal(
    spec: specs.DOptimal,
    region: Region,
    earlier: TabulatedRuns | None,
    hard_columns: Sequence[int],
    rng: np.random.Generator,
    max_points: float,
) -> DesignMatrix:
    lattice, basis = _Lattice(region), _build_model_basis(spec, region)
    earlier_rows = _build_earlier_rows(spec, basis, earlier)
    block_count = earlier_rows.shape[1] - len(basis.terms)

    def build_rows(x: Matrix) -> Matrix:
        rows = basis.evaluate_columns(x).T
        return np.hstack([rows, np.zeros((len(x), block_count))]) if block_count else rows

    pool = lattice.build_pool(basis.degree, rng)
    if not len(pool):
        raise SpecError(
            "no setting was found that meets them all: loosen them, or narrow the inputs' bounds; "
            "for a constant sum, use `mixture`",
            key="design.constraints",
        )
    if aliases := find_aliases(np.vstack([build_rows(lattice.decode(pool)), earlier_rows])):
        names = ", ".join([*basis.names, *["blocks"] * block_count][j] for j in list(aliases)[:8])
        message = f"at the feasible settings, these terms are aliased with the others: {names}"
        raise SpecError(f"{message}: list `terms` without them", key="design")
    known_count = int(np.linalg.matrix_rank(earlier_rows)) if len(earlier_rows) else 0
    block_dof = spec.blocks - 1 if spec.replicates == 1 else 0
    min_runs = max(earlier_rows.shape[1] - known_count + block_dof, 1)
    runs = spec.runs or int(np.clip(max_points, min_runs, min_runs + SPARE_RUN_COUNT))
    if not min_runs <= runs <= MAX_OPTIMAL_RUNS:
        suffix = " that the earlier runs leave open" * bool(
            earlier
        ) + ", counting the blocks" * bool(block_dof)
        message = f"the model has {min_runs} terms{suffix}: give that many runs or more"
        raise SpecError(f"{message}, up to {MAX_OPTIMAL_RUNS}", key="design.runs")
    if not hard_columns:
        selected = optimal.build_d_optimal(
            runs,
            lattice.counts,
            pool,
            lambda indices: build_rows(lattice.decode(indices)),
            lattice.is_feasible,
            rng,
            earlier_rows.T @ earlier_rows,
        )
        return DesignMatrix(lattice.decode(selected), terms=basis.terms)
    plot_sizes = _plan_plot_sizes(spec, basis, hard_columns, runs)
    x, is_feasible = _cross_settings(
        lattice, lattice.decode(pool), hard_columns, len(basis.terms), rng
    )
    rows = build_rows(x.reshape(-1, x.shape[2])).reshape(*x.shape[:2], -1)
    information = np.zeros((rows.shape[2], rows.shape[2]))
    if earlier:
        plots = np.arange(len(earlier.x)) if earlier.whole_plots is None else earlier.whole_plots
        for plot in np.unique(plots):
            information += split_plot.compute_plot_information(earlier_rows[plots == plot])
    hard, easy = split_plot.build_d_optimal_split_plot(
        rows, is_feasible, plot_sizes, information, rng
    )
    if find_aliases(np.vstack([rows[hard, easy], earlier_rows])):
        raise SpecError(
            "are too few to estimate every term: add whole plots or `runs`", "design.whole_plots"
        )
    whole_plots = np.repeat(np.arange(len(plot_sizes)), plot_sizes)
    return DesignMatrix(x[hard, easy], terms=basis.terms, whole_plots=whole_plots)


def _build_earlier_rows(
    spec: specs.DOptimal, basis: PolynomialBasis, earlier: TabulatedRuns | None
) -> Matrix:
    """Return the earlier runs' model rows, with a column for each block without new runs."""
    if earlier is None:
        return np.empty((0, len(basis.terms)))
    indicators = build_indicators(earlier.blocks.astype(float))
    return np.vstack(
        [basis.evaluate_columns(earlier.x), indicators if spec.new_block else indicators[:-1]]
    ).T


def _plan_plot_sizes(
    spec: specs.DOptimal, basis: PolynomialBasis, hard_columns: Sequence[int], runs: int
) -> Indices:
    """By default, both strata get spare degrees of freedom and the plots are of equal size."""
    is_easy = np.array([variable.factor not in hard_columns for variable in basis.variables])
    easy_term_count = int(np.count_nonzero(np.array(basis.terms) @ is_easy))
    plot_count = spec.whole_plots or len(basis.terms) - easy_term_count + SPARE_PLOT_COUNT
    if spec.runs is None:
        runs = plot_count * ceil(
            max(runs, plot_count + easy_term_count + SPARE_PLOT_COUNT) / plot_count
        )
    if plot_count >= runs:
        raise SpecError(f"{plot_count} whole plots need more than {runs} runs", "design.runs")
    return np.bincount(np.arange(runs) % plot_count)


def _cross_settings(
    lattice: _Lattice,
    pool: Matrix,
    hard_columns: Sequence[int],
    term_count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Pair the pool's hard settings with its easy ones: (hard, easy, k), and their feasibility."""
    region = lattice.region
    is_hard = np.isin(np.arange(len(region.factors)), hard_columns)
    if region.mixture and len(set(is_hard[list(region.mixture.columns)])) > 1:
        raise SpecError(
            "must name all the components of the mixture, or none", "design.hard_to_change"
        )
    coded = to_coded_runs(region.factors, pool)

    def select_settings(mask: Array, limit: int) -> Matrix:
        """Prefer settings at the bounds and the centre."""
        rows = rng.permutation(np.unique(pool[:, mask], axis=0, return_index=True)[1])
        off_grid_counts = np.sum(np.abs(coded - coded.round())[rows][:, mask] > 0.01, axis=1)
        return pool[rows[np.argsort(off_grid_counts, kind="stable")[:limit]]]

    hard = select_settings(is_hard, _MAX_HARD_SETTINGS)
    easy = select_settings(~is_hard, _MAX_SPLIT_PLOT_ENTRIES // (len(hard) * term_count))
    x = np.where(is_hard, hard[:, None], easy)
    is_feasible = region.contains(x.reshape(-1, len(is_hard))).reshape(x.shape[:2])
    return x[is_feasible.any(axis=1)], is_feasible[is_feasible.any(axis=1)]


def _build_model_basis(spec: specs.DOptimal, region: Region) -> PolynomialBasis:
    factors, mixture = region.factors, region.mixture
    corners = np.array([[factor.low, factor.high] for factor in factors]).T
    basis = PolynomialBasis.from_points(factors, (), corners, mixture)
    if spec.terms is None:
        counts = [
            len(factors[v.factor].list_settings(CANDIDATE_LEVEL_COUNT)) for v in basis.variables
        ]
        terms = list_terms_up_to_degree(factors, spec.degree or 2, "design.degree", mixture)
        terms = [term for term in terms if all(np.less(term, counts))]
    elif spec.degree is None:
        terms = parse_terms(spec.terms, factors, "design.terms", mixture)
    else:
        raise SpecError("give `degree` or `terms`, not both", key="design.degree")
    if len(terms) > MAX_OPTIMAL_TERMS:
        message = f"the model has {len(terms)} terms, and the limit is {MAX_OPTIMAL_TERMS}"
        raise SpecError(f"{message}: lower `degree`, or list `terms`", key="design")
    return basis.with_terms(terms)
