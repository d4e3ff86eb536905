"""The values, tables and files of `perm represent`."""

from typing import Any

import numpy as np

from numeth_cli.algorithms.permutations.enumeration import GroupEnumeration
from numeth_cli.algorithms.permutations.formatting import format_permutation
from numeth_cli.algorithms.permutations.representation import Representation
from numeth_cli.arrays import Array
from numeth_cli.results import Answer, Result, Table
from numeth_cli.studies.common.permutations.spec import CONVENTION

_MAX_JSON_ENTRIES = 20_000
_MAX_DISPLAYED_DIMENSION = 6


def describe_representation(group: GroupEnumeration, representation: Representation) -> Result:
    matrices = _snap_to_zero(representation.matrices)
    character = _snap_to_zero(representation.character)
    names = [format_permutation(element) for element in group.elements]
    classes = [(int(members[0]), members.size) for members in group.find_conjugacy_classes()]
    dimension, kernel = matrices.shape[1], representation.kernel
    norm = representation.character_norm
    generators = group.left_products[:, 0].tolist()
    listed_indices = range(group.order) if matrices.size <= _MAX_JSON_ENTRIES else generators
    values = {
        "convention": CONVENTION,
        "order": group.order,
        "dimension": dimension,
        "homomorphism": True,
        "faithful": kernel.size == 1,
        "kernel_order": kernel.size,
        "irreducible": norm == 1,
        "character_norm": norm,
        "character": {
            names[i]: _split_complex(character[i]) | {"class_size": size} for i, size in classes
        },
        "matrices": {names[i]: _split_complex(matrices[i]) for i in listed_indices},
    }
    property_rows = [
        ("Homomorphism", "yes: D(s)D(g) = D(sg) for every generator s and element g"),
        ("Faithful", "yes" if kernel.size == 1 else f"no: the kernel has {kernel.size:,} elements"),
        ("Irreducible", f"{'yes' if norm == 1 else 'no'}: ⟨χ, χ⟩ = {norm}"),
    ]
    character_rows = [(names[i], size, _format_complex(character[i])) for i, size in classes]
    tables = [
        Table("Representation", rows=property_rows),
        Table("Character", ["Class of", "Size", "χ"], character_rows),
    ]
    if dimension <= _MAX_DISPLAYED_DIMENSION:
        for name, i in {names[i]: i for i in generators[:4]}.items():
            rows = [list(map(_format_complex, row)) for row in matrices[i]]
            tables.append(Table(f"D{name}", rows=rows))
    element, row, column = np.nonzero(matrices)
    entries: dict[str, Any] = {
        "element": [names[i] for i in element.tolist()],
        "row": row + 1,
        "column": column + 1,
    }
    return Result(
        values,
        f"The representation has dimension {dimension} and is "
        f"{'faithful' if kernel.size == 1 else 'not faithful'} and "
        f"{'irreducible' if norm == 1 else 'reducible'}. The group has order {group.order:,}.",
        [*tables, Table("Convention", note=CONVENTION)],
        files={"matrices.csv": entries | _split_complex(matrices[element, row, column])},
        answers=[Answer("character", atol=1e-9), Answer("kernel_order", 0)],
    )


def _snap_to_zero(values: Array) -> Array:
    """Return `values` with real and imaginary parts at round-off level set to zero."""
    tolerance = 1e-14 * min(np.abs(values).max(), 10)
    real, imag = (np.where(np.abs(x) < tolerance, 0.0, x) for x in (values.real, values.imag))
    return real + 1j * imag


def _split_complex(value: Any) -> dict[str, Any]:
    return {"real": value.real, "imag": value.imag}


def _format_complex(z: complex) -> str:
    if not z.imag:
        return f"{z.real:.4g}"
    return f"{z.real:.4g}{z.imag:+.4g}i" if z.real else f"{z.imag:.4g}i"
