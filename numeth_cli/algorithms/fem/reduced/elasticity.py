"""The reduced basis of elasticity.

Stresses and reactions are sums Σ θ_q(μ) S_q u + Σ φ_p(μ) s_p, and each output is a Lipschitz
function of samples of such a field. The error of a sample is at most Σ |θ_q| ‖S_q‖ ‖r‖/α, where
the norms dual to the reference matrix come from the basis's random sketch.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.separation import decompose_separable
from numeth_cli.algorithms.fem.core.sparsity import SparseMatrix
from numeth_cli.algorithms.fem.core.terms import AXES
from numeth_cli.algorithms.fem.elasticity.forms import add_random_load
from numeth_cli.algorithms.fem.elasticity.functionals import (
    ElasticIntegralFunctional,
    ForceFunctional,
    MassFunctional,
    QuantityFunctional,
    SampledFunctional,
)
from numeth_cli.algorithms.fem.elasticity.problem import Material, StressTerm, substitute_formulas
from numeth_cli.algorithms.fem.elasticity.simulation import ElasticSimulation
from numeth_cli.algorithms.fem.elasticity.solvers import MAX_ROUND_OFF
from numeth_cli.algorithms.fem.elasticity.state import Field
from numeth_cli.algorithms.fem.elasticity.system import ElasticSystem
from numeth_cli.algorithms.fem.heat.simulation import Simulation, Solution
from numeth_cli.algorithms.fem.heat.system import FieldState
from numeth_cli.algorithms.fem.reduced.affine import (
    AffineExpansion,
    AffineForm,
    AffineFormBuilder,
    AffineFunctional,
    Factors,
    NotAffineError,
    build_affine_form,
    evaluate_weights,
    expand_term_sum,
)
from numeth_cli.algorithms.fem.reduced.basis import SKETCH_SIZE, GalerkinProjection, ReducedBasis
from numeth_cli.algorithms.fem.reduced.certified import ReducedModel
from numeth_cli.algorithms.fem.reduced.field import ReducedField
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.formula import parse_formula

_SKETCH_TOLERANCE = 1e-4
_NOISE_FACTOR, _MAX_NOISE = 2.0, 1e-7  # on the relative residual of full solves
_MAX_SEPARATE_LOAD_COUNT = 4  # up to which each load gives a snapshot, to share a factorisation
_TEMPERATURE_MARGIN = 0.01  # on the tolerance, as stress follows differences of temperature
_MAX_SAMPLE_ENTRY_COUNT = 400_000  # in one vectorised pass over parameter points

type _StressPart = tuple[Factors, Material, StressTerm, Vector | None]  # with its temperature


@dataclass(frozen=True, kw_only=True)
class _ElasticForm(AffineForm):
    stress_parts: list[_StressPart]
    loads: AffineExpansion  # without constraints


def build_elastic_form(
    simulation: ElasticSimulation,
    rows: VariableValues,
    points: Mapping[str, Vector] | None,
    tolerance: float,
    *,
    is_moving: bool,
) -> AffineForm:
    """Return the decomposition, or raise NotAffineError.

    A heat solution is reduced for the varying parameters in `points`. Without them, it is only
    checked that it could be. `is_moving` says whether the form will be interpolated over meshes.
    """
    system = simulation.system
    if simulation.has_varying_interfaces or (is_moving and simulation.case.heat):
        raise NotAffineError
    temperatures, extend_values = _expand_temperature(simulation, points, tolerance)
    builder, masses = _ElasticFormBuilder(system, temperatures), {}
    is_free_body = bool(system.pinned_dofs.size)
    if is_free_body and (
        is_moving or not all(map(simulation.rigid_motions.is_balanced, builder.loads.parts))
    ):
        raise NotAffineError
    for name, functional in simulation.functionals.items():
        functional.update({**system.parameters, **rows})
        if isinstance(functional, MassFunctional):
            masses[name] = _expand_mass(functional)
            continue
        assert isinstance(functional, SampledFunctional)
        is_nodal = functional.field is Field.DISPLACEMENT
        is_nodal &= not isinstance(functional, ElasticIntegralFunctional)
        has_junctions = isinstance(functional, ForceFunctional) and functional.has_junctions
        if has_junctions or functional.field is Field.TEMPERATURE or (is_moving and not is_nodal):
            raise NotAffineError
    return _ElasticForm(
        builder.operator, builder.load, builder.lift, masses, builder.bound_coercivity,
        extend_values, stress_parts=builder.stress_parts, loads=builder.loads,
    )  # fmt: skip


def _expand_mass(functional: MassFunctional) -> AffineFunctional:
    offset = AffineExpansion(1)
    for factors, part in expand_term_sum(functional.weights).items():
        offset.add_term(factors, part.sum(keepdims=True))
    unit = AffineExpansion(1, [()], [np.ones(1)])
    return AffineFunctional(AffineExpansion(functional.system.dof_count), offset, unit)


class _ElasticFormBuilder(AffineFormBuilder):
    system: ElasticSystem

    def __init__(self, system: ElasticSystem, temperatures: AffineExpansion) -> None:
        self.system = system
        self.stress_parts = [
            part
            for material, terms in system.stress_terms.items()
            for term in terms
            for part in self._expand_stress_term(material, term, temperatures)
        ]
        super().__init__(system)

    def _expand_stress_term(
        self, material: Material, term: StressTerm, temperatures: AffineExpansion
    ) -> Iterator[_StressPart]:
        summands: list[tuple[Factors, Vector | None, StressTerm]] = [((), None, term)]
        if "u" in term.coefficient.names:  # which must be c(0) + (c(1) − c(0)) u
            if not term.is_thermal or material.has_temperature_dependence:
                raise NotAffineError
            zero, one = (substitute_formulas(term.coefficient, u=parse_formula(x)) for x in "01")
            slope = replace(term, coefficient=substitute_formulas("b - a", a=zero, b=one))
            summands = [((), None, replace(term, coefficient=zero))]
            summands += [(factors, u, slope) for factors, u in temperatures.items()]
        for factors, u, summand in summands:
            if (products := decompose_separable(summand.coefficient, self.system.varying)) is None:
                raise NotAffineError
            for product in products:
                spatial = product.spatial
                spatial = spatial if u is None else substitute_formulas("g*u", g=spatial)
                yield (*factors, product.scalar), material, replace(term, coefficient=spatial), u

    def _expand_loads(self) -> AffineExpansion:
        system, loads = self.system, super()._expand_loads()
        has_field = {
            m for m, ts in system.stress_terms.items() for t in ts if "u" in t.coefficient.names
        }
        for factors, material, term, u in self.stress_parts:
            if term.is_thermal and material in has_field:  # the sum leaves out terms with u
                part = np.zeros(system.dof_count)
                bound_term = system.bind_stress_term(material, term)
                bound_term.assemble_into(part, system.space, system.parameters, u)
                loads.add_term(factors, part)
        return loads

    def bound_coercivity(
        self, values: VariableValues, reference: VariableValues, count: int
    ) -> Vector:
        """Return zero where a full solve would reject a property."""
        alpha, problem = super().bound_coercivity(values, reference, count), self.system.problem
        bounds = [bound for m in problem.materials for bound in problem.list_bounds(m)]
        bounds += [bound for term in problem.terms for bound in term.bounds]
        for bound in (b for b in bounds if b.formula.names.isdisjoint(AXES)):
            value = bound.formula(values)
            alpha = np.where((bound.low <= value) & (value <= bound.high), alpha, 0.0)
        return alpha


def _expand_temperature(
    simulation: ElasticSimulation, points: Mapping[str, Vector] | None, tolerance: float
) -> tuple[AffineExpansion, Callable[[VariableValues], VariableValues]]:
    """Return the heat solution at the elastic nodes, and the function that adds its weights."""
    system, source = simulation.system, simulation.case.heat
    temperatures = AffineExpansion(system.space.dof_count)
    if source is None:
        return temperatures, dict
    if source.is_constant:
        solved = source.solve_temperature(system.parameters)
        temperatures.add_term((), simulation.interpolate_temperature(*solved))
        return temperatures, dict
    if (heat := source.get_affine_simulation()) is None:
        raise NotAffineError
    if points is None:
        build_affine_form(heat, {})
        return temperatures, dict
    field = ReducedField(heat, points, _TEMPERATURE_MARGIN * tolerance)
    for factors, part in field.expansion.items():
        temperatures.add_term(factors, simulation.interpolate_temperature(heat.system.space, part))
    return temperatures, field.extend_values


class _ElasticBasis(ReducedBasis):
    def _sample_sketch(self, simulation: Simulation) -> Matrix:
        """Return samples of X⁻¹b with cov(b) = X."""
        assert isinstance(simulation, ElasticSimulation)
        system, solver, rng = simulation.system, simulation.solver, np.random.default_rng(0)
        blocks, sketch = list(system.iter_moduli()), np.zeros((SKETCH_SIZE, system.dof_count))
        for row in sketch:
            for block, moduli in blocks:
                load = system.get_displacement(row)
                add_random_load(block, moduli, system.problem.normal_count, rng, load)
            row[:] = solver.solve(row * solver.is_free, _SKETCH_TOLERANCE)
        return sketch


@dataclass
class _AffineSamples:
    """The samples of one output's field, as linear maps of u and offsets with their weights."""

    functional: SampledFunctional
    map_factors: list[Factors]
    offset_factors: list[Factors]
    offsets: Array  # (offset, component, sample)
    norms: Vector  # of each map, the largest over the samples
    images: list[Array]  # (map, component, sample) for each lift part, then each basis vector


