"""Writes reference.md from the spec models: `make docs`."""

import json
import re
from pathlib import Path

from numeth_cli.catalogue import STUDIES
from numeth_cli.runs.schema import build_json_schema

PAGE = Path(__file__).with_name("reference.md")
COMMON_KEYS = ("study", "name", "seed", "include", "expect")
INTRODUCTION = """\
# Spec reference

Every key of every study, generated from the spec models by `make docs`. [Specs](specs.md) explains
the syntax. A key without a default is either required, or optional as its description says.
"""


def find_referenced_blocks(schema):
    return list(dict.fromkeys(re.findall(r'#/\$defs/([^"]+)', json.dumps(schema))))


def format_title(block):
    name = block.removeprefix("numeth_cli__").replace("__spec__", " ").replace("__", " ")
    word_breaks = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
    return re.sub(word_breaks, " ", name.removesuffix("Spec")).capitalize()


def format_link(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def format_row(key, schema, required):
    options = [schema, *schema.get("anyOf", ())]
    choices = [f"`{choice}`" for option in options for choice in option.get("enum", ())]
    parts = [schema.get("description", "")]
    parts += [f"One of {', '.join(choices)}."] * bool(choices)
    parts += [
        f"See {format_link(format_title(block))}." for block in find_referenced_blocks(schema)
    ]
    default = schema.get("default")
    default_text = (
        "" if default in (None, [], {}) else f"`{json.dumps(default).replace(chr(34), '')}`"
    )
    text = " ".join(filter(None, parts)).replace("|", r"\|")
    return f"| `{key}` | {'required' if required else default_text} | {text} |"


def format_section(title, text, block, keys):
    required = block.get("required") or block.get("anyOf", [{}])[0].get("required", ())
    rows = [format_row(key, block["properties"][key], key in required) for key in keys]
    table = "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])
    return "\n\n".join(filter(None, [f"## {title}", text, rows and table])) + "\n"


def render_reference():
    schema = build_json_schema(list(STUDIES))
    definitions = schema["$defs"]
    study_blocks = [find_referenced_blocks(case["then"])[0] for case in schema["allOf"]]
    parts = [INTRODUCTION, ", ".join(map(format_link, STUDIES)) + "\n"]
    parts.append(format_section("Every study", "", definitions[study_blocks[0]], COMMON_KEYS))
    for (study, purpose), name in zip(STUDIES.items(), study_blocks, strict=True):
        keys = [key for key in definitions[name]["properties"] if key not in COMMON_KEYS]
        parts.append(format_section(study, purpose, definitions[name], keys))
    for name in sorted(definitions.keys() - set(study_blocks), key=format_title):
        block = definitions[name]
        text = block.get("description", "")
        parts.append(format_section(format_title(name), text, block, block.get("properties", ())))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render_reference(), encoding="utf-8")
