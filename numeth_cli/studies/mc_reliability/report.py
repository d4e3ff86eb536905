"""The result of `mc reliability`: its values, headline, tables and warnings."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import ndtri

from numeth_cli.algorithms.probability.error_sources import (
    ErrorSource,
    compute_irreducible_error,
    find_dominant_source,
)
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.reliability.auto import AutoStep, SamplingResult
from numeth_cli.algorithms.reliability.design_points import (
    MAX_MISCLASSIFIED_FRACTION,
    DesignPointSearchResult,
)
from numeth_cli.algorithms.reliability.failure_estimate import (
    EstimateWarning,
)
from numeth_cli.algorithms.reliability.form_sorm import SormResult
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.surface import DesignPoint
from numeth_cli.results import Answer, Figure, Result, Table, format_interval, format_value
from numeth_cli.studies.common.emulation.report import build_emulator_table, summarize_emulator
from numeth_cli.studies.common.error_report import describe_dominant_error
from numeth_cli.studies.common.outputs import get_max_row_count
from numeth_cli.studies.mc_reliability import figures
from numeth_cli.studies.mc_reliability.sampling import SamplingOutcome

METHOD_NAMES = {
    "form": "FORM",
    "sorm": "SORM",
    "monte_carlo": "crude Monte Carlo",
    "importance": "importance sampling",
    "subset": "subset simulation",
    "active_kriging": "active kriging",
}
_WARNINGS = {
    EstimateWarning.DOMINANT_WEIGHTS: "a few large weights dominate the importance sample",
    EstimateWarning.MISSED_FAILURES: "another sample found failures that the proposal omits",
    EstimateWarning.SLOW_CONVERGENCE: "it converges too slowly",
}
_STEPS = {
    AutoStep.SURROGATE_REJECTED: "The surrogate was too inaccurate, so the model was sampled.",
    AutoStep.MONTE_CARLO_SUFFICIENT: "Failures are frequent enough for crude Monte Carlo.",
    AutoStep.ORIGIN_FAILS: "The medians fail, so design points do not locate the failures.",
    AutoStep.NO_DESIGN_POINT: "No design point was found.",
    AutoStep.IMPORTANCE_FOUND_NO_FAILURE: "Importance sampling found no failure.",
    AutoStep.IMPORTANCE_REJECTED: "Importance sampling gave {}.",
    AutoStep.IMPORTANCE_ACCEPTED: "The importance weights were stable.",
    AutoStep.IMPORTANCE_CONFIRMED: "The importance weights were stable; subset simulation agreed.",
    AutoStep.MONTE_CARLO_FALLBACK: "Fell back on crude Monte Carlo.",
    AutoStep.SUBSET_FALLBACK: "Fell back on subset simulation.",
    AutoStep.IMPORTANCE_RETAINED: "Its estimate was lower, so that of importance sampling is kept.",
    AutoStep.MONTE_CARLO_OVERRIDE: "Crude Monte Carlo found more failures, so it is used instead.",
}
_MAX_POINTS_SHOWN = 4
_DISTANCE_TOLERANCE = 0.1  # For an unconverged point to count as nearer than the design points.


@dataclass(frozen=True)
class ReliabilityReport:
    space: InputSpace
    condition: str

    def build_sampling_result(
        self, outcome: SamplingOutcome, confidence: float, target_cov: float
    ) -> Result:
        result, probability, emulator = outcome.result, outcome.probability, outcome.emulator
        estimate, space = result.estimate, self.space
        # Tangent planes are undefined for a discrete input.
        search = result.search if space.continuous else None
        points = self._tabulate_design_points(search) if search else []
        index = _compute_reliability_index(probability)
        missed, steps = estimate.get_missed_probability(confidence), _describe_steps(result)
        values = {
            "method": estimate.method,
            "approximation": False,
            "probability": probability,
            "reliability_index": index,
            "cov": probability.std_error / probability.value if probability.value else None,
            "converged": _compute_cov(probability) <= target_cov and not estimate.warnings,
            "largest_missed_probability": missed,
            **estimate.details,
            "design_points": points,
            "steps": steps,
        } | ({"surrogate": summarize_emulator(emulator)} if emulator else {})
        method = f"with {100 * confidence:g}% confidence, by {METHOD_NAMES[estimate.method]}"
        if probability.value > 0:
            text = f"is {format_value(probability)} ({format_interval(probability)} {method})"
        else:
            text = f"is below {probability.high:.2g} {method}: no failure was found"
        quantities = {"probability": probability, "reliability index": index}
        rows = [(name, value, format_interval(value)) for name, value in quantities.items()]
        table = Table("Failure", ["", "estimate", "interval"], rows, " ".join(steps))
        row_count = get_max_row_count(space.dimension + 1)
        failures = space.to_table(space.from_normal(estimate.failures[:row_count]))
        weights = estimate.weights[:row_count]
        failures["failure weight"] = weights / (weights.sum() or 1.0)
        sampling_figures = figures.build_sampling_figures(space.names, estimate, points)
        return Result(
            values,
            [
                f"The probability that {self.condition} {text}.",
                *describe_dominant_error("the probability", probability),
                _describe_missed(missed, outcome),
            ],
            [
                table,
                *self._build_tables(points),
                *([build_emulator_table(emulator)] if emulator else []),
            ],
            [*sampling_figures, *self._build_figures(points)],
            {"failures.csv": failures} if estimate.weights.size else {},
            [Answer("probability")],
        )

    def build_approximation_result(
        self,
        search: DesignPointSearchResult,
        form: float,
        sorm: SormResult | None,
        probability: Estimate,
        confidence: float,
    ) -> Result:
        points = self._tabulate_design_points(search)
        values: dict[str, Any] = {"form": form}
        rows: list[tuple[str, float | None]] = [("FORM", form)]
        name, value, failure = "FORM", probability.value, None
        if sorm is not None:
            values["sorm"] = sorm.formulas
            rows += [(f"SORM, {key.title()}", p) for key, p in sorm.formulas.items()]
            for point, curvatures in zip(points, sorm.curvatures, strict=True):
                point["curvatures"] = curvatures
            name = f"SORM ({sorm.select_formula()[0].title()})"
        index = _compute_reliability_index(probability)
        headline = [
            f"The probability that {self.condition} is about {value:.3g}, by {name}, for a "
            f"reliability index of {index.value:.3f}.",
            "This is an approximation of unknown error; `method: auto` gives an interval.",
        ]
        if probability.has_interval:
            headline[1:] = [
                f"Its {100 * confidence:g}% interval is {format_interval(probability)}, without "
                "the approximation's own error; `method: auto` gives a complete interval.",
                *describe_dominant_error("the probability", probability),
            ]
        if np.isnan(value):
            failure = (
                "no SORM formula applies: the limit state curves too much towards the origin, or "
                "the model fails near the design point. Use method: auto"
            )
            headline = [f"SORM does not apply here. FORM gives {form:.3g}, of unknown error."]
        summary = {
            "method": "form" if sorm is None else "sorm",
            "approximation": True,
            "largest_missed_probability": None,
            "probability": probability,
            "reliability_index": index,
        }
        return Result(
            summary | values | {"design_points": points},
            headline,
            [Table("Approximations", ["method", "probability"], rows), *self._build_tables(points)],
            self._build_figures(points),
            answers=[Answer("probability", rtol=5e-3)],
            failure=failure,
        )

    def _tabulate_design_points(self, search: DesignPointSearchResult) -> list[dict[str, Any]]:
        names, sign = self.space.names, -1.0 if search.origin_fails else 1.0
        return [
            {
                "beta": sign * point.distance,
                "inputs": dict(zip(names, self.space.from_normal(point.u[None])[0], strict=True)),
                "standard_normal": dict(zip(names, point.u, strict=True)),
                "importance": self._compute_importance_factors(point),
                "corner": point.is_corner,
            }
            for point in search.points
        ]

    def _compute_importance_factors(self, point: DesignPoint) -> dict[str, float]:
        """Return the squared components of the unit importance vector, summed over each field."""
        gamma = self.space.compute_importance_vector(point.u, point.direction)
        factors = gamma**2 / (gamma @ gamma)
        return {name: factors[columns].sum() for name, columns in self.space.list_groups().items()}

    def _build_tables(self, points: list[dict[str, Any]]) -> list[Table]:
        if not points:
            return []
        shown = points[:_MAX_POINTS_SHOWN]
        names = sorted(
            shown[0]["importance"], key=lambda n: -max(p["importance"][n] for p in shown)
        )
        rows = [["β", *(f"{p['beta']:.3f}" + " (corner)" * p["corner"] for p in shown)]]
        for name in names:
            is_field = name in self.space.fields
            values = ("field" if is_field else f"{p['inputs'][name]:.5g}" for p in shown)
            cells = (
                f"{x} ({p['importance'][name]:.0%})" for x, p in zip(values, shown, strict=True)
            )
            rows.append([name, *cells])
        note = "The most probable inputs on the limit state, each with its importance factor."
        if len(points) > len(shown):
            note += f" result.json has all {len(points)} points."
        columns = ["", *(f"point {i + 1}" for i in range(len(shown)))]
        return [Table("Design points", columns, rows, note)]

    def _build_figures(self, points: list[dict[str, Any]]) -> list[Figure]:
        has_factors = points and len(points[0]["importance"]) > 1
        return [figures.plot_importance_factors(points[:_MAX_POINTS_SHOWN])] if has_factors else []


def describe_search_failure(search: DesignPointSearchResult, g: LimitState) -> str:
    if not search.is_exhaustive:
        cause = f"max_evaluations = {g.budget:,} is too small; raise it"
    elif len(search.unconverged_points):
        cause = "the limit state is discontinuous, noisy or coarsely rounded; use method: auto"
    else:
        outcome = "failed" if search.origin_fails else "was safe"
        cause = f"every point {outcome}; check the `failure` condition, or use method: auto"
    return f"no design point was found in {g.call_count:,} evaluations: {cause}"


def iter_approximation_warnings(
    search: DesignPointSearchResult, g: LimitState, *, has_kink: bool
) -> Iterator[str]:
    if not search.is_exhaustive:
        yield (
            "The search stopped early, and there may be more design points: the probability may "
            "be far too low. Raise max_evaluations, or use method: auto."
        )
    distance = min(map(np.linalg.norm, search.unconverged_points), default=np.inf)
    if distance < search.points[0].distance - _DISTANCE_TOLERANCE:
        yield (
            f"The limit state comes within {distance:.2f} of the origin, nearer than any design "
            "point found, so this result is inaccurate. Use method: auto."
        )
    elif search.misclassified_fraction > MAX_MISCLASSIFIED_FRACTION:
        yield (
            "The limit state is strongly nonlinear: its tangent planes misclassify "
            f"{search.misclassified_fraction:.0%} of the probes beyond it or them. Check this "
            "result with method: auto."
        )
    if has_kink:
        yield "Curvature is undefined at a corner, so its contribution is of first order."
    if g.error_count:
        yield f"The model failed at {g.error_count:,} trial points; this result ignores them."


def iter_sampling_warnings(outcome: SamplingOutcome, target_cov: float) -> Iterator[str]:
    estimate, probability, count = outcome.result.estimate, outcome.probability, outcome.call_count
    for warning in estimate.warnings:
        yield f"Do not rely on this estimate: {_WARNINGS[warning]}."
    if estimate.value == 0:
        yield f"No failure was found in {count:,} evaluations: there is only an upper bound."
    elif (cov := _compute_cov(probability)) > target_cov:
        floor = compute_irreducible_error(probability) / probability.value
        is_emulated = estimate.method == "active_kriging"
        if is_emulated and find_dominant_source(probability) is ErrorSource.SURROGATE:
            advice = "raise max_evaluations"
        elif floor >= target_cov or is_emulated:
            advice = (
                f"{floor / cov:.0%} of it is not due to sampling, so more samples would not help"
            )
        else:
            calls = count * estimate.cov**2 / (target_cov**2 - floor**2)
            advice = f"raise max_evaluations to about {float(f'{calls:.2g}'):,.0f}"
        rounded_cov = float(f"{cov:.2g}")
        yield (
            f"The coefficient of variation is {rounded_cov:g}, above target_cov = {target_cov:g}; "
            f"{advice}."
        )
    if outcome.error_count:
        yield (
            f"The model failed at {outcome.error_count:,} points, in a region of probability up to "
            f"{estimate.undefined_probability:.2g}. The interval's upper limit includes it."
        )


def _describe_steps(result: SamplingResult) -> list[str]:
    p = result.rejected
    rejection = f"{p.value:.3g}, but {_WARNINGS[p.warnings[0]]}" if p else ""
    return [_STEPS[step].format(rejection) for step in result.steps]


def _describe_missed(probability: float | None, outcome: SamplingOutcome) -> str:
    if outcome.emulator:
        return (
            "A failure mode that no run revealed is not included. If the model returns the worst "
            "of several modes, make each an output and join them with `or`."
        )
    if probability is None:
        return "No plain sample checked for failure regions apart from those found."
    return (
        f"An isolated failure region of probability up to {probability:.2g} could have been missed."
    )


def _compute_reliability_index(p: Estimate) -> Estimate:
    """β = -Φ⁻¹(p), the index of the plane that would give the same probability."""
    value, high, low = (-float(ndtri(bound)) for bound in (p.value, p.low, p.high))
    density = NormalDist().pdf(value)
    slope = 1 / density if density > 0 else np.nan
    # β is nearly linear in log p, whose error is that of a lognormal: it matters if p is imprecise.
    if p.value > 0 and 0 < (cov := p.std_error / min(p.value, 1 - p.value or 1)) < np.inf:
        slope *= np.sqrt(np.log1p(cov**2)) / cov
    sources = p.error_sources and {name: slope * error for name, error in p.error_sources.items()}
    return Estimate(value, slope * p.std_error, low, high, sources)


def _compute_cov(p: Estimate) -> float:
    return p.std_error / p.value if p.value else np.inf
