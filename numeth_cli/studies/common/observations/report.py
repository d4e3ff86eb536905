"""Tables that fitting and calibration both show."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from numeth_cli.algorithms.inference.autocorrelation import Autocorrelation
from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.arrays import Matrix
from numeth_cli.results import Table
from numeth_cli.studies.common.error_report import describe_dominant_error

_MAX_PAIR_COUNT = 6


def describe_parameter_errors(estimates: Mapping[str, Estimate]) -> list[str]:
    """Name the dominant source for the parameter that the model's error affects the most."""
    shares = {
        name: estimate.error_sources[ErrorSource.DATA] / estimate.std_error
        for name, estimate in estimates.items()
        if estimate.error_sources and estimate.std_error > 0
    }
    if not shares:
        return []
    name = min(shares, key=shares.__getitem__)
    return describe_dominant_error(name, estimates[name])


def summarize_autocorrelations(found: Mapping[str, Autocorrelation]) -> dict[str, object]:
    return {name: {"along": each.along, "z_score": each.z_score} for name, each in found.items()}


def build_correlation_fields(
    names: Sequence[str], correlation: Matrix
) -> dict[str, dict[str, float]]:
    rows = zip(names, correlation, strict=True)
    return {name: dict(zip(names, row, strict=True)) for name, row in rows}


def build_correlation_tables(names: Sequence[str], correlation: Matrix) -> list[Table]:
    """The most strongly correlated pairs of parameters, if there are any pairs."""
    pairs = [
        (i, j) for i, j in combinations(range(len(names)), 2) if np.isfinite(correlation[i, j])
    ]
    pairs.sort(key=lambda pair: -abs(correlation[pair]))
    rows = [
        (f"{names[i]}, {names[j]}", f"{correlation[i, j]:.4f}") for i, j in pairs[:_MAX_PAIR_COUNT]
    ]
    title = "Strongest correlations" if len(pairs) > _MAX_PAIR_COUNT else "Correlations"
    return [Table(title, ["Parameters", "Correlation"], rows)] if rows else []
