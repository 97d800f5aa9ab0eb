"""Reads a source's image files, and converts them to the form that a record stores."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from data_pipelines.annotations import LabelledPhoto
from data_pipelines.image_metadata import strip_metadata
from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.inputs import photos


class StoredImage(NamedTuple):
    """A JPEG or PNG file without metadata."""

    content: bytes
    size: tuple[int, int]  # Width and height.
    labelled_size: tuple[int, int]  # Width and height before downscaling.


def read_image_file(path: files.PathLike) -> bytes:
    """Reads an image file without decoding it.

    Args:
        path: The image file.

    Returns:
        The file's content, for `LabelledPhoto.image`.

    Raises:
        InputError: The file is unreadable, or larger than `photos.MAX_PHOTO_BYTES`.
    """
    return files.read_bytes(path, photos.MAX_PHOTO_BYTES)


def read_label_map(path: files.PathLike) -> Image.Image:
    """Decodes a mask or a depth image in its stored mode. Raises `InputError` if unreadable."""
    return photos.decode_image(read_image_file(path), str(path))


def encode_for_storage(photo: LabelledPhoto, max_side: int) -> StoredImage:
    """Strips the metadata of `photo.image`, and re-encodes it only if necessary.

    Args:
        photo: The image file, with the size and orientation that its labels refer to.
        max_side: The maximum width and height in pixels. A larger image is downscaled.

    Returns:
        An RGB or greyscale file that TensorFlow can decode, oriented as the labels are.

    Raises:
        InputError: The image is damaged, or its size differs from `photo.stated_size`.
    """
    # Decoding at the lowest resolution detects a damaged file as reliably as a full decode.
    image, size = photos.decode_downscaled(photo.image, photo.name, (1, 1))
    width, height = size
    orientation = photos.read_orientation(image)
    oriented_size = (height, width) if orientation > 4 else size
    if photo.turn_upright or size != photo.stated_size == oriented_size:
        size = oriented_size
    else:
        orientation = 1
    if photo.stated_size and size != photo.stated_size:
        raise InputError(
            f"{photo.name}: is {size} pixels, but its labels say {photo.stated_size}; "
            "was it resized after labelling?"
        )
    is_decodable = image.format in (*photos.JPEG_FORMATS, "PNG") and image.mode in ("RGB", "L")
    if is_decodable and orientation == 1 and max(size) <= max_side:
        return StoredImage(strip_metadata(photo.image), size, size)

    is_lossy = image.format in photos.JPEG_FORMATS or max(size) > max_side
    if image.size != (width, height):
        min_size = width * max_side // max(size) + 1, height * max_side // max(size) + 1
        image = photos.decode_downscaled(photo.image, photo.name, min_size)[0]
    image = Image.fromarray(photos.convert_to_rgb(image))
    image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR)
    pixels = photos.apply_orientation(np.asarray(image), orientation)
    stored_size = pixels.shape[1], pixels.shape[0]
    if not is_lossy:
        return StoredImage(files.encode_png(pixels), stored_size, size)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95)
    return StoredImage(buffer.getvalue(), stored_size, size)
