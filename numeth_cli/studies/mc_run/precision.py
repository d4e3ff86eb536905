"""What more samples can achieve, given the errors that sampling does not reduce."""

from collections.abc import Mapping
from math import ceil, hypot, inf, log10, sqrt

from numeth_cli.algorithms.probability.error_sources import ErrorSource
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.studies.common.sampling.fields import ErrorTerms, MonteCarloEstimates

type Targets = Mapping[str, tuple[float, float]]  # (atol, rtol) by an estimate's path.

_MAX_OTHER_FRACTION = 0.95  # Of a tolerance; beyond it, sampling would need ten times the points.
_NEGLIGIBLE_FRACTION = 0.2  # A sampling error this far below the others adds 2% to the total.


def compute_sampling_targets(
    targets: Targets, estimates: MonteCarloEstimates, terms: ErrorTerms
) -> tuple[Targets, list[str]]:
    """Return the tolerances left to the sampling error, and the paths where too little is left."""
    by_path, remaining, unreachable = estimates.index_by_path(), dict(targets), []
    for path, (atol, rtol) in targets.items():
        if parts := terms.get(path, {}).values():
            tolerance = atol + rtol * abs(by_path[path].value)
            other = max(hypot(*(t.below for t in parts)), hypot(*(t.above for t in parts)))
            if other <= _MAX_OTHER_FRACTION * tolerance:
                remaining[path] = sqrt(tolerance - other) * sqrt(tolerance + other), 0.0
            else:
                remaining[path] = _NEGLIGIBLE_FRACTION * other, 0.0
                unreachable.append(path)
    return remaining, unreachable


def adjust_tenfold_count(count: int, estimates: MonteCarloEstimates) -> int | None:
    """Correct `count` for the means' and probabilities' other errors; None if none suffices."""
    means = [y.mean for y in estimates.outputs.values()]
    factor = max(map(_compute_tenfold_factor, [*means, *estimates.probabilities.values()]))
    if factor == 10:
        return count
    return ceil(estimates.n * (count / estimates.n) ** log10(factor)) if factor < inf else None


def _compute_tenfold_factor(estimate: Estimate) -> float:
    """Return the factor by which the sampling error must fall for a tenth of the total error."""
    sources = dict(estimate.error_sources or {})
    sampling = sources.pop(ErrorSource.SAMPLING, 0.0)
    if not (other := hypot(*sources.values())) > 0:
        return 10
    target = estimate.std_error / 10
    return sampling / target / sqrt(1 - (other / target) ** 2) if other < target else inf
