"""Diffuse shading of triangle meshes."""

import numpy as np
from jaxtyping import Float, Int

# Towards a light above, behind and left of the viewer, so that a cuboid's faces all differ.
LIGHT_DIRECTION_ROOM = np.array([-0.36, 0.8, 0.48])
_AMBIENT_INTENSITY = 0.36
_BASE_ATTENUATION = 0.35
_CREASE_COSINE = np.cos(np.radians(30))


def compute_intensities(
    corner_normals: Float[np.ndarray, "faces 3 3"],
    corner_heights: Float[np.ndarray, "faces 3"],
    light_direction: Float[np.ndarray, "3"],
) -> Float[np.ndarray, "faces 3"]:
    """Computes half-Lambert shading, attenuated towards the base of the object.

    Args:
        corner_normals: Unit normals at the three corners of each face.
        corner_heights: The corners' y coordinates in the object's unit cube, in [-0.5, 0.5].
        light_direction: Unit vector towards the light, in the frame of `corner_normals`.

    Returns:
        The brightness of each corner, in [0, 1].
    """
    diffuse = (1 + corner_normals @ light_direction) / 2
    # The attenuation distinguishes a seat from a backrest in the top view.
    diffuse *= 1 - _BASE_ATTENUATION * (0.5 - corner_heights)
    return _AMBIENT_INTENSITY + (1 - _AMBIENT_INTENSITY) * diffuse


def compute_corner_normals(
    vertices: Float[np.ndarray, "vertices 3"], faces: Int[np.ndarray, "faces 3"]
) -> Float[np.ndarray, "faces 3 3"]:
    """Computes normals that are smooth on curved surfaces and flat next to creases.

    Args:
        vertices: Vertex positions.
        faces: Vertex indices of each triangle.

    Returns:
        A unit normal for each corner of each face, in the frame of `vertices`.
    """
    a, b, c = vertices.take(faces.T, axis=0)
    area_normals = np.cross(b - a, c - a)
    vertex_sums = [
        np.bincount(faces.ravel(), np.repeat(component, 3), len(vertices))
        for component in area_normals.T
    ]
    smooth = _normalize_vectors(np.stack(vertex_sums, axis=1)).take(faces, axis=0)
    flat = _normalize_vectors(area_normals)
    # One creased corner makes the entire face flat; large faces would otherwise show gradients.
    is_smooth = np.einsum("fck,fk->cf", smooth, flat, order="C").min(axis=0) > _CREASE_COSINE
    return np.where(is_smooth[:, None, None], smooth, flat[:, None])


def _normalize_vectors(vectors: Float[np.ndarray, "vectors 3"]) -> Float[np.ndarray, "vectors 3"]:
    return vectors / np.sqrt(np.einsum("vk,vk->v", vectors, vectors)).clip(1e-30)[:, None]
