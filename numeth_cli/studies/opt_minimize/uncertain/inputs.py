"""The uncertain inputs of an optimization: their space, sampler and estimator."""

from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from numeth_cli.algorithms.optimization.stochastic.expansion import count_required_runs
from numeth_cli.algorithms.optimization.stochastic.sample_sizes import (
    EXPENSIVE_SAMPLING,
    SampleSizes,
    compute_sample_sizes,
)
from numeth_cli.algorithms.optimization.stochastic.tail_proposal import TailProposal
from numeth_cli.algorithms.probability import sequences
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError, raise_spec_errors, require_memory
from numeth_cli.formula import Formula
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.opt_minimize.uncertain.measures import GoalStatistics
from numeth_cli.studies.opt_minimize.uncertain.sampling import build_missing_statistic_error

_MIN_TAIL_COUNT = 5  # The expected draws in the rarest tail, below which `samples` is refused.
_MAX_EXPANSION_INPUTS = 30
_MIN_EXPANSION_SAVING = 4  # The factor in model runs at which `auto` selects an expansion.
_MIN_SAMPLE_GROWTH = 4


class UncertainInputs:
    """The uncertain inputs, whose parameters may be formulas of the design variables."""

    def __init__(
        self, spec: MinimizeSpec, goal_statistics: GoalStatistics, initial_design: Mapping[str, Any]
    ) -> None:
        self._spec, self.goal_statistics = spec, goal_statistics
        self.preset = EXPENSIVE_SAMPLING  # Selected once the evaluator exists.
        self.initial_space = self._build_space(initial_design)
        parameters = [
            v for n in spec.uncertain_names for v in spec.inputs[n].get_specified_values().values()
        ]
        parameters += [item for value in parameters if isinstance(value, list) for item in value]
        parameters += spec.inputs.values()
        self.parameter_names = {n for p in parameters if isinstance(p, Formula) for n in p.names}
        self.depends_on_design = not self.parameter_names.isdisjoint(initial_design)
        if not goal_statistics.by_name:
            raise SpecError(
                f"{spec.uncertain_names[0]} is uncertain, but no objective or constraint has mean, "
                "std, quantile or prob in it: add one, or list the input under `variables`",
                "variables",
            )
        raise_spec_errors(
            [
                build_missing_statistic_error(name, goal.key)
                for goal, row in zip(goal_statistics.goals, goal_statistics.rows, strict=True)
                for name in sorted(row.names & set(spec.uncertain_names))
            ]
        )

    def get_space(self, design: Mapping[str, Any]) -> InputSpace:
        return self._build_space(design) if self.depends_on_design else self.initial_space

    def _build_space(self, design: Mapping[str, Any]) -> InputSpace:
        return build_input_space(
            self._spec.inputs, self._spec.correlation, self._spec.copulas, values=design
        )

    def compute_sample_sizes(self, *, uses_expansion: bool = False) -> SampleSizes:
        p = self.goal_statistics.min_probability
        sizes = compute_sample_sizes(
            self.preset, p, self._spec.samples, uses_expansion=uses_expansion
        )
        if sizes.direct * p < _MIN_TAIL_COUNT:
            raise SpecError(
                f"{sizes.direct:,} draws cannot resolve a probability of {p:g}: "
                f"that takes at least {ceil(_MIN_TAIL_COUNT / p):,}",
                "samples",
            )
        columns = 3 * self.initial_space.dimension + 10
        require_memory(8 * columns * (sizes.search + sizes.validation), "the samples", "samples")
        return sizes

    def update_min_probability(self, probability: float) -> bool:
        """Size later samples for an observed `probability`; return whether they grow."""
        probability = max(probability, self.preset.min_adaptive_probability)
        is_resolved = probability > self.goal_statistics.min_probability / _MIN_SAMPLE_GROWTH
        if self._spec.samples is not None or is_resolved:
            return False
        self.goal_statistics.min_observed_probability = probability
        return True

    def should_use_expansion(self) -> bool:
        """Return whether a polynomial surrogate replaces the model during the search."""
        space, choice = self.initial_space, self._spec.estimator
        has_labels = any(c.labelled for c in space.coordinates)
        is_possible = space.dimension <= _MAX_EXPANSION_INPUTS and not has_labels
        if choice == "polynomial" and not is_possible:
            raise SpecError(
                f"polynomial takes at most {_MAX_EXPANSION_INPUTS} uncertain inputs, none of them "
                "categorical: use sample",
                "estimator",
            )
        min_direct_size = _MIN_EXPANSION_SAVING * count_required_runs(space.dimension)
        saves_runs = self.compute_sample_sizes().direct >= min_direct_size
        if choice == "auto":
            return is_possible and saves_runs and self.preset is EXPENSIVE_SAMPLING
        return choice == "polynomial"

    def estimate_run_counts(self) -> tuple[int, int]:
        """Return the model runs for each design and for one validation, without an emulator."""
        uses_expansion = self.should_use_expansion()
        sizes = self.compute_sample_sizes(uses_expansion=uses_expansion)
        per_design = (
            count_required_runs(self.initial_space.dimension) if uses_expansion else sizes.search
        )
        return per_design, sizes.validation_runs

    def draw_blocks(
        self, count: int, block_count: int, rng: np.random.Generator, proposal: TailProposal | None
    ) -> tuple[Matrix, Vector | None]:
        """Draw independent blocks of `count` points in all, with their weights under `proposal`."""
        draw_uniform, sizes = (
            partial(self.draw_samples, rng=rng),
            [count // block_count] * block_count,
        )
        if proposal is None:
            return np.vstack([draw_uniform(size) for size in sizes]), None
        draws, weights = zip(*(proposal.draw_samples(n, draw_uniform) for n in sizes), strict=True)
        return np.vstack(draws), np.concatenate(weights)

    def draw_samples(self, count: int, rng: np.random.Generator) -> Matrix:
        dimension = self.initial_space.dimension
        if self._spec.sampler == "random":
            return rng.random((count, dimension)).clip(1e-300)
        samplers = {
            "sobol": sequences.sample_sobol,
            "halton": sequences.sample_halton,
            "lhs": sequences.sample_latin_hypercube,
        }
        return samplers[self._spec.sampler](count, dimension, rng)
