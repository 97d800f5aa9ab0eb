"""Looks up a photo's boxes in a COCO results or annotation file."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relnet_jax.errors import InputError
from relnet_jax.inputs.boxes import Boxes, validate_boxes
from relnet_jax.inputs.coco_ids import CocoNames, ImageIdMatcher, normalize_id, parse_coco_names
from relnet_jax.inputs.coco_results import parse_bbox, parse_score
from relnet_jax.inputs.json_fields import normalize_fields
from relnet_jax.inputs.numbers import parse_finite_array
from relnet_jax.structures import CONFIDENT_SCORE, MAX_OBJECTS

_EXAMPLE_RESULT = '{"image_id": 7, "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}'


class CocoBoxIndex:
    """One file's results by image id. Boxes are validated lazily, so an error affects one photo."""

    def __init__(
        self,
        document: Any,
        origin: str,
        photos: Sequence[Path],
        coco_names: CocoNames | None,
        least_score: float | None,
    ) -> None:
        """Indexes `document`, the parsed file named `origin`. See `open_boxes` for the rest."""
        results = document["annotations"] if isinstance(document, dict) else document
        if not isinstance(results, list):
            raise InputError(f'{origin}: "annotations" must be a list of {_EXAMPLE_RESULT}')
        self._origin, self._names = origin, coco_names or parse_coco_names(document, origin)
        self._score_threshold = CONFIDENT_SCORE if least_score is None else least_score
        # By image id, then by one-based position in the file.
        self._results: dict[str, dict[int, dict[str, Any]]] = collections.defaultdict(dict)
        self._has_scores = False
        for number, result in enumerate(results, start=1):
            self._add_result(number, result)
        if least_score is not None and results and not self._has_scores:
            raise InputError(f"{origin}: `least_score` is {least_score:g}, but no box has a score")
        self._matcher = ImageIdMatcher(photos, list(self._results), self._names, origin)

    def get_boxes(self, photo: Path, width: int, height: int) -> Boxes:
        """Returns the boxes of `photo` that reach the score threshold, in file order.

        Raises:
            InputError: `photo` matches no unique image id, its upright size is not
                `width` x `height` in the image table, or one of its results is invalid.
        """
        image_id = self._matcher.get_image_id(photo)
        self._check_image_size(image_id, photo, width, height)
        results = self._results.get(image_id, {})
        scores, boxes_xyxy = {}, {}
        for number, result in results.items():
            if scored_box := self._parse_scored_box(number, result):
                scores[number], boxes_xyxy[number] = scored_box
        numbers = list(scores)
        if self._has_scores:
            numbers = sorted(sorted(numbers, key=lambda number: -scores[number])[:MAX_OBJECTS])
        selected_boxes = [boxes_xyxy[number] for number in numbers]
        return Boxes(
            validate_boxes(selected_boxes, width, height, self._origin, numbers),
            [self._get_label(number, results[number]) for number in numbers],
            np.array([scores[number] for number in numbers]),
        )

    def _add_result(self, number: int, result: Any) -> None:
        origin = f"{self._origin}: box {number}"
        fields = normalize_fields(result)
        if missing_keys := [key for key in ("image_id", "bbox") if key not in fields]:
            raise InputError(
                f'{origin}: no "{missing_keys[0]}"; a COCO result is {_EXAMPLE_RESULT}'
            )
        if "category_id" not in fields and fields.keys() & {"label", "class"}:
            raise InputError(
                f'{origin}: "image_id" is COCO\'s and the label is not, so "bbox" is ambiguous; '
                'rename it "box" if it holds corners, or add a "category_id"'
            )
        image_id = normalize_id(fields["image_id"], origin)
        # Otherwise another data set's image table would silently give every photo zero boxes.
        if self._names.images and image_id not in self._names.images:
            raise InputError(
                f"{origin}: image_id {image_id} is not among the images of {self._names.origin}; "
                'set `coco_names` to the file that defines the ids, or one with only "categories"'
            )
        # Segmentations account for most of an annotation file's memory.
        fields.pop("segmentation", None)
        self._results[image_id][number] = fields
        self._has_scores |= "score" in fields

    def _check_image_size(self, image_id: str, photo: Path, width: int, height: int) -> None:
        image = self._names.images.get(image_id, {})
        # Some tools write zero for an unknown size.
        if not (image.get("width") and image.get("height")):
            return
        origin = f"{self._names.origin}: image {image_id}"
        size = parse_finite_array(
            [image["width"], image["height"]], (2,), "a width and a height", origin
        )
        if size.tolist() != [width, height]:
            raise InputError(
                f"{photo}: it is {width}x{height} upright, but {size[0]:g}x{size[1]:g} in "
                f"{self._names.origin}; use the size and orientation that the boxes are for"
            )

    def _parse_scored_box(
        self, number: int, result: dict[str, Any]
    ) -> tuple[float, list[float]] | None:
        """Returns the score and the `xyxy` box, or None if the result is filtered out."""
        # A crowd box contains many objects, so it has no pose.
        if result.get("iscrowd") in (1, "1"):
            return None
        try:
            if self._has_scores and "score" not in result:
                raise InputError('no "score", though other boxes have one')
            score = parse_score(result.get("score", 1))
            if not score >= self._score_threshold:
                return None
            x, y, width, height = parse_bbox(result["bbox"])
        except InputError as error:
            raise InputError(f"{self._origin}: box {number}: {error}") from error
        # Detectors clip boxes to the photo, which leaves some with zero area.
        has_area = x + width > x and y + height > y
        return (score, [x, y, x + width, y + height]) if has_area else None

    def _get_label(self, number: int, result: dict[str, Any]) -> str | None:
        if not self._names.categories or "category_id" not in result:
            return None
        origin = f"{self._origin}: box {number}"
        category_id = normalize_id(result["category_id"], origin)
        if category_id not in self._names.categories:
            raise InputError(
                f"{origin}: category_id {category_id} is not among the categories of "
                f"{self._names.origin}; set `coco_names` to the file that defines the ids"
            )
        return self._names.categories[category_id]["name"]
