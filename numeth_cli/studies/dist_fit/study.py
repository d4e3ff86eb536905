"""`dist fit`: distributions and a copula, fitted to measurements by maximum likelihood."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.algorithms.fitting.copula import CopulaFit, fit_copulas
from numeth_cli.algorithms.fitting.family import Family
from numeth_cli.algorithms.fitting.marginal import (
    SPARE_VALUE_COUNT,
    FitFailure,
    MarginalFit,
    fit_marginal,
)
from numeth_cli.algorithms.fitting.sample import CensoredSample
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.results import Result
from numeth_cli.spec.run_names import FIT_FILE
from numeth_cli.studies.common.rows import drop_rows, read_censored_numbers
from numeth_cli.studies.dist_fit.analysis import analyze_column
from numeth_cli.studies.dist_fit.report import build_result, describe_failures
from numeth_cli.studies.dist_fit.spec import DEFAULT_FAMILIES, DistFitSpec
from numeth_cli.studies.study import Context, Study

MIN_VALUE_COUNT = 2 + SPARE_VALUE_COUNT
MAX_COPULA_COLUMNS = 30


@dataclass(frozen=True)
class DistFitPlan:
    samples: Mapping[str, CensoredSample]
    families: Sequence[Family]
    complete_rows: Matrix | None  # For the copula, with censored cells at their limits.


def prepare(spec: DistFitSpec, context: Context) -> DistFitPlan:
    from numeth_cli.tables.reader import read_table

    table, _ = drop_rows(read_table(spec.data, "data"), spec.exclude, context)
    families = _build_families(spec)
    if len({table.resolve_name(name) for name in spec.columns}) < len(spec.columns):
        raise SpecError("names a column twice", "columns")
    samples, columns = {}, []
    for name in spec.columns:
        values, sides = read_censored_numbers(table, name)
        is_present = ~np.isnan(values)
        samples[name] = CensoredSample.from_values(values[is_present], sides[is_present])
        _check_sample(name, samples[name], is_discrete=families[0].is_discrete)
        columns.append(values)
    if len(columns) == 1 or not spec.copula:
        return DistFitPlan(samples, families, None)
    rows = np.column_stack(columns)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(columns) > MAX_COPULA_COLUMNS or len(rows) < MIN_VALUE_COUNT:
        raise SpecError(
            f"a copula needs at most {MAX_COPULA_COLUMNS} columns and at least {MIN_VALUE_COUNT} "
            f"complete rows, not {len(columns)} and {len(rows)}: set `copula: false`",
            "columns",
        )
    return DistFitPlan(samples, families, rows)


def _build_families(spec: DistFitSpec) -> list[Family]:
    if spec.families is None:
        return [Family.from_name(name, {}) for name in DEFAULT_FAMILIES]
    families = [Family.from_name(each.dist, each.__pydantic_extra__) for each in spec.families]
    if len({family.name for family in families}) < len(families):
        raise SpecError("names a family twice", "families")
    if len({family.is_discrete for family in families}) > 1:
        raise SpecError("AIC cannot compare discrete with continuous families", "families")
    return families


def _check_sample(name: str, sample: CensoredSample, *, is_discrete: bool) -> None:
    exact = sample.values[sample.sides == 0]
    if exact.size < MIN_VALUE_COUNT:
        message = f"{name} has {exact.size} uncensored values, and a fit needs {MIN_VALUE_COUNT}"
        raise SpecError(message, "columns")
    if np.ptp(exact) <= 1e-12 * abs(exact[0]):
        raise SpecError(f"{name} is always {exact[0]:g}: state it as a constant input", "columns")
    if is_discrete and sample.sides.any():
        raise SpecError(f"{name} has censored values, which need a continuous family", "families")


def run(spec: DistFitSpec, plan: DistFitPlan, context: Context) -> Result:
    analyses, failures = {}, {}
    for index, (name, sample) in enumerate(plan.samples.items()):
        fits = {family.name: fit_marginal(family, sample) for family in plan.families}
        failures[name] = {k: fit for k, fit in fits.items() if isinstance(fit, FitFailure)}
        if not (fitted := [fit for fit in fits.values() if isinstance(fit, MarginalFit)]):
            raise SpecError(
                f"no family fits {name}: {describe_failures(failures[name])}", "families"
            )
        rng = context.create_rng("fits", index)
        analyses[name] = analyze_column(sample, fitted, spec.confidence, rng)
    copulas = None if plan.complete_rows is None else fit_copulas(plan.complete_rows)
    rng = context.create_rng("alternatives")
    stored = {
        "columns": {name: analysis.to_stored(rng) for name, analysis in analyses.items()},
        "copula": None if copulas is None else _to_stored_copula(copulas, spec.columns),
    }
    files = {FIT_FILE: lambda path: path.write_text(json.dumps(stored), encoding="utf-8")}
    return build_result(spec, analyses, failures, copulas, plan.complete_rows, files, context)


def _to_stored_copula(fits: Sequence[CopulaFit], names: Sequence[str]) -> dict[str, Any]:
    if not fits:
        return {"family": "independent"}
    best = fits[0]
    return {
        "family": best.family,
        "inputs": names,
        "tau": np.asarray(best.tau).tolist(),
        "dof": best.dof,
        "reflect": [names[j] for j in best.reflected],
    }


STUDY = Study(DistFitSpec, prepare, run)
