"""The parser of COCO result entries. It avoids NumPy, as a file can hold millions of them."""

import math
import reprlib
from typing import Any, NamedTuple

from relnet_jax.errors import InputError
from relnet_jax.inputs.coco_ids import normalize_id

type BoxXywh = tuple[float, float, float, float]

_REQUIRED_KEYS = frozenset({"image_id", "bbox", "score"})
_MAX_COORDINATE_SUM = 4e9


class CocoResult(NamedTuple):
    """One detection, with normalised ids and a box in pixels."""

    image_id: str
    category_id: str | None
    box_xywh: BoxXywh
    score: float


def parse_result(entry: Any) -> CocoResult:
    """Parses one entry of a COCO results file.

    Args:
        entry: A JSON object with `image_id`, `bbox`, `score` and, optionally, `category_id`.

    Raises:
        InputError: A field is missing or invalid. The caller adds the file name and the index.
    """
    if not (isinstance(entry, dict) and entry.keys() >= _REQUIRED_KEYS):
        raise InputError("expected image_id, bbox and score")
    category_id = entry.get("category_id")
    return CocoResult(
        normalize_id(entry["image_id"], "image_id"),
        None if category_id is None else normalize_id(category_id, "category_id"),
        parse_bbox(entry["bbox"]),
        parse_score(entry["score"]),
    )


def parse_bbox(bbox: Any) -> BoxXywh:
    """Parses a `bbox` field: a list of four numbers or numeric strings.

    Raises:
        InputError: `bbox` is malformed or not finite, or has a negative width or height.
    """
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
    except (ValueError, TypeError, OverflowError):
        x = y = width = height = math.nan
    # A NaN in any field makes the sum fail the comparison.
    if not abs(x) + abs(y) + width + height < _MAX_COORDINATE_SUM or width < 0 or height < 0:
        raise InputError(
            f"bbox is {reprlib.repr(bbox)}; expected [x, y, width, height] in pixels, "
            "with no negative width or height"
        )
    return x, y, width, height


def parse_score(score: Any) -> float:
    """Parses a `score` field: a number or a numeric string.

    Raises:
        InputError: `score` is not a number in [0, 1].
    """
    try:
        value = float(score)
    except (ValueError, TypeError, OverflowError):
        value = math.nan
    if not 0 <= value <= 1:
        raise InputError(f"score is {reprlib.repr(score)}; expected a number from 0 to 1")
    return value
