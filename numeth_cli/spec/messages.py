"""Pydantic validation errors as messages about the spec."""

import re
from collections.abc import Mapping
from typing import Any

from numeth_cli.errors import suggest_choices
from numeth_cli.spec.fields import describe_value

TYPE_DESCRIPTIONS = {
    "dict": "a mapping (key: value)",
    "model": "a mapping (key: value)",
    "model_attributes": "a mapping (key: value)",
    "list": "a list, such as [a, b]",
    "tuple": "a list, such as [a, b]",
    "string": "text",
    "bool": "true or false",
    "int": "an integer",
    "float": "a number",
}
BOUND_DESCRIPTIONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def format_validation_error(details: Mapping[str, Any]) -> str:
    kind, raw, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "missing":
        return "is missing; add it"
    if kind in ("value_error", "assertion_error"):
        return str(context["error"])
    if kind in ("literal_error", "union_tag_invalid"):
        expected = context.get("expected") or context["expected_tags"]
        choices = [quoted or bare for quoted, bare in re.findall(r"'([^']*)'|(\d+)", expected)]
        actual = context.get("tag", raw)
        return f"{describe_value(actual)} is not a choice; {suggest_choices(str(actual), choices)}"
    if kind == "union_tag_not_found":
        return f"needs the key {context['discriminator']}; add it"
    if kind in ("too_short", "too_long"):
        bound = "at least" if kind == "too_short" else "at most"
        count = context.get("min_length", context.get("max_length"))
        return f"needs {bound} {count} item{'s' * (count != 1)}"
    if bounds := [
        f"{text} {context[key]:g}" for key, text in BOUND_DESCRIPTIONS.items() if key in context
    ]:
        return f"must be {bounds[0]}, not {describe_value(raw)}"
    if expected := TYPE_DESCRIPTIONS.get(kind.rpartition("_")[0]):
        return f"expected {expected}, not {describe_value(raw)}"
    return details["msg"]
