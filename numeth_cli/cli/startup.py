"""Process-wide speed settings, which the Python API must not apply."""

import gc
import os
import sys
from importlib.util import LazyLoader, find_spec, module_from_spec

from numeth_cli.models.processes import USER_BLAS_THREADS_VARIABLE

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MAX_RETAINED_BYTES = 2**27


def set_single_blas_thread() -> None:
    """Call before NumPy loads. The user's setting is saved for child processes."""
    os.environ[USER_BLAS_THREADS_VARIABLE] = os.environ.get("OPENBLAS_NUM_THREADS", "")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def set_gc_threshold() -> None:
    """Collect rarely: imports allocate many objects and no cyclic garbage."""
    gc.set_threshold(100_000)


def retain_freed_memory() -> None:
    """Let glibc reuse large arrays' memory, as fresh pages cost a sixth of a large mesh's solve."""
    if sys.platform == "linux":
        from ctypes import CDLL

        if mallopt := getattr(CDLL(None), "mallopt", None):
            for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
                mallopt(option, _MAX_RETAINED_BYTES)


def configure_lazy_numpy_imports() -> None:
    """Defer `numpy.f2py` and `numpy.testing`, which SciPy's star import of NumPy would load."""
    import numpy as np

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")):
            assert spec.loader
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)
