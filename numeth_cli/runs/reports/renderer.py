"""A process that imports Matplotlib while the study runs, and then draws its figures in parallel.

It only saves time: the caller draws whatever it does not return.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numeth_cli.models.processes import build_python_command
from numeth_cli.resource_limits import get_core_count

if TYPE_CHECKING:
    from numeth_cli.results import Figure

MAX_RECIPE_BYTES = 50_000_000  # beyond which copying the data costs more than the import
MAX_PROCESS_COUNT = 4
_3D_TOOLKIT = "mpl_toolkits.mplot3d"
_idle_renderers: list[subprocess.Popen[bytes]] = []


class _BoundedBuffer(BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_RECIPE_BYTES:
            raise pickle.PicklingError(f"the recipes exceed {MAX_RECIPE_BYTES} bytes")
        return super().write(data)


def start_renderer() -> None:
    """Start the process if it can have a core. It exits when its standard input closes."""
    if get_core_count() > 1:
        with suppress(OSError):
            process = subprocess.Popen(
                build_python_command(__name__, "run_renderer"),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # an interrupted run has figures too
            )
            _idle_renderers.append(process)


def render_in_subprocess(figures: Sequence[Figure], directory: Path) -> dict[int, Path]:
    """Return the PNG files that the renderer has written to `directory`, by index in `figures`."""
    if not _idle_renderers:
        return {}
    import cloudpickle

    request = _BoundedBuffer()
    paths = [directory / f"{index}.png" for index in range(len(figures))]
    try:
        cloudpickle.dump([*zip(figures, paths, strict=True)], request)
    except Exception:  # a recipe may refer to any object, such as a lock or a factorization
        return {}
    _idle_renderers.pop().communicate(request.getvalue())
    return {index: path for index, path in enumerate(paths) if path.exists()}


def _import_matplotlib() -> None:
    """Skip a third of the import: generated docstrings, and the 3D toolkit until it is used."""
    setattr(import_module("matplotlib.artist"), "kwdoc", lambda _: "")  # noqa: B010
    sys.modules[_3D_TOOLKIT] = None  # type: ignore[assignment]
    import_module("matplotlib.figure")
    del sys.modules[_3D_TOOLKIT]


def run_renderer() -> None:
    gc.disable()
    _import_matplotlib()
    from numeth_cli.runs.reports.drawing import render_figure

    jobs = pickle.load(sys.stdin.buffer)
    count = min(len(jobs), get_core_count(), MAX_PROCESS_COUNT) if sys.platform == "linux" else 1
    rank = next((index for index in range(1, count) if os.fork() == 0), 0)
    for figure, path in jobs[rank::count]:
        with suppress(Exception):  # the caller repeats it, and reports the error
            render_figure(figure, temporary_path := path.with_suffix(".tmp"))
            temporary_path.replace(path)
    for _ in range(0 if rank else count - 1):
        os.wait()
    os._exit(0)
