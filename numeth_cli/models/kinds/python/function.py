"""The `python` model kind. A function's file is imported only in worker processes."""

import inspect
import os
import re
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numeth_cli.errors import RunError, SpecError, raise_spec_errors, suggest_choices
from numeth_cli.models.backends.worker import Worker
from numeth_cli.models.kinds.python.generators import SharedGenerators
from numeth_cli.models.kinds.python.imports import (
    find_local_imports,
    get_library_versions,
    import_source,
    is_user_file,
    list_user_module_files,
)
from numeth_cli.models.model import EvaluationError, ModelBinding, Point, PointModel, Task

if TYPE_CHECKING:  # They import NumPy, which a worker may not need.
    from numeth_cli.models.kinds.python.experiments import ExperimentCall
    from numeth_cli.spec.files import InputFileRegistry

MAX_TRACEBACK_FRAMES = 12
MAX_MESSAGE_LENGTH = 2000
RANDOM_CALL = re.compile(rb"\b(?:random|rvs)\b")


@dataclass(frozen=True)
class FunctionSignature:
    names: list[str]
    required: list[str]
    has_var_keyword: bool
    files: list[str]  # the function's own, and the local modules that importing it loaded
    libraries: dict[str, str]
    search_directories: list[str]  # the user's directories that the import added to sys.path


@dataclass
class FunctionModel(PointModel):
    source: Path | str
    name: str
    vectorized: bool = False
    timeout: float | None = None
    is_stochastic: bool = False
    per_row_columns: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    private_files: Sequence[str] = ()
    calls: Sequence[ExperimentCall] = ()  # of a function that takes whole columns
    uses_seed = True  # for the shared generators

    def __post_init__(self) -> None:
        self.is_inexpensive = self.thread_safe = self.vectorized

    def map_file_paths(self, map_path: Callable[[Path], Path]) -> FunctionModel:
        source = map_path(self.source) if isinstance(self.source, Path) else self.source
        return replace(self, source=source)

    def initialize_worker(self) -> None:
        sys.dont_write_bytecode = True  # a .pyc file misses an edit made in the same second
        if isinstance(self.source, Path):
            os.chdir(self.source.parent)
        self._generators = SharedGenerators()
        self._generators.set_seed(0)  # draws at import time are the same in every worker
        initial_modules, initial_sys_path = set(sys.modules), set(sys.path)
        try:
            module = import_source(self.source)
        except (Exception, SystemExit) as error:
            raise RunError(f"importing it raised {self._format_user_traceback(error)}") from None
        functions = [name for name, value in vars(module).items() if callable(value)]
        if not callable(getattr(module, self.name, None)):
            hint = suggest_choices(self.name, functions)
            raise RunError(f"there is no function {self.name!r}; {hint}")
        self._function = getattr(module, self.name)
        self._imported = set(sys.modules) - initial_modules
        self._files = [str(module.__file__), *list_user_module_files(self._imported)]
        modules = [sys.modules[name] for name in sorted(self._imported)]
        self._generators.collect_instances(
            each for each in modules if str(getattr(each, "__file__", None)) in self._files
        )
        added_paths = [str(Path(p).absolute()) for p in sys.path if p not in initial_sys_path]
        self._search_directories = list(filter(is_user_file, added_paths))

    def inspect_signature(self) -> FunctionSignature:
        dependencies = self._files, get_library_versions(self._imported), self._search_directories
        try:  # an annotation may name what only a type checker imports
            signature = inspect.signature(self._function, annotation_format=Format.STRING)
        except ValueError:  # a compiled function may have no signature
            return FunctionSignature([], [], True, *dependencies)
        parameters = signature.parameters.values()
        if any(each.kind == each.POSITIONAL_ONLY for each in parameters):
            raise RunError(f"{self.name} must take its inputs by keyword; wrap it in a function")
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        required = [each.name for each in named if each.default is each.empty]
        has_var_keyword = any(each.kind == each.VAR_KEYWORD for each in parameters)
        return FunctionSignature([p.name for p in named], required, has_var_keyword, *dependencies)

    def compute_digest(self) -> str | None:
        from numeth_cli.models.kinds.python.state import CallableState

        return CallableState(self._function).digest

    def evaluate(self, task: Task) -> Point:
        arguments = {name: task.point[name] for name in self.arguments}
        if self.is_stochastic:
            arguments["seed"] = task.seed
        self._generators.set_seed(task.seed)
        if not self.calls:
            return self._call_function(arguments)
        from numeth_cli.models.kinds.python.experiments import merge_outputs

        # The function may change its arrays in place.
        results = [self._call_function(deepcopy(arguments | each.arguments)) for each in self.calls]
        return merge_outputs(self.calls, results)

    def _call_function(self, arguments: Point) -> Point:
        try:
            returned = self._function(**arguments)
        except (Exception, SystemExit) as error:
            message = f"{self.name} raised {self._format_user_traceback(error)}"
            raise EvaluationError(message) from None
        if hasattr(returned, "_asdict"):
            returned = returned._asdict()
        outputs = returned if isinstance(returned, Mapping) else {"y": returned}
        if not outputs:
            raise EvaluationError(f"{self.name} returned no output")
        return {str(name): _convert_output(name, value) for name, value in outputs.items()}

    def _format_user_traceback(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        user_frames = [frame for frame in frames if is_user_file(frame.filename)]
        if not user_frames and isinstance(self.source, str):  # the model is an installed package
            user_frames = [frame for frame in frames if "importlib" not in frame.filename]
        lines = []
        for frame in user_frames:
            file = Path(frame.filename).name
            code = "" if file in self.private_files else f": {frame.line}"
            lines.append(f"  {file}:{frame.lineno}, in {frame.name}{code}")
        summary = f"{type(error).__name__}: {str(error)[:MAX_MESSAGE_LENGTH]}"
        return "\n".join([summary, *lines[-MAX_TRACEBACK_FRAMES:]])


def _convert_output(name: str, value: Any) -> Any:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= sys.float_info.max):
        return float(value)
    import numpy as np

    try:
        array = np.asarray(value)
        if array.dtype.kind in "fiub" and array.size:
            array = array.astype(float, copy=False)
            is_masked = hasattr(value, "filled")  # masked elements count as failures
            return np.where(np.ma.getmaskarray(value), np.nan, array) if is_masked else array
    except ValueError:
        pass
    raise EvaluationError(f"the output {name} must be real numbers, not {repr(value)[:80]}")


