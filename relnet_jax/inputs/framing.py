"""Recognises black bars and 360 degree panoramas from a photo's pixels."""

import math

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

type Window = tuple[int, int, int, int]  # Pixel `xyxy`.

# Each line is averaged in this many segments, which cancels noise but not a dark room's structure.
_SEGMENT_COUNT = 16
# Luma levels, out of 255.
_MAX_BLACK_LEVEL = 20  # Limited-range video has its black at 16.
_MAX_BAR_DEVIATION = 2.5
_MIN_EDGE_STEP = 4
_JPEG_BLOCK_SIZE = 8
# Fractions of the photo's side.
_MIN_BAR_FRACTION = 0.015
_MIN_CONTENT_FRACTION = 0.2  # A 9:21 portrait in a 16:9 frame has 0.24.
_MAX_ASYMMETRY = 0.01
# Fractions of the segments that must have a sharp edge.
_MIN_PAIRED_EDGE_COVERAGE = 0.5
_MIN_SINGLE_EDGE_COVERAGE = 0.9


def find_content_window(pixels: UInt8[np.ndarray, "height width 3"]) -> Window:
    """Returns the part of a photo inside its black bars, which is all of it if there are none.

    A bar is uniformly black and ends in a sharp edge parallel to the photo's border.
    """
    (top, bottom), (left, right) = map(_find_content_rows, (pixels, pixels.swapaxes(0, 1)))
    return left, top, right, bottom


def _find_content_rows(pixels: UInt8[np.ndarray, "rows columns 3"]) -> tuple[int, int]:
    row_count = len(pixels)
    if min(pixels[0].mean(), pixels[-1].mean()) > _MAX_BLACK_LEVEL:
        return 0, row_count
    luma = Image.fromarray(pixels).convert("F")
    segments = np.asarray(luma.resize((_SEGMENT_COUNT, row_count), Image.Resampling.BOX))
    (top, top_coverage), (bottom, bottom_coverage) = map(_measure_bar, (segments, segments[::-1]))
    is_paired = abs(top - bottom) <= max(_MAX_ASYMMETRY * row_count, 2)
    # One edge suffices for a symmetric pair, as the room may be dark along the other.
    if not (is_paired and max(top_coverage, bottom_coverage) >= _MIN_PAIRED_EDGE_COVERAGE):
        top, bottom = (
            thickness if coverage >= _MIN_SINGLE_EDGE_COVERAGE and border.mean() < 1 else 0
            for thickness, coverage, border in [
                (top, top_coverage, segments[0]),
                (bottom, bottom_coverage, segments[-1]),
            ]
        )
    if row_count - top - bottom < _MIN_CONTENT_FRACTION * row_count:
        return 0, row_count
    return top, row_count - bottom


def _measure_bar(segments: Float[np.ndarray, "rows segments"]) -> tuple[int, float]:
    """Returns the row count of the bar at row 0, and the fraction of its edge that is sharp."""
    black_level = np.median(segments[0])
    brightness = segments - black_level
    first_row = int((np.abs(brightness).max(axis=1) > _MAX_BAR_DEVIATION).argmax())
    if black_level > _MAX_BLACK_LEVEL or first_row == 0:
        return 0, 0
    # Ringing may start two blocks before the edge, since chroma is subsampled.
    row_steps = np.diff(brightness[first_row - 1 : first_row + 2 * _JPEG_BLOCK_SIZE].mean(axis=1))
    edge = first_row + int((row_steps >= row_steps.max() / 2).argmax())
    if not max(_MIN_BAR_FRACTION * len(segments), 2) <= edge < len(segments) - _JPEG_BLOCK_SIZE:
        return 0, 0
    # A gradual fade has not reached half of its brightness directly after the edge.
    step = brightness[edge + 1] - brightness[edge - 2]
    is_sharp = step > np.maximum(brightness[edge + _JPEG_BLOCK_SIZE] / 2, _MIN_EDGE_STEP)
    return edge, float(is_sharp.mean())


def is_equirectangular(pixels: UInt8[np.ndarray, "height width 3"]) -> bool:
    """Returns whether a photo is 2:1 and its right border continues into its left."""
    height, width = pixels.shape[:2]
    if not math.isclose(width, 2 * height, rel_tol=0.002):
        return False
    columns = pixels[:, [-2, -1, 0, 1, width // 2]].astype(np.float32)
    right_step, seam_step, left_step, far_step = np.abs(np.diff(columns, axis=1)).mean(axis=(0, 2))
    # Uniform borders match each other in any photo.
    has_structure = columns[:, 2].std(axis=0).max() > 10
    return bool(has_structure and seam_step < min(2 * (left_step + right_step) + 1, far_step / 4))
