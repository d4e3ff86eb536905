"""What a directory's file system supports, and SQLite connections that need no more than that."""

import mmap
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mountinfo")
# On these, a memory map, and with some mount options a lock, is not seen by other hosts.
NETWORK_TYPES = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "afs", "9p"),
    *("fuse", "virtiofs"),
)
WAL_HEADER_SIZE = 32  # bytes, which change whenever the log restarts


@dataclass(frozen=True)
class FileSystemSupport:
    locks: bool = True
    shared_maps: bool = True
    is_local: bool = True

    @property
    def is_complete(self) -> bool:
        return self.locks and self.shared_maps and self.is_local


def probe_file_system(directory: Path) -> FileSystemSupport:
    """Try a lock and a shared map. SQLite cannot tell: it reports ENOLCK as a lock that is held."""
    if os.name != "posix":
        return FileSystemSupport()
    import fcntl

    locks, shared_maps = True, False  # assumed for a directory that is not writable
    with suppress(OSError), tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            locks = False
        file.write(b"\0")
        mmap.mmap(file.fileno(), 1).close()
        shared_maps = True
    return FileSystemSupport(locks, shared_maps, not _is_network_mount(directory))


def _is_network_mount(directory: Path) -> bool:
    with suppress(OSError):
        device = directory.stat().st_dev
        for line in MOUNT_TABLE.read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].startswith(NETWORK_TYPES)
    return False


def connect_writer(path: Path) -> sqlite3.Connection:
    """Open a database for write-ahead logging. The caller must hold the run directory's lock."""
    support = probe_file_system(path.parent)
    database = _connect_uri(path, "mode=rwc" if support.locks else "mode=rwc&vfs=unix-none")
    if not support.is_complete:
        # In exclusive mode the log's index is in process memory: sqlite.org/wal.html#noshm
        Path(f"{path}-shm").unlink(missing_ok=True)
        database.execute("PRAGMA locking_mode=EXCLUSIVE")
    return database


def connect_reader(path: Path) -> sqlite3.Connection:
    """Open a database that may have a writer on another host, or one that was killed."""
    has_log, has_index = Path(f"{path}-wal").exists(), Path(f"{path}-shm").exists()
    if has_log == has_index and probe_file_system(path.parent).is_complete:
        return _connect_uri(path, "mode=ro")
    return _copy_database(path) if has_log else _connect_uri(path, "immutable=1")


def _copy_database(path: Path) -> sqlite3.Connection:
    """Return a private snapshot. It is consistent unless the log restarted during the copy."""
    log = Path(f"{path}-wal")
    while True:
        with tempfile.TemporaryDirectory() as directory:
            header, copy = _read_log_header(log), Path(directory, path.name)
            shutil.copyfile(path, copy)
            with suppress(FileNotFoundError):
                shutil.copyfile(log, f"{copy}-wal")
            if _read_log_header(log) == header:
                snapshot = sqlite3.connect("", check_same_thread=False)  # deleted when closed
                with closing(_connect_uri(copy, "vfs=unix-none" * (os.name == "posix"))) as source:
                    source.execute("PRAGMA locking_mode=EXCLUSIVE")
                    source.backup(snapshot)
                return snapshot


def _read_log_header(log: Path) -> bytes:
    with suppress(FileNotFoundError), log.open("rb") as file:
        return file.read(WAL_HEADER_SIZE)
    return b""


def _connect_uri(path: Path, query: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{query}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
