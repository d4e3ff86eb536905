"""The affine decomposition  Σ θ_q(μ) A_q u = Σ φ_p(μ) f_p  of a steady linear problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from numeth_cli.algorithms.fem.core.assembly import AffineTerm, TermSum
from numeth_cli.algorithms.fem.core.coefficients import VariableValues, evaluate_coefficient
from numeth_cli.algorithms.fem.heat.functionals import (
    ExtremumFunctional,
    InflowFunctional,
    IntegralFunctional,
    OutputFunctional,
    PointFunctional,
)
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem
from numeth_cli.arrays import Array, Matrix, Vector

Factors = tuple[Callable[[VariableValues], Array], ...]  # a weight, as a product of functions
_MAX_ADJOINT_COUNT = 4  # with more linear outputs, bounding the whole field is cheaper


class NotAffineError(Exception):
    """The problem has no affine decomposition, so each point needs a full-order solve."""


def evaluate_weights(factors: Sequence[Factors], values: VariableValues, count: int) -> Matrix:
    """Return the products of `factors` at `count` points, shape (point, part)."""
    weights = np.ones((count, len(factors)))
    with np.errstate(all="ignore"):
        for column, product in zip(weights.T, factors, strict=True):
            for formula in product:
                column *= formula(values)
    return weights


@dataclass
class AffineExpansion:
    """A vector that depends on the parameters, as Σ weight × part."""

    size: int
    factors: list[Factors] = field(default_factory=list)
    parts: list[Vector] = field(default_factory=list)

    def add_term(self, factors: Factors, part: Vector) -> None:
        if part.any():
            self.factors.append(factors)
            self.parts.append(part)

    @property
    def matrix(self) -> Matrix:
        return np.array(self.parts).reshape(-1, self.size)

    def evaluate(self, values: VariableValues, count: int) -> Matrix:
        """Return the vector at `count` points, shape (point, entry)."""
        return evaluate_weights(self.factors, values, count) @ self.matrix

    def items(self) -> list[tuple[Factors, Vector]]:
        return list(zip(self.factors, self.parts, strict=True))


@dataclass(frozen=True)
class AffineFunctional:
    """An output  (weights·w + offset)/divisor,  where w is u minus the Dirichlet lift."""

    weights: AffineExpansion
    offset: AffineExpansion
    divisor: AffineExpansion


@dataclass(frozen=True)
class AffineForm:
    operator: AffineExpansion  # of the entries of the matrix
    load: AffineExpansion  # at the free nodes, including the lift's contribution
    lift: AffineExpansion  # the Dirichlet values
    functionals: Mapping[str, AffineFunctional]  # other outputs are evaluated from the nodal values
    # A lower bound on vᵀA(values)v / vᵀA(reference)v at each of `count` points.
    bound_coercivity: Callable[[VariableValues, VariableValues, int], Vector]
    extend_values: Callable[[VariableValues], VariableValues] = dict  # adds derived variables


def build_affine_form(simulation: Simulation, rows: VariableValues) -> AffineForm:
    """Return the decomposition, or raise NotAffineError. `rows` are the outputs' data columns."""
    builder = AffineFormBuilder(simulation.system)
    linear = {
        name: functional
        for name, functional in simulation.functionals.items()
        if not isinstance(functional, ExtremumFunctional)
        and not any(f.names & rows.keys() for f in functional.output.point)
    }
    if len(linear) > _MAX_ADJOINT_COUNT:
        linear = {name: f for name, f in linear.items() if not isinstance(f, PointFunctional)}
    for functional in linear.values():
        functional.update(simulation.system.parameters)
    outputs = {name: builder.expand_functional(f) for name, f in linear.items()}
    return AffineForm(
        builder.operator, builder.load, builder.lift, outputs, builder.bound_coercivity
    )


