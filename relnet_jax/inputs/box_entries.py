"""Parses the entries of a plain box list or an exported scene."""

import difflib
import re
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from relnet_jax import progress
from relnet_jax.errors import InputError
from relnet_jax.inputs.boxes import parse_box_xyxy
from relnet_jax.inputs.coco_results import parse_score
from relnet_jax.inputs.json_fields import get_first_field, normalize_fields, normalize_name
from relnet_jax.structures import MAX_OBJECTS

# Synonyms, in order of precedence.
_BOX_KEYS = ("box", "bbox", "xyxy", "box_xyxy", "bbox_xyxy")
_LABEL_KEYS = ("label", "class", "class_name", "category", "category_name", "name")
_SCORE_KEYS = ("score", "confidence", "conf", "probability", "prob")
_CORNER_KEYS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_PHOTO_KEYS = ("image_id", "image", "photo", "file", "filename", "file_name", "frame")
# An exported scene's results, which the prediction replaces.
_SCENE_KEYS = ("center", "size", "rotation", "center_std")
_KNOWN_KEYS = frozenset({*_BOX_KEYS, *_LABEL_KEYS, *_SCORE_KEYS, *_PHOTO_KEYS, *_SCENE_KEYS})
_COORDINATE_KEY = re.compile(r"(b?box_?)?(format|mode|units?|normali[sz]ed)")
# Detectron2 writes 0 for its mode XYXY_ABS.
_PIXEL_XYXY_VALUE = re.compile(r"(boxmode\.)?xyxy(_abs)?|pascal_voc|pixels?|px|absolute|false|0")
_EXAMPLE_ENTRY = '{"box": [x0, y0, x1, y1], "label": "chair"}'


class BoxEntries(NamedTuple):
    """Unclipped boxes. `scores` is None if no entry has one; otherwise a missing score is 1."""

    boxes_xyxy: list[Float[np.ndarray, "4"]]
    labels: list[str | None]
    scores: Float[np.ndarray, " objects"] | None


def parse_box_entries(entries: Any, origin: str) -> BoxEntries:
    """Parses a JSON list of boxes, and names any keys that it ignores in a notice.

    Args:
        entries: The list. Each entry is an object, or four numbers.
        origin: The file that messages start with.

    Raises:
        InputError: An entry is malformed, has a key that would change its meaning, or is for
            another photo than the rest.
    """
    if not isinstance(entries, list):
        raise InputError(f"{origin}: expected a list of {_EXAMPLE_ENTRY}")
    rows = [{"box": item} if isinstance(item, list) else normalize_fields(item) for item in entries]
    for key in _PHOTO_KEYS:
        if len({repr(fields[key]) for fields in rows if key in fields}) > 1:
            raise InputError(
                f'{origin}: the boxes differ in "{key}", but a plain list is for one photo; '
                "use a directory with a file per photo, or COCO results"
            )
    if len(rows) > MAX_OBJECTS:
        raise InputError(f"{origin}: {len(rows)} boxes; a photo can have at most {MAX_OBJECTS}")
    boxes_xyxy, labels, scores = [], [], []
    for number, fields in enumerate(rows, start=1):
        entry_origin = f"{origin}: box {number}"
        boxes_xyxy.append(_parse_box(fields, entry_origin))
        labels.append(_parse_label(fields, entry_origin))
        scores.append(_parse_score(fields, entry_origin))
    if ignored_keys := sorted(set().union(*rows) - _KNOWN_KEYS):
        progress.print_notice(f"{origin}: ignoring the keys {reprlib.repr(ignored_keys)}")
    if all(score is None for score in scores):
        return BoxEntries(boxes_xyxy, labels, None)
    return BoxEntries(boxes_xyxy, labels, np.array([1.0 if s is None else s for s in scores]))


def is_coco_entry(fields: dict[str, Any]) -> bool:
    """Tests for ids, since Total3D also uses the key "bbox", for `xyxy` boxes."""
    return "box" not in fields and ("image_id" in fields or "category_id" in fields)


def check_coordinate_fields(fields: dict[str, Any], origin: str) -> None:
    """Raises an `InputError` if `fields` declares coordinates other than pixel `xyxy`."""
    for key, value in fields.items():
        text = str(value).strip().lower() if _COORDINATE_KEY.fullmatch(key) else None
        # A scene's lengths are in metres, which says nothing about its boxes.
        if text and not (_PIXEL_XYXY_VALUE.fullmatch(text) or text in ("m", "metres", "meters")):
            raise InputError(
                f'{origin}: "{key}" is {reprlib.repr(value)}, but boxes must be [x0, y0, x1, y1] '
                "in pixels; convert them and remove the key"
            )


def _parse_box(fields: dict[str, Any], origin: str) -> Float[np.ndarray, "4"]:
    if not fields:
        raise InputError(f"{origin}: expected {_EXAMPLE_ENTRY}")
    if is_coco_entry(fields):
        raise InputError(
            f"{origin}: this looks like COCO's [x, y, width, height]; "
            f"convert it to {_EXAMPLE_ENTRY}"
        )
    check_coordinate_fields(fields, origin)
    box = get_first_field(fields, _BOX_KEYS)
    if box is None:
        raise InputError(f'{origin}: no "box" among the keys {reprlib.repr(list(fields))}')
    corners = normalize_fields(box)
    for keys in _CORNER_KEYS:
        if corners.keys() == set(keys):
            box = [corners[key] for key in keys]
    return parse_box_xyxy(box, origin)


def _parse_label(fields: dict[str, Any], origin: str) -> str | None:
    """Prefers a string, since detectors write the class index beside the name."""
    values = [fields[key] for key in _LABEL_KEYS if key in fields]
    if not values:
        _reject_similar_keys(fields, _LABEL_KEYS, str, origin)
        return None
    names = [normalize_name(value) for value in values if isinstance(value, str)]
    if not names:
        raise InputError(f"{origin}: the label must be a string, got {values[0]!r:.40}")
    return next(filter(None, names), None)


def _parse_score(fields: dict[str, Any], origin: str) -> float | None:
    score = get_first_field(fields, _SCORE_KEYS)
    if score is None:
        _reject_similar_keys(fields, _SCORE_KEYS, float, origin)
        return None
    try:
        return parse_score(score)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


def _reject_similar_keys(
    fields: dict[str, Any], synonyms: Sequence[str], value_type: type, origin: str
) -> None:
    """Rejects an unknown key that may be a misspelling or a variant of one of `synonyms`."""
    for key, value in fields.items():
        if key in _KNOWN_KEYS or not isinstance(value, value_type):
            continue
        if any(synonym in key for synonym in synonyms[:2]) or difflib.get_close_matches(
            key[:40], synonyms, cutoff=0.75
        ):
            raise InputError(
                f"{origin}: unknown key {key!r:.40}; "
                f'rename it "{synonyms[0]}" if it is the {synonyms[0]}, or else remove it'
            )
