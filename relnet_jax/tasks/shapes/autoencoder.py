"""The voxel autoencoder task, which defines the shape codes of the `voxel_code` head.

It trains alone, in the first stage of a run. The pose branch or the shape trunk then regresses its
codes, and a last stage may fine-tune its decoder on the pose task's `voxels` loss.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8
from ml_collections import ConfigDict

from relnet_jax.losses.common import Losses
from relnet_jax.losses.scene import compute_voxel_loss
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.models.voxel_autoencoder import VoxelDecoder, VoxelEncoder, unpack_voxels
from relnet_jax.structures import VOXEL_SIDE, Inputs, has_shape_trunk
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
)
from relnet_jax.tasks.shape_inputs import check_encoder_config, select_first_shapes
from relnet_jax.tasks.shapes.scoring import evaluate_shapes
from relnet_jax.tasks.stages import AUTOENCODER, DECODER, TrainingPhase


class VoxelAutoencoderTask(Task):
    name = "voxel_autoencoder"
    reads_photos = False
    predicts_shapes = True

    def is_enabled(self, model_config: ConfigDict) -> bool:
        shape = model_config.shape
        return shape.head == "voxel_code" and (model_config.poses or shape.own_trunk)

    def check_config(self, config: ConfigDict) -> None:
        check_encoder_config(config, "shape")

    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        shape = model.config.shape
        return {"voxel_encoder": VoxelEncoder(shape), "voxel_decoder": VoxelDecoder(shape)}

    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        if model.labels.has_shapes:
            voxels = jnp.zeros((inputs.mask.shape[1], *[VOXEL_SIDE] * 3))
            _reconstruct_voxels(model, voxels, inputs.mask[0], train=False)

    def is_trained(self, phase: TrainingPhase) -> bool:
        is_fine_tuned = phase.name == DECODER and not has_shape_trunk(phase.config.model.shape)
        return phase.name == AUTOENCODER or is_fine_tuned

    def get_trained_modules(self, phase: TrainingPhase) -> tuple[str, ...]:
        return ("voxel_decoder",) if phase.name == DECODER else ("voxel_encoder", "voxel_decoder")

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        return LabelRequest(voxels=True)

    def compute_losses(self, context: LossContext) -> Losses:
        if context.phase.name == DECODER:
            return {}
        shapes = select_first_shapes(context.labels)
        assert shapes.packed_voxels is not None
        voxels, mask = unpack_voxels(shapes.packed_voxels), shapes.has_shape
        logits = _reconstruct_voxels(context.model, voxels, mask, train=True)
        return {"voxels": compute_voxel_loss(logits, voxels, mask)}

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        # With a trunk, the shape task scores the same shapes.
        if not options.shapes or has_shape_trunk(context.model.config.shape):
            return {}
        return {"shapes": evaluate_shapes(context)}


def encode_shapes(
    model: SceneModel, packed_voxels: UInt8[Array, "shapes bytes"]
) -> Float[Array, "shapes code"]:
    """Returns the shape codes of `packed_voxels`. Pass it as `method` to `model.apply`."""
    return model.voxel_encoder(unpack_voxels(packed_voxels), False, None)


def _reconstruct_voxels(
    model: SceneModel,
    voxels: Float[Array, "shapes 32 32 32"],
    mask: Bool[Array, " shapes"],
    train: bool,
) -> Float[Array, "shapes 32 32 32"]:
    """Returns the occupancy logits of `voxels` after encoding and decoding."""
    return model.voxel_decoder(model.voxel_encoder(voxels, train, mask), train, mask)
