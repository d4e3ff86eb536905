"""Runs on a file system without locks or shared memory maps, and under resource limits."""

import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from numeth_cli import resource_limits
from numeth_cli.errors import SpecError
from numeth_cli.models import file_systems
from numeth_cli.models.journal import Journal
from numeth_cli.runs.storage import lease
from numeth_cli.runs.storage.lock import is_running, lock_run_directory

# Preloaded, it fails these calls as NFS without lockd and some Lustre and FUSE mounts do.
RESTRICTED_LIBC = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
int restricted_fcntl(int file, int command, void *argument) __asm__("fcntl64");
int restricted_fcntl(int file, int command, void *argument) {
    if (command == F_SETLK || command == F_SETLKW || command == F_GETLK) return errno = ENOLCK, -1;
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, "fcntl64"))(file, command, argument);
}
int old_fcntl(int, int, void *) __asm__("fcntl") __attribute__((alias("fcntl64")));
void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
    if (file >= 0 && flags & MAP_SHARED) return errno = ENODEV, MAP_FAILED;
    return mmap(address, size, protection, flags, file, offset);
}
"""
# The third launch tries to resume its own run, and then kills numeth.
SOLVER = """
#!/bin/sh
echo $1 >> {directory}/launches
if [ $(wc -l < {directory}/launches) = 3 ]; then
  {python} -m numeth_cli runs resume latest 2> {directory}/second-resume
  kill -9 $PPID
fi
echo $1
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD")
def test_killed_run_resumes_without_locks_or_shared_maps(run_cli, write, tmp_path, monkeypatch):
    library = tmp_path / "restricted.so"
    source = write("restricted.c", RESTRICTED_LIBC)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    probe = "import numeth_cli.models.file_systems as m; print(m.probe_file_system(m.Path()))"
    support = subprocess.check_output([sys.executable, "-c", probe], text=True)
    assert "locks=False, shared_maps=False" in support
    write("solver.sh", SOLVER.format(directory=tmp_path, python=sys.executable))
    spec = {"study": "mc run", "seed": 1, "samples": 6, "inputs": {"x": {"low": 0, "high": 1}}}
    spec["model"] = {"command": "./solver.sh {x}", "outputs": ["y"]}
    write("spec.yaml", json.dumps(spec | {"execution": {"workers": 1}}))
    run_cli("run", "spec.yaml", status=-9)
    assert "is running in another process" in (tmp_path / "second-resume").read_text()
    run_cli("runs", "resume", "latest", "--no-report")
    assert len((tmp_path / "launches").read_text().split()) == 6 + 1
    assert not list(tmp_path.glob("runs/.*"))


def test_live_journal_on_a_network_mount_is_read_consistently(tmp_path, monkeypatch):
    monkeypatch.setattr(file_systems, "_is_network_mount", lambda _: True)
    with closing(Journal(tmp_path, writable=True)) as writer:
        writer._database.execute("PRAGMA wal_autocheckpoint=50")

        def write_rows():
            for index in range(1000):
                writer.add_evaluation("model", ("{}", index), {"y": index})

        thread = threading.Thread(target=write_rows)
        thread.start()
        values = []
        while len(values) < 1000:
            with closing(Journal(tmp_path, writable=False)) as reader:
                values = [outcome["y"] for outcome in reader.read_outcomes("model").values()]
            assert values == list(range(len(values)))
        thread.join()
        assert not (tmp_path / "journal.sqlite-shm").exists()


def test_lease_of_another_host_holds_until_its_heartbeat_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(file_systems, "_is_network_mount", lambda _: True)
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL", 0.05)
    (run := tmp_path / "run").mkdir()
    with monkeypatch.context() as other_host:
        other_host.setattr(lease.socket, "gethostname", lambda: "node17")
        with lease.acquire_lease(run):
            other_host.undo()
            assert is_running(run)
            with pytest.raises(SpecError, match="is running"), lock_run_directory(run):
                pass
            text = (tmp_path / ".run.lease1").read_text()
    (tmp_path / ".run.lease1").write_text(text)  # as if that host had crashed
    monkeypatch.setattr(lease, "LEASE_TIMEOUT", 0.1)
    with lock_run_directory(run):
        assert is_running(run)
    assert not is_running(run)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "3000000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "3000000",
            },
        ),
    ],
)
def test_tightest_limit_applies(membership, files, write, tmp_path, monkeypatch):
    for name, text in files.items():
        write(name, text)
    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resource_limits, "CGROUP_MEMBERSHIP", write("membership", membership))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert resource_limits.get_core_count() == 3
    assert resource_limits.get_memory_limit() == 3_000_000
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    assert resource_limits.get_core_count() == 2
    assert resource_limits.get_memory_limit() == 2 * 2**20
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1000, resource.RLIM_INFINITY))
    assert resource_limits.get_memory_limit() == 1000
