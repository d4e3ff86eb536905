"""The interface that every model kind implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from numeth_cli.errors import SpecError, raise_spec_errors, suggest_choices

if TYPE_CHECKING:  # worker processes import this module, so it must load quickly
    from numpy.random import Generator

    from numeth_cli.algorithms.designs.factors import Factor
    from numeth_cli.algorithms.probability.error_sources import ErrorSource
    from numeth_cli.arrays import Array, Batch, Shapes
    from numeth_cli.formula.shapes import Shape
    from numeth_cli.models.evaluator import Evaluator
    from numeth_cli.models.forecast import RuntimeForecast
    from numeth_cli.spec.base import Block
    from numeth_cli.spec.files import InputFileRegistry
    from numeth_cli.spec.loader import SpecDocument
    from numeth_cli.spec.model import ModelSpec

# One point's values: numbers, labels, and 1-D arrays for vectors.
Point = Mapping[str, Any]
# From a batch and the model's outputs there to alternative outputs, each (count, *shape, n).
type OutputSampler = Callable[[Batch, Batch], Batch]


class EvaluationError(Exception):
    """One evaluation failed. `execution.on_failure` decides whether the run stops."""


class ModelContext(Protocol):
    """The part of a study's context that a model may use."""

    workers: int
    files: InputFileRegistry
    study: str  # such as "mc run"
    inputs: Mapping[str, Any]  # the spec's `inputs` block
    documents: list[SpecDocument]  # loaded by `load_spec`
    evaluators: list[Evaluator]  # created so far
    forecast: RuntimeForecast
    prefers_inline: bool  # neither several workers nor a cluster was requested

    def add_warning(self, text: str) -> None: ...

    def load_spec[Spec: Block](self, path: Path, spec_class: type[Spec]) -> Spec: ...


@dataclass(frozen=True)
class ModelBinding:
    """A model's spec with a study's inputs: the argument of each kind's `load`."""

    spec: ModelSpec
    inputs: Shapes
    # A data table's columns, the same in every evaluation. Read only those that are needed.
    conditions: Mapping[str, Array]
    key: tuple[str, ...]  # of the model's block
    context: ModelContext
    # Inputs that the study's own formulas use, and so need not reach the model.
    used_elsewhere: Collection[str] = ()

    @property
    def row_count(self) -> int:
        """The number of rows in `conditions`."""
        declared_count = getattr(self.conditions, "rows", None)
        return declared_count or next((len(column) for column in self.conditions.values()), 0)

    @property
    def data_conditions(self) -> Mapping[str, Array] | None:
        """The data's own columns, if `conditions` are new ones at which to predict."""
        return getattr(self.conditions, "data", None)

    def reject_unused_inputs(self, consumed_names: Collection[str], consumer: str) -> None:
        """Raise SpecError for each input that nothing reads, which is usually a misspelling."""
        from numeth_cli.spec.inputs import list_parameter_names

        derived_names = {name for formula in self.spec.derived.values() for name in formula.names}
        used_names = {*consumed_names, *self.spec.unused, *derived_names, *self.used_elsewhere}
        used_names |= list_parameter_names(self.context.inputs)
        for axis in self.spec.axes.values():
            used_names |= {axis.name, *getattr(axis.at, "names", ())}
        unmatched_names = [name for name in consumed_names if name not in self.inputs]
        errors = []
        for name in self.inputs:
            if name not in used_names:
                hint = suggest_choices(name, unmatched_names) if unmatched_names else "use it"
                hint += f" (or list it under {'.'.join(self.key)}.unused)"
                errors.append(SpecError(f"reaches no {consumer}; {hint}", ("inputs", name)))
        raise_spec_errors(errors)


