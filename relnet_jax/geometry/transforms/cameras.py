"""Intrinsics and pixel boxes under image transforms. Pixel centres lie at half-integers."""

import numpy as np
from jaxtyping import Float

_NEAR_PLANE_METRES = 0.01
# The corner indices of a cuboid's 12 edges, each in both directions.
_EDGE_STARTS, _EDGE_ENDS = np.repeat(np.arange(8), 3), (np.arange(8)[:, None] ^ [1, 2, 4]).ravel()


def resize_view(
    intrinsics: Float[np.ndarray, "3 3"],
    boxes_xyxy: Float[np.ndarray, "objects 4"],
    from_size: tuple[int, int],
    to_size: tuple[int, int],
) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "objects 4"]]:
    """Updates intrinsics and boxes for a resized image.

    Args:
        intrinsics: `[3, 3]`, in pixels of the source image.
        boxes_xyxy: `[N, 4]`, in pixels of the source image.
        from_size: The source (height, width).
        to_size: The target (height, width).

    Returns:
        The intrinsics and boxes in pixels of the target image, as float32.
    """
    scale_y, scale_x = to_size[0] / from_size[0], to_size[1] / from_size[1]
    return (
        (intrinsics * [[scale_x], [scale_y], [1]]).astype(np.float32),
        (boxes_xyxy * [scale_x, scale_y, scale_x, scale_y]).astype(np.float32),
    )


def crop_view(
    intrinsics: Float[np.ndarray, "3 3"],
    boxes_xyxy: Float[np.ndarray, "objects 4"],
    window_xyxy: Float[np.ndarray, "4"],
) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "objects 4"]]:
    """Updates intrinsics and boxes for a cropped image.

    Args:
        intrinsics: `[3, 3]`, in pixels of the source image.
        boxes_xyxy: `[N, 4]`, in pixels of the source image.
        window_xyxy: The crop `[4]`, in pixels of the source image.

    Returns:
        The intrinsics and boxes in pixels of the crop. Boxes are clipped to it.
    """
    low, high = np.tile(window_xyxy[:2], 2), np.tile(window_xyxy[2:], 2)
    intrinsics = intrinsics.copy()
    intrinsics[:2, 2] -= window_xyxy[:2]
    return intrinsics, boxes_xyxy.clip(low, high) - low


def mirror_view(
    intrinsics: Float[np.ndarray, "3 3"], boxes_xyxy: Float[np.ndarray, "objects 4"], width: int
) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "objects 4"]]:
    """Updates intrinsics and boxes for a horizontal flip, which negates the camera's x axis.

    Args:
        intrinsics: `[3, 3]`, in pixels.
        boxes_xyxy: `[N, 4]`, in pixels.
        width: The image width in pixels.

    Returns:
        The intrinsics and boxes of the flipped image.
    """
    intrinsics, boxes_xyxy = intrinsics.copy(), boxes_xyxy.copy()
    intrinsics[0, 1:] = -intrinsics[0, 1], width - intrinsics[0, 2]
    boxes_xyxy[:, [0, 2]] = width - boxes_xyxy[:, [2, 0]]
    return intrinsics, boxes_xyxy


def project_cuboids(
    corners_camera: Float[np.ndarray, "cuboids 8 3"], intrinsics: Float[np.ndarray, "cuboids 3 3"]
) -> Float[np.ndarray, "cuboids 4"]:
    """Computes the 2D bounding box of each cuboid after clipping it to the near plane, at 1 cm.

    Args:
        corners_camera: `[N, 8, 3]` in the camera frame, in metres, ordered as `UNIT_CORNERS`.
        intrinsics: `[N, 3, 3]`, in pixels.

    Returns:
        Pixel `xyxy` boxes `[N, 4]`; zeros for a cuboid entirely behind the near plane.
    """
    starts, ends = corners_camera[:, _EDGE_STARTS], corners_camera[:, _EDGE_ENDS]
    start_z, end_z = starts[..., 2:], ends[..., 2:]
    is_in_front = np.maximum(start_z, end_z) > _NEAR_PLANE_METRES
    fractions = (_NEAR_PLANE_METRES - start_z).clip(0) / (end_z - start_z).clip(1e-12)
    points = starts + (ends - starts) * fractions
    pixels = (points / points[..., 2:].clip(_NEAR_PLANE_METRES)) @ intrinsics[:, :2].swapaxes(1, 2)
    low = pixels.min(axis=1, where=is_in_front, initial=np.inf)
    high = pixels.max(axis=1, where=is_in_front, initial=-np.inf)
    return np.where(is_in_front.any(axis=1), np.concatenate([low, high], axis=1), 0)
