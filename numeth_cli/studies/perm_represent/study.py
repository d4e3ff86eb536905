"""`perm represent`: a matrix representation of a group, standard or from generator matrices."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from numeth_cli.algorithms.permutations import representation as theory
from numeth_cli.algorithms.permutations.enumeration import (
    GroupEnumeration,
    GroupTooLargeError,
    enumerate_group,
)
from numeth_cli.algorithms.permutations.formatting import format_permutation
from numeth_cli.algorithms.permutations.representation import Representation
from numeth_cli.arrays import Array
from numeth_cli.errors import Key, SpecError
from numeth_cli.formula import FormulaError, parse_formula
from numeth_cli.results import Result
from numeth_cli.studies.perm_represent.report import describe_representation
from numeth_cli.studies.perm_represent.spec import RepresentSpec
from numeth_cli.studies.study import Context, Study

MAX_ORDER = 50_000
MAX_ENTRIES = 5_000_000  # Order times dimension squared, and order times degree.
_MAX_ROUNDING_ERROR = 0.02  # A relation that fails by less suggests entries typed to few digits.


@dataclass(frozen=True)
class RepresentationPlan:
    group: GroupEnumeration
    representation: Representation


def prepare(spec: RepresentSpec, context: Context) -> RepresentationPlan:
    generators = spec.read_generators()
    try:
        group = enumerate_group(generators, min(MAX_ORDER, MAX_ENTRIES // generators[0].size))
    except GroupTooLargeError as error:
        message = f"{error}, the limit for a representation on this many points; use a subgroup"
        raise SpecError(message, spec.source_key) from None
    legend = ", ".join(f"g{k} = {format_permutation(s)}" for k, s in enumerate(generators, 1))
    if spec.matrices is None:
        _check_size(group, theory.get_dimension(spec.representation, group), "representation")
        generator_matrices = theory.build_generator_matrices(spec.representation, group)
    else:
        if len(spec.matrices) != len(generators):
            raise SpecError(f"give one matrix for each generator: {legend}", "matrices")
        _check_size(group, len(spec.matrices[0]), "matrices")
        generator_matrices = _read_matrices(spec.matrices)
    representation = theory.extend_to_group(generator_matrices, group)
    if violation := theory.find_violated_relation(generator_matrices, group, representation):
        error_size = violation.relative_error
        is_rounded = error_size < _MAX_ROUNDING_ERROR
        hint = "write exact entries, such as sqrt(3)/2" if is_rounded else "correct them"
        raise SpecError(
            f"not a homomorphism: the relation {violation} holds in the group, where {legend}, "
            f"but the matrices of its two sides differ by {error_size:.2g}; {hint}",
            "matrices",
        )
    return RepresentationPlan(group, representation)


def run(spec: RepresentSpec, plan: RepresentationPlan, context: Context) -> Result:
    return describe_representation(plan.group, plan.representation)


def _check_size(group: GroupEnumeration, dimension: int, key: str) -> None:
    if not dimension:
        raise SpecError("this representation has dimension 0; it needs at least 1", key)
    if group.order * dimension**2 > MAX_ENTRIES:
        raise SpecError(
            f"{group.order:,} matrices of dimension {dimension:,} exceed the limit of "
            f"{MAX_ENTRIES:,} entries; use a smaller group or representation",
            key,
        )


def _read_matrices(raw_matrices: list[list[list[Any]]]) -> Array:
    size = len(raw_matrices[0])
    matrices = np.empty((len(raw_matrices), size, size), dtype=complex)
    for k, rows in enumerate(raw_matrices):
        if len(rows) != size or any(len(row) != size for row in rows):
            raise SpecError(f"every matrix must have {size} rows of {size}", ("matrices", k))
        for i, j in np.ndindex(size, size):
            matrices[k, i, j] = _read_entry(rows[i][j], ("matrices", k, i, j))
    return matrices


def _read_entry(raw_entry: object, key: Key) -> complex:
    try:
        formula = parse_formula(re.sub(r"(?<=[0-9.])[ij]\b", "*i", str(raw_entry)))
    except FormulaError as error:
        raise SpecError(str(error), key) from None
    formula.check_shape({"i": ()}, key)
    value = complex(formula({"i": 1j}))
    if not np.isfinite(value):
        raise SpecError(f"{raw_entry} is not a finite number; write sqrt(-1) as i", key)
    return value


STUDY = Study(RepresentSpec, prepare, run)
