"""Checks that a camera matrix fits a photo."""

import math

import numpy as np
from jaxtyping import Float

from relnet_jax.errors import InputError

# Fields of view span the photo's longer side. A focal length outside the plausible range is most
# likely in millimetres, or normalised.
PLAUSIBLE_FOV_DEGREES = (5, 150)

_MAX_PIXEL_ASPECT = 2  # A 16:9 frame that was resized to a square has 1.78.
_MAX_STATED_PIXEL_ASPECT = 4
_MAX_NORMALIZED_COORDINATE = 1.5
_CAMERA_ASPECTS = (4 / 3, 3 / 2, 16 / 9, 3 / 4, 2 / 3, 9 / 16)
# Distances of the principal point from the photo's centre, as fractions of each side.
_CALIBRATION_OFFSET = 0.04  # The cameras of SUN RGB-D, NYU Depth V2 and ScanNet stay below 0.03.
_MAX_CROP_OFFSET = 0.23
_MAX_SINGLE_AXIS_CROP_OFFSET = 1 / 3


def check_intrinsics(
    K: Float[np.ndarray, "3 3"],
    size: tuple[int, int],
    origin: str = "intrinsics",
    *,
    is_size_stated: bool = False,
    hint: str = "",
) -> None:
    """Rejects intrinsics in other units, with a typo, or for another size or orientation.

    Args:
        K: A finite camera matrix, in pixels.
        size: The width and height of the photo.
        origin: The file, line or parameter that error messages start with.
        is_size_stated: Whether the user stated that `K` is for `size`. The principal point may
            then be anywhere, as in a crop.
        hint: How to state the size, appended to the errors that doing so would resolve.

    Raises:
        InputError: `K` is implausible for `size`.
    """
    if diagnosis := diagnose_intrinsics(K, size, is_size_stated=is_size_stated, hint=hint):
        raise InputError(f"{origin}: {diagnosis}")


def diagnose_intrinsics(
    K: Float[np.ndarray, "3 3"],
    size: tuple[int, int],
    *,
    is_size_stated: bool = False,
    allow_narrow_fov: bool = False,
    hint: str = "",
) -> str | None:
    """Finds the cause for which `check_intrinsics` rejects `K`.

    Args:
        K: A finite camera matrix, in pixels.
        size: The width and height of the photo.
        is_size_stated: As in `check_intrinsics`.
        allow_narrow_fov: Whether to accept any long focal length, as in near-orthographic labels.
        hint: As in `check_intrinsics`.

    Returns:
        A message with the implausible values, or None if `K` is plausible for `size`.
    """
    width, height = size
    (fx, _, cx), (_, fy, cy) = K[:2].tolist()
    min_focal_px, max_focal_px = compute_focal_range(size)
    for focal_px in fx, fy:
        if not min_focal_px <= focal_px <= (math.inf if allow_narrow_fov else max_focal_px):
            return (
                f"a focal length of {focal_px:g} is implausible for a {width}x{height} photo; "
                f"give it in pixels, between {min_focal_px:.0f} and {max_focal_px:.0f}"
                + (", not in millimetres" if 1 < focal_px < min_focal_px else "")
            )
    max_pixel_aspect = _MAX_STATED_PIXEL_ASPECT if is_size_stated else _MAX_PIXEL_ASPECT
    if max(fx / fy, fy / fx) > max_pixel_aspect:
        return (
            f"fy ({fy:g}) is {fy / fx:.3g} times fx ({fx:g}); "
            "they are nearly equal unless the photo is stretched"
        )
    prefix = f"the principal point ({cx:g}, {cy:g})"
    if 0 < min(cx, cy) <= max(cx, cy) < min(_MAX_NORMALIZED_COORDINATE, min(size) / 4):
        return f"{prefix} looks normalised to 0-1; multiply cx by {width} and cy by {height}"
    if np.abs(K[:2, 2]).max() > max_focal_px:
        return f"{prefix} is far outside this {width}x{height} photo"
    if not is_size_stated and (cause := _diagnose_principal_point(cx, cy, width, height)):
        return f"{prefix} {cause}{hint and f'; {hint}'}"
    return None


def _diagnose_principal_point(cx: float, cy: float, width: int, height: int) -> str | None:
    """Returns why `(cx, cy)` fits neither the photo's centre nor an off-centre crop, or None."""
    offset_x, offset_y = cx / width - 0.5, cy / height - 0.5
    min_offset, max_offset = sorted([abs(offset_x), abs(offset_y)])
    # Resizing and rotating move both coordinates, so a single offset suggests a crop.
    is_single_axis = min_offset <= _CALIBRATION_OFFSET
    if min(cx, cy) > 0:
        # The frame whose centre is the principal point. After a crop its aspect is arbitrary.
        frame_aspect, aspect = cx / cy, width / height
        is_resized = not is_single_axis and math.isclose(frame_aspect, aspect, rel_tol=0.07)
        other_aspects = _CAMERA_ASPECTS if is_single_axis else (1 / aspect, *_CAMERA_ASPECTS)
        is_other_frame = max_offset > 2 * _CALIBRATION_OFFSET and any(
            math.isclose(frame_aspect, other_aspect, rel_tol=0.04) for other_aspect in other_aspects
        )
        if is_resized or is_other_frame:
            is_rotated = (frame_aspect - 1) * (aspect - 1) < 0 and not is_resized
            return (
                f"is the centre of a {2 * cx:.0f}x{2 * cy:.0f} photo, but this one is "
                f"{width}x{height} upright, so the camera is for "
                + ("the other orientation" if is_rotated else "another size")
            )
    if max_offset > (_MAX_SINGLE_AXIS_CROP_OFFSET if is_single_axis else _MAX_CROP_OFFSET):
        return (
            f"is far from the centre of this {width}x{height} photo, "
            "so the camera may be for another size or orientation"
        )
    return None


def compute_focal_range(size: tuple[int, int]) -> tuple[float, float]:
    """Returns the minimum and maximum plausible focal length, in pixels, for a photo of `size`."""
    min_fov, max_fov = PLAUSIBLE_FOV_DEGREES
    return compute_focal_px(max_fov, size), compute_focal_px(min_fov, size)


def compute_focal_px(fov_degrees: float, size: tuple[int, int]) -> float:
    """Returns the focal length at which the longer side of `size` spans `fov_degrees`."""
    return max(size) / 2 / math.tan(math.radians(fov_degrees) / 2)
