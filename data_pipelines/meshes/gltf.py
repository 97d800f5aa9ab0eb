"""Decodes a glTF 2 file's default scene with Assimp.

assimp-py takes a path, opens any file that the document references and does not expose embedded
images. It therefore receives a temporary copy that has only the geometry.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import assimp_py
import numpy as np

from data_pipelines.meshes.gltf_resources import GltfResources, get_uv_attribute_name
from data_pipelines.meshes.parts import DecodedPart, ResourceReader
from relnet_jax import files

MAX_DECODED_BYTES = 1000 * files.MB
MAX_NODE_DEPTH = 500  # Assimp traverses nodes recursively, on the native stack.
# Prefixes of the extensions that do not affect geometry.
_SUPPORTED_EXTENSIONS = (
    "KHR_materials_",
    "KHR_texture_",
    "EXT_texture_",
    "KHR_lights_",
    "KHR_technique",
)
_NODE_FIELDS = ("children", "matrix", "translation", "rotation", "scale")
_TRIANGLES = 4  # Lower primitive modes are points and lines; higher ones are strips and fans.
_FLOAT = 5126
_COMPONENT_BYTES = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, _FLOAT: 4}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}


def decode_gltf(content: bytes, read_resource: ResourceReader) -> list[DecodedPart]:
    """Returns one part per triangle primitive and node, in the scene's frame.

    Raises:
        ValueError: The file is malformed, exceeds a limit or needs an unsupported extension.
    """
    resources = GltfResources(content, read_resource)
    _check_extensions(resources.document)
    geometry, primitives = _extract_geometry(resources.document)
    if not primitives:
        return []
    scene = _import_geometry(geometry, resources)

    parts = []
    for mesh_index, scene_from_mesh in _list_mesh_instances(scene.root_node, np.eye(4)):
        mesh = scene.meshes[mesh_index]
        primitive = primitives[int(scene.materials[mesh.material_index]["NAME"])]
        # Assimp drops faces that have an invalid index, without an error.
        if mesh.num_faces != _count_faces(resources.document, primitive):
            raise ValueError("a face index is outside the range of its vertices")
        linear, translation = scene_from_mesh[:3, :3], scene_from_mesh[:3, 3]
        winding = -1 if np.linalg.det(linear) < 0 else 1  # Keeps a mirrored part's normals outward.
        part = DecodedPart(
            np.reshape(mesh.vertices, (-1, 3)) @ linear.T + translation,
            np.array(mesh.indices, np.intp).reshape(-1, 3)[:, ::winding],
        )
        colors, uvs = (
            np.reshape(channels[0], (mesh.num_vertices, -1)) if channels else None
            for channels in (mesh.colors, mesh.texcoords)
        )
        parts.append(resources.add_material(part, primitive, colors, uvs))
    return parts


def _check_extensions(document: dict[str, Any]) -> None:
    if not (version := str(document.get("asset", {}).get("version", 2))).startswith("2"):
        raise ValueError(f"glTF {version} is not supported; export glTF 2")
    # Instancing changes the geometry even where it is declared optional.
    instancing = {"EXT_mesh_gpu_instancing"} & set(document.get("extensionsUsed", []))
    for name in [*document.get("extensionsRequired", []), *instancing]:
        if not name.startswith(_SUPPORTED_EXTENSIONS):
            raise ValueError(f"the extension {name} is not supported; export without it")


def _check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_DECODED_BYTES:
        raise ValueError(f"its arrays take over {MAX_DECODED_BYTES // files.MB} MB")


def _count_faces(document: dict[str, Any], primitive: dict[str, Any]) -> int:
    accessor = document["accessors"][primitive.get("indices", primitive["attributes"]["POSITION"])]
    if primitive.get("mode", _TRIANGLES) != _TRIANGLES:
        return accessor["count"] - 2
    if accessor["count"] % 3:
        raise ValueError(f"a triangle list has {accessor['count']} indices, not a multiple of 3")
    return accessor["count"] // 3


def _list_nodes(document: dict[str, Any], root_indices: list[int]) -> Iterator[dict[str, Any]]:
    """Yields the nodes under `root_indices`. Raises `ValueError` unless they form shallow trees."""
    pending = [(index, 1) for index in root_indices]
    visited_indices = set()
    for index, depth in pending:
        if index in visited_indices:
            raise ValueError(f"node {index} has several parents, or is its own ancestor")
        if depth > MAX_NODE_DEPTH:
            raise ValueError(f"its node hierarchy has over {MAX_NODE_DEPTH} levels")
        visited_indices.add(index)
        node = document["nodes"][index]
        pending += [(child_index, depth + 1) for child_index in node.get("children", [])]
        yield node


def _extract_geometry(document: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns a document with only the scene's triangles, and their original primitives.

    Each primitive gets an empty material whose name is its index in the returned list.
    """
    root_indices = document["scenes"][document.get("scene", 0)].get("nodes", [])
    meshes: dict[int, list[dict[str, Any]]] = {}
    primitives: list[Any] = []
    byte_count = 0
    for node in _list_nodes(document, root_indices):
        if "mesh" not in node:
            continue
        selected = []
        for primitive in document["meshes"][node["mesh"]]["primitives"]:
            if primitive.get("mode", _TRIANGLES) < _TRIANGLES:
                continue
            if _count_faces(document, primitive) < 1:
                continue
            fields = {key: primitive[key] for key in ("indices", "mode") if key in primitive}
            attributes = _select_attributes(document, primitive)
            selected.append(fields | {"attributes": attributes, "material": len(primitives)})
            primitives.append(primitive)
            for index in [*attributes.values(), primitive.get("indices", attributes["POSITION"])]:
                accessor = document["accessors"][index]
                byte_count += 4 * _COMPONENT_COUNTS[accessor["type"]] * abs(accessor["count"])
                _check_byte_count(byte_count)
                _check_sparse_ranges(document, accessor)
        if selected:
            meshes.setdefault(node["mesh"], selected)

    return {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": root_indices}],
        "nodes": [
            {key: node[key] for key in _NODE_FIELDS if key in node}
            | ({"mesh": node["mesh"]} if node.get("mesh") in meshes else {})
            for node in document.get("nodes", [])
        ],
        "meshes": [
            {"primitives": meshes.get(index, [])} for index in range(max(meshes, default=-1) + 1)
        ],
        "materials": [{"name": str(index)} for index in range(len(primitives))],
        "accessors": document.get("accessors", []),
        "bufferViews": document.get("bufferViews", []),
    }, primitives


