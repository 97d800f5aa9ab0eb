"""The per-object features that all shape heads share, pooled from the backbone in each box."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.transforms.object_frames import compute_view_cuboid
from relnet_jax.geometry.transforms.pooling import roi_align
from relnet_jax.geometry.transforms.rotations import compute_relative_rotation
from relnet_jax.layers.blocks import ResidualLayers, apply_dense, standardize
from relnet_jax.structures import Inputs, Poses, ShapeFeatures

PATCH_SIDE = 6
_MIN_BOX_CELLS = 0.05
_CUBOID_GAIN = 16.0  # Scales 12 cuboid values to the magnitude of about 1,000 image features.


class ShapeTrunk(nn.Module):
    """Encodes each object's image patch and cuboid."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self,
        fine: Float[Array, "batch rows columns channels"],
        inputs: Inputs,
        poses: Poses,
        train: bool,
    ) -> ShapeFeatures:
        """Computes shape features.

        Args:
            fine: Feature maps, `[batch, rows, columns, channels]`.
            inputs: Boxes and intrinsics, in cells of `fine`.
            poses: Camera-frame cuboids, `[batch, objects]`.
            train: Whether to apply dropout and pose noise.

        Returns:
            Features with the leading axes `[batch, objects]`.
        """
        config, min_corners = self.config, inputs.boxes_xyxy[..., :2]
        extents = (inputs.boxes_xyxy[..., 2:] - min_corners).clip(_MIN_BOX_CELLS)
        boxes = jnp.concatenate([min_corners, min_corners + extents], axis=-1)
        # Pooling before the projection leaves far fewer cells to project.
        pooled = jax.vmap(roi_align, (0, 0, None))(fine, boxes, PATCH_SIDE).astype(jnp.float32)
        patch = standardize(apply_dense(pooled, config.channels))

        view_cuboid = compute_view_cuboid(poses)
        view_from_object = compute_relative_rotation(
            view_cuboid.camera_from_object, poses.camera_from_object
        )
        cuboid_features = jnp.concatenate(
            [view_from_object.reshape(*inputs.mask.shape, 9), 2 * jnp.log(poses.sizes)], -1
        )
        if train:
            noise = jax.random.normal(self.make_rng("dropout"), cuboid_features.shape)
            cuboid_features += config.pose_noise * noise
        x = apply_dense(
            nn.gelu(apply_dense(_CUBOID_GAIN * cuboid_features, config.width)), config.width
        )
        x += apply_dense(pooled.mean(axis=(2, 3)), config.width)
        x += apply_dense(
            nn.Dropout(config.dropout)(nn.gelu(patch), not train).reshape(*x.shape[:2], -1),
            config.width,
        )
        code = ResidualLayers(2, config.dropout)(x, train)

        principal_point_shifts = min_corners[..., None] * jnp.array([[[[0.0, 0, 1]]]])
        intrinsic_rows = inputs.intrinsics[:, None, :2] - principal_point_shifts
        intrinsic_rows *= PATCH_SIDE / extents[..., None]
        patch_intrinsics = (
            jnp.pad(intrinsic_rows, [(0, 0), (0, 0), (0, 1), (0, 0)]).at[..., 2, 2].set(1)
        )
        return ShapeFeatures(
            code, patch, patch_intrinsics, view_cuboid if config.frame == "view" else poses, poses
        )
