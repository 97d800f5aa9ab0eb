"""The paper's per-object branch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.layers.blocks import DenseLayers, apply_output_dense
from relnet_jax.models import roi_features
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.pose_heads.paper.context import CONTEXTS
from relnet_jax.structures import ImageFeatures, Inputs, PoseEstimates, Prediction, has_shape_trunk


class ObjectBranch(nn.Module):
    """The per-object encoder and its heads. Without a relation branch, this is Factored3D."""

    config: FrozenConfigDict
    labels: LabelSpace

    @nn.compact
    def __call__(
        self, features: ImageFeatures, inputs: Inputs, train: bool
    ) -> tuple[Prediction, Float[Array, "batch objects width"]]:
        pooled = roi_features.pool_boxes(features.fine, inputs.boxes_xyxy, self.config.roi_side)
        positions = roi_features.compute_box_positions(inputs.boxes_xyxy, inputs.intrinsics)
        encoder = roi_features.RegionEncoder(self.config, name="encoder")
        embeddings = encoder(pooled, positions, features.coarse, inputs.mask, train)
        if self.config.context in CONTEXTS:
            embeddings = CONTEXTS[self.config.context](name="context")(embeddings, inputs, train)

        unary = PoseEstimates(
            apply_output_dense(embeddings, 3, "translation"),
            apply_output_dense(embeddings, 3, "scale"),
            apply_output_dense(embeddings, self.config.rotation_bins, "rotation"),
        )
        shape_codes = None
        if self.labels.has_shapes and not has_shape_trunk(self.config.shape):
            shape_head = DenseLayers(self.config.shape.code_size, 1, name="shape")
            shape_codes = shape_head(embeddings.astype(jnp.float32), train, inputs.mask)
        # The paper predicts no classes. This linear probe sends no gradient into the network.
        probe_inputs = jnp.concatenate([embeddings, pooled.mean(axis=(2, 3))], axis=-1)
        class_logits = apply_output_dense(
            jax.lax.stop_gradient(probe_inputs), len(self.labels.classes), "classes"
        )
        return Prediction(unary, class_logits, shape_codes), embeddings
