"""Pinhole cameras, and their sampling within a room."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from data_pipelines.sources.rooms import priors
from data_pipelines.sources.rooms.floor_plan import FloorPlan
from data_pipelines.sources.rooms.primitives import make_axis_rotation
from data_pipelines.sources.rooms.priors import sample_from_quantiles

FIELD_OF_VIEW_DEGREES = (50.0, 75.0)  # Across the photo's longer side.
CLEARANCE_M = 0.25
MAX_CAMERA_ATTEMPTS = 60


class PixelGrid(NamedTuple):
    """An image size and focal length, with square pixels and a central principal point."""

    rows: int
    columns: int
    focal_px: float

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        focal = self.focal_px
        return np.array([[focal, 0, self.columns / 2], [0, focal, self.rows / 2], [0, 0, 1]])

    def compute_rays(self) -> Float[np.ndarray, "2 pixels"]:
        """Returns (x / z, y / z) at each pixel centre, in row-major order."""
        x, y = ((np.arange(n) + 0.5 - n / 2) / self.focal_px for n in (self.columns, self.rows))
        return np.stack(np.meshgrid(x, y), dtype=np.float32).reshape(2, -1)


class Camera(NamedTuple):
    """A pinhole camera's pose in the room frame, in metres, and its pixel grid."""

    position_room: Float[np.ndarray, "3"]
    camera_from_room: Float[np.ndarray, "3 3"]
    grid: PixelGrid

    def transform_to_camera(
        self, points_room: Float[np.ndarray, "*points 3"]
    ) -> Float[np.ndarray, "*points 3"]:
        return (points_room - self.position_room) @ self.camera_from_room.T


class CameraParameters(NamedTuple):
    """The parameters that a preset samples. Position and heading depend on the room."""

    half_view_tangent: float  # Of half the field of view across the photo's longer side.
    height_m: float
    pitch_down_radians: float
    roll_radians: float


type CameraPreset = Callable[[Generator], CameraParameters]


def sample_varied_parameters(rng: Generator) -> CameraParameters:
    """Samples a uniform field of view, and height, pitch and roll from SUN RGB-D's quantiles."""
    return CameraParameters(
        half_view_tangent=np.tan(np.radians(rng.uniform(*FIELD_OF_VIEW_DEGREES)) / 2),
        height_m=sample_from_quantiles(rng, priors.CAMERA_HEIGHT_M),
        pitch_down_radians=np.radians(sample_from_quantiles(rng, priors.PITCH_DOWN_DEGREES)),
        roll_radians=np.radians(sample_from_quantiles(rng, priors.ROLL_DEGREES)),
    )


def sample_suncg_parameters(rng: Generator) -> CameraParameters:
    """Samples SUNCG's camera: a focal length of 518 px at 640x480; only the height varies."""
    return CameraParameters(320 / 518, rng.uniform(1.5, 1.6), np.radians(11.3), roll_radians=0.0)


DEFAULT_CAMERA_PRESET = "varied"
CAMERA_PRESETS: dict[str, CameraPreset] = {
    DEFAULT_CAMERA_PRESET: sample_varied_parameters,
    "suncg": sample_suncg_parameters,
}


def _is_position_free(plan: FloorPlan, position_room: Float[np.ndarray, "3"]) -> bool:
    """Returns whether a position is `CLEARANCE_M` from walls and all objects but low clutter."""
    if np.any(np.abs(position_room[::2]) > plan.size[::2] / 2 - CLEARANCE_M):
        return False
    return not any(
        np.all(
            np.abs(instance.transform_to_object(position_room)[::2])
            < instance.model.size[::2] / 2 + CLEARANCE_M
        )
        for instance in plan.instances
        if instance.model.label or instance.origin_room[1] + instance.model.size[1] > 0.5
    )


def sample_camera(
    rng: Generator,
    plan: FloorPlan,
    image_size: tuple[int, int],
    preset: CameraPreset = sample_varied_parameters,
) -> Camera | None:
    """Samples a camera that has the centre of a labelled object in view.

    Args:
        rng: The random generator.
        plan: The furnished room.
        image_size: Height and width, in pixels.
        preset: Samples the field of view, height, pitch and roll.

    Returns:
        The camera, or None if `plan` has no labelled object or all `MAX_CAMERA_ATTEMPTS` fail.
    """
    targets = [instance for instance in plan.instances if instance.model.label]
    if not targets:
        return None
    # Weight by size: large objects are likelier targets, but any labelled object can be one.
    target_weights = np.array([instance.model.size.max() for instance in targets])
    # Sampled once, so that rejection sampling does not bias their distribution.
    half_view_tangent, height, pitch, roll = preset(rng)
    grid = PixelGrid(*image_size, focal_px=max(image_size) / 2 / half_view_tangent)
    half_tangents_xy = np.array([grid.columns, grid.rows]) / 2 / grid.focal_px
    tilted_from_level = make_axis_rotation(2, roll + np.pi) @ make_axis_rotation(0, -pitch)
    for attempt in range(MAX_CAMERA_ATTEMPTS):
        # Near positions are accepted more often, so the lower bound decreases with each attempt.
        min_distance = np.interp(attempt, [0, MAX_CAMERA_ATTEMPTS], [2.3, 1.2])
        target_room = targets[
            rng.choice(len(targets), p=target_weights / target_weights.sum())
        ].center_room
        bearing = rng.uniform(0, 2 * np.pi)
        distance = sample_from_quantiles(rng, priors.OBJECT_DEPTH_M, min_distance)
        position = target_room - distance * make_axis_rotation(1, bearing)[:, 2]
        position[1] = height
        heading = bearing + rng.uniform(-0.6, 0.6) * np.arctan(half_tangents_xy[0])
        camera = Camera(position, tilted_from_level @ make_axis_rotation(1, -heading), grid)
        target_camera = camera.transform_to_camera(target_room)
        # Also reject a target at the top of the image, which would show mostly floor.
        half_extent_xy = half_tangents_xy * target_camera[2]
        is_in_frame = (
            np.all(np.abs(target_camera[:2]) < 0.9 * half_extent_xy)
            and target_camera[1] > -0.65 * half_extent_xy[1]
        )
        if is_in_frame and _is_position_free(plan, position):
            return camera
    return None
