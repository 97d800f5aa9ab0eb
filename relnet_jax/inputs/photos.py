"""Image decoding, and conversion of files, Pillow images and arrays to upright 8-bit RGB."""

import contextlib
import functools
import io
import math
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike

# AVIF files may share HEIF's brand "mif1", so their plugin must be registered first.
from PIL import AvifImagePlugin, Image, UnidentifiedImageError  # noqa: F401

from relnet_jax.errors import InputError
from relnet_jax.files import MB, PathLike, read_bytes
from relnet_jax.inputs.exif import Lens, read_lens, read_orientation
from relnet_jax.inputs.framing import Window, find_content_window, is_equirectangular

MAX_PIXELS = 200_000_000
MAX_PHOTO_BYTES = 1500 * MB  # Exceeds a 16-bit TIFF of `MAX_PIXELS`.
JPEG_FORMATS = ("JPEG", "MPO")  # Pillow reports MPO for a JPEG with an appended preview.
RAW_SUFFIXES = (".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2")

_PIXEL_LIMIT_LOCK = threading.Lock()
# A stack with one entry per active decode. The bottom entry is the application's own limit.
_saved_pixel_limits: list[int | None] = []
_STRIP_PIXELS = 1_000_000


class Photo(NamedTuple):
    """A decoded, upright photo."""

    pixels: UInt8[np.ndarray, "height width 3"]
    # Width and height before downscaling. Boxes, intrinsics and `lens` use these pixels.
    size: tuple[int, int]
    lens: Lens
    content_xyxy: Window  # The part inside any black bars, in pixels of `size`.


