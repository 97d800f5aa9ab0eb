"""Closed, outward-wound mesh primitives and their transforms. Metres and radians, +y up."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from data_pipelines.sources.rooms.materials import Material

Span = tuple[float, float]  # The endpoints of an interval, in either order.
SIDES = (-1, 1)
CORNERS = tuple(itertools.product(SIDES, SIDES))


class MeshPart(NamedTuple):
    """A triangle mesh with one material."""

    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    material: Material
    smooth: bool = False
    # Without these, the texture is projected along the nearest axis.
    corner_uvs: Float[np.ndarray, "faces 3 2"] | None = None


def make_span(extent: float, center: float = 0.0) -> Span:
    """Returns the interval of length `extent` around `center`."""
    return center - extent / 2, center + extent / 2


def make_axis_rotation(axis: int, angle: float) -> Float[np.ndarray, "3 3"]:
    """Returns the right-handed rotation by `angle` about `axis`: 0, 1 or 2 for x, y or z."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotation = np.eye(3)
    rotation[first, first] = rotation[second, second] = np.cos(angle)
    rotation[second, first], rotation[first, second] = np.sin(angle), -np.sin(angle)
    return rotation


def compute_area_normals(triangles: Float[np.ndarray, "faces 3 3"]) -> Float[np.ndarray, "faces 3"]:
    """Returns each face's normal, with a length of twice the face's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def merge_parts(
    parts: Sequence[MeshPart],
) -> tuple[Float[np.ndarray, "vertices 3"], Int[np.ndarray, "faces 3"]]:
    """Returns the concatenated vertices of `parts`, and faces that index them."""
    vertex_offsets = itertools.accumulate((len(part.vertices) for part in parts), initial=0)
    faces = [part.faces + start for part, start in zip(parts, vertex_offsets, strict=False)]
    return np.concatenate([part.vertices for part in parts]), np.concatenate(faces)


@functools.cache
def _make_lattice_surface(
    point_count: int,
) -> tuple[Int[np.ndarray, "vertices 3"], Int[np.ndarray, "faces 3"]]:
    """Triangulates the surface of a cubic lattice with `point_count` points per edge."""
    triangles = []
    for axis, is_far_side in itertools.product(range(3), (0, 1)):
        for row, column in itertools.product(range(point_count - 1), repeat=2):
            quad_corners = [
                (row, column),
                (row + 1, column),
                (row + 1, column + 1),
                (row, column + 1),
            ][:: 1 if is_far_side else -1]
            quad = np.roll(
                [(is_far_side * (point_count - 1), *corner) for corner in quad_corners],
                axis,
                axis=1,
            )
            triangles += [quad[[0, 1, 2]], quad[[0, 2, 3]]]
    lattice, faces = np.unique(np.concatenate(triangles), axis=0, return_inverse=True)
    return lattice, faces.reshape(-1, 3)


def make_box(x: Span, y: Span, z: Span, material: Material) -> MeshPart:
    """Returns the axis-aligned box with the spans `x`, `y` and `z`."""
    lattice, faces = _make_lattice_surface(2)
    return MeshPart(
        np.array([sorted(x), sorted(y), sorted(z)], float)[(0, 1, 2), lattice], faces, material
    )


def make_rounded_box(x: Span, y: Span, z: Span, radius: float, material: Material) -> MeshPart:
    """Returns an axis-aligned box whose edges are rounded by at most `radius`."""
    lattice, faces = _make_lattice_surface(4)
    low, high = np.array([sorted(x), sorted(y), sorted(z)]).T
    radii = np.minimum(radius, 0.47 * (high - low))
    normals = np.array([-1.0, 0.0, 0.0, 1.0])[lattice]
    normals /= np.sqrt(np.sum(normals**2, axis=1, keepdims=True))
    inner_vertices = np.where(lattice < 2, low + radii, high - radii)
    return MeshPart(inner_vertices + radii * normals, faces, material, smooth=True)


@functools.cache
def _make_tube_faces(ring_count: int, side_count: int) -> Int[np.ndarray, "faces 3"]:
    indices = np.arange(ring_count * side_count).reshape(ring_count, side_count)
    next_indices = np.roll(indices, -1, axis=1)
    cap_faces = np.array([(0, index, index + 1) for index in range(1, side_count - 1)])
    lower_faces = np.stack([indices[:-1], next_indices[:-1], next_indices[1:]], axis=-1).reshape(
        -1, 3
    )
    upper_faces = np.stack([indices[:-1], next_indices[1:], indices[1:]], axis=-1).reshape(-1, 3)
    return np.concatenate(
        [lower_faces, upper_faces, cap_faces[:, ::-1], cap_faces + indices[-1, 0]]
    )


@functools.cache
def _make_ring(axis: int, side_count: int) -> Float[np.ndarray, "sides 3"]:
    """Returns a regular polygon around `axis`, with an apothem of 1."""
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    ring = np.stack([np.zeros(side_count), np.cos(angles), np.sin(angles)], axis=1)
    return np.roll(ring, axis, axis=1) / np.cos(np.pi / side_count)


def _make_tube(
    centers: ArrayLike, radii: ArrayLike, axis: int, side_count: int, material: Material
) -> MeshPart:
    rings = np.array(centers)[:, None] + np.array(radii)[:, None, None] * _make_ring(
        axis, side_count
    )
    return MeshPart(
        rings.reshape(-1, 3),
        _make_tube_faces(len(rings), side_count),
        material,
        smooth=side_count > 4,
    )


def make_rod(
    start: Sequence[float],
    end: Sequence[float],
    radius: float,
    material: Material,
    side_count: int = 4,
    taper: float = 1.0,
) -> MeshPart:
    """Returns a prism from `start` to `end`, where its radius is `radius * taper`.

    The caps are perpendicular to the dominant axis, so that a slanted leg stands flat.
    """
    axis = max(range(3), key=lambda index: abs(end[index] - start[index]))
    order = 1 if end[axis] > start[axis] else -1
    return _make_tube(
        [start, end][::order], [radius, radius * taper][::order], axis, side_count, material
    )


def revolve_profile(
    profile: Sequence[tuple[float, float]], material: Material, side_count: int = 12
) -> MeshPart:
    """Returns the solid of revolution about y of (radius, height) pairs, lowest first."""
    centers = [(0.0, height, 0.0) for _, height in profile]
    return _make_tube(centers, [radius for radius, _ in profile], 1, side_count, material)


def translate_parts(parts: Iterable[MeshPart], offset: ArrayLike) -> list[MeshPart]:
    return [part._replace(vertices=part.vertices + offset) for part in parts]


def scale_parts(parts: Iterable[MeshPart], factors: ArrayLike) -> list[MeshPart]:
    return [part._replace(vertices=part.vertices * factors) for part in parts]


def rotate_parts(parts: Iterable[MeshPart], axis: int, angle: float) -> list[MeshPart]:
    rotation = make_axis_rotation(axis, angle)
    return [part._replace(vertices=part.vertices @ rotation.T) for part in parts]


def tilt_parts(parts: Iterable[MeshPart], angle: float, origin: ArrayLike) -> list[MeshPart]:
    """Tilts `parts` towards -z by `angle` about the x axis, then translates them to `origin`."""
    return translate_parts(rotate_parts(parts, 0, -angle), origin)
