"""Factor prioritisation and factor fixing, with their summary sentences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource, find_dominant_source
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.studies.common.error_report import describe_dominant_error
from numeth_cli.text_format import join_words

_MAX_LISTED_NAMES = 7
_MAX_DOMINANCE_RATIO = 3  # A priority factor's index is within this factor of the largest.
_MAX_DESCRIBED_OUTPUTS = 3


@dataclass(frozen=True)
class FactorRanking:
    priority_factors: dict[str, list[str]]  # by output, the most influential input first
    fixable_factors: list[str] | None  # for every output; None where the method cannot tell
    sentences: list[str]


def rank_factors(
    names: Sequence[str],
    outputs: Mapping[str, SensitivityIndices],
    negligible: float,
    unseen: Sequence[str],
) -> FactorRanking:
    """`unseen` names the inputs whose range a surrogate's runs did not cover."""
    varying = {output: indices for output, indices in outputs.items() if not indices.is_constant}
    dominant = {output: _select_dominant_factors(indices) for output, indices in varying.items()}
    sentences = [
        _describe_priority_factors(output, names, indices, dominant[output])
        for output, indices in list(varying.items())[:_MAX_DESCRIBED_OUTPUTS]
    ]
    for output, indices in list(varying.items())[:1]:
        sentences += _describe_largest_error(output, names, indices)
    measures = next(iter(outputs.values())).measures
    if constant := [output for output in outputs if output not in varying]:
        listed = join_words(constant, limit=_MAX_LISTED_NAMES)
        cause = "has zero gradient at this point" if "gradient" in measures else "did not vary"
        sentences.append(f"{listed} {cause}, so there is no variance to decompose.")
    fixable: list[str] | None = None
    can_tell = bool(varying) and ("total" in measures or "mu_star" in measures)
    if unseen:
        # Where the surrogate has no runs, any input may matter through an interaction.
        fixable = [] if can_tell else None
        sentences.append(
            f"The surrogate's runs do not cover the range of "
            f"{join_words(unseen, limit=_MAX_LISTED_NAMES)}, so no input is shown to be fixable."
        )
    elif can_tell:
        fixable = [names[i] for i in _select_fixable_factors(list(varying.values()), negligible)]
        evidence = (
            f"a total index below {negligible:g}"
            if "total" in measures
            else f"effects below {sqrt(negligible):.0%} of all the inputs'"
        )
        together = " between them" * (len(fixable) > 1)
        listed = join_words(fixable, limit=_MAX_LISTED_NAMES)
        sentences.append(
            f"{listed} can be fixed, having{together} {evidence}."
            if fixable
            else f"No input can be fixed: none is shown to have {evidence}."
        )
    elif varying and "shapley" not in measures:
        sentences.append(
            "This method omits interactions, so it cannot show that an input may be fixed."
        )
    priority_factors = {output: [names[i] for i in rows] for output, rows in dominant.items()}
    return FactorRanking(priority_factors, fixable, sentences)


def _describe_largest_error(
    output: str, names: Sequence[str], indices: SensitivityIndices
) -> list[str]:
    estimates = indices.measures.get("per_std") or indices.measures[indices.ranking_measure]
    index = int(np.nan_to_num([estimate.std_error for estimate in estimates]).argmax())
    if "per_std" in indices.measures and find_dominant_source(estimates[index]) == "sampling":
        return []  # That is the error of the finite differences, which no sample size changes.
    return describe_dominant_error(f"{output}'s sensitivity to {names[index]}", estimates[index])


def _select_dominant_factors(indices: SensitivityIndices) -> list[int]:
    """Return the inputs with a significant index that is comparable to the largest."""
    for kind in (indices.ranking_measure, "total"):
        estimates = indices.measures.get(kind, [])
        significant = {i: e.value for i, e in enumerate(estimates) if e.low > 0}
        if significant:
            threshold = max(significant.values()) / _MAX_DOMINANCE_RATIO
            order = sorted(significant, key=lambda i: -significant[i])
            return [i for i in order if significant[i] >= threshold]
    return []


def _describe_priority_factors(
    output: str, names: Sequence[str], indices: SensitivityIndices, dominant: list[int]
) -> str:
    def format_inputs(selected: Iterable[int]) -> str:
        return join_words((names[i] for i in selected), limit=_MAX_LISTED_NAMES)

    if not dominant:
        sources = map(find_dominant_source, indices.measures[indices.ranking_measure])
        advice = "; increase `samples`" * (set(sources) <= {ErrorSource.SAMPLING, None})
        kind = "Shapley effect" if "shapley" in indices.measures else "main effect"
        return f"No input has a significant {kind} on {output}{advice}."
    estimates = indices.measures[indices.ranking_measure]
    best = estimates[dominant[0]]
    if not best.low > 0:
        return f"{output} depends on {format_inputs(dominant)} through interactions."
    tied = [
        i
        for i in dominant
        if best.value - estimates[i].value <= np.hypot(best.half_width, estimates[i].half_width)
    ]
    remaining = [i for i in dominant if i not in tied]
    reason = {
        "first": f"{best.value:.0%} of its variance",
        "shapley": f"{best.value:.0%} of its variance",
        "share": f"{best.value:.0%} of its variance, if it is linear",
        "mu_star": "the largest effects",
    }[indices.ranking_measure]
    tie = "; too close to rank" if len(tied) > 1 else ""
    suffix = f", then {format_inputs(remaining)}" if remaining else ""
    return f"To narrow {output}, pin down {format_inputs(tied)} first ({reason}{tie}){suffix}."


def _select_fixable_factors(outputs: Sequence[SensitivityIndices], negligible: float) -> list[int]:
    """Return the least influential inputs whose indices sum to less than `negligible`."""
    upper_bounds = np.nan_to_num(list(map(_compute_index_upper_bounds, outputs)), nan=1.0)
    order = np.argsort(upper_bounds.max(axis=0), kind="stable")
    return sorted(order[upper_bounds[:, order].cumsum(axis=1).max(axis=0) < negligible].tolist())


def _compute_index_upper_bounds(indices: SensitivityIndices) -> list[float]:
    """Return upper confidence limits, so that a small sample cannot dismiss an input."""
    if "total" in indices.measures:
        return [e.high for e in indices.measures["total"]]
    effects = indices.measures["mu_star"]
    overall = np.nansum([e.value**2 for e in effects]) or np.nan
    return [float(e.high**2 / overall) for e in effects]
