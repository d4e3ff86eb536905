"""Monte Carlo estimates as fields of result.json, and the sample sizes that targets need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf, isfinite, log, nan
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.error_sources import ErrorSource, ErrorTerm, add_error_terms
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sampling.accumulators import OutputSummary, SampleAccumulator
from numeth_cli.algorithms.sampling.bootstrap import BootstrapResult

MOMENTS = ("mean", "variance", "std", "skewness")
_MAX_RATES = 20
# Sequential stopping also requires a reliable std, or this many samples of a constant output.
_MIN_STD_TO_ERROR_RATIO, _MIN_SAMPLES_IF_CONSTANT = 6, 10_000
_BOUNDS = {"variance": (0, inf), "std": (0, inf), "probabilities": (0, 1), "correlations": (-1, 1)}

type ErrorTerms = dict[str, dict[ErrorSource, ErrorTerm]]  # By an estimate's path in the result.


@dataclass(frozen=True)
class MonteCarloEstimates:
    """All estimates of a `SampleAccumulator`."""

    n: int
    outputs: dict[str, OutputSummary]
    probabilities: dict[str, Estimate]
    covariances: dict[tuple[str, str], tuple[Estimate, Estimate]]  # With the correlation.
    output_reductions: dict[str, float]  # The variance of plain sampling over this run's.
    probability_reductions: dict[str, float]

    @classmethod
    def from_accumulator(cls, accumulator: SampleAccumulator) -> MonteCarloEstimates:
        outputs = {name: accumulator.summarize_output(name) for name in accumulator.outputs}
        probabilities = {e: accumulator.estimate_probability(e) for e in accumulator.events}
        covariances = {pair: accumulator.estimate_covariance(*pair) for pair in accumulator.pairs}
        by_output, by_event = dict.fromkeys(outputs, 1.0), dict.fromkeys(probabilities, 1.0)
        for name, y in outputs.items():
            if not accumulator.request.is_iid or y.control_coefficient is not None:
                n = accumulator.get_total_weight(name)
                by_output[name] = _compute_variance_reduction(y.std.value, n, y.mean)
        for name, p in () if accumulator.request.is_iid else probabilities.items():
            n = accumulator.get_total_weight(name, event=True)
            by_event[name] = _compute_variance_reduction(abs(p.value * (1 - p.value)) ** 0.5, n, p)
        return cls(accumulator.n, outputs, probabilities, covariances, by_output, by_event)

    def index_by_path(self) -> dict[str, Estimate]:
        paths = {f"probabilities.{name}": p for name, p in self.probabilities.items()}
        for name, y in self.outputs.items():
            estimates = [*(getattr(y, moment) for moment in MOMENTS), *y.quantiles]
            paths.update(zip(iter_output_paths(name, len(y.quantiles)), estimates, strict=True))
        for pair, pair_estimates in self.covariances.items():
            paths.update(zip(get_pair_paths(*pair), pair_estimates, strict=True))
        return paths

    def map_estimates(self, function: Callable[[str, Estimate], Estimate]) -> MonteCarloEstimates:
        """Replace each estimate by a `function` of its path and itself."""
        mapped = {path: function(path, old) for path, old in self.index_by_path().items()}
        outputs = {}
        for name, y in self.outputs.items():
            paths = iter_output_paths(name, len(y.quantiles))
            mean, variance, std, skewness, *quantiles = (mapped[path] for path in paths)
            outputs[name] = replace(
                y, mean=mean, variance=variance, std=std, skewness=skewness, quantiles=quantiles
            )
        probabilities = {name: mapped[f"probabilities.{name}"] for name in self.probabilities}
        covariances = {
            pair: (mapped[first], mapped[second])
            for pair in self.covariances
            for first, second in [get_pair_paths(*pair)]
        }
        return replace(self, outputs=outputs, probabilities=probabilities, covariances=covariances)

    def to_result_values(self, quantiles: Sequence[float]) -> dict[str, Any]:
        outputs = {}
        for name, y in self.outputs.items():
            outputs[name] = {
                **{moment: getattr(y, moment) for moment in MOMENTS},
                "quantiles": _label_quantiles(quantiles, y.quantiles),
                "min": y.min,
                "max": y.max,
                "variance_reduction": self.output_reductions[name],
            }
            if y.control_coefficient is not None:
                outputs[name]["control_coefficient"] = y.control_coefficient
        probabilities = {
            name: {**p.to_data(), "variance_reduction": self.probability_reductions[name]}
            for name, p in self.probabilities.items()
        }
        values: dict[str, Any] = {"outputs": outputs, "probabilities": probabilities}
        for (a, b), (covariance, correlation) in self.covariances.items():
            for group, estimate in ("covariances", covariance), ("correlations", correlation):
                values.setdefault(group, {}).setdefault(a, {})[b] = estimate
                values[group].setdefault(b, {})[a] = estimate
        return values

    def compute_growth_factors(
        self, targets: Mapping[str, tuple[float, float]], *, control_grows: bool = False
    ) -> dict[str, float]:
        """For each path's (atol, rtol), the factor by which the sample must grow to meet it.

        `control_grows` says that the control variate's own sample grows by the same factor.
        """
        estimates, factors = self.index_by_path(), {}
        for path, (atol, rtol) in targets.items():
            estimate = estimates[path]
            tolerance = atol + rtol * abs(estimate.value)
            half_width = estimate.max_extent
            ratio = half_width / tolerance if tolerance > 0 else 0.0 if half_width == 0 else inf
            factors[path] = ratio * ratio if isfinite(ratio) else inf
            for name, y in self.outputs.items():
                if path == f"outputs.{name}.mean" and y.control_variance and not control_grows:
                    factors[path] = y.control_variance.get_sample_factor(factors[path])
                if path.startswith(f"outputs.{name}."):
                    factors[path] = max(factors[path], self._compute_std_growth_factor(y))
        return factors

    def get_controlled_tenfold_count(self) -> int:
        """Return the n at which every mean with an estimated control is ten times as precise."""
        variances = (y.control_variance for y in self.outputs.values())
        return ceil(self.n * max((v.get_sample_factor(100) for v in variances if v), default=0))

    def _compute_std_growth_factor(self, y: OutputSummary) -> float:
        if not y.std.value > 0:
            return _MIN_SAMPLES_IF_CONSTANT / self.n
        return (_MIN_STD_TO_ERROR_RATIO * y.std.std_error / y.std.value) ** 2


def iter_output_paths(name: str, quantiles: int) -> Iterator[str]:
    yield from (f"outputs.{name}.{moment}" for moment in MOMENTS)
    yield from (f"outputs.{name}.quantiles.{index}" for index in range(quantiles))


def get_pair_paths(first: str, second: str) -> tuple[str, str]:
    return f"covariances.{first}.{second}", f"correlations.{first}.{second}"


def add_path_errors(terms: ErrorTerms, path: str, estimate: Estimate) -> Estimate:
    """Return the `estimate` at `path` widened by its `terms`, within the statistic's range."""
    group = path.partition(".")[0]
    kind = path.rpartition(".")[2] if group == "outputs" else group
    return add_error_terms(estimate, terms.get(path, {}), _BOUNDS.get(kind, (-inf, inf)))


