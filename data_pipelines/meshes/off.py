"""Decodes Geomview's OFF format.

No library reads polygons correctly. trimesh 5.2 fills concave faces, assimp-py 1.2 drops a face of
12 corners and accepts truncated files, and meshio 5.3 reads only triangles.
"""

import re

import numpy as np

from data_pipelines.meshes.parts import DecodedPart, decode_text
from data_pipelines.meshes.polygons import make_polygon_part


def decode_off(content: bytes) -> list[DecodedPart]:
    """Returns the file's one part, without colors. Raises `ValueError` if it is malformed."""
    text = re.sub(r"#[^\r\n]*", "", decode_text(content)).lstrip()
    # Many of ModelNet's files have no separator between the keyword and the counts.
    if not (keyword := re.match(r"(ST)?C?N?OFF", text, re.IGNORECASE)):
        raise ValueError("it does not start with OFF")
    rows = [tokens for line in text[keyword.end() :].splitlines() if (tokens := line.split())]
    vertex_count, face_count = map(int, rows[0][:2]) if rows else (0, 0)
    vertex_rows, face_rows = rows[1:][:vertex_count], rows[1:][vertex_count:][:face_count]
    corner_counts = [int(row[0]) for row in face_rows]
    polygons = [row[1:][:count] for row, count in zip(face_rows, corner_counts, strict=True)]
    actual_counts = len(vertex_rows), len(face_rows), list(map(len, polygons))
    if actual_counts != (vertex_count, face_count, corner_counts):
        raise ValueError(f"truncated: expected {vertex_count} vertices and {face_count} faces")
    vertices = np.array([row[:3] for row in vertex_rows], np.float64).reshape(vertex_count, 3)
    indices = np.array([index for polygon in polygons for index in polygon], np.intp)
    return [make_polygon_part(vertices, indices, np.array(corner_counts, np.intp))]
