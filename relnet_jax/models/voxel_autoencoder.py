"""The autoencoder between 32³ voxel grids and shape codes."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.layers.blocks import (
    Conv,
    DenseLayers,
    apply_norm_relu,
    apply_output_dense,
    depth_to_space,
)
from relnet_jax.layers.initializers import init_normal
from relnet_jax.structures import VOXEL_SIDE


def unpack_voxels(packed: UInt8[Array, "shapes bytes"]) -> Float[Array, "shapes 32 32 32"]:
    """Unpacks occupancy grids.

    Args:
        packed: Bit-packed grids, uint8 `[shapes, VOXEL_BYTES]`.

    Returns:
        Zeros and ones, float32 `[shapes, 32, 32, 32]`.
    """
    return jnp.unpackbits(packed, axis=-1).reshape(-1, *[VOXEL_SIDE] * 3).astype(jnp.float32)


def _group_into_blocks(x: Array, side: int) -> Array:
    """Groups `[n, s, s, s, c]` into `[n, s/side, s/side, s/side, side^3, c]`."""
    count, grid_side, channels = len(x), x.shape[1] // side, x.shape[-1]
    x = x.reshape(count, grid_side, side, grid_side, side, grid_side, side, channels)
    return x.transpose(0, 1, 3, 5, 2, 4, 6, 7).reshape(count, *[grid_side] * 3, side**3, channels)


def _apply_conv_block(x: Array, width: int, train: bool, mask: Array | None) -> Array:
    for _ in range(2):
        x = apply_norm_relu(Conv(width, dims=3)(x), train, mask)
    return x


class VoxelEncoder(nn.Module):
    """Encodes grids. `config.patch_side` above 1 embeds voxel blocks first, to save CPU time."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self, voxels: Float[Array, "shapes 32 32 32"], train: bool, mask: Array | None
    ) -> Float[Array, "shapes code"]:
        x = _group_into_blocks(voxels[..., None], self.config.patch_side)[..., 0]
        if self.config.patch_side > 1:
            x = DenseLayers(self.config.widths[0], 1)(x, train, mask)
        for width in self.config.widths:
            x = select_max(_group_into_blocks(_apply_conv_block(x, width, train, mask), 2), axis=-2)
        return DenseLayers(self.config.code_size, 1)(x.reshape(len(x), -1), train, mask)


class VoxelDecoder(nn.Module):
    """Decodes shape codes into grids, with the encoder's stages in reverse."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self, codes: Float[Array, "shapes code"], train: bool, mask: Bool[Array, " shapes"] | None
    ) -> Float[Array, "shapes 32 32 32"]:
        """Returns occupancy logits."""
        widths, patch_side = self.config.widths, self.config.patch_side
        grid_side = VOXEL_SIDE // patch_side // 2 ** len(widths)
        x = DenseLayers(grid_side**3 * widths[-1], 1)(codes, train, mask)
        x = x.reshape(len(x), grid_side, grid_side, grid_side, -1)
        for width in reversed(widths):
            # A transposed convolution with kernel side and stride 2, as a matrix product.
            x = depth_to_space(nn.Dense(8 * width, use_bias=False, kernel_init=init_normal)(x), 2)
            x = _apply_conv_block(apply_norm_relu(x, train, mask), width, train, mask)
        return depth_to_space(apply_output_dense(x, patch_side**3), patch_side)[..., 0]
