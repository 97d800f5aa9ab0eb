"""The depth task: a depth map and a normal map of the whole photo."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from relnet_jax.losses.common import Losses
from relnet_jax.losses.depth import compute_log_depth_loss, cosine_loss, scale_invariant_loss
from relnet_jax.models.dense_heads.depth import DepthNormalHead
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.scene import MAP_SUFFIXES
from relnet_jax.structures import MAP_SAMPLES, Inputs
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.config_rules import Rule
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
    PredictionContext,
    SplitInfo,
)
from relnet_jax.tasks.depth import scoring
from relnet_jax.tasks.stages import TrainingPhase

_MAX_OUTPUT_SIDE = 1280  # In pixels; far above the head's resolution.


class DepthTask(Task):
    name = "maps"
    config_rules: ClassVar[Mapping[str, Rule]] = {
        "model.maps.channels": Rule(
            lambda count: count >= 0 and count % 4 == 0, "0 or a multiple of 4"
        ),
    }
    needs_objects = False
    export_suffixes = MAP_SUFFIXES

    def is_enabled(self, model_config: ConfigDict) -> bool:
        return bool(model_config.maps.channels)

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        return {"maps": DepthNormalHead(model.config.maps)}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        scoring.predict_maps(model, inputs)

    def find_missing_label(self, splits: Sequence[SplitInfo]) -> str | None:
        return None if any(split.has_depths for split in splits) else "depth map"

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        return LabelRequest(depth_size=phase.get_map_size(MAP_SAMPLES), normals=True)

    def compute_losses(self, context: LossContext) -> Losses:
        maps = scoring.predict_maps(context.model, context.inputs, context.features)
        labels = context.labels
        depths, is_metric, normals = labels.depths, labels.depth_is_metric, labels.normals_camera
        assert depths is not None and is_metric is not None and normals is not None
        return {
            "map_depth": 4 * compute_log_depth_loss(maps.log_depths, depths, is_metric),
            "map_scale_invariant": 2 * scale_invariant_loss(maps.log_depths, depths),
            "map_normals": 2 * cosine_loss(maps.normals_camera, normals),
        }

    def predict(self, context: PredictionContext) -> dict[str, Any]:
        scale = min(_MAX_OUTPUT_SIDE / max(context.photo_size), 1)
        height, width = (max(round(side * scale), 1) for side in context.photo_size)

        def resize_channel(channel: np.ndarray) -> np.ndarray:
            # Pillow resizes to any size, whereas JAX would compile once per size.
            image = Image.fromarray(np.ascontiguousarray(channel))
            return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))

        maps = jax.device_get(context.predictor.apply_method(scoring.predict_maps, context.inputs))
        channels = np.moveaxis(maps.normals_camera[0], -1, 0)
        normals = np.stack(list(map(resize_channel, channels)), axis=-1)
        return {
            "depth": np.exp(resize_channel(maps.log_depths[0])),
            "normals": normals / np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-9),
        }

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        if not context.split.has_depths:
            return {}
        return {"maps": scoring.evaluate_maps(context, options.nyu_crop)}

    def format_metrics(self, metrics: Metrics) -> list[str]:
        return [scoring.format_map_metrics(metrics["maps"])] if metrics.get("maps") else []
