"""Reads box files: a plain list, an exported scene, or COCO results and annotations."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from relnet_jax.errors import InputError
from relnet_jax.files import MB, PathLike, read_json
from relnet_jax.inputs.box_entries import check_coordinate_fields, is_coco_entry, parse_box_entries
from relnet_jax.inputs.boxes import Boxes, validate_boxes
from relnet_jax.inputs.cameras import IntrinsicsSource
from relnet_jax.inputs.coco_boxes import CocoBoxIndex
from relnet_jax.inputs.coco_ids import CocoNames, parse_coco_names
from relnet_jax.inputs.intrinsics_files import parse_json_matrix, parse_size_fields
from relnet_jax.inputs.json_fields import normalize_fields
from relnet_jax.inputs.plausibility import check_intrinsics

# Maps a photo's path, width and height to its boxes.
BoxSource = Callable[[Path, int, int], Boxes]

# More than twice the size of COCO's largest annotation file.
MAX_FILE_BYTES = 1000 * MB


def read_coco_names(path: PathLike) -> CocoNames:
    """Reads the image and category tables of the COCO annotation file at `path`.

    Raises:
        InputError: The file is unreadable or malformed, or has neither table.
    """
    coco_names = parse_coco_names(read_json(path, MAX_FILE_BYTES), str(path))
    if not (coco_names.images or coco_names.categories):
        raise InputError(f'{path}: expected a COCO annotation file, with "images" or "categories"')
    return coco_names


def open_boxes(
    path: PathLike,
    photos: Sequence[Path],
    coco_names: CocoNames | None = None,
    least_score: float | None = None,
) -> BoxSource:
    """Reads a box file in any supported format.

    Args:
        path: The JSON file.
        photos: Every photo that boxes may be requested for.
        coco_names: The id tables for COCO results. Defaults to those in the file.
        least_score: The score threshold for COCO results.

    Returns:
        A function that returns one photo's boxes, or raises `InputError` if they are invalid.

    Raises:
        InputError: The file is unreadable or malformed, or a COCO option is set for another format.
    """
    document, origin = read_json(path, MAX_FILE_BYTES), str(path)
    # An empty list is also a valid COCO results file.
    if _is_coco_document(document) or (document == [] and coco_names and coco_names.images):
        return CocoBoxIndex(document, origin, photos, coco_names, least_score).get_boxes
    fields = normalize_fields(document)
    entries = parse_box_entries(fields.get("objects", document), origin)
    if entries.labels and (coco_names or least_score is not None):
        parameter = "coco_names" if coco_names else "least_score"
        raise InputError(f"{path}: `{parameter}` is for COCO results, but this file is not COCO")
    check_coordinate_fields(fields, origin)
    size = parse_size_fields(fields, origin)
    K = parse_json_matrix(fields["k"], f"{origin}: K") if "k" in fields else None
    stated_source = fields.get("intrinsics_source")
    source = str(stated_source) if stated_source in get_args(IntrinsicsSource) else "given"

    def get_boxes(photo: Path, width: int, height: int) -> Boxes:
        if size and size != (width, height):
            raise InputError(
                f"{photo}: it is {width}x{height}, but the boxes in {path} "
                f"are for a photo of {size[0]}x{size[1]}"
            )
        if K is not None and not size:
            check_intrinsics(K, (width, height), f"{origin}: K", hint='add "width" and "height"')
        boxes_xyxy = validate_boxes(entries.boxes_xyxy, width, height, origin)
        return Boxes(boxes_xyxy, entries.labels, entries.scores, K, source)

    return get_boxes


def _is_coco_document(document: Any) -> bool:
    if isinstance(document, dict):
        return "annotations" in document and "objects" not in document
    return isinstance(document, list) and any(map(is_coco_entry, map(normalize_fields, document)))
