"""Differences between two runs: exact, or within the tolerances of their answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot, prod
from typing import Any

import numpy as np

from numeth_cli.results import Answer
from numeth_cli.runs.storage.environment import normalize_platform
from numeth_cli.runs.storage.stored import StoredRun
from numeth_cli.spec.expect import is_number, lookup_path

STANDARD_ERROR_COUNT = 4  # of the difference; wide enough for a result with dozens of answers
ABSENT = "(absent)"
MAX_VALUE_LENGTH = 70
_MAX_COMPARED_VALUES = 2**22  # of one output, over the evaluations


@dataclass(frozen=True)
class Difference:
    part: str  # spec, files, versions, results or evaluations
    key: str
    first: Any
    second: Any

    def __str__(self) -> str:
        return f"{self.key}: {_format_truncated(self.first)} -> {_format_truncated(self.second)}"


def _format_truncated(value: Any) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    standard_error_count: float  # by which two estimates may differ in addition


def find_differences(
    part: str, a: Any, b: Any, key: str = "", tolerance: Tolerance | None = None
) -> Iterator[Difference]:
    if tolerance and _is_estimate(a) and _is_estimate(b):
        std_error = hypot(a["std_error"] or 0, b["std_error"] or 0)
        atol = tolerance.atol + tolerance.standard_error_count * std_error
        tolerance = replace(tolerance, atol=atol)
        a, b = {"value": a["value"]}, {"value": b["value"]}
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b) and a != b:
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        for segment in {**a, **b}:
            child_key = f"{key}.{segment}" if key else str(segment)
            first, second = a.get(segment, ABSENT), b.get(segment, ABSENT)
            yield from find_differences(part, first, second, child_key, tolerance)
    elif tolerance and is_number(a) and is_number(b):
        if a != b and abs(a - b) > tolerance.atol + tolerance.rtol * abs(a):
            yield Difference(part, key, a, b)
    elif a != b:
        yield Difference(part, key, a, b)


def _is_estimate(value: Any) -> bool:
    return isinstance(value, Mapping) and {"value", "std_error"} <= value.keys()


def find_answer_differences(
    a: Mapping[str, Any], b: Mapping[str, Any], answers: Sequence[Answer], rtol: float | None
) -> Iterator[Difference]:
    """Compare within `rtol`, or if it is None within each answer's tolerance and sampling error."""
    for answer in answers:
        if rtol is None:
            atol = answer.atol + answer.sampling_atol
            tolerance = Tolerance(answer.rtol, atol, STANDARD_ERROR_COUNT)
        else:  # the standard error only gives a scale to an estimate near zero
            tolerance = Tolerance(rtol, answer.atol, rtol)
        first, second = (_lookup_or_absent(result, answer.path) for result in (a, b))
        yield from find_differences("results", first, second, answer.path, tolerance)


def find_evaluation_differences(
    pairs: Mapping[str, tuple[Mapping[str, Any], Mapping[str, Any]]], rtol: float
) -> Iterator[Difference]:
    """Yield the largest difference of each output; `pairs` has two runs' outputs, by inputs.

    A value near zero is compared relative to the output's median magnitude.
    """
    first, second = next(iter(pairs.values()), ({}, {}))
    for name in {**first, **second}:
        shapes = [np.shape(y[name]) if name in y else ABSENT for y in (first, second)]
        if shapes[0] != shapes[1]:
            yield Difference("evaluations", f"the shape of {name}", *shapes)
            continue
        # A solver's time steps, and so the length of its outputs, may depend on the inputs.
        labels = [k for k, pair in pairs.items() if {np.shape(y[name]) for y in pair} == {*shapes}]
        labels = labels[: max(_MAX_COMPARED_VALUES // prod(np.shape(first[name])), 1)]
        a, b = (np.array([pairs[label][i][name] for label in labels], dtype=float) for i in (0, 1))
        magnitudes = np.abs(a)
        scales = np.maximum(magnitudes, np.median(magnitudes, axis=0))
        excess = np.abs(a - b) - rtol * scales
        if (excess > 0).any():
            index = np.unravel_index(excess.argmax(), excess.shape)
            key = f"{name} at {_format_truncated(labels[index[0]])}"
            yield Difference("evaluations", key, float(a[index]), float(b[index]))


def _lookup_or_absent(result: Mapping[str, Any], path: str) -> Any:
    try:
        return lookup_path(result, path)
    except KeyError:
        return ABSENT


def compare_environments(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Difference]:
    """Compare two manifests' versions, and the platform properties that both record."""
    platforms = normalize_platform(a["platform"]), normalize_platform(b["platform"])
    changes = find_differences("versions", *platforms)
    return [
        *find_differences("versions", a["versions"], b["versions"]),
        *(change for change in changes if ABSENT not in (change.first, change.second)),
    ]


def compare_file_hashes(a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[Difference]:
    """Compare two mappings from file name to hash."""
    first, second = ({name: digest[:12] for name, digest in hashes.items()} for hashes in (a, b))
    return find_differences("files", first, second)


def compare_runs(a: StoredRun, b: StoredRun) -> list[Difference]:
    first, second = (run.result if run.has_ended else {"status": run.status} for run in (a, b))
    return [
        *find_differences("spec", a.spec, b.spec),
        *compare_file_hashes(a.input_hashes | a.table_hashes, b.input_hashes | b.table_hashes),
        *compare_environments(a.manifest, b.manifest),
        *find_differences("results", first, second),
    ]
