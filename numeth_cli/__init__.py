"""numeth: uncertainty quantification, optimisation and finite elements, from a YAML spec."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from numeth_cli.version import __version__ as __version__

if TYPE_CHECKING:
    from numeth_cli.runs.api import Surrogate
    from numeth_cli.runs.outcome import RunOutcome

type PathArgument = str | PathLike[str]


def run(
    spec: PathArgument | Mapping[str, Any],
    *,
    study: str | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    reuse: Any = None,
    out: PathArgument | None = None,
    report: bool = True,
) -> RunOutcome:
    """Run `spec`, a file or a mapping, with the options of the command line.

    A mapping may hold a callable as `model.python`, a DataFrame for a table's path, and SciPy
    distributions as inputs. `reuse` is a run or a table, or a list of them.

    The outcome is a mapping like `result.json`, with the run directory as `.directory`. An invalid
    spec raises SpecError, a failed run RunError, and a violated `expect` rule ExpectationError.
    """
    from pathlib import Path

    from numeth_cli.runs.launch import launch_study
    from numeth_cli.runs.request import RunRequest
    from numeth_cli.spec.python_objects import convert_python_value

    sources = convert_python_value([] if reuse is None else reuse, ("reuse",))
    request = RunRequest(
        spec if isinstance(spec, Mapping) else Path(spec),
        study=study,
        overrides=dict(set or {}),
        seed=seed,
        workers=workers,
        reuse=sources if isinstance(sources, list) else [sources],
        output_directory=None if out is None else Path(out),
        report=report,
    )
    return launch_study(request).raise_for_status()


def load_run(run: PathArgument = "latest", *, out: PathArgument | None = None) -> RunOutcome:
    """Return the outcome of a run that has ended or waits: a path, a name or "latest" in `out`."""
    from numeth_cli.runs.api import find_stored_run
    from numeth_cli.runs.outcome import RunOutcome

    return RunOutcome.from_stored_run(find_stored_run(run, out))


def resume_run(
    run: PathArgument = "latest",
    *,
    results: Any = None,
    replace: bool = False,
    workers: int | None = None,
    out: PathArgument | None = None,
    report: bool = True,
) -> RunOutcome:
    """Continue a stopped or waiting run, as `numeth runs resume` does.

    `results` are filled rows of the table "pending": a DataFrame, a mapping of arrays or a file.
    With `replace`, they correct earlier results.
    """
    from numeth_cli.runs.api import find_stored_run, resume_with_results
    from numeth_cli.runs.request import RunRequest

    path = find_stored_run(run, out).path
    request = RunRequest(path, workers=workers, replaces=replace, report=report)
    return resume_with_results(path, results, request)


def load_surrogate(run: PathArgument = "latest", *, out: PathArgument | None = None) -> Surrogate:
    """Return the surrogate of a run of `surrogate fit`, `surrogate active` or `rsm fit`."""
    from numeth_cli.runs.api import Surrogate, find_stored_run

    return Surrogate(find_stored_run(run, out, Surrogate.FILE_NAME).path)