def add_bootstrap_errors(resampled: BootstrapResult, terms: ErrorTerms) -> BootstrapResult:
    add_errors = partial(add_path_errors, terms)
    outputs = {
        name: [*map(add_errors, iter_output_paths(name, len(y) - len(MOMENTS)), y, strict=True)]
        for name, y in resampled.outputs.items()
    }
    events = {k: add_errors(f"probabilities.{k}", p) for k, p in resampled.probabilities.items()}
    return BootstrapResult(outputs, events)


def serialize_bootstrap(resampled: BootstrapResult, quantiles: Sequence[float]) -> dict[str, Any]:
    outputs = {
        name: {
            **dict(zip(MOMENTS, estimates, strict=False)),
            "quantiles": _label_quantiles(quantiles, estimates[len(MOMENTS) :]),
        }
        for name, estimates in resampled.outputs.items()
    }
    return {"outputs": outputs, "probabilities": resampled.probabilities}


def estimate_tenfold_count(n: int, history: Sequence[SampleAccumulator]) -> int:
    """Return the n for a tenfold smaller error, from the convergence rate fitted to `history`."""
    recent = [checkpoint for checkpoint in history if checkpoint.n * 32 >= n]
    rates = []
    for name in recent[0].outputs[:_MAX_RATES] if len(recent) > 2 else ():
        errors = np.array([c.estimate_mean(name).std_error for c in recent])
        if (errors > 0).all():
            rates.append(-np.polyfit([log(c.n) for c in recent], np.log(errors), 1)[0])
    rate = round(float(min(rates, default=0.5)), 1)
    return ceil(n * 10 ** (1 / min(max(rate, 0.5), 1.0)))


def _label_quantiles(probabilities: Sequence[float], estimates: Sequence[Estimate]) -> list[Any]:
    return [
        {"probability": p, **q.to_data()} for p, q in zip(probabilities, estimates, strict=True)
    ]


def _compute_variance_reduction(std: float, n: float, estimate: Estimate) -> float:
    if not (estimate.std_error > 0 and n > 0):
        return nan
    ratio = std / estimate.std_error
    return ratio * ratio / n
