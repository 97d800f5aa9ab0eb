"""Encodes the entire photo into a feature map, a depth map and the direction of gravity."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.geometry.points.depth import compute_grid_rays
from relnet_jax.geometry.transforms.gravity_frame import camera_from_level
from relnet_jax.layers.blocks import (
    Conv,
    apply_dense,
    apply_output_dense,
    depth_to_space,
    standardize,
)
from relnet_jax.structures import DEPTH_SAMPLES, ImageFeatures

# The prediction at initialisation: a typical depth and focal length, and a slight downward pitch.
_PRIOR_DEPTH_M, _PRIOR_FOCAL_CELLS, _PRIOR_UP = 3.0, 20.0, (0.0, -1.0, -0.3)
# Rays and logarithms vary by about 0.1. This scales them to the magnitude of the other features.
GEOMETRY_GAIN = 8.0


class ImageEncoding(NamedTuple):
    """Per-cell and global features, log-depths in metres, and the gravity-aligned frame."""

    maps: Float[Array, "batch rows columns channels"]
    summary: Float[Array, "batch channels"]
    log_depths: Float[Array, "batch depth_rows depth_columns"]
    camera_from_level: Float[Array, "batch 3 3"]


class ImageEncoder(nn.Module):
    """Residual convolutions on the backbone's features and each cell's viewing ray."""

    channels: int
    blocks: int = 2

    @nn.compact
    def __call__(
        self, features: ImageFeatures, intrinsics: Float[Array, "batch 3 3"]
    ) -> ImageEncoding:
        """Encodes a batch of photos. `intrinsics` are in fine-map cells."""
        (_, rows, columns, _), channels = features.fine.shape, self.channels
        log_focal = jnp.log(intrinsics[:, 0, 0] * intrinsics[:, 1, 1] / _PRIOR_FOCAL_CELLS**2) / 2
        camera_features = (
            compute_grid_rays(rows, columns, 1, intrinsics).at[..., 2].set(log_focal[:, None, None])
        )
        global_features = apply_dense(features.coarse, channels)
        x = apply_dense(features.fine, channels) + global_features[:, None, None] / 2
        x += apply_dense(camera_features * GEOMETRY_GAIN, channels).astype(x.dtype)
        for _ in range(self.blocks):
            hidden = nn.gelu(apply_dense(standardize(x), channels // 2))
            context = apply_dense(hidden.mean(axis=(1, 2), keepdims=True), channels // 2)
            x += apply_dense(nn.gelu(Conv(channels // 2)(hidden) + context), channels)
        maps = standardize(x)
        summary = nn.gelu(apply_dense(nn.gelu(maps).mean(axis=(1, 2)), channels))

        # For equal pixels, depth is proportional to the focal length.
        samples = (
            apply_output_dense(maps, DEPTH_SAMPLES**2, "depth") / 2 + log_focal[:, None, None, None]
        )
        log_depths = depth_to_space(samples, DEPTH_SAMPLES)[..., 0] + jnp.log(_PRIOR_DEPTH_M)
        up = jnp.array([_PRIOR_UP]) + apply_output_dense(summary, 3, "up")
        return ImageEncoding(maps, summary, log_depths, camera_from_level(up))
