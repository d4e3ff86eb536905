"""The values, tables and files of `perm group`."""

import math
from decimal import Decimal
from typing import Any

from numeth_cli.algorithms.permutations.algebra import Permutation, decompose_cycles, is_commutative
from numeth_cli.algorithms.permutations.enumeration import enumerate_group, find_orbits
from numeth_cli.algorithms.permutations.formatting import format_permutation
from numeth_cli.results import Answer, Result, Table
from numeth_cli.studies.common.permutations.report import create_text_writer, format_count
from numeth_cli.studies.common.permutations.spec import CONVENTION, MAX_TABLE_ORDER, GroupSpec

MAX_ENUMERATED_ORDER = 5040
MAX_ENUMERATED_POINTS = 200_000  # Elements times degree.
_MAX_JSON_DIGITS = 4000  # Python's JSON reader rejects integers of over 4300 digits.
_MAX_DISPLAYED_TABLE_ORDER = 8
_MAX_JSON_TABLE_ORDER = 60
_MAX_CELL_WIDTH = 120


def describe_group(
    spec: GroupSpec,
    generators: list[Permutation],
    order: int,
    queries: list[Permutation],
    memberships: list[bool],
) -> Result:
    degree, group_orbits = generators[0].size, find_orbits(generators)
    values: dict[str, Any] = {
        "convention": CONVENTION,
        "degree": degree,
        "generators": [format_permutation(s) for s in generators],
        "order": order if order < 10**_MAX_JSON_DIGITS else None,
        "log10_order": math.log10(order),
        "orbits": [(orbit + 1).tolist() for orbit in group_orbits],
        "transitive": len(group_orbits) == 1,
        "abelian": is_commutative(generators),
        "even": all(decompose_cycles(s).sign > 0 for s in generators),
        "contains": memberships,
    }
    orbit_texts = (f"{{{','.join(map(str, orbit))}}}" for orbit in values["orbits"])
    property_rows = [
        ("Order", format_count(order)),
        ("Generators", _truncate_text(", ".join(values["generators"]))),
        ("Orbits", _truncate_text(" ".join(orbit_texts))),
        ("Abelian", values["abelian"]),
        ("All elements even", values["even"]),
    ]
    tables = [Table("Group", rows=property_rows)]
    if queries:
        labels = [_truncate_text(format_permutation(p)) for p in queries]
        rows = list(zip(labels, memberships, strict=True))
        tables.append(Table("Membership", ["Permutation", "In the group"], rows))
    if spec.table:
        actions = spec.parse_cayley_table()
        values["permutations"] = {label: format_permutation(p) for label, p in actions.items()}
        images = [(label, _truncate_text(text)) for label, text in values["permutations"].items()]
        note = "Point j is the table's j-th element, and each element multiplies from the left."
        tables.append(Table("Cayley's theorem", ["Element", "Permutation"], images, note))
    files: dict[str, Any] = {"order.txt": create_text_writer(lambda: f"{Decimal(order):f}\n")}
    if order <= MAX_ENUMERATED_ORDER and order * degree <= MAX_ENUMERATED_POINTS:
        structure = _describe_group_structure(generators)
        values, files = values | structure.values, files | dict(structure.files)
        tables += structure.tables
    else:
        limits = f"order {MAX_ENUMERATED_ORDER:,}, and order × degree {MAX_ENUMERATED_POINTS:,}"
        tables.append(Table("Elements and classes", note=f"Listed only up to {limits}."))
    return Result(
        values,
        f"The group has order {format_count(order)} and acts on {degree:,} points.",
        [*tables, Table("Convention", note=CONVENTION)],
        files=files,
        answers=[Answer("log10_order", 1e-14), Answer("contains", 0)],
    )


def _describe_group_structure(generators: list[Permutation]) -> Result:
    group = enumerate_group(generators, MAX_ENUMERATED_ORDER)
    names = [format_permutation(element) for element in group.elements]
    classes = group.find_conjugacy_classes()
    orders = [decompose_cycles(group.elements[members[0]]).order for members in classes]
    class_indices = {int(i): k for k, members in enumerate(classes) for i in members}
    values: dict[str, Any] = {
        "elements": names,
        "conjugacy_classes": [
            {"representative": names[members[0]], "size": members.size, "order": order}
            for members, order in zip(classes, orders, strict=True)
        ],
    }
    rows = [
        (_truncate_text(c["representative"]), c["size"], c["order"])
        for c in values["conjugacy_classes"]
    ]
    tables = [Table("Conjugacy classes", ["Representative", "Size", "Order"], rows)]
    indices = range(group.order)
    files: dict[str, Any] = {
        "elements.csv": {
            "element": [i + 1 for i in indices],
            "cycles": names,
            "class": [class_indices[i] + 1 for i in indices],
            "order": [orders[class_indices[i]] for i in indices],
        }
    }
    if group.order <= MAX_TABLE_ORDER:
        table = group.build_cayley_table() + 1
        columns = {str(j + 1): table[:, j] for j in indices}
        files["cayley.csv"] = {"element": [i + 1 for i in indices], **columns}
        if group.order <= _MAX_JSON_TABLE_ORDER:
            values["cayley_table"] = table.tolist()
        if group.order <= _MAX_DISPLAYED_TABLE_ORDER:
            lines = [(f"{i + 1} = {_truncate_text(names[i])}", *table[i].tolist()) for i in indices]
            tables.append(Table("Cayley table", ["Row × column", *columns], lines))
    return Result(values, "", tables, files=files)


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 4] + " ..."
