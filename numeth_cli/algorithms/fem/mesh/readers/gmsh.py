"""Reader for Gmsh's MSH formats 2.2, 4.1 and 4.2, ASCII or binary.

meshio fails on files with Mesh.SaveAll, partitions or parametric nodes, and is slow on large ones.
"""

import re
from collections.abc import Iterator

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import (
    SHAPES,
    CellBlock,
    MeshFile,
    MeshFileError,
    find_tag_indices,
)
from numeth_cli.algorithms.fem.mesh.readers.midside_nodes import is_second_order
from numeth_cli.arrays import Array, Indices, Matrix

# Gmsh's element types, by shape, with the number of nodes of each.
_NODE_COUNTS = {
    "vertex": {15: 1},
    "line": {1: 2, 8: 3, 26: 4, 27: 5, 28: 6},
    "triangle": {2: 3, 9: 6, 20: 9, 21: 10, 22: 12, 23: 15, 24: 15, 25: 21},
    "quad": {3: 4, 10: 9, 16: 8, 36: 16, 37: 25},
    "tetra": {4: 4, 11: 10, 29: 20, 30: 35, 31: 56},
    "hexahedron": {5: 8, 12: 27, 17: 20, 92: 64},
    "wedge": {6: 6, 13: 18, 18: 15},
    "pyramid": {7: 5, 14: 14, 19: 13},
}
_TYPES = {t: (shape, n) for shape, types in _NODE_COUNTS.items() for t, n in types.items()}
# The corners and mid-side nodes of second-order cells in the order of VTK, by shape.
_VTK_NODE_ORDERS = {
    "tetra": [*range(8), 9, 8],
    "pyramid": [*range(5), 5, 8, 10, 6, 7, 9, 11, 12],
    "wedge": [*range(6), 6, 9, 7, 12, 14, 13, 8, 10, 11],
    "hexahedron": [*range(8), 8, 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15],
}
_CORRUPT_FILE_MESSAGE = "it is truncated or damaged; save it again from Gmsh"

# A shape, its cells' node tags as rows, and the tags of their physical groups.
_TaggedCells = tuple[str, Indices, tuple[int, ...]]


class _SectionReader:
    """A sequential reader of one section's numbers. `types` is None for ASCII."""

    def __init__(self, body: bytes, types: dict[str, np.dtype] | None, *, is_integer: bool = False):
        self._body, self._types, self._position = body, types, 0
        if types is None:
            self._text = np.fromstring(body, dtype=np.intp if is_integer else float, sep=" ")

    def read_array(self, kind: str, count: int) -> Array:
        if count < 0:
            raise ValueError("a negative count")
        if self._types is not None:
            values = np.frombuffer(self._body, self._types[kind], count, self._position)
            self._position += values.nbytes
        else:
            values = self._text[self._position : self._position + count].reshape(count)
            self._position += count
        return values.astype(float if kind == "real" else np.intp, copy=False)

    def read_integers(self, kind: str, count: int = 1) -> list[int]:
        return self.read_array(kind, count).tolist()

    def read_counted_list(self) -> list[int]:
        return self.read_integers("int", self.read_integers("size")[0])


def read_gmsh(content: bytes) -> MeshFile:
    try:
        return _parse_msh(content)
    except (ValueError, IndexError, KeyError, TypeError, OverflowError) as error:
        raise MeshFileError(_CORRUPT_FILE_MESSAGE) from error


def _parse_msh(content: bytes) -> MeshFile:
    sections = dict(_iter_sections(content))
    line, _, endianness_marker = sections["MeshFormat"].partition(b"\n")
    version, is_binary, size = line.decode().split()
    types = None
    if is_binary == "1":
        order = "<" if endianness_marker[0] == 1 else ">"
        codes = {"int": "i4", "size": f"i{size}", "real": "f8"}
        types = {kind: np.dtype(order + code) for kind, code in codes.items()}
    if not {"Nodes", "ParametricNodes"} & sections.keys() or "Elements" not in sections:
        raise MeshFileError("it has no nodes or no elements; generate the mesh before saving it")
    if version.startswith("2"):
        tags, points = _read_nodes_v2(sections, types)
        cells = list(_read_cells_v2(sections["Elements"], types))
    elif version in ("4.1", "4.2"):
        tags, points = _read_nodes_v4(_SectionReader(sections["Nodes"], types))
        cells = list(_read_cells_v4(sections, types, version))
    else:
        raise MeshFileError(f"it is in MSH format {version}; export it as version 4.1 or 2.2")

    names_section = sections.get("PhysicalNames", b"").decode("utf-8", "replace")
    entries = re.findall(r'(\d+)\s+(\d+)\s+"(.*)"', names_section)
    names = {(int(dim), int(tag)): name for dim, tag, name in entries}
    blocks = []
    for shape, nodes, groups in _merge_blocks(cells):
        labels = (names.get((SHAPES[shape][0], abs(g))) or str(abs(g)) for g in groups if g)
        indices = find_tag_indices(tags, nodes.T)
        if (node_order := _VTK_NODE_ORDERS.get(shape)) and is_second_order(shape, indices):
            indices[: len(node_order)] = indices[node_order]
        blocks.append(CellBlock(shape, indices, tuple(labels)))
    return MeshFile(np.ascontiguousarray(points.T), blocks)


def _iter_sections(content: bytes) -> Iterator[tuple[str, bytes]]:
    heading, position = re.compile(rb"\$(\w+)[ \t]*\r?\n"), 0
    while match := heading.search(content, position):
        end = content.index(b"$End" + match[1], match.end())
        yield match[1].decode(), content[match.end() : end]
        position = end + 4


