"""The page of a finished launch: the study's result, with its model, error sources and inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.results import Answer, Result, Table
from numeth_cli.runs.preparation import PreparedStudy
from numeth_cli.runs.reports.page import ReportPage
from numeth_cli.runs.reports.typesetting import format_table
from numeth_cli.runs.reports.units import insert_units
from numeth_cli.runs.reports.warning_groups import group_warnings
from numeth_cli.spec.expect import lookup_path
from numeth_cli.studies.common.error_report import name_error_source
from numeth_cli.text_format import join_words, pluralize

if TYPE_CHECKING:
    from numeth_cli.spec.model import ModelSpec

MAX_ERROR_ROWS = 12
MAX_FORMULA_LENGTH = 50
MAX_MODEL_COUNT = 3


def build_page(
    prepared: PreparedStudy,
    values: dict[str, Any],
    result: Result,
    problems: list[str],
    extra_warnings: list[str],
) -> ReportPage:
    errors = {
        path: sources
        for answer in result.answers
        for path, sources in _iter_answer_errors(values, answer)
    }
    sources = [source for source in ErrorSource if any(source in each for each in errors.values())]
    basis = list(_iter_model_lines(prepared, values))
    if isinstance(data_path := getattr(prepared.spec, "data", None), PurePath):
        basis.append(f"Data: {data_path.name}.")
    if sources:
        basis.append(f"Error sources: {join_words(map(name_error_source, sources))}.")
    tables = [*result.tables]
    if len(sources) > 1:
        tables.append(_build_error_table(errors, sources))
    if inputs_table := tabulate_inputs(prepared, values["distributions"]):
        tables.append(inputs_table)
    headline = [result.headline] if isinstance(result.headline, str) else result.headline
    return ReportPage(
        values["name"],
        values["study"],
        values["status"],
        f"seed {values['seed']}",
        [insert_units(sentence, prepared.units) for sentence in headline],
        problems,
        group_warnings(values["warnings"]) + extra_warnings,
        [format_table(table, prepared.units) for table in tables if len(table.rows) or table.note],
        title=prepared.spec.title or "",
        description=prepared.spec.description or "",
        basis=basis,
    )


def tabulate_inputs(prepared: PreparedStudy, distributions: Mapping[str, Any]) -> Table | None:
    if not (getattr(prepared.spec, "inputs", None) or distributions):
        return None
    from numeth_cli.runs.reports.inputs_table import build_inputs_table

    return build_inputs_table(prepared.spec, distributions)


def _iter_model_lines(prepared: PreparedStudy, values: Mapping[str, Any]) -> Iterator[str]:
    evaluators = prepared.context.evaluators
    models = [*dict.fromkeys(_describe_model(e.binding.spec) for e in evaluators if e.counted)]
    if models or values["evaluations"]:
        counts = [f"{values['evaluations']:,}"]
        labels = {
            "failed_evaluations": "of which {:,} failed",
            "reused_evaluations": "and {:,} reused",
            "discretization_solves": "plus {:,} solves for the discretization error",
        }
        counts += [label.format(values[key]) for key, label in labels.items() if values.get(key)]
        if auxiliary_count := sum(each.evaluations for each in evaluators if not each.counted):
            counts.append(f"plus {auxiliary_count:,} auxiliary (for tests, or of a cheaper model)")
        if models:
            label = "Models" if len(models) > 1 else "Model"
            is_stored = any(each.binding.spec.surrogate for each in evaluators)
            suffix = ", through a surrogate" * bool(values.get("surrogate") and not is_stored)
            yield f"{label}: {join_words(models, limit=MAX_MODEL_COUNT)}{suffix}."
        yield f"Evaluations: {', '.join(counts)}."


def _describe_model(spec: ModelSpec) -> str:
    """Files are given by base name, since reports are shared."""
    if spec.expression:
        text = "; ".join(f"{name} = {each.text}" for name, each in spec.expression.items())
        names = [name for name in spec.expression if not name.startswith("_")]
        noun = "formulas" if len(spec.expression) > 1 else "a formula"
        is_short = len(text) <= MAX_FORMULA_LENGTH
        return text if is_short else f"{noun} for {join_words(names, limit=4)}"
    if spec.python:
        return f"the Python function {spec.python.name}"
    if spec.command:
        steps = (_name_program(step.arguments) for step in spec.command)
        return f"the program {', then '.join(steps)}"
    if spec.fem:
        return f"the finite element problem {spec.fem.name}"
    if spec.surrogate:
        run_name = spec.surrogate.parent.name.partition("Z-")[2]
        return f"the stored surrogate {run_name or spec.surrogate.name}"
    return f"external results for {pluralize(len(spec.outputs or ()), 'output')}"


def _name_program(arguments: Sequence[Any]) -> str:
    """Return the executable, and the first of its arguments that is an input file."""
    files = [each.name for each in arguments[1:] if isinstance(each, PurePath)]
    return " ".join([PurePath(str(arguments[0])).name, *files[:1]])


def _iter_answer_errors(
    values: Mapping[str, Any], answer: Answer
) -> Iterator[tuple[str, Mapping[str, float]]]:
    with suppress(LookupError):
        yield from _iter_error_sources(answer.path, lookup_path(values, answer.path))


def _iter_error_sources(path: str, node: object) -> Iterator[tuple[str, Mapping[str, float]]]:
    if isinstance(node, dict) and node.get("error_sources"):
        yield path, node["error_sources"]
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _iter_error_sources(f"{path}.{key}", child)


def _build_error_table(
    errors: Mapping[str, Mapping[str, float]], sources: Sequence[ErrorSource]
) -> Table:
    rows = [
        [path, *(each.get(source) and float(f"{each[source]:.2g}") for source in sources)]
        for path, each in list(errors.items())[:MAX_ERROR_ROWS]
    ]
    note = "Each estimate's standard error and interval include all of these."
    if len(errors) > len(rows):
        note += f" result.json has {len(errors) - len(rows):,} more rows."
    columns = ["Estimate", *(source.capitalize() for source in sources)]
    return Table("Standard error by source", columns, rows, note, terminal=len(rows) <= 4)
