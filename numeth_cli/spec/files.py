"""The registry of input files, whose paths are relative to the spec that names them."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any

from numeth_cli.errors import is_misspelling
from numeth_cli.spec.fields import create_converter_schema, describe_value
from numeth_cli.spec.run_names import find_run, get_run_file
from numeth_cli.tables.columns import FRAME_SUFFIX, format_columns, is_column_mapping
from numeth_cli.text_format import join_words

INPUTS_DIRECTORY = "inputs"


class LocatedString(str):
    """A string with the directory of its spec file, against which a path is resolved."""

    directory: Path

    @classmethod
    def from_text(cls, text: str, directory: Path) -> LocatedString:
        located = cls(text)
        located.directory = directory
        return located


class InputFileRegistry:
    """Every file that a run reads, by the name of its copy in the run directory.

    In a replay, `substitutes` maps each original path to the file that replaces it.
    """

    def __init__(
        self,
        spec_directory: Path,
        runs_directory: Path,
        substitutes: Mapping[Path, Path] | None = None,
    ) -> None:
        self.spec_directory = spec_directory
        self.runs_directory = runs_directory
        self.paths_by_name: dict[str, Path] = {}
        self.uncopied_paths: set[Path] = set()
        self.merged_specs: list[Path] = []  # the spec and its includes
        self.table_paths: dict[str, Path] = {}  # of the tables given in memory, by CSV text
        self._access_log: list[Path] = []
        self._copy_names: dict[Path, str] = {}
        self._copy_directories: dict[Path, PurePosixPath] = {}
        self._substitutes = dict(substitutes or {})
        self._original_paths: dict[Path, Path] = {}

    def get_base_directory(self, text: str) -> Path:
        return text.directory if isinstance(text, LocatedString) else self.spec_directory

    def get_original_path(self, path: Path) -> Path:
        """Return the path that the file had in the original run."""
        return self._original_paths.get(path, path)

    def restore_copy_names(self, originals: Mapping[str, Path], directory: Path) -> None:
        """Adopt a stored run's copy names, and map its `inputs/...` paths to the substitutes."""
        for name, original in originals.items():
            actual = self._substitutes.setdefault(original, original)
            self._substitutes[directory / name] = actual
            self._original_paths[actual], self._copy_names[actual] = original, name

    def resolve_path(self, text: str, directory: Path | None = None) -> Path:
        """Return the absolute path for `text`, which need not exist."""
        expanded_path = Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111
        path = Path(os.path.normpath((directory or self.get_base_directory(text)) / expanded_path))
        return self._substitutes.get(path, path)

    def require_file(self, text: str, directory: Path | None = None) -> Path:
        """Resolve and register a readable file, or raise ValueError."""
        path = self.resolve_path(text, directory)
        if not os.path.isfile(path):  # noqa: PTH113 (it accepts invalid names)
            if os.path.isdir(path):  # noqa: PTH112
                raise ValueError(f"{text!r} is a directory; name a file")
            siblings = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []  # noqa
            matches = [repr(name) for name in siblings if is_misspelling(path.name, name)]
            matches = matches or [repr(name) for name in siblings if Path(name).stem == path.stem]
            hint = f"; did you mean {join_words(matches, 'or')}?" if matches else ""
            raise ValueError(f"there is no file {text!r}{hint}")
        if not os.access(path, os.R_OK):
            raise ValueError(f"{text!r} cannot be read; check its permissions")
        return self.register_file(path)

    def require_table(self, raw: Any, stem: str = "data") -> Path:
        """Register a file, or a temporary one for a mapping of columns. Equal tables share it."""
        if not is_column_mapping(raw):
            return self.require_file(to_path_string(raw))
        if (text := format_columns(raw)) not in self.table_paths:
            directory = Path(tempfile.mkdtemp(prefix="numeth-"))
            weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
            suffix = f"-{len(self.table_paths) + 1}" * bool(self.table_paths)
            path = self.table_paths[text] = directory / f"{stem}{suffix}{FRAME_SUFFIX}"
            path.write_text(text, encoding="utf-8", newline="")
            self._copy_names[path] = f"{INPUTS_DIRECTORY}/in-memory/{path.name}"
        return self.register_file(self.table_paths[text])

    def register_file(self, path: Path) -> Path:
        self.paths_by_name[self.get_copy_name(path)] = path
        self._access_log.append(path)
        return path

    @contextmanager
    def track_files(self) -> Iterator[list[Path]]:
        """Yield a list that, after the block, holds the files registered within it."""
        start = len(self._access_log)
        tracked_paths: list[Path] = []
        yield tracked_paths
        tracked_paths.extend(dict.fromkeys(self._access_log[start:]))

    def get_copy_name(self, path: Path) -> str:
        """Return the copy's name, which preserves relative layout and hides absolute paths."""
        if path not in self._copy_names:
            name = self._get_copy_directory(path.parent) / path.name
            while str(name) in self._copy_names.values():
                name = name.parent / "_" / name.name
            self._copy_names[path] = str(name)
        return self._copy_names[path]

    def _get_copy_directory(self, directory: Path) -> PurePosixPath:
        root = PurePosixPath(INPUTS_DIRECTORY)
        if directory.is_relative_to(self.spec_directory):
            return root / directory.relative_to(self.spec_directory).as_posix()
        for source_directory, copy_directory in self._copy_directories.items():
            if directory.is_relative_to(source_directory):
                return copy_directory / directory.relative_to(source_directory).as_posix()
        copy_directory = root / "elsewhere" / str(len(self._copy_directories) + 1)
        return self._copy_directories.setdefault(directory, copy_directory)

    @contextmanager
    def set_active(self) -> Iterator[None]:
        token = _ACTIVE_REGISTRY.set(self)
        try:
            yield
        finally:
            _ACTIVE_REGISTRY.reset(token)


_ACTIVE_REGISTRY: ContextVar[InputFileRegistry] = ContextVar("files")


def get_active_registry() -> InputFileRegistry:
    return _ACTIVE_REGISTRY.get(None) or InputFileRegistry(Path.cwd(), Path("runs"))


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def map_under_root(path: str, root: Path) -> Path:
    """Map an absolute POSIX or Windows `path` under `root`, so relative paths still resolve."""
    return root.joinpath(*(part for part in PureWindowsPath(path).parts[1:] if part != ".."))


def to_path_string(raw: Any) -> str:
    if not isinstance(raw, str | os.PathLike):
        raise ValueError(f"expected a file's path, not {describe_value(raw)}")
    return raw if isinstance(raw, str) else os.fspath(raw)


def get_copy_name(path: Path) -> str:
    return get_active_registry().get_copy_name(path)


def create_run_file_schema(*names: str) -> Any:
    """Return the schema of a Path to one of the files `names` of a run, found as in `find_run`."""

    def resolve_run_file(raw: Any) -> Path:
        files, text = get_active_registry(), to_path_string(raw)
        path = files.resolve_path(text)
        if path.is_file():
            return files.register_file(path)
        run = path if path.is_dir() else find_run(text, files.runs_directory, *names)
        return files.register_file(get_run_file(run, *names))

    return create_converter_schema(resolve_run_file, get_copy_name)


InputFile = Annotated[
    Path,
    create_converter_schema(lambda raw: get_active_registry().require_table(raw), get_copy_name),
]
