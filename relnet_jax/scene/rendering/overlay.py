"""Draws a scene's objects over its photo."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from relnet_jax.geometry.transforms.cuboids import FACE_CORNERS, UNIT_CORNERS
from relnet_jax.scene.data import SceneData
from relnet_jax.scene.meshes import PosedMesh, get_posed_meshes
from relnet_jax.scene.rendering.canvas import SUPERSAMPLING, Canvas
from relnet_jax.scene.rendering.labels import draw_labels
from relnet_jax.scene.rendering.mesh_renderer import render_meshes
from relnet_jax.scene.rendering.palette import WHITE, Color, get_object_color
from relnet_jax.scene.rendering.rasterizer import DepthBuffer

# A fixed output size keeps lines and text legible at any photo resolution.
_LONGER_SIDE_PX = 960

_OCCLUSION_SAMPLE_COUNT = 128
# Relative depth bias, so that a mesh does not occlude an edge that lies on its surface.
_OCCLUSION_DEPTH_BIAS = 0.02

_FACE_NORMALS = 2 * UNIT_CORNERS[FACE_CORNERS].mean(axis=1)
# For each cuboid edge, the indices of its two adjacent faces and of its two corners.
_EDGES = [
    (list(face_indices), corner_indices)
    for face_indices in itertools.combinations(range(6), 2)
    if len(corner_indices := np.intersect1d(*FACE_CORNERS[list(face_indices)]))
]


class _LineStyle(NamedTuple):
    width: float
    opacity: float


class _Segment(NamedTuple):
    endpoints_camera: Float[np.ndarray, "2 3"]
    color: Color
    visible_style: _LineStyle
    occluded_style: _LineStyle


def draw_overlay(scene: SceneData) -> Image.Image:
    """Draws meshes, cuboids, front arrows, 2D boxes and labels over the photo.

    Args:
        scene: The scene to draw.

    Returns:
        An RGB image with the photo's aspect ratio and a longer side of 960 pixels.
    """
    photo_size = np.array([scene.width, scene.height])
    width, height = (
        max(1, round(side * _LONGER_SIDE_PX / photo_size.max())) for side in photo_size
    )
    scale_xy = np.array([width, height]) / photo_size
    K = np.diag([*scale_xy, 1]) @ scene.K
    canvas = Canvas(resize_photo(scene, (width, height)))

    # `w` is the depth, so a last row of (0, 0, 0, 1) makes the depth key the inverse depth.
    projection = np.diag([SUPERSAMPLING, SUPERSAMPLING, 1.0, 1.0])
    projection[:3, :3] = projection[:3, :3] @ K
    posed_meshes = get_posed_meshes(scene)
    layer, depth_buffer = render_meshes(
        posed_meshes, projection, canvas.supersampled_size, mesh_opacity=0.85, cuboid_opacity=0.3
    )
    canvas.composite_layer(layer)
    boxes = scene.boxes * np.tile(scale_xy, 2)
    for index, box in enumerate(boxes):
        corners = box[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        canvas.draw_outline(corners, get_object_color(index), width=1, opacity=0.75)
    # Cuboids without a mesh occlude nothing. The last entry is the background, object index -1.
    is_occluder = np.array([*(mesh is not None for mesh in scene.meshes), False])
    for index in np.argsort(-scene.centers[:, 2]):
        for segment in _generate_segments(posed_meshes[index], get_object_color(index)):
            clipped = canvas.clip_segment(segment.endpoints_camera @ K.T)
            if clipped is None:
                continue
            for endpoints, is_occluded in _split_by_occlusion(clipped, depth_buffer, is_occluder):
                style = segment.occluded_style if is_occluded else segment.visible_style
                canvas.draw_line(endpoints, segment.color, *style)

    image = canvas.to_image()
    draw_labels(image, scene.labels, np.c_[boxes[:, [0, 2]].mean(axis=1), boxes[:, 1] - 11])
    return image


def resize_photo(scene: SceneData, size: tuple[int, int]) -> Image.Image:
    """Returns `scene.photo` resampled to `size`, which is `(width, height)`."""
    return Image.fromarray(scene.photo).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _generate_segments(posed_mesh: PosedMesh, color: Color) -> Iterator[_Segment]:
    """Yields an object's cuboid edges, bold on front-facing faces, and its front arrow."""
    corners = posed_mesh.transform_to_camera(UNIT_CORNERS)
    normals = _FACE_NORMALS @ posed_mesh.rotation.T
    is_front_facing = np.sum(normals * corners[FACE_CORNERS[:, 0]], axis=1) < 0
    for face_indices, corner_indices in _EDGES:
        is_bold = is_front_facing[face_indices].any()
        style = _LineStyle(2.5, 1.0) if is_bold else _LineStyle(1.5, 0.45)
        yield _Segment(corners[corner_indices], color, style, _LineStyle(1.0, 0.25))
    if posed_mesh.mesh is not None:
        arrow = posed_mesh.transform_to_camera(posed_mesh.compute_front_arrow())
        for endpoints in arrow[:2], arrow[1:]:
            yield _Segment(endpoints, WHITE, _LineStyle(3.0, 1.0), _LineStyle(2.0, 0.5))


def _split_by_occlusion(
    endpoints: Float[np.ndarray, "2 3"],
    depth_buffer: DepthBuffer,
    is_occluder: Bool[np.ndarray, " objects_and_background"],
) -> Iterator[tuple[Float[np.ndarray, "2 2"], bool]]:
    """Splits a clipped `(x w, y w, w)` segment into pixel segments, each with `is_occluded`."""
    # Inverse depth, unlike depth, is linear in screen space.
    start, end = np.c_[endpoints[:, :2], np.ones(2)] / endpoints[:, 2:]
    samples = np.linspace(start, end, _OCCLUSION_SAMPLE_COUNT)
    inverse_depths, object_indices = depth_buffer.read_pixels(SUPERSAMPLING * samples[:, :2])
    is_behind = inverse_depths > (1 + _OCCLUSION_DEPTH_BIAS) * samples[:, 2]
    is_occluded = is_occluder[object_indices] & is_behind
    for first, last in itertools.pairwise([0, *np.flatnonzero(np.diff(is_occluded)) + 1, -1]):
        yield samples[[first, last], :2], is_occluded[first]
