"""The shape task: a trunk on each box, an exchangeable shape head and optionally a mask head."""

from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict

from relnet_jax.errors import InputError
from relnet_jax.losses.common import Losses
from relnet_jax.models.predictor import compute_trunk_features
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.models.shape_heads import get_head_targets
from relnet_jax.models.shape_heads.branch import ShapeBranch, flatten_objects
from relnet_jax.structures import Inputs, Poses, has_shape_trunk
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.config_rules import DROPOUT_RATE, NON_NEGATIVE, Rule, make_choice_rule
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
)
from relnet_jax.tasks.shapes import instances, scoring
from relnet_jax.tasks.stages import TrainingPhase


def has_same_shape_head(config: ConfigDict, other_config: ConfigDict) -> bool:
    """Returns whether the shape weights of one config are meaningful under the other."""
    shape, other_shape = config.model.shape, other_config.model.shape
    return all(shape[key] == other_shape[key] for key in ("head", "frame", "own_trunk"))


class ShapeTask(Task):
    name = "shapes"
    config_rules: ClassVar[Mapping[str, Rule]] = {
        "model.shape.frame": make_choice_rule("canonical", "view"),
        "model.shape.dropout": DROPOUT_RATE,
        "model.shape.pose_noise": NON_NEGATIVE,
        "model.shape.edge_weight": NON_NEGATIVE,
    }
    needs_shapes = True
    predicts_shapes = True

    def is_enabled(self, model_config: ConfigDict) -> bool:
        return has_shape_trunk(model_config.shape)

    def check_config(self, config: ConfigDict) -> None:
        shape = config.model.shape
        if shape.frame == "view" and shape.head in ("voxel_code", "mesh_rcnn"):
            raise InputError(
                f"config.model.shape.frame is 'view', but the {shape.head} head has a fixed frame"
            )
        if shape.masks and not has_shape_trunk(shape):
            raise InputError(
                "config.model.shape.masks requires own_trunk, or a head other than voxel_code"
            )

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        return {"shapes": ShapeBranch(model.config.shape)}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        if not model.labels.has_shapes:
            return
        poses = Poses(jnp.ones((1, 2, 3)), jnp.ones((1, 2, 3)), jnp.ones((1, 2, 3, 3)))
        image_features = model.compute_features(inputs, train=False)
        features = flatten_objects(compute_trunk_features(model, image_features, inputs, poses))
        model.shapes.head(features)
        if model.config.shape.masks:
            instances.decode_masks(model, features)

    def get_stale_modules(self, config: ConfigDict, parent_config: ConfigDict) -> tuple[str, ...]:
        return () if has_same_shape_head(config, parent_config) else ("shapes",)

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        shape = model.config.shape
        return LabelRequest(
            shape_codes=shape.head == "voxel_code",
            targets=get_head_targets(shape),
            instances=shape.masks,
        )

    def compute_losses(self, context: LossContext) -> Losses:
        features, model = context.features, context.model
        inputs = model.rescale_inputs(context.inputs)
        return model.shapes.compute_losses(features.fine, inputs, context.labels)

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        if not scoring.can_score_shapes(context):
            return {}
        metrics, config = {"shapes": scoring.evaluate_shapes(context)}, context.model.config
        if config.shape.masks and config.poses and config.detector.channels:
            metrics["instances"] = instances.evaluate_instances(context)
        return metrics

    def format_metrics(self, metrics: Metrics) -> list[str]:
        formatters = {
            "shapes": scoring.format_shape_metrics,
            "instances": instances.format_instance_metrics,
        }
        return [formatter(metrics[key]) for key, formatter in formatters.items() if key in metrics]
