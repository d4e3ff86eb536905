"""The options of one launch, from the command line or the Python API."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunRequest:
    source: Path | Mapping[str, Any]
    study: str | None = None  # as the command names it
    assignments: Sequence[str] = ()  # key.path=value
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the same, from Python
    seed: int | None = None
    workers: int | None = None
    reuse: Sequence[Any] = ()  # runs and tables by name or path, or mappings of columns
    replayed_run: Path | None = None  # its journal stands in for the runs under `reuse`
    result_files: Sequence[Path] = ()  # filled copies of pending.csv, for a resume
    replaces: bool = False  # whether their rows override earlier results
    output_directory: Path | None = None
    report: bool = True
    # Bars on a terminal, and otherwise lines in a log, which only the command line asks for.
    show_progress: bool = field(default_factory=lambda: bool(sys.stderr and sys.stderr.isatty()))
    options: Mapping[str, Any] = field(default_factory=dict)  # of one study, such as `sheet`
