"""Decodes ASCII and binary PLY files.

No permissively licensed library reads ordinary files correctly. trimesh 5.2 rejects binary faces of
mixed sizes, and meshio 5.3 binary faces with colors. assimp-py 1.2 returns wrong geometry for
truncated ASCII files and float64 map coordinates. miniply fills concave faces. plyfile is GPL.
"""

import codecs
import re
from typing import NamedTuple

import numpy as np

from data_pipelines.meshes.parts import DecodedPart, check_indices, decode_text
from data_pipelines.meshes.polygons import make_polygon_part, triangulate_strip

_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
# The other type names, such as "short" and "float32", have the same meaning in NumPy.
_NUMPY_TYPES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}


class _Property(NamedTuple):
    name: str
    value_dtype: np.dtype
    length_dtype: np.dtype | None  # None unless the property is a list.


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


class _Column(NamedTuple):
    values: np.ndarray  # All rows in sequence.
    lengths: np.ndarray  # The number of values in each row.


def decode_ply(content: bytes) -> list[DecodedPart]:
    """Returns the file's polygons and strips, without colors. Raises `ValueError` if malformed."""
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = decode_text(content).encode(errors="surrogateescape")
    header_end = re.search(rb"(?<=\s)end_header[ \t]*(\r\n|\n|\r)", content)
    if not header_end or not content.lstrip().lower().startswith(b"ply"):
        raise ValueError("it has no PLY header")
    byte_order, elements = _parse_header(decode_text(content[: header_end.start()]))
    body = content[header_end.end() :]
    if byte_order is None:  # Converted to binary, so that one reader serves both encodings.
        body = np.array(body.rstrip(b"\0\x1a").split(), np.float64).tobytes()
    tables, offset = {}, 0
    for element in elements:
        tables[element.name], offset = _read_element(body, offset, element)

    vertices = np.stack([tables["vertex"][axis].values for axis in "xyz"], axis=1, dtype=np.float64)
    parts = []
    if faces := tables.get("face"):
        parts.append(make_polygon_part(vertices, *_get_index_column(faces)))
    if strip_table := tables.get("tristrips"):
        indices, lengths = _get_index_column(strip_table)
        check_indices(indices[indices != -1], len(vertices))
        # A strip ends with its row, or at an index of -1.
        ends = np.union1d(np.cumsum(lengths), np.flatnonzero(indices == -1))
        strips = [strip[strip != -1] for strip in np.split(indices.astype(np.intp), ends)]
        parts.append(DecodedPart(vertices, np.concatenate(list(map(triangulate_strip, strips)))))
    return parts


def _get_index_column(table: dict[str, _Column]) -> _Column:
    return table["vertex_index" if "vertex_index" in table else "vertex_indices"]


def _parse_header(header: str) -> tuple[str | None, list[_Element]]:
    """Returns the byte order, which is None for ASCII, and the elements in file order."""
    byte_order: str | None = None
    elements: list[_Element] = []

    def parse_dtype(name: str) -> np.dtype:
        if byte_order is None:
            return np.dtype(np.float64)
        dtype = np.dtype(_NUMPY_TYPES.get(name, name))
        if dtype.kind not in "iuf":
            raise ValueError(f"{name} is not a PLY type")
        return dtype.newbyteorder("<" if byte_order == "<" else ">")

    for line in header.splitlines():
        match line.split():
            case ["format", encoding, *_] if encoding != "ascii":
                byte_order = _BYTE_ORDERS[encoding]
            case ["element", name, row_count] if row_count.isdecimal():
                elements.append(_Element(name, int(row_count), []))
            case ["property", "list", length_type, value_type, name] if elements:
                dtypes = parse_dtype(value_type), parse_dtype(length_type)
                elements[-1].properties.append(_Property(name, *dtypes))
            case ["property", value_type, name] if elements:
                elements[-1].properties.append(_Property(name, parse_dtype(value_type), None))
            case ["element" | "property", *_]:
                raise ValueError(f"invalid header line {line!r}")
    return byte_order, [element for element in elements if element.row_count and element.properties]


def _read_row(body: bytes, offset: int, element: _Element) -> tuple[list[np.ndarray], int]:
    """Returns the values of each property in the row at `offset`, and the next row's offset."""

    def read_values(dtype: np.dtype, count: float) -> np.ndarray:
        nonlocal offset
        if not 0 <= count * dtype.itemsize <= len(body) - offset or count % 1:
            raise ValueError(f"truncated or damaged: expected {element.row_count} {element.name}s")
        values = np.frombuffer(body, dtype, int(count), offset)
        offset += values.nbytes
        return values

    row = [
        read_values(value_dtype, 1 if length_dtype is None else read_values(length_dtype, 1).item())
        for _, value_dtype, length_dtype in element.properties
    ]
    return row, offset


def _read_element(body: bytes, offset: int, element: _Element) -> tuple[dict[str, _Column], int]:
    """Returns the columns of the element at `offset` by name, and the next element's offset."""
    first_row, first_row_end = _read_row(body, offset, element)
    end = offset + element.row_count * (first_row_end - offset)
    columns = _read_uniform_rows(body[offset:end], element, first_row) if end <= len(body) else None
    if columns is None:
        rows, end = [], offset
        for _ in range(element.row_count):
            row, end = _read_row(body, end, element)
            rows.append(row)
        columns = [
            _Column(np.concatenate(cells), np.array(list(map(len, cells))))
            for cells in zip(*rows, strict=True)
        ]
    return dict(zip((item.name for item in element.properties), columns, strict=True)), end


def _read_uniform_rows(
    content: bytes, element: _Element, first_row: list[np.ndarray]
) -> list[_Column] | None:
    """Reads all rows at once. Returns None if their list lengths differ from `first_row`'s."""
    rows = np.frombuffer(content, np.uint8).reshape(element.row_count, -1)
    columns = []
    for (_, value_dtype, length_dtype), values in zip(element.properties, first_row, strict=True):
        if length_dtype is not None:
            length_bytes, rows = np.hsplit(rows, [length_dtype.itemsize])
            if np.any(length_bytes != length_bytes[0]):
                return None
        value_bytes, rows = np.hsplit(rows, [values.nbytes])
        lengths = np.full(element.row_count, len(values))
        columns.append(_Column(np.frombuffer(value_bytes.tobytes(), value_dtype), lengths))
    return columns
