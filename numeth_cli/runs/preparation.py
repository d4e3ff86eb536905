"""Loading and validation of a spec. Nothing is evaluated or written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from numeth_cli.catalogue import STUDIES, load_study
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.resource_limits import get_core_count
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.reuse import resolve_reuse
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.base import StudySpec
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.spec.loader import SpecDocument, load_document
from numeth_cli.spec.python_objects import convert_python_value
from numeth_cli.spec.run_names import get_runs_directory
from numeth_cli.spec.slurm import DEFAULT_JOB_COUNT, uses_slurm
from numeth_cli.spec.writer import to_yaml
from numeth_cli.studies.study import Context, Study
from numeth_cli.tables.notices import report_table_warnings


class MissingStudyError(SpecError):
    """Neither the spec nor the command names the study."""


@dataclass(frozen=True)
class PreparedStudy:
    request: RunRequest
    document: SpecDocument
    spec: StudySpec
    study: Study[Any, Any]
    context: Context
    plan: Any
    reused_runs: list[StoredRun]

    @property
    def distributions(self) -> dict[str, Any]:
        spaces = self.context.input_spaces
        return {k: v for space in spaces for k, v in space.compute_moments().items()}

    @cached_property
    def units(self) -> dict[str, str]:
        """By name. An input's own unit overrides a model's, which overrides the spec's."""
        units = dict(self.spec.units)
        for evaluator in self.context.evaluators:
            units |= evaluator.binding.spec.units
        inputs = self.context.inputs.items()
        return units | {name: each.unit for name, each in inputs if getattr(each, "unit", None)}

    @property
    def spec_text(self) -> str:
        """The spec as it is stored in the run directory."""
        with self.context.files.set_active():
            return to_yaml(self.spec)

    @property
    def library_versions(self) -> dict[str, str]:
        """The versions of the libraries that the models import."""
        models = [evaluator.model for evaluator in self.context.evaluators]
        return {k: v for model in models for k, v in model.library_versions.items()}


def prepare_study(request: RunRequest, files: InputFileRegistry | None = None) -> PreparedStudy:
    source = request.source
    if isinstance(source, Path):
        source = Path(os.path.normpath(source.absolute()))
    spec_directory = source.parent if isinstance(source, Path) else Path.cwd()
    files = files or InputFileRegistry(spec_directory, get_runs_directory(request.output_directory))
    document = load_document(source, files, track_includes=False)
    document.apply_overrides(request.assignments)
    for path, value in request.overrides.items():
        document.set_value(path, convert_python_value(value, (path,)))
    name = _resolve_study_name(document, request.study)
    document.data["study"] = name
    document.data.setdefault("name", source.stem if isinstance(source, Path) else name)
    study = load_study(name)
    sources = resolve_reuse(document, request, is_supported="reuse" in study.spec.model_fields)
    reused_runs = sources.runs
    if request.seed is not None:
        document.set_value("seed", convert_python_value(request.seed), "--seed")
    elif "seed" not in document.data:
        seed = reused_runs[0].spec.get("seed") if reused_runs else secrets.randbelow(2**31)
        document.data["seed"] = seed

    spec = document.validate_spec(study.spec)
    execution = getattr(spec, "execution", None)
    default_workers = DEFAULT_JOB_COUNT if uses_slurm(spec) else get_core_count()
    requested_workers = request.workers or getattr(execution, "workers", None)
    workers = int(requested_workers or default_workers)
    if workers < 1:
        raise SpecError("must be at least 1; leave it out for one per core", "workers")
    context = Context(spec, files, workers, request.options, show_progress=request.show_progress)
    is_local = getattr(execution, "backend", "local") == "local"
    context.prefers_inline = is_local and (workers == 1 or not requested_workers)
    with open_study_scope(context, document):
        if any(getattr(each, "field", None) for each in context.inputs.values()):
            from numeth_cli.runs.random_fields import resolve_field_domains

            spec = resolve_field_domains(spec, context)
        plan = study.prepare(spec, context)
        _check_unit_names(context)
        sources.load_evaluations(context)
        context.forecast.expected = _count_evaluations(study, spec, plan, context)
    return PreparedStudy(request, document, spec, study, context, plan, reused_runs)


def _check_unit_names(context: Context) -> None:
    """Refuse a misspelt name under `model.units`, if the model's outputs are known."""
    for evaluator in context.evaluators:
        binding, shapes = evaluator.binding, evaluator.output_shapes
        if not binding.spec.units or shapes is None:
            continue
        axes = [axis.name for axis in binding.spec.axes.values()]
        axes += [name for name, _ in evaluator.model.axes.values()]
        names = [*shapes, *axes, *context.inputs, *binding.inputs, *binding.conditions]
        for name in binding.spec.units:
            if name not in names:
                message = f"is no input or output of the model; {suggest_choices(name, names)}"
                raise SpecError(message, (*binding.key, "units", name))


def _count_evaluations(
    study: Study[Any, Any], spec: StudySpec, plan: Any, context: Context
) -> EvaluationCount:
    """Return the study's own count, times the data rows that each need a run, within the cap."""
    evaluators = [evaluator for evaluator in context.evaluators if evaluator.counted]
    if not (evaluators and study.count_evaluations):
        return EvaluationCount(0)
    expected, budget = study.count_evaluations(spec, plan), evaluators[0].budget
    row_count = max(e.binding.row_count if e.model.per_row_columns else 1 for e in evaluators)
    count = expected.count * row_count
    # A small budget changes the method, so a typical count no longer applies.
    if count > budget.limit or (budget.is_small and expected.qualifier == "about"):
        return EvaluationCount(int(budget.limit), "at most" if budget.limit else "")
    return EvaluationCount(count, expected.qualifier)


@contextmanager
def open_study_scope(context: Context, document: SpecDocument) -> Iterator[None]:
    """Activate the file registry for a study's code, and add file:line to its SpecErrors.

    BLAS is limited to one thread, so that rounding does not depend on the number of cores.
    """
    try:
        with (
            context.files.set_active(),
            threadpool_limits(1, "blas"),
            report_table_warnings(context.add_warning),
        ):
            yield
    except SpecError as error:
        for leaf in error.errors:
            if leaf.location is None:
                locations = [each.locate_key(leaf.key) for each in (document, *context.documents)]
                leaf.location = max(locations, key=lambda location: location[0])[1]
        raise


def _resolve_study_name(document: SpecDocument, command_study: str | None) -> str:
    study_name = " ".join(str(document.data.get("study") or command_study or "").split())
    location = document.locate_key(("study",))[1]
    if not study_name:
        raise MissingStudyError("is missing; add it, as in `study: mc run`", "study", location)
    if study_name not in STUDIES:
        message = f"{study_name!r} is not a study; {suggest_choices(study_name, STUDIES)}"
    elif command_study and study_name != command_study:
        message = f"this spec is for `numeth {study_name}`; run that, or include it in a "
        message += f"{command_study} spec"
    else:
        return study_name
    raise SpecError(message, "study", location)
