"""A room as one mesh in the camera frame, and exact attributes at ray hits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.sources.rooms import textures
from data_pipelines.sources.rooms.cameras import Camera
from data_pipelines.sources.rooms.floor_plan import ObjectInstance
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.primitives import MeshPart, compute_area_normals

CREASE_COSINE = 0.7  # Edges with a smaller cosine are flat-shaded, even on smooth parts.
_UV_AXES = np.array([[2, 1], [0, 2], [0, 1]])  # Indexed by the dominant axis of a face's normal.


class RoomMesh(NamedTuple):
    """All faces of a room, wound to face the camera so that any mesh renders from both sides."""

    vertices_camera: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    instance_indices: Int[np.ndarray, "faces"]  # The instance that each face belongs to.
    normals_camera: Float[np.ndarray, "faces 3"]
    # Multiplied by a ray (x / z, y / z, 1), these give 1 / z and (shading normal, u, v) / z.
    inverse_depth_planes: Float[np.ndarray, "faces 3"]
    attribute_planes: Float[np.ndarray, "faces 3 5"]
    texels_per_m: Float[np.ndarray, "faces"]
    material_indices: Int[np.ndarray, "faces"]
    materials: Sequence[Material]


def _normalize_vectors(vectors: Float[np.ndarray, "*vectors 3"]) -> Float[np.ndarray, "*vectors 3"]:
    lengths = np.sqrt(np.einsum("...k,...k", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-20)[..., None]


def _repeat_per_face(parts: Sequence[MeshPart], values: Sequence[float]) -> np.ndarray:
    return np.repeat(values, [len(part.faces) for part in parts])


def _compute_corner_uvs(
    parts: Sequence[MeshPart], triangles: Float[np.ndarray, "faces 3 3"]
) -> Float[np.ndarray, "faces 3 2"]:
    axes = _UV_AXES[np.abs(compute_area_normals(triangles)).argmax(axis=1)]
    periods = _repeat_per_face(parts, [part.material.period_m for part in parts])
    uvs = np.take_along_axis(triangles, axes[:, None], axis=2) / periods[:, None, None] + 0.5
    explicit_uvs = [part.corner_uvs for part in parts if part.corner_uvs is not None]
    if explicit_uvs:
        uvs[_repeat_per_face(parts, [part.corner_uvs is not None for part in parts])] = (
            np.concatenate(explicit_uvs)
        )
    return uvs


def _compute_corner_normals(
    parts: Sequence[MeshPart],
    faces: Int[np.ndarray, "faces 3"],
    area_normals: Float[np.ndarray, "faces 3"],
) -> Float[np.ndarray, "faces 3 3"]:
    normal_sums = [np.bincount(faces.ravel(), np.repeat(axis, 3)) for axis in area_normals.T]
    vertex_normals = _normalize_vectors(np.stack(normal_sums, axis=1))[faces]
    face_normals = _normalize_vectors(area_normals)
    below_crease_mask = np.einsum("fck,fk->fc", vertex_normals, face_normals) > CREASE_COSINE
    smooth_mask = (
        below_crease_mask & _repeat_per_face(parts, [part.smooth for part in parts])[:, None]
    )
    return np.where(smooth_mask[..., None], vertex_normals, face_normals[:, None])


def build_room_mesh(instances: Sequence[ObjectInstance], camera: Camera) -> RoomMesh:
    """Merges `instances` in the frame of `camera`, and precomputes interpolation planes."""
    models = [instance.model for instance in instances]
    parts = [part for model in models for part in model.parts]
    vertex_offsets = np.cumsum([0] + [len(model.vertices) for model in models[:-1]])
    faces = np.concatenate(
        [model.faces + start for model, start in zip(models, vertex_offsets, strict=True)]
    )
    vertices = camera.transform_to_camera(
        np.concatenate(
            [instance.transform_to_room(instance.model.vertices) for instance in instances]
        )
    )
    triangles = vertices[faces]
    area_normals = compute_area_normals(triangles)
    volumes = np.einsum("fk,fk->f", area_normals, triangles[:, 0])
    normal_signs = np.where(volumes > 0, -1.0, 1.0)
    # The inverse of the vertex matrix maps a ray to its barycentric coordinates divided by z.
    inverses = np.cross(np.roll(triangles, -1, axis=1), np.roll(triangles, -2, axis=1))
    inverses /= np.where(volumes == 0, 1, volumes)[:, None, None]
    uvs = _compute_corner_uvs(parts, np.concatenate([model.vertices for model in models])[faces])
    attributes = np.dstack(
        [_compute_corner_normals(parts, faces, area_normals) * normal_signs[:, None, None], uvs]
    )
    uv_areas = np.abs(np.linalg.det(uvs[:, 1:] - uvs[:, :1]))
    areas = np.maximum(np.linalg.norm(area_normals, axis=1), 1e-20)
    index_by_material = {
        material: index
        for index, material in enumerate(dict.fromkeys(part.material for part in parts))
    }
    return RoomMesh(
        vertices_camera=vertices,
        faces=np.where(normal_signs[:, None] < 0, faces[:, ::-1], faces),
        instance_indices=np.repeat(np.arange(len(models)), [len(model.faces) for model in models]),
        normals_camera=(_normalize_vectors(area_normals) * normal_signs[:, None]).astype(
            np.float32
        ),
        inverse_depth_planes=inverses.sum(axis=1).astype(np.float32),
        attribute_planes=(inverses.transpose(0, 2, 1) @ attributes).astype(np.float32),
        texels_per_m=(textures.TEXTURE_SIZE * np.sqrt(uv_areas / areas)).astype(np.float32),
        material_indices=_repeat_per_face(
            parts, [index_by_material[part.material] for part in parts]
        ),
        materials=list(index_by_material),
    )


class Hits(NamedTuple):
    """Rays, as (x / z, y / z), and the index of the first face that each one hits."""

    rays: Float[np.ndarray, "2 points"]
    faces: Int[np.ndarray, "points"]

    def select(self, selection: np.ndarray | slice) -> "Hits":
        return Hits(self.rays[:, selection], self.faces[selection])


class SurfacePoints(NamedTuple):
    """Attributes at ray hits. The coordinate axis comes first, which is fastest in NumPy."""

    positions_camera: Float[np.ndarray, "3 *points"]
    shading_normals_camera: Float[np.ndarray, "3 *points"]
    uvs: Float[np.ndarray, "2 *points"]


def compute_dot(
    first: Float[np.ndarray, "3 *points"], second: Float[np.ndarray, "3 *points"]
) -> Float[np.ndarray, "*points"]:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def compute_depths(mesh: RoomMesh, hits: Hits) -> Float[np.ndarray, "points"]:
    """Returns the camera-frame z of each hit, in metres."""
    x, y, constant = mesh.inverse_depth_planes.take(hits.faces, axis=0).T
    # An edge-on face has no unique depth; the lower bound keeps the result finite.
    return 1 / np.maximum(x * hits.rays[0] + y * hits.rays[1] + constant, 0.05)


def compute_surface_points(mesh: RoomMesh, hits: Hits) -> SurfacePoints:
    """Returns the position, shading normal and UV coordinates of each hit."""
    depths = compute_depths(mesh, hits)
    x, y, constant = np.ascontiguousarray(
        mesh.attribute_planes.take(hits.faces, axis=0).transpose(1, 2, 0)
    )
    attributes = (x * hits.rays[0] + y * hits.rays[1] + constant) * depths
    normals = attributes[:3] / np.sqrt(compute_dot(attributes[:3], attributes[:3]) + 1e-12)
    return SurfacePoints(
        np.concatenate([hits.rays * depths, depths[None]]), normals, attributes[3:]
    )
