"""The spec blocks of heat conduction and elasticity, shared by all finite-element studies."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, model_validator

from numeth_cli.formula import Formula, parse_formula
from numeth_cli.models.kinds.fem.spec.mesh import MeshSpec
from numeth_cli.spec.base import Block, StudySpec, build_validation_error, require_exactly_one
from numeth_cli.spec.fields import (
    Condition,
    Count,
    FormulaField,
    Fraction,
    Identifier,
    Integer,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
)
from numeth_cli.spec.files import InputFile

RESERVED_NAMES = ("x", "y", "z", "t", "u", "pi")
SOLID_COEFFICIENTS = (
    *("youngs_modulus", "poisson_ratio", "density", "body_force", "thermal_expansion"),
    *("temperature", "reference_temperature"),
)
_HEAT_KEYS = ("conductivity", "reaction", "source", "capacity", "time", "nonlinear", "exact")
_BLOCK_KEYS = {
    "heat": {
        "boundaries": ("dirichlet", "neumann", "robin", "radiation"),
        "outputs": ("inflow", "time", "over_time"),
    },
    "elasticity": {
        "boundaries": ("displacement", "traction", "pressure"),
        "outputs": ("force", "mass", "of", "region"),
    },
}
_BY_REGION = "A formula, or formulas by region."
_Matrix = list[list[FormulaField]]


def _select_tensor_type(raw: Any) -> Any:
    if not isinstance(raw, list):
        return FormulaField
    return _Matrix if any(isinstance(row, list) for row in raw) else list[FormulaField]


Tensor = Annotated[
    FormulaField | list[FormulaField] | _Matrix, create_union_schema(_select_tensor_type)
]
Conductivity = Annotated[
    Tensor | dict[Text, Tensor],
    create_union_schema(lambda raw: dict[Text, Tensor] if isinstance(raw, dict) else Tensor),
]
Coefficient = Annotated[
    FormulaField | dict[Text, FormulaField],
    create_union_schema(
        lambda raw: dict[Text, FormulaField] if isinstance(raw, dict) else FormulaField
    ),
]


class ComponentsSpec(Block):
    x: FormulaField | None = Field(None, description="Along x, or the radius.")
    y: FormulaField | None = Field(None, description="Along y.")
    z: FormulaField | None = Field(None, description="Along z.")

    @model_validator(mode="after")
    def _require_component(self) -> Self:
        if not (self.x or self.y or self.z):
            raise ValueError("give at least one of x, y and z")
        return self


class HeatSourceSpec(Block):
    fem: InputFile = Field(description="A heat spec. It receives the parameters of the same name.")
    _problem: Any = PrivateAttr(None)  # its LoadedHeatSpec


def _select_vector_type(raw: Any) -> Any:
    return ComponentsSpec if isinstance(raw, dict) else list[FormulaField]


def _select_body_force_type(raw: Any) -> Any:
    is_by_region = isinstance(raw, dict) and not raw.keys() <= {"x", "y", "z"}
    return dict[Text, SpatialVector] if is_by_region else SpatialVector


def _select_temperature_type(raw: Any) -> Any:
    return HeatSourceSpec if isinstance(raw, dict) and "fem" in raw else Coefficient


SpatialVector = Annotated[
    list[FormulaField] | ComponentsSpec, create_union_schema(_select_vector_type)
]
Displacement = Annotated[
    FormulaField | SpatialVector,
    create_union_schema(
        lambda raw: SpatialVector if isinstance(raw, dict | list) else FormulaField
    ),
]
BodyForce = Annotated[
    SpatialVector | dict[Text, SpatialVector], create_union_schema(_select_body_force_type)
]
Temperature = Annotated[Coefficient | HeatSourceSpec, create_union_schema(_select_temperature_type)]
Quantity = Literal[
    "displacement", "displacement_x", "displacement_y", "displacement_z",
    "stress_xx", "stress_yy", "stress_zz", "stress_xy", "stress_yz", "stress_xz", "stress_hoop",
    "von_mises", "tresca", "principal_1", "principal_2", "principal_3", "temperature",
]  # fmt: skip


class RobinSpec(Block):
    h: FormulaField = Field(description="The heat-transfer coefficient.")
    ambient: FormulaField = Field(description="The value of u in the surroundings.")


class RadiationSpec(Block):
    emissivity: FormulaField = Field(description="From 0 to 1.")
    ambient: FormulaField = Field(description="The temperature of the surroundings.")
    absolute_zero: Number = Field(
        0.0, description="In the units of u: -273.15 for degrees Celsius."
    )
    stefan_boltzmann: Positive = Field(5.670374419e-8, description="σ, by default in W/(m² K⁴).")


class BoundarySpec(Block):
    where: Condition | None = Field(
        None, description="Gives this name to the outer facets whose midpoints satisfy it."
    )
    dirichlet: FormulaField | None = Field(None, description="The value of u.")
    neumann: FormulaField | None = Field(None, description="k du/dn; positive when heat enters.")
    robin: RobinSpec | None = Field(None, description="Convection: k du/dn = h (ambient - u).")
    radiation: RadiationSpec | None = Field(
        None, description="k du/dn = emissivity σ (ambient⁴ - u⁴). It adds to neumann and robin."
    )
    displacement: Displacement | None = Field(
        None, description="Elasticity: one value for all components, or a map such as `{x: 0}`."
    )
    traction: SpatialVector | None = Field(None, description="Elasticity: force per unit area.")
    pressure: FormulaField | None = Field(
        None, description="Elasticity: positive when it pushes inwards. It adds to traction."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        if isinstance(self.displacement, Formula | list):
            reason = "cannot be combined with a displacement of every component"
            return dict.fromkeys(("traction", "pressure"), reason)
        natural = ("neumann", "robin", "radiation")
        return dict.fromkeys(natural, "cannot be combined with dirichlet") if self.dirichlet else {}

    @property
    def has_condition(self) -> bool:
        return any(value is not None for key, value in self if key != "where")

    @property
    def is_essential(self) -> bool:
        return bool(self.dirichlet or self.displacement)


class OutputSpec(Block):
    point: OneOrMore[FormulaField] | None = Field(None, description="u at these coordinates.")
    min: Text | None = Field(None, description="The least nodal value of a region or boundary.")
    max: Text | None = Field(None, description="The greatest. `domain` is the whole mesh.")
    mean: Text | None = Field(None, description="The mean of u over a region or boundary.")
    integral: Text | None = Field(None, description="The integral of u over one.")
    inflow: Text | None = Field(None, description="The heat that enters through a boundary.")
    force: Text | None = Field(
        None, description="Elasticity: the vector that a boundary's support exerts on the body."
    )
    mass: Text | None = Field(None, description="Elasticity: the mass of a region or `domain`.")
    of: Quantity | None = Field(
        None, description="Elasticity: the quantity to read, in place of u."
    )
    region: Text | None = Field(
        None,
        description="Elasticity: the side on which to read a point or boundary of an interface.",
    )
    time: OneOrMore[FormulaField] | None = Field(
        None, description="When to read it, if not at the end. Several times give a vector."
    )
    over_time: Literal["min", "max"] | None = Field(
        None, description="Its least or greatest value over all steps."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        if self.force or self.mass:
            return dict.fromkeys(("of", "region"), "cannot be combined with force or mass")
        return {"over_time": "cannot be combined with time"} if self.time else {}

    @model_validator(mode="after")
    def _validate_single_kind(self) -> Self:
        require_exactly_one(
            self, "point", "min", "max", "mean", "integral", "inflow", "force", "mass"
        )
        return self


class TimeSpec(Block):
    end: FormulaField = Field(description="The run goes from t = 0 to here.")
    step: FormulaField = Field(
        description="The longest step. Error control halves it where needed."
    )
    initial: FormulaField = Field(description="u at t = 0.")
    scheme: Literal["tr_bdf2", "backward_euler"] = Field(
        "tr_bdf2", description="Of second or of first order. Both are L-stable."
    )


class NonlinearSpec(Block):
    initial: FormulaField | None = Field(
        None, description="A steady problem's first guess. The default comes from the boundaries."
    )
    tolerance: Fraction = Field(1e-9, description="On the error left in u, relative to its size.")
    max_iterations: Count = Field(50, le=10_000, description="Of Newton's method, in each solve.")


class EquationSpec(StudySpec):
    parameters: dict[Identifier, FormulaField] = Field(
        {}, description="Named numbers for any formula, each of which may use those before it."
    )
    mesh: MeshSpec = Field(description="The body and its cells.")
    regions: dict[Text, Condition] = Field(
        {}, description="Names for the cells whose midpoints satisfy a formula."
    )
    conductivity: Conductivity = Field(
        parse_formula("1"),
        description="A formula, a list along the axes or a symmetric matrix; or those by region.",
    )
    reaction: Coefficient | None = Field(None, description="A formula, or formulas by region.")
    source: Coefficient | None = Field(None, description="A formula, or formulas by region.")
    boundaries: dict[Text, BoundarySpec] = Field(
        {}, description="Conditions by name. `all` yields to the others; the rest is insulated."
    )
    outputs: dict[Identifier, OutputSpec] = Field({}, description="What to read from the solution.")
    exact: FormulaField | None = Field(None, description="A known solution, to measure errors by.")

    @model_validator(mode="after")
    def _reject_reserved_names(self) -> Self:
        if reserved_names := [name for name in self.parameters if name in RESERVED_NAMES]:
            raise build_validation_error(
                (("parameters", name), f"{name} is a reserved name; rename it")
                for name in reserved_names
            )
        return self

    @property
    def is_elastic(self) -> bool:
        return getattr(self, "physics", None) == "elasticity"

    @model_validator(mode="after")
    def _reject_other_physics(self) -> Self:
        other = "heat" if self.is_elastic else "elasticity"
        errors = [
            ((group, name, key), f"does not apply: it needs physics: {other}")
            for group, keys in _BLOCK_KEYS[other].items()
            for name, block in getattr(self, group).items()
            for key in keys
            if getattr(block, key) is not None
        ]
        if errors:
            raise build_validation_error(errors)
        return self


class ProblemSpec(EquationSpec):
    physics: Literal["heat", "elasticity"] = Field("heat", description="The equation to solve.")
    degree: Integer = Field(
        1,
        ge=1,
        le=2,
        description="1 for linear elements, 2 for quadratic, as elasticity defaults to.",
    )
    axisymmetric: bool = Field(
        False,
        description="A body of revolution: x is the radius and y the axis. Totals are over the "
        "full revolution.",
    )
    quadrature_points: Count | None = Field(
        None,
        le=12,
        description="Gauss points along each direction of a cell. The default rule is exact for "
        "the mass matrix.",
    )
    capacity: Coefficient = Field(
        parse_formula("1"), description="A formula, or formulas by region."
    )
    time: TimeSpec | None = Field(None, description="Makes the problem transient.")
    nonlinear: NonlinearSpec = Field(
        NonlinearSpec.model_construct(), description="Newton's method, where anything depends on u."
    )
    solver: Literal["auto", "direct", "iterative"] = Field(
        "auto", description="Overrides the choice between factorisation and multigrid."
    )
    plane: Literal["stress", "strain"] | None = Field(
        None, description="A thin plate or a long prism, per unit thickness. For 2D elasticity."
    )
    youngs_modulus: Coefficient | None = Field(None, description=_BY_REGION)
    poisson_ratio: Coefficient | None = Field(None, description=_BY_REGION)
    density: Coefficient | None = Field(None, description=f"For `modes` and `mass`. {_BY_REGION}")
    body_force: BodyForce | None = Field(
        None, description="Force per unit volume: a formula for each axis, or those by region."
    )
    thermal_expansion: Coefficient | None = Field(
        None, description=f"The secant coefficient of linear expansion. {_BY_REGION}"
    )
    temperature: Temperature | None = Field(
        None,
        description="A formula, formulas by region, or `{fem: FILE}`. Properties read it as u.",
    )
    reference_temperature: Coefficient | None = Field(
        None, description=f"The temperature without thermal strain. {_BY_REGION}"
    )
    remove_rigid_motion: bool = Field(
        False, description="Solve a body that lacks supports, if its loads are in equilibrium."
    )
    modes: Count | None = Field(
        None, le=500, description="How many natural frequencies to find, as `outputs.frequencies`."
    )

    @model_validator(mode="before")
    @classmethod
    def _set_default_degree(cls, raw: Any) -> Any:
        is_elastic = isinstance(raw, dict) and raw.get("physics") == "elasticity"
        return {"degree": 2} | raw if is_elastic else raw

    def get_inapplicable_keys(self) -> dict[str, str]:
        if self.is_elastic:
            reasons = dict.fromkeys(_HEAT_KEYS, "needs physics: heat")
            reasons |= {"remove_rigid_motion": "conflicts with modes"} if self.modes else {}
            return reasons | ({"plane": "conflicts with axisymmetric"} if self.axisymmetric else {})
        reasons = dict.fromkeys(
            ("plane", "modes", "remove_rigid_motion", *SOLID_COEFFICIENTS),
            "needs physics: elasticity",
        )
        reasons |= {} if self.time else {"capacity": "needs a time block"}
        physics = [self.conductivity, self.reaction, self.source, self.capacity, self.boundaries]
        has_radiation = any(b.radiation for b in self.boundaries.values())
        if not (has_radiation or "u" in collect_variable_names(physics)):
            reasons["nonlinear"] = "needs radiation or a coefficient that depends on u"
        return reasons

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (self.quadrature_points or self.degree) < self.degree:
            message = "one point makes the stiffness matrix of `degree` 2 singular; use 2 or more"
            raise build_validation_error([("quadrature_points", message)])
        if self.time and self.nonlinear.initial:
            message = "does not apply: a transient starts from time.initial; remove it"
            raise build_validation_error([("nonlinear.initial", message)])
        return self


def iter_formulas(
    value: Any, key: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Formula]]:
    """Yield every formula under `value`, with its key."""
    if isinstance(value, Formula):
        yield key, value
    elif isinstance(value, BaseModel | dict | list):
        for step, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from iter_formulas(item, (*key, str(step)))


def collect_variable_names(value: Any) -> frozenset[str]:
    return frozenset().union(*(formula.names for _, formula in iter_formulas(value)))
