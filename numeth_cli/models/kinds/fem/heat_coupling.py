"""`temperature: {fem: ...}`: a heat problem that is solved before each elastic one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from numeth_cli.algorithms.fem.core.spaces import FunctionSpace
from numeth_cli.algorithms.fem.heat.error_estimator import ErrorEstimate
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.arrays import Vector
from numeth_cli.errors import RunError, SpecError
from numeth_cli.formula import parse_formula
from numeth_cli.models.kinds.fem.parametric import ParametricProblem
from numeth_cli.models.kinds.fem.solve import estimate_mesh_error
from numeth_cli.models.kinds.fem.spec.meshers import Mesher, WarningCallback, create_mesher
from numeth_cli.models.kinds.fem.spec.problem import HeatSourceSpec
from numeth_cli.models.kinds.fem.spec.solve import SolveSpec

_KEY = ("temperature", "fem")


class SpecLoader(Protocol):
    def add_warning(self, text: str) -> None: ...

    def load_spec(self, path: Path, spec_class: type[SolveSpec]) -> SolveSpec: ...


@dataclass(frozen=True)
class LoadedHeatSpec:
    spec: SolveSpec
    mesher: Mesher  # pickled with the spec, so that workers do not read the mesh file


@contextmanager
def _attribute_errors(path: Path) -> Iterator[None]:
    """Name the heat spec in its errors, whose keys would otherwise point into the elastic one."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"in {path.name}, {error}", _KEY) from None
    except RunError as error:
        raise RunError(f"in {path.name}, {error}") from None


def load_heat_spec[Spec: SolveSpec](spec: Spec, context: SpecLoader) -> Spec:
    """Read the heat spec that `spec` names, if any, and return `spec`."""
    if isinstance(source := spec.temperature, HeatSourceSpec):
        heat = context.load_spec(source.fem, SolveSpec)
        if heat.is_elastic:
            raise SpecError(f"{source.fem.name} must have physics: heat, not elasticity", _KEY)
        with _attribute_errors(source.fem):
            mesher = create_mesher(heat.mesh, heat.degree, context.add_warning)
        source._problem = LoadedHeatSpec(heat.model_copy(update={"outputs": {}}), mesher)
    return spec


def get_heat_spec(spec: SolveSpec) -> SolveSpec | None:
    source = spec.temperature
    return source._problem.spec if isinstance(source, HeatSourceSpec) else None


def inherit_heat_parameters(spec: SolveSpec) -> SolveSpec:
    """Append the heat spec's other parameters, so that a study's inputs can set them too."""
    if (heat := get_heat_spec(spec)) is None:
        return spec
    others = {name: f for name, f in heat.parameters.items() if name not in spec.parameters}
    return spec.model_copy(update={"parameters": spec.parameters | others})


def refine_spec(spec: SolveSpec, mesher: Mesher, level: int) -> tuple[SolveSpec, Mesher]:
    """Halve the cell size `level` times, in the heat problem too. A negative `level` coarsens."""
    if spec.mesh.refine + level < 0 and (spec.mesh.polygon or spec.mesh.file or spec.adapt):
        raise SpecError("only a grid can be coarsened", "mesh")
    mesher = copy(mesher)  # shares a mesh file's content
    mesher.spec = spec.mesh.model_copy(update={"refine": spec.mesh.refine + level})
    return refine_heat_spec(spec, level).model_copy(update={"mesh": mesher.spec}), mesher


def refine_heat_spec(spec: SolveSpec, level: int) -> SolveSpec:
    """Halve the cell size and the time step of the heat problem only, `level` times."""
    if not isinstance(spec.temperature, HeatSourceSpec):
        return spec
    source = spec.temperature.model_copy()
    heat, mesher = refine_spec(source._problem.spec, source._problem.mesher, level)
    if heat.time:
        step = parse_formula(f"({heat.time.step})*{0.5**level}")
        heat = heat.model_copy(update={"time": heat.time.model_copy(update={"step": step})})
    source._problem = LoadedHeatSpec(heat, mesher)
    return spec.model_copy(update={"temperature": source})


class HeatCoupling:
    """The temperature of an elastic problem. That of a transient is the one at `time.end`."""

    def __init__(
        self,
        spec: SolveSpec,
        dim: int,
        values: Mapping[str, float],
        varying: frozenset[str],
        warn: WarningCallback,
    ) -> None:
        assert isinstance(spec.temperature, HeatSourceSpec)
        self._path, loaded = spec.temperature.fem, spec.temperature._problem
        heat: SolveSpec = loaded.spec
        for name, ours, theirs in (
            ("dimension", dim, loaded.mesher.dim),
            ("`axisymmetric`", spec.axisymmetric, heat.axisymmetric),
        ):
            if ours != theirs:
                message = f"the {name} of {self._path.name} is {theirs}, but {ours} here"
                raise SpecError(message.replace("True", "true").replace("False", "false"), _KEY)
        shared = {k: parse_formula(repr(values[k])) for k in heat.parameters if k in values}
        heat = heat.model_copy(update={"parameters": heat.parameters | shared})
        self._names = [name for name in shared if name in varying]
        with _attribute_errors(self._path):
            self.problem = ParametricProblem(heat, self._names, (), loaded.mesher)
        for text in self.problem.nominal_warnings:
            warn(f"in {self._path.name}, {text}")
        self._last: tuple[dict[str, float], tuple[FunctionSpace, Vector]] | None = None

    def solve_temperature(self, values: Mapping[str, float]) -> tuple[FunctionSpace, Vector]:
        overrides = {name: values[name] for name in self._names}
        if self._last is None or self._last[0] != overrides:
            with _attribute_errors(self._path):
                simulation, solution = self.problem.simulate(overrides, {})
            self._last_state = simulation, solution.state
            self._last = overrides, (simulation.system.space, solution.state.u)
        return self._last[1]

    def estimate_error(self) -> ErrorEstimate | None:
        return estimate_mesh_error(self.problem.spec, *self._last_state)

    @property
    def is_constant(self) -> bool:
        return not self._names

    def get_affine_simulation(self) -> Simulation | None:
        problem, spec = self.problem, self.problem.spec
        is_linear = not (spec.time or spec.adapt or problem.case.problem.is_nonlinear)
        is_fixed = not (problem.is_geometric or problem.has_varying_subdomains)
        return problem.simulation if is_linear and is_fixed else None
