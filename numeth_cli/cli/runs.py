"""`numeth runs ...`. Only `verify` and `resume` run a model."""

from dataclasses import asdict
from itertools import groupby
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from numeth_cli.cli import options
from numeth_cli.cli.studies import print_outcome
from numeth_cli.cli.terminal import (
    print_diagnostics,
    print_json,
    print_page,
    print_stderr,
    print_stdout,
    print_table,
)
from numeth_cli.errors import SpecError
from numeth_cli.runs.reports.page import TextTable
from numeth_cli.runs.request import RunRequest
from numeth_cli.spec.run_names import get_runs_directory, list_run_directories
from numeth_cli.text_format import pluralize

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numeth_cli.runs.storage.comparison import Difference
    from numeth_cli.runs.storage.stored import StoredRun

app = typer.Typer(no_args_is_help=True, help="List, show, export, compare, verify and resume runs.")
MAX_DIFFERENCES_SHOWN = 25
ExecutionOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="execution.KEY=VALUE", help="Change how evaluations are run."),
]


def _find_stored_run(reference: str, output_directory: Path | None) -> StoredRun:
    from numeth_cli.runs.storage.stored import StoredRun

    return StoredRun.from_reference(reference, get_runs_directory(output_directory))


@app.command("list")
def list_runs(out: options.Out = None, as_json: options.Json = False) -> None:
    """List the runs, oldest first."""
    entries = [_build_list_entry(path) for path in list_run_directories(get_runs_directory(out))]
    if as_json:
        print_json(entries)
    elif entries:
        rows = [[Path(entry["run"]).name, entry["study"], entry["status"]] for entry in entries]
        print_table(TextTable("", ["Run", "Study", "Status"], rows, [False] * 3), None)
    else:
        print_stderr([f"There are no runs in {get_runs_directory(out)}."])


def _build_list_entry(path: Path) -> dict[str, Any]:
    from numeth_cli.runs.storage.stored import StoredRun

    run = StoredRun(path)
    try:
        metadata = run.result if run.has_ended else run.spec
        study, name, status = str(metadata.get("study")), metadata.get("name"), run.status
    except SpecError:
        study, name, status = "?", None, "damaged"
    return {"run": str(path), "name": name, "study": study, "status": status}


@app.command("show")
def show_run(
    run: options.Run = "latest", out: options.Out = None, as_json: options.Json = False
) -> None:
    """Show a run's result again, or the progress of an unfinished run."""
    stored_run = _find_stored_run(run, out)
    if stored_run.status in ("done", "failed"):
        values, page = stored_run.result, None
    else:
        from numeth_cli.runs.interim import summarize_interim

        values, page = summarize_interim(stored_run)
    if as_json:
        print_json(values | {"run": str(stored_run.path)})
    else:
        page = page or stored_run.page
        print_page(page)
        print_diagnostics(page.warnings, page.problems)
        print_stdout([str(stored_run.path)])


@app.command("export")
def export_run(
    run: options.Run,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .csv or .xlsx file.")],
    out: options.Out = None,
) -> None:
    """Write every finished evaluation as a table, even while the run goes on."""
    from numeth_cli.runs.evaluations import export_evaluations

    row_count = export_evaluations(_find_stored_run(run, out), file)
    print_stdout([f"Wrote {pluralize(row_count, 'evaluation')} to {file}."])


@app.command("report")
def rebuild_report(
    run: options.Run = "latest",
    out: options.Out = None,
    browse: Annotated[
        bool, typer.Option("--open", metavar="", help="Open it in the browser.")
    ] = False,
) -> None:
    """Write a run's report.html again, from what is stored."""
    from numeth_cli.runs.launch import translate_storage_errors
    from numeth_cli.runs.storage.directory import write_report

    stored_run = _find_stored_run(run, out)
    with translate_storage_errors():
        report_path = write_report(stored_run.path, stored_run.page)
    if not stored_run.manifest.get("report"):
        print_stderr(["This run used --no-report; `numeth runs resume` it to draw its figures."])
    print_stdout([str(report_path)])
    if browse:
        typer.launch(report_path.as_uri())


