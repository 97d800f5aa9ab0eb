"""Validates the element tags of a MATLAB 5 file.

SciPy's reader trusts them: an unknown data type crashes the interpreter, and a wrong length or
dimension allocates gigabytes.
"""

import math
import struct
import zlib
from collections.abc import Iterator

from relnet_jax import files

_HEADER_BYTES, _TAG_BYTES = 128, 8
_MATRIX_TYPE, _COMPRESSED_TYPE = 14, 15
_VALUE_TYPES = frozenset([*range(1, 8), 9, 12, 13, 16, 17, 18])
_CELL_CLASS, _STRUCT_CLASS, _OBJECT_CLASS, _SPARSE_CLASS = 1, 2, 3, 5
_FUNCTION_CLASS, _OPAQUE_CLASS = 16, 17
_COMPLEX_FLAG = 0x800
_MAX_IMPLICIT_ITEMS = 10**6  # Empty strings and structs without fields occupy no bytes.


def validate_structure(content: bytes) -> None:
    """Checks the types and lengths of all elements. Other MATLAB versions are not checked.

    Raises:
        ValueError: An element is malformed, or expands to over `files.MAX_LABEL_BYTES`.
    """
    if 0 in content[:4] or content[124:126] == b"\0\2":  # Version 4 or 7.3.
        return
    byte_order = "<" if content[126:128] == b"IM" else ">"
    for data_type, data in _split_elements(memoryview(content)[_HEADER_BYTES:], byte_order):
        if data_type == _COMPRESSED_TYPE:
            expanded = zlib.decompressobj().decompress(data, files.MAX_LABEL_BYTES)
            for _, matrix in _split_elements(memoryview(expanded), byte_order):
                _validate_matrix(matrix, byte_order)
        else:
            _validate_matrix(data, byte_order)


def _split_elements(content: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yields the data type and the data of each element."""
    offset = 0
    while offset + _TAG_BYTES <= len(content):
        data_type, length = struct.unpack_from(f"{byte_order}II", content, offset)
        start = end = offset + _TAG_BYTES
        if data_type >> 16:  # Up to 4 bytes of data are packed into the tag.
            data_type, length, start = data_type & 0xFFFF, data_type >> 16, offset + 4
        else:
            end += length + (0 if data_type == _COMPRESSED_TYPE else -length % _TAG_BYTES)
        if start + length > min(end, len(content)):
            raise ValueError("truncated, or an element has a wrong length")
        yield data_type, content[start : start + length]
        offset = end


def _validate_matrix(content: memoryview, byte_order: str) -> None:
    if not content:
        return
    elements = list(_split_elements(content, byte_order))
    flags, _ = struct.unpack(f"{byte_order}II", elements[0][1])
    array_class = flags & 0xFF
    if array_class != _OPAQUE_CLASS:
        dimensions = struct.unpack(f"{byte_order}{len(elements[1][1]) // 4}I", elements[1][1])
        if array_class != _SPARSE_CLASS and math.prod(dimensions) > max(
            len(content), _MAX_IMPLICIT_ITEMS
        ):
            raise ValueError(f"an array of shape {dimensions} has only {len(content)} bytes")
    if array_class in (_CELL_CLASS, _STRUCT_CLASS, _OBJECT_CLASS, _FUNCTION_CLASS, _OPAQUE_CLASS):
        for data_type, data in elements:
            if data_type == _MATRIX_TYPE:
                _validate_matrix(data, byte_order)
        return
    # The flags, the dimensions and the name precede the values.
    expected_count = (6 if array_class == _SPARSE_CLASS else 4) + bool(flags & _COMPLEX_FLAG)
    if len(elements) != expected_count or any(item[0] not in _VALUE_TYPES for item in elements):
        raise ValueError("an array has missing values, or values of an unknown type")
