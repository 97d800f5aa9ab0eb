"""Reads and writes the detections of a split as COCO results JSON."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from data_pipelines import proposals
from data_pipelines.dataset import Split
from data_pipelines.redaction import redact_identifier
from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.inputs.coco_ids import normalize_id
from relnet_jax.inputs.coco_results import parse_result
from relnet_jax.structures import UNKNOWN_CLASS, Detections


def compute_source_boxes_xywh(
    detections: Detections, split: Split, photo_sizes: Int[np.ndarray, "photos 2"]
) -> Float[np.ndarray, "detections 4"]:
    """Converts boxes from stored pixels to COCO boxes in the pixels of the source's photos."""
    corners = detections.boxes_xyxy * split.compute_source_scales(photo_sizes)[detections.photos]
    return np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], axis=1).round(2)


def write_detections(
    path: files.PathLike,
    detections: Detections,
    split: Split,
    photo_sizes: Int[np.ndarray, "photos 2"],
) -> None:
    """Writes detections as COCO results, with the source's ids and in its pixels.

    Args:
        path: The JSON file to write.
        detections: The detections in stored pixels. One without a class gets no `category_id`.
        split: The split that `detections` index.
        photo_sizes: The height and width of each stored photo.
    """
    boxes_xywh = compute_source_boxes_xywh(detections, split, photo_sizes)
    columns = detections.photos, detections.classes, boxes_xywh, detections.scores
    rows = zip(*(column.tolist() for column in columns), strict=True)
    results = [
        {"image_id": split.image_ids[photo_index], "bbox": box, "score": round(score, 6)}
        | ({} if class_index == UNKNOWN_CLASS else {"category_id": split.category_ids[class_index]})
        for photo_index, class_index, box, score in rows
    ]
    files.write_atomically(path, json.dumps(results).encode())


def read_detections(
    path: files.PathLike, split: Split, photo_sizes: Int[np.ndarray, "photos 2"]
) -> Detections:
    """Reads COCO results that use the source's ids and pixels.

    Args:
        path: The JSON file to read.
        split: The split that the results refer to.
        photo_sizes: The height and width of each stored photo.

    Returns:
        The detections, sorted by photo, with boxes in stored pixels and clipped to their photos.

    Raises:
        InputError: The file or a result is invalid, or an id is not in `split` or is ambiguous.
    """
    proposals.verify_checksum(path, split)
    entries = files.read_json(path, files.MAX_LABEL_BYTES)
    if not isinstance(entries, list):
        raise InputError(f"{path}: expected a list of COCO results, each with image_id and bbox")
    photo_by_id = _index_ids(split.image_ids, "image_id")
    if len(photo_by_id) < len(split):
        raise InputError(
            f"{split.directory}: its source files share image ids; prepare them separately"
        )
    class_by_id = _index_ids(split.category_ids, "category_id")
    rows = np.empty((len(entries), 7))
    for row, entry in enumerate(entries):
        try:
            rows[row] = _resolve_entry(entry, split, photo_by_id, class_by_id)
        except ValueError as error:
            raise InputError(f"{path}: result {row + 1}: {error}") from error
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    photo_indices, class_indices = rows[:, :2].astype(np.int32).T
    scores, boxes_xywh = rows[:, 2].astype(np.float32), rows[:, 3:]
    if len(rows) and boxes_xywh.max() <= 1:
        raise InputError(f"{path}: no bbox value exceeds 1; expected pixels, not normalized values")
    boxes = np.concatenate([boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]], axis=1)
    boxes = boxes / split.compute_source_scales(photo_sizes)[photo_indices]
    boxes = boxes.clip(0, np.tile(photo_sizes[photo_indices, ::-1], 2))
    return Detections(photo_indices, boxes.astype(np.float32), scores, class_indices)


def _index_ids(ids: Iterable[int | str], key: str) -> dict[str, int]:
    return {normalize_id(value, key): index for index, value in enumerate(ids)}


def _resolve_entry(
    entry: Any, split: Split, photo_by_id: dict[str, int], class_by_id: dict[str, int]
) -> tuple[float, ...]:
    """Returns the photo index, the class index, the score and the `xywh` box of one result."""
    result = parse_result(entry)
    # An id that is an absolute path is stored with its directory hashed.
    photo_index = photo_by_id.get(result.image_id)
    if photo_index is None:
        photo_index = photo_by_id.get(redact_identifier(result.image_id))
    if photo_index is None:
        raise InputError(
            f"image_id {entry['image_id']!r} is not in the {split.name} split of {split.directory}"
        )
    class_index = (
        UNKNOWN_CLASS if result.category_id is None else class_by_id.get(result.category_id)
    )
    if class_index is None:
        valid_ids = ", ".join(
            f"{key} ({split.classes[index]})" for key, index in class_by_id.items()
        )
        raise InputError(f"category_id {entry['category_id']!r} is none of {valid_ids}")
    return photo_index, class_index, result.score, *result.box_xywh
