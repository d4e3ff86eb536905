"""Serialization of a validated spec to YAML that loads as the same spec."""

from typing import Any

import yaml

from numeth_cli.spec.base import Block
from numeth_cli.spec.yaml_reader import parse_plain_scalar

TRAILING_KEYS = ("execution", "expect")


class _SpecDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def serialize_string(self, text: str) -> Any:
        style = None if parse_plain_scalar(text) == text else "'"
        style = "|" if "\n" in text else style
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_SpecDumper.add_representer(str, _SpecDumper.serialize_string)
_SpecDumper.add_multi_representer(str, _SpecDumper.serialize_string)


def to_yaml(spec: Block) -> str:
    """Return the spec as YAML, including the defaults that apply."""
    data = _prune_keys(spec, spec.model_dump(by_alias=True, warnings=False))
    data = dict(sorted(data.items(), key=lambda item: item[0] in TRAILING_KEYS))
    return yaml.dump(
        data,
        Dumper=_SpecDumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=96,
    )


def _prune_keys(value: Any, dumped: Any) -> Any:
    """Return `dumped` without the keys that are empty by default or inapplicable."""
    if isinstance(value, Block) and isinstance(dumped, dict):
        fields = {field.alias or name: name for name, field in type(value).model_fields.items()}
        inapplicable_keys = value.get_inapplicable_keys()
        pruned = {}
        for key, item in dumped.items():
            name = str(fields.get(key, key))
            item = _prune_keys(getattr(value, name, None), item)
            is_empty = item in ([], {}) and name not in value.model_fields_set
            if not (item is None or is_empty or key in inapplicable_keys):
                pruned[key] = item
        return pruned
    if isinstance(value, dict) and isinstance(dumped, dict):
        return {key: _prune_keys(value.get(key), item) for key, item in dumped.items()}
    if isinstance(value, list | tuple) and isinstance(dumped, list | tuple):
        return [_prune_keys(*pair) for pair in zip(value, dumped, strict=True)]
    return dumped