def _bind_experiments(model: FunctionModel, binding: ModelBinding, columns: Sequence[str]) -> None:
    """`columns` are those that the function takes."""
    from numeth_cli.models.kinds.python.experiments import plan_calls

    spec, conditions = binding.spec, binding.conditions
    for key, choices in (("whole_columns", columns), ("within", conditions)):
        for name in (each for each in getattr(spec, key) if each not in choices):
            taken = f" that {model.name} takes" * (key == "whole_columns")
            message = f"{name!r} is not a column of `data`{taken}; {suggest_choices(name, choices)}"
            raise SpecError(message, (*binding.key, key))
    names = dict.fromkeys([*spec.whole_columns, *columns, *spec.within])
    data = binding.data_conditions
    if data is not None:
        model.fingerprint_parts = {"the data": [data[name].tolist() for name in names]}
    model.calls = [
        replace(call, arguments={name: call.arguments[name] for name in columns})
        for call in plan_calls({name: conditions[name] for name in names}, spec.whole_columns, data)
    ]


def load(binding: ModelBinding) -> FunctionModel:
    spec = binding.spec
    assert spec.python
    if spec.python.function is not None:
        from numeth_cli.models.kinds.python.live import load_callable

        return load_callable(binding)
    model = FunctionModel(spec.python.source, spec.python.name, spec.vectorized, spec.timeout)
    model.private_files = [path.name for path in spec.private.values()]
    signature = query_worker(model, (*binding.key, "python"), "inspect_signature")[0]
    imported = register_source_files(model.source, signature, binding.context.files)
    bind_signature(model, signature, binding)
    # Concurrent batches get their indices, and so their seeds, in no fixed order.
    model.thread_safe &= not any(RANDOM_CALL.search(path.read_bytes()) for path in imported)
    return model


def query_worker(model: FunctionModel, key: tuple[str, ...], *methods: str) -> list[Any]:
    """Return the results of `methods` of the model in a new worker process."""
    probe = Worker(model)
    try:
        return [probe.call_method(method) for method in methods]
    except (RunError, EvaluationError) as error:
        raise SpecError(str(error), key) from None
    finally:
        probe.close()


def register_source_files(
    source: Path | str, signature: FunctionSignature, files: InputFileRegistry
) -> set[Path]:
    imported = {Path(os.path.normpath(file)) for file in signature.files if Path(file).is_file()}
    if isinstance(source, Path):
        directories = [Path(os.path.normpath(path)) for path in signature.search_directories]
        imported |= find_local_imports(source, directories)
    for path in sorted(imported):
        files.register_file(path)
    return imported


def bind_signature(
    model: FunctionModel, signature: FunctionSignature, binding: ModelBinding
) -> None:
    """Match the function's parameters to the inputs, the data's columns and the seed."""
    key = (*binding.key, "python")
    non_input_names = [name for name in signature.names if name not in binding.inputs]
    columns = tuple(name for name in non_input_names if name in binding.conditions)
    available = [*binding.inputs, *columns, "seed"]
    hints = {k: suggest_choices(k, available) for k in signature.required if k not in available}
    messages = [f"{model.name} needs {k!r}, which is not an input; {hints[k]}" for k in hints]
    raise_spec_errors([SpecError(message, key) for message in messages])
    if not signature.has_var_keyword:
        binding.reject_unused_inputs(signature.names, f"argument of {model.name}")
    inputs = [k for k in binding.inputs if signature.has_var_keyword or k in signature.names]
    model.is_stochastic = "seed" in non_input_names and "seed" not in columns
    model.per_row_columns, model.arguments = columns, (*inputs, *columns)
    if binding.spec.whole_columns:
        model.per_row_columns, model.arguments = (), tuple(inputs)
        _bind_experiments(model, binding, columns)
    model.parameter_names = None if signature.has_var_keyword else signature.names
    model.library_versions = signature.libraries
