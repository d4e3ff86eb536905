"""Writing of a run directory."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from numeth_cli.errors import SpecError
from numeth_cli.results import Columns, Figure, Files
from numeth_cli.runs.reports.markdown import to_markdown
from numeth_cli.runs.reports.page import FigureReference, ReportPage, strip_absolute_paths
from numeth_cli.runs.reports.renderer import render_in_subprocess
from numeth_cli.runs.storage import environment
from numeth_cli.runs.storage.atomic_files import (
    PARTIAL_SUFFIX,
    to_json,
    to_plain,
    write_atomically,
    write_text,
)
from numeth_cli.runs.storage.csv_export import write_csv, write_workbook
from numeth_cli.runs.storage.lock import LOCK_FILE
from numeth_cli.runs.storage.stored import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    PAGE_FILE,
    PENDING_FILE,
    PROGRESS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    StoredRun,
)
from numeth_cli.spec.files import INPUTS_DIRECTORY, InputFileRegistry, hash_file
from numeth_cli.spec.run_names import RESULT_FILE, SPEC_FILE, TIMESTAMP_FORMAT, sanitize_name
from numeth_cli.studies.common.outputs import get_max_row_count

MAX_COPY_BYTES = 100_000_000
EXECUTABLE_MAGIC_NUMBERS = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# Tables of unbounded length that no `from:` input reads. The journal keeps the evaluations.
TRUNCATED_TABLES = ("evaluations.csv",)
# These are temporary, or may change after the run has ended.
UNHASHED_FILES = (
    MANIFEST_FILE,
    REPORT_FILE,
    LOCK_FILE,
    PENDING_FILE,
    PROGRESS_FILE,
    "work",
    "journal.sqlite-wal",
    "journal.sqlite-shm",
)


class RunDirectory:
    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.manifest = manifest
        self._start_time = time.perf_counter()

    @classmethod
    def create_run(
        cls,
        runs_directory: Path,
        name: str,
        spec: str,
        files: InputFileRegistry,
        versions: Mapping[str, str],
    ) -> RunDirectory:
        """Create the directory atomically, with its spec, manifest and input files."""
        try:
            runs_directory.mkdir(parents=True, exist_ok=True)
            while True:
                started = datetime.now(UTC)
                path = runs_directory / f"{started:{TIMESTAMP_FORMAT}}-{sanitize_name(name)}"
                temporary_path = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
                with suppress(FileExistsError):
                    temporary_path.mkdir()
                    if not path.exists():
                        break
                    temporary_path.rmdir()
        except OSError as error:
            message = f"cannot create a run directory in {runs_directory}: {error.strerror}"
            raise SpecError(message, location="--out") from None
        try:
            write_text(temporary_path / SPEC_FILE, spec)
            manifest = {
                "format": FORMAT_VERSION,
                **environment.describe_environment(versions),
                "command": sys.argv,
                "git_commit": environment.get_git_commit(files.spec_directory),
                "started": started.isoformat(),
                "seconds": 0.0,
                "spec_folder": str(files.spec_directory),
                "runs_folder": str(runs_directory),
                "merged": {str(source): hash_file(source) for source in files.merged_specs},
                "read": {},
                "written": {SPEC_FILE: hash_file(temporary_path / SPEC_FILE)},
            }
            directory = cls(temporary_path, manifest)
            directory.store_inputs(files)
            directory.path = temporary_path.rename(path)
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)
        return directory

    @classmethod
    def from_stored_run(
        cls, run: StoredRun, spec: str | None, versions: Mapping[str, str]
    ) -> RunDirectory:
        """Reopen `run` and mark it unfinished. `spec`, if given, replaces the stored spec."""
        manifest = run.manifest | environment.describe_environment(versions)
        launch = {"command": sys.argv, "started": datetime.now(UTC).isoformat()}
        before = {key: run.manifest[key] for key in ("versions", "platform")}
        manifest["resumed"] = [*manifest.get("resumed", ()), launch | {"before": before}]
        if spec:
            write_text(run.path / SPEC_FILE, spec)
        manifest["written"] = {SPEC_FILE: hash_file(run.path / SPEC_FILE)}
        write_text(run.path / MANIFEST_FILE, to_json(manifest))
        (run.path / REPORT_FILE).unlink(missing_ok=True)
        for stale_path in (run.path / "figures", *run.path.glob(f".*{PARTIAL_SUFFIX}")):
            shutil.rmtree(stale_path, ignore_errors=True)
        return cls(run.path, manifest)

    def store_inputs(self, files: InputFileRegistry) -> None:
        """Copy and hash what the run has read since the last call."""
        uncopied = {path.resolve() for path in files.uncopied_paths}
        for name, source in files.paths_by_name.items():
            if name not in self.manifest["read"]:
                copied = source.resolve() not in uncopied and _should_copy_file(source)
                copied |= source in files.table_paths.values()  # no other copy outlasts the run
                if copied:
                    with write_atomically(self.path / name) as temporary_path:
                        shutil.copy(source, temporary_path)
                        temporary_path.chmod(temporary_path.stat().st_mode | 0o200)
                self.manifest["read"][name] = {
                    "source": str(files.get_original_path(source)),
                    "sha256": hash_file(self.path / name if copied else source),
                    "copied": copied,
                }
        write_text(self.path / MANIFEST_FILE, to_json(self.manifest))

    def write_files(self, files: Files) -> None:
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", self.path) as temporary_directory:
            for name, content in files.items():
                temporary_path = Path(temporary_directory, name)
                temporary_path.parent.mkdir(parents=True, exist_ok=True)
                content(temporary_path) if callable(content) else write_csv(temporary_path, content)
            for temporary_path in list(filter(Path.is_file, Path(temporary_directory).rglob("*"))):
                target = self.path / temporary_path.relative_to(temporary_directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.replace(target)

    def finalize_run(
        self,
        result: dict[str, Any],
        page: ReportPage,
        figures: Sequence[Figure] | None,
        **manifest_fields: Any,
    ) -> ReportPage:
        """Write result.json first, then the summary and, unless `figures` is None, the report."""
        write_text(self.path / RESULT_FILE, to_json(result))
        if figures:
            page = self._render_figures(page, figures)
        write_text(self.path / PAGE_FILE, to_json(to_plain(page)))
        write_text(self.path / SUMMARY_FILE, to_markdown(page))
        if figures is not None:
            write_report(self.path, page)
        self.manifest |= {"report": figures is not None, **manifest_fields}
        self.manifest["seconds"] += round(time.perf_counter() - self._start_time, 3)
        self.manifest["written"] = {
            path.relative_to(self.path).as_posix(): hash_file(path)
            for entry in sorted(self.path.iterdir())
            if entry.name not in (INPUTS_DIRECTORY, *UNHASHED_FILES)
            and not entry.name.endswith(PARTIAL_SUFFIX)
            for path in (sorted(entry.rglob("*")) if entry.is_dir() else [entry])
            if path.is_file()
        }
        write_text(self.path / MANIFEST_FILE, to_json(self.manifest))
        return page

    def _render_figures(self, page: ReportPage, figures: Sequence[Figure]) -> ReportPage:
        references: dict[str, FigureReference] = {}
        failures = []
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", self.path) as temporary_directory:
            rendered_paths = render_in_subprocess(figures, Path(temporary_directory).absolute())
            for index, figure in enumerate(figures):
                file = f"figures/{sanitize_name(figure.name)}.png"
                if file.lower() in references:
                    file = f"{file.removesuffix('.png')}-{len(references)}.png"
                try:
                    _write_figure(figure, self.path / file, rendered_paths.get(index))
                    references[file.lower()] = FigureReference(file, figure.title, figure.caption)
                except (ValueError, ArithmeticError, IndexError) as error:  # as on non-finite data
                    failures.append(f"The figure {figure.title!r} could not be drawn: {error}")
        return replace(page, pictures=[*references.values()], warnings=page.warnings + failures)


def _write_figure(figure: Figure, path: Path, rendered_path: Path | None) -> None:
    with write_atomically(path) as temporary_path:
        if rendered_path:
            rendered_path.replace(temporary_path)
        else:
            from numeth_cli.runs.reports.drawing import render_figure

            render_figure(figure, temporary_path)


def truncate_large_tables(files: Files, add_warning: Callable[[str], None]) -> Files:
    """Cut the `TRUNCATED_TABLES` among `files` to the default cell limit."""
    files = dict(files)
    for name in TRUNCATED_TABLES:
        if isinstance(columns := files.get(name), Mapping):
            row_count, limit = max(map(len, columns.values())), get_max_row_count(len(columns))
            if row_count > limit:
                files[name] = {key: column[:limit] for key, column in columns.items()}
                add_warning(f"{name} is truncated to the first {limit:,} of {row_count:,} rows.")
    return files


def write_report(run_directory: Path, page: ReportPage) -> Path:
    from numeth_cli.runs.reports.html import to_html

    spec = strip_absolute_paths((run_directory / SPEC_FILE).read_text(encoding="utf-8"))
    write_text(run_directory / REPORT_FILE, to_html(page, spec, run_directory))
    return run_directory / REPORT_FILE


def _should_copy_file(path: Path) -> bool:
    with path.open("rb") as file:
        is_binary = file.read(4).startswith(EXECUTABLE_MAGIC_NUMBERS)
    return not is_binary and path.stat().st_size <= MAX_COPY_BYTES


def export_table(path: Path, columns: Columns) -> None:
    """Write a table outside the run directory. An existing file is never overwritten."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError as error:
        raise SpecError(f"cannot be written: {error.strerror}", location=str(path)) from None
    with write_atomically(path) as temporary_path:
        (write_workbook if path.suffix.lower() == ".xlsx" else write_csv)(temporary_path, columns)
