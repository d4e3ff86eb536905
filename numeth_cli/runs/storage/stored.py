"""Reading of a run directory, without executing any of its files."""

import json
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from numeth_cli.errors import SpecError
from numeth_cli.models.workspace import WORK_INDEX_FILE
from numeth_cli.runs.reports.page import ReportPage
from numeth_cli.runs.storage.lock import is_running
from numeth_cli.spec.files import hash_file
from numeth_cli.spec.run_names import RESULT_FILE, SPEC_FILE, find_run
from numeth_cli.spec.yaml_reader import read_spec_bytes, read_yaml

FORMAT_VERSION = 1
MANIFEST_FILE, PAGE_FILE, PROGRESS_FILE = "manifest.json", "summary.json", "progress.json"
SUMMARY_FILE, REPORT_FILE = "summary.md", "report.html"
PENDING_FILE, REQUEST_LOG_FILE, RESULTS_DIRECTORY = "pending.csv", "requests.json", "returned"


@dataclass
class FileEntry:
    source: str
    sha256: str
    copied: bool


@dataclass
class Manifest:
    """The part of a manifest that is read back."""

    versions: dict[str, str]
    platform: dict[str, Any]
    seconds: float
    spec_folder: str
    runs_folder: str
    read: dict[str, FileEntry]
    written: dict[str, str]


@cache
def _get_manifest_adapter() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


@dataclass(frozen=True)
class StoredRun:
    path: Path

    @classmethod
    def from_reference(cls, reference: str, runs_directory: Path, *file_names: str) -> StoredRun:
        """Find a run by path, unique prefix, name (the newest) or `latest`."""
        if os.path.isfile(Path(reference, SPEC_FILE)):  # noqa: PTH113 (it accepts invalid names)
            return cls(Path(reference).resolve())
        try:
            return cls(find_run(reference, runs_directory, *file_names).resolve())
        except ValueError as error:
            raise SpecError(str(error)) from None

    def _read_json(self, name: str) -> dict[str, Any]:
        location = str(self.path / name)
        try:
            data = json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            hint = "; if the run is unfinished, `numeth runs resume` it" * (name != MANIFEST_FILE)
            raise SpecError(f"is missing{hint}", location=location) from None
        except (OSError, ValueError, RecursionError) as error:
            raise SpecError(f"is damaged: {error}", location=location) from None
        if not isinstance(data, dict):
            raise SpecError("is damaged: it is not a JSON object", location=location)
        if data.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            message = f"has format {data['format']}; upgrade numeth to read it"
            raise SpecError(message, location=location)
        return data

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = self._read_json(MANIFEST_FILE)
        location = str(self.path / MANIFEST_FILE)
        try:
            _get_manifest_adapter().validate_python(manifest)
        except ValidationError as error:
            details = error.errors()[0]
            raise SpecError(f"is damaged: {details['msg']}", details["loc"], location) from None
        for name in (*manifest["read"], *manifest["written"]):
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise SpecError(f"is damaged: {name} is outside the run", location=location)
        return manifest

    @cached_property
    def result(self) -> dict[str, Any]:
        return self._read_json(RESULT_FILE)

    @cached_property
    def page(self) -> ReportPage:
        try:
            return ReportPage.from_plain(self._read_json(PAGE_FILE))
        except (KeyError, TypeError) as error:
            raise SpecError(f"is damaged: {error}", location=str(self.path / PAGE_FILE)) from None

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The spec as plain data. The files that it names are not opened."""
        location = str(self.path / SPEC_FILE)
        data = read_yaml(read_spec_bytes(self.path / SPEC_FILE, location), location, self.path)[0]
        if not isinstance(data, dict):
            raise SpecError("is damaged: it is not a mapping", location=location)
        return data

    @property
    def has_ended(self) -> bool:
        return RESULT_FILE in self.manifest["written"]

    @property
    def status(self) -> str:
        if self.has_ended:
            return str(self.result.get("status"))
        return "running" if is_running(self.path) else "unfinished"

    @property
    def has_new_results(self) -> bool:
        """Whether results of an external model were logged after the last launch had ended."""
        digest = self.manifest["written"].get(REQUEST_LOG_FILE)
        return digest is not None and hash_file(self.path / REQUEST_LOG_FILE) != digest

    @property
    def input_hashes(self) -> dict[str, str]:
        return {name: entry["sha256"] for name, entry in self.manifest["read"].items()}

    @property
    def table_hashes(self) -> dict[str, str]:
        """The hashes of the study's own files, such as samples.csv."""
        excluded = (SPEC_FILE, RESULT_FILE, PAGE_FILE, SUMMARY_FILE, "journal.sqlite", "figures/")
        prefixes = (*excluded, WORK_INDEX_FILE, REQUEST_LOG_FILE, f"{RESULTS_DIRECTORY}/")
        return {k: v for k, v in self.manifest["written"].items() if not k.startswith(prefixes)}

    def find_modified_files(self) -> list[str]:
        """Return a message for each file that is missing or differs from its recorded hash."""
        input_entries = self.manifest["read"].items()
        hashes = {name: entry["sha256"] for name, entry in input_entries if entry["copied"]}
        return [
            f"{name} {'has changed' if (self.path / name).is_file() else 'is missing'}"
            for name, digest in (hashes | self.manifest["written"]).items()
            if not (self.path / name).is_file() or hash_file(self.path / name) != digest
        ]
