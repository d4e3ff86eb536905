"""Analysis of factorial effects: result fields and selection of the active effects."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.regression.anova import Anova, MixedAnova
from numeth_cli.algorithms.regression.contrasts import LayoutError, ModelLayout, select_layout
from numeth_cli.algorithms.regression.diagnostics import find_outlier
from numeth_cli.algorithms.regression.least_squares import build_indicators
from numeth_cli.algorithms.regression.lenth import (
    LenthResult,
    apply_lenth_method,
    estimate_unreplicated_effects,
    screen_strata,
)
from numeth_cli.algorithms.regression.omitted_interactions import (
    find_significant_interactions,
    has_main_effect_aliasing,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.results import Answer, Figure, Result, Table
from numeth_cli.studies.common.data_source import Experiment, format_outlier_warning
from numeth_cli.studies.common.effects import figures as plots
from numeth_cli.studies.common.effects import report
from numeth_cli.studies.common.effects.spec import AnalysisOptions
from numeth_cli.studies.common.groups import build_variance_fields
from numeth_cli.studies.common.transforms import (
    TransformedResponse,
    get_response_option,
    require_known_responses,
    suggest_transform,
    transform_response,
)
from numeth_cli.studies.study import Context

MAX_PLOTTED_RESPONSES = 4


def select_response_layout(runs: Experiment, name: str, options: AnalysisOptions) -> ModelLayout:
    """Return the layout for the rows that have the response `name`. Raises LayoutError."""
    own = runs.select_response(name)
    try:
        return select_layout(own.factors, own.x, own.blocks, options.interactions)
    except LayoutError as error:
        raise LayoutError(f"in the rows that have {name}, {error}") from None


def analyze_effects(
    runs: Experiment,
    layout: ModelLayout,
    options: AnalysisOptions,
    context: Context,
    *,
    from_model: bool,
) -> Result:
    """`layout` is for all the rows. A response with missing cells gets its own."""
    require_known_responses(options, ["transform"], runs.responses)
    is_single_response = len(runs.responses) == 1
    fields: dict[str, dict[str, Any]] = {}
    headline, tables, figures = list[str](), list[Table](), list[Figure]()
    for index, name in enumerate(runs.responses, start=1):
        own_runs, own_layout = runs.select_response(name), layout
        if len(own_runs.x) < len(runs.x):
            own_layout = select_response_layout(runs, name, options)
        response, anova, entry, screening = _analyze_response(
            own_runs, own_layout, options, context, from_model=from_model
        )
        fields[name] = entry
        headline += [report.format_headline(response.label, entry), *response.describe_transform()]
        tables += report.build_tables(response.label, entry, options)
        if index <= MAX_PLOTTED_RESPONSES and anova.total_sum_of_squares:
            suffix = "" if is_single_response else f"-{index}"
            figures += plots.build_figures(
                response.label, anova, entry, screening, own_runs, suffix
            )
        for warning in _iter_layout_warnings(own_layout):
            context.add_warning(warning)
    if options.interactions is None and layout.order == 1 < len(runs.factors):
        headline.append("These runs cannot measure every interaction.")
    values = runs.get_result_fields() | {"interactions": layout.order}
    values |= {"response": name, **entry} if is_single_response else {"responses": fields}
    prefixes = (
        [""] if is_single_response else [f"responses.{name}." for name in fields if "." not in name]
    )
    answers = [Answer(p + key, atol=1e-9) for p in prefixes for key in ("mean", "effects")]
    return Result(values, headline, tables, figures, answers=answers)


def _iter_layout_warnings(layout: ModelLayout) -> Iterator[str]:
    if any(term.aliases and len(term.factors) == 1 for term in layout.terms):
        yield "Some main effects are aliased with interactions: each estimate is their sum."
    if incomplete := [term.name for term in layout.terms if term.has_empty_cells]:
        yield (
            "Empty cells (combinations of levels with no run) remove degrees of freedom from "
            f"{', '.join(incomplete[:8])}. Such a term's own factors are tested as in type 2."
        )


def _analyze_response(
    runs: Experiment,
    layout: ModelLayout,
    options: AnalysisOptions,
    context: Context,
    *,
    from_model: bool,
) -> tuple[TransformedResponse, Anova, dict[str, Any], LenthResult | None]:
    ((name, y),) = runs.responses.items()

    def build_columns() -> Matrix:
        return np.vstack([layout.matrix, *map(build_indicators, runs.groupings.values())])

    choice = get_response_option(options.transform, name, "none")
    response = transform_response(choice, name, y, runs.rows, build_columns, options.confidence)
    anova = Anova(layout, response.values)
    # A deterministic response has no error term, so its effects are ranked by size.
    is_noiseless = from_model and not anova.has_pure_error()
    has_no_error = (anova.is_exact_fit and anova.dof) or not anova.total_sum_of_squares
    if runs.groupings and not (has_no_error or is_noiseless):
        anova = MixedAnova(layout, response.values, runs.groupings)
    entry, screening = _build_fields(anova, runs, options, is_noiseless=is_noiseless)
    interactions = []
    if options.interactions is None and not (
        is_noiseless or runs.groupings or _is_residual_screened(anova, entry)
    ):
        interactions = find_significant_interactions(layout, anova.centered, options.confidence)
    if interactions and has_main_effect_aliasing(layout, interactions):
        context.add_warning(
            f"The residual of {name} suggests {', '.join(term.name for term in interactions)}, "
            "partly aliased with the main effects, which may be biased. `rsm fit` with "
            "`select: true` fits both; more runs would resolve them."
        )
    elif interactions:
        layout = layout.with_terms(interactions)
        anova = Anova(layout, response.values)
        entry, screening = _build_fields(anova, runs, options, is_noiseless=is_noiseless)
        entry["added_terms"] = [term.name for term in interactions]
    outlier = find_outlier(anova.residuals, anova.leverage, anova.dof)
    if outlier and not from_model and entry["judged_by"] == "anova":
        context.add_warning(format_outlier_warning(name, runs, *outlier))
    if entry["judged_by"] == "size" and not anova.dof and not is_noiseless:
        context.add_warning(
            f"The model of {name} is saturated: no residual degrees of freedom remain for "
            "tests. Replicate some runs, or leave out a factor or the interactions."
        )
    if response.transform:
        for level in (level for levels in entry["main_effects"].values() for level in levels):
            level["median"] = float(response.transform.apply_inverse(level["adjusted_mean"].value))
    elif not (is_noiseless or anova.is_exact_fit) and (
        hint := suggest_transform(name, y, build_columns)
    ):
        context.add_warning(hint)
    return response, anova, entry | response.get_result_fields(), screening


def _is_residual_screened(anova: Anova, fields: dict[str, Any]) -> bool:
    """Return whether the residual is zero, or Lenth's method has tested its contrasts."""
    return bool(fields["judged_by"] == "lenth" or anova.is_exact_fit)


