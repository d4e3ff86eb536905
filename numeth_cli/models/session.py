"""Assembly of a run's evaluators from their model, engine, backend and cache."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from numeth_cli.catalogue import get_backend_factory, get_model_loader
from numeth_cli.models.budget import Budget
from numeth_cli.models.evaluator import Engine, Evaluator, InProcessEngine, SeedFunction
from numeth_cli.models.fingerprint import Fingerprint, WatchedColumns
from numeth_cli.models.forecast import RuntimeForecast
from numeth_cli.models.model import Model, ModelBinding, PointModel
from numeth_cli.models.workspace import Workspace
from numeth_cli.spec.model import ExecutionSpec

if TYPE_CHECKING:
    from numeth_cli.models.backends.base import Backend
    from numeth_cli.models.cache import EvaluationCache

# Journal keys hold seeds, so neither constant may change.
SEED_MODULUS = 2**31  # seeds fit a signed 32-bit integer
SEED_MULTIPLIER = 1_327_217_885  # odd, so distinct indices have distinct seeds


@dataclass
class Session:
    execution: ExecutionSpec
    workspace: Workspace
    seed: int
    workers: int
    integer_inputs: Collection[str]  # passed to programs and functions as int
    show_progress: bool
    budget: Budget
    forecast: RuntimeForecast
    reuses_evaluations: bool
    caches: dict[str, EvaluationCache] = field(default_factory=dict)  # by fingerprint digest
    _point_engine_count: int = 0

    def create_evaluator(self, binding: ModelBinding, *, counted: bool) -> Evaluator:
        files, columns = binding.context.files, WatchedColumns(binding.conditions)
        binding = replace(binding, conditions=columns)
        files.uncopied_paths.update(binding.spec.private.values())
        with files.set_active(), files.track_files() as loaded_files:
            model = get_model_loader(binding.spec.kind)(binding)
        budget, cache = self.budget if counted else Budget(), None
        forecast = self.forecast if counted else RuntimeForecast()
        if isinstance(model, PointModel) or budget.is_small or self.reuses_evaluations:
            from numeth_cli.models.cache import EvaluationCache

            shared = {k: x for k, x in columns.accessed.items() if k not in model.per_row_columns}
            parts = model.fingerprint_parts
            fingerprint = Fingerprint.from_spec(binding.spec, loaded_files, shared, parts)
            cache = EvaluationCache(fingerprint, self.workspace)
            cache = self.caches.setdefault(fingerprint.digest, cache)
        if cache and isinstance(model, PointModel):
            engine = self._create_worker_engine(model, binding, fingerprint, cache, forecast)
        else:
            engine = InProcessEngine(model, self._create_seed_function(model, binding))
        return Evaluator(
            model,
            binding,
            engine,
            counted=counted,
            skips_failures=self.execution.on_failure == "skip",
            budget=budget,
            cache=cache,
            forecast=forecast,
        )

    def _create_seed_function(self, model: Model, binding: ModelBinding) -> SeedFunction:
        if not (model.is_stochastic or model.uses_seed):
            return lambda _: 0
        digest = hashlib.blake2b(f"{self.seed} {binding.key}".encode(), digest_size=8).digest()
        offset = int.from_bytes(digest)
        return lambda index: (offset + SEED_MULTIPLIER * index) % SEED_MODULUS

    def _create_worker_engine(
        self,
        model: PointModel,
        binding: ModelBinding,
        fingerprint: Fingerprint,
        cache: EvaluationCache,
        forecast: RuntimeForecast,
    ) -> Engine:
        from numeth_cli.models.backends.base import BackendSetup
        from numeth_cli.models.engines import PointEngine, VectorEngine

        backend_name = self.execution.backend
        if model.vectorized and backend_name == "slurm":  # it is inexpensive, like a formula
            backend_name = "local"

        def start_backend() -> Backend:
            setup = BackendSetup(model, fingerprint, self.execution, self.workspace, self.workers)
            backend: Backend = get_backend_factory(backend_name)(setup)
            self.workspace.resources.callback(backend.close)
            return backend

        derive_seed = self._create_seed_function(model, binding)
        if model.vectorized:
            return VectorEngine(derive_seed, start_backend)
        self.workspace.private_files.update(model.private_files)
        self._point_engine_count = number = self._point_engine_count + 1
        engine_class = PointEngine
        if binding.spec.external:
            from numeth_cli.models.kinds.external.engine import ExternalEngine

            engine_class = ExternalEngine
        return engine_class(
            derive_seed,
            start_backend,
            model,
            fingerprint,
            cache,
            self.workspace,
            directory_prefix=f"{binding.key[0]}{number}-" if number > 1 else "",
            integer_inputs=self.integer_inputs,
            show_progress=self.show_progress,
            forecast=forecast,
            workers=1 if model.runs_inline else self.workers,
        )
