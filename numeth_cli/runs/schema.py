"""The JSON Schema of specs, generated from the studies' Pydantic models."""

from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from numeth_cli.catalogue import load_study
from numeth_cli.formula import Formula
from numeth_cli.spec.base import Block

INCLUDE_SCHEMA = {
    "description": "Specs to merge in, one or a list. This file wins.",
    "type": ["string", "array"],
    "items": {"type": "string"},
}

_NULL = {"type": "null"}


class _SpecSchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = frozenset({"skipped-choice", "non-serializable-default"})  # type: ignore[assignment]

    def encode_default(self, default: Any) -> Any:
        if isinstance(default, Block):
            return {}  # its own keys state their defaults
        return default.text if isinstance(default, Formula) else super().encode_default(default)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_field_schema(self, schema: Any) -> dict[str, Any]:
        return _admit_null(super().model_field_schema(schema))

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        result = super().dict_schema(schema)
        if isinstance(values := result.get("additionalProperties"), dict):
            result["additionalProperties"] = _admit_null(values)
        return result


def _admit_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Any key may be null, which deletes it from an included spec."""
    annotations: dict[str, Any] = {
        key: schema.pop(key) for key in ("default", "description") if key in schema
    }
    options = schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
    return {**annotations, "anyOf": [*(x for x in options if x != _NULL), _NULL]}


def build_json_schema(studies: Sequence[str]) -> dict[str, Any]:
    classes = {study: load_study(study).spec for study in studies}
    references, definitions = models_json_schema(
        [(spec_class, "validation") for spec_class in classes.values()],
        schema_generator=_SpecSchemaGenerator,
    )
    cases = []
    for study, spec_class in classes.items():
        reference = references[spec_class, "validation"]
        definition = definitions["$defs"][reference["$ref"].rpartition("/")[2]]
        definition["properties"]["include"] = INCLUDE_SCHEMA
        if required := definition.pop("required", None):  # an included file may supply them
            definition["anyOf"] = [{"required": required}, {"required": ["include"]}]
        study_condition = {"properties": {"study": {"const": study}}, "required": ["study"]}
        cases.append({"if": study_condition, "then": reference} if len(studies) > 1 else reference)
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "A numeth spec",
        "type": "object",
        "properties": {"study": {"enum": list(studies)}},
        "allOf": cases,
        **definitions,
    }
