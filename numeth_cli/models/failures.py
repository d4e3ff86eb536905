"""Failed evaluations: the error that aborts a run, and the log behind the report's figure."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from numeth_cli.arrays import Array, Batch
from numeth_cli.errors import RunError
from numeth_cli.results import Figure
from numeth_cli.text_format import join_words

MAX_STORED_POINTS = 5000
MAX_PANELS = 3
MAX_INPUTS_SHOWN = 30
MAX_ELEMENTS_SHOWN = 10


def describe_point(point: Mapping[str, Any]) -> str:
    def format_input(value: Any) -> str:
        plain = np.asarray(value).tolist()
        is_long = isinstance(plain, list) and len(plain) > MAX_ELEMENTS_SHOWN
        return f"{plain[:MAX_ELEMENTS_SHOWN]}..." if is_long else str(plain)

    parts = [f"{name} = {format_input(value)}" for name, value in point.items()]
    return (
        ", ".join(parts)
        if len(parts) <= MAX_INPUTS_SHOWN
        else join_words(parts, limit=MAX_INPUTS_SHOWN)
    )


class EvaluationAbortError(RunError):
    """A failed evaluation that ends the run."""

    def __init__(self, point: Mapping[str, Any], reason: str, index: int = 0) -> None:
        super().__init__(
            f"the model failed at {describe_point(point)}: {reason}\n"
            "Fix the model or narrow the inputs. `execution.on_failure: skip` continues after "
            "failures and counts them, but leaving them out may bias the answer."
        )
        self.reason, self.index = reason, index


class FailureLog:
    """Counts failures, and stores the inputs of the first failures and the first successes."""

    def __init__(self) -> None:
        self.count = 0
        self.example = ""
        self._stored_inputs: dict[bool, list[dict[str, Array]]] = {True: [], False: []}
        self._remaining_capacity = {True: MAX_STORED_POINTS, False: MAX_STORED_POINTS}
        self._lock = threading.Lock()

    def record_batch(self, batch: Batch, failed: Array, reason: str) -> None:
        with self._lock:
            self.count += int(failed.sum())
            self.example = self.example or reason.partition("\n")[0]
            for outcome, capacity in self._remaining_capacity.items():
                if capacity and (indices := np.flatnonzero(failed == outcome)[:capacity]).size:
                    stored = {name: x[..., indices] for name, x in batch.items()}
                    self._stored_inputs[outcome].append(stored)
                    self._remaining_capacity[outcome] -= indices.size

    def _get_columns(self, *, failed: bool) -> dict[str, Array]:
        parts = self._stored_inputs[failed]
        names = parts[0] if parts else ()
        return _flatten_inputs({k: np.concatenate([part[k] for part in parts], -1) for k in names})

    def build_figure(self) -> Figure | None:
        """Return histograms of the inputs that best separate failures from successes."""
        if not self.count:
            return None
        failed, succeeded = self._get_columns(failed=True), self._get_columns(failed=False)
        distances = {k: _compute_ks_distance(failed[k], succeeded[k]) for k in failed if succeeded}
        names = sorted(filter(distances.get, failed), key=lambda k: -distances[k])[:MAX_PANELS]

        def draw_histograms(figure: Any) -> None:
            panels = figure.subplots(1, len(names), squeeze=False)[0]
            for axes, name in zip(panels, names, strict=True):
                samples, colors = [succeeded[name], failed[name]], ["#9aa5b1", "#c0392b"]
                axes.hist(samples, 20, stacked=True, color=colors, label=["succeeded", "failed"])
                axes.set(xlabel=name, ylabel="evaluations")
            figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)

        title = "Where evaluations failed"
        caption = f"The inputs that differ most between the first {MAX_STORED_POINTS:,} of each."
        return Figure("failures", title, draw_histograms, caption, (7, 3)) if names else None


def _flatten_inputs(batch: Batch) -> dict[str, Array]:
    return {
        name if values.ndim == 1 else f"{name}[{index}]": row
        for name, values in batch.items()
        for index, row in enumerate(np.atleast_2d(values))
    }


def _compute_ks_distance(a: Array, b: Array) -> float:
    """Return the two-sample Kolmogorov-Smirnov statistic."""
    pooled = np.concatenate([a, b])
    cdf_a, cdf_b = (np.searchsorted(np.sort(x), pooled, "right") / x.size for x in (a, b))
    return float(np.abs(cdf_a - cdf_b).max())
