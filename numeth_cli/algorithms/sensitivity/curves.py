"""Generalised sensitivity indices: the shares of a curve's variance, integrated over its axis.

For the curve's coefficients c_k in any orthonormal basis, S = Σ V_k S_k / Σ V_k, where V_k and S_k
are the variance and the index of c_k. The basis is a pilot sample's leading principal components.
Random probes of the remainder complete both sums without bias, as in Hutchinson's trace estimator.
"""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import cast

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices
from numeth_cli.arrays import Matrix, Vector

_MAX_COMPONENT_COUNT, _PROBE_COUNT = 32, 8
_MAX_PILOT_COUNT = 256
_MIN_COMPONENT_SHARE = 1e-7  # of the pilot's variance


def build_projection(
    pilot: Matrix, weights: Vector, rng: np.random.Generator
) -> tuple[Matrix, int]:
    """Return rows that map a curve to coefficients, and how many of the last are probes.

    `pilot` (size, n) has a curve in each column, and `weights` are those of the axis.
    """
    scales = np.sqrt(weights)
    pilot = pilot[:, np.isfinite(pilot).all(axis=0)][:, :_MAX_PILOT_COUNT]
    centred = scales * (pilot - pilot.sum(axis=1, keepdims=True) / max(pilot.shape[1], 1)).T
    _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    variances = singular_values**2
    basis = axes[variances > _MIN_COMPONENT_SHARE * variances.sum()][:_MAX_COMPONENT_COUNT]
    if len(basis) == len(weights):
        return basis * scales, 0
    probes = rng.choice([-1.0, 1.0], (_PROBE_COUNT, len(weights))) / sqrt(_PROBE_COUNT)
    return np.vstack([basis, probes - probes @ basis.T @ basis]) * scales, _PROBE_COUNT


def generalize_variance_shares(
    parts: Sequence[SensitivityIndices], probe_count: int, confidence: float
) -> SensitivityIndices:
    """Combine the indices of the coefficients from `build_projection`."""
    is_probe = np.arange(len(parts)) >= len(parts) - probe_count
    is_varying = [not part.is_constant for part in parts]
    if not any(is_varying):
        return parts[0]
    parts, is_probe = [p for p in parts if not p.is_constant], is_probe[is_varying]
    variances = [cast("Estimate", part.summary["variance"]) for part in parts]
    weights = np.array([variance.value for variance in variances])
    total = weights.sum()

    def combine_shares(estimates: Sequence[Estimate]) -> Estimate:
        values = np.array([estimate.value for estimate in estimates])
        share = float(weights @ values / total)
        # S changes with each S_k and each V_k. The probes' own scatter is sampling error too.
        terms = [*zip(weights / total, estimates, strict=True)]
        weight_terms = [*zip((values - share) / total, variances, strict=True)]
        probe_terms = (weights * (values - share) / total)[is_probe]
        probe_error = sqrt(len(probe_terms)) * float(probe_terms.std()) if is_probe.any() else 0.0
        probe = Estimate.from_normal(0.0, probe_error, confidence)
        return _add_independent(share, [*map(_add_correlated, (terms, weight_terms)), probe])

    variance = _add_correlated([(1.0, v) for v in variances])
    return SensitivityIndices(
        {
            kind: [*map(combine_shares, zip(*(p.measures[kind] for p in parts), strict=True))]
            for kind in parts[0].measures
        },
        {k: combine_shares([p.second_order[k] for p in parts]) for k in parts[0].second_order},
        {"variance": variance},
    )


def average_point_measures(
    points: Sequence[SensitivityIndices], weights: Vector
) -> SensitivityIndices:
    """Return Morris's or the local measures as root mean squares over the axis."""
    if all(point.is_constant for point in points):
        return points[0]

    def compute_rms(estimates: Sequence[Estimate]) -> Estimate:
        values = np.nan_to_num([estimate.value for estimate in estimates])
        rms = sqrt(weights @ values**2)
        return _add_correlated([*zip(weights * values / (rms or 1), estimates, strict=True)])

    def average_shares(estimates: Sequence[Estimate]) -> Estimate:
        return _add_correlated([*zip(variances / variances.sum(), estimates, strict=True)])

    measures = {}
    for kind in points[0].measures:
        by_group = zip(*(point.measures[kind] for point in points), strict=True)
        if kind == "share":
            stds = [cast("float", point.summary["linear_std"]) for point in points]
            variances = weights * np.square(stds)
            measures[kind] = [*map(average_shares, by_group)]
        elif kind in ("mu_star", "sigma", "gradient", "per_std"):
            measures[kind] = [*map(compute_rms, by_group)]
    return SensitivityIndices(measures)


def _add_correlated(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """Return Σ a e. The errors are added too, which bounds the sum's for any correlation."""
    terms = [(a, e) for a, e in terms if a]
    sources: dict[ErrorSource, float] = {}
    value = std_error = below = above = 0.0
    for a, e in terms:
        extents = (e.value - e.low, e.high - e.value)[:: 1 if a > 0 else -1]
        value, std_error = value + a * e.value, std_error + abs(a) * e.std_error
        below, above = below + abs(a) * extents[0], above + abs(a) * extents[1]
        for source, error in (e.error_sources or {ErrorSource.SAMPLING: e.std_error}).items():
            sources[source] = sources.get(source, 0.0) + abs(a) * error
    return Estimate(value, std_error, value - below, value + above, sources)


def _add_independent(value: float, parts: Sequence[Estimate]) -> Estimate:
    """Return `value` with the errors of `parts`, in quadrature."""
    if not np.isfinite(value):
        return UNDEFINED
    sources: dict[ErrorSource, float] = {}
    for part in parts:
        for source, error in (part.error_sources or {ErrorSource.SAMPLING: part.std_error}).items():
            sources[source] = hypot(sources.get(source, 0.0), error)
    below = hypot(*(part.value - part.low for part in parts))
    above = hypot(*(part.high - part.value for part in parts))
    std_error = hypot(*(part.std_error for part in parts))
    return Estimate(value, std_error, value - below, value + above, sources)
