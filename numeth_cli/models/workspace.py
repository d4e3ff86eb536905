"""What evaluations write to a run directory: the journal and the programs' work directories."""

import os
import shutil
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numeth_cli.models.journal import Journal
    from numeth_cli.models.kinds.external.request_log import RequestLog

WORK_INDEX_FILE = "work.jsonl"  # the point of each directory in work/

SPARE_PREFIX = ".spare-"  # of an empty work directory that the next evaluation takes over


class Workspace:
    """Both are created at first use, since `directory` is set only after a study's `prepare`."""

    request_log: RequestLog  # set with `directory`, if a model is external

    def __init__(self) -> None:
        self.directory = Path()
        self.resources = ExitStack()  # closed when the study ends
        self.private_files: set[str] = set()
        self.keeps_work_directories = False
        self._is_resumed = False

    @cached_property
    def journal(self) -> Journal:
        from numeth_cli.models.journal import Journal

        journal = self.resources.enter_context(closing(Journal(self.directory, writable=True)))
        if journal.read_open_jobs():
            from numeth_cli.models.backends.slurm.backend import cancel_abandoned_jobs

            self.resources.push(
                lambda _, error, __: cancel_abandoned_jobs(journal, self.directory, error)
            )
        return journal

    def get_work_directory(self, name: str) -> str:
        """Return a path that no program of an earlier, killed launch can still be writing to."""
        directory = f"{self._work_root}{os.sep}{name}"
        while self._is_resumed and os.path.exists(directory):  # noqa: PTH110
            directory += "r"
        return directory

    @cached_property
    def _work_root(self) -> Path:
        root = self.directory / "work"
        self._is_resumed = root.exists()
        root.mkdir(exist_ok=True)
        for directory, name in product(root.iterdir(), self.private_files):  # left by a killed run
            (directory / name).unlink(missing_ok=True)

        @self.resources.callback
        def remove_if_empty() -> None:
            with suppress(OSError):
                for spare_directory in root.glob(f"{SPARE_PREFIX}*"):
                    shutil.rmtree(spare_directory, ignore_errors=True)
                root.rmdir()

        return root
