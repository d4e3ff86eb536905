from typing import get_args

import pytest
from pydantic import Field

from numeth_cli.models.fingerprint import ADDED_KEYS, EXEMPT_KEYS, FORMAT_1_KEYS, Fingerprint
from numeth_cli.spec.base import Block
from numeth_cli.spec.model import ModelSpec


def find_block_classes(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Block):
        yield annotation
        children = [field.annotation for field in annotation.model_fields.values()]
    else:
        children = get_args(annotation)
    for child in children:
        yield from find_block_classes(child)


@pytest.mark.parametrize("block_class", dict.fromkeys(find_block_classes(ModelSpec)))
def test_every_model_key_is_hashed_or_exempt(block_class):
    tables = (FORMAT_1_KEYS, ADDED_KEYS, EXEMPT_KEYS)
    listed_keys = [key for table in tables for key in table.get(block_class, ())]
    spec_keys = [field.alias or name for name, field in block_class.model_fields.items()]
    assert sorted(listed_keys) == sorted(spec_keys), "list new keys in ADDED_KEYS or EXEMPT_KEYS"


def test_an_added_key_changes_the_digest_only_when_it_differs_from_its_default(monkeypatch):
    class ExtendedSpec(ModelSpec):
        renamed_attribute: int = Field(1, alias="version")

    monkeypatch.setitem(FORMAT_1_KEYS, ExtendedSpec, FORMAT_1_KEYS[ModelSpec])
    monkeypatch.setitem(ADDED_KEYS, ExtendedSpec, (*ADDED_KEYS.get(ModelSpec, ()), "version"))

    def compute_digest(spec_class, **keys):
        spec = spec_class.model_validate({"python": "math:sqrt", **keys})
        return Fingerprint.from_spec(spec, [], {}, {}).digest

    assert compute_digest(ExtendedSpec) == compute_digest(ModelSpec)
    assert compute_digest(ExtendedSpec, version=1) == compute_digest(ModelSpec)
    assert compute_digest(ExtendedSpec, version=2) != compute_digest(ModelSpec)