def _select_attributes(document: dict[str, Any], primitive: dict[str, Any]) -> dict[str, int]:
    """Returns the accessor indices of the positions, the colors and the base texture's UVs."""
    attributes, accessors = primitive["attributes"], document["accessors"]
    positions = accessors[attributes["POSITION"]]
    # Assimp reinterprets integer positions and UVs as floats, without an error.
    if (positions["componentType"], positions["type"]) != (_FLOAT, "VEC3"):
        raise ValueError("POSITION must be 3 floats; export without KHR_mesh_quantization")
    if not positions.keys() & {"bufferView", "sparse"}:
        raise ValueError("POSITION has no data; export without KHR_draco_mesh_compression")
    selected = {name: attributes[name] for name in ("POSITION", "COLOR_0") if name in attributes}
    uv_index = attributes.get(get_uv_attribute_name(document, primitive))
    if uv_index is not None and accessors[uv_index]["componentType"] == _FLOAT:
        selected["TEXCOORD_0"] = uv_index
    return selected


def _check_sparse_ranges(document: dict[str, Any], accessor: dict[str, Any]) -> None:
    """Validates an accessor's sparse substitutions, on which Assimp crashes if malformed."""
    if "sparse" not in accessor:
        return
    sparse = accessor["sparse"]
    for source, item_bytes in [
        (sparse["indices"], _COMPONENT_BYTES[sparse["indices"]["componentType"]]),
        (
            sparse["values"],
            _COMPONENT_BYTES[accessor["componentType"]] * _COMPONENT_COUNTS[accessor["type"]],
        ),
    ]:
        start, view = source.get("byteOffset", 0), document["bufferViews"][source["bufferView"]]
        if not 0 <= start < start + sparse["count"] * item_bytes <= view["byteLength"]:
            raise ValueError(f"a sparse accessor exceeds buffer view {source['bufferView']}")


def _import_geometry(geometry: dict[str, Any], resources: GltfResources) -> assimp_py.Scene:
    with tempfile.TemporaryDirectory() as directory:
        buffers, byte_count = [], 0
        for index in range(len(resources.document["buffers"])):
            content = resources.read_buffer(index)
            _check_byte_count(byte_count := byte_count + len(content))
            Path(directory, f"{index}.bin").write_bytes(content)
            buffers.append({"uri": f"{index}.bin", "byteLength": len(content)})
        path = Path(directory, "model.gltf")
        path.write_text(json.dumps(geometry | {"buffers": buffers}))
        try:
            return assimp_py.import_file(str(path), assimp_py.Process_ValidateDataStructure)
        except RuntimeError as error:
            raise ValueError(str(error).rpartition(f"{path}': ")[2]) from error


def _list_mesh_instances(
    node: assimp_py.Node, scene_from_parent: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the mesh index and the 4x4 transform of each mesh under `node`."""
    scene_from_node = scene_from_parent @ np.array(node.transformation)
    for mesh_index in node.mesh_indices or []:
        yield mesh_index, scene_from_node
    for child in node.children or []:
        yield from _list_mesh_instances(child, scene_from_node)
