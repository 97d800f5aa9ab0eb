"""The detector task: 2D boxes and proposals, and the paper's filtering of detections."""

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from relnet_jax import distributed
from relnet_jax.geometry.transforms.boxes import suppress_overlaps
from relnet_jax.losses.common import Losses
from relnet_jax.losses.detection import DetectorOutput, compute_detector_losses
from relnet_jax.metrics.average_precision import find_overlapping_pairs
from relnet_jax.models.backbone import FINE_STRIDE
from relnet_jax.models.batch_apply import bind_method, pad_batch
from relnet_jax.models.detector import Detector
from relnet_jax.models.pose_heads import POSE_HEADS
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.structures import (
    MATCHING_IOU,
    Batch,
    Detections,
    ImageFeatures,
    Inputs,
    get_class_indices,
)
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.config_rules import NON_NEGATIVE, Rule
from relnet_jax.tasks.contexts import DetectFunction, EvaluationContext, LabelRequest, LossContext
from relnet_jax.tasks.stages import TrainingPhase
from relnet_jax.tree_utils import concatenate_rows, map_rows

MIN_SCORE = 0.05
SUPPRESSION_IOU = 0.3
MAX_DETECTIONS = 80  # Per photo.
_BOXES_PER_CALL = 16_384


class DetectorTask(Task):
    name = "detector"
    config_rules: ClassVar[Mapping[str, Rule]] = {"model.detector.channels": NON_NEGATIVE}

    def is_enabled(self, model_config: ConfigDict) -> bool:
        return bool(model_config.detector.channels)

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        return {"detector": Detector(model.config.detector, len(model.labels.classes))}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        detect_objects(model, inputs)

    def get_trained_modules(self, phase: TrainingPhase) -> tuple[str, ...]:
        bypasses_neck = POSE_HEADS[phase.config.model.heads].CAMERA_AWARE
        return ("detector",) if bypasses_neck else ("neck", "detector")

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        return LabelRequest(regions=True)

    def compute_losses(self, context: LossContext) -> Losses:
        assert context.labels.regions is not None
        output = _apply_detector(context.model, context.neck_features, train=True)
        return compute_detector_losses(output, context.labels.regions)

    def create_detector(
        self, model: SceneModel, variables: Variables, classes: Sequence[str]
    ) -> DetectFunction:
        return _create_detect_function(model, variables, classes, as_proposals=False)


def _apply_detector(model: SceneModel, neck_features: ImageFeatures, train: bool) -> DetectorOutput:
    """Runs the detector, and converts its lengths to input pixels."""
    output = model.detector(neck_features.fine, train)
    scale = model.stride / FINE_STRIDE
    length_fields = "cell_centers", "cell_boxes", "proposals", "boxes"
    return output._replace(**{name: getattr(output, name) * scale for name in length_fields})


def detect_objects(model: SceneModel, inputs: Inputs) -> DetectorOutput:
    """Returns the detector's raw output, in input pixels. Pass it as `method` to `model.apply`."""
    features = model.apply_neck(model.compute_features(inputs, False), inputs, False)
    return _apply_detector(model, features, train=False)


def _detect_candidates(model: SceneModel, inputs: Inputs) -> tuple[Array, ...]:
    """Returns proposals, refined boxes, scores and class indices. Padding scores zero."""
    output = detect_objects(model, inputs)
    scores = jnp.where(output.mask, output.scores, 0)
    return output.proposals, output.boxes, scores, output.class_logits.argmax(axis=-1)


def _create_detect_function(
    model: SceneModel, variables: Variables, classes: Sequence[str], as_proposals: bool
) -> DetectFunction:
    """With `as_proposals`, the function returns each box both before and after refinement."""
    detect_candidates = bind_method(_detect_candidates, model, variables)
    class_indices = get_class_indices(model.labels.classes, classes)

    def detect_batch(
        inputs: Inputs, image_size: tuple[int, int], photo_sizes: np.ndarray
    ) -> Detections:
        outputs = detect_candidates(pad_batch(inputs))
        proposals, boxes, scores, labels = (array[: len(photo_sizes)] for array in outputs)
        if as_proposals:
            boxes = np.concatenate([proposals, boxes], axis=1)
            scores, labels = np.tile(scores, 2), np.tile(labels, 2)
        normalized_boxes = (boxes / np.tile(image_size[::-1], 2)).clip(0, 1)
        boxes = (normalized_boxes * np.tile(photo_sizes[:, None, ::-1], 2)).astype(np.float32)
        retained = np.nonzero(scores >= MIN_SCORE)
        return Detections(
            retained[0], boxes[retained], scores[retained], np.take(class_indices, labels[retained])
        )

    return detect_batch


