"""The nodes, elements and sets of a deck's part, instance or assembly."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.abaqus_cards import Card
from numeth_cli.arrays import Indices, Matrix, Vector

# Families of element types, each followed by its number of nodes.
_FAMILIES = {
    r"(?:(?:DC?|A)?C3D|F3D|SC)(\d+)": {
        4: "tetra", 10: "tetra", 5: "pyramid", 6: "wedge", 15: "wedge",
        8: "hexahedron", 20: "hexahedron", 27: "hexahedron",
    },
    r"(?:DCC?2D|(?:DC?)?CG?AX|CPEG?|CPS|(?:SF)?[MR]3D|STRI|D?S)(\d)": {
        3: "triangle", 6: "triangle", 4: "quad", 8: "quad", 9: "quad",
    },
    r"(?:DCC?1D|T[23]D)(\d)": {2: "line", 3: "line"},
}  # fmt: skip
INSTANCE_STRIDE = 2**32  # an assembly's label is the local one plus a multiple of this


@dataclass(frozen=True)
class RigidTransform:
    """The rigid motion x -> rotation @ x + translation."""

    rotation: Matrix = field(default_factory=lambda: np.eye(3))
    translation: Vector = field(default_factory=lambda: np.zeros(3))

    def transform_points(self, points: Matrix) -> Matrix:
        return self.rotation @ points + self.translation[:, None]


@dataclass(frozen=True)
class ElementBlock:
    type: str
    shape: str
    labels: Indices
    nodes: Indices  # (node, element), corners first


@dataclass
class NamedSets:
    """Sets of labels. Names are case-insensitive, and keep their first spelling."""

    members: dict[str, list[Indices]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)

    def add_labels(self, name: str, labels: Indices) -> None:
        spelling = self.spellings.setdefault(name.upper(), name)
        self.members.setdefault(spelling, []).append(labels)

    def get_labels(self, name: str) -> Indices | None:
        spelling = self.spellings.get(name.upper())
        return None if spelling is None else np.concatenate(self.members[spelling])

    def to_dict(self) -> dict[str, Indices]:
        return {name: np.concatenate(parts) for name, parts in self.members.items()}


@dataclass(frozen=True)
class DeferredCard:
    """A *SURFACE or section card, which may name sets that are defined after it."""

    card: Card
    prefix: str = ""  # "Instance." for one that is defined in a part or an instance
    offset: int = 0


@dataclass
class DeckScope:
    nodes: list[tuple[Indices, Matrix]] = field(default_factory=list)
    blocks: list[ElementBlock] = field(default_factory=list)
    node_sets: NamedSets = field(default_factory=NamedSets)
    element_sets: NamedSets = field(default_factory=NamedSets)
    references: list[DeferredCard] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)  # by upper-case instance name
    system: RigidTransform = field(default_factory=RigidTransform)  # of the last *SYSTEM

    def add_nodes(self, card: Card) -> None:
        labels, points = card.parse_nodes()
        system = card.parameters.get("SYSTEM", "R").upper()
        if system == "C":
            radius, angle = points[0], np.radians(points[1])
            points = np.array([radius * np.cos(angle), radius * np.sin(angle), points[2]])
        elif system != "R":
            raise card.build_error(f"has SYSTEM={system}; only SYSTEM=R and SYSTEM=C are supported")
        self.nodes.append((labels, self.system.transform_points(points)))
        if "NSET" in card.parameters:
            self.node_sets.add_labels(card.get_required("NSET"), labels)

    def add_elements(self, card: Card) -> None:
        element_type = card.get_required("TYPE").upper()
        for pattern, shapes in _FAMILIES.items():
            if (match := re.match(pattern, element_type)) and int(match[1]) in shapes:
                shape, table = shapes[int(match[1])], card.parse_elements(int(match[1]))
                break
        else:
            message = f"has TYPE={element_type}; use continuum or heat-transfer elements"
            raise card.build_error(message)
        nodes = table[[1, 3, 2]] if (shape, len(table)) == ("line", 4) else table[1:]
        self.blocks.append(ElementBlock(element_type, shape, table[0], nodes))
        if "ELSET" in card.parameters:
            self.element_sets.add_labels(card.get_required("ELSET"), table[0])

    def add_set(self, card: Card) -> None:
        prefix, offset = "", 0
        if instance := card.parameters.get("INSTANCE"):
            if instance.upper() not in self.offsets:
                raise card.build_error(f"names the instance {instance!r}, which is not defined")
            prefix, offset = f"{instance}.", self.offsets[instance.upper()]
        sets = self.node_sets if card.keyword == "NSET" else self.element_sets
        reference, (labels, entries) = DeferredCard(card, prefix, offset), card.parse_members()
        members = [labels + offset, *(self.resolve_entry(e, sets, reference) for e in entries)]
        if card.keyword == "NSET" and "ELSET" in card.parameters:
            elements = self.resolve_entry(card.get_required("ELSET"), self.element_sets, reference)
            members += [b.nodes[:, np.isin(b.labels, elements)].ravel() for b in self.blocks]
        sets.add_labels(card.get_required(card.keyword), np.concatenate(members))

    def resolve_entry(self, entry: str, sets: NamedSets, reference: DeferredCard) -> Indices:
        """Return the labels of `12`, `Set`, `Instance.12` or `Instance.Set`."""
        instance, _, label = entry.rpartition(".")
        offset = self.offsets.get(instance.upper()) if instance else reference.offset
        if label.isdecimal() and offset is not None:
            return np.array([int(label) + offset])
        for name in (reference.prefix + entry, entry):
            if (labels := sets.get_labels(name)) is not None:
                return labels
        raise reference.card.build_error(f"names the set {entry!r}, which is not defined before it")

    def add_instance(self, name: str, part: DeckScope, transform: RigidTransform) -> None:
        """Copy `part` into this scope, with its names prefixed by `name` and a dot."""
        self.offsets[name.upper()] = offset = (len(self.offsets) + 1) * INSTANCE_STRIDE
        self.nodes += [(labels + offset, transform.transform_points(x)) for labels, x in part.nodes]
        for block in part.blocks:
            labels = block.labels + offset
            self.blocks.append(replace(block, labels=labels, nodes=block.nodes + offset))
        pairs = [(self.node_sets, part.node_sets), (self.element_sets, part.element_sets)]
        for target, source in pairs:
            for set_name, labels in source.to_dict().items():
                target.add_labels(f"{name}.{set_name}", labels + offset)
        self.references += [DeferredCard(each.card, f"{name}.", offset) for each in part.references]


def parse_system(card: Card) -> RigidTransform:
    """*SYSTEM gives the origin, then optionally a point on the x axis and one in the xy plane."""
    rows = [card.parse_reals(row) for row in card.split_rows()]
    first, second = ([*row, *[0.0] * 6] for row in [*rows, [], []][:2])
    origin = np.array(first[:3])
    if not rows or len(rows[0]) <= 3:
        return RigidTransform(translation=origin)
    x = np.array(first[3:6]) - origin
    z = np.cross(x, np.array(second[:3]) - origin) if len(rows) > 1 else np.array([0.0, 0, 1])
    y = np.cross(z, x)
    axes = [_normalize_axis(v, card) for v in (np.cross(y, z), y, z)]
    return RigidTransform(np.transpose(axes), origin)


def parse_instance_transform(card: Card) -> RigidTransform:
    """*INSTANCE gives a translation, then a rotation in degrees about the axis from a to b."""
    transform = RigidTransform()
    for row in map(card.parse_reals, card.split_rows()):
        if len(row) <= 3:
            transform = replace(transform, translation=np.array([*row, 0, 0][:3]))
            continue
        a, b, (degrees,) = np.split(np.array([*row, 0, 0, 0][:7]), [3, 6])
        cross, angle = np.cross(np.eye(3), _normalize_axis(b - a, card)), np.radians(degrees)
        rotation = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
        transform = RigidTransform(rotation, a + rotation @ (transform.translation - a))
    return transform


def _normalize_axis(vector: Vector, card: Card) -> Vector:
    if not (length := np.linalg.norm(vector)):
        raise card.build_error("has coincident or collinear points, which define no axis")
    return vector / length
