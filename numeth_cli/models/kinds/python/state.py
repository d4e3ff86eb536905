"""A digest of a live callable: its code, and all the state that it can reach."""

import copyreg
import dis
import hashlib
import importlib.util
import random
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from numeth_cli.models.kinds.python.imports import is_user_file

_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes)
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec", "__import__", "import_module"}
# Attributes of modules and classes that depend on where or how they were loaded, or are caches.
_IGNORED_ATTRIBUTES = {
    *("__builtins__", "__cached__", "__doc__", "__file__", "__loader__", "__name__", "__path__"),
    *("__package__", "__spec__", "__warningregistry__", "__module__", "__firstlineno__"),
    *("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__dataclass_fields__"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
}


class CallableState:
    """Follows closures, globals, defaults and attributes. A library counts by name and version."""

    def __init__(self, function: object) -> None:
        self.generators: list[Any] = []  # they are reseeded, so their state does not count
        self.user_modules: set[str] = set()
        self.opaque_parts: list[str] = []  # whose state cannot be read
        self._hash = hashlib.sha256()
        self._visited: dict[int, tuple[int, object]] = {}  # holding an object keeps its id unique
        self._add_object(function)

    @property
    def digest(self) -> str | None:
        return None if self.opaque_parts else self._hash.hexdigest()

    def _add_object(self, value: Any) -> None:
        if type(value) in _SCALAR_TYPES:
            self._hash.update(f"{value!r}\0".encode(errors="backslashreplace"))
        elif id(value) in self._visited:
            self._add_object(f"reference {self._visited[id(value)][0]}")
        else:
            if not isinstance(value, tuple | frozenset):  # whose identity is up to the compiler
                self._visited[id(value)] = len(self._visited), value
            self._add_object(f"begin {type(value).__name__}")
            try:
                for part in self._iter_parts(value):
                    self._add_object(part)
            except Exception:  # any class may refuse to be reduced, in any way
                self.opaque_parts.append(f"a {type(value).__name__} object")
            self._add_object("end")

    def _iter_parts(self, value: Any) -> Iterator[Any]:
        import numpy as np

        if type(value) in (tuple, list):
            yield from value
        elif type(value) in (dict, MappingProxyType):
            yield from list(value.items())
        elif type(value) in (set, frozenset):
            yield from sorted(value, key=repr)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            yield from (str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, np.random.Generator | np.random.RandomState) or (
            type(value) is random.Random
        ):
            self.generators.append(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            yield from (value.co_argcount, value.co_kwonlyargcount, value.co_exceptiontable)
        elif isinstance(value, FunctionType):
            yield from self._iter_function_parts(value)
        elif isinstance(value, ModuleType | type):
            name = value.__module__ if isinstance(value, type) else value.__name__
            namespace = vars(value if isinstance(value, ModuleType) else sys.modules[name])
            if self._register_namespace(namespace):
                yield getattr(value, "__bases__", None)
                yield {k: v for k, v in vars(value).items() if k not in _IGNORED_ATTRIBUTES}
            else:
                yield _describe_library_object(name, value.__name__)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, cached_property):
            yield value.func
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        else:
            yield from self._iter_reduced_parts(value)

    def _iter_function_parts(self, function: FunctionType) -> Iterator[Any]:
        code, namespace = function.__code__, function.__globals__
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        yield [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._register_namespace(namespace):
            yield _describe_library_object(namespace["__name__"], code.co_qualname), code.co_code
            return
        yield code
        for instruction in _iter_instructions(code):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
                yield namespace[name]
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in _DYNAMIC_LOOKUPS:
                self.opaque_parts.append(f"a call of {name}")
            if instruction.opname == "IMPORT_NAME" and _is_user_import(name):
                self.opaque_parts.append(f"an import of {name or '.'} inside a function")

    def _iter_reduced_parts(self, value: Any) -> Iterator[Any]:
        """Use pickle's protocol, which exposes the state of built-in and library types."""
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if not isinstance(reduced, str):
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)
        elif hasattr(value, "__wrapped__"):  # as for functools.cache
            yield value.__wrapped__
        else:
            name = getattr(value, "__module__", None) or "builtins"
            if self._register_namespace(vars(sys.modules[name])):
                self.opaque_parts.append(f"the compiled {reduced}")
            yield _describe_library_object(name, reduced)

    def _register_namespace(self, namespace: Mapping[str, Any]) -> bool:
        """Return whether a module's namespace is the user's, and if so record it."""
        name, file = namespace.get("__name__") or "__main__", namespace.get("__file__")
        if name != "__main__" and not (is_user_file(file) if file else not _is_library(name)):
            return False
        self.user_modules.add(name)
        if file and name != "__main__" and not file.endswith(".py"):
            self.opaque_parts.append(f"the compiled module {name}")
        return True


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _is_library(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names or bool(file and not is_user_file(file))


def _is_user_import(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    if _is_library(package):
        return False
    module_spec = importlib.util.find_spec(package) if package else None
    return module_spec is None or is_user_file(module_spec.origin or "")


def _describe_library_object(module_name: str, name: str) -> str:
    package = getattr(sys.modules.get(module_name.partition(".")[0]), "__dict__", {})
    return f"{module_name}.{name} {package.get('__version__')}"
