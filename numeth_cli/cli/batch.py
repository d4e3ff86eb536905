"""`numeth run SPEC...`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from numeth_cli.cli import options
from numeth_cli.cli.startup import configure_lazy_numpy_imports
from numeth_cli.cli.terminal import (
    format_internal_error,
    print_diagnostics,
    print_json,
    print_stderr,
    print_table,
)
from numeth_cli.errors import EXIT_INTERRUPTED, EXIT_WAITING, NumethError, RunError, SpecError
from numeth_cli.runs.reports.junit import BatchCase, to_junit
from numeth_cli.runs.reports.page import TextTable
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.atomic_files import write_text


def run_specs(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC", help="Each names its `study`.")],
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    reuse: options.Reuse = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    no_report: options.NoReport = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write JUnit XML here.")
    ] = None,
) -> None:
    """Run specs in order, continuing after failures. Exits with the worst status."""
    configure_lazy_numpy_imports()
    request = RunRequest(
        specs[0],
        assignments=assignments or (),
        seed=seed,
        workers=workers,
        reuse=reuse or (),
        output_directory=out,
        report=not no_report,
        show_progress=not quiet,
    )
    cases: list[BatchCase] = []
    for number, spec in enumerate(specs, 1):
        if not quiet:
            print_stderr([f"[{number}/{len(specs)}] {spec}"])
        cases.append(_run_batch_case(str(spec), replace(request, source=spec)))
        if cases[-1].exit_status == EXIT_INTERRUPTED:
            break
    if as_json:
        print_json([case.document for case in cases])
    elif not quiet:
        rows = [[c.spec, c.status_label, f"{c.seconds:.1f}", c.headline] for c in cases]
        note = f"{sum(not case.exit_status for case in cases)} of {len(specs)} passed."
        columns = ["Spec", "Status", "Seconds", "Answer"]
        print_table(TextTable("", columns, rows, [False, False, True, False], note), None)
    if junit:
        try:
            write_text(junit, to_junit(cases))
        except OSError as error:
            raise SpecError(f"cannot write {junit}: {error.strerror}", location="--junit") from None
    statuses = {case.exit_status for case in cases}
    raise typer.Exit(max(statuses - {0, EXIT_WAITING} or statuses))  # waiting hides no failure


def _run_batch_case(spec: str, request: RunRequest) -> BatchCase:
    from numeth_cli.runs.launch import launch_study

    start = time.perf_counter()
    try:
        outcome = launch_study(request)
    except KeyboardInterrupt:
        case = BatchCase(spec, EXIT_INTERRUPTED, ["Interrupted."])
    except NumethError as error:
        case = BatchCase(spec, error.exit_status, [str(error)])
    except Exception as error:
        case = BatchCase(spec, RunError.exit_status, [format_internal_error(error)])
    else:
        print_stderr(outcome.notices)
        print_diagnostics(outcome.page.warnings, ())
        headline = "".join(outcome.page.headline[:1])
        case = BatchCase(spec, outcome.exit_status, outcome.problems, headline, outcome.document)
    print_diagnostics((), case.problems)
    return replace(case, seconds=time.perf_counter() - start)
