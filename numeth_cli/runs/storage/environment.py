"""Library versions and platform, as recorded in a run's manifest."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from numeth_cli import __version__

TRACKED_LIBRARIES = ("numpy", "scipy", "pydantic", "pyamg", "qdldl", "meshio", "pydoe", "pythoncdt")


def describe_environment(model_library_versions: Mapping[str, str]) -> dict[str, Any]:
    return {
        "versions": {**model_library_versions, **_read_library_versions()},
        "platform": _describe_platform(),
    }


def _read_library_versions() -> dict[str, str]:
    """Parse the names of the dist-info directories, since importlib.metadata is slow."""
    versions = {"numeth": __version__, "python": platform.python_version()}
    for directory in sys.path:
        for entry in Path(directory).glob("*.dist-info") if directory else ():
            name, _, version = entry.stem.lower().partition("-")
            if name in TRACKED_LIBRARIES:
                versions.setdefault(name, version)
    return dict(sorted(versions.items()))


def _describe_platform() -> dict[str, Any]:
    """Return the properties that can affect floating-point rounding."""
    simd = _read_simd_extensions()
    architectures = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    return {
        "system": platform.system(),
        "machine": platform.machine(),
        "libc": "".join(platform.libc_ver()),
        "processor_features": " ".join([*simd.get("baseline", ()), *simd.get("found", ())]),
        "blas_kernel": os.environ.get("OPENBLAS_CORETYPE"),
        "blas_architecture": " ".join(sorted(architectures)),
    }


def _read_simd_extensions() -> dict[str, Any]:
    """Return NumPy's dispatch targets under `baseline`, `found` and `not found`."""
    config: Mapping[str, Any] = np.show_config("dicts")
    return dict(config.get("SIMD Extensions", {}))


def normalize_platform(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Reduce `processor_features` to NumPy's dispatch targets. Version 0.1.0 lists every flag."""
    flags = str(stored.get("processor_features")).split()
    targets = {name for names in _read_simd_extensions().values() for name in names}
    return {**stored, "processor_features": " ".join(sorted(targets.intersection(flags) or flags))}


def get_git_commit(directory: Path) -> str | None:
    """Return HEAD of the repository that contains `directory`, if any."""
    if not any((parent / ".git").exists() for parent in (directory, *directory.parents)):
        return None
    try:
        process = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=directory, capture_output=True, text=True, check=True
        )
    except OSError, subprocess.CalledProcessError:
        return None
    return process.stdout.strip()
