"""Robust and reliability-based design on one emulator over the model's own inputs.

A statistic's error is the change in it when its argument moves by its standard error at every
draw. Runs go where they reduce the errors that matter, at the optimum and at promising designs.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import scipy

from numeth_cli.algorithms.optimization.stochastic.tail_proposal import TailProposal
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.probability.weights import resample_systematic
from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import Formula
from numeth_cli.formula.tree import Call, Name
from numeth_cli.studies.common.emulation.crash_boundary import compute_misclassification_masses
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.emulation.region import Region
from numeth_cli.studies.opt_minimize.emulated.goal import DesignGoal
from numeth_cli.studies.opt_minimize.emulated.prediction import OutputPredictor
from numeth_cli.studies.opt_minimize.plan import MinimizePlan
from numeth_cli.studies.opt_minimize.solution import MinimizeResult
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.opt_minimize.uncertain.measures import Statistic
from numeth_cli.studies.opt_minimize.uncertain.sampling import (
    SampledResponses,
    build_missing_statistic_error,
)
from numeth_cli.studies.opt_minimize.uncertain.search import (
    EmulatedSampling,
    minimize_under_uncertainty,
)
from numeth_cli.studies.study import Context

_DRAWS_PER_COMPONENT = 256  # of the proposal, while the emulator is trained
_SAMPLE_COUNT, _CANDIDATE_COUNT, _REGION_DESIGN_COUNT = 8, 40, 256
_PROMISING_COUNT = 2  # designs that get runs in a step, besides the incumbent
_SHIFT, _ACTIVE_MARGIN = 2.0, 3.0  # in standard errors
# Convergence: errors relative to an argument's standard deviation, to a probability, and to a
# deterministic output; and the expected improvement relative to the objective or its spread.
_TOLERANCE, _PROBABILITY_TOLERANCE, _OUTPUT_TOLERANCE, _MIN_IMPROVEMENT = 0.01, 0.03, 1e-3, 5e-4
_MIN_RUN_COUNT, _MIN_RUNS_PER_INPUT = 20, 5  # before convergence, to expose further failure modes
_RADIUS_MARGIN = 3.0  # squared, beyond the typical radius of the rarest tail
_PROBE_DISTANCE = 0.1  # in the unit cube of the designs
_INDICATOR_WIDTH = 0.1  # of a smoothed indicator, relative to its argument's standard deviation
_MAX_REGION_SCALE = 1.5  # of the uncertain inputs in the initial design, in normal space


@dataclass(frozen=True)
class _PredictedStatistic:
    statistic: Statistic
    draws: Vector
    value: float
    error: float
    spread: float  # the standard deviation of the draws
    tolerance: float

    def compute_term(self, scope: Mapping[str, Array], size: int) -> Vector:
        """Return the function of each draw whose mean determines the statistic."""
        y, kind = self.statistic.evaluate_draws(scope, size, smooth=True), self.statistic.kind
        if kind in ("mean", "std"):
            return y
        threshold = self.value if kind == "quantile" else 0.0
        return scipy.special.expit((y - threshold) / (_INDICATOR_WIDTH * self.spread or 1.0))


class UncertainGoal(DesignGoal):
    predictor: OutputPredictor
    responses: SampledResponses
    _crash_masses: Vector | None = None  # of the draws at the incumbent

    def __init__(self, spec: MinimizeSpec, plan: MinimizePlan, context: Context) -> None:
        super().__init__(spec, plan, context.create_rng("search"))
        assert plan.uncertainty is not None
        self.uncertainty, self.statistics = plan.uncertainty, plan.uncertainty.goal_statistics
        self._create_draw_rng = partial(context.create_rng, "emulator draws")
        self._probed_designs: dict[int, Vector] = {}  # in the unit cube, by row
        dimension = self.uncertainty.initial_space.dimension
        reliability_index = scipy.special.ndtri(self.statistics.min_probability)
        self.proposal = TailProposal(
            sqrt(1 + reliability_index**2 / dimension), np.empty((0, dimension))
        )

    def build_region(self) -> Region:
        """Return designs with widened uncertain inputs. Few designs get their own distributions."""
        variables, count = self.plan.variables, self.domain.dimension
        designs, spaces = [], []
        for x in self.map_to_feasible_designs(sample_sobol(_REGION_DESIGN_COUNT, count, self.rng)):
            with suppress(SpecError):  # The design makes a distribution's parameter invalid.
                spaces.append(self.uncertainty.get_space(variables.describe_design(x)))
                designs.append(x)
        if not designs:
            raise RunError("the distributions' parameters are invalid at every design tried")
        tree, scale = (
            scipy.spatial.KDTree(self.domain.to_unit(np.array(designs))),
            self.proposal.scale,
        )

        def map_to_batch(u: Matrix) -> Batch:
            nearest = tree.query(u[:, :count])[1]
            x = min(scale, _MAX_REGION_SCALE) * scipy.special.ndtri(u[:, count:])
            if not self.uncertainty.depends_on_design:
                batch = variables.to_batch(self.map_to_feasible_designs(u[:, :count].copy()))
                return spaces[0].to_batch(spaces[0].from_normal(x)) | batch
            for index in np.unique(nearest):
                x[nearest == index] = spaces[index].from_normal(x[nearest == index])
            return spaces[0].to_batch(x) | variables.to_batch(np.array(designs)[nearest])

        return Region(count + spaces[0].dimension, map_to_batch)

    def predict_goals(self, designs: Matrix) -> tuple[Matrix, Matrix]:
        mean, std = np.full((2, len(designs), len(self.widths)), np.nan)
        for i, x in enumerate(designs):
            with suppress(SpecError), np.errstate(all="ignore"):
                mean[i], std[i], _ = self._predict_design(x)
        return mean, std

    def has_converged(self, emulator: Emulator) -> bool:
        self.predictor = OutputPredictor.from_emulator(emulator)
        self._draw_samples(emulator)
        self.responses(self.incumbent[None])  # Validates the shapes, and scales compound events.
        parents = (
            self.designs if self.objective_count > 1 and len(self.designs) else self.incumbent[None]
        )
        candidates = self.domain.from_unit(self.generate_candidates(_CANDIDATE_COUNT, parents))
        known = self.designs[
            -_CANDIDATE_COUNT if self.objective_count > 1 else -_PROMISING_COUNT - 1 :
        ]
        designs = np.vstack([candidates, known])
        mean, std = self.predict_goals(designs)
        self.update_spreads(mean[: _CANDIDATE_COUNT // 2])
        if self.objective_count == 1:
            attained = self.update_incumbent(self.responses, designs, mean)
        else:
            is_known = np.arange(len(designs)) >= len(candidates)
            attained = mean[self.select_feasible_rows(mean, std) & is_known, : self.objective_count]
        scores = self.create_acquisition(attained)(mean, std)[: len(candidates)]
        order = np.argsort(-scores, kind="stable")
        if self.objective_count > 1:
            self.incumbent, order = candidates[order[0]], order[1:]
        scale = min(self.spreads[0], np.abs(attained).min(initial=np.inf)) or self.spreads[0]
        order = order[:_PROMISING_COUNT]
        if self.objective_count == len(attained) == 1:
            order = order[scores[order] > np.log(_MIN_IMPROVEMENT * scale)]
        self._promising = candidates[order[scores[order] > -1e299]]
        self._crash_masses = None
        with suppress(SpecError), np.errstate(all="ignore"):
            predicted = self._predict_design(self.incumbent)[2]
            batch = self.responses.build_scenario(self.incumbent, self.responses.draws).batch
            weights = self._weights / self._weights.sum()
            tolerance = _PROBABILITY_TOLERANCE * self.statistics.min_probability
            self._crash_masses = compute_misclassification_masses(
                emulator, batch, weights, tolerance, self.rng
            )
            self._update_proposal(predicted)
            min_count = _MIN_RUN_COUNT + _MIN_RUNS_PER_INPUT * len(emulator.model.kriging.factors)
            is_resolved = all(each.error <= each.tolerance for each in predicted)
            is_resolved &= self._crash_masses is None
            return is_resolved and not len(order) and len(emulator.data.x) >= min_count
        return False

    def select_batch(self, emulator: Emulator, size: int) -> Batch:
        probes = self._select_probes(size)
        if self._crash_masses is not None and not probes and self.rng.random() < 0.5:
            probes = np.unique(resample_systematic(self._crash_masses, size, self.rng)).tolist()
        if not len(probes):
            return self._select_informative_points(emulator, size)
        batch = self.responses.build_scenario(self.incumbent, self.responses.draws[probes]).batch
        if size == len(probes):
            return batch
        others = self._select_informative_points(emulator, size - len(probes))
        return {name: np.concatenate([batch[name], x], axis=-1) for name, x in others.items()}

    def _select_probes(self, size: int) -> list[int]:
        """Return the most probable tail draw of each limit that lacks a run near the incumbent.

        An output that was positive in all runs may be modelled as a logarithm, and so never fail.
        """
        unit = self.domain.to_unit(self.incumbent)
        indices: list[Any] = []
        squared_radii = (scipy.special.ndtri(self.responses.draws) ** 2).sum(axis=1)
        scope = self.responses.evaluate_scope(self.incumbent)
        for row, limit in self.statistics.chance_constraints.items():
            if (
                scope
                and len(indices) < size
                and not np.abs(unit - self._probed_designs.get(row, np.nan)).max() < _PROBE_DISTANCE
            ):
                tail = limit.sample_tail(scope, squared_radii.size, self._weights)
                indices.append(
                    int(np.where(tail.margin >= tail.quantile, squared_radii, np.inf).argmin())
                )
                self._probed_designs[row] = unit
        return sorted(set(indices))

    def _select_informative_points(self, emulator: Emulator, size: int) -> Batch:
        designs, draws = np.vstack([self.incumbent, self._promising]), self.responses.draws
        self.designs = np.vstack([self.designs, designs])
        batches, targets = [], []
        for x in designs:
            with suppress(SpecError), np.errstate(all="ignore"):
                predicted = self._predict_design(x)[2]
                batches.append(self.responses.build_scenario(x, draws).batch)
                targets.append(predicted)
        if not any(targets):
            return emulator.select_points(size)
        anchors = {name: np.concatenate([b[name] for b in batches], axis=-1) for name in batches[0]}
        root_weights = np.sqrt(self._weights)
        # The arguments themselves are learnt wherever another failure mode would matter.
        squared_radii = (scipy.special.ndtri(draws) ** 2).sum(axis=1)
        is_plausible = squared_radii <= draws.shape[1] * self.proposal.scale**2 + _RADIUS_MARGIN

        def compute_terms(batch: Batch, outputs: Batch) -> list[Array]:
            scope, total = {**batch, **outputs}, len(batches) * len(draws)
            terms = []
            for mask, statistics in zip(np.eye(len(batches)), targets, strict=True):
                unresolved = [each for each in statistics if each.error > each.tolerance]
                terms += [
                    np.kron(mask, root_weights) * p.compute_term(scope, total) for p in unresolved
                ]
                if not unresolved or mask[0]:
                    arguments = [
                        p.statistic.evaluate_draws(scope, total, smooth=True) for p in statistics
                    ]
                    terms += [np.kron(mask, is_plausible) * y for y in arguments]
            return terms

        return emulator.select_points(size, anchors, compute_terms, space_filling_share=0.1)

    def check_deterministic_outputs(self, x: Vector) -> None:
        """Raise SpecError if an output outside any statistic varies by more than its error."""
        scope = self._sample_scope(x)
        for goal, row in zip(self.plan.goals, self.statistics.rows, strict=True):
            for name in sorted(row.names & scope.keys() - self.spec.inputs.keys()):
                y = scope[name].reshape(-1, 1 + _SAMPLE_COUNT, len(self._weights))
                deviations = y[:, 1:] - y[:, :1]
                error = np.sqrt(np.mean(deviations**2))
                limit = _ACTIVE_MARGIN * error + _OUTPUT_TOLERANCE * np.abs(y[:, 0]).mean()
                if y[:, 0].std(axis=-1).max() > limit:
                    raise build_missing_statistic_error(name, goal.key)

    def _draw_samples(self, emulator: Emulator) -> None:
        count = _DRAWS_PER_COMPONENT * (2 + len(self.proposal.shifts))
        draw_uniform = partial(self.uncertainty.draw_samples, rng=self._create_draw_rng())
        draws, self._weights = self.proposal.draw_samples(count, draw_uniform)
        self.responses = SampledResponses(
            self.plan.variables,
            self.statistics,
            partial(evaluate_with_common_noise, emulator),
            self.uncertainty.get_space,
            draws,
            None,
            is_inexpensive=True,
            weights=self._weights,
        )

    def _sample_scope(self, x: Vector) -> dict[str, Array]:
        batch = self.responses.build_scenario(x, self.responses.draws).batch
        return self.predictor.sample_scope(batch, _SAMPLE_COUNT)

    def _predict_design(self, x: Vector) -> tuple[Vector, Vector, list[_PredictedStatistic]]:
        """Return the goals, their errors, and the statistics of those that may be active."""
        sampled, size = self._sample_scope(x), len(self._weights)
        scope = {name: values[..., :size] for name, values in sampled.items()}
        if (
            self.predictor.emulator.model.is_stochastic
            or self.predictor.emulator.model.masks_crashes
        ):
            scope |= self.responses.model(scope)
        fixed = self.responses.extract_deterministic_values(scope, self._weights)
        predict = partial(self._predict_statistic, scope, sampled)
        limits, rows = self.statistics.chance_constraints, self.statistics.rows
        predicted = {
            name: predict(statistic)
            for name, statistic in self.statistics.by_name.items()
            if any(name in row.names for i, row in enumerate(rows) if i not in limits)
        }
        values = fixed | {name: each.value for name, each in predicted.items()}
        mean, std, active = np.zeros(len(self.widths)), np.zeros(len(self.widths)), []
        for i, row in enumerate(rows):
            if limit := limits.get(i):
                parts = [predict(Statistic("quantile", 1 - limit.max_probability, limit.margin))]
                mean[i], std[i] = parts[0].value, parts[0].error
            else:
                names = sorted(row.names & predicted.keys())
                parts, mean[i] = [predicted[name] for name in names], np.ravel(row(values))[0]
                if outputs := sorted(row.names & sampled.keys() - self.spec.inputs.keys()):
                    # An output outside any statistic is alike at all draws, so the first serves.
                    std[i] = np.std(row(values | {k: sampled[k][..., ::size] for k in outputs}))
                    parts += [self._predict_output(scope, sampled, name) for name in outputs]
                for name in names:
                    shifted = values | {name: values[name] + predicted[name].error}
                    std[i] = np.hypot(std[i], np.ravel(row(shifted))[0] - mean[i])
            slack = _ACTIVE_MARGIN * std[i] + _TOLERANCE * max([0, *(p.spread for p in parts)])
            if (
                i < self.objective_count
                or self.equalities[i - self.objective_count]
                or not mean[i] < -slack
            ):
                active += parts
        return mean, std, active

    def _predict_output(
        self, scope: Mapping[str, Array], sampled: Mapping[str, Array], name: str
    ) -> _PredictedStatistic:
        tree = Call("sum", (Name(name),)) if scope[name].ndim > 1 else Name(name)
        mean = self._predict_statistic(
            scope, sampled, Statistic("mean", np.nan, Formula.from_tree(tree))
        )
        return replace(mean, tolerance=_OUTPUT_TOLERANCE * abs(mean.value))

    def _predict_statistic(
        self, scope: Mapping[str, Array], sampled: Mapping[str, Array], statistic: Statistic
    ) -> _PredictedStatistic:
        weights, size = self._weights, len(self._weights)
        y = statistic.evaluate_draws(scope, size, smooth=True)
        samples = statistic.evaluate_draws(sampled, (1 + _SAMPLE_COUNT) * size, smooth=True)
        deviations = np.nan_to_num(samples[size:].reshape(-1, size) - samples[:size])
        errors = np.sqrt(np.mean(deviations**2, axis=0))
        value = statistic.estimate_smoothed(y, weights)
        spread = replace(statistic, kind="std").estimate_smoothed(y, weights)
        if statistic.kind in ("mean", "std"):
            error = float(np.sqrt(np.average(errors**2, weights=weights)))
        else:
            high, low = (
                statistic.estimate_smoothed(y + s * errors, weights) for s in (_SHIFT, -_SHIFT)
            )
            error = (high - low) / (2 * _SHIFT)
        tolerance = _TOLERANCE * spread
        if statistic.kind == "prob":
            tolerance = _PROBABILITY_TOLERANCE * min(value, 1 - value)
        return _PredictedStatistic(statistic, y, value, error, spread, tolerance)

    def _update_proposal(self, predicted: list[_PredictedStatistic]) -> None:
        """Centre a component on the mean of each tail, as in the cross-entropy method."""
        z, shifts = scipy.special.ndtri(self.responses.draws), []
        for each in predicted:
            if each.statistic.kind in ("quantile", "prob"):
                is_upper = each.draws > (each.value if each.statistic.kind == "quantile" else 0)
                is_tail = is_upper ^ (np.average(is_upper, weights=self._weights) > 0.5)
                if is_tail.any():
                    shifts.append(np.average(z[is_tail], 0, self._weights[is_tail]))
        self.proposal = replace(self.proposal, shifts=np.reshape(shifts, (-1, z.shape[1])))


def evaluate_with_common_noise(emulator: Emulator, batch: Batch) -> Batch:
    """Predict the outputs; any learnt noise has the same draws in every batch of this size."""
    return emulator.evaluator.add_derived_outputs(batch, emulator.model.evaluate(batch, seed=0))


def prepare_emulated_search(
    spec: MinimizeSpec, plan: MinimizePlan, context: Context
) -> Callable[[], MinimizeResult]:
    assert plan.evaluator is not None
    goal = UncertainGoal(spec, plan, context)
    emulator = Emulator(
        spec, context, plan.evaluator, goal.build_region(), plan.goals.names, reproduces_noise=True
    )
    return partial(_minimize_on_emulator, goal, emulator, context)


def _minimize_on_emulator(
    goal: UncertainGoal, emulator: Emulator, context: Context
) -> MinimizeResult:
    """Train the emulator, then search and validate on it with importance sampling."""
    spec, plan = goal.spec, goal.plan
    emulator.train_surrogate(goal, max_evaluations=plan.max_runs or 0, initial_design=spec.initial)
    goal.check_deterministic_outputs(goal.incumbent)
    emulated_plan = replace(
        plan, evaluator=emulator.evaluator, formulas=None, method="auto", is_global=False
    )
    emulation = EmulatedSampling(
        partial(evaluate_with_common_noise, emulator), goal.proposal, goal.incumbent
    )
    result = minimize_under_uncertainty(spec, emulated_plan, context, emulation)
    solution = replace(result.solution, is_global=True)
    return replace(
        result,
        plan=replace(emulated_plan, method=plan.method),
        solution=solution,
        emulator=emulator,
    )
