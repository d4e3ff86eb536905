"""The interface of a study, and the context in which it runs."""

import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from numeth_cli.arrays import Array, Shapes
from numeth_cli.errors import Key, split_key
from numeth_cli.models.forecast import EvaluationCount, RuntimeForecast
from numeth_cli.models.workspace import Workspace
from numeth_cli.progress import Progress, open_progress_bar
from numeth_cli.resource_limits import get_core_count
from numeth_cli.results import Result
from numeth_cli.spec.base import Block, StudySpec
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.spec.loader import SpecDocument, load_document
from numeth_cli.spec.slurm import uses_slurm

if TYPE_CHECKING:
    from numeth_cli.models.cache import EvaluationCache
    from numeth_cli.models.evaluator import Evaluator
    from numeth_cli.models.session import Session
    from numeth_cli.spec.model import ModelSpec


class HasMoments(Protocol):
    @property
    def fields(self) -> Mapping[str, Any]: ...

    def compute_moments(self) -> Mapping[str, Any]: ...


class Context:
    """A study's access to random streams, evaluators, input files, warnings and progress bars."""

    def __init__(
        self,
        spec: StudySpec,
        files: InputFileRegistry,
        workers: int,
        options: Mapping[str, Any] | None = None,
        *,
        show_progress: bool = False,
    ) -> None:
        self.seed: int = spec.seed or 0
        self.files = files
        self.job_count = workers  # evaluations at a time; on SLURM, more than this machine can run
        self.workers = min(workers, get_core_count()) if uses_slurm(spec) else workers
        self.prefers_inline = False  # whether a callable from Python runs in this process
        self.options = dict(options or {})  # of the command line, such as `sheet`
        self.study: str = spec.study or ""
        self.inputs: Mapping[str, Any] = getattr(spec, "inputs", None) or {}  # for the next model
        self.warnings: list[str] = []
        self.input_spaces: list[HasMoments] = []
        self.documents: list[SpecDocument] = []
        self.evaluators: list[Evaluator] = []
        self.workspace = Workspace()
        self.forecast = RuntimeForecast(
            has_budget=getattr(spec, "max_evaluations", None) is not None
        )
        self._session: Session | None = None
        self._spec = spec
        self._show_progress = show_progress

    @property
    def caches(self) -> list[EvaluationCache]:
        """One for each model that is journalled or has evaluations to reuse."""
        return [*self._session.caches.values()] if self._session else []

    @property
    def has_external_model(self) -> bool:
        return any(evaluator.binding.spec.external for evaluator in self.evaluators)

    @property
    def random_fields(self) -> dict[str, Any]:
        return {name: each for space in self.input_spaces for name, each in space.fields.items()}

    def create_rng(self, purpose: str, *index: int) -> np.random.Generator:
        """Return a new generator that depends only on the seed, `purpose` and `index`."""
        key = (zlib.crc32(purpose.encode()), *map(int, index))
        seed_sequence = np.random.SeedSequence(self.seed, spawn_key=key)
        return np.random.Generator(np.random.SFC64(seed_sequence))

    def add_warning(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def track_progress(
        self, label: str, total: float | None = None
    ) -> AbstractContextManager[Progress]:
        """Open a progress bar. Any thread may call its `add_completed`."""
        return open_progress_bar(label, total, enabled=self._show_progress)

    def bind_run_directory(self, directory: Path) -> AbstractContextManager[object]:
        """Journal evaluations in `directory`. Leaving the block closes the journal and backends."""
        self.workspace.directory = directory
        return self.workspace.resources

    def register_input_space(self, space: HasMoments) -> None:
        """Report the implied moments of `space` with the result."""
        self.input_spaces.append(space)
        for warning in filter(None, (each.describe_truncation() for each in space.fields.values())):
            self.add_warning(warning)

    def load_spec[Part: Block](self, path: Path, spec_class: type[Part]) -> Part:
        """Load another spec file, and register it so that later errors get line numbers in it."""
        document = load_document(path, self.files)
        self.documents.append(document)
        return document.validate_spec(spec_class)

    def create_evaluator(
        self,
        model: ModelSpec,
        shapes: Shapes,
        key: Key = "model",
        *,
        conditions: Mapping[str, Array] | None = None,
        used_elsewhere: Collection[str] = (),
        counted: bool = True,
    ) -> Evaluator:
        """Bind `model` to inputs of `shapes`. Call it in `prepare`, for `numeth check`.

        `conditions` are a data table's columns: outputs that depend on them have a value per row.
        `used_elsewhere` are inputs that need not reach the model. Without `counted`, evaluations
        are excluded from the result's `evaluations`.
        """
        from numeth_cli.models.budget import Budget
        from numeth_cli.models.model import ModelBinding
        from numeth_cli.models.session import Session
        from numeth_cli.spec.inputs import is_integer_valued
        from numeth_cli.spec.model import ExecutionSpec

        if self._session is None:
            execution = getattr(self._spec, "execution", None) or ExecutionSpec()
            inputs = getattr(self._spec, "inputs", None) or {}
            integers = {name for name in inputs if is_integer_valued(inputs[name])}
            limit = getattr(self._spec, "max_evaluations", None)
            self._session = Session(
                execution,
                self.workspace,
                self.seed,
                self.job_count,
                integers,
                show_progress=self._show_progress,
                budget=Budget() if limit is None else Budget(limit),
                forecast=self.forecast,
                reuses_evaluations=bool(getattr(self._spec, "reuse", None)),
            )
        conditions = {} if conditions is None else conditions
        binding = ModelBinding(model, shapes, conditions, split_key(key), self, used_elsewhere)
        self.evaluators.append(self._session.create_evaluator(binding, counted=counted))
        return self.evaluators[-1]


@dataclass(frozen=True)
class Study[Spec: StudySpec, Plan]:
    """`prepare` reads files and validates without evaluating a model; `run` computes the result."""

    spec: type[Spec]
    prepare: Callable[[Spec, Context], Plan]
    run: Callable[[Spec, Plan, Context], Result]
    # The points at which `run` evaluates the model, planned or typical, without `max_evaluations`.
    count_evaluations: Callable[[Spec, Plan], EvaluationCount] | None = None
