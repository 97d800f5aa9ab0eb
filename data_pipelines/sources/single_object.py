"""Cameras, boxes and renderings for data sets whose images show one model each."""

import numpy as np
from jaxtyping import Bool, Float, UInt8

from data_pipelines.shapes import PosedShape
from relnet_jax.scene.rendering.splatting import splat_mesh


def compute_look_at_pose(eye: Float[np.ndarray, "3"]) -> tuple[np.ndarray, np.ndarray]:
    """Computes the pose of a camera that looks at the origin of a y-up world, without roll.

    Args:
        eye: The camera's position in the world frame. It must not be on the y axis.

    Returns:
        The rotation `camera_from_world`, `[3, 3]`, and the translation, `[3]`.
    """
    forward = -eye / np.linalg.norm(eye)
    right = np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    rotation = np.stack([right, np.cross(forward, right), forward])
    return rotation, -rotation @ eye


def make_square_intrinsics(side_px: int, normalized_focal: float) -> Float[np.ndarray, "3 3"]:
    """Returns the centred K of a square image, with a focal length in units of `side_px`."""
    normalized_rows = [[normalized_focal, 0, 0.5], [0, normalized_focal, 0.5], [0, 0, 1 / side_px]]
    return np.array(normalized_rows) * side_px


def compute_mask_box(mask: Bool[np.ndarray, "rows columns"]) -> Float[np.ndarray, "4"]:
    """Returns the tight pixel `xyxy` box of a non-empty `mask`."""
    pixels = np.argwhere(mask)[:, ::-1]
    return np.r_[pixels.min(axis=0), pixels.max(axis=0) + 1].astype(float)


def render_shape(
    posed_shape: PosedShape, intrinsics: Float[np.ndarray, "3 3"], side_px: int
) -> tuple[UInt8[np.ndarray, "side side"], Bool[np.ndarray, "side side"]]:
    """Returns a square greyscale image of `posed_shape` on white, and its foreground mask."""
    vertices_object = posed_shape.shape.vertices * posed_shape.size
    vertices_camera = vertices_object @ posed_shape.camera_from_object.T + posed_shape.center_camera
    return splat_mesh(vertices_camera, posed_shape.shape.faces, intrinsics, side_px)
