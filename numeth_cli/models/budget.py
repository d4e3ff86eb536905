"""The cap on a run's model evaluations."""

import threading
from dataclasses import dataclass, field
from math import inf

from numeth_cli.errors import RunError

# Up to here, a Gaussian process can be fitted to all evaluations, and all are journalled.
MAX_SMALL_BUDGET = 10_000


@dataclass
class Budget:
    """Shared by all the evaluators that count towards `evaluations`."""

    limit: float = inf
    spent: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def remaining(self) -> float:
        return self.limit - self.spent

    @property
    def is_small(self) -> bool:
        return self.limit <= MAX_SMALL_BUDGET

    def reserve_evaluations(self, count: int) -> None:
        """Spend `count` evaluations before they start, or raise RunError and spend none."""
        with self._lock:
            if count > self.remaining:
                raise RunError(
                    f"max_evaluations = {self.limit:,} is too small: {self.spent:,} are spent, and "
                    f"the method needs {count:,} more. Raise it, or use `method: auto`"
                )
            self.spent += count
