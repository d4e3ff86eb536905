"""Reader for the mesh of an Abaqus or CalculiX deck. Materials, loads and steps are ignored."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.abaqus_cards import (
    Card,
    IncludeResolver,
    TextReader,
    expand_abbreviation,
    read_cards,
)
from numeth_cli.algorithms.fem.mesh.readers.abaqus_scopes import (
    INSTANCE_STRIDE,
    DeckScope,
    DeferredCard,
    ElementBlock,
    NamedSets,
    RigidTransform,
    parse_instance_transform,
    parse_system,
)
from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import (
    FACES,
    SHAPES,
    CellBlock,
    MeshFile,
    MeshFileError,
    find_tag_indices,
    split_by_groups,
)
from numeth_cli.arrays import Array, Indices

# The parameters that are understood. Any other could change the mesh, and is refused.
_PARAMETERS = {
    "NODE": ("NSET", "SYSTEM"),
    "ELEMENT": ("TYPE", "ELSET"),
    "NSET": ("NSET", "ELSET", "GENERATE", "INSTANCE", "INTERNAL", "UNSORTED"),
    "ELSET": ("ELSET", "GENERATE", "INSTANCE", "INTERNAL", "UNSORTED"),
    "SYSTEM": (),
    "PART": ("NAME",),
    "END PART": (),
    "INSTANCE": ("NAME", "PART"),
    "END INSTANCE": (),
}
_SECTIONS = ("SOLID SECTION", "SHELL SECTION", "MEMBRANE SECTION")
_UNSUPPORTED = {
    **dict.fromkeys(
        (
            "NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "IMPERFECTION", "ADJUST",
            "SYMMETRIC MODEL GENERATION", "PARAMETER SHAPE VARIATION", "MODEL CHANGE",
            "REFINE MESH", "NODAL THICKNESS", "ELEMENT PROGRESSIVE ACTIVATION",
        ),
        "it generates or alters the mesh. Export the final mesh with every node and element listed",
    ),
    **dict.fromkeys(
        (
            "TIE", "EQUATION", "MPC", "CONTACT", "CONTACT PAIR", "GAP CONDUCTANCE", "GAP RADIATION",
            "EMBEDDED ELEMENT", "SHELL TO SOLID COUPLING", "CYCLIC SYMMETRY MODEL",
        ),
        "it couples nodes. Make the bodies share nodes, or remove it if it transfers no heat",
    ),
}  # fmt: skip
_FACE_SHAPES = {1: "vertex", 2: "line", 3: "triangle", 4: "quad"}


def read_abaqus(path: Path, find_include: IncludeResolver, read_text: TextReader) -> MeshFile:
    keywords = [*_PARAMETERS, *_SECTIONS, *_UNSUPPORTED, "SURFACE"]
    try:
        cards = read_cards(path, find_include, read_text, keywords)
        return _convert_model(_assemble_model(cards))
    except OverflowError:
        raise MeshFileError("it has a node or element label that is too large") from None


def _assemble_model(cards: Iterable[Card]) -> DeckScope:
    """Return the top-level scope, with a positioned copy of the part for each instance."""
    model = scope = DeckScope()
    parts: dict[str, tuple[str, DeckScope]] = {}
    open_card: Card | None = None  # the *PART or *INSTANCE that has not ended
    for card in map(_check_card, cards):
        match card.keyword:
            case "NODE":
                scope.add_nodes(card)
            case "ELEMENT":
                scope.add_elements(card)
            case "NSET" | "ELSET":
                scope.add_set(card)
            case "SYSTEM":
                scope.system = parse_system(card)
            case "PART" | "INSTANCE" if open_card:
                break
            case "PART":
                name, open_card, scope = card.get_required("NAME"), card, DeckScope()
                parts[name.upper()] = name, scope
            case "INSTANCE":
                if (name := card.get_required("PART")).upper() not in parts:
                    raise card.build_error(f"names the part {name!r} before its definition")
                if card.get_required("NAME").upper() in model.offsets:
                    raise card.build_error(f"repeats NAME={card.parameters['NAME']}")
                open_card, scope = card, deepcopy(parts[name.upper()][1])
                scope.system = RigidTransform()
            case "END PART" | "END INSTANCE":
                if open_card and open_card.keyword == "INSTANCE":
                    transform = parse_instance_transform(open_card)
                    model.add_instance(open_card.parameters["NAME"], scope, transform)
                open_card, scope = None, model
            case _:
                scope.references.append(DeferredCard(card))
    if open_card:
        name = open_card.parameters["NAME"]
        raise open_card.build_error(f"{name} has no *END {open_card.keyword}")
    if not model.offsets:  # parts that were exported without an assembly
        for name, part in parts.values():
            model.add_instance(name, part, RigidTransform())
    return model


def _check_card(card: Card) -> Card:
    """Refuse what is unsupported, and expand abbreviated parameters."""
    if card.keyword in _UNSUPPORTED:
        raise card.build_error(f"is not supported: {_UNSUPPORTED[card.keyword]}")
    valid_parameters = _PARAMETERS.get(card.keyword, ("NAME", "TYPE", "ELSET", "INTERNAL"))
    parameters = {expand_abbreviation(k, valid_parameters): v for k, v in card.parameters.items()}
    unknown = [name for name in parameters if name not in valid_parameters]
    if card.keyword in _PARAMETERS and unknown:
        raise card.build_error(f"has the parameter {unknown[0]}, which is not supported")
    return replace(card, parameters=parameters)


def _convert_model(model: DeckScope) -> MeshFile:
    blocks = _merge_blocks(model.blocks)
    if not (blocks and model.nodes):
        raise MeshFileError("it has no *NODE or no *ELEMENT data")
    all_labels, all_points = (np.hstack(parts)[..., ::-1] for parts in zip(*model.nodes))  # noqa: B905
    labels, last = np.unique(all_labels, return_index=True)  # a node's last definition holds
    blocks = [_index_nodes(block, labels) for block in blocks]
    dim = max(SHAPES[block.shape][0] for block in blocks)
    kinds = {"AX" in block.type for block in blocks if SHAPES[block.shape][0] == dim}
    if any("AX" in block.type for block in blocks) and kinds != {True}:
        raise MeshFileError("it mixes axisymmetric elements with plane or solid ones")

    cell_blocks, element_sets = [], model.element_sets.to_dict()
    region_names = _list_public_names(element_sets, model)
    for block in blocks:
        groups: dict[str, Array] = {}
        for name, members in element_sets.items():
            groups |= dict.fromkeys(region_names[name], np.isin(block.labels, members))
        cell_blocks += split_by_groups(block.shape, block.nodes, groups)

    surfaces: dict[str, list[CellBlock]] = defaultdict(list)
    node_surfaces, errors = NamedSets(), {}
    for reference in (each for each in model.references if each.card.keyword == "SURFACE"):
        name = reference.prefix + reference.card.get_required("NAME")
        try:
            if reference.card.parameters.get("TYPE", "").upper() == "NODE":
                for entry, *_ in reference.card.split_rows():
                    members = model.resolve_entry(entry, model.node_sets, reference)
                    node_surfaces.add_labels(name, members)
            else:
                surfaces[name] += _read_surface(reference, model, blocks, dim)
        except MeshFileError as error:  # it matters only if the spec uses this surface
            errors[name] = str(error)
    node_sets = model.node_sets.to_dict() | node_surfaces.to_dict()
    names = _list_public_names([*surfaces, *errors, *node_sets], model)
    for name, surface_blocks in surfaces.items():
        cell_blocks += [replace(block, groups=names[name]) for block in surface_blocks]
    node_indices: dict[str, Indices] = {}
    for name, members in node_sets.items():
        node_indices |= dict.fromkeys(names[name], np.flatnonzero(np.isin(labels, members)))
    errors = {alias: reason for name, reason in errors.items() for alias in names[name]}
    points, warnings = all_points[:, last], _check_sections(model, blocks, dim)
    return MeshFile(
        points, cell_blocks, node_indices, errors, warnings, is_axisymmetric=True in kinds
    )


def _merge_blocks(blocks: list[ElementBlock]) -> list[ElementBlock]:
    """Return one block for each element type. Some exporters write a card for each element."""
    by_type = defaultdict(list)
    for block in (block for block in blocks if block.labels.size):
        by_type[block.type].append(block)
    labels = np.sort(np.concatenate([np.empty(0, dtype=np.intp), *(b.labels for b in blocks)]))
    if (repeated := labels[1:][np.diff(labels) == 0]).size:
        raise MeshFileError(f"*ELEMENT defines element {repeated[0] % INSTANCE_STRIDE} twice")
    return [
        replace(
            type_blocks[0],
            labels=np.hstack([block.labels for block in type_blocks]),
            nodes=np.hstack([block.nodes for block in type_blocks]),
        )
        for type_blocks in by_type.values()
    ]


def _index_nodes(block: ElementBlock, labels: Indices) -> ElementBlock:
    indices = find_tag_indices(labels, block.nodes)
    if (is_missing := (indices < 0) | (indices >= labels.size)).any():
        label = block.nodes[is_missing][0] % INSTANCE_STRIDE
        raise MeshFileError(f"*ELEMENT names node {label}, which no *NODE defines")
    return replace(block, nodes=indices)


def _list_public_names(names: Iterable[str], model: DeckScope) -> Mapping[str, tuple[str, ...]]:
    """`Instance.Set` is also `Set`, unless the assembly or another instance has that name."""
    short_names, counts = {}, defaultdict[str, int](int)
    for name in dict.fromkeys(names):
        instance, _, local_name = name.partition(".")
        short_names[name] = local_name if local_name and instance.upper() in model.offsets else name
        counts[short_names[name].upper()] += 1
    return {
        name: (short, name) if short != name and counts[short.upper()] == 1 else (name,)
        for name, short in short_names.items()
    }


def _read_surface(
    reference: DeferredCard, model: DeckScope, blocks: list[ElementBlock], dim: int
) -> list[CellBlock]:
    card, elements_by_face = reference.card, NamedSets()
    if not "ELEMENT".startswith(kind := card.parameters.get("TYPE", "").upper()):
        raise card.build_error(f"with TYPE={kind} is not supported")
    if operations := {"COMBINE", "CROP"}.intersection(card.parameters):
        raise card.build_error(f"with {min(operations)} is not supported")
    for entry, *fields in card.split_rows():
        elements = model.resolve_entry(entry, model.element_sets, reference)
        elements_by_face.add_labels("".join(fields[:1]).upper(), elements)
    cell_blocks: list[CellBlock] = []
    for face, elements in elements_by_face.to_dict().items():
        for block in blocks:
            if (nodes := block.nodes[:, np.isin(block.labels, elements)]).size:
                cell_blocks += _select_faces(replace(block, nodes=nodes), face, dim, card)
    return cell_blocks


def _select_faces(block: ElementBlock, face: str, dim: int, card: Card) -> Iterator[CellBlock]:
    """Yield the face with this identifier, such as S2, or all free faces if it is blank."""
    if SHAPES[block.shape][0] < dim:
        yield CellBlock(block.shape, block.nodes, ())
        return
    # Abaqus and CalculiX disagree on what S1 means for a shell.
    letter = "E" if re.match(r"D?S[\dT]|(SF)?[MR]3D", block.type) else "S"
    faces = {f"{letter}{i + 1}": corners for i, corners in enumerate(FACES[block.shape])}
    if face not in faces and (face or letter == "E"):
        raise card.build_error(f"names face {face!r} of {block.type}; expected {', '.join(faces)}")
    for corners in [faces[face]] if face else faces.values():
        yield CellBlock(_FACE_SHAPES[len(corners)], block.nodes[list(corners)], (), not face)


def _check_sections(model: DeckScope, blocks: list[ElementBlock], dim: int) -> list[str]:
    """Refuse sections that the mesh cannot represent, and return a note on a uniform thickness."""
    thicknesses = set()
    for reference in (each for each in model.references if each.card.keyword in _SECTIONS):
        card = reference.card
        elements = model.element_sets.get_labels(reference.prefix + card.get_required("ELSET"))
        for block in blocks:
            if elements is None or not np.isin(block.labels, elements).any():
                continue
            if SHAPES[block.shape][0] < dim:
                raise card.build_error(
                    f"makes {block.type} elements conduct beside {dim}D ones, which is not "
                    "supported; mesh all bodies in the same dimension"
                )
            if dim < 3 and "AX" not in block.type:
                rows = [card.parse_reals(row[:1])[0] for row in card.split_rows()]
                thicknesses.add(sum(rows if "COMPOSITE" in card.parameters else rows[:1]) or 1.0)
    measure = "thickness" if dim == 2 else "area"
    if len(thicknesses) > 1:
        raise MeshFileError(
            f"its *SOLID SECTION or *SHELL SECTION cards differ in {measure}, from "
            f"{min(thicknesses):g} to {max(thicknesses):g}; remove them, and multiply each "
            f"region's coefficients by its {measure}"
        )
    return [
        f"totals are per unit {measure}; multiply them by the deck's section {measure}, {value:g}"
        for value in thicknesses - {1.0}
    ]
