"""Triangulates convex and concave polygons."""

import mapbox_earcut
import numpy as np
from jaxtyping import Float, Int

from data_pipelines.meshes.parts import DecodedPart, check_indices

MAX_CONCAVE_CORNERS = 20_000  # Ear clipping takes quadratic time at worst.


def triangulate_polygons(
    vertices: Float[np.ndarray, "vertices 3"],
    indices: Int[np.ndarray, " corners"],
    corner_counts: Int[np.ndarray, " polygons"],
) -> Int[np.ndarray, "faces 3"]:
    """Triangulates polygons, preserving their order and winding.

    Args:
        vertices: The vertex positions.
        indices: The vertex index of each corner, for all polygons in sequence.
        corner_counts: The size of each polygon. Those under 3 are skipped.

    Returns:
        The triangles, as positions in `indices`, so that they also select per-corner attributes.

    Raises:
        ValueError: An index is out of range, or a concave polygon exceeds `MAX_CONCAVE_CORNERS`.
    """
    check_indices(indices, len(vertices))
    points = vertices[indices.astype(np.intp)]
    first_corners = np.cumsum(corner_counts) - corner_counts
    triangle_counts = np.maximum(corner_counts - 2, 0)
    first_triangles = np.cumsum(triangle_counts) - triangle_counts
    polygon_indices = np.repeat(np.arange(len(corner_counts)), triangle_counts)
    fan_steps = np.arange(len(polygon_indices)) - first_triangles[polygon_indices]
    fans = first_corners[polygon_indices, None] + np.stack(
        [np.zeros_like(fan_steps), fan_steps + 1, fan_steps + 2], axis=1
    )

    # A fan covers its polygon exactly unless one of its triangles opposes the polygon's normal.
    fan_normals = _compute_area_normals(points[fans])
    normals = np.zeros((len(corner_counts), 3))
    np.add.at(normals, polygon_indices, fan_normals)
    is_reversed = np.sum(fan_normals * normals[polygon_indices], axis=1) < 0
    is_retained = np.ones(len(fans), bool)
    for polygon in np.unique(polygon_indices[is_reversed]):
        first_corner, first_triangle = first_corners[polygon], first_triangles[polygon]
        ears = _clip_ears(points[first_corner:][: corner_counts[polygon]], normals[polygon])
        fans[first_triangle:][: len(ears)] = first_corner + ears
        is_retained[first_triangle:][len(ears) : triangle_counts[polygon]] = False
    return fans[is_retained]


def make_polygon_part(
    vertices: Float[np.ndarray, "vertices 3"],
    indices: Int[np.ndarray, " corners"],
    corner_counts: Int[np.ndarray, " polygons"],
) -> DecodedPart:
    """Returns the result of `triangulate_polygons` as a part with the default material."""
    triangles = triangulate_polygons(vertices, indices, corner_counts)
    return DecodedPart(vertices, indices[triangles].astype(np.intp))


def triangulate_strip(indices: Int[np.ndarray, " corners"]) -> Int[np.ndarray, "faces 3"]:
    """Returns the triangles of a strip, all with the winding of the first."""
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    faces[1::2] = faces[1::2, ::-1]
    return faces


def _compute_area_normals(triangles: Float[np.ndarray, "faces 3 3"]) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def _clip_ears(
    points: Float[np.ndarray, "corners 3"], normal: Float[np.ndarray, "3"]
) -> Int[np.ndarray, "faces 3"]:
    """Returns at most `corners - 2` triangles that are counterclockwise about `normal`."""
    if len(points) > MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face has {len(points)} corners, over {MAX_CONCAVE_CORNERS}")
    projected = np.delete(points - points[0], np.abs(normal).argmax(), axis=1)
    ring_ends = np.array([len(points)], np.uint32)
    ears = mapbox_earcut.triangulate_float64(np.ascontiguousarray(projected), ring_ends)
    ears = ears.reshape(-1, 3).astype(np.intp)
    return ears[:, ::-1] if _compute_area_normals(points[ears]).sum(axis=0) @ normal < 0 else ears
