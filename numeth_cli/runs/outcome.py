"""The result and exit status of a launch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from numeth_cli.arrays import Array
from numeth_cli.errors import (
    EXIT_INTERRUPTED,
    EXIT_WAITING,
    ExpectationError,
    RunError,
    SpecError,
    suggest_choices,
)
from numeth_cli.results import Figure
from numeth_cli.runs.reports.markdown import to_markdown
from numeth_cli.runs.reports.page import ReportPage
from numeth_cli.runs.storage.csv_export import read_csv
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.expect import lookup_path
from numeth_cli.spec.run_names import sanitize_name

if TYPE_CHECKING:
    import matplotlib.figure

_EVALUATIONS = "evaluations"


@dataclass(frozen=True, eq=False, repr=False)
class RunOutcome(Mapping[str, Any]):
    """The mapping of `result.json` plus `run`. Keys may be dotted paths: `outputs.y.mean.value`."""

    result: dict[str, Any]
    directory: Path
    page: ReportPage
    exit_status: int = 0
    problems: tuple[str, ...] = ()  # in full; the page's have no paths
    notices: tuple[str, ...] = ()  # about this launch, not the result
    figures: Sequence[Figure] = ()  # the recipes, which are not stored

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> RunOutcome:
        statuses = {"waiting": EXIT_WAITING, "interrupted": EXIT_INTERRUPTED}
        statuses["done"] = ExpectationError.exit_status * bool(run.page.problems)
        status = statuses.get(run.result["status"], RunError.exit_status)
        return cls(run.result, run.path, run.page, status, tuple(run.page.problems))

    @property
    def table_names(self) -> list[str]:
        return sorted(path.stem for path in self.directory.glob("*.csv"))

    @property
    def figure_names(self) -> list[str]:
        names = [sanitize_name(figure.name) for figure in self.figures]
        return list(dict.fromkeys(names + [Path(each.file).stem for each in self.page.pictures]))

    def get_table(self, name: str) -> dict[str, Array]:
        """Return the columns of one of `table_names`, or of the journal for "evaluations"."""
        if (stem := name.removesuffix(".csv")) in self.table_names:
            return read_csv(self.directory / f"{stem}.csv")
        if stem != _EVALUATIONS:
            raise SpecError(
                f"there is no table {name!r}; {suggest_choices(stem, self.table_names)}"
            )
        from numeth_cli.runs.evaluations import export_evaluations

        with TemporaryDirectory() as directory:
            export_evaluations(StoredRun(self.directory), path := Path(directory, "table.csv"))
            return read_csv(path)

    def get_figure(self, name: str) -> matplotlib.figure.Figure:
        """Return a new figure for one of `figure_names`. That of a loaded run holds an image."""
        from numeth_cli.runs.reports import drawing

        stem = name.removesuffix(".png")
        for figure in self.figures:
            if stem in (figure.name, sanitize_name(figure.name)):
                return drawing.build_figure(figure)
        if stem in self.figure_names:
            return drawing.load_figure(self.directory / "figures" / f"{stem}.png")
        hint = suggest_choices(stem, self.figure_names)
        if not (self.figures or StoredRun(self.directory).manifest.get("report")):
            hint = "the run has no report, and `resume_run` draws it"
        raise SpecError(f"there is no figure {name!r}; {hint}")

    def __fspath__(self) -> str:
        """An outcome stands for its run, as in `reuse` or `{from: outcome}`."""
        return str(self.directory)

    @property
    def document(self) -> dict[str, Any]:
        return self.result | {"run": str(self.directory)}

    def raise_for_status(self) -> RunOutcome:
        if self.exit_status == EXIT_INTERRUPTED:
            raise KeyboardInterrupt(*self.problems)
        if self.exit_status == ExpectationError.exit_status:
            raise ExpectationError("\n".join(self.problems))
        if self.exit_status not in (0, EXIT_WAITING):
            raise RunError("\n".join(self.problems))
        return self

    def __getitem__(self, path: str) -> Any:
        return lookup_path(self.document, path)

    def __iter__(self) -> Iterator[str]:
        return iter(self.document)

    def __len__(self) -> int:
        return len(self.document)

    def __repr__(self) -> str:
        return "\n".join([*self.page.headline, str(self.directory)])

    def _repr_html_(self) -> str:
        from numeth_cli.runs.reports.html import render_results

        return render_results(self.page, self.directory)

    def _repr_markdown_(self) -> str:
        return to_markdown(self.page).partition("\n![")[0]
