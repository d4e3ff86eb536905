"""Spec fields for a command line, a Python function and their supporting files."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from numeth_cli.spec.fields import Text, create_converter_schema, describe_value, ensure_list
from numeth_cli.spec.files import InputFile, get_active_registry, get_copy_name, to_path_string

INTERPRETERS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "python", "pypy", "perl"}
INTERPRETERS |= {"ruby", "node", "julia", "rscript", "octave", "lua", "tclsh", "awk", "gawk"}
INTERPRETERS |= {"java", "pwsh", "powershell", "php", "py"}
INLINE_CODE_FLAGS = {"-c", "-e", "-m", "--eval", "-command"}
SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&", "&>"}
IN_MEMORY = "<in memory>"  # the source of a callable that no file holds
MAX_FILE_COUNT = 10_000
WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Command:
    """A command line. Arguments that name the user's files are Paths."""

    arguments: tuple[str | Path, ...]

    def to_plain(self) -> str:
        return shlex.join(get_copy_name(a) if isinstance(a, Path) else a for a in self.arguments)

    @property
    def is_interpreted(self) -> bool:
        return Path(self.arguments[0]).stem.lower().rstrip("0123456789.") in INTERPRETERS


def _to_command(raw: Any) -> Command:
    if not isinstance(raw, str):
        raise ValueError(f"expected a command line, not {describe_value(raw)}; put it in quotes")
    files = get_active_registry()
    directory = files.get_base_directory(raw)
    # A space in a placeholder such as {`Temp (C)`} does not end a word; no argument holds NUL.
    masked = re.sub(r"\{`[^`]+`", lambda match: match[0].replace(" ", "\0"), raw)
    lexer = shlex.shlex(masked, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # paths hold backslashes
    arguments = [argument.replace("\0", " ") for argument in lexer]
    if not arguments:
        raise ValueError("is empty")
    if shell_operators := SHELL_OPERATORS.intersection(raw.split()).intersection(arguments):
        raise ValueError(
            f"{shell_operators.pop()} needs a shell, and none is used: list the steps, use `stdin` "
            "and `outputs`, or put the line in a script"
        )
    resolved_arguments: list[str | Path] = list(arguments)
    program = arguments[0]
    is_bare = not {"/", "\\"} & set(program)
    if not (is_bare and shutil.which(program)):
        if is_bare and not files.resolve_path(program, directory).is_file():
            raise ValueError(f"the program {program!r} is neither on the PATH nor beside the spec")
        resolved_arguments[0] = files.require_file(program, directory)
    if Command(tuple(arguments)).is_interpreted:
        for position, argument in enumerate(arguments[1:], 1):
            is_inline = argument.lower() in INLINE_CODE_FLAGS
            if is_inline and not files.resolve_path(arguments[-1], directory).is_file():
                break
            if not argument.startswith("-"):
                if os.path.isfile(files.resolve_path(argument, directory)):  # noqa: PTH113
                    resolved_arguments[position] = files.require_file(argument, directory)
                break
    return Command(tuple(resolved_arguments))


@dataclass
class FunctionReference:
    source: Path | str  # a file or an installed module; for `function`, set once one is found
    name: str
    function: Callable[..., Any] | None = None  # as passed from Python

    def to_plain(self) -> str:
        source = get_copy_name(self.source) if isinstance(self.source, Path) else self.source
        return f"{source}:{self.name}"


def _to_function(raw: Any) -> FunctionReference:
    if callable(raw):
        name = getattr(getattr(raw, "func", raw), "__name__", type(raw).__name__)
        return FunctionReference(IN_MEMORY, str(name), raw)
    files = get_active_registry()
    source, _, name = to_path_string(raw).rpartition(":")
    if source == IN_MEMORY:
        raise ValueError(
            f"{name} was a callable in memory, so the run cannot be verified or resumed from its "
            "directory alone; call numeth_cli.run again with the callable, and this run as `reuse`"
        )
    if not source or not name.strip().isidentifier():
        raise ValueError(f"expected file.py:function or module:function, not {describe_value(raw)}")
    directory = files.get_base_directory(raw)
    if not source.endswith(".py"):
        stem = source.replace(".", "/")
        candidates = (f"{stem}.py", f"{stem}/__init__.py")
        local_paths = [path for path in candidates if files.resolve_path(path, directory).exists()]
        if not local_paths:
            return FunctionReference(source, name.strip())
        source = local_paths[0]
    return FunctionReference(files.require_file(source, directory), name.strip())


def _to_files(raw: Any) -> dict[str, Path]:
    """Return source paths by their names in a work directory, expanding directories and globs."""
    files, paths_by_name = get_active_registry(), {}
    if isinstance(raw, dict):
        return {_validate_work_path(k): files.require_file(to_path_string(raw[k])) for k in raw}
    for text in map(to_path_string, ensure_list(raw)):
        path = files.resolve_path(text)
        if os.path.isdir(path):  # noqa: PTH112
            root, entries = path.parent, _iter_directory_files(path)
        elif WILDCARD.search(text) and not os.path.exists(path):  # noqa: PTH110
            root, entries = _expand_glob(text, path, files.runs_directory)
        else:
            paths_by_name[files.get_original_path(path).name] = files.require_file(text)
            continue
        for entry in entries:
            name = entry.relative_to(root).as_posix()
            if paths_by_name.setdefault(name, files.register_file(entry)) != entry:
                raise ValueError(f"{text!r} gives a second file the name {name!r}; rename one")
            if len(paths_by_name) > MAX_FILE_COUNT:
                raise ValueError(f"{text!r} holds more than {MAX_FILE_COUNT:,} files; name fewer")
    return dict(sorted(paths_by_name.items()))


def _expand_glob(text: str, path: Path, runs_directory: Path) -> tuple[Path, Iterator[Path]]:
    """Return the directory before the first wildcard, and the matching files below it."""
    parts = PurePosixPath(text.strip().replace("\\", "/")).parts
    first = next(index for index, part in enumerate(parts) if WILDCARD.search(part))
    root, pattern = Path(*path.parts[: first - len(parts)]), "/".join(parts[first:])
    names = glob.iglob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (it skips dotfiles)
    matches = [
        match
        for match in map(root.joinpath, names)
        if match.exists() and not match.is_relative_to(runs_directory.absolute())
    ]
    if not matches:
        raise ValueError(f"no file matches {text!r}")
    return root, (
        entry
        for match in matches
        for entry in (_iter_directory_files(match) if match.is_dir() else [match])
    )


def _iter_directory_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield files recursively, following symbolic links except those that form a cycle."""
    resolved = directory.resolve()
    if directory.name == "__pycache__" or any(path.is_relative_to(resolved) for path in ancestors):
        return
    for entry in directory.glob("*"):
        if entry.is_dir():
            yield from _iter_directory_files(entry, (*ancestors, resolved))
        elif entry.is_file():
            yield entry


def _validate_work_path(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.name or ":" in name:
        raise ValueError(f"{name!r} must be a name inside the work directory")
    return str(path)


def _get_copy_names(files: dict[str, Path]) -> dict[str, str]:
    return {name: get_copy_name(path) for name, path in files.items()}


CommandField = Annotated[Command, create_converter_schema(_to_command, Command.to_plain)]
FunctionField = Annotated[
    FunctionReference, create_converter_schema(_to_function, FunctionReference.to_plain)
]
WorkFile = Annotated[Text, AfterValidator(_validate_work_path)]
FileMap = dict[WorkFile, InputFile]
InputFiles = Annotated[
    dict[str, Path],
    create_converter_schema(_to_files, _get_copy_names),
    WithJsonSchema({"type": ["string", "array", "object"]}),
]