def read_photo(
    photo: PathLike | Image.Image | ArrayLike, min_pixel_count: int = MAX_PIXELS
) -> Photo:
    """Decodes a photo, applies its EXIF orientation and composites transparency over white.

    Args:
        photo: A path, a Pillow image, or an array of shape `[height, width]` or
            `[height, width, 1, 3 or 4]`. Floats are in [0, 1].
        min_pixel_count: A larger photo is downscaled by the largest integer factor that leaves
            at least this many pixels.

    Raises:
        InputError: `photo` is unreadable, is a raw file, or has more than `MAX_PIXELS` pixels.
    """
    origin, header_size = getattr(photo, "filename", None) or "photo", None
    if isinstance(photo, str | os.PathLike):
        origin = str(photo)
        # Pillow would open most raw files as TIFF and return the thumbnail.
        if PurePath(photo).suffix.lower() in RAW_SUFFIXES:
            raise InputError(f"{origin}: a raw photo; export it as JPEG")
        with open_image(read_bytes(photo, MAX_PHOTO_BYTES), origin) as photo:
            header_size, factor = photo.size, _compute_downscale_factor(photo, min_pixel_count)
            _load_pixels(photo, (max(photo.width // factor, 1), max(photo.height // factor, 1)))
    with _translate_decode_errors(origin), _disable_pillow_pixel_limit():
        if not isinstance(photo, Image.Image):
            photo = Image.fromarray(_convert_to_uint8(np.asarray(photo)))
        _check_pixel_count(photo)
        pixels = convert_to_rgb(photo)
    if (factor := _compute_downscale_factor(photo, min_pixel_count)) > 1:
        pixels = np.asarray(Image.fromarray(pixels).reduce(factor))
    # Loading shrinks a JPEG but rotates a TIFF, so only a JPEG's size comes from its header.
    width, height = header_size if header_size and photo.format in JPEG_FORMATS else photo.size
    orientation = read_orientation(photo)
    upright_size = (height, width) if orientation > 4 else (width, height)
    pixels = apply_orientation(pixels, orientation)
    left, top, right, bottom = window = scale_window(
        find_content_window(pixels), pixels.shape[1::-1], upright_size
    )
    lens = read_lens(photo, (right - left, bottom - top))
    if is_equirectangular(pixels):
        lens = Lens(is_panoramic=True)
    return Photo(pixels, upright_size, lens, window)


def scale_window(window: Window, from_size: Sequence[int], to_size: Sequence[int]) -> Window:
    """Converts `window` to the nearest pixels of a resized image. Sizes are width and height."""
    scales = np.tile(np.divide(to_size, from_size), 2)
    left, top, right, bottom = map(round, (scales * window).tolist())
    return left, top, right, bottom


def _compute_downscale_factor(image: Image.Image, min_pixel_count: int) -> int:
    return max(math.isqrt(image.width * image.height // min_pixel_count), 1)


def apply_orientation(
    pixels: UInt8[np.ndarray, "rows columns 3"], orientation: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Returns `pixels` upright, given their EXIF `orientation` from 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def decode_image(content: bytes, origin: str) -> Image.Image:
    """Decodes `content` at full size, without EXIF rotation. See `open_image` for errors."""
    return decode_downscaled(content, origin, None)[0]


def decode_downscaled(
    content: bytes, origin: str, min_size: tuple[int, int] | None
) -> tuple[Image.Image, tuple[int, int]]:
    """Decodes an image without EXIF rotation, downscaling a JPEG to save time.

    Args:
        content: The encoded image.
        origin: The name that error messages start with.
        min_size: The minimum width and height of a downscaled JPEG. None keeps the full size.

    Returns:
        The image, and its full width and height.

    Raises:
        InputError: See `open_image`.
    """
    with open_image(content, origin) as image:
        full_size = image.size
        _load_pixels(image, min_size or full_size)
        return image, full_size


@contextlib.contextmanager
def open_image(content: bytes, origin: str) -> Iterator[Image.Image]:
    """Parses an image's header, and translates any decoding error inside the context.

    Args:
        content: The encoded image.
        origin: The name that error messages start with.

    Yields:
        The image, whose pixels are not loaded yet.

    Raises:
        InputError: `content` is empty, damaged or in an unsupported format, or has more than
            `MAX_PIXELS` pixels.
    """
    if not content:
        raise InputError(f"{origin}: the file is empty")
    _register_heif_plugin()
    with _translate_decode_errors(origin), _disable_pillow_pixel_limit():
        image = Image.open(io.BytesIO(content))
        _check_pixel_count(image)
        yield image


def _load_pixels(image: Image.Image, min_size: tuple[int, int]) -> None:
    if image.format in JPEG_FORMATS:
        image.draft(None, min_size)
    image.load()


@functools.cache
def _register_heif_plugin() -> bool:
    """Adds HEIC support to `Image.open`. Returns False if the `heic` extra is not installed."""
    try:
        from pi_heif import register_heif_opener
    except ImportError:
        return False
    # The plugin applies the container's rotation and resets the EXIF tag that duplicates it.
    register_heif_opener()
    return True


@contextlib.contextmanager
def _translate_decode_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        hint = "" if _register_heif_plugin() else ", or for HEIC: pip install 'relnet-jax[heic]'"
        raise InputError(f"{origin}: not a readable image; save it as JPEG or PNG{hint}") from error
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    except (OSError, EOFError, SyntaxError, ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{origin}: the image is damaged ({cause})") from error


@contextlib.contextmanager
def _disable_pillow_pixel_limit() -> Iterator[None]:
    """Suspends Pillow's global limit, which is below the largest phone cameras' resolution."""
    with _PIXEL_LIMIT_LOCK:
        _saved_pixel_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _PIXEL_LIMIT_LOCK:
            Image.MAX_IMAGE_PIXELS = _saved_pixel_limits.pop()


def _check_pixel_count(image: Image.Image) -> None:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise InputError(
            f"the image is {image.width}x{image.height}; "
            f"it must have between one pixel and {MAX_PIXELS // 10**6} megapixels"
        )


def convert_to_rgb(image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
    """Converts `image` from any mode to 8-bit RGB, compositing transparency over white."""
    # Every conversion step copies its input, so converting in strips bounds the peak memory.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    max_value = _infer_max_value(np.asarray(image)) if image.mode.startswith("I") else None
    strip_height = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        pixels[top : top + strip_height] = _convert_strip(strip, max_value)
    return pixels


def _convert_strip(
    strip: Image.Image, max_value: int | None
) -> UInt8[np.ndarray, "height width 3"]:
    if strip.mode.startswith(("I", "F")):
        # Pillow's own conversion clips 16-bit and float values instead of scaling them.
        strip = Image.fromarray(_convert_to_uint8(np.asarray(strip), max_value))
    if strip.has_transparency_data:
        background = Image.new("RGBA", strip.size, "white")
        strip = Image.alpha_composite(background, strip.convert("RGBA"))
    return np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))


def _infer_max_value(pixels: np.ndarray) -> int:
    """Returns the white level of integer `pixels`, since wide types often hold fewer bits."""
    brightest_value = pixels.max()
    return next((level for level in (255, 1023, 4095) if brightest_value <= level), 65535)


def _convert_to_uint8(
    pixels: np.ndarray, max_value: int | None = None
) -> UInt8[np.ndarray, "height width *channels"]:
    """Scales from `max_value`: by default inferred for uint16, 255 for other integers, else 1."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)] or pixels.size == 0:
        raise InputError(
            f"the array's shape is {pixels.shape}; expected [height, width] "
            "or [height, width, 1, 3 or 4 channels]"
        )
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"the array's dtype is {pixels.dtype}; expected a numeric one")
    if pixels.dtype.type is np.uint16:
        max_value = max_value or _infer_max_value(pixels)
    max_value = max_value or (255 if pixels.dtype.kind in "iu" else 1)
    # The tolerance allows for rounding errors from resampling.
    if not -1e-3 <= pixels.min() <= pixels.max() <= max_value + 1e-3:
        raise InputError(
            f"{pixels.dtype} pixels must be between 0 and {max_value}, "
            f"got {pixels.min():g} to {pixels.max():g}"
        )
    return np.rint(pixels * np.float32(255 / max_value)).astype(np.uint8)
