"""A callable that is passed to `numeth_cli.run`, rather than named by its file."""

import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.kinds.python.function import (
    FunctionModel,
    FunctionSignature,
    bind_signature,
    query_worker,
    register_source_files,
)
from numeth_cli.models.kinds.python.generators import SharedGenerators
from numeth_cli.models.kinds.python.imports import is_user_file
from numeth_cli.models.kinds.python.state import CallableState
from numeth_cli.models.model import ModelBinding, Point

STATE_PART_NAME = "the function or a value that it reads"  # a stored name


@dataclass
class CallableModel(FunctionModel):
    """Runs in the caller's process, or in workers that receive it as `payload`."""

    payload: bytes = b""  # it exists only in memory and in transit

    def attach_function(self, function: Callable[..., Any], generators: list[Any]) -> None:
        self._function, self._instances = function, generators
        self._files, self._imported, self._search_directories = [], set(), []

    def initialize_worker(self) -> None:
        try:
            self.attach_function(*pickle.loads(self.payload))
        except Exception as error:
            raise RunError(_describe_transfer_error(error)) from None
        self._generators = SharedGenerators(self._instances)

    @contextmanager
    def open_inline(self) -> Iterator[None]:
        self._generators = SharedGenerators(self._instances)
        with self._generators.preserve_states():
            yield

    def _call_function(self, arguments: Point) -> Point:
        outputs = super()._call_function(arguments)  # the next call may overwrite its arrays
        return {name: y if isinstance(y, float) else y.copy() for name, y in outputs.items()}


def load_callable(binding: ModelBinding) -> CallableModel:
    spec, key, context = binding.spec, (*binding.key, "python"), binding.context
    reference = spec.python
    assert reference and reference.function
    state = CallableState(reference.function)
    model = CallableModel("", reference.name, spec.vectorized, spec.timeout)
    model.private_files = [path.name for path in spec.private.values()]
    model.runs_inline = context.prefers_inline and spec.timeout is None
    if model.runs_inline:
        model.attach_function(reference.function, state.generators)
        try:
            signature = model.inspect_signature()
        except RunError as error:
            raise SpecError(str(error), key) from None
    else:
        model.payload = _serialize_function(reference.function, state, key)
        signature = query_worker(model, key, "inspect_signature")[0]
    bind_signature(model, signature, binding)
    model.thread_safe = False

    if found := _find_source(reference.function, state):
        reference.source, file_signature = found
        register_source_files(reference.source, file_signature, context.files)
        model.library_versions = file_signature.libraries
        return model
    digest = state.digest or secrets.token_hex()
    model.fingerprint_parts = {**model.fingerprint_parts, STATE_PART_NAME: digest}
    warning = (
        f"No file holds the model {reference.name} as it is in memory, so this run cannot be "
        "verified or resumed from its directory alone."
    )
    if state.opaque_parts:
        warning += f" It depends on {state.opaque_parts[0]}, so `reuse` cannot recognise it either."
    context.add_warning(warning)
    return model


def _find_source(
    function: Callable[..., Any], state: CallableState
) -> tuple[Path | str, FunctionSignature] | None:
    """Return the file or module from which a new process imports an identical function."""
    module = sys.modules.get(getattr(function, "__module__", None) or "__main__")
    name, file = getattr(function, "__name__", ""), getattr(module, "__file__", None)
    if not (module and file and state.digest) or state.generators:
        return None
    # Importing a script, or a module that is calling numeth, would start the study again.
    is_running = module.__name__ == "__main__" or getattr(module.__spec__, "_initializing", False)
    if is_running or vars(module).get(name) is not function:
        return None
    source = Path(file).absolute() if is_user_file(file) else module.__name__
    try:
        signature, digest = query_worker(
            FunctionModel(source, name), (), "inspect_signature", "compute_digest"
        )
    except SpecError:
        return None
    return (source, signature) if digest == state.digest else None


def _serialize_function(
    function: Callable[..., Any], state: CallableState, key: tuple[str, ...]
) -> bytes:
    """The user's modules go by value, since their files may differ from what is in memory."""
    import cloudpickle

    names = state.user_modules - {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    modules = [sys.modules[name] for name in names if name in sys.modules]
    modules = [each for each in modules if str(getattr(each, "__file__", "")).endswith(".py")]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps((function, state.generators))
    except Exception as error:
        raise SpecError(_describe_transfer_error(error), key) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _describe_transfer_error(error: Exception) -> str:
    return (
        f"the callable cannot be sent to a worker process ({error}); run it without `workers`, "
        "`timeout` or a cluster, or name it as file.py:function"
    )
