"""Spec keys shared by the `perm` studies, and their conversion to permutations."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema, model_validator

from numeth_cli.algorithms.permutations.algebra import Permutation, extend_degree
from numeth_cli.algorithms.permutations.cayley import (
    build_left_multiplications,
    infer_element_labels,
    select_generators,
)
from numeth_cli.algorithms.permutations.families import build_named_generators
from numeth_cli.algorithms.permutations.notation import MAX_DEGREE, NotationError, parse_permutation
from numeth_cli.errors import Key, SpecError
from numeth_cli.spec.base import StudySpec, require_exactly_one
from numeth_cli.spec.fields import Count, Text

MAX_GROUP_DEGREE = 10_000
MAX_GENERATORS = 1000
MAX_TABLE_ORDER = 360
CONVENTION = (
    "Points count from 1. Products act right to left: (1,2)(2,3) = (1,2,3). "
    "Column j of a matrix is the image of j."
)

RawPermutation = Annotated[Any, WithJsonSchema({"type": ["string", "array", "integer"]})]


class PermutationSpec(StudySpec):
    degree: Count | None = Field(
        None, le=MAX_DEGREE, description="The number of points. The default is the largest named."
    )

    def extend_to_common_degree(self, permutations: Sequence[Permutation]) -> list[Permutation]:
        max_degree = max(p.size for p in permutations)
        if self.degree is not None and self.degree < max_degree:
            raise SpecError(f"{self.degree} is less than the largest point, {max_degree}", "degree")
        return [extend_degree(p, self.degree or max_degree) for p in permutations]


class GroupSpec(PermutationSpec):
    generators: list[RawPermutation] | None = Field(
        None,
        min_length=1,
        max_length=MAX_GENERATORS,
        description="Permutations whose products make up the group.",
    )
    named: Text | None = Field(
        None, description="A group by name: S4, A5, C6, or D4 (the 8 symmetries of a square)."
    )
    table: list[list[Text]] | None = Field(
        None,
        min_length=1,
        max_length=MAX_TABLE_ORDER,
        description="A multiplication table without headings: row times column.",
    )
    elements: list[Text] | None = Field(
        None,
        description="The order of the table's rows and columns. The default is rising order for "
        "whole numbers, and otherwise the first row, which is then the identity's.",
    )

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        require_exactly_one(self, "generators", "named", "table")
        return self

    def get_inapplicable_keys(self) -> dict[str, str]:
        return {} if self.table else {"elements": "needs `table`"}

    @property
    def source_key(self) -> str:
        return "table" if self.table else "generators" if self.generators else "named"

    def parse_cayley_table(self) -> dict[str, Permutation]:
        """Return the left regular permutation of each element of `table`, by label."""
        if not self.table:
            return {}
        labels = self.elements or infer_element_labels(self.table)
        with locate_notation_errors("table"):
            return dict(zip(labels, build_left_multiplications(self.table, labels), strict=True))

    def read_generators(self) -> list[Permutation]:
        if self.table:
            generators = select_generators(list(self.parse_cayley_table().values()))
        elif self.generators:
            generators = read_permutations(self.generators, "generators")
        else:
            with locate_notation_errors("named"):
                generators = build_named_generators(self.named or "")
        if (degree := max(self.degree or 0, *(s.size for s in generators))) > MAX_GROUP_DEGREE:
            message = f"a group may act on at most {MAX_GROUP_DEGREE:,} points, not {degree:,}"
            raise SpecError(message, self.source_key)
        return self.extend_to_common_degree(generators)


@contextmanager
def locate_notation_errors(key: Key) -> Iterator[None]:
    try:
        yield
    except NotationError as error:
        raise SpecError(str(error), key) from None


def read_permutation(raw_permutation: object, key: Key) -> Permutation:
    with locate_notation_errors(key):
        if not isinstance(raw_permutation, str):
            return parse_permutation(json.dumps(raw_permutation, default=str))
        return parse_permutation(raw_permutation)


def read_permutations(raw_permutations: Sequence[object], key: str) -> list[Permutation]:
    for i, text in enumerate(raw_permutations[:-1]):
        if isinstance(text, str) and "," not in text and text.count("(") > text.count(")"):
            message = (
                'YAML splits a list in brackets at every comma: quote each cycle, as ["(1,2)"]'
            )
            raise SpecError(message, (key, i))
    return [read_permutation(raw, (key, i)) for i, raw in enumerate(raw_permutations)]
