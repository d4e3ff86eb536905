"""The capabilities of each optimization method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

Method = Literal[
    "auto",
    "steepest_descent",
    "conjugate_gradient",
    "newton",
    "bfgs",
    "slsqp",
    "trust_region",
    "nelder_mead",
    "cobyqa",
    "multistart",
    "genetic",
    "differential_evolution",
    "bayesian",
    "response_surface",
]


@dataclass(frozen=True)
class MethodCapabilities:
    bounds: bool = True
    inequalities: bool = True
    equalities: bool = True
    discrete: bool = False
    multi_objective: bool = False
    is_global: bool = False  # Requires finite bounds on every variable.
    max_variables: int = 100_000


@dataclass(frozen=True)
class ProblemRequirements:
    """Each string names one variable or constraint with the property, or is empty."""

    bounded: str
    unbounded: str
    discrete: str
    inequality: str
    equality: str
    objective_count: int
    variable_count: int


class Incompatibility(Enum):
    BOUNDED = auto()
    UNBOUNDED = auto()
    DISCRETE = auto()
    INEQUALITY = auto()
    EQUALITY = auto()
    OBJECTIVE_COUNT = auto()
    VARIABLE_COUNT = auto()


_UNCONSTRAINED = MethodCapabilities(bounds=False, inequalities=False, equalities=False)
_BOUNDS_ONLY = MethodCapabilities(inequalities=False, equalities=False)
_GLOBAL = MethodCapabilities(discrete=True, is_global=True, max_variables=1000)

CAPABILITIES: dict[Method, MethodCapabilities] = {
    "auto": MethodCapabilities(discrete=True, multi_objective=True),
    "steepest_descent": _UNCONSTRAINED,
    "conjugate_gradient": _UNCONSTRAINED,
    "newton": replace(_UNCONSTRAINED, max_variables=1000),
    "bfgs": _BOUNDS_ONLY,
    "slsqp": MethodCapabilities(max_variables=2000),
    "trust_region": MethodCapabilities(max_variables=2000),
    "nelder_mead": replace(_BOUNDS_ONLY, max_variables=200),
    "cobyqa": MethodCapabilities(max_variables=200),
    "multistart": _GLOBAL,
    "genetic": replace(_GLOBAL, multi_objective=True),
    "differential_evolution": _GLOBAL,
    "bayesian": replace(_GLOBAL, multi_objective=True, max_variables=50),
    "response_surface": MethodCapabilities(max_variables=30),
}


def iter_incompatibilities(
    method: Method, requirements: ProblemRequirements
) -> Iterator[Incompatibility]:
    """Yield each requirement that `method` does not support."""
    capabilities = CAPABILITIES[method]
    if requirements.bounded and not capabilities.bounds:
        yield Incompatibility.BOUNDED
    if requirements.unbounded and (capabilities.is_global or requirements.objective_count > 1):
        yield Incompatibility.UNBOUNDED
    if requirements.discrete and not capabilities.discrete:
        yield Incompatibility.DISCRETE
    if requirements.inequality and not capabilities.inequalities:
        yield Incompatibility.INEQUALITY
    elif requirements.equality and not capabilities.equalities:
        yield Incompatibility.EQUALITY
    if requirements.objective_count > 1 and not capabilities.multi_objective:
        yield Incompatibility.OBJECTIVE_COUNT
    if requirements.variable_count > get_max_variables(method, requirements):
        yield Incompatibility.VARIABLE_COUNT


def get_max_variables(method: Method, requirements: ProblemRequirements) -> int:
    r = requirements
    needs_slsqp = r.inequality or r.equality or r.discrete or r.objective_count > 1
    return CAPABILITIES["slsqp" if method == "auto" and needs_slsqp else method].max_variables


def list_compatible_methods(requirements: ProblemRequirements) -> list[Method]:
    return [
        method for method in CAPABILITIES if not any(iter_incompatibilities(method, requirements))
    ]
