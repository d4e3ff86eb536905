"""`numeth GROUP VERB SPEC`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numeth_cli.cli import options
from numeth_cli.cli.inline import ARGUMENT_HELP, parse_spec_source
from numeth_cli.cli.startup import configure_lazy_numpy_imports, retain_freed_memory
from numeth_cli.cli.terminal import print_diagnostics, print_json, print_page, print_stderr
from numeth_cli.errors import SpecError
from numeth_cli.runs.request import RunRequest

if TYPE_CHECKING:
    from numeth_cli.runs.outcome import RunOutcome

SHEET_STUDIES = "doe design", "rsm fit"
Sheet = Annotated[
    Path | None, typer.Option("--sheet", metavar="FILE", help="Write a copy to fill in at the lab.")
]


def build_study_command(study: str) -> Callable[..., None]:
    def run_study_command(
        arguments: list[str],
        assignments: options.Assignments = None,
        seed: options.Seed = None,
        workers: options.Workers = None,
        reuse: options.Reuse = None,
        out: options.Out = None,
        as_json: options.Json = False,
        quiet: options.Quiet = False,
        no_report: options.NoReport = False,
        sheet: Sheet = None,
    ) -> None:
        from numeth_cli.runs.launch import launch_study

        configure_lazy_numpy_imports()
        if study.startswith("fem "):
            retain_freed_memory()
        if sheet and sheet.exists():
            message = f"{sheet} exists, and may be filled in; choose another"
            raise SpecError(message, location="--sheet")
        if sheet and sheet.suffix.lower() in (".xls", ".xlsm", ".ods", ".tsv"):
            raise SpecError("can be written as .csv or .xlsx; choose one", location="--sheet")
        request = RunRequest(
            parse_spec_source(study, arguments),
            study,
            assignments or (),
            seed=seed,
            workers=workers,
            reuse=reuse or (),
            output_directory=out,
            report=not no_report,
            show_progress=not quiet,
            options={"sheet": sheet} if sheet else {},
        )
        outcome = launch_study(request)
        print_outcome(outcome, as_json=as_json, quiet=quiet)
        raise typer.Exit(outcome.exit_status)

    argument = typer.Argument(metavar="SPEC", help=ARGUMENT_HELP.get(study, "A YAML spec."))
    first, *parameters = inspect.signature(run_study_command).parameters.values()
    first = first.replace(annotation=Annotated[list[str], argument])
    parameters = [each for each in parameters if each.name != "sheet" or study in SHEET_STUDIES]
    run_study_command.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    run_study_command.__annotations__["arguments"] = first.annotation
    return run_study_command


def print_outcome(outcome: RunOutcome, *, as_json: bool, quiet: bool) -> None:
    from numeth_cli.spec.loader import format_relative_path

    if as_json:
        print_json(outcome.document)
    elif not quiet and outcome.page.headline:
        print_page(outcome.page)
    print_stderr(outcome.notices)
    print_diagnostics(outcome.page.warnings, outcome.problems)
    if not (as_json or quiet):
        report_path = outcome.directory / "report.html"
        typer.echo(format_relative_path(report_path if report_path.exists() else outcome.directory))
