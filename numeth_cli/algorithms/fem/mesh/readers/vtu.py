"""Reader for VTK's XML unstructured grids (VTU), in every encoding.

meshio fails on appended data, and keeps only the last of several pieces.
"""

import lzma
import re
import zlib
from base64 import b64decode
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import (
    CellBlock,
    MeshFile,
    MeshFileError,
    choose_label_field,
    group_by_label,
    split_by_groups,
)
from numeth_cli.arrays import Array, Indices

_CELL_TYPES = {
    "vertex": (1, 2), "line": (3, 21, 35, 68), "triangle": (5, 22, 34, 69),
    "quad": (8, 9, 23, 28, 70), "tetra": (10, 24, 71), "hexahedron": (11, 12, 25, 29, 33, 72),
    "wedge": (13, 26, 32, 73), "pyramid": (14, 27),
}  # fmt: skip
_SHAPES = {code: shape for shape, codes in _CELL_TYPES.items() for code in codes}
_POLYGON, _PIXEL, _VOXEL = 7, 8, 11


class _Document:
    def __init__(self, content: bytes) -> None:
        # Raw appended data is not valid XML, so it is cut off before parsing.
        appended = re.search(rb"(<AppendedData[^>]*>)\s*_", content)
        self._appended = content[appended.end() :] if appended else b""
        self._is_raw = appended is not None and b"raw" in appended[1]
        self.root = fromstring(content[: appended.start()] + b"</VTKFile>" if appended else content)
        self._header_type = self._get_dtype(self.root.get("header_type", "UInt32"))

    def _get_dtype(self, name: str) -> np.dtype[np.generic]:
        is_big_endian = self.root.get("byte_order") == "BigEndian"
        return np.dtype(name.lower()).newbyteorder(">" if is_big_endian else "<")

    def read_array(self, parent: Element, path: str) -> Array:
        return self.decode_array(parent.findall(path)[0])

    def decode_array(self, element: Element) -> Array:
        dtype, data_format = self._get_dtype(element.attrib["type"]), element.get("format", "ascii")
        if data_format == "ascii":
            return np.array((element.text or "").split(), dtype=dtype)
        if data_format == "appended":
            source = memoryview(self._appended)[int(element.attrib["offset"]) :]
            is_raw = self._is_raw
        else:
            source, is_raw = memoryview("".join((element.text or "").split()).encode()), False
        return np.frombuffer(self._decode_block(source, is_raw=is_raw), dtype)

    def _decode_block(self, source: memoryview, *, is_raw: bool) -> bytes:
        def get_encoded_size(byte_count: int) -> int:
            return byte_count if is_raw else -(-byte_count // 3) * 4

        def read_bytes(start: int, byte_count: int) -> bytes:
            chunk = source[start : start + get_encoded_size(byte_count)]
            return (bytes(chunk) if is_raw else b64decode(chunk))[:byte_count]

        width, compressor = self._header_type.itemsize, self.root.get("compressor")
        count = int(np.frombuffer(read_bytes(0, width), self._header_type)[0])
        if not compressor:
            if source[get_encoded_size(width) - 1] == ord("=") and not is_raw:  # encoded separately
                return read_bytes(get_encoded_size(width), count)
            return read_bytes(0, width + count)[width:]
        if compressor not in ("vtkZLibDataCompressor", "vtkLZMADataCompressor"):
            raise MeshFileError(f"{compressor} is not supported; save it with ZLib or LZMA")
        decompress = zlib.decompress if "ZLib" in compressor else lzma.decompress
        # The header holds the block count, two uncompressed sizes, and each compressed size.
        header = read_bytes(0, (3 + count) * width)
        sizes = np.frombuffer(header, self._header_type)[3:].astype(np.intp)
        data, ends = read_bytes(get_encoded_size(len(header)), int(sizes.sum())), np.cumsum(sizes)
        return b"".join(decompress(data[a:b]) for a, b in zip(ends - sizes, ends, strict=True))


def read_vtu(content: bytes) -> MeshFile:
    try:
        return _read_grid(_Document(content))
    except (ParseError, ValueError, LookupError, TypeError, zlib.error, lzma.LZMAError) as error:
        raise MeshFileError("it is truncated, damaged, or not a VTK unstructured grid") from error


def _read_grid(document: _Document) -> MeshFile:
    parts = document.root.findall("UnstructuredGrid/Piece")
    parts = [part for part in parts if int(part.attrib["NumberOfCells"])]
    coordinates = []
    for part in parts:
        values = document.read_array(part, "Points/DataArray")
        coordinates.append(values.reshape(int(part.attrib["NumberOfPoints"]), -1))
    points = np.vstack(coordinates).astype(float)
    indices = np.arange(len(points))
    if len(parts) > 1:  # each piece repeats the points on its interfaces
        points, indices = np.unique(points, axis=0, return_inverse=True)
    indices_by_part = np.split(indices.ravel(), np.cumsum([len(each) for each in coordinates])[:-1])
    blocks = [
        block
        for part, point_indices in zip(parts, indices_by_part, strict=True)
        for block in _read_cells(document, part, point_indices, skip_ghosts=len(parts) > 1)
    ]
    return MeshFile(points.T, blocks)


def _read_cells(
    document: _Document, part: Element, point_indices: Indices, *, skip_ghosts: bool
) -> Iterator[CellBlock]:
    connectivity, ends, types = (
        document.read_array(part, f"Cells/DataArray[@Name='{name}']").astype(np.intp)
        for name in ("connectivity", "offsets", "types")
    )
    sizes = np.diff(ends, prepend=0)
    fields = {
        element.get("Name", ""): element
        for element in part.findall("CellData/DataArray")
        if "Int" in element.attrib["type"] and element.get("NumberOfComponents") in (None, "", "1")
    }
    is_owned = np.ones(types.size, dtype=bool)
    if skip_ghosts and "vtkGhostType" in fields:
        is_owned = document.decode_array(fields["vtkGhostType"]) == 0
    name = choose_label_field(fields)
    labels = None if name is None else document.decode_array(fields[name])
    for key in np.unique((sizes * 256 + types)[is_owned]).tolist():
        size, code = divmod(key, 256)
        shape = {3: "triangle", 4: "quad"}.get(size) if code == _POLYGON else _SHAPES.get(code)
        if shape is None:
            raise MeshFileError(f"it has cells of VTK type {code}; mesh it with simplices")
        cells = np.flatnonzero((sizes == size) & (types == code) & is_owned)
        order = [0, 1, 3, 2, 4, 5, 7, 6][:size] if code in (_PIXEL, _VOXEL) else range(size)
        nodes = point_indices[connectivity[ends[cells] - size + np.array(order)[:, None]]]
        groups = {} if labels is None else group_by_label(labels[cells])
        yield from split_by_groups(shape, nodes, groups)
