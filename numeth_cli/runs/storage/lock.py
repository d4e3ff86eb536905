"""The exclusive write lock of a run directory."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from numeth_cli.errors import SpecError
from numeth_cli.models.file_systems import probe_file_system

LOCK_FILE = ".lock"
_TIMEOUT = 0.2  # seconds


@contextmanager
def lock_run_directory(run_directory: Path) -> Iterator[None]:
    """SQLite's lock is portable, and the system releases it however the process ends."""
    path, support = run_directory / LOCK_FILE, probe_file_system(run_directory)
    busy_error = SpecError("is running in another process; wait for it", (), run_directory.name)
    with ExitStack() as stack:
        try:
            if support.locks:
                database = stack.enter_context(closing(sqlite3.connect(path, timeout=_TIMEOUT)))
                database.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
            if not support.is_complete:
                from numeth_cli.runs.storage.lease import acquire_lease

                stack.enter_context(acquire_lease(run_directory.absolute()))
        except FileExistsError:
            raise busy_error from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise OSError(0, str(error), str(path)) from None
            raise busy_error from None
        yield


def is_running(run_directory: Path) -> bool:
    support = probe_file_system(run_directory)
    if not support.is_complete:
        from numeth_cli.runs.storage.lease import is_leased

        if is_leased(run_directory.absolute()):
            return True
    try:
        if support.locks and (run_directory / LOCK_FILE).exists():
            read_only_uri = f"{(run_directory / LOCK_FILE).as_uri()}?mode=ro"
            with closing(sqlite3.connect(read_only_uri, timeout=0, uri=True)) as connection:
                connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
