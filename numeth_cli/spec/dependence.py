"""From `correlation`, `copulas` and parameters that name inputs to the dependence of a space."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import isfinite

import numpy as np

from numeth_cli.algorithms.probability.conditional import (
    ConditionalInput,
    PointwiseDistribution,
    SampledMarginal,
    build_pointwise_distribution,
)
from numeth_cli.algorithms.probability.copula_families import DEFAULT_DOF, build_copula
from numeth_cli.algorithms.probability.copulas import Copula, GaussianCopula
from numeth_cli.algorithms.probability.dependence import solve_nataf_correlation
from numeth_cli.algorithms.probability.discrete import Discrete
from numeth_cli.algorithms.probability.distribution import (
    Distribution,
    ParameterError,
    require_condition,
    translate_parameter_errors,
)
from numeth_cli.algorithms.probability.sequences import MAX_SOBOL_DIMENSION, sample_sobol
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Array, Batch, Matrix
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.spec.inputs import CopulaSpec, CorrelationSpec

MAX_CORRELATED_INPUTS = 2_000
_MARGINAL_SAMPLE_SIZE, _MARGINAL_SAMPLE_CELLS = 2**14, 2**22
# Searches go beyond this normal score of a parent, where invalid parameters have no probability.
_NEGLIGIBLE_SCORE = 7.0


@dataclass(frozen=True)
class ConditionalParameters:
    """The parameters of a distribution, some of which are formulas of varying inputs."""

    family: str
    parameters: Mapping[str, float | Formula]
    constants: Batch  # That the formulas name, each with a last axis of length one.
    key: tuple[str, ...]

    @property
    def parents(self) -> list[str]:
        names = {n for p in self.parameters.values() if isinstance(p, Formula) for n in p.names}
        return sorted(names - set(self.constants))


def add_copulas(
    space: InputSpace,
    correlation: CorrelationSpec | None,
    copulas: Sequence[CopulaSpec],
    conditional_names: Sequence[str],
) -> InputSpace:
    """Return `space` with the copulas of both blocks, which must not share an input."""
    joined = {j for joint in space.joint_rows for j in joint.columns}
    reasons = dict.fromkeys(joined, "is drawn together with other columns of its table")
    for name in space.fields:
        reasons |= dict.fromkeys(space.get_columns(name), "is a random field")
    for copula in space.copulas:
        reasons |= dict.fromkeys(copula.columns, "has the copula of its fit")
    for name in conditional_names:
        reasons |= dict.fromkeys(space.get_columns(name), "has a conditional distribution")

    def get_columns(name: str) -> list[int]:
        columns = _get_correlated_columns(space, name)
        if reason := next((reasons[j] for j in columns if j in reasons), None):
            raise ParameterError(f"{name} {reason}, which fixes its correlations")
        return columns

    built: list[Copula] = [*space.copulas]
    if correlation and (gaussian := _build_nataf_copula(space, correlation, get_columns)):
        built.append(gaussian)
        reasons |= dict.fromkeys(gaussian.columns, "is under `correlation` already")
    for index, spec in enumerate(copulas):
        with translate_parameter_errors("copulas", index):
            built.append(_build_stated_copula(spec, get_columns))
        reasons |= dict.fromkeys(built[-1].columns, "is in another copula already")
    return replace(space, copulas=tuple(built))


def _build_stated_copula(spec: CopulaSpec, get_columns: Callable[[str], list[int]]) -> Copula:
    columns = [j for name in spec.inputs for j in get_columns(name)]
    size = len(columns)
    require_condition(len(set(columns)) == size > 1, "`inputs` needs two or more different inputs")
    _check_correlated_count(columns)
    reflected = {j for name in spec.reflect for j in get_columns(name)}
    require_condition(reflected <= set(columns), "`reflect` names an input outside `inputs`")
    tau = np.array(spec.tau)
    require_condition(
        tau.shape in ((), (size, size)), f"`tau` must be a number or a {size} by {size} matrix"
    )
    dof = spec.dof or DEFAULT_DOF
    return build_copula(spec.family, columns, tau, dof=dof, reflected=reflected)


def _build_nataf_copula(
    space: InputSpace, correlation: CorrelationSpec, get_columns: Callable[[str], list[int]]
) -> GaussianCopula | None:
    entries: dict[tuple[int, int], float] = {}
    solve_correlation = cache(solve_nataf_correlation)
    for kind in CorrelationSpec.model_fields:
        for index, (first, second, target) in enumerate(getattr(correlation, kind)):
            with translate_parameter_errors("correlation", kind, index):
                column_pairs = product(get_columns(first), get_columns(second))
                pairs = {(min(i, j), max(i, j)) for i, j in column_pairs if i != j}
                require_condition(bool(pairs), f"names {first} twice: give two different inputs")
                require_condition(
                    pairs.isdisjoint(entries), f"{first} and {second} are correlated twice"
                )
                for i, j in pairs:
                    entries[i, j] = solve_correlation(
                        space.marginals[i], space.marginals[j], target, kind
                    )
    columns = sorted({j for pair, rho in entries.items() if rho for j in pair})
    if not columns:
        return None
    with translate_parameter_errors("correlation"):
        _check_correlated_count(columns)
        matrix, position = np.eye(len(columns)), {j: k for k, j in enumerate(columns)}
        for (i, j), rho in entries.items():
            if rho:
                matrix[position[i], position[j]] = matrix[position[j], position[i]] = rho
        return GaussianCopula.from_correlation(columns, matrix)


def _check_correlated_count(columns: list[int]) -> None:
    message = f"at most {MAX_CORRELATED_INPUTS} inputs may be correlated, not {len(columns)}"
    require_condition(len(columns) <= MAX_CORRELATED_INPUTS, message)


def _get_correlated_columns(space: InputSpace, name: str) -> list[int]:
    require_condition(name not in space.constants, f"{name} is constant, so it has no correlation")
    if not (columns := space.get_columns(name)):
        raise ParameterError(f"{name!r} is not an input; {suggest_choices(name, space.names)}")
    _check_correlated_count(columns)
    require_condition(
        not space.coordinates[columns[0]].labelled,
        f"{name} is categorical, so it has no correlation",
    )
    require_condition(
        all(c.marginal is not None for c in space.coordinates),
        "needs a distribution, or low and high, for every input",
    )
    return columns


def add_conditionals(
    space: InputSpace, conditionals: Mapping[str, ConditionalParameters]
) -> InputSpace:
    """Return `space` with `conditionals`, whose coordinates arrive as standard normal variables."""
    try:
        graph = {name: each.parents for name, each in conditionals.items()}
        order = [name for name in TopologicalSorter(graph).static_order() if name in conditionals]
    except CycleError as error:
        cycle = error.args[1]
        message = f"the parameters have a circular definition: {' -> '.join(cycle)}"
        raise SpecError(message, conditionals[cycle[0]].key) from None
    rng, dimension = np.random.default_rng(0), space.dimension
    size = min(_MARGINAL_SAMPLE_SIZE, _MARGINAL_SAMPLE_CELLS // dimension)
    x = (
        space.from_unit(sample_sobol(size, dimension, rng))
        if dimension <= MAX_SOBOL_DIMENSION
        else space.sample(rng, size)
    )
    for name in order:
        parameters, columns = conditionals[name], space.get_columns(name)
        for parent in space.fields.keys() & parameters.parents:
            if space.fields[parent].points is None:
                raise SpecError(
                    f"the field {parent} has no values without `points`", parameters.key
                )
        parents = [j for parent in parameters.parents for j in space.get_columns(parent)]
        conditional = ConditionalInput(
            columns, parents, _bind_parameters(space, parameters, parents, x[:1].copy())
        )
        distribution = conditional.get_distribution(x)
        x.T[columns] = distribution.from_normal(x.T[columns])
        has_variance = all(isfinite(space.marginals[j].std) for j in parents)
        marginal = _estimate_marginal(distribution, x.T[columns], has_variance=has_variance)
        low, high = marginal.support
        coordinates = tuple(
            replace(c, marginal=marginal, low=low, high=high) if c.input == name else c
            for c in space.coordinates
        )
        space = replace(
            space, coordinates=coordinates, conditionals=(*space.conditionals, conditional)
        )
    return space


def _bind_parameters(
    space: InputSpace, conditional: ConditionalParameters, parents: list[int], typical_point: Matrix
) -> Callable[[Matrix], PointwiseDistribution]:
    shapes = {name: value.shape[:-1] for name, value in conditional.constants.items()}
    for field, value in conditional.parameters.items():
        key = (*conditional.key, field)
        if isinstance(value, Formula) and value.check_shape({**space.shapes, **shapes}, key):
            raise SpecError(f"must be one number, and {value} is a vector", key)

    @np.errstate(all="ignore")
    def evaluate_parameters(x: Matrix) -> dict[str, Array]:
        scope = {**conditional.constants, **space.to_batch(x, conditional.parents)}
        return {
            field: np.broadcast_to(p(scope) if isinstance(p, Formula) else p, len(x)).astype(float)
            for field, p in conditional.parameters.items()
        }

    def get_distribution(x: Matrix) -> PointwiseDistribution:
        values = evaluate_parameters(x)
        distribution = build_pointwise_distribution(conditional.family, values)
        if not (rows := np.flatnonzero(distribution.find_invalid_points())).size:
            return distribution
        scores = np.abs([space.marginals[j].to_normal(x[rows, j]) for j in parents]).max(axis=0)
        if (probable_rows := rows[scores < _NEGLIGIBLE_SCORE]).size:
            row = probable_rows[0]
            stated = ", ".join(f"{field} = {value[row]:.4g}" for field, value in values.items())
            given = ", ".join(f"{space.names[j]} = {x[row, j]:.4g}" for j in parents[:5])
            raise SpecError(
                f"{conditional.family} is undefined for {stated}, which it gets at {given}; "
                "change the formulas, or bound those inputs with `low` and `high`",
                conditional.key,
            )
        for field, value in evaluate_parameters(typical_point).items():
            values[field][rows] = value
        return build_pointwise_distribution(conditional.family, values)

    return get_distribution


def _estimate_marginal(
    distribution: PointwiseDistribution, sample: Matrix, *, has_variance: bool
) -> Distribution:
    if distribution.is_discrete:
        return Discrete(sample.ravel(), np.ones(sample.size))
    low, high = distribution.get_support()
    support = float(low.min()), float(high.max())
    is_finite = all(map(isfinite, support)) or (has_variance and distribution.has_variance())
    return SampledMarginal(sample.ravel(), support, has_variance=is_finite)
