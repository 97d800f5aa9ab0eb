"""Ratios of depth and size between objects, each with a learned precision.

Offsets in metres would inherit the error in the photo's scale. Ratios do not, so the combiner can
pool every object's estimate of that scale.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.transforms.relations import (
    compute_pair_differences,
    stack_log_depths_and_sizes,
)
from relnet_jax.geometry.transforms.rotations import HIGHEST, normalize_vectors
from relnet_jax.layers.blocks import ResidualLayers, apply_dense, apply_output_dense
from relnet_jax.models.image_encoder import GEOMETRY_GAIN
from relnet_jax.models.pose_heads.camera.objects import ObjectFeatures, predict_log_stds
from relnet_jax.structures import PoseEstimates, Ratios

_MIN_CAMERA_HEIGHT_M, _APPEARANCE_WIDTH = 0.3, 16


class RatioBranch(nn.Module):
    """Predicts log-ratios and direction logits for every ordered pair."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self, unary: PoseEstimates, object_features: ObjectFeatures, train: bool
    ) -> Ratios:
        unary, surface_log_depths = jax.lax.stop_gradient(
            (unary, object_features.surface_log_depths[..., None])
        )
        assert unary.camera_from_level is not None
        unary_ratios = compute_pair_differences(
            stack_log_depths_and_sizes(unary.centers_camera, unary.log_sizes)
        )
        centers_level = jnp.matmul(unary.centers_camera, unary.camera_from_level, precision=HIGHEST)
        offsets = compute_pair_differences(centers_level)
        # Each object implies a camera height. On a common floor, these heights are equal.
        camera_heights = jnp.exp(unary.log_sizes[..., 1:2]) / 2 - centers_level[..., 1:2]
        floor_residuals = -compute_pair_differences(
            jnp.log(camera_heights.clip(_MIN_CAMERA_HEIGHT_M))
        )
        appearances = apply_dense(object_features.appearances, _APPEARANCE_WIDTH)
        pair_features: list[Float[Array, "batch objects objects _"]] = [
            unary_ratios,
            floor_residuals * 2,
            compute_pair_differences(surface_log_depths) - unary_ratios[..., :1],
            offsets / 4,
            normalize_vectors(offsets) / 2,
            jnp.abs(compute_pair_differences(appearances.astype(jnp.float32))),
        ]

        width, x = self.config.width // 2, object_features.embeddings
        pair_embeddings = apply_dense(
            GEOMETRY_GAIN * jnp.concatenate(pair_features, axis=-1), width
        ).astype(x.dtype)
        x = apply_dense(x, width)[:, :, None] + apply_dense(x, width)[:, None] + pair_embeddings
        x = ResidualLayers(1, self.config.dropout)(x, train)

        # Gates weight three priors: a common floor, the depth map, and matching sizes.
        gates = nn.sigmoid(apply_output_dense(x, 5, "gates") - 1)
        depth_ratios = (
            unary_ratios[..., :1]
            + gates[..., :1] * floor_residuals
            + gates[..., 1:2] * pair_features[2]
        )
        ratios = jnp.concatenate(
            [depth_ratios, unary_ratios[..., 1:] * (1 - gates[..., 2:])], axis=-1
        )
        return Ratios(
            ratios + apply_output_dense(x, 4, "ratios") / 8,
            jnp.exp(predict_log_stds(x, 4, "std")),
            apply_output_dense(x, self.config.direction_bins, "direction"),
        )
