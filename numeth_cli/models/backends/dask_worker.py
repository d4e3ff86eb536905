"""The part of the Dask backend that runs on the cluster's workers."""

import atexit
import pickle
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from numeth_cli.errors import RunError
from numeth_cli.models.backends.local import LocalBackend
from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import PointModel, Task
from numeth_cli.spec.files import map_under_root
from numeth_cli.version import __version__

MAX_ACTIVE_DEPLOYMENTS = 4  # per Dask worker; older ones lose their idle processes
CANCEL_POLL_INTERVAL = 0.2  # seconds

_DEPLOYMENTS: dict[str, tuple[LocalBackend, Path]] = {}
_DEPLOYMENT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Payload:
    model: PointModel
    retries: int
    files: Mapping[str, tuple[bytes, int]]  # content and mode, by the client's path
    variables: Mapping[str, str]  # of the client's environment


def run_task(
    client_version: str, key: str, payload: bytes, pickled_task: bytes
) -> tuple[EvaluationOutcome | RunError | None, bytes | None]:
    """Return the outcome, or None if it was cancelled, and the work directory if it is kept."""
    try:
        if client_version != __version__:
            raise RunError(f"numeth is version {__version__}, not {client_version}")
        task: Task = pickle.loads(pickled_task)
        backend, root = _unpack_payload(key, payload)
        with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as scratch:
            directory = Path(scratch, "work", Path(task.directory).name or "task")
            directory.parent.mkdir()
            with _cancel_when_released(key, backend):
                outcome = backend.evaluate(replace(task, directory=str(directory)))
            if isinstance(outcome, str) and backend.is_cancelled:
                return None, None
            if not directory.exists():
                return outcome, None
            return outcome, Path(
                shutil.make_archive(f"{scratch}/kept", "zip", directory)
            ).read_bytes()
    except (RunError, OSError) as error:
        return RunError(f"on a Dask worker: {error}"), None


@contextmanager
def _cancel_when_released(key: str, backend: LocalBackend) -> Iterator[None]:
    """Dask cannot stop a running task, but marks it when its client or its worker is closed."""
    from distributed import get_worker

    worker, finished = get_worker(), threading.Event()
    task_state = worker.state.tasks[worker.get_current_task()]

    def poll_task_state() -> None:
        while not finished.wait(CANCEL_POLL_INTERVAL):
            if task_state.state == "cancelled" or worker.status.name in ("closing", "closed"):
                with _DEPLOYMENT_LOCK:
                    if key in _DEPLOYMENTS and _DEPLOYMENTS[key][0] is backend:
                        del _DEPLOYMENTS[key]
                backend.cancel()

    threading.Thread(target=poll_task_state, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        if backend.is_cancelled:
            backend.close_idle()


def _unpack_payload(key: str, pickled_payload: bytes) -> tuple[LocalBackend, Path]:
    """Write the model's files once per Dask worker. Return its backend and root directory."""
    with _DEPLOYMENT_LOCK:
        if key not in _DEPLOYMENTS:
            payload: Payload = pickle.loads(pickled_payload)
            root = Path(tempfile.mkdtemp(prefix="numeth-"))
            atexit.register(shutil.rmtree, root, ignore_errors=True)
            local_paths = {}
            for source, (content, mode) in payload.files.items():
                local_paths[source] = path = map_under_root(source, root)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                path.chmod(mode)
            model = payload.model.map_file_paths(lambda path: local_paths.get(str(path), path))
            model.environment_overrides = payload.variables
            _DEPLOYMENTS[key] = LocalBackend(model, 1, payload.retries), root
            for backend, _ in list(_DEPLOYMENTS.values())[:-MAX_ACTIVE_DEPLOYMENTS]:
                backend.close_idle()
        return _DEPLOYMENTS[key]
