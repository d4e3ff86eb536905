"""`doe analyze`: factorial effects and analysis of variance."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from numeth_cli.algorithms.regression.contrasts import LayoutError, ModelLayout, select_layout
from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Result
from numeth_cli.studies.common.data_source import (
    Experiment,
    ExperimentPlan,
    prepare_experiment,
    run_experiment,
)
from numeth_cli.studies.common.effects.analysis import analyze_effects, select_response_layout
from numeth_cli.studies.common.groups import build_nested_groupings, index_rows
from numeth_cli.studies.common.transforms import (
    get_response_option,
    require_known_responses,
    require_transformable,
)
from numeth_cli.studies.doe_analyze.spec import AnalyzeSpec
from numeth_cli.studies.study import Context, Study


@dataclass(frozen=True)
class AnalyzePlan:
    source: ExperimentPlan
    layout: ModelLayout


def prepare(spec: AnalyzeSpec, context: Context) -> AnalyzePlan:
    source = prepare_experiment(spec, context)
    if mixture := source.runs.mixture:
        names = " + ".join(source.runs.factors[j].name for j in mixture.columns)
        message = f"{names} is always {mixture.total:g}, so none has an effect of its own"
        raise SpecError(
            f"{message}: use `rsm fit` for a mixture", "factors" if spec.data else "mixture"
        )
    runs = _separate_nested_factors(spec, source.runs) if spec.nested else source.runs
    if spec.data:
        require_known_responses(spec, ["transform"], runs.responses)
    try:
        layout = select_layout(runs.factors, runs.x, runs.blocks, spec.interactions)
        for name, y in runs.responses.items():
            require_transformable(
                get_response_option(spec.transform, name, "none"), name, y, runs.rows
            )
            if np.isnan(y).any():
                select_response_layout(runs, name, spec)
    except LayoutError as error:
        if spec.data and (hint := _suggest_nesting(runs)):
            raise SpecError(f"{error}: {hint}", "factors") from None
        if (spec.interactions or 1) > 1:
            raise SpecError(f"{error}: lower `interactions`, or add runs", "interactions") from None
        key = "factors" if spec.data else "design"
        raise SpecError(f"{error}: drop a factor, or add runs", key) from None
    return AnalyzePlan(replace(source, runs=runs), layout)


def _separate_nested_factors(spec: AnalyzeSpec, runs: Experiment) -> Experiment:
    """Turn the nested factors into random groupings."""
    columns = {factor.name: column for factor, column in zip(runs.factors, runs.x.T, strict=True)}
    groupings = {**runs.groupings, **build_nested_groupings(spec.nested, columns)}
    fixed = [j for j, name in enumerate(columns) if name not in spec.nested]
    return replace(
        runs,
        factors=tuple(runs.factors[j] for j in fixed),
        x=runs.x[:, fixed],
        groupings=dict(sorted(groupings.items(), key=lambda item: item[1].max())),
    )


def _suggest_nesting(runs: Experiment) -> str | None:
    for i, j in permutations(range(min(len(runs.factors), 20)), 2):
        child, parent = index_rows(runs.x[:, i]), index_rows(runs.x[:, j])
        if 0 < parent.max() < child.max() == index_rows(child, parent).max() < len(child) - 1:
            return f"if nested, add `nested: {{{runs.factors[i].name}: {runs.factors[j].name}}}`"
    return None


def run(spec: AnalyzeSpec, plan: AnalyzePlan, context: Context) -> Result:
    runs = plan.source.runs if spec.data else run_experiment(plan.source, context)
    layout = plan.layout
    if len(runs.x) < len(plan.source.runs.x):
        try:
            layout = select_layout(runs.factors, runs.x, runs.blocks, spec.interactions)
        except LayoutError as error:
            raise RunError(f"without the failed runs, {error}") from None
    result = analyze_effects(runs, layout, spec, context, from_model=spec.data is None)
    return result if spec.data else replace(result, files={"design.csv": runs.to_table()})


def count_evaluations(spec: AnalyzeSpec, plan: AnalyzePlan) -> EvaluationCount:
    return EvaluationCount(len(plan.source.runs.x))


STUDY = Study(AnalyzeSpec, prepare, run, count_evaluations)
