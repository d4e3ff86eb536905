"""Seeding of the random generators that a function shares between its evaluations."""

import importlib.machinery
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any


class SharedGenerators:
    """The global generators of `random` and NumPy, and those in the user's module variables.

    It is also an import hook, since `numpy.random` is slow to import and is loaded at first use.
    """

    def __init__(self, instances: Iterable[Any] = ()) -> None:
        self._seed = 0
        self._instances = list(instances)
        sys.meta_path.insert(0, self)

    def collect_instances(self, modules: Iterable[ModuleType]) -> None:
        numpy_random = sys.modules.get("numpy.random")
        types = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
        self._instances = [
            value
            for module in modules
            for value in vars(module).values()
            if issubclass(type(value), (random.Random, *types))
        ]

    def set_seed(self, seed: int) -> None:
        self._seed = seed
        random.seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed)
        for index, generator in enumerate(self._instances, 1):
            if isinstance(generator, random.Random):
                generator.seed(f"{seed} {index}")
            elif hasattr(generator, "bit_generator"):
                generator.bit_generator.state = type(generator.bit_generator)([seed, index]).state
            else:
                generator.seed([seed, index, 0])

    @contextmanager
    def preserve_states(self) -> Iterator[None]:
        """Leave the generators as they were, and remove the hook, in the user's own process."""
        import numpy.random

        sys.meta_path.remove(self)
        with ExitStack() as stack:
            for each in (random, numpy.random, *self._instances):
                if hasattr(each, "setstate"):
                    stack.callback(each.setstate, each.getstate())
                elif hasattr(each, "set_state"):
                    stack.callback(each.set_state, each.get_state(legacy=False))
                else:
                    stack.callback(setattr, each.bit_generator, "state", each.bit_generator.state)
            yield

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = name == "numpy.random" and importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            module.seed(self._seed)

        setattr(spec.loader, "exec_module", execute_and_seed)  # noqa: B010
        return spec
