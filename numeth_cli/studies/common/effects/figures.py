"""Main-effect, interaction and half-normal plots."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from numeth_cli.algorithms.regression.anova import Anova
from numeth_cli.algorithms.regression.lenth import LenthResult
from numeth_cli.arrays import Array
from numeth_cli.results import Figure
from numeth_cli.studies.common.data_source import Experiment
from numeth_cli.studies.common.figures import build_residual_figure, create_panels

MAX_FACTORS = 12
MAX_PAIRS = 6
MAX_LINES = 8
MAX_LABELS = 10


def build_figures(
    name: str,
    anova: Anova,
    fields: dict[str, Any],
    screening: LenthResult | None,
    runs: Experiment,
    suffix: str,
) -> Iterator[Figure]:
    names = [factor.name for factor in runs.factors]
    sums_of_squares = {term: row["sum_of_squares"] for term, row in fields["anova"].items()}
    plotted_factors = sorted(
        sorted(names, key=lambda n: -sums_of_squares[n])[:MAX_FACTORS], key=names.index
    )
    center_levels = {
        name: np.bincount(coding.index, ~anova.layout.is_center_point) == 0
        for name, coding in zip(names, anova.layout.codings, strict=True)
    }
    center_caption = " A square is the centre points' mean: its curvature belongs to no one factor."
    yield Figure(
        f"main-effects{suffix}",
        f"Main effects on {name}",
        partial(_plot_main_effects, name, fields, {n: center_levels[n] for n in plotted_factors}),
        "Each level's mean, adjusted for the other factors. The dashed line is the grand mean."
        + center_caption * bool(anova.layout.is_center_point.any()),
        (min(9, 2.5 + 2 * len(plotted_factors)), 0.4 + 2.4 * -(-len(plotted_factors) // 4)),
    )
    fitted = {
        term.factors: sums_of_squares[term.name]
        for term in anova.layout.terms
        if len(term.factors) == 2
    }
    pairs = sorted(fitted, key=lambda pair: -fitted[pair])[:MAX_PAIRS]
    if len(names) == 2 and not pairs:
        pairs = [(0, 1)]
    if pairs:
        yield Figure(
            f"interactions{suffix}",
            f"The largest interactions on {name}",
            partial(_plot_interactions, name, anova, runs, pairs),
            "Means adjusted for the other factors. Lines are parallel if two do not interact.",
            (min(9, 2.5 + 3 * len(pairs)), 0.4 + 2.7 * -(-len(pairs) // 3)),
        )
    effects = screening.effects if screening else fields["effects"]
    if len(effects) >= 3 and not runs.groupings:  # A split plot's effects differ in variance.
        margins = screening if fields["judged_by"] != "size" else None
        draw = partial(_plot_half_normal, effects, fields["active"], margins)
        title = f"Half-normal plot of the effects on {name}"
        caption = "Inactive effects lie on a straight line from the origin."
        yield Figure(f"half-normal{suffix}", title, draw, caption, (6.5, 4.2))
    for index, (source, result) in enumerate(fields.get("lenth_by_stratum", {}).items(), start=1):
        draw = partial(_plot_half_normal, result.effects, result.active, result)
        title = f"Half-normal plot of the effects on {name}, in the {source} stratum"
        yield Figure(f"half-normal-stratum-{index}{suffix}", title, draw, size=(6.5, 4.2))
    if anova.dof and not anova.is_exact_fit:
        yield build_residual_figure(name, anova.fitted, anova.residuals, runs.rows, suffix)


def _format_tick(level: float | str) -> str:
    return level if isinstance(level, str) else f"{level:.4g}"


def _set_level_ticks(axes: Any, levels: list[float | str]) -> None:
    stride, labels = -(-len(levels) // 6), [_format_tick(level) for level in levels]
    needs_rotation = sum(map(len, labels[::stride])) > 20
    axes.set_xticks(range(0, len(levels), stride), labels[::stride], rotation=35 * needs_rotation)
    axes.set_xlim(-0.4, len(levels) - 0.6)


def _plot_main_effects(
    name: str, fields: dict[str, Any], factors: dict[str, Array], figure: Any
) -> None:
    """`factors` maps each name to the mask of its levels that only centre points have."""
    panels = create_panels(figure, len(factors), 4, sharey=True)
    is_tested = fields["judged_by"] != "size"
    for i, (factor, axes) in enumerate(zip(factors, panels, strict=True)):
        levels = fields["main_effects"][factor]
        means = [level["adjusted_mean"] for level in levels]
        errors = np.nan_to_num([mean.half_width for mean in means]) * is_tested
        axes.axhline(fields["mean"], color="grey", ls="--", lw=1)
        values, is_center = np.array([mean.value for mean in means]), factors[factor]
        for mask, style in ((~is_center, "o-"), (is_center, "s")):
            if mask.any():
                x = np.flatnonzero(mask)
                axes.errorbar(x, values[x], errors[x], fmt=style, capsize=3 * errors.any())
        _set_level_ticks(axes, [level["level"] for level in levels])
        axes.set(xlabel=factor, ylabel=f"mean {name}" * (i % 4 == 0))


def _plot_interactions(
    name: str, anova: Anova, runs: Experiment, pairs: Sequence[tuple[int, ...]], figure: Any
) -> None:
    codings = anova.layout.codings
    panels = create_panels(figure, len(pairs), 3, sharey=True)
    for i, (pair, axes) in enumerate(zip(pairs, panels, strict=True)):
        j, k = sorted(pair, key=lambda j: -len(codings[j].levels))
        factor, trace, means = runs.factors[j], runs.factors[k], anova.estimate_cell_means(k, j)
        for level, row in list(zip(codings[k].levels, means, strict=True))[:MAX_LINES]:
            x = np.flatnonzero(np.isfinite(row))
            axes.plot(x, row[x], "o-", label=_format_tick(trace.decode_value(level)))
        _set_level_ticks(axes, [factor.decode_value(level) for level in codings[j].levels])
        axes.set(xlabel=factor.name, ylabel=f"mean {name}" * (i % 3 == 0))
        axes.legend(title=trace.name, fontsize="small", title_fontsize="small")


def _plot_half_normal(
    effects: dict[str, float], active: list[str], screening: LenthResult | None, figure: Any
) -> None:
    axes, names = figure.subplots(), sorted(effects, key=lambda name: abs(effects[name]))
    sizes = np.abs([effects[name] for name in names])
    scores = ndtri(0.5 + 0.5 * (np.arange(len(names)) + 0.5) / len(names))
    axes.plot(scores, sizes, "o")
    label_y, arrow_style = 0.0, {"arrowstyle": "-", "lw": 0.5, "color": "grey"}
    for name, score, size in list(zip(names, scores, sizes, strict=True))[-MAX_LABELS:]:
        if name in active and size > 1e-10 * sizes[-1]:
            label_y = max(size + 0.02 * sizes[-1], label_y + 0.055 * sizes[-1])  # Avoids overlap.
            is_left = score > 0.016 * len(name) * scores[-1] + 0.1  # the label has room there
            position = (score + (-0.06 if is_left else 0.06) * scores[-1], label_y)
            arrow = arrow_style | {"relpos": (float(is_left), 0.5)}
            alignment = "right" if is_left else "left"
            axes.annotate(
                name, (score, size), position, ha=alignment, va="center", arrowprops=arrow
            )
    if screening:
        axes.plot(
            [0, scores[-1]], [0, scores[-1] * screening.pse], color="grey", lw=1, label="noise"
        )
        axes.axhline(screening.margin, color="C1", ls="--", lw=1, label="Lenth's margin")
        axes.axhline(
            screening.simultaneous_margin, color="C1", ls=":", lw=1, label="simultaneous margin"
        )
        axes.legend(loc="upper left")
    top = 1.06 * max(label_y, sizes[-1], screening.simultaneous_margin if screening else 0) or 1
    axes.set(xlabel="half-normal quantile", ylabel="absolute effect", xlim=(0, None), ylim=(0, top))
