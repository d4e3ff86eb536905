"""Annotated field types for spec values."""

import unicodedata
from collections.abc import Callable, Mapping
from math import isfinite
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import core_schema

from numeth_cli.formula import Formula, parse_formula
from numeth_cli.names import strip_index

T = TypeVar("T")
NUMBER_OR_FORMULA = WithJsonSchema({"type": ["number", "string"]})


def create_converter_schema(convert: Callable[[Any], Any], to_plain: Callable[[Any], Any]) -> Any:
    """Annotates any class as a field: `convert` raises ValueError, `to_plain` gives YAML back."""
    return GetPydanticSchema(
        lambda _type, _handler: core_schema.no_info_plain_validator_function(
            convert,
            serialization=core_schema.plain_serializer_function_ser_schema(to_plain),
            json_schema_input_schema=core_schema.str_schema(),
        )
    )


def create_union_schema(select_member: Callable[[Any], Any]) -> Any:
    """Annotate a union so that only `select_member(raw)` is validated and reported in errors."""
    adapters: dict[Any, TypeAdapter[Any]] = {}

    def validate_member(raw: Any, _handler: Any, info: ValidationInfo) -> Any:
        member = select_member(raw)
        if member not in adapters:
            adapters[member] = TypeAdapter(member)
        return adapters[member].validate_python(raw, context=info.context)

    return GetPydanticSchema(
        lambda union, handler: core_schema.with_info_wrap_validator_function(
            validate_member, handler(union)
        )
    )


def to_number(raw: Any) -> float:
    if isinstance(raw, str):
        return parse_formula(raw).evaluate_constant()
    if isinstance(raw, bool) or not isinstance(raw, int | float):
        raise ValueError(f"expected a number, not {describe_value(raw)}")
    if abs(raw) > 1e308 or not isfinite(raw):
        raise ValueError(f"expected a finite number, not {describe_value(raw)}")
    return float(raw)


def to_integer(raw: Any) -> int:
    if type(raw) is int:
        return raw
    number = to_number(raw)
    if not number.is_integer():
        raise ValueError(f"expected an integer, not {raw}")
    return int(number)


def to_formula(raw: Any, functions: Mapping[str, int] | None = None) -> Formula:
    if isinstance(raw, Formula):
        return raw
    if isinstance(raw, bool) or not isinstance(raw, str | int | float):
        raise ValueError(f"expected a formula, not {describe_value(raw)}")
    return parse_formula(str(raw), functions)


def formula_to_plain(formula: Formula) -> str:
    return formula.text


def _to_condition(raw: Any) -> Formula:
    formula = to_formula(raw)
    if not formula.is_condition:
        raise ValueError(f"expected a condition, such as {formula.text} > 0")
    return formula


def _to_text(raw: Any) -> Any:
    return str(raw) if isinstance(raw, str) or type(raw) in (int, float) else raw


def _validate_name(name: str) -> str:
    if "`" in name:
        raise ValueError(f"{name!r} cannot be a name: write backticks only inside formulas")
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} cannot be a name: use printable text without outer spaces")
    if strip_index(name) != name:
        raise ValueError(f"{name!r} cannot be a name: a trailing [index] denotes a vector element")
    return unicodedata.normalize("NFC", name)  # As formulas and tables spell it.


def describe_value(raw: Any) -> str:
    """Return a short description of an invalid value, for an error message."""
    if isinstance(raw, Mapping | list):
        return "a list" if isinstance(raw, list) else "a mapping"
    if raw is None or isinstance(raw, bool):
        return {None: "an empty value", True: "true", False: "false"}[raw]
    return repr(str(raw)[:60]) if isinstance(raw, str) else str(raw)[:60]


def ensure_list(raw: Any) -> Any:
    return raw if isinstance(raw, list | tuple) else [raw]


Number = Annotated[float, BeforeValidator(to_number), NUMBER_OR_FORMULA]
Positive = Annotated[float, Field(gt=0), BeforeValidator(to_number), NUMBER_OR_FORMULA]
Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(to_number), NUMBER_OR_FORMULA]
Integer = Annotated[int, BeforeValidator(to_integer), NUMBER_OR_FORMULA]
Natural = Annotated[int, Field(ge=0, le=10**18), BeforeValidator(to_integer), NUMBER_OR_FORMULA]
Count = Annotated[int, Field(ge=1, le=10**18), BeforeValidator(to_integer), NUMBER_OR_FORMULA]
# Text that YAML may have read as a number, such as a column named 2020.
Text = Annotated[str, BeforeValidator(_to_text)]
Identifier = Annotated[str, AfterValidator(_validate_name)]
FormulaField = Annotated[
    Formula, create_converter_schema(to_formula, formula_to_plain), NUMBER_OR_FORMULA
]
Condition = Annotated[
    Formula,
    create_converter_schema(_to_condition, formula_to_plain),
    WithJsonSchema({"type": "string"}),
]
# A list, where one item may be written without brackets.
OneOrMore = Annotated[
    list[T],
    BeforeValidator(ensure_list),
    GetPydanticSchema(get_pydantic_json_schema=lambda s, h: _build_item_or_list_schema(h(s))),
]
Confidence = Annotated[Fraction, Field(description="The confidence of every interval.")]


def _build_item_or_list_schema(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, schema.get("items", {})]}
