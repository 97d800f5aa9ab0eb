"""Selects and runs the detector for photos that come without boxes."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from relnet_jax import progress
from relnet_jax.errors import InputError
from relnet_jax.models.coco_detector import CocoDetections, CocoDetector, map_coco_classes
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.structures import Inputs
from relnet_jax.tasks import get_tasks
from relnet_jax.tasks.contexts import DetectFunction
from relnet_jax.tasks.detector import filter_detections


class EncodedPhoto(NamedTuple):
    """A photo and its backbone features. Sizes are a height and a width."""

    image: Image.Image
    photo_size: tuple[int, int]  # The caller's boxes and intrinsics are in these pixels.
    input_size: tuple[int, int]  # `inputs` is in these pixels.
    inputs: Inputs


# Maps a photo and a minimum score to detections, sorted by descending score.
PhotoDetector = Callable[[EncodedPhoto, float], CocoDetections]


def _run_own_detector(
    detect: DetectFunction, classes: Sequence[str], photo: EncodedPhoto, min_score: float
) -> CocoDetections:
    detections = detect(photo.inputs, photo.input_size, np.array([photo.photo_size]))
    detections = filter_detections(detections)
    retained_count = (detections.scores >= min_score).sum()
    detections = detections.select_rows(np.argsort(-detections.scores)[:retained_count])
    candidates: list[tuple[str, ...]] = [(classes[index],) for index in detections.classes]
    return CocoDetections(detections.boxes_xyxy, detections.scores, candidates)


def load_detector(model: SceneModel, variables: Variables) -> PhotoDetector:
    """Returns DETR, unless it lacks one of the model's classes and the model has its own detector.

    DETR is preferred because its training set is far larger. It is downloaded on first use.

    Args:
        model: The model whose classes are to be detected.
        variables: Its weights.

    Raises:
        InputError: If no detector covers any of the classes, or the download fails.
    """
    classes = model.labels.classes
    coco_classes = set().union(*map_coco_classes(classes).values())
    missing_classes = ", ".join(name for name in classes if name not in coco_classes)
    if missing_classes:
        for task in get_tasks(model.config):
            if detect := task.create_detector(model, variables, classes):
                return functools.partial(_run_own_detector, detect, classes)
    if not coco_classes:
        raise InputError(
            f"the detector knows none of this model's classes ({missing_classes}); set `boxes`"
        )
    if missing_classes:
        progress.print_notice(
            f"The detector cannot find these classes, which need boxes: {missing_classes}"
        )
    detr = CocoDetector(classes)
    return lambda photo, min_score: detr.detect_objects(photo.image, photo.photo_size, min_score)
