"""A lease on a run directory, for file systems whose locks are missing or local to one host.

The holder creates the next numbered file, which is atomic on NFS too, and keeps touching it.
"""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HEARTBEAT_INTERVAL = 5.0  # seconds
LEASE_TIMEOUT = 60.0  # seconds without a heartbeat after which another host's lease has expired


@contextmanager
def acquire_lease(run_directory: Path) -> Iterator[None]:
    """Raise FileExistsError if it is held. The lease of a dead host is waited out."""
    number, start_time = _find_latest_number(run_directory), time.time()
    latest = _get_lease_path(run_directory, number)
    first_heartbeat = _read_heartbeat(latest)
    while heartbeat := _read_heartbeat(latest):
        if heartbeat != first_heartbeat:
            raise FileExistsError
        if time.time() - start_time > LEASE_TIMEOUT:  # its clock is ahead of this one
            break
        time.sleep(HEARTBEAT_INTERVAL / 10)
    path, released = _get_lease_path(run_directory, number + 1), threading.Event()
    process = psutil.Process()
    with path.open("x") as file:
        json.dump([socket.gethostname(), process.pid, process.create_time()], file)

    def send_heartbeats() -> None:
        while not released.wait(HEARTBEAT_INTERVAL):
            with suppress(OSError):
                path.touch()

    thread = threading.Thread(target=send_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        for each in range(1, number + 2):
            _get_lease_path(run_directory, each).unlink(missing_ok=True)


def is_leased(run_directory: Path) -> bool:
    latest = _get_lease_path(run_directory, _find_latest_number(run_directory))
    return bool(_read_heartbeat(latest))


def _get_lease_path(run_directory: Path, number: int) -> Path:
    """It lies beside the run directory, so that a copy of the run does not carry it."""
    return run_directory.with_name(f".{run_directory.name}.lease{number}")


def _find_latest_number(run_directory: Path) -> int:
    number = 0
    while _get_lease_path(run_directory, number + 1).exists():
        number += 1
    return number


def _read_heartbeat(path: Path) -> float | None:
    """Return when the holder was last known to be alive, or None if the lease has ended."""
    try:
        text = path.read_text()  # opening a file refreshes NFS's cached attributes
        heartbeat = path.stat().st_mtime
        with suppress(ValueError):  # it is still being written
            host, pid, create_time = json.loads(text)
            if host == socket.gethostname():
                process = psutil.Process(pid)
                is_same = abs(process.create_time() - create_time) < HEARTBEAT_INTERVAL
                return time.time() if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except OSError, psutil.Error:
        return None
    return heartbeat if time.time() - heartbeat < LEASE_TIMEOUT else None