@app.command("diff")
def compare_stored_runs(
    first: options.Run, second: options.Run, out: options.Out = None, as_json: options.Json = False
) -> None:
    """Compare two runs' specs, files, versions and results. Exits 1 if they differ."""
    from numeth_cli.runs.storage.comparison import compare_runs

    differences = compare_runs(_find_stored_run(first, out), _find_stored_run(second, out))
    if as_json:
        print_json({"same": not differences, "differences": [*map(asdict, differences)]})
    else:
        print_stdout(_format_differences(differences) or ["The runs do not differ."])
    raise typer.Exit(bool(differences))


def _format_differences(differences: Sequence[Difference]) -> list[str]:
    lines = []
    for part, group in groupby(differences, lambda difference: difference.part):
        items = [f"  {difference}" for difference in group]
        lines += [f"{part.capitalize()}:", *items[:MAX_DIFFERENCES_SHOWN]]
        if len(items) > MAX_DIFFERENCES_SHOWN:
            lines.append(f"  and {len(items) - MAX_DIFFERENCES_SHOWN:,} more; --json gives all")
    return lines


@app.command("verify")
def verify_stored_run(
    run: options.Run = "latest",
    files: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Take the model's files from this directory, where it has them.",
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, help="Compare within this relative tolerance."),
    ] = None,
    assignments: ExecutionOverrides = None,
    workers: options.Workers = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Check a run's hashes, run its study again and compare. Exits 1 on a difference."""
    from numeth_cli.runs import verification

    if rtol is not None and not isfinite(rtol):
        raise SpecError(f"must be finite, not {rtol}", location="--rtol")
    stored_run = _find_stored_run(run, out)
    request = RunRequest(
        stored_run.path, None, assignments or (), workers=workers, show_progress=not quiet
    )
    result = verification.verify_run(stored_run, files, request, rtol=rtol)
    causes = [f"{name} is not the file that the run read" for name in result.changed_files]
    causes += [f"{change} (stored -> here)" for change in result.changed_environment]
    causes += [f"{name} is not in {files}; the run's own was used" for name in result.absent_files]
    if as_json:
        print_json({"verified": result.verified, "run": str(stored_run.path)} | asdict(result))
    if not result.verified:
        print_stderr([f"{stored_run.path.name} does not verify."], "Error: ", "red")
        differences = _format_differences(result.differences)
        print_stderr([*result.tampered, *result.problems, *differences, *causes])
    elif not (as_json or quiet):
        is_exact = not result.changed_environment and rtol is None
        text = (
            "every value is the same" if is_exact else "the answers agree within their tolerances"
        )
        print_stdout(
            [f"Verified {stored_run.path.name}: its files are intact, and {text}.", *causes]
        )
    raise typer.Exit(not result.verified)


@app.command("resume")
def resume_stored_run(
    run: options.Run = "latest",
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Filled rows of pending.csv, as CSV or xlsx."),
    ] = None,
    replaces: Annotated[
        bool, typer.Option("--replace", metavar="", help="These rows correct earlier results.")
    ] = False,
    assignments: ExecutionOverrides = None,
    workers: options.Workers = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    no_report: options.NoReport = False,
) -> None:
    """Continue a stopped or waiting run. No journalled evaluation is made again."""
    from numeth_cli.runs import resumption

    path = _find_stored_run(run, out).path
    request = RunRequest(
        path,
        None,
        assignments or (),
        workers=workers,
        result_files=results or (),
        replaces=replaces,
        report=not no_report,
        show_progress=not quiet,
    )
    outcome = resumption.resume_run(path, request)
    print_outcome(outcome, as_json=as_json, quiet=quiet)
    raise typer.Exit(outcome.exit_status)
