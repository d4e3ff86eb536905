"""Inputs whose effects a surrogate cannot know, because its runs did not cover them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.sensitivity.indices import SensitivityIndices, StatisticKey
from numeth_cli.algorithms.surrogates.training_region import TrainingRegion
from numeth_cli.arrays import Vector
from numeth_cli.studies.mc_sensitivity.methods import SensitivityAnalyser

_SAMPLE_COUNT = 4096


def compute_uncovered_fractions(analyser: SensitivityAnalyser) -> list[float]:
    """Return each group's largest probability outside the training range of any surrogate.

    It is 1 for an input that the runs never varied, and 0 for one that only derived outputs read.
    """
    plan, table = analyser.plan, analyser.table
    original = plan.emulator.original if plan.emulator else analyser.evaluator
    factors = [*original.model.training_factors] if original else []
    unused = set(original.binding.spec.unused) if original and factors else set()
    stored_names = {factor.name.casefold() for factor in factors}
    if emulator := plan.emulator:
        x = emulator.model.select_factors(emulator.data.x[emulator.data.is_successful])
        factors += TrainingRegion.from_points(emulator.model.kriging.factors, x).factors
    if plan.method == "pce" and table:
        factors += TrainingRegion.from_points(table.factors, table.x).factors
    if not (factors and (space := plan.space)):
        return []
    x = space.sample(analyser.context.create_rng("coverage"), _SAMPLE_COUNT)
    columns = {name.casefold(): x[:, j] for j, name in enumerate(space.names)}
    fractions = {
        c.name.casefold(): float(c.input in unused and c.name.casefold() not in stored_names)
        for c in space.coordinates
    }
    for factor in factors:
        if (name := factor.name.casefold()) in columns:
            fractions[name] = max(fractions[name], _compute_outside_fraction(factor, columns[name]))
    names = [factor.name for factor in table.factors] if table else space.names
    return [max(fractions[names[j].casefold()] for j in group) for group in analyser.groups]


def _compute_outside_fraction(factor: Factor, values: Vector) -> float:
    if factor.low == factor.high:
        return 1.0
    is_outside = (values < factor.low) | (values > factor.high)
    return 0.0 if factor.categorical else float(is_outside.mean())


def widen_unknown_indices(
    outputs: Mapping[str, SensitivityIndices], groups: Sequence[int]
) -> dict[str, SensitivityIndices]:
    """Give the measures of `groups`, of which the surrogate knows nothing, their whole range."""

    def widen_estimate(key: StatisticKey, estimate: Estimate) -> Estimate:
        kind, members = key[0], key[1] if isinstance(key[1], tuple) else (key[1],)
        if set(members).isdisjoint(groups):
            return estimate
        if kind in ("first", "total", "second", "shapley", "share"):
            return replace(estimate, low=min(estimate.low, 0.0), high=max(estimate.high, 1.0))
        low = 0.0 if kind in ("mu_star", "sigma") else -inf
        return replace(estimate, low=low, high=inf)

    return {name: indices.map_estimates(widen_estimate) for name, indices in outputs.items()}
