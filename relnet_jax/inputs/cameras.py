"""Selects a photo's pinhole intrinsics: provided, derived from EXIF, or assumed."""

from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from relnet_jax.errors import InputError
from relnet_jax.inputs.framing import Window
from relnet_jax.inputs.intrinsics_files import validate_pinhole_matrix, validate_size
from relnet_jax.inputs.numbers import parse_finite_array
from relnet_jax.inputs.photos import Photo
from relnet_jax.inputs.plausibility import check_intrinsics, compute_focal_px, compute_focal_range

IntrinsicsSource = Literal["given", "exif", "assumed"]

ASSUMED_FOV_DEGREES = 60  # Across the longer side, without black bars.

_ASPECT_TOLERANCE = 0.01
_SIZE_HINT = "set `K_size` to the size that K is for (this photo's, if K is exact for a crop)"


def resolve_intrinsics(
    photo: Photo,
    K: ArrayLike | None = None,
    focal_px: float | None = None,
    K_size: tuple[int, int] | None = None,
) -> tuple[Float[np.ndarray, "3 3"], IntrinsicsSource]:
    """Selects the provided intrinsics, else those from EXIF, else `ASSUMED_FOV_DEGREES`.

    Args:
        photo: The photo that the intrinsics are for.
        K: A camera matrix, `[3, 3]`.
        focal_px: A focal length, with the principal point at the centre of the photo's content.
        K_size: The width and height that `K` or `focal_px` is for. They are rescaled if `photo`,
            with or without its black bars, is a resize of that.

    Returns:
        K in pixels of the upright, full-size photo, and its source.

    Raises:
        InputError: Both `K` and `focal_px` are set, either does not fit `photo`, or neither is
            set and `photo` is a panorama.
    """
    if K is not None and focal_px is not None:
        raise InputError("set the intrinsics K or the focal length focal_px, not both")
    if K is None and focal_px is None:
        if K_size is not None:
            raise InputError("`K_size` is the size that K or `focal_px` is for, so set one of them")
        return _infer_intrinsics(photo)
    size = None if K_size is None else validate_size(K_size, "K_size")
    if K is None:
        assert focal_px is not None
        focal_px = float(parse_finite_array(focal_px, (), "a number", "focal length"))
        K = _make_centered_intrinsics(focal_px, (0, 0, *size) if size else photo.content_xyxy)
    K = validate_pinhole_matrix(K, "intrinsics")
    is_size_stated = size is not None or focal_px is not None
    check_intrinsics(K, size or photo.size, is_size_stated=is_size_stated, hint=_SIZE_HINT)
    return (_rescale_intrinsics(K, size, photo) if size else K), "given"


def _infer_intrinsics(photo: Photo) -> tuple[Float[np.ndarray, "3 3"], IntrinsicsSource]:
    if photo.lens.is_panoramic:
        raise InputError(
            "a panorama has no pinhole camera; use a perspective photo, "
            "or set `focal_px` if this is a crop of one"
        )
    left, top, right, bottom = window = photo.content_xyxy
    content_size = right - left, bottom - top
    min_focal_px, max_focal_px = compute_focal_range(content_size)
    if photo.lens.focal_px and min_focal_px <= photo.lens.focal_px <= max_focal_px:
        return _make_centered_intrinsics(photo.lens.focal_px, window), "exif"
    assumed_focal_px = compute_focal_px(ASSUMED_FOV_DEGREES, content_size)
    return _make_centered_intrinsics(assumed_focal_px, window), "assumed"


def _rescale_intrinsics(
    K: Float[np.ndarray, "3 3"], size: tuple[int, int], photo: Photo
) -> Float[np.ndarray, "3 3"]:
    """Converts `K` from pixels of `size` to those of `photo`."""
    width, height = size
    for left, top, right, bottom in (0, 0, *photo.size), photo.content_xyxy:
        scale_x, scale_y = (right - left) / width, (bottom - top) / height
        # Resizing rounds each side to an integer.
        tolerance = max(_ASPECT_TOLERANCE, 1 / min(right - left, bottom - top))
        if abs(scale_x / scale_y - 1) <= tolerance:
            return np.array([[scale_x, 0, left], [0, scale_y, top], [0, 0, 1]]) @ K
    photo_width, photo_height = photo.size
    is_rotated = (width - height) * (photo_width - photo_height) < 0
    raise InputError(
        f"intrinsics: they are for {width}x{height}, but this photo is "
        f"{photo_width}x{photo_height} upright, which is "
        f"{'the other orientation' if is_rotated else 'not a resize of that'}; "
        "give K for the photo as it is shown"
    )


def _make_centered_intrinsics(focal_px: float, window: Window) -> Float[np.ndarray, "3 3"]:
    left, top, right, bottom = window
    cx, cy = (left + right) / 2, (top + bottom) / 2
    return np.array([[focal_px, 0, cx], [0, focal_px, cy], [0, 0, 1]])
