"""Draws an orthographic top view of a scene, with the camera at the bottom."""

import itertools

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from relnet_jax.geometry.transforms.cuboids import UNIT_CORNERS
from relnet_jax.scene.data import SceneData
from relnet_jax.scene.meshes import get_posed_meshes
from relnet_jax.scene.rendering.canvas import SUPERSAMPLING, Canvas
from relnet_jax.scene.rendering.labels import draw_labels
from relnet_jax.scene.rendering.mesh_renderer import render_meshes
from relnet_jax.scene.rendering.palette import FOREGROUND, WHITE, Color, get_object_color
from relnet_jax.scene.room_frame import estimate_room_from_camera

_BACKGROUND: Color = (234, 238, 243)
_MARGIN_PX = 44
_MIN_DEPTH_RANGE_M = 3.0
_MIN_GRID_CELL_PX = 12
# A label would hide a footprint smaller than this, so it is drawn above it.
_SMALL_FOOTPRINT_PX = 90
_CAMERA_ICON_PX = [(-8, -9), (8, -9), (4, 0), (11, 0), (11, 15), (-11, 15), (-11, 0), (-4, 0)]


def draw_top_view(
    scene: SceneData, side_px: int, reference_scene: SceneData | None = None
) -> Image.Image:
    """Draws the objects, the camera and its field of view from above, on a metric grid.

    Args:
        scene: The scene to draw.
        side_px: Width and height of the image.
        reference_scene: A scene of the same photo whose viewport to use, so that two top views can
            be compared. By default the viewport fits `scene`.

    Returns:
        A square RGB image.
    """
    from scipy.spatial import ConvexHull

    projection, px_per_m = _fit_projection(reference_scene or scene, side_px)
    camera_px = projection[:2, 3]

    def project_points(points_camera: np.ndarray) -> np.ndarray:
        return points_camera @ projection[:2, :3].T + camera_px

    canvas = Canvas(Image.new("RGB", (side_px, side_px), _BACKGROUND))
    _draw_field_of_view(canvas, scene, projection)
    cell_m = next(10**n for n in itertools.count() if 10**n * px_per_m >= _MIN_GRID_CELL_PX)
    _draw_grid(canvas, camera_px, cell_m * px_per_m)
    footprints = project_points(_compute_cuboid_corners(scene))
    for index, footprint in enumerate(footprints):
        # "QJ" perturbs the input, so that Qhull accepts a footprint with zero area.
        hull = footprint[ConvexHull(footprint, qhull_options="QJ").vertices]
        canvas.fill_polygon(hull, get_object_color(index), opacity=0.15)
        canvas.draw_outline(hull, get_object_color(index), width=1.5, opacity=1.0)
    posed_meshes = get_posed_meshes(scene)
    supersampled_projection = np.diag([SUPERSAMPLING, SUPERSAMPLING, 1, 1]) @ projection
    layer, _ = render_meshes(
        posed_meshes, supersampled_projection, canvas.supersampled_size, cuboid_opacity=0.5
    )
    canvas.composite_layer(layer)
    for posed_mesh in posed_meshes:
        if posed_mesh.mesh is not None:
            arrow = posed_mesh.transform_to_camera(posed_mesh.compute_front_arrow())
            canvas.fill_polygon(project_points(arrow), FOREGROUND, opacity=0.75)
    canvas.fill_polygon(camera_px + _CAMERA_ICON_PX, FOREGROUND)

    image = canvas.to_image()
    anchors, extents = footprints.mean(axis=1), np.ptp(footprints, axis=1)
    is_small = extents.max(axis=1) < _SMALL_FOOTPRINT_PX
    anchors[is_small, 1] -= extents[is_small, 1] / 2 + 12
    draw_labels(image, scene.labels, anchors)
    caption, font = f"From above, {cell_m} m grid", ImageFont.load_default(14)
    ImageDraw.Draw(image).text((14, side_px - 14), caption, FOREGROUND, font, anchor="ls")
    return image


def _compute_cuboid_corners(scene: SceneData) -> Float[np.ndarray, "objects 8 3"]:
    """Returns the corners of every cuboid in the camera frame."""
    corners = [posed.transform_to_camera(UNIT_CORNERS) for posed in get_posed_meshes(scene)]
    return np.reshape(corners, (-1, 8, 3))


def _fit_projection(scene: SceneData, side_px: int) -> tuple[Float[np.ndarray, "4 4"], float]:
    """Returns a projection that contains the objects and the camera, and its pixels per metre."""
    room_from_camera = estimate_room_from_camera(scene)
    rotation, camera_room = room_from_camera[:3, :3], room_from_camera[:3, 3]
    corners_room = _compute_cuboid_corners(scene).reshape(-1, 3) @ rotation.T + camera_room
    axis_room = np.array([[0, 0, 0], [0, 0, -_MIN_DEPTH_RANGE_M]]) + camera_room
    points_room = np.r_[corners_room, axis_room]
    lower, upper = points_room.min(axis=0), points_room.max(axis=0)
    px_per_m = (side_px - 2 * _MARGIN_PX) / (upper - lower)[[0, 2]].max()
    left, _, top = side_px / 2 - px_per_m * (lower + upper) / 2
    # The depth key is the height above the lowest point, plus one to keep it positive.
    pixel_from_room = np.array(
        [[px_per_m, 0, 0, left], [0, 0, px_per_m, top], [0, 0, 0, 1], [0, 1, 0, 1 - lower[1]]]
    )
    return pixel_from_room @ room_from_camera, px_per_m


def _draw_field_of_view(
    canvas: Canvas, scene: SceneData, projection: Float[np.ndarray, "4 4"]
) -> None:
    """Highlights the sector spanned by the rays through the photo's middle row."""
    middle_row = np.c_[np.linspace(0, scene.width, 9), np.full(9, scene.height / 2), np.ones(9)]
    directions = np.linalg.solve(scene.K, middle_row.T).T @ projection[:2, :3].T
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    camera_px = projection[:2, 3]
    ray_ends = camera_px + 3 * max(canvas.size) * directions
    canvas.fill_polygon([camera_px, *ray_ends], WHITE)
    for ray_end in ray_ends[[0, -1]]:
        canvas.draw_line([camera_px, ray_end], FOREGROUND, width=1, opacity=0.4)


def _draw_grid(canvas: Canvas, origin_px: Float[np.ndarray, "2"], cell_px: float) -> None:
    width, height = canvas.size
    for x in np.arange(origin_px[0] % cell_px, width, cell_px):
        canvas.draw_line([(x, 0), (x, height)], FOREGROUND, width=1, opacity=0.1)
    for y in np.arange(origin_px[1] % cell_px, height, cell_px):
        canvas.draw_line([(0, y), (width, y)], FOREGROUND, width=1, opacity=0.1)