def _build_fields(
    anova: Anova, runs: Experiment, options: AnalysisOptions, *, is_noiseless: bool
) -> tuple[dict[str, Any], LenthResult | None]:
    layout, factors = anova.layout, runs.factors
    table, weights, total = {}, {}, anova.total_sum_of_squares
    for term in layout.terms[1:]:
        anova_row = anova.test_term(term, options.sum_of_squares)
        fraction = anova_row.sum_of_squares / total if total else None
        table[term.name] = {**asdict(anova_row), "share": fraction, "aliases": term.aliases}
        is_categorical = len(term.columns) > 1 and any(factors[j].categorical for j in term.factors)
        if not is_categorical and (contrast := anova.build_effect_weights(term)) is not None:
            weights[term.name] = contrast
    is_mixed, names = isinstance(anova, MixedAnova), [factor.name for factor in factors]
    # Lenth's method needs one error variance for all effects.
    unreplicated = None if runs.groupings else estimate_unreplicated_effects(anova, names, weights)
    screening = apply_lenth_method(unreplicated, options.confidence) if unreplicated else None
    # The F test is preferred unless its residual is empty or consists of effect contrasts.
    uses_lenth = screening and (not anova.dof or len(screening.effects) > len(weights))
    uses_lenth = uses_lenth and not is_noiseless
    estimates = {}
    for name, contrast in weights.items():
        value, std_error = anova.estimate_contrast(contrast)
        dof = anova.compute_dof(contrast)
        if screening and uses_lenth:
            std_error, dof = screening.pse, screening.dof
        estimates[name] = Estimate.from_student_t(value, std_error, dof, options.confidence)
    alpha = 1 - options.confidence
    if screening and uses_lenth:
        test_method = "lenth"
        active, marginal = _select_active_by_lenth(screening)
        if layout.is_center_point.any() and table["curvature"]["p"] < alpha:
            active = [*active, "curvature"]
    else:
        has_error = (anova.dof or is_mixed) and not (anova.is_exact_fit or is_noiseless)
        test_method = "anova" if has_error else "size"
        active, marginal = _select_active_by_f_test(
            table, alpha if test_method == "anova" else None
        )
    fields: dict[str, Any] = {
        "mean": anova.mean,
        "judged_by": test_method,
        "active": active,
        "doubtful": marginal,
        "added_terms": [],
        "effects": {name: estimate.value for name, estimate in estimates.items()},
        "effect_estimates": estimates,
        "main_effects": {
            factor.name: _build_level_mean_fields(anova, j, factor, options.confidence)
            for j, factor in enumerate(factors)
        },
        "anova": table,
        "residual": {
            "sum_of_squares": anova.residual_sum_of_squares,
            "dof": anova.dof,
            "mean_square": anova.variance,
            "std": anova.variance**0.5,
        },
        "total": {"sum_of_squares": anova.total_sum_of_squares, "dof": len(runs.x) - 1},
        "r2": 1 - anova.residual_sum_of_squares / total if total else None,
        "lenth": screening and {**asdict(screening), "active": screening.active},
    }
    if isinstance(anova, MixedAnova):
        _add_random_effect_fields(fields, anova, weights, options.confidence)
    return fields, screening


