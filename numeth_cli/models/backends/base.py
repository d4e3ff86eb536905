"""The interface between an engine and the backend that runs its tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import PointModel, Task

if TYPE_CHECKING:
    from numeth_cli.models.fingerprint import Fingerprint
    from numeth_cli.models.workspace import Workspace
    from numeth_cli.spec.model import ExecutionSpec

TaskSupplier = Callable[[], Task | None]
# Returns False once the batch is aborted: tasks that have not started are then unnecessary.
CompletionCallback = Callable[[Task, EvaluationOutcome], bool]


@dataclass(frozen=True)
class BackendSetup:
    """The argument of each backend's `start_backend`."""

    model: PointModel
    fingerprint: Fingerprint
    execution: ExecutionSpec
    workspace: Workspace
    workers: int


class Backend(Protocol):
    uploads_files: bool  # if so, a later edit of the model's files does not affect its evaluations

    @property
    def startup_time(self) -> float:
        """The seconds that starting a worker process took, which is no part of an evaluation."""

    def run(
        self, get_next_task: TaskSupplier, on_finished: CompletionCallback, task_count: int
    ) -> None:
        """Run tasks until `get_next_task` returns None. Both callbacks are thread-safe."""

    def evaluate(self, task: Task) -> EvaluationOutcome: ...

    def close(self) -> None: ...
