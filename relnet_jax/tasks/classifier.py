"""The classifier task: an object's class from its voxels or surface points, without a photo."""

from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from relnet_jax import distributed
from relnet_jax.errors import InputError
from relnet_jax.geometry.padding import masked_mean
from relnet_jax.losses.common import Losses, compute_nll
from relnet_jax.models.classifiers import ShapeClassifier, get_classifier_targets
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.models.voxel_autoencoder import unpack_voxels
from relnet_jax.structures import VOXEL_SIDE, Batch, Inputs, Labels, get_class_indices
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.config_rules import DROPOUT_RATE, FRACTION, Rule, make_choice_rule
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
)
from relnet_jax.tasks.shape_inputs import check_encoder_config, select_first_shapes
from relnet_jax.tasks.stages import TrainingPhase
from relnet_jax.tree_utils import concatenate_rows, map_rows, select_rows

_LABEL_SMOOTHING = 0.1
_INFERENCE_POINT_FACTOR = 4  # Inference reads this many times the points of a training step.
_SHAPES_PER_DEVICE = 8


class ClassifierTask(Task):
    name = "classifier"
    config_rules: ClassVar[Mapping[str, Rule]] = {
        "model.classifier.kind": make_choice_rule("none", "voxels", "points"),
        "model.classifier.points": Rule(lambda count: 0 < count <= 4096, "from 1 to 4096"),
        "model.classifier.jitter": FRACTION,
        "model.classifier.dropout": DROPOUT_RATE,
    }
    reads_photos = False
    needs_shapes = True
    is_exclusive = True

    def is_enabled(self, model_config: ConfigDict) -> bool:
        return model_config.classifier.kind != "none"

    def check_config(self, config: ConfigDict) -> None:
        check_encoder_config(config, "classifier", config.model.classifier.kind != "points")

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        return {"classifier": ShapeClassifier(model.config.classifier, len(model.labels.classes))}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        shape = (VOXEL_SIDE,) * 3 if model.config.classifier.kind == "voxels" else (1, 3)
        model.classifier(jnp.zeros((1, *shape)), jnp.ones((1, 3)))

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        return _request_shapes(model)._replace(max_objects=1)

    def compute_losses(self, context: LossContext) -> Losses:
        model, shapes = context.model, select_first_shapes(context.labels)
        # Adding the log prior only in training removes the bias towards frequent classes.
        logits = classify_shapes(model, shapes, True, shapes.has_shape)
        logits += np.log(model.labels.class_shares)[None]
        label_loss = compute_nll(logits, shapes.classes)
        uniform_loss = -jax.nn.log_softmax(logits).mean(axis=1)
        return {
            "class": masked_mean(label_loss + _LABEL_SMOOTHING * uniform_loss, shapes.has_shape)
        }

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        return evaluate_classifier(context)

    def format_metrics(self, metrics: Metrics) -> list[str]:
        return [format_class_metrics(metrics)] if "class_accuracy" in metrics else []


def _request_shapes(model: SceneModel) -> LabelRequest:
    targets = get_classifier_targets(model.config.classifier)
    return LabelRequest(voxels=not targets, targets=targets)


def classify_shapes(
    model: SceneModel,
    shapes: Labels,
    train: bool = False,
    mask: Bool[Array, " shapes"] | None = None,
) -> Float[Array, "shapes classes"]:
    """Returns the class logits of `shapes`, labels with one leading axis. Runs in `model.apply`."""
    if shapes.shape_targets is None:
        assert shapes.packed_voxels is not None
        return model.classifier(
            unpack_voxels(shapes.packed_voxels), shapes.poses.sizes, train, mask
        )
    # Stored points are in random order, so any contiguous slice is a uniform sample.
    points, point_count = shapes.shape_targets["points"], model.config.classifier.points
    if train:
        start = jax.random.randint(
            model.make_rng("dropout"), (), 0, points.shape[1] - point_count + 1
        )
        points = jax.lax.dynamic_slice_in_dim(points, start, point_count, 1)
    else:
        points = points[:, : _INFERENCE_POINT_FACTOR * point_count]
    return model.classifier(points.astype(jnp.float32), shapes.poses.sizes, train, mask)


def evaluate_classifier(context: EvaluationContext) -> Metrics:
    """Classifies every shape of a split. A class that the model lacks counts as misclassified.

    Args:
        context: A model with the classifier task, and a split.

    Returns:
        `objects`, and as percentages `accuracy`, `per_class` and their mean, `class_accuracy`.

    Raises:
        InputError: If the split has no shapes.
    """
    split = context.split
    if not split.has_shapes:
        raise InputError(f"{split.directory}: its {split.name} split has no shape")
    classify = context.bind(classify_shapes)
    split_class_indices = get_class_indices(context.model.labels.classes, split.classes)

    def classify_batch(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        labels = batch.example.labels
        shapes = select_rows(labels.drop_photo_fields(), labels.has_shape)
        logits = map_rows(classify, (shapes,), _SHAPES_PER_DEVICE * jax.local_device_count())
        return shapes.classes, np.take(split_class_indices, logits.argmax(axis=1))

    labels = _request_shapes(context.model)
    batches = context.load_batches(context.count_objects(), "Classifying", labels)
    empty = np.zeros(0, np.int32), np.zeros(0, int)  # A host may have no photo.
    expected, predicted = distributed.concatenate_across_hosts(
        concatenate_rows([empty, *map(classify_batch, batches)])
    )
    per_class = {
        split.classes[index]: float(100 * np.mean(predicted[expected == index] == index))
        for index in np.unique(expected)
    }
    return {
        "objects": len(expected),
        "accuracy": float(100 * np.mean(expected == predicted)),
        "class_accuracy": float(np.mean(list(per_class.values()))),
        "per_class": per_class,
    }


def format_class_metrics(metrics: Metrics) -> str:
    """Returns the output of `evaluate_classifier` as a table."""
    title = "{objects} shapes: {accuracy:.1f}% right, {class_accuracy:.1f}% as a mean over classes"
    rows = (f"  {name:16}{value:6.1f}" for name, value in metrics["per_class"].items())
    return "\n".join([title.format(**metrics), *rows])
