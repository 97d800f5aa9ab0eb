"""What training, prediction and evaluation pass to a task, and the labels that it may request.

Tasks sit below all three, so data sets and the evaluator appear here only as protocols.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8

from relnet_jax.models.coco_detector import CocoDetections
from relnet_jax.models.predictor import Predictor
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.models.shape_decoder import ShapeDecoder
from relnet_jax.models.shape_heads import Surface
from relnet_jax.structures import (
    Batch,
    Detections,
    GroundTruth,
    ImageFeatures,
    Inputs,
    Labels,
    Targets,
)
from relnet_jax.tasks.stages import TrainingPhase

Metrics = dict[str, Any]  # JSON-serialisable.
# Maps a batch, the height and width of its images, and each photo's own, `[photos, 2]`, to
# detections whose `photos` are batch rows.
DetectFunction = Callable[[Inputs, tuple[int, int], np.ndarray], Detections]


class LabelRequest(NamedTuple):
    """The optional fields of `Labels` to load. Classes, poses and symmetries are always loaded."""

    voxels: bool = False
    shape_codes: bool = False  # In training only. They replace the voxels.
    targets: Targets | None = None  # How to derive `shape_targets`.
    regions: bool = False
    # The height and width of depth and normal maps. In training, it is for `data.image_size`, and
    # scales with each batch's input size.
    depth_size: tuple[int, int] | None = None
    normals: bool = False
    instances: bool = False
    max_objects: int | None = None  # In training only. Overrides `config.data.max_objects`.


@dataclasses.dataclass(frozen=True)
class LossContext:
    """One training batch, inside `SceneModel.apply`. Tasks share its lazily computed features."""

    model: SceneModel
    phase: TrainingPhase
    inputs: Inputs
    labels: Labels  # Padding holds finite values.

    @functools.cached_property
    def features(self) -> ImageFeatures:
        return self.model.compute_features(self.inputs, train=True)

    @functools.cached_property
    def neck_features(self) -> ImageFeatures:
        return self.model.apply_neck(self.features, self.inputs, train=True)


class PredictionContext(NamedTuple):
    """One photo during `Model.predict`. Sizes are a height and a width."""

    model: SceneModel
    predictor: Predictor
    shape_decoder: ShapeDecoder
    inputs: Inputs  # A batch of one, with the backbone's features and no valid box.
    input_size: tuple[int, int]
    photo_size: tuple[int, int]  # Boxes and intrinsics from the caller are in these pixels.
    get_boxes: Callable[[], CocoDetections]  # The caller's boxes, or else the detector's.
    has_provided_boxes: bool


class SplitInfo(Protocol):
    """The properties of a prepared split that tasks may read."""

    @property
    def directory(self) -> epath.Path: ...

    @property
    def name(self) -> str: ...

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def has_shapes(self) -> bool: ...

    @property
    def has_depths(self) -> bool: ...

    def __len__(self) -> int: ...

    def find_records_with_objects(self) -> np.ndarray: ...

    def find_training_records(self, need_objects: bool) -> np.ndarray: ...


class ObjectShape(NamedTuple):
    """The ground-truth shape of one labelled object."""

    name: str  # Of the 3D model.
    label: str
    size: Float[np.ndarray, "3"]  # Extents in metres.
    surface: Surface  # In the object's unit cube.


class PhotoGroundTruth(NamedTuple):
    """The instance labels of one photo."""

    size: tuple[int, int]  # Height and width.
    instances: UInt8[np.ndarray, "rows columns"] | None  # Object index + 1, or 0.
    surfaces: Sequence[Surface | None]  # One per labelled object, ignored or not.


class EvaluationOptions(NamedTuple):
    """The options of `evaluate_model` that tasks read."""

    shapes: bool = False  # Also score shapes that are decoded from the pose branch's codes.
    nyu_crop: bool = False  # Score maps only inside Eigen et al.'s crop.


class EvaluationContext(Protocol):
    """A trained model and a split. `relnet_jax.evaluation.evaluator.Evaluator` implements it."""

    model: SceneModel
    variables: Variables
    image_size: tuple[int, int]  # `data.image_size`. A batch's own is `get_input_size`.

    @property
    def split(self) -> SplitInfo: ...

    @property
    def shape_decoder(self) -> ShapeDecoder: ...

    def count_objects(self, photo_count: int | None = None) -> Int[np.ndarray, " photos"]:
        """Returns each photo's number of scored objects; zero after the first `photo_count`."""

    def get_input_size(self, batch: Batch) -> tuple[int, int]:
        """Returns the height and width that `load_batches` resized the photos of `batch` to."""

    def load_batches(
        self, object_counts: np.ndarray, title: str | None, labels: LabelRequest = ...
    ) -> Iterator[Batch]:
        """Yields this host's batches of the photos whose entry in `object_counts` is not zero.

        Each photo has capacity for that many objects. `title` labels a progress bar.
        """

    def load_training_labels(
        self, photo_count: int, labels: LabelRequest
    ) -> Iterator[Batch] | None:
        """Yields the labels of up to `photo_count` training photos. None if there are none."""

    def bind(self, method: Callable[..., Any]) -> Callable[[Any], Any]:
        """Compiles `method(model, batch)` for batches padded by `batch_apply.pad_batch`."""

    def read_ground_truth(self) -> GroundTruth:
        """Returns every labelled object of the split."""

    def read_photo_ground_truth(self, photo_index: int) -> PhotoGroundTruth:
        """Returns the instance map and the surfaces of one photo."""

    def read_shapes(self, object_counts: np.ndarray) -> Iterator[list[list[ObjectShape | None]]]:
        """For each batch of `load_batches`, yields the shapes of each photo's scored objects."""
