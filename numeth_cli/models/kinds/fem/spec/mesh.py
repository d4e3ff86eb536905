"""The `mesh` block."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from numeth_cli.formula import parse_formula
from numeth_cli.spec.base import Block, build_validation_error, require_exactly_one
from numeth_cli.spec.fields import (
    Count,
    FormulaField,
    Natural,
    OneOrMore,
    Text,
    create_union_schema,
)
from numeth_cli.spec.files import InputFile
from numeth_cli.text_format import pluralize

_ONE = parse_formula("1")
Breakpoints = Annotated[list[FormulaField], Field(min_length=2)]
Point = Annotated[list[FormulaField], Field(min_length=2, max_length=2)]
PerSegment = OneOrMore[FormulaField]
PerAxis = OneOrMore[PerSegment]


class IntervalSpec(Block):
    dim: ClassVar[int] = 1
    x: Breakpoints = Field(description="The two ends, with any breakpoints between them.")
    cells: PerAxis | None = Field(
        None,
        description="Cells along each axis: one count for every segment, or a list with a count "
        "for each.",
    )
    grading: PerAxis | None = Field(
        None, description="Laid out like `cells`: a segment's last cell over its first."
    )

    def get_segment_values(self, key: str, axis: int) -> list[FormulaField]:
        values = getattr(self, key) or [[_ONE]]
        if self.dim == 1:
            values = [[item for part in values for item in part]]
        axis_values = values[axis if len(values) > 1 else 0]
        segment_count = len(getattr(self, "xyz"[axis])) - 1
        return axis_values * segment_count if len(axis_values) == 1 else axis_values

    @model_validator(mode="after")
    def _validate_segment_counts(self) -> Self:
        for key in ("cells", "grading"):
            if self.dim > 1 and len(getattr(self, key) or [0]) not in (1, self.dim):
                message = f"give one value, or one for each of the {self.dim} axes"
                raise build_validation_error([(key, message)])
            for axis, name in enumerate("xyz"[: self.dim]):
                count = len(self.get_segment_values(key, axis))
                if count != (expected := len(getattr(self, name)) - 1):
                    message = f"{name} has {pluralize(expected, 'segment')} but {count} values"
                    raise build_validation_error([(key, f"{message}; give one for each")])
        return self


class RectangleSpec(IntervalSpec):
    dim: ClassVar[int] = 2
    y: Breakpoints = Field(description="Likewise along y.")


class BoxSpec(RectangleSpec):
    dim: ClassVar[int] = 3
    z: Breakpoints = Field(description="Likewise along z.")


class CircleSpec(Block):
    center: Point = Field(description="Its x and y.")
    radius: FormulaField = Field(description="Its radius.")


class OutlineSpec(Block):
    points: Annotated[list[Point], Field(min_length=3)] | None = Field(
        None, description="The corners in order, either way round."
    )
    circle: CircleSpec | None = Field(None, description="A circle, instead of `points`.")
    smooth: bool = Field(False, description="Join the points by a smooth curve.")
    edges: Annotated[
        Text | list[Text | None] | dict[Text, OneOrMore[Natural]] | None,
        create_union_schema(lambda raw: _select_edges_type(raw)),
    ] = Field(
        None,
        description="Boundary names: one for the whole outline, a list with one for each edge, or "
        "a map from a name to edge numbers. Edge 0 runs from the first point to the second.",
    )

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {"smooth": "needs points"} if self.circle else {}

    @model_validator(mode="after")
    def _validate_single_shape(self) -> Self:
        require_exactly_one(self, "points", "circle")
        if self.circle and not isinstance(self.edges, str | None):
            raise build_validation_error([("edges", "a circle takes a single name")])
        return self


def _select_edges_type(raw: Any) -> Any:
    if isinstance(raw, dict):
        return dict[Text, OneOrMore[Natural]]
    return list[Text | None] if isinstance(raw, list) else Text | None


Outline = Annotated[
    OutlineSpec, BeforeValidator(lambda raw: {"points": raw} if isinstance(raw, list) else raw)
]


class LayerSpec(Block):
    covers: OneOrMore[Text] = Field(
        description="The boundaries that it covers, and then takes over."
    )
    thickness: FormulaField = Field(description="Added outside the body. May vary with x and y.")
    cells: Count = Field(2, le=1000, description="Cells through the thickness.")


class PolygonSpec(OutlineSpec):
    size: FormulaField = Field(description="The length of a typical edge of the mesh.")
    holes: list[Outline] = Field([], description="Outlines, or just lists of points, to cut out.")
    inclusions: dict[Text, Outline] = Field(
        {}, description="Regions inside the body, by name, that the mesh conforms to."
    )
    layers: dict[Text, LayerSpec] = Field(
        {}, description="Coatings, innermost first. Each is a region; `NAME_base` is under it."
    )
    region: Text = Field("body", description="The name of what is no inclusion or layer.")


class MeshSpec(Block):
    interval: IntervalSpec | None = Field(None, description="A line, with ends left and right.")
    rectangle: RectangleSpec | None = Field(None, description="It also has bottom and top.")
    box: BoxSpec | None = Field(None, description="It also has back and front.")
    polygon: PolygonSpec | None = Field(None, description="A plane body with holes and coatings.")
    file: InputFile | None = Field(None, description="A Gmsh, Abaqus, VTK or other mesh file.")
    scale: FormulaField = Field(_ONE, description="Multiplies a file's coordinates.")
    refine: Natural = Field(0, le=20, description="How many times to halve every cell.")

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {} if self.file else {"scale": "needs a mesh file"}

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        require_exactly_one(self, "interval", "rectangle", "box", "polygon", "file")
        return self
