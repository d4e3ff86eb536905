"""Resolution of `reuse` and `--reuse` to stored runs and tables."""

from dataclasses import dataclass, field
from pathlib import Path

from numeth_cli.errors import SpecError
from numeth_cli.runs.request import RunRequest
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.fields import ensure_list
from numeth_cli.spec.files import LocatedString, to_path_string
from numeth_cli.spec.loader import SpecDocument
from numeth_cli.studies.study import Context
from numeth_cli.tables.columns import is_column_mapping


@dataclass
class ReuseSources:
    replayed_run: Path | None
    runs: list[StoredRun] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)

    def load_evaluations(self, context: Context) -> None:
        """Offer the sources' evaluations to the study's models."""
        if not (self.runs or self.tables or self.replayed_run):
            return
        from numeth_cli.models.kinds.command.kept_outputs import load_kept_outputs
        from numeth_cli.models.reuse import load_run_evaluations, load_table_evaluations

        if self.replayed_run:
            load_run_evaluations(context.caches, self.replayed_run, is_replay=True)
        for run in self.runs:
            reread = [
                e.cache for e in context.evaluators if load_kept_outputs(e, run.path, run.spec)
            ]
            caches = [cache for cache in context.caches if cache not in reread]
            load_run_evaluations(caches, run.path, may_be_stale=bool(reread))
        evaluators = [each for each in context.evaluators if each.counted]
        digests = {each.cache.fingerprint.digest for each in evaluators if each.cache}
        for path in self.tables:
            if len(digests) != 1:
                message = f"the table {path.name} needs exactly one model, not {len(digests)}"
                raise SpecError(message, "reuse")
            load_table_evaluations(evaluators[0], path)


def resolve_reuse(
    document: SpecDocument, request: RunRequest, *, is_supported: bool
) -> ReuseSources:
    """Find the sources, and record them in `document` by names that hold no absolute path."""
    files, sources, names = document.files, ReuseSources(request.replayed_run), []
    stated = ensure_list(document.data.get("reuse") or []) if is_supported else []
    options = [
        LocatedString.from_text(entry, Path.cwd()) if isinstance(entry, str) else entry
        for entry in request.reuse
    ]
    for entry in (*options, *stated):
        location = "--reuse" if entry in options else document.locate_key(("reuse",))[1]
        try:
            if is_column_mapping(entry):
                sources.tables.append(files.require_table(entry, "reuse"))
                names.append(files.get_copy_name(sources.tables[-1]))
                continue
            text = to_path_string(str(entry) if type(entry) is int else entry)
            path = files.resolve_path(text)
            if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
                sources.tables.append(files.require_file(text))
                names.append(files.get_copy_name(path))
            elif request.replayed_run:
                names.append(text)
            else:
                reference = str(path) if path.is_dir() else text
                sources.runs.append(StoredRun.from_reference(reference, files.runs_directory))
                names.append(sources.runs[-1].path.name)
        except (ValueError, SpecError) as error:
            raise SpecError(str(error), "reuse" * (entry not in options), location) from None
    if is_supported and names:
        document.data["reuse"] = names
    return sources
