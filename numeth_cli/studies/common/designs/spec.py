"""The `design:` block: one class for each method, so that a key of another method is an error."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from numeth_cli.errors import suggest_choices
from numeth_cli.spec.base import Block, build_validation_error
from numeth_cli.spec.fields import (
    Condition,
    Count,
    Integer,
    Natural,
    Number,
    OneOrMore,
    Positive,
    Text,
    create_union_schema,
    describe_value,
)
from numeth_cli.spec.files import InputFile


class _Design(Block):
    center_points: Natural = Field(0, description="Runs added with every range at its middle.")
    replicates: Count = Field(1, description="How many times the whole design is run.")
    blocks: Count = Field(
        1, description="Groups of runs (days, batches) to divide the design into."
    )


class Randomized(_Design):
    randomize: bool = Field(True, description="Shuffle the run order, within each block.")
    hard_to_change: OneOrMore[Text] = Field(
        [], description="Factors that are set once for each whole plot, which makes a split plot."
    )
    whole_plots: Count | None = Field(
        None, description="With `hard_to_change`: how many whole plots one replicate has."
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {} if self.hard_to_change else {"whole_plots": "needs `hard_to_change`"}


class _Ordered(_Design):
    randomize: bool = Field(False, description="Shuffle the run order, within each block.")


class Augmenting(Randomized):
    extend: InputFile | None = Field(None, description="A table of earlier runs to add to.")
    new_block: bool = Field(True, description="With `extend`: put the added runs in a new block.")

    def get_inapplicable_keys(self) -> dict[str, str]:
        reasons = {} if self.extend else {"new_block": "needs `extend`"}
        return super().get_inapplicable_keys() | reasons


class SpaceFilling(_Ordered):
    runs: Count = Field(description="The number of points; with `extend`, of those to add.")
    extend: InputFile | None = Field(None, description="A table of earlier runs to add to.")


class PointSequence(SpaceFilling):
    """Independent random points, or a scrambled low-discrepancy sequence."""

    method: Literal["random", "sobol", "halton"] = Field(description="The kind of design.")


class LatinHypercube(SpaceFilling):
    """One run in each equiprobable stratum of every input."""

    method: Literal["lhs"] = Field(description="The kind of design.")
    criterion: Literal["maximin", "discrepancy", "none"] | None = Field(
        None,
        description="What to optimise: the minimum distance, the discrepancy, or nothing. By "
        "default `maximin`, but `discrepancy` in two factors.",
    )
    effort: Number = Field(1, gt=0, le=100, description="Scales the number of annealing steps.")


_LevelCount = Annotated[Integer, Field(ge=2, le=10_000)]
_Counts = dict[str, _LevelCount]
Levels = Annotated[
    _LevelCount | _Counts,
    create_union_schema(lambda raw: _Counts if isinstance(raw, dict) else _LevelCount),
]
_AlphaRule = Literal["rotatable", "orthogonal", "orthogonal_blocks"]
Alpha = Annotated[
    _AlphaRule | Positive,
    create_union_schema(
        lambda raw: _AlphaRule if str(raw).replace("_", "").isalpha() else Positive
    ),
]
_LEVELS = "How many evenly spaced settings a range takes: one count, or one for each input."
_BASELINE = "The first run. Otherwise an input's `start`, or its "


class ParameterStudy(_Ordered):
    """Each factor through its levels, with the others at the baseline."""

    method: Literal["parameter_study"] = Field(description="The kind of design.")
    levels: Levels = Field(5, description=_LEVELS)
    baseline: dict[str, float | str] = Field({}, description=_BASELINE + "middle, or first label.")


class OneAtATime(_Ordered):
    """A path on which each run changes one factor of the run before."""

    method: Literal["one_at_a_time"] = Field(description="The kind of design.")
    levels: Levels = Field(2, description=_LEVELS)
    baseline: dict[str, float | str] = Field({}, description=_BASELINE + "first level.")


class FullFactorial(Randomized):
    """Every combination of levels."""

    method: Literal["full_factorial"] = Field(description="The kind of design.")
    levels: Levels = Field(2, description=_LEVELS)


class FractionalFactorial(Randomized):
    """A regular two-level fraction, of minimum aberration unless its generators are given."""

    method: Literal["fractional_factorial"] = Field(description="The kind of design.")
    runs: Count | None = Field(None, description="The size of the fraction, a power of two.")
    resolution: Integer | None = Field(None, ge=3, le=13, description="The minimum resolution.")
    generators: dict[str, str] | None = Field(
        None, description="Each added factor as a product of base factors: `{E: A*B*C, F: -B*C*D}`."
    )


class PlackettBurman(Randomized):
    """Main effects of two-level factors in a multiple of four runs."""

    method: Literal["plackett_burman"] = Field(description="The kind of design.")
    runs: Count | None = Field(None, description="A multiple of four; by default the smallest.")


class OrthogonalArray(Randomized):
    """Every pair of factors takes each pair of levels equally often."""

    method: Literal["orthogonal_array"] = Field(description="The kind of design.")
    levels: Levels = Field(2, description=_LEVELS)
    runs: Count | None = Field(None, description="The size of the array; by default the smallest.")


class CentralComposite(Randomized):
    """A two-level cube, axial points and centre points, for a quadratic."""

    method: Literal["central_composite"] = Field(description="The kind of design.")
    type: Literal["inscribed", "circumscribed", "face_centered"] = Field(
        "inscribed",
        description="`inscribed` stays within the bounds; `circumscribed` puts the cube on them "
        "and the axial points beyond; `face_centered` puts both on them.",
    )
    alpha: Alpha | None = Field(
        None,
        description="The axial distance, in half-widths of the cube. By default `rotatable`, "
        "or `orthogonal_blocks` when cube and axial points are run in separate blocks.",
    )
    cube: Literal["fraction", "full"] = Field(
        "fraction", description="The smallest fraction of resolution V, or every corner."
    )
    center_points: Natural = Field(4, description="Runs with every range at its middle.")


class BoxBehnken(Randomized):
    """Three levels for a quadratic, with no run at a corner."""

    method: Literal["box_behnken"] = Field(description="The kind of design.")
    center_points: Natural = Field(3, description="Runs with every range at its middle.")


class DefinitiveScreening(Randomized):
    """Main effects, clear of all second-order terms, in about two runs for each factor."""

    method: Literal["definitive_screening"] = Field(description="The kind of design.")
    extra_runs: Integer = Field(
        0, ge=0, le=100, multiple_of=4, description="Further runs, in fours, to estimate the error."
    )


class DOptimal(Augmenting):
    """The runs that determine a given polynomial best, within any constraints."""

    method: Literal["d_optimal"] = Field(description="The kind of design.")
    runs: Count | None = Field(
        None, description="By default five more than are needed. With `extend`, those to add."
    )
    degree: Integer | None = Field(None, ge=1, le=10, description="2, unless `terms` are given.")
    terms: OneOrMore[Text] | None = Field(
        None, description="The polynomial's terms: `[a, b, a*b, a^2]`."
    )
    constraints: OneOrMore[Condition] = Field(
        [], description="Inequalities that every run must meet: `[a + b <= 1]`."
    )


class Foldover(Augmenting):
    """The mirror image of earlier runs, which frees main effects from two-factor interactions."""

    method: Literal["foldover"] = Field(description="The kind of design.")
    extend: InputFile = Field(description="The table of runs to mirror.")
    factors: OneOrMore[Text] | None = Field(None, description="Those to reverse; by default all.")


class Axial(Augmenting):
    """The axial points that turn an earlier two-level design into a composite one."""

    method: Literal["axial"] = Field(description="The kind of design.")
    extend: InputFile = Field(description="The table of the cube's runs.")
    factors: OneOrMore[Text] | None = Field(
        None, description="Those that get axial points; by default every range."
    )
    alpha: Alpha | None = Field(
        None,
        description="The axial distance, in half-widths of the cube. By default "
        "`orthogonal_blocks`, cut to the inputs' bounds.",
    )
    center_points: Natural = Field(3, description="Runs added at the centre of the cube.")


class SimplexLattice(Randomized):
    """Every blend whose shares are multiples of 1/`degree`."""

    method: Literal["simplex_lattice"] = Field(description="The kind of design.")
    degree: Integer = Field(2, ge=1, le=100, description="That of the Scheffé polynomial.")
    check_blends: bool = Field(False, description="Add the centroid and the axial blends.")


class SimplexCentroid(Randomized):
    """The equal blend of each subset of the components."""

    method: Literal["simplex_centroid"] = Field(description="The kind of design.")
    check_blends: bool = Field(False, description="Add the axial blends.")


class TableDesign(_Ordered):
    """The rows of a table, as they stand."""

    method: Literal["table"] = Field(description="The kind of design.")
    data: InputFile = Field(description="A table with a column for each input that varies.")


_AnyDesign = (
    PointSequence
    | LatinHypercube
    | ParameterStudy
    | OneAtATime
    | FullFactorial
    | FractionalFactorial
    | PlackettBurman
    | OrthogonalArray
    | CentralComposite
    | BoxBehnken
    | DefinitiveScreening
    | DOptimal
    | Foldover
    | Axial
    | SimplexLattice
    | SimplexCentroid
    | TableDesign
)
METHODS = {
    method: member
    for member in get_args(_AnyDesign)
    for method in get_args(member.model_fields["method"].annotation)
}


def _select_design_class(raw: Any) -> Any:
    if isinstance(raw, _Design):
        return type(raw)
    if not isinstance(raw, dict):
        raise ValueError(
            f"expected a mapping, such as {{method: lhs, runs: 50}}, not {describe_value(raw)}"
        )
    method = str(raw.get("method", ""))
    if method not in METHODS:
        message = f"{method!r} is not a choice" if method else "is missing"
        raise build_validation_error([("method", f"{message}; {suggest_choices(method, METHODS)}")])
    return METHODS[method]


DesignSpec = Annotated[_AnyDesign, create_union_schema(_select_design_class)]
