"""Q-Q plots, fitted densities and rank scatter plots."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.results import Figure
from numeth_cli.studies.common.figures import create_panels, sample_rows
from numeth_cli.studies.dist_fit.analysis import ColumnAnalysis

_MAX_FAMILIES_SHOWN, _MAX_PAIRS_SHOWN, _MAX_POINTS_SHOWN = 3, 6, 300


def build_fit_figure(name: str, analysis: ColumnAnalysis, confidence: float, index: int) -> Figure:
    caption = (
        f"A good family follows the diagonal. The band is the {100 * confidence:g}% interval of "
        "the population's quantiles. Censored values are not drawn."
    )
    draw = partial(_plot_fits, name, analysis, confidence)
    suffix = f"-{index + 1}" if index else ""
    return Figure(f"qq{suffix}", f"Q-Q plot and density of {name}", draw, caption, (9, 3.8))


def build_copula_figure(names: Sequence[str], rows: Matrix) -> Figure:
    caption = "Ranks as fractions. A crowded corner shows tail dependence."
    size = (9, 3.2 if len(names) < 4 else 6)
    return Figure("ranks", "Dependence", partial(_plot_ranks, names, rows), caption, size)


def _compute_plotting_positions(sample: CensoredSample) -> tuple[Vector, Vector]:
    """Return the sorted exact values, and the Kaplan-Meier estimate of F midway through each."""
    order = np.lexsort((sample.sides, sample.values))
    values, sides = sample.values[order], sample.sides[order]
    is_reversed = (sides < 0).sum() > (sides > 0).sum()  # Left censoring is right censoring of -x.
    step = -1 if is_reversed else 1
    is_event = sides[::step] != step
    survival = np.cumprod(1 - is_event / np.arange(sides.size, 0, -1))
    midpoints = (survival + np.append(1, survival[:-1]))[::step] / 2
    return values[sides == 0], (midpoints if is_reversed else 1 - midpoints)[sides == 0]


def _plot_fits(name: str, analysis: ColumnAnalysis, confidence: float, figure: Any) -> None:
    values, positions = _compute_plotting_positions(analysis.sample)
    scores = scipy.special.ndtri(positions)
    shown = np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MAX_POINTS_SHOWN))
    shown = np.unique(shown.clip(0, values.size - 1))
    quantile_axes, density_axes = figure.subplots(1, 2)
    is_discrete = analysis.best.fit.family.is_discrete
    margin = 0.1 * np.ptp(values)
    x = np.linspace(values[0] - margin, values[-1] + margin, 200)
    x = np.unique(np.rint(x)) if is_discrete else x
    bins = np.append(x, x[-1] + 1) - 0.5 if is_discrete else int(2 * min(values.size, 8000) ** 0.34)
    counts, edges = np.histogram(values, bins)
    density_axes.stairs(
        counts / analysis.sample.size / np.diff(edges), edges, fill=True, color="0.85"
    )
    for each in analysis.fits[:_MAX_FAMILIES_SHOWN]:
        family = each.fit.family
        distribution = family.build_distribution(each.fit.maximum.theta)
        quantiles = distribution.from_normal(scores[shown])
        quantile_axes.plot(values[shown], quantiles, "o", ms=3, label=family.name)
        density_axes.plot(x, np.exp(distribution.log_pdf(x)))
    grid = np.linspace(scores[0], scores[-1], 15)
    limits = analysis.compute_quantile_limits(grid, [(1 - confidence) / 2, (1 + confidence) / 2])
    best = analysis.best.fit
    centres = best.family.build_distribution(best.maximum.theta).from_normal(grid)
    quantile_axes.fill_between(centres, *limits, color="0.9", zorder=0)
    quantile_axes.plot(values[[0, -1]], values[[0, -1]], color="grey", lw=1, zorder=1)
    quantile_axes.set(xlabel=f"measured {name}", ylabel="fitted quantile")
    quantile_axes.legend()
    density_axes.set(xlabel=name, ylabel="probability" + " density" * (not is_discrete))


def _plot_ranks(names: Sequence[str], rows: Matrix, figure: Any) -> None:
    ranks = scipy.stats.rankdata(rows, axis=0)[sample_rows(len(rows))] / (len(rows) + 1)
    pairs = [*combinations(range(len(names)), 2)][:_MAX_PAIRS_SHOWN]
    for axes, (i, j) in zip(create_panels(figure, len(pairs), 3), pairs, strict=True):
        axes.plot(ranks[:, i], ranks[:, j], "o", ms=3 if len(rows) < 200 else 1.5)
        axes.set(xlabel=f"rank of {names[i]}", ylabel=f"rank of {names[j]}")
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1)
