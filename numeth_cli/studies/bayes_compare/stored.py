"""A finished run of `bayes calibrate` as a candidate."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.errors import SpecError
from numeth_cli.spec.run_names import get_run_file
from numeth_cli.studies.common.observations.dataset import compute_data_digest
from numeth_cli.studies.study import Context
from numeth_cli.tables.reader import read_table


@dataclass(frozen=True)
class Evidence:
    log_evidence: Estimate
    information_gain: float


@dataclass(frozen=True)
class Calibration:
    """What a comparison needs of a candidate."""

    data_digest: str
    evidence: Evidence
    independent: Evidence | None  # If `evidence` includes an autocorrelation, that without it.
    parameters: dict[str, Any]
    dispersion: float  # See `InferenceResult`.


def read_calibration(path: Path, context: Context) -> Calibration:
    """`path` is the run's result file."""
    try:
        result = json.loads(get_run_file(path.parent, path.name).read_bytes())
    except ValueError as error:
        raise SpecError(str(error)) from None
    try:
        independent = result.get("independent_errors")
        return Calibration(
            result.get("data_digest") or _recover_data_digest(path, [*result["coverage"]], context),
            _read_evidence(result),
            _read_evidence(independent) if independent else None,
            dict(result["parameters"]),
            float(result.get("dispersion", 1)),
        )
    except LookupError, TypeError, ValueError:
        message = f"the run {path.parent.name} has no evidence; name a run of `bayes calibrate`"
        raise SpecError(message) from None


def _read_evidence(result: dict[str, Any]) -> Evidence:
    fields = result["log_evidence"]
    sources = {ErrorSource(k): x for k, x in (fields.get("error_sources") or {}).items()}
    value, error, low, high = (float(fields[key]) for key in ("value", "std_error", "low", "high"))
    estimate = Estimate(value, error, low, high, error_sources=sources or None)
    return Evidence(estimate, float(result["information_gain"]))


def _recover_data_digest(path: Path, outputs: list[str], context: Context) -> str:
    """A run without `data_digest` has its observations in its table of predictions."""
    table = read_table(context.files.require_file("predictions.csv", path.parent), "candidates")
    return compute_data_digest((table.read_numbers(n), np.zeros(table.row_count)) for n in outputs)
