"""The SQLite journal, to which each evaluation is written when it finishes."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Literal

from numeth_cli.models.file_systems import connect_reader, connect_writer
from numeth_cli.models.stored_arrays import decode_values, encode_values, get_arrays

JOURNAL_FILE_NAME = "journal.sqlite"
SCHEMA = """
CREATE TABLE IF NOT EXISTS models (fingerprint TEXT PRIMARY KEY, parts TEXT);
CREATE TABLE IF NOT EXISTS evaluations (model TEXT, inputs TEXT, repeat INTEGER, outcome TEXT);
CREATE TABLE IF NOT EXISTS reused (model TEXT, inputs TEXT, repeat INTEGER, outcome TEXT);
CREATE TABLE IF NOT EXISTS arrays (sha256 TEXT PRIMARY KEY, data BLOB);
"""
JOBS_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (task TEXT, array_name TEXT, array_index INTEGER, cluster TEXT,
    array_id TEXT, state TEXT, PRIMARY KEY (array_name, array_index))
"""
# A point's inputs from `encode_values`, and how often the run had evaluated it before.
EvaluationKey = tuple[str, int]
# Outputs by name, or the reason for the failure. Convert an output with `np.asarray`.
EvaluationOutcome = dict[str, Any] | str


@dataclass(frozen=True)
class JobRecord:
    """One submission of an evaluation to SLURM: a row of the table `jobs`."""

    task: str  # a digest of the model and the point
    array_name: str
    array_index: int
    cluster: str  # empty for the default
    array_id: str = ""  # known once `sbatch` has answered
    state: Literal["submitted", "cancelled", "closed"] = "submitted"


@contextmanager
def _translate_sqlite_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(0, str(error), str(path)) from None


class Journal:
    """The write-ahead log preserves every committed row if the process is killed."""

    def __init__(self, directory: Path, *, writable: bool) -> None:
        self._path = directory / JOURNAL_FILE_NAME
        self._writable = writable
        self._lock = threading.RLock()
        self._is_closed = False
        with _translate_sqlite_errors(self._path):
            self._database = (connect_writer if writable else connect_reader)(self._path)
            if writable:
                self._database.executescript(
                    "PRAGMA synchronous=OFF; PRAGMA page_size=1024; PRAGMA journal_mode=WAL;"
                    f"{SCHEMA} PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=20000;"
                )

    def read_models(self) -> dict[str, dict[str, str]]:
        with self._lock, _translate_sqlite_errors(self._path):
            rows = self._database.execute("SELECT fingerprint, parts FROM models ORDER BY rowid")
            return {fingerprint: json.loads(parts) for fingerprint, parts in rows}

    def add_model(self, fingerprint: str, parts: dict[str, str]) -> None:
        with self._lock, _translate_sqlite_errors(self._path):
            row = (fingerprint, json.dumps(parts))
            self._database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", row)

    def read_outcomes(self, model: str, table: str = "evaluations") -> dict[EvaluationKey, Any]:
        query = f"SELECT inputs, repeat, outcome FROM {table} WHERE model = ? ORDER BY rowid"
        with self._lock, _translate_sqlite_errors(self._path):
            rows = self._database.execute(query, (model,))
            return {
                (self._read_inputs(inputs), repeat): decode_values(outcome, self._read_array)
                for inputs, repeat, outcome in rows
            }

    def _read_inputs(self, text: str) -> str:
        """Return a key's text with its arrays. An older journal has long vectors inline."""
        has_vectors = "[" in text or "{" in text[1:]
        return encode_values(decode_values(text, self._read_array)) if has_vectors else text

    def _read_array(self, sha256: str) -> bytes:
        query = "SELECT data FROM arrays WHERE sha256 = ?"
        with self._lock, _translate_sqlite_errors(self._path):
            if self._is_closed:  # arrays are read lazily
                self._database, self._is_closed = connect_reader(self._path), False
                weakref.finalize(self, self._database.close)
            return bytes(self._database.execute(query, (sha256,)).fetchone()[0])

    def _encode_row(
        self, model: str, key: EvaluationKey, outcome: EvaluationOutcome
    ) -> tuple[str, str, int, str]:
        """Store the arrays first, so that no row refers to a missing one."""
        text = (
            json.dumps(outcome)
            if isinstance(outcome, str)
            else encode_values(outcome, sort_keys=False)
        )
        for sha256, array in {**get_arrays(key[0]), **get_arrays(text)}.items():
            row = (sha256, array.read_bytes())
            self._database.execute("INSERT OR IGNORE INTO arrays VALUES (?, ?)", row)
        return model, str(key[0]), key[1], str(text)

    def read_successes(self, model: str) -> dict[EvaluationKey, dict[str, Any]]:
        return {k: v for k, v in self.read_outcomes(model).items() if isinstance(v, dict)}

    def read_reused(self, model: str) -> dict[EvaluationKey, dict[str, Any]]:
        """Return what the run took from `reuse`. The table is optional in format 1."""
        with self._lock, _translate_sqlite_errors(self._path):
            has_table = self._database.execute("PRAGMA table_info(reused)").fetchone()
        return self.read_outcomes(model, "reused") if has_table else {}

    def add_rows(
        self,
        model: str,
        outcomes: Mapping[EvaluationKey, EvaluationOutcome],
        table: str,
        *,
        replaces: bool = False,
    ) -> None:
        """Add `outcomes` to `evaluations` or `reused` atomically, or replace the model's rows."""
        with self._lock, _translate_sqlite_errors(self._path), self._database:
            self._database.execute("BEGIN")
            if replaces:
                self._database.execute(f"DELETE FROM {table} WHERE model = ?", (model,))
            rows = [self._encode_row(model, *item) for item in outcomes.items()]
            self._database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows)

    def add_evaluation(self, model: str, key: EvaluationKey, outcome: EvaluationOutcome) -> None:
        with self._lock, _translate_sqlite_errors(self._path):
            row = self._encode_row(model, key, outcome)
            self._database.execute("INSERT INTO evaluations VALUES (?, ?, ?, ?)", row)

    def read_open_jobs(self) -> list[JobRecord]:
        with self._lock, _translate_sqlite_errors(self._path):
            if not self._database.execute("PRAGMA table_info(jobs)").fetchone():
                return []
            rows = self._database.execute("SELECT * FROM jobs WHERE state != 'closed'")
            return [JobRecord(*row) for row in rows]

    def write_jobs(self, records: Iterable[JobRecord]) -> None:
        with self._lock, _translate_sqlite_errors(self._path), self._database:
            self._database.execute("BEGIN")
            self._database.execute(JOBS_SCHEMA)
            statement = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)"
            self._database.executemany(statement, map(astuple, records))

    def close(self) -> None:
        with self._lock:
            if self._writable:
                with suppress(sqlite3.Error):  # WAL mode cannot be opened in a read-only directory
                    self._database.execute("PRAGMA journal_mode=DELETE")
            self._database.close()
            self._is_closed = True
