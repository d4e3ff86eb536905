"""Reports of error sources: the dominant one and its remedy, and a surrogate's accuracy."""

from collections.abc import Iterable, Mapping
from typing import Any

from numeth_cli.algorithms.probability.error_sources import ErrorSource, find_dominant_source
from numeth_cli.algorithms.probability.estimate import Estimate

_MAX_ERROR_ROWS = 10
_REMEDIES = {
    ErrorSource.SAMPLING: ("sampling", "more samples"),
    ErrorSource.SURROGATE: ("the surrogate", "more runs of the model"),
    ErrorSource.DATA: ("the finite data", "more measurements"),
    ErrorSource.DISCRETIZATION: ("discretization", "a finer mesh or time step"),
}


def name_error_source(source: ErrorSource) -> str:
    return _REMEDIES[source][0]


def describe_dominant_error(label: str, estimate: Estimate) -> list[str]:
    """Return that sentence, or none if sampling is the only source."""
    source = find_dominant_source(estimate)
    if source is None or set(estimate.error_sources or ()) == {ErrorSource.SAMPLING}:
        return []
    cause, remedy = _REMEDIES[source]
    return [f"The error of {label} is mostly due to {cause}; {remedy} would reduce it."]


def list_accuracy_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return table rows for the `surrogate` field of a result, the largest errors first."""
    runs = f"{summary['training_runs']:,}"
    if reused_count := summary.get("reused_runs"):
        runs += f", of which {reused_count:,} reused"
    errors = sorted(summary["relative_errors"].items(), key=lambda item: -item[1])
    return [["Training runs", runs]] + [
        [f"Error in {name}", f"{float(f'{100 * error:.2g}'):g}% of its standard deviation"]
        for name, error in errors[:_MAX_ERROR_ROWS]
    ]


def list_remedies(estimates: Iterable[Estimate]) -> str:
    """Return what would reduce each estimate's largest error other than sampling."""
    remedies: dict[str, None] = {}
    for estimate in estimates:
        errors = dict(estimate.error_sources or {})
        errors.pop(ErrorSource.SAMPLING, None)
        if errors:
            remedies[_REMEDIES[ErrorSource(max(errors, key=errors.__getitem__))][1]] = None
    return " and ".join(remedies)