def _add_random_effect_fields(
    fields: dict[str, Any], anova: MixedAnova, weights: dict[str, Vector], confidence: float
) -> None:
    table, sources = fields["anova"], [*anova.random_terms, "residual"]
    strata = {sources[k]: result for k, result in screen_strata(anova, weights, confidence).items()}
    screened = {}
    for result in strata.values():
        active, marginal = _select_active_by_lenth(result)
        fields["active"] += active
        fields["doubtful"] += marginal
        for name, effect in result.effects.items():
            screened[name] = Estimate.from_student_t(effect, result.pse, result.dof, confidence)
    fields["effect_estimates"] |= screened
    fields["lenth_by_stratum"] = strata
    fields["untested"] = [n for n, row in table.items() if np.isnan(row["p"]) and n not in screened]
    fields["variance_components"] = build_variance_fields(
        sources[:-1], anova.components, confidence
    )
    for name, row in anova.random_terms.items():
        if row.dof:
            share = row.sum_of_squares / anova.total_sum_of_squares
            table[name] = {**asdict(row), "share": share, "aliases": ()}


def _select_active_by_lenth(screening: LenthResult) -> tuple[list[str], list[str]]:
    """Return the active effects, and those of them below the simultaneous margin of error."""
    active, margin = screening.active, screening.simultaneous_margin
    return active, [name for name in active if abs(screening.effects[name]) < margin]


def _select_active_by_f_test(
    table: dict[str, Any], alpha: float | None
) -> tuple[list[str], list[str]]:
    """Return the significant terms and those that fail Bonferroni; without `alpha`, all nonzero."""
    ranked = sorted(table, key=lambda name: -table[name]["sum_of_squares"])
    if alpha is None:
        return [name for name in ranked if (table[name]["share"] or 0) > 1e-20], []
    active = [name for name in ranked if table[name]["p"] < alpha]
    return active, [name for name in active if table[name]["p"] * len(table) > alpha]


def _build_level_mean_fields(
    anova: Anova, j: int, factor: Factor, confidence: float
) -> list[dict[str, Any]]:
    return [
        {
            "level": factor.decode_value(level.level),
            "count": level.count,
            "mean": level.mean,
            "effect": level.effect,
            "adjusted_mean": Estimate.from_student_t(
                level.adjusted_mean, level.std_error, level.dof, confidence
            ),
        }
        for level in anova.estimate_level_means(j)
    ]
