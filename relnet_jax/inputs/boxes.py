"""Validation of user-provided 2D boxes. Error messages number boxes from one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float32

from relnet_jax.errors import InputError
from relnet_jax.inputs.numbers import parse_finite_array
from relnet_jax.structures import MAX_OBJECTS

# A detector's normalised coordinates can slightly exceed 1.
_MAX_NORMALIZED_COORDINATE = 1.5


class Boxes(NamedTuple):
    """One photo's validated and clipped boxes, in pixels."""

    boxes_xyxy: Float32[np.ndarray, "objects 4"]
    labels: list[str | None]
    scores: Float[np.ndarray, " objects"] | None = None
    # The camera that an exported scene stores with its boxes, and its `intrinsics_source`.
    K: Float[np.ndarray, "3 3"] | None = None
    intrinsics_source: str = "given"


def validate_boxes(
    boxes: Any, width: int, height: int, origin: str, box_numbers: Sequence[int] | None = None
) -> Float32[np.ndarray, "objects 4"]:
    """Validates boxes and clips them to the photo.

    Args:
        boxes: A list or array of pixel `xyxy` boxes.
        width: The photo's width in pixels.
        height: The photo's height in pixels.
        origin: The file or parameter that error messages start with.
        box_numbers: The boxes' one-based positions in their file, if `boxes` is a subset.

    Returns:
        The clipped boxes, in the input order.

    Raises:
        InputError: There are more than `MAX_OBJECTS` boxes, they look normalised, or one is
            malformed, empty or outside the photo.
    """
    try:
        box_count = len(boxes)
    except TypeError as error:
        raise InputError(f"{origin}: expected a list of [x0, y0, x1, y1]") from error
    if box_count > MAX_OBJECTS:
        raise InputError(f"{origin}: {box_count} boxes; a photo can have at most {MAX_OBJECTS}")
    box_origins = [f"{origin}: box {number}" for number in box_numbers or range(1, box_count + 1)]
    boxes_xyxy = np.reshape(list(map(parse_box_xyxy, boxes, box_origins)), (-1, 4))
    if box_count and np.abs(boxes_xyxy).max() < _MAX_NORMALIZED_COORDINATE:
        raise InputError(
            f"{origin}: the boxes look normalised to 0-1; "
            f"multiply x by {width} and y by {height} to get pixels"
        )
    clipped_boxes = np.clip(boxes_xyxy, 0, [width, height, width, height]).astype(np.float32)
    for box_origin, box, clipped_box in zip(box_origins, boxes_xyxy, clipped_boxes, strict=True):
        prefix = f"{box_origin}: [{', '.join(f'{value:g}' for value in box)}]"
        if (box[2:] <= box[:2]).any():
            raise InputError(
                f"{prefix} is inverted or empty; expected x0 < x1 and y0 < y1 "
                "(two corners, not a width and a height)"
            )
        if (clipped_box[2:] <= clipped_box[:2]).any():
            raise InputError(f"{prefix} lies outside the {width}x{height} photo")
    return clipped_boxes


def parse_box_xyxy(box: Any, origin: str) -> Float[np.ndarray, "4"]:
    """Converts `box` to four finite floats, or raises an `InputError` that starts with `origin`."""
    return parse_finite_array(box, (4,), "four numbers [x0, y0, x1, y1]", origin)
