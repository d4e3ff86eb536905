"""The typical number of evaluations of each reliability method."""

from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.studies.mc_reliability.failure_model import FailureModel
from numeth_cli.studies.mc_reliability.spec import ReliabilitySpec

_REFERENCE_COV, _TYPICAL_PROBABILITY = 0.05, 0.005
# For an expensive and an inexpensive model.
_PROBE_COUNTS, _DEFAULT_LIMITS = (130, 4000), (100_000, 20_000_000)
_SAMPLE_COUNTS = {  # at `_REFERENCE_COV`
    "auto": (8000, 500_000),
    "importance": (7000, 10_000),
    "subset": (60_000, 100_000),
    "monte_carlo": (1 / (_TYPICAL_PROBABILITY * _REFERENCE_COV**2),) * 2,
}


def count_evaluations(spec: ReliabilitySpec, model: FailureModel) -> EvaluationCount:
    dimension, preset = model.space.dimension, int(model.evaluator.is_inexpensive)
    if spec.is_approximation:
        probe_count = _PROBE_COUNTS[preset] if spec.probes is None else spec.probes
        hessian_count = dimension**2 if spec.method == "sorm" else 0
        return EvaluationCount(probe_count + 20 * (dimension + 1) + hessian_count, "about")
    if spec.method == "active_kriging":
        return EvaluationCount(40 + 15 * dimension, "about")
    count = _SAMPLE_COUNTS[spec.method][preset] * (_REFERENCE_COV / spec.target_cov) ** 2
    return EvaluationCount(int(min(count, _DEFAULT_LIMITS[preset])), "about")
