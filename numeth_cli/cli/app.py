"""The Typer application."""

from typing import Annotated

import typer

from numeth_cli import __version__
from numeth_cli.catalogue import GROUPS, STUDIES
from numeth_cli.cli.studies import build_study_command


def _print_version(enabled: bool) -> None:
    if enabled:
        typer.echo(f"numeth {__version__}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            metavar="",
            callback=_print_version,
            is_eager=True,
            help="Show the version.",
        ),
    ] = False,
) -> None:
    """Questions about a simulation, answered from a YAML spec. Start with `numeth new mc run`."""


def build_app(only_study: str | None = None) -> typer.Typer:
    """Build the application. With `only_study`, build just that command, which starts faster."""
    app = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, callback=_handle_root_options
    )
    groups = {name: typer.Typer(no_args_is_help=True, help=text) for name, text in GROUPS.items()}
    for study in [only_study] if only_study else STUDIES:
        group, verb = study.split()
        groups[group].command(verb, help=STUDIES[study])(build_study_command(study))
    for name, commands in groups.items():
        if commands.registered_commands:
            app.add_typer(commands, name=name, rich_help_panel="Studies")
    if not only_study:
        from numeth_cli.cli import batch, runs, specs

        app.command("new")(specs.create_starter_spec)
        app.command("check")(specs.check_specs)
        app.command("run")(batch.run_specs)
        app.command("schema")(specs.print_schema)
        app.add_typer(runs.app, name="runs")
    return app
