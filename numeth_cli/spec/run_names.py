"""Names of run directories, and lookup of a run by name, prefix or `latest`."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from numeth_cli.errors import SpecError, suggest_choices

SPEC_FILE = "spec.yaml"
RESULT_FILE = "result.json"
TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S.%fZ"
RUN_NAME_PATTERN = re.compile(r"\d{8}T\d{6}\.\d{6}Z-(?P<name>.+)")
MAX_NAME_LENGTH = 60
# The studies that write each file that a spec can take from a run.
FIT_FILE = "distributions.json"
STUDIES_BY_FILE = {
    "surrogate.json": ("surrogate fit", "surrogate active", "rsm fit"),
    FIT_FILE: ("dist fit",),
    "posterior.csv": ("bayes calibrate",),
    "samples.csv": ("mc run", "mc sensitivity"),
}


def get_runs_directory(output_directory: str | Path | None = None) -> Path:
    return Path(output_directory or os.environ.get("NUMETH_RUNS") or "runs").absolute()


def sanitize_name(name: str) -> str:
    """Return `name` in a form that is valid within a file name."""
    encoding = sys.getfilesystemencoding()
    name = name.encode(encoding, "replace").decode(encoding)
    return re.sub(r"[^\w.-]+", "-", name)[:MAX_NAME_LENGTH].strip("-.") or "run"


def list_run_directories(runs_directory: Path) -> list[Path]:
    """Return the run directories, oldest first."""
    specs = runs_directory.glob(f"[!.]*/{SPEC_FILE}")
    return sorted((spec.parent for spec in specs), key=lambda path: path.name)


def find_run(reference: str, runs_directory: Path, *file_names: str) -> Path:
    """Return the newest run named `reference`, the `latest`, or the only one with that prefix.

    With `file_names`, runs of studies that write none of them are skipped. A run that failed to
    write it is not skipped, so an older run's file never stands in for it.
    """
    runs = list_run_directories(runs_directory)

    def filter_by_study(candidates: list[Path]) -> Iterator[Path]:
        for run in reversed(candidates):
            if not file_names or any(
                (run / name).is_file()
                or _read_spec_value(run, "study") in (None, *STUDIES_BY_FILE[name])
                for name in file_names
            ):
                yield run

    is_latest = reference == "latest"
    suffixes = {run: m["name"] for run in runs if (m := RUN_NAME_PATTERN.fullmatch(run.name))}
    suffix = sanitize_name(reference)
    suffix_matches = [run for run in suffixes if is_latest or suffixes[run] == suffix]
    for run in filter_by_study(suffix_matches):
        # Distinct names such as T+5 and T-5 share a directory suffix; the spec has the exact one.
        if is_latest or _read_spec_value(run, "name") in (None, reference):
            return run
    prefixed = [run for run in runs if reference and run.name.startswith(reference)]
    matches = [run for run in runs if run.name == reference] or [*filter_by_study(prefixed)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{len(matches)} runs start with {reference!r}; give more of the name")
    names = [_read_spec_value(run, "name") or run.name for run in filter_by_study([*suffixes])]
    subject = f"no run with a {' or '.join(file_names)}" if file_names else "no run"
    hint = suggest_choices(reference, names)
    raise ValueError(f"{subject} in {runs_directory} is called {reference!r}; {hint}")


def get_run_file(run: Path, *file_names: str) -> Path:
    """Return the first of `file_names` in `run`. Raise ValueError unless the run has succeeded."""
    present_names = [name for name in file_names if (run / name).is_file()]
    file_name = present_names[0] if present_names else " or ".join(file_names)
    try:
        status = json.loads((run / RESULT_FILE).read_bytes())["status"]
    except FileNotFoundError:
        status = "unfinished" if (run / SPEC_FILE).exists() else "done"  # or not a run directory
    except OSError, ValueError, LookupError, TypeError:
        status = "damaged"
    if status != "done":
        raise ValueError(
            f"the run {run.name} has the status {status!r}, so its {file_name} cannot be used; "
            "resume or repeat it, or give the directory of a run that is done"
        )
    if not present_names:
        raise ValueError(f"the run {run.name} has no {file_name}; name a finished run that has")
    return run.absolute() / file_name


def _read_spec_value(run: Path, key: str) -> str | None:
    """Return a top-level value of the run's spec, or None if the spec is unreadable or lacks it."""
    from numeth_cli.spec.yaml_reader import read_spec_bytes, read_yaml

    try:
        return str(read_yaml(read_spec_bytes(run / SPEC_FILE, SPEC_FILE), SPEC_FILE, run)[0][key])
    except SpecError, LookupError, TypeError:
        return None
