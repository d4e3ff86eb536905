"""The key `transform`, and options that may differ between responses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import GenericAlias
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from numeth_cli.algorithms.probability.estimate import Estimate
from numeth_cli.algorithms.regression.box_cox import MAX_POWER, BoxCox, estimate_power
from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.results import format_interval, format_value
from numeth_cli.spec.fields import Number, Text, create_union_schema

_MIN_HINT_RATIO = 3  # Over a smaller ratio of responses, every power is nearly linear.
_HINT_CONFIDENCE = 0.99
_MAX_HINT_ROWS = 2000

_Name = Literal["none", "log", "box_cox"]
_Power = Annotated[Number, Field(ge=-MAX_POWER, le=MAX_POWER)]
_Choice = Annotated[
    _Name | _Power, create_union_schema(lambda raw: _Name if str(raw)[:1].isalpha() else _Power)
]


def create_per_response_schema(member: Any) -> Any:
    """Annotate `member | dict[Text, member]`: one value for all responses, or one for each."""
    mapping = GenericAlias(dict, (Text, member))
    return create_union_schema(lambda raw: mapping if isinstance(raw, dict) else member)


TransformField = Annotated[
    _Choice | dict[Text, _Choice],
    create_per_response_schema(_Choice),
    Field(
        description="`log`, `box_cox` for the best power, or a given power; or these by response."
    ),
]


def get_response_option(option: Any, name: str | None, default: Any) -> Any:
    return option.get(name, default) if isinstance(option, dict) else option


def require_known_responses(spec: object, keys: Collection[str], names: Collection[str]) -> None:
    for key in keys:
        option = getattr(spec, key)
        for name in option if isinstance(option, dict) else ():
            if name not in names:
                message = f"{name!r} is not a response; {suggest_choices(name, names)}"
                raise SpecError(message, (key, name))


@dataclass(frozen=True)
class TransformedResponse:
    name: str
    values: Vector
    transform: BoxCox | None = None
    power_estimate: Estimate | None = None

    @property
    def label(self) -> str:
        if self.transform is None:
            return self.name
        return f"{'box_cox' if self.transform.power else 'log'}({self.name})"

    def get_result_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"transform": self.transform} if self.transform else {}
        return fields | (
            {"box_cox": {"lambda": self.power_estimate}} if self.power_estimate else {}
        )

    def describe_transform(self) -> list[str]:
        if not self.transform or not self.transform.power:
            return []
        scale, estimate = self.transform.scale, self.power_estimate
        base = self.name if scale == 1 else f"({self.name}/{scale:g})"
        power = format_value(estimate or self.transform.power)
        interval = f" ({format_interval(estimate)})" if estimate else ""
        return [f"{self.label} is ({base}^λ − 1)/λ, with λ = {power}{interval}."]


def require_transformable(choice: str | float, name: str, y: Vector, rows: Indices) -> None:
    allows_zero = not isinstance(choice, str) and choice > 0
    if choice != "none" and (is_invalid := (y < 0) | ((y == 0) & (not allows_zero))).any():
        i = int(is_invalid.argmax())
        raise SpecError(
            f"{choice} needs positive values, and {name} is {y[i]:g} in row {rows[i]}: "
            "add a constant to the response, or use the power 0.5 for counts with zeros",
            "transform",
        )


def transform_response(
    choice: str | float,
    name: str,
    y: Vector,
    rows: Indices,
    build_columns: Callable[[], Matrix],
    confidence: float,
) -> TransformedResponse:
    """`build_columns` returns the linear model (p, n), for which `box_cox` estimates the power."""
    if choice == "none":
        return TransformedResponse(name, y)
    require_transformable(choice, name, y, rows)
    power, estimate = 0.0 if isinstance(choice, str) else choice, None
    if choice == "box_cox":
        if (estimate := estimate_power(build_columns(), y, confidence)) is None:
            message = f"box_cox needs 2 residual degrees of freedom for {name}"
            raise SpecError(f"{message}: fit fewer terms, or use `log`", "transform")
        power = estimate.value
    transform = BoxCox.from_values(power, y)
    return TransformedResponse(name, transform(y), transform, estimate)


def suggest_transform(name: str, y: Vector, build_columns: Callable[[], Matrix]) -> str | None:
    """Return a hint if the Box-Cox interval of the untransformed `y` excludes the power 1."""
    if len(y) > _MAX_HINT_ROWS or not 0 < _MIN_HINT_RATIO * np.min(y) < np.max(y):
        return None
    estimate = estimate_power(build_columns(), y, _HINT_CONFIDENCE)
    if estimate is None or estimate.low - 0.01 <= 1 <= estimate.high + 0.01:
        return None
    choice = "log" if estimate.low - 0.01 <= 0 <= estimate.high + 0.01 else "box_cox"
    return (
        f"The data call for a transform of {name}: its Box-Cox power is {format_value(estimate)}, "
        f"not 1. Try `transform: {choice}`."
    )
