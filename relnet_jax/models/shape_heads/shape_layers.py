"""Nested shape layers (Richter and Roth, 2018): depth maps of a 128^3 grid."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.volumes.shape_layers import decode_shape_layers
from relnet_jax.layers.blocks import apply_output_dense, depth_to_space
from relnet_jax.losses.common import compute_mean_cross_entropy
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.adaptive_threshold import normalize_by_local_peak
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface, grid_surface
from relnet_jax.models.shape_heads.targets import FINE_SIDE, LAYER_SIDE, LAYERS
from relnet_jax.models.shape_heads.voxels import Plane
from relnet_jax.structures import ShapeFeatures, Targets

DepthMaps = Float[Array, "objects side side layers 6"]
# A cell is occupied only if it is behind all six maps, so each depth is regressed to this quantile,
# which biases it outwards.
_QUANTILE = 0.4


class NestedLayers(ShapeHead):
    """Predicts six depth maps per layer, which are decoded into an occupancy grid."""

    THRESHOLD = 0.6

    def targets(self) -> Targets:
        return targets.SHAPE_LAYERS

    @nn.compact
    def predict_maps(self, features: ShapeFeatures) -> tuple[DepthMaps, DepthMaps]:
        """Returns depths as fractions of the cube's side, and the logits that each ray hits."""
        plane, upsampling = Plane(2 * self.config.channels)(features.code, None), LAYER_SIDE // 16
        depths = depth_to_space(
            apply_output_dense(plane, upsampling**2 * LAYERS * 6, "depths"), upsampling
        )
        # Opposite views have the same silhouette.
        hits = depth_to_space(
            apply_output_dense(plane, upsampling**2 * LAYERS * 3, "hits"), upsampling
        ).repeat(2, axis=-1)
        shape = *depths.shape[:3], LAYERS, 6
        return depths.reshape(shape) / 2 + 0.25, 2 * hits.reshape(shape)

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        depths, hits = self.predict_maps(features)
        true_depths = targets["layers"].transpose(0, 3, 4, 1, 2) / FINE_SIDE
        errors = jnp.where(true_depths < 1, depths - true_depths, 0)
        pinball = jnp.maximum((1 - _QUANTILE) * errors, -_QUANTILE * errors)
        return {
            "depths": 40 * pinball.mean(axis=(1, 2, 3, 4)),
            "outlines": compute_mean_cross_entropy(hits[..., ::2], true_depths[..., ::2] < 1),
        }

    def __call__(self, features: ShapeFeatures) -> Bool[Array, "objects 128 128 128"]:
        depths, hits = self.predict_maps(features)
        # Only the first layer is thresholded adaptively. A subtractive layer needs high confidence.
        hits = nn.sigmoid(hits)
        hits = hits.at[..., 0, :].set(normalize_by_local_peak(hits[..., 0, :], dims=2))
        shape = len(hits), FINE_SIDE, FINE_SIDE, LAYERS, 6
        depths, hits = (
            jax.image.resize(depth_maps, shape, "linear") for depth_maps in (depths, hits)
        )
        depths = jnp.where(hits > self.THRESHOLD, depths, 1) * FINE_SIDE
        return jax.vmap(decode_shape_layers)(depths.transpose(0, 3, 4, 1, 2))

    def surface(self, output: np.ndarray) -> Surface:
        return grid_surface(output, 0.5)
