"""The room frame: x right, y up, z towards the viewer, origin on the floor below the camera."""

import numpy as np
from jaxtyping import Float

from relnet_jax.scene.data import SceneData

_CAMERA_UP = np.array([0.0, -1.0, 0.0])
# A scene without objects is assumed to come from a level, hand-held camera.
_DEFAULT_CAMERA_HEIGHT_M = 1.4
_MIN_INLIER_COSINE = np.cos(np.radians(30))
_FLOOR_TOLERANCE_M = 0.3


def estimate_room_from_camera(scene: SceneData) -> Float[np.ndarray, "4 4"]:
    """Estimates the camera's tilt and height from the object poses.

    Args:
        scene: The objects, which are assumed to be mostly upright.

    Returns:
        The rigid transform from the camera frame to the room frame, in metres.
    """
    transform = np.eye(4)
    transform[:3, :3] = estimate_room_rotation(scene.rotations)
    up_camera = transform[1, :3]
    transform[1, 3] = (
        -_estimate_floor_height(scene, up_camera) if len(scene.labels) else _DEFAULT_CAMERA_HEIGHT_M
    )
    return transform


def estimate_room_rotation(
    camera_from_object: Float[np.ndarray, "objects 3 3"],
) -> Float[np.ndarray, "3 3"]:
    """Estimates the rotation from the camera frame to the room frame.

    Args:
        camera_from_object: Object rotations. With none, the camera is assumed to be level.

    Returns:
        The room's x, y and z axes in the camera frame, as rows.
    """
    up = _estimate_up_axis(camera_from_object[:, :, 1]) if len(camera_from_object) else _CAMERA_UP
    # A vertical optical axis defines no heading, so the camera's up axis is used instead.
    forward = _CAMERA_UP if abs(up[2]) > 0.999 else np.array([0.0, 0.0, 1.0])
    right = np.cross(forward, up)
    right /= np.linalg.norm(right)
    return np.stack([right, up, np.cross(right, up)])


def _estimate_up_axis(up_axes: Float[np.ndarray, "objects 3"]) -> Float[np.ndarray, "3"]:
    """Averages the largest inlier set of `up_axes`, so that toppled objects have no effect."""
    is_inlier = up_axes @ up_axes.T > _MIN_INLIER_COSINE
    inlier_sum = up_axes[is_inlier[np.argmax(is_inlier.sum(axis=1))]].sum(axis=0, dtype=np.float64)
    return inlier_sum / np.linalg.norm(inlier_sum)


def _estimate_floor_height(scene: SceneData, up: Float[np.ndarray, "3"]) -> float:
    """Returns the median base height of the lowest objects, excluding those on tables or walls."""
    half_heights = np.sum(np.abs(up @ scene.rotations) * scene.sizes, axis=1) / 2
    base_heights = scene.centers @ up - half_heights
    return float(np.median(base_heights[base_heights <= base_heights.min() + _FLOOR_TOLERANCE_M]))
