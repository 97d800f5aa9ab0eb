"""The pose task: each box's cuboid, from unary and relative estimates (3D-RelNet)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from relnet_jax.errors import InputError
from relnet_jax.geometry.transforms.cameras import resize_view
from relnet_jax.losses import scene as scene_losses
from relnet_jax.losses.common import Losses
from relnet_jax.models.coco_detector import select_distinct_objects
from relnet_jax.models.pose_heads import POSE_HEADS
from relnet_jax.models.predictor import estimate_objects
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.models.shape_decoder import convert_to_mesh
from relnet_jax.models.voxel_autoencoder import unpack_voxels
from relnet_jax.scene import EXPORT_SUFFIXES
from relnet_jax.structures import CONFIDENT_SCORE, DEPTH_SAMPLES, Inputs, Prediction, get_capacity
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.config_rules import NON_NEGATIVE, Rule, make_choice_rule
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
    PredictionContext,
)
from relnet_jax.tasks.poses import detection_scoring, scoring
from relnet_jax.tasks.stages import DECODER, TrainingPhase
from relnet_jax.tree_utils import pad_rows, select_rows

_WEIGHTED_LOSSES = ("translation", "spread")  # `config.loss` weights the names that end in these.


class PoseTask(Task):
    name = "poses"
    config_rules: ClassVar[Mapping[str, Rule]] = {
        "model.heads": make_choice_rule(*POSE_HEADS),
        "model.context": make_choice_rule("none", "interaction", "graph"),
        "loss.shape_code": NON_NEGATIVE,
        "loss.voxels": NON_NEGATIVE,
        "loss.spread": NON_NEGATIVE,
    }
    predicts_objects = True
    export_suffixes = EXPORT_SUFFIXES

    def is_enabled(self, model_config: ConfigDict) -> bool:
        return model_config.poses

    def check_config(self, config: ConfigDict) -> None:
        model = config.model
        if model.heads == "camera" and (model.neck_channels < 2 or model.context != "none"):
            raise InputError(
                "config.model: camera heads need neck_channels of 2 or more and context 'none', "
                f"got {model.neck_channels} and {model.context!r}"
            )

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        modules = model.pose_heads.build_modules()
        return {"objects": modules.objects, "relations": modules.relations}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        model(inputs)

    def is_frozen(self, config: ConfigDict) -> bool:
        return not config.schedule.poses

    def get_trained_modules(self, phase: TrainingPhase) -> tuple[str, ...]:
        return (
            ("neck", "objects", "relations")
            if phase.config.model.relations
            else ("neck", "objects")
        )

    def has_joint_losses(self, model_config: ConfigDict) -> bool:
        return model_config.relations

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        has_codes = model.labels.has_shapes and model.config.shape.head == "voxel_code"
        return LabelRequest(
            voxels=has_codes and phase.name == DECODER,
            shape_codes=has_codes and phase.name != DECODER,
            depth_size=phase.get_map_size(DEPTH_SAMPLES) if model.pose_heads.CAMERA_AWARE else None,
        )

    def compute_losses(self, context: LossContext) -> Losses:
        model, inputs, weights = context.model, context.inputs, context.phase.config.loss
        prediction = model.predict_poses(context.neck_features, inputs, train=True)
        losses = {}
        for name, loss in model.pose_heads.compute_losses(
            prediction, inputs, context.labels
        ).items():
            kind = name.rpartition("_")[2]
            losses[name] = weights[kind] * loss if kind in _WEIGHTED_LOSSES else loss
        return losses | _compute_shape_code_losses(context, prediction)

    def predict(self, context: PredictionContext) -> dict[str, Any]:
        detections, config = context.get_boxes(), context.model.config
        box_count = len(detections.scores)
        capacity = get_capacity(max(box_count, context.inputs.mask.shape[1]))
        _, boxes = resize_view(
            np.eye(3), detections.boxes_xyxy, context.photo_size, context.input_size
        )
        is_confident = detections.scores > CONFIDENT_SCORE
        boxes, is_confident = select_rows(pad_rows((boxes, is_confident), capacity), np.newaxis)
        mask: Any = np.arange(capacity)[None] < box_count
        inputs = context.inputs._replace(boxes_xyxy=boxes, mask=mask, confident=is_confident)
        estimates = jax.device_get(context.predictor.apply_method(estimate_objects, inputs))
        estimates = select_rows(estimates, (0, slice(box_count)))

        rows = list(range(box_count))
        if not context.has_provided_boxes:
            rows = select_distinct_objects(detections, estimates.poses)
        poses, unary, center_stds, class_logits, shapes = select_rows(estimates, rows)
        surfaces = context.shape_decoder.decode_surfaces(shapes) if shapes else None
        return {
            "labels": [
                _select_label(
                    detections.candidate_classes[row], context.model.labels.classes, logits
                )
                for row, logits in zip(rows, class_logits, strict=True)
            ],
            "scores": detections.scores[rows],
            "boxes": detections.boxes_xyxy[rows],
            "centers": poses.centers_camera,
            "sizes": poses.sizes,
            "rotations": poses.camera_from_object,
            "meshes": list(map(convert_to_mesh, surfaces)) if surfaces else [None] * len(rows),
            "center_stds": center_stds,
            "unary": unary if config.relations and config.combine else None,
        }

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        if not context.count_objects().any():
            return {}
        results = scoring.compute_pose_results(context)
        return scoring.summarize_pose_results(results, context.split.classes)

    def format_metrics(self, metrics: Metrics) -> list[str]:
        if "average_precision" in metrics:
            return [detection_scoring.format_precisions(metrics)]
        return [scoring.format_pose_metrics(metrics)] if "two_or_more" in metrics else []


def _compute_shape_code_losses(context: LossContext, prediction: Prediction) -> Losses:
    """Compares the object branch's shape codes or, in the decoder stage, their decoded voxels."""
    codes, labels, weights = prediction.shape_codes, context.labels, context.phase.config.loss
    if codes is not None and labels.shape_codes is not None:
        loss = scene_losses.compute_shape_code_loss(codes, labels)
        return {"shape_code": weights.shape_code * loss}
    if codes is not None and labels.packed_voxels is not None:
        mask = labels.has_shape.ravel()
        logits = context.model.voxel_decoder(codes.reshape(len(mask), -1), True, mask)
        loss = scene_losses.compute_voxel_loss(logits, unpack_voxels(labels.packed_voxels), mask)
        return {"voxels": weights.voxels * loss}
    return {}


def _select_label(candidates: Sequence[str], classes: Sequence[str], logits: np.ndarray) -> str:
    """Returns the candidate with the highest logit. One outside `classes` ranks last."""
    logit_by_class = dict(zip(classes, logits, strict=True))
    return max(candidates, key=lambda name: logit_by_class.get(name, -np.inf))