class Model:
    # Each output's shape: (), (size,), or None until evaluated. None if the names are unknown.
    outputs: Mapping[str, Shape] | None = None
    # Columns of `conditions` that the model takes like inputs; it is then run once for each row.
    # A model that serves all rows in one evaluation leaves this empty, and returns vectors.
    per_row_columns: Collection[str] = ()
    parameter_names: Collection[str] | None = None  # the inputs that it can read; None for any
    axes: Mapping[str, tuple[str, Array]] = {}  # by curve: the name and values of its own axis
    fingerprint_parts: Mapping[str, Any] = {}  # what affects its values but is not in its block
    is_stochastic: bool = False  # whether its values depend on the seed that it is given
    has_replicates: bool = False  # whether a repeated point is evaluated again
    uses_seed: bool = False  # whether it needs a seed even if it is not stochastic
    is_inexpensive: bool = False  # see `Evaluator.is_inexpensive`
    input_precision: float = 0.0  # the relative rounding of inputs on their way to the model
    thread_safe: bool = False  # otherwise calls are serialised
    library_versions: Mapping[str, str] = {}  # of the libraries that the user's code imports
    error_sources: Collection[ErrorSource] = ()  # in which its outputs differ from the truth
    discretization_solve_count: int = 0  # made for that error, beside the study's evaluations
    training_factors: Sequence[Factor] = ()  # of a surrogate, with the ranges that its runs cover

    def create_output_sampler(
        self, source: ErrorSource, anchors: Batch, outputs: Batch, count: int, rng: Generator
    ) -> OutputSampler:
        """Draw `count` realizations of the true model, for one of `error_sources`.

        `anchors` are points typical of those at which they will be evaluated, with the model's
        `outputs` there. Raises RunError if the error cannot be estimated.
        """
        raise NotImplementedError

    def record_batch(self, batch: Batch, outputs: Batch) -> None:
        """Called in the study's process after each batch. Failed points have NaN outputs."""

    def summarize_accuracy(self) -> dict[str, Any]:
        """Return a stored surrogate's `training_runs` and `relative_errors`."""
        return {}

    def get_warnings(self) -> list[str]:
        """Return warnings about the evaluations. Called once, when the study ends."""
        return []


class BatchModel(Model, ABC):
    """Evaluates whole batches in the study's process, without a journal."""

    is_inexpensive = True
    failure_reasons: Mapping[int, str] = {}  # why points of the last batch failed, by position

    @abstractmethod
    def evaluate(self, batch: Batch, seed: int) -> Batch:
        """Return the outputs at all points, with NaN for a point that failed."""


@dataclass(frozen=True)
class Task:
    """One evaluation."""

    index: int
    point: Point
    seed: int
    directory: str = ""  # the work directory, which the model creates
    keep_directory: bool = False  # for `check --evaluate`


class PointModel(Model, ABC):
    """A pure function of one point, journalled and run by a backend.

    It is pickled for worker processes, so it should build large objects at first use.
    """

    runs_in_threads: bool = False  # it only waits for a subprocess, so needs no worker process
    runs_inline: bool = False  # in the study's own thread, within `open_inline`
    vectorized: bool = False  # its "point" is a whole batch, and it is not journalled
    timeout: float | None = None  # seconds
    private_files: Sequence[str] = ()  # files whose content must stay out of the run directory
    environment_overrides: Mapping[str, str] = {}  # the client's variables, on a remote worker

    def initialize_worker(self) -> None:
        """Called once in each worker process, before the first evaluation."""

    def open_inline(self) -> AbstractContextManager[None]:
        """Return the scope of the evaluations of a model that `runs_inline`."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, task: Task) -> Point:
        """Return the outputs at `task.point`, or raise EvaluationError."""

    def render_preview(self, task: Task) -> dict[str, str]:
        """Return the input files and commands of `task`, by title."""
        return {}

    def map_file_paths(self, map_path: Callable[[Path], Path]) -> PointModel:
        """Return the model with `map_path` applied to its files, for a remote worker."""
        return self

    def cancel(self) -> None:
        """Kill the running evaluations."""
