"""Reading of new or corrected `outputs` from the work directories that an earlier run kept."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from numeth_cli.errors import SpecError
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.journal import JOURNAL_FILE_NAME, EvaluationKey, Journal
from numeth_cli.models.kinds.command.execution import STDOUT, STDOUT_OFFSET, ProgramModel
from numeth_cli.models.model import EvaluationError
from numeth_cli.models.stored_arrays import encode_values
from numeth_cli.models.workspace import WORK_INDEX_FILE
from numeth_cli.spec.model import Outputs


def load_kept_outputs(evaluator: Evaluator, run_directory: Path, run_spec: Any) -> bool:
    """Offer the run's evaluations if its model differs only in `outputs`; else return False.

    `run_spec` is that run's spec as plain data.
    """
    model, cache, spec = evaluator.model, evaluator.cache, evaluator.binding.spec
    # A Dakota driver is told its outputs, so they are part of its input.
    if not (isinstance(model, ProgramModel) and cache) or spec.protocol:
        return False
    for part in (*evaluator.binding.key, "outputs"):
        run_spec = run_spec.get(part) if isinstance(run_spec, dict) else None
    try:
        old_outputs = TypeAdapter(Outputs).validate_python(run_spec)
    except ValidationError:
        return False
    digest = cache.fingerprint.with_definition(
        spec.model_copy(update={"outputs": old_outputs})
    ).digest
    if digest == cache.fingerprint.digest or not (run_directory / JOURNAL_FILE_NAME).exists():
        return False
    with closing(Journal(run_directory, writable=False)) as journal:
        if digest not in journal.read_models():
            return False
        known = journal.read_reused(digest) | journal.read_successes(digest)

    old_sources = old_outputs if isinstance(old_outputs, dict) else {}
    new_sources = spec.outputs if isinstance(spec.outputs, dict) else {}
    unchanged = [name for name, source in new_sources.items() if old_sources.get(name) == source]
    directories, outcomes, errors = _read_work_index(run_directory, digest), {}, []
    for key in known | directories:
        outputs = {name: known[key][name] for name in unchanged} if key in known else {}
        try:
            if len(outputs) < len(model.outputs or ()):
                directory = directories.get(key)
                outputs |= _read_directory(model, directory, outputs, has_succeeded=key in known)
            outcomes[key] = outputs
        except EvaluationError as error:
            if key in known or (directories[key] / STDOUT_OFFSET).exists():
                errors.append(str(error))
    if errors:
        count_text = f"{len(errors):,} of {len(errors) + len(outcomes):,} evaluations"
        message = (
            f"`outputs` changed since {run_directory.name}, and cannot be read for {count_text} "
            f"({errors[0]})"
        )
        if not outcomes:
            advice = "Correct `outputs`, reuse a run that kept the files, or run without reusing it"
            raise SpecError(f"{message}, so its values are stale. {advice}", "reuse")
        evaluator.binding.context.add_warning(f"{message}. Those are not reused.")
    cache.reusable = outcomes | cache.reusable
    return True


def _read_work_index(run_directory: Path, digest: str) -> dict[EvaluationKey, Path]:
    path, directories = run_directory / WORK_INDEX_FILE, {}
    # What follows the last newline is empty, or a line that a kill cut short.
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        directory = run_directory / "work" / Path(entry["directory"]).name
        if entry["model"] == digest and directory.is_dir():
            directories[encode_values(entry["inputs"]), entry["repeat"]] = directory
    return directories


def _read_directory(
    model: ProgramModel, directory: Path | None, known: dict[str, Any], *, has_succeeded: bool
) -> dict[str, Any]:
    """Return the outputs other than `known`, or raise EvaluationError."""
    if directory is None:
        raise EvaluationError("no files were kept; see `keep`")
    sources = {name: source for name, source in model.sources.items() if name not in known}
    reader, offset_path = replace(model, sources=sources), directory / STDOUT_OFFSET
    has_log = offset_path.exists()
    if not (has_log or has_succeeded):  # a crashed program's files may be incomplete
        raise EvaluationError("the program failed")
    for name in [source.file for source in sources.values()] or [None]:
        if not (has_log if name is None else has_log or (directory / name).exists()):
            raise EvaluationError(f"{name or 'the standard output'} was not kept; see `keep`")
    with ExitStack() as stack:
        stdout = stack.enter_context((directory / STDOUT).open("rb")).fileno() if has_log else -1
        offset = int(offset_path.read_text()) if has_log else 0
        return reader.read_outputs(str(directory), stdout, offset)
