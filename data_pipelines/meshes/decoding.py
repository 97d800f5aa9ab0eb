"""Selects the decoder for a mesh file, and validates its result."""

import io
import logging
from pathlib import PurePath

import numpy as np
import trimesh

from data_pipelines.meshes import gltf, obj, off, ply
from data_pipelines.meshes.parts import DecodedPart, ResourceReader
from relnet_jax.errors import InputError, translate_read_errors

MESH_SUFFIXES = (".obj", ".glb", ".gltf", ".ply", ".stl", ".off")
_MAX_COORDINATE = 1e30  # Larger values overflow in areas and volumes, or in float32.

# Without a handler, trimesh prints a traceback for STL normals such as `-1.#IND`, which are unused.
logging.getLogger("trimesh").addHandler(logging.NullHandler())


def decode_mesh(
    content: bytes, name: str, read_resource: ResourceReader = lambda _: None
) -> list[DecodedPart]:
    """Decodes a mesh file to triangles.

    Args:
        content: The file's content.
        name: The file's name, for error messages. Its suffix selects the format.
        read_resource: Supplies the materials, textures and buffers that the file references. No
            other file is opened.

    Returns:
        At least one part. Each has a face, finite coordinates and no unreferenced vertex.

    Raises:
        InputError: The suffix is not in `MESH_SUFFIXES`, or the file is malformed, has no
            triangles or uses an unsupported feature.
    """
    suffix = PurePath(name).suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{name}: save the mesh as one of {', '.join(MESH_SUFFIXES)}")
    # Non-finite coordinates are reported below, instead of through NumPy's warnings.
    with translate_read_errors(name, "mesh"), np.errstate(all="ignore"):
        parts = _decode_parts(content, suffix, read_resource)
        parts = [_remove_unreferenced_vertices(part) for part in parts if len(part.faces)]
        if not parts:
            raise ValueError("it has no triangles")
        if not all(np.abs(part.vertices).max() < _MAX_COORDINATE for part in parts):
            raise ValueError("its coordinates are not finite in single precision")
    return parts


def _decode_parts(content: bytes, suffix: str, read_resource: ResourceReader) -> list[DecodedPart]:
    match suffix:
        case ".obj":
            return obj.decode_obj(content, read_resource)
        case ".off":
            return off.decode_off(content)
        case ".ply":
            return ply.decode_ply(content)
        case ".stl":
            mesh = trimesh.load_mesh(io.BytesIO(content), "stl", process=False)
            return [DecodedPart(np.array(mesh.vertices), np.array(mesh.faces))]
        case _:
            return gltf.decode_gltf(content, read_resource)


def _remove_unreferenced_vertices(part: DecodedPart) -> DecodedPart:
    used_indices, faces = np.unique(part.faces, return_inverse=True)
    return part._replace(vertices=part.vertices[used_indices], faces=faces.reshape(-1, 3))
