"""Figures of a fitted surface, its residuals, and the choice of its size."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import format_level
from numeth_cli.algorithms.designs.region import Region
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.results import Figure
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.figures import (
    build_residual_figure,
    create_panels,
    label_axis,
    sample_rows,
)
from numeth_cli.studies.rsm_fit.analysis import ResponseAnalysis
from numeth_cli.studies.rsm_fit.slices import Slice, select_slice, to_masked_grid

GRID_SIZE = 41
MAX_PLOTTED_FACTORS = 4
_OTHER_FACTORS_NOTE = " The other factors are at their means, or their first level."


def iter_figures(
    analysis: ResponseAnalysis, region: Region, confidence: float, suffix: str
) -> Iterator[Figure]:
    name, runs, transformed = analysis.response, analysis.runs, analysis.transformed
    yield from (_iter_mixture_figures if runs.mixture else _iter_surface_figures)(
        analysis, region, confidence, suffix
    )
    if analysis.fit.polynomial.dof:
        residuals = analysis.fit.residuals
        fitted = transformed.values - residuals
        yield build_residual_figure(transformed.label, fitted, residuals, runs.rows, suffix)
    if analysis.selection:
        title = f"Cross-validated error of {name}"
        yield Figure(
            f"selection{suffix}", title, partial(_plot_selection_errors, analysis), size=(6, 3.2)
        )
    if analysis.degree_comparisons:
        title = f"Error of {name} against degree and rows"
        yield Figure(
            f"comparison{suffix}", title, partial(_plot_basis_comparison, analysis), size=(9, 3.6)
        )


def _iter_surface_figures(
    analysis: ResponseAnalysis, region: Region, confidence: float, suffix: str
) -> Iterator[Figure]:
    name, runs = analysis.response, analysis.runs
    ranked = rank_factors_by_influence(analysis)[:MAX_PLOTTED_FACTORS]
    note = _OTHER_FACTORS_NOTE * (len(runs.factors) > 2)
    pairs = list(combinations(sorted(ranked), 2))
    if pairs:
        draw = partial(_plot_surface, analysis, runs, (min(ranked[:2]), max(ranked[:2])))
        caption = "Dots are runs, and a star is the stationary point." + note
        yield Figure(f"surface{suffix}", f"Surface of {name}", draw, caption, (9, 4))
    elif ranked:
        draw = partial(_plot_fitted_curve, analysis, runs, ranked[0], confidence)
        caption = f"The band is the {confidence:.0%} interval of the mean response."
        yield Figure(f"surface{suffix}", f"Fit of {name}", draw, caption)
    if len(pairs) > 1:
        draw = partial(_plot_contour_grid, analysis, runs, pairs)
        size = (9, len(pairs) * 0.85 + 0.3)
        yield Figure(f"contours{suffix}", f"Contours of {name}", draw, note.strip(), size)


def _iter_mixture_figures(
    analysis: ResponseAnalysis, region: Region, confidence: float, suffix: str
) -> Iterator[Figure]:
    name, runs = analysis.response, analysis.runs
    assert runs.mixture is not None
    anchor, components = _create_mean_points(runs, 1)[0], runs.mixture.columns
    ranked = [*dict.fromkeys([*rank_factors_by_influence(analysis), *components])]
    triples = combinations(sorted([j for j in ranked if j in components][:MAX_PLOTTED_FACTORS]), 3)
    sections = [Slice(region, triple, anchor) for triple in triples]
    if not sections and (section := select_slice(region, ranked, anchor)):
        sections = [section]
    caption = "Dots are runs." + _OTHER_FACTORS_NOTE * (len(runs.factors) > 3)
    draw = partial(_plot_mixture_sections, analysis, sections, confidence)
    size = (9.0, 7.0) if len(sections) > 1 else (6.5, 4.8)
    yield Figure(f"surface{suffix}", f"Surface of {name}", draw, caption, size)


def _plot_mixture_sections(
    analysis: ResponseAnalysis, sections: list[Slice], confidence: float, figure: Any
) -> None:
    polynomial, runs = analysis.fit.polynomial, analysis.runs
    rows, style = (
        sample_rows(len(runs.x)),
        {"ms": 4, "color": "white", "mec": "black", "clip_on": False},
    )
    for section, axes in zip(sections, create_panels(figure, len(sections), 2), strict=True):
        x, is_allowed = section.build_grid()
        coordinates, points = section.locate_points(x), section.locate_points(runs.x[rows])
        if len(section.columns) == 1:
            band = polynomial.predict_interval(x[is_allowed], confidence, of_mean=True)
            axes.plot(coordinates[0, is_allowed], band.value)
            axes.fill_between(coordinates[0, is_allowed], band.low, band.high, alpha=0.2, lw=0)
            axes.plot(points[0], runs.responses[analysis.response][rows], "o", **style)
            axes.set_ylabel(analysis.response)
        else:
            z = to_masked_grid(polynomial.predict(x), is_allowed)
            contour_set = axes.contourf(*coordinates.reshape(2, *z.shape), z, levels=12)
            figure.colorbar(contour_set, ax=axes, label=analysis.response, shrink=0.8)
            axes.plot(*points, "o", **style)
        section.draw_frame(axes)


def rank_factors_by_influence(analysis: ResponseAnalysis) -> list[int]:
    """The numeric factors in the polynomial, the most influential first."""
    basis = analysis.fit.polynomial.basis
    weights = analysis.fit.polynomial.coefficients**2 @ (np.array(basis.terms) > 0)
    influences = {
        v.factor: w for v, w in zip(basis.variables, weights, strict=True) if v.level is None
    }
    used_factors = {
        v.factor for term in basis.terms for v, p in zip(basis.variables, term, strict=True) if p
    }
    return sorted(used_factors & influences.keys(), key=lambda j: -influences[j])


def _create_mean_points(runs: Experiment, count: int) -> Matrix:
    means = [
        0.0 if factor.categorical else factor.to_natural(factor.to_coded(column).mean())
        for factor, column in zip(runs.factors, runs.x.T, strict=True)
    ]
    return np.tile(np.array(means), (count, 1))


def _create_factor_grid(runs: Experiment, j: int, count: int) -> Vector:
    coded = runs.factors[j].to_coded(runs.x[:, j])
    return runs.factors[j].to_natural(np.linspace(min(coded.min(), -1), max(coded.max(), 1), count))


def _evaluate_slice(
    analysis: ResponseAnalysis, runs: Experiment, pair: tuple[int, int]
) -> tuple[Matrix, ...]:
    a, b = np.meshgrid(*(_create_factor_grid(runs, j, GRID_SIZE) for j in pair))
    x = _create_mean_points(runs, a.size)
    x[:, pair] = np.column_stack([a.ravel(), b.ravel()])
    return a, b, analysis.fit.polynomial.predict(x).reshape(a.shape)


def _plot_contour(
    analysis: ResponseAnalysis, runs: Experiment, pair: tuple[int, int], axes: Any
) -> None:
    contour_set = axes.contourf(*_evaluate_slice(analysis, runs, pair), levels=12)
    axes.figure.colorbar(contour_set, ax=axes, label=analysis.response)
    if len(runs.x) <= 300:
        axes.plot(
            *runs.x[:, pair].T, "o", ms=3.5, color="white", mec="black", mew=0.6, clip_on=False
        )
    if analysis.stationary and analysis.stationary[1].is_inside_data:
        axes.plot(*analysis.stationary[0].x[list(pair)], "*", ms=12, color="crimson", mec="white")
    for axis_name, j in zip("xy", pair, strict=True):
        label_axis(axes, axis_name, runs.factors[j])
    axes.grid(False)


def _plot_surface(
    analysis: ResponseAnalysis, runs: Experiment, pair: tuple[int, int], figure: Any
) -> None:
    a, b, z = _evaluate_slice(analysis, runs, pair)
    first, second = (runs.factors[j] for j in pair)
    surface_axes = figure.add_subplot(1, 2, 1, projection="3d")
    surface_axes.plot_surface(
        first.apply_scale(a), second.apply_scale(b), z, cmap="viridis", rcount=20, ccount=20
    )
    surface_axes.set(xlabel=first.symbol, ylabel=second.symbol)
    surface_axes.set_title(analysis.response)  # a z label would touch the next panel's y label
    surface_axes.locator_params(nbins=4)
    surface_axes.set_box_aspect(None, zoom=0.88)
    _plot_contour(analysis, runs, pair, figure.add_subplot(1, 2, 2))


def _plot_contour_grid(
    analysis: ResponseAnalysis, runs: Experiment, pairs: list[tuple[int, int]], figure: Any
) -> None:
    for pair, axes in zip(pairs, create_panels(figure, len(pairs), 3), strict=True):
        _plot_contour(analysis, runs, pair, axes)


def _plot_fitted_curve(
    analysis: ResponseAnalysis, runs: Experiment, j: int, confidence: float, figure: Any
) -> None:
    axes, x, rows = figure.subplots(), _create_mean_points(runs, 300), sample_rows(len(runs.x))
    x[:, j] = _create_factor_grid(runs, j, len(x))
    k = next((k for k, factor in enumerate(runs.factors) if factor.categorical), None)
    for index, level in enumerate(("fit",) if k is None else runs.factors[k].levels[:8]):
        level_rows = rows
        if k is not None:
            x[:, k], level_rows = index, rows[runs.x[rows, k] == index]
        band = analysis.fit.polynomial.predict_interval(x, confidence, of_mean=True)
        (line,) = axes.plot(x[:, j], band.value, label=format_level(level))
        axes.fill_between(x[:, j], band.low, band.high, color=line.get_color(), alpha=0.2, lw=0)
        y = runs.responses[analysis.response][level_rows]
        axes.plot(runs.x[level_rows, j], y, "o", ms=3.5, color=line.get_color(), alpha=0.7)
    label_axis(axes, "x", runs.factors[j])
    axes.set_ylabel(analysis.response)
    if k is not None:
        axes.legend(title=runs.factors[k].name)


def _plot_selection_errors(analysis: ResponseAnalysis, figure: Any) -> None:
    selection, axes = analysis.selection, figure.subplots()
    assert selection is not None
    axes.plot(selection.sizes, selection.errors, "o-", ms=3)
    axes.axvline(selection.sizes[selection.selected_index], color="grey", ls="--", label="chosen")
    axes.set(xlabel=selection.size_kind, ylabel="RMSE on held-out rows")
    axes.set_yscale("log" if min(selection.errors) > 0 else "linear")
    axes.locator_params(axis="x", integer=True)
    axes.legend()


def _plot_basis_comparison(analysis: ResponseAnalysis, figure: Any) -> None:
    left, right = figure.subplots(1, 2)
    for axes, x_field, table in (
        (left, "degree", analysis.degree_comparisons),
        (right, "rows", analysis.row_comparisons),
    ):
        x = [getattr(row, x_field) for row in table]
        for kind, color in (("polynomial", "C0"), ("fourier", "C1")):
            label, fit_errors = kind.capitalize(), [getattr(row, kind) for row in table]
            held_out_rmse = [fit_error.cross_validated_rmse for fit_error in fit_errors]
            axes.plot(x, held_out_rmse, "o-", color=color, label=f"{label}, new rows")
            axes.plot(
                x, [q.rmse for q in fit_errors], ":", color=color, label=f"{label}, fitted rows"
            )
        scale = "log" if analysis.fit.total_sum_of_squares else "linear"
        axes.set(xlabel=x_field, ylabel="RMSE", yscale=scale)
    left.locator_params(axis="x", integer=True)
    left.legend()
    if analysis.row_comparisons[-1].rows > 20 * analysis.row_comparisons[0].rows:
        right.set_xscale("log")