class ElasticReducedModel(ReducedModel):
    basis_type = _ElasticBasis
    _form: _ElasticForm
    _simulation: ElasticSimulation
    _probe_rows: VariableValues | None = None
    _noise = 0.0  # the residual of full solves, relative to their energy norm

    def locate_probes(self, rows: VariableValues) -> None:
        super().locate_probes(rows)
        previous = self._probe_rows
        if previous is None or any(not np.array_equal(x, previous[k]) for k, x in rows.items()):
            self._probe_rows = rows
            self._build_samples()

    def _list_maps(self, field: Field) -> list[tuple[Factors, Callable[[Vector], Matrix]]]:
        system = self._simulation.system
        if field is Field.DISPLACEMENT:
            remove_motion = self._simulation.rigid_motions.remove_from
            return [((), lambda u: system.get_displacement(remove_motion(u)))]
        if field is Field.REACTION:
            return [
                (factors, partial(self._compute_reactions, system.pattern.build_matrix(part)))
                for factors, part in self._form.operator.items()
            ]
        recover = self._recovery.recover_terms
        return [
            (factors, partial(recover, terms={material: [term]}, temperature=None))
            for factors, material, term, _ in self._form.stress_parts
            if not term.is_thermal
        ]

    def _compute_reactions(self, matrix: SparseMatrix, u: Vector) -> Matrix:
        return self._simulation.system.get_displacement(matrix @ u)

    def _list_offsets(self, field: Field) -> list[tuple[Factors, Matrix]]:
        system = self._simulation.system
        if field is Field.REACTION:
            return [(f, system.get_displacement(-load)) for f, load in self._form.loads.items()]
        return [
            (
                factors,
                self._recovery.recover_terms(np.zeros(system.dof_count), {material: [term]}, u),
            )
            for factors, material, term, u in self._form.stress_parts
            if term.is_thermal and field is Field.STRESS
        ]

    def _build_samples(self) -> None:
        functionals = self._simulation.functionals.items()
        self._sampled = {k: f for k, f in functionals if isinstance(f, SampledFunctional)}
        fields = {functional.field for functional in self._sampled.values()}
        sites = [
            functional.sites.ravel()
            for functional in self._sampled.values()
            if isinstance(functional, QuantityFunctional) and functional.field is Field.STRESS
        ]
        if sites:
            self._recovery = self._simulation.get_recovery().restrict_to_sites(np.hstack(sites))
        self._maps = {field: self._list_maps(field) for field in fields}
        offsets = {field: self._list_offsets(field) for field in fields}
        variances: dict[str, Array] = dict.fromkeys(self._sampled, np.zeros(()))
        for images in map(self._sample_images, self.basis.sketch):
            variances = {k: total + (images[k] ** 2).sum(axis=1) for k, total in variances.items()}
        self._samples = {
            name: _AffineSamples(
                functional,
                [factors for factors, _ in self._maps[functional.field]],
                [factors for factors, _ in offsets[functional.field]],
                np.array([functional.sample_field(x) for _, x in offsets[functional.field]]),
                np.sqrt(variances[name].max(axis=1)),
                [],
            )
            for name, functional in self._sampled.items()
        }
        self._image_count = 0
        self._append_images()

    def _sample_images(self, u: Vector) -> dict[str, Array]:
        fields = {field: [apply(u) for _, apply in maps] for field, maps in self._maps.items()}
        return {
            name: np.array([functional.sample_field(x) for x in fields[functional.field]])
            for name, functional in self._sampled.items()
        }

    def _append_images(self) -> None:
        vectors = [*self._lift, *self.basis.vectors]
        for images in map(self._sample_images, vectors[self._image_count :]):
            for name, samples in self._samples.items():
                samples.images.append(images[name])
        self._image_count = len(vectors)
        self._stacked = {
            name: np.array([*(x for image in each.images for x in image), *each.offsets])
            for name, each in self._samples.items()
        }

    def extend_basis(
        self, point: Mapping[str, float], errors: Vector, rows: VariableValues
    ) -> tuple[dict[str, Array], bool]:
        outputs, size = super().extend_basis(point, errors, rows)[0], self._image_count
        if 1 < len(loads := self._form.load.parts) <= _MAX_SEPARATE_LOAD_COUNT:
            for load in loads[1:]:  # with the solution, they span the first one's too
                self.basis.add_snapshot(self._simulation.solver.solve(load))
        self._append_images()
        # The basis now holds this point's solution, so its residual is that of a full solve.
        values = self._form.extend_values({**self._reference, **point})
        theta = evaluate_weights(self._form.operator.factors, values, 1)
        weights = [evaluate_weights(b.factors, values, 1) for b in self.basis.right_hand_sides]
        projection = self.basis.solve_projected(theta, weights)
        with np.errstate(all="ignore"):
            noise = projection.residuals[0, 0] / np.linalg.norm(projection.coefficients)
        is_noisier = bool(self._noise < _NOISE_FACTOR * noise < _MAX_NOISE)
        self._noise = float(_NOISE_FACTOR * noise) if is_noisier else self._noise
        return outputs, self._image_count > size or is_noisier

    def _solve_full_order(self, values: Mapping[str, float], rows: VariableValues) -> Solution:
        """Return the solution with the pinned unknowns at zero, as a snapshot needs them."""
        solution, simulation = super()._solve_full_order(values, rows), self._simulation
        if not (pins := simulation.system.pinned_dofs).size:
            return solution
        u, motions = solution.state.u, simulation.rigid_motions.build_vectors()
        pinned = u - np.linalg.solve(motions[:, pins].T, u[pins]) @ motions
        return replace(solution, state=FieldState(pinned))

    def _get_adjoint_index(self, name: str, u: Vector) -> int | None:
        return None

    def _solve_projected(self, theta: Matrix, weights: list[Matrix]) -> GalerkinProjection:
        """Count only the part of a residual that exceeds the round-off of a full solve."""
        projection = super()._solve_projected(theta, weights)
        floors = self._noise * np.linalg.norm(projection.coefficients, axis=1, keepdims=True)
        residuals = np.maximum(projection.residuals - floors, 0.0)
        # A full solve refines its solution beyond that limit, which the basis cannot.
        round_off = np.where(projection.round_off > MAX_ROUND_OFF, projection.round_off, 0.0)
        return replace(projection, residuals=residuals, round_off=round_off)

    def _evaluate_output(
        self,
        name: str,
        projection: GalerkinProjection,
        alpha: Vector,
        values: VariableValues,
        lift: Matrix,
    ) -> tuple[Array, Array]:
        if name not in self._samples:
            return super()._evaluate_output(name, projection, alpha, values, lift)
        samples, stacked, count = self._samples[name], self._stacked[name], len(alpha)
        theta = evaluate_weights(samples.map_factors, values, count)
        products = np.hstack([lift, projection.coefficients])[:, :, None] * theta[:, None]
        offset_weights = evaluate_weights(samples.offset_factors, values, count)
        weights = np.hstack([products.reshape(count, -1), offset_weights])
        if not len(stacked):
            stacked, weights = (
                self._sample_images(self.basis.sketch[0])[name][:1],
                np.zeros((count, 1)),
            )
        size = max(1, _MAX_SAMPLE_ENTRY_COUNT // stacked[0].size)
        chunks = (
            np.tensordot(stacked, weights[i : i + size], axes=(0, 1)) for i in range(0, count, size)
        )
        value = np.concatenate([samples.functional.reduce_samples(x) for x in chunks], axis=-1)
        error = (np.abs(theta) @ samples.norms) * projection.residuals[:, 0] / alpha
        bound = samples.functional.lipschitz_constant * error
        if isinstance(samples.functional, ForceFunctional):  # relative to the vector's length
            return value, bound * np.maximum(np.abs(value), np.finfo(float).tiny) / np.linalg.norm(
                value, axis=0
            )
        return value, np.broadcast_to(bound, value.shape)
