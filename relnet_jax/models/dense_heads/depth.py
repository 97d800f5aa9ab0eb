"""Dense depth and surface normals, from the backbone's features."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.points.depth import compute_grid_rays
from relnet_jax.geometry.transforms.rotations import normalize_vectors
from relnet_jax.layers.blocks import Conv, apply_dense, apply_output_dense, depth_to_space
from relnet_jax.models.image_encoder import ImageEncoder
from relnet_jax.structures import DEPTH_SAMPLES, MAP_SAMPLES, ImageFeatures, Maps


class DepthNormalHead(nn.Module):
    """Upsamples an `ImageEncoder`'s depth with a learned residual, and predicts normals."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(self, features: ImageFeatures, intrinsics: Float[Array, "batch 3 3"]) -> Maps:
        """Predicts maps with `MAP_SAMPLES` pixels per cell. `intrinsics` are in fine-map cells."""
        channels, upsampling = self.config.channels, MAP_SAMPLES // DEPTH_SAMPLES
        encoding = ImageEncoder(channels, self.config.blocks, name="view")(features, intrinsics)
        x = depth_to_space(
            apply_dense(encoding.maps, DEPTH_SAMPLES**2 * (channels // 4)), DEPTH_SAMPLES
        )
        x += Conv(x.shape[-1])(nn.gelu(x))
        detail = depth_to_space(
            apply_output_dense(nn.gelu(x), upsampling**2 * 4, "detail"), upsampling
        )
        coarse = jax.image.resize(encoding.log_depths, detail.shape[:3], "linear")
        # At initialisation, every normal points towards the camera.
        towards_camera = -normalize_vectors(
            compute_grid_rays(detail.shape[1], detail.shape[2], 1 / MAP_SAMPLES, intrinsics)
        )
        return Maps(
            coarse + detail[..., 0] / 4, normalize_vectors(towards_camera / 2 + detail[..., 1:])
        )


def resize_maps(maps: Maps, size: tuple[int, int]) -> Maps:
    """Resizes maps bilinearly.

    Args:
        maps: Log-depths and camera-frame normals, `[batch, rows, columns]`.
        size: Output height and width.

    Returns:
        The resized maps, with unit normals.
    """
    shape = (len(maps.log_depths), *size)
    normals = jax.image.resize(maps.normals_camera, (*shape, 3), "linear")
    return Maps(
        jax.image.resize(maps.log_depths, shape, "linear"), normalize_vectors(jnp.asarray(normals))
    )