class AffineFormBuilder:
    def __init__(self, system: DiscreteSystem) -> None:
        self.system, self._varying, n = system, system.varying, system.dof_count
        if _has_negative_constant_reaction(system):
            raise NotAffineError
        self.operator = expand_term_sum(system.operator_sum)
        self.factors = self.operator.factors
        self.matrices = [system.pattern.build_matrix(part) for part in self.operator.parts]
        self.is_free = ~np.isin(np.arange(n), system.dirichlet_dofs)
        self.lift, self.loads = self._expand_dirichlet_values(), self._expand_loads()
        self.load = AffineExpansion(n)
        for factors, part in self.loads.items():
            self.load.add_term(factors, part * self.is_free)
        for theta, matrix in zip(self.factors, self.matrices, strict=True):
            for gamma, values in self.lift.items():
                self.load.add_term(theta + gamma, -(matrix @ values) * self.is_free)

    def _expand_loads(self) -> AffineExpansion:
        return expand_term_sum(self.system.load_sum)

    def bound_coercivity(
        self, values: VariableValues, reference: VariableValues, count: int
    ) -> Vector:
        """Return the min-θ bound: the minimum ratio of a coefficient to its reference value."""
        min_ratio = np.full(count, 1.0 if self.factors[0] == () else np.inf)
        for item in self.system.operator_sum.parametric_terms:
            assert isinstance(item, AffineTerm)
            base = item.evaluate_weights(reference) @ item.samples
            factors: list[Factors] = [(product.scalar,) for product in item.products]
            current = evaluate_weights(factors, values, count) @ item.samples
            # Where the reference coefficient is zero, any non-negative value is admissible.
            at_zero = np.where((current >= 0) & (base == 0), np.inf, 0.0)
            ratios = np.where(base > 0, current / base, at_zero)
            min_ratio = np.minimum(min_ratio, ratios.min(axis=1))
        return min_ratio

    def expand_functional(self, functional: OutputFunctional) -> AffineFunctional:
        n = self.system.dof_count
        full_weights, offset, divisor = AffineExpansion(n), AffineExpansion(1), AffineExpansion(1)
        if isinstance(functional, IntegralFunctional):
            full_weights = expand_term_sum(functional.weights)
        elif isinstance(functional, PointFunctional):
            nodal = np.bincount(functional.dofs.ravel(), functional.weights.ravel(), n)
            full_weights.add_term((), nodal.astype(float))
        else:
            assert isinstance(functional, InflowFunctional)
            self._expand_inflow(functional, full_weights, offset)
        weights, is_mean = AffineExpansion(n), functional.output.kind == "mean"
        for factors, part in full_weights.items() if is_mean else [((), np.ones(1))]:
            divisor.add_term(factors, part.sum(keepdims=True))
        for factors, part in full_weights.items():
            weights.add_term(factors, part * self.is_free)
            for gamma, values in self.lift.items():
                offset.add_term(factors + gamma, np.array([part @ values]))
        return AffineFunctional(weights, offset, divisor)

    def _expand_inflow(
        self, functional: InflowFunctional, full_weights: AffineExpansion, offset: AffineExpansion
    ) -> None:
        if functional.junction_dofs.size:
            raise NotAffineError
        space, parameters = self.system.space, self.system.parameters
        indicator = np.isin(np.arange(space.dof_count), functional.dofs).astype(float)
        for factors, matrix in zip(self.factors, self.matrices, strict=True):
            full_weights.add_term(factors, matrix @ indicator)
        for factors, part in self.loads.items():
            offset.add_term(factors, np.array([-part @ indicator]))
        for bound_term in functional.natural_terms:
            is_load = bound_term.term.role == "load"
            size = space.dof_count if is_load else space.pattern.size
            total = TermSum([bound_term], size, space, parameters, self._varying, None)
            for factors, part in expand_term_sum(total).items():
                if is_load:
                    offset.add_term(factors, part.sum(keepdims=True))
                else:
                    row_sums = space.pattern.build_matrix(part) @ np.ones(space.dof_count)
                    full_weights.add_term(factors, -row_sums)

    def _expand_dirichlet_values(self) -> AffineExpansion:
        lift = AffineExpansion(self.system.dof_count)
        products = self.system.decompose_dirichlet_values(self._varying)
        if products is None:
            raise NotAffineError
        for weight, part in products:
            if weight.names or weight.evaluate_constant():
                lift.add_term((weight,), part)
        return lift


def expand_term_sum(total: TermSum) -> AffineExpansion:
    expansion = AffineExpansion(total.constant.size)
    expansion.add_term((), total.constant)
    for item in total.parametric_terms:
        if not isinstance(item, AffineTerm):
            raise NotAffineError
        for product, part in zip(item.products, item.parts, strict=True):
            expansion.add_term((product.scalar,), part)
    return expansion


def _has_negative_constant_reaction(system: DiscreteSystem) -> bool:
    return any(
        evaluate_coefficient(term, block, system.parameters)[None].min() < 0
        for term in system.problem.terms
        if term.role == "reaction" and term.facets is None and not term.names & system.varying
        for block in system.space.build_cell_blocks(term.cells)
    )
