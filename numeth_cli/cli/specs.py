"""`numeth new`, `check` and `schema`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from numeth_cli.catalogue import STUDIES, get_starter_directory
from numeth_cli.cli import options
from numeth_cli.cli.terminal import print_diagnostics, print_json, print_stdout, print_table
from numeth_cli.errors import SpecError, raise_spec_errors, suggest_choices
from numeth_cli.runs.request import RunRequest
from numeth_cli.text_format import join_words


def _parse_study_name(words: list[str]) -> str:
    name = " ".join(words)
    if name not in STUDIES:
        choices = [study for study in STUDIES if study.startswith(f"{name} ")] or [*STUDIES]
        raise SpecError(f"{name!r} is not a study; {suggest_choices(name, choices)}")
    return name


def create_starter_spec(
    words: Annotated[list[str], typer.Argument(metavar="GROUP VERB", help="A study.")],
) -> None:
    """Write a commented spec that runs as it is, in the current directory."""
    study = _parse_study_name(words)
    spec = Path(f"{study.replace(' ', '-')}.yaml")
    sources = {Path(path.name): path for path in sorted(get_starter_directory(study).glob("*.*"))}
    existing_targets = [target for target in sources if target.exists() or target.is_symlink()]
    for target in existing_targets:
        is_identical = target.is_file() and target.read_bytes() == sources[target].read_bytes()
        if target == spec or not is_identical:
            raise SpecError("exists, and is left as it is; move it first", location=str(target))
    new_targets = [target for target in sources if target not in existing_targets]
    try:
        for target in new_targets:
            shutil.copyfile(sources[target], target)
    except OSError as error:
        message = f"cannot be written: {error.strerror}"
        raise SpecError(message, location=str(error.filename)) from None
    print_stdout([f"Wrote {join_words(new_targets)}. Run it with:", f"  numeth {study} {spec}"])


def check_specs(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC", help="YAML specs.")],
    evaluate: Annotated[
        bool,
        typer.Option(
            "--evaluate",
            metavar="",
            help="Evaluate the model once; show its input and output, and the time of the run.",
        ),
    ] = False,
    study: Annotated[
        str | None, typer.Option(metavar="'GROUP VERB'", help="For a spec that has no `study`.")
    ] = None,
    assignments: options.Assignments = None,
    out: options.Out = None,
) -> None:
    """Check specs and the files that they name, without running their studies."""
    from numeth_cli.runs.inspection import (
        describe_evaluation_count,
        evaluate_models_once,
        prepare_for_check,
    )
    from numeth_cli.runs.reports.typesetting import format_table
    from numeth_cli.runs.summary import tabulate_inputs

    errors = []
    for spec in specs:
        request = RunRequest(spec, study, assignments or (), output_directory=out)
        try:
            prepared = prepare_for_check(request)
        except SpecError as error:
            errors.append(error)
            continue
        print_stdout([f"{spec} is a valid spec for `numeth {prepared.spec.study}`."])
        print_stdout([describe_evaluation_count(prepared)])
        if table := tabulate_inputs(prepared, prepared.distributions):
            print_table(format_table(table, prepared.units))
        print_diagnostics(prepared.context.warnings, ())
        for title, text in evaluate_models_once(prepared) if evaluate else ():
            typer.echo()
            typer.secho(title, bold=True)
            print_stdout(text.splitlines())
    raise_spec_errors(errors)


def print_schema(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[GROUP VERB]", help="One study; else all.")
    ] = None,
) -> None:
    """Print the JSON Schema of specs, for editors."""
    from numeth_cli.runs.schema import build_json_schema

    print_json(build_json_schema([_parse_study_name(words)] if words else list(STUDIES)))
