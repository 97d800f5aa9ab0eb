"""Detects furniture with DETR pretrained on COCO."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from relnet_jax.errors import InputError
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.inputs.image_buckets import ImageBuckets, resize_photo
from relnet_jax.layers import pretrained
from relnet_jax.layers.detr import Detr, convert_detr_weights
from relnet_jax.layers.export_cache import jit_with_disk_cache
from relnet_jax.structures import Poses

WEIGHTS = "facebook/detr-resnet-50"
IMAGE_SIZE = 576, 768  # For a 4:3 photo. Other aspect ratios get the same pixel count.
DEFAULT_MIN_SCORE = 0.7
# Class names accepted for each indoor COCO id. COCO has no desks, and labels some as dining tables.
_NAMES_BY_COCO_ID = {
    15: ("bench",),
    44: ("bottle",),
    47: ("cup", "mug"),
    51: ("bowl",),
    62: ("chair", "armchair", "officechair", "diningchair", "stool"),
    63: ("sofa", "couch"),
    64: ("pottedplant", "plant"),
    65: ("bed",),
    67: ("table", "desk", "diningtable", "coffeetable"),
    70: ("toilet",),
    72: ("television", "tv", "monitor"),
    73: ("laptop",),
    76: ("keyboard",),
    78: ("microwave",),
    79: ("oven", "stove"),
    80: ("toaster",),
    81: ("sink",),
    82: ("refrigerator", "fridge"),
    84: ("book", "books"),
    85: ("clock",),
    86: ("vase",),
}
_STRIDE = 32
_DUPLICATE_IOU = 0.7


class CocoDetections(NamedTuple):
    """Detections in order of decreasing score. Boxes are in pixels of the original photo."""

    boxes_xyxy: Float[np.ndarray, "objects 4"]
    scores: Float[np.ndarray, " objects"]
    candidate_classes: list[tuple[str, ...]]  # Per detection, likeliest first.


def map_coco_classes(classes: Sequence[str]) -> dict[int, tuple[str, ...]]:
    """Matches class names to COCO ids, ignoring case, spaces and punctuation.

    Args:
        classes: A model's class names.

    Returns:
        The matching names for each COCO id that has any.
    """
    normalized = {class_name: re.sub(r"[\W_]", "", class_name).casefold() for class_name in classes}
    classes_by_id = {
        coco_id: tuple(
            class_name
            for synonym in names
            for class_name in classes
            if normalized[class_name] == synonym
        )
        for coco_id, names in _NAMES_BY_COCO_ID.items()
    }
    return {coco_id: names for coco_id, names in classes_by_id.items() if names}


def select_distinct_objects(detections: CocoDetections, poses: Poses) -> list[int]:
    """Drops each detection whose centre is inside a higher-scoring cuboid of the same class.

    A chair and one of its parts have different 2D boxes, but similar 3D positions.

    Args:
        detections: Detections in order of decreasing score.
        poses: Their camera-frame poses, `[objects]`.

    Returns:
        The indices of the remaining detections.
    """
    classes = detections.candidate_classes
    kept_indices: list[int] = []
    for index, center in enumerate(poses.centers_camera):
        same_class = np.array([i for i in kept_indices if classes[i] == classes[index]], int)
        offsets_camera = (center - poses.centers_camera[same_class])[:, None]
        offsets = offsets_camera @ poses.camera_from_object[same_class]
        if not (np.abs(offsets[:, 0]) < poses.sizes[same_class] / 2).all(axis=1).any():
            kept_indices.append(index)
    return kept_indices


class CocoDetector:
    """DETR, restricted to the COCO classes that match a model's classes."""

    def __init__(self, classes: Sequence[str], weights: str = WEIGHTS) -> None:
        """Loads the weights.

        Args:
            classes: The class names to detect.
            weights: A Hugging Face model name, a safetensors file or its directory.

        Raises:
            InputError: If the weights are unavailable, are damaged or are not DETR's.
        """
        self._classes_by_id = map_coco_classes(classes)
        try:
            self._variables = jax.device_put(convert_detr_weights(pretrained.read_weights(weights)))
        except KeyError as error:
            raise InputError(f"{weights}: not DETR's weights; {error} is missing") from error
        self._forward = jit_with_disk_cache(Detr().apply, "DETR")

    def detect_objects(
        self,
        photo: Image.Image,
        photo_size: tuple[int, int],
        min_score: float = DEFAULT_MIN_SCORE,
    ) -> CocoDetections:
        """Detects objects, and suppresses duplicates across classes.

        Args:
            photo: The RGB image, possibly downscaled.
            photo_size: Height and width before any downscaling.
            min_score: Threshold on the total probability of the matching classes.

        Returns:
            Detections whose boxes are in pixels of `photo_size`.
        """
        image = resize_photo(photo, ImageBuckets(IMAGE_SIZE, _STRIDE).select_size(photo_size))
        probabilities, relative_boxes = jax.device_get(self._forward(self._variables, image[None]))
        # Probabilities are summed, since an armchair's is split between chair and sofa.
        class_scores = probabilities[0][:, list(self._classes_by_id)]
        scores = class_scores.sum(axis=1).clip(0, 1)
        boxes = relative_boxes[0].clip(0, 1) * np.tile(photo_size[::-1], 2)
        kept_indices: list[int] = []
        for index in np.argsort(-scores)[: (scores >= min_score).sum()]:
            has_area = (boxes[index, 2:] - boxes[index, :2]).min() > 0
            if not has_area:
                continue
            if (compute_box_iou(boxes[kept_indices], boxes[index][None]) < _DUPLICATE_IOU).all():
                kept_indices.append(index)
        names = list(self._classes_by_id.values())
        return CocoDetections(
            boxes[kept_indices],
            scores[kept_indices],
            [names[class_scores[index].argmax()] for index in kept_indices],
        )