def _collect_detections(
    context: EvaluationContext, photo_count: int | None, as_proposals: bool
) -> Detections:
    """Returns every host's unfiltered detections, sorted by photo."""
    split = context.split
    detect = _create_detect_function(context.model, context.variables, split.classes, as_proposals)

    def detect_batch(batch: Batch) -> Detections:
        detections = detect(batch.example.inputs, context.get_input_size(batch), batch.photo_sizes)
        return detections._replace(photos=batch.records[detections.photos])

    is_selected = np.arange(len(split)) < (photo_count or np.inf)
    batches = context.load_batches(is_selected.astype(int), "Detecting")
    no_ints = np.zeros(0, np.int32)  # A host may have no photo.
    empty = Detections(no_ints, np.zeros((0, 4), np.float32), np.zeros(0, np.float32), no_ints)
    detections = distributed.concatenate_across_hosts(
        concatenate_rows([empty, *map(detect_batch, batches)])
    )
    return detections.select_rows(np.argsort(detections.photos, kind="stable"))


def detect_split(context: EvaluationContext, photo_count: int | None = None) -> Detections:
    """Runs the model's detector over a split.

    Args:
        context: A model with the detector task, and a split.
        photo_count: Limits detection to this many leading photos.

    Returns:
        The filtered detections, in stored pixels, with the split's class indices.
    """
    return filter_detections(_collect_detections(context, photo_count, as_proposals=False))


def propose_boxes(context: EvaluationContext) -> Detections:
    """Returns the unfiltered proposals that training can use: those that match an object."""
    proposals = _collect_detections(context, None, as_proposals=True)
    matches = find_overlapping_pairs(proposals, context.read_ground_truth(), MATCHING_IOU)
    return proposals.select_rows(np.unique(matches.detections))


@functools.partial(jax.jit, static_argnums=2)
def _suppress_batch(boxes: Array, scores: Array, max_count: int) -> tuple[Array, Array]:
    suppress = jax.vmap(suppress_overlaps, (0, 0, None, None))
    return suppress(boxes, scores, SUPPRESSION_IOU, max_count)


def filter_detections(detections: Detections) -> Detections:
    """Applies the paper's protocol to raw detections.

    Args:
        detections: Boxes in any order.

    Returns:
        Up to `MAX_DETECTIONS` non-empty boxes per photo that score at least `MIN_SCORE` and
        survive class-agnostic non-maximum suppression, sorted by photo.
    """
    has_area = (detections.boxes_xyxy[:, 2:] > detections.boxes_xyxy[:, :2]).all(axis=1)
    detections = detections.select_rows(np.flatnonzero(has_area & (detections.scores >= MIN_SCORE)))
    # Coordinates break ties in score, so that the input order does not affect the result.
    detections = detections.select_rows(np.lexsort((*detections.boxes_xyxy.T, detections.photos)))
    _, starts, counts = np.unique(detections.photos, return_index=True, return_counts=True)
    # Photos are padded to powers of four, so that few programs are compiled.
    capacities = 4 ** np.ceil(np.log2(counts.clip(16)) / 2).astype(int)
    retained_rows = [np.zeros(0, int)]
    for capacity in np.unique(capacities).tolist():
        mask = np.arange(capacity) < counts[capacities == capacity, None]
        rows = starts[capacities == capacity, None] + np.arange(capacity) * mask
        selected, is_valid = map_rows(
            functools.partial(_suppress_batch, max_count=min(capacity, MAX_DETECTIONS)),
            (detections.boxes_xyxy[rows], np.where(mask, detections.scores[rows], -np.inf)),
            max(_BOXES_PER_CALL // capacity, 1),
        )
        retained_rows.append(np.take_along_axis(rows, selected, axis=1)[is_valid])
    return detections.select_rows(np.sort(np.concatenate(retained_rows)))
