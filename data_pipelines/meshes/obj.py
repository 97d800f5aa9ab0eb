"""Decodes the polygons and diffuse materials of Wavefront OBJ files.

No library reads ordinary files correctly. trimesh 5.2 fills concave faces and misreads relative
indices. assimp-py 1.2 rejects files with lines, even with `SortByPType`, and rounds coordinates to
float32. The ufbx 0.0.5 binding crashes on valid files. tinyobjloader, rapidobj and Lagrange lack
wheels for a supported platform.
"""

import collections
import dataclasses
import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Int
from trimesh.exchange.obj import parse_mtl

from data_pipelines.meshes.parts import DEFAULT_COLOR, DecodedPart, ResourceReader, decode_text
from data_pipelines.meshes.polygons import triangulate_polygons


@dataclasses.dataclass
class _Polygons:
    """The faces of one material."""

    corners: list[str] = dataclasses.field(default_factory=list)  # As `v/vt/vn` tokens.
    corner_counts: list[int] = dataclasses.field(default_factory=list)
    # The numbers of `v`, `vt` and `vn` statements that precede each face.
    preceding_counts: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)

    def resolve_indices(self) -> Int[np.ndarray, "corners 3"]:
        """Returns zero-based `v`, `vt` and `vn` indices. An absent one is negative."""
        tokens = [token or 0 for item in self.corners for token in f"{item}//".split("/")[:3]]
        indices = np.fromiter(map(int, tokens), np.intp).reshape(-1, 3)
        counts = np.repeat(self.preceding_counts, self.corner_counts, axis=0)
        return np.where(indices < 0, indices + counts, indices - 1)


def decode_obj(content: bytes, read_resource: ResourceReader) -> list[DecodedPart]:
    """Returns one part per material. Points and lines are skipped, since they have no surface.

    Raises:
        ValueError: A statement is malformed or is a free-form surface, or an index is out of range.
    """
    positions, vertex_colors = [], []
    uvs: list[Any] = []
    normal_ids: list[int] = []  # Equal for equal normals.
    id_by_normal: dict[tuple[str, ...], int] = {}
    materials: dict[str, dict[str, Any]] = {}
    polygons_by_material: dict[str, _Polygons] = collections.defaultdict(_Polygons)
    material_name = ""
    for line in re.sub(r"\\(\r\n|\n|\r)(?=[ \t]*[-+.\d])", " ", decode_text(content)).splitlines():
        try:
            match line.partition("#")[0].split():
                case ["v", *tokens]:
                    x, y, z = map(float, tokens[:3])
                    positions.append((x, y, z))
                    if len(tokens) >= 6:
                        vertex_colors.append(tuple(map(float, tokens[3:6])))
                case ["f", *corners]:
                    polygons = polygons_by_material[material_name]
                    polygons.corners += corners
                    polygons.corner_counts.append(len(corners))
                    polygons.preceding_counts.append((len(positions), len(uvs), len(normal_ids)))
                case ["vn", *tokens]:
                    normal_ids.append(id_by_normal.setdefault(tuple(tokens), len(id_by_normal)))
                case ["vt", *tokens]:
                    uvs.append([*tokens, "0", "0"][:2])
                case ["usemtl", *_]:
                    material_name = " ".join(line.split()[1:])
                case ["mtllib", *_]:
                    materials |= _read_materials(line.strip()[len("mtllib") :], read_resource)
                case ["surf", *_]:
                    raise ValueError("free-form surfaces are not supported; export polygons")
        except ValueError as error:
            raise ValueError(f"{line[:60]!r}: {error}") from error

    vertices = np.array(positions).reshape(-1, 3)
    default_color = np.median(vertex_colors, axis=0) if vertex_colors else np.array(DEFAULT_COLOR)
    default_color /= 255 if default_color.max() > 1 else 1
    is_textured = any("image" in material for material in materials.values())
    uv_array = np.array(uvs if is_textured else [], np.float64).reshape(-1, 2)
    attributes = vertices, uv_array, np.array([*normal_ids, len(id_by_normal)])
    return [
        _make_part(*attributes, polygons, {"kd": default_color} | materials.get(name, {}))
        for name, polygons in polygons_by_material.items()
    ]


def _read_materials(filenames: str, read_resource: ResourceReader) -> dict[str, dict[str, Any]]:
    """Reads the argument of `mtllib`: one name that may contain spaces, or several names."""
    content = read_resource(filenames.strip())
    contents = [content] if content else filter(None, map(read_resource, filenames.split()))
    # In `map_Kd`, options such as `-s 1 1 1` may precede the name.
    resolver = SimpleNamespace(
        get=lambda name: read_resource(name) or read_resource(name.split()[-1])
    )
    return parse_mtl("\n".join(map(decode_text, contents)), resolver)


def _make_part(
    vertices: np.ndarray,
    uvs: np.ndarray,
    normal_ids: np.ndarray,
    polygons: _Polygons,
    material: dict[str, Any],
) -> DecodedPart:
    """Triangulates `polygons`. The last of `normal_ids` is for corners without a normal."""
    indices, uv_indices, normal_indices = polygons.resolve_indices().T
    triangles = triangulate_polygons(vertices, indices, np.array(polygons.corner_counts))
    # A vertex is duplicated for each of its normals, so that sharp edges are shaded as such.
    keys = indices * len(normal_ids) + normal_ids[normal_indices.clip(-1, len(normal_ids) - 1)]
    _, first_corners, split_indices = np.unique(keys, return_index=True, return_inverse=True)
    color = tuple(np.nan_to_num(np.resize(material["kd"], 3)).clip(0, 1))
    part = DecodedPart(vertices[indices[first_corners]], split_indices[triangles], color)
    has_uv = (uv_indices >= 0) & (uv_indices < len(uvs))
    if "image" not in material or not has_uv.any():
        return part
    corner_uvs = uvs[np.where(has_uv, uv_indices, 0)[triangles]]
    return part._replace(texture=material["image"], corner_uvs=corner_uvs)
