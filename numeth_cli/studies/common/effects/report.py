"""The headline and tables of an analysis of effects."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from numeth_cli.results import Table, format_interval
from numeth_cli.studies.common.effects.spec import AnalysisOptions
from numeth_cli.studies.common.groups import build_variance_table
from numeth_cli.text_format import join_words

MAX_LISTED_EFFECTS = 8


def format_headline(name: str, fields: dict[str, Any]) -> str:
    text = _describe_active_effects(name, fields)
    variances = fields.get("variance_components", {})
    if isfinite(total := sum(v.value for v in variances.values())) and total:
        shares = (f"{source} {v.value / total:.0%}" for source, v in variances.items())
        text += f" The noise variance divides into {join_words(shares)}."
    if untested := fields.get("untested"):
        text += (
            f" No error term is left to test {join_words(untested, limit=MAX_LISTED_EFFECTS)}: "
            "that needs more whole plots or nested units, or fewer `interactions`."
        )
    return text


def _describe_active_effects(name: str, fields: dict[str, Any]) -> str:
    if not fields["total"]["sum_of_squares"]:
        return f"{name} is the same in every run."
    sizes = (fields["lenth"] or {}).get("effects", {}) | fields["effects"]
    active = fields["active"]
    for term, estimate in fields["effect_estimates"].items():
        if fields["anova"][term]["dof"] > 1 and estimate.low < 0 < estimate.high:
            del sizes[term]  # Only its curvature can be active.
    # A purely quadratic factor has a linear effect of zero, up to round-off.
    zero_threshold = 1e-12 * max(map(abs, sizes.values()), default=0)
    effect_labels = [
        f"{t} ({sizes[t]:+.4g})" if abs(sizes.get(t, 0)) > zero_threshold else t for t in active
    ]
    listed_text = join_words(effect_labels, limit=MAX_LISTED_EFFECTS)
    if fields["judged_by"] == "size":
        text = f"The largest effects on {name}: {listed_text or 'none'}."
        if (fraction := 1 - fields["r2"]) > 0.001:
            text += f" The terms fitted leave {fraction:.1%} of its variation unexplained."
        return text
    test = "Lenth's method" if fields["judged_by"] == "lenth" else "the F test"
    if fields.get("lenth_by_stratum"):
        test = "the F test or Lenth's method in each stratum"
    if not active:
        margins = [e.half_width for e in fields["effect_estimates"].values() if e.has_interval]
        detection_limit_text = f", which would hide any below {min(margins):.3g}" if margins else ""
        return f"By {test}, no effect on {name} stands out from the noise{detection_limit_text}."
    text = f"By {test}, these effects on {name} stand out from the noise: {listed_text}."
    if marginal := [term for term in fields["doubtful"] if term in active[:MAX_LISTED_EFFECTS]]:
        text += f" With so many tested, {', '.join(marginal)} may be chance."
    return text


def build_tables(name: str, fields: dict[str, Any], options: AnalysisOptions) -> Iterator[Table]:
    if fields["effects"]:
        yield _build_effects_table(name, fields, options.confidence)
    yield _build_anova_table(name, fields, options.sum_of_squares)
    if variances := fields.get("variance_components"):
        yield build_variance_table(name, variances)
    yield _build_level_means_table(name, fields)


def _build_effects_table(name: str, fields: dict[str, Any], confidence: float) -> Table:
    table, screening, is_tested = fields["anova"], fields["lenth"], fields["judged_by"] != "size"
    aliased = any(row["aliases"] for row in table.values())
    rows = []
    for term in sorted(fields["effects"], key=lambda term: -abs(fields["effects"][term])):
        effect, fraction = fields["effect_estimates"][term], table[term]["share"] or 0
        cells = [effect.value if fraction > 1e-20 else 0, f"{fraction:.1%}"]
        if is_tested:
            cells = [effect, format_interval(effect)]
        rows.append([term, *cells, *[join_words(table[term]["aliases"], limit=3)] * aliased])
    third_header = f"{confidence:.0%} interval" if is_tested else "share of variation"
    level_differences = [
        f"{factor}: {levels[1]['level']} less {levels[0]['level']}"
        for factor, levels in fields["main_effects"].items()
        if len(levels) == 2 and isinstance(levels[0]["level"], str)
    ]
    caption = "An effect is the mean at the high level less that at the low one"
    caption += f" ({'; '.join(level_differences)})." if level_differences else "."
    if fields["judged_by"] == "lenth":
        caption += (
            f" Lenth's pseudo standard error is {screening['pse']:.4g}, with a margin of "
            f"{screening['margin']:.4g} for one effect and "
            f"{screening['simultaneous_margin']:.4g} for all."
        )
    columns = ["term", "effect", third_header, *["aliases"] * aliased]
    return Table(f"Effects on {name}", columns, rows, caption)


def _build_anova_table(name: str, fields: dict[str, Any], sum_of_squares_type: int) -> Table:
    residual, total = fields["residual"], fields["total"]["sum_of_squares"]
    is_mixed = "variance_components" in fields
    is_tested = fields["judged_by"] != "size" and (residual["dof"] > 0 or is_mixed)
    test_columns = [
        ("F", "f", ".4g"),
        *[("error dof", "error_dof", ".3g")] * is_mixed,
        ("p", "p", ".2g"),
    ]
    sources = [*fields["anova"].items(), *[("residual", residual)] * (residual["dof"] > 0)]
    rows = []
    for term, row in sources:
        fraction = row["sum_of_squares"] / total if total else 0
        test = [
            f"{row[key]:{format_spec}}".replace("nan", "–") if key in row else ""
            for _, key, format_spec in test_columns
        ]
        sum_of_squares = row["sum_of_squares"] * (fraction > 1e-20)
        rows.append([term, row["dof"], sum_of_squares, f"{fraction:.1%}", *test * is_tested])
    caption = f"Sums of squares are of type {sum_of_squares_type}."
    if is_mixed:
        caption += " Each F is against the error of the term's own stratum, by REML."
    if added := fields["added_terms"]:
        caption += f" A search of the residual added {', '.join(added)}, whose p is thus too small."
    return Table(
        f"Analysis of variance of {name}",
        ["source", "dof", "sum of squares", "share", *[c[0] for c in test_columns] * is_tested],
        rows,
        caption,
        terminal=fields["judged_by"] == "anova" or len(fields["effects"]) < len(fields["anova"]),
    )


def _build_level_means_table(name: str, fields: dict[str, Any]) -> Table:
    is_tested = fields["judged_by"] != "size"
    rows = [
        [
            factor if i == 0 else "",
            *(level[key] for key in ("level", "count", "mean", "effect")),
            level["adjusted_mean"] if is_tested else level["adjusted_mean"].value,
            *([level["median"]] if "median" in level else []),
        ]
        for factor, levels in fields["main_effects"].items()
        for i, level in enumerate(levels)
    ]
    return Table(
        f"Mean of {name} by level",
        (
            "factor",
            "level",
            "runs",
            "mean",
            "effect",
            "adjusted mean",
            *["untransformed"] * ("transform" in fields),
        ),
        rows,
        "The adjusted mean is what the level would give if the other factors were balanced.",
        terminal=2 * len(fields["main_effects"]) < len(rows) <= 20,
    )
