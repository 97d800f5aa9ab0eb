"""Heads that predict a 32^3 grid: through the paper's code, by 3D convolutions, or as tubes."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from relnet_jax.layers.blocks import (
    Conv,
    apply_dense,
    apply_output_dense,
    depth_to_space,
    standardize,
)
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.adaptive_threshold import (
    SUPPORTED_THRESHOLD,
    normalize_by_local_peak,
    normalize_with_supports,
)
from relnet_jax.models.shape_heads.base import (
    ObjectLosses,
    ShapeHead,
    Surface,
    features_at,
    grid_surface,
    make_midplane_points,
    voxel_losses,
)
from relnet_jax.structures import OCCUPANCY_THRESHOLD, VOXEL_SIDE, ShapeFeatures, Targets

Logits = Float[Array, "objects 32 32 32"]


def _upsample(x: Array, channels: int) -> Array:
    """Doubles the side of a map or a volume, then applies a residual convolution."""
    dims = x.ndim - 2
    x = depth_to_space(apply_dense(standardize(x), 2**dims * channels), 2)
    return x + Conv(channels, dims=dims)(nn.gelu(standardize(x)))


class Volume(nn.Module):
    """Decodes a code into a feature volume of 8³ cells."""

    channels: int

    @nn.compact
    def __call__(
        self, code: Float[Array, "objects width"]
    ) -> Float[Array, "objects 8 8 8 channels"]:
        x = apply_dense(code, 4**3 * self.channels).reshape(len(code), 4, 4, 4, -1)
        x += Conv(self.channels, dims=3)(nn.gelu(standardize(x)))
        return nn.gelu(standardize(_upsample(x, self.channels)))


class Plane(nn.Module):
    """Decodes a code, and optionally aligned image features, into 16x16 cells over x and y."""

    channels: int

    @nn.compact
    def __call__(
        self, code: Float[Array, "objects width"], aligned: Float[Array, "objects 64 inputs"] | None
    ) -> Float[Array, "objects 16 16 channels"]:
        x = apply_dense(code, 8 * 8 * self.channels).reshape(len(code), 8, 8, -1)
        if aligned is not None:
            x += apply_dense(aligned, self.channels).reshape(x.shape)
        x += Conv(self.channels)(nn.gelu(standardize(x)))
        return nn.gelu(standardize(_upsample(x, self.channels)))


class VoxelCode(ShapeHead):
    """The paper's head. The scene model's autoencoder encodes its targets and decodes its codes."""

    def targets(self) -> None:
        return None

    @nn.compact
    def __call__(self, features: ShapeFeatures) -> Float[Array, "objects code"]:
        return apply_output_dense(features.code, self.config.code_size)

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        return {"code": ((self(features) - targets["codes"]) ** 2).mean(axis=1)}

    def surface(self, output: np.ndarray) -> Surface:
        return grid_surface(
            output, self.THRESHOLD if self.config.own_trunk else OCCUPANCY_THRESHOLD
        )


class _GridHead(ShapeHead):
    """The base of heads that predict 32³ occupancy logits directly."""

    def compute_logits(self, features: ShapeFeatures) -> Logits:
        raise NotImplementedError

    def targets(self) -> Targets:
        return targets.VOXELS

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        return {"voxels": voxel_losses(self.compute_logits(features), targets)}

    def __call__(self, features: ShapeFeatures) -> Float[Array, "objects 32 32 32"]:
        probabilities = nn.sigmoid(self.compute_logits(features))
        return probabilities if self.config.supports else normalize_by_local_peak(probabilities)

    def surface(self, output: np.ndarray) -> Surface:
        if self.config.supports:
            return grid_surface(normalize_with_supports(output), SUPPORTED_THRESHOLD)
        return grid_surface(output, self.THRESHOLD)


class VoxelConvolutions(_GridHead):
    """3D convolutions on 8³ cells, each of which outputs 4³ voxels."""

    @nn.compact
    def compute_logits(self, features: ShapeFeatures) -> Logits:
        return depth_to_space(
            apply_output_dense(Volume(self.config.channels)(features.code), 4**3), 4
        )[..., 0]


class VoxelTubes(_GridHead):
    """2D convolutions, whose output channels are the voxels along z."""

    @nn.compact
    def compute_logits(self, features: ShapeFeatures) -> Logits:
        aligned = features_at(features, make_midplane_points(8))
        plane = Plane(2 * self.config.channels)(features.code, aligned)
        return depth_to_space(apply_output_dense(plane, 4 * VOXEL_SIDE), 2).astype(jnp.float32)
