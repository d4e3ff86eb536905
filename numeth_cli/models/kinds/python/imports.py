"""Discovery and import of the user's modules, which a run copies and hashes."""

import ast
import importlib
import importlib.util
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType


def _find_package_root(file: Path) -> Path:
    """Return the directory that holds the outermost package of `file`."""
    return next(directory for directory in file.parents if not (directory / "__init__.py").exists())


def find_local_imports(file: Path, search_directories: Sequence[Path] = ()) -> set[Path]:
    """Return `file` and the local files that it imports transitively, by static analysis."""
    roots = tuple(dict.fromkeys((file.parent, _find_package_root(file), *search_directories)))
    visited, pending = set(), [file]
    while pending:
        if (current := pending.pop()) not in visited and current.is_file():
            visited.add(current)
            pending += _iter_import_candidates(current, roots)
    return visited


def _iter_import_candidates(file: Path, roots: tuple[Path, ...]) -> Iterator[Path]:
    yield file.with_name("__init__.py")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except SyntaxError, ValueError:
        return  # the import reports the error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for alias in node.names:
                for path in file.parents[level - 1 : level] if level else roots:
                    for part in filter(None, f"{prefix}.{alias.name}".split(".")):
                        yield from (path / f"{part}.py", path / part / "__init__.py")
                        path /= part


def import_source(source: Path | str) -> ModuleType:
    if isinstance(source, str):
        return importlib.import_module(source)
    root = _find_package_root(source)
    sys.path[:0] = [str(root), str(source.parent)]
    if root != source.parent:
        parts = source.relative_to(root).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = source.stem if source.stem not in sys.modules else f"users_{source.stem}"
    module_spec = importlib.util.spec_from_file_location(name, source)
    assert module_spec and module_spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    return module


def list_user_module_files(names: set[str]) -> list[str]:
    """Return the files of the modules `names`, except those of Python and installed packages."""
    files = [str(getattr(sys.modules[name], "__file__", None) or "") for name in sorted(names)]
    return [file for file in files if Path(file).is_file() and is_user_file(file)]


def is_user_file(path: str) -> bool:
    """Whether `path` is outside the standard library, numeth and installed packages."""
    system_prefixes = (
        sysconfig.get_path("stdlib") + os.sep,
        f"{Path(__file__).parents[3]}{os.sep}",
        "<",
    )
    return not (path.startswith(system_prefixes) or _is_installed(path))


def get_library_versions(names: set[str]) -> dict[str, str]:
    """Return `__version__` of each installed top-level package among the modules `names`."""
    packages = {name: getattr(sys.modules[name], "__dict__", {}) for name in sorted(names)}
    return {
        name: str(package["__version__"])
        for name, package in packages.items()
        if "." not in name and "__version__" in package and _is_installed(package.get("__file__"))
    }


def _is_installed(file: str | None) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file or "").parts)
