"""Division of the evaluation budget between a grid and its Sobol' check."""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.probability.sequences import MAX_SOBOL_DIMENSION
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.algorithms.sampling.quadrature import grids
from numeth_cli.algorithms.sampling.quadrature.gauss_rules import build_rule_families
from numeth_cli.algorithms.sampling.samplers import MIN_SCRAMBLES, compute_scramble_length
from numeth_cli.errors import SpecError, require_memory, suggest_choices
from numeth_cli.studies.mc_integrate.spec import (
    DEFAULT_MAX_EVALUATIONS,
    EXPENSIVE_BUDGET,
    INEXPENSIVE_BUDGET,
    IntegrateSpec,
)

_GRID_BUDGET_FRACTION = 0.75
ERROR_SAMPLE_COUNT = 2**14  # from which the errors of the model and the input data are estimated


@dataclass(frozen=True)
class IntegrationScheme:
    grid: grids.QuadratureGrid | None
    sample_count: int = 0  # Scrambled Sobol' points.


def choose_scheme(
    spec: IntegrateSpec, space: InputSpace, *, is_inexpensive: bool, has_model_errors: bool
) -> IntegrationScheme:
    scheme = _divide_budget(spec, space, is_inexpensive=is_inexpensive)
    if (
        scheme.grid
        and not scheme.sample_count
        and is_inexpensive
        and (has_model_errors or space.datasets)
    ):
        spare_count = _get_limit(spec, DEFAULT_MAX_EVALUATIONS) - len(scheme.grid.nodes)
        count = _count_sobol_points(min(spare_count, ERROR_SAMPLE_COUNT), space)
        return IntegrationScheme(scheme.grid, count)
    return scheme


def _get_limit(spec: IntegrateSpec, default: int) -> int:
    return default if spec.max_evaluations is None else spec.max_evaluations


def _divide_budget(
    spec: IntegrateSpec, space: InputSpace, *, is_inexpensive: bool
) -> IntegrationScheme:
    budget = _get_limit(spec, INEXPENSIVE_BUDGET if is_inexpensive else EXPENSIVE_BUDGET)
    is_automatic = spec.method == "auto" and not spec.level
    check_count = _count_sobol_points(budget * (1 - _GRID_BUDGET_FRACTION), space)
    can_sample = is_automatic and check_count > 0
    if space.joint_rows:
        if can_sample:
            return IntegrationScheme(None, _count_sobol_points(budget, space))
        raise SpecError("no rule fits inputs drawn together from a table: use mc run", "inputs")
    rules = build_rule_families(space)
    if spec.method == "gauss":
        points = _resolve_point_counts(spec, space)
        _check_grid_size(grids.count_tensor_nodes(rules, points), spec, space, "points")
        return IntegrationScheme(grids.build_tensor_grid(rules, points))
    sizes = grids.count_smolyak_nodes(rules)
    exact = all(rule.marginal.discrete for rule in rules)
    grid_budget = budget * _GRID_BUDGET_FRACTION if can_sample and not exact else budget
    if can_sample and sizes[1] > grid_budget:
        return IntegrationScheme(None, _count_sobol_points(budget, space))
    # The lowest level with that node count: for discrete inputs, higher levels add no nodes.
    max_node_count = sizes[sizes <= grid_budget].max(initial=0)
    level = spec.level or max(int(np.searchsorted(sizes, max_node_count)), 1)
    _check_grid_size(sizes[level], spec, space, "level" if spec.level else "max_evaluations")
    needs_check = (is_automatic or is_inexpensive) and not (exact or spec.level)
    samples = _count_sobol_points(budget - sizes[level], space) if needs_check else 0
    return IntegrationScheme(grids.build_smolyak_grid(rules, level), samples)


def _count_sobol_points(budget: float, space: InputSpace) -> int:
    """Return the largest point count within `budget` that fills whole scrambles."""
    if budget < MIN_SCRAMBLES or space.dimension > MAX_SOBOL_DIMENSION:
        return 0
    return int(budget) - int(budget) % compute_scramble_length(int(budget))


def _resolve_point_counts(spec: IntegrateSpec, space: InputSpace) -> list[int]:
    if not isinstance(spec.points, dict):
        return [spec.points] * space.dimension
    for name in spec.points:
        if not space.get_columns(name):
            hint = suggest_choices(name, space.names)
            raise SpecError(f"{name!r} is not a varying input; {hint}", ("points", name))
    points = []
    for c, marginal in zip(space.coordinates, space.marginals, strict=True):
        points.append(spec.points.get(c.name, spec.points.get(c.input, int(marginal.discrete))))
        if not points[-1]:
            raise SpecError(f"needs a number for {c.name} too", "points")
    return points


def _check_grid_size(size: float, spec: IntegrateSpec, space: InputSpace, key: str) -> None:
    limit = _get_limit(spec, DEFAULT_MAX_EVALUATIONS)
    if size > limit:
        remedy = "method: sparse_grid" if spec.method == "gauss" else "mc run with sampler: sobol"
        raise SpecError(
            f"the grid and its check need {min(size, 1e100):.7g} evaluations, more than "
            f"max_evaluations ({limit:,}): raise that, or use {remedy}",
            key,
        )
    depth = 2 if spec.method == "gauss" else 40
    require_memory(16 * size * (space.dimension + depth), "the grid", key)
