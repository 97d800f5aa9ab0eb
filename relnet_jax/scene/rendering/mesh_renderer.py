"""Renders posed meshes with shading and per-pixel occlusion."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image

from relnet_jax.scene.meshes import PosedMesh
from relnet_jax.scene.rendering import shading
from relnet_jax.scene.rendering.palette import get_object_color
from relnet_jax.scene.rendering.rasterizer import DepthBuffer
from relnet_jax.scene.room_frame import estimate_room_rotation


def render_meshes(
    posed_meshes: Sequence[PosedMesh],
    projection: Float[np.ndarray, "4 4"],
    image_size: tuple[int, int],
    mesh_opacity: float = 1.0,
    cuboid_opacity: float = 1.0,
) -> tuple[Image.Image, DepthBuffer]:
    """Renders objects in their palette colours, lit from above.

    Args:
        posed_meshes: The objects, in the camera frame. Their rotations define "above".
        projection: Maps homogeneous camera points to `(x w, y w, w, depth_key w)`, with x and y in
            pixels. It may be perspective or orthographic; `rasterizer` defines the depth key.
        image_size: Output `(width, height)`, in pixels.
        mesh_opacity: Alpha of the objects that have a mesh, in [0, 1].
        cuboid_opacity: Alpha of the objects that have none, which are drawn as cuboids.

    Returns:
        An RGBA image with a transparent background, and its depth buffer.
    """
    rotations = np.array([posed_mesh.rotation for posed_mesh in posed_meshes])
    light_camera = shading.LIGHT_DIRECTION_ROOM @ estimate_room_rotation(rotations)
    depth_buffer, eye = DepthBuffer(*image_size), np.linalg.inv(projection)[:, 3]
    colors = np.empty((len(posed_meshes), 4))
    for index, posed_mesh in enumerate(posed_meshes):
        unit_vertices, faces = posed_mesh.get_unit_geometry()
        vertices = posed_mesh.transform_to_camera(unit_vertices)
        is_culled = _find_culled_faces(vertices, faces, eye)
        normals = shading.compute_corner_normals(vertices, faces)[~is_culled]
        faces = faces[~is_culled]
        intensities = shading.compute_intensities(normals, unit_vertices[faces, 1], light_camera)
        triangles = (vertices @ projection[:, :3].T + projection[:, 3]).take(faces, axis=0)
        depth_buffer.draw_triangles(triangles[..., :3], triangles[..., 3], intensities, index)
        opacity = cuboid_opacity if posed_mesh.mesh is None else mesh_opacity
        colors[index] = *get_object_color(index), 255 * opacity
    return Image.fromarray(depth_buffer.to_rgba(colors)), depth_buffer


def _find_culled_faces(
    vertices: Float[np.ndarray, "vertices 3"],
    faces: Int[np.ndarray, "faces 3"],
    eye: Float[np.ndarray, "4"],
) -> Bool[np.ndarray, " faces"]:
    """Masks the back faces of a closed mesh. `eye` is homogeneous, so it may be at infinity."""
    edges = faces.astype(np.int64), np.roll(faces, 1, axis=1).astype(np.int64)
    forward_ids, reverse_ids = (
        np.sort(start * len(vertices) + end, axis=None) for start, end in (edges, edges[::-1])
    )
    if not np.array_equal(forward_ids, reverse_ids):  # An open mesh shows its back faces.
        return np.zeros(len(faces), bool)
    a, b, c = vertices.take(faces.T, axis=0)
    normals = np.cross(b - a, c - a)
    plane_offsets = np.einsum("fk,fk->f", normals, a)
    # The offsets sum to six times the signed volume, which is negative for inward winding.
    return (normals @ eye[:3] - eye[3] * plane_offsets) * plane_offsets.sum() < 0
