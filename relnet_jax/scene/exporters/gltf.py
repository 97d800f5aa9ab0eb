"""Encodes a scene as binary glTF."""

from __future__ import annotations

import math
import struct
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from relnet_jax.scene.data import SceneData
from relnet_jax.scene.exporters.json_export import serialize_camera, serialize_object
from relnet_jax.scene.meshes import PosedMesh, get_posed_meshes
from relnet_jax.scene.rendering.palette import get_object_color
from relnet_jax.scene.room_frame import estimate_room_from_camera

if TYPE_CHECKING:
    import trimesh

# A glTF camera has y up and looks along -z.
_CAMERA_FROM_GLTF_CAMERA = np.diag([1.0, -1.0, -1.0, 1.0])
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
CHUNK_HEADER_BYTES = 8
CHECKSUM_KEY = "buffer_crc32"  # A key of `asset.extras`.


def encode_glb(scene: SceneData) -> bytes:
    """Encodes `scene` as a `.glb` in the room frame, with one node per object and the camera."""
    # trimesh is slow to import, and JSON and PNG exports do not need it.
    import trimesh

    room_from_camera = estimate_room_from_camera(scene)
    gltf_scene = trimesh.Scene()
    for index, posed_mesh in enumerate(get_posed_meshes(scene)):
        camera_from_object = np.eye(4)
        camera_from_object[:3] = np.c_[posed_mesh.rotation, posed_mesh.center]
        name = f"{scene.labels[index]}_{index + 1}"
        gltf_scene.add_geometry(
            _build_mesh(posed_mesh, index, serialize_object(scene, index)),
            node_name=name,
            geom_name=name,
            transform=room_from_camera @ camera_from_object,
        )

    def postprocess_tree(tree: dict[str, Any]) -> None:
        _set_buffer_targets(tree)
        if gltf_scene.is_empty:
            # trimesh adds an empty node to an empty scene.
            tree["nodes"], tree["scenes"][0]["nodes"] = [], []
        # trimesh's camera export computes the aspect as a ratio of angles, which distorts the view.
        camera_pose = room_from_camera @ _CAMERA_FROM_GLTF_CAMERA
        nodes = tree["nodes"]
        tree["scenes"][0]["nodes"].append(len(nodes))
        nodes.append({"name": "camera", "camera": 0, "matrix": camera_pose.T.ravel().tolist()})
        tree["cameras"] = [_build_camera(scene)]

    content = trimesh.exchange.gltf.export_glb(
        gltf_scene,
        include_normals=False,
        tree_postprocessor=postprocess_tree,
        buffer_postprocessor=_add_checksum,
    )
    return _remove_binary_chunk(content) if gltf_scene.is_empty else content


def _add_checksum(buffers: dict[str, bytes], tree: dict[str, Any]) -> None:
    tree["asset"]["extras"] = {CHECKSUM_KEY: zlib.crc32(b"".join(buffers.values()))}


def _set_buffer_targets(tree: dict[str, Any]) -> None:
    for accessor in tree.get("accessors", []):
        target = _ELEMENT_ARRAY_BUFFER if accessor["type"] == "SCALAR" else _ARRAY_BUFFER
        tree["bufferViews"][accessor["bufferView"]]["target"] = target


def _remove_binary_chunk(content: bytes) -> bytes:
    """Removes the empty final chunk, as glTF recommends, and updates the length in the header."""
    length = len(content) - CHUNK_HEADER_BYTES
    return content[:8] + struct.pack("<I", length) + content[12:length]


def _build_mesh(posed_mesh: PosedMesh, index: int, metadata: dict[str, Any]) -> trimesh.Trimesh:
    """Builds the coloured mesh of object `index` in its object frame, in metres."""
    import trimesh

    unit_vertices, faces = posed_mesh.get_unit_geometry()
    color = trimesh.visual.color.srgb_to_linear(np.array(get_object_color(index)) / 255)
    material = trimesh.visual.material.PBRMaterial(
        name=f"colour_{index + 1}",
        baseColorFactor=[*color, 1.0],
        metallicFactor=0.0,
        roughnessFactor=0.8,
    )
    # Scaling the vertices keeps every node's transform rigid.
    return trimesh.Trimesh(
        unit_vertices * posed_mesh.size,
        faces,
        visual=trimesh.visual.TextureVisuals(material=material),
        metadata=metadata,
        process=False,
    )


def _build_camera(scene: SceneData) -> dict[str, Any]:
    tan_half_xfov = float(scene.width / 2 / scene.K[0, 0])
    tan_half_yfov = float(scene.height / 2 / scene.K[1, 1])
    return {
        "name": "camera",
        "type": "perspective",
        "perspective": {
            "yfov": 2 * math.atan(tan_half_yfov),
            "aspectRatio": tan_half_xfov / tan_half_yfov,
            "znear": 0.05,
            "zfar": 1000.0,
        },
        "extras": serialize_camera(scene),
    }
