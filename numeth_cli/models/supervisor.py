"""Cleanup of orphaned descendants and private files, even after numeth is killed with SIGKILL.

This file is also the watchdog's script, so it imports nothing from numeth.
"""

import atexit
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

# A scan of the process table costs more than a quick evaluation, so those share one per interval.
SHORT_EVALUATION_SECONDS = 0.1
SCAN_INTERVAL = 1.0  # seconds
# The shell blocks until numeth's end of the pipe closes, so that a normal run starts no Python.
WATCHDOG_COMMAND = 'paths=$(cat); printf %s "$paths" | "$@"'


class Supervisor:
    """Tracks the open process trees, whose members have `marker` in their environment."""

    def __init__(self) -> None:
        self.marker = f"NUMETH_TREE_{os.urandom(8).hex()}"
        self._ids = itertools.count()
        self._open_trees: dict[str, float] = {}  # start times, by id
        self._unmarked_pids: set[int] = set()
        self._next_scan = time.monotonic() + SCAN_INTERVAL
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def register_tree(self) -> str:
        self._start_watchdog()
        tree_id = str(next(self._ids))
        self._open_trees[tree_id] = time.monotonic()
        return tree_id

    def release_tree(self, tree_id: str) -> None:
        start_time = self._open_trees.pop(tree_id)
        if time.monotonic() >= min(start_time + SHORT_EVALUATION_SECONDS, self._next_scan):
            self._scan_processes()

    def register_files(self, paths: Iterable[Path]) -> None:
        """Have the watchdog delete these files if this process is killed."""
        self._start_watchdog()
        lines = "".join(json.dumps(str(path.absolute())) + "\n" for path in paths)
        if self._watchdog and self._watchdog.stdin:
            with self._lock, suppress(BrokenPipeError):
                self._watchdog.stdin.write(lines.encode())

    def kill_orphans(self) -> None:
        """Kill every process that is left of a released tree."""
        self._unmarked_pids = set()
        self._scan_processes()

    def _scan_processes(self) -> None:
        self._next_scan = time.monotonic() + SCAN_INTERVAL
        self._unmarked_pids = kill_marked(self.marker, self._open_trees, self._unmarked_pids)

    def _start_watchdog(self) -> None:
        with self._lock:
            if self._watchdog is None and os.name == "posix":
                script = [sys.executable, "-P", __file__, self.marker]
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", WATCHDOG_COMMAND, "numeth-watchdog", *script],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                atexit.register(self._stop_watchdog, os.getpid())

    def _stop_watchdog(self, owner_pid: int) -> None:
        if self._watchdog and self._watchdog.stdin and os.getpid() == owner_pid:
            if not self._open_trees:
                kill_group(self._watchdog.pid)
            self._watchdog.stdin.close()
            self._watchdog.wait()


def kill_group(leader_pid: int) -> None:
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(leader_pid, signal.SIGKILL)


def kill_trees(pids: Iterable[int]) -> None:
    """Kill processes with their descendants and the process groups that they lead."""
    import psutil

    for pid in pids:
        members = []
        with suppress(psutil.Error):
            members = [root := psutil.Process(pid)]
            members += root.children(recursive=True)
        for member in members:
            kill_group(member.pid)
            with suppress(psutil.Error):
                member.kill()


def kill_marked(marker: str, open_trees: Collection[str], unmarked: Collection[int]) -> set[int]:
    """Kill the marked processes outside `open_trees`. Return the pids that have no marker."""
    import psutil

    pids = set(psutil.pids())
    for pid in pids.difference(unmarked):
        with suppress(psutil.Error, OSError):
            environment = psutil.Process(pid).environ()
            if marker in environment or not environment:  # it is empty during exec
                pids.discard(pid)
            if marker in environment and environment[marker] not in open_trees:
                kill_trees([pid])
    return pids


SUPERVISOR = Supervisor()

if __name__ == "__main__":
    for _ in range(2):  # the second scan finds a process that was forked during the first
        kill_marked(sys.argv[1], (), ())
    for line in sys.stdin:
        with suppress(OSError, ValueError):
            Path(json.loads(line)).unlink()
