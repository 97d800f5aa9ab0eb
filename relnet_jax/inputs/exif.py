"""Reads the orientation and the focal length from EXIF metadata."""

import contextlib
import math
import numbers
import struct
import warnings
from typing import Any, NamedTuple

from PIL import Image
from PIL.ExifTags import IFD, Base

# A 35 mm equivalent focal length has the same diagonal field of view on a 36 x 24 mm sensor.
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MIN_MAIN_LENS_MM = 20
_MAX_ASPECT_RATIO = 2.5  # Phones' full-screen modes reach 21:9.
_MIN_CROP_FRACTION = 0.5  # A photo with shorter sides than this was more likely downscaled.
_ASPECT_TOLERANCE = 0.01
# By FocalPlaneResolutionUnit: inches, centimetres, millimetres and micrometres.
_UNIT_LENGTHS_MM: dict[float, float] = {2: 25.4, 3: 10, 4: 1, 5: 0.001}
# Ranges of a sensor's longer side: Four Thirds, APS-C, full frame and medium format.
_LARGE_SENSOR_RANGES_MM = (17, 18.2), (22, 24), (35, 37.2), (43.5, 45)
_SENSOR_RANGE_MM = 3, 60
_SIZE_TAGS = Base.ExifImageWidth, Base.ExifImageHeight
_CORRUPT_TAG_ERRORS = SyntaxError, ValueError, TypeError, LookupError, OSError, struct.error

# Pillow warns about each corrupt tag that it skips.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


class Lens(NamedTuple):
    """Lens metadata. `focal_px` is in pixels of the full-size photo, or None if unknown."""

    focal_px: float | None = None
    is_panoramic: bool = False


def read_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation of `image`, from 1 to 8. A missing or invalid tag gives 1."""
    orientation = _read_tags(image).get(Base.Orientation, 1)
    return orientation if orientation in range(2, 9) else 1


def read_lens(image: Image.Image, size: tuple[int, int]) -> Lens:
    """Derives the lens from an image's metadata.

    Args:
        image: The image, which may have been downscaled.
        size: Its width and height before downscaling, without black bars.
    """
    if "equirectangular" in str(image.info.get("xmp")):
        return Lens(is_panoramic=True)
    tags = _read_tags(image)
    long_side, short_side = _infer_uncropped_size(tags, size)
    focal_px = None
    if equivalent_focal_mm := _compute_effective_focal_mm(tags):
        diagonal_px = _compute_sensor_diagonal_px(long_side, short_side)
        focal_px = equivalent_focal_mm * diagonal_px / _FULL_FRAME_DIAGONAL_MM
    elif sensor_width_mm := _compute_sensor_width_mm(tags, long_side):
        focal_px = _get_positive_tag(tags, Base.FocalLength) * long_side / sensor_width_mm
    if not focal_px:
        return Lens(is_panoramic=max(size) > _MAX_ASPECT_RATIO * min(size))
    return Lens(is_panoramic=True) if long_side > _MAX_ASPECT_RATIO * short_side else Lens(focal_px)


def _compute_sensor_width_mm(tags: dict[int, Any], long_side: float) -> float | None:
    """Returns the sensor's longer side from the focal-plane tags, or None if they are unreliable.

    The resolution tag counts the pixels that the camera wrote. Editors keep it when they resize a
    photo, but may rewrite the size tags, which would make the sensor appear smaller.
    """
    resolution = _get_positive_tag(tags, Base.FocalPlaneXResolution)
    unit_mm = _UNIT_LENGTHS_MM.get(_get_positive_tag(tags, Base.FocalPlaneResolutionUnit) or 2)
    if not (resolution and unit_mm):
        return None
    tagged_side = max(_get_positive_tag(tags, tag) for tag in _SIZE_TAGS)
    native_side = max(tagged_side or long_side, _read_canon_width_px(tags))
    sensor_width_mm = native_side / resolution * unit_mm
    # Cameras that name their firmware also write a maker note, which editors drop.
    is_edited = Base.Software in tags and Base.MakerNote not in tags
    # A lens name indicates an interchangeable lens, and so a large sensor.
    is_reliable = tagged_side and not is_edited and Base.LensModel not in tags
    ranges_mm = [_SENSOR_RANGE_MM] if is_reliable else _LARGE_SENSOR_RANGES_MM
    is_plausible = any(low <= sensor_width_mm <= high for low, high in ranges_mm)
    return sensor_width_mm if is_plausible else None


def _read_canon_width_px(tags: dict[int, Any]) -> float:
    """Returns the frame's width from Canon's fractions (pixels / thousandths of an inch), or 0."""
    width, height = (
        getattr(tags.get(tag), "numerator", 0) / 1000
        for tag in (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution)
    )
    is_frame_size = 1.3 * height < width < 1.8 * height and width % 1 == height % 1 == 0
    return width if is_frame_size else 0


def _compute_effective_focal_mm(tags: dict[int, Any]) -> float:
    """Includes digital zoom, which only some manufacturers fold into the focal length tag."""
    focal_mm = _get_positive_tag(tags, Base.FocalLengthIn35mmFilm)
    zoom = max(_get_positive_tag(tags, Base.DigitalZoomRatio), 1)
    # If the tag included the zoom, the lens would be an ultra-wide. Only Apple zooms those so far.
    excludes_zoom = focal_mm / zoom < _MIN_MAIN_LENS_MM <= focal_mm
    return focal_mm * zoom if excludes_zoom and tags.get(Base.Make) != "Apple" else focal_mm


def _infer_uncropped_size(tags: dict[int, Any], size: tuple[int, int]) -> tuple[float, float]:
    """Returns the long and short side before cropping, from size tags that many editors keep."""
    short_side, long_side = sorted(size)
    short_tag, long_tag = sorted(_get_positive_tag(tags, tag) for tag in _SIZE_TAGS)
    if not short_tag:
        return long_side, short_side
    fractions = long_side / long_tag, short_side / short_tag
    has_new_aspect = (
        not math.isclose(*fractions, rel_tol=_ASPECT_TOLERANCE) or long_side == short_tag
    )
    is_cropped = has_new_aspect and _MIN_CROP_FRACTION <= max(fractions) <= 1
    scale = 1 if is_cropped else max(fractions)
    return scale * long_tag, scale * short_tag


def _compute_sensor_diagonal_px(long_side: float, short_side: float) -> float:
    """Assumes a 3:2 or 4:3 sensor. Square and 16:9 modes crop the latter and keep its focal tag."""
    if math.isclose(long_side / short_side, 3 / 2, rel_tol=_ASPECT_TOLERANCE):
        return math.hypot(long_side, short_side)
    return 5 * max(long_side / 4, short_side / 3)


def _get_positive_tag(tags: dict[int, Any], tag: int) -> float:
    """Returns zero, EXIF's value for unknown, unless the tag is positive and finite."""
    value = tags.get(tag)
    return float(value) if isinstance(value, numbers.Real) and 0 < float(value) < math.inf else 0


def _read_tags(image: Image.Image) -> dict[int, Any]:
    """Omits corrupt tags, as image viewers do, since the pixels are still valid."""
    tags: dict[int, Any] = {}
    for tag in Base.Orientation, Base.Make, Base.Software:
        with contextlib.suppress(*_CORRUPT_TAG_ERRORS):
            tags[tag] = image.getexif()[tag]
    with contextlib.suppress(*_CORRUPT_TAG_ERRORS):
        tags |= image.getexif().get_ifd(IFD.Exif)
    return tags