def _merge_blocks(cells: list[_TaggedCells]) -> Iterator[_TaggedCells]:
    blocks_by_key: dict[tuple[str, int, tuple[int, ...]], list[Indices]] = {}
    for shape, nodes, groups in cells:
        blocks_by_key.setdefault((shape, nodes.shape[1], groups), []).append(nodes)
    for (shape, _, groups), parts in blocks_by_key.items():
        yield shape, parts[0] if len(parts) == 1 else np.vstack(parts), groups


def _get_element_shape(element_type: int) -> tuple[str, int]:
    if element_type not in _TYPES:
        raise MeshFileError(f"it has elements of Gmsh type {element_type}; mesh with order 1 or 2")
    return _TYPES[element_type]


def _read_nodes_v2(
    sections: dict[str, bytes], types: dict[str, np.dtype] | None
) -> tuple[Indices, Matrix]:
    if "Nodes" not in sections:
        raise MeshFileError("it has parametric nodes; save it without them, or as version 4.1")
    count, _, body = sections["Nodes"].partition(b"\n")
    if types is None:
        rows = np.fromstring(body, sep=" ").reshape(int(count), 4)
        return rows[:, 0].astype(np.intp), rows[:, 1:]
    records = np.frombuffer(body, [("tag", types["int"]), ("x", types["real"], 3)], int(count))
    return records["tag"].astype(np.intp), records["x"].astype(float)


def _read_cells_v2(section: bytes, types: dict[str, np.dtype] | None) -> Iterator[_TaggedCells]:
    """Yield cells in runs of records with equal element type and tag count."""
    count, _, body = section.partition(b"\n")
    if types is None:
        numbers = np.fromstring(body, dtype=np.intp, sep=" ")
    else:
        numbers = np.frombuffer(body, types["int"], len(body) // 4)
    remaining, position = int(count), 0
    while remaining > 0:
        head = numbers[position : position + 3].tolist()
        kind, repeats, n_tags = (head[1], 1, head[2]) if types is None else head
        shape, n_nodes = _get_element_shape(kind)
        if repeats < 1 or n_tags < 0:
            raise ValueError("a negative count")
        # As text: id, type, tag count, tags, nodes. In binary, a header precedes id, tags, nodes.
        length = 3 + n_tags + n_nodes if types is None else 3 + repeats * (1 + n_tags + n_nodes)
        header = slice(1, 3) if types is None else slice(0, 3)
        rows = _read_uniform_records(numbers[position:], length, header)
        position += rows.size
        rows = rows[:, 3:].reshape(len(rows) * repeats, -1)
        remaining -= len(rows)
        physical = rows[:, -n_nodes - n_tags] if n_tags else np.zeros(len(rows), dtype=np.intp)
        groups = np.unique(physical).tolist()
        for group in groups:
            group_rows = rows[physical == group] if len(groups) > 1 else rows
            yield shape, group_rows[:, -n_nodes:], (group,)


def _read_uniform_records(numbers: Indices, length: int, header: slice) -> Indices:
    """Return the leading records of `length` whose `header` columns equal the first's."""
    rows = numbers[: numbers.size // length * length].reshape(-1, length)
    window = 64
    while (is_same := (rows[:window, header] == rows[0, header]).all(axis=1)).all():
        if window >= len(rows):
            return rows
        window *= 16
    return rows[: is_same.argmin()]


def _read_nodes_v4(reader: _SectionReader) -> tuple[Indices, Matrix]:
    tags, points = [], []
    for _ in range(reader.read_integers("size", 4)[0]):
        dim, _, is_parametric = reader.read_integers("int", 3)
        (count,) = reader.read_integers("size")
        tags.append(reader.read_array("size", count))
        width = 3 + dim * is_parametric
        points.append(reader.read_array("real", count * width).reshape(count, width)[:, :3])
    return np.concatenate(tags), np.vstack(points)


def _read_cells_v4(
    sections: dict[str, bytes], types: dict[str, np.dtype] | None, version: str
) -> Iterator[_TaggedCells]:
    groups: dict[tuple[int, int], tuple[int, ...]] = {}
    for name in ("Entities", "PartitionedEntities"):
        if name in sections:
            reader = _SectionReader(sections[name], types)
            groups.update(_read_entities(reader, version, is_partitioned=name != "Entities"))
    reader = _SectionReader(sections["Elements"], types, is_integer=True)
    for _ in range(reader.read_integers("size", 4)[0]):
        dim, entity, kind = reader.read_integers("int", 3)
        (count,) = reader.read_integers("size")
        shape, n_nodes = _get_element_shape(kind)
        rows = reader.read_array("size", count * (1 + n_nodes)).reshape(count, 1 + n_nodes)
        yield shape, rows[:, 1:], groups.get((dim, entity), ())


def _read_entities(
    reader: _SectionReader, version: str, *, is_partitioned: bool
) -> Iterator[tuple[tuple[int, int], tuple[int, ...]]]:
    if is_partitioned:
        reader.read_array("int", 2 * reader.read_integers("size", 2)[1])  # the ghost entities
    for dim, count in enumerate(reader.read_integers("size", 4)):
        for _ in range(count):
            (tag,), parent_dim = reader.read_integers("int"), dim
            if is_partitioned:
                parent_dim, _ = reader.read_integers("int", 2)
                reader.read_counted_list()
            reader.read_array("real", 6 if dim else 3)
            physical = reader.read_counted_list()
            if dim:
                reader.read_counted_list()
            if dim and version == "4.2":
                reader.read_array("int", 2 * reader.read_integers("size")[0])  # embedded entities
            # An interface between partitions inherits the groups of its parent volume.
            yield (dim, tag), tuple(physical) if parent_dim == dim else ()
