"""A trained model that maps a photo to a `Scene`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from relnet_jax import files
from relnet_jax.cache import cache_compiled_programs
from relnet_jax.errors import InputError
from relnet_jax.geometry.transforms.cameras import resize_view
from relnet_jax.inference.content_view import crop_boxes, crop_to_content, uncrop_fields
from relnet_jax.inference.detection import EncodedPhoto, PhotoDetector, load_detector
from relnet_jax.inputs import Photo, read_photo, resolve_intrinsics, validate_boxes
from relnet_jax.inputs.image_buckets import resize_photo
from relnet_jax.inputs.numbers import parse_finite_array
from relnet_jax.models.coco_detector import DEFAULT_MIN_SCORE, CocoDetections
from relnet_jax.models.predictor import Predictor
from relnet_jax.models.scene_model import SceneModel, Variables, get_image_buckets
from relnet_jax.models.shape_decoder import ShapeDecoder
from relnet_jax.scene import Scene
from relnet_jax.serialization import loading
from relnet_jax.structures import Inputs
from relnet_jax.tasks import TASKS, PredictionContext, get_tasks

_MIN_CAPACITY = 20  # One compiled program then covers nearly every room.


class Model:
    """A scene model with its weights. Create one with `relnet_jax.load`.

    Attributes:
        classes: The class names that it was trained on.
        predicts_objects: Whether `predict` takes boxes and returns objects.
        export_suffixes: The suffixes that `Scene.export` accepts for its scenes.
    """

    def __init__(
        self, network: SceneModel, variables: Variables, image_size: tuple[int, int]
    ) -> None:
        self._network, self._variables = network, variables
        self._buckets = get_image_buckets(network.config, image_size)
        self._tasks = get_tasks(network.config)
        self._predictor = Predictor(network, variables)
        self._shape_decoder = ShapeDecoder(network, variables)
        self.classes = network.labels.classes
        self.predicts_objects = any(task.predicts_objects for task in self._tasks)
        # The first task's files are written last, since the scene file marks a finished photo.
        self.export_suffixes = tuple(
            suffix for task in reversed(self._tasks) for suffix in task.export_suffixes
        )

    @classmethod
    def load(cls, source: files.PathLike | None = None) -> "Model":
        """Loads a trained model.

        Args:
            source: A run directory or a model file. By default, the shipped model.

        Raises:
            InputError: If `source` is missing or damaged, or predicts nothing from a photo.
        """
        cache_compiled_programs()
        task_names = [task.name for task in TASKS if task.has_prediction]
        run, variables = loading.load_trained_model(source or loading.SHIPPED, *task_names)
        return cls(run.build_model(), variables, run.config.data.image_size)

    @functools.cached_property
    def detector(self) -> PhotoDetector:
        """The detector, which is loaded when a photo first comes without boxes."""
        return load_detector(self._network, self._variables)

    def predict(
        self,
        photo: Any,
        boxes: ArrayLike | None = None,
        labels: Sequence[str | None] | None = None,
        K: ArrayLike | None = None,
        focal_px: float | None = None,
        least_score: float = DEFAULT_MIN_SCORE,
        scores: ArrayLike | None = None,
        *,
        K_size: tuple[int, int] | None = None,
    ) -> Scene:
        """Predicts the scene in one photo.

        Args:
            photo: A path, a Pillow image or an array.
            boxes: `[N, 4]` pixel `xyxy` boxes, tight around the visible part of each object.
            labels: A name or None per box. They affect no pose; missing ones are predicted.
            K: The 3x3 camera matrix. Without it or `focal_px`, EXIF or a default lens is used.
            focal_px: The focal length in pixels, with the principal point at the image centre.
            least_score: Without boxes, the minimum score of a detection, in (0, 1].
            scores: From 0 to 1 per box; 1 by default. Only boxes above 0.3 influence the others.
            K_size: The width and height that `K` or `focal_px` is for. They are rescaled to a
                resized photo. Without it, a `K` that appears to be for another size is rejected.

        Returns:
            One object per box, in the order of `boxes`, or else the detected objects by descending
            score. Poses are in the camera frame, in metres.

        Raises:
            InputError: If the photo cannot be read or an argument is invalid.
        """
        if not isinstance(photo, Photo):
            photo = read_photo(photo)
        K, intrinsics_source = resolve_intrinsics(photo, K, focal_px, K_size)
        provided_boxes = None
        if boxes is not None:
            if not self.predicts_objects:
                raise InputError("boxes: this model predicts depth and normals, and no objects")
            width, height = photo.size
            boxes = validate_boxes(boxes, width, height, "boxes")
            provided_boxes = _parse_provided_boxes(
                crop_boxes(photo, boxes), labels, scores, self.classes
            )
        elif labels is not None:
            raise InputError("labels: there is one per box, so give the boxes too")
        elif scores is not None:
            raise InputError("scores: there is one per box, so give the boxes too")
        elif not 0 < least_score <= 1:
            raise InputError(f"`least_score` must be in (0, 1], got {least_score}")

        encoded = self._encode_photo(*crop_to_content(photo, K))
        context = PredictionContext(
            self._network,
            self._predictor,
            self._shape_decoder,
            encoded.inputs,
            encoded.input_size,
            encoded.photo_size,
            get_boxes=functools.cache(
                lambda: provided_boxes or self.detector(encoded, least_score)
            ),
            has_provided_boxes=provided_boxes is not None,
        )
        fields = _make_empty_object_fields()
        for task in self._tasks:
            fields |= task.predict(context)
        return Scene(
            photo=photo.pixels,
            photo_size=photo.size,
            K=K,
            intrinsics_source=intrinsics_source,
            **uncrop_fields(photo, fields),
        )

    def _encode_photo(self, photo: Photo, K: np.ndarray) -> EncodedPhoto:
        """Resizes `photo` and runs the backbone, once for all tasks."""
        image, photo_size = Image.fromarray(photo.pixels), photo.size[::-1]
        input_size = self._buckets.select_size(photo_size)
        intrinsics, boxes = resize_view(K, np.zeros((_MIN_CAPACITY, 4)), photo_size, input_size)
        arrays = intrinsics, boxes, np.zeros(_MIN_CAPACITY, bool), resize_photo(image, input_size)
        inputs = Inputs(*(array[None] for array in arrays))  # type: ignore[arg-type]
        return EncodedPhoto(image, photo_size, input_size, self._predictor.add_features(inputs))


def _make_empty_object_fields() -> dict[str, Any]:
    """Returns the per-object arguments of a `Scene` with no objects."""
    shapes = {"scores": (), "boxes": (4,), "centers": (3,), "sizes": (3,), "rotations": (3, 3)}
    arrays = {name: np.zeros((0, *shape)) for name, shape in shapes.items()}
    return {"labels": [], "meshes": [], **arrays}


def _parse_provided_boxes(
    boxes: np.ndarray,
    labels: Sequence[str | None] | None,
    scores: ArrayLike | None,
    classes: tuple[str, ...],
) -> CocoDetections:
    """Validates `labels` and `scores`. A box without a label may have any of `classes`."""
    box_count = len(boxes)
    labels = [None] * box_count if labels is None else labels
    if isinstance(labels, str) or len(labels) != box_count:
        raise InputError(f"labels: expected a list of {box_count}, one per box")
    candidates = [classes if label is None else (str(label),) for label in labels]
    scores = np.ones(box_count) if scores is None else scores
    scores = parse_finite_array(
        scores, (box_count,), f"a list of {box_count}, one per box", "scores"
    )
    if ((scores < 0) | (scores > 1)).any():
        raise InputError(f"scores: they span {scores.min():g} to {scores.max():g}; expected 0 to 1")
    return CocoDetections(boxes, scores, candidates)
