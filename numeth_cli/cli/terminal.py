"""Terminal output. User text is never interpreted as markup or control codes."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from shutil import get_terminal_size
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from numeth_cli.runs.reports.page import ReportPage, TextTable

MAX_ROW_COUNT = 24
CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_codes(text: str) -> str:
    return CONTROL_CODES.sub("", text)


def print_stderr(lines: Iterable[str], prefix: str = "", colour: str | None = None) -> None:
    """Print without wrapping, so that editors can parse file:line."""
    for line in lines:
        typer.echo(typer.style(prefix, colour, bold=True) + strip_control_codes(line), err=True)


def print_stdout(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(strip_control_codes(line))


def print_json(data: object) -> None:
    from numeth_cli.runs.storage.atomic_files import to_json

    typer.echo(to_json(data).encode(errors="replace"), nl=False)


def print_diagnostics(warnings: Sequence[str], problems: Sequence[str]) -> None:
    if sys.stderr.isatty():  # a log keeps one line for each
        from numeth_cli.cli.layout import wrap_text

        width, indent = get_terminal_size().columns - len("Warning: "), " " * len("Warning: ")
        warnings = [f"\n{indent}".join(wrap_text(warning, width)) for warning in warnings]
    print_stderr(warnings, "Warning: ", "yellow")
    print_stderr(problems[:1], "Error: ", "red")
    print_stderr(problems[1:])


def format_internal_error(error: Exception) -> str:
    """Describe an unexpected exception, with its traceback if NUMETH_DEBUG is set."""
    import traceback

    if os.environ.get("NUMETH_DEBUG"):
        return "".join(traceback.format_exception(error))
    return (
        f"Internal error in numeth ({type(error).__name__}: {error}). "
        "Please report it, with the spec and the output under NUMETH_DEBUG=1."
    )


def print_page(page: ReportPage) -> None:
    heading, facts = strip_control_codes(page.heading), f"{page.study}, {page.facts}"
    if len(heading) + len(facts) + 2 <= get_terminal_size().columns:
        typer.echo(f"{typer.style(heading, bold=True)}  {typer.style(facts, dim=True)}")
    else:
        _print_wrapped([heading], bold=True)
        _print_wrapped([facts], dim=True)
    _print_wrapped(page.paragraphs)
    if page.headline:
        typer.echo()
        _print_wrapped(page.headline, fg="cyan", bold=True)
    if page.basis:
        typer.echo()
        _print_wrapped(page.basis)
    for table in page.tables:
        if table.terminal:
            typer.echo()
            print_table(table)
    typer.echo()


def print_table(table: TextTable, max_rows: int | None = MAX_ROW_COUNT) -> None:
    from numeth_cli.cli.layout import layout_table

    _print_wrapped([table.title], bold=True)
    if rows := table.rows[:max_rows]:
        header, *body = ([*map(strip_control_codes, row)] for row in (table.columns, *rows))
        lines = layout_table(header, body, table.numeric, get_terminal_size().columns)
        typer.echo("\n".join(lines))
    if omitted_count := len(table.rows) - len(rows):
        _print_wrapped([f"{omitted_count} more rows are in summary.md."], dim=True)
    _print_wrapped([table.note], dim=True)


def _print_wrapped(paragraphs: Iterable[str], **style: Any) -> None:
    from numeth_cli.cli.layout import wrap_text

    for paragraph in paragraphs:
        for line in wrap_text(strip_control_codes(paragraph), get_terminal_size().columns):
            typer.secho(line, **style)
