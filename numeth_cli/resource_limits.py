"""The cores and memory that this process may use, under cgroups, SLURM and `ulimit`."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
BASE_DESCRIPTOR_COUNT, DESCRIPTORS_PER_WORKER = 32, 6  # the peak, during a launch
MEBIBYTE = 2**20  # the unit of SLURM's variables


def get_core_count() -> int:
    """Return the least of the CPU affinity, the cgroup quotas and the SLURM allocation."""
    limits = [os.process_cpu_count() or 1, _get_slurm_core_count()]
    for directory in _iter_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                text = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                limits.append(math.ceil(quota / period) if quota > 0 else 0)
    return min(limit for limit in limits if limit > 0)


def get_memory_limit() -> float:
    """Return the bytes available to this process, or infinity if the limit is unknown."""
    slurm_limit = _read_integer_variable("SLURM_MEM_PER_NODE") or (
        _read_integer_variable("SLURM_MEM_PER_CPU") * _get_slurm_core_count()
    )
    limits = [math.inf, slurm_limit * MEBIBYTE]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ImportError):
        from resource import RLIMIT_AS, RLIMIT_DATA, getrlimit

        limits += [getrlimit(kind)[0] for kind in (RLIMIT_AS, RLIMIT_DATA)]
    for directory in _iter_cgroup_directories("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((directory / name).read_text()))
    return min(limit for limit in limits if limit > 0)


def reserve_descriptors(workers: int) -> int:
    """Raise the soft limit on open files for `workers`, and return how many of them it allows."""
    with suppress(ImportError, ValueError, OSError):
        from resource import RLIMIT_NOFILE, getrlimit, setrlimit

        soft_limit, hard_limit = getrlimit(RLIMIT_NOFILE)
        required = BASE_DESCRIPTOR_COUNT + DESCRIPTORS_PER_WORKER * workers
        if 0 < soft_limit < required:
            limit = min(required, hard_limit) if hard_limit > 0 else required
            setrlimit(RLIMIT_NOFILE, (limit, hard_limit))
            return max((limit - BASE_DESCRIPTOR_COUNT) // DESCRIPTORS_PER_WORKER, 1)
    return workers


def _get_slurm_core_count() -> int:
    """Return the cores allocated on this node, or 0 outside a job."""
    counts = map(_read_integer_variable, ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"))
    return next(filter(None, counts), 0)


def _read_integer_variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroups, of version 1 or 2, and their ancestors, whose limits apply."""
    with suppress(OSError, ValueError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
                group = PurePosixPath(name.lstrip("/"))
                yield from (root / path for path in (group, *group.parents))
