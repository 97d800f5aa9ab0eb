"""Hides a photo's black bars from the network, and maps its outputs back to the whole photo."""

from typing import Any

import numpy as np
from jaxtyping import Float

from relnet_jax.geometry.transforms.cameras import crop_view
from relnet_jax.inputs.photos import Photo, scale_window

_MAP_FIELDS = "depth", "normals"


def crop_to_content(
    photo: Photo, K: Float[np.ndarray, "3 3"]
) -> tuple[Photo, Float[np.ndarray, "3 3"]]:
    """Returns `photo` without its black bars, and `K` in the pixels of that crop."""
    left, top, right, bottom = photo.content_xyxy
    size = right - left, bottom - top
    x0, y0, x1, y1 = scale_window(photo.content_xyxy, photo.size, photo.pixels.shape[1::-1])
    content = Photo(photo.pixels[y0:y1, x0:x1], size, photo.lens, (0, 0, *size))
    return content, crop_view(K, np.zeros((0, 4)), np.array(photo.content_xyxy))[0]


def crop_boxes(
    photo: Photo, boxes_xyxy: Float[np.ndarray, "objects 4"]
) -> Float[np.ndarray, "objects 4"]:
    """Converts boxes to the pixels of `crop_to_content`. A box within a bar keeps one pixel."""
    low, high = np.array(photo.content_xyxy, np.float32).reshape(2, 2)
    top_left = np.where(boxes_xyxy[:, :2] >= high, high - 1, np.maximum(boxes_xyxy[:, :2], low))
    bottom_right = np.where(boxes_xyxy[:, 2:] <= low, low + 1, np.minimum(boxes_xyxy[:, 2:], high))
    return np.hstack([top_left - low, bottom_right - low])


def uncrop_fields(photo: Photo, fields: dict[str, Any]) -> dict[str, Any]:
    """Converts the `Scene` fields that were predicted on `crop_to_content` to all of `photo`.

    Boxes are translated, and maps repeat their outermost values across the bars.
    """
    if photo.content_xyxy == (0, 0, *photo.size):
        return fields
    left, top = photo.content_xyxy[:2]
    maps = {name: _pad_map(photo, fields[name]) for name in _MAP_FIELDS if name in fields}
    return fields | maps | {"boxes": fields["boxes"] + np.array([left, top, left, top], np.float32)}


def _pad_map(photo: Photo, values: np.ndarray) -> np.ndarray:
    left, top, right, bottom = photo.content_xyxy
    (width, height), (row_count, column_count) = photo.size, values.shape[:2]
    scales = [[row_count / (bottom - top)], [column_count / (right - left)]]
    padding = np.rint(np.multiply([[top, height - bottom], [left, width - right]], scales))
    return np.pad(values, [*padding.astype(int), *[(0, 0)] * (values.ndim - 2)], mode="edge")
