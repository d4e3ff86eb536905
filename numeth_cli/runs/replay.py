"""Preparation of a stored run for replay, from its stored copies or the user's current files."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from numeth_cli.errors import SpecError, SpecErrors
from numeth_cli.runs.preparation import PreparedStudy, prepare_study
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.files import InputFileRegistry, hash_file, map_under_root
from numeth_cli.spec.run_names import SPEC_FILE


def find_original_files(run: StoredRun) -> dict[str, Path]:
    """Return the original input files that exist, by copy name, also if the project has moved."""
    old_directory, new_directory = Path(run.manifest["runs_folder"]), run.path.parent
    paths_by_name = {}
    for name, entry in run.manifest["read"].items():
        source = Path(entry["source"])
        relocated = _iter_relocated_paths(source, old_directory, new_directory)
        paths_by_name[name] = _find_existing_file([*relocated, source])
    return {name: path for name, path in paths_by_name.items() if path}


def find_files_in_directory(run: StoredRun, directory: Path) -> dict[str, Path]:
    """Return the run's input files that `directory` has, by copy name."""
    old_directory, paths_by_name = Path(run.manifest["spec_folder"]), {}
    entries = run.manifest["read"]
    base_names = [PurePosixPath(name).name for name in entries]
    for (name, entry), base_name in zip(entries.items(), base_names, strict=True):
        candidates = [directory.joinpath(*PurePosixPath(name).parts[1:])]
        candidates += [directory / base_name] * (base_names.count(base_name) == 1)
        candidates += _iter_relocated_paths(Path(entry["source"]), old_directory, directory)
        paths_by_name[name] = _find_existing_file(candidates)
    return {name: path for name, path in paths_by_name.items() if path}


def _iter_relocated_paths(path: Path, old_directory: Path, new_directory: Path) -> Iterator[Path]:
    """Yield the path that `path` has if it moved with `old_directory` to `new_directory`."""
    if path.anchor == old_directory.anchor and path.parts[1:2] == old_directory.parts[1:2]:
        yield Path(os.path.normpath(new_directory / os.path.relpath(path, old_directory)))


def _find_existing_file(paths: Sequence[Path]) -> Path | None:
    return next(filter(os.path.isfile, paths), None)


def submits_jobs(run: StoredRun) -> bool:
    """Whether a replay of `run` on this machine evaluates its model on SLURM."""
    return (run.spec.get("execution") or {}).get("slurm") is not None and bool(
        shutil.which("sbatch")
    )


def create_temporary_directory(run: StoredRun) -> TemporaryDirectory[str]:
    """SLURM's nodes share the runs directory, but not this machine's temporary directory."""
    parent = run.path.absolute().parent if submits_jobs(run) else None
    return TemporaryDirectory(prefix=".numeth-", dir=parent, ignore_cleanup_errors=True)


def prepare_staging_directory(
    run: StoredRun, staging_directory: Path, overrides: Mapping[str, Path]
) -> dict[str, Path]:
    """Stage the inputs outside the run, so that a model that writes files cannot modify it."""
    paths_by_name = find_original_files(run) | dict(overrides)
    input_paths = {}
    for name, entry in run.manifest["read"].items():
        target = map_under_root(entry["source"], staging_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry["copied"] and name not in overrides and (run.path / name).is_file():
            input_paths[name] = Path(shutil.copy(run.path / name, target))
            if target.read_bytes()[:2] == b"#!":
                target.chmod(0o700)  # archives lose permissions
        elif name in paths_by_name and (name in overrides or not entry["copied"]):
            input_paths[name] = paths_by_name[name]
            try:
                target.symlink_to(paths_by_name[name])  # sibling files may import it
            except OSError:
                shutil.copy(paths_by_name[name], target)
    return input_paths


def prepare_replay(
    run: StoredRun, input_paths: Mapping[str, Path], request: RunRequest
) -> PreparedStudy:
    """Prepare the stored spec. `input_paths` maps each copy name to the file to read."""
    for assignment in request.assignments:
        if not assignment.strip().startswith("execution."):
            hint = "for other changes, run the spec again with --reuse"
            raise SpecError(f"only execution.* can be set here; {hint}", location="--set")
    entries = run.manifest["read"]
    sources = {name: Path(entry["source"]) for name, entry in entries.items()}
    substitutes = {sources[name]: path for name, path in input_paths.items()}
    files = InputFileRegistry(Path(run.manifest["spec_folder"]), run.path.parent, substitutes)
    files.restore_copy_names(sources, run.path)
    try:
        return prepare_study(
            replace(request, source=run.path / SPEC_FILE, replayed_run=run.path), files
        )
    except SpecError as error:
        message = "was hashed, not copied, and is missing; restore it, or use `runs verify --files`"
        missing = [k for k in entries if k not in input_paths and not entries[k]["copied"]]
        errors = [SpecError(message, location=str(sources[name])) for name in missing]
        raise SpecErrors([error, *errors]) from None


def find_changed_files(run: StoredRun, input_paths: Mapping[str, Path]) -> list[str]:
    """Return the display names of the `input_paths` whose hashes differ from the manifest's."""
    entries = run.manifest["read"]
    return [
        name.partition("/")[2] if "/elsewhere/" not in name else path.name
        for name, path in input_paths.items()
        if name in entries and hash_file(path) != entries[name]["sha256"]
    ]
